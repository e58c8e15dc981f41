"""Costs without their units."""

import numpy as np

from argrad._bridge import Array, as_numpy


def normalize_costs(costs: Array) -> Array:
    """The costs over the mean magnitude of their finite entries, which changes no decision.

    SPO+ and the squared error compare predictions with costs, and a new network predicts numbers
    near 1. Call this once on all training costs, not on each batch. It does not suit an `Oracle`
    with a fixed term, whose decisions do depend on the units.

    Args:
        costs: An array, tensor or DataFrame of any shape. Infinite costs stay as they are.

    Returns:
        The same kind of array, with the same shape.

    Example:
        >>> ag.data.normalize_costs(np.array([1000.0, 3000.0, np.inf]))
        array([0.5, 1.5, inf])
    """
    costs = costs if hasattr(costs, "shape") else as_numpy(costs)
    values = as_numpy(costs)
    magnitudes = np.abs(values[np.isfinite(values)], dtype=np.float64)
    return costs / (float(magnitudes.mean()) if magnitudes.any() else 1.0)

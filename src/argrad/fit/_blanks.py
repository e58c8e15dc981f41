"""A blank feature as its conditional mean, given the filled features of its row.

That is for jointly normal features, with the correlations of the pairs that are filled together.
"""

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad._runtime.jit import compiled

MOST_FEATURES = 256  # the work for a row grows as their square
_SWEEPS = 6


def imputation(x: Floats) -> Floats:
    """Row j regresses feature j on the others. `x` is standardised, with NaN for a blank."""
    is_filled, x = 1.0 * ~np.isnan(x), np.nan_to_num(x)
    pairs = is_filled.T @ is_filled
    variances, axes = np.linalg.eigh(x.T @ x / (pairs + 10))  # few pairs say little
    # Correlations from different rows need not agree, which gives negative eigenvalues.
    penalty = 0.02 + 2 * x.shape[1] / len(x) - min(variances.min(), 0)
    precision = axes / (np.maximum(variances, 0) + penalty) @ axes.T
    return np.asarray(np.eye(len(axes)) - precision / precision.diagonal()[:, None])


@compiled
def impute(x: Floats, is_blank: NDArray[np.bool_], coefficients: Floats) -> None:
    """Gauss-Seidel sweeps from 0, in place."""
    for row in range(len(x)):
        for _ in range(_SWEEPS):
            for j in range(x.shape[1]):
                if is_blank[row, j]:
                    total = 0.0
                    for k in range(x.shape[1]):
                        total += coefficients[j, k] * x[row, k]
                    x[row, j] = total

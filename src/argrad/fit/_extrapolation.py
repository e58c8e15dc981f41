"""How far a model's training features can have reached, from their means and deviations alone."""

import warnings
from collections.abc import Sequence

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.fit._model import Frame


def reach(frame: Frame, samples: int) -> Floats:
    """No sample is over sqrt(n - 1) deviations from the mean (Samuelson); inf for a constant."""
    unknown = np.full(len(frame.scale), np.inf)
    return np.asarray(np.divide(np.sqrt(samples - 1), frame.scale, unknown, where=frame.scale > 0))


def warn_if_far(
    frame: Frame, samples: int, x: Floats, rows: Integers, names: Sequence[str]
) -> None:
    """For the first feature of x at over twice its reach. The caller knows x's rows as `rows`."""
    limits = reach(frame, samples)
    for row, place in np.argwhere(abs(x - frame.mean) > 2 * limits)[:1]:
        mean, limit = frame.mean[place], limits[place]
        warnings.warn(
            f"{names[place][0].upper()}{names[place][1:]} is {x[row, place]:g} in row {rows[row]}, "
            f"but fit saw nothing outside {mean - limit:g} to {mean + limit:g}. Check the value "
            "and its unit: the decision is an extrapolation.",
            stacklevel=3,
        )

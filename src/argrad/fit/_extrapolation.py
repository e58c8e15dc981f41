"""How far a model's training features can have reached, from their means and deviations alone."""

import warnings
from collections.abc import Sequence

import numpy as np

from argrad._runtime.answers import Floats
from argrad.fit._model import Frame


def reach(frame: Frame, samples: int) -> Floats:
    """No sample is over sqrt(n - 1) deviations from the mean (Samuelson); inf for a constant."""
    unknown = np.full(len(frame.scale), np.inf)
    return np.asarray(np.divide(np.sqrt(samples - 1), frame.scale, unknown, where=frame.scale > 0))


def warn_if_far(frame: Frame, instances: int, x: Floats, names: Sequence[str] | None) -> None:
    """For the first feature of x at over twice its reach, in a training on so many `instances`."""
    limits = reach(frame, instances * (x.shape[1] if x.ndim == 3 else 1))
    for index in np.argwhere(abs(x - frame.mean) > 2 * limits)[:1]:
        mean, limit = frame.mean[place := index[-1]], limits[place]
        warnings.warn(
            f"Feature {repr(names[place]) if names else place} is {x[tuple(index)]:g} in row "
            f"{index[0]}, but fit saw nothing outside {mean - limit:g} to {mean + limit:g}. Check "
            "the value and its unit: the decision is an extrapolation.",
            stacklevel=3,
        )

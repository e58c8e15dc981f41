"""The score function estimator for predictions in the constraints, in NumPy.

A decision's cost is flat almost everywhere in such a prediction, so noise finds a slope only if it
reaches a better decision. The truth is known to be one, and the automatic scale is set by the
distance to it. Where the noise still finds nothing, the secant to the truth stands in.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats

# Chosen on knapsacks and newsvendors, from random networks. More noise makes a model too cautious.
_NOISE = 0.25  # the scale, as a share of the error
_LEAST_ERROR = 0.02  # relative
_NEAR, _FAR = 0.4, 0.6  # relative errors between which the secant takes over: factors of 2.3 and 4


class Predictions(NamedTuple):
    """Flat, (..., size). `sizes` are those of the arrays that lie side by side in them."""

    p: Floats
    truth: Floats  # where this is infinite, it is not predicted
    floor: Floats  # a sample below it is lifted
    sizes: list[int]


def estimate(
    given: Predictions,
    z: Floats,
    sigma: Floats | None,
    score: Callable[[Floats], Floats],
    best: Floats | None,
) -> tuple[Floats, Floats]:
    """The mean score of the samples, and its gradient.

    Args:
        given: The predictions.
        z: Standard normal, (..., samples, size).
        sigma: None for the automatic scale.
        score: From samples to (..., samples). With that scale, NaN for one that has no decision.
        best: With that scale, the score of the truth.
    """
    is_free = ~np.isinf(given.truth)
    mean = np.where(is_free, np.maximum(given.p, given.floor), given.truth)
    if sigma is None:
        errors, units = _relative_errors(given, is_free)
        squares = (errors**2).sum(-1, keepdims=True)
        distance = np.sqrt(squares / np.maximum(is_free.sum(-1, keepdims=True), 1))
        sigma = _NOISE * np.maximum(distance, _LEAST_ERROR) * units
    sigma = np.broadcast_to(sigma, mean.shape)
    scores = score(np.maximum(mean[..., None, :] + sigma[..., None, :] * z, given.floor))
    if best is not None:
        scores = _with_failures_worst(scores, best[..., None])
    values, count = scores.mean(-1), scores.shape[-1]
    centred = scores - scores[..., :1] if count > 1 else scores  # equal scores give exactly 0
    centred = centred - centred.mean(-1, keepdims=True) * (count > 1)
    gradient = np.einsum("...s,...sk->...k", centred, z) / (max(count - 1, 1) * sigma)
    if best is not None:
        regret = np.maximum(values - best, 0.0)[..., None]
        secant = regret * errors / (np.where(squares > 0, squares, 1.0) * units)
        share = np.clip((distance - _NEAR) / (_FAR - _NEAR), 0.0, 1.0)
        share = np.where(centred.any(-1, keepdims=True), share, 1.0)
        gradient = (1 - share) * gradient + share * secant
    sinks = (given.p < given.floor) & (gradient > 0)  # what was lifted may only climb back
    return values, np.where(is_free & ~sinks, gradient, 0.0)


def _relative_errors(given: Predictions, is_free: Floats) -> tuple[Floats, Floats]:
    """From -1 to 1, each in a unit of its own, which is returned too."""
    p, truth = (np.where(is_free, x, 0.0) for x in (given.p, given.truth))
    sizes = []
    for own in np.split(abs(truth), np.cumsum(given.sizes)[:-1], axis=-1):
        # A true 0 has no size, and takes the geometric mean of its array.
        count = (own > 0).sum(-1, keepdims=True)
        logs = np.log(np.where(own > 0, own, 1.0)).sum(-1, keepdims=True)
        sizes.append(np.where(own > 0, own, np.exp(logs / np.maximum(count, 1)) * (count > 0)))
    units = np.concatenate(sizes, axis=-1) + abs(p)
    units = np.where(units > 0, units, 1.0)
    return (p - truth) / units, units


def _with_failures_worst(scores: Floats, best: Floats) -> Floats:
    """Twice the worst regret among the others, or else the size of the best score."""
    failed = np.isnan(scores)
    regret = np.where(failed, 0.0, scores - best).max(-1, keepdims=True)
    penalty = np.where(regret > 0, 2 * regret, np.where(best != 0, abs(best), 1.0))
    return np.where(failed, best + penalty, scores)

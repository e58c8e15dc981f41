"""Transport between weighted point clouds at squared distance: values and their gradients.

Small clouds get their matrix, from a matrix product. For large ones the solver computes each row
as it needs it, and the gradient takes the plan a block at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.transport.batches import Settings, cloud_potentials, plans
from argrad.solvers.transport.state import NEGLIGIBLE

MAX_STORED = 2**25  # entries of the matrices that are held at one time
_BLOCK = 2**16  # entries that stay in the cache


class Cloud(NamedTuple):
    """A flat batch, in float64. A point x is `(x, 1, |x|^2)`, so that a product gives distances."""

    points: Floats
    weights: Floats  # of total 1


class Slopes(NamedTuple):
    """Of a value, in one cloud."""

    points: Floats
    weights: Floats


def cloud(points: Floats, weights: Floats) -> Cloud:
    lifted = np.ones((*points.shape[:2], points.shape[2] + 2))
    lifted[..., :-2], lifted[..., -1] = points, np.vecdot(points, points)
    return Cloud(lifted, weights)


def transport(
    settings: Settings, x: Cloud, y: Cloud, dtype: DTypeLike
) -> tuple[Floats, Slopes, Slopes, Integers]:
    """min <cost, P> + epsilon KL(P | a b'), its gradients, and the statuses."""
    (rows, n), m, epsilon = x.weights.shape, y.weights.shape[1], settings.epsilon
    sums = x.weights, y.weights
    # The plan times (y, 1) has its rows' moments and sums.
    if n * m <= MAX_STORED:
        cost = np.empty((rows, n, m), dtype)
        for part, block in _distances(x.points, y.points):
            cost[:, part] = block
        plan, f, g, status = plans(settings, cost, sums, True)
        of_y = plan @ y.points[..., :-1].astype(dtype)
        of_x = plan.mT @ x.points[..., :-1].astype(dtype)
    else:
        f, g, status = cloud_potentials(
            settings, x.points[..., :-2], y.points[..., :-2], sums, dtype
        )
        of_y, of_x = np.empty_like(x.points[..., :-1]), np.zeros_like(y.points[..., :-1])
        open_f, open_g = np.where(x.weights > 0, f, -np.inf), np.where(y.weights > 0, g, -np.inf)
        for part, block in _distances(x.points, y.points):
            block -= open_f[:, part, None]
            block -= open_g[:, None]
            block *= -1 / epsilon
            plan = np.exp(block.clip(-300, out=block), out=block)  # subnormal numbers are slow
            of_y[:, part] = plan @ y.points[..., :-1]
            of_x += plan.mT @ x.points[:, part, :-1]
    if settings.is_symmetric:  # both sides have the mean of their gradients
        f = (f + g) / 2
        both = _slopes(epsilon, x, f, (of_x + of_y) / 2, x, f)
        return 2 * np.vecdot(x.weights, both.weights), both, both, status
    one, other = _slopes(epsilon, x, f, of_y, y, g), _slopes(epsilon, y, g, of_x, x, f)
    return (
        np.vecdot(x.weights, one.weights) + np.vecdot(y.weights, other.weights),
        one,
        other,
        status,
    )


def _distances(x: Floats, y: Floats) -> Iterator[tuple[slice, Floats]]:
    """The squared distances from a block of the points x at a time, to all of y."""
    right = np.concatenate([-2 * y[..., :-2].mT, y[..., :-3:-1].mT], axis=1)
    size = max(_BLOCK // y[..., 0].size, 2 * y.shape[2], 16)
    for start in range(0, x.shape[1], size):
        yield slice(start, start + size), x[:, start : start + size] @ right


def _slopes(epsilon: float, x: Cloud, f: Floats, moments: Floats, y: Cloud, g: Floats) -> Slopes:
    in_weights = f - epsilon * np.log(x.weights)
    if not x.weights.min() > NEGLIGIBLE:  # a point of no weight has a soft minimum all the same
        moments[x.weights == 0] = 0
        for k in np.flatnonzero((x.weights <= NEGLIGIBLE).any(axis=1)):
            places, is_open = np.flatnonzero(x.weights[k] <= NEGLIGIBLE), y.weights[k] > NEGLIGIBLE
            for part, block in _distances(x.points[None, k, places], y.points[None, k]):
                logits = np.where(is_open, g[k] - block[0], -np.inf) / epsilon
                in_weights[k, places[part]] = -epsilon * np.logaddexp.reduce(logits, axis=1)
    return Slopes(2 * (moments[..., -1:] * x.points[..., :-2] - moments[..., :-1]), in_weights)

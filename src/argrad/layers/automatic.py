"""The "auto" settings of DBB, IMLE and PG, which take their units from each row."""

import math

import numpy as np

from argrad._bridge import Array, namespace
from argrad._runtime.jit import reordering
from argrad.problems.minimizer import Minimizer

# Chosen on paths, knapsacks, tours, assignments and top-k, from random and from fitted models.
_STEP = 8.0
_STEP_WITH_FIXED = 0.5
_DITHER = 3.5
_FREQUENCY = 1000.0
_MARGIN = 6.0

_TINY = float(np.finfo(np.float64).tiny)


def spread(solve: Minimizer, x: Array) -> Array:
    """sqrt(var + (mean / n)^2) over each row's n finite entries, or 1 if they are all 0.

    Most problems ignore a shift of all costs, so the mean counts for little. Beside a fixed term
    it counts in full, which makes this the root mean square.
    """
    if type(x) is not np.ndarray or solve.value_rank:
        return spread_and_slope(solve, x)[0]
    rank = len(solve.problem.shape)
    spreads = np.empty(x.shape[:-rank] + (1,) * rank, x.dtype)
    _spreads(x.ravel(), solve.problem._has_fixed, spreads.ravel())
    return spreads


@reordering
def _spreads(x: Array, has_fixed: bool, spreads: Array) -> None:
    """In NumPy, the twenty small operations of the reference form cost more than the solves."""
    n = len(x) // max(len(spreads), 1)
    for row in range(len(spreads)):
        own, count, total, size = x[row * n :], 0.0, 0.0, 0.0
        for j in range(n):
            entry = np.float64(own[j])
            is_finite = abs(entry) < math.inf
            entry = entry if is_finite else np.float64(0)
            count, total, size = count + is_finite, total + entry, size + abs(entry)
        if size < _TINY:
            spreads[row] = 1.0
            continue
        mean, inverse, square = total / count, 1 / size, 0.0
        for j in range(n):
            deviation = (own[j] - mean) * inverse
            deviation = deviation if abs(deviation) < math.inf else 0.0
            square += deviation * deviation
        level = mean * inverse / (1.0 if has_fixed else count)
        spreads[row] = size * math.sqrt(square / count + level**2)


def spread_and_slope(solve: Minimizer, x: Array) -> tuple[Array, Array]:
    """`spread`, and the gradient of its logarithm."""
    xp, size = namespace(x), solve.size(x)
    finite = abs(x) < xp.inf
    mask = xp.astype(finite, x.dtype)
    unit, count = xp.where(finite, x, 0.0) / size, solve.size(mask)  # x * x may overflow
    mean = solve.total(unit, keepdims=True) / count
    level = mean if solve.problem._has_fixed else mean / count
    centered = unit - mask * mean
    square = solve.total(centered * centered, keepdims=True) / count + level * level
    square = xp.where(square > 0, square, 1.0)
    slope = (centered + mask * (level if solve.problem._has_fixed else level / count)) / square
    return size * xp.sqrt(square), slope / (count * size)


def automatic_step(solve: Minimizer, scale: Array, d: Array) -> tuple[Array, Array]:
    """lambd d and 1 / lambd, for costs whose spread is `scale`. lambd itself may overflow."""
    length = (_STEP_WITH_FIXED if solve.problem._has_fixed else _STEP) * scale
    size = spread(solve, d)
    return d / size * length, size / length


def with_margin(solve: Minimizer, c: Array, scale: Array, w: Array, change: Array) -> Array:
    """A `change` of the decision w, less a share of the change that dithered costs make.

    Descent on `change` alone is a perceptron step. It always shrinks c, until the optimiser's
    noise decides. The second term widens the lead of w over an arbitrary other solution, by about
    as much as the first term closes a gap, so it vanishes where `change` does.
    """
    if solve.problem._has_fixed:  # which gives the costs a scale of their own
        return change
    xp = namespace(c)
    # Noise that needs no rng. The clip is for infinite costs, and is quicker than a `where`.
    dither = xp.sin((c / (scale / _FREQUENCY)).clip(-1e9, 1e9))
    other = solve.lenient().training(solve.lift(c + dither * (_DITHER * scale))) - w
    if type(c) is np.ndarray and not solve.value_rank:
        _subtract_share(c.ravel(), change.ravel(), flat := other.ravel(), scale.size)
        return flat.reshape(other.shape)
    other = xp.where(xp.isnan(other), 0.0, other)  # dithered costs may be unbounded
    gap, lead = solve.dot(c, change), abs(solve.dot(c, other))
    gap = xp.where(gap > 0, _MARGIN * gap, 0.0)
    share = gap / xp.where(gap > 0, gap + lead, 1.0)
    return change - solve.expand(share, other) * other


@reordering
def _subtract_share(c: Array, change: Array, other: Array, rows: int) -> None:
    """The last lines of `with_margin` in one pass, with the result in `other`."""
    n = len(c) // max(rows, 1)
    for row in range(rows):
        costs, first, second, gap, lead = (
            c[row * n :],
            change[row * n :],
            other[row * n :],
            0.0,
            0.0,
        )
        for j in range(n):
            second[j] = second[j] if second[j] == second[j] else 0
            gap += np.float64(costs[j]) * first[j] if first[j] != 0 else 0.0
            lead += np.float64(costs[j]) * second[j] if second[j] != 0 else 0.0
        share = _MARGIN * gap / (_MARGIN * gap + abs(lead)) if gap > 0 else 0.0
        for j in range(n):
            second[j] = first[j] - share * second[j]

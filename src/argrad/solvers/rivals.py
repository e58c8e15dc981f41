"""Losses that compare each row's true solution with its rivals in a pool.

Each is a function of the objectives `predicted` and `true` of one row's solutions, of which the
first is the true one. It returns the loss, and leaves in `slopes` its gradient in `predicted`.
"""

import math

import numpy as np

from argrad._native import compiled, reordering
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.products import array_dot

KINDS = ("mean", "most", "pairwise", "pointwise", "listwise")
_MEAN, _MOST, _PAIRWISE, _POINTWISE, _LISTWISE = range(len(KINDS))


@compiled
def _mean_lead(predicted: Floats, slopes: Floats) -> float:
    slopes[:] = -1 / len(slopes)
    slopes[0] += 1.0
    return float(predicted[0] - predicted.mean())


@compiled
def _most_lead(predicted: Floats, slopes: Floats) -> float:
    best = predicted.argmin()
    slopes[:] = 0.0
    slopes[0] += 1.0
    slopes[best] -= 1.0
    return float(predicted[0] - predicted[best])


@compiled
def _pairwise(predicted: Floats, margin: float, slopes: Floats) -> float:
    value, share = 0.0, 1 / max(len(slopes) - 1, 1)
    slopes[0] = 0.0
    for i in range(1, len(slopes)):
        excess = margin + predicted[0] - predicted[i]
        slopes[i] = -share * (excess > 0)
        slopes[0] -= slopes[i]
        value += share * max(excess, 0.0)
    return value


@compiled
def _pointwise(predicted: Floats, true: Floats, slopes: Floats) -> float:
    value = 0.0
    for i in range(len(slopes)):
        slopes[i] = 2 * (predicted[i] - true[i]) / len(slopes)
        value += slopes[i] * (predicted[i] - true[i]) / 2
    return value


@compiled
def _listwise(predicted: Floats, true: Floats, tau: float, slopes: Floats) -> float:
    least, true_least = predicted.min(), true.min()
    total = true_total = surprise = 0.0
    for i in range(len(slopes)):
        gap = (predicted[i] - least) / tau
        predicted[i], true[i] = math.exp(-gap), math.exp((true_least - true[i]) / tau)
        total, true_total = total + predicted[i], true_total + true[i]
        surprise += true[i] * gap
    for i in range(len(slopes)):
        slopes[i] = (true[i] / true_total - predicted[i] / total) / tau
    return surprise / true_total + math.log(total)


@compiled
def _mix(x: np.uint64) -> np.uint64:
    """SplitMix64's (Steele et al., 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@compiled
def keys_of(solutions: Floats, tags: Integers) -> Integers:
    """A 64-bit hash of each row, in float64, with its tag."""
    bits, keys = solutions.view(np.uint64), np.empty(len(solutions), np.int64)
    for i in range(len(keys)):
        total = _mix(np.uint64(tags[i]))
        for j in range(solutions.shape[1]):
            if solutions[i, j] != 0:  # -0.0 is 0.0
                total += _mix(_mix(bits[i, j]) + np.uint64(j + 1) * np.uint64(0x9E3779B97F4A7C15))
        keys[i] = _mix(total)
    return keys


@compiled
def _touch_all(wanted: Integers, keys: Integers, last_used: Integers, clock: int) -> bool:
    for key in wanted:
        for place in range(len(keys)):
            if keys[place] == key:
                last_used[place] = clock
                break
        else:
            return False
    return True


@reordering
def compare(
    kind: int,
    setting: float,
    rows: tuple[Floats, Floats, Floats, Floats, Integers],
    forbidden: Floats,
    pool: tuple[Floats, Integers, Integers, Integers],
    count: int,
    clock: int,
) -> tuple[Floats, Floats]:
    """Values and gradients, for rows (p, c, w, decision, tag). `forbidden` may have no rows.

    The pool has `count` of (solution, tag, key, last use). With a `clock`, the results are empty
    unless every w and decision is among them.
    """
    (p, c, w, decisions, tags), (solutions, pool_tags, keys, last_used) = rows, pool
    n, own_keys, keys = p.shape[1], keys_of(w, tags), keys[:count]
    if clock and not (
        _touch_all(own_keys, keys, last_used, clock)
        and _touch_all(keys_of(decisions, tags), keys, last_used, clock)
    ):
        return np.empty(0), np.empty((0, n))
    values, gradient = np.empty(len(p)), np.zeros(p.shape)
    places, predicted = np.empty(count + 1, np.int64), np.empty(count + 1)
    true, slopes = np.empty(count + 1), np.empty(count + 1)
    for r in range(len(p)):
        k = 1
        for place in range(count):
            if pool_tags[place] == tags[r] and keys[place] != own_keys[r]:
                if len(forbidden) and (forbidden[r] * solutions[place]).any():
                    continue
                places[k], k = place, k + 1
        own_p, own_c, own_gradient = p[r], c[r], gradient[r]
        predicted[0], true[0] = array_dot(own_p, w[r], n), array_dot(own_c, w[r], n)
        for i in range(1, k):
            place, of_p, of_c = places[i], 0.0, 0.0
            for j in range(n):
                of_p += own_p[j] * solutions[place, j]
                of_c += own_c[j] * solutions[place, j]
            predicted[i], true[i] = of_p, of_c
        if kind == _MEAN:
            values[r] = _mean_lead(predicted[:k], slopes[:k])
        elif kind == _MOST:
            values[r] = _most_lead(predicted[:k], slopes[:k])
        elif kind == _PAIRWISE:
            values[r] = _pairwise(predicted[:k], setting, slopes[:k])
        elif kind == _POINTWISE:
            values[r] = _pointwise(predicted[:k], true[:k], slopes[:k])
        else:
            values[r] = _listwise(predicted[:k], true[:k], setting, slopes[:k])
        # Except pointwise, the slopes sum to 0, and what all solutions share cancels exactly.
        base = 0.0 if kind == _POINTWISE else 1.0
        for i in range(1, k):
            place, slope = places[i], slopes[i]
            if slope != 0:
                for j in range(n):
                    own_gradient[j] += slope * (solutions[place, j] - base * w[r, j])
        for j in range(n):
            own_gradient[j] += (1 - base) * slopes[0] * w[r, j]
    return values, gradient

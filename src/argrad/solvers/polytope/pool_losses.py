"""Losses that compare each row's true solution with the others in a pool.

Each is a function of the objectives `predicted` and `true` of one row's solutions, of which the
first is the true one. It returns the loss, and leaves in `slopes` its gradient in `predicted`.
"""

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, reordering

KINDS = ("nce", "map", "pairwise", "pointwise", "listwise")
_NCE, _MAP, _PAIRWISE, _POINTWISE, _LISTWISE = range(len(KINDS))


@compiled
def _nce(predicted: Floats, slopes: Floats) -> float:
    slopes[:] = -1 / len(slopes)
    slopes[0] += 1.0
    return float(predicted[0] - predicted.mean())


@compiled
def _contrastive_map(predicted: Floats, slopes: Floats) -> float:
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
    total = true_total = cross_entropy = 0.0
    for i in range(len(slopes)):
        gap = (predicted[i] - least) / tau
        predicted[i], true[i] = math.exp(-gap), math.exp((true_least - true[i]) / tau)
        total, true_total = total + predicted[i], true_total + true[i]
        cross_entropy += true[i] * gap
    for i in range(len(slopes)):
        slopes[i] = (true[i] / true_total - predicted[i] / total) / tau
    return cross_entropy / true_total + math.log(total)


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
def _objectives(x: Floats, solutions: Floats, places: Integers, k: int, out: Floats) -> None:
    """Four at a time, which share the loads of x. `places` and `out` are padded for that."""
    for i in range(0, k, 4):
        s, t, u, v = places[i], places[i + 1], places[i + 2], places[i + 3]
        a = b = c = d = 0.0
        for j in range(len(x)):
            a, b = a + x[j] * solutions[s, j], b + x[j] * solutions[t, j]
            c, d = c + x[j] * solutions[u, j], d + x[j] * solutions[v, j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d


@compiled
def _add_combination(
    out: Floats, slopes: Floats, solutions: Floats, places: Integers, k: int, base: Floats
) -> None:
    """out += the sum of slope (solution - base), likewise."""
    for i in range(0, k, 4):
        s, t, u, v = places[i], places[i + 1], places[i + 2], places[i + 3]
        a, b, c, d = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
        if a or b or c or d:
            for j in range(len(out)):
                pair = a * (solutions[s, j] - base[j]) + b * (solutions[t, j] - base[j])
                out[j] += pair + c * (solutions[u, j] - base[j]) + d * (solutions[v, j] - base[j])


@compiled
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
    places, predicted = np.zeros(count + 4, np.int64), np.empty(count + 4)
    own = np.empty(4, np.int64)
    true, slopes, origin = np.empty(count + 4), np.empty(count + 4), np.zeros(n)
    for r in range(len(p)):
        k = 1
        for place in range(count):
            if pool_tags[place] == tags[r] and keys[place] != own_keys[r]:
                if len(forbidden) and (forbidden[r] * solutions[place]).any():
                    continue
                places[k], k = place, k + 1
        own[0] = own[1] = own[2] = own[3] = r
        _objectives(p[r], w, own, 1, predicted)  # summed as the others', for ties
        _objectives(p[r], solutions, places[1:], k - 1, predicted[1:])
        if kind >= _POINTWISE:
            _objectives(c[r], w, own, 1, true)
            _objectives(c[r], solutions, places[1:], k - 1, true[1:])
        if kind == _NCE:
            values[r] = _nce(predicted[:k], slopes[:k])
        elif kind == _MAP:
            values[r] = _contrastive_map(predicted[:k], slopes[:k])
        elif kind == _PAIRWISE:
            values[r] = _pairwise(predicted[:k], setting, slopes[:k])
        elif kind == _POINTWISE:
            values[r] = _pointwise(predicted[:k], true[:k], slopes[:k])
        else:
            values[r] = _listwise(predicted[:k], true[:k], setting, slopes[:k])
        # Except pointwise, the slopes sum to 0, and what all solutions share cancels exactly.
        slopes[k] = slopes[k + 1] = slopes[k + 2] = 0.0
        base = origin if kind == _POINTWISE else w[r]
        _add_combination(gradient[r], slopes[1:], solutions, places[1:], k - 1, base)
        for j in range(n * (kind == _POINTWISE)):
            gradient[r, j] += slopes[0] * w[r, j]
    return values, gradient

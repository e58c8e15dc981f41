"""From an optimal point of a small linear program to an optimal basis, on a dense tableau.

Only the active constraints take part. Each variable that is between its bounds enters the basis.
If the vertex is degenerate, primal simplex pivots then make the basis dual feasible. They do not
move the point, so random values stand in for the slacks, which also prevents cycling (Wolfe, 1963).

Variables are numbered columns first, then the activities of the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled

# Where a variable is. The first two are also the sign of a feasible move. HELD has no gradient.
AT_LOWER, AT_UPPER, BETWEEN, FIXED, HELD = 1, -1, 0, 2, 3
TOLERANCE = 1e-11  # of an active constraint, and of a reduced cost
_MAX_WORK = 30_000_000  # entries that simplex pivots may visit, before sparse factors are quicker
_PASSES = 4
_CANCELLED, _PIVOT = 1e-12, 1e-9
_GOLDEN = 0.6180339887498949


class Instance(NamedTuple):
    """The matrix in CSR form, and the bounds of the columns and then of the rows."""

    starts: Integers
    columns: Integers
    entries: Floats
    lower: Floats
    upper: Floats
    is_held: Integers  # for each column
    x: Floats


class _Tableau(NamedTuple):
    """basic = T @ nonbasic. Two further rows hold the costs and the upstream gradient."""

    T: Floats
    basic: Integers
    nonbasic: Integers
    sizes: Floats  # of the largest term in each reduced cost
    nonzeros: Integers  # scratch


@compiled
def units_of(lp: Instance) -> Floats:
    """Of each variable, by geometric scaling. In these, the largest entry of a row is 1."""
    n, m = len(lp.x), len(lp.starts) - 1
    units, least, most = np.ones(n + m), np.empty(n), np.empty(n)
    for turn in range(_PASSES + 1):
        least[:], most[:] = np.inf, 0.0
        for i in range(m):
            low, high = np.inf, 0.0
            for at in range(lp.starts[i], lp.starts[i + 1]):
                size = abs(lp.entries[at]) * units[lp.columns[at]]
                if size > 0:
                    low, high = min(low, size), max(high, size)
            if high:
                units[n + i] = high if turn == _PASSES else math.sqrt(low) * math.sqrt(high)
            for at in range(lp.starts[i], lp.starts[i + 1]):
                j, size = lp.columns[at], abs(lp.entries[at]) / units[n + i]
                if size > 0:
                    least[j], most[j] = min(least[j], size), max(most[j], size)
        for j in range(n if turn < _PASSES else 0):
            units[j] = 1 / (math.sqrt(least[j]) * math.sqrt(most[j])) if most[j] else 1.0
    return units


@compiled
def places_of(lp: Instance, units: Floats, tolerance: float) -> Integers:
    n = len(lp.x)
    places, floor = np.empty(len(units), np.int64), 0.0
    for j in range(n):
        floor = max(floor, 1e-3 * abs(lp.x[j]) / units[j])
    for v in range(len(units)):
        value, size = (lp.x[v], abs(lp.x[v])) if v < n else (0.0, 0.0)
        if v >= n:
            for at in range(lp.starts[v - n], lp.starts[v - n + 1]):
                term = lp.entries[at] * lp.x[lp.columns[at]]
                value, size = value + term, size + abs(term)
        near = tolerance * (size + floor * units[v])
        is_low, is_high = value - lp.lower[v] <= near, lp.upper[v] - value <= near
        is_fixed = (is_low and is_high) or lp.lower[v] == lp.upper[v]
        places[v] = FIXED if is_fixed else AT_LOWER * is_low + AT_UPPER * is_high
        if v < n and lp.is_held[v]:
            places[v] = HELD
    return places


@compiled
def _slack_tableau(
    lp: Instance, units: Floats, places: Integers, costs: Floats, upstream: Floats
) -> _Tableau:
    n = len(lp.x)
    basic = np.flatnonzero(places[n:] != BETWEEN) + n
    T = np.zeros((len(basic) + 2, n))
    for row, v in enumerate(basic):
        for at in range(lp.starts[v - n], lp.starts[v - n + 1]):
            T[row, lp.columns[at]] += lp.entries[at] * units[lp.columns[at]] / units[v]
    sizes = np.empty(n)
    for j in range(n):
        T[-2, j], T[-1, j] = costs[j] * units[j], upstream[j] * units[j]
        sizes[j] = abs(T[-2, j])
    return _Tableau(T, basic, np.arange(n), sizes, np.empty(n, np.int64))


@compiled
def _pivot(t: _Tableau, row: int, column: int) -> None:
    T, nonzeros, count, inverse = t.T, t.nonzeros, 0, 1 / t.T[row, column]
    T[row, column] = -1.0
    size, t.sizes[column] = abs(T[-2, column]), t.sizes[column] * abs(inverse)
    for j in range(T.shape[1]):
        if T[row, j]:
            T[row, j] *= -inverse
            t.sizes[j] = max(t.sizes[j], size * abs(T[row, j]))
            nonzeros[count], count = j, count + 1
    for i in range(len(T)):
        factor = T[i, column]
        if i != row and factor != 0:
            T[i, column] = 0.0
            for j in nonzeros[:count]:
                new = T[i, j] + factor * T[row, j]
                T[i, j] = 0.0 if abs(new) < _CANCELLED * abs(T[i, j]) else new
    t.basic[row], t.nonbasic[column] = t.nonbasic[column], t.basic[row]


@compiled
def _enter_interior(t: _Tableau, places: Integers) -> None:
    """One that finds no pivot is on a face of optima, and stays where it is."""
    for j in range(len(t.nonbasic)):
        if places[j] == BETWEEN:
            best, largest = -1, _PIVOT
            for i in range(len(t.basic)):
                if places[t.basic[i]] != BETWEEN and abs(t.T[i, j]) > largest:
                    best, largest = i, abs(t.T[i, j])
            if best >= 0:
                _pivot(t, best, j)


@compiled
def _drive_out_equalities(t: _Tableau, places: Integers) -> None:
    """A basis that keeps one holds for no change of its side. Only a redundant one stays."""
    for i in range(len(t.basic)):
        if places[t.basic[i]] == FIXED:
            best, largest = -1, _PIVOT
            for j in range(len(t.nonbasic)):
                if abs(places[t.nonbasic[j]]) == 1 and abs(t.T[i, j]) > largest:
                    best, largest = j, abs(t.T[i, j])
            if best >= 0:
                _pivot(t, i, best)


@compiled
def _leaving_row(t: _Tableau, places: Integers, slacks: Floats, column: int, way: float) -> int:
    """The ratio test, which also takes the step. -1 if nothing blocks it."""
    best, step = -1, np.inf
    for i in range(len(t.basic)):
        place = places[t.basic[i]]
        rate = -way * place * t.T[i, column]
        if abs(place) == 1 and rate > _PIVOT and slacks[i] < step * rate:
            best, step = i, slacks[i] / rate
    if best >= 0:
        for i in range(len(t.basic)):
            slacks[i] = max(slacks[i] + step * way * places[t.basic[i]] * t.T[i, column], 0.0)
        slacks[best] = step
    return best


@compiled
def _reach_dual_feasibility(t: _Tableau, places: Integers) -> bool:
    """False if out of work, or if an edge improves the point by more than rounding can."""
    rows, n = len(t.basic), len(t.nonbasic)
    slacks, is_open = 1 + np.arange(rows) ** 2 * _GOLDEN % 1, np.zeros(n, np.bool_)
    floor = 1e-3 * t.sizes.max()
    for _ in range(min(50 * (rows + n), _MAX_WORK // t.T.size)):
        column, steepest = -1, 0.0
        for j in range(n):
            place, reduced = places[t.nonbasic[j]], t.T[-2, j]
            gain = abs(reduced) if place == BETWEEN else -place * reduced
            if place < FIXED and not is_open[j] and gain > max(steepest, TOLERANCE * t.sizes[j]):
                column, steepest = j, gain
        if column < 0:
            return True
        row = _leaving_row(t, places, slacks, column, -np.sign(t.T[-2, column]))
        if row >= 0:
            _pivot(t, row, column)
            is_open[:] = False
        elif steepest > 100 * TOLERANCE * (t.sizes[column] + floor):
            return False
        else:
            is_open[column] = True
    return False


@compiled
def write(
    variables: Integers, places: Integers, duals: Floats, gradients: Floats, out: Floats
) -> None:
    """Each nonbasic variable's gradient goes to the bound that holds it; out[0] is the lower."""
    for j, v in enumerate(variables):
        if places[v] != BETWEEN and places[v] != HELD:
            is_upper = places[v] == AT_UPPER or (places[v] == FIXED and duals[j] < 0)
            out[int(is_upper), v] = gradients[j]


@compiled
def pull_back_rows(
    batch: Instance, costs: Floats, upstream: Floats, out: Floats, rows: Integers, left: Integers
) -> None:
    """Into `out`, zeros of (instances, 2, variables). Clears `left` for each row that it finishes.

    `batch` has a row for each instance, though `entries` may have one for all.
    """
    for k in rows:
        lp = Instance(
            batch.starts,
            batch.columns,
            batch.entries[k if len(batch.entries) > 1 else 0],
            batch.lower[k],
            batch.upper[k],
            batch.is_held[k],
            batch.x[k],
        )
        units = units_of(lp)
        places = places_of(lp, units, TOLERANCE)
        t = _slack_tableau(lp, units, places, costs[k], upstream[k])
        _enter_interior(t, places)
        _drive_out_equalities(t, places)
        if _reach_dual_feasibility(t, places):
            write(t.nonbasic, places, t.T[-2], t.T[-1] / units[t.nonbasic], out[k])
            left[k] = 0

"""What a branching rule sees of each fractional variable, compiled.

Most time goes to the variables' rows of the simplex tableau. They come from the cached matrix: only
the tight rows and the basic columns matter, and there are few of those. One pivot on such a row
bounds a child from below (Driebeek 1966); smoother sums over the row hint at the pivots after it.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, reordering
from argrad.guide.plugins.node_lp import Matrix, Point

_OF_TABLEAU, _OF_ROWS = 12, 8
_SIZES = _OF_TABLEAU + _OF_ROWS + 7  # the features that are taken relative to the node's mean
COUNT = _SIZES + 6
_MOST_BASIC, _MOST_CELLS = 1500, 2**24  # past these, the tableau's features are left at 0


@compiled
def features(
    lp: Matrix, at: Point, basis: Integers, chosen: Integers, pseudocosts: Floats, gap: float
) -> Floats:
    """A row for each `chosen` column. `gap` is from the node's bound to the cutoff.

    No feature depends on the scale of the costs or of a row.
    """
    count = len(chosen)
    place = np.full(len(at.x), -1)
    scale = 1e-30
    for c in range(count):
        place[chosen[c]] = c
        scale += abs(lp.costs[chosen[c]]) / count
    table = np.zeros((COUNT, count), np.float32)
    reduced, row_max = _of_rows(lp, at, place, table[_OF_TABLEAU:])
    for c in range(count):
        scale += table[_OF_TABLEAU, c] / count
    _of_tableau(lp, at, basis, place, reduced, row_max, scale, table)
    for c in range(count):
        x, cost = at.x[chosen[c]], abs(lp.costs[chosen[c]])
        down = x - np.floor(x)
        for side, move in enumerate((down, 1 - down)):
            for i in range(6 * side, 6 * side + 6):
                table[i, c] = move * scale / (table[i, c] + 1e-3) if table[i, c] >= 0 else 0.0
            table[_SIZES - 7 + side, c] = move
            table[_SIZES - 5 + side, c] = move * pseudocosts[side, c]
            table[_SIZES + side, c] = min(table[6 * side, c] / gap, 1.0)
            table[_SIZES + 2 + side, c] = min(table[6 * side + 3, c] / gap, 1.0)
        table[_SIZES - 3, c], table[_SIZES - 2, c] = cost, min(down, 1 - down)
        table[_SIZES - 1, c] = min(at.upper[chosen[c]] - at.lower[chosen[c]], 100.0)
        table[_SIZES + 4, c], table[_SIZES + 5, c] = down, np.sign(lp.costs[chosen[c]])
    for i in range(_SIZES):
        _relative(table[i])
    return table.T


@reordering
def _relative(sizes: Floats) -> None:
    """Logarithms about their mean, so that a linear score is a product of powers."""
    floor, total = np.float32(0.02 * sizes.sum() / len(sizes) + 1e-30), np.float32(0)
    for c in range(len(sizes)):
        sizes[c] = np.log(sizes[c] + floor)
        total += sizes[c]
    for c in range(len(sizes)):
        sizes[c] -= total / len(sizes)


@reordering
def _of_rows(lp: Matrix, at: Point, place: Integers, table: Floats) -> tuple[Floats, Floats]:
    """Sums over each variable's rows. Also the reduced costs, and each row's largest entry."""
    reduced, row_max = lp.costs.copy(), np.empty(len(at.duals))
    members = np.empty(len(at.x), np.int64)
    for i in range(len(row_max)):
        activity, largest, candidates, weight = 0.0, 1e-30, 0, 0.0
        for e in range(lp.starts[i], lp.starts[i + 1]):
            j, a = lp.columns[e], lp.values[e]
            activity += a * at.x[j]
            largest = max(largest, abs(a))
            members[candidates] = e
            candidates += place[j] >= 0
        row_max[i] = largest
        if at.duals[i]:
            for e in range(lp.starts[i], lp.starts[i + 1]):
                reduced[lp.columns[e]] -= at.duals[i] * lp.values[e]
        below, above = activity - lp.row_lower[i], lp.row_upper[i] - activity
        for r in range(candidates):
            weight += abs(lp.values[members[r]])
        for r in range(candidates):
            j, a = lp.columns[members[r]], lp.values[members[r]]
            c, down = place[j], at.x[j] - np.floor(at.x[j])
            table[0, c] += abs(a * at.duals[i])
            table[1, c] += 1
            if min(below, above) < 1e-6 * largest:
                table[2, c] += abs(a) / largest
                table[3, c] += abs(a) / weight
            for side, move in enumerate((-a * down, a * (1 - down))):
                broken = max(move - above, -move - below, 0.0) / largest
                table[4 + side, c] += broken
                table[6 + side, c] += broken * broken
    return reduced, row_max


@compiled
def _of_tableau(
    lp: Matrix,
    at: Point,
    basis: Integers,
    place: Integers,
    reduced: Floats,
    row_max: Floats,
    scale: float,
    table: Floats,
) -> None:
    """For each side: six measures of how cheaply the nonbasic variables can move the chosen one."""
    slot, is_tight, size = np.full(len(at.x), -1), np.ones(len(row_max), np.bool_), 0
    for j in basis:
        if j < 0:
            is_tight[-j - 1] = False
        else:
            slot[j], size = size, size + 1
    tight, count = np.flatnonzero(is_tight), table.shape[1]
    if size != len(tight) or size > _MOST_BASIC or len(at.x) * count > _MOST_CELLS:
        table[:_OF_TABLEAU] = -1
        return
    # Solve B'U = the chosen unit vectors, for the tight rows B of the basic columns.
    system, free = np.zeros((size, size + count), np.float32), 0
    for j in range(len(at.x)):
        if slot[j] >= 0 and place[j] >= 0:
            system[slot[j], size + place[j]] = 1
    for t, i in enumerate(tight):
        for e in range(lp.starts[i], lp.starts[i + 1]):
            j = lp.columns[e]
            if slot[j] >= 0:
                system[slot[j], t] = lp.values[e] / row_max[i]
            elif slot[j] == -1 and at.lower[j] < at.upper[j]:
                slot[j], free = -2 - free, free + 1
    order = _solve(system)
    moves, rates = np.zeros((free, count), np.float32), table[:_OF_TABLEAU]
    for t, i in enumerate(tight):
        own, activity = system[order[t], size:], 0.0
        for e in range(lp.starts[i], lp.starts[i + 1]):
            j = lp.columns[e]
            activity += lp.values[e] * at.x[j]
            if slot[j] < -1:
                _add(moves[-2 - slot[j]], np.float32(-lp.values[e] / row_max[i]), own)
        if lp.row_lower[i] < lp.row_upper[i]:
            sign = 1.0 if activity - lp.row_lower[i] < lp.row_upper[i] - activity else -1.0
            _tally(rates, own, sign, abs(at.duals[i]) * row_max[i] / scale)
    for j in range(len(at.x)):
        if slot[j] < -1:
            sign = 1.0 if at.x[j] - at.lower[j] < at.upper[j] - at.x[j] else -1.0
            _tally(rates, moves[-2 - slot[j]], sign, abs(reduced[j]) / scale)
    for side in (0, 6):
        for c in range(count):
            for k in range(side + 3, side + 6):
                rates[k, c] = np.sqrt(rates[k, c])


@compiled
def _add(target: Floats, factor: np.float32, source: Floats) -> None:
    for c in range(len(target)):
        target[c] += factor * source[c]


@compiled
def _solve(system: Floats) -> Integers:
    """Gaussian elimination that skips zeros. Unknown t ends in the returned row t."""
    size = len(system)
    order = np.arange(size)
    for t in range(size):
        best, largest = t, np.float32(0)
        for r in range(t, size):
            if abs(system[order[r], t]) > largest:
                best, largest = r, abs(system[order[r], t])
        order[t], order[best] = order[best], order[t]
        pivot = system[order[t], t:]
        inverse = np.float32(1) / pivot[0] if largest > 1e-7 else np.float32(0)
        for c in range(len(pivot)):
            pivot[c] *= inverse
        for r in range(t + 1, size):
            if abs(system[order[r], t]) > 1e-7:
                _add(system[order[r], t:], -system[order[r], t], pivot)
    for t in range(size - 1, -1, -1):
        row = system[order[t]]
        for r in range(t + 1, size):
            if abs(row[r]) > 1e-7:
                _add(row[size:], -row[r], system[order[r], size:])
    return order


@reordering
def _tally(rates: Floats, moves: Floats, sign: float, price: float) -> None:
    """Add a nonbasic variable that may move in direction `sign`, at `price` per unit."""
    sharp, soft = np.float32(1 / (price + 1e-3)), np.float32(1 / (price + 0.03))
    for side in range(2):
        signed, own = np.float32(sign * (2 * side - 1)), rates[6 * side : 6 * side + 6]
        one, two, three, four, five, six = own[0], own[1], own[2], own[3], own[4], own[5]
        for c in range(len(moves)):
            move = min(max(signed * moves[c], np.float32(0)), np.float32(1e9))
            one[c] = max(one[c], move * sharp)
            two[c] = max(two[c], move * soft)
            three[c] += move * soft
            four[c] += move * sharp * move * sharp
            five[c] += move * soft * move * soft
            six[c] += move * move * soft

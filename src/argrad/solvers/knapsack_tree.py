"""The knapsack with several resources: depth-first branch and bound on a small dual simplex.

    minimise c'x  subject to  A x + s = b,  0 <= x <= 1,  0 <= s <= width

The last row counts the items, and is branched on first (Vasquez and Vimont 2005). Every variable
has two bounds, so any multipliers y give a valid bound, y'b + sum(min(0, c - A'y) * width). Only
that bound prunes: a poor pivot costs time, never the optimum.

`data` is (capacities..., weights by resource...). `table` is [[thousands of steps allowed]].
"""

from typing import NamedTuple

import numpy as np

from argrad._native import compiled, is_past, step
from argrad.solvers.answers import STALLED, Floats, Integers, Status

_TINY, _FEW = 6, 12  # this many free items need no LP; are quicker to enumerate than to branch on
_SEVERAL, _TRIES = 24, 4096  # this many are too, unless that takes more tries, as with ties
_FEASIBLE = 1e-9  # rows are scaled to a capacity of 1
_MOST_STACK = 1 << 25  # numbers in the stack of bases
_FIRST_STEPS = 200_000  # of the plain search, about a millisecond
_FIRST_REACH, _GROWTH = 0.01, 2.0  # above the root's bound, in units of the largest value


class _Tree(NamedTuple):
    """Variables 0 to m - 1 are the slacks, and the items follow."""

    A: Floats  # by variable, scaled
    weights: Floats  # by variable, as given: only these decide what fits
    c: Floats
    width: Floats  # 0 for a fixed item
    x: Floats  # the value in the LP, less `taken`
    taken: Floats  # 1 for an item fixed in
    d: Floats  # reduced costs
    free: Integers  # the slacks, the free items, then the fixed ones, latest first
    alpha: Floats
    ratio: Floats
    y: Floats
    vector: Floats
    best: Floats
    record: Floats  # the cost of `best`; the least gain; the work left; the most to enumerate
    rooms: Floats  # for the enumeration
    wastes: Floats
    losses: Floats
    choices: Integers
    order: Integers


class _Node(NamedTuple):
    inverse: Floats  # of the basis
    basis: Integers
    b: Floats  # less the items fixed in
    room: Floats  # the same, as given


@step
def _dot(matrix: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += matrix[row, i] * vector[i]
    return total


@step
def _price(tree: _Tree, node: _Node, count: int) -> float:
    """Set y, d and x from the basis. Returns the bound on what the free items can add."""
    m, y, rest = len(node.b), tree.y, tree.vector
    bound = 0.0
    for i in range(m):
        y[i], rest[i] = 0.0, node.b[i]
        for r in range(m):
            y[i] += tree.c[node.basis[r]] * node.inverse[r, i]
        bound += y[i] * node.b[i]
    for f in range(count):
        j = tree.free[f]
        tree.d[j] = d = tree.c[j] - _dot(tree.A, j, y)
        bound += min(d, 0.0) * tree.width[j]
        tree.x[j] = tree.width[j] * (d < 0 if abs(d) > 1e-14 else tree.x[j] > 0)
    for r in range(m):
        tree.x[node.basis[r]] = 0.0
    for f in range(count):
        j = tree.free[f]
        for i in range(m):
            rest[i] -= tree.A[j, i] * tree.x[j]
    for r in range(m):
        tree.x[node.basis[r]] = _dot(node.inverse, r, rest)
    tree.record[2] -= count * m
    return bound


@step
def _leaving_row(tree: _Tree, node: _Node) -> int:
    """The basic variable furthest out of its bounds; -1 when the LP is solved."""
    row, worst = -1, 0.0
    for r in range(len(node.b)):
        j = node.basis[r]
        excess = max(-tree.x[j], tree.x[j] - tree.width[j])
        if excess > _FEASIBLE:
            steepness = excess * excess / _dot(node.inverse, r, node.inverse[r])
            if steepness > worst:
                row, worst = r, steepness
    return row


@step
def _ratio_test(tree: _Tree, node: _Node, count: int, row: int) -> int:
    """The entering variable, after all bound flips that pay; -1 if there is none."""
    leaving = node.basis[row]
    sign = 1.0 if tree.x[leaving] > 0 else -1.0
    excess = max(-tree.x[leaving], tree.x[leaving] - tree.width[leaving])
    for f in range(count):
        j = tree.free[f]
        alpha = sign * _dot(tree.A, j, node.inverse[row])
        tree.alpha[f] = alpha = -alpha if tree.x[j] > 0 else alpha
        usable = alpha > 1e-9 and j != leaving and tree.width[j] > 0
        tree.ratio[f] = abs(tree.d[j]) / alpha if usable else np.inf
    while True:
        first, least = -1, np.inf
        for f in range(count):
            if tree.ratio[f] < least:
                first, least = f, tree.ratio[f]
        tree.record[2] -= count // 4
        if first < 0:
            return -1
        j = tree.free[first]
        excess -= tree.alpha[first] * tree.width[j]
        if excess <= _FEASIBLE:
            return int(j)
        tree.x[j], tree.ratio[first] = tree.width[j] - tree.x[j], np.inf


@step
def _pivot(tree: _Tree, node: _Node, row: int, entering: int) -> None:
    m, column = len(node.b), tree.vector
    for r in range(m):
        column[r] = _dot(node.inverse, r, tree.A[entering])
    scale = 1.0 / column[row]
    for i in range(m):
        node.inverse[row, i] *= scale
    for r in range(m):
        if r != row:
            for i in range(m):
                node.inverse[r, i] -= column[r] * node.inverse[row, i]
    node.basis[row] = entering


@step
def _proves_infeasible(tree: _Tree, node: _Node, count: int, row: int) -> bool:
    """Whether no x within its bounds meets this row of the inverse times A x = b (Farkas)."""
    low = high = -_dot(node.inverse, row, node.b)
    size = 0.0
    for i in range(len(node.b)):
        size += abs(node.inverse[row, i])
    for f in range(count):
        j = tree.free[f]
        term = _dot(tree.A, j, node.inverse[row]) * tree.width[j]
        low, high = low + min(term, 0.0), high + max(term, 0.0)
    return bool(max(low, -high) > 1e-11 * size)


@step
def _solve_lp(tree: _Tree, node: _Node, count: int, cutoff: float) -> float:
    """The bound of a node, as soon as it reaches `cutoff`."""
    for _ in range(10 * len(node.b)):
        bound = _price(tree, node, count)
        row = _leaving_row(tree, node)
        if bound >= cutoff or row < 0:
            return bound
        entering = _ratio_test(tree, node, count, row)
        if entering < 0:
            if _proves_infeasible(tree, node, count, row):
                return np.inf
            break
        _pivot(tree, node, row, entering)
    return _price(tree, node, count)


@step
def _fix(tree: _Tree, node: _Node, count: int, place: int, take: bool) -> bool:
    """Move the item at `place` out of the free ones. False if it does not fit."""
    j = tree.free[place]
    tree.free[place], tree.free[count - 1] = tree.free[count - 1], j
    tree.width[j], tree.x[j], tree.taken[j] = 0.0, 0.0, take
    fits = True
    if take:
        for i in range(len(node.b)):
            node.b[i] -= tree.A[j, i]
        for i in range(len(node.room)):
            node.room[i] -= tree.weights[j, i]
            fits &= node.room[i] >= 0
    return fits


@step
def _prepare(tree: _Tree, node: _Node, items: Integers) -> None:
    """Put first the items that the LP is surest of, and start `rooms` and `wastes`."""
    for f in range(len(items)):
        j, place = tree.free[len(node.b) + f], f
        while place and abs(tree.d[items[place - 1]]) < abs(tree.d[j]):
            items[place], place = items[place - 1], place - 1
        items[place] = j
    for i in range(len(node.room)):
        tree.rooms[0, i] = node.room[i]
    for i in range(len(node.b)):
        least = node.b[i]
        for j in items:
            least -= tree.A[j, i]
        tree.wastes[0, i] = tree.d[i] * (least if tree.d[i] > 0 else node.b[i] - tree.width[i])


@step
def _enumerate(tree: _Tree, node: _Node, count: int, bound: float, fixed_cost: float) -> bool:
    """Try the subsets of the free items, adding up what each choice loses against the bound.

    A slack loses too, once the items left cannot bring it to its bound: that is a positive waste.
    False if it gives up.
    """
    m, k, d, wastes = len(node.b), len(node.room), tree.d, tree.wastes
    items, rooms, losses, choices = tree.order[: count - m], tree.rooms, tree.losses, tree.choices
    _prepare(tree, node, items)
    losses[0, 0], losses[0, 1], choices[0], depth = fixed_cost + bound, fixed_cost, 2, 0
    tries = _TRIES if len(items) > _FEW else 4 << _FEW
    while depth >= 0 and tries:
        if depth == len(items):
            if losses[depth, 1] < tree.record[0]:
                _keep(tree, count, items, losses[depth, 1])
            depth -= 1
        elif choices[depth] == 0:
            depth -= 1
        else:
            choices[depth] -= 1
            j = items[depth]
            take = choices[depth] ^ (d[j] > 0)  # the LP's choice first
            loss = total = losses[depth, 0] + (1 - choices[depth]) * abs(d[j])
            for i in range(m):
                waste = wastes[depth, i] + max(-d[i] if take else d[i], 0.0) * tree.A[j, i]
                wastes[depth + 1, i], total = waste, total + max(waste, 0.0)
            tree.record[2], tries = tree.record[2] - k - m, tries - 1
            # A waste need not leave the least gain: any find under an aim ends the passes.
            if loss < tree.record[0] - tree.record[1] and total < tree.record[0]:
                tightest = 0.0
                for i in range(k):
                    rooms[depth + 1, i] = room = rooms[depth, i] - take * tree.weights[j, i]
                    tightest = min(tightest, room)
                if tightest >= 0:
                    cost = losses[depth, 1] + take * tree.c[j]
                    depth += 1
                    losses[depth, 0], losses[depth, 1], choices[depth] = loss, cost, 2
    return depth < 0


@step
def _keep(tree: _Tree, count: int, items: Integers, cost: float) -> None:
    tree.record[0] = cost
    for f in range(count, len(tree.free)):
        tree.best[tree.free[f]] = tree.taken[tree.free[f]]
    for depth in range(len(items)):
        tree.best[items[depth]] = tree.choices[depth] ^ (tree.d[items[depth]] > 0)


@step
def _branching_place(tree: _Tree, m: int, count: int) -> int:
    """The fractional item with most at stake, or failing that the one the LP is surest of."""
    place, most = m, -np.inf
    for f in range(m, count):
        j = tree.free[f]
        fraction = min(tree.x[j], 1.0 - tree.x[j])
        score = -tree.c[j] * fraction if fraction > _FEASIBLE else -1.0 / (1.0 + abs(tree.d[j]))
        if score > most:
            place, most = f, score
    return place


@step
def _copy(source: _Node, target: _Node) -> None:
    for r in range(len(source.b)):
        target.basis[r], target.b[r] = source.basis[r], source.b[r]
        for i in range(len(source.b)):
            target.inverse[r, i] = source.inverse[r, i]
    for i in range(len(source.room)):
        target.room[i] = source.room[i]


@step
def _limit_count(tree: _Tree, node: _Node, slack: float, more_items: bool) -> None:
    """Keep the last slack at most `slack` (more items), or above it."""
    last = len(node.b) - 1
    if more_items:
        tree.width[last] = slack
    else:
        node.b[last] -= slack + 1
        tree.width[last] -= slack + 1


@step
def _search(tree: _Tree, stack: _Node, node: _Node, pending: Floats, deadline_at: int) -> bool:
    """`stack` holds the current node, then the parent of each pending one. False if stalled."""
    m, count, depth, fixed_cost, alive = len(node.b), len(tree.free), 0, 0.0, True
    while tree.record[2] > 0 and not is_past(deadline_at):
        if alive:
            cutoff = tree.record[0] - tree.record[1] - fixed_cost
            tiny = len(tree.free) - m <= _TINY  # the slack basis gives a bound that will do
            bound = _price(tree, node, count) if tiny else _solve_lp(tree, node, count, cutoff)
            alive = bound < cutoff
            for f in range(count - 1, m - 1, -1):  # fix by reduced cost
                j = tree.free[f]
                if alive and bound + abs(tree.d[j]) >= cutoff:
                    alive = _fix(tree, node, count, f, tree.d[j] < 0)
                    count -= 1
                    fixed_cost += tree.c[j] * tree.taken[j]
                    bound -= tree.c[j] * tree.taken[j]
                    cutoff -= tree.c[j] * tree.taken[j]
            if alive and count - m <= tree.record[3]:
                alive = not _enumerate(tree, node, count, bound, fixed_cost)
                if alive:
                    tree.record[3] = max(_FEW, count - m - 2)
        if alive:
            depth += 1
            width, slack = tree.width[m - 1], np.floor(tree.x[m - 1] + _FEASIBLE)
            if 0 <= slack < width and tree.x[m - 1] - slack > _FEASIBLE:
                j, up = m - 1, tree.x[m - 1] - slack < 0.5
            else:
                j = tree.free[_branching_place(tree, m, count)]
                up = tree.x[j] > 0.3
            for i, value in enumerate((count, j, 1 - up)):
                pending[depth, i] = value
            pending[depth, 3], pending[depth, 4], pending[depth, 5] = fixed_cost, width, slack
        elif depth == 0:
            return True
        saved = _Node(stack.inverse[depth], stack.basis[depth], stack.b[depth], stack.room[depth])
        if alive:
            _copy(node, saved)
        else:
            _copy(saved, node)
            for f in range(count, int(pending[depth, 0])):
                tree.width[tree.free[f]] = 1.0
            count, j, up = int(pending[depth, 0]), int(pending[depth, 1]), pending[depth, 2] > 0
            fixed_cost, tree.width[m - 1] = pending[depth, 3], pending[depth, 4]
            slack = pending[depth, 5]
            depth -= 1
        if j < m:
            _limit_count(tree, node, slack, up)
            alive = True
        else:
            place = m
            while tree.free[place] != j:
                place += 1
            alive = _fix(tree, node, count, place, up)
            count -= 1
            fixed_cost += tree.c[j] * up
    return False


@step
def _to_root(tree: _Tree, stack: _Node, capacity: Floats) -> _Node:
    """Free every item, and go back to the slack basis."""
    root, m = _Node(stack.inverse[0], stack.basis[0], stack.b[0], stack.room[0]), len(capacity) + 1
    for j in range(len(tree.free)):
        tree.free[j], tree.width[j], tree.x[j] = j, 1.0, 0.0
    tree.width[m - 1] = len(tree.free) - m
    for r in range(m):
        root.basis[r], root.b[r] = r, tree.width[r]
        for i in range(m):
            root.inverse[r, i] = r == i
    for i in range(m - 1):
        root.room[i] = capacity[i]
    return root


@step
def _deepen(tree: _Tree, stack: _Node, pending: Floats, capacity: Floats, deadline_at: int) -> bool:
    """A short search, then searches below ever higher costs (Korf 1985). False if stalled.

    A pass that pretends to a good incumbent fixes most items at once, and if it finds any solution
    it finds the best.
    """
    record, count = tree.record, len(tree.free)
    withheld = max(record[2] - max(_FIRST_STEPS, count * count * len(capacity)), 0.0)
    record[2] -= withheld
    bound = reach = 0.0
    while True:
        known = record[0]
        record[0] = aim = min(known, bound + reach + record[1])
        finished = _search(tree, stack, _to_root(tree, stack, capacity), pending, deadline_at)
        if finished and (record[0] < aim or aim == known):
            return True
        if reach:
            record[0], reach = known, _GROWTH * reach
            if not finished:
                return False
        else:
            bound = _solve_lp(tree, _to_root(tree, stack, capacity), count, np.inf)
            record[2], reach = record[2] + withheld, max(record[1], _FIRST_REACH)


@compiled
def _plant(costs: Floats, capacity: Floats, weights: Floats, items: Integers) -> _Tree:
    k, n = len(capacity), len(items)
    m = k + 1
    vectors, short = np.zeros((8, m + n)), np.zeros((2, m))
    c, width, x, taken, d, alpha, ratio, best = vectors
    A, given = np.zeros((m + n, m)), np.zeros((m + n, k))
    largest, whole = 0.0, True
    for j in items:
        largest, whole = max(largest, -costs[j]), whole and costs[j] == np.floor(costs[j])
    for i in range(m):
        A[i, i] = 1.0
    for f in range(n):
        c[m + f], A[m + f, k] = costs[items[f]] / largest, 1.0
        for i in range(k):
            given[m + f, i] = weights[i * len(costs) + items[f]]
            A[m + f, i] = given[m + f, i] / capacity[i] if capacity[i] else 0.0
    record = np.zeros(4)
    record[3] = _SEVERAL
    rounding = max(n, 32) * 2.0**-50 * max(1.0, n / 8)
    record[1] = max(rounding, whole / largest - rounding)
    return _Tree(
        *(A, given, c, width, x, taken, d, np.arange(m + n), alpha, ratio, short[0], short[1]),
        *(best, record, np.zeros((_SEVERAL + 1, k)), np.zeros((_SEVERAL + 1, m))),
        *(np.zeros((_SEVERAL + 1, 2)), np.arange(_SEVERAL + 1), np.arange(_SEVERAL)),
    )


def many_resources(
    costs: Floats, data: Floats, table: Integers, chosen: Floats, _: Floats, items: Integers
) -> int:
    """Scratch: n integers."""
    k = len(data) // (len(costs) + 1)
    capacity, weights, m = data[:k], data[k:], k + 1
    for weight in weights:
        if not 0 <= weight < np.inf:
            return Status.INVALID_DATA.value
    for limit in capacity:
        if not limit >= 0:
            return Status.INFEASIBLE.value if limit < 0 else Status.INVALID_DATA.value
    n = 0
    for j in range(len(costs)):
        worthwhile = costs[j] < 0
        for i in range(k):
            worthwhile &= weights[i * len(costs) + j] <= capacity[i]
        items[n] = j
        n += worthwhile
    depth = 2 * n + 1  # each level fixes an item or narrows the count
    if depth * m * m > _MOST_STACK:
        return STALLED
    tree = _plant(costs, capacity, weights, items[:n])
    tree.record[2] = 1000.0 * table[0, 0]
    inverse, basis = np.empty((depth, m, m)), np.empty((depth, m), np.int64)
    stack = _Node(inverse, basis, np.empty((depth, m)), np.empty((depth, k)))
    finished = _deepen(tree, stack, np.empty((depth, 6)), capacity, items[-1])
    for f in range(n):
        chosen[items[f]] = tree.best[m + f]
    return Status.OPTIMAL.value if finished else STALLED

"""The knapsack with several resources: depth-first branch and bound on a small dual simplex.

    minimise c'x  subject to  A x + s = b,  0 <= x <= 1,  0 <= s <= width

The last row counts the items, and is branched on first (Vasquez and Vimont 2005). Every variable
has two bounds, so any multipliers y give a valid bound, y'b + sum(min(0, c - A'y) * width). Only
that bound prunes, less a bound on its rounding error: a poor pivot costs time, never the
optimum. What fits, and which solution is better, is decided in integers.
"""

from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import compiled, is_past, step
from argrad.solvers.knapsack.integers import negligible_gain, search_arguments

_TINY, _FEW = 6, 12  # this many free items need no LP; are quicker to enumerate than to branch on
_SEVERAL, _TRIES = 24, 4096  # this many are too, unless that takes more tries, as with ties
_FEASIBLE = 1e-9  # rows are scaled to a capacity of 1
_ROUNDING = 2.0**-52  # twice what one operation can lose
_MAX_STACK = 1 << 25  # numbers in the stack of bases
_FIRST_STEPS = 200_000  # of the plain search, about a millisecond
_FIRST_THRESHOLD, _GROWTH = 0.01, 2.0  # above the root's bound, in units of the largest value
_BEST, _MIN_GAIN, _AIM = range(3)
_UNIT, _WORK, _MAX_ENUMERATED = range(3)


class _Tree(NamedTuple):
    """Variables 0 to m - 1 are the slacks, and the items follow."""

    A: Floats  # by variable, scaled
    weights: Integers  # by variable
    c: Floats
    costs: Integers
    scales: Floats  # by row, of A over `weights`
    extents: Floats  # by row: no terms of A x + s - b add up to more
    width: Floats  # 0 for a fixed item
    x: Floats  # the value in the LP, less `taken`
    taken: Integers  # 1 for an item fixed in
    d: Floats  # reduced costs
    free: Integers  # the slacks, the free items, then the fixed ones, latest first
    alpha: Floats
    ratio: Floats
    y: Floats
    vector: Floats
    best: Integers
    record: Integers  # the cost of `best`; the minimum gain; the highest cost sought in this pass
    meter: Floats  # c over `costs`; the work left; the maximum of items to enumerate
    rooms: Integers  # for the enumeration; last in each row is the cost so far
    wastes: Floats
    losses: Floats
    choices: Integers
    order: Integers


class _Node(NamedTuple):
    inverse: Floats  # of the basis
    basis: Integers
    b: Floats  # less the items fixed in
    room: Integers  # the same, in units of `weights`


@step
def _dot(matrix: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += matrix[row, i] * vector[i]
    return total


@step
def _error(tree: _Tree, multipliers: Floats, count: int, costs: float) -> float:
    """A bound on what rounding adds to a bound, or to the losses that are added to it.

    A term goes through fewer than 2 (count + 2 m + 32) operations, each of which changes it by a
    factor of at most 1 + 2**-53 (Higham 2002, chapter 3). `costs` is the size of the free ones.
    """
    size = costs
    for i in range(len(multipliers)):
        size += abs(multipliers[i]) * tree.extents[i]
    return (count + 2 * len(multipliers) + 32) * _ROUNDING * size


@step
def _target(tree: _Tree) -> int:
    """The highest cost that the search must not miss."""
    return int(min(tree.record[_BEST] - tree.record[_MIN_GAIN], tree.record[_AIM]))


@step
def _price(tree: _Tree, node: _Node, count: int) -> float:
    """Set y, d and x from the basis. Returns the bound on what the free items can add."""
    m, y, rest = len(node.b), tree.y, tree.vector
    bound = costs = 0.0
    for i in range(m):
        price, rest[i] = 0.0, node.b[i]
        for r in range(m):
            price += tree.c[node.basis[r]] * node.inverse[r, i]
        y[i] = price if abs(price) < 1e100 else 0.0  # a singular basis must not give a NaN
        bound += y[i] * node.b[i]
    for f in range(count):
        j = tree.free[f]
        tree.d[j] = d = tree.c[j] - _dot(tree.A, j, y)
        bound, costs = bound + min(d, 0.0) * tree.width[j], costs - tree.c[j]
        tree.x[j] = tree.width[j] * (d < 0 if abs(d) > 1e-14 else tree.x[j] > 0)
    for r in range(m):
        tree.x[node.basis[r]] = 0.0
    for f in range(count):
        j = tree.free[f]
        for i in range(m):
            rest[i] -= tree.A[j, i] * tree.x[j]
    for r in range(m):
        tree.x[node.basis[r]] = _dot(node.inverse, r, rest)
    tree.meter[_WORK] -= count * m
    return bound - _error(tree, y, count, costs)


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
        tree.meter[_WORK] -= count // 4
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
    for f in range(count):
        j = tree.free[f]
        term = _dot(tree.A, j, node.inverse[row]) * tree.width[j]
        low, high = low + min(term, 0.0), high + max(term, 0.0)
    return bool(max(low, -high) > _error(tree, node.inverse[row], count, 0.0))


@step
def _solve_lp(tree: _Tree, node: _Node, count: int, cutoff: float) -> float:
    """The bound of a node, as soon as it passes `cutoff`."""
    for _ in range(10 * len(node.b)):
        bound = _price(tree, node, count)
        row = _leaving_row(tree, node)
        if bound > cutoff or row < 0:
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
        node.b[len(node.room)] -= 1.0
        for i in range(len(node.room)):
            node.room[i] -= tree.weights[j, i]
            node.b[i] = node.room[i] * tree.scales[i]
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
def _cutoffs(tree: _Tree, settled: int) -> tuple[float, float]:
    """For the bound on all but the `settled` cost, without the wastes and with them.

    A waste may pass the aim by one: a solution there ends the passes just as well.
    """
    lenient = min(tree.record[_BEST] - tree.record[_MIN_GAIN], tree.record[_AIM] + 1)
    return (_target(tree) - settled) * tree.meter[_UNIT], (lenient - settled) * tree.meter[_UNIT]


@step
def _enumerate(
    tree: _Tree, node: _Node, count: int, bound: float, settled: int, fixed_cost: int
) -> bool:
    """Try the subsets of the free items, adding up what each choice loses against the bound.

    A slack loses too, once the items left cannot bring it to its bound: that is a positive waste.
    `settled` is the fixed cost at the time of the bound. False if it gives up.
    """
    m, k, d, wastes = len(node.b), len(node.room), tree.d, tree.wastes
    items, rooms, losses, choices = tree.order[: count - m], tree.rooms, tree.losses, tree.choices
    _prepare(tree, node, items)
    losses[0], rooms[0, k], choices[0], depth = bound, fixed_cost, 2, 0
    cutoff, lenient = _cutoffs(tree, settled)
    tries = _TRIES if len(items) > _FEW else 4 << _FEW
    while depth >= 0 and tries:
        if depth == len(items):
            if rooms[depth, k] < tree.record[_BEST]:
                _set_incumbent(tree, count, items, rooms[depth, k])
                cutoff, lenient = _cutoffs(tree, settled)
            depth -= 1
        elif choices[depth] == 0:
            depth -= 1
        else:
            choices[depth] -= 1
            j = items[depth]
            take = choices[depth] ^ (d[j] > 0)  # the LP's choice first
            loss = total = losses[depth] + (1 - choices[depth]) * abs(d[j])
            for i in range(m):
                waste = wastes[depth, i] + max(-d[i] if take else d[i], 0.0) * tree.A[j, i]
                wastes[depth + 1, i], total = waste, total + max(waste, 0.0)
            tree.meter[_WORK], tries = tree.meter[_WORK] - k - m, tries - 1
            if loss <= cutoff and total <= lenient:
                tightest = 0
                for i in range(k):
                    rooms[depth + 1, i] = room = rooms[depth, i] - take * tree.weights[j, i]
                    tightest = min(tightest, room)
                if tightest >= 0:
                    rooms[depth + 1, k] = rooms[depth, k] + take * tree.costs[j]
                    depth += 1
                    losses[depth], choices[depth] = loss, 2
    return depth < 0


@step
def _set_incumbent(tree: _Tree, count: int, items: Integers, cost: int) -> None:
    tree.record[_BEST] = cost
    for f in range(count, len(tree.free)):
        tree.best[tree.free[f]] = tree.taken[tree.free[f]]
    for depth in range(len(items)):
        tree.best[items[depth]] = tree.choices[depth] ^ (tree.d[items[depth]] > 0)


@step
def _branching_index(tree: _Tree, m: int, count: int) -> int:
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
def _limit_count(tree: _Tree, node: _Node, slack: int, more_items: bool) -> None:
    """Keep the last slack at most `slack` (more items), or above it."""
    last = len(node.b) - 1
    if more_items:
        tree.width[last] = slack
    else:
        node.b[last] -= slack + 1
        tree.width[last] -= slack + 1


@step
def _search(tree: _Tree, stack: _Node, node: _Node, pending: Integers, deadline_at: int) -> bool:
    """`stack` holds the current node, then the parent of each pending one. False if cut short."""
    m, count, depth, fixed_cost, alive = len(node.b), len(tree.free), 0, 0, True
    while tree.meter[_WORK] > 0 and not is_past(deadline_at):
        if alive:
            settled, cutoff = fixed_cost, _cutoffs(tree, fixed_cost)[0]
            tiny = len(tree.free) - m <= _TINY  # the slack basis gives a bound that will do
            bound = _price(tree, node, count) if tiny else _solve_lp(tree, node, count, cutoff)
            alive = bound <= cutoff
            for f in range(count - 1, m - 1, -1):  # fix by reduced cost
                j = tree.free[f]
                if alive and bound + abs(tree.d[j]) > cutoff:
                    alive = _fix(tree, node, count, f, tree.d[j] < 0)
                    count -= 1
                    fixed_cost += tree.costs[j] * tree.taken[j]
            if alive and count - m <= tree.meter[_MAX_ENUMERATED]:
                alive = not _enumerate(tree, node, count, bound, settled, fixed_cost)
                if alive:
                    tree.meter[_MAX_ENUMERATED] = max(_FEW, count - m - 2)
        if alive:
            depth += 1
            width, spare = int(tree.width[m - 1]), tree.x[m - 1]
            slack = int(spare + _FEASIBLE) if 0 <= spare < width else width
            if slack < width and spare - slack > _FEASIBLE:
                j, up = m - 1, spare - slack < 0.5
            else:
                j = tree.free[_branching_index(tree, m, count)]
                up = tree.x[j] > 0.3
            for i, value in enumerate((count, j, 1 - up, fixed_cost, width, slack)):
                pending[depth, i] = value
        elif depth == 0:
            return True
        saved = _Node(stack.inverse[depth], stack.basis[depth], stack.b[depth], stack.room[depth])
        if alive:
            _copy(node, saved)
        else:
            _copy(saved, node)
            for f in range(count, pending[depth, 0]):
                tree.width[tree.free[f]] = 1.0
            count, j, up = pending[depth, 0], pending[depth, 1], pending[depth, 2] > 0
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
            fixed_cost += tree.costs[j] * up
    return False


@step
def _to_root(tree: _Tree, stack: _Node, capacity: Integers) -> _Node:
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
        root.room[i], root.b[i] = capacity[i], capacity[i] * tree.scales[i]
    return root


@step
def _deepen(
    tree: _Tree,
    stack: _Node,
    pending: Integers,
    capacity: Integers,
    is_integral: bool,
    deadline_at: int,
) -> bool:
    """A short search, then iterative deepening on the cost (Korf 1985). False if cut short.

    A pass that pretends to a good incumbent fixes most items at once, and if it finds any solution
    it finds the best.
    """
    record, meter, count = tree.record, tree.meter, len(tree.free)
    withheld = max(meter[_WORK] - max(_FIRST_STEPS, count * count * len(capacity)), 0.0)
    meter[_WORK] -= withheld
    bound = threshold = 0.0
    while True:
        finished = _search(tree, stack, _to_root(tree, stack, capacity), pending, deadline_at)
        if finished and record[_BEST] - record[_MIN_GAIN] <= record[_AIM]:
            return True
        if not threshold:
            bound = _solve_lp(tree, _to_root(tree, stack, capacity), count, np.inf)
            bound = min(max(bound / meter[_UNIT], -(2.0**62)), 0.0)
            record[_MIN_GAIN] = 1 if is_integral else negligible_gain(tree.costs, -bound)
            meter[_WORK] += withheld
            threshold = max(1.0, _FIRST_THRESHOLD / meter[_UNIT])
        elif finished:
            threshold *= _GROWTH
        else:
            return False
        record[_AIM] = np.floor(min(bound + threshold, 0.0))


@compiled
def _new_tree(profits: Integers, capacity: Integers, weights: Integers, items: Integers) -> _Tree:
    k, n = len(capacity), len(items)
    m = k + 1
    vectors, short, exact = np.zeros((6, m + n)), np.zeros((4, m)), np.zeros((3, m + n), np.int64)
    c, width, x, d, alpha, ratio = vectors
    scales, extents, y, vector = short
    costs, taken, best = exact
    A, given = np.zeros((m + n, m)), np.zeros((m + n, k), np.int64)
    largest = 1
    for j in items:
        largest = max(largest, profits[j])
    for i in range(m):
        A[i, i], extents[i] = 1.0, 2.0 if i < k else 3.0 * n
        scales[i] = 1 / max(capacity[i], 1) if i < k else 1.0
    for f in range(n):
        costs[m + f], c[m + f], A[m + f, k] = -profits[items[f]], -profits[items[f]] / largest, 1.0
        for i in range(k):
            given[m + f, i] = weights[i * len(profits) + items[f]]
            A[m + f, i] = given[m + f, i] * scales[i]
            extents[i] += A[m + f, i]
    record, meter, levels = np.zeros(3, np.int64), np.zeros(3), _SEVERAL + 1
    record[_MIN_GAIN], meter[_UNIT], meter[_MAX_ENUMERATED] = 1, 1 / largest, _SEVERAL
    return _Tree(
        *(A, given, c, costs, scales, extents, width, x, taken, d, np.arange(m + n), alpha, ratio),
        *(y, vector, best, record, meter, np.zeros((levels, m), np.int64), np.zeros((levels, m))),
        *(np.zeros(levels), np.arange(levels), np.arange(_SEVERAL)),
    )


@compiled
def branch_and_bound(
    profits: Integers,
    model: Integers,
    is_integral: bool,
    known: int,
    steps: int,
    deadline_at: int,
    chosen: Floats,
) -> bool:
    """Replace `chosen` with the optimum, if it beats the profit `known`. False if cut short."""
    k, items, n = len(model) // (len(profits) + 1), np.empty(len(profits), np.int64), 0
    for j in range(len(profits)):
        items[n] = j
        n += profits[j] > 0
    m, depth = k + 1, 2 * n + 1  # each level fixes an item or narrows the count
    if depth * m * m > _MAX_STACK:
        return False
    tree = _new_tree(profits, model[:k], model[k:], items[:n])
    tree.record[_BEST], tree.meter[_WORK] = -known, steps
    inverse, basis = np.empty((depth, m, m)), np.empty((depth, m), np.int64)
    stack = _Node(inverse, basis, np.empty((depth, m)), np.empty((depth, k), np.int64))
    pending = np.empty((depth, 6), np.int64)
    finished = _deepen(tree, stack, pending, model[:k], is_integral, deadline_at)
    for f in range(n if tree.record[_BEST] < -known else 0):
        chosen[items[f]] = tree.best[m + f]
    return finished


def many_resources(
    costs: Floats, data: Floats, table: Integers, chosen: Floats, _: Floats, integers: Integers
) -> int:
    """A kernel whose `data` has the bits of a model: see `search_arguments`."""
    model = data.view(np.int64)
    if model[0] < 0:
        return int(-model[0])
    finished = branch_and_bound(*search_arguments(costs, model, table, integers), chosen)
    return Status.OPTIMAL.value if finished else STALLED

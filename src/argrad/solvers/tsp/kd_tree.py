"""Nearest nodes, by a k-d tree with deletions (Bentley 1990). A matrix is a tree of one box.

Box 1 holds all nodes, and box b is halved into 2 b and 2 b + 1. Nodes are numbered box by box.
An argument called `space` is the memory of a Space, which holds all that it points to.
"""

from __future__ import annotations

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, lowest_bit, nonliteral, step
from argrad._runtime.memory import Ints, Reals, Struct, clear
from argrad.solvers.tsp.distances import GEO, MATRIX, in_degrees, in_the_plane, on_the_globe

_ONE = nonliteral(1)
ANYWHERE = nonliteral(4)  # the other sides of a node are its quadrants
_MAX_FOUND = 32
_STACK = 64
_in_degrees, _in_the_plane, _on_the_globe = step(in_degrees), step(in_the_plane), step(on_the_globe)


class Space(Struct):
    n: int
    rule: int  # any but GEO
    data: Reals
    leaves: int  # the number of boxes that are not halved, and the first of them
    corners: Reals  # of each box: the minima of x and y, then the maxima
    weight: Reals  # of each node, inf once it is deleted
    min_weight: Reals  # in each box
    found: Ints  # by the last `find`, nearest first
    found_at: Reals
    stack: Ints


_WORDS = Space.words()


@compiled
def empty_space(rule: int, n: int) -> Floats:
    """With no data yet, and every weight 0."""
    leaves = 1
    while rule != MATRIX and 8 * leaves < n:
        leaves *= 2
    words = _WORDS + 2 * _MAX_FOUND + _STACK + 10 * leaves + n
    space = np.empty(words + n * (n if rule == MATRIX else 2))
    s, at = Space(space.ctypes.data), space.ctypes.data + 8 * _WORDS
    clear(Reals(space.ctypes.data), words)
    s.n, s.rule, s.leaves, s.found, s.stack = n, rule, leaves, Ints(at), Ints(at) + _MAX_FOUND
    s.found_at = Reals(at) + (_MAX_FOUND + _STACK)
    s.corners = s.found_at + _MAX_FOUND
    s.min_weight = s.corners + 8 * leaves
    s.weight = s.min_weight + 2 * leaves
    s.data = s.weight + n
    return space


@step
def distance(s: Space, a: int, b: int) -> float:
    d = s.data
    if s.rule == MATRIX:
        return d[a * s.n + b]
    return _in_the_plane(s.rule, d[2 * a] - d[2 * b], d[2 * a + 1] - d[2 * b + 1])  # type: ignore[no-any-return]


@step
def _matrix_entry(rule: int, data: Floats, a: int, b: int) -> float:
    """Under MATRIX or GEO."""
    if rule == MATRIX:
        return float(data[a, b])
    north, east = _in_degrees(data[a, 0]), _in_degrees(data[a, 1])
    other = _in_degrees(data[b, 0]), _in_degrees(data[b, 1])
    return (a != b) * float(_on_the_globe(north, east, *other))


@step
def _quickselect(points: Reals, order: Ints, axis: int, low: int, middle: int, high: int) -> None:
    """From `low` to `high` inclusive."""
    seed = 1
    while low < high:
        seed = seed * 48271 % 2147483647
        pivot, i, j = points[2 * (low + seed % (high - low)) + axis], low, high
        while i <= j:
            while points[2 * i + axis] < pivot:
                i += 1
            while points[2 * j + axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(2):
                    points[2 * i + k], points[2 * j + k] = points[2 * j + k], points[2 * i + k]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high


@compiled
def space_of(rule: int, data: Floats, nodes: Integers) -> tuple[Floats, Integers]:
    """The space of some nodes of an instance, and the place in `nodes` of each node of it."""
    n, level = len(nodes), 1
    space, order = empty_space(MATRIX if rule == GEO else rule, n), np.empty(n, np.int64)
    s = Space(space.ctypes.data)
    for a in range(n):
        order[a] = a
        if s.rule == MATRIX:
            for b in range(a + 1):
                s.data[a * n + b] = s.data[b * n + a] = _matrix_entry(
                    rule, data, nodes[a], nodes[b]
                )
        else:
            s.data[2 * a], s.data[2 * a + 1] = data[nodes[a], 0], data[nodes[a], 1]
    for box in range(1, 1 if s.rule == MATRIX else 2 * s.leaves):
        level *= 1 + (box == 2 * level)
        low, high = (box - level) * n // level, (box - level + 1) * n // level
        c = s.corners + 4 * box
        c[0], c[1], c[2], c[3] = np.inf, np.inf, -np.inf, -np.inf
        for i in range(2 * low, 2 * high):
            c[i & 1], c[2 + (i & 1)] = min(c[i & 1], s.data[i]), max(c[2 + (i & 1)], s.data[i])
        if box < s.leaves:
            axis = int(c[3] - c[1] > c[2] - c[0])
            middle = (2 * (box - level) + 1) * n // (2 * level)
            _quickselect(s.data, Ints(order.ctypes.data), axis, low, middle, high - 1)
    return space, order


@step
def _leaf_of(s: Space, node: int) -> int:
    return s.leaves + ((node + 1) * s.leaves - 1) // s.n


@step
def _start_of(s: Space, leaf: int) -> int:
    return (leaf - s.leaves) * s.n // s.leaves


@step
def weigh(s: Space, node: int, weight: float) -> None:
    s.weight[node] = weight
    if s.leaves > 1:
        box, least = _leaf_of(s, node), np.inf
        for other in range(_start_of(s, box), _start_of(s, box + 1)):
            least = min(least, s.weight[other])
        while box > 1:
            s.min_weight[box] = least
            box, least = box // 2, min(least, s.min_weight[box ^ 1])


@step
def _reaches(side: int, left: float, low: float, right: float, high: float) -> bool:
    """Whether a box meets a side of the origin. No quadrant holds the origin itself."""
    if side == 0:
        return right > 0 and high >= 0
    if side == 1:
        return left <= 0 and high > 0
    if side == 2:
        return left < 0 and low <= 0
    return side == ANYWHERE or (right >= 0 and low < 0)


@step
def _is_on(s: Space, side: int, node: int, other: int) -> bool:
    x, y = s.data[2 * other] - s.data[2 * node], s.data[2 * other + 1] - s.data[2 * node + 1]
    return _reaches(side, x, y, x, y)


@step
def rank(items: Ints, keys: Reals, count: int, item: int, key: float) -> None:
    """Put an item in a sorted list of `count`, after its equals, in place of the last."""
    i = count - 1
    while i and key < keys[i - 1]:
        items[i], keys[i] = items[i - 1], keys[i - 1]
        i -= 1
    items[i], keys[i] = item, key


@step
def find(s: Space, node: int, count: int, side: int, room: float) -> None:
    """The nearest others on a side that weigh at most `room`; -1 where there are too few."""
    for i in range(count):
        s.found[i], s.found_at[i] = -1, np.inf
    home, size = _leaf_of(s, node), lowest_bit(s.leaves)
    for i in range(size):  # the other half at each level, so that the search spreads from the node
        s.stack[i] = (home >> (size - 1 - i)) ^ 1
    s.stack[size] = home
    while size >= 0:
        box, size = s.stack[size], size - 1
        if box != home:
            c, x, y = s.corners + 4 * box, s.data[2 * node], s.data[2 * node + 1]
            left, low, right, high = c[0] - x, c[1] - y, c[2] - x, c[3] - y
            gap = _in_the_plane(s.rule, max(left, -right, 0.0), max(low, -high, 0.0))
            if gap >= s.found_at[count - 1] or s.min_weight[box] > room:
                continue
            if not _reaches(side, left, low, right, high):
                continue
            if box < s.leaves:
                c = s.corners + 8 * box
                nearer = 2 * box + (max(x - c[2], y - c[3]) > max(c[4] - x, c[5] - y))
                s.stack[size + 1], s.stack[size + 2], size = nearer ^ 1, nearer, size + 2
                continue
        start, stop = _start_of(s, box), _start_of(s, box + 1)
        other = node if box == home else start  # so that ties do not all go to the same few
        for _ in range(stop - start):
            other = other + 1 if other + 1 < stop else start
            d = distance(s, node, other)
            is_better = d < s.found_at[count - 1] and s.weight[other] <= room and other != node
            if is_better and (side == ANYWHERE or _is_on(s, side, node, other)):
                rank(s.found, s.found_at, count, other, d)


@step
def _unshadowed(s: Space, node: int, listed: Ints, count: int) -> int:
    """The nearest beyond the listed nodes that none of them is nearer to, or -1."""
    row = s.data + node * s.n
    best, least, beyond = -1, np.inf, row[listed[count - 1]]
    for other in range(s.n):
        if beyond < row[other] < least and other != node:
            i = 0
            while i < count and s.data[listed[i] * s.n + other] >= row[other]:
                i += 1
            if i == count:
                best, least = other, row[other]
    return best


@step
def _list_around(s: Space, node: int, nearest: int, each_side: int, listed: Ints) -> None:
    count = nearest = min(nearest, s.n - 1)
    find(s, node, count, ANYWHERE, 0.0)
    for i in range(count):
        listed[i] = s.found[i]
    if s.rule == MATRIX:
        while count < nearest + 4 * each_side and listed[count - 1] >= 0:
            listed[count] = _unshadowed(s, node, listed, count)
            count += 1
        return
    for side in range(4):
        seen = 0
        for i in range(nearest):
            seen += _is_on(s, side, node, listed[i])
        if seen < each_side:
            find(s, node, each_side, side, 0.0)
            for i in range(each_side):
                is_new = s.found[i] >= 0
                for j in range(nearest):
                    is_new &= listed[j] != s.found[i]
                if is_new:
                    listed[count], count = s.found[i], count + 1


@compiled
def neighbours(space: Floats, nearest: int, each_side: int) -> Integers:
    """For each node its nearest, then up to 4 `each_side` that lead out of a cluster, then -1.

    For points those are the nearest in each quadrant (Miller and Pekny 1995).
    """
    s = Space(space.ctypes.data)
    near = np.empty((s.n, nearest + 4 * each_side), np.int64)
    for node in range(s.n):
        for k in range(near.shape[1]):
            near[node, k] = -1
        _list_around(s, node, nearest, each_side, Ints(near[node].ctypes.data))
    return near


@step
def nearest_walk(s: Space, depot: int, capacity: float, order: Integers) -> int:
    """Always on to the nearest node whose weight fits, else to the depot. Returns the count.

    This deletes every node. Each must fit on its own, and `capacity` must be finite.
    """
    weigh(s, depot, np.inf)
    order[0], count, left, load = depot, 1, s.n - 1, 0.0
    while left:
        find(s, order[count - 1], _ONE, ANYWHERE, capacity - load)
        node = s.found[0]
        if node < 0:
            node, load = depot, 0.0
        else:
            left, load = left - 1, load + s.weight[node]
            weigh(s, node, np.inf)
        order[count], count = node, count + 1
    return count

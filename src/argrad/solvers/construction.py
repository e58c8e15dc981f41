"""First tours: nearest neighbour, and greedy edges (Bentley 1992)."""

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.bucket_sort import key_of, sort, sort_space
from argrad.solvers.nearby import ANYWHERE, Space, find, weigh


@step
def _nearest(s: Space, node: int, room: float) -> int:
    find(s, node, np.int64(1), ANYWHERE, room)  # type: ignore[arg-type]
    return s.found[0]


@step
def nearest_walk(s: Space, depot: int, capacity: float, order: Integers) -> int:
    """Always on to the nearest node whose weight fits, else to the depot. Returns the count.

    This deletes every node. Each must fit on its own, and `capacity` must be finite.
    """
    weigh(s, depot, np.inf)
    order[0], count, left, load = depot, 1, s.n - 1, 0.0
    while left:
        node = _nearest(s, order[count - 1], capacity - load)
        if node < 0:
            node, load = depot, 0.0
        else:
            left, load = left - 1, load + s.weight[node]
            weigh(s, node, np.inf)
        order[count], count = node, count + 1
    return count


@compiled
def ascending(values: Floats) -> Integers:
    """A stable argsort of finite values."""
    keys, order = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    for i in range(len(values)):
        keys[i], order[i] = key_of(values[i]), i
    sort(keys, order, np.empty(sort_space(len(values)), np.int64))
    return order


@compiled
def greedy_tour(space: Floats, near: Integers, keys: Floats, tour: Integers) -> None:
    """Take the listed edges by rising key while they form paths. Then join the paths up.

    `keys` is as `near`, raveled. This deletes every node.
    """
    s, (n, width) = Space(space.ctypes.data), near.shape
    # Of a node: its number of links, their sum, and the other end of a path that it ends.
    degree, links, far = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    for a in range(n):
        degree[a], links[a], far[a] = 0, 0, a
    for i in ascending(keys):
        a, b = i // width, near[i // width, i % width]
        if b >= 0 and degree[a] < 2 and degree[b] < 2 and far[a] != b:
            one, other = far[a], far[b]
            far[one], far[other] = other, one
            links[a], degree[a] = links[a] + b, degree[a] + 1
            links[b], degree[b] = links[b] + a, degree[b] + 1
    node = count = 0
    for a in range(n):
        if degree[a] == 2:
            weigh(s, a, np.inf)
        else:
            node = a
    while node >= 0:
        end, before = far[node], 0
        weigh(s, node, np.inf)
        weigh(s, end, np.inf)
        while node != end:
            tour[count], count, before, node = node, count + 1, node, links[node] - before
        tour[count], count, node = end, count + 1, _nearest(s, end, 0.0)

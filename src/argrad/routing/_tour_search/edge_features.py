"""What the scorer sees of an edge. It depends on distances alone, but not on their unit or zero.

Most comes from spanning trees of a sparse graph, under node penalties that push every degree
towards 2 (Held and Karp 1971). An edge's alpha is what forcing it into the tree costs (Helsgaun
2000). A change to a feature needs a new version of the scorer's file.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, is_past, step
from argrad.solvers.sorting.bucket_sort import key_of, sort, sort_space
from argrad.solvers.tsp.kd_tree import Space, distance

FEATURES = 18
GRAPH = 6, 3  # the arguments of `neighbours` that the scorer is trained with
_RANKS = 5  # least values kept for a node
_STEPS = 20  # of the penalties


@compiled
def edges_of(near: Integers) -> Integers:
    """The ends, (edges, 2), of each neighbour's edge once, and of a path through all nodes."""
    n, width = near.shape
    ends, count = np.empty((n * (width + 1), 2), np.int64), 0
    for a in range(n):
        for k in range(width + 1):
            b = near[a, k] if k < width else a - 1
            is_new = b >= 0 and (k == width or b != a - 1) and b != a + 1
            for i in range(width if is_new and b < a - 1 else 0):
                is_new &= near[b, i] != a
            ends[count, 0], ends[count, 1] = a, b
            count += is_new
    return ends[:count]


@compiled
def _least_at_nodes(n: int, ends: Integers, values: Floats) -> Floats:
    least = np.empty((n, _RANKS))
    least[:] = np.inf
    for e in range(len(ends)):
        for side in range(2):
            node, value = np.uint64(ends[e, side]), values[e]
            for k in range(_RANKS):
                least[node, k], value = min(least[node, k], value), max(least[node, k], value)
    return least


@compiled
def _scales(n: int, ends: Integers, length: Floats, least: Floats) -> Floats:
    """How far a node's fifth neighbour is past its first; on a tie, the next that is farther."""
    scale = np.empty(n)
    scale[:] = np.inf
    for e in range(len(ends)):
        for side in range(2):
            node = ends[e, side]
            if length[e] >= least[node, 4] and length[e] > least[node, 0]:
                scale[node] = min(scale[node], length[e] - least[node, 0])
    for node in range(n):
        scale[node] = scale[node] if scale[node] < np.inf else 1e-300
    return scale


@compiled
def _ascending(values: Floats) -> Integers:
    """A stable argsort of finite values."""
    keys, order = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    for i in range(len(values)):
        keys[i], order[i] = key_of(values[i]), i
    sort(keys, order, np.empty(sort_space(len(values)), np.int64))
    return order


@compiled
def _span(n: int, ends: Integers, cost: Floats, chosen: Floats, alpha: Floats) -> None:
    """Kruskal's tree, as 0 or 1 for each edge, and each edge's alpha unless that is empty."""
    # `parent` keeps the order of the joins, which `root` forgets as it shortens its paths.
    parent, root, size = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    joined_at = np.empty(n)
    for node in range(n):
        root[node], size[node] = node, 1
    for e in _ascending(cost):
        a, b = ends[e, 0], ends[e, 1]
        while root[np.uint64(a)] != a:
            root[np.uint64(a)] = a = root[np.uint64(root[np.uint64(a)])]
        while root[np.uint64(b)] != b:
            root[np.uint64(b)] = b = root[np.uint64(root[np.uint64(b)])]
        chosen[e] = a != b
        if a != b:
            a, b = (a, b) if size[a] < size[b] else (b, a)
            parent[a], root[a], joined_at[a], size[b] = b, b, cost[e], size[a] + size[b]
    for e in range(len(alpha)):
        a, b, heaviest = ends[e, 0], ends[e, 1], -np.inf
        while a != b:  # sizes grow towards the root, so the smaller is not above the other
            a, b = (a, b) if size[a] < size[b] else (b, a)
            heaviest, a = max(heaviest, joined_at[a]), parent[a]
        alpha[e] = cost[e] - heaviest


@step
def _squash(value: float, scale: float) -> float:
    return value / (abs(value) + scale)


@compiled
def describe(space: Floats, ends: Integers, deadline_at: int) -> tuple[Floats, Floats]:
    """The features, (FEATURES, edges), each from -1 to 1, and the nodes' penalties."""
    s = Space(space.ctypes.data)
    n, m = s.n, len(ends)
    length, cost, chosen = np.empty(m), np.empty(m), np.empty(m)
    for e in range(m):
        length[e] = distance(s, ends[e, 0], ends[e, 1])
    nearest = _least_at_nodes(n, ends, length)
    scale = _scales(n, ends, length, nearest)
    # Alpha with no penalties and with the last ones, and the share of trees that hold the edge.
    plain, alpha, share = np.empty(m), np.empty(m), np.zeros(m)
    penalty, subgradient, degree = np.zeros(n), np.zeros(n), np.zeros(n)
    for i in range(_STEPS):
        if 0 < i < _STEPS - 1 and is_past(deadline_at):
            continue  # the caller drops this row
        for e in range(m):
            cost[e] = length[e] + penalty[ends[e, 0]] + penalty[ends[e, 1]]
        _span(n, ends, cost, chosen, plain if i == 0 else alpha if i == _STEPS - 1 else alpha[:0])
        weight, size = 2 * (i + 1) / (_STEPS * (_STEPS + 1)), 0.25 * (1 - (i + 1) / _STEPS)
        for node in range(n):
            subgradient[node] = 0.5 * subgradient[node] - 2  # the degree's excess, with momentum
        for e in range(m):
            share[e] += weight * chosen[e]
            for side in range(2):
                subgradient[ends[e, side]] += chosen[e]
                degree[ends[e, side]] += weight * chosen[e]
        for node in range(n):
            penalty[node] += size * scale[node] * subgradient[node]
    cheapest = _least_at_nodes(n, ends, cost)
    x = np.empty((FEATURES, m), np.float32)
    for e in range(m):
        a, b = ends[e, 0], ends[e, 1]
        both, d = scale[a] + scale[b], length[e]
        # The end that likes the edge better goes first, so that the nodes' numbers do not matter.
        a, b = (a, b) if cost[e] - cheapest[a, 1] < cost[e] - cheapest[b, 1] else (b, a)
        x[0, e], x[1, e] = share[e], _squash(plain[e], both / 4)
        x[2, e], x[3, e] = _squash(alpha[e], both / 8), _squash(scale[a] - scale[b], both)
        x[4, e] = _squash(plain[e], (d - nearest[a, 0] + d - nearest[b, 0] + both) / 8)
        x[5, e] = _squash(alpha[e], (d - nearest[a, 0] + d - nearest[b, 0] + both) / 8)
        for side in range(2):
            node, at = b if side else a, 6 + 6 * side
            x[at, e] = _squash(d - nearest[node, 0], 2 * scale[node])
            x[at + 1, e] = _squash(d - nearest[node, 1], both / 2)
            for k in range(3):
                x[at + 2 + k, e] = _squash(cost[e] - cheapest[node, k], both / 4)
            x[at + 5, e] = _squash(degree[node] - 2, 0.3)
    for node in range(n):  # a huge penalty, beside a forbidden edge, would drown the distances
        most = 3 * (abs(nearest[node, 0]) + abs(nearest[node, 1]))
        penalty[node] = max(-most, min(penalty[node], most))
    return x, penalty

"""Short tours with no proof, to start an exact search.

Sequential moves of two or three edges over short neighbour lists (Lin and Kernighan 1973), which
hold 2-opt and the insertion of a segment either way round. Only nodes near a change are searched
again (Bentley 1992). Double-bridge kicks lead out of local optima (Martin, Otto and Felten 1991).
A move takes out the edges (t1, t2), (t3, t4), (t5, t6) and puts in (t2, t3), (t4, t5), (t6, t1).
"""

from typing import NamedTuple

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers

_NEIGHBOURS = 8
_LONGEST_SEGMENT = 30  # of a kick


class _Search(NamedTuple):
    distance: Floats
    tour: Integers
    place: Integers  # of each node in the tour
    near: Integers  # _NEIGHBOURS for each node, nearest first
    queue: Integers  # the active nodes as a linked list, which starts and ends at entry n


@compiled
def scratch_size(n: int) -> int:
    return (_NEIGHBOURS + 3) * n + 1


@step
def nearest_neighbour(distance: Floats, tour: Integers) -> None:
    """Fill `tour`: from node 0, always on to the nearest node not yet visited."""
    n = len(tour)
    for i in range(n):
        tour[i] = i
    for i in range(1, n):
        row, best = distance[tour[i - 1]], i
        for j in range(i + 1, n):
            best = j if row[tour[j]] < row[tour[best]] else best
        tour[i], tour[best] = tour[best], tour[i]


@step
def _between(s: _Search, a: int, b: int) -> float:
    return s.distance[np.uint64(a), np.uint64(b)]  # type: ignore[no-any-return]


@step
def _beside(s: _Search, node: int, way: int) -> int:
    """The next node if `way` is 1, the previous if -1."""
    i = s.place[np.uint64(node)] + way
    return s.tour[0 if i == len(s.tour) else i]  # type: ignore[no-any-return]


@step
def _steps(s: _Search, a: int, b: int, way: int) -> int:
    count: int = (s.place[np.uint64(b)] - s.place[np.uint64(a)]) * way
    return count + len(s.tour) if count < 0 else count


@step
def _list_neighbours(s: _Search, node: int) -> None:
    """With fewer other nodes than places, the farthest is repeated."""
    near, row, count = s.near[_NEIGHBOURS * node :], s.distance[node], 0
    for other in range(len(row)):
        if other != node and (count < _NEIGHBOURS or row[other] < row[near[count - 1]]):
            count = min(count + 1, _NEIGHBOURS)
            i = count - 1
            while i and row[other] < row[near[i - 1]]:
                near[i], i = near[i - 1], i - 1
            near[i] = other
    near[count:_NEIGHBOURS] = near[count - 1]


@step
def _activate(s: _Search, node: int) -> None:
    if s.queue[node] < 0:
        s.queue[node], s.queue[-1] = s.queue[-1], node


@step
def _reverse(s: _Search, start: int, count: int) -> None:
    """`count` places of the tour, which may run over its end."""
    n = len(s.tour)
    for k in range(count // 2):
        i, j = start + k, start + count - 1 - k
        i, j = i - n if i >= n else i, j - n if j >= n else j
        a, b = s.tour[np.uint64(i)], s.tour[np.uint64(j)]
        s.tour[np.uint64(i)], s.tour[np.uint64(j)] = b, a
        s.place[np.uint64(b)], s.place[np.uint64(a)] = i, j


@step
def _flip(s: _Search, before: int, first: int, last: int) -> None:
    """Turn round the path from `first` to `last` that follows `before`, or else all the rest."""
    if _beside(s, before, 1) != first:
        first, last = last, first
    count = _steps(s, first, last, 1) + 1
    if 2 * count <= len(s.tour):
        _reverse(s, s.place[first], count)
    else:
        _reverse(s, s.place[last] + 1, len(s.tour) - count)


@step
def _accept(s: _Search, gain: float, nodes: tuple[int, ...]) -> bool:
    """Whether rounding cannot explain the gain, so that no tour returns. Activates the nodes."""
    size = 0.0
    for i in range(len(nodes)):
        size += abs(_between(s, nodes[i - 1], nodes[i]))
    if not gain > 1e-15 * size:
        return False
    for node in nodes:
        _activate(s, node)
    return True


@step
def _third_edge(s: _Search, t1: int, t2: int, t3: int, t4: int, way: int, gain: float) -> bool:
    """`gain` is that of the first two edges out and the first one in."""
    ahead, behind = _beside(s, t4, way), _beside(s, t4, -way)
    in_cycle, span = behind == t3, _steps(s, t2, t3, way)  # the edge (t2, t3) may close a cycle
    for k in range(_NEIGHBOURS):
        t5 = s.near[np.uint64(_NEIGHBOURS * t4 + k)]
        partial = gain - _between(s, t4, t5)
        if partial <= 0:
            break
        inside = _steps(s, t2, t5, way) < span
        if t5 in (t1, ahead, behind) or (in_cycle and not inside):
            continue
        t6 = _beside(s, t5, way if inside else -way)
        total = partial + _between(s, t5, t6) - _between(s, t6, t1)
        if total > 0 and _accept(s, total, (t1, t2, t3, t4, t5, t6)):
            _flip(s, t1, t2, t3 if in_cycle else t4)
            _flip(s, t1, t3 if in_cycle else t4, t6)
            if in_cycle:
                _flip(s, t3, t5, t2)
            return True
        if in_cycle and t5 != t2:
            t6 = _beside(s, t5, -way)
            total = partial + _between(s, t5, t6) - _between(s, t6, t1)
            if total > 0 and _accept(s, total, (t1, t2, t3, t4, t5, t6)):
                _flip(s, t1, t2, t6)
                _flip(s, t2, t5, t3)
                return True
    return False


@step
def _improve(s: _Search, t2: int, way: int) -> bool:
    """Make the first move found that shortens the tour and takes out the edge before t2."""
    t1, ahead = _beside(s, t2, -way), _beside(s, t2, way)
    for k in range(_NEIGHBOURS):
        t3 = s.near[np.uint64(_NEIGHBOURS * t2 + k)]
        partial = _between(s, t1, t2) - _between(s, t2, t3)
        if partial <= 0:
            break
        if t3 == ahead:
            continue
        for side in (-way, way):
            t4 = _beside(s, t3, side)
            gain = partial + _between(s, t3, t4)
            total = gain - _between(s, t4, t1)
            if side != way and total > 0 and _accept(s, total, (t1, t2, t3, t4)):
                _flip(s, t1, t2, t4)
                return True
            if _third_edge(s, t1, t2, t3, t4, way, gain):
                return True
    return False


@step
def _descend(s: _Search) -> float:
    """Improve until no node is active. Returns the length."""
    n = len(s.tour)
    while s.queue[n] != n:
        node = s.queue[n]
        s.queue[n], s.queue[node] = s.queue[node], -1
        if not _improve(s, node, 1):
            _improve(s, node, -1)
    length = _between(s, s.tour[n - 1], s.tour[0])
    for i in range(n - 1):
        length += _between(s, s.tour[i], s.tour[i + 1])
    return length


@step
def _kick(s: _Search, seed: int) -> int:
    """Put three segments in the opposite order, which no one move undoes. Returns the next seed."""
    n = len(s.tour)
    seed = seed * 48271 % 2147483647  # Park and Miller
    start, total = seed % n, 0
    for _ in range(3):
        seed = seed * 48271 % 2147483647
        count = 1 + seed % min(_LONGEST_SEGMENT, (n - 1) // 3)
        _reverse(s, (start + total) % n, count)
        _activate(s, s.tour[(start + total) % n])
        total += count
        _activate(s, s.tour[(start + total - 1) % n])
    _reverse(s, start, total)
    _activate(s, s.tour[start - 1])
    _activate(s, s.tour[(start + total) % n])
    return seed


@step
def short_tour(distance: Floats, tour: Integers, kicks: int, scratch: Integers) -> float:
    """Shorten `tour`, which may come back rotated, and return its length.

    `distance` is (n, n), finite and symmetric, for n >= 3. The same input gives the same tour.
    """
    n = len(tour)
    best, place, queue = scratch[:n], scratch[n : 2 * n], scratch[2 * n : 3 * n + 1]
    s = _Search(distance, tour, place, scratch[3 * n + 1 :], queue)
    for i in range(n):
        _list_neighbours(s, i)
        place[tour[i]], queue[i] = i, i + 1
    queue[n] = 0
    least, seed = _descend(s), 1
    for _ in range(kicks if n > 3 else 0):
        for i in range(n):
            best[i] = tour[i]
        seed = _kick(s, seed)
        length = _descend(s)
        if length <= least:
            least = length
        else:
            for i in range(n):
                tour[i], place[best[i]] = best[i], i
    return least

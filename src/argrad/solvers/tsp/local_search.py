"""A heuristic for tours: chained Lin-Kernighan search over lists of candidate edges.

A step takes out the edges (t1, t2), (t3, t4), (t5, t6) and puts in (t2, t3), (t4, t5), (t6, t1).
That holds 2-opt and Or-opt, the insertion of a segment either way round. If no step shortens the
tour, the most promising one is made and the chain goes on from (t1, t6) (Lin and Kernighan 1973;
Helsgaun 2000). Don't-look bits spare the nodes far from a change (Bentley 1992). Double-bridge
kicks lead out of local optima (Martin, Otto and Felten 1991), and a journal undoes those that
do not pay.
"""

from __future__ import annotations

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, is_past, keep_alive, nonliteral, now, step
from argrad._runtime.memory import Ints, Reals, Struct
from argrad.solvers.tsp.kd_tree import Space, distance

MAX_DEPTH = nonliteral(30)  # steps in a chain
NO_DEADLINE = nonliteral(2**63 - 1)  # as `until`
_MAX_TIES = 3  # steps that only penalties favour: on a grid, they would lead a chain on and on
_LONGEST_SEGMENT = 200  # of a kick
# A step that moves more nodes must beat the best tour, so it is never undone. That keeps the time
# of a kick from growing with the tour.
_MAX_MOVED = 10_000
_JOURNAL = 2000  # reversals
_ENTRY = 6  # words: a reversal's start and count, and the four nodes whose edges it changes


class Search(Struct):
    space: Space
    n: int
    tour: Ints
    place: Ints  # of each node in the tour
    kept: Ints  # each node's two neighbours in the best tour
    width: int
    near: Ints  # `width` candidates for each node; -1 ends a shorter list
    near_cost: Reals
    penalty: Reals  # on each edge at a node: all tours gain alike, but chains are led better
    queue: Ints  # the active nodes as a linked list, which starts and ends at entry n
    last: int  # in the queue
    journal: Ints
    entries: int
    seen: Ints  # the latest `stamp` at which a node was counted
    stamp: int
    added: Ints  # the ends of the edges that this chain put in
    depth: int
    max_depth: int
    size: float  # of the costs that the chain has summed, for judging rounding
    excess: float  # how much longer the tour is than the best
    seed: int
    t3: int
    t4: int
    t5: int
    t6: int


_WORDS = Search.words()


@step
def _cost(s: Search, a: int, b: int) -> float:
    return distance(s.space, a, b) + (s.penalty[a] + s.penalty[b])


@step
def _at(s: Search, i: int) -> int:
    """The node at a place, which may be up to a lap before or past the tour."""
    return s.tour[i + s.n if i < 0 else i - s.n if i >= s.n else i]


@step
def _adjacent(s: Search, node: int, way: int) -> int:
    """The next node if `way` is 1, the previous if -1."""
    return _at(s, s.place[node] + way)


@step
def _steps(s: Search, a: int, b: int, way: int) -> int:
    count = (s.place[b] - s.place[a]) * way
    return count + s.n if count < 0 else count


@step
def _reverse_places(s: Search, start: int, count: int) -> None:
    """Reverse `count` places of the tour, which may run over its end."""
    n, tour, place = s.n, s.tour, s.place
    i, j, left = start % n, (start + count - 1) % n, count // 2
    while left:
        run = min(left, n - i, j + 1)
        for k in range(run):
            a, b = tour[i + k], tour[j - k]
            tour[i + k], tour[j - k], place[b], place[a] = b, a, i + k, j - k
        i, j, left = i + run if i + run < n else 0, j - run if j >= run else n - 1, left - run


@step
def _reverse(s: Search, start: int, count: int) -> None:
    entry, start = s.journal + _ENTRY * s.entries, start % s.n
    entry[0], entry[1], entry[2], entry[3] = start, count, _at(s, start - 1), _at(s, start)
    entry[4], entry[5] = _at(s, start + count - 1), _at(s, start + count)
    s.entries += 1
    _reverse_places(s, start, count)


@step
def _undo(s: Search, entries: int) -> None:
    while s.entries > entries:
        s.entries -= 1
        _reverse_places(s, s.journal[_ENTRY * s.entries], s.journal[_ENTRY * s.entries + 1])


@step
def _flip(s: Search, before: int, first: int, last: int) -> None:
    """Reverse the path from `first` to `last` that follows `before`, or else all the rest."""
    if _at(s, s.place[before] + 1) != first:
        first, last = last, first
    count = (s.place[last] - s.place[first]) % s.n + 1
    is_short = 2 * count <= s.n
    _reverse(s, s.place[first] if is_short else s.place[last] + 1, min(count, s.n - count))


@step
def _touched(s: Search, i: int) -> int:
    """Of the journal's nodes, four to an entry."""
    return s.journal[_ENTRY * (i >> 2) + 2 + (i & 3)]


@step
def _activate(s: Search, entry: int) -> None:
    """The nodes of the journal, from this entry on."""
    for i in range(4 * entry, 4 * s.entries):
        node = _touched(s, i)
        if s.queue[node] < 0:
            last = s.n if s.queue[s.n] == s.n else s.last
            s.queue[node], s.queue[last], s.last = s.n, node, node


@step
def _is_added(s: Search, a: int, b: int) -> bool:
    for i in range(4 * s.depth):  # noqa: SIM110 (Numba compiles no generator)
        if s.added[i] == a and s.added[i ^ 1] == b:
            return True
    return False


@step
def _choose_step(s: Search, t1: int, t2: int, gain: float) -> tuple[float, bool]:
    """Set t3 to t6, with t5 = -1 for 2-opt. Returns the gain, and whether it is of a closed tour.

    `gain` is that of the chain so far, with (t1, t2) taken out.
    """
    n, best = s.n, 0.0
    way = 1 if _at(s, s.place[t1] + 1) == t2 else -1
    for i in range(s.width * t2, s.width * (t2 + 1)):
        t3, g1 = s.near[i], gain - s.near_cost[i]
        if t3 < 0:
            break
        to3 = _steps(s, t2, t3, way)
        if g1 <= 0 or to3 == 1 or t3 == t1:
            continue
        for in_cycle in range(2):  # (t2, t3) closes a cycle if t4 comes after t3
            t4 = _adjacent(s, t3, way if in_cycle else -way)
            if _is_added(s, t3, t4):
                continue
            out = _cost(s, t3, t4)
            g2, to4 = g1 + out, to3 - 1 + 2 * in_cycle
            noise = 1e-14 * (s.size + abs(g1) + abs(out))
            if not in_cycle:
                total = g2 - _cost(s, t4, t1)
                if total > noise and (min(to3, n - to3) < _MAX_MOVED or total > s.excess):
                    s.t3, s.t4, s.t5 = t3, t4, -1
                    return total, True
            for j in range(s.width * t4, s.width * (t4 + 1)):
                t5, g3 = s.near[j], g2 - s.near_cost[j]
                if t5 < 0:
                    break
                if g3 <= 0:
                    continue
                to5 = _steps(s, t2, t5, way)
                if t5 == t1 or abs(to5 - to4) == 1 or (in_cycle and to5 > to3):
                    continue
                is_near = n - max(min(to3, to5), abs(to3 - to5), n - max(to3, to5)) < _MAX_MOVED
                # t6 lies towards t4, except that a cycle may be opened either way.
                for back in range(to5 > to3, 1 + (to5 > to3 or (in_cycle and to5 > 0))):
                    t6 = _adjacent(s, t5, -way if back else way)
                    g4 = g3 + _cost(s, t5, t6)
                    total = g4 - _cost(s, t6, t1)
                    if total > noise + 1e-14 * (g3 + abs(g4)) and (is_near or total > s.excess):
                        s.t3, s.t4, s.t5, s.t6 = t3, t4, t5, t6
                        return total, True
                    if g4 > best and is_near and not _is_added(s, t5, t6):
                        best, s.t3, s.t4, s.t5, s.t6 = g4, t3, t4, t5, t6
    return best, False


@step
def _make_step(s: Search, t1: int, t2: int) -> None:
    t3, t4, t5, t6 = s.t3, s.t4, s.t5, s.t6
    way = 1 if _at(s, s.place[t1] + 1) == t2 else -1
    if _adjacent(s, t3, way) != t4:
        _flip(s, t1, t2, t4)
        if t5 >= 0:
            _flip(s, t1, t4, t6)
    elif _adjacent(s, t5, way) == t6:
        _flip(s, t1, t2, t3)
        _flip(s, t1, t3, t6)
        _flip(s, t3, t5, t2)
    else:
        _flip(s, t1, t2, t6)
        _flip(s, t2, t5, t3)


@step
def _chain(s: Search, t1: int, t2: int) -> bool:
    """Shorten the tour by steps that start with taking out (t1, t2), or leave it as it is."""
    gain, entries, ties = _cost(s, t1, t2), s.entries, 0
    s.depth, s.size = 0, abs(gain)
    while True:
        unpenalised = gain - s.penalty[t1] - s.penalty[t2]  # the gain in distance alone
        gain, is_closed = _choose_step(s, t1, t2, gain)
        if not is_closed and (gain <= 0 or s.depth + 1 >= s.max_depth or ties == _MAX_TIES):
            _undo(s, entries)
            return False
        _make_step(s, t1, t2)
        if is_closed:
            s.excess -= gain
            _activate(s, entries)
            return True
        new = s.added + 4 * s.depth
        new[0], new[1], new[2], new[3] = t2, s.t3, s.t4, s.t5
        s.size += gain + abs(_cost(s, t2, s.t3)) + abs(_cost(s, s.t4, s.t5))
        ties += abs(unpenalised - distance(s.space, t2, s.t3)) <= 1e-12 * abs(unpenalised)
        s.depth, t2 = s.depth + 1, s.t6


@step
def _is_kept(s: Search, a: int, b: int) -> bool:
    return s.kept[2 * a] == b or s.kept[2 * a + 1] == b


@step
def _excess(s: Search) -> float:
    """Over the best tour. Only edges that differ are summed, so a huge one leaves no rounding."""
    s.stamp += 1
    excess = 0.0
    for i in range(4 * s.entries):
        node = _touched(s, i)
        if s.seen[node] != s.stamp:
            s.seen[node] = s.stamp
            for k in range(2):
                new, old = _adjacent(s, node, 2 * k - 1), s.kept[2 * node + k]
                if node < new and not _is_kept(s, node, new):
                    excess += distance(s.space, node, new)
                if node < old and 1 < abs(s.place[node] - s.place[old]) < s.n - 1:
                    excess -= distance(s.space, node, old)
    return excess


@step
def _keep(s: Search, node: int) -> None:
    s.kept[2 * node], s.kept[2 * node + 1] = _at(s, s.place[node] - 1), _at(s, s.place[node] + 1)


@step
def _descend(s: Search, is_kicked: bool, deadline_at: int) -> None:
    """Improve until no node is active. After a kick, a chain starts only at a new edge."""
    while s.queue[s.n] != s.n:
        node = s.queue[s.n]
        s.queue[s.n], s.queue[node] = s.queue[node], -1
        if not is_kicked:
            s.entries, s.excess = 0, 0.0
            if node % 64 == 0 and is_past(deadline_at):
                return
        for way in range(-1, 2, 2):
            other = _adjacent(s, node, way)
            has_room = s.entries + 3 * s.max_depth <= _JOURNAL
            if has_room and not (is_kicked and _is_kept(s, node, other)) and _chain(s, other, node):
                break


@step
def _random(s: Search, count: int) -> int:
    s.seed = s.seed * 48271 % 2147483647  # Park and Miller
    return s.seed * count >> 31


@step
def _kick(s: Search) -> None:
    """Put three segments in the opposite order, which no one step undoes."""
    start = end = _random(s, s.n)
    for _ in range(3):
        count = 1 + _random(s, min(_LONGEST_SEGMENT, (s.n - 1) // 3))
        _reverse(s, end, count)
        end += count
    _reverse(s, start, end - start)


@compiled
def lin_kernighan(
    space: Floats,
    tour: Integers,
    near: Integers,
    penalty: Floats,
    max_depth: int,
    kicks: int,
    seed: int,
    until: int,
    deadline_at: int,
) -> None:
    """Improve a tour of 4 or more nodes, which may come back rotated.

    `seed` is from 1 to 2**31 - 2. The kicks end early once `now()` passes `until`.
    """
    n, width = near.shape
    memory = np.empty(_WORDS + (5 + width) * n + 1 + 4 * max_depth + _ENTRY * _JOURNAL)
    s = Search(memory.ctypes.data)
    s.space, s.n, s.width, s.seed = Space(space.ctypes.data), n, width, seed
    s.tour, s.near = Ints(tour.ctypes.data), Ints(near.ctypes.data)
    s.penalty, s.near_cost = Reals(penalty.ctypes.data), Reals(memory.ctypes.data) + _WORDS
    s.place = Ints(memory.ctypes.data) + (_WORDS + width * n)
    s.seen, s.kept, s.queue = s.place + n, s.place + 2 * n, s.place + 4 * n
    s.added = s.queue + (n + 1)
    s.journal = s.added + 4 * max_depth
    for i in range(n):
        s.place[s.tour[i]], s.queue[i], s.seen[i] = i, i + 1, 0
    s.queue[n], s.last, s.stamp, s.max_depth = 0, n - 1, 0, max_depth
    for i in range(n * width):
        s.near_cost[i] = _cost(s, i // width, max(s.near[i], 0))
    for kick in range(kicks + 1):  # the first round is a descent from every node, with no kick
        if kick % 8 == 1 and (now() > until or is_past(deadline_at)):
            break
        s.entries = before = kick * 0  # a literal would compile its callees a second time
        if kick:
            _kick(s)
            _activate(s, before)
            s.excess = _excess(s)
        _descend(s, kick > 0, deadline_at)
        if kick and _excess(s) > 0:
            _undo(s, before)
        for i in range(4 * s.entries if kick else n):
            _keep(s, _touched(s, i) if kick else i)
    keep_alive(memory)

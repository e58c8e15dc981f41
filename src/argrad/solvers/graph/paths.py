"""Shortest paths: one sweep on an acyclic graph, else Dijkstra (1959) or Bellman-Ford-Moore.

`data` is (source, target), with -1 for an unknown node. `graph` is made in `tables`.
"""

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import is_past, step
from argrad.solvers.graph.heap import pop_min, push
from argrad.solvers.magnitudes import condition

_ARC, _TAIL, _HEAD, _FIRST_IN = range(4)
_ONE = np.uint64(1)  # an unsigned index needs no check for counting from the end


def acyclic_path(
    costs: Floats, data: Floats, graph: Integers, path: Floats, distance: Floats, last_arc: Integers
) -> int:
    """Scratch: a real and an integer for each node."""
    source, target = int(data[0]), int(data[1])
    if min(source, target) < 0:
        return Status.INVALID_DATA.value
    arc, tail, first_in = graph[_ARC], graph[_TAIL], graph[_FIRST_IN]
    condition(costs)
    distance[:source] = np.inf
    distance[source] = 0.0
    for node in range(np.uint64(source + 1), np.uint64(target + 1)):
        first, end = np.uint64(first_in[node]), np.uint64(first_in[node + _ONE])
        least, best = np.inf, first
        if first < end:  # most nodes have an arc or two, and those need no loop
            a, last = first + _ONE, end - _ONE
            least = distance[tail[first]] + costs[arc[first]]
            length = distance[tail[last]] + costs[arc[last]]
            least, best = min(least, length), first + (last - first) * np.uint64(length < least)
            while a < last:
                length = distance[tail[a]] + costs[arc[a]]
                least, best, a = min(least, length), a if length < least else best, a + _ONE
        distance[node], last_arc[node] = least, best
    if distance[target] == np.inf:
        return Status.INFEASIBLE.value
    node = target
    while node != source:
        path[arc[last_arc[node]]] = 1.0
        node = tail[last_arc[node]]
    return Status.OPTIMAL.value


def grid_path(
    costs: Floats, data: Floats, table: Integers, path: Floats, distance: Floats, _: Integers
) -> int:
    """The same sweep with no arcs to look up. `table` is [[columns]]. Scratch: a real per node."""
    if min(data[0], data[1]) < 0:
        return Status.INVALID_DATA.value
    source, target, width = np.uint64(data[0]), np.uint64(data[1]), np.uint64(table[0, 0])
    (top, left), (bottom, right) = divmod(source, width), divmod(target, width)
    if bottom < top or right < left:
        return Status.INFEASIBLE.value
    condition(costs)
    # Node (i, j) has its east arc at i * stride + j; arcs come in 1 and `width` places before that.
    stride = width + width - _ONE
    distance[source] = 0.0
    for i in range(top, bottom + _ONE):
        node, east = i * width + left, i * stride + left
        if i == top:
            for j in range(right - left):
                distance[node + j + _ONE] = distance[node + j] + costs[east + j]
            continue
        distance[node] = least = distance[node - width] + costs[east - width]
        for j in range(_ONE, right - left + _ONE):
            from_north = distance[node + j - width] + costs[east + j - width]
            distance[node + j] = least = min(least + costs[east + j - _ONE], from_north)
    if distance[target] == np.inf:
        return Status.INFEASIBLE.value
    here, east_arc, column = target, bottom * stride + right, right
    while here != source:
        north = _ONE  # a number, to avoid an unpredictable branch
        if column != left:
            north = np.uint64(distance[here - _ONE] + costs[east_arc - _ONE] != distance[here])
        back = _ONE + north * (width - _ONE)
        path[east_arc - back] = 1.0
        east_arc -= _ONE + north * (stride - _ONE)
        here, column = here - back, column - _ONE + north
    return Status.OPTIMAL.value


def any_path(
    costs: Floats, data: Floats, graph: Integers, path: Floats, reals: Floats, integers: Integers
) -> int:
    """Searches back from the target. Scratch: nodes + arcs + 1 reals, 4 nodes + arcs integers."""
    nodes = len(reals) - len(costs) - 1
    source, target = int(data[0]), int(data[1])
    if min(source, target) < 0:
        return Status.INVALID_DATA.value
    condition(costs)
    distance, next_arc = reals[:nodes], integers[:nodes]
    distance[:] = np.inf
    distance[target] = 0.0
    negatives = 0
    for a in range(len(costs)):
        negatives += costs[a] < 0
    if not negatives:
        _dijkstra(costs, graph, source, target, distance, next_arc, reals[nodes:], integers[nodes:])
    elif not _bellman_ford(costs, graph, source, target, distance, next_arc, integers[nodes:]):
        return STALLED if is_past(integers[-1]) else Status.UNBOUNDED.value
    if distance[source] == np.inf:
        return Status.INFEASIBLE.value
    node = source
    while node != target:
        path[graph[_ARC, next_arc[node]]] = 1.0
        node = graph[_HEAD, next_arc[node]]
    return Status.OPTIMAL.value


@step
def _dijkstra(
    costs: Floats,
    graph: Integers,
    source: int,
    target: int,
    distance: Floats,
    next_arc: Integers,
    keys: Floats,
    items: Integers,
) -> None:
    arc, tail, first_in = graph[_ARC], graph[_TAIL], graph[_FIRST_IN]
    keys[0], items[0], size = 0.0, target, 1
    while size and items[0] != source:
        key, node = keys[0], items[0]
        size -= 1
        pop_min(keys, items, size)
        if key > distance[node]:
            continue
        for a in range(first_in[node], first_in[node + 1]):
            length = key + costs[arc[a]]
            if length < distance[tail[a]]:
                distance[tail[a]], next_arc[tail[a]] = length, a
                push(keys, items, size, length, np.int64(tail[a]))  # type: ignore[arg-type]
                size += 1


@step
def _add_rounding_up(a: float, b: float) -> float:
    """Never below the exact sum, so a pass round a cycle of cost zero never looks like a gain."""
    total = a + b
    b_part = total - a
    if (a - (total - b_part)) + (b - b_part) > 0:  # Knuth's two-sum: what rounding lost
        return total + abs(total) * 2.0**-52
    return total


@step
def _mark_reachable(
    costs: Floats, graph: Integers, source: int, reachable: Integers, scratch: Integers
) -> None:
    """Search forward over finite arcs, through lists of out-arcs linked in `scratch`."""
    nodes = len(reachable)
    stack, first_out, next_out = scratch[:nodes], scratch[nodes : 2 * nodes], scratch[2 * nodes :]
    reachable[:] = 0
    first_out[:] = -1
    for a in range(len(costs)):
        if costs[graph[_ARC, a]] < np.inf:
            next_out[a], first_out[graph[_TAIL, a]] = first_out[graph[_TAIL, a]], a
    stack[0], reachable[source], size = source, 1, 1
    while size:
        size -= 1
        a = first_out[stack[size]]
        while a >= 0:
            if not reachable[graph[_HEAD, a]]:
                stack[size], reachable[graph[_HEAD, a]] = graph[_HEAD, a], 1
                size += 1
            a = next_out[a]


@step
def _has_cycle(head: Integers, next_arc: Integers, walk: Integers) -> bool:
    """Among the arcs chosen so far. Such a cycle is negative (Cherkassky and Goldberg 1999)."""
    walk[:] = -1
    for start in range(len(walk)):
        node = start
        while walk[node] < 0 and next_arc[node] >= 0:
            walk[node], node = start, np.int64(head[next_arc[node]])  # type: ignore[assignment]
        if walk[node] == start:
            return True
    return False


@step
def _bellman_ford(
    costs: Floats,
    graph: Integers,
    source: int,
    target: int,
    distance: Floats,
    next_arc: Integers,
    scratch: Integers,
) -> bool:
    """False past the deadline, or if a negative cycle lies on a route; others do not matter."""
    arc, tail, first_in = graph[_ARC], graph[_TAIL], graph[_FIRST_IN]
    nodes = len(distance)
    may_queue = scratch[:nodes]  # reachable from the source, and not in the queue now
    _mark_reachable(costs, graph, source, may_queue, scratch[nodes:])
    if not may_queue[target]:
        return True
    for node in range(nodes):
        if not may_queue[node]:
            distance[node] = -np.inf  # never improves
    queue, spare = scratch[nodes : 2 * nodes], scratch[2 * nodes : 3 * nodes]
    next_arc[:] = -1
    queue[0], front, size = target, 0, 1
    while size:
        node = queue[front]
        front, size = front + 1, size - 1
        if front == nodes:  # a search for a cycle costs less than the scans since the last
            front = 0
            if _has_cycle(graph[_HEAD], next_arc, spare) or is_past(scratch[-1]):
                return False
        may_queue[node] = 1
        for a in range(first_in[node], first_in[node + 1]):
            length = _add_rounding_up(distance[node], costs[arc[a]])
            before = tail[a]
            if length < distance[before]:
                distance[before], next_arc[before] = length, a
                if may_queue[before]:
                    back = front + size - nodes * (front + size >= nodes)
                    queue[back], may_queue[before], size = before, 0, size + 1
    return not _has_cycle(graph[_HEAD], next_arc, spare)

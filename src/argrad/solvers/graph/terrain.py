"""Dijkstra (1959) with costs on cells. `table` is [[rows, columns]].

A cell costs the same from every side, so the first neighbour to leave the heap gives its final
distance, and no cell enters twice. A border of walls spares the tests for the edge of the map.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import lowest_bit, step
from argrad.solvers.graph.heap import pop_min, push
from argrad.solvers.magnitudes import condition

_HOP = 1 << 32  # an item is hops * _HOP + cell, so that equal distances go by the fewest hops


def terrain_path(
    costs: Floats, _: Floats, table: Integers, path: Floats, reals: Floats, integers: Integers
) -> int:
    """Scratch: 2 (rows + 2) (columns + 2) reals, and as many integers."""
    rows, columns = np.int64(table[0, 0]), np.int64(table[0, 1])
    if max(costs[0], costs[-1]) == np.inf:
        return Status.INFEASIBLE.value
    costs[0] = costs[-1] = 0.0  # every path pays for these, so they could only add rounding
    condition(costs)
    width, cells = columns + 2, len(reals) // 2
    toll, previous = reals[:cells], integers[:cells]
    if not _lay_out(costs, rows, columns, toll):
        return Status.INVALID_DATA.value
    source, target = width + 1, rows * width + columns
    if not _search(toll, width, source, target, previous, reals[cells:], integers[cells:]):
        return Status.INFEASIBLE.value
    path[0], cell = 1.0, target
    while cell != source:
        path[(cell // width - 1) * columns + cell % width - 1] = 1.0
        cell = previous[cell]
    return Status.OPTIMAL.value


@step
def _lay_out(costs: Floats, rows: int | np.int64, columns: int | np.int64, toll: Floats) -> bool:
    """Copy the costs inside the border. False if one is negative."""
    toll[:] = np.inf
    negatives = 0
    for i in range(rows):
        given, inside = costs[i * columns :], toll[(i + 1) * (columns + 2) + 1 :]
        for j in range(columns):
            inside[j] = given[j]
            negatives += given[j] < 0
    return not negatives


@step
def _search(
    toll: Floats,
    width: int | np.int64,
    source: int | np.int64,
    target: int | np.int64,
    previous: Integers,
    keys: Floats,
    items: Integers,
) -> bool:
    """A cell that has been reached becomes a wall."""
    moves = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    keys[0], items[0], toll[source], size = 0.0, source, np.inf, 1
    while size and toll[target] < np.inf:
        distance, item = keys[0], items[0]
        cell = item & (_HOP - 1)
        size -= 1
        pop_min(keys, items, size)
        unseen = 0  # as bits, to avoid eight unpredictable branches
        for side in range(8):
            unseen |= (toll[np.uint64(cell + moves[side])] < np.inf) << side
        while unseen:
            move = moves[lowest_bit(unseen)]
            unseen &= unseen - 1
            near = np.uint64(cell + move)
            push(keys, items, size, distance + toll[near], item + _HOP + move)
            toll[near], previous[near], size = np.inf, cell, size + 1
    return bool(toll[target] == np.inf)

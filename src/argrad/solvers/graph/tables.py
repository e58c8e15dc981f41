"""Picks the search of `paths` for each of many graphs, and lays out its table.

A table has six rows: the arcs sorted by head, their tails and their heads, and the first arc into
each node; then the tails and the heads in the order given. A grid has its width in the first entry.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step

GRID, ACYCLIC, CYCLIC = range(3)
ROWS, SEARCH_ROWS = 6, 4


@step
def _number_nodes(arcs: Integers, numbers: Integers, tails: Integers, heads: Integers) -> int:
    """Number the nodes that have an arc from 0, and the others -1. Returns how many have one."""
    numbers[:] = -1
    for a in range(len(arcs)):
        numbers[arcs[a, 0]] = numbers[arcs[a, 1]] = 0
    count = 0
    for node in range(len(numbers)):
        if not numbers[node]:
            numbers[node], count = count, count + 1
    for a in range(len(arcs)):
        tails[a], heads[a] = numbers[arcs[a, 0]], numbers[arcs[a, 1]]
    return count


@step
def _grid_width(tails: Integers, heads: Integers, nodes: int) -> int:
    """Its columns, if each row of nodes lists its east arcs and then its south arcs; else 0."""
    width = 1
    for a in range(len(tails)):
        width = max(width, np.int64(heads[a]) - np.int64(tails[a]))  # type: ignore[assignment]
    if nodes % width or len(tails) != nodes // width * (2 * width - 1) - width:
        return 0
    for a in range(len(tails)):
        row, place = divmod(a, 2 * width - 1)
        is_east = place < width - 1
        tail = row * width + (place if is_east else place - width + 1)
        if tails[a] != tail or heads[a] != tail + (1 if is_east else width):
            return 0
    return width


@step
def _sort(keys: Integers, count: int, order: Integers, first: Integers) -> None:
    """A stable counting sort of keys below `count`. `first` gets the start of each key."""
    first[: count + 1] = 0
    for key in keys:
        first[key] += 1
    for key in range(count):
        first[key + 1] += first[key]
    for j in range(len(keys) - 1, -1, -1):
        first[keys[j]] -= 1
        order[first[keys[j]]] = j


@step
def _find_levels(table: Integers, arcs: int, level: Integers, scratch: Integers) -> bool:
    """The arcs on the longest path into each node, or False if there is a cycle (Kahn 1962)."""
    nodes, (out, first_out, tails, heads) = len(level), (table[0], table[3], table[4], table[5])
    unseen, ready, size = scratch[:nodes], scratch[nodes:], 0
    level[:], unseen[:] = 0, 0
    for a in range(arcs):
        unseen[heads[a]] += 1
    for node in range(nodes):
        ready[size], size = node, size + (unseen[node] == 0)
    if size:
        _sort(tails[:arcs], nodes, out, first_out)
    done = 0
    while done < size:
        tail, done = ready[done], done + 1
        for a in out[first_out[tail] : first_out[tail + 1]]:
            unseen[heads[a]] -= 1
            if not unseen[heads[a]]:
                level[heads[a]], ready[size], size = level[tail] + 1, heads[a], size + 1
    return size == nodes


@compiled
def fill_table(
    arcs: Integers, numbers: Integers, table: Integers, scratch: Integers
) -> tuple[int, int]:
    """The search, and the number of nodes. Those of an acyclic graph are numbered by level.

    Nodes of one level do not depend on each other, so the processor overlaps their updates.
    """
    m = len(arcs)
    arc, tails, heads = table[0], table[4][:m], table[5][:m]
    nodes = _number_nodes(arcs, numbers, tails, heads)
    width = _grid_width(tails, heads, nodes)
    if width:
        table[0, 0] = width
        return GRID, nodes
    level, rank = scratch[:nodes], scratch[nodes:]
    is_acyclic = _find_levels(table, m, level, rank)
    if is_acyclic:
        _sort(level, nodes, arc, table[3])
        for place in range(nodes):
            rank[arc[place]] = place
        for node in range(len(numbers)):
            numbers[node] = rank[numbers[node]] if numbers[node] >= 0 else -1
        for a in range(m):
            tails[a], heads[a] = rank[tails[a]], rank[heads[a]]
    _sort(heads, nodes, arc, table[3])
    for a in range(m):
        table[1, a], table[2, a] = tails[arc[a]], heads[arc[a]]
    return ACYCLIC if is_acyclic else CYCLIC, nodes


@compiled
def path_tables(
    arcs: Integers, offsets: Integers, nodes: Integers, ends: Integers
) -> tuple[Integers, Integers, Floats]:
    """For graphs whose nodes each count from 0: all tables, a layout, and the kernels' `ends`.

    A row of the layout has the search, the nodes with an arc, and the table's start and width.
    """
    layout, data = np.zeros((len(nodes), 4), np.int64), np.zeros((len(nodes), 2))
    words = most = 0
    for i in range(len(nodes)):
        width = max(offsets[i + 1] - offsets[i], nodes[i] + 1)
        layout[i, 2], layout[i, 3] = words, width
        words, most = words + ROWS * width, max(most, nodes[i])
    tables, scratch = np.empty(words, np.uint32), np.empty(4 * most + 1, np.uint32)
    numbers = np.empty(most, np.int64)
    for i in range(len(nodes)):
        own, (start, width) = arcs[offsets[i] : offsets[i + 1]], layout[i, 2:]
        if len(own):
            if min(own.min(), ends[i].min()) < 0 or max(own.max(), ends[i].max()) >= nodes[i]:
                raise IndexError("a node lies outside its graph")
            table = tables[start : start + ROWS * width].reshape(ROWS, width)
            layout[i, 0], layout[i, 1] = fill_table(own, numbers[: nodes[i]], table, scratch)
            data[i, 0], data[i, 1] = numbers[ends[i, 0]], numbers[ends[i, 1]]
    return tables, layout, data


@compiled
def split_arcs(edge_index: Integers, ptr: Integers) -> tuple[Integers, Integers]:
    """The arcs (m, 2) in each graph's own numbers, and the offsets of the graphs among them.

    The offsets end early, at an arc that is out of order or leaves its graph.
    """
    arcs, offsets = np.empty((edge_index.shape[1], 2), np.int32), np.zeros(len(ptr), np.int64)
    a = 0
    for i in range(len(ptr) - 1):
        first, end = ptr[i], ptr[i + 1]
        while a < len(arcs) and first <= edge_index[0, a] < end and first <= edge_index[1, a] < end:
            arcs[a, 0], arcs[a, 1] = edge_index[0, a] - first, edge_index[1, a] - first
            a += 1
        offsets[i + 1] = a
    return arcs, offsets

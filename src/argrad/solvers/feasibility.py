"""Kernels that check a label: whether `w` meets the constraints of a combinatorial problem.

They have the signature of `batch`, with w for the costs, so that a check reaches compiled code as
quickly as a solve does. Each gives w back, rounded, or is INFEASIBLE.
"""

import numpy as np

from argrad._runtime.answers import INTEGRALITY, Floats, Integers, Status
from argrad._runtime.jit import step
from argrad.solvers.tsp.walks import walk

_YES, _NO = Status.OPTIMAL.value, Status.INFEASIBLE.value


@step
def _count(w: Floats, rounded: Floats) -> int:
    """How many entries are 1, or -1 unless the others are 0."""
    count, is_binary = 0, True
    for j in range(len(w)):
        is_one = w[j] > 0.5
        rounded[j] = 1.0 if is_one else 0.0
        is_binary &= abs(w[j] - rounded[j]) <= INTEGRALITY
        count += is_one
    return count if is_binary else -1


@step
def _fits(load: float, capacity: float) -> bool:
    """Exactly for integers. Fractions may have been rounded to float32."""
    if load == np.floor(load) and capacity == np.floor(capacity) and load < 2.0**53:
        return load <= capacity
    return load * (1 - 2.0**-22) <= capacity


def is_subset(w: Floats, k: Floats, table: Integers, out: Floats, _r: Floats, _i: Integers) -> int:
    return _YES if 0 <= _count(w, out) == k[0] else _NO


def is_packing(
    w: Floats, data: Floats, table: Integers, out: Floats, _r: Floats, _i: Integers
) -> int:
    """`data` has the weights, resource by resource, and then the capacities."""
    if _count(w, out) < 0:
        return _NO
    n = len(w)
    resources = len(data) // (n + 1)
    for resource in range(resources):
        weights, load = data[resource * n :], 0.0
        for j in range(n):
            load += weights[j] * out[j]
        if not _fits(load, data[resources * n + resource]):
            return _NO
    return _YES


def is_matching(
    w: Floats, _d: Floats, table: Integers, out: Floats, in_column: Floats, _i: Integers
) -> int:
    rows, columns = int(table[0, 0]), int(table[0, 1])
    is_valid = _count(w, out) == min(rows, columns)
    in_column[:] = 0.0
    for row in range(rows):
        own, in_row = out[row * columns :], 0
        for column in range(columns):
            in_row += own[column] > 0
            in_column[column] += own[column]
        is_valid &= in_row <= 1
    for column in range(columns):
        is_valid &= in_column[column] <= 1
    return _YES if is_valid else _NO


def is_path(
    w: Floats, ends: Floats, arcs: Integers, out: Floats, _r: Floats, successor: Integers
) -> int:
    """`arcs` is the tails and the heads. The walk from the source must use every chosen arc."""
    count, tails, heads = _count(w, out), arcs[0], arcs[1]
    if count < 0 or ends[0] < 0 or ends[1] < 0:
        return _NO
    unchosen = len(successor) - 3  # a spare entry, which saves a branch for each arc
    successor[:unchosen] = -1
    for j in range(len(w)):
        place = np.int64(tails[j]) if out[j] > 0 else unchosen
        successor[place] = heads[j]
    node, target = int(ends[0]), int(ends[1])
    for _ in range(count):
        if node == target or successor[node] < 0:
            return _NO
        node = successor[node]
    return _YES if node == target else _NO


@step
def _root(parent: Integers, start: int) -> int:
    node = np.int64(start)
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return int(node)


def is_tree(
    w: Floats, _d: Floats, edges: Integers, out: Floats, _r: Floats, parent: Integers
) -> int:
    nodes = len(parent) - 2
    if _count(w, out) != nodes - 1:
        return _NO
    for node in range(nodes):
        parent[node] = node
    for j in range(len(w)):
        if out[j] > 0:
            a, b = _root(parent, int(edges[0, j])), _root(parent, int(edges[1, j]))
            if a == b:
                return _NO
            parent[a] = b
    return _YES


def is_trail(
    w: Floats, _d: Floats, table: Integers, out: Floats, _r: Floats, reached: Integers
) -> int:
    """The cells are connected, with both corners and no other dead end.

    Whether one path can visit them all is NP-complete, and not asked.
    """
    rows, columns, count = int(table[0, 0]), int(table[0, 1]), _count(w, out)
    if count < 0 or out[0] == 0 or out[-1] == 0:
        return _NO
    reached[0], w[0], done, found = 0, -1.0, 0, 1  # -1 marks a cell as reached
    while done < found:
        cell, around = reached[done], 0
        row, column = divmod(cell, columns)
        for i in range(max(row - 1, 0), min(row + 2, rows)):
            for near in range(
                i * columns + max(column - 1, 0), i * columns + min(column + 2, columns)
            ):
                around += out[near] > 0
                if w[near] > 0.5:
                    reached[found], w[near], found = near, -1.0, found + 1
        if around < 3 and 0 < cell < len(w) - 1:
            return _NO
        done += 1
    return _YES if found == count else _NO


def is_routing(
    w: Floats, fleet: Floats, table: Integers, out: Floats, _r: Floats, scratch: Integers
) -> int:
    """`fleet` is a demand for each node, the capacity and the most routes."""
    n = len(fleet) - 2
    for j in range(len(w)):
        out[j] = w[j] = np.rint(w[j]) + 0.0 if abs(w[j] - np.rint(w[j])) <= INTEGRALITY else -1.0
    order = scratch[: 2 * n]
    order[:] = 0
    if not 0 < walk(w, order, scratch[2 * n : 3 * n], scratch[3 * n : 4 * n]) <= fleet[n + 1]:
        return _NO
    load = 0.0
    for node in order:
        if node == 0 and not _fits(load, fleet[n]):
            return _NO
        load = load + fleet[node] if node else 0.0
    return _YES

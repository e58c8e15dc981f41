"""The KKT matrix of one scenario before its numbers: an order of elimination, and the fill.

Its nodes are the variables and the rows. They are eliminated from the last to the first, and those
of the first stage come first, so scenarios meet only there.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Integers
from argrad._runtime.memory import Ints, Struct
from argrad.solvers.milp.scaling import rows_of_entries

PANEL = 4
_MAX_PRODUCTS = 20_000_000  # in one scenario's factorisation


class Pattern(Struct):
    first: int  # the nodes of the first stage
    size: int
    items: Ints  # of each node: its column, or the number of columns plus its row
    heads: Ints  # for each entry of the matrix: the nodes of its row and column, and its place in L
    tails: Ints
    slots: Ints
    starts: Ints  # of the columns of L in K = LDL', each of which begins with its diagonal
    below: Ints
    panel: Ints  # PANEL down to 1, for columns that share a pattern and update the rest as one
    targets: Ints  # the place in L of each product, in the order in which they are made
    first_products: int  # where those of the first stage begin


def _minimum_degree(ends: Integers, is_first: NDArray[np.bool_]) -> dict[int, set[int]] | None:
    """Each node in the order of elimination, with its neighbours then. None if it is too dense."""
    neighbours: list[set[int]] = [set() for _ in is_first]
    for head, tail in ends.T.tolist():
        neighbours[head].add(tail)
        neighbours[tail].add(head)
    stage = is_first.tolist()
    queue = sorted((stage[node], len(own), node) for node, own in enumerate(neighbours))
    eliminated: dict[int, set[int]] = {}
    products = 0
    while queue and products <= _MAX_PRODUCTS:
        _, degree, node = heapq.heappop(queue)
        if node not in eliminated and degree == len(clique := neighbours[node]):
            eliminated[node], products = clique, products + degree * (degree + 1) // 2
            for other in clique:
                neighbours[other] |= clique
                neighbours[other] -= {node, other}
                heapq.heappush(queue, (stage[other], len(neighbours[other]), other))
    return eliminated if products <= _MAX_PRODUCTS else None


def _panels(columns: Sequence[Integers], first: int) -> Integers:
    """Supernodes of a fixed width, each within one stage."""
    panel, run = np.zeros(len(columns), int), 1
    for k in reversed(range(len(columns) - 1)):
        is_nested = k + 1 != first and np.array_equal(columns[k + 1][1:], columns[k])
        run = run % PANEL + 1 if is_nested else 1
        if run == PANEL:
            panel[k : k + PANEL] = range(1, PANEL + 1)
    return panel


def analyse(
    matrix: sparse.csr_array, first_columns: int, first_rows: int
) -> dict[str, Integers | int] | None:
    """The fields of a `Pattern`, unless it is too dense."""
    (m, n), first = matrix.shape, first_columns + first_rows
    ends = np.array([n + rows_of_entries(matrix), matrix.indices])
    is_first = np.append(np.arange(n) < first_columns, np.arange(m) < first_rows)
    if (eliminated := _minimum_degree(ends, is_first)) is None:
        return None
    items = np.array(list(eliminated))[::-1]
    node_of, size = np.argsort(items), m + n
    columns = [np.sort(node_of[[item, *eliminated[item]]])[::-1] for item in items.tolist()]
    counts, below = np.array(list(map(len, columns))), np.concatenate(columns)
    keys = np.repeat(np.arange(size), counts) * size - below

    panel = _panels(columns, first)

    def products(k: int) -> Integers:
        right = columns[k][1:]
        left = right[: panel[k] - 1 if panel[k] > 1 else None, None]
        return np.asarray(keys.searchsorted((left * size - right)[left >= right]))

    targets, ends = [products(k) for k in reversed(range(size))], node_of[ends]
    return {
        "first": first,
        "size": size,
        "items": items,
        "heads": ends[0],
        "tails": ends[1],
        "slots": keys.searchsorted(ends.max(0) * size - ends.min(0)),
        "starts": np.append(0, counts.cumsum()),
        "below": below,
        "panel": panel,
        "targets": np.concatenate(targets),
        "first_products": sum(map(len, targets[: size - first])),
    }

"""What a sparse KKT matrix needs before its numbers: an order of elimination, and the fill.

Its nodes are numbered as the constraints are: the rows, then the variables.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Integers
from argrad._runtime.jit import compiled
from argrad._runtime.memory import Ints, Packed, Struct

UNPIVOTED = {  # SuperLU's options for a symmetric matrix
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0,
    "options": {"SymmetricMode": True},
}


class KKTGraph(Struct):
    """The entries off the diagonal, and those of L in K = LDL', in the order of elimination."""

    size: int
    edges: int
    order: Ints  # the node at each place
    starts: Ints  # of each place's edges to earlier ones
    earlier: Ints
    heads: Ints  # the two nodes of each edge
    tails: Ints
    column_starts: Ints
    below: Ints  # the places in each column of L
    row_starts: Ints
    left: Ints  # the places in each row of L
    given: Ints  # where the entries of Q, A_ub, A_eq and the cones begin in `slots`
    slots: Ints  # for each of those, its edge, or `edges` plus its node
    cones: int
    cone_starts: Ints  # their first rows


class Analysis(NamedTuple):
    graph: Packed
    edges: int
    fill: int
    ns_per_row: int


def estimate_ns(size: int, fill: int, products: int) -> int:
    """For a solve: from the nodes, the entries of L, and the work of a factorisation."""
    return 400 * size + 80 * fill + 3 * products


def analyse(
    n: int,
    first: int,
    m: int,
    places: list[tuple[Integers, Integers]],
    cones: tuple[int, ...],
    max_density: float,
) -> Analysis | None:
    """From the rows and columns of the entries of Q, A_ub and A_eq.

    `cones` has the lengths of those that end A_eq, before their auxiliary rows. None if factoring
    would take more than `max_density` products for each entry of L.
    """
    counts = tuple([len(rows) for rows, _ in places])
    if counts[0] / 2 + counts[1] + counts[2] > 2 * max_density * (n + m):
        return None  # even with no fill, and the same number in each column
    ends = np.concatenate([part[end] for end in (0, 1) for part in places], dtype=np.int64)
    return _analyse(n + m, first, m, counts, cones, ends.tobytes(), max_density)


@lru_cache(16)
def _analyse(
    size: int,
    first: int,
    m: int,
    counts: tuple[int, ...],
    cones: tuple[int, ...],
    ends: bytes,
    max_density: float,
) -> Analysis | None:
    from scipy import sparse

    rows, columns = np.frombuffer(ends, np.int64).reshape(2, -1)
    cone_starts = np.cumsum((m - len(cones) - sum(cones), *cones))
    spares = np.repeat(np.arange(-len(cones), 0), cones)[:, None] + (size, m)
    heads = rows + np.repeat((m, 0, first), counts), np.arange(*cone_starts[[0, -1]]).repeat(2)
    nodes = np.array([np.concatenate(heads), np.r_[columns + m, spares.ravel()]])
    is_edge = nodes[0] != nodes[1]
    order = _minimum_degree(size, nodes[:, is_edge])
    places = np.argsort(order)[nodes[:, is_edge]]
    keys, edge = np.unique(places.max(0) * size + places.min(0), return_inverse=True)
    later, earlier = np.divmod(keys, size)
    starts, slots = np.searchsorted(later, np.arange(size + 1)), len(keys) + nodes[0]
    slots[is_edge] = edge
    row_starts, room = np.zeros(size + 1, np.int64), 20 * len(keys) + 4_000_000
    left = np.empty(min(size * size // 2, room), np.int64)
    while (fill := _find_fill(starts, earlier, np.full((2, size), -1), row_starts, left)) < 0:
        if max_density < np.inf:
            return None
        left = np.empty(4 * len(left), np.int64)
    by_row = sparse.csr_array((np.ones(fill, bool), left[:fill].copy(), row_starts), (size, size))
    by_row.sort_indices()
    by_column = by_row.tocsc()
    products = int((np.diff(by_column.indptr).astype(np.int64) ** 2).sum()) // 2
    if products > max_density * fill:
        return None
    graph = KKTGraph.pack(
        size=size,
        edges=len(keys),
        order=order,
        starts=starts,
        earlier=earlier,
        heads=order[later],
        tails=order[earlier],
        column_starts=by_column.indptr,
        below=by_column.indices,
        row_starts=row_starts,
        left=by_row.indices,
        given=np.cumsum((0, *counts)),
        slots=slots,
        cones=len(cones),
        cone_starts=cone_starts,
    )
    return Analysis(graph, len(keys), fill, estimate_ns(size, fill, products))


def _minimum_degree(size: int, ends: Integers) -> Integers:
    """SuperLU's, which comes only with a factorisation: here one that drops all it can."""
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    # A hub would take quadratic time, and belongs at the end. Its neighbours must still feel it,
    # so it leaves a stand-in for each block of them.
    is_hub = np.bincount(ends.ravel(), minlength=size) > 10 * size**0.5
    ends = ends[:, ~is_hub[ends].all(0)]
    at_hub = is_hub[ends]
    names, stand_ins = np.unique((ends * size + ends[::-1] // 256)[at_hub], return_inverse=True)
    ends[at_hub], count = size + stand_ins, size + len(names)
    entries = np.r_[np.full(ends.shape[1], 1e-9), np.ones(count)]
    matrix = sparse.csc_array((entries, (np.r_[ends[0], :count], np.r_[ends[1], :count])))
    places = spilu(matrix, drop_tol=1, fill_factor=1, **UNPIVOTED).perm_c
    return np.argsort(places[:size] + count * is_hub)


@compiled
def _find_fill(
    starts: Integers, earlier: Integers, tree: Integers, row_starts: Integers, left: Integers
) -> int:
    """Row k of L is what its entries reach in the elimination tree. -1 if `left` is too short."""
    count = 0
    for k in range(len(starts) - 1):
        tree[1, k] = k  # the first row has the parents, the second the last visitor
        for edge in range(starts[k], starts[k + 1]):
            j = earlier[edge]
            while tree[1, j] != k:
                if count == len(left):
                    return -1
                if tree[0, j] < 0:
                    tree[0, j] = k
                tree[1, j], left[count] = k, j
                j, count = tree[0, j], count + 1
        row_starts[k + 1] = count
    return count

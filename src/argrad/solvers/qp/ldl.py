"""The sparse KKT matrix K = [0 A; A' Q], and up-looking LDL' factors of it with a shifted diagonal.

A shift that is negative on the rows and positive on the variables makes K quasi-definite, so any
order is stable enough (Vanderbei, 1995). An infinite shift takes a node out. One pattern thus
serves the interior point, each active set, the gradient and the test of convexity.
"""

from __future__ import annotations

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct
from argrad._runtime.simd import BLOCK, broadcast, fma, load, store, total
from argrad.solvers.qp.ordering import KKTGraph


class SparseWork(Struct):
    """Vectors have an entry for each node. A point holds y for the rows, then x."""

    values: Reals  # of the edges, then the diagonal
    L: Reals
    inverse: Reals  # of D; this and the next two follow the order of elimination
    filled: Ints  # where each column of L ends so far
    spare: Reals
    shift: Reals
    scales: Reals  # of the rows and columns
    target: Reals  # the active bounds of the rows, then -q
    low: Reals
    high: Reals
    point: Reals
    product: Reals  # K times the point
    move: Reals
    inner: Reals  # the interior point, kept while the polish uses `point`
    near: Reals  # its activities
    near_y: Reals
    y: Reals
    side: Reals
    axis: Reals  # of each cone, on its rows; its auxiliary nodes hold two factors of its scaling
    start: Reals  # of the polish
    nodes: Ints  # this and the rest have an entry for each side that has a bound
    sign: Reals
    bound: Reals
    slack: Reals
    dual: Reals
    gap: Reals
    d_slack: Reals
    d_dual: Reals
    comp: Reals  # the complementarity residual that a step removes
    graph: KKTGraph
    m: int
    sides: int  # that have a bound
    pairs: int  # the sides, and the rows of the cones
    offset: int
    deadline_at: int
    gain: float  # of Q; 0 if Q is
    weight: float  # a typical ratio of multiplier to slack
    unit: float  # a small size of x
    x_scale: float  # a typical one
    delta_x: float  # these regularise the polish
    delta_y: float


@step
def multiply(s: SparseWork) -> None:
    g, values, point, product = s.graph, s.values, s.point, s.product
    heads, tails, diagonal = g.heads, g.tails, values + g.edges
    for p in range(g.size):
        product[p] = diagonal[p] * point[p]
    for edge in range(g.edges):
        head, tail, value = heads[edge], tails[edge], values[edge]
        product[head] += value * point[tail]
        product[tail] += value * point[head]


@step
def _subtract(z: Reals, factor: float, L: Reals, below: Ints, at: int, end: int) -> None:
    """z -= factor times part of a column, by blocks where its places follow each other."""
    while at + BLOCK <= end:
        place = below[at]
        if below[end - 1] - place < end - at:  # to the end: a long column's places stay unread
            while at + BLOCK <= end:
                store(z, place, fma(-factor, load(L, at), load(z, place)))
                at, place = at + BLOCK, place + BLOCK
            break
        if below[at + BLOCK - 1] - place < BLOCK:
            store(z, place, fma(-factor, load(L, at), load(z, place)))
        else:
            for i in range(BLOCK):
                z[below[at + i]] -= factor * L[at + i]
        at += BLOCK
    while at < end:
        z[below[at]] -= factor * L[at]
        at += 1


@step
def factor(s: SparseWork) -> bool:
    """False if a pivot had the wrong sign, and was replaced."""
    g, values, L, inverse, filled, z = s.graph, s.values, s.L, s.inverse, s.filled, s.spare
    columns, below, left, earlier, is_sound = g.column_starts, g.below, g.left, g.earlier, True
    for k in range(g.size):
        z[k], filled[k], node = 0.0, columns[k], g.order[k]
        if abs(s.shift[node]) != math.inf:  # else its row of L is zero, and costs no updates
            for edge in range(g.starts[k], g.starts[k + 1]):
                z[earlier[edge]] = values[edge]
        pivot = values[g.edges + node] + s.shift[node]
        for at in range(g.row_starts[k], g.row_starts[k + 1]):
            j = left[at]
            entry, end = z[j], filled[j]
            L[end] = ratio = entry * inverse[j]
            z[j], filled[j] = 0.0, end + 1
            if ratio:
                pivot -= ratio * entry
                _subtract(z, entry, L, below, columns[j], end)
        sign = -1.0 if node < s.m else 1.0
        if not sign * pivot > 0:
            pivot, is_sound = sign * max(abs(pivot), 1e-7), False
        inverse[k] = 1 / pivot
    return is_sound


@step
def solve(s: SparseWork) -> None:
    """In `move`. A node that is out gets 0."""
    g, L, z, move, inverse = s.graph, s.L, s.spare, s.move, s.inverse
    size, order, columns, below = g.size, g.order, g.column_starts, g.below
    for k in range(size):
        z[k] = move[order[k]]
    for k in range(size):
        _subtract(z, z[k], L, below, columns[k], columns[k + 1])
    for k in range(size - 1, -1, -1):
        rest, at, end = z[k] * inverse[k], columns[k], columns[k + 1]
        if end - at >= BLOCK:
            sums = broadcast(0.0)
            while end - at >= BLOCK and below[end - 1] - below[end - BLOCK] < BLOCK:
                end -= BLOCK
                sums = fma(load(L, end), load(z, below[end]), sums)
            rest -= total(sums)
        while at < end:
            end -= 1
            rest -= L[end] * z[below[end]]
        z[k] = move[order[k]] = rest

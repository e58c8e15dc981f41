"""Wolfe iterations with no Python between them, for a solver that has a C function."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.jit import call_address, compiled, keep_alive, now
from argrad._runtime.pacing import PATIENCE_NS
from argrad.solvers.polytope.cone import Cones, to_edges
from argrad.solvers.polytope.corral import (
    INLINE_WORK,
    OPEN,
    Corrals,
    major_cycle,
    next_costs,
    span_face,
)

_NO_ROWS = np.zeros((0, 0))
_NO_FACE = (_NO_ROWS, np.zeros(0), np.zeros(0))


def iterate(corrals: Corrals, c_function: tuple[int, int], limit: int) -> int:
    """Returns the iterations taken: none if threads would pay, or if the solver needs Python."""
    solutions = corrals.solutions if isinstance(corrals, Cones) else _NO_ROWS
    own, face = corrals.arrays(), corrals.face or _NO_FACE
    return _iterate(*c_function, limit, corrals.scale, corrals.floor, solutions, own, face)


@compiled
def _iterate(
    function: int,
    context: int,
    limit: int,
    scale: float,
    floor: float,
    solutions: Floats,
    own: tuple[Any, ...],
    face: tuple[Floats, ...],
) -> int:
    _, w, direction, state, edges, Q = own[:6]
    deadline = now() + PATIENCE_NS
    for iteration in range(limit):
        rows, count, needed = np.empty(len(state), np.int64), 0, 0
        for row in range(len(state)):
            rows[count], needed = row, max(needed, edges[row] + 2)
            count += state[row] == OPEN
        is_long = count > 1 and count * w.shape[1] * needed >= INLINE_WORK
        if not count or is_long or needed > Q.shape[1] or now() > deadline:
            return iteration
        rows = rows[:count]
        costs = next_costs(direction, rows, scale, floor)
        vertices = np.empty(costs.shape)
        places = (np.int64(costs.ctypes.data), np.int64(vertices.ctypes.data))
        if not call_address(function, (context, costs.size, np.int64(8), *places)):
            return iteration
        keep_alive(costs)
        if len(solutions):
            to_edges(rows, vertices, solutions, direction, w, floor)
        if len(face[0]):
            span_face(rows, vertices, *own, *face)
        else:
            major_cycle(rows, vertices, *own)
    return limit

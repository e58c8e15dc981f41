"""The nearest costs for which a solution w is optimal, from the problem's linear solver alone.

By Moreau's decomposition they are the shortest q = p + sum of a_v (v - w), with all a_v >= 0. That
is Wolfe's method on the hull of 0 and the unit edges from w, once p is so short that the hull's far
side is out of reach.
"""

import math
from typing import Any

import numpy as np

from argrad._native import call_address, compiled, keep_alive
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.corral import OPEN, Corrals, improve_row
from argrad.solvers.products import array_dot

_SHORT = 1e-4
_NEGLIGIBLE = 1e-9 * _SHORT


class Cones(Corrals):
    """For a batch of unit vectors p. If `is_floored`, q may not be negative."""

    def __init__(self, p: Floats, solutions: Floats, is_floored: bool) -> None:
        super().__init__(_SHORT * p, np.zeros_like(p), False)
        self._solutions, self._is_floored = solutions, is_floored

    @property
    def nearest(self) -> Floats:
        return self.asked / _SHORT

    def question(self, rows: Integers) -> Floats:
        """Costs to solve. With the vertices that are best for them, call `answer`."""
        return _question(self.asked, rows, self._is_floored)

    def answer(self, rows: Integers, vertices: Floats) -> None:
        _to_edges(rows, vertices, self._solutions, self.asked, self._is_floored)
        self.improve(rows, vertices)

    def hurry(self, shortcut: tuple[int, int], turns: int) -> None:
        """Take turns in compiled code, for as long as the solver's `shortcut` serves them."""
        self._grow(min(turns, self.y.shape[1]) + 2)
        own: Any = (self.y, self.w, self.asked, self.state, self.edges, self._Q, self._near)
        own += (self._V, self._R, self._weights)
        _hurry(*shortcut, turns, self._solutions, self._is_floored, *own)


@compiled
def _question(asked: Floats, rows: Integers, is_floored: bool) -> Floats:
    costs = np.empty((len(rows), asked.shape[1]))
    for i in range(len(rows)):
        for j in range(asked.shape[1]):
            costs[i, j] = max(asked[rows[i], j], 0.0 if is_floored else -np.inf) / _SHORT
    return costs


@compiled
def _least_length(w: Floats) -> float:
    """A shorter edge is not stretched to a unit, as that would magnify the rounding of w."""
    is_whole = is_single = True
    for entry in w:
        is_whole &= entry == np.rint(entry)
        is_single &= entry == np.float32(entry)
    return 1e-9 if is_whole else math.sqrt(array_dot(w, w, len(w))) * (1.0 if is_single else 1e-2)


@compiled
def _to_edges(rows: Integers, vertices: Floats, w: Floats, asked: Floats, is_floored: bool) -> None:
    """In place. Where the floor is broken by more than the edge gains, its normal stands in."""
    n = w.shape[1]
    for i in range(len(rows)):
        edge, own, q = vertices[i], w[rows[i]], asked[rows[i]]
        for j in range(n):
            edge[j] -= own[j]
        length = max(math.sqrt(array_dot(edge, edge, n)), _least_length(own))
        for j in range(n):
            edge[j] /= length
        if is_floored and q.min() < min(array_dot(q, edge, n), -_NEGLIGIBLE):
            edge[:] = 0.0
            edge[q.argmin()] = 1.0


@compiled
def _hurry(
    function: int,
    context: int,
    turns: int,
    solutions: Floats,
    is_floored: bool,
    y: Floats,
    w: Floats,
    asked: Floats,
    state: Integers,
    edges: Integers,
    Q: Floats,
    near: float,
    V: Floats,
    R: Floats,
    weights: Floats,
) -> None:
    for _ in range(turns):
        rows = np.flatnonzero(state == OPEN)
        costs = _question(asked, rows, is_floored)
        vertices = np.empty_like(costs)
        places = (np.int64(costs.ctypes.data), np.int64(vertices.ctypes.data))
        served = len(rows) and call_address(function, (context, costs.size, np.int64(8), *places))
        keep_alive(costs)
        if not served:
            return
        _to_edges(rows, vertices, solutions, asked, is_floored)
        improve_row(rows, vertices, y, w, asked, state, edges, Q, near, V, R, weights)

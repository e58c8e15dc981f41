"""The nearest costs for which a solution w is optimal, from the problem's linear solver alone.

By Moreau's decomposition they are the shortest q = p + sum of a_v (v - w), with all a_v >= 0. That
is Wolfe's method on the hull of 0 and the unit edges from w, once p is so short that the hull's far
side is never met.
"""

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled
from argrad._runtime.products import array_dot
from argrad.solvers.polytope.corral import Corrals

_SHORT = 1e-4
_NEGLIGIBLE = 1e-9 * _SHORT


class Cones(Corrals):
    """For a batch of unit vectors p. The last `next_costs` are q, which a `floor` of 0 bounds."""

    def __init__(self, p: Floats, solutions: Floats, floor: float | None) -> None:
        super().__init__(_SHORT * p, np.zeros(p.shape), 1 / _SHORT, floor, False)
        self.solutions = solutions

    def add_vertices(self, rows: Integers, vertices: Floats) -> None:
        to_edges(rows, vertices, self.solutions, self.direction, self.w, self.floor)
        super().add_vertices(rows, vertices)


@compiled
def directions(x: Floats) -> tuple[Floats, Floats]:
    """Each row over its length, and that length. A row of zeros stays, with a length of 1."""
    units, lengths = np.empty(x.shape), np.empty((len(x), 1))
    for i in range(len(x)):
        unit, largest = units[i], 0.0  # x * x may overflow
        for j in range(len(unit)):
            largest = max(largest, abs(x[i, j]))
        largest = largest or 1.0
        for j in range(len(unit)):
            unit[j] = x[i, j] / largest
        rest = math.sqrt(max(array_dot(unit, unit, len(unit)), 1.0))
        for j in range(len(unit)):
            unit[j] /= rest
        lengths[i, 0] = largest * rest
    return units, lengths


@compiled
def _min_length(w: Floats) -> float:
    """A shorter edge is not stretched to a unit, as that would magnify the rounding of w."""
    is_integer = is_single = True
    for entry in w:
        is_integer &= entry == np.rint(entry)
        is_single &= entry == np.float32(entry)
    return 1e-9 if is_integer else math.sqrt(array_dot(w, w, len(w))) * (1.0 if is_single else 1e-2)


@compiled
def to_edges(
    rows: Integers, vertices: Floats, w: Floats, direction: Floats, point: Floats, floor: float
) -> None:
    """In place. Where the floor is violated by more than the edge gains, its normal stands in.

    An entry that no edge in the corral touches needs none: lifting it to the floor moves no other.
    """
    n = w.shape[1]
    for i in range(len(rows)):
        edge, own, q = vertices[i], w[rows[i]], direction[rows[i]]
        for j in range(n):
            edge[j] -= own[j]
        length = max(math.sqrt(array_dot(edge, edge, n)), _min_length(own))
        for j in range(n):
            edge[j] /= length
        if floor == 0:
            worst, least = -1, min(array_dot(q, edge, n), -_NEGLIGIBLE)
            for j in range(n):
                if q[j] < least and point[rows[i], j] != 0:
                    worst, least = j, q[j]
            if worst >= 0:
                edge[:] = 0.0
                edge[worst] = 1.0

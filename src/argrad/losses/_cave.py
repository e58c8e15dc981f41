"""Cone-aligned vector estimation."""

from dataclasses import dataclass

import numpy as np

from argrad.layers._by_solver import Turns
from argrad.losses._on_host import Batch, HostLoss
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.cone import Cones

_HURRIED_TURNS, _HURRIED_NUMBERS = 62, 2**22
_NOISE = 1e-7


@dataclass(frozen=True)
class CaVE(HostLoss):
    """The angle from p to the cone of costs for which w is optimal (Tang and Khalil, 2024).

    loss = 1 - cos(p, q) = 1 - |q| / |p|, where q is the projection of p onto that cone.

    The cone is that of the convex hull of the solutions. It needs `solutions`, and no costs.
    """

    _needs = "solutions"

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        largest = abs(batch.p).max(1, keepdims=True)  # p * p may overflow
        scaled = batch.p / np.where(largest > 0, largest, 1.0)
        length = np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1.0)
        unit = scaled / length
        q = _Projection(self, batch, unit).cones.nearest
        cosine = np.linalg.norm(q, axis=1, keepdims=True)
        # At a right angle or more, the loss is 1 and flat.
        slope = np.where(cosine > _NOISE, cosine * unit - q / np.maximum(cosine, _NOISE), 0.0)
        return np.maximum(1 - cosine[:, 0], 0), slope / length / np.where(largest > 0, largest, 1.0)


class _Projection(Turns):
    def __init__(self, loss: CaVE, batch: Batch, unit: Floats) -> None:
        problem, asked = loss.problem, batch.asked._replace(job="solve")
        self.cones = cones = Cones(unit, batch.w, problem.cost_floor is not None)
        super().__init__(problem, batch.data, asked, batch.answers, batch.forbidden, cones)
        shortcut = (
            None if batch.data or batch.forbidden is not None else problem.shortcut("solve\n")
        )
        if shortcut and unit.size * _HURRIED_TURNS <= _HURRIED_NUMBERS:
            cones.hurry(shortcut, _HURRIED_TURNS)
        self._finish(cones.answer)

    def _question(self, rows: Integers) -> Floats:
        return self.cones.question(rows)

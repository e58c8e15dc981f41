"""Cone-aligned vector estimation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argrad.errors import InputError, check_positive
from argrad.layers._by_solver import Turns
from argrad.losses._on_host import Batch, HostLoss
from argrad.problems import Problem
from argrad.problems._minimizer import Call
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.cone import Cones

_HURRIED_TURNS, _HURRIED_NUMBERS = 62, 2**22
_NOISE = 1e-7
_TOO_COARSE = (
    "solutions: {row} has fractions in half precision, which is too coarse to tell which "
    "constraints bind. Keep the solutions in float32 or float64."
)


@dataclass(frozen=True)
class CaVE(HostLoss):
    """The angle to the cone of costs for which w is optimal (Tang and Khalil, 2024).

    loss = 1 - cos(x, q) = 1 - |q| / |x|, where q is the projection of x onto that cone.

    x is p / |p|, moved by `margin` against the cone's axis 1 - 2 w if w is all 0 and 1, so that
    predictions must lie well inside. It needs `solutions`, and no costs.
    """

    margin: float = 0.2

    _needs = "solutions"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(margin=check_positive("margin", self.margin, or_zero=True))
        if self.margin >= 1:
            raise InputError(f"margin must be below 1, not {self.margin}.")

    def _prepare(self, operands: dict[str, Any], on_failure: str, data: dict[str, Any]) -> Call:
        call, dtype = (
            super()._prepare(operands, on_failure, data),
            getattr(operands["solutions"], "dtype", None),
        )
        if dtype is None or dtype.itemsize != 2:
            return call
        w = call.operands[-1]
        checked = call.backend.refuse(w, call.solve.total(w % 1) > 0, _TOO_COARSE)
        return call._replace(operands=(*call.operands[:-1], checked))

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        unit, length = _direction(batch.p)
        axis = (1 - 2 * batch.w) * (batch.w * batch.w == batch.w).all(1, keepdims=True)
        axis = axis if batch.forbidden is None else axis * ~batch.forbidden
        x, size = _direction(unit - self.margin * _direction(axis)[0])
        q = _Projection(self.problem, batch, x).cones.nearest
        cosine = np.sqrt(_dots(q, q))
        # At a right angle or more, the loss is 1 and flat.
        slope = (cosine * x - q / np.maximum(cosine, _NOISE)) * ((cosine > _NOISE) / size)
        return np.maximum(1 - cosine[:, 0], 0), (slope - unit * _dots(unit, slope)) / length


def _dots(x: Floats, y: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", x, y)[:, None])


def _direction(x: Floats) -> tuple[Floats, Floats]:
    """Each row over its length, and that length. A row of zeros stays, with a length of 1."""
    largest = abs(x).max(1, keepdims=True)  # x * x may overflow
    largest[largest == 0] = 1.0
    x = x / largest
    rest = np.sqrt(np.maximum(_dots(x, x), 1.0))
    return x / rest, largest * rest


class _Projection(Turns):
    def __init__(self, problem: Problem, batch: Batch, unit: Floats) -> None:
        asked, data, forbidden = batch.asked._replace(job="solve"), batch.data, batch.forbidden
        self.cones = cones = Cones(unit, batch.w, problem.cost_floor is not None)
        super().__init__(problem, data, asked, batch.answers, forbidden, cones)
        shortcut = None if data or forbidden is not None else problem.shortcut("solve\nraise")
        if shortcut and unit.size * _HURRIED_TURNS <= _HURRIED_NUMBERS:
            cones.hurry(shortcut, _HURRIED_TURNS)
        self._finish(cones.answer)

    def _question(self, rows: Integers) -> Floats:
        return self.cones.question(rows)

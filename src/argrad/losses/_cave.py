"""Cone-aligned vector estimation."""

from dataclasses import dataclass

import numpy as np

from argrad._runtime.answers import Floats
from argrad.layers.by_solver import Rows, WolfeDriver
from argrad.losses._on_host import Batch, HostLoss
from argrad.problems import Problem
from argrad.problems.call import Call
from argrad.problems.request import Data
from argrad.solvers.polytope.cone import Cones, directions
from argrad.solvers.polytope.flows import Mask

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

    Args:
        problem: Any `Problem` with no fixed term.
        margin: From 0 up to, but not, 1.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> loss = ag.losses.CaVE(ag.problems.TopK(2, 1), margin=0)
        >>> round(float(loss([0.0, 1], solutions=[1, 0])), 3)  # 45 degrees outside the cone
        0.293
    """

    margin: float = 0.2

    _needs = "solutions"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("margin", or_zero=True, below=1.0)
        self._refuse_fixed(
            "with one the costs that suit a solution form no cone",
            "Use FenchelYoung or ContrastiveMAP.",
        )

    def _prepare(self, operands: Data, on_failure: str, data: Data) -> Call:
        call = super()._prepare(operands, on_failure, data)
        dtype = getattr(operands.get("solutions"), "dtype", None)
        if dtype is None or dtype.itemsize != 2:
            return call
        w = call.operands[-1]
        checked = call.solve.refuse(w, call.solve.total(w % 1) > 0, _TOO_COARSE)
        return call._replace(operands=(*call.operands[:-1], checked))

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        unit, length = directions(batch.p)
        axis = (1 - 2 * batch.w) * (batch.w * batch.w == batch.w).all(1, keepdims=True)
        axis = axis if batch.forbidden is None else axis * ~batch.forbidden
        x, size = directions(unit - self.margin * directions(axis)[0])
        q = _Projection(self.problem, batch, x, unit).nearest
        cosine = np.sqrt(_dots(q, q))
        # At a right angle or more, the loss is 1 and flat.
        slope = (cosine * x - q / np.maximum(cosine, _NOISE)) * ((cosine > _NOISE) / size)
        return np.maximum(1 - cosine[:, 0], 0), (slope - unit * _dots(unit, slope)) / length


def _dots(x: Floats, y: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", x, y)[:, None])


class _Projection(WolfeDriver):
    def __init__(self, problem: Problem, batch: Batch, x: Floats, unit: Floats) -> None:
        super().__init__(problem, batch.data, batch.request, batch.answers, batch.forbidden)
        self._w, self._x, self._unit, self.nearest = batch.w, x, unit, np.empty(x.shape)
        if not (by_network := self._solve()).all():
            q = self._corrals.next_costs(np.arange(len(x)))
            np.copyto(self.nearest, q, where=~by_network[:, None])

    def _start_corrals(self) -> Cones:
        return Cones(self._x, self._w, self._problem.cost_floor)

    def _by_network(self, rows: Rows) -> Mask:
        x, p, best = self._x[rows], self._unit[rows], self.answers.solutions[rows]
        if self._forbidden is not None:
            x, p = np.where(self._forbidden[rows], np.inf, (x, p))
        self.nearest[rows], is_converged = self._network.nearest_costs(x, self._w[rows], p, best)
        return np.asarray(is_converged)

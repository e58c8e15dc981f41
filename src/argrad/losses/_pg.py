"""The perturbation gradient loss."""

import math
from dataclasses import dataclass
from typing import Literal

from argrad._bridge import Array, fused
from argrad.errors import InputError
from argrad.layers.automatic import spread, spread_and_slope
from argrad.losses._base import Loss
from argrad.problems.minimizer import Minimizer

# A short difference stalls from a random start. A long one backward loses the gain over least
# squares, since it compares decisions that are far from those which the model makes.
_STEP = 0.4
_STEPS_FORWARD = 5
_STEP_WITH_FIXED = 0.5


@dataclass(frozen=True)
class PG(Loss):
    """The decision's true cost, as a finite difference of the optimum V (Huang and Gupta, 2024).

        loss = (V(p) - V(p - step c)) / step,    gradient = (w(p) - w(p - step c)) / step

    for predicted costs p and true costs c. A variable that the true costs forbid stays so. With
    "auto", and s the spread within a row, it is this, whose gradient counts how h depends on p:

        loss = (V(p + 5 h c) - V(p - h c)) / (6 h),    h = 0.4 s(p) / s(c)

    Args:
        problem: What to solve. Predictions and costs have shape (..., *problem.shape).
        step: A number gives the published rule. With "auto", the units of neither p nor c matter.
            Beside a fixed term, "auto" is 0.5.
        two_sided: Whether the difference goes both ways, which for a number makes it central. By
            default it does if `step` is "auto".
        reduction: "mean", "sum" or "none", over all batch dimensions.

    Example:
        >>> loss = ag.losses.PG(ag.problems.TopK(3, 1))
        >>> float(loss([9.0, 1.0, 2.0], [7.0, 5.0, 6.0]))  # less the value of the first item
        -7.0
    """

    step: float | Literal["auto"] = "auto"
    two_sided: bool | None = None

    _wants_optimum = False

    def __post_init__(self) -> None:
        super().__post_init__()
        is_automatic = isinstance(self.step, str) and self.step == "auto"
        self._set(two_sided=is_automatic if self.two_sided is None else bool(self.two_sided))
        if self.problem._has_fixed and is_automatic:
            self._set(step=_STEP_WITH_FIXED)
        if self.problem._has_fixed and isinstance(self.step, float | int) and self.step >= 1:
            raise InputError(f"With a fixed term, step must be below 1, not {self.step}.")
        self._check_unless_auto("step", below=1.0 if self.problem._has_fixed else math.inf)

    @property
    def _is_curved(self) -> bool:
        return isinstance(self.step, str)

    def _automatic(self, solve: Minimizer, p: Array, c: Array) -> tuple[Array, Array]:
        lifted = solve.lift(p)
        (scale, slope), size = spread_and_slope(solve, lifted), spread(solve, c)
        move = c / size * (_STEP * scale)  # the step itself may overflow
        low = solve.lift(fused.subtract(lifted, move))
        ahead = _STEPS_FORWARD if self.two_sided else 0
        high = lifted + ahead * move if ahead else lifted
        v = solve.training(low)
        change = solve.change(low, v, high)
        quotient = change * (size / ((1 + ahead) * _STEP * scale))
        gap = solve.dot(lifted, quotient)
        values = solve.dot(c, v + change * (ahead / (1 + ahead))) + gap
        return values, solve.through_lift(quotient - solve.expand(gap, slope) * slope, p)

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        p = fused.forbid(p, c)
        if isinstance(self.step, str):
            return self._automatic(solve, p, c)
        lifted, move = solve.lift(p), self.step * c
        width = 2 * self.step if self.two_sided else self.step
        low = solve.lift(fused.subtract(lifted, move))
        high = solve.lift(lifted + move if self.two_sided else lifted)
        if self.problem._has_fixed:  # its weight of 1 moves too, which the solver needs undone
            below, above = 1 - self.step, 1 - self.step + width
            low, high = solve.lift(low / below), solve.lift(high / above)
            v, u = solve(low), solve(high)
            change = u - v
            values = above * solve.objective(high, u) - below * solve.objective(low, v)
        else:
            v = solve.training(low)
            change = solve.change(low, v, high)
            values = solve.dot(high, change) + solve.dot(fused.subtract(high, low), v)
        return values / width, solve.through_lift(change / width, p)

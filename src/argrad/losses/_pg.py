"""The perturbation gradient loss."""

from dataclasses import dataclass

from argrad._bridge import Array, fused
from argrad.errors import InputError, check_positive
from argrad.losses._base import Loss
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class PG(Loss):
    """The decision's true cost, as a finite difference of the optimum V (Huang and Gupta, 2024).

    loss = (V(p) - V(p - step c)) / step,    gradient = (w(p) - w(p - step c)) / step

    If `two_sided`, the difference is central. A variable that the true costs forbid stays so.
    """

    step: float = 0.1
    two_sided: bool = False

    _wants_optimum = False
    _is_curved = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(step=check_positive("step", self.step), two_sided=bool(self.two_sided))
        if self.problem._has_fixed and self.step >= 1:
            raise InputError(f"With a fixed term, step must be below 1, not {self.step}.")

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        lifted, move = solve.lift(p), self.step * c
        width = 2 * self.step if self.two_sided else self.step
        low = solve.lift(fused.subtract(lifted, move))
        high = solve.lift(lifted + move if self.two_sided else fused.forbid(lifted, c))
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

"""What all losses share: frameworks, dtypes, the sense, optimal solutions and the reduction."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from argrad._bridge import RULE_BUILDERS, Array, evaluate
from argrad.errors import InputError, check_choice
from argrad.layers.method import Method, rebuild
from argrad.problems import Problem
from argrad.problems.call import Call, prepare
from argrad.problems.labels import check_for
from argrad.problems.minimizer import Minimizer

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@dataclass(frozen=True)
class Loss(Method):
    """Scores predicted costs against true costs, or against the solutions that are best for them.

    `reduction` is over all batch dimensions.
    """

    reduction: Reduction = field(default="mean", kw_only=True)

    _needs: ClassVar[str] = "costs"  # or "solutions"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("reduction", self.reduction, ("mean", "sum", "none"))

    def __call__(
        self,
        pred: Any,
        costs: Any = None,
        solutions: Any = None,
        *,
        rng: Any = None,
        on_failure: str = "raise",
        **data: Any,
    ) -> Array:
        """The loss, with a gradient for `pred` alone. Pass the `solutions` of `costs` if known.

        A loss that learns from solutions needs those, and no costs. `rng` draws any noise.
        """
        call, objective, arrays = self._start(pred, costs, solutions, rng, on_failure, data)
        value = call.backend.with_gradient(objective, arrays[0], arrays[1:])
        return call.backend.cast(value, call.dtype)

    def value_and_grad(
        self,
        pred: Any,
        costs: Any = None,
        solutions: Any = None,
        *,
        rng: Any = None,
        on_failure: str = "raise",
        **data: Any,
    ) -> tuple[Array, Array]:
        """The loss and its gradient for `pred` (with reduction="none", that of each row).

        This form needs no automatic differentiation, so it serves NumPy arrays.
        """
        call, objective, arrays = self._start(pred, costs, solutions, rng, on_failure, data)
        value, gradient = evaluate(objective, *arrays)
        return call.backend.cast(value, call.dtype), call.gradient(gradient, pred)

    def _start(
        self, pred: Any, costs: Any, solutions: Any, rng: Any, on_failure: str, data: dict[str, Any]
    ) -> tuple[Call, "_Objective", tuple[Array, ...]]:
        operands = {"pred": pred}
        if costs is not None:
            operands["costs"] = costs
        if solutions is not None:
            operands["solutions"] = solutions
        if self._needs not in operands:
            # Taking a lone second argument for either would turn a slip into a wrong answer.
            raise InputError(
                f"{self.__name__} learns from {self._needs}, and got none. Call it as "
                f"loss(pred, {self._needs}=...) or loss(pred, costs, solutions)."
            )
        call = self._prepare(operands, on_failure, data)
        noise = self._noise(call.operands, rng)
        check = "" if solutions is None else check_for(solutions)
        layout = (self.reduction, costs is not None, check, len(noise))
        objective = _Objective(self, call.solve.with_data(()), *layout)
        return call, objective, call.operands + noise + call.solve.data

    def _prepare(self, operands: dict[str, Any], on_failure: str, data: dict[str, Any]) -> Call:
        return prepare(self.problem, operands, on_failure, data)

    def _noise(self, operands: tuple[Array, ...], rng: Any) -> tuple[Array, ...]:
        """Draws for the predictions, which are the first of the operands."""
        return ()

    @property
    def _wants_optimum(self) -> bool:
        """Whether to solve the costs if no solutions are given."""
        return True

    @property
    def _is_curved(self) -> bool:
        """False for a loss that is linear piece by piece. Else a second derivative raises."""
        return True

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        """For each instance: predicted costs p, and true costs c that w minimises."""
        raise NotImplementedError


class _Objective:
    def __init__(self, loss: Loss, solve: Minimizer, *layout: Any) -> None:
        self.loss, self.solve, self.layout = loss, solve, layout
        self.is_curved = loss._is_curved

    def __call__(self, x: Array, *constants: Array) -> tuple[Array, Array]:
        reduction, has_costs, check, draws = self.layout
        labels = has_costs + bool(check)
        solve = self.solve.with_data(constants[labels + draws :])
        c = solve.signed(constants[0]) if has_costs else None
        if check:
            w = solve.problem._checked(solve, constants[labels - 1], check)
        else:
            w = solve(c) if self.loss._wants_optimum else None
        noise = constants[labels : labels + draws]
        values, gradient = self.loss._value_and_grad(solve, solve.signed(x), c, w, *noise)
        gradient = solve.signed(gradient)
        if solve.on_failure == "nan":
            failed = values[(..., *[None] * (x.ndim - values.ndim))]
            gradient = solve.unless_failed(solve.unless_failed(gradient, failed), gradient)
        if reduction == "none":
            return values, gradient
        if reduction == "sum":
            return values.sum(), gradient
        count = max(math.prod(values.shape), 1)  # the mean over no rows is 0
        return values.sum() / count, gradient / count

    def recipe(self) -> tuple[str, Problem, tuple[Any, ...]]:
        solve = self.solve
        values = (solve.on_failure, solve.data_ranks, *self.layout, *self.loss._recipe())
        return "loss", solve.problem, values


def _rebuild_objective(problem: Problem, on_failure: str, data_ranks: str, *rest: Any) -> Any:
    solve = Minimizer(problem, on_failure, data_ranks)
    return _Objective(rebuild(problem, *rest[4:]), solve, *rest[:4])


RULE_BUILDERS["loss"] = _rebuild_objective

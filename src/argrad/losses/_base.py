"""What all losses share: frameworks, dtypes, the sense, optimal solutions and the reduction."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from argrad._arrays import Array, evaluate
from argrad.errors import check_choice
from argrad.problems import Problem
from argrad.problems._base import check_problem
from argrad.problems._minimizer import Minimizer, prepare_labelled


@dataclass(frozen=True)
class Loss:
    """Scores predicted costs against true ones. `reduction` is over all batch dimensions."""

    problem: Problem
    reduction: Literal["mean", "sum", "none"] = "mean"

    def __post_init__(self) -> None:
        check_problem(self.problem)
        check_choice("reduction", self.reduction, ("mean", "sum", "none"))

    def __call__(
        self,
        pred: Any,
        costs: Any,
        solutions: Any = None,
        *,
        on_failure: str = "raise",
        **data: Any,
    ) -> Array:
        """The loss, with a gradient for `pred` alone. `solutions`, those of `costs`, save a solve."""
        call = prepare_labelled(self.problem, pred, costs, solutions, on_failure, data)
        rows = _Rows(self, call.solve.with_data(()), solutions is not None)
        constants = (*call.operands[1:], *call.solve.data)
        values = call.backend.with_gradient(rows, call.operands[0], constants)
        return call.backend.cast(self._reduce(values), call.dtype)

    def value_and_grad(
        self,
        pred: Any,
        costs: Any,
        solutions: Any = None,
        *,
        on_failure: str = "raise",
        **data: Any,
    ) -> tuple[Array, Array]:
        """The loss and its gradient for `pred` (with reduction="none", that of each row).

        This form needs no automatic differentiation, so it serves NumPy arrays.
        """
        call = prepare_labelled(self.problem, pred, costs, solutions, on_failure, data)
        rows = _Rows(self, call.solve.with_data(()), solutions is not None)
        values, gradient = evaluate(rows, *call.operands, *call.solve.data)
        if self.reduction == "mean":
            gradient = gradient / _count(values)
        cast = call.backend.cast
        return cast(self._reduce(values), call.dtype), cast(gradient, call.dtype)

    def _reduce(self, values: Array) -> Array:
        if self.reduction == "none":
            return values
        return values.sum() if self.reduction == "sum" else values.sum() / _count(values)

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array
    ) -> tuple[Array, Array]:
        """For each instance: predicted costs p, and true costs c that w minimises."""
        raise NotImplementedError


def _count(values: Array) -> int:
    return max(math.prod(values.shape), 1)  # the mean over no rows is 0


class _Rows:
    def __init__(self, loss: Loss, solve: Minimizer, has_solutions: bool) -> None:
        self.loss = loss
        self.solve = solve
        self.has_solutions = has_solutions

    def __call__(self, pred: Array, costs: Array, *rest: Array) -> tuple[Array, Array]:
        solve, c, w = self.solve.labels(costs, rest, self.has_solutions)
        value, gradient = self.loss._value_and_grad(solve, solve.signed(pred), c, w)
        return value, solve.unless_failed(solve.signed(gradient), gradient)

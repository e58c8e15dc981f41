"""What all losses share: frameworks, dtypes, the sense, optimal solutions and the reduction."""

import math
from dataclasses import dataclass
from functools import partial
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

    @property
    def __name__(self) -> str:
        return type(self).__qualname__  # torch.vmap asks, and its fallback breaks a compiled graph

    def __call__(
        self,
        pred: Any,
        costs: Any,
        solutions: Any = None,
        *,
        on_failure: str = "raise",
        **data: Any,
    ) -> Array:
        """The loss, with a gradient for `pred` alone. Pass the `solutions` of `costs` if known."""
        backend, dtype, (x, *labels), solve = prepare_labelled(
            self.problem, pred, costs, solutions, on_failure, data
        )
        function = partial(self._of_batch, solve.with_data(()), solutions is not None)
        return backend.cast(backend.with_gradient(function, x, (*labels, *solve.data)), dtype)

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
        backend, dtype, arrays, solve = prepare_labelled(
            self.problem, pred, costs, solutions, on_failure, data
        )
        function = partial(self._of_batch, solve, solutions is not None)
        value, gradient = evaluate(function, *arrays, *solve.data)
        return backend.cast(value, dtype), backend.cast(gradient, dtype)

    def _of_batch(
        self, solve: Minimizer, has_solutions: bool, pred: Array, costs: Array, *rest: Array
    ) -> tuple[Array, Array]:
        solve, c, w = solve.labels(costs, rest, has_solutions)
        values, gradient = self._value_and_grad(solve, solve.signed(pred), c, w)
        gradient = solve.unless_failed(solve.signed(gradient), gradient)
        if self.reduction == "none":
            return values, gradient
        if self.reduction == "sum":
            return values.sum(), gradient
        count = max(math.prod(values.shape), 1)  # the mean over no rows is 0
        return values.sum() / count, gradient / count

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array
    ) -> tuple[Array, Array]:
        """For each instance: predicted costs p, and true costs c that w minimises."""
        raise NotImplementedError

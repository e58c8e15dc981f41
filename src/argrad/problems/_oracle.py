"""A user's own solver."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._arrays import Array, namespace
from argrad.errors import InfeasibleError, InputError, TimeLimitError, UnboundedError
from argrad.problems._base import Problem, check_shape, frozen_copy
from argrad.problems._minimizer import Minimizer
from argrad.solvers.answers import Answer, Answers, Floats, Status, are_valid

_STATUS_OF = {
    InfeasibleError: Status.INFEASIBLE,
    UnboundedError: Status.UNBOUNDED,
    TimeLimitError: Status.TIME_LIMIT,
}


class Oracle(Problem):
    """Any function `solve_one(costs, **data)` that returns the best solution for one instance.

    It gets its own float64 NumPy array of `shape`, and returns an array of that shape, or None if
    there is no solution. It is called for one row at a time. Give a `cost_floor` (for "min" only)
    if it cannot take costs below that. Data: any keyword, as a number or as an array that starts
    with the batch dimensions.
    """

    solve_one: Callable[..., Any]

    def __init__(
        self,
        solve_one: Callable[..., Any],
        shape: int | tuple[int, ...],
        sense: str = "min",
        cost_floor: float | None = None,
    ) -> None:
        if not callable(solve_one):
            raise InputError(f"solve_one must be a function of the costs, not {solve_one!r}.")
        if cost_floor is not None and not (sense == "min" and np.isfinite(cost_floor)):
            raise InputError(f'cost_floor={cost_floor} must be finite, and needs sense="min".')
        self._define(
            *((solve_one, shape, sense, cost_floor), check_shape(shape), sense),
            solve_one=solve_one,
            cost_floor=None if cost_floor is None else float(cost_floor),
        )

    def _minimize(self, costs: Floats, data: dict[str, Any]) -> Answers:
        answers = Answers(costs)
        for row, own in enumerate(costs):
            answers.record(row, self._ask(own, {name: x[row].copy() for name, x in data.items()}))
        return answers

    def _ask(self, costs: Floats, data: dict[str, Any]) -> Answer:
        if not are_valid(costs):
            return Answer(Status.INVALID_COSTS)
        costs = costs.astype(np.float64).reshape(self.shape)
        try:
            result = self.solve_one(costs if self.sense == "min" else -costs, **data)
            if result is None:
                return Answer(Status.INFEASIBLE)
            solution = frozen_copy(result)
            if solution.shape != self.shape:
                raise InputError(f"solve_one returned shape {solution.shape}, not {self.shape}")
            if not np.isfinite(solution).all():
                raise InputError("solve_one returned a solution that is not finite")
        except Exception as error:  # the user's code: any error fails this row alone
            return Answer(_STATUS_OF.get(type(error), Status.FAILED), cause=error)  # type: ignore[arg-type]
        return Answer(Status.OPTIMAL, solution.ravel())

    def _may_be_solutions(self, w: Array, solve: Minimizer) -> Array:
        return namespace(w).isfinite(solve.total(w))

    def _data_shape(
        self, name: str, shape: tuple[int, ...], batch: tuple[int, ...]
    ) -> tuple[int, ...]:
        if shape and shape[: len(batch)] != batch:
            raise InputError(
                f"{name} has shape {shape}, but must be a number or start with the batch "
                f"dimensions {batch}. Bind an array shared by all rows with functools.partial."
            )
        return shape[len(batch) :]

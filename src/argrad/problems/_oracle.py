"""A user's own solver."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._bridge.shapes import joint_batch
from argrad._runtime.answers import Answer, Answers, Floats, Integers, Status, are_valid
from argrad.errors import InfeasibleError, InputError, SolverError, TimeLimitError, UnboundedError
from argrad.problems.base import Problem, check_shape, frozen_copy
from argrad.problems.failures import origin, unanswered, will_raise
from argrad.problems.request import Request

_STATUS_OF: dict[type, Status] = {
    InfeasibleError: Status.INFEASIBLE,
    UnboundedError: Status.UNBOUNDED,
    TimeLimitError: Status.TIME_LIMIT,
}


class Oracle(Problem):
    """Any function `solve_one(costs, **data)` that returns the best solution for one instance.

    Per-instance data is any keyword: a number, or an array that starts with the batch dimensions.

    Args:
        solve_one: Gets its own float64 NumPy array of `shape`. Returns an array of that shape, or
            None if the instance is infeasible.
        shape: Of one instance's costs and solution.
        sense: "min" or "max".
        cost_floor: The lowest cost that `solve_one` can take, for "min" only.
        batched: If true, `solve_one` gets and returns (rows, *shape), with a row of NaN or None for
            an infeasible instance.
        version: Names the solver's behaviour: change it whenever the answers may change. Without
            it, a checkpoint is not used.
        fixed: If the objective is costs'w + fixed(w), that function, which losses and metrics then
            count. It gets a solution, or several if `batched`, and the data that it names.

    Example:
        >>> best = ag.problems.Oracle(lambda scores: scores == scores.max(), 3, sense="max")
        >>> best.solve([[0.3, 0.1, 0.2], [0.1, 0.5, 0.4]]).tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """

    solve_one: Callable[..., Any]
    batched: bool
    version: str | None
    fixed: Callable[..., Any] | None
    _integers = True  # any integral value that it returns may be meant as an integer
    _has_known_bounds = _is_plain_data = _is_exact = False

    def __init__(
        self,
        solve_one: Callable[..., Any],
        shape: int | tuple[int, ...],
        sense: str = "min",
        cost_floor: float | None = None,
        batched: bool = False,
        version: str | None = None,
        fixed: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(solve_one):
            raise InputError(f"solve_one must be a function of the costs, not {solve_one!r}.")
        if callable(cost_floor) or not (fixed is None or callable(fixed)):
            raise InputError("Pass the fixed term as a function of the solution, by name: fixed=.")
        if cost_floor is not None and not (sense == "min" and np.isfinite(cost_floor)):
            raise InputError(f'cost_floor={cost_floor} must be finite, and needs sense="min".')
        if not isinstance(version, str | None):
            raise InputError(f'version must be text, such as "2", not {version!r}.')
        self._define(
            (solve_one, shape, sense, cost_floor, batched, version, fixed),
            *(check_shape(shape), sense),
            solve_one=solve_one,
            cost_floor=None if cost_floor is None else float(cost_floor),
            batched=bool(batched),
            version=version,
            fixed=fixed,
            _has_fixed=fixed is not None,
        )

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        answers = unanswered(costs)
        if self.batched:
            valid = (costs > -np.inf).all(axis=1)
            for row in np.flatnonzero(~valid).tolist():
                answers.record(row, Answer(Status.INVALID_COSTS))
            if valid.any():
                self._solve_batch(np.flatnonzero(valid), costs, data, asked, answers)
            return answers
        for row in range(len(costs)):
            answers.record(row, answer := self._solve_row(row, costs, data))
            if answer.status != Status.OPTIMAL and will_raise(asked, answers, row):
                break
        return answers

    def _call(self, rows: int | Integers, costs: Floats, data: dict[str, Any]) -> Any:
        own = costs[rows].astype(np.float64)
        own = own.reshape(own.shape[:-1] + self.shape)
        own_data = {name: x[rows].copy() for name, x in data.items()}
        return self.solve_one(own if self.sense == "min" else -own, **own_data)

    def _solve_row(self, row: int, costs: Floats, data: dict[str, Any]) -> Answer:
        if not are_valid(costs[row]):
            return Answer(Status.INVALID_COSTS)
        try:
            result = self._call(row, costs, data)
        except Exception as error:  # the user's code: any error fails this row alone
            return _crashed(error)
        return self._read(result)

    def _read(self, result: object) -> Answer:
        """What the function gave for one row."""
        if result is None:
            return Answer(Status.INFEASIBLE)
        try:
            solution = _shaped(result, self.shape)
        except Exception as error:
            return _crashed(error)
        if np.isfinite(solution).all():
            return Answer(Status.OPTIMAL, solution.ravel())
        if self.batched and np.isnan(solution).all():
            return Answer(Status.INFEASIBLE)
        return _crashed(InputError("solve_one returned a solution that is not finite"))

    def _solve_batch(
        self, rows: Integers, costs: Floats, data: dict[str, Any], asked: Request, answers: Answers
    ) -> bool:
        """Returns whether the call crashed. Bisecting the batch then finds the rows at fault."""
        try:
            results = self._call(rows, costs, data)
            if not (isinstance(results, list | tuple) and len(results) == len(rows)):
                results = _shaped(results, (len(rows), *self.shape))
        except Exception as error:
            crash = error
        else:
            if isinstance(results, np.ndarray) and np.isfinite(results).all():
                answers.solutions[rows] = results.reshape(len(rows), -1)
                answers.status[rows] = Status.OPTIMAL
            else:
                for row, result in zip(rows.tolist(), results, strict=True):
                    answers.record(row, self._read(result))
            return False
        if len(rows) == 1:
            answers.record(rows.item(), _crashed(crash))
            return True
        found = False
        for half in np.array_split(rows, 2):
            found |= self._solve_batch(half, costs, data, asked, answers)
            if found and will_raise(asked, answers, half).any():
                break
        if not found:
            raise SolverError(
                f"A batch of {len(rows)} rows could not be solved ({type(crash).__name__}: "
                f"{crash}). No row is at fault, since each half can be: try smaller batches."
                + origin(crash)
            ) from crash
        return True

    def _fixed_part(self, w: Floats, data: dict[str, Any]) -> Floats:
        """NaN for a row that has failed."""
        fixed: Any = self.fixed
        values, rows = np.full(len(w), np.nan), np.flatnonzero(np.isfinite(w).all(1))
        points, names = w.astype(np.float64).reshape(-1, *self.shape), _taken_by(fixed, data)
        for own in [rows] if self.batched and len(rows) else rows:
            try:
                found = frozen_copy(fixed(points[own], **{k: data[k][own].copy() for k in names}))
            except Exception as error:
                raise SolverError(
                    f"fixed failed ({type(error).__name__}: {error}).{origin(error)}"
                ) from error
            if found.size != own.size or not np.isfinite(found).all():
                raise InputError(
                    f"fixed must return a finite number for each solution, but gave {found} for "
                    f"{points[own]}."
                )
            values[own] = found.reshape(own.shape)
        return values if self.sense == "min" else -values

    def _data_shape(
        self, name: str, shape: tuple[int, ...], batch: tuple[int, ...]
    ) -> tuple[int, ...]:
        lead = shape[: len(batch)]
        if shape and (len(lead) < len(batch) or joint_batch(lead, batch) is None):
            raise InputError(
                f"{name} has shape {shape}, but must be a number or start with the batch "
                f"dimensions {batch}. Bind an array shared by all rows with functools.partial."
            )
        return shape[len(batch) :]


def _taken_by(function: Callable[..., Any], data: dict[str, Any]) -> list[str]:
    try:
        named = inspect.signature(function).parameters if data else {}
    except ValueError:  # a built-in function
        return []
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    return [name for name in data if takes_all or name in named]


def _shaped(result: object, shape: tuple[int, ...]) -> Floats:
    if result is None:
        raise InputError(f"solve_one returned None, not shape {shape}")
    array: Floats = frozen_copy(result)
    if array.shape != shape:
        raise InputError(f"solve_one returned shape {array.shape}, not {shape}")
    return array


def _crashed(error: Exception) -> Answer:
    return Answer(_STATUS_OF.get(type(error), Status.FAILED), cause=error)

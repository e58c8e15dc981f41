"""Turns the status of a row into an error that names the row, the cause and the remedy."""

import traceback
from collections.abc import Callable

import numpy as np

from argrad import errors
from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.problems.request import Data, Request
from argrad.problems.solvable import Solvable

_ERRORS = {
    Status.FAILED: errors.SolverError,
    Status.INFEASIBLE: errors.InfeasibleError,
    Status.UNBOUNDED: errors.UnboundedError,
    Status.TIME_LIMIT: errors.TimeLimitError,
    Status.INVALID_COSTS: errors.InputError,
    Status.INVALID_DATA: errors.InputError,
}
_SOLVED = (Status.OPTIMAL, Status.WITHIN_GAP)


def will_raise(
    request: Request, answers: Answers, rows: int | slice | Integers = slice(None)
) -> Array:
    """Which of these rows have failed in a way that the caller has not asked to see."""
    status = answers.status[rows]
    if request.purpose == "info" or request.on_failure == "nan":
        return np.zeros_like(status, bool)
    failed = ~np.isin(status, _SOLVED)
    if request.on_failure == "incumbent":
        failed &= np.isnan(answers.solutions[rows, 0])
    if request.purpose == "perturbed":
        failed &= ~np.isin(status, (Status.INVALID_COSTS, Status.INFEASIBLE))
    return failed


def settle_failures(
    problem: Solvable,
    request: Request,
    batch: tuple[int, ...],
    costs: Floats,
    data: Data,
    answers: Answers,
) -> None:
    """Raise for the first row whose failure the caller has not asked to see."""

    def explain(status: Status, row: int) -> str:
        if status == Status.INVALID_COSTS:
            return _invalid_cost(problem, costs[row])
        own = {name: array[row] for name, array in (data | {"costs": costs}).items()}
        return problem._explain(status, own)

    settle(request, batch, answers, explain)


def settle(
    request: Request,
    batch: tuple[int, ...],
    answers: Answers,
    explain: Callable[[Status, int], str],
) -> None:
    """`explain` finishes the sentence "row 3 ..." where the cause lies in the row's own numbers."""
    if request.on_failure == "nan":
        answers.solutions[~np.isin(answers.status, _SOLVED)] = np.nan
    failed = will_raise(request, answers)
    if not failed.any():
        return
    row = int(failed.argmax())
    index = errors.index_at(row, batch)
    status, cause = Status(answers.status[row]), answers.causes.get(row)
    remedy = errors.NAN_REMEDY
    if status == Status.FAILED:
        why = (
            "the solver ran out of memory" if cause is None else f"{type(cause).__name__}: {cause}"
        )
        reason, remedy = f"could not be solved ({why}).", remedy + origin(cause)
    elif status == Status.TIME_LIMIT:
        reason = "reached the time limit before a proof of optimality. Raise time_limit."
        if not np.isnan(answers.solutions[row, 0]):
            remedy = 'Or pass on_failure="incumbent" to get the best solution found.'
    else:
        reason = explain(status, row)
    raise _ERRORS[status](f"{errors.row_name(index)} {reason} {remedy}", index) from cause


def origin(cause: Exception | None) -> str:
    """The traceback of a crash, to end a message with: under jax.jit only the text survives."""
    if cause is None or isinstance(cause, errors.ArgradError):
        return ""
    text = "".join(traceback.format_exception(cause)).rstrip()
    return f"\n{text}" if "Traceback" in text else ""


def unanswered(costs: Floats) -> Answers:
    """Answers to fill in. A row that is never reached, after one that will raise, is FAILED."""
    answers = Answers(costs)
    answers.solutions[:], answers.status[:] = np.nan, Status.FAILED
    return answers


def _invalid_cost(problem: Solvable, costs: Floats) -> str:
    place = int(np.argmin(costs > -np.inf))
    position = list(errors.index_at(place, problem.shape))
    forbidding, meaningless = ("+inf", "-inf") if problem.sense == "min" else ("-inf", "+inf")
    is_nan = np.isnan(costs[place])
    hint = " In a loss, mark the true costs that were observed with mask=." if is_nan else ""
    return (
        f"has a cost of {'NaN' if is_nan else meaningless} at {position}: "
        f"costs must be finite, or {forbidding} to forbid a variable.{hint}"
    )

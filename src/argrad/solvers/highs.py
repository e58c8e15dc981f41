"""Mixed-integer linear programs on HiGHS, with no gap and every answer checked.

HiGHS's tolerances are absolute, so rows and costs are rescaled by powers of two. Each instance
starts from nothing, so its answer does not depend on the instances before it.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad.solvers.answers import Answer, Answers, Floats, Status
from argrad.solvers.threads import for_each

_TOLERANCE = 1e-9  # on rows and the objective, relative to the size of their terms
_COST_EXPONENT = 19  # the largest cost is scaled to just under 2**19
_HEADROOM = 100.0  # huge costs are first clipped to this many times those in play
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "mip_heuristic_run_feasibility_jump": False,  # its fixed effort dwarfs a small solve
    "small_matrix_value": 1e-12,
}
# HiGHS's own tolerances are quicker and steadier; the tightest serve when a check fails.
_TOLERANCES = (
    {"mip_feasibility_tolerance": 1e-6, "primal_feasibility_tolerance": 1e-7},
    {"mip_feasibility_tolerance": 1e-10, "primal_feasibility_tolerance": 1e-10},
)
_ENDINGS = {
    highspy.HighsModelStatus.kOptimal: Status.OPTIMAL,
    highspy.HighsModelStatus.kInfeasible: Status.INFEASIBLE,
    highspy.HighsModelStatus.kUnbounded: Status.UNBOUNDED,
    highspy.HighsModelStatus.kUnboundedOrInfeasible: Status.UNBOUNDED,
    highspy.HighsModelStatus.kTimeLimit: Status.TIME_LIMIT,
    highspy.HighsModelStatus.kSolutionLimit: Status.TIME_LIMIT,  # the limit on nodes
}

_handles = threading.local()


@dataclass(frozen=True, eq=False)
class Model:
    """row_lower <= matrix @ x <= row_upper, lower <= x <= upper, x[integer] whole."""

    matrix: Any
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: NDArray[np.bool_]

    @classmethod
    def scaled(cls, matrix: Any, row_lower: Floats, row_upper: Floats, *columns: Any) -> "Model":
        """Shift each row by as little as puts 1 between its smallest and largest entry."""
        matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        lengths = np.diff(matrix.indptr)
        starts, sizes = matrix.indptr[:-1][lengths > 0], np.abs(matrix.data)
        nearest = np.ones(len(lengths))
        nearest[lengths > 0] = np.clip(
            1.0, np.minimum.reduceat(sizes, starts), np.maximum.reduceat(sizes, starts)
        )
        factor = np.exp2(-np.floor(np.log2(nearest)))
        matrix.data *= np.repeat(factor, lengths)
        return cls(matrix, row_lower * factor, row_upper * factor, *columns)

    @cached_property
    def _magnitudes(self) -> Any:
        return abs(self.matrix)

    def admits(self, points: Floats, tolerance: float = _TOLERANCE) -> NDArray[np.bool_]:
        """Which rows of `points` are feasible, to within the relative tolerance."""
        activity = (self.matrix @ points.T).T
        slack = tolerance * np.maximum((self._magnitudes @ np.abs(points).T).T, 1.0)
        rows = (activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)
        slack = tolerance * np.maximum(np.abs(points), 1.0)
        columns = (points >= self.lower - slack) & (points <= self.upper + slack)
        columns &= ~self.integer | (np.abs(points - np.round(points)) <= slack)
        return np.asarray(rows.all(axis=-1) & columns.all(axis=-1))


def solve_each(solve: Callable[[int], Answer], rows: Any, answers: Answers) -> None:
    """Record `solve(row)` for each row.

    HiGHS fixes its number of workers per thread at first use, and those do not survive a fork. So
    it runs on the pool's threads only, and the caller's own use of HiGHS is left alone.
    """
    for_each(lambda row: answers.record(row, solve(row)), rows, here=False)


class Limits(NamedTuple):
    """When to stop, with the status TIME_LIMIT. The deadline is by `time.monotonic`."""

    deadline: float = np.inf
    nodes: int | None = None


def minimize(model: Model, costs: Floats, limits: Limits) -> Answer:
    """One instance. A variable that costs +inf is held at zero."""
    costs = costs.astype(np.float64)
    if (forbidden := costs == np.inf).any():
        lower = np.where(forbidden, np.maximum(model.lower, 0.0), model.lower)
        upper = np.where(forbidden, np.minimum(model.upper, 0.0), model.upper)
        model, costs[forbidden] = replace(model, lower=lower, upper=upper), 0.0
    answer = _checked(model, costs, limits)
    if answer.status == Status.UNBOUNDED:  # HiGHS may say so of a model that has no solution
        feasibility = _checked(model, np.zeros_like(costs), limits).status
        return answer if feasibility == Status.OPTIMAL else Answer(feasibility)
    return _refine(model, costs, answer, limits) if answer.status == Status.OPTIMAL else answer


def _refine(model: Model, costs: Floats, answer: Answer, limits: Limits) -> Answer:
    """Solve again while huge costs, on variables that rest where those want them, hide the others.

    An optimum for clipped costs that leaves those variables at rest is optimal for the true costs.
    """
    rest = np.where(costs > 0, model.lower, model.upper)
    largest, headroom = np.abs(costs).max(), _HEADROOM
    while True:
        ceiling = headroom * np.abs(costs[answer.solution != rest]).max(initial=0.0)
        if not 0 < ceiling < largest / _HEADROOM:
            return answer
        again = _checked(model, np.clip(costs, -ceiling, ceiling), limits)
        if again.status == Status.TIME_LIMIT:
            return answer._replace(status=Status.TIME_LIMIT, gap=np.inf)
        if again.solution is not None and (again.solution == rest)[np.abs(costs) > ceiling].all():
            answer, largest, headroom = again, ceiling, _HEADROOM
        else:
            headroom *= _HEADROOM


def _checked(model: Model, costs: Floats, limits: Limits) -> Answer:
    costs = np.ldexp(costs, _COST_EXPONENT - np.frexp(np.abs(costs).max())[1])
    for tolerances in _TOLERANCES:
        highs = _run(model, costs, limits, tolerances)
        if highs is None:
            complaint = "HiGHS refuses the model; rescale any row whose entries span 1e15 or more"
            break
        status, info = _ENDINGS.get(highs.getModelStatus(), Status.FAILED), highs.getInfo()
        if status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return Answer(status)
        if status == Status.FAILED:
            complaint = f"HiGHS ended with {highs.modelStatusToString(highs.getModelStatus())!r}"
            continue
        raw = np.array(highs.getSolution().col_value)
        x = np.clip(np.where(model.integer, np.round(raw), raw), model.lower, model.upper) + 0.0
        feasible = info.primal_solution_status > 0 and model.admits(x)
        if status == Status.TIME_LIMIT:
            bound = info.mip_dual_bound if model.integer.any() else -np.inf
            gap = max(costs @ x - bound, 0.0) / abs(costs @ x) if costs @ x else np.inf
            return Answer(status, x, gap) if feasible else Answer(status)
        # Nearly whole numbers can promise more than their rounding gives, and so prune the optimum.
        if feasible and costs @ (x - raw) <= _TOLERANCE * (np.abs(costs) @ np.abs(x) + 2**10):
            return Answer(status, x)
        complaint = "the answer of HiGHS fails the check; rescale the model's largest numbers"
    return Answer(Status.FAILED, cause=ArithmeticError(complaint))


def _handle(timed: bool) -> Any:
    # HiGHS adds up the time of all runs of one object, so a timed run gets its own.
    if timed or getattr(_handles, "pid", None) != os.getpid():
        _handles.pid, _handles.highs = os.getpid(), highspy.Highs()
        for option, value in _OPTIONS.items():
            _handles.highs.setOptionValue(option, value)
    return _handles.highs


def _run(model: Model, costs: Floats, limits: Limits, tolerances: dict[str, float]) -> Any:
    highs = _handle(timed=limits.deadline < np.inf)
    for option, value in tolerances.items():
        highs.setOptionValue(option, value)
    highs.setOptionValue("time_limit", max(limits.deadline - time.monotonic(), 0.0))
    highs.setOptionValue("mip_max_nodes", limits.nodes or highspy.kHighsIInf)
    matrix = model.matrix
    passed = highs.passModel(
        *(len(costs), matrix.shape[0], matrix.nnz),
        *(highspy.MatrixFormat.kRowwise, highspy.ObjSense.kMinimize, 0.0),
        *(costs, model.lower, model.upper, model.row_lower, model.row_upper),
        *(matrix.indptr, matrix.indices, matrix.data, model.integer.astype(np.int32)),
    )
    if passed == highspy.HighsStatus.kError:
        return None
    highs.run()
    return highs

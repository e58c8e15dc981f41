"""Checks that the `solutions` given to a loss, a metric or a pool meet the constraints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._bridge import Array, Output, backend_of, namespace
from argrad._runtime.answers import INTEGRALITY, Floats, Status
from argrad.errors import InputError, index_at, row_name
from argrad.problems.failures import settle_failures
from argrad.problems.precision import FLOAT32_INTEGERS, looks_half

if TYPE_CHECKING:
    from argrad.problems.base import Problem
    from argrad.problems.minimizer import Minimizer, Request

CHECKS = CHECK, ROUGH_CHECK = "check", "check half precision"
# Relative errors: of three formats, and of another solver that made a label.
_FLOAT64, _FLOAT32, _HALF, _SOLVER = 2.0**-50, 2.0**-22, 1e-2, 1e-5
_LEAST_HALF = 2.0**-24  # float16's step near 0
_NO_SOLUTION = (
    "solutions: {row} is not a solution of this problem, since it breaks a constraint. Were costs "
    "passed in its place, or other per-instance data? Pass problem.solve(costs, **data), or leave "
    "the argument out."
)


def check_for(solutions: Any) -> str:
    """The job that checks labels of this dtype."""
    return ROUGH_CHECK if hasattr(solutions, "dtype") and solutions.dtype.itemsize == 2 else CHECK


def checked(solve: Minimizer, w: Array, job: str) -> Array:
    """w, or an error. With on_failure="nan", a row of NaN passes."""
    problem = solve.problem
    if problem._may_be_solutions is None:
        is_plain = type(w) is np.ndarray and not solve.data and problem._checker is not None
        if is_plain and (rounded := problem._checker.solve_if_quick(w)) is not None:
            return rounded
        return solve.ask(job, w, (Output(problem.shape),))[0]
    faults = ~problem._may_be_solutions(w, solve)
    if solve.on_failure == "nan":
        faults = faults & ~namespace(w).isnan(solve.total(w))
    return backend_of(w).refuse(w, faults, _NO_SOLUTION)


def check_on_host(problem: Problem, asked: Request, arrays: tuple[Array, ...]) -> Array:
    x = arrays[0]
    batch, given, data = problem._flatten(asked, arrays)
    is_rough = asked.job == ROUGH_CHECK
    if problem._checker is None and not is_rough:  # a kernel's labels have no fractions
        is_rough = bool(looks_half(given.ravel(), 1))
    w = problem._admitted(given, data, is_rough)
    faults = np.isnan(w[:, 0])
    if asked.on_failure == "nan":
        faults &= ~np.isnan(given).any(1)
    if data and faults.any():  # the data may be what is at fault
        costs = np.zeros(w.shape)
        answers = problem._minimize(costs, data)
        settle_failures(problem, asked, batch, costs, data, answers)
        faults &= answers.status != Status.INVALID_DATA
        faults &= answers.status != Status.INFEASIBLE
    if faults.any():
        index = index_at(faults.argmax(), batch)
        raise InputError(_NO_SOLUTION.format(row=row_name(index)), index)
    return w.astype(x.dtype, copy=False).reshape(x.shape)


class LinearCheck:
    """For a MILP. Only what may have been rounded gives way, so a big M excuses nothing."""

    def __init__(self, matrix: Any, integers: Any, units: Floats) -> None:
        self.matrix, self.integers, self.units = matrix, integers, np.minimum(units, 1.0)
        self.sizes, self.errors = abs(matrix), abs(matrix)
        self.errors.data *= np.where(self.errors.data % 1 == 0, _FLOAT64, _FLOAT32)
        self.floor = 1e-9 * np.minimum(self.sizes.sum(axis=1), 1.0)

    def admitted(self, w: Floats, bounds: list[Floats], is_rough: bool, is_coarse: bool) -> Floats:
        """As `Problem._admitted`. `is_coarse` is whether the bounds came in less than float64."""
        w = np.where(np.isfinite(w), w, np.nan).astype(np.float64, copy=False)
        x = np.where(self.integers, np.rint(w), w)
        size, activity = abs(x), self.matrix @ x.T
        slack, leeway = self.errors @ size.T, np.array(1e-9)
        if not self.integers.all():
            error = _HALF * size + _LEAST_HALF if is_rough else _SOLVER * size
            error = np.where(self.integers, 0.0, error + _SOLVER * self.units)
            slack, leeway = slack + self.sizes @ error.T, np.where(self.integers, leeway, error)
        activity, slack = activity.T, slack.T + self.floor
        row_lower, row_upper, lower, upper = bounds
        rows = activity + slack >= -_eased(-row_lower, is_coarse)
        rows &= activity - slack <= _eased(row_upper, is_coarse)
        columns = (x + leeway >= lower) & (x - leeway <= upper) & (abs(w - x) <= INTEGRALITY)
        return np.where((rows.all(1) & columns.all(1))[:, None], x, np.nan)


def _eased(upper: Floats, is_coarse: bool) -> Floats:
    """Higher by what float32 may have taken from it."""
    is_rounded = (upper != np.rint(upper)) | (is_coarse & (abs(upper) >= FLOAT32_INTEGERS))
    return np.where(is_rounded, upper * (1 + np.copysign(_FLOAT32, upper)), upper)

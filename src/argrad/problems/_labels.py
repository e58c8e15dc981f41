"""Checks that the `solutions` given to a loss, a metric or a pool meet the constraints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._arrays import Array, Output, backend_of, namespace
from argrad.errors import InputError, index_at, row_name
from argrad.problems._failures import settle_failures
from argrad.solvers.answers import Status

if TYPE_CHECKING:
    from argrad.problems._base import Problem
    from argrad.problems._minimizer import Minimizer, Request

CHECKS = CHECK, ROUGH_CHECK = "check", "check half precision"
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
    w = problem._admitted(given, data, asked.job == ROUGH_CHECK)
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

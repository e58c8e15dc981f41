"""Checks that the `solutions` given to a loss, a metric or a pool meet the constraints."""

from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays
from argrad._runtime.answers import INTEGRALITY, Floats, Status
from argrad.errors import InputError, index_at, row_name
from argrad.problems.failures import settle_failures
from argrad.problems.host_calls import ProblemCall
from argrad.problems.precision import FLOAT32_INTEGERS, looks_half
from argrad.problems.request import EVERY_ROW

# Relative errors: of three formats, and of another solver that made a label.
_FLOAT64, _FLOAT32, _HALF, _SOLVER = 2.0**-50, 2.0**-22, 1e-2, 1e-5
_MIN_HALF = 2.0**-24  # float16's step near 0
_NO_SOLUTION = (
    "solutions: {row} is not a solution of this problem, since it breaks a constraint. Were costs "
    "passed in its place, or other per-instance data? Pass problem.solve(costs, **data), or leave "
    "the argument out."
)


@dataclass(frozen=True)
class CheckLabels(ProblemCall):
    """The labels with their integers rounded, or an error. `is_half` if they came in 16 bits."""

    is_half: bool

    def __call__(self, *arrays: Array) -> Arrays:
        problem, x = self.problem, arrays[0]
        batch, given, data = self.flatten(arrays)
        if checker := problem._checker:
            answers = checker.solve(given, problem._kernel_data(data, len(given)) if data else None)
            if answers.all_optimal:
                return (answers.solutions.reshape(x.shape),)
        w = answers.solutions if checker else problem._admitted(given, data, self.is_half)
        faults = np.isnan(w[:, 0])
        if self.request.on_failure == "nan":
            faults &= ~np.isnan(given).any(1)
        if data and problem._data_names and faults.any():  # the data may be what is at fault
            costs = np.zeros(w.shape)
            answers = problem._serve(costs, data, EVERY_ROW)
            settle_failures(problem, self.request, batch, costs, data, answers)
            faults &= ~np.isin(answers.status, (Status.INVALID_DATA, Status.INFEASIBLE))
        if faults.any():
            index = index_at(faults.argmax(), batch)
            raise InputError(_NO_SOLUTION.format(row=row_name(index)), index)
        return (w.astype(x.dtype, copy=False).reshape(x.shape),)

    def c_function(self) -> tuple[int, int] | None:
        checker = None if self.request.data_ranks else self.problem._checker
        return checker.c_function() if checker else None


class LinearCheck:
    """For a MILP. Only what may have been rounded gives way, so a big M excuses nothing."""

    def __init__(self, matrix: Array, integers: Array, units: Floats) -> None:
        self.matrix, self.integers, self.units = matrix, integers, np.minimum(units, 1.0)
        self.sizes, self.errors = abs(matrix), abs(matrix)
        self.errors.data *= np.where(self.errors.data % 1 == 0, _FLOAT64, _FLOAT32)
        self.floor = 1e-9 * np.minimum(self.sizes.sum(axis=1), 1.0)

    def admitted(self, w: Floats, bounds: list[Floats], is_half: bool, is_coarse: bool) -> Floats:
        """As `Problem._admitted`. `is_coarse` is whether the bounds came in less than float64."""
        given, w = w, np.where(np.isfinite(w), w, np.nan).astype(np.float64, copy=False)
        x = np.where(self.integers, np.rint(w), w)
        size, activity = abs(x), self.matrix @ x.T
        slack, leeway = self.errors @ size.T, np.array(1e-9)
        if not self.integers.all():
            is_half = is_half or looks_half(given)
            error = _HALF * size + _MIN_HALF if is_half else _SOLVER * size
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

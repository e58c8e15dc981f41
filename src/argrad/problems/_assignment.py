"""Matching rows to columns."""

from typing import Any

from argrad.errors import InputError
from argrad.problems._base import Problem, check_shape
from argrad.solvers.answers import Status
from argrad.solvers.assignment import assignment
from argrad.solvers.batch import Kernel


class Assignment(Problem):
    """Match rows to columns at the least cost, leaving none of the shorter side unmatched.

    `shape` is (rows, columns), or n for a square. A cost of +inf forbids a pair.
    """

    _suits_gpu = True

    def __init__(self, shape: int | tuple[int, int]) -> None:
        sides = check_shape(shape)
        if len(sides) > 2:
            raise InputError(f"The shape of an assignment is (rows, columns), not {shape}.")
        rows, columns = check_shape((sides[0], sides[-1]))
        size, longer = rows * columns, max(rows, columns)
        kernel = Kernel(
            assignment,
            size,
            table=[[rows, columns]],
            reals=5 * longer + size * (rows > columns),
            integers=4 * longer,
        )
        self._define(((rows, columns),), (rows, columns), "min", _kernel=kernel)

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        return "is infeasible: every full matching uses a pair of infinite cost."

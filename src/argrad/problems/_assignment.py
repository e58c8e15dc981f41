"""Matching rows to columns."""

from functools import cached_property

from argrad._runtime.answers import Status
from argrad._runtime.batch import Kernel
from argrad.problems.base import Problem, check_sides
from argrad.problems.on_gpu import OnGpu
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_matching
from argrad.solvers.graph.matching import matching_kernel


class Assignment(Problem):
    """Match rows to columns at the least cost, leaving none of the shorter side unmatched.

    Costs and solutions are (..., rows, columns). A cost of +inf forbids a pair.

    Args:
        shape: (rows, columns), or n for a square.

    Example:
        >>> ag.problems.Assignment(2).solve([[3.0, 1], [1, 3]])
        array([[0., 1.],
               [1., 0.]])
    """

    _on_gpu = OnGpu()

    def __init__(self, shape: int | tuple[int, int]) -> None:
        rows, columns = check_sides(shape, "an assignment")
        kernel = matching_kernel("exact", rows, columns)
        self._define(((rows, columns),), (rows, columns), "min", _kernel=kernel)

    @cached_property
    def _checker(self) -> Kernel:
        return Kernel(is_matching, self._size, table=[self.shape], reals=self.shape[1])

    def _explain(self, status: Status, data: Data) -> str:
        return "is infeasible: every full matching uses a pair of infinite cost."

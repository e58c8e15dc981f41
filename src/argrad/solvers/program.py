"""The feasible set of a mixed-integer linear program, and what counts as lying in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad.solvers.answers import Floats

TOLERANCE = 1e-9  # on rows and the objective, relative to the size of their terms
SAMPLE_SEED = 0x5EED_C057  # for sample costs: a model made with seed 0 would share their numbers


def limits(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """With infinity for a number so large that solvers and file formats take it for no limit."""
    return np.where(lower <= -1e20, -np.inf, lower), np.where(upper >= 1e20, np.inf, upper)


@dataclass(frozen=True, eq=False)
class Program:
    """row_lower <= matrix @ x <= row_upper, lower <= x <= upper, x[integer] whole."""

    matrix: Any
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: NDArray[np.bool_]
    row_factor: Any = 1.0  # by which `scaled` has multiplied the rows

    @classmethod
    def scaled(
        cls,
        matrix: Any,
        row_lower: Floats,
        row_upper: Floats,
        lower: Floats,
        upper: Floats,
        integer: Any,
    ) -> "Program":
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
        given = cls(matrix, row_lower, row_upper, lower, upper, integer, factor)
        return given.within(row_lower, row_upper, lower, upper)

    def within(
        self, row_lower: Floats, row_upper: Floats, lower: Floats, upper: Floats
    ) -> "Program":
        """With these bounds, in the user's units. They may have a row for each instance."""
        lower = np.where(self.integer, np.ceil(lower - TOLERANCE), lower)
        upper = np.where(self.integer, np.floor(upper + TOLERANCE), upper)
        sides = [side * self.row_factor for side in limits(row_lower, row_upper)]
        return Program(
            self.matrix, sides[0], sides[1], *limits(lower, upper), self.integer, self.row_factor
        )

    def instance(self, row: int) -> "Program":
        sides = self.row_lower[row], self.row_upper[row]
        return Program(self.matrix, *sides, self.lower[row], self.upper[row], self.integer)

    @cached_property
    def row_of_entry(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.row_lower)), np.diff(self.matrix.indptr))

    @cached_property
    def _magnitudes(self) -> Any:
        return abs(self.matrix)

    def admits(self, points: Floats, tolerance: float = TOLERANCE) -> NDArray[np.bool_]:
        """Which rows of `points` are feasible, to within the relative tolerance."""
        activity = (self.matrix @ points.T).T
        slack = tolerance * np.maximum((self._magnitudes @ np.abs(points).T).T, 1.0)
        rows = (activity >= self.row_lower - slack) & (activity <= self.row_upper + slack)
        slack = tolerance * np.maximum(np.abs(points), 1.0)
        columns = (points >= self.lower - slack) & (points <= self.upper + slack)
        columns &= ~self.integer | (np.abs(points - np.round(points)) <= slack)
        return np.asarray(rows.all(axis=-1) & columns.all(axis=-1))

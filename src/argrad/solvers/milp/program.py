"""The feasible set of a mixed-integer linear program, and what counts as lying in it.

An integer row, which has only integer variables and exact entries, holds exactly. Any other row may
be violated by what its data lost to rounding, and by a tolerance on its continuous variables. An
integer variable adds no tolerance, so a big M excuses nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Floats
from argrad.solvers.milp import NO_LIMIT, scaling

TOLERANCE = 1e-9
SAMPLE_SEED = 0x5EED_C057  # for sample costs: a model made with seed 0 would share their numbers
_ROUNDING = 2.0**-50
Numbers = TypeVar("Numbers", float, Floats)  # compiled code passes scalars


def limits(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """With infinity in place of NO_LIMIT."""
    return np.where(lower <= -NO_LIMIT, -np.inf, lower), np.where(upper >= NO_LIMIT, np.inf, upper)


def variable_tolerance(size: Numbers, integer: Any, unit: Numbers) -> Numbers:
    """The feasibility tolerance of a variable of this size."""
    continuous = TOLERANCE * (np.minimum(size + unit, 1e3) + size / 100)
    return integer * _ROUNDING * size + (1 - integer) * continuous  # type: ignore[no-any-return]


def row_tolerance(terms: Numbers, floor: Numbers, exact_below: Numbers) -> Numbers:
    """The feasibility tolerance of a row, if `terms` is |row| @ the variables' tolerances.

    An integer row whose sum may have been rounded must hold with room to spare.
    """
    is_rounded = (exact_below > 0) * (terms >= exact_below * _ROUNDING)
    return (exact_below == 0) * (terms + floor) - is_rounded * 1024 * terms  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Constraints:
    """row_lower <= matrix @ x <= row_upper, lower <= x <= upper, x[integer] integral."""

    matrix: sparse.csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: NDArray[np.bool_]

    def joined(self, entries: Floats, rows: slice) -> "Constraints":
        """Some instances along one diagonal. `entries` has a row for each, and the bounds may."""
        (m, n), matrix, (total, width) = self.matrix.shape, self.matrix, entries.shape
        blocks = np.arange(len(entries[rows]))[:, None]
        starts = np.append(0, matrix.indptr[1:] + width * blocks)
        parts = entries[rows].ravel(), (matrix.indices + n * blocks).ravel(), starts
        own: list[Any] = [self.row_lower, self.row_upper, self.lower, self.upper, self.integer]
        own = [np.broadcast_to(x, (total, x.shape[-1]))[rows].ravel() for x in own]
        whole = sparse.csr_array(parts, (m * len(blocks), n * len(blocks)))
        return Constraints(whole, *own)


@dataclass(frozen=True, eq=False)
class Program(Constraints):
    """With scaled rows, and what the tolerances need."""

    row_factor: Floats  # by which `scaled` has multiplied the rows
    spacing: Floats  # these two are the rows' `scaling.lattice`
    exact_below: Floats
    floor: Floats  # the tolerance of a row of integer variables whose entries are decimals
    units: Floats  # the `scaling.column_units`

    @classmethod
    def scaled(cls, given: Constraints) -> "Program":
        """From the user's numbers."""
        matrix, integer = sparse.csr_array(given.matrix, dtype=np.float64, copy=True), given.integer
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        sides = np.array(limits(given.row_lower, given.row_upper))
        bounds = np.array(limits(given.lower, given.upper))
        units = scaling.column_units(matrix, sides, bounds, integer)
        factor = scaling.row_factors(matrix.data, matrix)
        spacing, exact_below = (x * factor for x in scaling.lattice(matrix, integer))
        matrix.data *= np.repeat(factor, np.diff(matrix.indptr))
        smallest = scaling.by_row(np.minimum, abs(matrix.data) * integer[matrix.indices], matrix, 0)
        floor = TOLERANCE * np.minimum(smallest, factor)
        program = cls(matrix, *sides, *bounds, integer, factor, spacing, exact_below, floor, units)  # type: ignore[call-arg]
        return program.within(*sides, *bounds)

    def within(
        self, row_lower: Floats, row_upper: Floats, lower: Floats, upper: Floats
    ) -> "Program":
        """With these bounds, in the user's units. They may have a row for each instance.

        If a pair of them then crosses, there is no solution.
        """
        row_lower, row_upper = _uncrossed(*limits(row_lower, row_upper), self.spacing > 0)
        lower, upper = _uncrossed(*limits(lower, upper), self.integer)
        return replace(
            self,
            row_lower=0.0 - self._upper_sides(-row_lower),
            row_upper=self._upper_sides(row_upper),
            lower=np.where(self.integer, np.ceil(lower - TOLERANCE), lower),
            upper=np.where(self.integer, np.floor(upper + TOLERANCE), upper),
        )

    def _upper_sides(self, sides: Floats) -> Floats:
        """Scaled, and for an integer row rounded down to an activity that it can have."""
        scaled = sides * self.row_factor
        on_lattice = abs(scaled) < self.exact_below / 2
        if not on_lattice.any():
            return scaled
        finite, spacing = np.where(on_lattice, scaled, 0.0), np.where(on_lattice, self.spacing, 1.0)
        give = np.where(sides == np.floor(sides), 0.0, self.floor + _ROUNDING * abs(finite))
        return np.where(on_lattice, (finite + give) // spacing * spacing, scaled)

    def instance(self, row: int) -> "Program":
        names = ("row_lower", "row_upper", "lower", "upper")
        return replace(self, **{name: getattr(self, name)[row] for name in names})

    def without(self, forbidden: NDArray[np.bool_]) -> "Program":
        """With these variables held at zero."""
        lower = np.where(forbidden, np.maximum(self.lower, 0.0), self.lower)
        upper = np.where(forbidden, np.minimum(self.upper, 0.0), self.upper)
        return replace(self, lower=lower, upper=upper)

    def with_integers_at(self, x: Floats) -> "Program":
        """The linear program that is left."""
        lower, upper = (np.where(self.integer, x, bound) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper, integer=np.zeros_like(self.integer))

    @cached_property
    def coefficient_range(self) -> float:
        """The widest ratio of the numbers in a row. Its side counts for less, as it is a sum."""
        matrix = self.matrix
        entries = abs(matrix.data) * self.units[matrix.indices]
        smallest, largest = (
            scaling.by_row(f, entries, matrix, 1) for f in (np.minimum, np.maximum)
        )
        sides = np.nan_to_num(np.abs([self.row_lower, self.row_upper]), posinf=0.0).max(axis=0)
        return float((np.maximum(largest, sides / 100) / smallest).max(initial=1.0))

    def is_crossed(self) -> bool:
        return bool((self.lower > self.upper).any() or (self.row_lower > self.row_upper).any())

    def row_tolerances(self, x: Floats) -> Floats:
        """Of each row, at a point."""
        magnitude = min((abs(x) / self.units)[~self.integer].max(initial=0.0), 1.0)
        each = variable_tolerance(abs(x), self.integer, magnitude * np.minimum(self.units, 1.0))
        return np.asarray(row_tolerance(abs(self.matrix) @ each, self.floor, self.exact_below))

    def contains(self, x: Floats) -> bool:
        """Whether an answer is feasible."""
        activity = self.matrix @ x
        excess = np.maximum(self.row_lower - activity, activity - self.row_upper)
        in_bounds = (self.lower <= x) & (x <= self.upper) & (~self.integer | (x == np.floor(x)))
        return bool(in_bounds.all() and (excess <= self.row_tolerances(x)).all())


def _uncrossed(
    lower: Floats, upper: Floats, is_integral: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Bounds that cross by rounding alone, as 0.1 + 0.2 and 0.3 do, meet."""
    if (lower > upper).any():
        near = ~is_integral & (lower <= upper + 1e-13 * abs(upper) + 1e-15)
        lower = np.where(near, np.minimum(lower, upper), lower)
    return lower, upper

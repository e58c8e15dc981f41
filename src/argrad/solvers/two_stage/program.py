"""A two-stage program, which always minimises.

    costs'(x, y)    over    row_lower <= [A 0] (x) <= row_upper,    lower <= (x, y) <= upper
                                         [T W] (y)

x is decided now, and y, the recourse, once the outcome is known. An outcome may set any cost, the
bounds of y, and the sides and entries of [T W]. It never sets a bound of x, or a number of A.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Answers, Floats, Integers

Field = TypeVar("Field")


class Fields(NamedTuple, Generic[Field]):
    """One thing for each kind of number in a program."""

    costs: Field
    lower: Field
    upper: Field
    row_lower: Field
    row_upper: Field
    entries: Field  # of the matrix, in the order of its `data`


Numbers = Fields[Floats]  # each of shape (..., size), or (size,) if a batch shares it


class Placement(NamedTuple):
    """Where a vector v goes in one field: field[at] = factor * v[of] + shift. No `at` repeats."""

    at: Integers
    of: Integers
    shift: Floats
    factor: float = 1.0


Placements = Fields[Placement]


def placed(numbers: Numbers, placements: Placements, values: Floats) -> Numbers:
    """With `values` in their places. A field that gets none keeps its shape."""

    def one(field: Floats, place: Placement) -> Floats:
        if not len(place.at):
            return field
        full = np.empty(np.broadcast_shapes(field.shape, (*values.shape[:-1], 1)))
        full[...] = field
        full[..., place.at] = place.factor * values[..., place.of] + place.shift
        return full

    return Fields(*map(one, numbers, placements))


def of_rows(numbers: Numbers, rows: int | Integers) -> Numbers:
    """Those of one instance, or of some, in a flat batch."""
    return Fields(*[x[rows] if x.ndim > 1 else x for x in numbers])


@dataclass(frozen=True, eq=False)
class TwoStageProgram:
    """`numbers` are the model's own. Where an outcome goes, they are mere placeholders."""

    matrix: sparse.csr_array  # sorted, with an explicit zero for an uncertain entry that has none
    numbers: Numbers
    integer: NDArray[np.bool_]
    first_columns: int  # the size of x
    first_rows: int  # the rows of A
    uncertain: Placements  # of an outcome
    cvar: float = 0.0  # the level: the objective is the mean of the worst 1 - cvar. 0 is the mean
    time_limit: float | None = None  # for each instance
    gap: float = 0.0

    @property
    def A(self) -> sparse.csr_array:
        return self.matrix[: self.first_rows, : self.first_columns]

    @property
    def T(self) -> sparse.csr_array:
        return self.matrix[self.first_rows :, : self.first_columns]

    @property
    def W(self) -> sparse.csr_array:
        return self.matrix[self.first_rows :, self.first_columns :]

    def with_entries(self, entries: Floats) -> sparse.csr_array:
        matrix = self.matrix
        return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


class Recourse(NamedTuple):
    """For a flat batch: the answers (x, y), and if asked for, the duals of all rows.

    A dual is the derivative of the least cost in the side that binds. Those of A's rows are 0.
    """

    answers: Answers
    duals: Floats | None = None

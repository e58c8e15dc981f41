"""The sizes of the numbers in a linear program: scale factors, and the lattice of an integer row.

Every factor is a power of two, so scaling rounds nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Floats

_PASSES = 8
_SHORT = 2**32  # a number with no more digits than this is exact, and not a rounded decimal


def rows_of_entries(matrix: sparse.csr_array) -> NDArray[np.int64]:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def by_row(
    reduction: np.ufunc, values: NDArray[Any], matrix: sparse.csr_array, empty: float
) -> NDArray[Any]:
    """Reduce a value for each entry to one for each row."""
    filled = np.diff(matrix.indptr) > 0
    result = np.full(len(filled), empty, values.dtype)
    result[filled] = reduction.reduceat(values, matrix.indptr[:-1][filled])
    return result


def row_factors(entries: Floats, matrix: sparse.csr_array) -> Floats:
    """The smallest shift of each row that puts 1 between its smallest and its largest entry."""
    smallest, largest = (by_row(f, abs(entries), matrix, 1) for f in (np.minimum, np.maximum))
    return np.asarray(np.ldexp(1.0, 1 - np.frexp(np.clip(1.0, smallest, largest))[1]))


def column_units(
    matrix: sparse.csr_array, sides: Floats, bounds: Floats, integer: NDArray[np.bool_]
) -> Floats:
    """A likely size for each variable, by geometric scaling; 1 for an integer variable."""
    (m, n), i, j = matrix.shape, rows_of_entries(matrix), matrix.indices
    if integer.all():
        return np.ones(n)
    sides = np.where(np.isfinite(sides), abs(sides), 0.0).max(axis=0)
    sided = np.flatnonzero(sides)  # the right-hand sides count as a column that stays as it is
    logs = np.log2(np.concatenate([abs(matrix.data), sides[sided]]))
    rows, columns = np.concatenate([i, sided]), np.concatenate([j, np.full(len(sided), n)])
    free, column = np.append(~integer, False), np.zeros(n + 1)
    for _ in range(_PASSES):
        row = -np.bincount(rows, logs + column[columns], m) / np.bincount(rows, minlength=m).clip(1)
        total = np.bincount(columns, logs + row[rows], n + 1)
        column = np.where(free, -total / np.bincount(columns, minlength=n + 1).clip(1), 0.0)
    largest = abs(bounds).max(axis=0)
    ceiling = np.log2(np.where(integer | (largest == 0), np.inf, 16 * largest))
    return np.exp2(np.round(np.minimum(column[:n], ceiling)))


def lattice(matrix: sparse.csr_array, integer: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """For each row, the step between its activities, and the size below which its sums are exact.

    Both are 0 unless the row has only integer variables, with integer or short entries (float32's).
    """
    fraction, exponent = np.frexp(abs(matrix.data))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    last = digits & -digits
    odd, last_place = digits // last, np.ldexp(last.astype(float), exponent - 53)
    is_exact = integer[matrix.indices] & ((last_place >= 1) | (odd < _SHORT))
    finest = by_row(np.minimum, last_place * is_exact, matrix, 0)
    return finest * by_row(np.gcd, odd, matrix, 0), finest.clip(max=2.0**900) * 2.0**53

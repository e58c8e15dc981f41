"""Presolve: simpler rows for the same feasible set (Savelsbergh 1994).

The costs are not known yet, so no feasible point may be lost: what is not computed exactly is
rounded outward. Variables keep their indices.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Floats
from argrad.solvers.milp.program import TOLERANCE, Constraints, Program
from argrad.solvers.milp.scaling import rows_of_entries

_PASSES = 8
_MAX_IMPLIED = 1e7  # a larger bound does more harm to the numbers than it does good
_EPSILON = 2.0**-53


def presolve(program: Program) -> Program:
    """Tighten bounds and coefficients, and drop the rows that are then redundant."""
    if not program.matrix.nnz or program.is_crossed():
        return program
    matrix, factor = program.matrix.copy(), program.row_factor
    matrix.data /= factor[rows_of_entries(matrix)]
    sides = program.row_lower / factor, program.row_upper / factor
    # In the user's units, where integers show.
    model = Constraints(matrix, *sides, program.lower, program.upper, program.integer)
    for _ in range(_PASSES):
        before, model = model, _tighten_bounds(model)
        if np.array_equal((before.lower, before.upper), (model.lower, model.upper)):
            break
    return Program.scaled(_tighten_coefficients(_drop_redundant_sides(model)))


def _extreme_ends(model: Constraints) -> tuple[Floats, Floats]:
    """For each entry, the bound that minimises its row's activity, and that which maximises it."""
    is_positive, j = model.matrix.data > 0, model.matrix.indices
    lower, upper = model.lower[j], model.upper[j]
    return np.where(is_positive, lower, upper), np.where(is_positive, upper, lower)


def _sums(model: Constraints, ends: Floats, sides: Floats) -> tuple[NDArray[Any], ...]:
    """For each row: its activity at the ends, the size of that and the side, and their rounding."""
    a, i, m = model.matrix.data, rows_of_entries(model.matrix), len(sides)
    size = np.bincount(i, abs(a * ends), m) + abs(sides)
    is_fraction = (ends != 0) & ((a != np.floor(a)) | (ends != np.floor(ends)))
    is_exact = (np.bincount(i, is_fraction, m) == 0) & (sides == np.floor(sides)) & (size < 2**53)
    error = np.where(is_exact, 0.0, (np.diff(model.matrix.indptr) + 4) * _EPSILON * size)
    return np.bincount(i, a * ends, m), size, error


def _tighten_bounds(model: Constraints) -> Constraints:
    a, j, i = model.matrix.data, model.matrix.indices, rows_of_entries(model.matrix)
    implied = np.stack([-model.lower, model.upper])  # both as upper bounds
    singleton, is_integer = (np.diff(model.matrix.indptr) == 1)[i], model.integer[j]
    with np.errstate(invalid="ignore", over="ignore"):
        width = np.nan_to_num(model.upper - model.lower, posinf=0.0)[j]
        sides = model.row_upper, model.row_lower
        for sign, side, ends in zip((1, -1), sides, _extreme_ends(model), strict=True):
            unbounded = np.isinf(ends)
            ends = np.where(unbounded | singleton, 0.0, ends)
            total, size, error = (x[i] for x in _sums(model, ends, side))
            room, end = sign * (side[i] - (total - a * ends)), (sign * a > 0).astype(int)
            # A row that is not exact has a tolerance, and no integer value may be lost to it.
            is_rounded = (error > 0) | (a != np.floor(a))
            steps = (room + is_rounded * TOLERANCE * (size + abs(a))) // abs(a)
            error = np.where(singleton, 0.0, error / abs(a))
            bound = np.where(is_integer, steps, room / abs(a) + error)
            worthwhile = (error < 1e-12 * abs(bound)) | (error == 0)
            worthwhile &= (bound < implied[end, j] - width / 20) & model.integer.any()
            known = (np.bincount(i, unbounded)[i] == unbounded) & (abs(bound) < _MAX_IMPLIED)
            taken = (singleton & (abs(bound) < 2**52)) | (known & (is_integer | worthwhile))
            np.minimum.at(implied, (end[taken], j[taken]), bound[taken])
    lower, upper = -implied[0] + 0.0, implied[1] + 0.0
    # Bounds that cross by a rounding error are for the simplex to judge, with its tolerance.
    keep = (lower > upper) & ~model.integer
    return replace(
        model, lower=np.where(keep, model.lower, lower), upper=np.where(keep, model.upper, upper)
    )


def _drop_redundant_sides(model: Constraints) -> Constraints:
    """This loses no point, and answers are checked against the user's own rows."""
    a, i, m = model.matrix.data, rows_of_entries(model.matrix), len(model.row_lower)
    lowest, highest = (np.bincount(i, a * ends, m) for ends in _extreme_ends(model))
    lower = np.where(lowest >= model.row_lower, -np.inf, model.row_lower)
    upper = np.where(highest <= model.row_upper, np.inf, model.row_upper)
    kept = np.flatnonzero((lower > -np.inf) | (upper < np.inf))
    return replace(model, matrix=model.matrix[kept], row_lower=lower[kept], row_upper=upper[kept])


def _tighten_coefficients(model: Constraints) -> Constraints:
    """Shrink one so large that a unit step of its integer variable makes the row redundant."""
    a, j, i = model.matrix.data, model.matrix.indices, rows_of_entries(model.matrix)
    is_upper, is_lower = model.row_lower == -np.inf, model.row_upper == np.inf
    sign, side = np.where(is_upper, 1, -1), np.where(is_upper, model.row_upper, model.row_lower)
    worst, m = np.where(is_upper[i], *_extreme_ends(model)[::-1]), len(side)
    with np.errstate(invalid="ignore"):
        total, _, error = _sums(model, worst, side)
        excess = (sign * (total - side) + error)[i]
        large = (is_upper | is_lower)[i] & model.integer[j] & (model.lower < model.upper)[j]
        large &= (excess > 100 * error[i]) & (excess < 0.999 * abs(a))
        entries = np.where(large, np.sign(a) * excess, a)
        shifts = np.where(large, (entries - a) * worst, 0.0)
    shift, count, moved = (np.bincount(i, x, m) for x in (shifts, large, abs(shifts)))
    size = np.where((error > 0) & (moved > 0), (count + 2) * moved + 2 * abs(side + shift), 0.0)
    side = side + shift + sign * _EPSILON * size
    return replace(
        model,
        matrix=sparse.csr_array((entries, j, model.matrix.indptr), model.matrix.shape),
        row_lower=np.where(is_upper, -np.inf, side),
        row_upper=np.where(is_upper, side, model.row_upper),
    )

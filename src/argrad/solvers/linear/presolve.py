"""Simpler rows for the same feasible set (Savelsbergh 1994), and scaling by powers of two.

The costs are not known yet, so no feasible point may be lost. Variables keep their places.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from argrad.solvers.answers import Floats
from argrad.solvers.program import Program

_PASSES = 8
_LARGEST_IMPLIED = 1e7  # a larger bound does more harm to the numbers than it does good


def presolve(program: Program) -> Program:
    """Tighten bounds and entries, and drop the rows that then say nothing."""
    if not program.matrix.nnz:
        return program
    for _ in range(_PASSES):
        before, program = program, _tighten_bounds(program)
        if np.array_equal((before.lower, before.upper), (program.lower, program.upper)):
            break
    return _round_rows(_tighten_entries(_drop_idle_sides(program)))


def _extreme_terms(program: Program) -> tuple[Floats, Floats]:
    """The least and the most that each entry can add to its row."""
    a, j = program.matrix.data, program.matrix.indices
    ends = a * program.lower[j], a * program.upper[j]
    return np.minimum(*ends), np.maximum(*ends)


def _extreme_activities(program: Program) -> list[Any]:
    i, m = program.row_of_entry, len(program.row_lower)
    return [np.bincount(i, terms, m) for terms in _extreme_terms(program)]


def _tighten_bounds(program: Program) -> Program:
    a, j, i = program.matrix.data, program.matrix.indices, program.row_of_entry
    implied = np.stack([-program.lower, program.upper])  # both as upper bounds
    alone = (np.diff(program.matrix.indptr) == 1)[i]
    with np.errstate(invalid="ignore", over="ignore"):
        width = np.nan_to_num(program.upper - program.lower, posinf=0.0)[j]
        least, most = _extreme_terms(program)
        for sign, side, terms in ((1, program.row_upper, least), (-1, -program.row_lower, -most)):
            endless = np.isinf(terms)
            terms = np.where(endless, 0.0, terms)
            others = np.where(alone, 0.0, np.bincount(i, terms)[i] - terms)
            bound = (side[i] - others) / abs(a)
            # Unless all is whole, a bound gives way by what rounding may have added.
            size = (abs(side[i]) + np.bincount(i, abs(terms))[i]) / abs(a)
            exact = (np.bincount(i, terms % 1)[i] == 0) & (bound % 1 == 0) & (size < 2**40)
            error = np.where(alone | exact, 0.0, 2.0**-48 * size)
            bound, whole, end = bound + error, program.integer[j], (sign * a > 0).astype(int)
            bound = np.where(whole, np.floor(bound + 1e-9 * (1 + abs(bound))), bound)
            worthwhile = (error < 1e-12 * (1 + abs(bound))) & (bound < implied[end, j] - width / 20)
            known = (np.bincount(i, endless)[i] == endless) & (abs(bound) < _LARGEST_IMPLIED)
            taken = alone | (known & (whole | (worthwhile & program.integer.any())))
            np.minimum.at(implied, (end[taken], j[taken]), bound[taken])
    lower, upper = -implied[0] + 0.0, implied[1] + 0.0
    # Bounds that cross by a rounding error are for the simplex to judge, with its tolerance.
    keep = (lower > upper) & ~program.integer
    return replace(
        program,
        lower=np.where(keep, program.lower, lower),
        upper=np.where(keep, program.upper, upper),
    )


def _drop_idle_sides(program: Program) -> Program:
    least, most = _extreme_activities(program)
    lower = np.where(least >= program.row_lower, -np.inf, program.row_lower)
    upper = np.where(most <= program.row_upper, np.inf, program.row_upper)
    kept = np.flatnonzero((lower > -np.inf) | (upper < np.inf))
    return replace(
        program, matrix=program.matrix[kept], row_lower=lower[kept], row_upper=upper[kept]
    )


def _tighten_entries(program: Program) -> Program:
    """Shrink an entry so large that one step of its integer variable makes the row idle."""
    a, j, i = program.matrix.data, program.matrix.indices, program.row_of_entry
    least, most = _extreme_activities(program)
    is_upper, is_lower = program.row_lower == -np.inf, program.row_upper == np.inf
    with np.errstate(invalid="ignore"):
        excess = np.where(is_upper, most - program.row_upper, program.row_lower - least)[i]
        large = (is_upper | is_lower)[i] & program.integer[j] & (excess < 0.999 * abs(a))
        large &= excess > 1e-6 * np.where(is_upper, abs(most), abs(least))[i]
        large &= (excess > 0) & (program.lower < program.upper)[j]
        entries = np.where(large, np.sign(a) * excess, a)
        worst = np.where((a > 0) == is_upper[i], program.upper[j], program.lower[j])
        shift = np.bincount(i, np.where(large, (entries - a) * worst, 0.0), len(most))
    matrix = sparse.csr_array((entries, j, program.matrix.indptr), program.matrix.shape)
    lower, upper = program.row_lower + shift, program.row_upper + shift
    return replace(program, matrix=matrix, row_lower=lower, row_upper=upper)


def spacing(program: Program) -> Floats:
    """For each row, the step between its activities at integer points; 0 if there is none."""
    i, m = program.row_of_entry, len(program.row_lower)
    units = abs(program.matrix.data) * 2.0**24
    whole = program.integer[program.matrix.indices] & (units == np.floor(units)) & (units < 2**53)
    divisor = np.zeros(m, np.int64)
    np.gcd.at(divisor, i[whole], units[whole].astype(np.int64))
    return np.where(np.bincount(i, ~whole, m) == 0, divisor * 2.0**-24, 0.0)


def _round_rows(program: Program) -> Program:
    step = spacing(program)
    with np.errstate(invalid="ignore", divide="ignore"):
        sides = np.stack([-program.row_lower, program.row_upper])
        steps = np.floor(sides / step + np.minimum(1e-9 * (1 + abs(sides)) / step, 0.5))
        sides = np.where((step > 0) & np.isfinite(sides), steps * step, sides)
    return replace(program, row_lower=-sides[0], row_upper=sides[1])


def scales(program: Program) -> tuple[Floats, Floats]:
    """Factors for the rows and the columns that bring entries, and so variables, near to 1."""
    (m, n), i, j = program.matrix.shape, program.row_of_entry, program.matrix.indices
    sides = np.maximum(*np.nan_to_num(np.abs([program.row_lower, program.row_upper]), posinf=0.0))
    sided = np.flatnonzero(sides)  # the right-hand sides count as a column that stays as it is
    logs = np.log2(np.concatenate([abs(program.matrix.data), sides[sided]]))
    rows, columns = np.concatenate([i, sided]), np.concatenate([j, np.full(len(sided), n)])
    free, column = np.append(~program.integer, False), np.zeros(n + 1)
    for _ in range(_PASSES):
        row = -np.bincount(rows, logs + column[columns], m) / np.bincount(rows, minlength=m).clip(1)
        total = np.bincount(columns, logs + row[rows], n + 1)
        column = np.where(free, -total / np.bincount(columns, minlength=n + 1).clip(1), 0.0)
    column = np.exp2(np.round(column[:n]))
    largest = np.zeros(m)
    np.maximum.at(largest, i, abs(program.matrix.data) * column[j])
    return np.ldexp(1.0, 1 - np.frexp(largest)[1]), column

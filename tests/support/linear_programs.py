"""Seeded linear programs that have an optimum, of the kinds that trouble a derivative."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from argrad.solvers.milp.program import Constraints

KINDS = ("generic", "degenerate", "redundant", "free", "transport")
BOUNDS = ("row_lower", "row_upper", "lower", "upper")


def draw(rng, kind):
    """A program and its costs."""
    if kind == "transport":
        return _transport(rng, *rng.integers(2, 5, 2))
    m, n = rng.integers(2, 8, 2)
    is_whole = kind == "degenerate"
    numbers = (lambda *a: rng.integers(*a).astype(float)) if is_whole else rng.uniform
    A, x = numbers(-2, 3, (m, n)) * (rng.random((m, n)) < 0.7), numbers(0, 3, n)
    below, above = A @ x - numbers(0, 2, m), A @ x + numbers(0, 2, m)
    sides = rng.integers(0, 4, m)
    below[sides == 0], above[sides == 1] = -np.inf, np.inf
    is_equal = (sides == 2) & (np.arange(m) < n - 1)
    below[is_equal] = above[is_equal] = (A @ x)[is_equal]
    lower, upper = x - numbers(0, 2, n), x + numbers(0, 2, n)
    if kind == "redundant":
        mix = rng.integers(-1, 2, (2, m)) * is_equal
        A = np.vstack([A, mix @ A])
        below, above = (np.r_[side, A[m:] @ x] for side in (below, above))
    if kind == "free":  # rows take the place of the bounds
        A, below, above = np.vstack([A, np.eye(n)]), np.r_[below, lower], np.r_[above, upper]
        lower, upper = np.full(n, -np.inf), np.full(n, np.inf)
    program = Constraints(sparse.csr_array(A), below, above, lower, upper, np.zeros(n, bool))
    return program, rng.normal(size=n)


def _transport(rng, sources, sinks):
    """Balanced, so one equality is redundant; in whole numbers, so vertices are degenerate."""
    A = np.vstack([np.kron(np.eye(sources), np.ones(sinks)), np.tile(np.eye(sinks), sources)])
    n = sources * sinks
    b, bounds = A @ rng.integers(0, 3, n), (np.zeros(n), np.full(n, np.inf))
    return Constraints(sparse.csr_array(A), b, b, *bounds, np.zeros(n, bool)), rng.uniform(1, 9, n)


def in_units(program, rows, columns):
    """The same program, with its rows multiplied by `rows` and its solution by `columns`."""
    matrix = sparse.csr_array(program.matrix.toarray() * rows[:, None] / columns)
    sides = (side * rows for side in (program.row_lower, program.row_upper))
    bounds = (bound * columns for bound in (program.lower, program.upper))
    return Constraints(matrix, *sides, *bounds, program.integer)


def by_scipy(program, costs):
    """A vertex, or None."""
    A, equal = program.matrix, program.row_lower == program.row_upper
    top, bottom = ~equal & (program.row_upper < np.inf), ~equal & (program.row_lower > -np.inf)
    A_ub = sparse.vstack([A[top], -A[bottom]])
    b_ub = np.r_[program.row_upper[top], -program.row_lower[bottom]]
    bounds = np.c_[program.lower, program.upper]
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = linprog(costs, A_ub, b_ub, A[equal], program.row_upper[equal], bounds, options=tight)
    return found.x

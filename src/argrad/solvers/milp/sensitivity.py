"""Derivatives of a linear program's solution in its sides, bounds and matrix.

With B an optimal basis, B'v = g gives v for the sides, g - A'v for the bounds and -v x' for the
matrix. For g = c these are the duals. Where the solution has a derivative, every basis of the
active constraints gives it. At a kink, this is the derivative on one of the adjacent pieces.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.pacing import run_rows
from argrad._runtime.threads import for_each
from argrad.errors import SolverError, index_at, row_name
from argrad.solvers.milp import crossover
from argrad.solvers.milp.crossover import AT_LOWER, AT_UPPER, BETWEEN, FIXED, Instance
from argrad.solvers.milp.program import SAMPLE_SEED, Constraints

_MAX_DENSE = 1_000_000  # entries of a tableau
_TOLERANCES = (crossover.TOLERANCE, 1e-8, 1e-5)  # each for a point that is not optimal by the last


class Gradients(NamedTuple):
    """For each instance. A bound or side that does not hold the solution has 0."""

    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    x: Floats  # the solutions, with 0 for a row that has none

    @property
    def rhs(self) -> Floats:
        """For a move of both sides of each row."""
        return self.row_lower + self.row_upper

    def entries(self, rows: Integers, columns: Integers) -> Floats:
        """For these places of the matrix, stored or not. The two arrays broadcast."""
        return -self.rhs[..., rows] * self.x[..., columns]


def duals(
    program: Constraints, costs: Floats, x: Floats, entries: Floats | None = None
) -> Gradients:
    """The gradients of the least objective. The arguments are those of `pull_back`."""
    return pull_back(program, costs, x, costs, entries)


def pull_back(
    program: Constraints, costs: Floats, x: Floats, upstream: Floats, entries: Floats | None = None
) -> Gradients:
    """The gradients of upstream'x, where x minimises the costs.

    Args:
        program: Its sides and bounds may have the batch dimensions of x. An integer variable stays
            where it is, and so does one that costs +inf.
        costs, upstream: They broadcast to the shape of x.
        x: (..., n), as a solver gave it in float64. A row with NaN gets zeros.
        entries: (..., nnz), in place of `program.matrix.data`.
    """
    matrix, batch, (m, n) = program.matrix, x.shape[:-1], program.matrix.shape
    count = int(np.prod(batch))

    def flat(*parts: tuple[Floats, int]) -> Floats:
        joined, start = np.empty((*batch, sum(width for _, width in parts))), 0
        for part, width in parts:
            joined[..., start : start + width], start = part, start + width
        return joined.reshape(count, start)

    x, costs, upstream = flat((x, n)), flat((costs, n)), flat((upstream, n))
    is_held, is_solved = program.integer | (costs == np.inf), ~np.isnan(x).any(1)
    costs[is_held], upstream[is_held], x[~is_solved] = 0.0, 0.0, 0.0
    instances = Instance(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int64),
        matrix.data.astype(np.float64)[None] if entries is None else flat((entries, matrix.nnz)),
        flat((program.lower, n), (program.row_lower, m)),
        flat((program.upper, n), (program.row_upper, m)),
        is_held.view(np.int8),
        x,
    )
    out, left = np.zeros((count, 2, n + m)), np.array(is_solved, np.int8)
    rows = np.flatnonzero(left)

    def dense(start: int, stop: int, _deadline_at: int) -> int:
        crossover.pull_back_rows(instances, costs, upstream, out, rows[start:stop], left)
        return stop

    def on_highs(k: int) -> None:
        lp = Instance(*instances[:2], *(a[k if len(a) > 1 else 0] for a in instances[2:]))
        left[k] = not _pull_back_sparse(lp, costs[k], upstream[k], out[k])

    if m * n <= _MAX_DENSE:
        run_rows(dense, len(rows), 1000 + 10 * m * n)
    if left.any():
        for_each(on_highs, np.flatnonzero(left).tolist(), here=False)  # see `highs.finish_rows`
    if left.any():
        index = index_at(left.argmax(), batch)
        raise SolverError(
            f"There is no gradient for the data of {row_name(index)}: no basis shows that its "
            "solution is optimal. Solve it with no time limit, or rescale the largest numbers.",
            index,
        )
    lower, upper = (out[:, side].reshape(*batch, n + m) for side in (0, 1))
    return Gradients(
        lower[..., n:], upper[..., n:], lower[..., :n], upper[..., :n], x.reshape(*batch, n)
    )


def _pull_back_sparse(lp: Instance, costs: Floats, upstream: Floats, out: Floats) -> bool:
    """What `crossover` does, with HiGHS for the pivots and the factors."""
    from argrad.solvers.milp.highs import solve_with_basis

    n, units = len(costs), crossover.units_of(lp)
    matrix = sparse.csr_array((lp.entries, lp.columns, lp.starts), (len(units) - n, n))
    matrix = sparse.diags_array(1 / units[n:]) @ matrix @ sparse.diags_array(units[:n])
    vectors = np.array([costs, upstream]) * units[:n]
    for tolerance in _TOLERANCES:
        places = crossover.places_of(lp, units, tolerance)
        rows = np.flatnonzero(places[n:] != BETWEEN)
        active, variables = matrix[rows].tocsr(), np.concatenate([np.arange(n), n + rows])
        cone = _tangent_cone(active, places[variables])
        if found := solve_with_basis(cone, vectors, tolerance):
            nonbasic, v = found
            dual, gradient = np.hstack([vectors - v @ active, v])[:, nonbasic]
            variables = variables[nonbasic]
            crossover.write(variables, places, dual.copy(), gradient / units[variables], out)
            return True
    return False


def _tangent_cone(active: sparse.csr_array, places: Integers) -> Constraints:
    """The active constraints, moved at random so that they have no degenerate vertex."""
    n, rng = active.shape[1], np.random.default_rng(SAMPLE_SEED)
    inside = np.where(places[:n] < FIXED, rng.uniform(-1, 1, n), 0.0)
    point, slacks = np.concatenate([inside, active @ inside]), rng.uniform(1, 2, len(places))
    lower = np.select([places >= FIXED, places == AT_LOWER], [point, point - slacks], -np.inf)
    upper = np.select([places >= FIXED, places == AT_UPPER], [point, point + slacks], np.inf)
    return Constraints(active, lower[n:], upper[n:], lower[:n], upper[:n], np.zeros(n, bool))

"""Projection onto a convex feasible set with explicit constraints, by quadratic programs."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Answer, Answers, Floats, Integers, Status
from argrad.errors import SolverError
from argrad.problems import Problem
from argrad.problems.request import Request
from argrad.problems.wrappers.wrapper import fill, innermost
from argrad.solvers.qp.on_host import Solved, fits_kernel
from argrad.solvers.qp.plan import A_EQ, A_UB, B_EQ, B_UB, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, Mask, Pattern

_MAX_SEARCHES = 200


class ByConstraints:
    """For a MILP without integers."""

    def __init__(
        self,
        problem: Problem,
        costs: Floats,
        strength: float,
        data: dict[str, Floats],
        asked: Request,
    ) -> None:
        plain: Any = innermost(problem)
        forbidden = costs == np.inf
        with np.errstate(over="ignore"):
            y = np.where(forbidden, 0.0, costs / strength)
        self._problem, self._data, self._forbidden = plain, data, forbidden
        self._solved = solved = self._solve(plain, y, forbidden, data)
        self.answers, self.nbytes = Answers(costs), solved.nbytes
        self.answers.solutions[:], self.answers.status[:] = solved.x, Status.OPTIMAL
        if (failed := np.flatnonzero(solved.status != Status.OPTIMAL.value)).size:
            # The problem knows best what is wrong with a row.
            flat = np.where(np.isfinite(costs[failed]), 0.0, costs[failed])
            part = plain._serve(flat, {name: x[failed] for name, x in data.items()}, asked)
            fill(self.answers, failed, part)
            cause = SolverError("no answer met the KKT conditions of its quadratic program")
            for row in failed[~np.isnan(part.solutions[:, 0])].tolist():
                self.answers.record(row, Answer(Status.FAILED, cause=cause))

    def along_face(self, d: Floats) -> Floats:
        return np.asarray(-self._solved.pull(d)[LINEAR])

    def data_gradients(self, d: Floats) -> dict[str, Floats]:
        """From the gradient for the solutions."""
        pulled, x = self._solved.pull(d), np.nan_to_num(self._solved.x)
        (tops, bottoms, equal), m = self._kept, len(self._problem.rhs)
        y, below, above = np.zeros((3, len(d), m))
        y_ub, y_eq = pulled[A_UB][0][0], pulled[A_EQ][0][0]
        y[:, tops], above[:, tops] = y_ub[:, : len(tops)], pulled[B_UB][:, : len(tops)]
        y[:, bottoms] -= y_ub[:, len(tops) :]
        below[:, bottoms], y[:, equal] = -pulled[B_UB][:, len(tops) :], y_eq
        above[:, equal], below[:, equal] = pulled[B_EQ] * (y_eq > 0), pulled[B_EQ] * (y_eq <= 0)
        bounds = (np.where(self._forbidden, 0.0, pulled[side]) for side in (LOWER, UPPER))

        def entries(i: Integers, j: Integers) -> Floats:
            return np.asarray(y[:, i] * pulled[LINEAR][:, j] - (below + above)[:, i] * x[:, j])

        return dict(self._problem._for_data(self._data, (below, above, *bounds), entries))

    def _solve(self, problem: Any, y: Floats, forbidden: Mask, data: dict[str, Floats]) -> Solved:
        from scipy import sparse

        below, above, lower, upper = problem._bounds(data)
        A = problem.matrix
        entries = problem._entries(data) if "entries" in data else problem.entries
        if forbidden.any():
            lower = np.where(forbidden, np.maximum(lower, 0), lower)
            upper = np.where(forbidden, np.minimum(upper, 0), upper)
        # A row that is an equality for some instances only becomes two inequalities.
        is_equal = np.atleast_2d(below == above).all(0)
        tops = np.flatnonzero(~is_equal & (np.atleast_2d(above) != np.inf).any(0))
        bottoms = np.flatnonzero(~is_equal & (np.atleast_2d(below) != -np.inf).any(0))
        (rows, n), equal = y.shape, np.flatnonzero(is_equal)
        self._kept = tops, bottoms, equal
        b_ub = np.hstack([_rows(above, rows)[:, tops], -_rows(below, rows)[:, bottoms]])
        # Each entry stands for its place in `entries`, counted from 1, and has its sign.
        A = sparse.csr_array((np.arange(1, A.nnz + 1), A.indices, A.indptr), A.shape)
        arguments: list[Any] = [sparse.eye_array(n), y, sparse.vstack([A[tops], -A[bottoms]]), b_ub]
        arguments += [A[equal], above[..., equal], lower, upper]
        patterns, is_dense = {}, fits_kernel(n, A.shape[0], A.nnz)
        for which in MATRICES:
            listed = arguments[which].tocoo()
            source = np.ones(1) if which == HESSIAN else entries
            own = source[..., abs(listed.data).astype(int) - 1] * np.sign(listed.data)
            if is_dense:
                arguments[which] = np.zeros((*own.shape[:-1], *listed.shape))
                arguments[which][..., listed.row, listed.col] = own
            else:
                arguments[which] = own
                patterns[which] = Pattern(listed.row, listed.col, listed.shape)
        return Solved(dict(enumerate(arguments)), rows, patterns)


def _rows(x: Floats, rows: int) -> Floats:
    return np.broadcast_to(x, (rows, x.shape[-1]))


class WithinRisk(ByConstraints):
    """For a Portfolio. Its limit has a multiplier, at which Q = (1 - t) I + t C for a t in [0, 1].

    The variance falls with t, so a bracketing search finds that.
    """

    def _solve(self, problem: Any, y: Floats, forbidden: Mask, data: dict[str, Floats]) -> Solved:
        from scipy.optimize.elementwise import find_root

        rows, n = y.shape
        self._unit = unit = problem.covariance.diagonal().max() or 1.0
        C = (problem.covariance + problem.covariance.T) / (2 * unit)
        risk = problem._per_row("risk", data, rows) / unit
        upper, scale = np.where(forbidden, 0.0, np.inf), np.maximum(abs(y).max(1), 1.0)

        def at(t: Floats, own: Integers) -> Solved:
            share = (1 - t) / scale[own]
            Q = share[:, None, None] * np.eye(n) + t[:, None, None] * C
            simplex = {A_EQ: np.ones((1, n)), B_EQ: np.ones(1), LOWER: np.zeros(n)}
            own_arrays = {HESSIAN: Q, LINEAR: share[:, None] * y[own], UPPER: upper[own]}
            return Solved(own_arrays | simplex, len(t), {}, 24)

        def excess(t: Floats, own: Integers) -> Floats:
            w = at(t.ravel(), own.ravel().astype(int)).x
            return np.asarray(((w @ C) * w).sum(1).reshape(t.shape) - risk[own.astype(int)])

        t, least, every = np.zeros(rows), np.zeros(rows), np.arange(rows)
        if (binding := np.flatnonzero(excess(t, every) > 0)).size:
            t[binding] = 1.0
            least[binding] = excess(t[binding], binding)
        if (inside := np.flatnonzero(least < 0)).size:
            found = find_root(excess, (0.0, 1.0), args=(inside,), maxiter=_MAX_SEARCHES)
            t[inside] = np.where(found.success, found.x, np.nan)
        solved = at(t, every)
        solved.status[~(least <= 1e-6 * risk)] = Status.INFEASIBLE
        self._share, self._normal = (1 - t) / scale, (t > 0)[:, None] * (solved.x @ C)
        return solved

    def _moves(self, d: Floats) -> tuple[Floats, Floats, Floats]:
        """d and the limit's normal, each along the face for a fixed t; and how much of the second
        keeps the variance."""
        normal = np.nan_to_num(self._normal)
        free, across = super().along_face(d), super().along_face(normal)
        slope = (normal * across).sum(1)
        move = np.divide((normal * free).sum(1), slope, np.zeros(len(d)), where=slope > 0)
        return free, across, move

    def along_face(self, d: Floats) -> Floats:
        free, across, move = self._moves(d)
        return np.asarray(self._share[:, None] * (free - move[:, None] * across))

    def data_gradients(self, d: Floats) -> dict[str, Floats]:
        return {"risk": self._moves(d)[2] / (2 * self._unit)}

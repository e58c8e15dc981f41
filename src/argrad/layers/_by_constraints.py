"""Projection onto a convex feasible set with explicit constraints, by quadratic programs."""

from typing import Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Answer, Answers, Floats, Integers, Status
from argrad.errors import SolverError
from argrad.problems import Problem
from argrad.problems.request import Request
from argrad.problems.wrappers.wrapper import fill, innermost
from argrad.solvers.qp.on_host import Solved
from argrad.solvers.qp.plan import A_EQ, B_EQ, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.ranged import Ranged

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
        self._problem, self._data = plain, data
        self._solved = solved = self._solve(plain, costs, strength, data)
        self.answers, self.nbytes = Answers(costs), solved.nbytes
        self.answers.solutions[:], self.answers.status[:] = self._decisions(), Status.OPTIMAL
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
        found = self._solved.data_gradients(self._solved.pull(d))
        return dict(self._problem._for_data(self._data, *found))

    def _solve(self, problem: Any, costs: Floats, strength: float, data: dict[str, Floats]) -> Any:
        return _regularized(problem, costs, strength, data, sparse.eye_array(problem._size))

    def _decisions(self) -> Floats:
        return np.asarray(self._solved.x)


def _regularized(
    model: Any, costs: Floats, strength: float, data: dict[str, Floats], hessian: sparse.sparray
) -> Ranged:
    """The model's objective over the strength, plus x' hessian x / 2."""
    if model._extended:
        hessian = hessian + model._extended.hessian / strength
    own = model._within(model._bounds(data))
    return Ranged(own, model._entries(data), sparse.coo_array(hessian), _over(costs, strength))


def _over(costs: Floats, strength: float) -> Floats:
    """NaN where that overflows, since only a cost that was given as infinite forbids."""
    with np.errstate(over="ignore"):
        y = costs / strength
    return np.where(np.isinf(y) & np.isfinite(costs), np.nan, y)


class ThroughMap(ByConstraints):
    """For a Mapped of such a MILP. Only the decision is regularised, and not what it hides."""

    def _solve(self, problem: Any, costs: Floats, strength: float, data: dict[str, Floats]) -> Any:
        whole, hessian = innermost(problem.whole), problem.mapping @ problem.mapping.T
        return _regularized(whole, problem._whole_costs(costs), strength, data, hessian)

    def _decisions(self) -> Floats:
        return np.asarray(self._problem._shown(self._solved.x))

    def along_face(self, d: Floats) -> Floats:
        pulled = self._solved.pull((self._problem.mapping @ d.T).T, loosely=True)
        return np.asarray(self._problem._shown(-pulled[LINEAR]))


class WithinRisk(ByConstraints):
    """For a Portfolio. Its limit has a multiplier, at which Q = (1 - t) I + t C for a t in [0, 1].

    The variance falls with t, so a bracketing search finds that.
    """

    def _solve(self, problem: Any, costs: Floats, strength: float, data: dict[str, Floats]) -> Any:
        from scipy.optimize.elementwise import find_root

        (rows, n), forbidden = costs.shape, costs == np.inf
        y = np.where(forbidden, 0.0, _over(costs, strength))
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

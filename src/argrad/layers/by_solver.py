"""The nearest point of a hull that is known through the problem's solver."""

from typing import TypeAlias

import numpy as np

from argrad._runtime.answers import Answer, Answers, Floats, Integers, Status
from argrad.errors import SolverError
from argrad.layers._networks import network_of
from argrad.problems import Oracle, Problem
from argrad.problems.request import Data, Request
from argrad.problems.wrappers.wrapper import fill, innermost
from argrad.solvers.polytope.corral import DONE, INEXACT, OPEN, Corrals
from argrad.solvers.polytope.flows import Mask
from argrad.solvers.polytope.wolfe_loop import iterate

Rows: TypeAlias = Integers | slice
_MAX_BYTES = 2**32
_INEXACT = (
    "its answers are not the best vertices of a polytope, so the feasible set is curved or the "
    "solver inexact. Use ConvexLayer for a curved set, and DBB for a heuristic"
)


class WolfeDriver:
    """Drives a batch of corrals. Each iteration is one call of the solver, for all open rows.

    The iterations grow with the dimension of the face. So where the problem is a network, a row
    that takes many goes to Newton's method, and comes back only if that does not converge.
    """

    _corrals: Corrals

    def __init__(
        self,
        problem: Problem,
        data: Data,
        request: Request,
        answers: Answers,
        forbidden: Mask | None,
    ) -> None:
        self._problem, self._data, self._request = problem, data, request
        self.answers, self._forbidden = answers, forbidden
        self._network, self._wolfe_first = network_of(problem)

    def _start_corrals(self) -> Corrals:
        raise NotImplementedError

    def _by_network(self, rows: Rows) -> Mask:
        """Which of these rows Newton's method has solved. `rows` may be a slice of all."""
        raise NotImplementedError

    def _solve(self) -> Mask:
        """Which rows Newton's method has solved. For the rest there are corrals."""
        at_once = self._network and not self._wolfe_first
        by_network = self._by_network(slice(None)) if at_once else None
        if by_network is not None and by_network.all():
            return by_network
        self._corrals = corrals = self._start_corrals()
        if by_network is None:
            by_network = np.zeros(len(corrals.state), bool)
        if not self.answers.all_optimal:
            corrals.state[np.isnan(self.answers.solutions[:, 0])] = DONE
        if self._wolfe_first:
            self._iterate(self._wolfe_first)
            if len(rows := np.flatnonzero(corrals.state == OPEN)):
                by_network[rows] = self._by_network(rows)
        corrals.state[by_network] = DONE
        self._finish()
        return by_network

    def _iterate(self, left: int) -> None:
        corrals, is_plain = self._corrals, not self._data and self._forbidden is None
        kernel = self._problem._kernel if is_plain else None
        while left > 0 and corrals.nbytes < _MAX_BYTES / 3:  # growing triples it
            (rows,) = (corrals.state == OPEN).nonzero()
            if not len(rows):
                break
            if kernel and (taken := iterate(corrals, kernel.c_function(), left)):
                left -= taken
            else:
                corrals.add_vertices(*self._vertices(rows))
                kernel, left = None, left - 1

    def _finish(self) -> None:
        limit = 1000 + 200 * self._problem._size
        self._iterate(limit)
        if not self._corrals.state.any():
            return
        self._give_up(INEXACT, _INEXACT)
        self._give_up(
            OPEN,
            f"Wolfe's method did not converge within {limit:,} solves and {_MAX_BYTES >> 30} "
            "GiB. Lower the batch size, or any strength",
        )

    def _vertices(self, rows: Integers) -> tuple[Integers, Floats]:
        costs = self._corrals.next_costs(rows)
        if self._forbidden is not None:
            costs[self._forbidden[rows]] = np.inf
        data = {name: x[rows] for name, x in self._data.items()}
        part = self._problem._serve(costs, data, self._request)
        vertices = np.ascontiguousarray(part.solutions, np.float64)
        if part.all_optimal:
            return rows, vertices
        # A row keeps the status of any solve that fell short, for `settle_failures` to judge.
        failed, before = np.isnan(vertices[:, 0]), self.answers.solutions[rows]
        part.status = np.where(
            part.status == Status.OPTIMAL, self.answers.status[rows], part.status
        )
        part.solutions = np.where(failed[:, None], np.nan, before)
        fill(self.answers, rows, part)
        self._corrals.state[rows[failed]] = DONE
        return rows[~failed], vertices[~failed]

    def _give_up(self, state: int, why: str) -> None:
        for row in np.flatnonzero(self._corrals.state == state).tolist():
            self.answers.record(row, Answer(Status.FAILED, cause=SolverError(why)))
            self._corrals.state[row] = DONE


class BySolver(WolfeDriver):
    def __init__(
        self, problem: Problem, costs: Floats, strength: float, data: Data, request: Request
    ) -> None:
        kept = {name: np.array(x) for name, x in data.items()}  # it outlives the call
        super().__init__(problem, kept, request, problem._serve(costs, dict(data), request), None)
        self._costs, self._strength = costs, strength
        self._flows: tuple[Rows, Floats] | None = None
        self._is_flow = self._solve()
        self._is_mixed, self.nbytes = hasattr(self, "_corrals"), 3 * costs.nbytes
        if self._is_mixed:
            own = ~(np.isnan(self.answers.solutions) | self._is_flow[:, None])
            np.copyto(self.answers.solutions, self._corrals.w, where=own)
            self.nbytes += self._corrals.nbytes

    def _start_corrals(self) -> Corrals:
        costs, first = self._costs, np.array(self.answers.solutions, order="C")
        if not (is_finite := np.isfinite(costs)).all():
            self._forbidden, costs = costs == np.inf, np.where(is_finite, costs, 0.0)
        if not self.answers.all_optimal:
            first[np.isnan(first)] = 0.0
        with np.errstate(over="ignore"):
            y = np.divide(costs, self._strength, order="C")
        is_oracle = isinstance(innermost(self._problem), Oracle)
        return Corrals(y, first, self._strength, self._problem.cost_floor, is_oracle)

    def _by_network(self, rows: Rows) -> Mask:
        w, network = self.answers.solutions, self._network
        flows, is_converged = network.nearest(self._costs[rows], self._strength, w[rows])
        w[rows] = np.where(is_converged[:, None], flows[:, : network.size], w[rows])
        self._flows = rows, flows
        return np.asarray(is_converged)

    def along_face(self, d: Floats) -> Floats:
        along = np.empty(d.shape)
        if self._flows:
            rows, flows = self._flows
            along[rows], is_converged = self._network.along_face(flows, d[rows])
            if not is_converged.all():
                for row in np.arange(len(d))[rows][~is_converged & self._is_flow[rows]].tolist():
                    self.answers.record(row, Answer(Status.FAILED))
        if self._is_mixed:
            (own,) = (~(np.isnan(self.answers.solutions[:, 0]) | self._is_flow)).nonzero()
            self._corrals.start_projection(own, d)
            self._finish()
            np.subtract(d, self._corrals.face[0], along, where=~self._is_flow[:, None])
        return along

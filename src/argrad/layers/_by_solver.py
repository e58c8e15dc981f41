"""The nearest point of a hull that is known through the problem's solver alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argrad.errors import SolverError
from argrad.layers._by_constraints import WRITTEN_OUT, ByConstraints
from argrad.problems import Oracle, Problem
from argrad.problems._minimizer import Request
from argrad.problems._wrapper import fill, innermost
from argrad.solvers.answers import Answer, Answers, Floats, Integers, Status
from argrad.solvers.corral import DONE, DOUBTFUL, OPEN, Corrals

_MOST_BYTES = 2**32
_FEW_TURNS = (32, 96)  # cost about as much as a small QP, and as a large one
_DOUBTFUL = (
    "its answers are not the best corners of a polytope, so the feasible set is curved or the "
    "solver inexact. Use ConvexLayer for a curved set, and DBB for a heuristic"
)


class Turns:
    """Drives a batch of corrals. Each turn is one call of the solver, for all rows still open."""

    def __init__(
        self,
        problem: Problem,
        data: dict[str, Any],
        asked: Request,
        answers: Answers,
        forbidden: Any,
        corrals: Corrals,
    ) -> None:
        self._problem, self._data, self._asked = problem, data, asked
        self.answers, self._forbidden, self._corrals = answers, forbidden, corrals

    def _question(self, rows: Integers) -> Floats:
        """A new array of the costs to solve."""
        raise NotImplementedError

    def _take_turns(self, step: Callable[[Integers, Floats], None], most: int) -> None:
        for _ in range(most):
            (rows,) = (self._corrals.state == OPEN).nonzero()
            if not len(rows) or self._corrals.nbytes > _MOST_BYTES / 3:  # growing triples it
                break
            step(*self._vertices(rows))

    def _finish(self, step: Callable[[Integers, Floats], None]) -> None:
        most = 1000 + 200 * self._problem._size
        self._take_turns(step, most)
        self._give_up(DOUBTFUL, _DOUBTFUL)
        self._give_up(
            OPEN,
            f"its mix of solutions did not settle within {most:,} solves and {_MOST_BYTES >> 30} "
            "GiB. Lower the batch size, or any strength",
        )

    def _vertices(self, rows: Integers) -> tuple[Integers, Floats]:
        costs = self._question(rows)
        if self._forbidden is not None:
            costs[self._forbidden[rows]] = np.inf
        data = {name: x[rows] for name, x in self._data.items()}
        part = self._problem._serve(costs, data, self._asked)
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


class BySolver(Turns):
    """The turns grow with the dimension of the face.

    So where the hull's constraints are known, a row that takes many goes to the QP.
    """

    def __init__(
        self, problem: Problem, costs: Floats, strength: float, data: dict[str, Any], asked: Request
    ) -> None:
        self._strength = strength
        kept = {name: np.array(x) for name, x in data.items()}  # it outlives the call
        answers = problem._serve(costs, dict(data), asked)
        failed = np.isnan(answers.solutions[:, 0])
        forbidden = None if np.isfinite(costs).all() else costs == np.inf
        with np.errstate(over="ignore"):
            y = np.where(np.isfinite(costs), costs / strength, 0.0)
        first = np.ascontiguousarray(np.nan_to_num(answers.solutions))
        corrals = Corrals(y, first, isinstance(innermost(problem), Oracle))
        super().__init__(problem, kept, asked, answers, forbidden, corrals)
        corrals.state[failed] = DONE
        self._by_qp, self._slow = None, np.zeros(0, np.int64)
        if type(innermost(problem)) in WRITTEN_OUT:
            self._take_turns(corrals.improve, int(np.clip(problem._size // 2, *_FEW_TURNS)))
            self._slow = slow = np.flatnonzero(corrals.state == OPEN)
            corrals.state[slow] = DONE
        self._finish(corrals.improve)
        np.copyto(answers.solutions, corrals.w, where=~np.isnan(answers.solutions))
        if len(self._slow):
            own = {name: x[slow] for name, x in data.items()}
            self._by_qp = ByConstraints(problem, costs[slow], strength, own, asked)
            fill(answers, slow, self._by_qp.answers)

    @property
    def nbytes(self) -> int:
        return self._corrals.nbytes + (self._by_qp.nbytes if self._by_qp else 0)

    def along_face(self, d: Floats) -> Floats:
        is_own = ~np.isnan(self.answers.solutions[:, 0])
        is_own[self._slow] = False
        self._corrals.start_projection(np.flatnonzero(is_own), d)
        self._finish(self._corrals.explore)
        along = d - self._corrals.rest
        if self._by_qp:
            along[self._slow] = self._by_qp.along_face(d[self._slow])
        return along

    def _question(self, rows: Integers) -> Floats:
        costs = self._strength * self._corrals.asked[rows]
        if self._problem.cost_floor is not None:  # only a tilt can go below it
            np.maximum(costs, self._problem.cost_floor, out=costs)
        return costs

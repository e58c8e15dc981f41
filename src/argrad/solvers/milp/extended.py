"""A MILP with a convex quadratic term, indicator constraints or special ordered sets.

With nothing discrete it is a QP. Else SCIP makes the discrete choices, and the QP that they leave
is solved again: so SCIP's tolerance of 1e-6 can pick a near tie, but cannot break a constraint.
"""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Answer, Answers, Floats, Status
from argrad._runtime.batch import Kernel
from argrad.solvers.milp import scip
from argrad.solvers.milp.logic import Logic
from argrad.solvers.milp.program import Constraints, Program
from argrad.solvers.qp.ranged import Ranged

_SIZE = 100.0  # of the objective's terms, as SCIP gets them: its tolerances are absolute
_SLACK = 1e-6  # of that size, by which an answer may miss SCIP's bound
_TOLERANCES = (1e-6, 1e-9)
_KNOWN = (Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED)
_NO_KKT = "no answer met the KKT conditions of its quadratic program"


class ExtendedSolver:
    """Minimises costs'x + x'Qx, for a positive semidefinite Q."""

    def __init__(
        self, quadratic: sparse.csr_array, logic: Logic, time_limit: float | None, gap: float
    ) -> None:
        self.hessian, self.logic = sparse.coo_array(2 * quadratic), logic
        self._quadratic, self._time_limit, self._gap = quadratic, time_limit or np.inf, gap

    def finish(self, costs: Floats, own: Constraints, kernel: Kernel | None) -> Answers:
        """With one `own` for all instances. Only the rows that the kernel leaves go to `solve`."""
        if kernel is None:
            return self.solve(costs, own, None)
        answers = kernel.solve(costs)
        if not answers.all_optimal:
            rows = np.flatnonzero(answers.status != Status.OPTIMAL.value)
            rest = self.solve(costs[rows], own, None)
            answers.solutions[rows], answers.status[rows] = rest.solutions, rest.status
            answers.causes = {int(rows[row]): cause for row, cause in rest.causes.items()}
        return answers

    def solve(self, costs: Floats, own: Constraints, entries: Floats | None) -> Answers:
        """The bounds in `own` may have a row for each instance. `entries` is None, or has."""
        answers, is_valid = Answers(costs), np.asarray((costs > -np.inf).all(1))
        costs = np.where(is_valid[:, None], costs, 0.0).astype(np.float64, copy=False)
        if own.integer.any() or any(self.logic):
            if entries is None:
                entries = np.broadcast_to(own.matrix.data, (len(costs), own.matrix.nnz))
            for row in np.flatnonzero(is_valid).tolist():
                program = Program.scaled(own.joined(entries, slice(row, row + 1)))
                answers.record(row, self._discrete(program, costs[row]))
        elif len(costs):
            solved = Ranged(own, entries, self.hessian, costs)
            answers.solutions[:], answers.status[:] = _clipped(solved.x, own, costs), solved.status
            for row in np.flatnonzero(solved.status != Status.OPTIMAL.value).tolist():
                answers.record(row, _failure(solved.status[row]))
        for row in np.flatnonzero(~is_valid).tolist():
            answers.record(row, Answer(Status.INVALID_COSTS))
        return answers

    def _discrete(self, program: Program, costs: Floats) -> Answer:
        program, costs = program.without(costs == np.inf), np.where(costs == np.inf, 0.0, costs)
        switches = np.zeros(len(costs), bool)
        switches[[j for _, j, _ in self.logic.indicators]] = True
        lower, upper = program.lower, program.upper
        if (lower > upper).any() or (switches & ((lower > 1) | (upper < 0))).any():
            return Answer(Status.INFEASIBLE)
        scale = np.ldexp(1.0, np.frexp(_SIZE / self._size(program, costs))[1])
        squares, deadline = self._squares * np.sqrt(scale), time.monotonic() + self._time_limit
        for tolerance in _TOLERANCES:
            settings = {"numerics/feastol": tolerance, "limits/gap": self._gap}
            if self.hessian.nnz:  # tangents never quite close the gap, and SCIP would branch on
                settings["limits/gap"] = max(self._gap, _SLACK / 4)
                settings["limits/absgap"] = _SLACK / 4 * _SIZE
            settings["limits/time"] = float(np.clip(deadline - time.monotonic(), 0, 1e20))
            answer, bound = scip.minimize(program, self.logic, squares, scale * costs, settings)
            if answer.status == Status.UNBOUNDED:  # SCIP may say so of a model with no solution
                other = scip.minimize(program, self.logic, squares[:0], 0 * costs, settings)[0]
                return answer if other.status == Status.OPTIMAL else Answer(other.status)
            if answer.solution is None:
                return answer
            polished = self._polished(program, costs, answer.solution)
            if (x := polished.solution) is not None:
                square = x @ self._quadratic @ x
                value, size = costs @ x + square, max(abs(costs) @ abs(x) + square, _SIZE / scale)
                miss = value - (bound + tolerance * squares.shape[0]) / scale
                gap = miss / abs(value) if value else np.inf
                if miss <= _SLACK * size:
                    return polished
                if answer.status == Status.TIME_LIMIT:
                    return Answer(Status.TIME_LIMIT, x, gap)
                if miss <= self._gap * abs(value) + _SLACK * size:
                    return Answer(Status.WITHIN_GAP, x, gap)
            elif polished.status == Status.UNBOUNDED:
                return polished
            elif answer.status == Status.TIME_LIMIT:
                return Answer(Status.TIME_LIMIT)
        cause = "the answer of SCIP fails the check; rescale the model's largest numbers"
        return Answer(Status.FAILED, cause=ArithmeticError(cause))

    def _polished(self, program: Program, costs: Floats, x: Floats) -> Answer:
        """The best point that makes the discrete choices of x."""
        x = np.where(program.integer, np.rint(x), x) + 0.0
        left = self._linear_at(program, x)
        lower, upper = (np.where(left.integer, x, bound) for bound in (left.lower, left.upper))
        if left.integer.all():
            return Answer(Status.OPTIMAL, x) if left.contains(x) else Answer(Status.INFEASIBLE)
        left = replace(left, lower=np.fmax(lower, left.lower), upper=np.fmin(upper, left.upper))
        solved = Ranged(left, None, self.hessian, costs[None])
        if solved.status[0] != Status.OPTIMAL:
            return _failure(solved.status[0])
        return Answer(Status.OPTIMAL, _clipped(solved.x[0], left, costs))

    def _linear_at(self, program: Program, x: Floats) -> Program:
        names = ("row_lower", "row_upper", "lower", "upper")
        bounds = self.logic.linear_at(x[None], [getattr(program, name) for name in names])
        return replace(program, **{name: b[0] for name, b in zip(names, bounds, strict=True)})

    def _size(self, program: Program, costs: Floats) -> float:
        """About how large the terms of the optimal objective are."""
        terms = abs(costs) * program.units + self._quadratic.diagonal() * program.units**2
        typical = float(np.median(terms[terms > 0])) if terms.any() else 1.0
        if self.hessian.nnz:
            is_free = np.isin(np.arange(len(program.row_lower)), [i for i, *_ in self.logic[0]])
            sides = np.where(is_free, [[-np.inf], [np.inf]], [program.row_lower, program.row_upper])
            relaxed = replace(program, row_lower=sides[0], row_upper=sides[1])
            (x,) = Ranged(relaxed, None, self.hessian, costs[None]).x
            return float(np.fmax(abs(costs) @ abs(x) + x @ self._quadratic @ x, typical / 10))
        return typical

    @cached_property
    def _squares(self) -> sparse.csr_array:
        """F with Q = F'F, block by block, so that a sparse Q has a sparse F."""
        from scipy.sparse.csgraph import connected_components

        quadratic, n = self._quadratic, self._quadratic.shape[0]
        roots, block = np.sqrt(quadratic.diagonal()), connected_components(quadratic)[1]
        counts = np.bincount(block)
        parts = [sparse.diags_array(roots).tocsr()[(counts[block] == 1) & (roots > 0)]]
        for members in (np.flatnonzero(block == one) for one in np.flatnonzero(counts > 1)):
            unit = np.where(roots[members] > 0, roots[members], 1.0)
            dense = quadratic[members][:, members].toarray() / np.outer(unit, unit)
            values, vectors = np.linalg.eigh(dense)
            kept = values > 1e-12 * values[-1]
            factor = sparse.csr_array((vectors[:, kept] * np.sqrt(values[kept])).T * unit)
            parts.append(factor @ sparse.eye_array(n, format="csr")[members])
        return sparse.csr_array(sparse.vstack(parts))


def _clipped(x: Floats, own: Constraints, costs: Floats) -> Floats:
    """Bounds hold exactly."""
    return np.asarray(np.clip(x, own.lower, own.upper) * (costs < np.inf) + 0.0)


def _failure(status: int) -> Answer:
    if status in _KNOWN:
        return Answer(Status(status))
    return Answer(Status.FAILED, cause=ArithmeticError(_NO_KKT))

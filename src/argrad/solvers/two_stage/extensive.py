"""The extensive form: one program with a copy of the recourse for each scenario.

Its columns are x and then each scenario's y; its rows are A's and then each scenario's [T W]. CVaR
adds the columns (t, u) and a row u_s + t >= cost of scenario s (Rockafellar and Uryasev, 2000).
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Answer, Answers, Floats, Integers, Status
from argrad.solvers.milp.program import Constraints, Program
from argrad.solvers.milp.scaling import rows_of_entries
from argrad.solvers.milp.solver import LinearSolver
from argrad.solvers.two_stage.program import (
    Fields,
    Numbers,
    Recourse,
    TwoStageProgram,
    of_rows,
    placed,
)

_KEPT_FORMS = 64
_CHUNK = 2**21  # numbers of extensive forms that are in memory at once


class ExtensiveForm:
    """The layout for `count` scenarios."""

    def __init__(self, program: TwoStageProgram, count: int, cvar: float) -> None:
        self.program, self.count, self.cvar = program, count, cvar
        matrix, n1, m1 = program.matrix, program.first_columns, program.first_rows
        (m, n), scenario = matrix.shape, np.arange(count)[:, None]
        self._firsts = Fields(n1, n1, n1, m1, m1, int(matrix.indptr[m1]))
        rows, columns = rows_of_entries(matrix), matrix.indices
        rows = self._joined(rows + scenario * (m - m1), self._firsts.entries)
        columns = columns + (columns >= n1) * scenario * (n - n1)
        columns = self._joined(columns, self._firsts.entries)
        self.shape = m1 + count * (m - m1), n1 + count * (n - n1)
        self.integer = self._joined(program.integer, n1)
        if cvar:
            own = np.arange(n) + (np.arange(n) >= n1) * scenario * (n - n1)
            t = np.full((count, 1), self.shape[1])
            rows = np.append(rows, self.shape[0] + np.repeat(scenario, n + 2))
            columns = np.append(columns, np.hstack([own, t, t + 1 + scenario]))
            self.shape = self.shape[0] + count, self.shape[1] + 1 + count
            self.integer = np.append(self.integer, np.zeros(1 + count, bool))
        self.rows, self.columns = rows, columns  # of each entry, in the order of a CSR matrix
        self._starts = rows.searchsorted(np.arange(self.shape[0] + 1))

    def _joined(self, field: NDArray[Any], first: int) -> NDArray[Any]:
        """From (..., count, size): the first stage's once, and then each scenario's others."""
        field = np.broadcast_to(field, (*field.shape[:-2], self.count, field.shape[-1]))
        width = self.count * (field.shape[-1] - first)
        others = field[..., first:].reshape(*field.shape[:-2], width)
        return np.concatenate([field[..., 0, :first], others], axis=-1)

    def numbers(self, each: Numbers, probabilities: Floats) -> Numbers:
        """From those of each scenario, (..., count, size) or (size,), and weights (..., count)."""
        n1, weights = self.program.first_columns, probabilities[..., None]
        _, *others = map(self._joined, each, self._firsts)
        if not self.cvar:
            costs = self._joined(weights * each.costs, n1)
            costs[..., :n1] = (weights * each.costs[..., :n1]).sum(-2)
            return Fields(costs, *others)
        zeros, endless = np.zeros(self.count), np.full(self.count, np.inf)
        costs = _appended(np.zeros(self.shape[1] - self.count - 1), np.ones(1))
        each_cost = _appended(-each.costs, np.ones(2))
        tails = (np.append(-np.inf, zeros), np.append(np.inf, endless), zeros, endless)
        return Fields(
            _appended(costs, probabilities / (1 - self.cvar)),
            *map(_appended, others, (*tails, self._joined(each_cost, 0))),
        )

    def pull_back(self, gradients: Numbers) -> Numbers:
        """From those for the form's numbers, (batch, size), those for each scenario's.

        The solution does not move with the costs, except where they stand in the rows of CVaR.
        """
        program, batch = self.program, len(gradients.lower)

        def each(field: Floats, first: int, own: Floats) -> Floats:
            parts, rest = np.zeros((batch, self.count, len(own))), len(own) - first
            parts[:, 0, :first] = field[:, :first]
            others = field[:, first : first + self.count * rest]
            parts[..., first:] = others.reshape(batch, self.count, rest)
            return parts

        n = len(program.integer)
        costs: Floats = np.zeros((batch, self.count, n))
        if self.cvar:
            last = gradients.entries[:, -self.count * (n + 2) :]
            costs = -last.reshape(batch, self.count, n + 2)[..., :n]
        return Fields(costs, *map(each, gradients[1:], self._firsts[1:], program.numbers[1:]))

    def point(self, solutions: Floats, costs: Floats, probabilities: Floats) -> Floats:
        """The form's solution, from each scenario's (x, y) and costs, (batch, count, n)."""
        point = self._joined(solutions, self.program.first_columns)
        if not self.cvar:
            return point
        totals = (costs * solutions).sum(-1)
        order = totals.argsort(-1)
        below = np.take_along_axis(probabilities, order, -1).cumsum(-1)[:, :-1] < self.cvar
        t = np.take_along_axis(np.sort(totals), below.sum(-1, keepdims=True), -1)
        return np.hstack([point, t, np.maximum(totals - t, 0.0)])

    def constraints(self, numbers: Numbers) -> Constraints:
        """With the entries of the first instance."""
        entries = numbers.entries.reshape(-1, len(self.rows))[0] if len(self.rows) else np.zeros(0)
        matrix = sparse.csr_array((entries, self.columns, self._starts), self.shape)
        return Constraints(matrix, *numbers[3:5], *numbers[1:3], self.integer)


def _appended(head: Floats, tail: Floats) -> Floats:
    batch = np.broadcast_shapes(head.shape[:-1], tail.shape[:-1])
    return np.concatenate([np.broadcast_to(x, (*batch, x.shape[-1])) for x in (head, tail)], -1)


class ExtensiveSolver:
    """Any two-stage program, on flat batches of float64, by the MILP solver."""

    def __init__(self, program: TwoStageProgram) -> None:
        self.program = program
        self.form = lru_cache(_KEPT_FORMS)(lambda count, cvar: ExtensiveForm(program, count, cvar))
        self._shared = lru_cache(_KEPT_FORMS)(self._for_own_numbers)

    def first_stage(self, scenarios: Floats, probabilities: Floats, known: Numbers) -> Answers:
        """The best x for scenarios (batch, S, k). The probabilities add up to 1; some may be 0."""
        answers = Answers(np.empty((len(scenarios), self.program.first_columns)))
        for form, rows, kept in self.groups(probabilities):
            each = placed(of_rows(known, rows[:, None]), self.program.uncertain, scenarios[kept])
            copy_rows(self.solve(form, form.numbers(each, probabilities[kept])), answers, rows)
        return answers

    def groups(
        self, probabilities: Floats
    ) -> Iterator[tuple[ExtensiveForm, Integers, tuple[Integers, Integers]]]:
        """Instances that keep as many scenarios, with an index (rows, count) of those."""
        counts = np.count_nonzero(probabilities, axis=1)
        for count in np.unique(counts).tolist():
            form, alike = self.form(count, self.program.cvar), np.flatnonzero(counts == count)
            step = max(_CHUNK // (sum(form.shape) + len(form.rows)), 1)
            for rows in np.split(alike, range(step, len(alike), step)):
                scenarios = probabilities[rows].nonzero()[1].reshape(-1, count)
                yield form, rows, (rows[:, None], scenarios)

    def recourse(
        self, decision: Floats, outcome: Floats, known: Numbers, with_duals: bool = False
    ) -> Recourse:
        """The best y for each x, which is taken to meet A's rows and its own bounds."""
        return self.recourse_within(decision, decision, outcome, known, with_duals)

    def recourse_within(
        self, lower: Floats, upper: Floats, outcome: Floats, known: Numbers, with_duals: bool
    ) -> Recourse:
        """The same, for an x that may lie anywhere between two bounds."""
        numbers = held(self.program, placed(known, self.program.uncertain, outcome), lower, upper)
        numbers = numbers._replace(costs=np.broadcast_to(numbers.costs, numbers.lower.shape))
        answers = self.solve(form := self.form(1, 0.0), numbers)
        if not with_duals:
            return Recourse(answers)
        from argrad.solvers.milp.sensitivity import duals

        found = duals(form.constraints(numbers), numbers.costs, answers.solutions, numbers.entries)
        return Recourse(answers, found.rhs)

    def solve(self, form: ExtensiveForm, numbers: Numbers) -> Answers:
        """A flat batch of extensive forms. The costs have a row for each."""
        costs, (solver, own) = numbers.costs, self._shared(form)
        # Row by row, so that ties fall the same way in any batch.
        is_own = np.broadcast_to((numbers.entries == own).all(-1), len(costs))
        if not len(costs):
            return Answers(costs)
        if is_own.all():
            sides = [np.broadcast_to(x, (len(costs), x.shape[-1])) for x in numbers[1:5]]
            return solver.solve(costs, solver.program.within(*sides[2:], *sides[:2]))
        if not is_own.any():
            entries = np.broadcast_to(numbers.entries, (len(costs), len(own)))
            return solver.solve_each(costs, form.constraints(numbers), entries)
        answers = Answers(costs)
        for rows in (np.flatnonzero(is_own), np.flatnonzero(~is_own)):
            copy_rows(self.solve(form, of_rows(numbers, rows)), answers, rows)
        return answers

    def _for_own_numbers(self, form: ExtensiveForm) -> tuple[LinearSolver, Floats]:
        program = self.program
        numbers = form.numbers(program.numbers, np.full(form.count, 1 / form.count))
        scaled = Program.scaled(form.constraints(numbers))
        return LinearSolver(scaled, numbers.costs, program.time_limit, program.gap), numbers.entries


def held(program: TwoStageProgram, numbers: Numbers, lower: Floats, upper: Floats) -> Numbers:
    """With these bounds on x, and A's rows let go."""
    n1, m1 = program.first_columns, program.first_rows
    lower, upper = (
        _appended(lower, numbers.lower[..., n1:]),
        _appended(upper, numbers.upper[..., n1:]),
    )
    row_lower = _appended(np.full(m1, -np.inf), numbers.row_lower[..., m1:])
    row_upper = _appended(np.full(m1, np.inf), numbers.row_upper[..., m1:])
    return Fields(numbers.costs, lower, upper, row_lower, row_upper, numbers.entries)


def copy_rows(part: Answers, answers: Answers, rows: Integers) -> None:
    """Record `part` at these rows, with as many of its columns as `answers` has."""
    width = np.size(answers.solutions, 1)
    answers.solutions[rows], answers.status[rows] = part.solutions[:, :width], part.status
    for at in np.flatnonzero(part.status != Status.OPTIMAL).tolist():
        status, solution = Status(part.status[at]), part.solutions[at, :width]
        answer = Answer(status, solution, part.gaps.get(at, 0.0), part.causes.get(at))
        answers.record(int(rows[at]), answer)

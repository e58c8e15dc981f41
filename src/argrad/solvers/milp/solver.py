"""Any linear program: the compiled search if it is small enough, then exact arithmetic or HiGHS."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Status, are_valid
from argrad.solvers.milp.program import Constraints, Program

if TYPE_CHECKING:  # a program that goes to another solver needs no Numba
    from argrad._runtime.batch import Kernel
    from argrad.solvers.milp.prepare import Preparation

# A search counts its work rather than its seconds, so that answers repeat. It is sure of the first
# budget, and earns the second as it closes a share of its tree.
WORK_PER_SECOND = 7e8
_SECONDS = (0.04, 1.5)
_EXACT_SECONDS = (0.1, 0.3)
_LAST_RESORT = 20  # times those, where HiGHS is not to be trusted or has failed
_MANY_INTEGERS = 500
_FEW_ENTRIES = 300
Made = TypeVar("Made")


class LinearSolver:
    """Minimises. `typical` are costs to prepare for, and `rule` is a rule of `branching`."""

    def __init__(
        self,
        program: Program,
        typical: Floats | None = None,
        time_limit: float | None = None,
        gap: float = 0.0,
        rule: Callable[[int], int] | None = None,
    ) -> None:
        self.program, self._gap, self._rule = program, gap, rule
        self._time_limit = np.inf if time_limit is None else time_limit
        ones = np.ones(len(program.lower))
        self._directions = ([] if typical is None else [typical]) + [ones, -ones]
        self._made: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Two threads may both make it, but all keep the first: compiled code holds its address."""
        made: Made = self._made[key] if key in self._made else self._made.setdefault(key, make())
        return made

    def _work(self, seconds: Sequence[float] | Floats) -> Floats:
        return np.asarray(np.minimum(seconds, self._time_limit / 10) * WORK_PER_SECOND)

    def _budget(self) -> Floats:
        # The search is exact, so it is of little use to those who ask for a gap.
        work = self._work(_SECONDS[:1] * 2 if self._gap else _SECONDS)
        # With many integers, a closed share of the tree promises less.
        return work * (1, _MANY_INTEGERS / max(int(self.program.integer.sum()), _MANY_INTEGERS))

    def _prepared(self, varying: bool) -> Preparation | None:
        def prepare() -> Preparation | None:
            from argrad.solvers.milp.prepare import Preparation, is_small

            if not is_small(self.program):
                return None
            return Preparation(self.program, self._directions, varying, self._budget(), self._rule)

        return self._once(("search", varying), prepare)

    @property
    def kernel(self) -> Kernel | None:
        prepared = self._prepared(varying=False)
        return prepared.kernel if prepared else None

    def solve(self, costs: Floats, own: Program | None = None) -> Answers:
        """`own` is the program with a row of bounds for each instance."""
        prepared = self._prepared(varying=own is not None)
        data = prepared.data(own) if prepared and own else None
        answers = prepared.kernel.solve(costs, data) if prepared else None
        return self._completed(costs, answers, own.instance if own else lambda _: self.program)

    def solve_each(self, costs: Floats, own: Constraints, entries: Floats) -> Answers:
        """`own`, in the user's units, has a row of bounds, and of `entries`, for each instance."""
        from argrad.solvers.milp.prepare import Preparation, is_small

        answers = None
        if is_small(self.program):
            whole = Program.scaled(own.joined(entries, slice(None)))
            prepared = Preparation(whole, [], True, self._budget(), self._rule, len(costs))
            answers = prepared.kernel.solve(costs, prepared.block_data)
        return self._completed(
            costs, answers, lambda row: Program.scaled(own.joined(entries, slice(row, row + 1)))
        )

    def _completed(
        self, costs: Floats, searched: Answers | None, instance: Callable[[int], Program]
    ) -> Answers:
        """With the rows that the search has left, or with all if there was none."""
        answers = searched or Answers(costs)
        if searched is None:
            answers.status[:], answers.solutions[:] = STALLED, np.nan
        elif answers.all_optimal or not np.isin(answers.status, (STALLED, Status.FAILED)).any():
            return answers
        from argrad.solvers.milp import highs

        def finish(row: int) -> Answer:
            incumbent, row_costs = (x[row].astype(np.float64) for x in (answers.solutions, costs))
            if not are_valid(row_costs):
                return Answer(Status.INVALID_COSTS)
            program = instance(row)
            if searched is None:
                return self._on_highs(program, row_costs, incumbent)
            return self._finish(program, row_costs, incumbent, answers.status[row] == Status.FAILED)

        highs.finish_rows(finish, answers)
        return answers

    def _finish(
        self, program: Program, costs: Floats, incumbent: Floats, is_unresolved: bool
    ) -> Answer:
        """A row that the search has left. Exact arithmetic proves its answers, so it is preferred.

        HiGHS goes first only where the numbers suit it, and the tree or the LP is large.
        """
        from argrad.solvers.milp import highs
        from argrad.solvers.milp.exact_fallback import search_exactly

        def exactly(budget: int) -> Answer:
            work = self._work(budget * np.array(_EXACT_SECONDS))
            return search_exactly(program, costs, work, self._rule)

        began, is_unsafe = time.monotonic(), not self._gap and highs.is_ill_scaled(program, costs)
        is_large_lp = not program.integer.any() and program.matrix.nnz > _FEW_ENTRIES
        if is_unsafe or (is_unresolved and not is_large_lp):
            answer = exactly(_LAST_RESORT if is_unsafe else 1)
            if answer.status != Status.FAILED:
                return answer
            incumbent = incumbent if answer.solution is None else answer.solution
        answer = self._on_highs(program, costs, incumbent, time.monotonic() - began)
        if answer.status == Status.FAILED and not is_unsafe:
            again = exactly(_LAST_RESORT)
            return answer if again.status == Status.FAILED else again
        return answer

    def _on_highs(
        self, program: Program, costs: Floats, incumbent: Floats, spent: float = 0.0
    ) -> Answer:
        from argrad.solvers.milp import highs

        start = highs.Start(solution=None if np.isnan(incumbent).any() else incumbent)
        is_own = len(self._directions) == 3 and np.array_equal(costs, self._directions[0])
        if not (program.integer.any() or is_own):
            finite = np.where(costs < np.inf, costs, 0.0)
            way = int(np.argmax([finite @ d / (np.linalg.norm(d) or 1) for d in self._directions]))
            limits = highs.Limits(time.monotonic() + self._time_limit)
            start = self._once(
                way, lambda: highs.best_start(self.program, self._directions[way], limits)
            )
        limits = highs.Limits(time.monotonic() + self._time_limit - spent, gap=self._gap)
        return highs.minimize(program, costs, limits, start)

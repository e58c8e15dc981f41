"""The 0-1 knapsack: enumeration if it is tiny, else a compiled search and, past its budget, HiGHS.

With several resources, each of the last two is far quicker on some instances: HiGHS where its
presolve and cuts help (sparse weights, equal items), the search on dense, correlated ones. So they
take turns: a short search, a few nodes of HiGHS, a long search, and HiGHS to the end. If HiGHS
cannot tell the best solutions apart, branch and bound has the last turn.
"""

import time
from collections.abc import Callable
from functools import cached_property

import numpy as np

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Integers, Status
from argrad._runtime.batch import Kernel
from argrad._runtime.threads import Cancellation, cancellation
from argrad.solvers.knapsack.branch_and_bound import branch_and_bound, many_resources
from argrad.solvers.knapsack.enumeration import best_listed, full_packings, list_scratch
from argrad.solvers.knapsack.expanding_core import expand_core, one_resource
from argrad.solvers.knapsack.integers import integer_models, integer_profits

# A search counts its steps rather than its seconds, so that answers repeat.
_STEPS_PER_SECOND = (5e7, 2e8)  # with one resource, and with several
_SEARCH_SECONDS = (0.25, 20.0)
_FEW_NODES = 20
_UNLIMITED = 2**62  # steps, or nanoseconds


def _steps(seconds: float, resources: int, time_limit: float | None) -> int:
    return int(min(seconds, (time_limit or np.inf) / 3) * _STEPS_PER_SECOND[resources > 1])


def short_search(
    resources: int, time_limit: float | None
) -> tuple[Callable[..., int], list[list[int]]]:
    """The kernel of the first turn, and its table."""
    thousands = -(-_steps(_SEARCH_SECONDS[0], resources, time_limit) // 1000)
    return one_resource if resources == 1 else many_resources, [[thousands]]


class KnapsackSolver:
    """Minimises. `weights` is (resources, items) and `capacity` is (resources,)."""

    def __init__(self, weights: Floats, capacity: Floats, time_limit: float | None) -> None:
        self._resources, self._items = weights.shape
        self._time_limit = np.inf if time_limit is None else time_limit
        self._model = self._models(weights[None], capacity[None])[0]
        table = full_packings(self._model, self._items)
        if table is None:
            self.kernel = self._short_search
        else:
            scratch = list_scratch(self._items)
            self.kernel = Kernel(best_listed, self._items, table=table, integers=scratch)

    @cached_property
    def _short_search(self) -> Kernel:
        """It is slow to compile, and may not be needed."""
        search, table = short_search(self._resources, self._time_limit)
        data = self._model.view(np.float64)
        return Kernel(search, self._items, table=table, data=data, integers=self._items)

    def _models(self, weights: Floats, capacity: Floats) -> Integers:
        flat = weights.reshape(len(weights), self._resources * self._items)
        rows = np.empty((len(flat), self._resources + flat.shape[1]))
        return integer_models(np.concatenate([capacity, flat], axis=1, out=rows), self._resources)

    def solve(self, costs: Floats, own: tuple[Floats, Floats] | None = None) -> Answers:
        """`own` holds the weights and the capacity of each row."""
        if own is None:
            models, answers = None, self.kernel.solve(costs)
        else:
            models = self._models(*own)
            answers = self._short_search.solve(costs, models.view(np.float64))
        if not answers.all_optimal and STALLED in answers.status:
            from argrad.solvers.milp import highs

            def finish(row: int) -> Answer:
                model = self._model if models is None else models[row]
                return self._finish(costs[row].astype(float), model, answers.solutions[row])

            highs.finish_rows(finish, answers, [STALLED])
        return answers

    def _finish(self, costs: Floats, model: Integers, incumbent: Floats) -> Answer:
        from argrad.solvers.knapsack.highs import gap, improve
        from argrad.solvers.milp.highs import Limits

        began, third = time.monotonic(), self._time_limit / 3
        deadline = began + self._time_limit - min(_SEARCH_SECONDS[0], third)
        profits, chosen = np.empty(len(costs), np.int64), incumbent.astype(float)
        instance = profits, model, integer_profits(costs.copy(), model, profits)
        has_several = self._resources > 1  # with one, HiGHS has nothing that the search lacks
        search = (expand_core, branch_and_bound)[has_several]
        steps = _steps(_SEARCH_SECONDS[1], self._resources, self._time_limit)
        if (
            (has_several and improve(*instance, Limits(began + third, _FEW_NODES), chosen) == 0)
            or _run(search, instance, steps, deadline, chosen)
            or (headroom := improve(*instance, Limits(deadline), chosen)) == 0
            or _run(branch_and_bound, instance, _UNLIMITED, deadline, chosen)
        ):
            return Answer(Status.OPTIMAL, chosen)
        if time.monotonic() + 0.02 >= deadline:  # on Windows this clock ticks every 15.6 ms
            return Answer(Status.TIME_LIMIT, chosen, gap(costs, profits, model, chosen, headroom))
        complaint = (
            "the knapsack is too large for branch and bound, and its best solutions differ too "
            "little for HiGHS; round the weights and the values to 5 digits"
        )
        return Answer(Status.FAILED, cause=ArithmeticError(complaint))


def _run(
    search: Callable[..., bool],
    instance: tuple[Integers, Integers, bool],
    steps: int,
    deadline: float,
    chosen: Floats,
) -> bool:
    """Improve on `chosen` until the deadline, or until the caller is interrupted."""
    known = int(instance[0] @ chosen.astype(np.int64))
    left = int(np.ceil(min(1e9 * (deadline - time.monotonic()), _UNLIMITED)))
    stop_at = np.array([time.perf_counter_ns() + left])
    with (cancellation() or Cancellation()).through(lambda: stop_at.fill(0)):
        return search(*instance, known, steps, stop_at.ctypes.data, chosen)

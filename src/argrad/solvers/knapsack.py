"""The 0-1 knapsack: a list if it is tiny, else a compiled search, and HiGHS where that stalls.

With several resources, each of the last two is far quicker on some instances: HiGHS where its
presolve and cuts bite (sparse weights, equal items), the search on dense, correlated ones. So they
take turns: a short search, a few nodes of HiGHS, a long search, and HiGHS to the end.
"""

import time
from functools import cached_property

import numpy as np

from argrad.solvers.answers import STALLED, Answer, Answers, Floats, Status
from argrad.solvers.batch import Kernel
from argrad.solvers.knapsack_list import best_listed, full_packings
from argrad.solvers.knapsack_states import one_resource
from argrad.solvers.knapsack_tree import many_resources

# A search counts its steps rather than its seconds, so that answers repeat.
_STEPS_PER_SECOND = {one_resource: 5e7, many_resources: 2e8}
_SEARCH_SECONDS = (0.25, 20.0)
_FEW_NODES = 20


class KnapsackSolver:
    """Minimises. `weights` is (resources, items) and `capacity` is (resources,)."""

    def __init__(self, weights: Floats, capacity: Floats, time_limit: float | None) -> None:
        self._resources, self._items = weights.shape
        self._time_limit = np.inf if time_limit is None else time_limit
        self._data = self._pack(weights[None], capacity[None])
        packings = full_packings(weights, self._data[0, : self._resources])
        if packings is None:
            self.kernel = self._searches[0]
        else:
            self.kernel = Kernel(best_listed, self._items, data=packings, reals=packings.shape[1])

    @cached_property
    def _searches(self) -> list[Kernel]:
        """The short search and the long one. They are slow to compile, and may not be needed."""
        search = one_resource if self._resources == 1 else many_resources
        n, thousands_per_second = self._items, _STEPS_PER_SECOND[search] / 1000
        seconds = np.minimum(_SEARCH_SECONDS, self._time_limit / 3)
        return [
            Kernel(search, n, table=[[steps]], data=self._data, reals=3 * n, integers=n)
            for steps in np.ceil(seconds * thousands_per_second)
        ]

    def _pack(self, weights: Floats, capacity: Floats) -> Floats:
        # Rounding must not keep 0.1 + 0.2 out of 0.3, and slack must not let whole numbers in.
        capacity = capacity.astype(np.float64)
        slack = np.clip(capacity * (max(self._items, 32) * 2.0**-52), 0.0, 0.25)
        flat = weights.reshape(len(weights), self._resources * self._items)
        return np.concatenate([capacity + slack, flat], axis=1, dtype=np.float64)

    def solve(self, costs: Floats, own: tuple[Floats, Floats] | None = None) -> Answers:
        """`own` holds the weights and the capacity of each row."""
        data = None if own is None else self._pack(*own)
        answers = (self.kernel if data is None else self._searches[0]).solve(costs, data)
        if not answers.all_optimal and STALLED in answers.status:
            from argrad.solvers import highs

            def finish(row: int) -> Answer:
                packed = self._data[0] if data is None else data[row]
                return self._finish(costs[row].astype(np.float64), packed, answers.solutions[row])

            highs.finish_stalled(finish, answers)
        return answers

    def _finish(self, costs: Floats, data: Floats, incumbent: Floats) -> Answer:
        began, third = time.monotonic(), self._time_limit / 3
        capacity, weights = data[: self._resources], data[self._resources :].reshape(-1, len(costs))
        useful = (costs < 0) & (weights <= capacity[:, None]).all(axis=0)
        costs, weights = np.where(useful, costs, 0.0), weights * useful
        if self._resources > 1:  # with one, HiGHS has nothing that the search lacks
            answer = _on_highs(costs, weights, capacity, incumbent, began + third, _FEW_NODES)
            if answer.status == Status.OPTIMAL:
                return answer
            incumbent = incumbent if answer.solution is None else answer.solution
        searched = self._searches[1].solve(costs[None], data[None])
        if searched.all_optimal:
            return Answer(Status.OPTIMAL, searched.solutions[0])
        if costs @ searched.solutions[0] < costs @ incumbent:
            incumbent = searched.solutions[0]
        deadline = began + self._time_limit - min(_SEARCH_SECONDS[0], third)
        return _on_highs(costs, weights, capacity, incumbent, deadline)


def _on_highs(
    costs: Floats,
    weights: Floats,
    capacity: Floats,
    incumbent: Floats,
    deadline: float,
    nodes: int | None = None,
) -> Answer:
    """The answer of HiGHS, held to the search's rule of what fits and to what it has found."""
    from argrad.solvers import highs
    from argrad.solvers.program import Program

    columns = (np.zeros(len(costs)), 1.0 * (costs < 0), np.ones(len(costs), bool))
    rows, limits = weights, capacity
    while True:
        model = Program.scaled(rows, np.full(len(limits), -np.inf), limits, *columns)
        answer = highs.minimize(model, costs, highs.Limits(deadline, nodes))
        x = answer.solution
        if x is None or (weights @ x <= capacity).all():
            break
        # Over capacity by less than HiGHS can see: forbid these items together.
        rows, limits = np.vstack([rows, x]), np.append(limits, x.sum() - 1)
    theirs, ours = 0.0 if x is None else float(costs @ x), float(costs @ incumbent)
    if answer.status == Status.TIME_LIMIT and (x is None or ours < theirs):
        bound = theirs * (1 + answer.gap) if theirs else costs.sum()
        return Answer(Status.TIME_LIMIT, incumbent, bound / ours - 1 if ours else np.inf)
    if answer.status == Status.OPTIMAL and ours < theirs * (1 + 1e-12):
        refuted = ArithmeticError("HiGHS calls optimal what the search has beaten")
        return Answer(Status.FAILED, cause=refuted)
    return answer

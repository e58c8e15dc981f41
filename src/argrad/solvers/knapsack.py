"""The 0-1 knapsack: a compiled search first, and HiGHS for the rows on which that stalls."""

import numpy as np

from argrad.solvers.answers import STALLED, Answer, Answers, Floats, Status
from argrad.solvers.batch import Kernel
from argrad.solvers.knapsack_states import one_resource
from argrad.solvers.knapsack_tree import many_resources

# The search counts its steps rather than its seconds, so that answers repeat.
_STEPS_PER_SECOND = {one_resource: 1e8, many_resources: 2e8}
_SEARCH_SECONDS = 20.0


class KnapsackSolver:
    """Minimises. `weights` is (resources, items) and `capacity` is (resources,)."""

    def __init__(self, weights: Floats, capacity: Floats, time_limit: float | None) -> None:
        self._resources, self._items = weights.shape
        search = one_resource if self._resources == 1 else many_resources
        seconds = _SEARCH_SECONDS if time_limit is None else min(_SEARCH_SECONDS, time_limit / 2)
        self._time_left = None if time_limit is None else time_limit - seconds
        self._data = self._pack(weights[None], capacity[None])
        self.kernel = Kernel(
            search,
            self._items,
            table=[[1 + int(seconds * _STEPS_PER_SECOND[search] / 1000)]],
            data=self._data,
            reals=3 * self._items,
            integers=self._items,
        )

    def _pack(self, weights: Floats, capacity: Floats) -> Floats:
        # Rounding must not keep 0.1 + 0.2 out of 0.3, and slack must not let whole numbers in.
        capacity = capacity.astype(np.float64)
        slack = np.clip(capacity * (max(self._items, 32) * 2.0**-52), 0.0, 0.25)
        flat = weights.reshape(len(weights), self._resources * self._items)
        return np.concatenate([capacity + slack, flat], axis=1, dtype=np.float64)

    def solve(self, costs: Floats, own: tuple[Floats, Floats] | None = None) -> Answers:
        """`own` holds the weights and the capacity of each row."""
        data = None if own is None else self._pack(*own)
        answers = self.kernel.solve(costs, data)
        if not answers.all_optimal and STALLED in answers.status:
            from argrad.solvers import highs

            def finish(row: int) -> Answer:
                packed = self._data[0] if data is None else data[row]
                return self._hand_over(costs[row], packed, answers.solutions[row])

            highs.solve_each(finish, np.flatnonzero(answers.status == STALLED).tolist(), answers)
        return answers

    def _hand_over(self, costs: Floats, data: Floats, incumbent: Floats) -> Answer:
        from argrad.solvers import highs

        deadline = highs.deadline_after(self._time_left)
        capacity, weights = data[: self._resources], data[self._resources :].reshape(-1, len(costs))
        useful = (costs < 0) & (weights <= capacity[:, None]).all(axis=0)
        costs = np.where(useful, costs, 0.0).astype(np.float64)
        columns = (np.zeros(len(costs)), useful.astype(np.float64), np.ones(len(costs), bool))
        rows, limits = weights * useful, capacity
        while True:
            model = highs.Model.scaled(rows, np.full(len(limits), -np.inf), limits, *columns)
            answer = highs.minimize(model, costs, deadline)
            x = answer.solution
            if x is None or (weights @ x <= capacity).all():
                break
            # Over capacity by less than HiGHS can see: forbid these items together.
            rows, limits = np.vstack([rows, x]), np.append(limits, x.sum() - 1)
        if answer.status == Status.TIME_LIMIT and (x is None or costs @ incumbent < costs @ x):
            value = costs @ incumbent
            bound = (
                costs.sum() if x is None else (costs @ x) * (1 + answer.gap) if x.any() else None
            )
            gap = np.inf if bound is None or not value else max(bound / value - 1, 0.0)
            return Answer(Status.TIME_LIMIT, incumbent, gap)
        if x is not None and costs @ incumbent < costs @ x:
            if costs @ incumbent < (1 + 1e-12) * (costs @ x):
                refuted = ArithmeticError("HiGHS calls optimal what the search has beaten")
                return Answer(Status.FAILED, cause=refuted)
            return Answer(Status.OPTIMAL, incumbent)
        return answer

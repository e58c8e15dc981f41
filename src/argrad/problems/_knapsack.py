"""Packing items under one or several capacities."""

from typing import Any

import numpy as np

from argrad.errors import InputError, check_positive
from argrad.problems._base import Problem, check_shape, frozen_copy
from argrad.solvers.answers import Answers, Floats, Status
from argrad.solvers.knapsack import KnapsackSolver
from argrad.solvers.knapsack_list import best_listed


class Knapsack(Problem):
    """Choose items for the most value, with weights @ w <= capacity.

    `weights` is (items,) with a number for `capacity`, or (resources, items) with a capacity for
    each resource or one for all. Weights are real and not negative. An item of no positive value
    is never chosen. `time_limit` is in seconds for each instance. Data: `weights`, `capacity`.
    """

    weights: Floats
    capacity: Floats
    time_limit: float | None
    _solver: KnapsackSolver
    _data_names = ("weights", "capacity")

    def __init__(self, weights: Any, capacity: Any, time_limit: float | None = None) -> None:
        weights, capacity = frozen_copy(weights), frozen_copy(capacity)
        if weights.ndim not in (1, 2) or not weights.size:
            raise InputError(
                f"weights must be (items,) or (resources, items), not {weights.shape}."
            )
        resources, shape = weights.shape[:-1], check_shape(weights.shape[-1])
        if capacity.size != 1 and capacity.shape != resources:
            raise InputError(
                f"weights of shape {weights.shape} need a capacity of shape {resources}, not "
                f"{capacity.shape}. Capacities that differ by instance go to solve(capacity=...)."
            )
        capacity = np.broadcast_to(capacity.squeeze(), resources)
        if fault := _fault(weights, capacity):
            raise InputError(f"The knapsack {fault}")
        if time_limit is not None:
            check_positive("time_limit", time_limit)
        solver = KnapsackSolver(np.atleast_2d(weights), np.atleast_1d(capacity), time_limit)
        self._define(
            *((weights, capacity, time_limit), shape, "max"),
            weights=weights,
            capacity=capacity,
            time_limit=time_limit,
            _solver=solver,
            _kernel=solver.kernel,
            _suits_gpu=solver.kernel.parts()[0] is best_listed,
        )

    def _minimize(self, costs: Floats, data: dict[str, Any]) -> Answers:
        if not data:
            return self._solver.solve(costs)
        rows, resources = len(costs), self.capacity.size
        weights = self._per_row("weights", data, rows).reshape(rows, resources, *self.shape)
        capacity = self._per_row("capacity", data, rows).reshape(rows, resources)
        return self._solver.solve(costs, (weights, capacity))

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        return _fault(data.get("weights", self.weights), data.get("capacity", self.capacity))


def _fault(weights: Floats, capacity: Floats) -> str:
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        return (
            f"has a weight of {weights[bad][0]} at {np.argwhere(bad)[0].tolist()}: weights must "
            "be finite and not negative (MILP takes negative ones)."
        )
    if not (capacity >= 0).all():
        verdict = "has" if np.isnan(capacity).any() else "is infeasible: it has"
        return f"{verdict} a capacity of {capacity}, which must be 0 or more."
    return ""

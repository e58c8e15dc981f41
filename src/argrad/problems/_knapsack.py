"""Packing items under one or several capacities."""

from functools import cached_property

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._runtime.answers import Answers, Floats, Status
from argrad._runtime.batch import Kernel
from argrad.errors import InputError, check_positive
from argrad.problems.base import Problem, check_shape, frozen_copy
from argrad.problems.on_gpu import OnGpu
from argrad.problems.request import Data, Request
from argrad.solvers.feasibility import is_packing
from argrad.solvers.knapsack.enumeration import best_listed
from argrad.solvers.knapsack.solver import KnapsackSolver


class Knapsack(Problem):
    """Choose items for the greatest value, with weights @ w <= capacity.

    Values and solutions are (..., items). An item of no positive value is never chosen. Data:
    `weights`, `capacity`.

    Args:
        weights: (items,) or (resources, items), real and not negative. Without them this is a
            template, for `Batch.from_offsets`.
        capacity: A number, or (resources,).
        time_limit: Seconds for each instance.

    Example:
        >>> ag.problems.Knapsack([3, 2, 2], capacity=4).solve([5.0, 3, 3])
        array([0., 1., 1.])
    """

    weights: Floats
    capacity: Floats
    time_limit: float | None
    _solver: KnapsackSolver
    _data_names = ("weights", "capacity")

    def __init__(
        self, weights: Array = None, capacity: Array = None, time_limit: float | None = None
    ) -> None:
        if time_limit is not None:
            check_positive("time_limit", time_limit)
        if weights is None:
            self._define_template(capacity, time_limit)
            return
        if capacity is None:
            raise InputError("A knapsack with weights needs a capacity too.")
        given = as_numpy(weights), as_numpy(capacity)
        weights, capacity = map(frozen_copy, given)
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
        if fault := _fault(weights, capacity) or _rounding_fault(*given):
            raise InputError(f"The knapsack {fault}")
        solver = KnapsackSolver(np.atleast_2d(weights), np.atleast_1d(capacity), time_limit)
        is_listed = solver.kernel.parts()[0] is best_listed
        self._define(
            *((weights, capacity, time_limit), shape, "max"),
            weights=weights,
            capacity=capacity,
            time_limit=time_limit,
            _solver=solver,
            _kernel=solver.kernel,
            _is_final=is_listed,
            _on_gpu=OnGpu() if is_listed else None,
        )

    def _define_template(self, capacity: Array, time_limit: float | None) -> None:
        if capacity is not None:
            given, capacity = as_numpy(capacity), frozen_copy(capacity)
            if capacity.ndim > 1 or not capacity.size:
                raise InputError(f"capacity must be a number or (resources,), not {given.shape}.")
            if fault := _fault(np.zeros(0), capacity):
                raise InputError(f"The knapsack {fault}")
        own = {"weights": None, "capacity": capacity, "time_limit": time_limit}
        self._define(tuple(own.values()), (0,), "max", **own, _is_template=True)

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        if not data:
            return self._solver.solve(costs)
        rows, resources = len(costs), self.capacity.size
        weights = self._per_row("weights", data, rows).reshape(rows, resources, *self.shape)
        capacity = self._per_row("capacity", data, rows).reshape(rows, resources)
        if (rounded := _would_round(weights, capacity)) is not False:
            capacity = np.where(rounded, np.nan, capacity)
        return self._solver.solve(costs, (weights, capacity))

    @cached_property
    def _checker(self) -> Kernel:
        return Kernel(is_packing, self._size, data=np.append(self.weights, self.capacity))

    def _explain(self, status: Status, data: Data) -> str:
        given = data.get("weights", self.weights), data.get("capacity", self.capacity)
        return knapsack_fault(*given)


def knapsack_fault(weights: Array, capacity: Array) -> str:
    """Finishes the sentence "The knapsack ...", or is empty."""
    return _fault(weights, capacity) or _rounding_fault(weights, capacity)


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


def _lost_in_float64(x: Array) -> Array:
    if x.dtype.kind not in "iu" or int(x.max(initial=0)) <= 2**53:
        return False
    return x % np.maximum(np.spacing(x.astype(np.float64)), 1).astype(x.dtype) != 0


def _would_round(weights: Array, capacity: Array) -> Array:
    """For each resource, whether float64 changes one of its integers, and that may matter."""
    in_weights, in_capacity = _lost_in_float64(weights), _lost_in_float64(capacity)
    if in_weights is False and in_capacity is False:
        return False
    may_bind = capacity < 2 * weights.sum(axis=-1, dtype=np.float64)
    return (np.broadcast_to(in_weights, weights.shape).any(axis=-1) | in_capacity) & may_bind


def _rounding_fault(weights: Array, capacity: Array) -> str:
    if not np.any(_would_round(np.asarray(weights), np.squeeze(capacity))):
        return ""
    return (
        "has a weight or a capacity above 2**53 that float64 would round, and a load could then "
        "pass the capacity. Count in a larger unit, or pass floats to accept the rounding."
    )

"""Capacitated vehicle routing."""

from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Floats, Status
from argrad._runtime.batch import Kernel
from argrad.errors import InputError, check_count
from argrad.problems._edges import EdgeProblem, read_orders
from argrad.problems.base import frozen_copy
from argrad.problems.request import EVERY_ROW, Data
from argrad.solvers.feasibility import is_routing
from argrad.solvers.tsp import held_karp
from argrad.solvers.tsp.fleet import fleet_fault


class CVRP(EdgeProblem):
    """The cheapest routes from node 0 that serve each other node once, within `capacity` each.

    Costs are as for `TSP`. A solution counts the uses of each edge, so a route to one customer
    has a 2. Data: `demands`, `capacity`, `vehicles`.

    Args:
        demands: (nodes,), with 0 for the depot, for up to `MAX_NODES`.
        capacity: That of each vehicle.
        vehicles: The maximum number of routes.

    Example:
        >>> problem = ag.problems.CVRP([0, 1, 1], capacity=1, vehicles=2)
        >>> problem.routes(problem.solve([1.0, 1, 1]))
        [[1], [2]]
    """

    MAX_NODES = 20

    demands: Floats
    capacity: float
    vehicles: int
    _data_names = ("demands", "capacity", "vehicles")

    def __init__(self, demands: Array, capacity: float, vehicles: int) -> None:
        demands, given = frozen_copy(demands), frozen_copy(capacity)
        if demands.ndim != 1 or len(demands) < 2 or given.ndim:
            raise InputError(
                "demands must be (nodes,), for the depot and a customer or more, and capacity one "
                f"number, not shapes {demands.shape} and {given.shape}. Those that differ by "
                "instance go to solve(demands=..., capacity=...)."
            )
        n, capacity, vehicles = len(demands), float(given), check_count("vehicles", vehicles)
        if n > self.MAX_NODES:
            raise InputError(
                f"CVRP is exact, and takes at most {self.MAX_NODES} nodes with the depot, not "
                f"{n}. For more, wrap a heuristic solver in Oracle."
            )
        if fault := fleet_fault(demands, capacity, vehicles):
            raise InputError(f"The routing problem {fault}")
        kernel = Kernel(
            held_karp.vehicle_routes,
            n * (n - 1) // 2,
            table=[[n]],
            data=[*demands, capacity, vehicles],
            **held_karp.fleet_scratch(n),
        )
        self._define_graph(
            *((demands, capacity, vehicles), n),
            demands=demands,
            capacity=capacity,
            vehicles=vehicles,
            _kernel=kernel,
        )

    def routes(self, solution: Array) -> list[Any]:
        """A list of customers for each route, in the order served. A batch gives nested lists."""
        solution = frozen_copy(solution)
        self._check_solution_shape(solution.shape)
        orders = read_orders(solution, self.n, most=self.n).tolist()
        routes = ([list(run) for kept, run in groupby(order, bool) if kept] for order in orders)
        plans = np.fromiter(routes, object)
        nested: list[Any] = plans.reshape(solution.shape[:-1]).tolist()
        return nested

    @cached_property
    def _checker(self) -> Kernel:
        fleet = [*self.demands, self.capacity, self.vehicles]
        return Kernel(is_routing, self._size, data=fleet, integers=4 * self.n)

    def _explain(self, status: Status, data: Data) -> str:
        demands, capacity, vehicles = (data.get(x, getattr(self, x)) for x in self._data_names)
        if fault := fleet_fault(demands, float(capacity), vehicles):
            return fault
        fleet = f"{vehicles:g} vehicle{'s' * int(vehicles > 1)} of capacity {capacity}"
        free = self._serve(np.zeros((1, *self.shape)), data, EVERY_ROW)
        if free.all_optimal:
            return f"is infeasible: every plan for {fleet} uses an edge of infinite cost."
        return (
            f"is infeasible: its demands, {demands.sum()} in all, cannot be packed into {fleet}. "
            "Raise vehicles or capacity."
        )

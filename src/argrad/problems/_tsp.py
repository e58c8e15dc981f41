"""The travelling salesman problem."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output, backend_of
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Status
from argrad._runtime.batch import Kernel
from argrad.errors import check_count, check_positive
from argrad.problems._edges import EdgeProblem, follow_arcs, read_orders
from argrad.problems.on_gpu import OnGpu
from argrad.problems.request import Data, Request
from argrad.solvers.feasibility import is_routing
from argrad.solvers.tsp import held_karp

if TYPE_CHECKING:
    from argrad.solvers.tsp.branch_and_cut import TourSolver

_MAX_FOR_HELD_KARP = 12  # past this, branch and cut is quicker


class TSP(EdgeProblem):
    """The cheapest tour of `n` nodes, with a cost and a 0 or 1 for each of `edges`.

    Those are (..., n (n - 1) / 2), in the order of np.triu_indices(n, 1). Costs may be negative and
    need not obey the triangle inequality, and +inf forbids an edge.

    Args:
        n: The number of nodes, from 3 to `MAX_NODES`.
        directed: Costs and solutions are (..., n, n) instead, where [a, b] is the arc from a to b.
            The diagonal is never used.
        time_limit: In seconds, for each instance.

    Example:
        >>> problem = ag.problems.TSP(4)
        >>> problem.tour(problem.solve([1.0, 1, 5, 5, 1, 1])).tolist()
        [0, 1, 3, 2]
        >>> one_way = ag.problems.TSP(3, directed=True)
        >>> one_way.tour(one_way.solve([[0.0, 9, 1], [1, 0, 9], [9, 1, 0]])).tolist()
        [0, 2, 1]
    """

    MAX_NODES = 1000

    time_limit: float | None
    _solver: "Kernel | TourSolver"
    _has_constant_sum = True

    def __init__(self, n: int, directed: bool = False, time_limit: float | None = None) -> None:
        n = check_count("n, the number of nodes in a tour,", n, 3, self.MAX_NODES)
        if time_limit is not None:
            time_limit = check_positive("time_limit", time_limit)
        directed = bool(directed)
        # Without the defaults, as graphs that earlier releases saved know the problem.
        arguments = (n, directed, time_limit) if directed or time_limit else (n,)
        define = partial(self._define_graph, arguments, n, directed, time_limit=time_limit)
        if n <= _MAX_FOR_HELD_KARP and not directed:
            scratch = held_karp.tour_scratch(n)
            kernel = Kernel(held_karp.held_karp, n * (n - 1) // 2, table=[[n]], **scratch)
            define(_solver=kernel, _kernel=kernel, _on_gpu=OnGpu())
        else:
            from argrad.solvers.tsp.branch_and_cut import TourSolver

            search = TourSolver(n, directed, time_limit)
            define(_solver=search, _kernel=search.kernel, _is_final=False)

    def tour(self, solution: Array) -> Array:
        """The nodes in order, as integers (..., n): node 0, then the lower of its neighbours.

        A directed tour follows its arcs.
        """
        backend = backend_of(solution)
        solution = backend.widen(backend.as_array(solution, solution))
        self._check_solution_shape(solution.shape)
        if self.directed:
            solution = solution.reshape((*solution.shape[:-2], self._size))
        return backend.call_host(_Order(self.n), solution)[0]

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        return self._solver.solve(costs)

    @cached_property
    def _checker(self) -> Kernel | None:
        if self.directed:
            return None
        one_vehicle = [*np.zeros(self.n), 0, 1]
        return Kernel(is_routing, self._size, data=one_vehicle, integers=4 * self.n)

    def _admitted(self, w: Floats, data: Data, is_half: bool) -> Floats:
        return np.where(follow_arcs(w, self.n)[1][:, None], np.rint(w) + 0.0, np.nan)

    def _explain(self, status: Status, data: Data) -> str:
        return "is infeasible: every tour uses an edge of infinite cost."


@dataclass(frozen=True)
class _Order(HostCall):
    n: int

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output((self.n,), integer=True),)

    def __call__(self, *arrays: Array) -> Arrays:
        tours = read_orders(arrays[0], self.n, most=1)[:, : self.n]
        return (np.array(tours).reshape(*arrays[0].shape[:-1], self.n),)

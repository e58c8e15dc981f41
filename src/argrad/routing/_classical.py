"""Routers without learning: our exact solvers, and PyVRP, LKH and CP-SAT."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import import_module
from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np

from argrad import problems
from argrad._runtime.answers import Integers, Status
from argrad._runtime.threads import Cancellation, interruptibly
from argrad.errors import (
    ArgradError,
    InfeasibleError,
    InputError,
    SolverError,
    TimeLimitError,
    check_count,
    require,
)
from argrad.routing._pyvrp import integer_loads, not_negative, on_pyvrp
from argrad.routing.instances import MOST_FOR_MATRIX, Instances, routes_of
from argrad.solvers.tsp.distances import between

_MOST_COSTS = 4_000_000  # in one call of the exact solver

# From an instance alone, the seconds and a seed, to the nodes after node 0; None if it found none.
OneRouter = Callable[[Instances, float | None, int], list[int] | None]


def _check_size(
    name: str, instances: Instances, for_tours: int, for_vehicles: int, is_directed: bool = False
) -> None:
    if instances.has_terms or not is_directed:
        instances.check_plain(name)
    most = for_tours if instances.demands is None else for_vehicles
    if instances.n > most:
        what = "one tour" if instances.demands is None else "vehicles"
        limit = f"takes at most {most:,} nodes for {what}" if most else f"does not route {what}"
        raise InputError(f"{name} {limit}. Choose another router, such as search.")


def _each(
    name: str, route: OneRouter, instances: Instances, seconds: float | None, seed: int
) -> Integers:
    orders = np.zeros((len(instances), instances.width), np.int64)
    is_cycle = instances.demands is None and not (instances.is_directed or instances.has_terms)
    if instances.n <= (3 if is_cycle else 2):  # there is no choice
        orders[:, : instances.n] = np.arange(instances.n)
        return orders
    for row, order in enumerate(orders):
        if (nodes := route(instances.rows(row, row + 1), seconds, seed)) is None:
            who, index = instances.who(row)
            if name == "exact":
                fault = "its demands cannot be packed into the vehicles. Raise vehicles or capacity"
                raise InfeasibleError(f"{who} is infeasible: {fault}.", index)
            remedy = "Raise seconds" + ", vehicles or capacity" * bool(instances.vehicles)
            if instances.terms and instances.terms.span[1]:
                remedy = "Allow more vehicles or longer hours, widen the windows, or raise seconds"
            raise SolverError(f"{name} found no feasible route for {who}. {remedy}.", index)
        order[1 : 1 + len(nodes)] = nodes
    return orders


def _walk(routes: Iterable[Iterable[int]]) -> list[int]:
    return [node for route in routes for node in (0, *route)][1:]


def nearest_neighbour(
    instances: Instances, seconds: float | None = None, seed: int = 0
) -> Integers:
    from argrad.routing._tour_search.driver import nearest_neighbour  # which loads Numba

    return np.asarray(nearest_neighbour(instances))


def exact(instances: Instances, seconds: float | None, seed: int) -> Integers:
    from argrad.problems import CVRP, TSP

    is_tour = instances.demands is None
    _check_size("exact", instances, TSP.MAX_NODES, CVRP.MAX_NODES, is_directed=is_tour)
    if not is_tour or instances.n < 3 or not len(instances):
        return _each("exact", _best_plan, instances, seconds, seed)
    tours, are_proved = best_tours(instances, seconds)
    if not are_proved:
        raise TimeLimitError(
            f"exact proved no tour optimal in {seconds or np.inf:g} s. Raise seconds, or use auto."
        )
    return tours


def best_tours(instances: Instances, seconds: float | None) -> tuple[Integers, bool]:
    """The best that branch and cut finds in the time, and whether all are proved optimal."""
    problem, tours = problems.TSP(instances.n, instances.is_directed, seconds), []
    (a, b), size, are_proved = problem.edges.T[:, None], _MOST_COSTS // len(problem.edges), True
    for start in range(0, len(instances), size):
        costs = between(instances.rule, instances.data[start : start + size], a, b)
        found = problem.solve_info(costs.reshape(-1, *problem.shape))
        tours.append(problem.tour(found.solutions))
        are_proved &= bool((found.status == Status.OPTIMAL).all())
    return np.concatenate(tours).astype(np.int64), are_proved


def _best_plan(one: Instances, seconds: float | None, seed: int) -> list[int] | None:
    assert one.demands is not None
    assert one.capacity is not None
    problem = problems.CVRP(one.demands[0], one.capacity[0], min(one.vehicles or one.n, one.n))
    found = problem.solve_info(problem.edge_costs(one.matrix()))
    return None if found.status == Status.INFEASIBLE else _walk(problem.routes(found.solutions))


def _integer_distances(one: Instances, bits: int) -> Integers:
    """From 0 to 2^bits, with the same best routes but for rounding. Small integers are kept."""
    matrix = not_negative(one)
    if matrix.max() > 2**bits or (matrix != np.rint(matrix)).any():
        matrix = np.rint(np.ldexp(matrix, bits - math.frexp(matrix.max())[1]))
    return matrix.astype(np.int64)


def pyvrp(instances: Instances, seconds: float | None, seed: int) -> Integers:
    if instances.is_directed or instances.has_terms:
        check_count("for pyvrp, the number of nodes", instances.n, 1, MOST_FOR_MATRIX)
    else:
        _check_size("pyvrp", instances, 0, MOST_FOR_MATRIX)
    require("pyvrp.stop", "routing")

    def route(one: Instances, seconds: float | None, seed: int) -> list[int] | None:
        routes = on_pyvrp(one, seconds, seed)
        return None if routes is None else _walk(routes)

    return _each("pyvrp", route, instances, seconds, seed)


def _installed(module: str) -> ModuleType:
    """A library that no extra of ours brings."""
    try:
        return import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise ArgradError(f"This needs {name}, which argrad does not install.") from error


def lkh(instances: Instances, seconds: float | None, seed: int) -> Integers:
    """One run. elkai takes neither a time limit nor a seed."""
    _check_size("lkh", instances, 2000, 0)
    elkai = _installed("elkai")

    def route(one: Instances, *_: object) -> list[int]:
        matrix = _integer_distances(one, 20)  # LKH multiplies by 100, in 32 bits
        *tour, _start = elkai.DistanceMatrix(matrix.tolist()).solve_tsp(runs=1)
        return list(np.roll(tour, -tour.index(0))[1:])

    return _each("lkh", route, instances, seconds, seed)


def cp_sat(instances: Instances, seconds: float | None, seed: int) -> Integers:
    _check_size("cp-sat", instances, 200, 200)
    _installed("ortools.sat.python.cp_model")
    return _each("cp-sat", _on_cp_sat, instances, seconds, seed)


def _on_cp_sat(one: Instances, seconds: float | None, seed: int) -> list[int] | None:
    sat, n = import_module("ortools.sat.python.cp_model"), one.n
    model, matrix = sat.CpModel(), _integer_distances(one, 24).tolist()
    arcs = [(a, b, model.new_bool_var("")) for a in range(n) for b in range(n) if a != b]
    lengths = [matrix[a][b] for a, b, _ in arcs]
    model.minimize(sat.LinearExpr.weighted_sum([used for *_, used in arcs], lengths))
    # Left to itself, it spends a short limit without finding any route.
    first = nearest_neighbour(replace(one, vehicles=None)).ravel().tolist()
    taken = set(pairwise([*first, 0]))
    for a, b, used in arcs:
        model.add_hint(used, (a, b) in taken)
    if one.demands is None:
        model.add_circuit(arcs)
    else:
        assert one.capacity is not None
        whole, (limit,) = integer_loads(one.demands[0], one.capacity, 52)
        unit = np.gcd.reduce(whole) or 1
        demands, capacity = (whole // unit).tolist(), int(limit // unit)
        load = {x: model.new_int_var(demands[x], capacity, "") for x in range(1, n)}
        for route in routes_of(np.array(first)):
            for node, carried in zip(route, accumulate(demands[x] for x in route), strict=True):
                model.add_hint(load[node], carried)
        model.add_multiple_circuit(arcs)
        model.add(sum(used for a, _, used in arcs if a == 0) <= (one.vehicles or n))
        for a, b, used in arcs:
            if a and b:
                model.add(load[b] >= load[a] + demands[b]).only_enforce_if(used)
    solver = sat.CpSolver()
    options = solver.parameters
    options.num_workers, options.random_seed = 1, seed % 2**31
    options.max_time_in_seconds = seconds or 60
    # The best of the settings that were tried with one worker, for a second or so.
    options.cp_model_probing_level = options.symmetry_level = 0
    if one.demands is None:
        options.linearization_level, options.cp_model_presolve = 2, False
    options.catch_sigint_signal = False  # its handler swallows Ctrl-C, and then removes Python's

    def work(caller: Cancellation) -> object:
        with caller.through(solver.stop_search):
            return solver.solve(model)

    if interruptibly(work) not in (sat.OPTIMAL, sat.FEASIBLE):
        return None
    chosen = [(a, b) for a, b, used in arcs if solver.value(used)]
    after, routes = dict(chosen), [[b] for a, b in chosen if a == 0]
    for nodes in routes:
        while node := after[nodes[-1]]:
            nodes.append(node)
    return _walk(routes)

"""Every router by name, and the choice of the best for an instance."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Integers
from argrad.errors import InputError, TimeLimitError, check_count, check_positive
from argrad.routing import _classical
from argrad.routing.dispatching import gather_terms
from argrad.routing.instances import Instances, answer, gather
from argrad.routing.neural.router import SHIPPED, Router, load
from argrad.routing.plans import Plan, plan_of
from argrad.routing.terms import Vehicle

RouterName = str | os.PathLike[str] | Router
_MOST_FOR_EXACT = {"tsp": 200, "cvrp": 16}  # nodes, for which "auto" tries it
_EXACT_SECONDS = 1.0
_MOST_DIRECTED = 1000  # nodes, as `TSP` takes


def searched(instances: Instances, seconds: float | None, seed: int, **options: Any) -> Integers:
    """`search`, by default from the nearest-neighbour routes if there are vehicles."""
    from argrad.routing._tour_search.driver import search  # which loads Numba

    if instances.demands is not None and "start" not in options:
        options["start"] = _classical.nearest_neighbour(instances)
    return np.asarray(search(instances, seconds=seconds, seed=seed, **options))


CLASSICAL: dict[str, Callable[[Instances, float | None, int], Integers]] = {
    "nearest-neighbour": _classical.nearest_neighbour,
    "search": searched,
    "exact": _classical.exact,
    "pyvrp": _classical.pyvrp,
    "lkh": _classical.lkh,
    "cp-sat": _classical.cp_sat,
}


def solve(
    coordinates: Array | None = None,
    demands: Array | None = None,
    capacity: Array | None = None,
    vehicles: int | None = None,
    *,
    distances: Array | None = None,
    router: RouterName = "auto",
    seconds: float | None = None,
    polish: bool = False,
    seed: int = 0,
) -> Array:
    """A short tour, or routes for vehicles, checked to be feasible.

    Args:
        coordinates: Points in the plane, (..., n, 2), or `Instances`.
        demands: (..., n), with 0 for the depot, node 0. None for a tour.
        capacity: Of each vehicle: a number, or (...).
        vehicles: The size of the fleet; None for no limit.
        distances: Matrices, (..., n, n), in place of coordinates. [a, b] is from a to b.
        router: "auto" for the best at this size; "exact", "search", "nearest-neighbour", "pyvrp",
            "lkh" or "cp-sat"; or a neural router, by name, by file or loaded.
        seconds: The time limit for each instance.
        polish: Run the local search from the router's answer.
        seed: Of the routers that draw random numbers.

    Returns:
        Node orders from node 0, as the kind of array that came in: (..., n) for tours. For
        vehicles (..., 2 (n - 1)), with a 0 between routes and as padding.

    Example:
        >>> sorted(ag.routing.solve([(0, 0), (3, 4), (3, 0), (0, 4)])[1::2].tolist())
        [2, 3]
    """
    instances = gather(
        coordinates, demands, capacity, vehicles, distances=distances, is_plain=False
    )
    orders, _ = routed(instances, router, seconds, polish, seed)
    return answer(instances, orders, distances if coordinates is None else coordinates)


def dispatch(
    coordinates: Array | None = None,
    demands: Array | None = None,
    capacity: Array | None = None,
    vehicles: int | None = None,
    *,
    distances: Array | None = None,
    durations: Array | None = None,
    windows: Array | None = None,
    service: Array | None = None,
    fleet: Sequence[Vehicle] | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Plan:
    """Cheap routes for one instance, checked to be feasible, with their vehicles, loads and times.

    Args:
        coordinates: Points in the plane, (n, 2), or an instance from `read`. Node 0 is the depot.
        demands: (n,), or (n, k) for several capacities, with 0 for the depot.
        capacity: Of each vehicle: a number, or (k,).
        vehicles: How many there are. None is no limit if there are demands, and else one.
        distances: (n, n), in place of coordinates. [a, b] is from a to b.
        durations: Travel times, (n, n). Each of these two matrices stands in for the other.
        windows: (n, 2): the earliest and latest start of service, which may be -inf and inf.
            The depot's holds all routes.
        service: The time spent at each node, (n,), or a number for each customer.
        fleet: Kinds of `Vehicle`, in place of `capacity` and `vehicles`.
        seconds: The time limit of the search.
        seed: Of the search.

    Example:
        >>> windows = [(0, 100), (20, 30), (0, 10)]
        >>> (route,) = ag.routing.dispatch([(0, 0), (3, 0), (3, 4)], windows=windows).routes
        >>> route.nodes.tolist(), route.arrival.tolist()
        ([0, 2, 1, 0], [5.0, 10.0, 14.0, 23.0])
    """
    times: dict[str, Any] = {"durations": durations, "windows": windows, "service": service}
    arrays = coordinates, demands, capacity, vehicles
    instance = gather_terms(*arrays, distances=distances, fleet=fleet, **times)
    orders, _ = routed(instance, "auto", seconds, False, seed)
    return plan_of(instance, instance.checked(orders)[0])


def routed(
    instances: Instances, router: RouterName, seconds: float | None, polish: bool, seed: int
) -> tuple[Integers, str]:
    """The orders, a row for each instance, and the router that found them."""
    seconds = None if seconds is None else check_positive("seconds", seconds)
    seed, problem = check_count("seed", seed, 0), instances.problem
    if polish:
        instances.check_plain("Polishing")
    if router == "auto":
        is_plain = not (instances.has_terms or instances.is_directed)
        is_one_way_tour = problem == "tsp" and not (is_plain or instances.has_terms)
        if is_one_way_tour and 3 <= instances.n <= _MOST_DIRECTED:
            # Even with no proof, its first tour is shorter than PyVRP's.
            limit = seconds or _EXACT_SECONDS * max(1, instances.n / _MOST_FOR_EXACT["tsp"])
            orders, are_proved = _classical.best_tours(instances, limit)
            return orders, "exact" if are_proved else "branch and cut"
        if is_plain and instances.n <= _MOST_FOR_EXACT[problem]:
            share = seconds / 2 if seconds else _EXACT_SECONDS
            with suppress(TimeLimitError):
                return _classical.exact(instances, share, seed), "exact"
            seconds = seconds and seconds - share
        router = "search" if problem == "tsp" and is_plain else "pyvrp"
    if isinstance(router, str) and router in CLASSICAL:
        orders = CLASSICAL[router](instances, seconds, seed)
    else:
        orders = model_of(router).solve(instances, seed=seed)
    if polish:
        start = orders.reshape(*instances.batch, orders.shape[-1])
        orders = searched(instances, seconds, seed, start=start)
    return orders.reshape(len(instances), orders.shape[-1]), str(router)


def model_of(router: RouterName) -> Router:
    if isinstance(router, Router):
        return router
    is_path = isinstance(router, str | os.PathLike) and Path(router).is_file()
    if not is_path and router not in SHIPPED:
        names = ", ".join(["auto", *CLASSICAL, *SHIPPED])
        raise InputError(f"router must be a model's file or one of {names}, not {router!r}.")
    return load(router)

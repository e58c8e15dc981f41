"""Every router by name, and the choice of the best for an instance."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from argrad import routing
from argrad._runtime.answers import Integers
from argrad.errors import InputError, TimeLimitError, check_count, check_positive
from argrad.routing import _classical
from argrad.routing._router import SHIPPED, Router, load
from argrad.routing.instances import Instances, answer, gather

_MOST_FOR_EXACT = {"tsp": 200, "cvrp": 16}  # nodes, for which "auto" tries it
_EXACT_SECONDS = 1.0


def searched(instances: Instances, seconds: float | None, seed: int, **options: Any) -> Any:
    start = None if instances.demands is None else routing.nearest_neighbour(instances)
    return routing.search(instances, start=start, seconds=seconds, seed=seed, **options)


CLASSICAL: dict[str, Callable[[Instances, float | None, int], Any]] = {
    "nearest-neighbour": lambda instances, seconds, seed: routing.nearest_neighbour(instances),
    "search": searched,
    "exact": _classical.exact,
    "pyvrp": _classical.pyvrp,
    "lkh": _classical.lkh,
    "cp-sat": _classical.cp_sat,
}


def solve(
    coordinates: Any = None,
    demands: Any = None,
    capacity: Any = None,
    vehicles: int | None = None,
    *,
    distances: Any = None,
    router: Any = "auto",
    seconds: float | None = None,
    polish: bool = False,
    seed: int = 0,
) -> Any:
    """The order of the nodes, checked, for arrays or for an instance from `read`.

    `router` is a name, a model's file or a loaded model; "auto" is the best for the size.
    `seconds` is for each instance. `polish` runs the search from the router's answer.
    """
    instances = gather(coordinates, demands, capacity, vehicles, distances=distances)
    orders, _ = routed(instances, router, seconds, polish, seed)
    return answer(instances, orders, distances if coordinates is None else coordinates)


def routed(
    instances: Instances, router: Any, seconds: float | None, polish: bool, seed: int
) -> tuple[Integers, str]:
    """The orders, a row for each instance, and the router that found them."""
    seconds = None if seconds is None else check_positive("seconds", seconds)
    seed, problem = check_count("seed", seed, 0), instances.problem
    if router == "auto":
        if instances.n <= _MOST_FOR_EXACT[problem]:
            share = seconds / 2 if seconds else _EXACT_SECONDS
            with suppress(TimeLimitError):
                return _classical.exact(instances, share, seed), "exact"
            seconds = seconds and seconds - share
        router = "search" if problem == "tsp" else "pyvrp"
    if router in CLASSICAL:
        orders = CLASSICAL[router](instances, seconds, seed)
    else:
        orders = model_of(router).solve(instances, seed=seed)
    if polish:
        start = orders.reshape(*instances.batch, orders.shape[-1])
        orders = routing.search(instances, start=start, seconds=seconds, seed=seed)
    return orders.reshape(len(instances), orders.shape[-1]), str(router)


def model_of(router: Any) -> Router:
    if isinstance(router, Router):
        return router
    is_path = isinstance(router, str | os.PathLike) and Path(router).is_file()
    if not is_path and router not in SHIPPED:
        names = ", ".join(["auto", *CLASSICAL, *SHIPPED])
        raise InputError(f"router must be a model's file or one of {names}, not {router!r}.")
    return load(router)

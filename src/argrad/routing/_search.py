"""Routers that need no framework: the guided search, and nearest neighbour."""

from typing import Any

import numpy as np

from argrad._native import compiled
from argrad.errors import InputError
from argrad.routing._instances import answer, gather, on_host
from argrad.solvers.local_search import scratch_size, short_tour
from argrad.solvers.subsets import with_slack


@compiled
def _shorten(matrix: Any, tour: Any, kicks: int) -> None:
    short_tour(matrix, tour, kicks, np.empty(scratch_size(len(tour)), np.int64))


def search(
    coordinates: Any = None,
    demands: Any = None,
    capacity: Any = None,
    vehicles: int | None = None,
    *,
    distances: Any = None,
    start: Any = None,
    candidates: str = "learned",
    kicks: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Any:
    found = gather(coordinates, demands, capacity, vehicles, distances=distances)
    if start is None and found.demands is not None:
        raise InputError("The search only polishes routes for vehicles: pass start.")
    orders = np.array(on_host(nearest_neighbour(found) if start is None else start), np.int64)
    orders = found.checked(orders.reshape(len(found), orders.shape[-1]), InputError)
    for row, tour in enumerate(orders if found.demands is None and found.n > 3 else []):
        _shorten(found.matrix(row), tour, 10 * found.n if kicks is None else kicks)
        tour[:] = np.roll(tour, -tour.argmin())
    return answer(found, orders, distances if coordinates is None else coordinates)


def nearest_neighbour(
    coordinates: Any = None,
    demands: Any = None,
    capacity: Any = None,
    vehicles: int | None = None,
    *,
    distances: Any = None,
) -> Any:
    found = gather(coordinates, demands, capacity, vehicles, distances=distances)
    orders = np.zeros((len(found), found.width), np.int64)
    for row, order in enumerate(orders):
        matrix, left, i, load = found.matrix(row), np.arange(found.n) > 0, 0, 0.0
        need = np.zeros(found.n) if found.demands is None else found.demands[row]
        room = np.inf if found.capacity is None else with_slack(found.capacity[row])
        while left.any():
            fits = left & (load + need <= room)
            node = np.where(fits, matrix[order[i]], np.inf).argmin()
            i, left[node], load = i + 1, False, load + need[node] if node else 0.0
            order[i] = node
    return answer(found, orders, distances if coordinates is None else coordinates)

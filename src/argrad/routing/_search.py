"""The routers that need no framework: the guided search, and nearest neighbour."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argrad._native import compiled, is_past, keep_alive, now, step
from argrad.errors import InputError, SolverError, check_choice, check_count, check_positive
from argrad.routing._edge_scorer import learned_lists, load_scorer
from argrad.routing._instances import Instances, answer, gather, on_host, vehicles_used
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.construction import greedy_tour, nearest_walk
from argrad.solvers.distances import GEO, MATRIX
from argrad.solvers.local_search import DEEPEST, shorten
from argrad.solvers.nearby import Space, distance, neighbours, space_of, weigh
from argrad.solvers.pacing import PATIENCE_NS, run_rows
from argrad.solvers.subsets import with_slack

MOST_SEARCHED = 250_000
MOST_ON_THE_GLOBE = 5000  # GEO's distances are dear, and so go into a matrix
KICKS_PER_NODE = 5
_MOST_KICKS = 2**40
_LONGEST = 1e9  # seconds, so that the clock does not overflow


class Lists(NamedTuple):
    """How many candidate edges a node gets: `learned` ones, or else as `neighbours` has it."""

    learned: int = 0
    nearest: int = 0
    each_side: int = 0


CANDIDATES = {"learned": Lists(learned=6), "nearest": Lists(nearest=5, each_side=2)}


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
    """Short tours, (..., n) from node 0, by Lin-Kernighan search. They are not proved optimal.

    `start` holds orders to polish, which never get longer. Routes for vehicles need it, and keep
    their customers. Each instance gets `kicks` kicks or `seconds` of them, whichever ends first;
    with neither, five for each node. Without `seconds`, a seed always gives the same answer.
    """
    instances = gather(coordinates, demands, capacity, vehicles, distances=distances)
    check_choice("candidates", candidates, CANDIDATES)
    orders = search_with(instances, CANDIDATES[candidates], start, kicks, seconds, seed)
    return answer(instances, orders, distances if coordinates is None else coordinates)


def search_with(
    instances: Instances,
    lists: Lists,
    start: Any = None,
    kicks: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Integers:
    """`search` with any lists, and a row of orders for each instance."""
    n = check_count("the number of nodes to search", instances.n, 1, MOST_SEARCHED)
    if kicks is None:
        kicks = KICKS_PER_NODE * n if seconds is None else _MOST_KICKS
    kicks = min(check_count("kicks", kicks, 0), _MOST_KICKS)
    seconds = _LONGEST if seconds is None else check_positive("seconds", seconds, or_zero=True)
    ns = int(1e9 * min(seconds, _LONGEST))
    state = np.random.SeedSequence(check_count("seed", seed, 0)).generate_state(1).item()
    starts, orders = (
        _starts(instances, start),
        np.zeros((len(instances), instances.width), np.int64),
    )
    settings = start is not None, *lists, *load_scorer(), kicks, ns, 1 + state % (2**31 - 2)
    _run(_search_rows, instances, (starts, orders, *settings), 10_000 * n + min(10_000 * kicks, ns))
    return orders


def nearest_neighbour(
    coordinates: Any = None,
    demands: Any = None,
    capacity: Any = None,
    vehicles: int | None = None,
    *,
    distances: Any = None,
) -> Any:
    """From node 0, always on to the nearest node left that fits, or else back to the depot."""
    instances = gather(coordinates, demands, capacity, vehicles, distances=distances)
    orders = np.zeros((len(instances), instances.width), np.int64)
    loads, room = np.zeros((len(instances), instances.n)), np.zeros(len(instances))
    if instances.demands is not None:
        loads, room = instances.demands, np.nan_to_num(with_slack(instances.capacity))
    _run(_walk_rows, instances, (loads, room, orders), 300 * instances.n)
    if instances.vehicles and (over := vehicles_used(orders) > instances.vehicles).any():
        name, index = instances.who(over.argmax())
        raise SolverError(
            f"Nearest neighbour needs {vehicles_used(orders[over.argmax()])} vehicles for {name}, "
            f"which has {instances.vehicles}. Allow more, or use another router.",
            index,
        )
    return answer(instances, orders, distances if coordinates is None else coordinates)


def _starts(instances: Instances, start: Any) -> Integers:
    """The orders to polish, each from node 0, or else the nodes in turn."""
    if start is None:
        if instances.demands is not None:
            raise InputError(
                "The search improves the routes of vehicles, but does not share out customers. "
                "Pass start, such as the orders from nearest_neighbour."
            )
        return np.tile(np.arange(instances.n), (len(instances), 1))
    given = on_host(start)
    if given.shape[:-1] != instances.batch or not given.ndim or given.dtype.kind not in "iu":
        raise InputError(
            f"start must be node numbers, as integers of shape {(*instances.batch, instances.width)}"
            f", not {given.dtype} of shape {given.shape}."
        )
    orders = given.reshape(len(instances), given.shape[-1]).astype(np.int64)
    instances.checked(orders, InputError)
    places = np.arange(orders.shape[1]) + (orders == 0).argmax(1, keepdims=True)
    return np.ascontiguousarray(np.take_along_axis(orders, places % orders.shape[1], 1))


def _run(kernel: Callable[..., int], instances: Instances, rest: tuple[Any, ...], ns: int) -> None:
    """`ns` is a guess at a row's time, which decides only on which thread it runs."""
    rule, n = instances.rule, instances.n
    if rule == GEO:
        check_count("the number of nodes under the rule GEO", n, 1, MOST_ON_THE_GLOBE)

    def work(start: int, stop: int, deadline_at: int) -> int:
        patience = np.array([time.monotonic_ns() + PATIENCE_NS])
        return kernel(rule, instances.data, *rest, start, stop, deadline_at or patience.ctypes.data)

    run_rows(work, len(instances), ns + n * n * {MATRIX: 5, GEO: 30}.get(rule, 0))


@compiled
def nearest_lists(space: Floats, nearest: int, each_side: int) -> tuple[Integers, Floats, Floats]:
    """As `learned_lists`, with distances for keys, and no penalties."""
    near, s = neighbours(space, nearest, each_side), Space(space.ctypes.data)
    keys, (n, width) = np.empty(near.size), near.shape
    for i in range(n * width):
        keys[i] = distance(s, i // width, max(near[i // width, i % width], 0))
    return near, keys, np.zeros(n)


@step
def _first(names: Integers, order: Integers) -> int:
    """The place in `order` of the node that a space got first, which is the depot."""
    place = 0
    while names[order[place]]:
        place += 1
    return place


@compiled
def _search_rows(
    rule: int,
    data: Floats,
    starts: Integers,
    orders: Integers,
    is_polishing: bool,
    learned: int,
    nearest: int,
    each_side: int,
    weights: Any,
    sizes: Integers,
    kicks: int,
    ns: int,
    seed: int,
    start: int,
    stop: int,
    deadline_at: int,
) -> int:
    """Each route is searched as a tour, with its customers' share of the kicks and the time."""
    for row in range(start, stop):
        given, began, first, done, at = starts[row], now(), 0, 0, 0
        for end in range(1, len(given) + 1):
            if end < len(given) and given[end]:
                continue
            nodes, n, first = given[first:end], end - first, end
            if n > 3:
                space, names = space_of(rule, data[row], nodes)
                if learned:
                    near, keys, penalty = learned_lists(space, learned, weights, sizes, deadline_at)
                else:
                    near, keys, penalty = nearest_lists(space, nearest, each_side)
                tour, customers = np.empty(n, np.int64), data.shape[1] - 1
                if is_polishing:
                    for node in range(n):
                        tour[names[node]] = node
                else:
                    greedy_tour(space, near, keys, tour)
                share = kicks * (n - 1) // customers
                until = began + ns // customers * (done + n - 1)
                shorten(space, tour, near, penalty, DEEPEST, share, seed, until, deadline_at)
                depot = _first(names, tour)
                for i in range(n):
                    orders[row, at + i] = nodes[names[tour[(depot + i) % n]]]
            else:
                for i in range(1, n):
                    orders[row, at + i] = nodes[i]
            done, at = done + n - 1, at + n * (n > 1)  # an empty route is dropped
        if is_past(deadline_at):
            return row
    return stop


@compiled
def _walk_rows(
    rule: int,
    data: Floats,
    demands: Floats,
    capacity: Floats,
    orders: Integers,
    start: int,
    stop: int,
    deadline_at: int,
) -> int:
    nodes = np.arange(data.shape[1])
    for row in range(start, stop):
        if is_past(deadline_at):
            return row
        space, names = space_of(rule, data[row], nodes)
        s = Space(space.ctypes.data)
        for node in range(s.n):
            weigh(s, node, demands[row, names[node]])
        for i in range(nearest_walk(s, _first(names, nodes), capacity[row], orders[row])):
            orders[row, i] = names[orders[row, i]]
        keep_alive(space)
    return stop

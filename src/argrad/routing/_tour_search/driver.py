"""The routers that need no framework: the guided search, and nearest neighbour."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, is_past, keep_alive, now, step
from argrad._runtime.pacing import PATIENCE_NS, run_rows
from argrad.errors import InputError, SolverError, check_choice, check_count, check_positive
from argrad.routing._tour_search.edge_features import GRAPH, describe, edges_of
from argrad.routing._tour_search.edge_scorer import best_edges, load_scorer, logits
from argrad.routing.instances import Instances, answer, gather, vehicles_used
from argrad.solvers.tsp.distances import GEO, MATRIX
from argrad.solvers.tsp.fleet import with_slack
from argrad.solvers.tsp.kd_tree import Space, nearest_walk, neighbours, space_of, weigh
from argrad.solvers.tsp.local_search import MAX_DEPTH, lin_kernighan

MOST_SEARCHED = 250_000
MOST_ON_THE_GLOBE = 5000  # GEO's distances are slow, and so go into a matrix
KICKS_PER_NODE = 4
_MOST_KICKS = 2**40
_LONGEST = 1e9  # seconds, so that the clock does not overflow


class Lists(NamedTuple):
    """A node's candidate edges: those of `neighbours`, or the `learned` best of such edges."""

    nearest: int
    each_side: int = 0
    learned: int = 0


CANDIDATES = {"learned": Lists(*GRAPH, learned=6), "nearest": Lists(nearest=5, each_side=2)}


def search(
    coordinates: Array | None = None,
    demands: Array | None = None,
    capacity: Array | None = None,
    vehicles: int | None = None,
    *,
    distances: Array | None = None,
    start: Array | None = None,
    candidates: str = "learned",
    kicks: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Array:
    """Short tours by chained Lin-Kernighan search. They are not proved optimal.

    Args:
        coordinates: Points in the plane, (..., n, 2), or `Instances`.
        demands: (..., n), with 0 for the depot, node 0. None for a tour.
        capacity: Of each vehicle: a number, or (...).
        vehicles: The size of the fleet; None for no limit.
        distances: Symmetric matrices, (..., n, n), in place of coordinates.
        start: Orders to improve, which never get longer. Routes for vehicles need it, and keep
            their customers.
        candidates: Each node's candidate edges: "learned" or "nearest".
        kicks: Perturbations for each instance; with no `seconds`, by default 4 for each node.
        seconds: The time limit for each instance. Without it, a seed always gives the same answer.
        seed: Of the kicks.

    Returns:
        Node orders from node 0, as the kind of array that came in: (..., n) for tours. For
        vehicles (..., 2 (n - 1)), with a 0 between routes and as padding.

    Example:
        >>> ag.routing.search(np.random.default_rng(0).random((8, 50, 2))).shape
        (8, 50)
    """
    instances = gather(coordinates, demands, capacity, vehicles, distances=distances)
    check_choice("candidates", candidates, CANDIDATES)
    like = distances if coordinates is None else coordinates
    n = check_count("the number of nodes to search", instances.n, 1, MOST_SEARCHED)
    if kicks is None:
        kicks = KICKS_PER_NODE * n if seconds is None else _MOST_KICKS
    kicks = min(check_count("kicks", kicks, 0), _MOST_KICKS)
    seconds = _LONGEST if seconds is None else check_positive("seconds", seconds, or_zero=True)
    ns = int(1e9 * min(seconds, _LONGEST))
    ns_left = np.full(len(instances), ns)
    state = np.random.SeedSequence(check_count("seed", seed, 0)).generate_state(1).item()

    def polished(starts: Integers, kicks: int) -> Integers:
        orders = np.zeros((len(instances), instances.width), np.int64)
        settings = *CANDIDATES[candidates], *load_scorer(), kicks, 1 + state % (2**31 - 2)
        guess = 10_000 * n + min(10_000 * kicks, ns)
        _run(_search_rows, instances, (starts, orders, ns_left, *settings), guess)
        return orders

    if start is not None:
        return answer(instances, polished(_checked_start(instances, start), kicks), like)
    if instances.demands is not None:
        raise InputError(
            "The search improves the routes of vehicles, but does not share out customers. "
            "Pass start, such as the orders from nearest_neighbour."
        )
    few = min(kicks, KICKS_PER_NODE * n)
    first = _first_tours(instances, lambda tours: polished(tours, few))
    return answer(instances, polished(first, kicks), like)


def _first_tours(instances: Instances, polish: Callable[[Integers], Integers]) -> Integers:
    """Cut the nearest-neighbour tour at its long edges, and order the segments by a node each.

    A tight cluster is then one node to the search, whose lists would hardly see out of it.
    """
    walk, rows = _walks(instances), np.arange(len(instances))[:, None]
    steps = instances.lengths(np.stack([np.roll(walk, 1, 1), walk], -1))
    is_first = (steps > steps.mean(1, keepdims=True)) | (walk == 0)
    # Padded with 0, the first nodes are one route, as that of a vehicle is.
    outline = polish((walk * is_first)[rows, np.argsort(~is_first, 1, kind="stable")])
    turn = np.zeros_like(walk)
    turn[rows, outline] = np.arange(instances.n)
    turn[:, 0] = 0  # the padding wrote there too
    first = np.maximum.accumulate(is_first * np.arange(instances.n), 1)
    return walk[rows, np.argsort(turn[rows, walk[rows, first]], 1, kind="stable")]


def nearest_neighbour(
    coordinates: Array | None = None,
    demands: Array | None = None,
    capacity: Array | None = None,
    vehicles: int | None = None,
    *,
    distances: Array | None = None,
) -> Array:
    """From node 0, go on to the nearest unvisited node that fits, or else back to the depot.

    Args:
        coordinates: Points in the plane, (..., n, 2), or `Instances`.
        demands: (..., n), with 0 for the depot, node 0. None for a tour.
        capacity: Of each vehicle: a number, or (...).
        vehicles: The size of the fleet; None for no limit.
        distances: Symmetric matrices, (..., n, n), in place of coordinates.

    Returns:
        Node orders from node 0, as the kind of array that came in: (..., n) for tours. For
        vehicles (..., 2 (n - 1)), with a 0 between routes and as padding.

    Example:
        >>> ag.routing.nearest_neighbour([(0, 0), (5, 0), (1, 0)]).tolist()
        [0, 2, 1]
    """
    instances = gather(coordinates, demands, capacity, vehicles, distances=distances)
    orders = _walks(instances)
    if instances.vehicles and (over := vehicles_used(orders) > instances.vehicles).any():
        name, index = instances.who(int(over.argmax()))
        raise SolverError(
            f"Nearest neighbour needs {vehicles_used(orders[over.argmax()])} vehicles for {name}, "
            f"which has {instances.vehicles}. Allow more, or use another router.",
            index,
        )
    return answer(instances, orders, distances if coordinates is None else coordinates)


def _walks(instances: Instances) -> Integers:
    orders = np.zeros((len(instances), instances.width), np.int64)
    loads: Floats = np.zeros((len(instances), instances.n))
    room = np.zeros(len(instances))
    if instances.demands is not None:
        loads, room = instances.demands, np.nan_to_num(with_slack(instances.capacity))
    _run(_walk_rows, instances, (loads, room, orders), 500 * instances.n)
    return orders


def _checked_start(instances: Instances, start: Array) -> Integers:
    """A row for each instance, from node 0."""
    given = as_numpy(start)
    if given.shape[:-1] != instances.batch or not given.ndim or given.dtype.kind not in "iu":
        raise InputError(
            f"start must list nodes, as integers of shape {(*instances.batch, instances.width)}, "
            f"not {given.dtype} of shape {given.shape}."
        )
    orders = given.reshape(len(instances), given.shape[-1]).astype(np.int64)
    instances.checked(orders, InputError)
    places = np.arange(orders.shape[1]) + (orders == 0).argmax(1, keepdims=True)
    return np.ascontiguousarray(np.take_along_axis(orders, places % orders.shape[1], 1))


def _run(
    kernel: Callable[..., int], instances: Instances, rest: tuple[object, ...], ns: int
) -> None:
    """`ns` is a guess at a row's time, which decides only on which thread it runs."""
    rule, n = instances.rule, instances.n
    if rule == GEO:
        check_count("the number of nodes under the rule GEO", n, 1, MOST_ON_THE_GLOBE)

    def work(start: int, stop: int, deadline_at: int) -> int:
        patience = np.array([time.perf_counter_ns() + PATIENCE_NS])
        return kernel(rule, instances.data, *rest, start, stop, deadline_at or patience.ctypes.data)

    run_rows(work, len(instances), ns + n * n * {MATRIX: 5, GEO: 30}.get(rule, 0))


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
    ns_left: Integers,
    nearest: int,
    each_side: int,
    learned: int,
    weights: Floats,
    sizes: Integers,
    kicks: int,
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
                near = neighbours(space, nearest, each_side)
                penalty: Floats = np.zeros(n)
                if learned:
                    ends = edges_of(near)
                    features, penalty = describe(space, ends, deadline_at)
                    near = best_edges(n, ends, logits(features, weights, sizes), learned)
                tour, customers = np.empty(n, np.int64), data.shape[1] - 1
                for node in range(n):
                    tour[names[node]] = node
                share = kicks * (n - 1) // customers
                until = began + ns_left[row] // customers * (done + n - 1)
                lin_kernighan(
                    space, tour, near, penalty, MAX_DEPTH, share, seed, until, deadline_at
                )
                depot = _first(names, tour)
                for i in range(n):
                    orders[row, at + i] = nodes[names[tour[(depot + i) % n]]]
            else:
                for i in range(1, n):
                    orders[row, at + i] = nodes[i]
            done, at = done + n - 1, at + n * (n > 1)  # an empty route is dropped
        if is_past(deadline_at):
            return row
        ns_left[row] -= now() - began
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

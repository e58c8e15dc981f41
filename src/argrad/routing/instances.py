"""What every router takes and gives: a checked batch of instances, and checked node orders.

A tour lists each node once, from node 0. A plan for vehicles is one closed walk, which starts at
the depot, node 0, is back there between routes, and is padded with 0 to 2 (n - 1) entries.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._bridge import Array, as_numpy, backend_of
from argrad._runtime.answers import Floats, Integers
from argrad.errors import InfeasibleError, InputError, SolverError, check_count, index_at, row_name
from argrad.routing.terms import Terms, Vehicle
from argrad.solvers.tsp.distances import EUCLIDEAN, MATRIX, between, cycle_lengths, matrix_of
from argrad.solvers.tsp.fleet import fleet_fault, with_slack

MOST_NODES = 1_000_000
MOST_FOR_MATRIX = 5000  # nodes, wherever all distances are held at once
LARGEST = 1e150  # of a coordinate or a distance, so that its square is finite


@dataclass(frozen=True, eq=False)
class Instances:
    """Routing instances of one size, from `generate` or `read`, with the batch flattened to rows.

    Attributes:
        rule: How distances are computed: one of the constants of `solvers.tsp.distances`.
        data: What the rule reads, for each row: coordinates or a matrix.
        points: (rows, n, 2), for pictures and networks; None if there are only distances.
        demands: (rows, n); None for tours.
        capacity: (rows,).
        vehicles: None for no limit.
        batch: The batch dimensions.
        name: Of the file, for messages.
        terms: The times, loads and fleet of a single instance, if it has more than one capacity.

    Example:
        >>> batch = ag.routing.generate("tsp", 10, 4)
        >>> batch.lengths(ag.routing.search(batch)).shape
        (4,)
    """

    rule: int
    data: Floats
    points: Floats | None
    demands: Floats | None = None
    capacity: Floats | None = None
    vehicles: int | None = None
    batch: tuple[int, ...] = ()
    name: str = ""
    terms: Terms | None = None

    def __len__(self) -> int:
        return len(self.data)

    @property
    def n(self) -> int:
        return int(self.data.shape[1])

    @property
    def width(self) -> int:
        """Of an order."""
        return self.n if self.demands is None else max(1, 2 * (self.n - 1))

    def rows(self, start: int, stop: int) -> "Instances":
        """The instances from `start` up to `stop`."""
        return self.take(slice(start, stop))

    def take(self, rows: slice | Integers) -> "Instances":
        """The instances of these rows, as a flat batch."""
        arrays = {x: getattr(self, x) for x in ("data", "points", "demands", "capacity")}
        cut: dict[str, Any] = {x: a[rows] for x, a in arrays.items() if a is not None}
        return replace(self, **cut, batch=(len(cut["data"]),))

    @property
    def problem(self) -> str:
        return "tsp" if self.demands is None else "cvrp"

    @cached_property
    def is_directed(self) -> bool:
        """Whether some distance differs from that of the way back."""
        return self.rule == MATRIX and bool((self.data != self.data.mT).any())

    @property
    def has_terms(self) -> bool:
        """Whether the `terms` bear on the choice of routes."""
        return self.terms is not None and self.terms.binds

    @cached_property
    def all_terms(self) -> Terms:
        """Of a single instance, however plain."""
        if self.terms:
            return self.terms
        if self.demands is None or self.capacity is None:
            return Terms(np.zeros((self.n, 0)), (Vehicle((), 1),))
        return Terms(self.demands.T, (Vehicle((self.capacity.item(),), self.vehicles),))

    def check_plain(self, who: str) -> None:
        """For a router that knows only of symmetric distances and one capacity."""
        if self.has_terms:
            raise InputError(
                f"{who} takes no time windows, several capacities or mixed fleets. Use pyvrp."
            )
        if self.is_directed:
            d = self.data
            row, a, b = index_at((d != d.mT).argmax(), d.shape)
            name, index = self.who(row)
            fault = f"{name} has a distance of {d[row, a, b]} from node {a} to {b}, but"
            remedy = f"{who} takes only symmetric distances: use the router auto."
            raise InputError(f"{fault} {d[row, b, a]} back. {remedy}", index)

    def closed_routes(self, order: Integers) -> tuple[list[Integers], list[Floats]]:
        """Of a single instance: each route from node 0 and back, and the distance to each node."""
        routes = [np.r_[0, x, 0] for x in routes_of(np.roll(order, -order.argmin()))]
        legs = (between(self.rule, self.data, x[None, :-1], x[None, 1:]) for x in routes)
        return routes, [np.append(0.0, x.cumsum()) for x in legs]

    def matrix(self, row: int = 0) -> Floats:
        """All distances of one instance, (n, n)."""
        return matrix_of(self.rule, self.data[row])

    def lengths(self, orders: Integers) -> Floats:
        """Of orders that are known to be valid: (rows, width), or (rows, ..., width)."""
        walks = orders.reshape(len(self), math.prod(orders.shape[1:-1]), orders.shape[-1])
        found = cycle_lengths(self.rule, self.data, walks.astype(np.int64, copy=False))
        return found.reshape(orders.shape[:-1])

    def who(self, row: int) -> tuple[str, tuple[int, ...]]:
        """What a message calls a row, and its index."""
        index = index_at(row, self.batch)
        return self.name if self.name and not index else row_name(index), index

    def checked(self, orders: Integers, blame: type[Exception] = SolverError) -> Integers:
        """`orders`, (rows, any width), if each is feasible."""
        for fault, bad in self._faults(orders):
            if bad.any():
                name, index = self.who(int(bad.argmax()))
                raise blame(f"The route for {name} {fault}: {orders[bad.argmax()]}.", index)
        return orders

    def _faults(self, orders: Integers) -> Iterator[tuple[str, np.bool_ | NDArray[np.bool_]]]:
        n, rows = self.n, np.arange(len(self))[:, None]
        yield f"has a node outside 0 to {n - 1}", ((orders < 0) | (orders >= n)).any(1)
        visits = np.bincount((orders + n * rows).ravel(), minlength=n * len(self)).reshape(-1, n)
        yield "misses or repeats a node", (visits[:, self.demands is not None :] != 1).any(1)
        if self.demands is not None:
            yield "does not start at the depot", (orders[:, :1] != 0).any(1) | (visits[:, 0] == 0)
        if self.terms and len(self):
            routes, driven = self.closed_routes(orders[0])
            _, fault = self.terms.assign(routes, np.array([x[-1] for x in driven]))
            yield fault, np.array([bool(fault)])
        if self.demands is None or self.capacity is None:
            return
        route = (orders == 0).cumsum().reshape(orders.shape)
        loads = np.bincount(route.ravel(), self.demands[rows, orders].ravel())[route]
        yield "overloads a vehicle", (loads > with_slack(self.capacity)[:, None]).any(1)
        yield f"needs over {self.vehicles} vehicles", vehicles_used(orders) > (self.vehicles or n)


def routes_of(order: Integers) -> list[Integers]:
    """The customers of each vehicle."""
    return [x[1:] for x in np.split(order, np.flatnonzero(order == 0)) if len(x) > 1]


def vehicles_used(orders: Integers) -> Integers:
    return np.asarray(((orders[..., :-1] == 0) & (orders[..., 1:] != 0)).sum(-1))


def gather(
    coordinates: Array | None = None,
    demands: Array | None = None,
    capacity: Array | None = None,
    vehicles: int | None = None,
    *,
    distances: Array | None = None,
    rule: int = EUCLIDEAN,
    name: str = "",
    is_plain: bool = True,
) -> Instances:
    """Check a caller's arrays. With `distances`, the coordinates are only where the nodes lie.

    If `is_plain`, an instance that is directed or has terms is refused.
    """
    if is_plain:
        arrays = coordinates, demands, capacity, vehicles
        found = gather(*arrays, distances=distances, rule=rule, name=name, is_plain=False)
        found.check_plain("This router")
        return found
    if isinstance(coordinates, Instances):
        if any(x is not None for x in (demands, capacity, vehicles, distances)):
            raise InputError("An instance from a file has its own demands, fleet and distances.")
        return coordinates
    if coordinates is None and distances is None:
        raise InputError("Pass coordinates, (..., nodes, 2), or distances, (..., nodes, nodes).")
    points = None if coordinates is None else _nodes("coordinates", coordinates, 2)
    data = (
        _nodes("distances", distances, None) if distances is not None or points is None else points
    )
    *batch, n, _ = data.shape
    if points is not None and points.shape[:-1] != data.shape[:-1]:
        raise InputError(f"coordinates {points.shape} and distances {data.shape} do not match.")
    found = Instances(
        rule if distances is None else MATRIX,
        data.reshape(-1, *data.shape[-2:]),
        None if points is None else points.reshape(-1, n, 2),
        batch=tuple(batch),
        name=name,
    )
    _check_values(found)
    if demands is None and capacity is None and vehicles is None:
        return found
    if demands is None or capacity is None:
        raise InputError("Routing vehicles takes both demands and capacity; a tour takes neither.")
    found = replace(
        found,
        demands=shaped("demands", demands, (*batch, n)).reshape(-1, n),
        capacity=shaped("capacity", capacity, (*batch,)).reshape(-1),
        vehicles=None if vehicles is None else check_count("vehicles", vehicles),
    )
    _check_fleet(found)
    return found


def answer(instances: Instances, orders: Integers, like: Array) -> Array:
    """Check `orders`, and give them the batch's shape and the kind of array that `like` is."""
    orders = instances.checked(orders).reshape(*instances.batch, orders.shape[-1])
    return backend_of(like).as_array(orders, like)


def _nodes(name: str, value: Array, width: int | None) -> Floats:
    array = as_numpy(value)
    if array.ndim < 2 or array.shape[-1] != (width or array.shape[-2]):
        raise InputError(f"{name} must be (..., nodes, {width or 'nodes'}), not {array.shape}.")
    check_count("the number of nodes", array.shape[-2], 1, MOST_NODES)
    return np.array(array, np.float64, order="C")


def shaped(name: str, value: Array, shape: tuple[int, ...]) -> Floats:
    array = as_numpy(value)
    try:
        return np.broadcast_to(array, shape).astype(np.float64, order="C")
    except ValueError:
        depot = ", with the depot's 0 first" * (name == "demands")
        raise InputError(f"{name} must have shape {shape}{depot}, not {array.shape}.") from None


def _check_values(instances: Instances) -> None:
    def refuse(bad: NDArray[np.bool_], describe: Callable[[int, int, int], str]) -> None:
        if bad.any():
            row, node, other = index_at(bad.argmax(), bad.shape)
            name, index = instances.who(row)
            raise InputError(f"{name} has {describe(row, node, other)}", index)

    points, d, rule = instances.points, instances.data, f"must be within {LARGEST:g} of 0."
    if points is not None:
        refuse(
            ~(np.abs(points) <= LARGEST),
            lambda row, a, _: f"node {a} at {points[row, a].tolist()}: a coordinate {rule}",
        )
    if instances.rule == MATRIX:
        d[:, range(instances.n), range(instances.n)] = 0  # files often put a large number there
        refuse(
            ~(np.abs(d) <= LARGEST),
            lambda row, a, b: f"a distance of {d[row, a, b]} from node {a} to {b}, which {rule}",
        )
        is_symmetric = (np.abs(d - d.mT) <= 1e-6 * np.abs(d)).all((1, 2))  # but for rounding
        np.divide(d + d.mT, 2, out=d, where=np.reshape(is_symmetric, (-1, 1, 1)))


def _check_fleet(instances: Instances) -> None:
    demands, capacity, vehicles = instances.demands, instances.capacity, instances.vehicles
    assert demands is not None
    assert capacity is not None
    limit = with_slack(capacity)
    is_fine = ((demands >= 0) & (demands < np.inf) & (demands <= limit[:, None])).all(1)
    is_fine &= (demands[:, 0] == 0) & (demands.sum(1) / (vehicles or instances.n) <= limit)
    if not is_fine.all():
        row = is_fine.argmin()
        fault = fleet_fault(demands[row], capacity[row], 1) or (
            f"is infeasible: its demands, {demands[row].sum()} in all, exceed the {vehicles} x "
            f"{capacity[row]} of its vehicles. Raise vehicles or capacity."
        )
        name, index = instances.who(row)
        raise (InfeasibleError if "infeasible" in fault else InputError)(f"{name} {fault}", index)

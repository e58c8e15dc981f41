"""A caller's time windows, loads and fleet, checked and added to an instance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._runtime.answers import Floats
from argrad.errors import InfeasibleError, InputError, check_count, check_positive
from argrad.routing.instances import LARGEST, MOST_FOR_MATRIX, Instances, gather, shaped
from argrad.routing.terms import Clock, Terms, Vehicle
from argrad.solvers.tsp.fleet import with_slack


def gather_terms(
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
    load_names: Sequence[str] = (),
    clock: Clock | None = None,
    **others: Any,
) -> Instances:
    """`gather`, for one instance that may have `Terms`."""
    is_timed = any(x is not None for x in (durations, windows, service))
    if not (is_timed or fleet is not None or (demands is not None and np.ndim(demands) > 1)):
        arrays = coordinates, demands, capacity, vehicles
        return _one(gather(*arrays, distances=distances, is_plain=False, **others))
    if isinstance(coordinates, Instances):
        raise InputError("An instance from a file has its own times and fleet. Pass them to read.")
    distances = durations if distances is None else distances
    found = _one(gather(coordinates, distances=distances, is_plain=False, **others))
    n = check_count("with times or a fleet, the number of nodes", found.n, 1, MOST_FOR_MATRIX)
    name, matrix = found.name or "The instance", _amounts(found, "distance", found.matrix())
    loads: Floats = np.zeros((n, 0))
    if demands is not None:
        several = tuple(np.shape(demands)[1:])
        loads = _amounts(found, "demand", shaped("demands", demands, (n, *several[:1])))
        loads = loads.reshape(n, -1)
    if fleet is None:
        if (demands is None) != (capacity is None):
            raise InputError("Routing vehicles takes both demands and capacity, or a fleet.")
        count = 1 if vehicles is None and demands is None else vehicles
        fleet = [Vehicle(np.inf if capacity is None else capacity, count)]
    elif capacity is not None or vehicles is not None:
        raise InputError("A fleet has its own capacities and counts. Drop capacity and vehicles.")
    if not (isinstance(fleet, Sequence) and fleet and all(isinstance(x, Vehicle) for x in fleet)):
        raise InputError(f"fleet must be a list of one Vehicle or more, not {fleet!r}.")
    kinds = tuple(_checked(x, loads.shape[1]) for x in fleet)
    terms = Terms(loads, kinds, tuple(load_names), clock=clock)
    if is_timed or any(np.isfinite([*x.shift, x.max_duration]).any() for x in kinds):
        if durations is not None:
            matrix = shaped("durations", durations, (n, n))
            np.fill_diagonal(matrix, 0)
        service = as_numpy(0 if service is None else service)
        is_served = np.arange(n) >= (service.ndim == 0)  # one number is for the customers
        service = shaped("service", service, (n,)) * is_served
        durations = _amounts(found, "travel time", matrix)
        terms = replace(terms, durations=durations, service=_amounts(found, "service", service))
        terms = _with_windows(name, terms, windows)
        _check_reach(name, terms)
    _check_loads(name, terms)
    counts = [x.count for x in kinds]
    if demands is None and counts == [1]:
        return replace(found, terms=terms)
    # What a router needs if the terms do not bind.
    return replace(
        found,
        terms=terms,
        demands=loads[:, :1].sum(1)[None],
        capacity=np.array([max(np.append(x.capacity, np.inf)[0] for x in kinds)]),
        vehicles=None if None in counts else sum(filter(None, counts)),
    )


def _one(instances: Instances) -> Instances:
    if len(instances) != 1:
        raise InputError(f"Pass one instance, not a batch of shape {instances.batch}.")
    return instances


def _amounts(instance: Instances, what: str, values: Floats) -> Floats:
    if (is_bad := ~((values >= 0) & (values <= LARGEST))).any():
        nodes = np.argwhere(is_bad)[0][: 1 if what == "demand" else 2]
        raise InputError(
            f"{instance.name or 'The instance'} has a {what} of {values[is_bad][0]} "
            f"{'from' if len(nodes) > 1 else 'at'} node {' to '.join(map(str, nodes))}: it must "
            "be finite, and 0 or more."
        )
    return values


def _checked(vehicle: Vehicle, loads: int) -> Vehicle:
    own = f" of {vehicle.name!r}" * bool(vehicle.name)
    capacity = as_numpy(vehicle.capacity).astype(float).ravel()
    capacity = np.full(loads, np.inf) if capacity.tolist() == [np.inf] else capacity
    if len(capacity) != loads or not (capacity >= 0).all():
        raise InputError(
            f"The capacity{own} must have a number, 0 or more, for each of the {loads} columns of "
            f"demands, and is {capacity.tolist()}."
        )
    start, end = shaped(f"The shift{own}", vehicle.shift, (2,)).tolist()
    if not (start < end and vehicle.max_duration > 0):
        raise InputError(f"The shift{own} must end after it starts, and max_duration be above 0.")
    return replace(
        vehicle,
        capacity=tuple(capacity.tolist()),
        count=None if vehicle.count is None else check_count(f"vehicles{own}", vehicle.count),
        fixed_cost=check_positive(f"fixed_cost{own}", vehicle.fixed_cost, or_zero=True),
        distance_cost=check_positive(f"distance_cost{own}", vehicle.distance_cost, or_zero=True),
        shift=(start, end),
    )


def _with_windows(name: str, terms: Terms, given: Array | None) -> Terms:
    """Each shift is cut to the depot's window, which by default opens at 0, or earlier."""
    shape = (len(terms.loads), 2)
    windows = shaped("windows", (-np.inf, np.inf) if given is None else given, shape)
    opens, closes = windows.T
    if (is_bad := ~((opens <= closes) & (opens < np.inf) & (closes > -np.inf))).any():
        opens, closes = windows[node := is_bad.argmax()]
        remedy = " For the next morning, count on from 24:00, as in 26:00." * bool(terms.clock)
        raise InputError(
            f"{name} has a window at node {node} that opens at {terms.spell(opens)} and closes at "
            f"{terms.spell(closes)}. Correct it.{remedy}"
        )
    every = np.append(windows, [x.shift for x in terms.fleet])
    if opens[0] == -np.inf:
        opens[0] = every.min(where=np.isfinite(every), initial=0.0)
    fleet = [
        replace(x, shift=(max(x.shift[0], opens[0]), min(x.shift[1], closes[0])))
        for x in terms.fleet
    ]
    if shut := [x.name for x in fleet if x.shift[0] > x.shift[1]]:
        raise InputError(f"{name} has the depot shut during the shift of {shut[0]!r}. Correct one.")
    np.maximum(opens, min(x.shift[0] for x in fleet), out=opens)
    return replace(terms, windows=windows, fleet=tuple(fleet))


def _infeasible(name: str, fault: str) -> NoReturn:
    raise InfeasibleError(f"{name} is infeasible: {fault}")


def _check_loads(name: str, terms: Terms) -> None:
    loads, names = terms.loads, terms.load_names or ["demand"] * terms.loads.shape[1]
    capacities = with_slack(np.array([x.capacity for x in terms.fleet]))

    def spelt(amounts: Floats) -> str:
        return " and ".join(f"{x} {y:.10g}" for x, y in zip(names, amounts, strict=True))

    if loads[0].any():
        raise InputError(
            f"{name} has {spelt(loads[0])} at node 0, the depot: put it first, with 0."
        )
    if not (fits := (loads[:, None] <= capacities).all(2).any(1)).all():
        node = fits.argmin()
        fault = f"node {node} has {spelt(loads[node])}, which no vehicle holds."
        _infeasible(name, f"{fault} Raise a capacity, or split that stop in two.")
    room = np.array([x.count or len(loads) for x in terms.fleet]) @ capacities
    if (loads.sum(0) > room).any():
        fault = f"it has {spelt(loads.sum(0))} in all, and the fleet holds {spelt(room)}."
        _infeasible(name, f"{fault} Add vehicles.")


def _check_reach(name: str, terms: Terms) -> None:
    """Refuse a stop that no route can serve in time. A way through other stops may be quicker."""
    assert terms.durations is not None
    legs = terms.service[:, None] + terms.durations
    out, back = _quickest(legs), _quickest(legs.T)
    leaves, ends, longest = np.array([(*x.shift, x.max_duration) for x in terms.fleet]).T[..., None]
    start, slack = np.maximum(leaves + out, terms.windows[:, 0]), terms.tolerance
    is_in_time = start <= terms.windows[:, 1] + slack
    is_back = (start + back <= ends + slack) & (out + back <= longest + slack)
    if not (is_served := (is_in_time & is_back).any(0)).all():
        node = is_served.argmin()
        first = start[:, node].min()
        fault = f"closes at {terms.spell(terms.windows[node, 1])}, but no vehicle is there before"
        if is_in_time[:, node].any():
            first += back[node]
            fault = "takes every vehicle past its hours: none is back from it before"
        remedy = "Check the windows, the speed and the units of time."
        _infeasible(name, f"node {node} {fault} {terms.spell(first)}. {remedy}")


def _quickest(legs: Floats) -> Floats:
    """From node 0 to each node, by Dijkstra's algorithm."""
    least, is_open = np.append(0.0, legs[0, 1:]), np.arange(len(legs)) > 0
    for _ in range(len(legs) - 1):
        node = np.where(is_open, least, np.inf).argmin()
        least, is_open[node] = np.minimum(least, least[node] + legs[node]), False
    return least

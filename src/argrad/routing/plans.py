"""A checked order as a dispatcher reads it: each route with its vehicle, loads and times."""

import math
from typing import Any, NamedTuple

import numpy as np

from argrad._console import Report
from argrad._runtime.answers import Floats, Integers
from argrad.routing.instances import Instances
from argrad.routing.terms import Terms, Vehicle


class Route(NamedTuple):
    """What one vehicle does. Each array has an entry for each of `nodes`.

    `nodes` starts and ends at the depot. `distance` has been driven on arrival, and `load`, with a
    column for each kind of demand, is on board on leaving. Service begins at `start`, after any
    wait. The times are None if the instance has none.
    """

    vehicle: Vehicle
    nodes: Integers
    distance: Floats
    load: Floats
    arrival: Floats | None = None
    start: Floats | None = None
    departure: Floats | None = None

    @property
    def length(self) -> float:
        return float(self.distance[-1])

    @property
    def cost(self) -> float:
        return self.vehicle.fixed_cost + self.vehicle.distance_cost * self.length


class Plan(NamedTuple):
    """The `routes` of an `instance`. `order` is what `solve` returns, and `write` takes."""

    instance: Instances
    order: Integers
    routes: list[Route]

    @property
    def length(self) -> float:
        return math.fsum(x.length for x in self.routes)

    @property
    def cost(self) -> float:
        return math.fsum(x.cost for x in self.routes)

    def rounded(self, values: Any, total: float | None = None) -> Any:
        """To three digits of the mean leg, where all legs come to `total`: by default, lengths."""
        total = abs(self.length if total is None else total) or 1.0
        return np.round(values, max(0, 2 - math.floor(math.log10(total / self.instance.n))))

    def columns(self) -> dict[str, Any]:
        """For a table with a row for each stop. The way back has none."""
        terms, routes = self.instance.all_terms, self.routes
        sizes = [len(x.nodes) - 1 for x in routes]

        def at_stops(name: str) -> Any:
            return np.concatenate([getattr(x, name)[:-1] for x in routes])

        found: dict[str, Any] = {}
        if any(x.name for x in terms.fleet):
            found["vehicle"] = np.repeat([x.vehicle.name for x in routes], sizes)
        for name in ("arrival", "start", "departure") if terms.durations is not None else ():
            found[name] = self._times(at_stops(name))
        found |= dict(zip(_load_headings(terms), _plain(at_stops("load")).T, strict=True))
        found["distance"] = self.rounded(at_stops("distance"))
        found["route_length"] = self.rounded(np.repeat([x.length for x in routes], sizes))
        if terms.durations is not None:
            found["route_end"] = np.repeat(self._times(self._ends(-1)), sizes)
        return found

    def report(self) -> Report:
        """A row for each route."""
        terms, routes = self.instance.all_terms, self.routes
        found: dict[str, Any] = {"route": [str(k + 1) for k in range(len(routes))]}
        if any(x.name for x in terms.fleet):
            found["vehicle"] = [x.vehicle.name for x in routes]
        found["stops"] = [len(x.nodes) - 2 for x in routes]
        found["length"] = self.rounded([x.length for x in routes])
        loads = _plain(np.array([x.load[0] for x in routes])).T
        found |= dict(zip(_load_headings(terms), loads, strict=True))
        if terms.durations is not None:
            found |= {"start": self._times(self._ends(0)), "end": self._times(self._ends(-1))}
        if any(x.cost != x.length for x in routes):
            found["cost"] = self.rounded([x.cost for x in routes], self.cost)
        return Report("", dict.fromkeys(found, ".15g"), list(zip(*found.values(), strict=True)), "")

    def __str__(self) -> str:
        return str(self.report())

    def _ends(self, place: int) -> Floats:
        return np.array([x.start[place] for x in self.routes if x.start is not None])

    def _times(self, times: Floats) -> Any:
        if clock := self.instance.all_terms.clock:
            return list(map(clock.spell, times))
        return self.rounded(times, float((self._ends(-1) - self._ends(0)).sum()))


def _load_headings(terms: Terms) -> list[str]:
    count = terms.loads.shape[1]
    names = terms.load_names or range(1, count + 1)
    return ["load"] if count == 1 else [f"load_{name}" for name in names]


def _plain(sums: Floats) -> Floats:
    """Without the rounding errors, so that 0.1 + 0.2 is 0.3."""
    return np.reshape([float(f"{x:.13g}") for x in sums.ravel().tolist()], sums.shape)


def plan_of(instance: Instances, order: Integers) -> Plan:
    """For one instance, and an order that has been checked."""
    terms, routes = instance.all_terms, []
    walks, driven = instance.closed_routes(order)
    vehicles, _ = terms.assign(walks, np.array([x[-1] for x in driven]))
    for vehicle, nodes, distance in zip(vehicles, walks, driven, strict=True):
        load = np.cumsum(terms.loads[np.roll(nodes, -1)[::-1]], 0)[::-1]
        times = () if terms.durations is None else terms.times(nodes, vehicle)
        routes.append(Route(vehicle, nodes, distance, load, *times))
    return Plan(instance, order, routes)

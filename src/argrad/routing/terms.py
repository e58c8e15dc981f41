"""What a dispatcher asks beyond short routes: time windows, several loads and a mixed fleet.

Every plan is checked here, in the user's own numbers, whichever router made it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.tsp.fleet import with_slack

_LATE = 2.0**-28  # of the horizon: less is rounding, as in 0.1 + 0.2 > 0.3


@dataclass(frozen=True)
class Vehicle:
    """A kind of vehicle. Each drives at most one route, from the depot and back.

    Args:
        capacity: A number, or one for each column of the demands.
        count: How many there are; None for no limit.
        fixed_cost: Of each one that is used.
        distance_cost: For each unit of distance.
        shift: The earliest start and the latest return.
        max_duration: Of a route, with its waiting and service.
        name: For the plan.

    Example:
        >>> ag.routing.Vehicle((1200, 8), count=3, name="van").capacity
        (1200, 8)
    """

    capacity: float | Sequence[float] = np.inf
    count: int | None = None
    fixed_cost: float = 0.0
    distance_cost: float = 1.0
    shift: tuple[float, float] = (-np.inf, np.inf)
    max_duration: float = np.inf
    name: str = ""


class Clock(NamedTuple):
    """Says that times are minutes from a midnight, and writes them as people do."""

    day: datetime | None = None
    has_seconds: bool = False

    def spell(self, minutes: float) -> str:
        seconds = round(60 * minutes) if self.has_seconds else 60 * round(minutes)
        if self.day:
            text = str(self.day + timedelta(seconds=seconds))
        else:  # the hours go on past 24, as in a timetable
            text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return text if self.has_seconds else text[:-3]


class Times(NamedTuple):
    """At each node of a route: the vehicle arrives, waits if it is early, serves, and leaves."""

    arrival: Floats
    start: Floats
    departure: Floats


@dataclass(frozen=True, eq=False)
class Terms:
    """Of one instance. Each vehicle has a capacity for each load, and a shift that is not -inf."""

    loads: Floats  # (n, k)
    fleet: tuple[Vehicle, ...]
    load_names: tuple[str, ...] = ()
    durations: Floats | None = None  # (n, n); None if time plays no part
    windows: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # (n, 2): service starts
    service: Floats = field(default_factory=lambda: np.zeros(0))
    clock: Clock | None = None

    @cached_property
    def span(self) -> tuple[float, float]:
        """The earliest time, and the horizon: from then to the last limit that a route can meet."""
        if self.durations is None:
            return 0.0, 0.0
        opens, closes = np.vstack([self.windows, *(x.shift for x in self.fleet)]).T
        last = opens.max() + self.service.sum() + self.durations.max(1).sum()  # of any route
        lasting = np.array([x.max_duration for x in self.fleet])
        ends = np.append(closes[closes < last], opens.max() + lasting[opens.min() + lasting < last])
        return opens.min(), max(opens.max(), ends.max()) - opens.min() if len(ends) else 0.0

    @property
    def binds(self) -> bool:
        """Whether a router that knows only of distances and one capacity could go wrong."""
        is_mixed = len(self.fleet) > 1 or self.fleet[0].fixed_cost > 0
        return bool(is_mixed or self.loads.shape[1] > 1 or self.span[1])

    @property
    def tolerance(self) -> float:
        return _LATE * self.span[1] + 2.0**-50 * abs(self.span[0])

    def spell(self, time: float) -> str:
        return self.clock.spell(time) if self.clock else f"{time:.10g}"

    def times(self, nodes: Integers, vehicle: Vehicle) -> Times:
        """For nodes from the depot and back. It sets out late enough to save its first wait.

        Later still would use up the margins, so that is only for keeping to `max_duration`.
        """
        assert self.durations is not None
        service = np.append(self.service[nodes[:-1]], 0.0)
        legs = self.durations[nodes[:-1], nodes[1:]]
        offsets = np.append(0.0, np.cumsum(service[:-1] + legs))
        opens, closes = self._windows(nodes, vehicle).T - offsets
        opens = np.maximum.accumulate(opens)
        wanted = max(
            opens[np.argmax(opens > opens[0])], opens[-1] + offsets[-1] - vehicle.max_duration
        )
        start = offsets + np.maximum(opens, min(wanted, opens[-1], closes.min()))
        return Times(np.append(start[0], (start + service)[:-1] + legs), start, start + service)

    def _windows(self, nodes: Integers, vehicle: Vehicle) -> Floats:
        windows = self.windows[nodes]
        windows[[0, -1]] = vehicle.shift
        return windows

    def fault(self, nodes: Integers, vehicle: Vehicle) -> str:
        """Why this vehicle cannot drive this route, if it cannot."""
        if (self.loads[nodes].sum(0) > with_slack(np.array(vehicle.capacity))).any():
            return "overloads a vehicle"
        if self.durations is None:
            return ""
        start = self.times(nodes, vehicle).start
        if (is_late := start > self._windows(nodes, vehicle)[:, 1] + self.tolerance).any():
            return f"is late at node {nodes[is_late.argmax()]}"
        is_long = start[-1] - start[0] > vehicle.max_duration + self.tolerance
        return "takes a vehicle too long" * bool(is_long)

    def assign(self, routes: list[Integers], lengths: Floats) -> tuple[list[Vehicle], str]:
        """The cheapest vehicles for these routes, and the smallest of those; or else the fault."""
        fleet = sorted(self.fleet, key=lambda x: np.ravel(x.capacity).tolist())
        faults = [[self.fault(nodes, x) for x in fleet] for nodes in routes]
        if fault := next((own[-1] for own in faults if all(own)), ""):
            return [], fault
        counts = [min(x.count or len(routes), len(routes)) for x in fleet]
        kinds, too_few = np.repeat(np.arange(len(fleet)), counts), "needs other or more vehicles"
        if len(kinds) < len(routes):
            return [], too_few
        if len(fleet) > 1 and routes:
            from scipy.optimize import linear_sum_assignment

            costs = np.transpose([x.fixed_cost + x.distance_cost * lengths for x in fleet])
            costs += 1e-12 * (costs.max() or 1.0) * np.arange(len(fleet))
            costs[np.array(faults) != ""] = np.inf
            try:
                kinds = kinds[linear_sum_assignment(costs[:, kinds])[1]]
            except ValueError:
                return [], too_few
        return [fleet[kind] for kind in kinds[: len(routes)]], ""

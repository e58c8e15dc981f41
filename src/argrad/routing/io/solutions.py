"""TSPLIB tours and CVRPLIB solutions, read and written."""

from pathlib import Path

import numpy as np

from argrad._runtime.answers import Integers
from argrad.errors import InputError, require
from argrad.routing.instances import Instances, routes_of
from argrad.routing.io.source import FileInstance
from argrad.routing.io.tsplib import Parts, text_of


def cycles_of(instance: Instances, order: Integers) -> list[Integers]:
    """The tour, or each vehicle's route with the depot first."""
    return [order] if instance.demands is None else [np.r_[0, x] for x in routes_of(order)]


def ids_of(instance: Instances) -> Integers:
    is_numbered = isinstance(instance, FileInstance) and instance.table is None
    return instance.ids if is_numbered else np.arange(1, instance.n + 1)  # type: ignore[attr-defined]


def _places(instance: Instances) -> Integers:
    """What a .sol file calls each node: its place among the ids, from 0."""
    return ids_of(instance).argsort().argsort()


def solution_text(instance: Instances, order: Integers, suffix: str) -> str:
    """In a .sol file, a tour is the route of one vehicle."""
    length = f"{instance.lengths(order[None])[0]:.15g}"
    if instance.demands is None and suffix != ".sol":
        name = " ".join((instance.name or "instance").split())
        head = [f"NAME : {name}", f"COMMENT : Length = {length}", "TYPE : TOUR"]
        lines = [*head, f"DIMENSION : {instance.n}", "TOUR_SECTION"]
        return "\n".join([*lines, *map(str, ids_of(instance)[order]), "-1", "EOF", ""])
    places, order = _places(instance), np.roll(order, -order.argmin())
    routes = [" ".join(map(str, places[route])) for route in routes_of(order)]
    return "".join(f"Route #{k}: {x}\n" for k, x in enumerate(routes, 1)) + f"Cost {length}\n"


def read_solution(instance: Instances, path: Path) -> Integers:
    """The order in a .tour or .sol file, if it is feasible."""
    if instance.demands is None:
        names = ids_of(instance)
        listed = [*Parts(path, text_of(path)).numbers("TOUR_SECTION").tolist(), -1]
        listed = listed[: listed.index(-1)]  # the first, if there are several
        if listed[instance.n :] == listed[:1]:  # back to the start
            listed = listed[: instance.n]
        if sorted(listed) == list(range(instance.n)):  # from 0, whatever the instance's ids
            names = _places(instance)
    else:
        names, parse = _places(instance), require("vrplib.parse", "routing").parse_solution
        text = text_of(path).title().replace("\t", " ")  # vrplib looks for "Route", and spaces
        try:
            routes = parse(text)["routes"]
        except (LookupError, ValueError) as error:
            raise InputError(f"{path} is not a CVRPLIB solution ({error}).") from error
        listed = [x for route in routes for x in (names[0], *route)]
    node = dict(zip(names.tolist(), range(instance.n), strict=True))
    order = np.array([node.get(x, -1) for x in listed or names[:1]])
    try:
        return instance.checked(order[None], InputError)[0]  # type: ignore[no-any-return]
    except InputError as error:
        raise InputError(f"{path} does not fit. {error}") from None

"""TSPLIB and CVRPLIB files (Reinelt 1991), and their solutions.

vrplib parts a file into keys and sections. The numbers are read here, since its own reading drops
the node ids, and knows two of the nine layouts of a matrix.
"""

import gzip
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from argrad.errors import InputError, check_count, require
from argrad.routing._instances import MOST_NODES, Instances
from argrad.routing._source import MOST_FOR_MATRIX, FileInstance, flat_map, from_file
from argrad.solvers import distances
from argrad.solvers.answers import Floats, Integers

MOST_BYTES = 2**28  # unpacked
_RULES = ("EUC_2D", "CEIL_2D", "ATT", "GEO", "MAN_2D", "MAX_2D")
_TRIANGLES = [
    f"{a}_{b}{c}" for a in ("UPPER", "LOWER") for b in ("", "DIAG_") for c in ("ROW", "COL")
]
_FREE_TEXT = re.compile(r"(COMMENT|NAME)\b")
_KNOWN = {
    *("NAME", "TYPE", "DIMENSION", "CAPACITY", "VEHICLES", "EDGE_WEIGHT_TYPE"),
    *("EDGE_WEIGHT_FORMAT", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE", "NODE_COORD_SECTION"),
    *("EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION", "DEMAND_SECTION", "DEPOT_SECTION"),
}


def text_of(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from error
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES:,} bytes. Use a part of it.")
    if b"\0" in content:
        raise InputError(f"{path} is not plain text. Save it as UTF-8.")
    return content.decode("utf-8-sig", errors="replace")  # only comments leave ASCII


def _finite(text: str) -> Floats | None:
    """In runs of lines: as words, a whole matrix would take ten times its memory."""
    with suppress(ValueError):
        runs = (x[0].split() for x in re.finditer(r"(?s).{1,65536}\S*", text))
        found = np.concatenate([np.zeros(0), *(np.array(words, float) for words in runs)])
        return found if np.isfinite(found).all() else None
    return None


class _File:
    """`parts` has the text of each key and section."""

    def __init__(self, path: Path) -> None:
        self.path, self.parts = path, dict[str, str]()
        vrplib = require("vrplib.parse.parse_vrplib", "routing")
        lines = vrplib.text2lines(text_of(path).upper())
        # Free text is left out: vrplib would stop at a name such as GEOFF.
        lines = [line for line in lines if not _FREE_TEXT.match(line)]
        try:
            keys, sections = vrplib.group_specifications_and_sections(lines)
        except (RuntimeError, ValueError):
            self.refuse(
                "it is not a TSPLIB or CVRPLIB file, which has lines of KEY : VALUE and then its "
                "sections. A table's name must end in .csv, .tsv, .xlsx or .parquet."
            )
        for head, *rest in (*([key] for key in keys), *sections):
            name, value = [*re.split(r"\s*:\s*|(?<=_SECTION)\s+", head, maxsplit=1), ""][:2]
            if name in self.parts:
                self.refuse(f"{name} is there twice. Delete one.")
            self.parts[name] = "\n".join([value, *rest]).strip()

    def refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self.path}: {fault}") from None

    def text(self, name: str) -> str:
        return self.parts.get(name) or self.refuse(f"{name} is missing or empty. Add it.")

    def choice(self, name: str, choices: list[str]) -> str:
        if (word := self.text(name).split()[0]) not in choices:
            self.refuse(f"{name} {word} is not supported, only {', '.join(choices)}.")
        return word

    def numbers(self, name: str, count: int | None = None) -> Floats:
        if (found := _finite(self.text(name))) is None:
            line = next(x for x in self.text(name).splitlines() if _finite(x) is None)
            self.refuse(f"{name} has {line[:60]!r}, which is not all numbers. Correct it.")
        if count is not None and len(found) != count:
            self.refuse(f"{name} has {len(found):,} numbers, where {count:,} are due. Correct it.")
        return found

    def count(self, name: str, most: float = np.inf) -> int:
        (value,) = self.numbers(name, 1).tolist()
        return check_count(f"{self.path}: {name}", value if value % 1 else int(value), 1, most)

    def by_node(self, name: str, n: int, width: int) -> tuple[Integers, Floats]:
        """The ids in rising order, and the numbers of each."""
        rows = self.numbers(name, n * (1 + width)).reshape(n, -1)
        rows = rows[rows[:, 0].argsort()]
        ids = rows[:, 0]
        is_bad = (ids % 1 != 0) | (ids < 0) | (ids > 2**53) | (np.diff(ids, prepend=-1) == 0)
        if is_bad.any():
            self.refuse(f"{name} has a node {ids[is_bad][0]:.15g}. Number the nodes 1 to {n}.")
        return ids.astype(np.int64), rows[:, 1:]

    def matrix(self, n: int) -> Floats:
        layout = self.choice("EDGE_WEIGHT_FORMAT", ["FULL_MATRIX", *_TRIANGLES])
        if layout == "FULL_MATRIX":
            return self.numbers("EDGE_WEIGHT_SECTION", n * n).reshape(n, n)
        listed, matrix = np.tri(n, k=-("DIAG" not in layout), dtype=bool), np.zeros((n, n))
        if ("UPPER" in layout) == ("ROW" in layout):  # one half's columns are the other's rows
            listed = listed.T
        matrix[listed] = self.numbers("EDGE_WEIGHT_SECTION", int(listed.sum()))
        return matrix + matrix.T


def read_library(path: Path, capacity: float | None, vehicles: int | None) -> FileInstance:
    file = _File(path)
    parts = file.parts
    kind = file.choice("TYPE", ["TSP", "CVRP"]) if "TYPE" in parts else ""
    if unknown := [name for name in parts if name not in _KNOWN]:
        file.refuse(
            f"{', '.join(unknown)[:200]} would be ignored, which may change the problem. Delete "
            "what does not matter. For limits on time or distance, use PyVRP itself."
        )
    rule = file.choice("EDGE_WEIGHT_TYPE", [*_RULES, "EXPLICIT"])
    n = file.count("DIMENSION", MOST_FOR_MATRIX if rule == "EXPLICIT" else MOST_NODES)
    if rule != "EXPLICIT" and "EDGE_WEIGHT_SECTION" in parts:
        file.refuse(f"EDGE_WEIGHT_SECTION needs EDGE_WEIGHT_TYPE : EXPLICIT, not {rule}.")
    place = "NODE_COORD_SECTION"
    if rule == "EXPLICIT" and "DISPLAY_DATA_SECTION" in parts:
        place = "DISPLAY_DATA_SECTION"
    ids: Integers = np.arange(1, n + 1)
    points = None
    if rule != "EXPLICIT" or place in parts:
        ids, points = file.by_node(place, n, 2)

    order, demands = np.arange(n), None
    fleet = [x for x in ("CAPACITY", "VEHICLES", "DEMAND_SECTION", "DEPOT_SECTION") if x in parts]
    if kind == "TSP" and fleet:
        file.refuse(f"TYPE TSP has no use for {fleet[0]}. Delete it, or make the TYPE CVRP.")
    if kind == "CVRP" or fleet:
        own, demands = file.by_node("DEMAND_SECTION", n, 1)
        if points is not None and (own != ids).any():
            file.refuse(f"node {np.setdiff1d(ids, own)[0]} is not in DEMAND_SECTION. Add it.")
        ids, depots = own, file.numbers("DEPOT_SECTION") if "DEPOT_SECTION" in parts else own[:1]
        if len(depots := depots[depots != -1]) != 1 or depots[0] not in ids:
            listed = " ".join(f"{x:g}" for x in depots[:10])
            file.refuse(f"DEPOT_SECTION has {listed!r}, but must name one of the nodes.")
        order = np.argsort(ids != depots[0], kind="stable")
        demands = demands[order, 0]
        capacity = file.numbers("CAPACITY", 1)[0] if capacity is None else capacity
        vehicles = file.count("VEHICLES") if vehicles is None and "VEHICLES" in parts else vehicles

    points = None if points is None else points[order]
    how: dict[str, Any] = {"rule": getattr(distances, rule, None)}
    if rule == "EXPLICIT":
        how = {"distances": file.matrix(n)[np.ix_(order, order)]}
    reading = f"Distances are {rule}."
    found = from_file(path, ids[order], reading, points, demands, capacity, vehicles, **how)
    if rule == "GEO":
        return replace(found, points=flat_map(*distances.in_degrees(found.data[0]).T)[None])
    return found


def routes_of(order: Integers) -> list[Integers]:
    """The customers of each vehicle."""
    return [x[1:] for x in np.split(order, np.flatnonzero(order == 0)) if len(x) > 1]


def cycles_of(instance: Instances, order: Integers) -> list[Integers]:
    """The tour, or each vehicle's route with the depot first."""
    return [order] if instance.demands is None else [np.r_[0, x] for x in routes_of(order)]


def ids_of(instance: Instances) -> Integers:
    is_numbered = isinstance(instance, FileInstance) and instance.table is None
    return instance.ids if is_numbered else np.arange(1, instance.n + 1)  # type: ignore[attr-defined]


def _places(instance: Instances) -> Integers:
    """What a .sol file calls each node: its place among the ids, from 0."""
    return ids_of(instance).argsort().argsort()


def solution_text(instance: Instances, order: Integers) -> str:
    length = f"{instance.lengths(order[None])[0]:.15g}"
    if instance.demands is None:
        name = " ".join((instance.name or "instance").split())
        head = [f"NAME : {name}", f"COMMENT : Length = {length}", "TYPE : TOUR"]
        lines = [*head, f"DIMENSION : {instance.n}", "TOUR_SECTION"]
        return "\n".join([*lines, *map(str, ids_of(instance)[order]), "-1", "EOF", ""])
    places = _places(instance)
    routes = [" ".join(map(str, places[route])) for route in routes_of(order)]
    return "".join(f"Route #{k}: {x}\n" for k, x in enumerate(routes, 1)) + f"Cost {length}\n"


def read_solution(instance: Instances, path: Path) -> Integers:
    """The order in a .tour or .sol file, if it is feasible."""
    if instance.demands is None:
        names = ids_of(instance)
        listed = [x for x in _File(path).numbers("TOUR_SECTION").tolist() if x != -1]
    else:
        names, parse = _places(instance), require("vrplib.parse", "routing").parse_solution
        try:
            routes = parse(text_of(path).replace("\t", " "))["routes"]
        except (LookupError, ValueError) as error:
            raise InputError(f"{path} is not a CVRPLIB solution ({error}).") from error
        listed = [x for route in routes for x in (names[0], *route)]
    node = dict(zip(names.tolist(), range(instance.n), strict=True))
    order = np.array([node.get(x, -1) for x in listed or names[:1]])
    try:
        return instance.checked(order[None], InputError)[0]  # type: ignore[no-any-return]
    except InputError as error:
        raise InputError(f"{path} does not fit. {error}") from None

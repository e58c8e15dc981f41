"""TSPLIB and VRPLIB files (Reinelt 1991), and those of Solomon (1987).

vrplib's reader drops the node ids, knows two of the nine layouts of a matrix, and refuses a key
that lacks its colon or follows a section.
"""

import gzip
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import read_past
from argrad._tables.text import decoded
from argrad.errors import InputError, check_count
from argrad.routing.instances import MOST_FOR_MATRIX
from argrad.routing.io import weight_types
from argrad.routing.io.source import FileInstance, from_file

MOST_BYTES = 2**28  # unpacked
_TRIANGLES = [
    f"{a}_{b}{c}" for a in ("UPPER", "LOWER") for b in ("", "DIAG_") for c in ("ROW", "COL")
]
_REMARKS = {  # which never change the problem
    *("NAME", "COMMENT", "COMMENTS", "AUTHOR", "SOURCE", "BEST_KNOWN", "BEST_SOLUTION"),
    *("OPTIMUM", "OPTIMAL", "OPTIMAL_VALUE", "NODE_COORD_TYPE", "DISPLAY_DATA_TYPE"),
}
_KNOWN = {
    *("TYPE", "DIMENSION", "CAPACITY", "VEHICLES", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT"),
    *("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION", "DEMAND_SECTION"),
    *("DEPOT_SECTION", "TOUR_SECTION"),
    *("TIME_WINDOW_SECTION", "SERVICE_TIME_SECTION", "SERVICE_TIME"),
}
_IDLE = {"FIXED_EDGES_SECTION": "(-1)?"}  # values that ask for nothing
_SPACED = "|".join(x.replace("_", "[ _]") for x in sorted(_KNOWN | _REMARKS)[::-1] if "_" in x)
_HEAD = re.compile(rf"\n[^\S\n]*(?!(?:NAN|INF)\b)((?:{_SPACED})\b|[A-Z][A-Z0-9_]*)(.*)")
_TYPES = {
    **dict.fromkeys(["TSP", "STSP", "ATSP", "TSPTW"], "TSP"),
    **dict.fromkeys(["CVRP", "VRP", "ACVRP", "VRPTW", "CVRPTW"], "CVRP"),
}
_SOLOMON = r"CUST\s+NO\.?\s+XCOORD\W+YCOORD\W+DEMAND\s+READY\s+TIME\s+DUE\s+DATE\s+SERVICE.*"
_USE_PYVRP = "For other limits, use PyVRP itself."


def text_of(path: Path, encoding: str | None = None) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = read_past(file, MOST_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from error
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES:,} bytes. Use a part of it.")
    # Only comments leave ASCII, so that Latin-1 serves for any code page.
    return decoded(path, content, (encoding,) if encoding else ("utf-8", "latin-1"), "routing")[0]


def is_library(text: str) -> bool:
    return bool(re.search(f"(?i)(NODE.COORD|EDGE.WEIGHT|TOUR).SECTION|{_SOLOMON}", text))


def _finite(text: str) -> Floats | None:
    """In runs of lines: as words, a whole matrix would take ten times its memory."""
    with suppress(ValueError):
        runs = (x[0].split() for x in re.finditer(r"(?s).{1,65536}\S*", text))
        found = np.concatenate([np.zeros(0), *(np.array(words, float) for words in runs)])
        return found if np.isfinite(found).all() else None
    return None


class Parts:
    """The text of each key and section, in capitals."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.parts = path, dict[str, str]()
        text = "\n" + text.upper().replace("\r", "\n").rstrip("\x1a")  # DOS's end of file
        if heading := re.search(_SOLOMON, text):
            self._read_solomon(text[: heading.start()], text[heading.end() :])
            return
        before, *pieces = _HEAD.split(re.sub(r"\n[^\S\n]*#.*", "", text))
        if before.strip():
            self._refuse_line(before)
        in_comment = False
        for head, value, lines in zip(*(pieces[i::3] for i in range(3)), strict=True):
            if head == "EOF" or (head == "END" and not value.strip()):
                break
            name = "VEHICLES" if head == "SALESMEN" else head.replace(" ", "_")  # LKH's word
            is_key = name in _KNOWN or "_" in name or re.match(r"\s*([:=]|[-0-9.]+\s*$)", value)
            if name in _REMARKS or (in_comment and not is_key):
                in_comment |= name.startswith("COMMENT")
                continue
            if not is_key:
                self._refuse_line(head + value)
            in_comment, value = False, (value.strip().lstrip(":=") + lines).strip().strip("\"'")
            if self.parts.setdefault(name, value) != value:
                self.refuse(f"{name} is there twice. Delete one.")

    def _read_solomon(self, head: str, body: str) -> None:
        """As the parts of a VRPLIB file."""
        if not (fleet := re.search(r"NUMBER\s+CAPACITY\s+(\S+)\s+(\S+)", head)):
            self.refuse("the vehicles' NUMBER and CAPACITY are missing. Add them.")
        rows = [line.split() for line in body.splitlines() if line.strip() not in ("", "EOF")]
        for row in rows:
            if len(row) != 7 or _finite(" ".join(row)) is None:
                self.refuse(f"{' '.join(row)[:60]!r} is not the 7 numbers of a stop. Correct it.")
        self.parts = {"TYPE": "VRPTW", "EDGE_WEIGHT_TYPE": "EUC_2D", "DIMENSION": str(len(rows))}
        self.parts |= {"VEHICLES": fleet[1], "CAPACITY": fleet[2]}
        sections = {
            "NODE_COORD": (1, 2),
            "DEMAND": (3,),
            "TIME_WINDOW": (4, 5),
            "SERVICE_TIME": (6,),
        }
        for name, columns in sections.items():
            lines = (" ".join(row[k] for k in (0, *columns)) for row in rows)
            self.parts[f"{name}_SECTION"] = "\n".join(lines)

    def __contains__(self, name: str) -> bool:
        return name in self.parts

    def _refuse_line(self, text: str) -> NoReturn:
        self.refuse(
            f"{text.strip().splitlines()[0][:60]!r} is not a TSPLIB or CVRPLIB line, which is "
            "KEY : VALUE, a section's name or its numbers. Delete it, or make it a COMMENT. A "
            "table's name must end in .csv, .tsv, .xlsx or .parquet."
        )

    def refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self.path}: {fault}") from None

    def text(self, name: str) -> str:
        return self.parts.get(name) or self.refuse(f"{name} is missing or empty. Add it.")

    def choice(self, name: str, choices: list[str], remedy: str) -> str:
        if not (words := self.parts.get(name, "").split(maxsplit=1)):
            self.refuse(f"{name} is missing or empty. Add it, as one of {', '.join(choices)}.")
        if words[0] not in choices:
            self.refuse(f"{name} {words[0]} is not supported, only {', '.join(choices)}. {remedy}")
        return words[0]

    def numbers(self, name: str, count: int | None = None, why: str = ". Correct it") -> Floats:
        if (found := _finite(self.text(name))) is None:
            line = next(x for x in self.text(name).splitlines() if _finite(x) is None)
            self.refuse(f"{name} has {line[:60]!r}, which is not all numbers. Correct it.")
        if count is not None and len(found) != count:
            self.refuse(f"{name} has {len(found):,} numbers, where {count:,} are due{why}.")
        return found

    def count(self, name: str, most: float = np.inf) -> int:
        (value,) = self.numbers(name, 1).tolist()
        return check_count(f"{self.path}: {name}", value if value % 1 else int(value), 1, most)

    def by_node(self, name: str, n: int, width: int) -> tuple[Integers, Floats]:
        """The ids in rising order, and the numbers of each."""
        if self.text(name).endswith("-1"):  # some end each section as DEPOT_SECTION is ended
            self.parts[name] = re.sub(r"\n\s*-1$", "", self.parts[name])
        why = f": an id and {width} more for each of {n:,} nodes. Correct it, or DIMENSION"
        rows = self.numbers(name, n * (1 + width), why).reshape(n, -1)
        rows = rows[rows[:, 0].argsort()]
        ids = rows[:, 0]
        is_bad = (ids % 1 != 0) | (ids < 0) | (ids > 2**53) | (np.diff(ids, prepend=-1) == 0)
        if is_bad.any():
            self.refuse(f"{name} has a node {ids[is_bad][0]:.15g}. Number the nodes 1 to {n}.")
        return ids.astype(np.int64), rows[:, 1:]

    def matrix(self, n: int) -> Floats:
        name, layout = "EDGE_WEIGHT_SECTION", "FULL_MATRIX"
        if "EDGE_WEIGHT_FORMAT" in self or len(self.numbers(name)) != n * n:
            remedy = "Name the one that the section has."
            layout = self.choice("EDGE_WEIGHT_FORMAT", [layout, *_TRIANGLES], remedy)
        why = f" for {layout}. Correct it, DIMENSION or EDGE_WEIGHT_FORMAT"
        if layout == "FULL_MATRIX":
            return self.numbers(name, n * n, why).reshape(n, n)
        listed, matrix = np.tri(n, k=-("DIAG" not in layout), dtype=bool), np.zeros((n, n))
        if ("UPPER" in layout) == ("ROW" in layout):  # one half's columns are the other's rows
            listed = listed.T
        matrix[listed] = self.numbers(name, int(listed.sum()), why)
        if "DIAG" in layout and np.ptp(matrix.diagonal()) > 0:  # as if the halves were mixed up
            self.refuse(
                f"{name} has unequal numbers on the diagonal of {layout}. Correct "
                "EDGE_WEIGHT_FORMAT, or set them to 0."
            )
        return matrix + matrix.T


def read_library(
    file: Parts, capacity: float | None, vehicles: int | None, rounding: bool | None
) -> FileInstance:
    kind = _problem_type(file)
    name = "EXPLICIT"
    if "EDGE_WEIGHT_TYPE" in file or "EDGE_WEIGHT_SECTION" not in file:
        remedy = "List the distances, as EXPLICIT."
        name = file.choice("EDGE_WEIGHT_TYPE", [*weight_types.TYPES, name], remedy)
    if name == "EUC_2D" and "TIME_WINDOW_SECTION" in file:  # as for the published optima
        name = "DIMACS"
    ids, coordinates, geometry, reading = (
        _listed_distances(file) if name == "EXPLICIT" else _computed_distances(file, name, rounding)
    )
    if vehicles is None and "VEHICLES" in file:
        vehicles = file.count("VEHICLES")
    demands = None

    def section(name: str, width: int) -> Floats:
        nonlocal ids
        own, values = file.by_node(name, len(ids), width)
        if (coordinates is not None or name != "DEMAND_SECTION") and (own != ids).any():
            file.refuse(f"node {np.setdiff1d(ids, own)[0]} is not in {name}. Add it.")
        ids = own
        return values

    if kind == "CVRP" or "DEMAND_SECTION" in file or ("CAPACITY" in file and not kind):
        demands = section("DEMAND_SECTION", 1)[:, 0]
        if kind == "TSP":
            if "CAPACITY" in file and demands.sum() > file.numbers("CAPACITY", 1)[0]:
                file.refuse(
                    "TYPE TSP has no use for CAPACITY, which the demands exceed. Delete it, or "
                    "make the TYPE CVRP."
                )
            demands = None
        elif capacity is None:
            capacity = file.numbers("CAPACITY", 1)[0]
    if demands is None and "VEHICLES" in file and vehicles != 1:
        file.refuse(
            f"a tour has one vehicle, not {vehicles}. Delete VEHICLES, or make the TYPE CVRP, with "
            "CAPACITY and DEMAND_SECTION."
        )

    order = np.argsort(ids != _depot(file, ids), kind="stable")
    if "TIME_WINDOW_SECTION" in file:
        geometry["windows"] = section("TIME_WINDOW_SECTION", 2)[order]
        reading += " Travel times equal the distances."
    if "SERVICE_TIME_SECTION" in file:
        geometry["service"] = section("SERVICE_TIME_SECTION", 1)[order, 0]
    if "SERVICE_TIME" in file and (service := file.numbers("SERVICE_TIME", 1)[0]):
        if "service" in geometry:
            file.refuse("there are both SERVICE_TIME and SERVICE_TIME_SECTION. Delete one.")
        geometry["service"] = service
    if coordinates is not None:
        geometry["coordinates"] = geometry["coordinates"][order]
    if "distances" in geometry and order[0]:
        geometry["distances"] = geometry["distances"][np.ix_(order, order)]
    fleet = {"capacity": capacity, "vehicles": vehicles}
    demands = None if demands is None else demands[order]
    found = from_file(file.path, ids[order], reading, demands=demands, **geometry, **fleet)
    if name in ("GEO", "GEOM") and coordinates is not None:
        return replace(found, points=weight_types.on_a_map(name, coordinates[order])[None])
    return found


def _problem_type(file: Parts) -> str:
    """TSP, CVRP or nothing. A file that asks for more is refused."""
    kind = ""
    if "TYPE" in file:
        is_solution = file.parts["TYPE"] == "TOUR"
        remedy = "It is a solution: pass the instance's file." if is_solution else _USE_PYVRP
        kind = file.choice("TYPE", list(_TYPES), remedy)
        if kind.endswith("TW"):
            file.text("TIME_WINDOW_SECTION")
    unknown = [
        name
        for name, value in file.parts.items()
        if name not in _KNOWN and not (name in _IDLE and re.fullmatch(_IDLE[name], value))
    ]
    if unknown:
        file.refuse(
            f"{', '.join(unknown)[:200]} would be ignored, which may change the problem. Delete "
            f"what does not matter. {_USE_PYVRP}"
        )
    return _TYPES.get(kind, "")


# The ids, the file's coordinates, the arguments for `gather`, and what to tell the user.
_Distances = tuple[Integers, Floats | None, dict[str, Any], str]


def _listed_distances(file: Parts) -> _Distances:
    n = file.count("DIMENSION", MOST_FOR_MATRIX)
    ids: Integers = np.arange(1, n + 1)
    points = None
    if places := [x for x in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if file.parts.get(x)]:
        ids, points = file.by_node(places[0], n, 2)
    geometry = {"coordinates": points, "distances": file.matrix(n)}
    return ids, points, geometry, "Distances are EXPLICIT."


def _computed_distances(file: Parts, name: str, rounding: bool | None) -> _Distances:
    if "EDGE_WEIGHT_SECTION" in file:
        file.refuse(f"EDGE_WEIGHT_SECTION needs EDGE_WEIGHT_TYPE : EXPLICIT, not {name}.")
    weights = weight_types.TYPES[name]
    rounds = bool(rounding is None or rounding) and weights.rounded is not None
    n = file.count("DIMENSION", weight_types.most_nodes(name, rounds))
    ids, coordinates = file.by_node("NODE_COORD_SECTION", n, weights.width)
    if name == "GEO" and not rounding and (abs(coordinates) % 1 > 0.605).mean() > 0.2:
        file.refuse(
            "under GEO the digits after the point are minutes, but many are over 60. For decimal "
            "degrees, make the EDGE_WEIGHT_TYPE GEOM. To keep to GEO's rule, pass --rounding."
        )
    rule = "cut off at one decimal" if name == "DIMACS" else "rounded to integers"
    if rounds and not rounding and (spacing := weight_types.lost_spacing(name, coordinates)):
        file.refuse(
            f"{name} rounds each distance, and neighbouring nodes are only about "
            f"{spacing:.2g} apart, so the rounding would decide the route. Pass --no-rounding "
            "(rounding=False in Python) for true distances, or --rounding for the format's."
        )
    reading = f"Distances are {name}, {rule if rounds else 'not rounded'}."
    reading += " The digits after the point are minutes." * (name == "GEO")
    return ids, coordinates, weight_types.geometry(name, coordinates, rounds), reading


def _depot(file: Parts, ids: Integers) -> float:
    """Its id: by default the first."""
    depots = file.numbers("DEPOT_SECTION") if "DEPOT_SECTION" in file else ids[:1]
    depots = depots[depots != -1]
    if len(depots) > 1 or not np.isin(depots, ids).all():
        listed = " ".join(f"{x:g}" for x in depots[:10])
        file.refuse(f"DEPOT_SECTION has {listed!r}, but must name one of the nodes.")
    return float(depots[0] if len(depots) else ids[0])

"""A table with a row for each stop, to an instance and back."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, fold, listing, pd, spell
from argrad.errors import InputError
from argrad.routing.instances import Instances
from argrad.routing.io.far_stops import far_stop
from argrad.routing.io.solutions import cycles_of, ids_of
from argrad.routing.io.source import (
    EARTH_RADIUS,
    MOST_FOR_MATRIX,
    FileInstance,
    central_angles,
    flat_map,
    from_file,
)

_HEADINGS = {
    "x": ("x", "x coord", "xcoord", "x coordinate", "easting"),
    "y": ("y", "y coord", "ycoord", "y coordinate", "northing"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng", "long"),
    "demand": ("demand", "demands"),
}


def read_stops(
    path: Path, capacity: float | None, vehicles: int | None, spelling: Spelling, far_stops: bool
) -> FileInstance:
    wanted = [name for names in _HEADINGS.values() for name in names]
    table = files.read(path, wanted, replace(spelling, headings=("x", "y")))
    column = _columns(table)
    pairs = [x for x in (("x", "y"), ("latitude", "longitude")) if set(x) <= set(column)]
    if len(pairs) != 1:
        raise InputError(
            f"{path} needs the columns x and y, or else latitude and longitude, but has "
            f"{listing(table.cells)}. Give it a header with one such pair."
        )
    if table.header_row == 0 and [spell(x.iloc[0]) for x in table.cells.values()] == ["0", "1"]:
        table.refuse(0, "0 and 1 may be a point, or the columns' numbers. Give it the header x, y.")
    if ("demand" in column) != (capacity is not None):
        raise InputError(
            f"{path}: vehicles need both a column 'demand' and --capacity, and one tour neither."
        )
    used = [column[x] for x in (*pairs[0], "demand") if x in column]
    a, b, *demands = map(table.numbers, used)
    points, matrix, reading = np.column_stack([a, b]), None, "Distances are straight lines."
    if is_globe := pairs[0][0] == "latitude":
        matrix, reading = _great_circles(table, a, b), "Distances are great circles, in km."
        points = flat_map(a, b)
    if not far_stops:
        _refuse_far_stop(table, np.column_stack([a, b]), is_globe)
    reading += f" The depot is row {table.rows[0]}." * bool(demands)
    if unused := [x for x in table.cells if x not in used]:
        reading += f" These columns do not affect the route: {listing(unused)}."
    reading = " ".join([*table.notes, reading])
    fleet = {"demands": demands[0] if demands else None, "capacity": capacity, "vehicles": vehicles}
    return from_file(
        path, table.rows, reading, table, coordinates=points, distances=matrix, **fleet
    )


def _columns(table: Table) -> dict[str, str]:
    """The heading for each meaning. It may have a unit in brackets."""
    found: dict[str, str] = {}
    for heading in table.cells:
        bare = fold(re.sub(r"[(\[].*|[-_.]", " ", heading))
        for meaning in (x for x, names in _HEADINGS.items() if bare in names):
            if (other := found.setdefault(meaning, heading)) != heading:
                raise InputError(
                    f"{table.name}: both {other!r} and {heading!r} give the {meaning}. Rename one."
                )
    return found


def _refuse_far_stop(table: Table, points: Floats, is_globe: bool) -> None:
    if found := far_stop(points, is_globe):
        place, distance, cause = found
        away = f"{distance:,.0f} km" if is_globe else f"{distance:.6g}"
        table.refuse(
            place,
            f"the stop at ({points[place, 0]:.10g}, {points[place, 1]:.10g}) lies {away} from the "
            f"main group of stops{cause and f', which looks like {cause}'}. Correct or remove it. "
            "If it truly is there, pass --far-stops (in Python, far_stops=True).",
        )


def _great_circles(table: Table, latitude: Floats, longitude: Floats) -> Floats:
    if len(latitude) > MOST_FOR_MATRIX:
        raise InputError(
            f"{table.name} has {len(latitude):,} places, over the limit of {MOST_FOR_MATRIX:,} for "
            "latitude and longitude. Project them to columns x and y."
        )
    if (is_off := (abs(latitude) > 90) | (abs(longitude) > 360)).any():
        place = is_off.argmax()
        table.refuse(
            place,
            f"latitude {latitude[place]:g} and longitude {longitude[place]:g} are not on the "
            "globe. Give degrees, and check for swapped columns or a lost decimal mark.",
        )
    return EARTH_RADIUS * central_angles(latitude, longitude)


def write_stops(instance: Instances, order: Integers, path: Path) -> list[str]:
    """Returns what the user should be told."""
    routes = cycles_of(instance, order) or [order[:1]]
    nodes, sizes = np.concatenate(routes), list(map(len, routes))
    added: dict[str, Any] = {"route": np.repeat(np.arange(1, len(routes) + 1), sizes)}
    if instance.demands is None:
        added.clear()
    added["stop"] = np.concatenate(list(map(np.arange, sizes)))
    if not isinstance(instance, FileInstance) or (table := instance.table) is None:
        files.write(pd.DataFrame(added | {"node": ids_of(instance)[nodes]}), path)
        return []
    frame = pd.DataFrame(table.cells).iloc[nodes].reset_index(drop=True)
    for place, (name, values) in enumerate((added | {"row": table.rows[nodes]}).items()):
        frame.insert(place, files.free_name(name, frame), values)
    return files.guard_notes(files.write(frame, path, table))

"""A table with a row for each stop, to an instance and back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._tables import files
from argrad._tables.cells import Spelling, Table, listing, pd, spell
from argrad.errors import InputError, check_count
from argrad.routing.instances import MOST_FOR_MATRIX, Instances
from argrad.routing.io.columns import STOPS, Columns, km_in, meanings_of
from argrad.routing.io.far_stops import far_stop
from argrad.routing.io.fleets import read_fleet
from argrad.routing.io.roads import Roads
from argrad.routing.io.solutions import cycles_of, ids_of
from argrad.routing.io.source import (
    EARTH_RADIUS,
    FileInstance,
    TableOptions,
    central_angles,
    flat_map,
    from_file,
)
from argrad.routing.io.times import TimeReader, are_bare, unit_of
from argrad.routing.plans import plan_of
from argrad.solvers.tsp.distances import EUCLIDEAN, matrix_of

_WINDOWS = ("window", "earliest", "latest")


def read_stops(
    path: Path,
    capacity: float | Mapping[str, float] | None,
    vehicles: int | None,
    options: TableOptions,
    spelling: Spelling,
    far_stops: bool,
) -> FileInstance:
    loads = capacity if isinstance(capacity, Mapping) else {}
    stops = Columns(path, STOPS, options, replace(spelling, headings=("x", "y")), loads)
    table, spelling = stops.table, replace(spelling, sheet=None)
    for meaning in (*_WINDOWS, "service"):  # a template's empty column asks for nothing
        if meaning in stops and not table.is_filled(stops[meaning]).any():
            del stops[meaning]
    has_roads = bool(options.distances or options.durations)
    timed = [stops[x] for x in (*_WINDOWS, "service") if x in stops]
    is_abstract = "x" in stops and any(x in stops for x in _WINDOWS) and are_bare(table, timed)
    is_abstract &= not (has_roads or options.speed or options.time_unit)
    times, notes = TimeReader(options.time_unit, is_abstract), [*table.notes]
    found: dict[str, Any] = {"capacity": list(loads.values()) or capacity, "vehicles": vehicles}
    if any(x in stops for x in _WINDOWS):
        found["windows"] = times.windows(table, *map(stops.get, _WINDOWS))
    if "service" in stops:
        found["service"] = np.nan_to_num(times.lengths(table, stops["service"], True))
    rate = ""
    if options.fleet:
        path_of_fleet = Path(options.fleet)
        found["fleet"], remarks, rate = read_fleet(path_of_fleet, stops, times, options, spelling)
        notes.append(remarks)
        timed += [x.name for x in found["fleet"] if np.isfinite([*x.shift, x.max_duration]).any()]
    elif "demand" in stops or (capacity is not None and not loads):
        if "demand" not in stops or capacity is None or loads:
            raise InputError(
                f"{path}: vehicles need both a column 'demand' and --capacity, and one tour "
                "neither. For other columns of loads, pass --capacity HEADING=NUMBER for each."
            )
        stops.loads.append(stops.pop("demand"))
    roads = _roads(stops, options, spelling)
    remarks = stops.remarks(f"--capacity HEADING=NUMBER limits a load, and {meanings_of(STOPS)}")
    notes += _add_places(found, stops, has_roads, far_stops)
    notes += _add_travel(found, roads, times, options, bool(timed), is_abstract)
    notes += _convert_rate(found, rate, roads, "latitude" in stops)
    notes += [x for one in roads.values() for x in one.notes]
    if (timed or options.speed) and "durations" not in found and not is_abstract:
        raise InputError(
            f"{path} has times, so the routes need travel times. Pass --speed, in units of "
            "distance for each hour, or --durations with a table of them."
        )
    found |= {"demands": _demands(stops), "clock": times.clock(), "load_names": stops.loads}
    if stops.loads or timed or options.fleet:
        notes.append(f"The depot is row {table.rows[0]}.")
    if "windows" in found and not is_abstract and found["windows"][0, 0] == -np.inf:
        notes.append("It has no opening time, so a vehicle with no shift may leave at any hour.")
    reading = " ".join(dict.fromkeys(filter(None, [*notes, *times.notes, remarks])))
    instance = from_file(path, table.rows, reading, table, **found)
    others = (options.fleet, options.distances, options.durations)
    return replace(instance, other_paths=tuple(Path(x).resolve() for x in others if x))


def _demands(stops: Columns) -> Floats | None:
    """The depot's may be blank."""
    if not stops.loads:
        return None
    table, is_customer = stops.table, np.arange(len(stops.table.rows)) > 0
    for column in stops.loads if is_customer.any() else ():
        table.only(is_customer, [column]).numbers(column)
    demands = np.nan_to_num(np.column_stack([table.numbers_or_nan(x) for x in stops.loads]))
    return demands[:, 0] if len(stops.loads) == 1 else demands


def _roads(stops: Columns, options: TableOptions, spelling: Spelling) -> dict[str, Roads]:
    paths = {"distance": options.distances, "duration": options.durations}
    if options.speed and options.durations:
        raise InputError("Both --speed and --durations give the travel times. Pass one.")
    if any(paths.values()):
        _check_size(stops.table, "a table of roads. Use a part of them.")
    return {x: Roads(Path(path), x, stops, options, spelling) for x, path in paths.items() if path}


def _add_places(
    found: dict[str, Any], stops: Columns, has_roads: bool, far_stops: bool
) -> list[str]:
    """With roads, the coordinates serve only the picture, and may be left out."""
    table = stops.table
    pairs = [x for x in (("x", "y"), ("latitude", "longitude")) if set(x) <= set(stops)]
    if has_roads and not pairs:
        return []
    if len(pairs) != 1:
        raise InputError(
            f"{table.name} needs the columns x and y, or else latitude and longitude, but has "
            f"{listing(table.cells)}. Give it a header with one such pair, name them as in "
            "--column x=HEADING, or pass --distances."
        )
    if table.header_row == 0 and [spell(x.iloc[0]) for x in table.cells.values()] == ["0", "1"]:
        table.refuse(0, "0 and 1 may be a point, or the columns' numbers. Give it the header x, y.")
    a, b = (table.numbers(stops[x]) for x in pairs[0])
    found["coordinates"], reading = np.column_stack([a, b]), "Distances are straight lines."
    if is_globe := pairs[0][0] == "latitude":
        found["distances"], found["coordinates"] = _great_circles(table, a, b), flat_map(a, b)
        reading = "Distances are great circles, in km."
    if not far_stops:
        _refuse_far_stop(table, np.column_stack([a, b]), is_globe)
    return [] if has_roads else [reading]


def _add_travel(
    found: dict[str, Any],
    roads: dict[str, Roads],
    times: TimeReader,
    options: TableOptions,
    is_timed: bool,
    is_abstract: bool,
) -> list[str]:
    """A table of pairs may hold both distances and durations."""
    sources = {x: one for one in roads.values() for x in one.meanings} | roads
    notes = ["Travel times equal the distances."] * is_abstract
    if "duration" in sources and not options.speed:
        has_unit = options.time_unit or unit_of(sources["duration"].meanings["duration"])
        if is_timed or has_unit or "duration" in roads:
            found["durations"] = sources["duration"].matrix("duration", times)
    if "distance" in sources:
        found["distances"] = sources["distance"].matrix("distance", times)
    elif roads:
        found["distances"] = found["durations"]
        notes.append("There are no road distances, so lengths are minutes of travel.")
    if options.speed:
        if "distances" not in found:
            check_count("with --speed, the stops", len(found["coordinates"]), 1, MOST_FOR_MATRIX)
        matrix = (
            found["distances"]
            if "distances" in found
            else matrix_of(EUCLIDEAN, found["coordinates"])
        )
        found["durations"] = matrix * (60 / options.speed)
    return notes


def _convert_rate(
    found: dict[str, Any], rate: str, roads: dict[str, Roads], is_globe: bool
) -> list[str]:
    """The fleet's cost under the heading `rate` may be for each mile where lengths are km."""
    if not (theirs := km_in(rate)):
        return []
    headings = [x.meanings["distance"] for x in roads.values() if "distance" in x.meanings]
    if roads and not headings:
        raise InputError(
            f"The fleet has {rate!r}, but the roads have only durations. Pass --distances too, or "
            f"--ignore {rate!r} to minimise the time on the road."
        )
    ours = km_in(headings[0]) if roads else float(is_globe)
    if not ours or ours == theirs:
        return []
    found["fleet"] = [
        replace(x, distance_cost=x.distance_cost * ours / theirs) for x in found["fleet"]
    ]
    return [f"{rate!r} is converted, as lengths are in {'km' if ours == 1 else 'miles'}."]


def _check_size(table: Table, what: str) -> None:
    if (n := len(table.rows)) > MOST_FOR_MATRIX:
        limit = f"over the limit of {MOST_FOR_MATRIX:,}"
        raise InputError(f"{table.name} has {n:,} places, {limit} for {what}")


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
    _check_size(table, "latitude and longitude. Project them to columns x and y.")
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
    order = np.roll(order, -order.argmin()) if instance.terms else order
    routes = cycles_of(instance, order) or [order[:1]]
    nodes, sizes = np.concatenate(routes), list(map(len, routes))
    added: dict[str, Any] = {"route": np.repeat(np.arange(1, len(routes) + 1), sizes)}
    if instance.demands is None:
        added.clear()
    added["stop"] = np.concatenate(list(map(np.arange, sizes)))
    table = instance.table if isinstance(instance, FileInstance) else None
    if table is None:
        frame = pd.DataFrame(added | {"node": ids_of(instance)[nodes]})
    else:
        frame = pd.DataFrame(table.cells).iloc[nodes].reset_index(drop=True)
        for place, (name, values) in enumerate((added | {"row": table.rows[nodes]}).items()):
            frame.insert(place, files.free_name(name, frame), values)
    if (instance.demands is not None or instance.terms) and instance.n > 1:
        for name, values in plan_of(instance, order).columns().items():
            frame[files.free_name(name, frame)] = values
    return files.guard_notes(files.write(frame, path, table))

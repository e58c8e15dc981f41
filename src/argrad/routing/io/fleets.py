"""A table with a row for each kind of vehicle."""

from pathlib import Path

import numpy as np

from argrad._runtime.answers import Floats
from argrad._tables.cells import Spelling, as_text
from argrad.errors import InputError
from argrad.routing.io.columns import FLEET, LOADS, Columns, has_word, meanings_of, words
from argrad.routing.io.source import TableOptions
from argrad.routing.io.times import TimeReader
from argrad.routing.terms import Vehicle

_LIMIT = "capacity|cap|max|maximum|limit|payload"
_NO_LOAD = "distance|km|miles|range|length|height|width|speed"


def read_fleet(
    path: Path, stops: Columns, times: TimeReader, options: TableOptions, spelling: Spelling
) -> tuple[list[Vehicle], str, str]:
    """Also what to tell the user, and the heading of the cost of distance.

    The columns that it limits become the `loads` of the stops.
    """
    fleet = Columns(path, FLEET, options, spelling)
    table, count = fleet.table, len(fleet.table.rows)
    _match_loads(fleet, stops)
    remedy = "A capacity is headed as a column of the stops is, or as in 'max weight'."
    remarks = fleet.remarks(f"{remedy} {meanings_of(FLEET)}", is_fleet=True)
    pairs = zip(fleet.loads, stops.loads, strict=False)
    remarks = " ".join([*(f"{a!r} limits {b!r}." for a, b in pairs if a != b), remarks]).strip()

    def numbers(column: str | None, default: float) -> Floats:
        values = table.numbers(column) if column else np.full(count, default)
        if (values < 0).any():
            table.refuse(values.argmin(), f"column {column!r} is below 0. Correct it.")
        return values

    counts = numbers(fleet.get("count"), 1)
    if (counts % 1).any() or not counts.any():
        table.refuse((counts % 1).argmax(), "the count must be a whole number, and some above 0.")
    names = [f"row {x}" for x in table.rows]
    if "vehicle" in fleet:
        names = as_text(table.cells[fleet["vehicle"]]).str.strip().tolist()
    longest = np.full(count, np.inf)
    if "max_duration" in fleet:
        longest = np.fmin(times.lengths(table, fleet["max_duration"]), np.inf)
    kinds = zip(
        np.reshape([numbers(x, 0) for x in fleet.loads], (-1, count)).T.tolist(),
        map(int, counts),
        numbers(fleet.get("fixed_cost"), 0).tolist(),
        numbers(fleet.get("distance_cost"), 1).tolist(),
        times.windows(table, *map(fleet.get, ("shift", "shift_start", "shift_end"))).tolist(),
        longest.tolist(),
        names,
        strict=True,
    )
    return [Vehicle(*kind) for kind in kinds if kind[1]], remarks, fleet.get("distance_cost", "")


def _key(heading: str) -> set[str]:
    return {x for x in words(heading).split() if not has_word(x, f"{_LIMIT}|demands?|in")}


def _is_meant(limit: str, load: str, is_alone: bool) -> bool:
    """A payload is a weight, unless both name a unit, and a bare capacity is for any load."""
    if has_word(limit, "payload|kgs?|lbs?"):
        return has_word(load, "weights?|mass") and (not _key(limit) or len(_key(load)) == 1)
    return is_alone and words(limit) == "capacity" and has_word(load, LOADS)


def _match_loads(fleet: Columns, stops: Columns) -> None:
    """'capacity' limits the demand; 'weight', 'max weight' and 'capacity kg' limit 'weight_kg'."""
    limits = [x for x in fleet.unused(with_ignored=False) if has_word(x, f"{_LIMIT}|{LOADS}")]
    limits = [x for x in limits if not has_word(x, _NO_LOAD)]
    demand = [stops.pop("demand")] if "demand" in stops else []
    offered = stops.unused(with_ignored=False)
    pairs = {fleet["capacity"]: demand} if "capacity" in fleet else {}
    for limit in limits:
        key = _key(limit)
        loads = [x for x in offered if key and _key(x) and (key <= _key(x) or _key(x) <= key)]
        is_general = has_word(limit, "capacity|payload|demand") and (len(limits) == 1 or not key)
        is_general &= not (key and any(map(_key, demand)))  # each names another unit
        pairs[limit] = [x for x in loads if _key(x) == key] or loads or demand * is_general
        if not (pairs[limit] or demand):
            pairs[limit] = [x for x in offered if _is_meant(limit, x, len(limits) == 1)]
    for limit, loads in pairs.items():
        if len(loads) > 1 or (not loads and limit == fleet.get("capacity")):
            raise InputError(f"{fleet.table.name}: {limit!r} must limit one column of the stops.")
        fleet.loads += [limit] * len(loads)
        stops.loads += loads

"""Instances from files and solutions to files, in the format that the name's ending says."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad._runtime.answers import Integers
from argrad._runtime.files import PathLike, check_writable, replacing
from argrad._tables import FORMATS
from argrad._tables.suffixes import check_suffix
from argrad.errors import InputError, check_choice, check_positive, require
from argrad.routing.instances import Instances
from argrad.routing.io.solutions import solution_text
from argrad.routing.io.source import FileInstance, TableOptions
from argrad.routing.io.tsplib import Parts, is_library, read_library, text_of


def read(
    path: PathLike,
    *,
    capacity: float | Mapping[str, float] | None = None,
    vehicles: int | None = None,
    fleet: PathLike | None = None,
    distances: PathLike | None = None,
    durations: PathLike | None = None,
    speed: float | None = None,
    time_unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    rounding: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    far_stops: bool = False,
) -> FileInstance:
    """One instance, from a TSPLIB, VRPLIB or Solomon file, or from a table of stops.

    Args:
        path: The file.
        capacity: Of each vehicle, in place of the file's own. For a table, it may map the heading
            of each column of loads to its limit.
        vehicles: The size of the fleet, in place of the file's own.
        fleet: A table with a row for each kind of vehicle. This and the next six are for a table.
        distances: A table of road distances: square, or with a row for each pair of places.
        durations: Likewise, of travel times.
        speed: In units of distance for each hour, in place of `durations`.
        time_unit: "s", "min" or "h", for times that are bare numbers under a bare heading.
        columns: The heading for a meaning, such as {"earliest": "von"}.
        ignore: Columns that are to have no effect on the routes.
        rounding: TSPLIB rounds distances to integers. False does without that, and True keeps
            it even for nodes so close that it would decide the route.
        sheet: Of a workbook.
        encoding: Of text that is not UTF-8, UTF-16 or cp1252.
        decimal: "." or ",", for a table whose numbers are ambiguous.
        dates: "dmy" or "mdy", for one whose dates are.
        far_stops: Accept a table with a stop far from all the others, which is else an error.

    Returns:
        `Instances` of one. The depot is node 0, and the file calls node i `.ids[i]`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("stops.csv").write_text("x,y\\n0,0\\n3,0\\n3,4\\n")
        >>> ag.routing.read("stops.csv").n
        3
    """
    check_choice("decimal", decimal, (".", ",", None))
    check_choice("dates", dates, ("dmy", "mdy", None))
    check_choice("time_unit", time_unit, ("s", "min", "h", None))
    speed = None if speed is None else check_positive("speed", speed)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    options = TableOptions(fleet, distances, durations, speed, time_unit, columns or {}, ignore)
    suffix = (path := Path(path)).suffix.lower()
    if suffix not in FORMATS or suffix == ".txt":
        text = text_of(path, encoding)
        if suffix != ".txt" or is_library(text):
            require("vrplib", "routing")  # the tables' extra can decode it, but has no routers
            if isinstance(capacity, Mapping) or any(options):
                raise InputError(
                    f"{path} is no table, and has its own distances, times and fleet. Pass at most "
                    "one capacity, and the number of vehicles."
                )
            return read_library(Parts(path, text), capacity, vehicles, rounding)
    if rounding:
        raise InputError(f"{path} is a table, whose distances are never rounded. Drop --rounding.")
    require("pyarrow", "routing,tables")
    from argrad._tables.cells import Spelling
    from argrad.routing.io.stops import read_stops

    spelling = Spelling(sheet, encoding, decimal, dates)
    return read_stops(path, capacity, vehicles, options, spelling, far_stops)


def write(instance: Instances, order: Array, path: PathLike) -> list[str]:
    """Write a solution: a table if `path` names one, else a TSPLIB tour or a CVRPLIB solution.

    Args:
        instance: One instance, as from `read`.
        order: Its nodes, as from `solve`.
        path: The file.

    Returns:
        Notes for the user.

    Example:
        >>> one = ag.routing.generate("tsp", 5, 1)
        >>> ag.routing.write(one, [0, 1, 2, 3, 4], "five.tour")
        []
    """
    order = one_order(instance, order)
    if not check_output(instance, path):
        with replacing(path) as unfinished:
            text = solution_text(instance, order, Path(path).suffix.lower())
            unfinished.write_text(text, "utf-8", "replace")
        return []
    from argrad.routing.io.stops import write_stops

    return write_stops(instance, order, Path(path))


def check_output(instance: Instances, path: PathLike) -> bool:
    """Refuse before a long solve what `write` would refuse after it. True for a table."""
    check_writable(path, *inputs_of(instance))
    suffix, is_from_table = Path(path).suffix.lower(), getattr(instance, "table", None) is not None
    is_table = suffix in FORMATS and suffix != ".txt"
    if not is_table and (not is_from_table or suffix in (".tour", ".sol")):
        is_tour = instance.demands is None
        own = *[".tour"] * is_tour, ".sol", ".txt", ".csv", ".tsv", ".xlsx", ".parquet"
        check_suffix(path, "a TSPLIB tour" if is_tour else "a CVRPLIB solution", *own)
        return False
    require("pyarrow", "routing,tables")
    from argrad._tables import files

    return bool(files.format_of(Path(path), to_write=True))


def inputs_of(instance: Instances) -> list[Path]:
    return [instance.path, *instance.other_paths] if isinstance(instance, FileInstance) else []


def one_order(instance: Instances, order: Array) -> Integers:
    """A caller's order for one instance, checked."""
    if not isinstance(instance, Instances) or len(instance) != 1:
        raise InputError("Pass one instance, as from `read`, or a batch's `.rows(i, i + 1)`.")
    order = np.squeeze(as_numpy(order)).reshape(1, -1)
    if not order.size or (order != np.round(order)).any():
        raise InputError(f"order must be the nodes' numbers, as from `solve`, not {order[0]}.")
    return instance.checked(order.astype(np.int64), InputError)[0]  # type: ignore[no-any-return]

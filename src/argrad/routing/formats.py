"""Instances from files and solutions to files, in the format that the name's ending says."""

from pathlib import Path
from typing import Any

import numpy as np

from argrad._bridge import as_numpy
from argrad._runtime.answers import Integers
from argrad._runtime.files import PathLike, check_writable, replacing
from argrad._tables import FORMATS
from argrad._tables.suffixes import check_suffix
from argrad.errors import InputError, check_choice, require
from argrad.routing._solutions import solution_text
from argrad.routing._source import FileInstance
from argrad.routing._tsplib import Parts, is_library, read_library, text_of
from argrad.routing.instances import Instances


def read(
    path: PathLike,
    *,
    capacity: float | None = None,
    vehicles: int | None = None,
    rounding: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> FileInstance:
    """One instance, from a TSPLIB or CVRPLIB file or from a table of stops.

    `capacity` and `vehicles` take the place of the file's own. TSPLIB rounds distances to
    integers: `rounding=False` does without that, and True keeps it even for nodes too close to
    bear it. `sheet` and `decimal` are for tables.
    Node i is called `.ids[i]` in the file; the depot becomes node 0.
    """
    check_choice("decimal", decimal, (".", ",", None))
    suffix = (path := Path(path)).suffix.lower()
    if suffix not in FORMATS or suffix == ".txt":
        text = text_of(path, encoding)
        if suffix != ".txt" or is_library(text):
            require("vrplib", "routing")  # the tables' extra can decode it, but has no routers
            return read_library(Parts(path, text), capacity, vehicles, rounding)
    if rounding:
        raise InputError(f"{path} is a table, whose distances are never rounded. Drop --rounding.")
    require("pyarrow", "routing,tables")
    from argrad._tables.cells import Spelling
    from argrad.routing._stops import read_stops

    return read_stops(path, capacity, vehicles, Spelling(sheet, encoding, decimal))


def write(instance: Instances, order: Any, path: PathLike) -> list[str]:
    """Write a table if `path` names one, and else a TSPLIB tour or a CVRPLIB solution.

    Returns what the user should be told.
    """
    order = one_order(instance, order)
    if not check_output(instance, path):
        with replacing(path) as unfinished:
            text = solution_text(instance, order, Path(path).suffix.lower())
            unfinished.write_text(text, "utf-8", "replace")
        return []
    from argrad.routing._stops import write_stops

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
    return [instance.path] if isinstance(instance, FileInstance) else []


def one_order(instance: Instances, order: Any) -> Integers:
    """A caller's order for one instance, checked."""
    if not isinstance(instance, Instances) or len(instance) != 1:
        raise InputError("Pass one instance, as from `read`, or a batch's `.rows(i, i + 1)`.")
    order = np.squeeze(as_numpy(order)).reshape(1, -1)
    if not order.size or (order != np.round(order)).any():
        raise InputError(f"order must be the nodes' numbers, as from `solve`, not {order[0]}.")
    return instance.checked(order.astype(np.int64), InputError)[0]  # type: ignore[no-any-return]

"""Instances from files and solutions to files, in the format that the name's ending says."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from argrad._arrays import as_numpy
from argrad._files import PathLike, check_writable, replacing
from argrad._tables import FORMATS
from argrad.errors import InputError, check_choice, require
from argrad.routing._instances import Instances
from argrad.routing._source import FileInstance
from argrad.routing._tsplib import read_library, solution_text, text_of
from argrad.solvers.answers import Integers


def read(
    path: PathLike,
    *,
    capacity: float | None = None,
    vehicles: int | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> FileInstance:
    """One instance, from a TSPLIB or CVRPLIB file or from a table of stops.

    `capacity` and `vehicles` take the place of the file's own. The other options are for tables.
    Node i is called `.ids[i]` in the file; the depot becomes node 0.
    """
    check_choice("decimal", decimal, (".", ",", None))
    suffix = (path := Path(path)).suffix.lower()
    may_be_either = suffix == ".txt" and encoding == "utf-8"
    if suffix not in FORMATS or (may_be_either and re.search("(?i)_SECTION", text_of(path))):
        return read_library(path, capacity, vehicles)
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
            unfinished.write_text(solution_text(instance, order), "utf-8", "replace")
        return []
    from argrad.routing._stops import write_stops

    return write_stops(instance, order, Path(path))


def check_output(instance: Instances, path: PathLike) -> bool:
    """Refuse before a long solve what `write` would refuse after it. True for a table."""
    check_writable(path, *inputs_of(instance))
    suffix, is_from_table = Path(path).suffix.lower(), getattr(instance, "table", None) is not None
    if not is_from_table and (suffix not in FORMATS or suffix == ".txt"):
        return False
    from argrad._tables import files

    return suffix not in (".tour", ".sol") and bool(files.format_of(Path(path), to_write=True))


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

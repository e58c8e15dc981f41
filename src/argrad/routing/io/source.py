"""An instance that remembers its file, so that answers and errors use the file's own numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike
from argrad.errors import ArgradError
from argrad.routing.dispatching import gather_terms
from argrad.routing.instances import Instances

EARTH_RADIUS = 6371.0088  # the mean, in km


class TableOptions(NamedTuple):
    """The arguments of `read` that only a table of stops takes."""

    fleet: PathLike | None
    distances: PathLike | None
    durations: PathLike | None
    speed: float | None
    time_unit: str | None
    columns: Mapping[str, str]
    ignore: Sequence[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class FileInstance(Instances):
    path: Path
    ids: Integers  # of each node: its number in a TSPLIB file, or its row in a table
    table: Any = field(default=None, repr=False)
    reading: str = ""  # how the file was understood, for the user to check
    other_paths: tuple[Path, ...] = ()  # of the fleet and the roads


def from_file(
    path: Path, ids: Integers, reading: str, table: Any = None, **arrays: Any
) -> FileInstance:
    """`arrays` are for `gather_terms`."""
    if arrays["demands"] is None and arrays["vehicles"] == 1:  # which is a tour
        arrays["vehicles"] = None
    try:
        found = gather_terms(name=path.name, **arrays)
    except ArgradError as error:
        head, name, fault = str(error).partition(path.name)
        if not name:
            raise type(error)(f"{path}: {head}") from None
        word = "node" if table is None else "row"
        fault = re.sub(r"(?<=node )\d+|(?<=\d to )\d+", lambda x: str(ids[int(x[0])]), fault)
        raise type(error)(str(path) + re.sub(r"node(?= \d)", word, fault)) from None
    if found.is_directed:
        reading += " Distances differ by direction."
    own = {x.name: getattr(found, x.name) for x in fields(found)}
    return FileInstance(**own, path=path.resolve(), ids=ids, table=table, reading=reading)


def unit_vectors(latitude: Floats, longitude: Floats) -> Floats:
    """Of places in degrees. In three dimensions neither a pole nor the date line is special."""
    north, east = np.radians(latitude), np.radians(longitude)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


def central_angles(latitude: Floats, longitude: Floats) -> Floats:
    """In radians, between all pairs of places in degrees."""
    from scipy.spatial.distance import cdist

    ends = unit_vectors(latitude, longitude)
    # From the chords to a place and to its antipode, which keeps the digits near either.
    return np.asarray(2 * np.arctan2(cdist(ends, ends), cdist(ends, -ends)))


def flat_map(latitude: Floats, longitude: Floats) -> Floats:
    """Km east and north, from degrees. It is cut in the widest gap, and not at the date line."""
    around = np.sort(longitude % 360)
    west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    east = (longitude % 360 - west) % 360 * np.cos(np.radians(latitude.mean()))
    return EARTH_RADIUS * np.radians(np.column_stack([east, latitude]))

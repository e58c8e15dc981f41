"""A MILP's per-instance `matrix`, which names some of the `entries` that the model stores."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from argrad.errors import InputError
from argrad.problems.names import Names


def entry_places(model: Any, keys: Iterable[Any]) -> list[int]:
    """Where pairs (constraint, variable), of names or indices, stand in `model.matrix.data`."""
    matrix, (m, n) = model.matrix, model.matrix.shape
    rows = Names(model.row_names or [f"r{i}" for i in range(m)], "constraint")
    columns = Names(model.names or [f"x{j}" for j in range(n)], "variable")

    def index(axis: Names, key: Any) -> int:
        if not isinstance(key, Integral):
            return axis.place(key)
        if not -(count := len(axis.names)) <= int(key) < count:
            raise InputError(f"matrix has the index {key}, but the model has {count} {axis.kind}s.")
        return int(key) % count

    def entry(key: Any) -> int:
        if isinstance(key, tuple) and len(key) == 2:
            row, column = index(rows, key[0]), index(columns, key[1])
            start, stop = matrix.indptr[row : row + 2]
            for at in np.flatnonzero(matrix.indices[start:stop] == column):
                return int(start + at)
        raise InputError(
            f"matrix has {key!r}, which is not a pair (constraint, variable) with an entry in the "
            "model. Give the model a placeholder there that is not 0."
        )

    places: dict[int, Any] = {}
    for key in keys:
        if (place := entry(key)) in places:
            raise InputError(f"matrix names {places[place]!r} twice. Keep one.")
        places[place] = key
    return list(places)

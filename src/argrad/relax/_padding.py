"""Which entries of a row to sort are real, which are padding, and which are refused."""

import math

from argrad._bridge import Array, backend_of
from argrad.solvers.sorting.permutahedron import LARGEST, SORT

_REMEDY = "To leave an entry out, set it to +inf or pass a mask that is False there."


def checked(x: Array, task: int) -> Array:
    """x with +inf for all its padding, or an error that names the first row at fault."""
    backend = backend_of(x)
    xp = backend.xp
    if task >= 0:
        x = xp.where(x == -math.inf, math.inf, x)
    faults, cause = ~(x > -math.inf), "NaN" if task >= 0 else "NaN or -inf"
    x = backend.refuse(x, xp.any(faults, axis=-1), f"In x, {{row}} has {cause}. {_REMEDY}")
    if task == SORT and x.dtype == xp.float64:
        faults = xp.any((xp.abs(x) >= LARGEST) & (x < math.inf), axis=-1)
        x = backend.refuse(x, faults, f"In x, {{row}} reaches {LARGEST} in size. {_REMEDY}")
    return x


def places(x: Array) -> Array:
    """0, 1, ... along the last axis, with as many dimensions as x."""
    return backend_of(x).places(x).reshape((1,) * (x.ndim - 1) + (-1,))

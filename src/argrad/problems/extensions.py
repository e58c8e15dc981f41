"""Checks what a MILP has besides linear rows: a quadratic term, indicators and SOS."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._bridge import Array, as_numpy
from argrad.errors import InputError
from argrad.problems.columns import arranged, names_of
from argrad.problems.names import Names

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from argrad.solvers.milp.logic import Indicators, Sets

_FLOAT32 = 2.0**-24
_LISTS = (tuple, list, np.ndarray)


def symmetric(given: Any, n: int, names: Sequence[str] | None) -> "csr_array | None":
    """The same quadratic form, or None if it is zero."""
    from scipy import sparse

    if given is None:
        return None
    if names is not None and names_of(given):  # such as DataFrame.cov(), whose rows have names too
        if not names_of(getattr(given, "T", None)):
            raise InputError("quadratic has names for its columns only. Name its rows too.")
        columns = arranged(names, {"quadratic": given})["quadratic"]
        given = arranged(names, {"quadratic": type(given)(columns.T, columns=given.index)})
        given = given["quadratic"]
    given = given if sparse.issparse(given) else as_numpy(given)
    if given.shape != (n, n):
        raise InputError(f"quadratic must have shape {(n, n)}, not {given.shape}.")
    matrix = sparse.csr_array(given, dtype=np.float64)
    if not np.isfinite(matrix.data).all():
        raise InputError("The quadratic term must be finite, but holds NaN or an infinity.")
    (matrix := sparse.csr_array(matrix / 2 + matrix.T / 2)).eliminate_zeros()
    matrix.data.setflags(write=False)
    return matrix if matrix.nnz else None


def convex(quadratic: "csr_array | None", sense: str, n: int) -> "csr_array":
    """The term to minimise. If rounding has left it barely indefinite, its diagonal is raised."""
    from scipy import sparse

    from argrad.solvers.qp.fallback import is_convex

    if quadratic is None:
        return sparse.csr_array((n, n))
    own = quadratic if sense == "min" else -quadratic
    diagonal = own.diagonal()
    factors = sparse.diags_array(np.where(diagonal != 0, abs(diagonal), abs(own).max()) ** -0.5)
    if is_convex(balanced := sparse.csr_array(factors @ own @ factors), 0.0):
        return own
    if is_convex(balanced, _FLOAT32):
        return sparse.csr_array(own + sparse.diags_array(100 * _FLOAT32 * diagonal))
    shape, sign = ("convex", "positive") if sense == "min" else ("concave", "negative")
    raise InputError(
        f'The quadratic term is not {shape}: with sense="{sense}", its matrix must be {sign} '
        "semidefinite. Check its sign, or wrap a solver for such models in Oracle(fixed=)."
    )


def checked_indicators(
    given: Iterable[Any], rows: Sequence[Any], columns: Sequence[Any], is_binary: Array
) -> "Indicators":
    """`rows` and `columns` are names, or ranges."""
    found, constraints, variables = [], Names(rows, "constraint"), Names(columns)
    for entry in given:
        if not isinstance(entry, _LISTS) or len(entry) != 3 or entry[2] not in (0, 1):
            raise InputError(f"An indicator is (constraint, variable, 0 or 1), not {entry!r}.")
        if not is_binary[j := _place(variables, entry[1])]:
            raise InputError(
                f"The indicator variable {columns[j]} must be an integer between 0 and 1."
            )
        found.append((_place(constraints, entry[0]), j, int(entry[2])))
    return tuple(found)


def checked_sets(given: Iterable[Any], columns: Sequence[Any]) -> "Sets":
    found, variables = [], Names(columns)
    for entry in given:
        is_pair = isinstance(entry, _LISTS) and len(entry) == 2 and np.iterable(entry[1])
        if not is_pair or np.ndim(entry[0]) or entry[0] not in (1, 2):
            raise InputError(f"An SOS is (1 or 2, its variables in order), not {entry!r}.")
        members = tuple([_place(variables, key) for key in entry[1]])
        if len(set(members)) < len(members):
            raise InputError(f"The SOS {entry!r} has a variable twice. Keep one.")
        found.append((int(entry[0]), members))
    return tuple(found)


def _place(names: Names, key: Any) -> int:
    if isinstance(key, str):
        return names.place(key)
    if not hasattr(key, "__index__") or not 0 <= index(key) < len(names.names):
        raise InputError(f"The model has no {names.kind} {key!r}: it has {len(names.names)}.")
    return index(key)

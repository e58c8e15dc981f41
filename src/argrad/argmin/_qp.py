"""The minimiser of a convex quadratic program, with exact gradients in all its data."""

import sys
from typing import Any, NamedTuple

import numpy as np

from argrad._arrays import Array, Output, backend_of
from argrad.argmin._qp_rule import QuadraticRule
from argrad.errors import InputError, check_choice
from argrad.solvers.quadratic.programs import MATRICES, NAMES, Pattern

# The most variables that the compiled method takes, with a sparse matrix and with none.
_MOST_SPARSE, _MOST_DENSE = 150, 600
_PLAIN = QuadraticRule({}, {})


class Sparse(NamedTuple):
    """A sparse matrix whose entries have gradients: `values[..., k]` is at (rows[k], columns[k])."""

    values: Array
    rows: Any
    columns: Any
    shape: tuple[int, int]


class Constraints(NamedTuple):
    """An array for each kind of constraint."""

    ub: Array
    eq: Array
    lower: Array
    upper: Array


class QPInfo(NamedTuple):
    """Qx + q + A_ub'ub + A_eq'eq - lower + upper = 0, in the names of the `multipliers`."""

    x: Array
    status: Array
    multipliers: Constraints
    active: Constraints
    degenerate: Array  # whether x lacks a derivative in some argument


def qp(
    Q: Array,
    q: Array,
    A_ub: Array = None,
    b_ub: Array = None,
    A_eq: Array = None,
    b_eq: Array = None,
    lower: Array = None,
    upper: Array = None,
    *,
    on_failure: str = "raise",
) -> Array:
    """argmin x'Qx / 2 + q'x, with A_ub x <= b_ub, A_eq x = b_eq and lower <= x <= upper.

    Batch dimensions broadcast. The gradient is that of the KKT system on the exact active set.
    """
    check_choice("on_failure", on_failure, ("raise", "nan"))
    rule, settings, inputs, dtype = _prepare((Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper))
    backend = backend_of(inputs[0])
    return backend.cast(backend.apply(rule, (on_failure, *settings), inputs)[0], dtype)


def qp_info(
    Q: Array,
    q: Array,
    A_ub: Array = None,
    b_ub: Array = None,
    A_eq: Array = None,
    b_eq: Array = None,
    lower: Array = None,
    upper: Array = None,
) -> QPInfo:
    """What `qp` finds, with no gradient. It never raises for a row: one that fails holds NaN."""
    rule, settings, inputs, dtype = _prepare((Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper))
    backend, (n, first, m) = backend_of(inputs[0]), settings[1:4]
    flag = Output(integer=True)
    outputs = (Output((n,)), Output((m + n,)), flag, Output((m + n,), integer=True), flag)
    still = tuple([backend.stop_gradient(x) for x in inputs])
    x, y, status, side, degenerate = rule.call(("info", *settings), still, outputs)
    y, where = backend.cast(y, dtype), backend.xp.where
    bounds = y[..., m:]
    signed = (where(bounds >= 0, 0.0, -bounds), where(bounds <= 0, 0.0, bounds))
    multipliers = Constraints(y[..., :first], y[..., first:m], *signed)
    rows = side[..., :m] != 0
    active = Constraints(rows[..., :first], rows[..., first:], side[..., m:] < 0, side[..., m:] > 0)
    return QPInfo(backend.cast(x, dtype), status, multipliers, active, degenerate != 0)


def _prepare(arguments: tuple[Any, ...]) -> tuple[QuadraticRule, Any, tuple[Array, ...], Any]:
    """The rule, its settings after the job, its inputs, and the dtype of the result."""
    given = {which: arguments[which] for which in (1, 0, 2, 3, 4, 5, 6, 7)}
    for which, other in ((0, 0), (1, 1), (2, 3), (3, 2), (4, 5), (5, 4)):
        if given[which] is None and (which < 2 or given[other] is not None):
            needed_by = NAMES[other] if which > 1 else "a quadratic program"
            raise InputError(f"{NAMES[which]} is None, but {needed_by} needs it.")
    given = {which: value for which, value in given.items() if value is not None}
    patterns = {}
    for which in MATRICES:
        if _is_sparse(given.get(which)):
            given[which], patterns[which] = _entries(NAMES[which], given[which])
    backend, arrays, dtype, precision = _convert(given)
    (n, first, m), batch = _check_shapes(arrays, patterns)
    xp, inputs, constants = backend.xp, {}, {}
    keeps_hessian = _count(arrays[0].shape[: -1 if 0 in patterns else -2]) > 1 or _count(batch) == 1
    for which, array in arrays.items():
        rank = len(batch) + (2 if which in MATRICES and which not in patterns else 1)
        size = {1: n, 3: first, 5: m - first, 6: n, 7: n}.get(which)
        if which == 1:
            shape = (*batch, n)
        else:
            shape = (1,) * (rank - array.ndim) + tuple(array.shape)
            shape = shape if size is None else (*shape[:-1], size)
        home = backend_of(array)
        if tuple(array.shape) != shape:
            fits = size is None or (which != 1 and array.ndim and array.shape[-1] == size)
            array = array.reshape(shape) if fits else home.xp.broadcast_to(array, shape)
        if home.xp is xp:
            inputs[which] = array
        else:
            constants[which] = array
    dense = n <= (_MOST_SPARSE if patterns else _MOST_DENSE)
    rule = QuadraticRule(constants, patterns) if constants or patterns else _PLAIN
    digits = "".join([str(which) for which in inputs])
    settings = (digits, n, first, m, precision, int(dense), int(keeps_hessian))
    return rule, settings, tuple(inputs.values()), dtype


def _count(shape: Any) -> int:
    count = 1
    for size in shape:
        count *= size
    return count


def _is_sparse(matrix: Any) -> bool:
    if isinstance(matrix, Sparse):
        return True
    return type(matrix).__module__.startswith("scipy.sparse") and "scipy.sparse" in sys.modules


def _entries(name: str, matrix: Any) -> tuple[Array, Pattern]:
    if not isinstance(matrix, Sparse):
        if matrix.ndim != 2:
            raise InputError(f"A sparse {name} must have 2 dimensions, not shape {matrix.shape}.")
        listed = matrix.tocoo()
        return listed.data, Pattern(listed.row, listed.col, listed.shape)
    places = [np.array(matrix.rows), np.array(matrix.columns)]
    for place, size in zip(places, matrix.shape, strict=True):
        is_index = not place.size or (
            place.dtype.kind in "iu" and 0 <= place.min() <= place.max() < size
        )
        if not is_index or place.shape != tuple(np.shape(matrix.values)[-1:]):
            raise InputError(
                f"{name} needs a row and a column for each of its values, as integers within its "
                f"shape {matrix.shape}, not {place}."
            )
    rows, columns = (place.astype(np.int64) for place in places)
    return matrix.values, Pattern(rows, columns, (matrix.shape[0], matrix.shape[1]))


def _convert(given: dict[int, Any]) -> tuple[Any, dict[int, Array], Any, int]:
    """The backend, the arrays, the widest float among its own, and the bits that all are good to."""
    like = given[1]
    for value in given.values():
        if backend_of(value).xp is not np:
            like = value
            break
    backend, arrays, dtype, precision = backend_of(like), {}, None, 53
    for which, value in given.items():
        array = backend.as_exact(value, like)
        home = backend_of(array)
        own = home.float_dtype(array)
        if array is value and own == array.dtype and home is backend:
            if dtype is None or own.itemsize > dtype.itemsize:
                dtype = own
        if own == array.dtype and own.itemsize < 8:
            precision = 24
        arrays[which] = home.widen(array)
    q = backend.as_array(arrays[1], like)
    if dtype is None:
        dtype = q.dtype
    # Results come in the dtype of q.
    arrays[1] = backend.cast(q, dtype) if dtype.itemsize > q.dtype.itemsize else q
    return backend, arrays, dtype, precision


def _check_shapes(arrays: dict[int, Array], patterns: dict[int, Pattern]) -> Any:
    """(variables, inequalities, all rows), and the shape of the batch."""
    shapes = {which: tuple(array.shape) for which, array in arrays.items()}
    for which, pattern in patterns.items():
        shapes[which] = shapes[which][:-1] + pattern.shape
    if not shapes[1] or not shapes[1][-1]:
        raise InputError(f"q must have shape (..., n) with n of 1 or more, not {shapes[1]}.")
    n, sizes, batch = shapes[1][-1], {3: 0, 5: 0}, shapes[1][:-1]
    for which, shape in shapes.items():
        if which in MATRICES:
            if len(shape) < 2 or shape[-1] != n or (which == 0 and shape[-2] != n):
                raise InputError(
                    f"{NAMES[which]} must have shape (..., {'rows' if which else n}, {n}) to "
                    f"match q, not {shape}."
                )
            sizes[which + 1], own = shape[-2], shape[:-2]
        else:
            size, own = sizes.get(which, n), shape[:-1]
            if shape and shape[-1] != size and (which < 6 or shape[-1] != 1):
                raise InputError(
                    f"{NAMES[which]} must be a number or have shape (..., {size}), not {shape}."
                )
        if own and own != batch:
            rank = max(len(own), len(batch))
            pairs = list(zip(*[(1,) * (rank - len(s)) + s for s in (own, batch)], strict=True))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise InputError(
                    f"The batch dimensions {own} of {NAMES[which]} do not broadcast with those "
                    f"of the arguments before it, {batch}."
                )
            batch = tuple([b if a == 1 else a for a, b in pairs])
    return (n, sizes[3], sizes[3] + sizes[5]), batch

"""The minimiser of a convex quadratic program, with exact gradients in all its data."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from argrad._bridge import Array, backend_of
from argrad.argmin._arguments import joint_batch
from argrad.argmin._qp_rule import QuadraticRule
from argrad.errors import InputError, check_choice
from argrad.solvers.qp.programs import MATRICES, NAMES, Pattern
from argrad.solvers.qp.solver import MOST_DENSE

MOST_SPARSE = 150  # variables that the dense kernel takes first, if a matrix is sparse
_ORDER = (1, 0, 2, 3, 4, 5, 6, 7)  # q is the rule's first input
_PLAIN = QuadraticRule({}, {})._name_by(None)


class Sparse(NamedTuple):
    """A matrix whose entries have gradients: `values[..., k]` is at (rows[k], columns[k])."""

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
    """What `qp` finds. It never raises for a row: one that fails holds NaN.

    x and the multipliers have gradients.
    """
    rule, settings, inputs, dtype = _prepare((Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper))
    backend, (n, first, m) = backend_of(inputs[0]), settings[1:4]
    point, status, side, degenerate, _ = backend.apply(rule, ("info", *settings), inputs)
    point, where = backend.cast(point, dtype), backend.xp.where
    x, y, bounds = point[..., :n], point[..., n : n + m], point[..., n + m :]
    signed = (where(bounds >= 0, 0.0, -bounds), where(bounds <= 0, 0.0, bounds))
    multipliers = Constraints(y[..., :first], y[..., first:], *signed)
    rows, ends = side[..., :m] != 0, side[..., m:]
    active = Constraints(rows[..., :first], rows[..., first:], ends < 0, ends > 0)
    return QPInfo(x, status, multipliers, active, degenerate != 0)


def _prepare(arguments: tuple[Any, ...]) -> tuple[QuadraticRule, Any, tuple[Array, ...], Any]:
    """The rule, its settings after the job, its inputs, and the dtype of the result."""
    given = {which: arguments[which] for which in _ORDER if arguments[which] is not None}
    if 0 not in given or 1 not in given:
        raise InputError(f"{NAMES[0 in given]} must be an array, not None. It may hold zeros.")
    patterns = {}
    for which in MATRICES:
        if isinstance(arguments[which], Sparse) or hasattr(arguments[which], "tocoo"):
            given[which], patterns[which] = _entries(NAMES[which], given[which])
    backend, inputs, constants, dtype, precision = _convert(given)
    shapes = tuple([(which, tuple(x.shape)) for which, x in (inputs | constants).items()])
    sparse = tuple([(which, pattern.shape) for which, pattern in patterns.items()])
    # The check costs as much as a small solve, but torch.compile cannot trace a cache.
    is_eager = backend.xp is np or backend.is_plain(())
    settings, shape = (_recall if is_eager else _settings)(shapes, sparse, len(inputs), precision)
    if shapes[0][1] != shape:
        inputs[1] = backend.xp.broadcast_to(inputs[1], shape)
    rule = QuadraticRule(constants, patterns) if constants or patterns else _PLAIN
    return rule, settings, tuple(inputs.values()), dtype


def _settings(shapes: Any, sparse: Any, input_count: int, precision: int) -> Any:
    """Those of the rule, and the shape of x."""
    named = dict(shapes)
    digits = "".join([str(which) for which, _ in shapes[:input_count]])
    for which, shape in sparse:
        named[which] = named[which][:-1] + shape
    (n, first, m), batch = check_shapes({i: named[i] for i in _ORDER if i in named})
    dense = n <= (MOST_SPARSE if sparse else MOST_DENSE)
    keeps_hessian = math.prod(named[0][:-2]) > 1 or math.prod(batch) == 1
    sizes = (int(n), int(first), int(m))  # torch.jit.trace makes them tensors
    layout = (*sizes, precision, 1 if dense else 0, 1 if keeps_hessian else 0)
    return (digits, *layout), (*batch, n)


_recall = lru_cache(256)(_settings)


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


def _convert(given: dict[int, Any]) -> tuple[Any, dict[int, Array], dict[int, Array], Any, int]:
    """The backend, its arrays, those left in NumPy, the result's dtype, and the data's bits."""
    for like in given.values():
        backend = backend_of(like)
        if backend.xp is not np:
            break
    inputs: dict[int, Array] = {}
    constants: dict[int, Array] = {}
    dtype, precision = None, 53
    for which, value in given.items():
        # Results come on the device of q.
        array = (backend.as_array if which == 1 else backend.as_exact)(value, like)
        home, own = backend_of(array), array.dtype
        is_wide = home.is_wide(array)
        if is_wide or own == home.float_dtype(array):
            precision = 24 if own.itemsize < 8 else precision
            if (
                array is value
                and home is backend
                and own.itemsize > (0 if dtype is None else dtype.itemsize)
            ):
                dtype = own
        array = array if is_wide else home.widen(array)
        (inputs if home is backend else constants)[which] = array
    if dtype is None:
        dtype = inputs[1].dtype
    elif dtype.itemsize > inputs[1].dtype.itemsize:  # results come in the dtype of q
        inputs[1] = backend.cast(inputs[1], dtype)
    return backend, inputs, constants, dtype, precision


def check_shapes(shapes: dict[int, tuple[int, ...]]) -> Any:
    """(variables, inequalities, all rows), and the shape of the batch."""
    for one, other in ((2, 3), (3, 2), (4, 5), (5, 4)):
        if one in shapes and other not in shapes:
            raise InputError(f"{NAMES[other]} is None, but {NAMES[one]} needs it.")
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
            batch = joint_batch(batch, own, NAMES[which])
    return (n, sizes[3], sizes[3] + sizes[5]), batch

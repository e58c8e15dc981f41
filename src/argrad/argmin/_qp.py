"""The minimiser of a convex quadratic program, with exact gradients in all its data."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from argrad._bridge import Array, Backend, DType, backend_of
from argrad.argmin._arguments import joint_batch
from argrad.argmin._qp_rule import HostData, QuadraticRule, Settings
from argrad.errors import InputError, check_choice
from argrad.solvers.qp.plan import A_EQ, A_UB, B_EQ, B_UB, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, NAMES, Layout, Pattern
from argrad.solvers.qp.solver import MAX_DENSE, MAX_SPARSE

_ORDER = (LINEAR, HESSIAN, A_UB, B_UB, A_EQ, B_EQ, LOWER, UPPER)  # q is the rule's first input
_NOTHING_HELD = HostData({}, {})._key_by(None)


class Sparse(NamedTuple):
    """A sparse matrix for `qp`, whose entries have gradients and may differ by instance.

    Example:
        >>> ag.argmin.qp(ag.argmin.Sparse([1.0, 2.0], [0, 1], [0, 1], (2, 2)), [-1.0, -1.0])
        array([1. , 0.5])
    """

    values: Array  # (..., entries)
    rows: ArrayLike  # (entries,), as are the columns
    columns: ArrayLike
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

    Args:
        Q: `(..., n, n)`, positive semidefinite. Only its symmetric part counts.
        q: `(..., n)`.
        A_ub: `(..., rows, n)`. Each matrix may also be sparse: SciPy's, torch's, or a `Sparse`.
        b_ub: `(..., rows)`, or a number. `inf` switches a row off.
        A_eq: `(..., rows, n)`.
        b_eq: `(..., rows)`, or a number.
        lower: `(..., n)`, or a number.
        upper: `(..., n)`, or a number.
        on_failure: `"raise"`, or `"nan"` for NaN in a row that has no solution.

    Returns:
        The minimiser, `(..., n)`.

    Example:
        >>> ag.argmin.qp(np.eye(2), [-1.0, -1.0], A_ub=[[1, 1]], b_ub=1).round(3)
        array([0.5, 0.5])
    """
    check_choice("on_failure", on_failure, ("raise", "nan"))
    rule, inputs, dtype = _prepare(on_failure, Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper)
    backend = backend_of(inputs[0])
    return backend.cast(backend.with_vjp(rule, *inputs)[0], dtype)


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
    """`qp`, with its status, multipliers and active set. A row that fails holds NaN.

    Args:
        Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper: As for `qp`, in the same shapes.

    Returns:
        `x` is `(..., n)`, and `status` and `degenerate` are `(...)`. `multipliers` and `active`
        have the fields `ub` and `eq`, `(..., rows)`, and `lower` and `upper`, `(..., n)`. `x` and
        the multipliers have gradients.

    Example:
        >>> ag.argmin.qp_info([[1.0]], [-3.0], upper=1).multipliers.upper
        array([2.])
    """
    rule, inputs, dtype = _prepare("info", Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper)
    backend, (n, first, m, *_) = backend_of(inputs[0]), rule.settings.layout
    point, status, side, degenerate, _ = backend.with_vjp(rule, *inputs)
    point, where = backend.cast(point, dtype), backend.xp.where
    x, y, bounds = point[..., :n], point[..., n : n + m], point[..., n + m :]
    signed = (where(bounds >= 0, 0.0, -bounds), where(bounds <= 0, 0.0, bounds))
    multipliers = Constraints(y[..., :first], y[..., first:], *signed)
    rows, ends = side[..., :m] != 0, side[..., m:]
    active = Constraints(rows[..., :first], rows[..., first:], ends < 0, ends > 0)
    return QPInfo(x, status, multipliers, active, degenerate != 0)


def _prepare(job: str, *arguments: Array) -> tuple[QuadraticRule, tuple[Array, ...], DType]:
    """The rule, its inputs, and the dtype of the result."""
    given = {which: arguments[which] for which in _ORDER if arguments[which] is not None}
    if HESSIAN not in given or LINEAR not in given:
        raise InputError(
            f"{NAMES[HESSIAN in given]} must be an array, not None. It may hold zeros."
        )
    patterns = {}
    for which in MATRICES:
        matrix, xp = arguments[which], backend_of(arguments[which]).xp
        if hasattr(xp, "strided") and matrix.layout != xp.strided:  # torch
            given[which] = _from_torch(matrix)
        if isinstance(given.get(which), Sparse) or hasattr(matrix, "tocoo"):
            given[which], patterns[which] = _entries(NAMES[which], given[which])
    backend, inputs, constants, dtype, precision = _convert(given)
    shapes = {which: tuple(x.shape) for which, x in (given | inputs | constants).items()}
    for which, pattern in patterns.items():
        shapes[which] = shapes[which][:-1] + pattern.shape
    (n, first, m), batch = check_shapes(shapes)
    if shapes[LINEAR] != (*batch, n):
        inputs[LINEAR] = backend.xp.broadcast_to(inputs[LINEAR], (*batch, n))
    dense = 1 if n <= (MAX_SPARSE if patterns else MAX_DENSE) else 0
    keeps_hessian = 1 if math.prod(shapes[HESSIAN][:-2]) > 1 or math.prod(batch) == 1 else 0
    # torch.jit.trace makes tensors of the sizes.
    layout = Layout(int(n), int(first), int(m), precision, dense, keeps_hessian)
    held = HostData(constants, patterns) if constants or patterns else _NOTHING_HELD
    return QuadraticRule(Settings(job, tuple(inputs), layout), held), tuple(inputs.values()), dtype


def _from_torch(matrix: Array) -> Sparse:
    """A batch gets one pattern, with each place at which any of its matrices has an entry."""
    if matrix.ndim < 2 or matrix.dense_dim():
        raise InputError("A sparse tensor needs sparse rows and columns. Pass it .to_dense().")
    listed = matrix.to_sparse_coo().coalesce()
    (*batch, rows, columns), width = listed.indices(), matrix.shape[-1]
    places, entry = (rows * width + columns).unique(return_inverse=True)
    zeros = listed.values().new_zeros((*matrix.shape[:-2], len(places)))
    values = zeros.index_put((*batch, entry), listed.values())
    rows, columns = np.divmod(places.cpu().numpy(), width)
    return Sparse(values, rows, columns, matrix.shape[-2:])


def _entries(name: str, matrix: Array) -> tuple[Array, Pattern]:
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


def _convert(
    given: dict[int, Array],
) -> tuple[Backend, dict[int, Array], dict[int, Array], DType, int]:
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
        array = (backend.as_array if which == LINEAR else backend.as_exact)(value, like)
        home, own = backend_of(array), array.dtype
        is_wide = home.is_wide(array)
        if is_wide or own == home.float_dtype(array):
            precision = 24 if own.itemsize < 8 else precision
            is_own = array is value and home is backend
            if is_own and (dtype is None or own.itemsize > dtype.itemsize):
                dtype = own
        array = array if is_wide else home.widen(array)
        (inputs if home is backend else constants)[which] = array
    if dtype is None:
        dtype = inputs[LINEAR].dtype
    elif dtype.itemsize > inputs[LINEAR].dtype.itemsize:  # results come in the dtype of q
        inputs[LINEAR] = backend.cast(inputs[LINEAR], dtype)
    return backend, inputs, constants, dtype, precision


def check_shapes(
    shapes: dict[int, tuple[int, ...]],
) -> tuple[tuple[int, int, int], tuple[int, ...]]:
    """(variables, inequalities, all rows), and the shape of the batch."""
    for one, other in ((A_UB, B_UB), (B_UB, A_UB), (A_EQ, B_EQ), (B_EQ, A_EQ)):
        if one in shapes and other not in shapes:
            raise InputError(f"{NAMES[other]} is None, but {NAMES[one]} needs it.")
    if not (of_q := shapes[LINEAR]) or not of_q[-1]:
        raise InputError(f"q must have shape (..., n) with n of 1 or more, not {of_q}.")
    n, sizes, batch = of_q[-1], {B_UB: 0, B_EQ: 0}, of_q[:-1]
    for which, shape in shapes.items():
        if which in MATRICES:
            if len(shape) < 2 or shape[-1] != n or (which == HESSIAN and shape[-2] != n):
                raise InputError(
                    f"{NAMES[which]} must have shape (..., {'rows' if which else n}, {n}) to "
                    f"match q, not {shape}."
                )
            sizes[which + 1], own = shape[-2], shape[:-2]
        else:
            size, own = sizes.get(which, n), shape[:-1]
            if shape and shape[-1] != size and (which < LOWER or shape[-1] != 1):
                raise InputError(
                    f"{NAMES[which]} must be a number or have shape (..., {size}), not {shape}."
                )
        if own and own != batch:
            batch = joint_batch(batch, own, NAMES[which])
    return (n, sizes[B_UB], sizes[B_UB] + sizes[B_EQ]), batch

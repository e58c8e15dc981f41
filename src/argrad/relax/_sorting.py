"""Soft sorting, ranking and selection: arguments, axes, masks and dtypes."""

import math
from numbers import Real

from argrad._bridge import Array, backend_of, namespace, unify
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.relax._permutahedron import Projection
from argrad.relax._sort_transport import longest_row, transport
from argrad.solvers.sorting.permutahedron import LONGEST, RANK, SORT, Settings

# The first regularization of each method is its default.
_METHODS = {"permutahedron": ("quadratic", "entropic"), "transport": ("entropic",)}


def soft_sort(
    x: Array,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Array | None = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """The entries in ascending order, drawn together as `strength` grows.

    Args:
        x: `(..., n)`. `+inf` is padding.
        strength: Of the regularization: a plain number above 0. Near 0 the result is exact.
        axis: The axis of the entries.
        mask: Booleans that broadcast to `x`, False for padding.
        method: "permutahedron" (Blondel et al. 2020) or "transport" (Cuturi et al. 2019).
        regularization: "quadratic" or "entropic". The permutahedron's default is the first, and
            transport has only the second.

    Returns:
        The shape of `x`: the real entries first, and then a 0 for each padding.

    Example:
        >>> ag.relax.soft_sort(np.array([5.0, 0.0, 1.0]))
        array([1., 2., 3.])
    """
    return _relax(x, SORT, strength, axis, mask, method, regularization)


def soft_rank(
    x: Array,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Array | None = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """Each entry's rank, from 1 for the smallest.

    By default, the point nearest to x / strength among the averages of permutations of 1, ..., n.

    Args:
        x: `(..., n)`. `+inf` is padding.
        strength: Of the regularization: a plain number above 0. Near 0 the result is exact.
        axis: The axis of the entries.
        mask: Booleans that broadcast to `x`, False for padding.
        method: "permutahedron" or "transport", as for `soft_sort`.
        regularization: "quadratic" or "entropic", as for `soft_sort`.

    Returns:
        The ranks, in the shape of `x`. Padding gets 0.

    Example:
        >>> ag.relax.soft_rank(np.array([2.0, 2.0, 5.0]))
        array([1.5, 1.5, 3. ])
    """
    return _relax(x, RANK, strength, axis, mask, method, regularization)


def soft_topk(
    x: Array,
    k: int | Array,
    strength: float | str = "auto",
    *,
    axis: int = -1,
    mask: Array | None = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """Each entry's membership of the k largest: in [0, 1], with a sum of k.

    Args:
        x: `(..., n)`. `+inf` and `-inf` are padding.
        k: An integer, or one for each row, `(...)`. In a row with fewer real entries, each of
            those gets 1.
        strength: Of the regularization: a plain number above 0. Near 0 the result is exact. "auto"
            is n / k for a row of n real entries, or 1 if the regularization is entropic.
        axis: The axis of the entries.
        mask: Booleans that broadcast to `x`, False for padding.
        method: "permutahedron" or "transport", as for `soft_sort`.
        regularization: "quadratic" or "entropic", as for `soft_sort`.

    Returns:
        The memberships, in the shape of `x`. Padding gets 0.

    Example:
        >>> ag.relax.soft_topk(np.array([3.0, 1.0, 0.5]), k=2, strength=1)
        array([1.  , 0.75, 0.25])
    """
    is_auto = isinstance(strength, str) and strength == "auto"
    # A quadratic projection gives no gradient to an entry with a membership of 0.
    widens = is_auto and method == "permutahedron" and regularization != "entropic"
    options = 1.0 if is_auto else strength, axis, mask, method, regularization
    if k is None or isinstance(k, Real | str):
        return _relax(x, check_count("k", k, 0, LONGEST), *options, widens=widens)
    return _relax(x, 0, *options, k=k, widens=widens)


def sparsemax(x: Array, *, axis: int = -1, mask: Array | None = None) -> Array:
    """The probabilities nearest to x (Martins and Astudillo 2016): `soft_topk(x, 1, 1)`.

    Args:
        x: `(..., n)`. `+inf` and `-inf` are padding.
        axis: The axis of the entries.
        mask: Booleans that broadcast to `x`, False for padding.

    Returns:
        Probabilities in the shape of `x`, some exactly 0.

    Example:
        >>> ag.relax.sparsemax(np.array([1.0, 0.5, -1.0]))
        array([0.75, 0.25, 0.  ])
    """
    return _relax(x, 1, 1.0, axis, mask, "permutahedron", None)


def _relax(
    x: Array,
    task: int,
    strength: float | str,
    axis: int,
    mask: Array | None,
    method: str,
    regularization: str | None,
    *,
    k: Array | None = None,
    widens: bool = False,
) -> Array:
    """`k` takes the place of the task, row by row. `widens` multiplies the strength by n / k."""
    strength = check_positive("strength", strength)
    check_choice("method", method, _METHODS)
    if regularization is not None:
        check_choice(f"With method={method!r}, regularization", regularization, _METHODS[method])
    backend, arrays, _ = unify((x, *[one for one in (mask, k) if one is not None]))
    dtype, x = backend.float_dtype(arrays[0]), backend.widen(arrays[0])
    if not x.ndim:
        raise InputError("x must have at least one dimension, but it is a single number.")
    axis = check_count("axis", axis, -x.ndim, x.ndim - 1) % x.ndim - x.ndim
    longest = LONGEST if method == "permutahedron" else longest_row(task)
    if x.shape[axis] > longest:
        raise InputError(
            f"With method={method!r} a row may have {longest} entries at most, not "
            f"{x.shape[axis]}. The permutahedron takes up to {LONGEST}."
        )
    if mask is not None:
        x = _masked(x, arrays[1])
    if 0 in x.shape:
        return backend.cast(x + 0.0, dtype)
    is_last = axis == -1
    x = x if is_last else backend.moveaxis(x, axis, -1)
    own = (
        ()
        if k is None and not widens
        else (_per_row(x, task if k is None else arrays[-1], widens),)
    )
    x, *rest = backend.aligned((x, *own), x.ndim - 1)
    if method == "transport":
        y = transport(x, task, strength, *rest)
    else:
        settings = Settings(task, regularization == "entropic", strength)
        y = backend.with_vjp(Projection(settings), x, *rest)[0]
    return backend.cast(y if is_last else backend.moveaxis(y, -1, axis), dtype)


def _per_row(x: Array, k: Array, widens: bool) -> Array:
    """Each row's k and a factor for its entries, as `(..., 2)` in the dtype of x."""
    backend, rows = backend_of(x), tuple(x.shape[:-1])
    xp = backend.xp
    count = xp.astype(xp.sum(xp.isfinite(x), axis=-1), x.dtype)
    if not isinstance(k, int):
        if not broadcasts(tuple(k.shape), rows):
            raise InputError(
                f"k must be an integer, or have the shape {rows} of x's rows, not {tuple(k.shape)}."
            )
        k = xp.broadcast_to(backend.cast(backend.stop_gradient(k), x.dtype), rows)
        message = "k must be an integer of at least 0, but is not for {row}."
        k = backend.refuse(k, ~((k >= 0) & (k == xp.floor(k))), message)
    k = xp.minimum(count, xp.zeros_like(count) + k)
    factor = xp.where(k > 0, k, 1.0) / xp.where(k > 0, count, 1.0) if widens else xp.ones_like(k)
    return xp.stack([k, factor], axis=-1)


def _masked(x: Array, mask: Array) -> Array:
    xp, shape = namespace(x), tuple(x.shape)
    if mask.dtype != xp.bool:
        raise InputError(f"mask must be boolean, and True for real entries, not of {mask.dtype}.")
    is_batch = mask.ndim > len(shape) and tuple(mask.shape[-len(shape) :]) == shape
    if not (is_batch or broadcasts(mask.shape, shape)):
        raise InputError(
            f"mask of shape {tuple(mask.shape)} must broadcast to x's shape {shape}, "
            "or end with it."
        )
    return xp.where(mask, x, math.inf)

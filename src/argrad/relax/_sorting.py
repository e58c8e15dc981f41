"""Soft sorting, ranking and selection: arguments, axes, masks and dtypes."""

import math

from argrad._bridge import Array, namespace, unify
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
    k: int,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Array | None = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """Each entry's membership of the k largest: in [0, 1], with a sum of k.

    Args:
        x: `(..., n)`. `+inf` and `-inf` are padding.
        k: A plain integer. In a row with fewer real entries, each of those gets 1.
        strength: Of the regularization: a plain number above 0. Near 0 the result is exact.
        axis: The axis of the entries.
        mask: Booleans that broadcast to `x`, False for padding.
        method: "permutahedron" or "transport", as for `soft_sort`.
        regularization: "quadratic" or "entropic", as for `soft_sort`.

    Returns:
        The memberships, in the shape of `x`. Padding gets 0.

    Example:
        >>> ag.relax.soft_topk(np.array([3.0, 1.0, 0.5]), k=2)
        array([1.  , 0.75, 0.25])
    """
    k = check_count("k", k, 0, LONGEST)
    return _relax(x, k, strength, axis, mask, method, regularization)


def sparsemax(x: Array, *, axis: int = -1, mask: Array | None = None) -> Array:
    """The probabilities nearest to x (Martins and Astudillo 2016), which is `soft_topk(x, 1)`.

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
    strength: float,
    axis: int,
    mask: Array | None,
    method: str,
    regularization: str | None,
) -> Array:
    strength = check_positive("strength", strength)
    check_choice("method", method, _METHODS)
    if regularization is not None:
        check_choice(f"With method={method!r}, regularization", regularization, _METHODS[method])
    backend, arrays, _ = unify((x,) if mask is None else (x, mask))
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
    (x,) = backend.aligned((x if is_last else backend.moveaxis(x, axis, -1),), x.ndim - 1)
    if method == "transport":
        y = transport(x, task, strength)
    else:
        settings = Settings(task, regularization == "entropic", strength)
        y = backend.with_vjp(Projection(settings), x)[0]
    return backend.cast(y if is_last else backend.moveaxis(y, -1, axis), dtype)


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

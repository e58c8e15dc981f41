"""Soft sorting, ranking and selection: arguments, axes, masks and dtypes."""

import math
from typing import Any

from argrad._bridge import Array, unify
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_choice, check_count, check_positive
from argrad.relax._permutahedron import PROJECTION
from argrad.relax._sort_transport import longest_row, transport
from argrad.solvers.sorting.permutahedron import LONGEST, RANK, SORT

# The first regularization of each method is its default.
_METHODS = {"permutahedron": ("quadratic", "entropic"), "transport": ("entropic",)}


def soft_sort(
    x: Any,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Any = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """The entries in ascending order, drawn together as `strength` grows.

    `method` is "permutahedron" (Blondel et al. 2020), whose `regularization` is "quadratic" unless
    it is "entropic", or "transport" (Cuturi et al. 2019), which is always entropic. Entries that
    are +inf, or False in `mask`, are padding: the real ones come first, and then zeros.
    """
    return _relax(x, SORT, strength, axis, mask, method, regularization)


def soft_rank(
    x: Any,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Any = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """Each entry's rank, from 1 for the smallest; 0 for padding. Arguments are as for `soft_sort`.

    By default, the point nearest to x / strength among the averages of permutations of 1, ..., n.
    """
    return _relax(x, RANK, strength, axis, mask, method, regularization)


def soft_topk(
    x: Any,
    k: int,
    strength: float = 1.0,
    *,
    axis: int = -1,
    mask: Any = None,
    method: str = "permutahedron",
    regularization: str | None = None,
) -> Array:
    """Each entry's membership of the k largest: in [0, 1], with a sum of k.

    Arguments are as for `soft_sort`, and -inf is padding too. Padding gets 0. In a row with fewer
    than k real entries, each of those gets 1.
    """
    k = check_count("k", k, 0, LONGEST)
    return _relax(x, k, strength, axis, mask, method, regularization)


def sparsemax(x: Any, *, axis: int = -1, mask: Any = None) -> Array:
    """The probabilities nearest to x (Martins and Astudillo 2016), which is `soft_topk(x, 1)`."""
    return _relax(x, 1, 1.0, axis, mask, "permutahedron", None)


def _relax(
    x: Any, task: int, strength: Any, axis: Any, mask: Any, method: str, regularization: str | None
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
        x = _masked(backend, x, arrays[1])
    if 0 in x.shape:
        return backend.cast(x + 0.0, dtype)
    is_last = axis == -1
    (x,) = backend.aligned((x if is_last else backend.moveaxis(x, axis, -1),), x.ndim - 1)
    if method == "transport":
        y = transport(x, task, strength)
    else:
        y = backend.apply(PROJECTION, (task, regularization == "entropic", strength), (x,))[0]
    return backend.cast(y if is_last else backend.moveaxis(y, -1, axis), dtype)


def _masked(backend: Any, x: Array, mask: Array) -> Array:
    xp, shape = backend.xp, tuple(x.shape)
    if mask.dtype != xp.bool:
        raise InputError(f"mask must be boolean, and True for real entries, not of {mask.dtype}.")
    is_batch = mask.ndim > len(shape) and tuple(mask.shape[-len(shape) :]) == shape
    if not (is_batch or broadcasts(mask.shape, shape)):
        raise InputError(
            f"mask of shape {tuple(mask.shape)} must broadcast to x's shape {shape}, "
            "or end with it."
        )
    return xp.where(mask, x, math.inf)

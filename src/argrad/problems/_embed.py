"""Full costs, when only some are predicted."""

import math
from functools import partial
from typing import Any

import numpy as np

from argrad._arrays import Array, backend_of, evaluate, namespace, unify
from argrad.errors import InputError


def embed(pred: Any, fixed: Any, index: Any) -> Array:
    """`fixed` with its entries at `index` replaced by `pred`. Differentiable in both.

    `pred` is (..., k). `fixed` has a cost for every variable, shared by the batch or for each
    instance. `index` is k distinct positions, in the order of `pred`, or a boolean mask of one
    instance's shape with k true entries. The result has the kind, dtype and device of `pred`.
    """
    if isinstance(index, list | tuple | range):
        index = np.asarray(index)
    backend, (pred, fixed), (index,) = unify((pred, fixed), (index,))
    xp, is_mask = backend.xp, namespace(index).isdtype(index.dtype, "bool")
    if not pred.ndim or not fixed.ndim or not index.ndim:
        raise InputError("pred, fixed and index must be arrays, not single numbers.")
    batch, count = tuple(pred.shape[:-1]), pred.shape[-1]
    shape = tuple(index.shape if is_mask else fixed.shape[-1:])
    if tuple(fixed.shape) not in (shape, batch + shape):
        raise InputError(
            f"fixed has shape {tuple(fixed.shape)}, but needs a cost for every variable: shape "
            f"{shape} if the batch shares them, or {batch + shape} for each instance."
        )
    if not is_mask and tuple(index.shape) != (count,):
        raise InputError(
            f"index has shape {tuple(index.shape)}, but pred has {count} costs for each instance. "
            "Give one position for each."
        )
    if count and not is_mask and not namespace(index).isdtype(index.dtype, "integral"):
        raise InputError(f"index must hold integers or booleans, not {index.dtype}.")
    size, dtype = math.prod(shape), backend.float_dtype(pred)
    (source,) = evaluate(partial(_from_mask if is_mask else _from_positions, size, count), index)
    rest = xp.broadcast_to(backend.cast(fixed, dtype), batch + shape).reshape((*batch, size))
    # A gather does no arithmetic, so an infinite cost cannot turn a gradient into NaN.
    both = xp.concat([rest, backend.cast(pred, dtype)], axis=-1)
    return backend.take(both, source).reshape(batch + shape)


def _from_mask(size: int, count: int, mask: Array) -> tuple[Array]:
    """For each variable, its place among the fixed costs followed by the predicted ones."""
    xp, mask = namespace(mask), mask.reshape(-1)
    marked = mask.sum() if isinstance(mask, np.ndarray) else "another number of"
    message = f"index marks {marked} variables, but pred has {count} costs for each instance."
    source = xp.where(mask, size - 1 + mask.cumsum(0), xp.ones_like(mask).cumsum(0) - 1)
    return (_unless(mask.sum() != count, message, source),)


def _from_positions(size: int, count: int, index: Array) -> tuple[Array]:
    xp = namespace(index)
    places = xp.arange(size, device=getattr(index, "device", None))  # a JAX tracer has none
    if not count:
        return (places,)
    index = xp.astype(index, places.dtype)
    if xp is np and index.min() >= 0 and index.max() < size:
        source = places.copy()
        source[index] = size + np.arange(count)
        if np.count_nonzero(source >= size) == count:  # else the sort below finds the twins
            return (source,)
    order = xp.argsort(index)
    rising = index[order]
    bad = (rising < 0) | (rising >= size)
    bad = bad | xp.concat([bad[:1], rising[1:] == rising[:-1]])
    found = rising[bad.argmax()] if isinstance(index, np.ndarray) else "a position"
    message = (
        f"index has {found} twice or out of range: its entries must differ, and be from 0 to "
        f"{size - 1}."
    )
    slot = xp.searchsorted(rising[:-1], places)
    return (
        _unless(bad.any(), message, xp.where(rising[slot] == places, size + order[slot], places)),
    )


def _unless(fault: Array, message: str, source: Array) -> Array:
    """`source`, or an error. A traced index is checked when the program runs."""
    xp = namespace(source)
    zero = backend_of(source).refuse(xp.zeros_like(fault, dtype=xp.float32), fault, message)
    return source + xp.astype(zero, source.dtype)

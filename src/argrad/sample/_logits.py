"""Checks logits, and holds the steps that all methods take. Categories are on the last axis."""

import math
from collections.abc import Callable

import numpy as np

from argrad._bridge import Array, DType, backend_of, evaluate
from argrad.errors import InputError, check_count


def read(logits: Array, axis: int = -1) -> tuple[Array, DType]:
    """The logits in float32 or float64 with `axis` last, and the dtype of a result."""
    backend = backend_of(logits)
    logits = backend.as_array(logits, logits)
    if axis != -1 and logits.ndim:
        logits = moved(logits, check_count("axis", axis, -logits.ndim, logits.ndim - 1), -1)
    if not logits.ndim or not logits.shape[-1]:
        raise InputError(
            f"logits need an axis of at least one category, but have shape {tuple(logits.shape)}."
        )
    (wide,) = backend.aligned((backend.widen(logits),), logits.ndim - 1)
    return wide, backend.float_dtype(logits)


def moved(x: Array, axis: int, to: int) -> Array:
    return x if axis == to else backend_of(x).moveaxis(x, axis, to)


def restore(x: Array, dtype: DType, axis: int) -> Array:
    """Undo `read`."""
    return backend_of(x).cast(moved(x, -1, axis), dtype)


def detached(function: Callable[..., tuple[Array, ...]], *arrays: Array) -> tuple[Array, ...]:
    """Call `function` with no gradient, and with no copy from a device."""
    backend = backend_of(arrays[0])
    if backend.on_cpu(arrays[0]):
        return evaluate(function, *arrays)
    return function(*map(backend.stop_gradient, arrays))


def checked_max(logits: Array) -> Array:
    """The largest logit of each row, with its axis kept. Raises for a bad row."""
    backend = backend_of(logits)
    xp = backend.xp
    top = xp.amax(xp.where(xp.isnan(logits), math.inf, logits), -1)  # XLA's can overlook a NaN
    masked, broken = top == -math.inf, top == math.inf
    message = "In logits, {row} has NaN or +inf. Use finite numbers, and -inf to mask a category."
    top = backend.refuse(top[..., None], broken, message)
    message = "In logits, {row} is fully masked: all are -inf. Leave it at least one category."
    return backend.refuse(top, masked, message)


def shifted(logits: Array) -> Array:
    """The checked logits, with a maximum of 0: huge ones would swallow the noise."""
    with backend_of(logits).quiet():
        return logits - checked_max(logits)


def one_hot(index: Array, like: Array) -> Array:
    n = like.shape[-1]
    if type(like) is np.ndarray:
        vectors = np.zeros((*index.shape, n), like.dtype)
        vectors.put(np.arange(0, vectors.size, n) + index.ravel(), 1)
        return vectors
    backend = backend_of(like)
    places = backend.places(like).reshape((1,) * index.ndim + (-1,))
    if n <= 2**24:  # exact in float32, which XLA compares more quickly
        index, places = backend.cast(index, like.dtype), backend.cast(places, like.dtype)
    return backend.cast(index[..., None] == places, like.dtype)


def softmax_vjp(probabilities: Array, upstream: Array) -> Array:
    weighted = probabilities * upstream  # in this form XLA fuses it best
    return weighted - probabilities * weighted.sum(-1)[..., None]

"""Checks logits, and holds the steps that all methods take. Categories are on the last axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._bridge import Array, backend_of, evaluate
from argrad.errors import InputError, check_count
from argrad.solvers.gumbel import mark


def read(logits: Any, axis: int = -1) -> tuple[Any, Array, Any]:
    """The backend, the logits in float32 or float64 with `axis` last, and a result's dtype."""
    backend = backend_of(logits)
    if axis == -1 and backend.is_wide(logits) and logits.ndim and logits.shape[-1]:
        return backend, *backend.aligned((logits,), logits.ndim - 1), logits.dtype
    logits = backend.as_array(logits, logits)
    if axis != -1 and logits.ndim:
        axis = check_count("axis", axis, -logits.ndim, logits.ndim - 1)
        logits = moved(logits, axis, -1)
    if not logits.ndim or not logits.shape[-1]:
        raise InputError(
            f"logits need an axis of at least one category, but have shape {tuple(logits.shape)}."
        )
    (wide,) = backend.aligned((backend.widen(logits),), logits.ndim - 1)
    return backend, wide, backend.float_dtype(logits)


def moved(x: Array, axis: int, to: int) -> Array:
    if axis == to:
        return x
    if x.ndim == 2 and (axis - to) % 2:
        return x.T  # several times sooner
    return backend_of(x).moveaxis(x, axis, to)


def restore(x: Array, dtype: Any, axis: int) -> Array:
    """Undo `read`."""
    if x.dtype != dtype and type(x) is np.ndarray and dtype == np.float16:
        # NumPy is slow to flag each underflow, so a sum rounds the small numbers first.
        x = np.where(abs(x) < 2**-14, x + 0.75 - 0.75, x)
    return backend_of(x).cast(moved(x, -1, axis), dtype)


def frozen(function: Callable[..., tuple[Array, ...]], logits: Array, *rest: Array) -> Any:
    """`function` with no gradient, on the device of the logits. The rest must have none."""
    if type(logits) is np.ndarray:
        return function(logits, *rest)
    backend = backend_of(logits)
    logits = backend.stop_gradient(logits)
    return evaluate(function, logits, *rest) if backend.on_cpu(logits) else function(logits, *rest)


def checked_top(logits: Array) -> Array:
    """The largest logit of each row, with its axis kept."""
    backend = backend_of(logits)
    xp = backend.xp
    if type(logits) is not np.ndarray:
        logits = xp.where(xp.isnan(logits), math.inf, logits)  # XLA's maximum can overlook a NaN
    top = xp.amax(logits, -1)
    masked, broken = top == -math.inf, ~(top < math.inf)
    message = "In logits, {row} has NaN or +inf. Use finite numbers, and -inf to mask a category."
    top = backend.refuse(top[..., None], broken, message)
    message = "In logits, {row} is fully masked: all are -inf. Leave it at least one category."
    return backend.refuse(top, masked, message)


def shift(logits: Array) -> Array:
    """The checked logits, moved so that the largest is 0: huge ones would swallow the noise."""
    with backend_of(logits).quiet():
        return logits - checked_top(logits)


def tempered(scores: Array, tau: Any = 1.0) -> Array:
    """softmax(scores / tau) for scores of shape (*batch, terms, n), with no gradient."""
    backend = backend_of(scores)
    if isinstance(tau, float):
        return backend.softmax(scores, tau)
    with backend.quiet():
        scores = scores - backend.xp.amax(scores, -1)[..., None]
        return backend.softmax(scores / for_terms(tau), 1.0)


def for_terms(tau: Any) -> Any:
    return tau if isinstance(tau, float) or not tau.ndim else tau[..., None]


def one_hot(index: Array, like: Array) -> Array:
    if type(like) is np.ndarray:
        vectors = np.zeros((*index.shape, like.shape[-1]), like.dtype)
        mark(index.ravel(), like.shape[-1], vectors.ravel())
        return vectors
    backend = backend_of(like)
    places = backend.places(like).reshape((1,) * index.ndim + (-1,))
    if like.shape[-1] <= 2**24:  # exact in float32, which XLA compares more quickly
        index, places = backend.cast(index, like.dtype), backend.cast(places, like.dtype)
    return backend.cast(index[..., None] == places, like.dtype)


def pull_softmax(probabilities: Array, upstream: Array) -> Array:
    """The vector-Jacobian product of a softmax."""
    weighted = probabilities * upstream
    return weighted - probabilities * weighted.sum(-1)[..., None]

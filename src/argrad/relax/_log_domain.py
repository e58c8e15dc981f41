"""Logarithms that give no NaN, in the value or in the gradient."""

import math

from argrad._bridge import Array, backend_of, namespace


def log_sum_exp(x: Array, axis: int) -> Array:
    """Keeps the axis. A line of -inf gives 0, so that subtracting it leaves no NaN."""
    backend = backend_of(x)
    xp = backend.xp
    top = xp.max(backend.stop_gradient(x), axis=axis, keepdims=True)
    is_empty = top == -math.inf
    top = xp.where(is_empty, 0.0, top)
    return top + xp.log(xp.where(is_empty, 1.0, xp.sum(xp.exp(x - top), axis=axis, keepdims=True)))


def safe_log(x: Array) -> Array:
    """0 for 0, with no gradient there."""
    xp = namespace(x)
    return xp.log(xp.where(x > 0, x, 1.0))

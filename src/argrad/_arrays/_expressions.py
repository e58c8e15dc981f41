"""What torch and JAX share: the general way to attach a known gradient."""

from typing import Any

from argrad._arrays._host import Array


def with_gradient(backend: Any, function: Any, x: Array, constants: tuple[Array, ...]) -> Array:
    """value + gradient'(x - x), with only the first x live: every transform works on that."""
    xp = backend.xp
    value, gradient = function(*[backend.stop_gradient(array) for array in (x, *constants)])
    finite = xp.where(xp.isfinite(x), x, 0.0)
    change = gradient * (finite - backend.stop_gradient(finite))
    return value + xp.sum(change, axis=tuple(range(value.ndim, x.ndim)))

"""Gumbel noise, and the draws that are its maxima."""

from typing import Any

from argrad._arrays import Array, backend_of


def gumbel_noise(like: Array, rng: Any) -> Array:
    """Standard Gumbel noise with the shape of `like`, in float32 or float64, and never infinite."""
    backend = backend_of(like)
    like, xp = backend.widen(like), backend.xp
    # A uniform draw can be 0. The shift is too small to change any other.
    return backend.cast(-xp.log(-xp.log(backend.uniform(like, rng) + 1e-30)), like.dtype)

"""Sorting by entropic optimal transport (Cuturi, Teboul and Vert 2019).

A row is standardised, squashed into (0, 1) and transported to an even grid on [0, 1] at squared
distance. For a top-k the grid has two points, which take n - k and k entries.
"""

import math

from argrad._bridge import Array, backend_of
from argrad.relax._padding import checked, places
from argrad.relax._sinkhorn import MAX_ENTRIES, sinkhorn
from argrad.solvers.sorting.permutahedron import RANK, SORT


def longest_row(task: int) -> int:
    return MAX_ENTRIES // 2 if task >= 0 else int(MAX_ENTRIES**0.5)


def transport(x: Array, task: int, strength: float, *own: Array) -> Array:
    backend, x = backend_of(x), checked(x, task)
    xp, place = backend.xp, places(x)
    real = x < math.inf
    # An empty row transports one stand-in, whose result is dropped.
    sent = real | (~xp.any(real, axis=-1, keepdims=True) & (place == 0))
    x, mass = xp.where(real, x, 0.0), xp.astype(sent, x.dtype)
    count = xp.sum(mass, axis=-1, keepdims=True)
    # The result follows a shift and ignores a scale, so these two need no gradient.
    origin = backend.stop_gradient(xp.max(xp.where(sent, x, -math.inf), axis=-1, keepdims=True))
    half = xp.where(sent, x / 2 - origin / 2, 0.0)
    unit = backend.stop_gradient(xp.max(-half, axis=-1, keepdims=True))
    z = half / xp.where(unit > 0, unit, 1.0)
    z = mass * (z - xp.sum(z, axis=-1, keepdims=True) / count)
    variance = xp.sum(z * z, axis=-1, keepdims=True) / count
    squashed = (1 + xp.tanh(z / xp.sqrt(xp.where(variance > 0, variance, 1.0)) / 2)) / 2

    steps = xp.astype(place, x.dtype)
    if task >= 0:
        chosen = xp.minimum(count, own[0][..., :1]) if own else xp.clip(count, None, float(task))
        capacity = xp.concat([count - chosen, chosen], axis=-1)
        grid = xp.astype(places(capacity), x.dtype)
    else:
        capacity = xp.astype(steps < count, x.dtype)
        grid = steps / xp.where(count > 1, count - 1, 1.0)
    plan = sinkhorn((squashed[..., :, None] - grid[..., None, :]) ** 2, strength, mass, capacity)

    if task == SORT:
        mean = xp.sum(plan * half[..., :, None], axis=-2)
        return xp.where(capacity > 0, origin + mean + mean, 0.0)
    y = xp.sum(plan * (steps + 1 if task == RANK else grid)[..., None, :], axis=-1)
    # The plan meets its marginals to a tolerance only; this keeps each mean within its bounds.
    return xp.where(real, y / xp.where(real, xp.sum(plan, axis=-1), 1.0), 0.0)

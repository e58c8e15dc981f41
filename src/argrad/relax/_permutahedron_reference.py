"""Projection onto the permutahedron as array operations: the reference form, for devices.

Pooling one violator at a time is serial. But two neighbouring runs that are each solved need only
one new block, across their border. So runs double in length, each block found by a binary search:
O(n log^2 n) work and O(n) memory a row, in a number of steps that depends on n alone.

As in `isotonic`, the projection of z is mu = z - v, for levels v that ascend. A `sign` of 0
means quadratic regularization; with 1 or -1 a block keeps its sum of exp(sign * mu).
"""

import math

from argrad._bridge import Array, backend_of, namespace
from argrad.relax._log_domain import log_sum_exp
from argrad.relax._padding import places
from argrad.solvers.sorting.permutahedron import RANK, SORT, Settings

_LOG_ZERO = -1000.0


def project(settings: Settings, x: Array, *own: Array) -> tuple[Array, Array, Array]:
    """The result, the order that sorts x, and the number of each sorted entry's block."""
    xp, (task, entropic, strength) = namespace(x), settings
    order = xp.argsort(x, axis=-1, stable=True)
    k, scale = task, _scale(x, strength)
    if own:
        k, scale = xp.astype(own[0][..., :1], order.dtype), scale * own[0][..., 1:]
    y, joined = _pool(xp.take_along_axis(x, order, axis=-1), task, k, entropic, scale)
    blocks = xp.cumulative_sum(xp.astype(~joined, order.dtype), axis=-1)
    return y if task == SORT else _unsort(y, order), order, blocks


def _pool(values: Array, task: int, k: Array, entropic: bool, scale: Array) -> tuple[Array, Array]:
    """For ascending rows: the result, and whether each entry is in the block of the one before."""
    xp, real = namespace(values), values < math.inf
    values = xp.where(real, values, 0.0)
    steps = xp.broadcast_to(xp.astype(places(values) + 1, values.dtype), values.shape)
    if task == SORT:
        # An offset that dwarfs the spread comes off exactly, and leaves its digits to the pooling.
        least = values[..., :1]
        near = ~real | (xp.abs(values - least) <= xp.abs(least) / 2)
        origin = xp.where(xp.all(near, axis=-1, keepdims=True), least, 0.0)
        mu, joined = _merge_all(steps, values - origin, real, scale, -int(entropic))
        mu = mu + origin
    elif task == RANK:
        w = xp.log(steps) if entropic else steps
        mu, joined = _merge_all(values, w, real, scale, int(entropic))
        if entropic:
            mu = xp.where(mu == w, steps, xp.exp(mu))
    else:
        mu, joined = _select(values, real, k, scale, entropic)
    return xp.where(real, mu, 0.0), joined


def pull_back(
    settings: Settings, d: Array, x: Array, y: Array, order: Array, blocks: Array
) -> Array:
    xp, (task, entropic, strength) = namespace(x), settings
    x = xp.take_along_axis(x, order, axis=-1)
    real = xp.isfinite(x)
    x, share = xp.where(real, x, 0.0), xp.ones_like(x)
    if task != SORT:
        d = xp.take_along_axis(d, order, axis=-1)
        share = xp.take_along_axis(y, order, axis=-1) if entropic else share
    elif entropic:
        is_first = (blocks != xp.roll(blocks, 1, axis=-1)) | (places(x) == 0)
        share = xp.exp(_block_sums(xp.where(is_first, x, 0.0), blocks) - x)
    terms = xp.stack([d if task == SORT else share * d, share, xp.ones_like(x)])
    sums = _block_sums(terms, blocks[None])
    mean = sums[0] / xp.where(sums[1] > 0, sums[1], 1.0)
    if task == SORT:
        return _unsort(xp.where(real, share * mean, 0.0), order)
    return _unsort(xp.where(sums[2] > 1, share * (d - mean), 0.0) * _scale(x, strength), order)


def _scale(x: Array, strength: float) -> float:
    return min(1 / strength, float(namespace(x).finfo(x.dtype).max))


def _unsort(values: Array, order: Array) -> Array:
    xp = namespace(values)
    return xp.take_along_axis(values, xp.argsort(order, axis=-1), axis=-1)


def _select(s: Array, real: Array, k: Array, scale: Array, entropic: bool) -> tuple[Array, Array]:
    """The k largest and the rest are each solved already, so one merge is enough."""
    xp, place = namespace(s), places(s)
    count = xp.sum(xp.astype(real, place.dtype), axis=-1, keepdims=True)
    left = place < count - k
    border = xp.take_along_axis(s, xp.clip(count - k, 0, s.shape[-1] - 1), axis=-1)
    w = xp.astype(left, s.dtype) * _LOG_ZERO if entropic else xp.astype(~left, s.dtype)
    mu, joined = _merge((s - border) * scale, w, left, real, int(entropic))
    return xp.clip(xp.exp(mu) if entropic else mu, 0.0, 1.0), joined


def _merge_all(s: Array, mu: Array, real: Array, scale: float, sign: int) -> tuple[Array, Array]:
    """The projection, and whether each entry is in the block of the one before."""
    xp, batch, n = namespace(s), tuple(s.shape[:-1]), s.shape[-1]
    levels = (n - 1).bit_length()
    extra = 2**levels - n  # fewer than n
    s, mu, real = (xp.concat([a, xp.zeros_like(a[..., :extra])], axis=-1) for a in (s, mu, real))
    joined = xp.zeros_like(real)
    for level in range(levels):
        half = 2**level
        shape = (*batch, 2 ** (levels - level - 1), 2 * half)
        s, mu, real, joined = (xp.reshape(a, shape) for a in (s, mu, real, joined))
        z = (s - s[..., half - 1 : half]) * scale
        mu, pooled = _merge(z, mu, places(s) < half, real, sign)
        joined = joined | pooled
    mu, joined = (xp.reshape(a, (*batch, 2**levels))[..., :n] for a in (mu, joined))
    return mu, joined


def _merge(z: Array, mu: Array, left: Array, real: Array, sign: int) -> tuple[Array, Array]:
    """Pool the levels on the left that are above some t with those on the right that are below."""
    backend, n = backend_of(z), z.shape[-1]
    xp, v, place = backend.xp, z - mu, places(z)
    border = xp.sum(xp.astype(left, place.dtype), axis=-1, keepdims=True)
    left, right = left & real, ~left & real
    highest = xp.max(xp.where(left, v, -math.inf), axis=-1, keepdims=True)
    lowest = xp.min(xp.where(right, v, math.inf), axis=-1, keepdims=True)
    left, right = left & (v > lowest), right & (v < highest)
    candidates = xp.sort(xp.where(left | right, v, math.inf), axis=-1)

    def pooled_above(t: Array) -> Array:
        return (left & (v > t)) | (right & (v <= t))

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Find the greatest candidate that is still below the level of its pool."""
        at, stride, best = state
        trial = xp.clip(at + stride, 0, n - 1)
        t = xp.take_along_axis(candidates, trial, axis=-1)
        below = t < _level(z, mu, pooled_above(t), sign)
        return xp.where(below, trial, at), stride // 2, xp.where(below, t, best)

    bisections = (n - 1).bit_length()
    zero = xp.zeros_like(lowest, dtype=place.dtype)
    _, _, t = backend.repeat(bisect, (zero, zero + 2**bisections // 2, lowest), bisections)
    t = _level(z, mu, pooled_above(t), sign)
    pooled = (left & (v > t)) | (right & (v < t))
    # Where one side outweighs the other, t rounds to its level. The block still spans the border.
    first = xp.min(xp.where(pooled & left, place, border - 1), axis=-1, keepdims=True)
    last = xp.max(xp.where(pooled & right, place, border), axis=-1, keepdims=True)
    return xp.where(pooled, z - t, mu), (highest > lowest) & (first < place) & (place <= last)


def _level(z: Array, mu: Array, pooled: Array, sign: int) -> Array:
    """The v that the pooled entries would share; 0 if there are none."""
    xp = namespace(z)
    if sign:
        of_z, of_mu = (log_sum_exp(xp.where(pooled, sign * a, -math.inf), -1) for a in (z, mu))
        return sign * (of_z - of_mu)
    size = xp.sum(xp.astype(pooled, z.dtype), axis=-1, keepdims=True)
    return xp.sum(xp.where(pooled, z - mu, 0.0) / xp.clip(size, min=1.0), axis=-1, keepdims=True)


def _block_sums(values: Array, blocks: Array) -> Array:
    """Each entry gets its block's sum, gathered at the block's end and then spread back.

    Differences of one running sum would let a large entry spoil the blocks after it.
    """
    xp, place, n = namespace(values), places(values), values.shape[-1]
    strides = [2**level for level in range((n - 1).bit_length())]
    for stride in strides:
        same = (blocks == xp.roll(blocks, stride, axis=-1)) & (place >= stride)
        values = values + xp.where(same, xp.roll(values, stride, axis=-1), 0.0)
    for stride in strides:
        same = (blocks == xp.roll(blocks, -stride, axis=-1)) & (place < n - stride)
        values = xp.where(same, xp.roll(values, -stride, axis=-1), values)
    return values

"""A stable sort of finite reals by distribution into buckets, in linear time.

The first pass spaces its buckets by value, and ever wider away from the median. A crowded bucket is
distributed again, evenly in the bits, which gains at least six bits a pass whatever the data.
Insertion does the rest. In a short list, each key just counts the smaller ones.
"""

import math

import numpy as np

from argrad._runtime.answers import Integers
from argrad._runtime.jit import lowest_bit, step
from argrad._runtime.memory import Reals
from argrad._runtime.simd import broadcast, if_below, load, store

_SHORT = 48  # keys of a short list, which has a bit of one word for each
_FEW = 32  # a bucket of no more is left to insertion
_MOST_BUCKETS = 4096  # more would miss the cache
_at = np.uint64  # Numba checks a signed index for wrapping round


@step
def _flip(bits: int | np.int64) -> int | np.int64:
    return bits ^ ((bits >> 63) & (2**63 - 1))


@step
def key_of(value: float) -> int | np.int64:
    """An integer in the same order as the value. Adding 0 makes -0 tie with 0."""
    return _flip(np.float64(value + 0.0).view(np.int64))


@step
def value_of(key: int | np.int64) -> np.float64:
    return np.int64(_flip(key)).view(np.float64)


@step
def sort_space(n: int) -> int:
    return 2 * n + min(2 * n, _MOST_BUCKETS) + 2 * (n // _FEW) + 32


@step
def _middle(x: float, y: float, z: float) -> float:
    return max(min(x, y), min(max(x, y), z))


@step
def _typical(keys: Integers, origin: float, is_distance: bool) -> float:
    """Near the median value, or distance from `origin`: the middle of three middles of three."""
    gap, x, y, z = len(keys) // 9, 0.0, 0.0, 0.0
    for at in range(3):
        p, q = value_of(keys[at * gap]), value_of(keys[(at + 3) * gap])
        r = value_of(keys[(at + 6) * gap])
        if is_distance:
            p, q, r = abs(p - origin), abs(q - origin), abs(r - origin)
        x, y, z = y, z, _middle(p, q, r)
    return _middle(x, y, z)


@step
def _squashed(key: int, centre: float, width: float) -> float:
    """In [-1, 1]. Written so that no rounding swaps two keys."""
    offset = value_of(key) - centre
    return math.copysign(1 - width / (abs(offset) + width), offset)


@step
def _choose_buckets(keys: Integers, by_value: bool, count: int, buckets: Integers) -> bool:
    """Returns False if all keys are equal."""
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    if low == high:
        return False
    span = value_of(high) - value_of(low)
    if by_value and span < 1e300:
        centre = _typical(keys, 0.0, False)
        width = 2 * _typical(keys, centre, True)
        width = width if width > 0 else span
        least = _squashed(low, centre, width)
        scale = (count - 1) / (_squashed(high, centre, width) - least)
        for i in range(len(keys)):
            buckets[i] = np.int32((_squashed(keys[i], centre, width) - least) * scale)
    else:
        scale = (count - 1) / np.float64(_at(high) - _at(low))
        for i in range(len(keys)):
            buckets[i] = np.int32(np.float64(_at(keys[i]) - _at(low)) * scale)
    return True


@step
def _distribute(
    keys: Integers, order: Integers, buckets: Integers, ends: Integers, spare: Integers
) -> int:
    """A counting sort, which leaves the end of each bucket in `ends`. Returns the largest size."""
    n = len(keys)
    for b in range(len(ends)):
        ends[b] = 0
    for i in range(n):
        ends[_at(buckets[i])] += 1
        spare[i] = keys[i]
    start = largest = 0
    for b in range(len(ends)):
        size, ends[b] = ends[b], start
        start, largest = start + size, max(largest, size)
    for i in range(n):
        buckets[i] |= np.int64(order[i]) << 32
    for i in range(n):
        bucket = _at(buckets[i] & (2**32 - 1))
        place = _at(ends[bucket])
        ends[bucket] += 1
        keys[place], order[place] = spare[i], buckets[i] >> 32
    return largest


@step
def _insert(keys: Integers, order: Integers) -> None:
    one = _at(1)
    for i in range(1, len(keys)):
        place = _at(i)
        key, index = keys[place], order[place]
        if keys[place - one] > key:
            while place and keys[place - one] > key:
                keys[place], order[place] = keys[place - one], order[place - one]
                place -= one
            keys[place], order[place] = key, index


@step
def _sort_short(keys: Integers, order: Integers, space: Integers) -> None:
    """No branch depends on the data."""
    n = len(keys)
    values = Reals(space.ctypes.data)
    smaller, indices = values + (n + 8), space[2 * n + 16 :]
    for i in range(n):
        values[i], indices[i] = value_of(keys[i]), order[i]
    for at in range(0, n, 8):
        own, count = load(values, at), broadcast(0.0)
        for i in range(n):
            count = count + if_below(values[i], own, 1.0)
        store(smaller, at, count)
    free = -1
    for i in range(n):
        first = int(smaller[i])
        place = lowest_bit(free >> first << first)  # ties take their places in turn
        free ^= 1 << place
        keys[_at(place)], order[_at(place)] = key_of(values[i]), indices[i]


@step
def sort(keys: Integers, order: Integers, space: Integers) -> None:
    """Sorts `keys`, and `order` along with them. `space` has `sort_space(len(keys))` int64."""
    n = len(keys)
    if n <= _SHORT:
        _sort_short(keys, order, space)
        return
    most = min(2 * n, _MOST_BUCKETS)
    buckets, spare, pending = space[:n], space[n : 2 * n], space[2 * n + most :]
    pending[0], pending[1], top = 0, n, 2
    by_value = True
    while top:
        top -= 2
        start, stop = pending[top], pending[top + 1]
        ends = space[2 * n : 2 * n + min(2 * (stop - start), most)]
        differ = _choose_buckets(keys[start:stop], by_value, len(ends), buckets)
        by_value = False
        if differ and _distribute(keys[start:stop], order[start:stop], buckets, ends, spare) > _FEW:
            begin = 0
            for b in range(len(ends)):
                if ends[b] - begin > _FEW:
                    pending[top], pending[top + 1] = start + begin, start + ends[b]
                    top += 2
                begin = ends[b]
    _insert(keys, order)

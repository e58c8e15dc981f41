"""A stable sort of finite reals by distribution into buckets, in linear time.

The first pass spaces its buckets evenly in value. A crowded bucket is distributed again, evenly in
the bits, which gains at least six bits a pass whatever the data. Insertion does the rest.
"""

from typing import Any

import numpy as np

from argrad._native import step
from argrad.solvers.answers import Integers

_FEW = 32  # a bucket of no more is left to insertion
_MOST_BUCKETS = 4096  # more would miss the cache
_at = np.uint64  # Numba checks a signed index for wrapping round


@step
def _flip(bits: Any) -> Any:
    return bits ^ ((bits >> 63) & (2**63 - 1))


@step
def key_of(value: float) -> Any:
    """An integer in the same order as the value. Adding 0 makes -0 tie with 0."""
    return _flip(np.float64(value + 0.0).view(np.int64))


@step
def value_of(key: Any) -> Any:
    return np.int64(_flip(key)).view(np.float64)


@step
def sort_space(n: int) -> int:
    return 2 * n + min(2 * n, _MOST_BUCKETS) + 2 * (n // _FEW) + 4


@step
def _choose_buckets(keys: Integers, by_value: bool, count: int, buckets: Integers) -> bool:
    """Returns False if all keys are equal."""
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    if low == high:
        return False
    least = value_of(low)
    scale = (count - 1) / (value_of(high) - least)
    if by_value and 0 < scale < np.inf:
        for i in range(len(keys)):
            buckets[i] = np.int32((value_of(keys[i]) - least) * scale)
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
def sort(keys: Integers, order: Integers, space: Integers) -> None:
    """Sorts `keys`, and `order` along with them. `space` has `sort_space(len(keys))` int64."""
    n = len(keys)
    most = min(2 * n, _MOST_BUCKETS)
    buckets, spare, pending = space[:n], space[n : 2 * n], space[2 * n + most :]
    pending[0], pending[1], top = 0, n, 2 if n > _FEW // 2 else 0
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

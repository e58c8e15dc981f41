"""The k least costs, by quickselect (Hoare 1961) without branches. `data` is (k,)."""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import step

_SPARSE = 16  # with this many costs for each that is chosen, most can be ruled out in one pass


@step
def _kth_least(values: Floats, spare: Floats, k: int) -> float:
    """Counts from 1, and overwrites both arrays."""
    size, seed = len(values), 1
    while True:
        seed = seed * 48271 % 2147483647  # sorted or patterned input gets fair pivots too
        a, b, c = values[seed * size >> 31], values[size // 2], values[(seed & 65535) * size >> 16]
        pivot = max(min(a, b), min(max(a, b), c))
        below = above = np.uint64(0)
        for j in range(size):
            value = values[j]
            values[below], spare[above] = value, value
            below += np.uint64(value < pivot)
            above += np.uint64(value > pivot)
        if k <= np.int64(below):
            size = np.int64(below)  # type: ignore[assignment]
        elif k <= size - np.int64(above):
            return float(pivot)
        else:
            k -= size - np.int64(above)  # type: ignore[assignment]
            values, spare, size = spare, values, np.int64(above)  # type: ignore[assignment]


@step
def _kth_of_many(costs: Floats, values: Floats, spare: Floats, k: int) -> float:
    """Deal the costs into piles. The kth least of their minima is a bound that few costs beat."""
    n, piles = len(costs), max(2 * k, 32)
    for j in range(piles):
        values[j] = costs[j]
    for start in range(piles, n, piles):
        dealt = costs[start : start + piles]
        for j in range(len(dealt)):
            values[j] = dealt[j] if dealt[j] < values[j] else values[j]
    bound, count = _kth_least(values[:piles], spare, k), 0
    for j in range(n):
        if costs[j] < bound:
            values[count] = costs[j]
            count += 1
    return bound if count < k else _kth_least(values[:count], spare, k)


def least_k(
    costs: Floats, data: Floats, _table: Integers, chosen: Floats, reals: Floats, _: Integers
) -> int:
    """Ties go to the lowest index. Scratch: 2 n reals."""
    n = len(costs)
    if not (0 <= data[0] <= n and data[0] == int(data[0])):
        return Status.INVALID_DATA.value
    k = int(data[0])
    if k == 0:
        return Status.OPTIMAL.value
    if n >= _SPARSE * max(k, 8):
        threshold = _kth_of_many(costs, reals[:n], reals[n:], k)
    else:
        for j in range(n):
            reals[j] = costs[j]
        threshold = _kth_least(reals[:n], reals[n:], k)
    if threshold == np.inf:
        return Status.INFEASIBLE.value
    count = 0
    for j in range(n):
        chosen[j] = costs[j] <= threshold
        count += costs[j] <= threshold
    if count > k:
        for j in range(n):
            chosen[j] = costs[j] < threshold
            k -= costs[j] < threshold
        for j in range(n):
            chosen[j] += costs[j] == threshold
            k -= costs[j] == threshold
            if not k:
                break
    return Status.OPTIMAL.value

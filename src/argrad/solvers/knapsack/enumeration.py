"""The tiny knapsack: enumerate the maximal packings once, and score them all.

Some optimum lies within such a packing: its items of positive value. `table` is [packings, [the
items that fit]], each as a set of bits.
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import step
from argrad.solvers.knapsack.integers import put_on_grid
from argrad.solvers.magnitudes import shrink_offset

_MAX_ITEMS = 16
_MAX_ENTRIES = 1 << 14  # beyond this a search is quicker


def full_packings(model: Integers, items: int) -> list[Integers] | None:
    """The table for `best_listed`, or None if it would be too long."""
    if items > _MAX_ITEMS:
        return None
    resources, fits = len(model) // (items + 1), np.ones(1 << items, bool)  # by subset
    for capacity, weights in zip(model, model[resources:].reshape(-1, items), strict=False):
        load = np.zeros(1, np.int64)
        for weight in weights:
            load = np.concatenate([load, np.minimum(load + weight, capacity + 1)])
        fits &= load <= capacity
    subsets, bits = np.flatnonzero(fits), 1 << np.arange(items)[:, None]
    packings = subsets[((subsets & bits > 0) | ~fits[subsets | bits]).all(axis=0)]
    if packings.size * items > _MAX_ENTRIES:
        return None
    return [packings, np.bitwise_or.reduce(packings, keepdims=True)]


def list_scratch(items: int) -> int:
    return items + (1 << items // 2) + (1 << items - items // 2)


@step
def _sum_subsets(profits: Integers, sums: Integers) -> None:
    sums[0] = 0
    for j in range(len(profits)):
        for subset in range(1 << j):
            sums[np.uint64(subset + (1 << j))] = sums[subset] + profits[j]


def best_listed(
    costs: Floats, _data: Floats, table: Integers, chosen: Floats, _: Floats, integers: Integers
) -> int:
    """A packing's profit is that of its low bits and its high ones. Scratch: `list_scratch`."""
    n, half, values = len(costs), len(costs) // 2, costs
    profits, low, high = integers[:n], integers[n:], integers[n + (1 << half) :]
    for j in range(n):
        values[j] = max(-costs[j], 0.0) if table[1, 0] >> j & 1 else 0.0
    while shrink_offset(values):
        pass
    put_on_grid(values, False, profits)
    _sum_subsets(profits[:half], low)
    _sum_subsets(profits[half:], high)
    best = most = 0
    for s in range(table.shape[1]):
        packing = int(np.int64(table[0, s]))
        profit = low[np.uint64(packing & (1 << half) - 1)] + high[np.uint64(packing >> half)]
        best, most = packing if profit > most else best, max(most, profit)
    for j in range(n):
        chosen[j] = (best >> j & 1) * (profits[j] > 0)
    return Status.OPTIMAL.value

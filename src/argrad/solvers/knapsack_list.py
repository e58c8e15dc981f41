"""The tiny knapsack: list the packings to which no item can be added once, and score them all.

Some optimum lies within such a packing: its items of positive value. `data` is the list, as a
0-1 matrix with a row for each item.
"""

import numpy as np

from argrad.solvers.answers import Floats, Integers, Status

_MOST_ITEMS = 16
_MOST_ENTRIES = 1 << 14  # beyond this a search is quicker


def full_packings(weights: Floats, capacity: Floats) -> Floats | None:
    """The list for `best_listed`, or None if it would be too long."""
    resources, items = weights.shape
    if items > _MOST_ITEMS:
        return None
    fits = np.ones(1 << items, bool)  # by the bits of a subset
    for i in range(resources):
        load = np.zeros(1)
        for weight in weights[i]:
            load = np.concatenate([load, load + weight])
        fits &= load <= capacity[i]
    subsets, bits = np.flatnonzero(fits), 1 << np.arange(items)[:, None]
    packed = subsets & bits > 0
    packings = packed[:, (packed | ~fits[subsets | bits]).all(axis=0)]
    return packings.astype(np.float64) if packings.size <= _MOST_ENTRIES else None


def best_listed(
    costs: Floats, data: Floats, _table: Integers, chosen: Floats, score: Floats, _: Integers
) -> int:
    """Scratch: a real for each packing."""
    count = len(score)
    score[:] = 0.0
    for j in range(len(costs)):
        cost, holds = min(costs[j], 0.0), data[j * count :]
        for s in range(count):
            score[s] += cost * holds[s]
    best, least = 0, 0.0
    for s in range(count):
        best, least = s if score[s] < least else best, min(least, score[s])
    for j in range(len(costs)):
        chosen[j] = data[j * count + best] * (costs[j] < 0)
    return Status.OPTIMAL.value

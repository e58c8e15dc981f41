"""A 64-bit hash of each row, with the mixing step of SplitMix64 (Steele et al., 2014)."""

import numpy as np

from argrad._native import compiled
from argrad.solvers.answers import Floats, Integers


@compiled
def _mix(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@compiled
def row_digests(rows: Floats, seeds: Integers) -> Integers:
    """Rows of equal float64 numbers, with equal seeds, get the same."""
    bits, digests = (rows + 0.0).view(np.uint64), np.empty(len(rows), np.int64)  # -0.0 is 0.0
    for i in range(len(rows)):
        total = _mix(np.uint64(seeds[i]))
        for j in range(rows.shape[1]):
            total += _mix(_mix(bits[i, j]) + np.uint64(j + 1) * np.uint64(0x9E3779B97F4A7C15))
        digests[i] = _mix(total)
    return digests

"""Subtracts the largest entry from each of many short rows, which NumPy is slow to reduce."""

import numpy as np

from argrad._native import compiled
from argrad.solvers.answers import Floats


@compiled
def shift_rows(x: Floats) -> tuple[Floats, bool]:
    """x minus its maximum along the last axis, and whether every maximum is a finite number."""
    size, shifted, valid = x.shape[-1], np.empty(x.shape, x.dtype), True
    rows, out = x.reshape(-1, size), shifted.reshape(-1, size)
    for row in range(len(rows)):
        top = rows[row, 0]
        for j in range(1, size):
            top = max(top, rows[row, j])
        for j in range(size):
            out[row, j] = gap = rows[row, j] - top
            valid &= gap <= 0  # a NaN, or an infinite maximum, leaves a NaN
    return shifted, valid

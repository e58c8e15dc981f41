"""Steps of x = clip(xM + shift, low, high) for a symmetric M, and their gradients.

Vectors come as (groups, rows, n), and a group shares one M, so a step is one call of BLAS.
"""

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.jit import compiled


@compiled
def descend(
    x: Floats, M: Floats, shift: Floats, low: Floats, high: Floats, iterates: Floats, steps: int
) -> None:
    """In place. `iterates` gets each step's values before the clip, as far as it has room."""
    for g in range(len(x)):
        own, added, least, most = x[g].ravel(), shift[g].ravel(), low[g].ravel(), high[g].ravel()
        for t in range(steps):
            free = np.dot(x[g], M[g], iterates[g, t % iterates.shape[1]]).ravel()
            for j in range(len(own)):
                free[j] = value = free[j] + added[j]
                own[j] = least[j] if value < least[j] else most[j] if value > most[j] else value


@compiled
def retrace(
    dx: Floats,
    M: Floats,
    low: Floats,
    high: Floats,
    iterates: Floats,
    adjoints: Floats,
    sums: Floats,
) -> None:
    """Backpropagate dx to the start. `sums` accumulate the gradients in shift, low and high.

    `adjoints` gets that in each step's values, as far as it has room.
    """
    for g in range(len(dx)):
        own, least, most = dx[g].ravel(), low[g].ravel(), high[g].ravel()
        d_shift, d_low, d_high = sums[0, g].ravel(), sums[1, g].ravel(), sums[2, g].ravel()
        for t in range(iterates.shape[1] - 1, -1, -1):
            passed = adjoints[g, t % adjoints.shape[1]]
            free, d_free = iterates[g, t].ravel(), passed.ravel()
            for j in range(len(own)):
                is_low, is_high, slope = free[j] < least[j], free[j] > most[j], own[j]
                d_free[j] = 0 if is_low | is_high else slope
                d_shift[j] += d_free[j]
                d_low[j] += slope if is_low else 0
                d_high[j] += slope if is_high else 0
            np.dot(passed, M[g], dx[g])

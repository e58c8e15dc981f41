"""The data of the knapsack kernels, for instances that lie end to end."""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled
from argrad.solvers.knapsack.integers import integer_models


@compiled
def rows_of(weights: Floats, capacity: Floats, offsets: Integers, capacity_first: bool) -> Floats:
    """From (items, resources) and (instances, resources): each one's weights by resource."""
    resources = weights.shape[1]
    rows, at = np.empty(resources * (offsets[-1] + len(capacity))), 0
    for i in range(len(capacity)):
        size = offsets[i + 1] - offsets[i]
        for r in range(resources):
            rows[at + r + (0 if capacity_first else resources * size)] = capacity[i, r]
            start = at + r * size + (resources if capacity_first else 0)
            for j in range(size):
                rows[start + j] = weights[offsets[i] + j, r]
        at += resources * (size + 1)
    return rows


@compiled
def models_of(rows: Floats, offsets: Integers, resources: int) -> Integers:
    """`integer_models` for each instance of `rows_of`, which it overwrites."""
    models = rows.view(np.int64)
    for i in range(len(offsets) - 1):
        start, stop = resources * (offsets[i] + i), resources * (offsets[i + 1] + i + 1)
        model = integer_models(rows[start:stop].reshape(1, stop - start), resources)
        for j in range(stop - start):
            models[start + j] = model[0, j]
    return models

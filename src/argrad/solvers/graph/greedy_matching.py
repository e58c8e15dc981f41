"""Match the cheapest free pair, again and again, by a chain of nearest neighbours.

Two that are each other's cheapest will be matched whatever happens before, so this takes O(n m)
and no sort. Ties go to the first row, and then the first column. `table` is [[rows, columns]].
"""

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import step


@step
def _cheapest(costs: Floats, first: int, stride: int, is_taken: Integers) -> int:
    best, least = -1, np.inf
    for k in range(len(is_taken)):
        cost = costs[first + k * stride]
        if cost < least and not is_taken[k]:
            best, least = k, cost
    return best


def greedy_matching(
    costs: Floats, _: Floats, table: Integers, matching: Floats, _reals: Floats, integers: Integers
) -> int:
    """Scratch: 2 (rows + columns) integers."""
    n, m = int(table[0, 0]), int(table[0, 1])
    row_taken, column_taken, chain = integers[:n], integers[n : n + m], integers[n + m :]
    for k in range(n + m):
        integers[k] = 0
    matched = 0
    for start in range(n):
        chain[0], length = start, 0 if row_taken[start] else 1  # rows and columns in turn
        while length:
            last, is_row = chain[length - 1], length % 2 == 1
            if is_row:
                nearest = _cheapest(costs, last * m, 1, column_taken)
            else:
                nearest = _cheapest(costs, last, m, row_taken)
            if nearest < 0:
                length -= 1
            elif length > 1 and nearest == chain[length - 2]:
                i, j = (last, nearest) if is_row else (nearest, last)
                row_taken[i], column_taken[j], matching[i * m + j] = 1, 1, 1.0
                matched, length = matched + 1, length - 2
            else:
                chain[length], length = nearest, length + 1
    return Status.OPTIMAL.value if matched == min(n, m) else Status.INFEASIBLE.value

"""Linear assignment by shortest augmenting paths (Jonker and Volgenant 1987; Crouse 2016).

u and v are the row and column potentials. Each scan of the columns is free of branches, so it
compiles to vector instructions. `table` is [[rows, columns]].
"""

import numpy as np

from argrad._native import is_past, step
from argrad.solvers.answers import STALLED, Floats, Integers, Status

_INFINITY_BITS, _MAGNITUDE = 0x7FF0000000000000, 0x7FFFFFFFFFFFFFFF
_LONG = 1 << 16  # entries; a smaller matrix is solved within milliseconds


@step
def _least_reduced(row_costs: Floats, v: Floats, spare: Floats, spare_bits: Integers) -> float:
    """The least of row_costs - v. Negative floats too sort as their bits do, once those flip."""
    for j in range(len(v)):
        spare[j] = row_costs[j] - v[j]
    least = _INFINITY_BITS
    for j in range(len(v)):
        least = min(least, spare_bits[j] ^ (spare_bits[j] >> 63 & _MAGNITUDE))
    spare_bits[0] = least ^ (least >> 63 & _MAGNITUDE)
    return float(spare[0])


@step
def _relax(
    row_costs: Floats, offset: float, v: Floats, distance: Floats, came_from: Integers, row: int
) -> None:
    for j in range(len(v)):
        length = abs(offset + row_costs[j] - v[j])  # negative by rounding only
        shorter = length < distance[j]
        distance[j] = length if shorter else distance[j]
        came_from[j] = row if shorter else came_from[j]


@step
def _nearest(distance_bits: Integers, owner: Integers) -> int:
    """The nearest column, a free one if tied; -1 if none is in reach.

    Floats from 0 up sort as their bits do, and a minimum of integers vectorises.
    """
    n = len(owner)
    least = _INFINITY_BITS
    for j in range(n):
        least = min(least, distance_bits[j])
    if least == _INFINITY_BITS:
        return -1
    first = 2 * n
    for j in range(n):
        place = j + n if owner[j] >= 0 else j
        first = min(first, place if distance_bits[j] == least else 2 * n)
    return first - n if first >= n else first


@step
def _assign(costs: Floats, rows: int, n: int, reals: Floats, integers: Integers) -> int:
    """For rows <= n columns. Leaves the row of each column in integers[:n]."""
    u, v, open_v = reals[:n], reals[n : 2 * n], reals[2 * n : 3 * n]
    distance, settled_at = reals[3 * n : 4 * n], reals[4 * n : 5 * n]
    owner, column_of = integers[:n], integers[n : 2 * n]
    came_from, settled = integers[2 * n : 3 * n], integers[3 * n : 4 * n]
    distance_bits = distance.view(np.int64)
    for j in range(n):
        v[j], open_v[j], owner[j] = 0.0, 0.0, -1
    for start in range(rows):
        if rows * n > _LONG and is_past(integers[-1]):
            return STALLED
        least = _least_reduced(costs[start * n :], v, distance, distance_bits)
        for j in range(n):
            distance[j] = np.inf
        if least == np.inf:
            return Status.INFEASIBLE.value
        u[start] = least
        row, reach, count = start, 0.0, 0
        while row >= 0:
            _relax(costs[row * n : row * n + n], reach - u[row], open_v, distance, came_from, row)
            column = _nearest(distance_bits, owner)
            if column < 0:
                return Status.INFEASIBLE.value
            reach = distance[column]
            settled[count], settled_at[count] = column, reach
            distance[column], open_v[column] = np.inf, -np.inf  # out of every later scan
            row, count = owner[column], count + 1
        u[start] += reach
        for s in range(count):
            j = settled[s]
            v[j] -= reach - settled_at[s]
            open_v[j] = v[j]
            if owner[j] >= 0:
                u[owner[j]] += reach - settled_at[s]
        while row != start:
            row = came_from[column]
            owner[column] = row
            column_of[row], column = column, column_of[row]
    return Status.OPTIMAL.value


def assignment(
    costs: Floats, _: Floats, table: Integers, matching: Floats, reals: Floats, integers: Integers
) -> int:
    """Scratch, for a longer side n: 5 n reals (and the matrix, if it is tall), 4 n integers."""
    rows, columns = np.int64(table[0, 0]), np.int64(table[0, 1])
    tall = rows > columns
    if tall:
        transposed = reals[5 * rows :]
        for j in range(columns):
            line = transposed[j * rows :]
            for i in range(rows):
                line[i] = costs[np.uint64(i * columns + j)]
        costs = transposed
    n = max(rows, columns)
    status = _assign(costs, min(rows, columns), n, reals, integers)  # type: ignore[arg-type]
    if status != Status.OPTIMAL.value:
        return status
    for j in range(n):
        if integers[j] >= 0:
            matching[j * columns + integers[j] if tall else integers[j] * columns + j] = 1.0
    return Status.OPTIMAL.value

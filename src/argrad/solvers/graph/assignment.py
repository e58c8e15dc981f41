"""Linear assignment by shortest augmenting paths (Jonker and Volgenant 1987; Crouse 2016).

u and v are the row and column potentials. Each scan of the columns is free of branches, and
takes whole SIMD vectors. `table` is [[rows, columns]].
"""

import numpy as np
from numba import carray

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.compiler.bounds_checks import CHECKS_BOUNDS
from argrad._runtime.jit import is_past, pointer, step
from argrad._runtime.memory import Reals
from argrad._runtime.simd import BLOCK, broadcast, if_below, least, load, minimum, store
from argrad.solvers.magnitudes import condition

_LONG = 1 << 16  # entries; a smaller matrix is solved within milliseconds


@step
def _relax(
    costs: Reals,
    at: int,
    offset: float,
    v: Reals,
    distance: Reals,
    came_from: Reals,
    row: float,
    width: int,
) -> float:
    """Returns the minimum distance. Past the row's end v is -inf, so that no length is shorter."""
    nearest = broadcast(np.inf)
    for j in range(0, width, BLOCK):
        length, known = (load(costs, at + j) + offset) - load(v, j), load(distance, j)
        before = load(came_from, j)
        store(came_from, j, before + if_below(length, known, row - before))
        known = minimum(length, known)
        store(distance, j, known)
        nearest = minimum(known, nearest)
    return float(least(nearest))


@step
def _nearest(distance: Reals, reach: float, priority: Reals, width: int) -> int:
    """The lowest priority among the columns at that distance."""
    first = broadcast(np.inf)
    for j in range(0, width, BLOCK):
        first = minimum(load(priority, j) + if_below(reach, load(distance, j), np.inf), first)
    return int(least(first))


@step
def _assign(costs: Floats, rows: int, n: int, reals: Floats, integers: Integers) -> int:
    """For rows <= n columns. Leaves the row of each column in integers[:n]."""
    width = (n + BLOCK - 1) // BLOCK * BLOCK
    matrix, open_v = Reals(costs.ctypes.data), Reals(reals.ctypes.data)
    distance, came_from = Reals(reals[width:].ctypes.data), Reals(reals[2 * width :].ctypes.data)
    priority = Reals(reals[3 * width :].ctypes.data)  # in a tie: the column, plus n if it is taken
    u, v, settled_at = reals[4 * width :], reals[4 * width + n :], reals[4 * width + 2 * n :]
    owner, column_of, settled = integers[:n], integers[n : 2 * n], integers[2 * n : 3 * n]
    for j in range(width):
        open_v[j], priority[j], came_from[j] = 0.0 if j < n else -np.inf, j, 0.0
    for j in range(n):
        v[j], owner[j] = 0.0, -1
    for start in range(rows):
        if rows * n > _LONG and is_past(integers[-1]):
            return STALLED
        for j in range(0, width, BLOCK):
            store(distance, j, broadcast(np.inf))
        row, offset, count, u[start] = start, 0.0, 0, 0.0
        while True:
            reach = _relax(matrix, row * n, offset, open_v, distance, came_from, float(row), width)
            if reach == np.inf:
                return Status.INFEASIBLE.value
            column = _nearest(distance, reach, priority, width)
            if column < n:
                break
            if not count:  # measured from here, the size of the first row's costs takes no digits
                for j in range(0, width, BLOCK):
                    store(distance, j, load(distance, j) - reach)
                u[start], reach = reach, 0.0
            column -= n
            settled[count], settled_at[count] = column, reach
            distance[column], open_v[column] = np.inf, -np.inf  # out of every later scan
            row, count = owner[column], count + 1
            offset = reach - u[row]
        u[start] += reach
        priority[column], row = column + n, -1
        for s in range(count):
            j = settled[s]
            v[j] -= reach - settled_at[s]
            open_v[j] = v[j]
            u[owner[j]] += reach - settled_at[s]
        while row != start:
            row = int(came_from[column])
            owner[column] = row
            column_of[row], column = column, column_of[row]
    return Status.OPTIMAL.value


def assignment(
    costs: Floats, _: Floats, table: Integers, matching: Floats, reals: Floats, integers: Integers
) -> int:
    """Scratch, for a longer side n: 7 n + 40 reals (and the matrix, if tall), 3 n integers."""
    rows, columns = np.int64(table[0, 0]), np.int64(table[0, 1])
    condition(costs)
    tall = rows > columns
    if tall:
        transposed = reals[7 * rows + 32 :]
        for j in range(columns):
            line = transposed[j * rows :]
            for i in range(rows):
                line[i] = costs[np.uint64(i * columns + j)]
        costs = transposed
    elif CHECKS_BOUNDS:  # a scan reads on into the solution and the scratch, which follow the costs
        costs = carray(pointer(costs.ctypes.data), len(costs) + BLOCK - 1, np.float64)
    n = max(rows, columns)
    status = _assign(costs, min(rows, columns), n, reals, integers)  # type: ignore[arg-type]
    if status != Status.OPTIMAL.value:
        return status
    for j in range(n):
        if integers[j] >= 0:
            matching[j * columns + integers[j] if tall else integers[j] * columns + j] = 1.0
    return Status.OPTIMAL.value

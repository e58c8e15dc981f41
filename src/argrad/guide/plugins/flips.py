"""Local search over binary variables, with weights on the rows that stay violated.

The row weighting of Gao, Yao, Weise and Li (2015) for set cover, for any rows A x <= b: flip until
x costs less than the best known, then repair a violated row, and so on in turn.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats
from argrad._runtime.jit import compiled, step

_SLACK = 1e-9  # of a row whose largest entry is 1


def flip_search(
    matrix: Any, sides: Floats, costs: Floats, start: Any, below: float, work: float
) -> Floats | None:
    """The best x found with matrix x <= sides and costs'x < below, in about `work` operations."""
    matrix, scale = sparse.csr_array(matrix), np.abs(costs).sum() or 1.0
    binding = matrix.maximum(0).sum(axis=1) > sides + _SLACK
    if (matrix.minimum(0).sum(axis=1) > sides + _SLACK).any():
        return None
    matrix, sides = matrix[binding], sides[binding]
    largest = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1])
    matrix.data /= largest.repeat(np.diff(matrix.indptr))
    rows, columns = (
        (x.indptr.astype(np.uint32), x.indices.astype(np.uint32), x.data)
        for x in (matrix, matrix.tocsc())
    )
    x = start.astype(np.float64)
    excess = matrix @ x - sides / largest
    best = _search(rows, columns, excess, costs / scale, 1 - 2 * x, below / scale, float(work))
    return (1 - best) / 2 if len(best) else None


@cache
def warm_up() -> None:
    """Compile or load the kernel now, and not on a solve's clock."""
    flip_search(np.ones((1, 2)), np.ones(1), np.ones(2), np.ones(2), 0.0, 0.0)


@compiled
def _search(
    rows: Any, columns: Any, excess: Any, costs: Any, way: Any, below: float, work: float
) -> Any:
    """A flip adds way[j] to x[j], and harm[j] to the weighted sum of the rows' violations."""
    harm, weights, best = np.zeros(len(way)), np.ones(len(excess)), way[:0].copy()
    free_at, per_cost = np.zeros(len(way), np.int64), 1 / (np.abs(costs) + 1e-3 / len(way))
    violated, count = np.empty(2 * len(excess), np.int64), 0
    for i in range(len(excess)):
        _charge(rows, i, excess[i], 1.0, way, harm)
        if excess[i] > _SLACK:
            violated[count], count = i, count + 1
    cost, turn, state = (costs * (1 - way)).sum() / 2, 0, 1
    while work > 0:
        turn, state = turn + 1, state * 48271 % 2147483647
        if count == 0 and cost < below:
            best, below = way.copy(), cost - 1e-12
        if cost >= below:
            j, work = _cheapen(costs, per_cost, way, harm, free_at, turn), work - len(way)
        else:
            for i in violated[:count]:
                weights[i] += 1
                work -= _charge(rows, i, excess[i], 1.0, way, harm)
            j = _repair(rows, violated[state % count], per_cost, way, harm, free_at, turn)
        if j < 0:
            break
        own, move, known = harm[j], way[j], count
        for place in range(columns[0][j], columns[0][j + 1]):
            i = columns[1][place]
            old = excess[i]
            excess[i] += move * columns[2][place]
            if max(old, excess[i]) > -1:
                work -= _recharge(rows, i, old, excess[i], weights[i], way, harm)
            if old <= _SLACK < excess[i]:
                violated[known], known = i, known + 1
        count = 0
        for i in violated[:known]:
            if excess[i] > _SLACK:
                violated[count], count = i, count + 1
        cost, work = cost + move * costs[j], work - 20
        harm[j], way[j], free_at[j] = -own, -move, turn + 2 + state // 7 % 4
    return best


@step
def _charge(rows: Any, i: int, excess: float, weight: float, way: Any, harm: Any) -> int:
    """Add row i's part to `harm`, and return the work."""
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        harm[j] += weight * (max(excess + way[j] * rows[2][place], 0) - max(excess, 0))
    return int(rows[0][i + 1] - rows[0][i])


@step
def _recharge(rows: Any, i: int, old: float, new: float, weight: float, way: Any, harm: Any) -> int:
    shift = max(old, 0) - max(new, 0)
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        change = way[j] * rows[2][place]
        harm[j] += weight * (max(new + change, 0) - max(old + change, 0) + shift)
    return int(rows[0][i + 1] - rows[0][i])


@step
def _cheapen(costs: Any, per_cost: Any, way: Any, harm: Any, free_at: Any, turn: int) -> int:
    """Of the flips that save, the least harmful for its saving; a recent one as a last resort."""
    chosen, least = -1, np.inf
    for j in range(len(way)):
        if costs[j] * way[j] < 0:
            score = _score(harm[j] * per_cost[j], free_at[j], turn)
            if score < least:
                chosen, least = j, score
    return chosen


@step
def _repair(rows: Any, i: int, per_cost: Any, way: Any, harm: Any, free_at: Any, turn: int) -> int:
    chosen, least = -1, np.inf
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        if way[j] * rows[2][place] < 0:
            score = _score(harm[j] * per_cost[j], free_at[j], turn)
            if score < least:
                chosen, least = np.int64(j), score  # type: ignore[assignment]
    return chosen


@step
def _score(ratio: float, free_at: int, turn: int) -> float:
    """Ties go to the variable that has rested longest."""
    return 1e15 + free_at if free_at > turn else ratio + 1e-7 * free_at

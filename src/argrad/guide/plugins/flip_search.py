"""Local search over binary variables, with weights on the rows that stay violated.

The row weighting of Gao, Yao, Weise and Li (2015) for set cover, for any rows A x <= b: flip until
x costs less than the best known, then repair a violated row, and so on in turn.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step

_Compressed = tuple[Integers, Integers, Floats]  # indptr, indices, data
_SLACK = 1e-9  # of a row whose largest entry is 1


def flip_search(
    matrix: sparse.sparray,
    rhs: Floats,
    costs: Floats,
    start: Floats | NDArray[np.bool_],
    cutoff: float,
    work: float,
) -> Floats | None:
    """The best x found with matrix x <= rhs and costs'x < cutoff, in about `work` operations."""
    matrix, scale = sparse.csr_array(matrix), np.abs(costs).sum() or 1.0
    binding = matrix.maximum(0).sum(axis=1) > rhs + _SLACK
    if (matrix.minimum(0).sum(axis=1) > rhs + _SLACK).any():
        return None
    matrix, rhs = matrix[binding], rhs[binding]
    largest = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1])
    matrix.data /= largest.repeat(np.diff(matrix.indptr))
    rows, columns = (
        (x.indptr.astype(np.uint32), x.indices.astype(np.uint32), x.data)
        for x in (matrix, matrix.tocsc())
    )
    x = start.astype(np.float64)
    excess = matrix @ x - rhs / largest
    best = _search(rows, columns, excess, costs / scale, 1 - 2 * x, cutoff / scale, float(work))
    return (1 - best) / 2 if len(best) else None


@cache
def warm_up() -> None:
    """Compile or load the kernel now, and not on a solve's clock."""
    flip_search(np.ones((1, 2)), np.ones(1), np.ones(2), np.ones(2), 0.0, 0.0)


@compiled
def _search(
    rows: _Compressed,
    columns: _Compressed,
    excess: Floats,
    costs: Floats,
    sign: Floats,
    cutoff: float,
    work: float,
) -> Floats:
    """A flip adds sign[j] to x[j], and penalty[j] to the weighted sum of the rows' violations."""
    penalty, weights, best = np.zeros(len(sign)), np.ones(len(excess)), sign[:0].copy()
    tabu_until, per_cost = np.zeros(len(sign), np.int64), 1 / (np.abs(costs) + 1e-3 / len(sign))
    violated, count = np.empty(2 * len(excess), np.int64), 0
    for i in range(len(excess)):
        _charge(rows, i, excess[i], sign, penalty)
        if excess[i] > _SLACK:
            violated[count], count = i, count + 1
    cost, iteration, state = (costs * (1 - sign)).sum() / 2, 0, 1
    while work > 0:
        iteration, state = iteration + 1, state * 48271 % 2147483647
        if count == 0 and cost < cutoff:
            best, cutoff = sign.copy(), cost - 1e-12
        if cost >= cutoff:
            j, work = (
                _cheapen(costs, per_cost, sign, penalty, tabu_until, iteration),
                work - len(sign),
            )
        else:
            for i in violated[:count]:
                weights[i] += 1
                work -= _charge(rows, i, excess[i], sign, penalty)
            j = _repair(
                rows, violated[state % count], per_cost, sign, penalty, tabu_until, iteration
            )
        if j < 0:
            break
        own, move, known = penalty[j], sign[j], count
        for place in range(columns[0][j], columns[0][j + 1]):
            i = columns[1][place]
            old = excess[i]
            excess[i] += move * columns[2][place]
            if max(old, excess[i]) > -1:
                work -= _recharge(rows, i, old, excess[i], weights[i], sign, penalty)
            if old <= _SLACK < excess[i]:
                violated[known], known = i, known + 1
        count = 0
        for i in violated[:known]:
            if excess[i] > _SLACK:
                violated[count], count = i, count + 1
        cost, work = cost + move * costs[j], work - 20
        penalty[j], sign[j], tabu_until[j] = -own, -move, iteration + 2 + state // 7 % 4
    return best


@step
def _charge(rows: _Compressed, i: int, excess: float, sign: Floats, penalty: Floats) -> int:
    """Add one unit of row i's weight to `penalty`, and return the work."""
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        penalty[j] += max(excess + sign[j] * rows[2][place], 0) - max(excess, 0)
    return int(rows[0][i + 1] - rows[0][i])


@step
def _recharge(
    rows: _Compressed, i: int, old: float, new: float, weight: float, sign: Floats, penalty: Floats
) -> int:
    shift = max(old, 0) - max(new, 0)
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        change = sign[j] * rows[2][place]
        penalty[j] += weight * (max(new + change, 0) - max(old + change, 0) + shift)
    return int(rows[0][i + 1] - rows[0][i])


@step
def _cheapen(
    costs: Floats,
    per_cost: Floats,
    sign: Floats,
    penalty: Floats,
    tabu_until: Integers,
    iteration: int,
) -> int:
    """The flip with the least penalty per cost saved; a tabu one as a last resort."""
    chosen, least = -1, np.inf
    for j in range(len(sign)):
        if costs[j] * sign[j] < 0:
            score = _score(penalty[j] * per_cost[j], tabu_until[j], iteration)
            if score < least:
                chosen, least = j, score
    return chosen


@step
def _repair(
    rows: _Compressed,
    i: int,
    per_cost: Floats,
    sign: Floats,
    penalty: Floats,
    tabu_until: Integers,
    iteration: int,
) -> int:
    chosen, least = -1, np.inf
    for place in range(rows[0][i], rows[0][i + 1]):
        j = rows[1][place]
        if sign[j] * rows[2][place] < 0:
            score = _score(penalty[j] * per_cost[j], tabu_until[j], iteration)
            if score < least:
                chosen, least = np.int64(j), score  # type: ignore[assignment]
    return chosen


@step
def _score(ratio: float, tabu_until: int, iteration: int) -> float:
    """Ties go to the variable that was flipped longest ago."""
    return 1e15 + tabu_until if tabu_until > iteration else ratio + 1e-7 * tabu_until

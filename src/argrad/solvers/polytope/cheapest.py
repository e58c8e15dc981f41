"""Picks the cheapest of known solutions. An unused infinite cost counts for nothing."""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, reordering, step

_ROWS_AT_ONCE = 64


@compiled
def cheapest(costs: Floats, tags: Integers, solutions: Floats, pool_tags: Integers) -> Integers:
    """For each row, the first best solution that has its tag and a finite cost, or -1.

    Solutions are mostly zeros, which are skipped. BLAS would also wake its threads, and they
    fight a framework's for milliseconds.
    """
    places, used = np.full(len(costs), -1), np.empty(costs.shape[1], np.int64)
    for start in range(0, len(costs), _ROWS_AT_ONCE):
        block, own_tags = costs[start : start + _ROWS_AT_ONCE], tags[start:]
        columns, scores, least = block.T.copy(), np.empty(len(block)), np.full(len(block), np.inf)
        for row in range(len(block)):
            is_valid = True
            for j in range(block.shape[1]):
                is_valid &= block[row, j] > -np.inf
            least[row] = np.inf if is_valid else -np.inf
        for place in range(len(solutions)):
            _score(columns, solutions[place], used, scores)
            for row in range(len(block)):
                if -np.inf < scores[row] < least[row] and pool_tags[place] == own_tags[row]:
                    places[start + row], least[row] = place, scores[row]
    return places


@step
def _score(columns: Floats, w: Floats, used: Integers, scores: Floats) -> None:
    count = 0
    for j in range(len(w)):
        used[count] = j
        count += w[j] != 0
    scores[:] = 0.0
    for i in range(0, count - 3, 4):
        j, k, m, n = used[i], used[i + 1], used[i + 2], used[i + 3]
        a, b, c, d = w[j], w[k], w[m], w[n]
        s, t, u, v = columns[j], columns[k], columns[m], columns[n]
        for row in range(len(scores)):
            scores[row] += (a * s[row] + b * t[row]) + (c * u[row] + d * v[row])
    for j in used[count - count % 4 : count]:
        for row in range(len(scores)):
            scores[row] += w[j] * columns[j, row]


@reordering
def _better(costs: Floats, incumbent: Floats, candidate: Floats) -> Floats:
    """The incumbent, unless the candidate costs less."""
    more = 0.0
    for j in range(len(costs)):
        gap = candidate[j] - incumbent[j]
        more += (costs[j] if gap != 0 else 0.0) * gap
    return candidate if more < 0 else incumbent


@compiled
def keep_incumbents(costs: Floats, incumbents: Floats, w: Floats, rows: Integers) -> None:
    """In these rows, put the incumbent in place of a w that is no better."""
    for row in rows:
        best = _better(costs[row], incumbents[row], w[row])
        for j in range(len(best)):
            w[row, j] = best[j]


@compiled
def to_change(
    moved: tuple[Floats, Integers],
    unmoved: tuple[Floats, Integers],
    before: Floats,
    w: Floats,
    solutions: Floats,
) -> None:
    """Make w the best for the moved costs less the best for the unmoved.

    Both are costs with their `cheapest` places, and both choose among that, `before` and w.
    """
    for row in range(len(w)):
        new = _best(moved[0][row], before[row], w[row], solutions, moved[1][row])
        old = _best(unmoved[0][row], before[row], w[row], solutions, unmoved[1][row])
        for j in range(len(new)):
            w[row, j] = new[j] - old[j] + 0.0 * w[row, j]  # a row that failed stays NaN


@compiled
def _best(costs: Floats, first: Floats, second: Floats, solutions: Floats, place: int) -> Floats:
    best = _better(costs, first, second)
    return best if place < 0 else _better(costs, best, solutions[place])

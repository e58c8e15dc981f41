"""Which variable to branch on.

A rule is a plain function of the address of a node's `LP`, which is solved and located, and which
it must leave so. It may try what it likes on a `clone`. It picks one of the job's `fractional`
rows, and returns 2 * row, plus 1 to search the upper branch first. What it needs besides
the LP can be put at the model's `rule_data`.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad.solvers.milp.simplex import CUT_OFF, INFEASIBLE, dual
from argrad.solvers.milp.state import LP, above, clone
from argrad.solvers.milp.tableau import set_bounds

_MIN_GAIN = 1e-6
_STRONG_PIVOTS = 8
_SMALL_TREE = 200  # nodes, within which strong branching costs more than it saves


@step
def descend(lp: LP, choice: int) -> None:
    """Take one branch, as a rule names it."""
    r, up = choice >> 1, choice & 1
    j, below = lp.basic[r], np.floor(lp.value[r])
    lp.branch, lp.distance, lp.before = 2 * j + up, abs(below + up - lp.value[r]), lp.objective
    set_bounds(lp, j, r, below + 1 if up else lp.lower[j], lp.upper[j] if up else below)
    lp.depth += 1


@step
def update_pseudocost(lp: LP, status: int) -> float:
    """Note what the last branching gained, as a pseudocost, and return that gain."""
    job = lp.job
    gain = (job.cutoff if status in (INFEASIBLE, CUT_OFF) else lp.objective) - lp.before
    if lp.branch >= 0 and abs(gain) < np.inf:
        job.gains[lp.branch] += max(gain, 0.0) / max(lp.distance, 0.01)
        job.trials[lp.branch] += 1
    lp.branch = -1
    return gain


@step
def _penalties(lp: LP, r: int) -> tuple[float, float]:
    """The cost of one pivot for each unit that row r goes down, and up (Driebeek 1966)."""
    row, d, at, low, high = lp.T + r * lp.stride, lp.d, lp.at, lp.low, lp.high
    down = up = 0.0
    for k in range(lp.cols):
        rate = row[k] * (1.0 * (at[k] < high[k]) - 1.0 * (at[k] > low[k])) / (abs(d[k]) + 1e-9)
        down, up = max(down, -rate), max(up, rate)
    lp.job.work += lp.cols
    return 1 / (down + 1e-12), 1 / (up + 1e-12)


@step
def _strong_branch(lp: LP, choice: int) -> float:
    """The gain of a branch after a few pivots."""
    if not clone(lp.job, lp, above(lp)):
        return 0.0
    child = LP(above(lp))
    descend(child, choice)
    return update_pseudocost(child, dual(child, lp.job.cutoff, int(_STRONG_PIVOTS)))


def pseudocosts(address: int) -> int:
    """The largest product of gains, by pseudocost or penalty (Achterberg et al. 2005)."""
    lp = LP(address)
    job, best, highest = lp.job, 0, -1.0
    room = min(job.cutoff - lp.objective, 1e6)
    for e in range(job.choices):
        r = job.fractional[e]
        j, fraction = lp.basic[r], lp.value[r] - np.floor(lp.value[r])
        down, up = _penalties(lp, r)
        down = fraction * max(down, job.gains[2 * j] / max(job.trials[2 * j], 1.0))
        up = (1 - fraction) * max(up, job.gains[2 * j + 1] / max(job.trials[2 * j + 1], 1.0))
        if job.choices > 1 and job.nodes > _SMALL_TREE:
            if not job.trials[2 * j]:
                down = _strong_branch(lp, 2 * r)
            if not job.trials[2 * j + 1]:
                up = _strong_branch(lp, 2 * r + 1)
        least = _MIN_GAIN * (1 + fraction * (1 - fraction))
        score = max(min(down, room), least) * max(min(up, room), least)
        if score > highest:
            best, highest = 2 * r + (up <= down), score
    return best

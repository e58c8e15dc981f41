"""Checks that rest on the model's rows, and so hold whatever errors the tableau has gathered.

Any multipliers y give an identity g'x = y'(A x) + (g - A'y)'x, and the bounds of the rows and the
variables then bound g'x (Neumaier and Shcherbina 2004). The tableau only suggests y.
"""

import numpy as np

from argrad._native import step
from argrad.solvers.linear.state import FEASIBLE, LP, Job, activity, add_to, find_row
from argrad.solvers.memory import Reals, clear, copy

_ROUNDING = 2.0**-52
_NEGLIGIBLE = 1e-12  # a reduced cost this small, beside the multipliers, is taken to be rounding
_ROW_TOLERANCE = 1e-9  # relative to the size of a row's terms, as for HiGHS


@step
def _shortfall(lp: LP, row: Reals, sign: float) -> float:
    """How far below its value at the located x can g'x go? g is in the job's `reduced`.

    `sign * row` is what the tableau makes of g. Leaves g - A'y in `reduced`, and y in `duals`.
    """
    job, total, largest = lp.job, 0.0, 1.0
    x, reduced, lower, upper = job.x, job.reduced, lp.lower, lp.upper
    for k in range(lp.cols):
        if lp.nonbasic[k] >= job.n:
            y = sign * row[k]
            bound = lp.low[k] if y > 0 else lp.high[k]
            job.duals[k] = 0.0
            if y != 0 and (bound == lp.at[k] or abs(y) > _NEGLIGIBLE) and abs(bound) < np.inf:
                rows, i = find_row(job, lp.nonbasic[k])
                add_to(reduced, -y, rows, i)
                total += y * (activity(rows, i, x) - bound) + _ROUNDING * abs(y) * (1 + abs(bound))
                job.duals[k], largest = y, max(largest, abs(y))
                job.work += 2 * (rows.start[i + 1] - rows.start[i])
    for j in range(job.n):
        distance = x[j] - lower[j] if reduced[j] > 0 else upper[j] - x[j]
        if abs(reduced[j]) <= _NEGLIGIBLE * largest:
            distance = min(distance, 1 + abs(x[j]))
        total += abs(reduced[j]) * distance
    job.work += 2 * job.n
    return total


@step
def duality_gap(lp: LP) -> float:
    """No point of the located LP costs less than its x by more than this."""
    copy(lp.job.reduced, lp.job.costs, lp.job.n)
    return _shortfall(lp, lp.d, np.float64(1.0))


@step
def proves_infeasible(lp: LP, r: int) -> bool:
    """Whether row r of the located LP cannot come within its bounds (Farkas)."""
    job, variable = lp.job, lp.basic[r]
    sign, bound = (1.0, lp.most[r]) if lp.value[r] > lp.most[r] else (-1.0, lp.least[r])
    clear(job.reduced, job.n)
    if variable < job.n:
        job.reduced[variable], value = sign, job.x[variable]
    else:
        rows, i = find_row(job, variable)
        add_to(job.reduced, sign, rows, i)
        value = activity(rows, i, job.x)
    excess = sign * (value - bound) - _shortfall(lp, lp.T + r * lp.stride, sign)
    return bool(excess > FEASIBLE / 2 * (1 + abs(bound)) + 1e-12 * np.sqrt(lp.weight[r]))


@step
def cost_beyond(job: Job, x: Reals, other: Reals) -> float:
    """c'(x - other), in which a huge cost that both pay hides nothing."""
    total, costs = 0.0, job.costs
    for j in range(job.n):
        total += costs[j] * (x[j] - other[j])
    return total


@step
def meets_rows(job: Job, x: Reals) -> bool:
    rows = job.rows
    for i in range(job.model.checked):
        value = size = 0.0
        for e in range(rows.start[i], rows.start[i + 1]):
            term = rows.entry[e] * x[rows.index[e]]
            value, size = value + term, size + abs(term)
        slack = _ROW_TOLERANCE * max(size, 1.0)
        if not rows.lower[i] - slack <= value <= rows.upper[i] + slack:
            return False
    job.work += rows.start[job.model.checked]
    return True

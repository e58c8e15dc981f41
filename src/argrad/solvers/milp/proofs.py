"""Checks that rest on the model's rows, and so hold whatever errors the tableau has gathered.

Any multipliers y give an identity g'x = y'(A x) + (g - A'y)'x, and the bounds of the rows and the
variables then bound g'x (Neumaier and Shcherbina 2004). The tableau only suggests y. Each sum
carries a running bound on its rounding error (Higham 2002, section 3.3), which counts against it.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, clear, copy
from argrad.solvers.milp.program import row_tolerance, variable_tolerance
from argrad.solvers.milp.state import EPSILON, LP, Job, Rows, find_row

NEGLIGIBLE = 1e-11  # what is left of a sum, beside the size of its terms, that may be only rounding
_NOISE = 1e-13  # a multiplier this small, beside the largest, is left out
_ROW_SLACK = 1e-11  # a row of decimals may be violated by this much, and prove nothing
_FAR_INTEGER, _FAR = 2.0**32, 2.0**10

_variable_tolerance, _row_tolerance = step(variable_tolerance), step(row_tolerance)


@step
def subtract_row(job: Job, vector: Reals, y: float, rows: Rows, i: int) -> tuple[float, float]:
    """Take y times a row from the vector, and add to the job's `errors`.

    Returns the row's activity at the located x, and a bound on the error of that.
    """
    x, errors, index, entry = job.x, job.errors, rows.index, rows.entry
    value = size = 0.0
    for e in range(rows.start[i], rows.start[i + 1]):
        j, a = index[e], entry[e]
        vector[j] = left = vector[j] - y * a
        errors[j] += abs(y * a) + abs(left)
        value += a * x[j]
        size += abs(a * x[j]) + abs(value)
    job.work += 2 * (rows.start[i + 1] - rows.start[i])
    return value, EPSILON * size


@step
def horizon(lp: LP, j: int) -> float:
    """How far from the located x a NEGLIGIBLE coefficient is followed.

    It is all the way for a bounded integer. With no bound, any error would undo every proof.
    """
    size, width = abs(lp.job.x[j]), lp.upper[j] - lp.lower[j]
    if not lp.job.model.integer[j]:
        return _FAR * (1 + size)
    return 2 * (width + size) if width < np.inf else _FAR_INTEGER + size


@step
def _shortfall(lp: LP, row: Reals, sign: float, slack: float, is_strict: bool) -> float:
    """How far below its value at the located x can g'x go? g is in the job's `reduced`.

    `sign * row` is what the tableau makes of g. Leaves g - A'y in `reduced`.
    """
    job, total, largest = lp.job, 0.0, 1.0
    x, reduced, errors, lower, upper = job.x, job.reduced, job.errors, lp.lower, lp.upper
    tight, count = job.support, 0
    for k in range(lp.cols):
        tight[count] = k
        count += lp.nonbasic[k] >= job.n
    for e in range(count):
        largest = max(largest, abs(row[tight[e]]))
    for e in range(count):
        k = tight[e]
        y = sign * row[k]
        bound = lp.low[k] if y > 0 else lp.high[k]
        if abs(y) > min(_NOISE * largest, 1e-9) and abs(bound) < np.inf:
            rows, i = find_row(job, lp.nonbasic[k])
            value, error = subtract_row(job, reduced, y, rows, i)
            error += slack * (1 + abs(bound)) * (rows.spacing[i] == 0)
            total += max(y * (value - bound), 0.0) + abs(y) * error
    drift = 0.0 if is_strict else min(10 * _NOISE * largest, 1e-9)  # of a tableau's multipliers
    for j in range(job.n):
        below, above = max(x[j] - lower[j], 0.0), max(upper[j] - x[j], 0.0)
        if abs(reduced[j]) <= NEGLIGIBLE * errors[j] + drift * (job.model.integer[j] == 0):
            far = horizon(lp, j) if is_strict else 1 + abs(x[j])
            below, above = min(below, far), min(above, far)
        error = EPSILON * errors[j]
        total += max((error + reduced[j]) * below, (error - reduced[j]) * above)
    job.work += 2 * job.n
    return total * (1 + 1e-9)  # for the rounding of this sum, which has no negative terms


@step
def duality_gap(lp: LP) -> float:
    """No point of the located LP costs less than its x by more than this."""
    job = lp.job
    copy(job.reduced, job.costs, job.n)
    clear(job.errors, job.n)
    return _shortfall(lp, lp.d, np.float64(1.0), np.float64(0.0), job.is_exact)


@step
def proves_infeasible(lp: LP, r: int) -> bool:
    """Whether row r of the located LP cannot come within its bounds (Farkas)."""
    job, variable = lp.job, lp.basic[r]
    sign, bound = (1.0, lp.row_high[r]) if lp.value[r] > lp.row_high[r] else (-1.0, lp.row_low[r])
    clear(job.reduced, job.n)
    clear(job.errors, job.n)
    if variable < job.n:
        job.reduced[variable], value, error = sign, job.x[variable], 0.0
        is_decimal = not job.model.integer[variable]
    else:
        rows, i = find_row(job, variable)
        value, error = subtract_row(job, job.reduced, -sign, rows, i)
        is_decimal = rows.spacing[i] == 0
    error += _ROW_SLACK * (1 + abs(bound)) * is_decimal
    shortfall = _shortfall(lp, lp.T + r * lp.stride, sign, np.float64(_ROW_SLACK), r >= 0)
    return sign * (value - bound) > (error + shortfall) * (1 + 1e-9)


@step
def cost_beyond(job: Job, x: Reals, other: Reals) -> float:
    """At least c'(x - other), in which a huge cost that both pay hides nothing."""
    total = size = 0.0
    for j in range(job.n):
        term = job.costs[j] * (x[j] - other[j])
        total += term
        size += 2 * abs(term) + abs(total) * (term != 0)
    return total + EPSILON * size


@step
def magnitude(job: Job, x: Reals) -> float:
    """Of the continuous variables, up to 1. An instance may be far smaller than its model."""
    largest = 0.0
    for j in range(job.n):
        largest = max(largest, abs(x[j]) * (job.model.integer[j] == 0))
    return min(largest, 1.0)


@step
def is_feasible(job: Job, x: Reals) -> bool:
    """As in `Program.contains`, for scaled variables."""
    rows, model, tolerances, share = job.rows, job.model, job.ratios, magnitude(job, x)
    for j in range(job.n):
        scale = model.scale[j]
        size, unit = abs(x[j]) * scale, share * model.units[j]
        tolerances[j] = _variable_tolerance(size, model.integer[j], unit) / scale
    for i in range(model.checked):
        value = terms = 0.0
        for e in range(rows.start[i], rows.start[i + 1]):
            j, a = rows.index[e], rows.entry[e]
            value, terms = value + a * x[j], terms + abs(a) * tolerances[j]
        excess = max(rows.lower[i] - value, value - rows.upper[i])
        if not excess <= _row_tolerance(terms, model.floor[i], model.exact_below[i]):
            return False
    job.work += rows.start[model.checked]
    return True

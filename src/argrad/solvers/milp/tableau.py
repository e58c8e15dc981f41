"""Changes to a tableau: pivots, bounds, and rows and columns that come and go.

A tableau holds only the rows that have mattered lately, and no column for a fixed variable.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, address_of, clear, copy
from argrad._runtime.products import add_multiple
from argrad._runtime.simd import BLOCK, list_large, load
from argrad.solvers.milp.state import ABSENT, FEASIBLE, LP, activity, find_row, new_lp

ZERO = 1e-12  # a smaller entry is rounding error
_PLACES = 2**20 - 1


@step
def argmax(sizes: Reals, count: int) -> int:
    """Of numbers from 0 up, which sort as their bits do. The index rides in the lowest bits."""
    bits, largest = Ints(address_of(sizes)), -1
    for i in range(count):
        largest = max(largest, bits[i] & ~_PLACES | i)
    return largest & _PLACES if largest >= 0 else -1


@step
def locate(lp: LP) -> None:
    """Set the job's `x` and `place` from the tableau."""
    n, x, place, basic, nonbasic = lp.job.n, lp.job.x, lp.job.place, lp.basic, lp.nonbasic
    copy(x, lp.lower, n)
    for j in range(n):
        place[j] = ABSENT
    for r in range(lp.rows):  # the activities of rows all land on the spare place n
        j = min(basic[r], n)
        x[j], place[j] = lp.value[r], r
    for k in range(lp.cols):
        j = min(nonbasic[k], n)
        x[j], place[j] = lp.at[k], ~k
    lp.job.work += n


@step
def _express(lp: LP, target: Reals, variable: int, factor: float) -> None:
    """Add a multiple of a located variable to a row over the columns."""
    place = lp.job.place[variable]
    if place >= 0:
        add_multiple(target, factor, lp.T + place * lp.stride, lp.stride)
        lp.job.work += lp.stride / BLOCK
    elif place != ABSENT:
        target[~place] += factor


@step
def price(lp: LP) -> None:
    """Set the reduced costs and the objective from the job's costs."""
    locate(lp)
    costs, x, objective = lp.job.costs, lp.job.x, 0.0
    clear(lp.d, lp.stride)
    for j in range(lp.job.n):
        if costs[j] != 0:
            _express(lp, lp.d, j, costs[j])
            objective += costs[j] * x[j]
    lp.objective, lp.shifted = objective, False


@step
def add_row(lp: LP, variable: int) -> bool:
    """Give a located LP a row, in which `variable` is basic. False if there is no room."""
    r = lp.rows
    if r == lp.job.model.max_rows or variable < 0:
        return False
    rows, i = find_row(lp.job, variable)
    row = lp.T + r * lp.stride
    clear(row, lp.stride)
    for e in range(rows.start[i], rows.start[i + 1]):
        _express(lp, row, rows.index[e], rows.entry[e])
    lp.basic[r], lp.value[r] = variable, activity(rows, i, lp.job.x)
    lp.row_low[r], lp.row_high[r] = rows.lower[i], rows.upper[i]
    lp.weight[r], lp.rows = 1 + add_multiple(row, 0.0, row, lp.stride), r + 1
    return True


@step
def move(lp: LP, k: int, to: float) -> None:
    """Set a nonbasic variable."""
    change, column, stride, value = to - lp.at[k], lp.T + k, lp.stride, lp.value
    if change != 0:
        lp.at[k] = to
        lp.objective += change * lp.d[k]
        for r in range(lp.rows):
            value[r] += change * column[r * stride]
        lp.job.work += lp.rows


@step
def set_bounds(lp: LP, j: int, place: int, lower: float, upper: float) -> None:
    """Tighten the bounds of the model's variable j."""
    lp.lower[j], lp.upper[j] = lower, upper
    if place >= 0:
        lp.row_low[place], lp.row_high[place] = lower, upper
    elif place != ABSENT:
        lp.low[~place], lp.high[~place] = lower, upper


@step
def find_support(lp: LP, r: int) -> int:
    """List the columns in which row r is not zero, in the job's `support`, and count them."""
    row, support, count = lp.T + r * lp.stride, lp.job.support, 0
    for k in range(0, lp.stride, BLOCK):
        count += list_large(support + count, k, load(row, k), ZERO)
    return count


@step
def pivot(lp: LP, r: int, q: int, to: float, count: int) -> None:
    """Column q enters, and row r's variable leaves at `to`. `count` is from `find_support`."""
    job, T, stride, weight, value = lp.job, lp.T, lp.stride, lp.weight, lp.value
    row, support, column, touched = T + r * stride, job.support, job.column, job.touched
    inverse = 1 / row[q]
    change, hits, norm = (to - value[r]) * inverse, 0, 0.0
    row[q] = 0.0
    for i in range(lp.rows):
        touched[hits], column[hits] = i, T[i * stride + q]
        hits += abs(column[hits]) > ZERO
    row[q] = -1.0
    for e in range(count):
        row[support[e]] *= -inverse
        norm += row[support[e]] ** 2
    sparse = count * 6 < stride
    for h in range(hits):
        i, factor = touched[h], column[h]
        other = T + i * stride
        value[i], other[q] = value[i] + factor * change, 0.0
        if sparse:
            product = 0.0
            for e in range(count):
                k = support[e]
                product += other[k] * row[k]
                other[k] += factor * row[k]
            weight[i] = max(weight[i] + factor * (2 * product + factor * (norm - 1)), 1.0)
        else:
            weight[i] = 1 + add_multiple(other, factor, row, stride)
    factor, lp.d[q] = lp.d[q], 0.0
    add_multiple(lp.d, factor, row, stride)
    lp.objective += factor * change
    value[r], weight[r], lp.at[q] = lp.at[q] + change, 1 + norm, to
    lp.basic[r], lp.nonbasic[q] = lp.nonbasic[q], lp.basic[r]
    lp.row_low[r], lp.low[q] = lp.low[q], lp.row_low[r]
    lp.row_high[r], lp.high[q] = lp.high[q], lp.row_high[r]
    job.work += hits * (4 + min(count, stride / BLOCK)) + 2 * (lp.rows + lp.cols) + 30
    job.pivots += 1


@step
def drop_slack_rows(lp: LP) -> None:
    """Those that do not bind."""
    for r in range(lp.rows - 1, -1, -1):
        slack = min(lp.value[r] - lp.row_low[r], lp.row_high[r] - lp.value[r])
        if lp.basic[r] >= lp.job.n and slack > 1e3 * FEASIBLE:
            lp.rows = last = lp.rows - 1
            copy(lp.T + r * lp.stride, lp.T + last * lp.stride, lp.stride)
            lp.basic[r], lp.value[r], lp.weight[r] = lp.basic[last], lp.value[last], lp.weight[last]
            lp.row_low[r], lp.row_high[r] = lp.row_low[last], lp.row_high[last]


@step
def drop_fixed_columns(lp: LP) -> None:
    """Narrow the tableau, if that is worth a pass over it. Rows keep theirs, for their duals."""
    job, kept, count = lp.job, lp.job.support, 0
    for k in range(lp.cols):
        kept[count] = k
        count += lp.nonbasic[k] >= job.n or lp.low[k] < lp.high[k]
    if count + BLOCK > lp.stride or 4 * count > 3 * lp.cols:
        return
    nonbasic, old, old_stride = lp.nonbasic, lp.at, lp.stride
    new_lp(job, address_of(lp), count)
    for e in range(count):
        nonbasic[e] = nonbasic[kept[e]]
    for line in range(4 + lp.rows):  # `at`, `low`, `high`, `d` and T are one block
        target, source = lp.at + line * lp.stride, old + line * old_stride
        for e in range(count):
            target[e] = source[kept[e]]
        for e in range(count, lp.stride):
            target[e] = 0.0
        if line >= 4:
            lp.weight[line - 4] = 1 + add_multiple(target, 0.0, target, lp.stride)
    job.work += lp.rows * count


@step
def rebuild(lp: LP) -> bool:
    """Make the tableau of a located LP anew from the rows, without the rounding errors so far.

    It also gains a column for each variable in the job's `marks`. False if there is no room.
    """
    job, tight, cols = lp.job, 0, 0
    rows, targets, was_basic = job.entering, job.ratios, job.marks
    for k in range(lp.cols):
        if lp.nonbasic[k] >= job.n:
            rows[tight], targets[tight] = lp.nonbasic[k], lp.at[k]
            tight += 1
    for j in range(job.n):
        cols += job.marks[j] != 0 or job.place[j] != ABSENT
    if not new_lp(job, address_of(lp), cols):
        return False
    lp.rows = k = 0
    clear(lp.d, lp.stride)
    for j in range(job.n):
        if job.marks[j] != 0 or job.place[j] != ABSENT:
            was_basic[j], job.place[j], lp.nonbasic[k] = job.place[j] >= 0, ~k, j
            lp.at[k], lp.low[k], lp.high[k] = job.x[j], lp.lower[j], lp.upper[j]
            k += 1
    for r in range(tight):
        if not add_row(lp, rows[r]):
            return False
    for r in range(tight):
        count, q, largest = find_support(lp, r), -1, 1e-9
        for e in range(count):
            k = job.support[e]
            size = abs(lp.T[r * lp.stride + k])
            if size > largest and lp.nonbasic[k] < job.n and was_basic[lp.nonbasic[k]]:
                q, largest = k, size
        if q >= 0:
            pivot(lp, r, q, targets[r], count)
    return True


@step
def reload(lp: LP) -> None:
    """Take up new bounds and costs: each nonbasic variable goes to a bound, if it has one."""
    job = lp.job
    for place in range(-lp.cols, lp.rows):
        variable = lp.basic[place] if place >= 0 else lp.nonbasic[~place]
        if variable < job.n:
            lower, upper = lp.lower[variable], lp.upper[variable]
        else:
            rows, i = find_row(job, variable)
            lower, upper = rows.lower[i], rows.upper[i]
        if place >= 0:
            lp.row_low[place], lp.row_high[place] = lower, upper
        else:
            k = ~place
            lp.low[k], lp.high[k] = lower, upper
            nearest = lower if lp.at[k] - lower <= upper - lp.at[k] else upper
            if nearest != lp.at[k]:
                move(lp, k, nearest if abs(nearest) < np.inf else 0.0)
    price(lp)

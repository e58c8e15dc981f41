"""The bounded-variable simplex method, with lazy constraints: a row joins once violated.

The dual method prices by steepest edge (Forrest and Goldfarb 1992) and flips bounds in its ratio
test. Costs are shifted where no bound makes the basis dual feasible, and the primal method, with
Devex pricing (Harris 1973), ends the shifts. Nothing here is trusted: see `proofs`.
"""

import numpy as np

from argrad._runtime.answers import STALLED, Status
from argrad._runtime.jit import call_address, is_past, step
from argrad._runtime.memory import Reals, address_of, clear, copy
from argrad._runtime.products import block_dot, dot_rows
from argrad._runtime.simd import BLOCK
from argrad.solvers.milp.state import LP, STRICT, Job, activity, tolerance
from argrad.solvers.milp.tableau import (
    add_row,
    argmax,
    drop_slack_rows,
    find_support,
    locate,
    move,
    pivot,
    price,
)

FAILED, OPTIMAL = Status.FAILED.value, Status.OPTIMAL.value
INFEASIBLE, UNBOUNDED = Status.INFEASIBLE.value, Status.UNBOUNDED.value
CUT_OFF = -1  # the objective has reached the cutoff
_PIVOT = 1e-9  # the smallest entry to pivot on
_DUAL_FEASIBLE = 1e-12
_DEGENERATE_RUN = 40  # pivots without progress before the costs are perturbed


@step
def leaving_row(lp: LP) -> int:
    """The steepest of the rows that are out of bounds, or -1."""
    value, row_low, row_high = lp.value, lp.row_low, lp.row_high
    weight, steepness = lp.weight, lp.job.column
    feasible = lp.feasible
    for r in range(lp.rows):
        excess = max(row_low[r] - value[r], value[r] - row_high[r]) - tolerance(feasible, value[r])
        steepness[r] = max(excess, 0.0) ** 2 / weight[r]
    r = argmax(steepness, lp.rows)
    return r if r >= 0 and steepness[r] > 0 else -1


@step
def _entering_column(lp: LP, r: int, to: float, count: int) -> int:
    """The dual ratio test, which makes the bound flips that pay. -1 if row r cannot reach `to`."""
    job, row, d, at, low, high = lp.job, lp.T + r * lp.stride, lp.d, lp.at, lp.low, lp.high
    support, entering, ratios = job.support, job.entering, job.ratios
    sizes, flip_gain = job.sizes, job.reach
    sign, left = 1.0 if to > lp.value[r] else -1.0, 0
    for e in range(count):
        k = support[e]
        alpha = sign * row[k]
        entering[left], sizes[left] = k, abs(alpha)
        flip_gain[left] = max(alpha * (high[k] - at[k]), alpha * (low[k] - at[k]))
        left += (flip_gain[left] > 0) & (abs(alpha) > _PIVOT)
    for e in range(left):
        ratios[e] = max(d[entering[e]] / (sign * row[entering[e]]), 0.0)
    while left:
        first, least = 0, np.inf
        for e in range(left):
            first, least = e if ratios[e] < least else first, min(least, ratios[e])
        limit, total, ties = least + _DUAL_FEASIBLE / max(sizes[first], 1.0), 0.0, 0
        for e in range(left):
            if ratios[e] <= limit:
                total, ties = total + flip_gain[e], ties + 1
                first = e if sizes[e] > sizes[first] else first
        if ties == left or total >= abs(to - lp.value[r]) - tolerance(lp.feasible, to):
            return entering[first]
        for e in range(left - 1, -1, -1):
            if ratios[e] <= limit:
                k, left = entering[e], left - 1
                move(lp, k, high[k] if sign * row[k] > 0 else low[k])
                entering[e], ratios[e] = entering[left], ratios[left]
                sizes[e], flip_gain[e] = sizes[left], flip_gain[left]
        job.work += 2 * left
    return -1


@step
def _perturb(lp: LP, size: float) -> None:
    for k in range(lp.cols):
        way = 1.0 * (lp.at[k] == lp.low[k]) - 1.0 * (lp.at[k] == lp.high[k])
        lp.d[k] += way * size * (1 + (lp.nonbasic[k] * 0.6180339887) % 1)
    lp.shifted = True


@step
def _is_over_budget(job: Job) -> bool:
    return job.work > job.work_limit or (job.pivots % 8 == 0 and is_past(job.deadline_at))


@step
def dual(lp: LP, cutoff: float, pivots: int) -> int:
    """From a dual feasible basis. If INFEASIBLE, `leaving_row` is the cause."""
    run = 0
    for _ in range(pivots):
        if lp.objective >= cutoff and not lp.shifted:
            return CUT_OFF
        r = leaving_row(lp)
        if r < 0:
            return OPTIMAL
        to, count = min(max(lp.value[r], lp.row_low[r]), lp.row_high[r]), find_support(lp, r)
        q = _entering_column(lp, r, to, count)
        if q < 0:
            return INFEASIBLE
        gain = lp.d[q] * (to - lp.value[r]) / lp.T[r * lp.stride + q]
        if gain < 0:
            lp.d[q] = 0.0
        pivot(lp, r, q, to, count)
        run = run + 1 if gain < _DUAL_FEASIBLE else 0
        if run == _DEGENERATE_RUN:
            _perturb(lp, 1e-6)
        if _is_over_budget(lp.job):
            break
    return STALLED


@step
def make_dual_feasible(lp: LP) -> None:
    """Flip each variable to the bound that its cost prefers, or shift the cost if there is none."""
    change, flips = lp.job.vector, 0
    clear(change, lp.stride)
    for k in range(lp.cols):
        preferred = lp.low[k] if lp.d[k] > 0 else lp.high[k]
        if abs(lp.d[k]) > _DUAL_FEASIBLE and preferred != lp.at[k]:
            if abs(preferred) < np.inf:
                change[k], lp.at[k], flips = preferred - lp.at[k], preferred, flips + 1
            else:
                is_free = lp.low[k] == -lp.high[k]
                lp.d[k], lp.shifted = 0.0 if is_free else -1e-3 * lp.d[k], True
    if flips:
        lp.objective += block_dot(lp.d, change, lp.stride)
        dot_rows(lp.job.column, change, lp.T, lp.stride, lp.rows, lp.stride)
        for r in range(lp.rows):
            lp.value[r] += lp.job.column[r]
        lp.job.work += lp.rows * lp.stride / BLOCK


@step
def _blocking_row(lp: LP, q: int, way: float) -> tuple[int, float]:
    """The primal ratio test: the row and the bound that it meets, or -1 if q meets its own."""
    column, stride, value = lp.T + q, lp.stride, lp.value
    row_low, row_high = lp.row_low, lp.row_high
    rows, alphas, count = lp.job.touched, lp.job.column, 0
    for r in range(lp.rows):
        rows[count], alphas[count] = r, way * column[r * stride]
        count += abs(alphas[count]) > _PIVOT
    limit = own = lp.high[q] - lp.at[q] if way > 0 else lp.at[q] - lp.low[q]
    for e in range(count):
        r = rows[e]
        room = row_high[r] - value[r] if alphas[e] > 0 else value[r] - row_low[r]
        limit = min(limit, (max(room, 0.0) + lp.feasible / 2) / abs(alphas[e]))
    best, largest, to = -1, 0.0, 0.0
    if own > limit:
        for e in range(count):
            bound = row_high[rows[e]] if alphas[e] > 0 else row_low[rows[e]]
            if abs(alphas[e]) > largest and (bound - value[rows[e]]) / alphas[e] <= limit:
                best, largest, to = rows[e], abs(alphas[e]), bound
    return best, to


@step
def _primal(lp: LP, pivots: int) -> int:
    """From a feasible basis. If UNBOUNDED, the job's `vector` is far out along the ray."""
    job, d, at, low, high = lp.job, lp.d, lp.at, lp.low, lp.high
    devex, steepness = job.reach, job.sizes
    for k in range(lp.cols):
        devex[k] = 1.0
    for _ in range(pivots):
        for k in range(lp.cols):
            can_move = ((d[k] > 0) & (at[k] != low[k])) | ((d[k] < 0) & (at[k] != high[k]))
            steepness[k] = d[k] * d[k] * (can_move & (abs(d[k]) > _DUAL_FEASIBLE)) / devex[k]
        q = argmax(steepness, lp.cols)
        if q < 0 or steepness[q] == 0:
            return OPTIMAL
        way, far = (1.0, high[q]) if d[q] < 0 else (-1.0, low[q])
        r, to = _blocking_row(lp, q, way)
        job.work += lp.rows + lp.cols
        if r >= 0:
            count = find_support(lp, r)
            reference, devex[q] = min(devex[q], 1e6), 1.0
            pivot(lp, r, q, to, count)
            for e in range(count):
                k = job.support[e]
                devex[k] = max(devex[k], min(reference * lp.T[r * lp.stride + k] ** 2, 1e6))
        elif abs(far) < np.inf:
            move(lp, q, far)
        else:
            locate(lp)
            copy(job.vector, job.x, job.n)
            job.vector[min(lp.nonbasic[q], job.n)] += 1e9 * way
            for i in range(lp.rows):
                alpha = lp.T[i * lp.stride + q]
                job.vector[min(lp.basic[i], job.n)] += 1e9 * way * alpha * (abs(alpha) > _PIVOT)
            return UNBOUNDED
        if _is_over_budget(lp.job):
            break
    return STALLED


@step
def _has_row(lp: LP, variable: int) -> bool:
    found = False
    for place in range(-lp.cols, lp.rows):
        found |= (lp.basic[place] if place >= 0 else lp.nonbasic[~place]) == variable
    return found


@step
def add_violated_rows(lp: LP, x: Reals, start: int, stop: int, margin: float) -> int:
    """Add the model's rows in this range that x violates by so many tolerances, and count them."""
    job, rows, count = lp.job, lp.job.rows, 0
    for i in range(start, stop):
        value = activity(rows, i, x)
        if max(rows.lower[i] - value, value - rows.upper[i]) > margin * tolerance(
            lp.feasible, value
        ):
            if lp.feasible == STRICT and _has_row(lp, job.n + i):
                continue  # its value in the tableau has drifted
            add_row(lp, job.n + i)
            count += 1
    job.work += rows.start[stop] - rows.start[start] + 4 * (stop - start)
    return count


@step
def solve(lp: LP, cutoff: float) -> int:
    """From a dual feasible basis, with all required rows. Leaves an OPTIMAL LP located."""
    job, model = lp.job, lp.job.model
    pivots = 100 + 10 * (job.n + model.required - model.first)
    for _ in range(pivots):
        status = dual(lp, cutoff, pivots)
        if status != OPTIMAL:
            return status
        if 8 * lp.rows > 7 * model.max_rows:
            drop_slack_rows(lp)
        locate(lp)
        is_full = lp.rows == model.max_rows
        if add_violated_rows(lp, job.x, model.first, model.required, 2.0):
            if is_full or _is_over_budget(job):
                break
            continue
        if lp.shifted:
            price(lp)
            status = _primal(lp, pivots)
            if status == UNBOUNDED:
                if not add_violated_rows(
                    lp, job.vector, model.first, model.required, 1e-4 / lp.feasible
                ):
                    return UNBOUNDED
                make_dual_feasible(lp)
            elif status != OPTIMAL:
                return status
            continue
        cuts = call_address(model.separator, (address_of(lp),)) if model.separator else 0
        if cuts <= 0:
            return STALLED if cuts else OPTIMAL
    return STALLED

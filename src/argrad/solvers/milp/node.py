"""Processing one node. Only a proof prunes it.

If a proof fails, the tableau is rebuilt, and then solved to another tolerance. If the proof still
fails, the node is unresolved.
"""

import numpy as np

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import clear
from argrad.solvers.milp.branching import update_pseudocost
from argrad.solvers.milp.job import try_incumbent
from argrad.solvers.milp.proofs import cost_beyond, duality_gap, is_feasible, proves_infeasible
from argrad.solvers.milp.simplex import (
    CUT_OFF,
    INFEASIBLE,
    OPTIMAL,
    leaving_row,
    make_dual_feasible,
    solve,
)
from argrad.solvers.milp.state import ABSENT, EPSILON, FEASIBLE, LP, STRICT, Job, tolerance
from argrad.solvers.milp.tableau import (
    drop_fixed_columns,
    drop_slack_rows,
    locate,
    rebuild,
    reload,
    set_bounds,
)

PRUNED, OPEN, UNRESOLVED, _NEEDS_COLUMNS, _RETRY = range(5)


@step
def _room(job: Job, gap: float) -> float:
    """By how much the located LP may hold a gain that counts."""
    if not job.has_best:
        return np.inf
    return (gap + cost_beyond(job, job.best, job.x)) - (job.min_gain + job.aspiration)


@step
def _try_rounded(lp: LP) -> None:
    """The located x, which is nearly integral, if it is feasible once rounded."""
    job, x = lp.job, lp.job.vector
    for j in range(job.n):
        value = np.rint(job.x[j]) if job.model.integer[j] else job.x[j]
        near = 0.0 if job.model.integer[j] else 1e-13 * (1 + abs(value))
        value = lp.lower[j] if value < lp.lower[j] + near else value * (abs(value) >= near)
        x[j] = lp.upper[j] if value > lp.upper[j] - near else value
        if abs(value) >= 2**53 and job.model.integer[j]:
            return
    if is_feasible(job, x):
        try_incumbent(job, x)


@step
def _fix_by_reduced_cost(lp: LP, room: float) -> None:
    job = lp.job
    for j in range(job.n):
        d, lower, upper = abs(job.reduced[j]) - EPSILON * job.errors[j], lp.lower[j], lp.upper[j]
        if job.model.integer[j] and d * (upper - lower) > room:
            steps = np.floor(room / d * (1 + 1e-9))
            if job.x[j] == lower and job.reduced[j] > 0:
                set_bounds(lp, j, job.place[j], lower, min(upper, lower + steps))
            elif job.x[j] == upper and job.reduced[j] < 0:
                set_bounds(lp, j, job.place[j], max(lower, upper - steps), upper)


@step
def _mark_columns(lp: LP, below: float) -> int:
    """Mark and count the free variables that have no column and a reduced cost below this."""
    job, count = lp.job, 0
    for j in range(job.n):
        is_missing = job.place[j] == ABSENT and lp.lower[j] < lp.upper[j]
        job.marks[j] = is_missing and job.reduced[j] < below
        count += job.marks[j]
    return count


@step
def _certify(lp: LP, status: int) -> int:
    """What the proofs make of a solve. If _NEEDS_COLUMNS, the job's `marks` name them."""
    job = lp.job
    if status != OPTIMAL:
        locate(lp)
    if status == INFEASIBLE:
        r = leaving_row(lp)
        if proves_infeasible(lp, r):
            return PRUNED
        nearest = min(max(lp.value[r], lp.row_low[r]), lp.row_high[r])
        if abs(lp.value[r] - nearest) < tolerance(FEASIBLE, nearest):
            lp.value[r] = nearest  # under the strict tolerance, noise can look like infeasibility
            return _RETRY
        return _NEEDS_COLUMNS if lp.depth == 0 and _mark_columns(lp, -1e-9) else UNRESOLVED
    if status != OPTIMAL and status != CUT_OFF:
        return UNRESOLVED
    gap = duality_gap(lp)
    room = _room(job, gap)
    if room <= 0:
        return PRUNED
    if lp.depth == 0 and _mark_columns(lp, -1e-11):
        return _NEEDS_COLUMNS
    if status == CUT_OFF:
        return UNRESOLVED
    _list_fractional(lp)
    if not job.choices:
        _try_rounded(lp)
        if _room(job, gap) <= 0:
            return PRUNED
    elif not job.model.root_only:  # whose cuts must hold for any costs
        _fix_by_reduced_cost(lp, room)
    if lp.depth == 0 and _mark_columns(lp, np.inf):
        return _NEEDS_COLUMNS
    return OPEN if job.choices else UNRESOLVED


def process_node(address: int) -> int:
    """Solve a node's LP, and find it PRUNED, OPEN or UNRESOLVED."""
    lp = LP(address)
    job, cutoff, failures, retries = lp.job, lp.job.cutoff, 0, 0
    while True:
        status = solve(lp, cutoff)
        update_pseudocost(lp, status)
        outcome = _certify(lp, status)
        if outcome == _RETRY and retries < lp.rows:
            retries += 1
            continue
        if outcome in (UNRESOLVED, _RETRY):
            failures, cutoff = failures + 1, np.inf
            if failures > 2 or job.work > job.work_limit or is_past(job.deadline_at):
                return UNRESOLVED
            if failures == 2:
                lp.feasible = STRICT if lp.feasible == FEASIBLE else FEASIBLE
            clear(job.marks, job.n)
        elif outcome != _NEEDS_COLUMNS:
            return outcome
        if not rebuild(lp):
            return UNRESOLVED
        reload(lp)
        make_dual_feasible(lp)


@step
def _list_fractional(lp: LP) -> None:
    job = lp.job
    job.choices = 0
    for r in range(lp.rows):
        j, value = lp.basic[r], min(max(lp.value[r], lp.row_low[r]), lp.row_high[r])
        if (
            j < job.n
            and job.model.integer[j]
            and abs(value - np.rint(value)) > 2 * tolerance(lp.feasible, value)
        ):
            job.fractional[job.choices] = r
            job.choices += 1


@step
def compact(lp: LP) -> None:
    """Drop what an OPEN node no longer needs."""
    drop_slack_rows(lp)
    drop_fixed_columns(lp)
    locate(lp)
    _list_fractional(lp)

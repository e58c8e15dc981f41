"""Depth-first branch and cut. Each pending node keeps its own tableau, on a stack.

A node is closed only by a proof. If one fails, the tableau is rebuilt; if it fails again, the
search stalls, and its caller turns to HiGHS.
"""

import math

import numpy as np

from argrad._native import call_address, is_past, step
from argrad.solvers.answers import STALLED, Floats
from argrad.solvers.linear.branching import descend, learn
from argrad.solvers.linear.gomory import add_gomory_cuts
from argrad.solvers.linear.proofs import cost_beyond, duality_gap, meets_rows, proves_infeasible
from argrad.solvers.linear.simplex import (
    CUT_OFF,
    INFEASIBLE,
    OPTIMAL,
    add_broken_rows,
    leaving_row,
    make_dual_feasible,
    solve,
)
from argrad.solvers.linear.state import ABSENT, LP, WHOLE, Job, above, clone, new_lp
from argrad.solvers.linear.tableau import (
    drop_fixed_columns,
    drop_loose_rows,
    locate,
    rebuild,
    reload,
    set_bounds,
)
from argrad.solvers.memory import Reals, address_of, clear, copy

_GAP = 1e-10  # relative to the costs in play
_SLOW = 0.05  # a round of cuts should gain this share of the gap, or of the gains so far
_CLOSED, _OPEN, DOUBT, _NARROW = range(4)


@step
def slack_basis(job: Job) -> bool:
    """Make the root: no rows yet, and a column for each of the job's `marks`. False if no room."""
    lp = LP(job.stack)
    if not new_lp(job, job.stack, 0):
        return False
    lp.rows, lp.depth, lp.pending, lp.branch = 0, 0, 0, -1
    copy(lp.lower, job.bounds, 2 * job.n)
    locate(lp)
    for j in range(job.n):
        job.x[j] = job.x[j] if job.x[j] > -np.inf else min(lp.upper[j], 0.0)
    return rebuild(lp)


@step
def unload(job: Job, x: Floats) -> None:
    """The best solution, or NaN."""
    for j in range(job.n):
        x[j] = job.best[j] * job.model.scale[j] + 0.0 if job.has_best else np.nan


@step
def load_costs(lp: LP, costs: Floats) -> int:
    """Scale the costs into the job, and hold at 0 what they forbid. OPTIMAL if all is well."""
    job, model = lp.job, lp.job.model
    count, inverses, largest, whole = 0.0, 0.0, 0.0, True
    for j in range(job.n):
        cost = costs[j]
        if cost == np.inf:
            cost, lp.lower[j], lp.upper[j] = 0.0, max(lp.lower[j], 0.0), min(lp.upper[j], 0.0)
        if lp.lower[j] > lp.upper[j]:
            return INFEASIBLE
        job.costs[j] = cost = cost * model.scale[j] * (lp.lower[j] < lp.upper[j])
        if cost != 0:
            count, inverses, largest = count + 1, inverses + 1 / abs(cost), max(largest, abs(cost))
            whole &= (model.integer[j] != 0) & (cost == np.floor(cost))
    # A harmonic mean takes no notice of a few huge costs.
    factor = math.ldexp(1.0, math.frexp(inverses / count)[1]) if count else 1.0
    if not (inverses < np.inf and largest * factor < 1e100):
        return STALLED
    for j in range(job.n):
        job.costs[j] *= factor
    job.grain = factor * whole
    return OPTIMAL


@step
def _tolerance(job: Job, x: Reals) -> float:
    """A variable that rests where its cost wants it cannot excuse an error in the others."""
    costs, total = job.costs, 1.0
    for j in range(job.n):
        total += abs(costs[j] * x[j]) * (x[j] != job.bounds[j + job.n * (costs[j] < 0)])
    return _GAP * total


@step
def offer(lp: LP, x: Reals) -> None:
    """Keep a feasible point if it is the best so far."""
    job = lp.job
    if not job.has_best or cost_beyond(job, x, job.best) < 0:
        copy(job.best, x, job.n)
        tolerance, objective = _tolerance(job, x), 0.0
        for j in range(job.n):
            objective += job.costs[j] * x[j]
        job.has_best, job.least_gain = True, max(tolerance, job.grain - tolerance)
        job.cutoff = objective - job.least_gain


@step
def _accept(lp: LP, gap: float) -> int:
    """Close a node whose x is whole, if x, rounded, is feasible and as good as the bound."""
    job, x = lp.job, lp.job.vector
    for j in range(job.n):
        value = np.rint(job.x[j]) if job.model.integer[j] else job.x[j]
        near = 1e-13 * (1 + abs(value))
        value = lp.lower[j] if value < lp.lower[j] + near else value
        x[j] = lp.upper[j] if value > lp.upper[j] - near else value
    if not meets_rows(job, x):
        return DOUBT
    offer(lp, x)
    return _CLOSED if gap + cost_beyond(job, x, job.x) <= _tolerance(job, x) else DOUBT


@step
def _fix_by_reduced_cost(lp: LP, room: float) -> None:
    job = lp.job
    for j in range(job.n):
        d, lower, upper = job.reduced[j], lp.lower[j], lp.upper[j]
        if job.model.integer[j] and abs(d) * (upper - lower) > room:
            steps = np.floor(room / abs(d) * (1 + 1e-9))
            if job.x[j] == lower and d > 0:
                set_bounds(lp, j, job.place[j], lower, min(upper, lower + steps))
            elif job.x[j] == upper and d < 0:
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
def _judge(lp: LP, status: int) -> int:
    """What the proofs make of a solve. If _NARROW, the job's `marks` are columns that it needs."""
    job = lp.job
    if status != OPTIMAL:
        locate(lp)
    if status == INFEASIBLE:
        if proves_infeasible(lp, leaving_row(lp)):
            return _CLOSED
        return _NARROW if lp.depth == 0 and _mark_columns(lp, -1e-9) else DOUBT
    if status != OPTIMAL and status != CUT_OFF:
        return DOUBT
    gap = duality_gap(lp)
    room = gap - cost_beyond(job, job.x, job.best) - job.least_gain if job.has_best else np.inf
    if room <= 0:
        return _CLOSED
    if lp.depth == 0 and _mark_columns(lp, -1e-11):
        return _NARROW
    if status == CUT_OFF:
        return DOUBT
    _list_fractional(lp)
    if not job.choices:
        return _accept(lp, gap)
    if not job.model.root_only:  # whose cuts must hold for any costs
        _fix_by_reduced_cost(lp, room)
    return _NARROW if lp.depth == 0 and _mark_columns(lp, np.inf) else _OPEN


@step
def examine(lp: LP) -> int:
    """Solve a node's LP, and find it _CLOSED, _OPEN or in DOUBT."""
    job, cutoff, doubts = lp.job, lp.job.cutoff, 0
    while True:
        status = solve(lp, cutoff)
        learn(lp, status)
        verdict = _judge(lp, status)
        if verdict == DOUBT:
            doubts, cutoff = doubts + 1, np.inf
            if doubts > 2 or job.work > job.work_limit or is_past(job.deadline_at):
                return DOUBT
            clear(job.marks, job.n)
        elif verdict != _NARROW:
            return verdict
        if not rebuild(lp):
            return DOUBT
        reload(lp)
        make_dual_feasible(lp)


@step
def cut_root(lp: LP) -> int:
    """Examine the root, with the model's cuts and then rounds of new ones while they pay."""
    job, model = lp.job, lp.job.model
    verdict = examine(lp)
    first, slow, passes, rounds = lp.objective, 0, 0, model.cut_rounds
    while verdict == _OPEN and slow < 2:
        before = lp.objective
        known = add_broken_rows(lp, job.x, model.required, job.rows.count, 1e-5)
        if not known:
            rounds -= 1
            if rounds < 0 or not add_gomory_cuts(lp):
                break
        verdict = examine(lp)
        if verdict == _OPEN:
            passes += 1
            small = lp.objective - before <= _SLOW * min(job.cutoff - before, lp.objective - first)
            slow += small and (not known or passes > 20)
            _narrow(lp)
    return verdict


@step
def _list_fractional(lp: LP) -> None:
    job = lp.job
    job.choices = 0
    for r in range(lp.rows):
        j, value = lp.basic[r], min(max(lp.value[r], lp.least[r]), lp.most[r])
        if j < job.n and job.model.integer[j] and abs(value - np.rint(value)) > WHOLE:
            job.fractional[job.choices] = r
            job.choices += 1


@step
def _narrow(lp: LP) -> None:
    drop_loose_rows(lp)
    drop_fixed_columns(lp)
    locate(lp)
    _list_fractional(lp)


@step
def search(lp: LP) -> int:
    """From a dual feasible root. The answer is the job's `best`, if it `has_best`."""
    job: Job = lp.job
    verdict, closed = cut_root(lp), 0.0
    if verdict == _OPEN:
        clear(job.gains, 2 * job.n)
        clear(job.trials, 2 * job.n)
    while verdict != DOUBT and not is_past(job.deadline_at):
        job.nodes += 1
        if verdict == _OPEN:
            _narrow(lp)
            choice = call_address(job.model.rule, (address_of(lp),))
            lp.cuts = job.cuts.count
            if not clone(job, lp, above(lp)):
                break
            child = LP(above(lp))
            child.pending = address_of(lp)
            descend(lp, choice ^ 1)
            descend(child, choice)
            lp = child
        elif lp.pending:
            closed += 0.5**lp.depth
            job.work_limit = job.model.least_work + job.model.earned_work * min(4 * closed, 1.0)
            lp = LP(lp.pending)
            job.cuts.count = lp.cuts
        else:
            return OPTIMAL if job.has_best else INFEASIBLE
        verdict = examine(lp)
    return STALLED

"""The start and end of a solve: its costs, its first LP and its best solution."""

import math

import numpy as np

from argrad._native import step
from argrad.solvers.answers import STALLED, Floats
from argrad.solvers.linear.proofs import cost_beyond
from argrad.solvers.linear.simplex import INFEASIBLE, OPTIMAL
from argrad.solvers.linear.state import LP, Job, new_lp
from argrad.solvers.linear.tableau import locate, rebuild
from argrad.solvers.memory import Reals, copy

_GAP = 1e-10  # relative to the costs in play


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
def crossed(lower: float, upper: float) -> int:
    """The status for bounds in the wrong order, which rounding may explain."""
    return INFEASIBLE if lower - upper > 1e-6 * (1 + abs(lower)) else STALLED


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
            return crossed(lp.lower[j], lp.upper[j])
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
def tolerance_at(job: Job, x: Reals) -> float:
    """A variable that rests where its cost wants it cannot excuse an error in the others."""
    costs, total = job.costs, 1.0
    for j in range(job.n):
        total += abs(costs[j] * x[j]) * (x[j] != job.bounds[j + job.n * (costs[j] < 0)])
    return _GAP * total


@step
def offer(job: Job, x: Reals) -> None:
    """Keep a feasible point if it is the best so far."""
    gain = cost_beyond(job, job.best, x) if job.has_best else np.inf
    if gain > 0:
        copy(job.best, x, job.n)
        tolerance, objective = tolerance_at(job, x), 0.0
        for j in range(job.n):
            objective += job.costs[j] * x[j]
        job.has_best, job.least_gain = True, max(tolerance, job.grain - tolerance)
        job.ambition = max(job.ambition - gain, 0.0)
        job.cutoff = objective - job.least_gain - job.ambition

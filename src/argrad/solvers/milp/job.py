"""The start and end of a solve: its costs, its first LP and its incumbent."""

import math

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, copy
from argrad.solvers.milp.proofs import cost_beyond, magnitude
from argrad.solvers.milp.simplex import FAILED, INFEASIBLE, OPTIMAL
from argrad.solvers.milp.state import FEASIBLE, LP, Job, new_lp
from argrad.solvers.milp.tableau import locate, rebuild

_INTEGER_GAP, _GAP = 1e-12, 1e-9  # relative to the costs in play
_MIN_GAP = 1e-11  # relative to a typical cost
_OF_STEP = 1 - 2.0**-20  # a gain of less than the objective's step is none


@step
def slack_basis(job: Job) -> bool:
    """Make the root: no rows yet, and a column for each of the job's `marks`. False if no room."""
    lp = LP(job.stack)
    if not new_lp(job, job.stack, 0):
        return False
    lp.rows, lp.depth, lp.pending, lp.branch, lp.feasible = 0, 0, 0, -1, FEASIBLE
    copy(lp.lower, job.bounds, 2 * job.n)
    locate(lp)
    for j in range(job.n):
        job.x[j] = job.x[j] if job.x[j] > -np.inf else min(lp.upper[j], 0.0)
    return rebuild(lp)


@step
def unload(job: Job, x: Floats) -> None:
    """The incumbent, or NaN."""
    for j in range(job.n):
        x[j] = job.best[j] * job.model.scale[j] + 0.0 if job.has_best else np.nan


@step
def load_costs(lp: LP, costs: Floats) -> int:
    """Scale the costs into the job, and hold at 0 what they forbid. OPTIMAL if all is well."""
    job, model = lp.job, lp.job.model
    count, inverses, largest, is_integral = 0.0, 0.0, 0.0, True
    for j in range(job.n):
        cost = costs[j]
        if cost == np.inf:
            cost, lp.lower[j], lp.upper[j] = 0.0, max(lp.lower[j], 0.0), min(lp.upper[j], 0.0)
        if lp.lower[j] > lp.upper[j]:
            return INFEASIBLE
        job.costs[j] = cost = cost * model.scale[j] * (lp.lower[j] < lp.upper[j])
        if cost != 0:
            count, inverses, largest = count + 1, inverses + 1 / abs(cost), max(largest, abs(cost))
            is_integral &= (model.integer[j] != 0) & (cost == np.floor(cost))
    # A harmonic mean takes no notice of a few huge costs.
    factor = math.ldexp(1.0, math.frexp(inverses / count)[1]) if count else 1.0
    if not (inverses < np.inf and largest * factor < 1e100):
        return FAILED
    for j in range(job.n):
        job.costs[j] *= factor
    job.objective_step, job.is_exact = factor * is_integral, is_integral and 0 < largest < 2**53
    return OPTIMAL


@step
def _tolerance_at(job: Job, x: Reals) -> float:
    """A variable that rests where its cost wants it cannot excuse an error in the others."""
    costs, total, gap = job.costs, 0.0, _INTEGER_GAP
    for j in range(job.n):
        total += abs(costs[j] * x[j]) * (x[j] != job.bounds[j + job.n * (costs[j] < 0)])
        gap = _GAP if costs[j] != 0 and not job.model.integer[j] else gap
    return gap * total + _MIN_GAP * (10 * magnitude(job, x) or 1.0)


@step
def set_incumbent(job: Job, x: Reals) -> None:
    """To a feasible point."""
    gain = cost_beyond(job, job.best, x) if job.has_best else np.inf
    copy(job.best, x, job.n)
    objective = 0.0
    for j in range(job.n):
        objective += job.costs[j] * x[j]
    job.min_gain = max(
        job.objective_step * _OF_STEP, 0.0 if job.is_exact else _tolerance_at(job, x)
    )
    job.has_best, job.aspiration = True, max(job.aspiration - gain, 0.0)
    job.cutoff = objective - job.min_gain - job.aspiration


@step
def try_incumbent(job: Job, x: Reals) -> None:
    """Keep a feasible point if it is surely better than the incumbent."""
    if not job.has_best or cost_beyond(job, x, job.best) < 0:
        set_incumbent(job, x)

"""Depth-first branch and cut. Each pending node keeps its own tableau, on a stack."""

import numpy as np

from argrad._runtime.answers import STALLED
from argrad._runtime.jit import call_address, is_past, step
from argrad._runtime.memory import address_of, clear
from argrad.solvers.milp.branching import descend
from argrad.solvers.milp.gomory import add_gomory_cuts
from argrad.solvers.milp.job import keep
from argrad.solvers.milp.node import CLOSED, DOUBT, OPEN, slim
from argrad.solvers.milp.simplex import FAILED, INFEASIBLE, OPTIMAL, add_broken_rows
from argrad.solvers.milp.state import LP, Job, above, clone

_SLOW = 0.05  # a round of cuts should gain this share of the gap, or of the gains so far
_PLAIN_NODES = 100.0  # before deepening
_LARGE_TREE = 30_000  # nodes; a tree that looks smaller than this is finished without
_FIRST_REACH = 0.05  # of the gap
_GROWTH = 6.0  # of the tree, from one pass to the next


@step
def _appeal(lp: LP) -> int:
    """Hand a node to the referee, if there is one. OPEN is its word for a better solution."""
    job = lp.job
    if not job.model.referee or job.work > job.work_limit:
        return DOUBT
    verdict = call_address(job.model.referee, (address_of(lp),))
    if verdict == OPEN:
        keep(job, job.model.found)
    return DOUBT if verdict == DOUBT else CLOSED


@step
def _examine(lp: LP) -> int:
    """By address: Numba would compile the whole simplex again for each caller."""
    verdict = int(call_address(lp.job.model.examine, (address_of(lp),)))
    return _appeal(lp) if verdict == DOUBT else verdict


@step
def cut_root(lp: LP) -> int:
    """Examine the root, with the model's cuts and then rounds of new ones while they pay."""
    job, model = lp.job, lp.job.model
    verdict = _examine(lp)
    first, slow, passes, rounds = lp.objective, 0, 0, model.cut_rounds
    while verdict == OPEN and slow < 2:
        before = lp.objective
        known = add_broken_rows(lp, job.x, model.required, job.rows.count, 1e-5 / lp.feasible)
        if not known:
            rounds -= 1
            if rounds < 0 or not add_gomory_cuts(lp):
                break
        verdict = _examine(lp)
        if verdict == OPEN:
            passes += 1
            small = lp.objective - before <= _SLOW * min(job.cutoff - before, lp.objective - first)
            slow += small and (not known or passes > 20)
            slim(lp)
    return verdict


@step
def _traverse(root: LP, most_nodes: float) -> int:
    """Find the whole tree CLOSED; or leave it OPEN, with an incumbent, after so many nodes."""
    job, lp, closed = root.job, LP(above(root)), 0.0
    if not clone(job, root, above(root)):
        return DOUBT
    job.cuts.count = root.cuts
    while not is_past(job.deadline_at):
        job.nodes += 1
        verdict, choice = _examine(lp), 0
        if verdict == OPEN:
            if job.has_best and job.nodes > max(most_nodes, closed * _LARGE_TREE):
                return OPEN
            slim(lp)
            choice = call_address(job.model.rule, (address_of(lp),))
            lp.cuts = job.cuts.count
            if not clone(job, lp, above(lp)):
                verdict = _appeal(lp)
                if verdict == DOUBT:
                    job.work_limit = -1.0  # out of room counts as out of work
        if verdict == DOUBT:
            break
        if verdict == OPEN:
            child = LP(above(lp))
            child.pending = address_of(lp)
            descend(lp, choice ^ 1)
            descend(child, choice)
            lp = child
        elif lp.pending:
            closed += 0.5**lp.depth
            reach = job.cutoff - root.objective
            share = reach / (reach + job.ambition) if job.ambition else 1.0
            earned = job.model.earned_work * min(4 * closed, 1.0) * share
            job.work_limit = max(job.work_limit, job.model.least_work + earned)
            lp = LP(lp.pending)
            job.cuts.count = lp.cuts
        else:
            return CLOSED
    return DOUBT


@step
def _deepen(root: LP) -> int:
    """Search below ever higher objectives (Korf 1985), lest a poor incumbent waste the effort."""
    job = root.job
    reach = rise = (job.cutoff - root.objective) * _FIRST_REACH
    last = 0.0
    while True:
        job.ambition = max(job.cutoff - root.objective - reach, 0.0)
        job.cutoff -= job.ambition
        before = job.nodes
        verdict = _traverse(root, np.inf)
        if verdict != CLOSED or job.ambition == 0:
            return verdict
        job.cutoff += job.ambition
        nodes = job.nodes - before + 10.0
        # Trees grow exponentially with the reach: the last two tell how fast.
        rise *= min(np.log(_GROWTH) / np.log(max(nodes / last, 1.01)), 2.0) if last else 1.0
        reach, last = reach + rise, nodes


@step
def search(root: LP) -> int:
    """From a dual feasible root. The answer is the job's `best`, if it `has_best`."""
    job: Job = root.job
    verdict = cut_root(root)
    if verdict == OPEN:
        clear(job.gains, 2 * job.n)
        clear(job.trials, 2 * job.n)
        slim(root)
        root.cuts = job.cuts.count
        verdict = _traverse(root, np.inf if job.model.one_pass else _PLAIN_NODES)
    if verdict == OPEN:
        verdict = _deepen(root)
    if verdict == DOUBT:
        return STALLED if job.work > job.work_limit or is_past(job.deadline_at) else FAILED
    return OPTIMAL if job.has_best else INFEASIBLE

"""Depth-first branch and cut. Each pending node keeps its own tableau, on a stack."""

import numpy as np

from argrad._runtime.answers import STALLED
from argrad._runtime.jit import call_address, is_past, step
from argrad._runtime.memory import address_of, clear
from argrad.solvers.milp.branching import descend
from argrad.solvers.milp.gomory import add_gomory_cuts
from argrad.solvers.milp.job import set_incumbent
from argrad.solvers.milp.node import OPEN, PRUNED, UNRESOLVED, compact
from argrad.solvers.milp.simplex import FAILED, INFEASIBLE, OPTIMAL, add_violated_rows
from argrad.solvers.milp.state import LP, Job, above, clone

_SLOW = 0.05  # a round of cuts should gain this share of the gap, or of the gains so far
_PLAIN_NODES = 100.0  # before deepening
_LARGE_TREE = 30_000  # nodes; a tree that looks smaller than this is finished without
_FIRST_THRESHOLD = 0.05  # of the gap
_GROWTH = 6.0  # of the tree, from one pass to the next


@step
def _solve_exactly(lp: LP) -> int:
    """Hand a node to the exact solver, if there is one. Its OPEN means a better solution."""
    job = lp.job
    if not job.model.exact_solver or job.work > job.work_limit:
        return UNRESOLVED
    outcome = call_address(job.model.exact_solver, (address_of(lp),))
    if outcome == OPEN:
        set_incumbent(job, job.model.exact_solution)
    return UNRESOLVED if outcome == UNRESOLVED else PRUNED


@step
def _process(lp: LP) -> int:
    """By address: Numba would compile the whole simplex again for each caller."""
    outcome = int(call_address(lp.job.model.process_node, (address_of(lp),)))
    return _solve_exactly(lp) if outcome == UNRESOLVED else outcome


@step
def cut_root(lp: LP) -> int:
    """Process the root, with the model's cuts and then rounds of new ones while they pay."""
    job, model = lp.job, lp.job.model
    outcome = _process(lp)
    first, slow, passes, rounds = lp.objective, 0, 0, model.cut_rounds
    while outcome == OPEN and slow < 2:
        before = lp.objective
        known = add_violated_rows(lp, job.x, model.required, job.rows.count, 1e-5 / lp.feasible)
        if not known:
            rounds -= 1
            if rounds < 0 or not add_gomory_cuts(lp):
                break
        outcome = _process(lp)
        if outcome == OPEN:
            passes += 1
            small = lp.objective - before <= _SLOW * min(job.cutoff - before, lp.objective - first)
            slow += small and (not known or passes > 20)
            compact(lp)
    return outcome


@step
def _depth_first(root: LP, max_nodes: float) -> int:
    """Prune the whole tree, or leave it OPEN, with an incumbent, after so many nodes."""
    job, lp, pruned = root.job, LP(above(root)), 0.0
    if not clone(job, root, above(root)):
        return UNRESOLVED
    job.cuts.count = root.cuts
    while not is_past(job.deadline_at):
        job.nodes += 1
        outcome, choice = _process(lp), 0
        if outcome == OPEN:
            if job.has_best and job.nodes > max(max_nodes, pruned * _LARGE_TREE):
                return OPEN
            compact(lp)
            choice = call_address(job.model.rule, (address_of(lp),))
            lp.cuts = job.cuts.count
            if not clone(job, lp, above(lp)):
                outcome = _solve_exactly(lp)
                if outcome == UNRESOLVED:
                    job.work_limit = -1.0  # out of memory counts as out of work
        if outcome == UNRESOLVED:
            break
        if outcome == OPEN:
            child = LP(above(lp))
            child.pending = address_of(lp)
            descend(lp, choice ^ 1)
            descend(child, choice)
            lp = child
        elif lp.pending:
            pruned += 0.5**lp.depth
            threshold = job.cutoff - root.objective
            share = threshold / (threshold + job.aspiration) if job.aspiration else 1.0
            earned = job.model.earned_work * min(4 * pruned, 1.0) * share
            job.work_limit = max(job.work_limit, job.model.base_work + earned)
            lp = LP(lp.pending)
            job.cuts.count = lp.cuts
        else:
            return PRUNED
    return UNRESOLVED


@step
def _deepen(root: LP) -> int:
    """Iterative deepening on the objective (Korf 1985): a poor incumbent wastes no effort."""
    job = root.job
    threshold = rise = (job.cutoff - root.objective) * _FIRST_THRESHOLD
    last = 0.0
    while True:
        job.aspiration = max(job.cutoff - root.objective - threshold, 0.0)
        job.cutoff -= job.aspiration
        before = job.nodes
        outcome = _depth_first(root, np.inf)
        if outcome != PRUNED or job.aspiration == 0:
            return outcome
        job.cutoff += job.aspiration
        nodes = job.nodes - before + 10.0
        # Trees grow exponentially with the threshold: the last two tell how fast.
        rise *= min(np.log(_GROWTH) / np.log(max(nodes / last, 1.01)), 2.0) if last else 1.0
        threshold, last = threshold + rise, nodes


@step
def search(root: LP) -> int:
    """From a dual feasible root. The answer is the job's `best`, if it `has_best`."""
    job: Job = root.job
    outcome = cut_root(root)
    if outcome == OPEN:
        clear(job.gains, 2 * job.n)
        clear(job.trials, 2 * job.n)
        compact(root)
        root.cuts = job.cuts.count
        outcome = _depth_first(root, np.inf if job.model.one_pass else _PLAIN_NODES)
    if outcome == OPEN:
        outcome = _deepen(root)
    if outcome == UNRESOLVED:
        return STALLED if job.work > job.work_limit or is_past(job.deadline_at) else FAILED
    return OPTIMAL if job.has_best else INFEASIBLE

"""The L-shaped method (Van Slyke and Wets 1969), with a cut for each group of scenarios.

The master's relaxation is solved in a box that follows the best point (Linderoth and Wright 2003),
from the solution for the mean outcome. The branch and cut of `milp` then takes over without the
box, with the cuts as lazy constraints. It proves a bound, and the answer's cost must meet that.
"""

import numpy as np
from numba import carray

from argrad._runtime.answers import STALLED, Floats, Integers
from argrad._runtime.jit import call_address, compiled, nonliteral, pointer, step
from argrad._runtime.memory import Ints, Reals, address_of, copy
from argrad._runtime.products import dot, largest
from argrad.solvers.milp.job import slack_basis
from argrad.solvers.milp.program import TOLERANCE
from argrad.solvers.milp.simplex import INFEASIBLE, OPTIMAL, UNBOUNDED, make_dual_feasible
from argrad.solvers.milp.state import LP, Job, Model, Rows, words_needed
from argrad.solvers.milp.tableau import drop_slack_rows, locate, reload
from argrad.solvers.two_stage.instance import Block, Instance, new_instance, take
from argrad.solvers.two_stage.master import (
    ALL,
    GIVE_UP,
    NO_GROUP,
    VIOLATED,
    Master,
    add_new_cuts,
    recall_cuts,
    solve_subproblems,
    store_row,
)
from argrad.solvers.two_stage.state import Group, Method, Subproblem, job_for, table_for
from argrad.solvers.two_stage.subproblems import checked_cost, is_within_gap

_MASTER, _MODEL, _ROWS, _GROUP = Master.words(), Model.words(), Rows.words(), Group.words()
_NO_CUTS = nonliteral(0)
_MAX_RADIUS = 1e9


def max_rows(first_columns: int, first_rows: int, groups: int) -> int:
    """Of the master's tableau."""
    return first_columns + min(first_rows, first_columns + 20) + 5 * groups + 16


_max_rows, _words_needed = step(max_rows), step(words_needed)


@step
def _open(master: Master, block: int) -> Subproblem:
    arguments = address_of(master.instance), block, address_of(master.x)
    return Subproblem(call_address(master.method.open_block, arguments))


@step
def _open_blocks(master: Master) -> None:
    """And split the scenarios of each into groups."""
    instance, method, count, groups = master.instance, master.method, master.instance.count, 0
    master.subproblems = Ints(take(instance, method.block_count))
    for b in range(method.block_count):
        groups += min(Block(method.blocks[b]).max_groups, count)
    master.groups, master.group_count = Ints(take(instance, groups)), 0
    for b in range(method.block_count):
        sub = _open(master, method.blocks[b])
        master.subproblems[b], block = address_of(sub), sub.block
        sub.groups = master.groups + master.group_count
        sub.group_count = groups = min(block.max_groups, count)
        master.group_count += groups
        for g in range(groups):
            group = Group(take(instance, _GROUP))
            sub.groups[g], group.block, group.probability = address_of(group), block, 0.0
            group.start, group.stop = g * count // groups, (g + 1) * count // groups
            group.cut = Reals(take(instance, 2 * block.links + 2))
            group.feasibility_cut = group.cut + (block.links + 1)
            for s in range(group.start, group.stop):
                group.probability += instance.probabilities[s]


@step
def _allocate(master: Master) -> None:
    instance, method, groups = master.instance, master.method, master.group_count
    first, capacity = instance.layout.first_columns, method.max_cuts
    master.model = model = Model(take(instance, _MODEL))
    copy(Ints(address_of(model)), Ints(address_of(method.master)), _MODEL)
    model.rows = rows = Rows(take(instance, _ROWS))
    model.n = n = first + groups
    model.max_rows = _max_rows(first, instance.layout.first_rows, groups)
    model.network, model.starts = Ints(address_of(master)), Ints(take(instance, 1))
    reals = Reals(take(instance, 6 * n + 2 * capacity))
    master.costs, master.stretch, master.theta = reals, reals + n, reals + 2 * n
    master.depths, master.bounds, master.row_count = reals + 3 * n, reals + 4 * n, 0
    master.deepest, master.group_of = Ints(take(instance, groups)), Ints(take(instance, capacity))
    rows.count, rows.spacing = capacity, method.master.rows.spacing
    rows.start = Ints(take(instance, capacity + 1))
    rows.index = Ints(take(instance, method.max_entries))
    rows.entry, rows.start[0] = Reals(take(instance, method.max_entries)), 0


@step
def _set_columns(master: Master, whole: Job) -> None:
    """`whole` has the numbers of the mean outcome."""
    instance, model = master.instance, master.model
    first, lower, upper = instance.layout.first_columns, master.bounds, master.bounds + model.n
    for j in range(first):
        stretch = (
            instance.layout.column_scale[j] / instance.size_factor if model.integer[j] else 1.0
        )
        master.stretch[j], master.costs[j] = stretch, whole.costs[j] / stretch
        lower[j], upper[j] = whole.bounds[j] * stretch, whole.bounds[whole.n + j] * stretch
        if model.integer[j]:
            lower[j], upper[j] = np.ceil(lower[j] - TOLERANCE), np.floor(upper[j] + TOLERANCE)
    for j in range(first, model.n):
        master.costs[j] = Group(master.groups[j - first]).probability
        lower[j], upper[j] = -np.inf, np.inf


@step
def _root(master: Master, given: Rows) -> LP:
    """With the first stage's rows, and no cuts."""
    model = master.model
    job_words, lp_words = _words_needed(model.n, model.max_rows, _NO_CUTS, _NO_CUTS)
    job = job_for(master.instance, model, master.bounds, job_words + lp_words)
    job.costs = master.costs
    for i in range(model.required):
        at, count = given.start[i], given.start[i + 1] - given.start[i]
        factor = store_row(master, job, given.index + at, given.entry + at, count, NO_GROUP)
        job.rows.lower[i], job.rows.upper[i] = factor * given.lower[i], factor * given.upper[i]
    for j in range(model.n):
        job.marks[j] = 1
    slack_basis(job)
    return LP(job.stack)


@step
def _widen(master: Master, lp: LP, radius: Reals) -> bool:
    """The box, wherever it holds the located x back. False if it does nowhere."""
    job, binds = lp.job, False
    for j in range(master.instance.layout.first_columns):
        k, x = ~job.place[j], job.x[j]
        if k >= 0 and abs(lp.d[k]) > 1e-12 and master.bounds[j] < x < master.bounds[job.n + j]:
            radius[j], binds = 2 * radius[j], True
    return binds


@step
def _move_box(master: Master, lp: LP, centre: Reals, radius: Reals) -> None:
    for j in range(master.instance.layout.first_columns):
        lower, upper = master.bounds[j], master.bounds[lp.job.n + j]
        lp.lower[j] = min(max(centre[j] - radius[j], lower), upper)
        lp.upper[j] = max(min(centre[j] + radius[j], upper), lower)
    reload(lp)


@step
def _relax(master: Master, lp: LP) -> bool:
    """Solve the relaxation, from the master's x."""
    job, first, typical = lp.job, master.instance.layout.first_columns, 0.0
    centre, radius = Reals(take(master.instance, first)), Reals(take(master.instance, first))
    for j in range(first):
        typical += abs(master.x[j]) / first
    for j in range(first):
        centre[j] = master.x[j] * master.stretch[j]
        radius[j] = (0.2 * abs(master.x[j]) + 0.05 * max(typical, 0.1)) * master.stretch[j]
    added, least = add_new_cuts(master, lp, centre, ALL), master.cost
    _move_box(master, lp, centre, radius)
    for _ in range(1000 + 100 * first):
        if added == GIVE_UP or largest(radius, first) > _MAX_RADIUS:
            break
        make_dual_feasible(lp)
        status = call_address(master.method.simplex, (address_of(lp),))
        if status == INFEASIBLE:
            for j in range(first):
                radius[j] *= 2
            _move_box(master, lp, centre, radius)
        elif status not in (OPTIMAL, UNBOUNDED):  # the latter, while a group has no cut
            break
        elif status == UNBOUNDED or not recall_cuts(master, lp):
            added = add_new_cuts(master, lp, job.x, ALL if status == UNBOUNDED else VIOLATED)
            if master.cost < least or not added:
                if not (_widen(master, lp, radius) or added):
                    return True
                least = master.cost
                copy(centre, job.x, first)
                _move_box(master, lp, centre, radius)
    return False


@compiled
def _view(numbers: Reals, count: int) -> Floats:
    view: Floats = carray(pointer(address_of(numbers)), count, np.float64)
    return view


@compiled
def _search(master: Master, root: LP, solution: Reals) -> bool:
    instance, model = master.instance, master.model
    drop_slack_rows(root)
    model.starts[0], model.separator = address_of(root), master.method.separate
    costs, data = (
        _view(master.costs, model.n),
        _view(master.bounds, 2 * (model.n + model.rows.count)),
    )
    table, integers = table_for(instance, model), carray(pointer(take(instance, 1)), 1, np.int64)
    reals = _view(Reals(instance.free), (instance.end - instance.free) // 8)
    integers[0] = instance.deadline_at
    arguments = costs, data, table, _view(solution, model.n), reals, integers
    return bool(call_address(master.method.branch_and_cut, arguments) == OPTIMAL)


@step
def _holds(master: Master, solution: Reals) -> bool:
    """Whether each scenario has a recourse, and all cost what the master problem takes them to."""
    instance, first, total, size = master.instance, master.instance.layout.first_columns, 0.0, 0.0
    if not solve_subproblems(master, solution):
        return False
    for b in range(master.method.block_count):
        sub = Subproblem(master.subproblems[b])
        for s in range(instance.count):
            lp = LP(sub.lps + 8 * s * sub.block.lp_words)
            cost, terms = checked_cost(sub, lp, Reals(instance.outcomes[s]))
            total += instance.probabilities[s] * cost
            size += instance.probabilities[s] * terms
    for j in range(first):
        size += abs(master.costs[j] * solution[j])
    return is_within_gap(
        total, dot(master.costs + first, solution + first, master.group_count), size
    )


@step
def _new_master(instance: Instance) -> Master:
    master = Master(take(instance, _MASTER))
    master.instance, master.method = instance, Method(instance.layout.method)
    master.x = Reals(take(instance, instance.layout.first_columns))
    return master


def l_shaped(
    _: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    """A kernel. STALLED unless it proves an optimum."""
    instance = new_instance(data, table, reals, integers[-1])
    master, layout = _new_master(instance), instance.layout
    whole = _open(master, address_of(layout.whole))
    if whole.status != OPTIMAL:
        return STALLED
    locate(LP(whole.job.stack))
    copy(master.x, whole.job.x, layout.first_columns)
    _open_blocks(master)
    _allocate(master)
    _set_columns(master, whole.job)
    root, solution = _root(master, whole.job.rows), Reals(take(instance, master.model.n))
    if not (_relax(master, root) and _search(master, root, solution) and _holds(master, solution)):
        return STALLED
    for j in range(layout.first_columns):
        x[j] = solution[j] / master.stretch[j] * layout.column_scale[j] / instance.size_factor
    return OPTIMAL

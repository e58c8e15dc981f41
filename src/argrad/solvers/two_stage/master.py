"""The master problem of the L-shaped method: x, then a variable for each group's mean cost.

Its rows are the first stage's, and then all cuts so far. The tableau holds those that bind.
"""

from __future__ import annotations

import math

import numpy as np

from argrad._runtime.jit import call_address, is_past, nonliteral, step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear, copy
from argrad._runtime.products import dot, largest
from argrad.solvers.milp.job import try_incumbent
from argrad.solvers.milp.proofs import is_feasible
from argrad.solvers.milp.simplex import OPTIMAL
from argrad.solvers.milp.state import LP, Job, Model, Rows, activity, tolerance
from argrad.solvers.milp.tableau import add_row, drop_slack_rows, locate
from argrad.solvers.two_stage.instance import Instance
from argrad.solvers.two_stage.state import Group, Method, Subproblem

GIVE_UP = -1
NO_GROUP, VIOLATED, ALL = map(nonliteral, (-1, 0, 1))
_AWAY = 0.01  # from an integer: a kink that is nearer gains nothing by rounding
_MAX_ENTRY = 2.0**10  # of an optimality cut, whose group has the entry 1 if this allows


class Master(Struct):
    instance: Instance
    method: Method
    subproblems: Ints
    group_count: int
    groups: Ints
    model: Model
    costs: Reals
    bounds: Reals  # as a job's
    stretch: Reals  # a variable here is this times the subproblems': integers have the user's units
    row_count: int
    group_of: Ints  # of a cut
    x: Reals  # the last point that was evaluated, in the subproblems' units
    cost: float  # there
    theta: Reals  # the groups' costs there
    work: float  # that it took
    deepest: Ints  # scratch space, by group
    depths: Reals


@step
def store_row(master: Master, job: Job, index: Ints, entry: Reals, count: int, g: int) -> float:
    """Append a row over the subproblems' x, less group g if that is not -1. It needs its sides.

    Returns the factor that it was scaled by, or 0 if there is no room.
    """
    rows, i = job.rows, master.row_count
    start = end = rows.start[i]
    if i == master.method.max_cuts or end + count >= master.method.max_entries:
        return 0.0
    for e in range(count):
        rows.index[end], rows.entry[end] = index[e], entry[e] / master.stretch[index[e]]
        end += entry[e] != 0
    size = largest(rows.entry + start, end - start)
    if g >= 0:
        rows.index[end], rows.entry[end] = master.instance.layout.first_columns + g, -1.0
        size, end = max(size / _MAX_ENTRY, 1.0), end + 1
    factor = math.ldexp(1.0, 1 - math.frexp(size)[1])
    for e in range(start, end):
        rows.entry[e] *= factor
    rows.start[i + 1], rows.count, master.row_count = end, i + 1, i + 1
    return factor


@step
def _excess(lp: LP, i: int) -> float:
    """By how much the located x breaks a cut, beyond the tolerance."""
    side = lp.job.rows.upper[i]
    return activity(lp.job.rows, i, lp.job.x) - side - 2 * tolerance(lp.feasible, side)


@step
def _make_room(master: Master, lp: LP) -> None:
    if lp.rows + 2 * master.group_count > master.model.max_rows:
        drop_slack_rows(lp)
        locate(lp)


@step
def recall_cuts(master: Master, lp: LP) -> int:
    """Of the cuts so far, add each group's most violated, and count them."""
    job, added = lp.job, 0
    clear(master.depths, master.group_count)
    for i in range(master.model.required, master.row_count):
        excess, g = _excess(lp, i), master.group_of[i]
        if excess > master.depths[g]:
            master.depths[g], master.deepest[g] = excess, i
    job.work += job.rows.start[master.row_count]
    _make_room(master, lp)
    for g in range(master.group_count):
        if master.depths[g] > 0:
            added += add_row(lp, job.n + master.deepest[g])
    return added


@step
def solve_subproblems(master: Master, x: Reals) -> bool:
    master.work = 0.0
    for j in range(master.instance.layout.first_columns):
        master.x[j] = x[j] / master.stretch[j]
    for b in range(master.method.block_count):
        address = master.subproblems[b]
        if call_address(master.method.evaluate, (address, address_of(master.x))) != OPTIMAL:
            return False
        master.work += Subproblem(address).job.work
    return not is_past(master.instance.deadline_at)


@step
def add_new_cuts(master: Master, lp: LP, x: Reals, which: int) -> int:
    """Evaluate x, and add ALL its cuts, or those VIOLATED by the located LP. Count or GIVE_UP."""
    job, rows, added = lp.job, lp.job.rows, 0
    if not solve_subproblems(master, x):
        return GIVE_UP
    job.work += master.work
    master.cost = dot(master.costs, x, master.instance.layout.first_columns)
    _make_room(master, lp)
    for g in range(master.group_count):
        group = Group(master.groups[g])
        links, columns, theta = group.block.links, group.block.columns, group.cut[group.block.links]
        for j in range(links):
            theta += group.cut[j] * master.x[columns[j]]
        master.theta[g] = theta
        master.cost += np.inf if group.infeasibility else group.probability * theta
        for kind in range(1 + (group.infeasibility > 0)):
            cut, i = group.feasibility_cut if kind else group.cut, master.row_count
            if not cut[links] > -np.inf:
                continue
            factor = store_row(master, job, columns, cut, links, NO_GROUP if kind else g)
            if not factor:
                return GIVE_UP
            rows.lower[i], rows.upper[i], master.group_of[i] = -np.inf, -factor * cut[links], g
            if which == VIOLATED and not _excess(lp, i) > 0:
                master.row_count = i
            elif add_row(lp, job.n + i):
                added += 1
            elif not added:
                return GIVE_UP
    return added


@step
def _add_slopes(rows: Rows, i: int, sign: float, slopes: Reals) -> float:
    """Of optimality cut i, read as theta >= slopes'x + constant. Returns the constant."""
    last = rows.start[i + 1] - 1
    for e in range(rows.start[i], last):
        slopes[rows.index[e]] -= sign * rows.entry[e] / rows.entry[last]
    return rows.upper[i] / rows.entry[last]


@step
def _add_secant(master: Master, lp: LP, one: int, other: int) -> int:
    """Mixed-integer rounding of two cuts of a group (Bodur and Luedtke 2017). Counts what it adds.

    If they differ by a multiple of an integer form p of x, their kink lies between two values of p,
    and at integer points the secant between those is a cut too.
    """
    job, g, first = lp.job, master.group_of[one], master.instance.layout.first_columns
    rows, slopes, change, block = job.rows, job.vector, job.sizes, Group(master.groups[g]).block
    clear(slopes, first)
    clear(change, first)
    constant = _add_slopes(rows, one, 1.0, slopes)
    rise = _add_slopes(rows, other, 1.0, change) - _add_slopes(rows, one, -1.0, change)
    noise, unit = 1e-13 * (largest(slopes, first) + largest(change, first)), np.inf
    for j in range(first):
        unit = min(unit, abs(change[j])) if abs(change[j]) > noise else unit
    kink = -rise / unit
    share = np.ceil(kink) - kink
    if not (_AWAY < share < 1 - _AWAY and unit > 1e6 * noise):
        return 0
    for at in range(block.links):
        j = block.columns[at]
        multiple = np.rint(change[j] / unit) * job.model.integer[j]
        if abs(change[j] - multiple * unit) > noise:
            return 0
        slopes[at] = (slopes[j] + share * change[j]) * master.stretch[j]  # at <= j
    i, factor = master.row_count, store_row(master, job, block.columns, slopes, block.links, g)
    if factor:
        constant -= share * unit * np.floor(kink)
        rows.lower[i], rows.upper[i], master.group_of[i] = -np.inf, -factor * constant, g
        if _excess(lp, i) > 0 and add_row(lp, job.n + i):
            return 1
        rows.count = master.row_count = i
    return 0


@step
def _add_secants(master: Master, lp: LP) -> int:
    """For the groups that have two optimality cuts which bind."""
    job, added = lp.job, 0
    _make_room(master, lp)
    for g in range(master.group_count):
        master.deepest[g] = -1
    for k in range(lp.cols):
        i = lp.nonbasic[k] - job.n
        if i >= job.model.required and job.rows.start[i + 1] > job.rows.start[i]:
            g = job.rows.index[job.rows.start[i + 1] - 1] - master.instance.layout.first_columns
            if g >= 0:
                added += (
                    _add_secant(master, lp, master.deepest[g], i) if master.deepest[g] >= 0 else 0
                )
                master.deepest[g] = i
    job.work += 8 * job.n
    return added


def separate(address: int) -> int:
    """For the branch and cut of `milp`: new cuts at the root and at integer points."""
    lp = LP(address)
    job, master, is_integral = lp.job, Master(address_of(lp.job.model.network)), True
    first, x, job.rows.count = master.instance.layout.first_columns, job.reach, master.row_count
    recalled = recall_cuts(master, lp)
    if recalled:
        return recalled
    for j in range(first):
        x[j] = min(max(job.x[j], lp.lower[j]), lp.upper[j])
        if job.model.integer[j]:
            is_integral &= abs(x[j] - np.rint(x[j])) <= 4 * tolerance(lp.feasible, x[j])
    if not is_integral:
        added = 0 if lp.depth else add_new_cuts(master, lp, x, VIOLATED)
        return added if added else _add_secants(master, lp)
    for j in range(first):
        x[j] = np.rint(x[j]) if job.model.integer[j] else x[j]
    added = add_new_cuts(master, lp, x, VIOLATED)
    if added > 0 and abs(master.cost) < np.inf:
        copy(x + first, master.theta, master.group_count)
        if is_feasible(job, x):
            try_incumbent(job, x)
    return added

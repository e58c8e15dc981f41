"""The kernel for any linear program: see `_runtime.batch` for the arguments."""

import numpy as np
from numba import carray

from argrad._runtime.answers import STALLED, Floats, Integers
from argrad._runtime.jit import call_address, pointer, step
from argrad._runtime.memory import Ints, address_of, copy
from argrad.solvers.milp.job import load_costs, slack_basis, try_incumbent, unload
from argrad.solvers.milp.node import UNRESOLVED
from argrad.solvers.milp.search import cut_root, search
from argrad.solvers.milp.simplex import INFEASIBLE, OPTIMAL, leaving_row, make_dual_feasible
from argrad.solvers.milp.state import LP, TOO_SLOW, Job, Model, Rows, clone, new_job
from argrad.solvers.milp.tableau import drop_slack_rows, reload

_MODEL, _ROWS = Model.words(), Rows.words()
BLOCK_WORDS = 1 + _MODEL + _ROWS


@step
def _nearest_start(model: Model, costs: Floats) -> int:
    best, highest = 0, -np.inf
    for start in range(model.start_count):
        cosine, direction = 0.0, model.directions + start * model.n
        for j in range(model.n):
            cosine += direction[j] * (costs[j] if costs[j] < np.inf else 0.0)
        best, highest = start if cosine > highest else best, max(highest, cosine)
    return best


@step
def _try_stored_solutions(lp: LP) -> None:
    job, model, best, least = lp.job, lp.job.model, -1, np.inf
    for known in range(model.incumbent_count):
        x, objective = model.incumbents + known * job.n, 0.0
        for j in range(job.n):
            objective += job.costs[j] * x[j]
        if objective < least:
            allowed = True
            for j in range(job.n):
                allowed &= (lp.lower[j] <= x[j]) & (x[j] <= lp.upper[j])
            if allowed:
                best, least = known, objective
    if best >= 0:
        try_incumbent(job, model.incumbents + best * job.n)


@step
def _solve(job: Job, costs: Floats) -> int:
    model, lp = job.model, LP(job.stack)
    for i in range(model.required):
        if job.rows.lower[i] > job.rows.upper[i]:
            return INFEASIBLE
    start = _nearest_start(model, costs)
    if model.starts[start] == TOO_SLOW:
        return STALLED
    if model.starts[start]:
        if not clone(job, LP(model.starts[start]), job.stack):
            return STALLED
        copy(lp.lower, job.bounds, 2 * job.n)
    else:
        for j in range(job.n):
            job.marks[j] = 1
        if not slack_basis(job):
            return STALLED
    status = load_costs(lp, costs)
    if status != OPTIMAL:
        return status
    reload(lp)
    make_dual_feasible(lp)
    if model.root_only:
        solved = cut_root(lp) != UNRESOLVED and leaving_row(lp) < 0
        drop_slack_rows(lp)
        return OPTIMAL if solved else STALLED
    _try_stored_solutions(lp)
    return search(lp)


def branch_and_cut(
    costs: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    """FAILED if it cannot prove its answer. If out of work, x is its best solution, or NaN."""
    job = new_job(table, data, reals, integers[-1])
    status = _solve(job, costs)
    unload(job, x)
    return status


def on_block(
    costs: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    """`branch_and_cut` on one block of a block diagonal program, whose number ends `data`.

    `table` holds the halves of the first block's Model, and then those of that function's address.
    """
    first, block = Model(int(table[0, 0]) + (int(table[0, 1]) << 32)), int(data[-1])
    at = integers.ctypes.data
    model, rows = Model(at + 8), Rows(at + 8 * (1 + _MODEL))
    copy(Ints(address_of(model)), Ints(address_of(first)), _MODEL)
    copy(Ints(address_of(rows)), Ints(address_of(first.rows)), _ROWS)
    columns, checked, stored = block * model.n, block * model.checked, block * rows.count
    model.scale, model.units = first.scale + columns, first.units + columns
    model.floor, model.exact_below = first.floor + checked, first.exact_below + checked
    model.rows, rows.start, rows.spacing = rows, rows.start + stored, rows.spacing + stored
    halves = carray(pointer(at), (1, 2), np.uint32)
    halves[0, 0], halves[0, 1] = address_of(model) % 2**32, address_of(model) >> 32
    search = int(table[1, 0]) + (int(table[1, 1]) << 32)
    return int(call_address(search, (costs, data, halves, x, reals, integers)))

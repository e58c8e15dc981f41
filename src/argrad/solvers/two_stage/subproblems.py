"""The recourse LPs. Each block of each scenario keeps its tableau from one x to the next.

The links are fixed columns, so a new x moves only the basic values, and most bases stay optimal.
Tableaux only suggest: cuts are derived again from the rows, and answers are checked against them.
"""

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers
from argrad._runtime.jit import call_address, nonliteral, step
from argrad._runtime.memory import Reals, address_of, clear, copy
from argrad._runtime.products import dot, dot_rows, largest, padded
from argrad.solvers.milp.job import slack_basis
from argrad.solvers.milp.proofs import NEGLIGIBLE
from argrad.solvers.milp.simplex import FAILED, INFEASIBLE, OPTIMAL, leaving_row, make_dual_feasible
from argrad.solvers.milp.state import LP, Job, clone
from argrad.solvers.milp.tableau import add_row, locate, rebuild, reload
from argrad.solvers.two_stage.instance import (
    Block,
    Instance,
    known_number,
    new_instance,
    take,
    uncertain_number,
)
from argrad.solvers.two_stage.state import Group, Method, Subproblem, job_for

_GAP = 1e-9  # between a cost and its bound, beside the size of its terms
_ROW_ERROR = 1e-9  # beside the size of a row's terms
_TIGHT = 1e-13  # the simplex method's tolerance, for an answer that has failed its check
_OBJECTIVE = nonliteral(-1)  # in place of a row
_SUBPROBLEM = Subproblem.words()


@step
def _simplex(sub: Subproblem, lp: LP) -> int:
    return int(call_address(Method(sub.instance.layout.method).simplex, (address_of(lp),)))


@step
def _load_outcome(sub: Subproblem, outcome: Reals) -> None:
    for p in range(sub.block.uncertain):
        sub.numbers[sub.block.at[p]] = uncertain_number(sub.instance, sub.block, p, outcome)


@step
def _load_bounds(sub: Subproblem, lp: LP) -> None:
    """And the costs. The basis is then dual feasible, if need be by shifts."""
    copy(lp.lower, sub.job.bounds, 2 * sub.job.n)
    for j in range(sub.block.links):
        lp.lower[j] = lp.upper[j] = sub.x[j]
    reload(lp)
    make_dual_feasible(lp)


@step
def _refresh(sub: Subproblem, lp: LP) -> None:
    """Compute the basic values anew, without the errors of the steps that led here."""
    for j in range(sub.block.links):
        lp.at[j] = lp.low[j] = lp.high[j] = sub.x[j]
    for k in range(lp.cols, lp.stride):
        lp.at[k] = 0.0
    dot_rows(lp.value, lp.at, lp.T, lp.stride, lp.rows, lp.stride)


def open_block(instance_at: int, block_at: int, x_at: int) -> int:
    """The address of a new subproblem, which is solved for x and the mean outcome."""
    instance, block, x = Instance(instance_at), Block(block_at), Reals(x_at)
    sub, n, rows = Subproblem(take(instance, _SUBPROBLEM)), block.model.n, block.model.rows
    sub.numbers = numbers = Reals(take(instance, block.size))
    for at in range(block.size):
        numbers[at] = known_number(instance, block, at)
    sub.job = job = job_for(instance, block.model, numbers + n, block.job_words + block.lp_words)
    job.costs, job.rows.entry = numbers, numbers + (3 * n + 2 * rows.count)
    width = padded(block.links)
    sub.instance, sub.block, sub.lps, sub.x = instance, block, 0, Reals(take(instance, 2 * width))
    sub.change = sub.x + width
    clear(sub.x, 2 * width)
    for j in range(block.links):
        sub.x[j] = x[block.columns[j]]
    _load_outcome(sub, instance.mean)
    for j in range(n):
        job.marks[j] = 1
    slack_basis(job)
    lp = LP(job.stack)
    for i in range(rows.count):
        add_row(lp, n + i)
    _load_bounds(sub, lp)
    sub.status = _simplex(sub, lp)
    _refresh(sub, lp)
    return int(address_of(sub))


@step
def _start(sub: Subproblem, lp: LP) -> None:
    """Make the loaded scenario's LP, with the basis of the mean outcome."""
    job, mean = sub.job, LP(sub.job.stack)
    clone(job, mean, address_of(lp))
    if sub.block.has_uncertain_entries:
        locate(lp)
        rebuild(lp)
        locate(lp)
        for r in range(mean.rows):  # a rebuilt tableau has only the rows that bind
            if mean.basic[r] >= job.n:
                add_row(lp, mean.basic[r])
    _load_bounds(sub, lp)


@step
def _relax_row(job: Job, i: int, multiplier: float) -> float:
    """Take a multiple of a row from the job's `reduced`. Returns the least that it can come to."""
    rows, reduced = job.rows, job.reduced
    side = rows.lower[i] if multiplier > 0 else rows.upper[i]
    if multiplier == 0 or abs(side) == np.inf:
        return 0.0
    index, entry, sizes = rows.index, rows.entry, job.errors
    for e in range(rows.start[i], rows.start[i + 1]):
        reduced[index[e]] -= multiplier * entry[e]
        sizes[index[e]] += abs(entry[e])
    return multiplier * side


@step
def _derive(sub: Subproblem, lp: LP, r: int, cut: Reals) -> None:
    """The Lagrangian bound of the basis, or with r from 0 up, the Farkas proof of that row.

    The constant is -inf if the multipliers bound nothing.
    """
    job, links = sub.job, sub.block.links
    n, reduced, row, sign, constant, size = job.n, job.reduced, lp.d, 1.0, 0.0, 0.0
    for j in range(n):
        reduced[j], job.errors[j] = job.costs[j] if r < 0 else 0.0, 0.0
    if r >= 0:
        row, sign = lp.T + r * lp.stride, 1.0 if lp.value[r] > lp.row_high[r] else -1.0
        if lp.basic[r] >= n:
            constant, size = _relax_row(job, lp.basic[r] - n, -sign), 1.0
    for k in range(links, lp.cols):
        if lp.nonbasic[k] >= n and abs(row[k]) > 1e-14:
            constant += _relax_row(job, lp.nonbasic[k] - n, sign * row[k])
            size = max(size, abs(row[k]))
    noise = min(NEGLIGIBLE * size, 1e-9) + 1e-14 * size + 2e-12
    for j in range(links, n):
        if abs(reduced[j]) > noise * max(job.errors[j], 1.0):
            constant += reduced[j] * (lp.lower[j] if reduced[j] > 0 else lp.upper[j])
    for j in range(links):
        cut[j] = reduced[j]
    cut[links] = constant


@step
def _cut_value(cut: Reals, x: Reals, links: int) -> float:
    return cut[links] + dot(cut, x, links)


@step
def _note_infeasible(sub: Subproblem, lp: LP, group: Group) -> bool:
    """Keep the deepest feasibility cut of the group. False if this one proves nothing."""
    cut, links = sub.job.vector, sub.block.links
    _derive(sub, lp, leaving_row(lp), cut)
    depth = _cut_value(cut, sub.x, links) / largest(cut, links)
    if depth > group.infeasibility:
        group.infeasibility = depth
        copy(group.feasibility_cut, cut, links + 1)
    return 0 < depth < np.inf


@step
def _evaluate_group(sub: Subproblem, group: Group, is_new: bool) -> bool:
    instance, block, links, total = sub.instance, sub.block, sub.block.links, group.cut
    moves, width = sub.job.column, padded(links)
    clear(total, links + 1)
    group.infeasibility = 0.0
    for s in range(group.start, group.stop):
        lp, cut = LP(sub.lps + 8 * s * block.lp_words), sub.cuts + s * (links + 1)
        if is_new:
            _load_outcome(sub, Reals(instance.outcomes[s]))
            _start(sub, lp)
        else:
            dot_rows(moves, sub.change, lp.T, lp.stride, lp.rows, width)
            for r in range(lp.rows):
                lp.value[r] += moves[r]
        if is_new or lp.shifted or leaving_row(lp) >= 0:
            _load_outcome(sub, Reals(instance.outcomes[s]))
            status = _simplex(sub, lp)
            if status != OPTIMAL and not (
                status == INFEASIBLE and _note_infeasible(sub, lp, group)
            ):
                return False
            _derive(sub, lp, _OBJECTIVE, cut)
        share = instance.probabilities[s] / group.probability
        for j in range(links + 1):
            total[j] += share * cut[j]
    return True


def evaluate(address: int, x_at: int) -> int:
    """Give each group of a subproblem its cuts at x. The job's `work` is then this call's."""
    sub, x = Subproblem(address), Reals(x_at)
    instance, block, job, is_new = sub.instance, sub.block, sub.job, sub.lps == 0
    for j in range(block.links):
        sub.change[j], sub.x[j] = x[block.columns[j]] - sub.x[j], x[block.columns[j]]
    job.work = 0.0
    if is_new:
        sub.lps, job.end = take(instance, instance.count * block.lp_words), instance.end
        sub.cuts = Reals(take(instance, instance.count * (block.links + 1)))
    elif largest(sub.change, block.links) == 0:
        return OPTIMAL
    job.work = instance.count * (30.0 + job.rows.count * (2 + block.links / 4))
    for g in range(sub.group_count):
        if not _evaluate_group(sub, Group(sub.groups[g]), is_new):
            return FAILED
    return OPTIMAL


@step
def _is_feasible(sub: Subproblem, lp: LP) -> bool:
    """Leaves the solution in the job's `x`. The links excuse only their own rounding."""
    job, links = sub.job, sub.block.links
    rows, x, floor, holds = job.rows, job.x, 0.0, True
    locate(lp)
    for j in range(links):
        x[j] = sub.x[j]
    for j in range(links, job.n):
        x[j] = min(max(x[j], lp.lower[j]), lp.upper[j])
        floor, holds = max(floor, abs(x[j])), holds & (x[j] >= lp.lower[j])
    floor = 1e-3 * min(floor + 0.1, 1e3)
    for i in range(rows.count):
        value = terms = 0.0
        for e in range(rows.start[i], rows.start[i + 1]):
            j, a = rows.index[e], rows.entry[e]
            value += a * x[j]
            terms += abs(a) * (abs(x[j]) + floor * (j >= links))
        excess = max(rows.lower[i] - value, value - rows.upper[i])
        holds &= excess <= _ROW_ERROR * min(terms, 1e3 + terms / 1e3)
    return holds


@step
def checked_cost(sub: Subproblem, lp: LP, outcome: Reals) -> tuple[float, float]:
    """Of a solved LP, and the size of its terms. NaN if its solution breaks a row."""
    job = sub.job
    _load_outcome(sub, outcome)
    for attempt in range(2):
        if attempt:
            _refresh(sub, lp)
            lp.feasible = _TIGHT
            _simplex(sub, lp)
        if _is_feasible(sub, lp):
            cost = size = 0.0
            for j in range(sub.block.links, job.n):
                cost += job.costs[j] * job.x[j]
                size += abs(job.costs[j] * job.x[j])
            return cost, size
    return np.nan, np.nan


@step
def is_within_gap(cost: float, bound: float, size: float) -> bool:
    return abs(cost - bound) <= _GAP * (size + 1e-4) < np.inf


def best_recourse(
    x: Floats, data: Floats, table: Integers, answer: Floats, reals: Floats, integers: Integers
) -> int:
    """A kernel, for one outcome. `x` starts with the decision, and `answer` is (x, y, duals)."""
    instance = new_instance(data, table, reals, integers[-1])
    layout, method, size_factor = (
        instance.layout,
        Method(instance.layout.method),
        instance.size_factor,
    )
    duals, free = Reals(answer.ctypes.data) + layout.whole.model.n, instance.free
    for j in range(layout.first_columns):
        answer[j], x[j] = x[j], x[j] * size_factor / layout.column_scale[j]
    for b in range(method.block_count):
        instance.free, x_at = free, np.int64(x.ctypes.data)
        sub = Subproblem(
            call_address(method.open_block, (address_of(instance), method.blocks[b], x_at))
        )
        block, job, lp = sub.block, sub.job, LP(sub.job.stack)
        if sub.status != OPTIMAL:
            return STALLED
        cost, size = checked_cost(sub, lp, instance.mean)
        _derive(sub, lp, _OBJECTIVE, job.vector)
        if not is_within_gap(cost, _cut_value(job.vector, sub.x, block.links), size):
            return STALLED
        for j in range(block.links, job.n):
            column = block.columns[j]
            answer[column] = job.x[j] * layout.column_scale[column] / size_factor + 0.0
        for k in range(lp.cols):
            if lp.nonbasic[k] >= job.n:
                row = block.rows[lp.nonbasic[k] - job.n]
                duals[row] = lp.d[k] * layout.row_scale[row] / instance.cost_factor + 0.0
    return OPTIMAL

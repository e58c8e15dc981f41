"""What a search holds in memory.

Variables 0 to n - 1 are the model's. Variable n + i is the activity of row i, within that row's
bounds. The model's rows come first, and then the cuts of this solve.
"""

from __future__ import annotations

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear, copy
from argrad._runtime.products import padded
from argrad._runtime.simd import BLOCK

FEASIBLE, STRICT = 2e-10, 2e-14  # primal feasibility tolerances: normally, and on a retry
EPSILON = 1.2e-16  # over the relative error of one operation, to cover products of errors
ABSENT = -(2**62)  # the place of a variable that has no column; it rests at its lower bound
TOO_SLOW = -1  # a start from which even the LP takes too long


class Rows(Struct):
    """Compressed sparse rows, each with its bounds."""

    count: int
    start: Ints
    index: Ints
    entry: Reals
    lower: Reals
    upper: Reals
    spacing: Reals  # at integer points the activity is a multiple of this; 0 if of nothing


class Model(Struct):
    """What no solve changes. Its rows are the user's, the LP's, and then cuts for any costs."""

    n: int
    integer: Ints
    scale: Reals  # a variable of the user's is this times ours
    units: Reals  # these three are for the tolerances of `program`
    floor: Reals
    exact_below: Reals
    rows: Rows
    checked: int  # an answer is checked against the rows before this one
    first: int  # the LP is the rows from `first` up to `required`
    required: int
    max_rows: int  # in a tableau
    max_cuts: int
    max_entries: int  # of those cuts
    cut_rounds: int
    one_pass: bool  # over the tree, however large it looks
    base_work: float  # that a solve may do
    earned_work: float  # what it may add, as it prunes the first part of its tree
    process_node: int  # the address of `node.process_node`
    exact_solver: int  # the address of a function for unresolved nodes, or 0: see `exact_fallback`
    exact_solution: Reals  # where that function leaves a solution
    rule: int  # the address of the branching rule
    rule_data: int  # an address, for a rule that needs one
    separator: int  # the address of a function that adds lazy constraints or cuts, or 0;
    # it gets the address of a located LP, and counts them, or answers -1 to give up
    network: Ints  # for that function
    start_count: int  # a solve begins from the stored LP whose direction is nearest to its costs
    starts: Ints  # addresses; 0 for the slack basis, or TOO_SLOW
    directions: Reals
    incumbent_count: int
    incumbents: Reals
    root_only: bool


class Job(Struct):
    """One solve. `best` is its incumbent."""

    model: Model
    n: int
    bounds: Reals  # at the root: all lower ones, then all upper ones
    rows: Rows  # the model's, with this instance's bounds
    cuts: Rows
    costs: Reals  # scaled so that a typical one is about 1
    objective_step: float  # two objectives differ by a multiple of this; 0 if by anything
    is_exact: bool  # the costs are integers, on integers, and no gain is too small to count
    best: Reals
    has_best: bool
    min_gain: float  # the smallest improvement on `best` that counts
    aspiration: float  # a further gain that this pass over the tree asks for
    cutoff: float  # an objective that does not gain those two
    x: Reals  # these two are set by `locate`
    place: Ints  # of a variable: its row, or ~its column, or ABSENT
    reduced: Reals  # these two are set by the proofs, from the rows and not from the tableau
    errors: Reals  # of `reduced`, in units of EPSILON
    fractional: Ints  # the rows to choose from in branching
    choices: int
    gains: Reals  # pseudocosts: for variable j, the sums at 2 j (down) and 2 j + 1 (up)
    trials: Reals
    vector: Reals  # the rest is scratch space
    marks: Ints
    support: Ints
    entering: Ints
    ratios: Reals
    sizes: Reals
    reach: Reals
    column: Reals
    touched: Ints
    stack: int  # the addresses between which LPs are kept
    end: int
    work: float
    work_limit: float
    nodes: int
    pivots: int
    deadline_at: int


class LP(Struct):
    """A node's relaxation as a dense tableau: basic[r] moves by T[r, k] for each of nonbasic[k]."""

    job: Job
    rows: int
    cols: int
    stride: int  # of T
    objective: float
    shifted: bool  # d is not that of the true costs
    feasible: float  # FEASIBLE or STRICT
    depth: int
    pending: int  # the address of the next LP to process, or 0
    cuts: int  # how many of the job's hold here
    branch: int  # the last branching: 2 * variable + (1 if up), how far it moved, and from what
    distance: float
    before: float
    lower: Reals  # by variable of the model
    upper: Reals
    basic: Ints  # by row
    value: Reals
    row_low: Reals  # the bounds of the basic variable
    row_high: Reals
    weight: Reals  # for steepest edge: 1 + the squared norm of the row
    nonbasic: Ints  # by column
    at: Reals  # its value, and its bounds
    low: Reals
    high: Reals
    d: Reals  # reduced costs
    T: Reals


_JOB, _ROWS, _LP = Job.words(), Rows.words(), LP.words()


def words_needed(n: int, max_rows: int, max_cuts: int, max_entries: int) -> tuple[int, int]:
    """For a job, and for each LP that has a column for every variable."""
    job = _JOB + 2 * _ROWS + 20 * (n + BLOCK) + 3 * max_rows + 4 * max_cuts + 2 * max_entries + 1
    return job, _LP + 2 * n + 5 * max_rows + (5 + max_rows) * (n + BLOCK) + BLOCK


@step
def tolerance(feasible: float, value: float) -> float:
    """By how much a variable may violate a bound. It stays far below 1 for integers up to 1e12."""
    return feasible * (1 + min(abs(value), 1e3)) + 2e-15 * abs(value)


@step
def take(job: Job, words: int) -> int:
    job.stack += 8 * words
    return job.stack - 8 * words


@step
def new_job(table: Integers, data: Floats, memory: Floats, deadline_at: int) -> Job:
    """`table` holds the `halves` of a Model. `data` is (lower, upper, row lower, row upper)."""
    model = Model(int(table[0, 0]) + (int(table[0, 1]) << 32))
    at, bounds, n, wide = memory.ctypes.data, Reals(data.ctypes.data), model.n, model.n + BLOCK
    clear(Reals(at), _JOB)
    job = Job(at)
    job.model, job.n, job.deadline_at, job.cutoff = model, n, deadline_at, np.inf
    job.stack, job.end, job.work_limit = at + 8 * _JOB, at + 8 * len(memory), model.base_work
    job.rows, job.cuts = rows, cuts = Rows(take(job, _ROWS)), Rows(take(job, _ROWS))
    copy(Ints(address_of(rows)), Ints(address_of(model.rows)), _ROWS)
    job.bounds, rows.lower, rows.upper = bounds, bounds + 2 * n, bounds + 2 * n + rows.count

    reals, ints = Reals(take(job, 14 * wide)), Ints(take(job, 4 * wide))
    job.gains, job.trials, job.costs = reals, reals + 2 * wide, reals + 4 * wide
    job.best, job.x, job.reduced = reals + 5 * wide, reals + 6 * wide, reals + 7 * wide
    job.errors, job.vector, job.ratios = reals + 8 * wide, reals + 9 * wide, reals + 10 * wide
    job.sizes, job.reach = reals + 11 * wide, reals + 12 * wide
    job.place, job.marks, job.support = ints, ints + wide, ints + 2 * wide
    job.entering, job.fractional = ints + 3 * wide, Ints(take(job, model.max_rows))
    job.column, job.touched = Reals(take(job, model.max_rows)), Ints(take(job, model.max_rows))

    most, reals = model.max_cuts, Reals(take(job, 3 * model.max_cuts + model.max_entries))
    cuts.lower, cuts.upper, cuts.spacing = reals, reals + most, reals + 2 * most
    cuts.start = Ints(take(job, most + 1 + model.max_entries))
    cuts.entry, cuts.index = reals + 3 * most, cuts.start + most + 1
    cuts.count = cuts.start[0] = 0
    return job


@step
def new_lp(job: Job, at: int, cols: int) -> bool:
    """Lay out an LP at an address, and leave what its rows hold. False if there is no room."""
    n, m, stride = job.n, job.model.max_rows, padded(cols)
    columns = at + 8 * (_LP + 2 * n + 5 * m)
    columns += -columns % (8 * BLOCK)
    if columns + 8 * (5 + m) * stride > job.end:
        return False
    lp, reals = LP(at), Reals(at + 8 * _LP)
    lp.job, lp.cols, lp.stride, lp.lower, lp.upper = job, cols, stride, reals, reals + n
    reals = reals + 2 * n
    lp.value, lp.row_low, lp.row_high, lp.weight = reals, reals + m, reals + 2 * m, reals + 3 * m
    lp.basic, lp.nonbasic, reals = Ints(address_of(reals + 4 * m)), Ints(columns), Reals(columns)
    lp.at, lp.low, lp.high = reals + stride, reals + 2 * stride, reals + 3 * stride
    lp.d, lp.T = reals + 4 * stride, reals + 5 * stride
    return True


@step
def clone(job: Job, lp: LP, at: int) -> bool:
    """Copy an LP, which may be another job's, to an address. False if there is no room."""
    if not new_lp(job, at, lp.cols):
        return False
    new, m, n = LP(at), lp.rows, lp.cols
    new.rows, new.objective = m, lp.objective
    new.shifted, new.depth = lp.shifted, lp.depth
    new.pending, new.cuts, new.branch, new.feasible = 0, lp.cuts, -1, lp.feasible
    copy(new.lower, lp.lower, 2 * job.n)
    copy(new.basic, lp.basic, m)
    copy(new.value, lp.value, m)
    copy(new.row_low, lp.row_low, m)
    copy(new.row_high, lp.row_high, m)
    copy(new.weight, lp.weight, m)
    copy(new.nonbasic, lp.nonbasic, n)
    copy(new.at, lp.at, n)
    copy(new.low, lp.low, n)
    copy(new.high, lp.high, n)
    copy(new.d, lp.d, (1 + m) * lp.stride)  # T follows
    job.work += m * lp.stride / BLOCK + job.n
    return True


@step
def above(lp: LP) -> int:
    """The first free address."""
    return int(address_of(lp.T + lp.rows * lp.stride))


@step
def find_row(job: Job, variable: int) -> tuple[Rows, int]:
    i = variable - job.n
    return (job.rows, i) if i < job.rows.count else (job.cuts, i - job.rows.count)


@step
def activity(rows: Rows, i: int, x: Reals) -> float:
    total, index, entry = 0.0, rows.index, rows.entry
    for e in range(rows.start[i], rows.start[i + 1]):
        total += entry[e] * x[index[e]]
    return total


@step
def store_cut(job: Job, vector: Reals, lower: float, upper: float, spacing: float) -> int:
    """Keep lower <= vector'x <= upper. Returns its variable, or -1 if there is no room."""
    cuts, i, largest = job.cuts, job.cuts.count, 0.0
    end = cuts.start[i]
    if i == job.model.max_cuts or end + job.n > job.model.max_entries:
        return -1
    for j in range(job.n):
        cuts.index[end], cuts.entry[end] = j, vector[j]
        end += vector[j] != 0
    for e in range(cuts.start[i], end):
        largest = max(largest, abs(cuts.entry[e]))
    factor = math.ldexp(1.0, 1 - math.frexp(largest)[1])  # a power of two rounds nothing
    for e in range(cuts.start[i], end):
        cuts.entry[e] *= factor
    cuts.lower[i], cuts.upper[i], cuts.spacing[i] = factor * lower, factor * upper, factor * spacing
    cuts.start[i + 1], cuts.count = end, i + 1
    return job.n + job.rows.count + i

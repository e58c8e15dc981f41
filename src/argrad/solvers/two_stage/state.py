"""What the L-shaped method holds in memory.

Subproblems work in scaled units, in which every variable is continuous and about 1. A cut is a
slope for each of a block's links, and then a constant.
"""

from __future__ import annotations

import numpy as np
from numba import carray

from argrad._runtime.answers import Integers
from argrad._runtime.jit import compiled, pointer
from argrad._runtime.memory import Ints, Reals, Struct, address_of
from argrad.solvers.milp.simplex import solve
from argrad.solvers.milp.state import LP, Job, Model, new_job
from argrad.solvers.two_stage.instance import Block, Instance, take


class Method(Struct):
    """What no instance changes. Functions are called by address, so that each is compiled once."""

    block_count: int
    blocks: Ints  # the parts of the recourse that share no row
    simplex: int
    open_block: int
    master: Model  # without its rows and sizes. A lone recourse needs none of the rest
    max_cuts: int
    max_entries: int
    evaluate: int
    separate: int
    branch_and_cut: int


class Subproblem(Struct):
    """A block of one instance. Its job's stack has the LP of the mean outcome."""

    instance: Instance
    block: Block
    job: Job
    numbers: Reals  # of one scenario at a time
    status: int  # of the mean outcome
    x: Reals  # the links, as the LPs have them
    change: Reals
    group_count: int
    groups: Ints
    lps: int  # the address of the first scenario's, or 0 until they are made
    cuts: Reals  # of each scenario's basis


class Group(Struct):
    """Scenarios whose mean cost in one block is a variable of the master problem."""

    block: Block
    start: int
    stop: int
    probability: float
    cut: Reals  # the mean cost is at least this
    infeasibility: float  # of its worst scenario, or 0
    feasibility_cut: Reals  # which is at most 0 wherever that scenario has a recourse


@compiled
def table_for(instance: Instance, model: Model) -> Integers:
    """As the kernel of `milp` takes it."""
    table: Integers = carray(pointer(take(instance, 1)), (1, 2), np.uint32)
    table[0, 0], table[0, 1] = address_of(model) % 2**32, address_of(model) >> 32
    return table


@compiled
def job_for(instance: Instance, model: Model, bounds: Reals, words: int) -> Job:
    data = carray(pointer(address_of(bounds)), 2 * (model.n + model.rows.count), np.float64)
    memory = carray(pointer(take(instance, words)), words, np.float64)
    return new_job(table_for(instance, model), data, memory, instance.deadline_at)


def simplex(address: int) -> int:
    return solve(LP(address), np.inf)

"""One instance in compiled code: its scenarios, its units, and its numbers in those units."""

from __future__ import annotations

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear
from argrad.solvers.milp.state import Model


class Block(Struct):
    """Some rows and columns of the program.

    Its numbers are (costs, lower, upper, row lower, row upper, entries): `factor * known[source]`,
    and for those that are uncertain, `gain * outcome[of] + shift`.
    """

    model: Model  # has the pattern of the matrix
    links: int  # its first columns are first-stage variables, which it takes as given
    columns: Ints  # these two are their places in the program
    rows: Ints
    size: int  # of its numbers
    source: Ints
    factor: Reals
    uncertain: int
    at: Ints
    of: Ints
    gain: Reals
    shift: Reals
    has_uncertain_entries: bool
    max_groups: int  # these three are for the L-shaped method
    job_words: int
    lp_words: int


class Layout(Struct):
    """What no instance changes."""

    first_columns: int
    first_rows: int
    outcome_size: int
    known: Reals  # unless an instance has its own
    column_scale: Reals  # a variable of the user's is this times ours
    row_scale: Reals  # a row of ours is this times the user's
    whole: Block  # both stages, for one scenario
    method: int  # the address of what the kernel needs besides


class Instance(Struct):
    layout: Layout
    known: Reals
    count: int  # of the scenarios that have a probability
    outcomes: Ints  # their addresses
    probabilities: Reals
    mean: Reals  # outcome
    cost_factor: float  # these two are powers of two
    size_factor: float  # of variables, bounds and sides
    free: int  # the first address that is not taken
    end: int
    deadline_at: int


_INSTANCE = Instance.words()


@step
def take(instance: Instance, words: int) -> int:
    instance.free += 8 * words
    return instance.free - 8 * words


@step
def _inverse_size(exponents: int, count: int) -> float:
    """One over a geometric mean, as a power of two."""
    return math.ldexp(1.0, 1 - exponents // count) if count else 1.0


@step
def _choose_units(instance: Instance, sizes: Reals) -> None:
    """Typical costs and sides become 1. Bounds count only if uncertain: many are mere big Ms."""
    whole, known = instance.layout.whole, instance.known
    n, m, first = whole.model.n, whole.model.rows.count, instance.layout.first_rows
    cost_exponents = costs = side_exponents = sides = p = 0
    for at in range(3 * n + 2 * m):
        counts = at < n or 3 * n + first <= at < 3 * n + m or at >= 3 * n + m + first
        value = known[whole.source[at]] * whole.factor[at]
        if p < whole.uncertain and whole.at[p] == at:
            value = abs(whole.gain[p]) * sizes[whole.of[p]] + abs(whole.shift[p])
            counts, p = True, p + 1
        if counts and 0 < abs(value) < np.inf:
            exponent = math.frexp(value)[1]
            if at < n:
                cost_exponents, costs = cost_exponents + exponent, costs + 1
            else:
                side_exponents, sides = side_exponents + exponent, sides + 1
    instance.cost_factor = _inverse_size(cost_exponents, costs)
    instance.size_factor = _inverse_size(side_exponents, sides)


@step
def new_instance(data: Floats, table: Integers, memory: Floats, deadline_at: int) -> Instance:
    """`data` is S, S probabilities, S outcomes, and the known numbers if it has its own."""
    instance, start = Instance(memory.ctypes.data), Reals(data.ctypes.data)
    instance.layout = layout = Layout(int(table[0, 0]) + (int(table[0, 1]) << 32))
    instance.free = address_of(instance) + 8 * _INSTANCE
    instance.end, instance.deadline_at = address_of(instance) + 8 * len(memory), deadline_at
    scenarios, k, count = int(data[0]), layout.outcome_size, 0
    used = 1 + scenarios * (1 + k)
    instance.known = start + used if len(data) > used else layout.known
    for s in range(scenarios):
        count += data[1 + s] > 0
    instance.outcomes = Ints(take(instance, count))
    instance.probabilities = Reals(take(instance, count))
    instance.mean = mean = Reals(take(instance, 2 * k))
    instance.count, sizes = 0, mean + k
    clear(mean, 2 * k)
    for s in range(scenarios):
        probability, outcome = data[1 + s], start + (1 + scenarios + s * k)
        if probability > 0:
            instance.outcomes[instance.count] = address_of(outcome)
            instance.probabilities[instance.count] = probability
            instance.count += 1
            for i in range(k):
                mean[i] += probability * outcome[i]
                sizes[i] += probability * abs(outcome[i])
    _choose_units(instance, sizes)
    return instance


@step
def _unit(instance: Instance, block: Block, at: int) -> float:
    n, m = block.model.n, block.model.rows.count
    return instance.cost_factor if at < n else instance.size_factor if at < 3 * n + 2 * m else 1.0


@step
def known_number(instance: Instance, block: Block, at: int) -> float:
    return instance.known[block.source[at]] * block.factor[at] * _unit(instance, block, at)


@step
def uncertain_number(instance: Instance, block: Block, p: int, outcome: Reals) -> float:
    """The one whose place is the block's `at[p]`."""
    value = block.gain[p] * outcome[block.of[p]] + block.shift[p]
    return value * _unit(instance, block, block.at[p])

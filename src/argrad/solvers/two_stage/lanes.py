"""The extensive form with eight scenarios in the lanes of each number.

Scenarios share a pattern, so one pass serves a group of eight. The first stage has the same values
in all lanes, and whatever the scenarios add to it is averaged over the lanes.

Each finite bound of a variable or side of a row reads sign * x[node] - bound = t >= 0, and has a
multiplier z. For an equality, which has a negative index, t is 0 and z is free.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, address_of
from argrad._runtime.products import padded
from argrad._runtime.simd import BLOCK, broadcast, least, total
from argrad._runtime.vectors import Vectors, absolute
from argrad.solvers.two_stage.instance import Instance, known_number, take, uncertain_number
from argrad.solvers.two_stage.pattern import Pattern


class Form(Struct):
    pattern: Pattern
    deadline_at: int
    groups: int
    nodes: int  # the first stage's, and then each group's
    is_row: Ints
    weight: Vectors  # 1 in the first stage, and else BLOCK times the probability
    cost: Vectors  # with the weight
    x: Vectors  # a variable's value, or a row's activity
    dx: Vectors
    diagonal: Vectors  # Theta, the sum of its bounds' theta; for a row, inverted once factored
    q: Vectors  # the sum of sign * theta * h
    y: Vectors  # the sum of sign * z
    residual: Vectors  # of a variable's dual constraint
    kept_x: Vectors
    edges: int  # the entries of the matrix
    heads: Ints
    tails: Ints
    slots: Ints
    entry: Vectors
    starts: Ints  # these three are the factors
    below: Ints
    L: Vectors
    U: Reals  # the rows of D L' for the pattern's `dense` nodes, and then three of scratch space
    equalities: int
    inequalities: int
    node: Ints  # the rest is by bound
    sign: Reals
    bound: Vectors
    t: Vectors
    z: Vectors
    dt: Vectors
    dz: Vectors
    theta: Vectors  # a Newton step has dz = theta * (h - sign * dx[node])
    h: Vectors


_FORM = Form.words()


def words_needed(count: int, pattern: dict[str, Any], numbers: int) -> int:
    """For so many scenarios, of so many numbers each."""
    groups, first, starts = -(-count // BLOCK), pattern["first"], pattern["starts"]
    nodes = first + groups * (pattern["size"] - first)
    fill = starts[first] + groups * (starts[-1] - starts[first])
    vectors = 32 * nodes + 2 * groups * len(pattern["heads"]) + 2 * fill + numbers
    return int(_FORM + BLOCK * (vectors + 2) + (pattern["dense"] + BLOCK) ** 2)


@step
def _vectors(instance: Instance, count: int) -> Vectors:
    return Vectors(take(instance, BLOCK * count))


@step
def _allocate(instance: Instance, pattern: Pattern, first_edges: int, edges: int) -> Form:
    form, groups = Form(take(instance, _FORM)), (instance.count + BLOCK - 1) // BLOCK
    first_fill, fill = pattern.starts[pattern.first], pattern.starts[pattern.size]
    n = pattern.first + groups * (pattern.size - pattern.first)
    edges, fill = (
        edges + (groups - 1) * (edges - first_edges),
        fill + (groups - 1) * (fill - first_fill),
    )
    form.pattern, form.deadline_at, form.groups = pattern, instance.deadline_at, groups
    form.nodes, form.edges, form.equalities, form.inequalities = n, edges, 0, 0
    ints = Ints(take(instance, 5 * n + 1 + 3 * edges + fill))
    form.is_row, form.node, form.starts, ints = ints, ints + 2 * n, ints + 4 * n, ints + (5 * n + 1)
    form.heads, form.tails, form.slots = ints, ints + edges, ints + 2 * edges
    form.below, form.sign = ints + 3 * edges, Reals(take(instance, 3 * n)) + n
    instance.free += -instance.free % (8 * BLOCK)
    at = _vectors(instance, 30 * n + edges + fill)
    form.weight, form.cost, form.x, form.dx, form.y = at, at + n, at + 2 * n, at + 3 * n, at + 4 * n
    form.residual, form.diagonal, form.q = at + 5 * n, at + 6 * n, at + 7 * n
    form.kept_x, form.bound, form.t, form.z = at + 8 * n, at + 10 * n, at + 13 * n, at + 16 * n
    form.dt, form.dz, form.theta, form.h = at + 19 * n, at + 22 * n, at + 25 * n, at + 28 * n
    form.entry, form.L = at + 30 * n, at + (30 * n + edges)
    form.U = Reals(take(instance, (pattern.dense + 3) * padded(pattern.dense)))
    return form


@step
def _add_bounds(form: Form, i: int, lower: float, upper: float) -> None:
    """Whether a bound is finite does not differ by scenario."""
    if total(absolute(upper - lower)) == 0:
        form.equalities += 1
        b = -form.equalities
        form.node[b], form.sign[b], form.bound[b] = i, 1.0, lower
        return
    for sign, bound in ((1.0, lower), (-1.0, 0.0 - upper)):
        if least(bound) > -np.inf:
            b, form.inequalities = form.inequalities, form.inequalities + 1
            form.node[b], form.sign[b], form.bound[b] = i, sign, bound


@step
def _load_outcomes(instance: Instance, numbers: Vectors, group: int, weights: Reals) -> None:
    """Group -1 is the mean. In the last group, scenarios repeat and share their probability."""
    whole, lanes = instance.layout.whole, Reals(address_of(numbers))
    count = min(instance.count - BLOCK * group, BLOCK)
    for lane in range(BLOCK):
        outcome, weights[lane] = instance.mean, 1.0
        if group >= 0:
            s, copies = BLOCK * group + lane % count, (BLOCK - 1 - lane % count) // count + 1
            outcome = Reals(instance.outcomes[s])
            weights[lane] = BLOCK * instance.probabilities[s] / copies
        for p in range(whole.uncertain):
            lanes[BLOCK * whole.at[p] + lane] = uncertain_number(instance, whole, p, outcome)


@step
def shifted(place: int, first: int, shift: int) -> int:
    """From a place in the pattern to that in a group."""
    return place + shift if place >= first else place


@step
def new_form(instance: Instance) -> Form:
    layout, pattern = instance.layout, Pattern(instance.layout.method)
    whole, rows, first, starts = (
        layout.whole,
        layout.whole.model.rows,
        pattern.first,
        pattern.starts,
    )
    n, m, first_edges, edges = (
        whole.model.n,
        rows.count,
        rows.start[layout.first_rows],
        rows.start[rows.count],
    )
    form = _allocate(instance, pattern, first_edges, edges)
    numbers, weights = _vectors(instance, whole.size), _vectors(instance, 1)
    for at in range(whole.size):
        numbers[at] = broadcast(known_number(instance, whole, at))
    for group in range(-1, form.groups):
        _load_outcomes(instance, numbers, group, Reals(address_of(weights)))
        shift = max(group, 0) * (pattern.size - first)
        fill_shift = max(group, 0) * (starts[pattern.size] - starts[first])
        for k in range(first) if group < 0 else range(first, pattern.size):
            i, j = k + shift, pattern.items[k]
            form.is_row[i], form.weight[i] = j >= n, weights[0]
            form.cost[i] = weights[0] * numbers[j] if j < n else broadcast(0.0)
            at, width = (n + j, n) if j < n else (2 * n + j, m)
            _add_bounds(form, i, numbers[at], numbers[at + width])
            form.starts[i], form.starts[i + 1] = starts[k] + fill_shift, starts[k + 1] + fill_shift
            for a in range(starts[k], starts[k + 1]):
                form.below[a + fill_shift] = shifted(pattern.below[a], first, shift)
        for k in range(first_edges) if group < 0 else range(first_edges, edges):
            e = k + max(group, 0) * (edges - first_edges)
            form.heads[e], form.tails[e] = (
                pattern.heads[k] + shift,
                shifted(pattern.tails[k], first, shift),
            )
            form.slots[e], form.entry[e] = pattern.slots[k] + fill_shift, numbers[3 * n + 2 * m + k]
    return form


@step
def average_lanes(vectors: Vectors, count: int) -> None:
    for i in range(count):
        vectors[i] = broadcast(total(vectors[i]) / BLOCK)


@step
def slack(form: Form, b: int) -> float:
    """What t would be if x met the bound's equation."""
    return form.sign[b] * form.x[form.node[b]] - form.bound[b]

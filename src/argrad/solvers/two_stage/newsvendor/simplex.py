"""Maximises a sum of concave piecewise linear profits, subject to weights @ orders <= capacity.

This is the dual simplex method for piecewise linear programs (Fourer, 1985), with a long-step ratio
test. The tableau has a row for each capacity, whatever the number of scenarios. A nonbasic variable
stands at a breakpoint; a basic one is on a segment, whose slope is its price.
"""

from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step
from argrad.solvers.graph.heap import pop_min, push
from argrad.solvers.two_stage.newsvendor.segments import Segments

_TOLERANCE = 1e-12  # of a basic variable, relative to its range
ROUNDING = 1 + 2.0**-48  # a load that is this many times its capacity still fits


class Simplex(NamedTuple):
    """The tableau's columns are the products, the slacks and the right-hand side."""

    tableau: Floats
    basis: Integers
    places: Integers  # a nonbasic variable's breakpoint, or a basic one's segment
    values: Floats
    prices: Floats  # of a unit of each variable, at the capacities' dual values
    steps: Floats  # a heap of the dual steps at which variables reach their next segment
    movers: Integers


@compiled
def allocate_simplex(products: int, resources: int) -> Simplex:
    size = products + resources
    return Simplex(
        np.empty((resources, size + 1)),
        np.empty(resources, np.int64),
        np.empty(size, np.int64),
        np.empty(size),
        np.empty(size),
        np.empty(size + 1),
        np.empty(size + 1, np.int64),
    )


@step
def find_limits(weights: Floats, capacity: Floats, integer: bool, limits: Floats) -> None:
    """What fits of each product alone. It scales the tolerances, however tight a capacity is.

    A continuous order gets twice that: at a limit, it would lose its gradient in the capacity.
    """
    for j in range(len(limits)):
        limit = np.inf
        for i in range(len(capacity)):
            limit = min(limit, capacity[i] / weights[i, j]) if weights[i, j] else limit
        limits[j] = np.floor(limit * ROUNDING) if integer else 2 * limit


@step
def _start(weights: Floats, capacity: Floats, segments: Segments, simplex: Simplex) -> None:
    """Every product at its own optimum and the slacks basic, which is dual feasible."""
    (ends, gains, counts), tableau, n = segments, simplex.tableau, weights.shape[1]
    for j in range(n):
        simplex.places[j], simplex.values[j], simplex.prices[j] = counts[j], ends[j, counts[j]], 0.0
    for i in range(len(capacity)):
        j, room = n + i, capacity[i] if 0 < capacity[i] < np.inf else 0.0
        for other in range(len(counts)):
            tableau[i, other] = weights[i, other] if other < n and room else other == j
        ends[j, 0], ends[j, 1], gains[j, 0], counts[j] = 0.0, 2 * room, 0.0, 1
        tableau[i, len(counts)], simplex.basis[i] = room, j
        simplex.places[j], simplex.values[j], simplex.prices[j] = 0, 0.0, 0.0


@step
def _leaving_row(ends: Floats, counts: Integers, simplex: Simplex, first: int) -> int:
    """Compute the basic values, and return the row furthest off its segment, or -1.

    With `first` of 0 or more, it is instead the next such row from there on.
    """
    tableau, basis, places, values = simplex[:4]
    leaving, worst = -1, _TOLERANCE
    for j in basis:
        values[j] = 0.0
    for turn in range(len(basis)):
        i = turn if first < 0 else (first + turn) % len(basis)
        j, value = basis[i], tableau[i, len(values)]
        for other in range(len(values)):
            value -= tableau[i, other] * values[other]
        values[j] = value
        excess = max(ends[j, places[j]] - value, value - ends[j, places[j] + 1])
        if excess > worst * ends[j, counts[j]] and (first < 0 or leaving < 0):
            leaving, worst = i, excess / ends[j, counts[j]]
    return leaving


@step
def _ratio_test(row: int, segments: Segments, simplex: Simplex) -> int:
    """Move the prices, and variables across segments, until the row holds. Returns who enters."""
    (ends, gains, counts), (tableau, basis, places, values, prices, steps, movers) = (
        segments,
        simplex,
    )
    leaving = basis[row]
    is_above = values[leaving] > ends[leaving, places[leaving]]
    places[leaving] += is_above
    sign, size = 1.0 if is_above else -1.0, 0
    left = abs(values[leaving] - ends[leaving, places[leaving]])
    values[leaving], slack = ends[leaving, places[leaving]], ends[leaving, counts[leaving]]
    slack *= _TOLERANCE
    for j in range(len(counts)):
        rate = sign * tableau[row, j]
        k = places[j] - (rate < 0)
        if rate and 0 <= k < counts[j]:
            push(steps, movers, size, (prices[j] - gains[j, k]) / rate, j)
            size += 1
    while size:
        length, j = steps[0], movers[0]
        rate = sign * tableau[row, j]
        k, way = places[j] - (rate < 0), 1 - 2 * (rate < 0)
        left -= abs(rate) * (ends[j, k + 1] - ends[j, k])
        if left <= slack:
            for other in range(len(counts)):
                prices[other] -= length * sign * tableau[row, other]
            places[j], prices[j] = k, gains[j, k]
            return int(j)
        places[j] += way
        values[j], size = ends[j, places[j]], size - 1
        pop_min(steps, movers, size)
        if 0 <= k + way < counts[j]:
            push(steps, movers, size, (prices[j] - gains[j, k + way]) / rate, j)
            size += 1
    return -1


@step
def _pivot(tableau: Floats, row: int, entering: int) -> None:
    pivot = tableau[row, entering]
    for j in range(tableau.shape[1]):
        tableau[row, j] /= pivot
    for i in range(len(tableau)):
        factor = tableau[i, entering]
        if i != row and factor:
            for j in range(tableau.shape[1]):
                tableau[i, j] -= factor * tableau[row, j]


@step
def maximize(weights: Floats, capacity: Floats, segments: Segments, simplex: Simplex) -> bool:
    """Returns whether it found the optimum, which is then in `simplex.values`."""
    _start(weights, capacity, segments, simplex)
    ends, patience, seed = segments.ends, 100 * (1 + len(capacity)), 1
    for iteration in range(100 * patience):
        seed = seed * 48271 % 2147483647  # a random row ends any cycle among tied prices
        row = _leaving_row(ends, segments.counts, simplex, seed if iteration > patience else -1)
        if row < 0:
            for j in simplex.basis:
                k = simplex.places[j]
                simplex.values[j] = min(max(simplex.values[j], ends[j, k]), ends[j, k + 1])
            return True
        entering = _ratio_test(row, segments, simplex)
        if entering < 0:
            break
        _pivot(simplex.tableau, row, entering)
        simplex.basis[row] = entering
    return False

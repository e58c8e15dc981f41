"""How far an item's value must move, all else equal, before its decision changes.

This is cost ranging, by parametric solves, and so for any solver. All items of all instances are
probed together, each in a copy of its instance.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad import problems
from argrad._runtime.answers import Floats, Integers
from argrad.fit._rows import Instances
from argrad.problems.call import for_rows
from argrad.problems.partial import Partial
from argrad.problems.wrappers.wrapper import innermost

Mask = NDArray[np.bool_]
# For some cells and a move of each: whether its decision changes, and then the move at which the
# old decision ties with the new one, or NaN.
Probe = Callable[[Integers, Floats], tuple[Mask, Floats]]

BLOCK = 2**20  # numbers in the copies that are solved together
_FAR = 1e6  # times the size of all of an instance's values: a move that stands for any
_BINARY = ("Knapsack", "ShortestPath", "TerrainPath", "SpanningTree", "Assignment", "TSP")
_PRECISION = 1e-9
_MOST_SOLVES = 100


def of_costs(problem: problems.Problem, rows: Instances, values: Floats, w: Floats) -> Floats:
    """For the decisions `w`, which are optimal for the `values`. NaN for what is not on offer."""
    kind, is_offered = innermost(problem), np.isfinite(values).ravel()
    instance, w = np.arange(len(rows)).repeat(rows.sizes * rows.outputs), w.ravel()
    if isinstance(kind, problems.TopK):
        return _of_top_k(values.ravel(), w, instance, rows.outputs * rows.offsets[:-1])
    # A solution of 0 and 1 can change in one direction alone, and one solve finds the runner-up.
    is_binary = isinstance(kind, tuple(getattr(problems, name) for name in _BINARY))
    sizes = rows.totals(np.where(is_offered, abs(values.ravel()), 0))
    sizes = np.where(sizes > 0, sizes, 1.0)[instance]
    bare = replace(rows, x=rows.x[:, :0], given=None, keys=None)

    def probe(cells: Integers, moves: Floats) -> tuple[Mask, Floats]:
        copies, places = bare[instance[cells]], rows.places(instance[cells])
        own = cells + rows.outputs * (copies.offsets[:-1] - rows.offsets[instance[cells]])
        costs, old = values[places], rows.flat(w)[places]
        moved = costs.copy()
        moved.reshape(-1)[own] += moves
        new = copies.decide(moved, "nan")  # which is NaN if unbounded
        change, is_changed = new.ravel()[own] - w[cells], differs(new.ravel()[own], w[cells])
        loss = copies.totals(np.where(np.isfinite(costs), costs, 0) * (new - old))
        if problem._has_fixed:
            solve = for_rows(copies.problem, "values", copies.shaped(costs), copies.data)
            ends = (solve.fixed(copies.shaped(np.nan_to_num(x))) for x in (new, old))
            loss += solve.signed_values(np.subtract(*ends))
        return is_changed, -loss / np.where(is_changed, change, np.nan)

    found = np.where(is_offered, np.inf, np.nan)
    if isinstance(kind, Partial):  # whose last item may be none of the user's
        rows.wide(found)[:, len(kind.index) :] = np.nan
    # For a rise in value and for a fall: whether the variable has room to follow.
    lower, upper = (0, 1) if is_binary else _bounds(kind, rows)
    has_room = np.array([w > lower, w < upper])[:: 1 if problem.sense == "min" else -1]
    first = has_room * np.outer([2, -2], sizes)
    cells, step = np.flatnonzero(found > 0), max(BLOCK // (rows.outputs * rows.sizes.max()), 1)
    for block in np.split(cells, range(step, len(cells), step)):
        if is_binary:
            is_changed, ties = probe(block, moves := first[:, block].sum(axis=0))
            found[block] = np.where(is_changed, np.copysign(ties, moves), np.inf)
        else:
            found[block] = nearest(probe, block, first[:, block], 1e3, _FAR * sizes[block])
    return found


def _bounds(kind: problems.Problem, rows: Instances) -> tuple[Any, ...]:
    """Of each cell, as far as they are known."""
    own: list[Any]
    if isinstance(kind, Partial):
        places = np.resize(kind.index, kind.shape)
        own = [kind.whole.lower[places], kind.whole.upper[places]]
    else:
        own = kind._bounds(rows.data)[2:] if isinstance(kind, problems.MILP) else [-np.inf, np.inf]
    return tuple(np.broadcast_to(x, (len(rows), *kind.shape)).ravel() for x in own)


def _of_top_k(values: Floats, w: Floats, instance: Integers, starts: Integers) -> Floats:
    last_in = np.minimum.reduceat(np.where(w > 0, values, np.inf), starts)
    first_out = np.maximum.reduceat(np.where(w > 0, -np.inf, values), starts)
    own = np.where(np.isfinite(values), values, np.nan)
    found = np.where(w > 0, first_out[instance], last_in[instance]) - own
    return np.where(np.isinf(found), np.inf, found)


def differs(new: Floats, old: Floats) -> Mask:
    """By more than a solver's tolerance. NaN differs."""
    return ~np.isclose(new, old, rtol=1e-7, atol=1e-9)


def nearest(probe: Probe, cells: Integers, first: Floats, growth: float, last: Floats) -> Floats:
    """The smaller of the rise and the fall that change each cell's decision, or inf for neither.

    `first` has a rise and a fall for each, or 0 to skip one. They grow up to `last`, until the
    decision changes. From there, Newton's method (Dinkelbach 1967) ends on the breakpoint. Where a
    probe gives no tie to aim for, bisection takes over.
    """
    signs, move, low = np.sign(first.ravel()), abs(first.ravel()), np.zeros(first.size)
    cells, last, high = np.tile(cells, 2), np.tile(last, 2), np.full(first.size, np.inf)
    live, least = np.flatnonzero(move), 1e-15 * last
    for _ in range(_MOST_SOLVES):
        if not len(live):
            break
        is_changed, ties = probe(cells[live], (signs * move)[live])
        at, ties = move[live], np.maximum(ties * signs[live], low[live])
        low[live] = np.where(is_changed, low[live], at)
        high[live] = np.where(is_changed, np.fmin(ties, at), high[live])
        halves = np.where(np.isinf(high[live]), growth * at, (low[live] + high[live]) / 2)
        move[live] = np.where(np.isnan(ties), halves, high[live])
        is_open = low[live] < (1 - _PRECISION) * high[live] - least[live]
        is_open &= ~(ties >= (1 - _PRECISION) * at) & (low[live] < last[live])
        # The other direction may have settled it.
        live = live[is_open & (low[live] < np.roll(high, len(high) // 2)[live])]
    rise, fall = np.split(high, 2)
    return np.where(rise <= fall, rise, -fall)

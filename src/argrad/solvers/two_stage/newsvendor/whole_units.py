"""Restates a fractional optimum's neighbourhood as a knapsack, whose optimum is the integer one.

Rounding down loses some profit. No better solution has a larger reduced cost than that loss, which
leaves each order a short range. The units of a segment in that range are bundled in powers of two.
"""

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.jit import nonliteral, step
from argrad.solvers.two_stage.newsvendor.segments import Segments
from argrad.solvers.two_stage.newsvendor.simplex import ROUNDING, Simplex

_DOWN, _UP = nonliteral(-1), nonliteral(1)


@step
def round_if_whole(weights: Floats, capacity: Floats, values: Floats, orders: Floats) -> bool:
    """Returns whether the values are integers but for rounding, and still fit as such."""
    is_whole = True
    for j in range(len(orders)):
        orders[j] = np.rint(values[j])
        is_whole &= abs(orders[j] - values[j]) < 1e-9
    for i in range(len(capacity)):
        load = 0.0
        for j in range(len(orders)):
            load += weights[i, j] * orders[j]
        is_whole &= load <= capacity[i] * ROUNDING
    return is_whole


@step
def _reach(j: int, way: int, budget: float, segments: Segments, simplex: Simplex) -> float:
    """The last integer order, upward or downward, whose reduced cost is within the budget."""
    (ends, gains, counts), place = segments, simplex.places[j]
    for k in range(place - (way < 0), counts[j] if way > 0 else -1, way):
        cost, length = (
            max(way * (simplex.prices[j] - gains[j, k]), 0.0),
            ends[j, k + 1] - ends[j, k],
        )
        if cost * length > budget:
            return float(ends[j, place] + way * np.floor(budget / cost))
        budget, place = budget - cost * length, place + way
    return float(ends[j, place])


@step
def list_bundles(segments: Segments, simplex: Simplex, least: Floats, bundles: Floats) -> int:
    """Fill in each product's least order, and the bundles as columns: product, units, profit.

    Returns their number, which may be more than there was room for.
    """
    (ends, gains, counts), budget, count = segments, 0.0, 0
    for j in simplex.basis:
        budget += simplex.prices[j] * (simplex.values[j] % 1.0 + 1e-6) * (j < len(least))
    for j in range(len(least)):
        least[j] = _reach(j, _DOWN, budget, segments, simplex)
        most = _reach(j, _UP, budget, segments, simplex)
        for k in range(counts[j]):
            left, units = min(ends[j, k + 1], most) - max(ends[j, k], least[j]), 1.0
            while left > 0:  # sizes double, then halve: any count is a sum of some
                while units > left:
                    units /= 2
                at = min(count, bundles.shape[1] - 1)
                bundles[0, at], bundles[1, at], bundles[2, at] = j, units, units * gains[j, k]
                left, units, count = left - units, 2 * units, count + 1
    return count

"""Restates a knapsack in 64-bit integers, so that every load and every profit is an exact sum.

Integers stay as they are and short decimals count in their last digit. Other numbers go on a binary
grid of 60 bits, to which weights are rounded up. Floating point is left with the bounds alone.

A `model` is (capacities..., weights by resource...). It starts with minus its status if it has no
solution. An item that can never fit weighs one more than the capacity.
"""

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import compiled, nonliteral, step
from argrad.solvers.magnitudes import shrink_offset

_WEIGHT_BITS, _PROFIT_BITS = 60, 61  # of a capacity, and of all profits: a few add up in 63
_NO_INCUMBENT = nonliteral(0)


@step
def _scale_to_integers(numbers: Floats, largest: float) -> float:
    """Multiply by the smallest power of ten that makes all integers. Returns it, or else 0."""
    for scale in (1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6):
        if scale > 1 and largest * scale > 2**48:  # nearly any float would pass for a decimal
            break
        j = 0
        while j < len(numbers) and np.rint(numbers[j] * scale) / scale == numbers[j]:
            j += 1
        if j == len(numbers):
            for j in range(len(numbers)):
                numbers[j] = np.rint(numbers[j] * scale)
            return scale
    return 0.0


@step
def _grid(total: float, bits: int) -> tuple[float, float]:
    """The power of two that brings `total` under 2**bits, in two factors lest it overflow."""
    shift = bits - (math.frexp(total)[1] if total < np.inf else 1024 + 32)
    return math.ldexp(1.0, shift // 2), math.ldexp(1.0, shift - shift // 2)


@step
def _divide_by_gcd(numbers: Integers) -> int:
    divisor = 0
    for number in numbers:
        divisor = math.gcd(divisor, number)
        if divisor == 1:
            return 1
    for j in range(len(numbers) if divisor else 0):
        numbers[j] //= divisor
    return max(divisor, 1)


@step
def _shrink_weights(w: Integers, capacity: int) -> int:
    """Like `shrink_offset`, for weights near 0 or M. Returns the capacity that admits the same."""
    largest = remainders = 0
    for weight in w:
        largest = max(largest, weight)
    for weight in w:
        remainders += min(weight, largest - weight)
        if remainders >= largest // 32:
            return capacity
    offset, count = 2 * remainders + 2, (capacity + largest // 2) // largest
    for j in range(len(w)):
        w[j] -= (largest - offset) * (w[j] > largest // 2)
    return count * offset + min(max(capacity - count * largest, -remainders - 1), remainders)


@step
def _integer_resource(weights: Floats, capacity: float, w: Integers) -> int:
    """Fill in w, and return its capacity. Overwrites `weights`."""
    n, total = len(weights), 0.0
    for j in range(n):
        total, w[j] = total + weights[j], 0
    if capacity >= 2 * total:
        return 0
    for j in range(n):  # an item that is far too heavy has no say in the unit
        weights[j] = -1.0 if weights[j] > 2 * capacity else weights[j]
    scale = _scale_to_integers(weights, capacity)
    a, b = (1.0, 1.0) if scale and capacity < 2**_WEIGHT_BITS else _grid(capacity, _WEIGHT_BITS)
    # The slack lets 0.1 + 0.2 into 0.3, and 29 into 0.29 * 100. It stays well under one unit.
    scaled, max_slack = capacity * max(scale, 1.0) * a * b, 2.0**-20 if scale == 1 else 0.25
    slack = min(scaled * max(n, 32) * 2.0**-52, max_slack * a * b)
    limit = int(scaled) + int(scaled - np.floor(scaled) + slack)
    for j in range(n):
        weight = max(int(np.ceil(weights[j] * a * b)), weights[j] > 0) if weights[j] >= 0 else 0
        w[j], weights[j] = weight * (weight <= limit), weights[j] if weight <= limit else -1.0
    limit = _shrink_weights(w, limit)
    limit //= _divide_by_gcd(w)
    for j in range(n):
        w[j] = limit + 1 if weights[j] < 0 else w[j]
    return limit


@step
def _status(capacities: Floats, weights: Floats) -> int:
    for weight in weights:
        if not 0 <= weight < np.inf:
            return Status.INVALID_DATA.value
    for capacity in capacities:
        if not capacity >= 0:
            return Status.INFEASIBLE.value if capacity < 0 else Status.INVALID_DATA.value
    return Status.OPTIMAL.value


@compiled
def integer_models(rows: Floats, resources: int) -> Integers:
    """A model for each row of floats in the same layout, which it overwrites."""
    models, n = np.zeros(rows.shape, np.int64), rows.shape[1] // resources - 1
    for r in range(len(rows)):
        row, model = rows[r], models[r]
        status = _status(row[:resources], row[resources:])
        if status != Status.OPTIMAL.value:
            model[0] = -status
            continue
        for i in range(resources):
            at = resources + i * n
            model[i] = _integer_resource(row[at : at + n], row[i], model[at : at + n])
    return models


@step
def put_on_grid(values: Floats, is_integral: bool, profits: Integers) -> bool:
    """Positive values get positive profits. Returns whether they are the values, as integers."""
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    is_integral = is_integral and total < 2.0**_PROFIT_BITS
    a, b = (1.0, 1.0) if is_integral else _grid(total, _PROFIT_BITS)
    for j in range(len(values)):
        profits[j] = max(np.int64(values[j] * a * b), np.int64(values[j] > 0))
    return is_integral


@compiled
def integer_profits(costs: Floats, model: Integers, profits: Integers) -> bool:
    """Fill in `profits`, with 0 for an item of no use. Overwrites `costs`.

    Returns whether they count in a unit of the values, rather than of the grid.
    """
    n, resources, values, largest = len(costs), len(model) // (len(costs) + 1), costs, 0.0
    for i in range(resources):
        w = model[resources + i * n :]
        for j in range(n):
            costs[j] = costs[j] if w[j] <= model[i] else 0.0
    for j in range(n):
        values[j] = max(-costs[j], 0.0)
        largest = max(largest, values[j])
    is_integral = _scale_to_integers(values, largest) > 0
    while shrink_offset(values):
        is_integral = is_integral or _scale_to_integers(values, np.inf) > 0
    is_integral = put_on_grid(values, is_integral, profits)
    if is_integral:
        _divide_by_gcd(profits)
    return is_integral


@step
def negligible_gain(profits: Integers, bound: float) -> int:
    """What a long search may ignore on the grid, where no solution meets a bound exactly."""
    least = np.inf
    for profit in profits:
        least = min(least, abs(profit)) if profit else least
    return 1 + int(min(max(1e-12, len(profits) * 2.0**-48) * bound, 1e-6 * least))


@step
def search_arguments(
    costs: Floats, model: Integers, table: Integers, integers: Integers
) -> tuple[Integers, Integers, bool, int, int, int]:
    """From those of a kernel. `table` is [[thousands of steps]]. Scratch: n integers."""
    profits = integers[: len(costs)]
    is_integral, steps = integer_profits(costs, model, profits), 1000 * int(table[0, 0])
    return profits, model, is_integral, _NO_INCUMBENT, steps, integers[-1]

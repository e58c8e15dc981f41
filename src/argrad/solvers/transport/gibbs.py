"""From the cost to K. Potentials absorb the scalings before they overflow (Schmitzer 2019)."""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, Singles, address_of
from argrad._runtime.products import padded
from argrad._runtime.simd import (
    broadcast,
    exp,
    if_below,
    least,
    load,
    minimum,
    read,
    store,
    total,
    write,
    zeros_for,
)
from argrad.solvers.transport.state import (
    BAD_COST,
    BAD_SUMS,
    INFEASIBLE,
    SOLVED,
    UNEQUAL_TOTALS,
    Scaling,
    cost_row,
    kernel_row,
    own_cost,
)

NEGLIGIBLE = 1e-50  # a smaller share of the total counts as 0
SCALING_BOUND = 1e20  # on the ratio of v and b, beyond which v is absorbed


@step
def _normalise(sums: Reals, count: int, shares: Reals) -> float:
    """Returns the total, or NaN if an entry is negative or not finite."""
    whole = 0.0
    for k in range(count):
        whole += sums[k] if 0 <= sums[k] < math.inf else math.nan
    for k in range(count):
        shares[k] = sums[k] / whole if sums[k] > NEGLIGIBLE * whole else 0.0
    return whole


@step
def _count_forbidden(s: Scaling, i: int) -> bool:
    """Adds to y. False if the row has NaN or -inf."""
    row, y, weight, valid = cost_row(s, i), s.y, 1.0 if s.a[i] > 0 else 0.0, broadcast(0.0)
    for j in range(0, s.m, 8):
        cost = read(row, j, 0.0)
        valid = valid + if_below(-math.inf, cost, 1.0)
        store(y, j, load(y, j) + (weight - if_below(cost, math.inf, weight)))
    return bool(total(valid) == padded(s.m))


@step
def survey(s: Scaling) -> int:
    """Check the input, and start from the cost's row and column minima. y counts what is +inf."""
    whole, other = _normalise(s.row_sums, s.n, s.a), _normalise(s.col_sums, s.m, s.b)
    if not whole + other < math.inf:
        return BAD_SUMS
    if abs(whole - other) > s.slack * max(whole, other):
        return UNEQUAL_TOTALS
    s.whole = other if s.is_transposed else whole
    m, inf, g, lowest, y = s.m, math.inf, s.g, s.scaled, s.y
    for j in range(padded(m)):
        g[j], lowest[j] = 0.0 if s.b[j] > 0 else -inf, inf
    status = SOLVED
    for i in range(s.n):
        row, smallest, zeros = cost_row(s, i), broadcast(inf), broadcast(0.0)
        for j in range(0, m, 8):
            cost = read(row, j, 0.0)
            smallest, zeros = minimum(cost - load(g, j), smallest), zeros + cost * 0.0
        if total(zeros) != 0 and not _count_forbidden(s, i):
            return BAD_COST
        if s.a[i] > 0:
            s.low[i] = low = least(smallest)
            status = status if low < inf else INFEASIBLE
            for j in range(0, m, 8):
                store(lowest, j, minimum(read(row, j, inf) - low, load(lowest, j)))
    for j in range(padded(m)):
        if s.b[j] > 0:
            g[j], s.v[j] = lowest[j], s.b[j]
            s.has_forbidden = s.has_forbidden or y[j] > 0
            status = status if g[j] < inf else INFEASIBLE
        else:
            y[j] = lowest[j] = 0.0
    return status


@step
def absorb(s: Scaling) -> None:
    for j in range(s.m):
        if s.b[j] > 0:
            change = s.level * math.log(s.v[j] / s.b[j])
            s.g[j] += change
            s.drift[j] += change
            s.v[j] = s.b[j]


@step
def rebase(s: Scaling, bits: float) -> bool:
    """Move the leading bits of g into the cost, if a tiny level would be lost in rounding.

    Truncating g keeps the subtraction exact for round costs, and so keeps their ties. Returns
    whether it did.
    """
    m, largest = s.m, 0.0
    for j in range(m):
        largest = max(largest, abs(s.g[j])) if s.b[j] > 0 else largest
    if largest <= 1e5 * s.level:
        return False
    unit = 2.0 ** (math.floor(math.log2(largest)) - bits)
    own_cost(s)
    for j in range(m):
        leading = math.floor(s.g[j] / unit + 0.5) * unit if unit else s.g[j]
        s.scaled[j] = leading if s.b[j] > 0 else 0.0
        s.g[j] -= s.scaled[j]
        s.column_base[j] += s.scaled[j]
    for i in range(s.n):
        row, low = s.cost + i * m, math.inf
        for j in range(m):
            row[j] = (row[j] - s.low[i]) - s.scaled[j]
            low = min(low, row[j]) if s.b[j] > 0 else low
        s.row_base[i] += s.low[i]
        s.low[i] = low if s.a[i] > 0 else 0.0
    return True


@step
def _lift(s: Scaling) -> None:
    m, inf, g = s.m, math.inf, s.g
    for i in range(s.n):
        row, low, smallest = cost_row(s, i), s.low[i], broadcast(inf)
        for j in range(0, m, 8):
            smallest = minimum((read(row, j, inf) - low) - load(g, j), smallest)
        s.lift[i] = least(smallest)


@step
def exponentiate(s: Scaling, has_moved: bool) -> None:
    """While g and the cost are those of the survey, no row needs a lift."""
    if has_moved:
        _lift(s)
    if not _fill(s):
        s.K, s.K_is_single = s.wide_K, False
        _fill(s)


@step
def _fill(s: Scaling) -> bool:
    """False if an entry is too small for a K of float32."""
    m, inf, g, slope = s.m, math.inf, s.g, min(1 / s.level, 1e308)
    narrow, powers = (s.narrow, True, 0, padded(m)), Singles(address_of(s.narrow))
    lost = zeros_for(powers)
    for i in range(s.n):
        row, low, out = cost_row(s, i), s.low[i], kernel_row(s, i)
        lift = s.lift[i] if s.a[i] > 0 else -inf
        if not s.K_is_single:
            for j in range(0, m, 8):
                write(out, j, exp((lift - ((read(row, j, inf) - low) - load(g, j))) * slope))
            continue
        for j in range(0, m, 8):  # the differences need float64, and their exp does not
            write(narrow, j, (lift - ((read(row, j, inf) - low) - load(g, j))) * slope)
        for j in range(0, m, 16):
            power = load(powers, j)
            write(out, j, exp(power))
            lost = lost + if_below(power, -85.0, if_below(-300.0, power, 1.0))
        if i % 16 == 0 and total(lost) > 0:
            break
    return not total(lost) > 0

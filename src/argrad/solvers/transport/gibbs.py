"""From the cost to K. Potentials absorb the scalings before they overflow (Schmitzer 2019)."""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals
from argrad._runtime.products import padded
from argrad._runtime.simd import broadcast, if_below, least, load, minimum, read, store, total
from argrad.solvers.transport.matrix import cost_row, fill_row, own_cost
from argrad.solvers.transport.penalties import set_factors
from argrad.solvers.transport.state import (
    BAD_COST,
    BAD_SUMS,
    INFEASIBLE,
    NEGLIGIBLE,
    SOLVED,
    UNEQUAL_TOTALS,
    Scaling,
)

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
    if abs(whole - other) > s.slack * max(whole, other) and not s.is_unbalanced:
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
        if s.row_rho < inf and least(smallest) == inf:
            s.a[i] = 0.0
        if s.a[i] > 0:
            s.low[i] = low = least(smallest)
            status = status if low < inf else INFEASIBLE
            for j in range(0, m, 8):
                store(lowest, j, minimum(read(row, j, inf) - low, load(lowest, j)))
    for j in range(padded(m)):
        if s.col_rho < inf and lowest[j] == inf:
            s.b[j], g[j] = 0.0, -inf
        if s.b[j] > 0:
            g[j], s.v[j] = lowest[j], s.b[j]
            s.has_forbidden = s.has_forbidden or (y[j] > 0 and not s.is_unbalanced)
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
    if largest <= 1e5 * s.level or s.dimension:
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
    if s.K_is_single and not (s.may_underflow and s.dimension) and not _fill(s):
        s.K, s.K_is_single = s.wide_K, False
    if not s.K_is_single and not s.dimension:
        _fill(s)
    if s.is_unbalanced:
        set_factors(s)


@step
def underflow_matters(s: Scaling) -> bool:
    """Whether entries of K below 1e-37 could be 1e-20 of their row's or column's sum."""
    sum_u = sum_v = row_gain = col_gain = 0.0
    for i in range(s.n):
        if s.a[i] > 0:
            sum_u, row_gain = sum_u + s.u[i], max(row_gain, s.u[i] / s.a[i])
    for j in range(s.m):
        if s.b[j] > 0:
            sum_v, col_gain = sum_v + s.v[j], max(col_gain, s.v[j] / s.b[j])
    return max(row_gain * sum_v, col_gain * sum_u) > 1e17


@step
def _fill(s: Scaling) -> bool:
    """False if an entry is too small for a K of float32."""
    i = 0
    while i < s.n and (fill_row(s, i) or s.may_underflow):
        i += 1
    return i == s.n

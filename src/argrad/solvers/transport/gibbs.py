"""From the cost to K. Potentials absorb the scalings before they overflow (Schmitzer 2019)."""

import math

from argrad._native import step
from argrad.solvers.octets import (
    exp,
    if_below,
    least,
    lesser,
    load,
    read,
    spread,
    store,
    total,
    write,
)
from argrad.solvers.products import padded
from argrad.solvers.transport.state import (
    BAD_COST,
    INFEASIBLE,
    SOLVED,
    Scaling,
    cost_row,
    kernel_row,
    own_cost,
)


@step
def survey(s: Scaling) -> int:
    """Check the cost, and start from its row and column minima. y counts forbidden entries."""
    m, inf, g, lowest, y = s.m, math.inf, s.g, s.scaled, s.y
    for j in range(padded(m)):
        g[j], lowest[j] = 0.0 if s.b[j] > 0 else -inf, inf
    valid, status = spread(0.0), SOLVED
    for i in range(s.n):
        row, smallest = cost_row(s, i), spread(inf)
        for j in range(0, m, 8):
            cost = read(row, j, inf)
            valid = valid + if_below(-inf, cost, 1.0)
            smallest = lesser(cost - load(g, j), smallest)
        if s.a[i] > 0:
            s.low[i] = low = least(smallest)
            status = status if low < inf else INFEASIBLE
            for j in range(0, m, 8):
                cost = read(row, j, inf)
                store(lowest, j, lesser(cost - low, load(lowest, j)))
                store(y, j, load(y, j) + (1.0 - if_below(cost, inf, 1.0)))
    for j in range(padded(m)):
        if s.b[j] > 0:
            g[j], s.v[j] = lowest[j], s.b[j]
            s.has_forbidden = s.has_forbidden or y[j] > 0
            status = status if g[j] < inf else INFEASIBLE
        else:
            y[j] = lowest[j] = 0.0
    return status if total(valid) == s.n * padded(m) else BAD_COST


@step
def absorb(s: Scaling) -> None:
    for j in range(s.m):
        if s.b[j] > 0:
            change = s.level * math.log(s.v[j] / s.b[j])
            s.g[j] += change
            s.drift[j] += change
            s.v[j] = s.b[j]


@step
def _rebase(s: Scaling, largest: float) -> None:
    """Move the leading bits of g into the cost, so that a tiny level is not lost in rounding.

    Whole bits keep the subtraction exact for round costs, and so keep their ties.
    """
    m, unit = s.m, 2.0 ** (math.floor(math.log2(largest)) - 30.0)
    own_cost(s)
    for j in range(m):
        s.scaled[j] = math.floor(s.g[j] / unit + 0.5) * unit if s.b[j] > 0 else 0.0
        s.g[j] -= s.scaled[j]
        s.column_base[j] += s.scaled[j]
    for i in range(s.n):
        row, low = s.cost + i * m, math.inf
        for j in range(m):
            row[j] = (row[j] - s.low[i]) - s.scaled[j]
            low = min(low, row[j]) if s.b[j] > 0 else low
        s.row_base[i] += s.low[i]
        s.low[i] = low if s.a[i] > 0 else 0.0


@step
def exponentiate(s: Scaling) -> None:
    largest = 0.0
    for j in range(s.m):
        largest = max(largest, abs(s.g[j])) if s.b[j] > 0 else largest
    if largest > 1e5 * s.level:
        _rebase(s, largest)
    if not _fill(s):
        s.K, s.K_is_single = s.wide_K, False
        _fill(s)


@step
def _fill(s: Scaling) -> bool:
    """False if an entry is too small for a K of float32."""
    m, inf, g, slope = s.m, math.inf, s.g, 1 / s.level
    for i in range(s.n):
        row, low, smallest = cost_row(s, i), s.low[i], spread(inf)
        for j in range(0, m, 8):
            smallest = lesser((read(row, j, inf) - low) - load(g, j), smallest)
        s.lift[i] = lift = least(smallest) if s.a[i] > 0 else -inf
        out, lost = kernel_row(s, i), spread(0.0)
        for j in range(0, m, 8):
            k = exp((lift - ((read(row, j, inf) - low) - load(g, j))) * slope)
            write(out, j, k)
            lost = lost + if_below(k, 1e-37, k)
        if s.K_is_single and total(lost) > 0:
            return False
    return True

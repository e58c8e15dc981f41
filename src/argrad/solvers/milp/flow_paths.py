"""Path inequalities for fixed charges (Van Roy and Wolsey 1985), as in lot sizing.

Add up a chain of rows so that the variable between each two cancels. An inflow x that needs its
switch y to be on can carry no more than the demand so far, D, and what flows out:

    sum of (x - D y) over any inflows <= sum of the outflows

All those variables are measured up from a bound, so a smaller coefficient is safe. Each is weakened
by more than its rounding, and so are D and the side.
"""

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.jit import step
from argrad._runtime.memory import clear
from argrad.solvers.milp.program import Program
from argrad.solvers.milp.scaling import rows_of_entries
from argrad.solvers.milp.state import EPSILON, LP, store_cut
from argrad.solvers.milp.tableau import add_row

_LONGEST = 40
_MARGIN = 2.0**-46  # covers two roundings for each row of the longest chain
_MIN_VIOLATION = 1e-3  # beside the largest entry


def find_network(program: Program) -> NDArray[np.int64] | None:
    """For each variable: the row that switches it off, and two equations that it links; or -1."""
    a, j, i = program.matrix.data, program.matrix.indices, rows_of_entries(program.matrix)
    network = np.full((len(program.lower), 3), -1)
    is_flow = ~program.integer[j]
    is_pair = (np.diff(program.matrix.indptr)[i] == 2) & (np.bincount(i, is_flow)[i] == 1)
    is_switch = (
        is_flow & is_pair & (np.where(a > 0, program.row_upper[i], program.row_lower[i]) == 0)
    )
    network[j[is_switch], 0] = i[is_switch]
    in_equation = is_flow & (program.row_lower == program.row_upper)[i]
    is_link = in_equation & (np.bincount(j, in_equation)[j] == 2) & (network[j, 0] < 0)
    order = np.argsort(j[is_link], kind="stable")
    network[j[is_link][order][::2], 1:] = i[is_link][order].reshape(-1, 2)
    return network if is_switch.any() and is_link.any() else None


@step
def _setup_variable(lp: LP, j: int) -> int:
    """The integer variable whose 0 holds variable j at 0, or -1."""
    model, rows = lp.job.model, lp.job.rows
    i = model.first + model.network[3 * j]
    if i < model.first or lp.lower[j] != 0:
        return -1
    own = rows.start[i] + (rows.index[rows.start[i]] != j)
    other = rows.index[2 * rows.start[i] + 1 - own]
    holds = rows.upper[i] <= 0 if rows.entry[own] > 0 else rows.lower[i] >= 0
    return other if holds and lp.lower[other] >= 0 else -1


@step
def _add_up(total: float, product: float) -> float:
    """At least the true sum, though the product was rounded once or twice."""
    return total + product + 4 * EPSILON * (abs(total) + abs(product)) * (product != 0)


@step
def _follow(lp: LP, i: int, factor: float, write: bool) -> tuple[float, float]:
    """The violation and upper side of the cut that starts with this multiple of row i."""
    job, rows, network, first = lp.job, lp.job.rows, lp.job.model.network, lp.job.model.first
    x, cut, came_by, demand, violation, side = job.x, job.vector, -1, 0.0, 0.0, 0.0
    for _ in range(_LONGEST):
        demand = _add_up(demand, factor * (rows.upper[i] if factor > 0 else rows.lower[i]))
        link, linked, carried = -1, 0.0, 1e-6
        for e in range(rows.start[i], rows.start[i + 1]):
            j, a = rows.index[e], factor * rows.entry[e]
            if j == came_by:
                continue
            at_upper = a < 0 and x[j] == lp.upper[j]
            demand = _add_up(demand, -a * (lp.upper[j] if at_upper else lp.lower[j]))
            if a < 0 and not at_upper:
                violation += a * (x[j] - lp.lower[j])
                side = _add_up(side, a * lp.lower[j] + 3 * _MARGIN * abs(a * lp.lower[j]))
                cut[j] += a * (1 + _MARGIN) * write
            elif network[3 * j + 1] >= 0 and a * (x[j] - lp.lower[j]) > carried:
                link, linked, carried = j, a, a * (x[j] - lp.lower[j])
        if not abs(demand) < np.inf:
            return 0.0, 0.0
        for e in range(rows.start[i], rows.start[i + 1]):
            j, a = rows.index[e], factor * rows.entry[e]
            y = _setup_variable(lp, j) if a * x[j] > 0 and a > 0 else -1
            if y >= 0 and a * x[j] > max(demand, 0.0) * x[y] + 1e-9:
                violation += a * x[j] - max(demand, 0.0) * x[y]
                cut[j] += a * (1 - _MARGIN) * write
                cut[y] -= max(demand, 0.0) * (1 + _MARGIN) * write
        job.work += 8 * (rows.start[i + 1] - rows.start[i])
        if link < 0 or first + network[3 * link + 1] != i != first + network[3 * link + 2]:
            break
        i = 2 * first + network[3 * link + 1] + network[3 * link + 2] - i
        shift, came_by = linked * lp.lower[link], link
        demand = _add_up(demand, shift + _MARGIN * abs(shift))
        for e in range(rows.start[i], rows.start[i + 1]):
            if rows.index[e] == link:  # what is left of the link must not be an outflow
                factor = -linked / rows.entry[e] * (1 - 4 * EPSILON)
    return violation, side


def add_path_cuts(address: int) -> int:
    """A separator: adds cuts to a located LP, and counts them."""
    lp, added = LP(address), 0
    job, cut = lp.job, lp.job.vector
    for start in range(2 * job.model.first, 2 * job.model.required):
        i, sign = start >> 1, 1.0 - 2 * (start & 1)
        if job.rows.lower[i] != job.rows.upper[i] or _follow(lp, i, sign, added < 0)[0] < 1e-4:
            continue
        clear(cut, job.n)
        (violation, side), largest, smallest = _follow(lp, i, sign, added >= 0), 0.0, np.inf
        for j in range(job.n):
            largest, smallest = max(largest, abs(cut[j])), min(smallest, abs(cut[j]) or np.inf)
        if violation > _MIN_VIOLATION * largest and smallest > 1e-6 * largest:
            added += add_row(lp, store_cut(job, cut, -np.inf, side, np.float64(0)))
        job.work += 4 * job.n
    return added

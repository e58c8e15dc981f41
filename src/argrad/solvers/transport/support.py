"""What forbidden entries imply (Hall's condition).

If a set of columns needs more than the rows that reach it have, there is no plan. If it needs all
of it, those rows' other entries are 0 in every plan. Either way the potentials of that set run
off to infinity, so sorting the columns by their last step reveals it. All of this needs `own_cost`.
"""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, clear
from argrad.solvers.transport.state import Scaling


@step
def _root(parent: Ints, j: int) -> int:
    while parent[j] != j:
        parent[j] = parent[parent[j]]
        j = parent[j]
    return j


@step
def balance_blocks(s: Scaling) -> bool:
    """Find the blocks, and remove rounding from their totals. False if more than that is amiss."""
    m, block, supply, demand = s.m, s.block, s.search, s.product
    for j in range(m):
        block[j], supply[j], demand[j] = j, 0.0, 0.0
    for i in range(s.n):
        if s.a[i] > 0:
            row, first = s.cost + i * m, -1
            for j in range(m):
                if row[j] < math.inf and s.b[j] > 0 and block[j] != first:
                    first = _root(block, j) if first < 0 else first
                    block[_root(block, j)] = first
            supply[first] += s.a[i]
    for j in range(m):
        block[j] = _root(block, j)
        demand[block[j]] += s.b[j]
        if block[j] != j:
            supply[block[j]] += supply[j]
    for j in range(m):
        has, needs = supply[block[j]], demand[block[j]]
        if abs(has - needs) > s.slack * needs:
            return False
        s.b[j] *= has / needs if needs > 0 else 0.0
    return True


@step
def _sort_columns(s: Scaling) -> None:
    """By block, and then by falling y (Shell's method)."""
    order, block, y, gap = s.order, s.block, s.y, s.m
    for j in range(s.m):
        order[j] = j
    while gap > 1:
        gap = gap // 3 + 1
        for last in range(gap, s.m):
            j, place = order[last], last
            while place >= gap:
                k = order[place - gap]
                if block[k] < block[j] or (block[k] == block[j] and y[k] >= y[j]):
                    break
                order[place], place = k, place - gap
            order[place] = j


@step
def _first_place(s: Scaling, i: int) -> int:
    place, row = 0, s.cost + i * s.m
    while row[s.order[place]] == math.inf or s.b[s.order[place]] == 0:
        place += 1
    return place


@step
def cut_support(s: Scaling) -> int:
    """Test the sets of largest y. Returns 1 if more was forbidden, -1 if no plan exists, else 0."""
    m, order, supply, later_supply, later_demand = s.m, s.order, s.search, s.product, s.scaled
    _sort_columns(s)
    clear(supply, m)
    for i in range(s.n):
        if s.a[i] > 0:
            supply[_first_place(s, i)] += s.a[i]
    for place in range(m - 1, -1, -1):
        later_supply[place] = later_demand[place] = 0.0
        if place < m - 1 and s.block[order[place]] == s.block[order[place + 1]]:
            later_supply[place] = later_supply[place + 1] + supply[place + 1]
            later_demand[place] = later_demand[place + 1] + s.b[order[place + 1]]
    part, cuts, has, needs = s.diagonal, 0, 0.0, 0.0
    for place in range(m):
        has, needs, part[place] = has + supply[place], needs + s.b[order[place]], cuts
        later = later_demand[place]
        # Judged on the smaller side, where rounding hides least.
        room = has / needs - 1 if needs < later else 1 - later_supply[place] / later
        if later == 0:
            has = needs = 0.0
        elif room < -s.slack:
            return -1
        elif room < 1e-13:
            cuts, has, needs = cuts + 1, 0.0, 0.0
    if cuts == 0:
        return 0
    for i in range(s.n):
        if s.a[i] > 0:
            own = part[_first_place(s, i)]
            for place in range(m):
                if part[place] != own:
                    s.cost[i * m + order[place]] = math.inf
    return 1 if balance_blocks(s) else -1

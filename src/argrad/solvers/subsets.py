"""Tours and vehicle routes by dynamic programming over sets (Bellman 1962; Held and Karp 1962).

Node 0 is the depot, and bit j of a set stands for customer j + 1. Costs and solutions have an entry
for each edge, in the order of np.triu_indices(n, 1). `table` is [[n]].
"""

from math import comb
from typing import NamedTuple

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers, Status
from argrad.solvers.lanes import LANES, bit_count, load_plus, lowest_bit, minimum, store

_HUGE = 2.0**1000  # sums of larger costs could overflow


class _Paths(NamedTuple):
    """The cheapest paths out of the depot, through each listed set of customers."""

    n: int
    distance: Floats  # n by n
    length: Floats  # at slot[S] + k: from the depot through all of S, and on to node k
    sets: Integers  # in rising order, with every subset of each
    slot: Integers  # by set; it means nothing for a set that is not listed


class _Fleet(NamedTuple):
    """The search for routes. Each takes the highest customer that is left, so after j routes the
    set left is below 2 ** (customers - j). That power of two plus the set numbers the state.
    """

    route: Floats  # by set: the cost of one route that serves it
    bound: Floats  # by set: no routes serve it for less
    spent: Floats  # by state
    last: Integers  # by state: the route that led to it


def tour_scratch(n: int) -> dict[str, int]:
    sets = sum(comb(n - 1, size) for size in range((n - 1) // 2 + 1))
    return {"reals": n * n + n * sets + LANES, "integers": 2**n + n}


def fleet_scratch(n: int) -> dict[str, int]:
    sets = 2 ** (n - 1)
    return {"reals": n * n + (n + 3) * sets + LANES, "integers": 3 * sets + n}


@step
def _start(n: int, costs: Floats, reals: Floats, integers: Integers) -> _Paths:
    huge = False
    for edge in range(len(costs)):
        huge |= (abs(costs[edge]) > _HUGE) & (costs[edge] < np.inf)
    edge, scale = 0, 2.0**-8 if huge else 1.0
    for i in range(n):
        reals[i * n + i] = 0.0
        for j in range(i + 1, n):
            reals[i * n + j] = reals[j * n + i] = scale * costs[edge]
            edge += 1
    sets = 1 << (n - 1)
    return _Paths(n, reals[: n * n], reals[n * n :], integers[:sets], integers[sets : 2 * sets])


@step
def _list_sets(paths: _Paths, demands: Floats, capacity: float, first: Integers) -> int:
    """List the sets that fit, and count them. Those with highest bit j start at first[j]."""
    sets, load = paths.sets, paths.length
    sets[0], load[0], count = 0, 0.0, 1
    for j in range(len(demands)):
        first[j] = count
        for i in range(count):
            sets[count], load[count] = sets[i] | 1 << j, load[i] + demands[j]
            count += int(load[count] <= capacity)
    first[len(demands)] = count
    return count


@step
def _find_paths(paths: _Paths, count: int, may_return: bool) -> None:
    """Fill in `length`. With `may_return`, a path may call at the depot on its way.

    The lanes past the end of a row spill into the next, which is written later.
    """
    n, distance, length, sets, slot = paths
    slot[0] = 0
    for k in range(n):
        length[k] = distance[k]
    for i in range(1, count):
        visited = sets[np.uint64(i)]
        slot[np.uint64(visited)] = row = i * n
        for k in range(0, n, LANES):
            least, ends = load_plus(distance, k, np.inf), visited
            while ends:
                end, others = lowest_bit(ends) + 1, ends & (ends - 1)
                before = slot[np.uint64(visited ^ ends ^ others)]
                onward = load_plus(distance, end * n + k, length[np.uint64(before + end)])
                least, ends = minimum(least, onward), others
            store(length, row + k, least)
            if may_return:
                store(length, row + k, minimum(least, load_plus(distance, k, length[row])))


@step
def _mark_path(paths: _Paths, visited: int, node: int, solution: Floats) -> None:
    """Add the edges of the cheapest path through a set and on to `node`."""
    n, distance, length, _, slot = paths
    while True:
        least, previous, ends = np.inf, 0, visited
        while ends:
            j = lowest_bit(ends)
            total = length[slot[visited ^ 1 << j] + j + 1] + distance[node * n + j + 1]
            previous = j + 1 if total < least else previous
            least, ends = min(least, total), ends & (ends - 1)
        low, high = min(node, previous), max(node, previous)
        solution[low * (2 * n - low - 3) // 2 + high - 1] += 1.0
        if not previous:
            return
        node, visited = previous, visited ^ 1 << (previous - 1)


def held_karp(
    costs: Floats, _: Floats, table: Integers, tour: Floats, reals: Floats, integers: Integers
) -> int:
    """A tour is two paths from the depot that meet halfway, so only small sets are needed."""
    n = int(table[0, 0])
    paths, half, everyone = _start(n, costs, reals, integers), (n - 1) // 2, (1 << (n - 1)) - 1
    ones, first = costs[: n - 1], integers[1 << n :]
    ones[:] = 1.0
    count = _list_sets(paths, ones, half, first)
    _find_paths(paths, count, False)
    least, best, meeting = np.inf, 0, 0
    # With an even n the halves are alike, and the highest customer need not be in the first.
    for i in range(count if n % 2 else first[n - 2]):
        one = paths.sets[i]
        ends = everyone ^ one if bit_count(one) == half else 0
        while ends:
            j = lowest_bit(ends)
            other = paths.slot[np.uint64(everyone ^ one ^ 1 << j)]
            total = paths.length[np.uint64(i * n + j + 1)] + paths.length[np.uint64(other + j + 1)]
            if total < least:
                least, best, meeting = total, one, j
            ends &= ends - 1
    if least == np.inf:
        return Status.INFEASIBLE.value
    _mark_path(paths, best, meeting + 1, tour)
    _mark_path(paths, everyone ^ best ^ 1 << meeting, meeting + 1, tour)
    return Status.OPTIMAL.value


@step
def _price_sets(
    paths: _Paths, demands: Floats, capacity: float, fleet: _Fleet, first: Integers, bounded: bool
) -> None:
    """Fill in `route` and `bound`. The bound is the optimum with no capacity and any fleet."""
    count = _list_sets(paths, demands, capacity, first)
    fleet.bound[:] = -np.inf
    if bounded and 8 * count > len(fleet.route):  # with fewer routes, it costs more than it saves
        for rest in range(len(fleet.bound)):
            paths.sets[rest] = rest
        _find_paths(paths, len(fleet.bound), True)
        for rest in range(len(fleet.bound)):
            fleet.bound[rest] = paths.length[rest * paths.n]
        _list_sets(paths, demands, capacity, first)
    _find_paths(paths, count, False)
    fleet.route[:] = np.inf
    for i in range(1, count):
        fleet.route[paths.sets[i]] = paths.length[i * paths.n]


@step
def _try_route(fleet: _Fleet, spent: float, served: int, state: int) -> None:
    total = spent + fleet.route[np.uint64(served)]
    if total < fleet.spent[np.uint64(state)]:
        fleet.spent[np.uint64(state)], fleet.last[np.uint64(state)] = total, served


@step
def _add_route(
    fleet: _Fleet, spent: float, rest: int, layer: int, sets: Integers, first: Integers
) -> None:
    """Serve the highest of `rest` in every way, by the shorter of two lists."""
    top = len(first) - 2
    while not rest >> top:
        top -= 1
    if first[top + 1] - first[top] < 1 << (bit_count(rest) - 1):
        for served in sets[first[top] : first[top + 1]]:
            if not served & ~rest:
                _try_route(fleet, spent, served, layer + rest - served)
        return
    left = others = rest ^ 1 << top
    while left:
        _try_route(fleet, spent, rest - left, layer + left)
        left = (left - 1) & others


@step
def _is_promising(fleet: _Fleet, layer: int, rest: int, demands: Floats, room: float) -> bool:
    """Whether the rest may fit in `room`, and no fewer routes have left it as cheaply."""
    earlier = 2 * layer
    while earlier < len(fleet.spent):
        if fleet.spent[earlier + rest] <= fleet.spent[layer + rest]:
            return False
        earlier *= 2
    load = 0.0
    while rest:
        load, rest = load + demands[lowest_bit(rest)], rest & (rest - 1)
    return load <= room * (1 + 1e-12)


@step
def _search(
    fleet: _Fleet, demands: Floats, capacity: float, vehicles: int, sets: Integers, first: Integers
) -> int:
    """The state from which one more route ends the best plan: 0 for the start, -1 if none."""
    everyone = len(fleet.route) - 1
    least, best, layer = fleet.route[everyone], 0, len(fleet.route) // 2
    fleet.spent[:] = np.inf
    _add_route(fleet, 0.0, everyone, layer, sets, first)
    for unused in range(vehicles - 1, 0, -1):
        for rest in range(1, layer):
            total = fleet.spent[layer + rest] + fleet.route[rest]
            if total < least:
                least, best = total, layer + rest
        for rest in range(1, layer if unused > 1 else 0):
            spent = fleet.spent[layer + rest]
            may_win = spent < np.inf and spent + fleet.bound[rest] < least
            if may_win and _is_promising(fleet, layer, rest, demands, unused * capacity):
                _add_route(fleet, spent, rest, layer // 2, sets, first)
        layer //= 2
    return best if least < np.inf else -1


@step
def _check_fleet(demands: Floats, capacity: float, vehicles: float) -> int:
    valid = demands[0] == 0 and capacity >= 0 and 1 <= vehicles < np.inf and vehicles % 1 == 0
    largest = 0.0
    for demand in demands:
        valid, largest = valid and 0 <= demand < np.inf, max(largest, demand)
    if not valid:
        return Status.INVALID_DATA.value
    return Status.OPTIMAL.value if largest <= capacity else Status.INFEASIBLE.value


@compiled
def with_slack(capacity: float) -> float:
    """Rounding must not keep 0.1 + 0.2 out of 0.3, and slack must not let whole numbers in."""
    return capacity + min(capacity * 2.0**-47, 0.25)


def vehicle_routes(
    costs: Floats, data: Floats, table: Integers, plan: Floats, reals: Floats, integers: Integers
) -> int:
    """Price each set that fits as one route, then split the customers into such sets.

    `data` is (demands..., capacity, vehicles).
    """
    n = int(table[0, 0])
    demands, capacity, sets = data[1:n], with_slack(data[n]), 1 << (n - 1)
    status = _check_fleet(data[:n], capacity, data[n + 1])
    if status != Status.OPTIMAL.value:
        return status
    vehicles = int(min(data[n + 1], n - 1))
    route, bound, spent = reals[:sets], reals[sets : sets + sets // 2], reals[2 * sets : 3 * sets]
    fleet = _Fleet(route, bound, spent, integers[:sets])
    paths, first = _start(n, costs, reals[3 * sets :], integers[sets:]), integers[3 * sets :]
    _price_sets(paths, demands, capacity, fleet, first, vehicles > 2)
    state = _search(fleet, demands, capacity, vehicles, paths.sets, first)
    if state < 0:
        return Status.INFEASIBLE.value
    layer = sets
    while layer > state > 0:
        layer //= 2
    rest = state - layer if state else sets - 1
    _mark_path(paths, rest, 0, plan)
    while layer < sets:
        served = fleet.last[layer + rest]
        _mark_path(paths, served, 0, plan)
        layer, rest = 2 * layer, rest + served
    return Status.OPTIMAL.value

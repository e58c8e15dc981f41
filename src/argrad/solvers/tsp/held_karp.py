"""Tours and vehicle routes by dynamic programming over subsets (Bellman 1962; Held and Karp 1962).

Node 0 is the depot, and bit j of a set stands for customer j + 1. Costs and solutions have an entry
for each edge, in the order of np.triu_indices(n, 1). `table` is [[n]].
"""

from math import comb
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.jit import bit_count, compiled, lowest_bit, step
from argrad._runtime.memory import Reals
from argrad._runtime.simd import BLOCK, broadcast, load, minimum, store
from argrad.solvers.magnitudes import condition
from argrad.solvers.tsp.fleet import with_slack
from argrad.solvers.tsp.walks import edge_index


class _Paths(NamedTuple):
    """The cheapest paths out of the depot, through each listed set of customers."""

    n: int
    distance: Floats  # n by n, and the lanes that are read past its end
    length: Floats  # at slot[S] + k: from the depot through all of S, and on to node k
    sets: Integers  # in rising order, with every subset of each
    slot: Integers  # by set; it means nothing for a set that is not listed
    first: Integers  # by bit: where the sets start that have it as their highest


class _Fleet(NamedTuple):
    """The search for routes. Each takes the highest customer that is left, so after j routes the
    set left is below 2 ** (customers - j). That power of two plus the set numbers the state.
    """

    demands: Floats  # by bit
    capacity: float
    vehicles: int
    route: Floats  # by set: the cost of one route that serves it
    bound: Floats  # by set: no routes serve it for less
    spent: Floats  # by state
    last: Integers  # by state: the route that led to it


def tour_scratch(n: int) -> dict[str, int]:
    sets = sum(comb(n - 1, size) for size in range((n - 1) // 2 + 1))
    return {"reals": n * n + n * sets + 2 * BLOCK, "integers": 2**n + n}


def fleet_scratch(n: int) -> dict[str, int]:
    sets = 2 ** (n - 1)
    return {"reals": n * n + (n + 3) * sets + 2 * BLOCK, "integers": 3 * sets + n}


@step
def _start(n: int, costs: Floats, reals: Floats, integers: Integers) -> _Paths:
    condition(costs)
    edge = 0
    for i in range(n):
        reals[i * n + i] = 0.0
        for j in range(i + 1, n):
            reals[i * n + j] = reals[j * n + i] = costs[edge]
            edge += 1
    sets = 1 << (n - 1)
    listed, slot, first = integers[:sets], integers[sets : 2 * sets], integers[2 * sets :]
    return _Paths(n, reals[: n * n + 2 * BLOCK], reals[n * n :], listed, slot, first)


@step
def _list_sets(paths: _Paths, demands: Floats, capacity: float, free: int) -> int:
    """List the sets that fit, and all of the lowest `free` bits. `length` gets their loads."""
    sets, load = paths.sets, paths.length
    sets[0], load[0], count = 0, 0.0, 1
    for j in range(len(demands)):
        paths.first[j], most = count, np.inf if j < free else capacity
        for i in range(count):
            sets[count], load[count] = sets[i] | 1 << j, load[i] + demands[j]
            count += int(load[count] <= most)
    paths.first[len(demands)] = count
    return count


@step
def _find_paths(paths: _Paths, count: int, may_return: bool) -> None:
    """Fill in `length`. With `may_return`, a path may call at the depot on its way.

    The lanes past the end of a row spill into the next, which is written later.
    """
    n, distance, length, sets, slot, _ = paths
    steps, lengths, slot[0] = Reals(distance.ctypes.data), Reals(length.ctypes.data), 0
    for k in range(n):
        length[k] = distance[k]
    for i in range(1, count):
        visited = sets[np.uint64(i)]
        slot[np.uint64(visited)] = row = i * n
        for k in range(0, n, 2 * BLOCK):
            low, high, ends = broadcast(np.inf), broadcast(np.inf), visited
            while ends:
                end, others = lowest_bit(ends) + 1, ends & (ends - 1)
                so_far = lengths[slot[np.uint64(visited ^ ends ^ others)] + end]
                low = minimum(low, load(steps, end * n + k) + so_far)
                high, ends = minimum(high, load(steps, end * n + k + BLOCK) + so_far), others
            for at, least in ((k, low), (k + BLOCK, high)):
                store(lengths, row + at, least)
                if may_return:
                    store(lengths, row + at, minimum(least, load(steps, at) + lengths[row]))


@step
def _mark_path(paths: _Paths, visited: int, node: int, may_return: bool, solution: Floats) -> None:
    """Add the edges of the cheapest path through a set and on to `node`."""
    n, distance, length, _, slot, _ = paths
    while node or visited:
        least, previous, ends = np.inf, 0, visited
        while ends:
            j = lowest_bit(ends)
            total = length[slot[visited ^ 1 << j] + j + 1] + distance[node * n + j + 1]
            previous = j + 1 if total < least else previous
            least, ends = min(least, total), ends & (ends - 1)
        if may_return and node and length[slot[visited]] + distance[node] < least:
            previous = 0
        solution[edge_index(n, node, previous)] += 1.0
        node, visited = previous, visited ^ (1 << previous >> 1)


@step
def _meet_halfway(paths: _Paths, may_return: bool, spare: Floats, tour: Floats) -> bool:
    """A tour is two paths from the depot that meet, so only sets up to half the size are needed."""
    n = paths.n
    half, everyone, ones = (n - 1) // 2, (1 << (n - 1)) - 1, spare[: n - 1]
    ones[:] = 1.0
    count = _list_sets(paths, ones, float(half), 0)
    _find_paths(paths, count, may_return)
    least, best, meeting = np.inf, 0, 0
    # With an even n the halves are alike, and the highest customer need not be in the first.
    for i in range(count if n % 2 else paths.first[n - 2]):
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
        return False
    _mark_path(paths, best, meeting + 1, may_return, tour)
    _mark_path(paths, everyone ^ best ^ 1 << meeting, meeting + 1, may_return, tour)
    return True


def held_karp(
    costs: Floats, _: Floats, table: Integers, tour: Floats, reals: Floats, integers: Integers
) -> int:
    """The cheapest tour. Scratch: `tour_scratch`."""
    paths = _start(int(table[0, 0]), costs, reals, integers)
    found = _meet_halfway(paths, False, costs, tour)
    return Status.OPTIMAL.value if found else Status.INFEASIBLE.value


@step
def _price_sets(paths: _Paths, fleet: _Fleet, may_return: bool) -> None:
    """Fill in `route`. Paths that may return, at any load, also give `bound`."""
    free = len(fleet.demands) - 1 if may_return else 0
    count = _list_sets(paths, fleet.demands, fleet.capacity, free)
    fleet.route[:] = np.inf
    for i in range(1, count):
        fleet.route[paths.sets[i]] = 0.0 if paths.length[i] <= fleet.capacity else np.inf
    _find_paths(paths, count, may_return)
    for i in range(1, count):
        fleet.route[paths.sets[i]] += paths.length[i * paths.n]
    for rest in range(len(fleet.bound) if may_return else 0):
        fleet.bound[rest] = paths.length[rest * paths.n]


@step
def _try_route(fleet: _Fleet, spent: float, served: int, state: int) -> None:
    total = spent + fleet.route[np.uint64(served)]
    if total < fleet.spent[np.uint64(state)]:
        fleet.spent[np.uint64(state)], fleet.last[np.uint64(state)] = total, served


@step
def _add_route(paths: _Paths, fleet: _Fleet, spent: float, rest: int, layer: int) -> None:
    """Serve the highest of `rest` in every way, by the shorter of two lists."""
    top = paths.n - 2
    while not rest >> top:
        top -= 1
    listed = paths.sets[paths.first[top] : paths.first[top + 1]]
    if len(listed) < 1 << (bit_count(rest) - 1):
        for served in listed:
            if not served & ~rest:
                _try_route(fleet, spent, served, layer + rest - served)
        return
    left = others = rest ^ 1 << top
    while left:
        _try_route(fleet, spent, rest - left, layer + left)
        left = (left - 1) & others


@step
def _load(fleet: _Fleet, customers: int) -> float:
    load = 0.0
    while customers:
        load, customers = load + fleet.demands[lowest_bit(customers)], customers & (customers - 1)
    return load


@step
def _is_promising(fleet: _Fleet, layer: int, rest: int, unused: int) -> bool:
    """Whether the rest may fit in the unused vehicles, and no fewer routes left it as cheaply."""
    earlier = 2 * layer
    while earlier < len(fleet.spent):
        if fleet.spent[earlier + rest] <= fleet.spent[layer + rest]:
            return False
        earlier *= 2
    return _load(fleet, rest) <= unused * fleet.capacity * (1 + 1e-12)


@step
def _split(paths: _Paths, fleet: _Fleet, may_return: bool, plan: Floats) -> bool:
    """Price each set that fits as one route, and split the customers into the cheapest sets."""
    _price_sets(paths, fleet, may_return)
    sets = len(fleet.route)
    least, best_layer, best_rest, layer = fleet.route[sets - 1], sets, sets - 1, sets // 2
    fleet.spent[:] = np.inf
    _add_route(paths, fleet, 0.0, sets - 1, layer)
    for unused in range(fleet.vehicles - 1, 0, -1):
        for rest in range(1, layer):
            total = fleet.spent[layer + rest] + fleet.route[rest]
            if total < least:
                least, best_layer, best_rest = total, layer, rest
        for rest in range(1, layer if unused > 1 else 0):
            spent = fleet.spent[layer + rest]
            may_win = spent < np.inf and spent + fleet.bound[rest] < least
            if may_win and _is_promising(fleet, layer, rest, unused):
                _add_route(paths, fleet, spent, rest, layer // 2)
        layer //= 2
    if least == np.inf:
        return False
    _mark_path(paths, best_rest, 0, may_return, plan)
    while best_layer < sets:
        served = fleet.last[best_layer + best_rest]
        _mark_path(paths, served, 0, may_return, plan)
        best_layer, best_rest = 2 * best_layer, best_rest + served
    return True


@step
def _keep_if_few(fleet: _Fleet, plan: Floats) -> bool:
    """Clears a plan that has more routes than there are vehicles."""
    if plan[: len(fleet.demands)].sum() <= 2 * fleet.vehicles:
        return True
    plan[:] = 0.0
    return False


@step
def _plan(paths: _Paths, fleet: _Fleet, spare: Floats, plan: Floats) -> bool:
    """Where much fits, first let a vehicle drive several routes: that is quicker, and a bound."""
    sets, may_return = len(fleet.route), fleet.vehicles > 1
    if _load(fleet, sets - 1) <= fleet.capacity:
        if not _meet_halfway(paths, may_return, spare, plan):
            return False
        if _keep_if_few(fleet, plan):
            return True
    fleet.bound[:] = -np.inf
    if fleet.vehicles > 2 and 8 * _list_sets(paths, fleet.demands, fleet.capacity, 0) > sets:
        if not _split(paths, fleet, may_return, plan):
            return False
        if _keep_if_few(fleet, plan):
            return True
    return _split(paths, fleet, False, plan)


@step
def _check_fleet(demands: Floats, capacity: float, vehicles: float) -> int:
    valid = demands[0] == 0 and capacity >= 0 and 1 <= vehicles < np.inf and vehicles % 1 == 0
    largest = 0.0
    for demand in demands:
        valid, largest = valid and 0 <= demand < np.inf, max(largest, demand)
    if not valid:
        return Status.INVALID_DATA.value
    return Status.OPTIMAL.value if largest <= capacity else Status.INFEASIBLE.value


_with_slack = compiled(with_slack)


def vehicle_routes(
    costs: Floats, data: Floats, table: Integers, plan: Floats, reals: Floats, integers: Integers
) -> int:
    """The cheapest routes. `data` is (demands..., capacity, vehicles). Scratch: `fleet_scratch`."""
    n = int(table[0, 0])
    capacity, sets = _with_slack(data[n]), 1 << (n - 1)
    status = _check_fleet(data[:n], capacity, data[n + 1])
    if status != Status.OPTIMAL.value:
        return status
    vehicles = int(min(data[n + 1], n - 1))
    route, bound, spent = reals[:sets], reals[sets : sets + sets // 2], reals[2 * sets : 3 * sets]
    fleet = _Fleet(data[1:n], capacity, vehicles, route, bound, spent, integers[:sets])
    paths = _start(n, costs, reals[3 * sets :], integers[sets:])
    return Status.OPTIMAL.value if _plan(paths, fleet, costs, plan) else Status.INFEASIBLE.value

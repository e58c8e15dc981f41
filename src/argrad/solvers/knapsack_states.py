"""The knapsack with one resource: dynamic programming on an expanding core (Pisinger 1997).

Start from the greedy solution, and let the items nearest its break item change sides, one at a
time. A state is a (weight, profit) that no other dominates and that a bound cannot rule out.
States are listed, not indexed by weight, so weights may be real. When the list grows long, as it
does for correlated items, two ideas of Martello, Pisinger and Toth (1999) end the search sooner: a
bound on the number of items, and pairing the states with a second list.

`data` is (capacity, weights...). `table` is [[thousands of states to visit before stalling]].
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from argrad._native import compiled, is_past, step
from argrad.solvers.answers import STALLED, Floats, Integers, Status

# A state's trail holds its flips among the latest _EPOCH items as bits, and above those the place
# in the history of the trail that came before.
_EPOCH = 38
_MOST_HISTORY = 1 << (63 - _EPOCH)
_MOST_STATES = 1 << 22
# Where a function owns such an array, it takes the field first: a record does not keep its array
# alive, and Numba frees an array at its last mention.
_STATE = np.dtype([("weight", np.float64), ("profit", np.float64), ("trail", np.int64)])
States: TypeAlias = NDArray[np.void]


@step
def _merge(
    old: States,
    new: States,
    flip: tuple[float, float, int],
    capacity: float,
    slopes: tuple[float, float],
    best: States,
    least_gain: float,
) -> int:
    """Merge the states with their flipped copies, by weight. Returns how many survive.

    `slopes` are the most profit that a unit of weight can bring, and the least that it can cost.
    """
    added_weight, added_profit, bit = flip
    count, plain, flipped, most_profit = 0, 0, 0, -np.inf
    while plain < len(old) or flipped < len(old):
        if flipped == len(old) or (
            plain < len(old) and old[plain]["weight"] <= old[flipped]["weight"] + added_weight
        ):
            weight, profit, trail = old[plain]["weight"], old[plain]["profit"], old[plain]["trail"]
            plain += 1
        else:
            weight = old[flipped]["weight"] + added_weight
            profit = old[flipped]["profit"] + added_profit
            trail = old[flipped]["trail"] | bit
            flipped += 1
        if profit <= most_profit:
            continue
        most_profit = profit
        room = capacity - weight
        if room >= 0 and profit > best[0]["profit"]:
            best[0]["profit"], best[0]["trail"] = profit, trail
        if profit + room * (slopes[0] if room >= 0 else slopes[1]) > best[0]["profit"] + least_gain:
            if count and new[count - 1]["weight"] == weight:
                count -= 1
            new[count]["weight"], new[count]["profit"], new[count]["trail"] = weight, profit, trail
            count += 1
    return count


@compiled
def _checkpoint(states: States, history: Integers, used: int) -> Any:
    if used + len(states) > len(history):
        longer = np.empty(2 * (used + len(states)), np.int64)
        for h in range(used):
            longer[h] = history[h]
        history = longer
    for s in range(len(states)):
        history[used + s], states["trail"][s] = states["trail"][s], (used + s) << _EPOCH
    return history


@compiled
def _count_bound(p: Floats, w: Floats, capacity: float, count: int, sign: float) -> float:
    """A bound on solutions of at most (sign 1) or at least (sign -1) `count` items.

    Any charge per item gives one, and bisection looks for the best.
    """
    low, high, least = 0.0, 2 * p.max(), np.inf
    for _ in range(55):
        charge = sign * (low + high) / 2
        bound, room, taken = charge * count, capacity, 0.0
        for j in np.argsort((charge - p) / w, kind="mergesort"):
            share = min(room / w[j], 1.0)
            if p[j] <= charge or share <= 0:
                break
            bound, room, taken = bound + share * (p[j] - charge), room - w[j], taken + share
        least = min(least, bound)
        low, high = (abs(charge), high) if sign * (taken - count) > 0 else (low, abs(charge))
    return float(least)


@step
def _follow(trail: int, epoch: int, history: Integers, core: Integers, x: Floats) -> None:
    """Flip in x the items on a trail."""
    while True:
        for bit in range(_EPOCH):
            if trail >> bit & 1:
                x[core[epoch * _EPOCH + bit]] = 1.0 - x[core[epoch * _EPOCH + bit]]
        if not epoch:
            return
        trail, epoch = history[trail >> _EPOCH], epoch - 1


@compiled
def _pair(
    states: States,
    items: tuple[Floats, Floats, Integers],
    capacity: float,
    slope: float,
    least_gain: float,
    best: States,
    paired: Floats,
) -> bool:
    """Meet in the middle, with a second list that grows as long as `states`.

    `items` are the change in profit and weight for flipping each item, and those still to flip. The
    flips of a new best go in `paired`. Returns whether the list covers them all, which ends the
    search. A state stays while its profit beyond `slope` * weight leaves the least gain in reach.
    """
    p, w, rest = items
    others, spare = np.zeros(2 * len(states), _STATE), np.empty(2 * len(states), _STATE)
    history, core = np.empty(0, np.int64), np.empty(len(rest), np.int64)
    count, used, stage, covered = 1, 0, 0, True
    for j in rest:
        if p[j] - slope * w[j] <= best["profit"][0] + least_gain:
            continue
        if count > len(states) or used + count > _MOST_HISTORY:
            covered = False
            break
        if stage and stage % _EPOCH == 0:
            history = _checkpoint(others[:count], history, used)
            used += count
        flip = (w[j], p[j], 1 << stage % _EPOCH)
        count = _merge(others[:count], spare, flip, 0.0, (slope, slope), best, least_gain)
        others, spare, core[stage], stage = spare, others, j, stage + 1
    partner = -1
    for state in states:
        while count and state["weight"] + others["weight"][count - 1] > capacity:
            count -= 1
        if count and state["profit"] + others["profit"][count - 1] > best["profit"][0]:
            best["profit"][0] = state["profit"] + others["profit"][count - 1]
            best["trail"][0], partner = state["trail"], count - 1
    if partner >= 0:
        paired[:] = 0.0
        _follow(others["trail"][partner], max(stage - 1, 0) // _EPOCH, history, core, paired)
    return covered


@compiled
def _search(
    p: Floats, w: Floats, capacity: float, whole: bool, budget: int, deadline_at: int, x: Floats
) -> bool:
    """Items are sorted by profit per weight. Leaves the best solution in x; False if stalled."""
    n, split, weight, profit = len(p), 0, 0.0, 0.0
    while split < n and weight + w[split] <= capacity:
        weight, profit, x[split] = weight + w[split], profit + p[split], 1.0
        split += 1
    if split == n:
        return True
    slope = p[split] / w[split]
    bound = ceiling = profit + (capacity - weight) * slope
    rounding = bound * max(n, 32) * 2.0**-50
    least_gain = max(rounding, whole - rounding)

    # The order of the flips: outward from the break item, from each side in turn.
    queue, inside, outside = np.empty(n, np.int64), split - 1, split
    for place in range(n):
        if outside < n and (inside < 0 or outside - split < split - inside):
            queue[place], outside = outside, outside + 1
        else:
            queue[place], inside = inside, inside - 1

    states, spare, best = np.empty(64, _STATE), np.empty(64, _STATE), np.zeros(1, _STATE)
    states["weight"][0], states["profit"][0], states["trail"][0] = weight, profit, 0
    best["profit"][0] = profit
    history, core, paired = np.empty(0, np.int64), np.empty(n, np.int64), np.zeros(n)
    count, used, stage, best_epoch, is_paired = 1, 0, 0, 0, False
    long_list = first_long_list = max(1024, 16 * n)  # worth the sorts of the count bound
    inside, outside, finished = split - 1, split, True
    for place in range(n):
        j, target = queue[place], best["profit"][0] + least_gain
        if not count or ceiling <= target:
            break
        sign = 1.0 if j >= split else -1.0
        inside, outside = min(inside, j - 1), max(outside, j + 1)
        if bound - abs(p[j] - slope * w[j]) <= target:
            continue  # flipping j costs more than there is to gain (Dembo and Hammer 1980)
        budget -= count
        stalled = budget < 0 or count > _MOST_STATES or used + count > _MOST_HISTORY
        if stalled or (count > 64 and is_past(deadline_at)):
            finished = False
            break
        if stage and stage % _EPOCH == 0:
            history = _checkpoint(states[:count], history, used)
            used += count
        if len(spare) < 2 * count:
            spare = np.empty(3 * count, _STATE)
        slopes = (
            p[outside] / w[outside] if outside < n else 0.0,
            p[inside] / w[inside] if inside >= 0 else np.inf,
        )
        flip, before = (sign * w[j], sign * p[j], 1 << stage % _EPOCH), best["profit"][0]
        count = _merge(states[:count], spare, flip, capacity, slopes, best, least_gain)
        if best["profit"][0] > before:
            best_epoch, is_paired = stage // _EPOCH, False
        states, spare, core[stage] = spare, states, j
        if count >= long_list:
            if long_list == first_long_list:
                fewer = _count_bound(p, w, capacity, split, 1.0)
                ceiling = min(bound, max(fewer, _count_bound(p, w, capacity, split + 1, -1.0)))
                if not whole:  # real numbers never meet the bound exactly
                    least_gain = max(least_gain, 1e-12 * bound)
            flips, before = (
                ((1 - 2 * x) * p, (1 - 2 * x) * w, queue[place + 1 :]),
                best["profit"][0],
            )
            covered = _pair(
                states[:count], flips, capacity, slope, least_gain - bound, best, paired
            )
            if best["profit"][0] > before:
                best_epoch, is_paired = stage // _EPOCH, True
            count, long_list = 0 if covered else count, 2 * count
        stage += 1

    _follow(best["trail"][0], best_epoch, history, core, x)
    for j in range(n if is_paired else 0):
        x[j] = abs(x[j] - paired[j])
    return finished


@step
def _make_whole(numbers: Floats) -> float:
    """Multiply by the least power of ten that makes all whole, and return it; 0 if none does."""
    for scale in (1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6):
        j = 0
        while (
            j < len(numbers) and np.rint(numbers[j] * scale) / scale == numbers[j] < 2**48 / scale
        ):
            j += 1
        if j == len(numbers):
            for j in range(len(numbers)):
                numbers[j] = np.rint(numbers[j] * scale)
            return scale
    return 0.0


def one_resource(
    costs: Floats, data: Floats, table: Integers, chosen: Floats, reals: Floats, items: Integers
) -> int:
    """Scratch: 3 n reals, n integers."""
    capacity, weights = data[0], data[1:]
    if not capacity >= 0:
        return Status.INFEASIBLE.value if capacity < 0 else Status.INVALID_DATA.value
    n = 0
    for j in range(len(costs)):
        if not 0 <= weights[j] < np.inf:
            return Status.INVALID_DATA.value
        if costs[j] < 0 and weights[j] == 0:
            chosen[j] = 1.0
        elif costs[j] < 0 and weights[j] <= capacity:
            items[n], reals[n] = j, costs[j] / weights[j]
            n += 1
    order = np.argsort(reals[:n], kind="mergesort")
    p, w, x = reals[:n], reals[n : 2 * n], reals[2 * n : 3 * n]
    for j in range(n):
        order[j] = items[order[j]]
        p[j], w[j], x[j] = -costs[order[j]], weights[order[j]], 0.0
    # With whole weights, equal sums are equal and a full knapsack meets its bound.
    scale, whole_profits = _make_whole(w), _make_whole(p) > 0
    limit = np.floor(capacity * scale) if scale else capacity
    finished = _search(p, w, limit, whole_profits, 1000 * table[0, 0], items[-1], x)
    for j in range(n):
        chosen[order[j]] = x[j]
    return Status.OPTIMAL.value if finished else STALLED

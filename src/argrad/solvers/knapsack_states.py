"""The knapsack with one resource: dynamic programming on an expanding core (Pisinger 1997).

Start from the greedy solution, and let the items nearest its break item change sides, one at a
time. A state is a (weight, profit) that no other dominates and that a bound cannot rule out.
States are listed, not indexed by weight, so weights may be real.

`data` is (capacity, weights...). `table` is [[thousands of states to visit before stalling]].
"""

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import STALLED, Floats, Integers, Status

# A state's trail holds its flips among the latest _EPOCH items as bits, and above those the place
# in the history of the trail that came before.
_EPOCH = 38
_MOST_HISTORY = 1 << (63 - _EPOCH)
_MOST_STATES = 1 << 22
_STATE = np.dtype([("weight", np.float64), ("profit", np.float64), ("trail", np.int64)])


@step
def _merge(
    old: Floats,
    new: Floats,
    flip: tuple[float, float, int],
    capacity: float,
    slopes: tuple[float, float],
    best: Floats,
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
def _checkpoint(states: Floats, history: Integers, used: int) -> Integers:
    if used + len(states) > len(history):
        longer = np.empty(2 * (used + len(states)), np.int64)
        for h in range(used):
            longer[h] = history[h]
        history = longer
    for s in range(len(states)):
        history[used + s], states[s]["trail"] = states[s]["trail"], (used + s) << _EPOCH
    return history


@compiled
def _search(p: Floats, w: Floats, capacity: float, budget: int, x: Floats) -> bool:
    """Items are sorted by profit per weight. Leaves the best solution in x; False if stalled."""
    n, split, weight, profit, whole = len(p), 0, 0.0, 0.0, True
    while split < n and weight + w[split] <= capacity:
        weight, profit, x[split] = weight + w[split], profit + p[split], 1.0
        split += 1
    if split == n:
        return True
    slope = p[split] / w[split]
    bound = profit + (capacity - weight) * slope
    for j in range(n):
        whole &= p[j] == np.floor(p[j])
    rounding = bound * max(n, 32) * 2.0**-50
    least_gain = max(rounding, whole - rounding)

    states, spare, best = np.empty(64, _STATE), np.empty(64, _STATE), np.empty(1, _STATE)
    states[0]["weight"], states[0]["profit"], states[0]["trail"] = weight, profit, 0
    best[0]["profit"], best[0]["trail"] = profit, 0
    history, core = np.empty(0, np.int64), np.empty(n, np.int64)
    count, used, stage, best_epoch, inside, outside = 1, 0, 0, 0, split - 1, split
    while count and (inside >= 0 or outside < n):
        if outside < n and (inside < 0 or outside - split < split - inside):
            j, sign, outside = outside, 1.0, outside + 1
        else:
            j, sign, inside = inside, -1.0, inside - 1
        if bound - abs(p[j] - slope * w[j]) <= best[0]["profit"] + least_gain:
            continue  # flipping j costs more than there is to gain (Dembo and Hammer 1980)
        budget -= count
        if budget < 0 or count > _MOST_STATES or used + count > _MOST_HISTORY:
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
        flip = (sign * w[j], sign * p[j], 1 << stage % _EPOCH)
        before = best[0]["profit"]
        count = _merge(states[:count], spare, flip, capacity, slopes, best, least_gain)
        if best[0]["profit"] > before:
            best_epoch = stage // _EPOCH
        states, spare, core[stage], stage = spare, states, j, stage + 1
    else:
        count = 0

    trail = best[0]["trail"]
    for epoch in range(best_epoch, -1, -1):
        for bit in range(_EPOCH):
            if trail >> bit & 1:
                x[core[epoch * _EPOCH + bit]] = 1.0 - x[core[epoch * _EPOCH + bit]]
        if epoch:
            trail = history[trail >> _EPOCH]
    return count == 0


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
    finished = _search(p, w, capacity, 1000 * int(table[0, 0]), x)
    for j in range(n):
        chosen[order[j]] = x[j]
    return Status.OPTIMAL.value if finished else STALLED

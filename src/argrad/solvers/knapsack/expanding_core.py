"""The knapsack with one resource: dynamic programming on an expanding core (Pisinger 1997).

Start from the greedy solution, and let the items nearest its break item change sides, one at a
time. A state is a (weight, profit) that no other dominates and that a bound cannot rule out.
States are listed, not indexed by weight, so weights may be large. When the list grows long, as it
does for correlated items, two ideas of Martello, Pisinger and Toth (1999) end the search sooner: a
bound on the number of items, and pairing the states with a second list.

States are exact integers. Only `_may_reach` and `_cardinality_bound` use floating point, and both
round in favour of the state.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import compiled, is_past, step
from argrad.solvers.knapsack.integers import negligible_gain, search_arguments

# A state's trail holds its flips among the latest _EPOCH items as bits, and above those the place
# in the history of the trail that came before.
_EPOCH = 38
_MAX_HISTORY = 1 << (63 - _EPOCH)
_MAX_STATES = 1 << 22
_ROUNDING = 2.0**-49  # 16 roundings: no term of a bound goes through more than 10
# Where a function owns such an array, it takes the field first: a record does not keep its array
# alive, and Numba frees an array at its last mention.
_STATE = np.dtype([("weight", np.int64), ("profit", np.int64), ("trail", np.int64)])
States: TypeAlias = NDArray[np.void]
History: TypeAlias = np.ndarray[tuple[int], np.dtype[np.int64]]


class _Bound(NamedTuple):
    """What further flips can do to a state."""

    capacity: int
    gain: float  # the maximum profit that a unit of weight can bring
    loss: float  # the minimum that it can cost
    error: float  # for swaps of items whose ratios are too close to be sorted right


@step
def _bound(capacity: int, gain: float, loss: float, slope: float) -> _Bound:
    error = _ROUNDING * slope * capacity
    return _Bound(capacity, gain * (1 + _ROUNDING), loss * (1 - _ROUNDING), error)


@step
def _may_reach(bound: _Bound, weight: int, profit: int, target: int) -> bool:
    """No state can shed more than the greedy solution weighs, which also keeps sums in range."""
    room = bound.capacity - weight
    change = room * (bound.gain if room >= 0 else bound.loss)
    return (change + bound.error >= target - profit) & (room >= -bound.capacity)


@step
def _merge(
    old: States,
    new: States,
    flip: tuple[int, int, int],
    bound: _Bound,
    best: States,
    min_gain: int,
    may_win: bool,
) -> int:
    """Merge the states with their flipped copies, by weight. Returns how many survive."""
    added_weight, added_profit, bit = flip
    count, plain, flipped, max_profit = 0, 0, 0, -1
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
        if profit <= max_profit:
            continue
        max_profit = profit
        if weight <= bound.capacity and profit > best[0]["profit"] and may_win:
            best[0]["profit"], best[0]["trail"] = profit, trail
        if _may_reach(bound, weight, profit, best[0]["profit"] + min_gain):
            if count and new[count - 1]["weight"] == weight:
                count -= 1
            new[count]["weight"], new[count]["profit"], new[count]["trail"] = weight, profit, trail
            count += 1
    return count


@compiled
def _archive_trails(states: States, history: History, used: int) -> History:
    if used + len(states) > len(history):
        longer = np.empty(2 * (used + len(states)), np.int64)
        for h in range(used):
            longer[h] = history[h]
        history = longer
    for s in range(len(states)):
        history[used + s], states["trail"][s] = states["trail"][s], (used + s) << _EPOCH
    return history


@compiled
def _cardinality_bound(p: Integers, w: Integers, capacity: int, count: int, sign: float) -> int:
    """A bound on solutions of at most (sign 1) or at least (sign -1) `count` items.

    Any Lagrange multipliers, a charge per item and a price per weight, give one, and bisection
    looks for the best. It is the exact profit of a greedy solution, plus what any other can add.
    """
    low, high, least = 0.0, 2.0 * p.max(), p.sum()
    for _ in range(55):
        charge = sign * (low + high) / 2
        order = np.argsort((charge - p) / w, kind="mergesort")
        profit, room, taken, price, share = 0, capacity, 0, 0.0, 0.0
        for j in order:
            if p[j] <= charge or w[j] > room:
                price = max(p[j] - charge, 0.0) / w[j]
                share = room / w[j] if price else 0.0
                break
            profit, room, taken = profit + p[j], room - w[j], taken + 1
        regrets = 0.0
        for place, j in enumerate(order):
            change = (p[j] - charge - price * w[j]) * (-1 if place < taken else 1)
            regrets += max(change + _ROUNDING / 2 * (p[j] + abs(charge) + price * w[j]), 0.0)
        unused, spare = charge * (count - taken), price * room + 2 * regrets
        more = unused + spare + _ROUNDING * (abs(unused) + spare)
        least = min(least, profit + int(np.floor(min(max(more, -(2.0**62)), 2.0**62))))
        is_binding = sign * (taken + share - count) > 0
        low, high = (abs(charge), high) if is_binding else (low, abs(charge))
    return int(least)


@step
def _backtrack(trail: int, epoch: int, history: Integers, core: Integers, x: Integers) -> None:
    """Flip in x the items on a trail."""
    while True:
        for bit in range(_EPOCH):
            if trail >> bit & 1:
                x[core[epoch * _EPOCH + bit]] ^= 1
        if not epoch:
            return
        trail, epoch = history[trail >> _EPOCH], epoch - 1


@compiled
def _pair(
    states: States,
    items: tuple[Integers, Integers, Integers],
    greedy: tuple[int, int],
    bound: _Bound,
    min_gain: int,
    best: States,
    paired: Integers,
) -> bool:
    """Meet in the middle, with a second list that grows as long as `states`.

    `items` are the change in profit and weight for flipping each item, and those still to flip.
    Both lists start from the `greedy` weight and profit. The flips of a new best go in `paired`.
    Returns whether the list covers them all, which ends the search.
    """
    (p, w, rest), (weight, profit) = items, greedy
    others, spare = np.zeros(2 * len(states), _STATE), np.empty(2 * len(states), _STATE)
    others["weight"][0], others["profit"][0] = greedy
    history, core = np.empty(0, np.int64), np.empty(len(rest), np.int64)
    count, used, stage, covered = 1, 0, 0, True
    for j in rest:
        if not _may_reach(bound, weight + w[j], profit + p[j], best["profit"][0] + min_gain):
            continue
        if count > len(states) or used + count > _MAX_HISTORY:
            covered = False
            break
        if stage and stage % _EPOCH == 0:
            history = _archive_trails(others[:count], history, used)
            used += count
        flip = (w[j], p[j], 1 << stage % _EPOCH)
        count = _merge(others[:count], spare, flip, bound, best, min_gain, False)
        others, spare, core[stage], stage = spare, others, j, stage + 1
    partner = -1
    for state in states:
        room, gain = bound.capacity - state["weight"] + weight, state["profit"] - profit
        while count and others["weight"][count - 1] > room:
            count -= 1
        if count and gain + others["profit"][count - 1] > best["profit"][0]:
            best["profit"][0] = gain + others["profit"][count - 1]
            best["trail"][0], partner = state["trail"], count - 1
    if partner >= 0:
        paired[:] = 0
        _backtrack(others["trail"][partner], max(stage - 1, 0) // _EPOCH, history, core, paired)
    return covered


@compiled
def _search(
    p: Integers,
    w: Integers,
    capacity: int,
    is_integral: bool,
    known: int,
    budget: int,
    deadline_at: int,
    x: Integers,
) -> tuple[int, bool]:
    """Items are sorted by profit per weight. Returns the best profit, and False if cut short.

    If that is more than `known`, its solution is in x.
    """
    n, split, weight, profit = len(p), 0, 0, 0
    while split < n and weight + w[split] <= capacity:
        weight, profit, x[split] = weight + w[split], profit + p[split], 1
        split += 1
    if split == n:
        return profit, True
    slope = p[split] / w[split]
    root, upper_bound, min_gain = _bound(capacity, slope, slope, slope), 1 << 62, 1

    # The order of the flips: outward from the break item, from each side in turn.
    queue, inside, outside = np.empty(n, np.int64), split - 1, split
    for place in range(n):
        if outside < n and (inside < 0 or outside - split < split - inside):
            queue[place], outside = outside, outside + 1
        else:
            queue[place], inside = inside, inside - 1

    states, spare, best = np.empty(64, _STATE), np.empty(64, _STATE), np.zeros(1, _STATE)
    states["weight"][0], states["profit"][0], states["trail"][0] = weight, profit, 0
    best["profit"][0] = max(profit, known)
    history, core, paired = np.empty(0, np.int64), np.empty(n, np.int64), np.zeros(n, np.int64)
    count, used, stage, best_epoch, is_paired = 1, 0, 0, 0, False
    long_list = first_long_list = max(1024, 16 * n)  # worth the sorts of the count bound
    inside, outside, finished = split - 1, split, True
    for place in range(n):
        j, target = queue[place], best["profit"][0] + min_gain
        if not count or upper_bound < target:
            break
        sign = 1 if j >= split else -1
        inside, outside = min(inside, j - 1), max(outside, j + 1)
        if not _may_reach(root, weight + sign * w[j], profit + sign * p[j], target):
            continue  # flipping j costs more than there is to gain (Dembo and Hammer 1980)
        budget -= count
        is_over_budget = budget < 0 or count > _MAX_STATES or used + count > _MAX_HISTORY
        if is_over_budget or (count > 64 and is_past(deadline_at)):
            finished = False
            break
        if stage and stage % _EPOCH == 0:
            history = _archive_trails(states[:count], history, used)
            used += count
        if len(spare) < 2 * count:
            spare = np.empty(3 * count, _STATE)
        gain = p[outside] / w[outside] if outside < n else 0.0
        bound = _bound(capacity, gain, p[inside] / w[inside] if inside >= 0 else np.inf, slope)
        flip, before = (sign * w[j], sign * p[j], 1 << stage % _EPOCH), best["profit"][0]
        count = _merge(states[:count], spare, flip, bound, best, min_gain, True)
        if best["profit"][0] > before:
            best_epoch, is_paired = stage // _EPOCH, False
        states, spare, core[stage] = spare, states, j
        if count >= long_list:
            if long_list == first_long_list:
                fewer = _cardinality_bound(p, w, capacity, split, 1.0)
                upper_bound = max(fewer, _cardinality_bound(p, w, capacity, split + 1, -1.0))
                min_gain = 1 if is_integral else negligible_gain(p, float(best["profit"][0]))
            flips = (1 - 2 * x) * p, (1 - 2 * x) * w, queue[place + 1 :]
            before = best["profit"][0]
            covered = _pair(states[:count], flips, (weight, profit), root, min_gain, best, paired)
            if best["profit"][0] > before:
                best_epoch, is_paired = stage // _EPOCH, True
            count, long_list = 0 if covered else count, 2 * count
        stage += 1

    _backtrack(best["trail"][0], best_epoch, history, core, x)
    for j in range(n if is_paired else 0):
        x[j] ^= paired[j]
    return best["profit"][0], finished


@compiled
def expand_core(
    profits: Integers,
    model: Integers,
    is_integral: bool,
    known: int,
    steps: int,
    deadline_at: int,
    chosen: Floats,
) -> bool:
    """Replace `chosen` with the optimum, if that beats the profit `known`. False if cut short.

    `steps` is the number of states that it may visit.
    """
    weights, n = model[1:], 0
    ratios, block = np.empty(len(profits)), np.empty((4, len(profits)), np.int64)
    items, p, w, x = block[0], block[1], block[2], block[3]
    for j in range(len(profits)):
        if profits[j] and weights[j]:
            items[n], ratios[n] = j, -profits[j] / weights[j]
            n += 1
        else:
            known -= profits[j]
    order = np.argsort(ratios[:n], kind="mergesort")
    for j in range(n):
        order[j] = items[order[j]]
        p[j], w[j], x[j] = profits[order[j]], weights[order[j]], 0
    best, finished = _search(p[:n], w[:n], model[0], is_integral, known, steps, deadline_at, x[:n])
    if best > known:
        for j in range(len(profits)):
            chosen[j] = profits[j] > 0
        for j in range(n):
            chosen[order[j]] = x[j]
    return finished


def one_resource(
    costs: Floats, data: Floats, table: Integers, chosen: Floats, _: Floats, integers: Integers
) -> int:
    """A kernel whose `data` has the bits of a model: see `search_arguments`."""
    model = data.view(np.int64)
    if model[0] < 0:
        return int(-model[0])
    finished = expand_core(*search_arguments(costs, model, table, integers), chosen)
    return Status.OPTIMAL.value if finished else STALLED

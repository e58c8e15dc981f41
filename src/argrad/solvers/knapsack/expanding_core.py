"""The knapsack with one resource: dynamic programming on an expanding core (Pisinger 1997).

Start from the greedy solution, and let the items nearest its break item change sides, one at a
time. A state is a (weight, profit) that no other dominates and that a bound cannot rule out.
States are listed, not indexed by weight, so weights may be large. When the list grows long, as it
does for correlated items, two ideas of Martello, Pisinger and Toth (1999) end the search sooner: a
bound on the number of items, and pairing the states with a second list.

States are exact integers. Only `_may_reach` and `_count_bound` use floating point, and both round
in favour of the state.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import compiled, is_past, step
from argrad.solvers.knapsack.integers import integer_profits, negligible_gain

# A state's trail holds its flips among the latest _EPOCH items as bits, and above those the place
# in the history of the trail that came before.
_EPOCH = 38
_MOST_HISTORY = 1 << (63 - _EPOCH)
_MOST_STATES = 1 << 22
_ROUNDING = 2.0**-49  # 16 roundings: no term of a bound goes through more than 10
# Where a function owns such an array, it takes the field first: a record does not keep its array
# alive, and Numba frees an array at its last mention.
_STATE = np.dtype([("weight", np.int64), ("profit", np.int64), ("trail", np.int64)])
States: TypeAlias = NDArray[np.void]


class _Bound(NamedTuple):
    """What further flips can do to a state."""

    capacity: int
    gain: float  # the most profit that a unit of weight can bring
    loss: float  # the least that it can cost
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
    least_gain: int,
    may_win: bool,
) -> int:
    """Merge the states with their flipped copies, by weight. Returns how many survive."""
    added_weight, added_profit, bit = flip
    count, plain, flipped, most_profit = 0, 0, 0, -1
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
        if weight <= bound.capacity and profit > best[0]["profit"] and may_win:
            best[0]["profit"], best[0]["trail"] = profit, trail
        if _may_reach(bound, weight, profit, best[0]["profit"] + least_gain):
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
def _count_bound(p: Integers, w: Integers, capacity: int, count: int, sign: float) -> int:
    """A bound on solutions of at most (sign 1) or at least (sign -1) `count` items.

    Any charge per item and any price per weight give one, and bisection looks for the best. It is
    the exact profit of a greedy solution, and the little that any other can add to that.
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
def _follow(trail: int, epoch: int, history: Integers, core: Integers, x: Integers) -> None:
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
    least_gain: int,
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
        if not _may_reach(bound, weight + w[j], profit + p[j], best["profit"][0] + least_gain):
            continue
        if count > len(states) or used + count > _MOST_HISTORY:
            covered = False
            break
        if stage and stage % _EPOCH == 0:
            history = _checkpoint(others[:count], history, used)
            used += count
        flip = (w[j], p[j], 1 << stage % _EPOCH)
        count = _merge(others[:count], spare, flip, bound, best, least_gain, False)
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
        _follow(others["trail"][partner], max(stage - 1, 0) // _EPOCH, history, core, paired)
    return covered


@compiled
def _search(
    p: Integers,
    w: Integers,
    capacity: int,
    is_whole: bool,
    known: int,
    budget: int,
    deadline_at: int,
    x: Integers,
) -> tuple[int, bool]:
    """Items are sorted by profit per weight. Returns the best profit, and False if stalled.

    If that is more than `known`, its solution is in x.
    """
    n, split, weight, profit = len(p), 0, 0, 0
    while split < n and weight + w[split] <= capacity:
        weight, profit, x[split] = weight + w[split], profit + p[split], 1
        split += 1
    if split == n:
        return profit, True
    slope = p[split] / w[split]
    root, ceiling, least_gain = _bound(capacity, slope, slope, slope), 1 << 62, 1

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
        j, target = queue[place], best["profit"][0] + least_gain
        if not count or ceiling < target:
            break
        sign = 1 if j >= split else -1
        inside, outside = min(inside, j - 1), max(outside, j + 1)
        if not _may_reach(root, weight + sign * w[j], profit + sign * p[j], target):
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
        gain = p[outside] / w[outside] if outside < n else 0.0
        bound = _bound(capacity, gain, p[inside] / w[inside] if inside >= 0 else np.inf, slope)
        flip, before = (sign * w[j], sign * p[j], 1 << stage % _EPOCH), best["profit"][0]
        count = _merge(states[:count], spare, flip, bound, best, least_gain, True)
        if best["profit"][0] > before:
            best_epoch, is_paired = stage // _EPOCH, False
        states, spare, core[stage] = spare, states, j
        if count >= long_list:
            if long_list == first_long_list:
                fewer = _count_bound(p, w, capacity, split, 1.0)
                ceiling = max(fewer, _count_bound(p, w, capacity, split + 1, -1.0))
                least_gain = 1 if is_whole else negligible_gain(p, float(best["profit"][0]))
            flips, before = (
                ((1 - 2 * x) * p, (1 - 2 * x) * w, queue[place + 1 :]),
                best["profit"][0],
            )
            covered = _pair(states[:count], flips, (weight, profit), root, least_gain, best, paired)
            if best["profit"][0] > before:
                best_epoch, is_paired = stage // _EPOCH, True
            count, long_list = 0 if covered else count, 2 * count
        stage += 1

    _follow(best["trail"][0], best_epoch, history, core, x)
    for j in range(n if is_paired else 0):
        x[j] ^= paired[j]
    return best["profit"][0], finished


@compiled
def expand_core(
    profits: Integers,
    model: Integers,
    is_whole: bool,
    known: int,
    steps: int,
    deadline_at: int,
    chosen: Floats,
) -> bool:
    """Replace `chosen` with the best solution, if that beats the profit `known`. False if stalled.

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
    best, finished = _search(p[:n], w[:n], model[0], is_whole, known, steps, deadline_at, x[:n])
    if best > known:
        for j in range(len(profits)):
            chosen[j] = profits[j] > 0
        for j in range(n):
            chosen[order[j]] = x[j]
    return finished


def one_resource(
    costs: Floats, data: Floats, table: Integers, chosen: Floats, _: Floats, integers: Integers
) -> int:
    """`data` has the bits of a model. `table` is [[thousands of steps]]. Scratch: n integers."""
    model, profits = data.view(np.int64), integers[: len(costs)]
    if model[0] < 0:
        return int(-model[0])
    is_whole, steps = integer_profits(costs, model, profits), 1000 * int(table[0, 0])
    known = int(np.int64(0))  # for a literal, Numba would compile the search a second time
    finished = expand_core(profits, model, is_whole, known, steps, integers[-1], chosen)
    return Status.OPTIMAL.value if finished else STALLED

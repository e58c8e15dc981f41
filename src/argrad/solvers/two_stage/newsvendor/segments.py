"""Each product's expected profit, as a concave piecewise linear function of its order.

Its breakpoints are the product's scenarios, in order. A sorting network puts eight products in
order at once, with no branch.
"""

from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step
from argrad._runtime.memory import Reals
from argrad._runtime.simd import BLOCK, broadcast, if_below, load, minimum, read, store

_FLAT = 1e-12  # times the underage: a smaller slope is a tie, which goes to the smaller order


class Segments(NamedTuple):
    """Segment k of variable j runs from ends[j, k] to ends[j, k + 1], with the slope gains[j, k].

    Only the `counts[j]` segments of positive slope are listed. Slacks follow the products.
    """

    ends: Floats
    gains: Floats
    counts: Integers


class Sorting(NamedTuple):
    """Scratch space: the demands and probabilities of eight products, and the scenarios in use."""

    demands: Floats
    masses: Floats
    kept: Integers


@compiled
def allocate_segments(variables: int, scenarios: int, integer: bool) -> tuple[Segments, Sorting]:
    points = scenarios * (1 + integer)
    ends, gains = np.empty((variables, points + 2)), np.empty((variables, points + 1))
    memory = np.empty(BLOCK * (2 * points + 1))
    skip = -np.int64(memory.ctypes.data // 8) % BLOCK  # to the start of a cache line
    lines = memory[skip : skip + 2 * BLOCK * points].reshape(2 * points, BLOCK)
    return (
        Segments(ends, gains, np.empty(variables, np.int64)),
        Sorting(lines[:points], lines[points:], np.empty(scenarios, np.int64)),
    )


@step
def _exchange(demands: Reals, masses: Reals, a: int, b: int, is_weighted: bool) -> None:
    x, y = load(demands, a), load(demands, b)
    store(demands, a, minimum(x, y) + 0.0)  # or LLVM makes it a slow, masked store
    store(demands, b, 0.0 - minimum(0.0 - x, 0.0 - y))
    if is_weighted:
        p, q = load(masses, a), load(masses, b)
        up, down = if_below(y, x, p), if_below(y, x, q)
        store(masses, a, (p - up) + down)
        store(masses, b, (q - down) + up)


@step
def _sort(demands: Reals, masses: Reals, size: int, is_weighted: bool) -> None:
    """Batcher's merge exchange (Knuth, volume 3, algorithm 5.2.2M), on each lane."""
    top = 1
    while 2 * top < size:
        top *= 2
    p = top
    while p:
        q, r, d = top, 0, p
        while True:
            i = r
            while i < size - d:
                _exchange(demands, masses, BLOCK * i, BLOCK * (i + d), is_weighted)
                i += 1 + (((i + 1) & p) ^ r)  # the next index whose bit p is r
            if q == p:
                break
            q, r, d = q // 2, p, q - p
        p //= 2


@step
def _split_fractions(demands: Floats, masses: Floats, size: int) -> int:
    """At integer orders, a demand of 2.3 costs as much as 2 and 3 with the odds 7 to 3."""
    is_whole = True
    for s in range(size):
        for lane in range(BLOCK):
            whole = np.floor(demands[s, lane])
            share = masses[s, lane] * (demands[s, lane] - whole)
            is_whole &= whole == demands[s, lane]
            demands[s, lane], demands[size + s, lane] = whole, whole + 1
            masses[s, lane], masses[size + s, lane] = masses[s, lane] - share, share
    return size if is_whole else 2 * size


@step
def _scan(
    demands: Reals,
    masses: Reals,
    size: int,
    gain: float,
    fall: float,
    limit: float,
    ends: Reals,
    gains: Reals,
) -> int:
    """The slope starts at `gain`, and drops by `fall` times each mass. Equal demands merge."""
    count, below, last = 0, 0.0, 0.0
    ends[0] = 0.0
    for at in range(0, BLOCK * size, BLOCK):
        slope, end = gain - fall * below, min(demands[at], limit)
        if slope <= _FLAT * gain:
            break
        ends[count + 1], gains[count] = end, slope
        count, below, last = count + (end > last), below + masses[at], end
    return count


@step
def list_segments(
    scenarios: Floats,
    probabilities: Floats,
    underage: Floats,
    overage: Floats,
    limits: Floats,
    integer: bool,
    sorting: Sorting,
    segments: Segments,
) -> None:
    """Fill in the segments of every product, up to its limit."""
    (demands, masses, kept), (ends, gains, counts) = sorting, segments
    size, total, is_weighted = 0, 0.0, False
    for s in range(len(probabilities)):
        kept[size] = s
        size += probabilities[s] > 0
        total += probabilities[s]
    for s in range(size):
        is_weighted |= probabilities[kept[s]] != probabilities[kept[0]]
    products, block, odds = len(limits), Reals(demands.ctypes.data), Reals(masses.ctypes.data)
    matrix, is_single = Reals(scenarios.ctypes.data), scenarios.itemsize == 4
    for first in range(0, products, BLOCK):
        for s in range(size):
            x = read((matrix, is_single, kept[s] * products, products), first, broadcast(0.0))
            store(block, BLOCK * s, if_below(0.0, x, x))
            store(odds, BLOCK * s, broadcast(probabilities[kept[s]]))
        points = _split_fractions(demands, masses, size) if integer else size
        _sort(block, odds, points, is_weighted or points > size)
        for j in range(first, min(first + BLOCK, products)):
            own = Reals(ends[j].ctypes.data), Reals(gains[j].ctypes.data)
            gain, fall, lane = underage[j] * total, underage[j] + overage[j], j - first
            counts[j] = _scan(block + lane, odds + lane, points, gain, fall, limits[j], *own)

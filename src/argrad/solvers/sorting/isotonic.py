"""Projection onto a permutahedron by pooling adjacent violators (Blondel et al. 2020, section 5).

For ascending s and w, the projection of z = scale * s onto the permutahedron of w is z - v, where v
ascends and is constant on blocks. Each function here takes one instance, allocates nothing, puts
the projection in place of s and returns the number of blocks; block b is starts[b] : starts[b + 1].

Only differences within a block are formed, so neither an offset nor a huge scale costs digits, and
a block of one gets exactly its w. Equal levels are not pooled.
"""

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import step

_at = np.uint64  # Numba checks a signed index for wrapping round


@step
def pool_quadratic(s: Floats, w: Floats, scale: float, starts: Integers, totals: Floats) -> int:
    """v = mean(z - w). A block's total is the sum of z - w, measured from its first entry."""
    n, blocks, stop = len(s), 0, 0
    while stop < n:
        first, total, stop = stop, 0.0, stop + 1
        while True:
            origin, base = s[_at(first)], w[_at(first)]
            while stop < n:
                level = (s[_at(stop)] - origin) * scale - (w[_at(stop)] - base)
                if total <= level * (stop - first):
                    break
                total, stop = total + level, stop + 1
            if not blocks:
                break
            last = _at(blocks - 1)
            before, size = starts[last], stop - first
            level = (origin - s[_at(before)]) * scale - (base - w[_at(before)])
            moved = total + size * level
            if totals[last] * size <= moved * (first - before):
                break
            blocks -= 1
            first, total = before, totals[last] + moved
        starts[_at(blocks)], totals[_at(blocks)] = first, total
        blocks += 1
    starts[blocks] = n
    for b in range(blocks):
        if starts[b + 1] - starts[b] == 1:
            s[_at(starts[b])] = w[_at(starts[b])]
            continue
        block = s[starts[b] : starts[b + 1]]
        origin, lowest = block[0], w[starts[b]] - totals[b] / len(block)
        for i in range(len(block)):
            block[i] = lowest + (block[i] - origin) * scale
    return blocks


@step
def pool_entropic(s: Floats, w: Floats, scale: float, starts: Integers, sums: Floats) -> int:
    """Projects exp(z) in KL divergence, for w >= 0: a block shares its sum of w by softmax(z).

    The entries with a w of 0 all join one block, so they may come in any order.
    `sums` holds two numbers a block: the sums of exp(z - its last z) and of w.
    """
    blocks = 0
    for last in range(len(s)):
        first, mass, weight = last, 1.0, w[last]
        while blocks and weight > 0:
            below = sums[2 * blocks - 2] * math.exp((s[first - 1] - s[last]) * scale)
            if sums[2 * blocks - 1] > 0 and below * weight <= sums[2 * blocks - 1] * mass:
                break
            blocks -= 1
            first, mass, weight = starts[blocks], mass + below, weight + sums[2 * blocks + 1]
        starts[blocks], sums[2 * blocks], sums[2 * blocks + 1] = first, mass, weight
        blocks += 1
    starts[blocks] = len(s)
    for b in range(blocks):
        block, highest = s[starts[b] : starts[b + 1]], sums[2 * b + 1] / sums[2 * b]
        for i in range(len(block) - 1):
            block[i] = highest * math.exp((block[i] - block[-1]) * scale)
        block[-1] = highest
    return blocks


@step
def pool_soft_minima(s: Floats, w: Floats, scale: float, starts: Integers, sums: Floats) -> int:
    """v = softmin(z) - softmin(w): the entropic projection of -z for -w, in logarithms, negated.

    `sums` holds two numbers a block: the sums of exp(its first z - z) and of the same for w.
    """
    blocks = 0
    for last in range(len(s)):
        first, mass, weight = last, 1.0, 1.0
        while blocks:
            before = starts[blocks - 1]
            its_mass, its_weight = sums[2 * blocks - 2], sums[2 * blocks - 1]
            gap, rise = (s[first] - s[before]) * scale, w[first] - w[before]
            if math.exp(rise - gap) * its_weight * mass <= its_mass * weight:
                break
            mass, weight = its_mass + math.exp(-gap) * mass, its_weight + math.exp(-rise) * weight
            first, blocks = before, blocks - 1
        starts[blocks], sums[2 * blocks], sums[2 * blocks + 1] = first, mass, weight
        blocks += 1
    starts[blocks] = len(s)
    for b in range(blocks):
        block = s[starts[b] : starts[b + 1]]
        origin, lowest = block[0], w[starts[b]] + math.log(sums[2 * b] / sums[2 * b + 1])
        for i in range(len(block)):
            block[i] = lowest + (block[i] - origin) * scale
    return blocks

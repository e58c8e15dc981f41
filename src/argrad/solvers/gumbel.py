"""Draws from softmax(x) for rows of logits, in float64 whatever their dtype.

With costs c = -x, Gumbel-max is the argmin of c + log(E), for exponential variables E. A draw that
needs no noise for each category descends a binary tree of sums of the weights exp(-c) instead
(Wong and Easton 1980). A row's random numbers come from its own seed, so no batch changes them.
Each step serves a block of rows, to hide the latency of one short row's dependency chain.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from numba import types

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import c_address, call_address, compiled, keep_alive, reordering, step
from argrad._runtime.memory import Ints, Reals, Struct, address_of
from argrad._runtime.products import padded
from argrad._runtime.simd import (
    GAMMA,
    broadcast,
    exp,
    first,
    fma,
    if_below,
    least,
    load,
    log,
    minimum,
    pair_sums,
    read,
    store,
    total,
    uniforms,
    write,
)

# Each method gives a row k indices, and `terms` vectors of probabilities.
WITH_REPLACEMENT = 0  # k draws, and with one term softmax(x)
WITHOUT_REPLACEMENT = 1
RELAXED = 2  # softmax((x + noise) / tau), and with k = 1 its argmax
CONDITIONAL = 3  # a draw, and that softmax for noises conditioned on this draw
REINMAX = 4  # a draw D, then (D + softmax(x / tau)) / 2 and softmax(x)

HEADER = 4  # a packed row has n, tau and two uniforms before its logits
_NO_TAUS = np.empty(0)
_BLOCK = 512  # entries
_SMALLEST_MASS = 1e-100  # beside a smaller sum, the weights that underflowed would count


class Draws(Struct):
    """A block of rows, each padded to `width`."""

    rows: int
    n: int
    width: int
    k: int
    keys: Ints  # of each row's next random number
    index: Ints
    taus: Reals
    lanes: Reals  # 0 to 7
    lows: Reals
    sums: Reals
    costs: Reals
    times: Reals
    trees: Reals  # node i has the children 2i and 2i + 1, and the weights start at `width`
    out: Reals
    stride: int
    is_single: bool


_WORDS = Draws.words()


@step
def _next(s: Draws, row: int, count: int) -> int:
    """The state from which `count` new random numbers follow."""
    key = s.keys[row]
    s.keys[row] = key + count * GAMMA
    return key


@step
def _read(s: Draws, x: Reals, stride: int) -> bool:
    """False for a NaN, +inf or a fully masked row."""
    good, valid = broadcast(0.0), True
    for row in range(s.rows):
        given, c = (x, s.is_single, row * stride, s.n), s.costs + row * s.width
        low = broadcast(math.inf)
        for j in range(0, s.width, 8):
            cost = 0.0 - read(given, j, -math.inf)
            store(c, j, cost)
            good, low = good + if_below(-math.inf, cost, 1.0), minimum(cost, low)
        s.lows[row] = least(low)
        valid &= s.lows[row] < math.inf
    return bool(valid and total(good) == s.rows * s.width)


@step
def _exponentiate(s: Draws, costs: Reals, is_tempered: bool, start: int, stop: int) -> None:
    """The weights of a softmax of -costs, with a largest of 1, and their sums."""
    width = s.width
    for row in range(start, stop):
        c, low = costs + row * width, broadcast(math.inf)
        for j in range(0, width, 8):
            low = minimum(load(c, j), low)
        s.sums[row] = least(low)
    for row in range(start, stop):
        c, w, low = costs + row * width, s.trees + (2 * row + 1) * width, s.sums[row]
        factor, mass = 1 / s.taus[row] if is_tempered else 1.0, broadcast(0.0)
        for j in range(0, width, 8):
            weight = exp((low - load(c, j)) * factor)
            store(w, j, weight)
            mass = mass + weight
        s.sums[row] = total(mass)


@step
def _build_trees(s: Draws, start: int, stop: int) -> None:
    _exponentiate(s, s.costs, False, start, stop)
    for row in range(start, stop):
        tree = s.trees + 2 * row * s.width
        for i in range(s.width - 8, 0, -8):
            store(tree, i, pair_sums(load(tree, 2 * i), load(tree, 2 * i + 8)))
        for i in range(7, 0, -1):
            tree[i] = tree[2 * i] + tree[2 * i + 1]


@step
def _descend(s: Draws, turn: int) -> None:
    """One draw for each row, a level at a time. Whatever the rounding, it never has weight 0."""
    width, k, index, trees, remainder = s.width, s.k, s.index + turn, s.trees, s.times
    for row in range(s.rows):
        index[row * k] = 1
        remainder[row] = first(uniforms(_next(s, row, 1))) * trees[2 * row * width + 1]
    level = 1
    while level < width:
        for row in range(s.rows):
            tree, node = trees + 2 * row * width, index[row * k]
            if node < width:
                left, right = tree[2 * node], tree[2 * node + 1]
                is_right = (remainder[row] >= left) & (right > 0)
                remainder[row] -= left * is_right
                index[row * k] = 2 * node + is_right
        level *= 2
    for row in range(s.rows):
        index[row * k] -= width


@step
def _remove(s: Draws, turn: int) -> bool:
    """Mask what was drawn. False if that leaves a row nothing."""
    for row in range(s.rows):
        tree, drawn = s.trees + 2 * row * s.width, s.index[row * s.k + turn]
        node, mass = s.width + drawn, 0.0
        s.costs[row * s.width + drawn], tree[node] = math.inf, 0.0
        while node > 1:  # summed anew, since a difference would lose the small weights
            mass += tree[node ^ 1]
            node >>= 1
            tree[node] = mass
        if mass < _SMALLEST_MASS:
            _build_trees(s, row, row + 1)
            if tree[1] == 0:
                return False
    return True


@step
def _exponentials(s: Draws) -> None:
    width = s.width
    for row in range(s.rows):
        key, times = _next(s, row, width), s.times + row * width
        for j in range(0, width, 8):
            store(times, j, 0.0 - log(uniforms(key + j * GAMMA)))


@step
def _perturbed_costs(s: Draws) -> None:
    """c + log(times), with the least cost moved to 0: huge ones would swallow the noise."""
    width = s.width
    for row in range(s.rows):
        c, times, low = s.costs + row * width, s.times + row * width, s.lows[row]
        for j in range(0, width, 8):
            store(times, j, load(c, j) - low + log(load(times, j)))


@step
def _condition(s: Draws, weights: Reals, sums: Reals) -> None:
    """Given that i wins, j takes E_i + E_j / p_j (Paulus et al. 2021). This is w_j times that."""
    width = s.width
    for row in range(s.rows):
        times, w, winner = s.times + row * width, weights + 2 * row * width, s.index[row]
        earliest, times[winner] = times[winner], 0.0
        for j in range(0, width, 8):
            store(times, j, fma(load(times, j), sums[row], earliest * load(w, j)))


@step
def _argmin(s: Draws) -> None:
    for row in range(s.rows):
        times, low, place = s.times + row * s.width, broadcast(math.inf), broadcast(math.inf)
        for j in range(0, s.width, 8):
            low = minimum(load(times, j), low)
        best = least(low)
        for j in range(0, s.width, 8):
            later = if_below(best, load(times, j), math.inf)
            place = minimum(load(s.lanes, 0) + later + float(j), place)
        s.index[row] = int(least(place))


@step
def _write(s: Draws, term: int) -> None:
    for row in range(s.rows):
        out = s.out, s.is_single, row * s.stride + term * s.n, s.n
        w, factor = s.trees + (2 * row + 1) * s.width, 1 / s.sums[row]
        for j in range(0, s.n, 8):
            write(out, j, load(w, j) * factor)


@step
def _draw_block(s: Draws, method: int, terms: int, spare: Reals) -> bool:
    rows, width, trees, sums = s.rows, s.width, s.trees, s.sums
    if method != RELAXED:
        _build_trees(s, 0, rows)
        for turn in range(s.k):
            _descend(s, turn)
            if method == WITHOUT_REPLACEMENT and turn + 1 < s.k and not _remove(s, turn):
                return False
    if method == WITH_REPLACEMENT and terms:
        _write(s, 0)
        return True
    if method == REINMAX:
        _write(s, 1)
        _exponentiate(s, s.costs, True, 0, rows)
        for row in range(rows):
            trees[(2 * row + 1) * width + s.index[row]] += sums[row]
            sums[row] *= 2
        _write(s, 0)
        return True
    s.sums, s.trees = spare, spare + rows  # which keeps the weights of the draw
    for term in range(terms):
        _exponentials(s)
        if method == CONDITIONAL:
            _condition(s, trees + width, sums)
        _perturbed_costs(s)
        _exponentiate(s, s.times, True, 0, rows)
        _write(s, term)
    if method == RELAXED and s.k:
        _argmin(s)
    s.sums, s.trees = sums, trees
    return True


def _draw_rows(
    method: int, k: int, terms: int, rows: int, n: int, size: int,
    x: int, x_stride: int, headers: int, index: int, out: int, out_stride: int,
) -> int:  # fmt: skip
    """Numbers have `size` bytes, but `headers` has tau and two uniforms for each row in float64."""
    width = padded(n)
    block = min(max(_BLOCK // width, 1), rows)
    memory = np.empty(_WORDS + 16 + (6 * width + 5) * block)
    s, free = Draws(memory.ctypes.data), Reals((memory.ctypes.data + 8 * _WORDS + 63) // 64 * 64)
    s.n, s.width, s.k, s.stride, s.is_single = n, width, k, out_stride, size == 4
    s.lanes, s.costs, s.times = free, free + 8, free + 8 + block * width
    s.trees, free = s.times + block * width, s.times + 3 * block * width
    s.taus, s.lows, s.sums = free, free + block, free + 2 * block
    s.keys, valid = Ints(address_of(free + 3 * block)), True
    for lane in range(8):
        s.lanes[lane] = lane
    for start in range(0, rows, block):
        s.rows, s.index = min(block, rows - start), Ints(index) + start * k
        s.out = Reals(out + start * out_stride * size)
        for row in range(s.rows):
            header = Reals(headers) + 3 * (start + row)
            s.taus[row], s.keys[row] = (
                header[0],
                int(header[1] * 2.0**62) ^ int(header[2] * 2.0**38),
            )
        valid = valid and _read(s, Reals(x + start * x_stride * size), x_stride)
        valid = valid and _draw_block(s, method, terms, free + 4 * block)
    keep_alive(memory)
    return int(valid)


@cache
def _kernel() -> int:
    """Called by its address, so that no caller compiles it again."""
    return c_address(_draw_rows, *[types.int64] * 12)


def draw(
    method: int, k: int, terms: int, x: Floats, seeds: Floats, tau: float | Floats
) -> tuple[Integers, Floats] | None:
    """Indices (*batch, k) and probabilities (*batch, terms, n); None for a bad or short row.

    A row has two uniforms as its seeds. tau is a float, or broadcasts to (*batch, 1).
    """
    batch, n, taus = x.shape[:-1], x.shape[-1], _NO_TAUS
    index, probabilities = np.empty((*batch, k), np.int64), np.empty((*batch, terms, n), x.dtype)
    if not isinstance(tau, float):
        tau, taus = 0.0, np.broadcast_to(tau, (*batch, 1)).astype(float).ravel()
    flat = x.ravel(), seeds.ravel(), taus, index.ravel(), probabilities.ravel()
    is_valid = not x.size or _call(_kernel(), method, k, terms, n, tau, *flat)
    return (index, probabilities) if is_valid else None


@compiled
def _call(
    kernel: int, method: int, k: int, terms: int, n: int, tau: float,
    x: Floats, seeds: Floats, taus: Floats, index: Integers, out: Floats,
) -> int:  # fmt: skip
    headers = np.empty(len(x) // n * 3)
    for row in range(len(x) // n):
        headers[3 * row] = taus[row] if len(taus) else tau
        headers[3 * row + 1], headers[3 * row + 2] = seeds[2 * row], seeds[2 * row + 1]
    inputs = np.int64(x.ctypes.data), n, np.int64(headers.ctypes.data)
    outputs = np.int64(index.ctypes.data), np.int64(out.ctypes.data), terms * n
    sizes = len(x) // n, n, x.itemsize
    valid = call_address(kernel, (method, k, terms, *sizes, *inputs, *outputs))
    keep_alive(headers)
    return int(valid)


def packed_width(k: int, terms: int, n: int) -> int:
    return max(k, HEADER) + max(terms, 1) * n


def shortcut(method: int, k: int, terms: int) -> tuple[int, int]:
    """For XLA: from packed rows, to rows that start with the indices and the probabilities."""
    return c_address(_draw_packed, *[types.int64] * 5), _context(method, k, terms).ctypes.data


@cache
def _context(method: int, k: int, terms: int) -> Integers:
    return np.array([_kernel(), method, k, terms, packed_width(k, terms, 0)], np.int64)


def _draw_packed(context_at: int, count: int, size: int, given: int, out: int) -> int:
    context = Ints(context_at)
    k, terms, n = context[2], context[3], int(_item(given, size, 0))
    width = context[4] + max(terms, 1) * n
    rows = count // width
    headers, index = np.empty(3 * rows), np.empty(rows * k, np.int64)
    for j in range(3 * rows):
        headers[j] = _item(given, size, j // 3 * width + 1 + j % 3)
    inputs = given + HEADER * size, width, np.int64(headers.ctypes.data)
    outputs = np.int64(index.ctypes.data), out + k * size, width
    valid = call_address(context[0], (context[1], k, terms, rows, n, size, *inputs, *outputs))
    for row in range(rows):
        for j in range(k):
            place = Reals(out), size == 4, row * width + j, 1
            write(place, 0, broadcast(float(index[row * k + j])))
    keep_alive(headers)
    return int(valid)


@step
def _item(address: int, size: int, at: int) -> float:
    return float(first(read((Reals(address), size == 4, at, 1), 0, 0.0)))


@reordering
def pull_back(p: Floats, upstream: Floats, n: int, one: float, other: float, out: Floats) -> None:
    """For each row, the VJP of a sum of softmaxes p: the first times `one`, the rest `other`."""
    terms = len(p) // max(len(out), 1)
    for row in range(len(out) // n):
        g, total = upstream[row * n :], out[row * n :]
        for term in range(terms):
            own, mean = p[(row * terms + term) * n :], out.dtype.type(0)
            weight = out.dtype.type(other if term else one)
            for j in range(n):
                mean += own[j] * g[j]
            for j in range(n):
                part = weight * own[j] * (g[j] - mean)
                total[j] = total[j] + part if term else part

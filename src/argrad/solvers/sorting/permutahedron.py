"""Soft sorts, ranks and top-k memberships of the rows of a batch, and their gradients.

A row's `links` list its real entries in ascending order, and are -1 from there on. The top bit
marks the last entry of each pooled block. A top-k sorts only the entries that may be members: it
lists the others first if it is entropic, and else not at all.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step
from argrad._runtime.memory import Ints, Reals
from argrad._runtime.pacing import run_rows
from argrad._runtime.simd import broadcast, if_below, least, list_large, minimum, read, total
from argrad.solvers.sorting.bucket_sort import key_of, sort, sort_space, value_of
from argrad.solvers.sorting.isotonic import pool_entropic, pool_quadratic, pool_soft_minima

SORT, RANK = -2, -1
LONGEST = _INDEX = 2**31 - 1
LARGEST = 1e280  # of the values to sort: n * n times as much must be finite
_LAST = -(2**31)
_HUGE = np.finfo(np.float64).max
_GROUP = 16  # entries for each of a top-k, below which all are sorted
_NS_PER_ENTRY = 5


class Settings(NamedTuple):
    task: int  # SORT, RANK, or the k of a top-k
    entropic: bool
    strength: float


def project(settings: Settings, x: Floats, *own: Floats) -> tuple[Floats, Integers, bool]:
    """The results, the links, and whether every row was valid.

    `own` is empty, or `(..., 2)`: each row's k, and a factor that divides its strength.
    """
    y, links = np.empty(x.shape, x.dtype), np.empty(x.shape, np.int32)
    rows = own[0].astype(float) if own else np.empty(0)
    return y, links, _run(_project_rows, settings, x, y, links, rows)


def pull_back(settings: Settings, d: Floats, x: Floats, y: Floats, links: Integers) -> Floats:
    gradient = np.empty(x.shape, x.dtype)
    _run(_pull_back_rows, settings, d, x, y, links, gradient)
    return gradient


def _run(driver: Callable[..., bool], settings: Settings, *arrays: Floats | Integers) -> bool:
    n, size = arrays[0].shape[-1], arrays[0].size
    if not size:
        return True
    rest = n, settings.task, settings.entropic, min(1 / settings.strength, sys.float_info.max)
    flat, widths = [array.ravel() for array in arrays], [array.shape[-1] for array in arrays]
    valid: list[bool] = []

    def work(start: int, stop: int, _deadline_at: int) -> int:
        span = flat
        if (stop - start) * n < size:
            span = [x[start * w : stop * w] for x, w in zip(flat, widths, strict=True)]
        valid.append(driver(*span, *rest))
        return stop

    run_rows(work, size // n, n * _NS_PER_ENTRY, 4)
    return all(valid)


@step
def _load(x: Floats, task: int, keys: Integers, links: Integers) -> tuple[bool, bool]:
    """Lists every entry. Returns whether all are real, and whether all are real or padding."""
    limit, is_full, is_valid = LARGEST if task == SORT else np.inf, True, True
    for j in range(len(x)):
        keys[j], links[j] = key_of(np.float64(x[j])), j
        is_full &= abs(x[j]) < limit
        is_valid &= (abs(x[j]) < limit) | ((abs(x[j]) if task >= 0 else x[j]) == np.inf)
    return is_full, is_valid


@step
def _as_row(x: Floats) -> tuple[Reals, bool, int, int]:
    return Reals(x.ctypes.data), x.itemsize == 4, 0, len(x)


@step
def _gather(
    x: Floats, low: float, high: float, keys: Integers, links: Integers, places: Ints
) -> int:
    """Lists and counts the entries strictly between two bounds."""
    row, count = _as_row(x), 0
    for j in range(0, len(x), 8):
        own = read(row, j, np.inf)
        count += list_large(places + count, j, if_below(low, own, if_below(own, high, 1.0)), 0.0)
    for i in range(count):
        keys[i], links[i] = key_of(np.float64(x[np.uint64(places[i])])), places[i]
    return count


@step
def _floor(row: tuple[Reals, bool, int, int], k: int, entropic: bool, scale: float) -> float:
    """No entry at or below it is among the k largest; nor a member at all, unless entropic."""
    n, bound = row[3], np.inf
    for group in range(k):  # the least of k maxima
        part, lowest = (row[0], row[1], group * (n // k), n // k), broadcast(np.inf)
        for j in range(0, n // k, 8):
            own = read(part, j, -np.inf)
            lowest = minimum(0.0 - own + if_below(_HUGE, own, np.nan), lowest)  # not padding
        bound = min(bound, -least(lowest))
    margin = 0.0 if entropic else 1.001 / scale
    floor, count = _just_below(bound - margin), np.inf
    while k == 1 and not entropic and count > 8:
        # Any entries, less the threshold, sum to 1 at most (Michelot 1986).
        counts = sums = broadcast(0.0)
        for j in range(0, n, 8):
            own = read(row, j, np.inf)
            is_in = if_below(floor, own, if_below(own, np.inf, 1.0))
            counts, sums = counts + is_in, sums + if_below(0.0, is_in, own - bound)
        if not 0 < total(counts) < 0.75 * count or not total(sums) > -np.inf:
            break
        count = total(counts)
        floor = max(floor, _just_below(bound + (total(sums) - margin) / count))
    return floor


@step
def _just_below(value: float) -> float:
    return float(value_of(key_of(value) - 1)) if value and value > -np.inf else value - 5e-324


@step
def _pool(
    keys: Integers, task: int, entropic: bool, scale: float, reals: Floats, starts: Integers
) -> int:
    """Leaves the result for the sorted keys at the start of `reals`, which has 4 n places."""
    n = len(keys)
    s, w, sums = reals[:n], reals[n : 2 * n], reals[2 * n :]
    values, steps = (w, s) if task == SORT else (s, w)
    for i in range(n):
        values[i] = value_of(keys[i])
        steps[i] = i + 1 if task < 0 else int(i >= n - task)
    if not entropic:
        blocks = pool_quadratic(s, w, scale, starts, sums)
    elif task == SORT:
        blocks = pool_soft_minima(s, w, scale, starts, sums)
    else:
        blocks = pool_entropic(s, w, scale, starts, sums)
    if task >= 0:
        for i in range(n):
            s[i] = min(max(s[i], 0.0), 1.0)  # against rounding
    return blocks


@compiled
def _project_rows(
    x: Floats,
    y: Floats,
    links: Integers,
    own: Floats,
    n: int,
    task: int,
    entropic: bool,
    scale: float,
) -> bool:
    # Fresh memory is slow, so the sort and the pooling use the same in turn.
    keys, space = np.empty(n + 1, np.int64), np.empty(max(sort_space(n), 4 * n), np.int64)
    return _project_each(
        x, y, links, own, task, entropic, scale, keys, space, space.view(np.float64)
    )


@step
def _project_each(
    xs: Floats,
    ys: Floats,
    all_links: Integers,
    own: Floats,
    task: int,
    entropic: bool,
    scale: float,
    keys: Integers,
    space: Integers,
    reals: Floats,
) -> bool:
    n, places, shared = len(keys) - 1, Ints(space.ctypes.data), scale
    for at in range(0, len(xs), n):
        x, y, links = xs[at : at + n], ys[at : at + n], all_links[at : at + n]
        if len(own):
            task, scale = int(own[at // n * 2]), shared * own[at // n * 2 + 1]
        is_full, is_valid = _load(x, task, keys, links)
        if not is_valid:
            return False
        first, count = 0, n
        floor = _floor(_as_row(x), task, entropic, scale) if 0 < task <= n // _GROUP else -np.inf
        if floor > -np.inf or not is_full:
            if entropic and floor > -np.inf:
                first = _gather(x, -np.inf, -_just_below(-floor), keys, links, places)
            count = first + _gather(x, floor, np.inf, keys[first:], links[first:], places)
            y[:] = 0.0
            links[count:] = -1
        sort(keys[first:count], links[first:count], space)
        blocks = _pool(keys[:count], task, entropic, scale, reals, keys)
        for i in range(count):
            y[np.uint32(i if task == SORT else links[i])] = reals[i]
        for b in range(blocks):
            links[keys[b + 1] - 1] |= _LAST
    return True


@step
def _pull_back_sort(d: Floats, x: Floats, block: Integers, entropic: bool, out: Floats) -> None:
    """A block's d is shared evenly, or by softmax(-x)."""
    least, total, mass = np.float64(x[block[0] & _INDEX]), 0.0, 0.0
    for i in range(len(block)):
        j = block[i] & _INDEX
        out[j] = share = math.exp(least - x[j]) if entropic else 1.0
        total, mass = total + d[i], mass + share
    for link in block:
        out[link & _INDEX] *= total / mass


@step
def _pull_back_rank(
    d: Floats, y: Floats, block: Integers, entropic: bool, scale: float, out: Floats
) -> None:
    """A block's d is centred, with even weights or with y."""
    total = mass = 0.0
    for link in block:
        share = np.float64(y[link & _INDEX]) if entropic else 1.0
        total, mass = total + share * d[link & _INDEX], mass + share
    mean = total / mass
    for link in block:
        j = link & _INDEX
        out[j] = (d[j] - mean) * (y[j] if entropic else 1.0) * scale


@compiled
def _pull_back_rows(
    d: Floats,
    x: Floats,
    y: Floats,
    links: Integers,
    gradient: Floats,
    n: int,
    task: int,
    entropic: bool,
    scale: float,
) -> bool:
    _pull_back_each(d, x, y, links, gradient, n, task, entropic, scale)
    return True


@step
def _pull_back_each(
    ds: Floats,
    xs: Floats,
    ys: Floats,
    all_links: Integers,
    gradient: Floats,
    n: int,
    task: int,
    entropic: bool,
    scale: float,
) -> None:
    for at in range(0, len(xs), n):
        row, first = slice(at, at + n), 0
        d, links, out = ds[row], all_links[row], gradient[row]
        if links[n - 1] == -1:
            out[:] = 0.0
        for i in range(n):
            if links[i] >= 0:
                continue
            if links[i] == -1:
                break
            if i == first:
                out[links[i] & _INDEX] = d[i] if task == SORT else 0.0
            elif task == SORT:
                _pull_back_sort(d[first : i + 1], xs[row], links[first : i + 1], entropic, out)
            else:
                _pull_back_rank(d, ys[row], links[first : i + 1], entropic, scale, out)
            first = i + 1

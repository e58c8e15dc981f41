"""Soft sorts, ranks and top-k memberships of the rows of a batch, and their gradients.

A row's `links` list its real entries in ascending order, and then its padding. The top bit marks
the last entry of each pooled block; a padded entry is a block of its own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers, Status
from argrad.solvers.bucket_sort import key_of, sort, sort_space, value_of
from argrad.solvers.isotonic import pool_entropic, pool_quadratic, pool_soft_minima
from argrad.solvers.threads import for_each, thread_count

SORT, RANK = -2, -1  # any other task is the k of a top-k
LONGEST = _INDEX = 2**31 - 1
LARGEST = 1e280  # of the values to sort: n * n times as much must be finite
_LAST = -(2**31)
_CHUNK = 32_768  # entries that take longer than waking a thread


def project(x: Floats, task: int, entropic: bool, scale: float) -> tuple[Floats, Integers, bool]:
    """The results, the links, and whether every row was valid."""
    y, links = np.empty(x.shape, x.dtype), np.empty(x.shape, np.int32)
    return y, links, _run(_project_rows, (x, y, links), task, entropic, scale)


def pull_back(
    d: Floats, x: Floats, y: Floats, links: Integers, task: int, entropic: bool, scale: float
) -> Floats:
    gradient = np.empty(x.shape, x.dtype)
    _run(_pull_back_rows, (d, x, y, links, gradient), task, entropic, scale)
    return gradient


def _run(driver: Callable[..., bool], arrays: tuple[Any, ...], *settings: Any) -> bool:
    n, size = arrays[0].shape[-1], arrays[0].size
    if not size:
        return True
    flat = [array.ravel() for array in arrays]
    if size < 2 * _CHUNK:
        return driver(*flat, n, *settings)
    chunk = n * max(1, max(_CHUNK, min(size // (4 * thread_count()), 64 * _CHUNK)) // n)
    valid: list[bool] = []
    for_each(
        lambda at: valid.append(driver(*[array[at : at + chunk] for array in flat], n, *settings)),
        range(0, size, chunk),
    )
    return all(valid)


@step
def _load(x: Floats, task: int, keys: Integers, links: Integers) -> int:
    """Returns the number of real entries, or -1 for an invalid row."""
    n, limit, plain = len(x), LARGEST if task == SORT else np.inf, True
    for j in range(n):
        keys[j], links[j] = key_of(np.float64(x[j])), j
        plain &= abs(x[j]) < limit
    if plain:
        return n
    count = 0
    for j in range(n):
        if abs(x[j]) < limit:
            keys[count], links[count] = keys[j], j
            count += 1
        elif x[j] == np.inf or (x[j] == -np.inf and task >= 0):
            links[n - 1 - j + count] = j | _LAST
        else:
            return -1
    return count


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


def pool_sorted(
    values: Floats, data: Floats, _: Integers, out: Floats, reals: Floats, keys: Integers
) -> int:
    """The pooling alone, as a kernel. `data` is (task, entropic, scale).

    The first half of `values` ascends, up to its padding of +inf. `out` gets the n results, and
    then 1 for each entry in the block of the one before. Scratch: 4 n reals, n + 1 integers.
    """
    n, count = len(values) // 2, 0
    while count < n and values[count] < np.inf:
        keys[count] = key_of(values[count])
        count += 1
    blocks = _pool(keys[:count], int(data[0]), data[1] != 0, data[2], reals, keys)
    for i in range(count):
        out[i], out[n + i] = reals[i], 1.0
    for b in range(blocks):
        out[n + keys[b]] = 0.0
    return Status.OPTIMAL.value


@compiled
def _project_rows(
    x: Floats, y: Floats, links: Integers, n: int, task: int, entropic: bool, scale: float
) -> bool:
    # Fresh memory is slow, so the sort and the pooling use the same in turn.
    keys, space = np.empty(n + 1, np.int64), np.empty(max(sort_space(n), 4 * n), np.int64)
    reals = space.view(np.float64)
    for at in range(0, len(x), n):
        own_y, own_links = y[at : at + n], links[at : at + n]
        count = _load(x[at : at + n], task, keys, own_links)
        if count < 0:
            return False
        sort(keys[:count], own_links[:count], space)
        blocks = _pool(keys[:count], task, entropic, scale, reals, keys)
        for i in range(count):
            own_y[np.uint32(i if task == SORT else own_links[i])] = reals[i]
        for i in range(count, n):
            own_y[i if task == SORT else own_links[i] & _INDEX] = 0.0
        for b in range(blocks):
            own_links[keys[b + 1] - 1] |= _LAST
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
    for at in range(0, len(x), n):
        row = slice(at, at + n)
        _pull_back_row(d[row], x[row], y[row], links[row], gradient[row], task, entropic, scale)
    return True


@step
def _pull_back_row(
    d: Floats,
    x: Floats,
    y: Floats,
    links: Integers,
    out: Floats,
    task: int,
    entropic: bool,
    scale: float,
) -> None:
    first = 0
    for i in range(len(links)):
        if links[i] >= 0:
            continue
        if i == first:
            j = links[i] & _INDEX
            out[j] = d[i] if task == SORT and x[j] < np.inf else 0.0
        elif task == SORT:
            _pull_back_sort(d[first : i + 1], x, links[first : i + 1], entropic, out)
        else:
            _pull_back_rank(d, y, links[first : i + 1], entropic, scale, out)
        first = i + 1

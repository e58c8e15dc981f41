"""Runs a transport kernel on a flat batch: one crossing into compiled code for each thread."""

import ctypes
import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import c_address, call_address, compiled, step
from argrad._runtime.memory import Reals, address_of
from argrad._runtime.pacing import PATIENCE_NS, run_rows
from argrad._runtime.simd import BLOCK
from argrad.solvers.transport.pullback import pull_back
from argrad.solvers.transport.scaling import transport
from argrad.solvers.transport.state import fresh, words_needed
from argrad.solvers.transport.truncation import record_words, truncate

# Guesses at the time of an entry, over the usual iterations. A large matrix misses the cache.
_NS_PER_ENTRY, _NS_PER_LARGE_ENTRY, _LARGE = 15, 50, 1_000_000
_USUAL_ITERATIONS = 32


class Settings(NamedTuple):
    epsilon: float
    tol: float  # the relative error of a sum
    slack: float  # by how much totals may differ, relatively, through rounding
    iterations: int  # 0 to converge
    row_rho: float = math.inf  # the weight of the KL penalty on the rows' sums
    col_rho: float = math.inf
    is_symmetric: bool = False  # a cloud against itself
    on_failure: str = "raise"

    @property
    def is_unbalanced(self) -> bool:
        return min(self.row_rho, self.col_rho) < math.inf


def plans(
    settings: Settings, cost: Floats, sums: Sequence[Floats], potentials: bool
) -> tuple[Floats, Floats, Floats, Integers]:
    """The plans, both potentials if asked for, and the statuses.

    `sums` is empty for the default, or has those of the rows and those of the columns.
    """
    kernel = truncate if settings.iterations else transport
    return _run(kernel, settings, cost, None, sums, potentials)


def gradients(
    settings: Settings, matrices: Floats, upstream: Floats, sums: Sequence[Floats]
) -> tuple[Floats, Floats, Floats, Integers]:
    """In the cost and in both sums, and the statuses.

    The implicit gradient takes the plans as `matrices`, and the truncated one takes the costs.
    """
    kernel = truncate if settings.iterations else pull_back
    return _run(kernel, settings, matrices, upstream, sums, True)


def cloud_potentials(
    settings: Settings, x: Floats, y: Floats, sums: Sequence[Floats], dtype: DTypeLike
) -> tuple[Floats, Floats, Integers]:
    """For the squared distances between points, which are never stored. K has this dtype."""
    (rows, n, d), m = x.shape, y.shape[1]
    by_columns = np.pad(y.swapaxes(1, 2), ((0, 0), (0, 0), (0, -m % BLOCK)))
    points = np.concatenate([x.reshape(rows, 1, -1), by_columns.reshape(rows, 1, -1)], axis=2)
    inputs = _bytes(points, np.float64), _NO_UPSTREAM, *[_bytes(one, np.float64) for one in sums]
    return _launch(transport, settings, inputs, np.empty((rows, 4, m), dtype), n, d, True, False)


def _bytes(x: Floats, dtype: DTypeLike | None = None) -> Integers:
    """Read-only bytes, so that one compilation serves every mixture of arrays."""
    view = np.ascontiguousarray(x, dtype).view(np.uint8)
    view.setflags(write=False)
    return view


_NO_UPSTREAM = _bytes(np.empty((0, 1, 1)))


@lru_cache(64)
def _default_sums(n: int, m: int) -> tuple[Integers, Integers]:
    return _bytes(np.ones((1, n))), _bytes(np.full((1, m), n / m))


def _run(
    kernel: Callable[[int], int],
    settings: Settings,
    matrices: Floats,
    upstream: Floats | None,
    sums: Sequence[Floats],
    has_vectors: bool,
) -> tuple[Floats, Floats, Floats, Integers]:
    """For each instance, a matrix of the same dtype, a vector for each side, and a status."""
    a, b = [_bytes(x, np.float64) for x in sums] if sums else _default_sums(*matrices.shape[1:])
    # Newton's system is for the shorter side.
    if is_wide := matrices.shape[2] > matrices.shape[1] and not settings.iterations:
        matrices, a, b = matrices.swapaxes(1, 2), b, a
        upstream = None if upstream is None else upstream.swapaxes(1, 2)
        settings = settings._replace(row_rho=settings.col_rho, col_rho=settings.row_rho)
    out, n = np.empty(matrices.shape, matrices.dtype), matrices.shape[1]
    given = _NO_UPSTREAM if upstream is None else _bytes(upstream, matrices.dtype)
    inputs = _bytes(matrices), given, a, b
    x, y, status = _launch(kernel, settings, inputs, out, n, 0, has_vectors, is_wide)
    return (out.swapaxes(1, 2), y, x, status) if is_wide else (out, x, y, status)


def _launch(
    kernel: Callable[[int], int],
    settings: Settings,
    inputs: tuple[Integers, ...],
    out: Floats,
    n: int,
    dimension: int,
    has_vectors: bool,
    is_transposed: bool,
) -> tuple[Floats, Floats, Integers]:
    (rows, _, m), iterations = out.shape, settings.iterations
    x, y = np.empty((rows * has_vectors, n)), np.empty((rows * has_vectors, m))
    status, address = np.empty(rows, np.int32), c_address(kernel, types.int64)
    numbers = *settings[:-1], is_transposed, dimension  # all but on_failure
    arguments: tuple[Any, ...] = (*inputs, out.view(np.uint8), x, y, status, *numbers)
    words = words_needed(n, m, dimension, iterations * record_words(n, m) if len(inputs[1]) else 0)

    def work(start: int, stop: int, deadline_at: int) -> int:
        patience = ctypes.c_int64(time.perf_counter_ns() + PATIENCE_NS)
        at = deadline_at or ctypes.addressof(patience)
        _loop(address, start, stop, at, np.empty(words), *arguments)
        return stop if deadline_at or time.perf_counter_ns() <= patience.value else start

    size = n * m * (1 + iterations // _USUAL_ITERATIONS)
    run_rows(work, rows, size * (_NS_PER_ENTRY if size < _LARGE else _NS_PER_LARGE_ENTRY), 2)
    return x, y, status


@step
def _row(array: Floats | Integers, row: int) -> Reals:
    """The last row stands for those after it. An array of no rows gives a null pointer."""
    address = int(np.int64(array.ctypes.data)) + min(row, len(array) - 1) * array.strides[0]
    return Reals(address if len(array) else 0)


@compiled
def _loop(
    kernel: int,
    start: int,
    stop: int,
    deadline_at: int,
    memory: Floats,
    matrices: Integers,
    upstream: Integers,
    a: Integers,
    b: Integers,
    out: Integers,
    x: Floats,
    y: Floats,
    status: Integers,
    epsilon: float,
    tol: float,
    slack: float,
    iterations: int,
    row_rho: float,
    col_rho: float,
    is_symmetric: bool,
    is_transposed: bool,
    dimension: int,
) -> None:
    n, m, address = x.shape[1], y.shape[1], (address_of(_row(memory, 0)) + 63) // 64 * 64
    for k in range(start, stop):
        s = fresh(address, n, m, dimension, deadline_at)
        s.epsilon, s.tol, s.slack, s.iterations = epsilon, tol, slack, iterations
        s.row_rho, s.col_rho, s.is_symmetric = row_rho, col_rho, is_symmetric
        s.is_unbalanced = min(row_rho, col_rho) < math.inf
        s.cost, s.K, s.upstream = _row(matrices, k), _row(out, k), _row(upstream, k)
        s.cost_is_single = s.K_is_single = out.shape[2] == 4 * m
        s.row_sums, s.col_sums, s.is_transposed = _row(a, k), _row(b, k), is_transposed
        s.row_out, s.col_out = _row(x, k), _row(y, k)
        status[k] = call_address(kernel, (address,))

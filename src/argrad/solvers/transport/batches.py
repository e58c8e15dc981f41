"""Plans and their gradients for a flat batch: one crossing into compiled code for each thread."""

import ctypes
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import c_address, compiled, step
from argrad._runtime.memory import Ints, Reals, address_of
from argrad._runtime.pacing import PATIENCE_NS
from argrad._runtime.threads import cancellation, for_each, thread_count
from argrad.solvers.transport.pullback import pull_back
from argrad.solvers.transport.scaling import transport
from argrad.solvers.transport.state import SOLVED, fresh, words_needed
from argrad.solvers.transport.truncation import record_words, truncate

_INLINE_ENTRIES = 20_000  # fewer are not worth waking a thread for
_PATIENT_ENTRIES = 100_000  # an instance with more may keep Ctrl-C waiting, so the pool gets it
_HOPEFUL_ENTRIES = 1_000_000  # but a lone one with fewer is first tried here, against the clock
_USUAL_ITERATIONS = 32  # the work on an entry that those limits allow for
_NEVER = ctypes.c_int64(2**63 - 1)
_NEVER_AT = ctypes.addressof(_NEVER)


def plans(
    cost: Floats, a: Floats, b: Floats, potentials: bool, epsilon: float, tol: float, slack: float
) -> tuple[Any, ...]:
    """The plans, both potentials if asked for, and the statuses. One row of a or b serves all."""
    if is_wide := cost.shape[2] > cost.shape[1]:  # Newton's system is for the shorter side
        cost, a, b = cost.swapaxes(1, 2), b, a
    status = np.empty(len(cost), np.int32)
    sums = _bytes(a, np.float64), _bytes(b, np.float64)
    plan, f, g = _run(_plans, cost, (*sums, epsilon, tol, slack, is_wide, potentials, status))
    return (plan.swapaxes(1, 2), g, f, status) if is_wide else (plan, f, g, status)


def gradients(plan: Floats, upstream: Floats, epsilon: float, tol: float) -> tuple[Floats, ...]:
    """In the cost, the row sums and the column sums."""
    if plan.shape[2] > plan.shape[1]:
        gradient, y, x = gradients(plan.swapaxes(1, 2), upstream.swapaxes(1, 2), epsilon, tol)
        return gradient.swapaxes(1, 2), x, y
    return _run(_gradients, plan, (_bytes(upstream, plan.dtype), epsilon, tol))


def truncated(
    cost: Floats,
    a: Floats,
    b: Floats,
    upstream: Floats | None,
    epsilon: float,
    count: float,
    slack: float,
) -> tuple[Any, ...]:
    """The plans after `count` iterations or, with `upstream`, the gradients. Then the statuses."""
    status, count = np.empty(len(cost), np.int32), int(count)
    given = _bytes(cost[:0] if upstream is None else upstream, cost.dtype)
    arguments = (_bytes(a, np.float64), _bytes(b, np.float64), given, epsilon, count, slack, status)
    words = 0 if upstream is None else count * record_words(*cost.shape[1:])
    return *_run(_truncated, cost, arguments, words, 1 + count // _USUAL_ITERATIONS), status


def shortcut(n: int, m: int, epsilon: float, tol: float, slack: float) -> tuple[int, int] | None:
    """A C function that solves a quick batch with the default sums, and its first argument."""
    if m > n or n * m >= _INLINE_ENTRIES:
        return None
    context = _context(n, m, epsilon, tol, slack).ctypes.data
    return c_address(_solve_quick_batch, *[types.int64] * 5), context


@cache  # compiled programs hold the address
def _context(n: int, m: int, *settings: float) -> Any:
    """n, m, the words of memory, a deadline that never comes, and then the settings."""
    words = words_needed(n, m, m * (m + 8))
    return np.r_[n, m, words, _NEVER.value, np.array(settings).view(np.int64)]


def _bytes(x: Floats, dtype: Any = None) -> Any:
    """Read-only bytes, so that one compilation serves every mixture of arrays."""
    view = np.ascontiguousarray(x, dtype).view(np.uint8)
    view.setflags(write=False)
    return view


def _run(
    loop: Callable[..., None],
    matrices: Floats,
    arguments: tuple[Any, ...],
    weights: int | None = None,
    effort: int = 1,
) -> tuple[Floats, ...]:
    """For each instance, a matrix of the same dtype and a vector for each of its sides."""
    rows, n, m = matrices.shape
    out, x, y = np.empty(matrices.shape, matrices.dtype), np.empty((rows, n)), np.empty((rows, m))
    arguments = (_bytes(matrices), out.view(np.uint8), x, y, *arguments)
    words, size = words_needed(n, m, m * (m + 8) if weights is None else weights), n * m * effort

    def work(start: int, stop: int, deadline_at: int) -> None:
        loop(start, stop, deadline_at, np.empty(words), *arguments)

    if rows * size < _INLINE_ENTRIES:
        work(0, rows, _NEVER_AT)
        return out, x, y
    if rows == 1 and _PATIENT_ENTRIES <= size < _HOPEFUL_ENTRIES and not cancellation():
        deadline = ctypes.c_int64(time.perf_counter_ns() + PATIENCE_NS)
        work(0, 1, ctypes.addressof(deadline))
        if time.perf_counter_ns() <= deadline.value:
            return out, x, y
    fair = max(rows * size // (4 * thread_count()), _INLINE_ENTRIES // 2)
    chunk = max(1, min(fair, _PATIENT_ENTRIES) // size)

    def share(start: int) -> None:
        pooled = cancellation()
        work(start, min(start + chunk, rows), pooled.deadline_at if pooled else _NEVER_AT)
        if pooled:
            pooled.check()

    for_each(share, range(0, rows, chunk), here=size < _PATIENT_ENTRIES)
    return out, x, y


@step
def _row(array: Any, row: int) -> Reals:
    return Reals(int(np.int64(array.ctypes.data)) + min(row, len(array) - 1) * array.strides[0])


@compiled
def _plans(
    start: int,
    stop: int,
    deadline_at: int,
    memory: Floats,
    cost: Integers,
    plan: Integers,
    f: Floats,
    g: Floats,
    a: Integers,
    b: Integers,
    epsilon: float,
    tol: float,
    slack: float,
    is_transposed: bool,
    potentials: bool,
    status: Integers,
) -> None:
    n, m = f.shape[1], g.shape[1]
    for k in range(start, stop):
        s = fresh(address_of(_row(memory, 0)), n, m, deadline_at)
        s.cost, s.slack, s.is_transposed = _row(cost, k), slack, is_transposed
        s.K = _row(plan, k)
        s.cost_is_single = s.K_is_single = cost.shape[2] == 4 * m
        own_f = _row(f, k) if potentials else Reals(0)
        status[k] = transport(s, _row(a, k), _row(b, k), epsilon, tol, own_f, _row(g, k))


@compiled
def _gradients(
    start: int,
    stop: int,
    deadline_at: int,
    memory: Floats,
    plan: Integers,
    gradient: Integers,
    x: Floats,
    y: Floats,
    upstream: Integers,
    epsilon: float,
    tol: float,
) -> None:
    n, m = x.shape[1], y.shape[1]
    for k in range(start, stop):
        s = fresh(address_of(_row(memory, 0)), n, m, deadline_at)
        s.K, s.K_is_single = _row(plan, k), plan.shape[2] == 4 * m
        pull_back(s, _row(upstream, k), epsilon, tol, _row(gradient, k), _row(x, k), _row(y, k))


@compiled
def _truncated(
    start: int,
    stop: int,
    deadline_at: int,
    memory: Floats,
    cost: Integers,
    out: Integers,
    x: Floats,
    y: Floats,
    a: Integers,
    b: Integers,
    upstream: Integers,
    epsilon: float,
    count: int,
    slack: float,
    status: Integers,
) -> None:
    n, m = x.shape[1], y.shape[1]
    for k in range(start, stop):
        s = fresh(address_of(_row(memory, 0)), n, m, deadline_at)
        s.cost, s.slack, s.level, s.K = _row(cost, k), slack, epsilon, _row(out, k)
        s.cost_is_single = s.K_is_single = cost.shape[2] == 4 * m
        given = _row(upstream, k) if len(upstream) else Reals(0)
        status[k] = truncate(s, _row(a, k), _row(b, k), count, given, _row(x, k), _row(y, k))


def _solve_quick_batch(context: int, count: int, itemsize: int, cost_at: int, plan_at: int) -> int:
    """Returns 1 if every instance is solved, and 0 to leave the batch to Python and its threads."""
    n, m, words, settings = Ints(context)[0], Ints(context)[1], Ints(context)[2], Reals(context) + 4
    if count >= _INLINE_ENTRIES:
        return 0
    memory, solved = np.empty(words + n + m), 0
    for start in range(0, count * itemsize, n * m * itemsize):
        a = _row(memory, words)
        b, nowhere = a + n, Reals(0)
        for k in range(n + m):
            a[k] = 1.0 if k < n else n / m
        s = fresh(address_of(_row(memory, 0)), n, m, context + 24)
        s.cost, s.K, s.slack = Reals(cost_at + start), Reals(plan_at + start), settings[2]
        s.cost_is_single = s.K_is_single = itemsize == 4
        solved += transport(s, a, b, settings[0], settings[1], nowhere, nowhere) == SOLVED
    return int(solved * n * m == count)

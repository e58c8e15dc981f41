"""Plans and their gradients for a flat batch: one crossing into compiled code for each thread."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.memory import Reals
from argrad.solvers.threads import cancellation, for_each, thread_count
from argrad.solvers.transport.pullback import pull_back
from argrad.solvers.transport.scaling import transport
from argrad.solvers.transport.state import fresh, words_needed

_INLINE_ENTRIES = 20_000  # fewer are not worth waking a thread for
_PATIENT_ENTRIES = 100_000  # an instance with more may keep Ctrl-C waiting, so the pool gets it
_NEVER = ctypes.c_int64(2**63 - 1)
_NEVER_AT = ctypes.addressof(_NEVER)


def plans(
    cost: Floats, a: Floats, b: Floats, epsilon: float, tol: float, slack: float
) -> tuple[Floats, Floats, Floats, Integers]:
    """The plans, both potentials and the statuses. A single row of a or b serves all."""
    if is_wide := cost.shape[2] > cost.shape[1]:  # Newton's system is for the shorter side
        cost, a, b = cost.swapaxes(1, 2), b, a
    rows, n, m = cost.shape
    plan, f, g = np.empty(cost.shape), np.empty((rows, n)), np.empty((rows, m))
    status, settings = np.empty(rows, np.int32), (epsilon, tol, slack, is_wide)
    _run(_plans, _dense(cost), _dense(a), _dense(b), *settings, plan, f, g, status)
    return (plan.swapaxes(1, 2), g, f, status) if is_wide else (plan, f, g, status)


def gradients(plan: Floats, upstream: Floats, epsilon: float, tol: float) -> tuple[Floats, ...]:
    """In the cost, the row sums and the column sums."""
    rows, n, m = plan.shape
    if m > n:
        gradient, y, x = gradients(plan.swapaxes(1, 2), upstream.swapaxes(1, 2), epsilon, tol)
        return gradient.swapaxes(1, 2), x, y
    found = np.empty(plan.shape), np.empty((rows, n)), np.empty((rows, m))
    _run(_gradients, _dense(plan), _dense(upstream), epsilon, tol, *found)
    return found


def _dense(x: Floats) -> Floats:
    """Always read-only, or Numba would compile for each mixture."""
    view = np.ascontiguousarray(x, np.float64).view()
    view.setflags(False)
    return view


def _run(loop: Callable[..., None], matrices: Floats, *arguments: Any) -> None:
    rows = len(matrices)
    if matrices.size < _INLINE_ENTRIES:
        return loop(0, rows, _NEVER_AT, matrices, *arguments)
    entries = matrices.size // rows
    fair = max(matrices.size // (8 * thread_count()), _INLINE_ENTRIES // 2)
    chunk = max(1, min(fair, _PATIENT_ENTRIES) // entries)

    def work(start: int) -> None:
        pooled = cancellation()
        deadline_at = pooled.deadline_at if pooled else _NEVER_AT
        loop(start, min(start + chunk, rows), deadline_at, matrices, *arguments)
        if pooled:
            pooled.check()

    return for_each(work, range(0, rows, chunk), here=entries < _PATIENT_ENTRIES)


@step
def _row(array: Floats, row: int) -> Reals:
    return Reals(np.int64(array.ctypes.data) + min(row, len(array) - 1) * array.strides[0])


@compiled
def _plans(
    start: int,
    stop: int,
    deadline_at: int,
    cost: Floats,
    a: Floats,
    b: Floats,
    epsilon: float,
    tol: float,
    slack: float,
    is_transposed: bool,
    plan: Floats,
    f: Floats,
    g: Floats,
    status: Integers,
) -> None:
    _, n, m = cost.shape
    memory = np.empty(words_needed(n, m))
    for row in range(start, stop):
        s = fresh(np.int64(memory.ctypes.data), n, m, deadline_at)
        s.cost, s.K = _row(cost, row), _row(plan, row)
        s.slack, s.is_transposed = slack, is_transposed
        sums, potentials = (_row(a, row), _row(b, row)), (_row(f, row), _row(g, row))
        status[row] = transport(s, sums[0], sums[1], epsilon, tol, potentials[0], potentials[1])


@compiled
def _gradients(
    start: int,
    stop: int,
    deadline_at: int,
    plan: Floats,
    upstream: Floats,
    epsilon: float,
    tol: float,
    gradient: Floats,
    x: Floats,
    y: Floats,
) -> None:
    _, n, m = plan.shape
    memory = np.empty(words_needed(n, m))
    for row in range(start, stop):
        s = fresh(np.int64(memory.ctypes.data), n, m, deadline_at)
        s.K = _row(plan, row)
        pull_back(
            s, _row(upstream, row), epsilon, tol, _row(gradient, row), _row(x, row), _row(y, row)
        )

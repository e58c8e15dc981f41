"""Plans and their gradients for a flat batch: one crossing into compiled code for each thread."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.memory import Reals, address_of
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
    status = np.empty(len(cost), np.int32)
    sums = _bytes(a, np.float64), _bytes(b, np.float64)
    plan, f, g = _run(_plans, cost, *sums, epsilon, tol, slack, is_wide, status)
    return (plan.swapaxes(1, 2), g, f, status) if is_wide else (plan, f, g, status)


def gradients(plan: Floats, upstream: Floats, epsilon: float, tol: float) -> tuple[Floats, ...]:
    """In the cost, the row sums and the column sums."""
    if plan.shape[2] > plan.shape[1]:
        gradient, y, x = gradients(plan.swapaxes(1, 2), upstream.swapaxes(1, 2), epsilon, tol)
        return gradient.swapaxes(1, 2), x, y
    return _run(_gradients, plan, _bytes(upstream, plan.dtype), epsilon, tol)


def _bytes(x: Floats, dtype: Any = None) -> Any:
    """Read-only bytes, so that one compilation serves every mixture of arrays."""
    view = np.ascontiguousarray(x, dtype).view(np.uint8)
    view.setflags(False)
    return view


def _run(loop: Callable[..., None], matrices: Floats, *arguments: Any) -> tuple[Floats, ...]:
    """For each instance, a matrix of the same dtype and a vector for each of its sides."""
    rows, n, m = matrices.shape
    out, x, y = np.empty(matrices.shape, matrices.dtype), np.empty((rows, n)), np.empty((rows, m))
    arguments = (_bytes(matrices), out.view(np.uint8), x, y, *arguments)

    def work(start: int, stop: int, deadline_at: int) -> None:
        loop(start, stop, deadline_at, np.empty(words_needed(n, m)), *arguments)

    if out.size < _INLINE_ENTRIES:
        work(0, rows, _NEVER_AT)
        return out, x, y
    fair = max(out.size // (4 * thread_count()), _INLINE_ENTRIES // 2)
    chunk = max(1, min(fair, _PATIENT_ENTRIES) // (n * m))

    def share(start: int) -> None:
        pooled = cancellation()
        work(start, min(start + chunk, rows), pooled.deadline_at if pooled else _NEVER_AT)
        if pooled:
            pooled.check()

    for_each(share, range(0, rows, chunk), here=n * m < _PATIENT_ENTRIES)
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
    status: Integers,
) -> None:
    n, m = f.shape[1], g.shape[1]
    for k in range(start, stop):
        s = fresh(address_of(_row(memory, 0)), n, m, deadline_at, cost.shape[2] == 4 * m)
        s.cost, s.slack, s.is_transposed = _row(cost, k), slack, is_transposed
        s.K = s.K if s.is_single else _row(plan, k)
        status[k] = transport(
            s, _row(a, k), _row(b, k), epsilon, tol, _row(plan, k), _row(f, k), _row(g, k)
        )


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
        s = fresh(address_of(_row(memory, 0)), n, m, deadline_at, plan.shape[2] == 4 * m)
        given = _row(upstream, k)
        pull_back(s, _row(plan, k), given, epsilon, tol, _row(gradient, k), _row(x, k), _row(y, k))

"""Runs kernels over instances that lie end to end, each with a plan of its own.

A plan is that of a `Kernel`: its address, sizes, table and data. So instances may differ in all of
those, and still cross into compiled code once.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numba import carray

from argrad._runtime.answers import Floats, Integers, Status
from argrad._runtime.batch import _KERNEL_TYPES, Kernel, _solve_rows
from argrad._runtime.jit import c_address, compiled, is_past, keep_alive, now, pointer
from argrad._runtime.pacing import PATIENCE_NS, run_rows

KERNEL, SIZE, REALS, INTEGERS, TABLE, TABLE_ROWS, TABLE_WIDTH, DATA, DATA_SIZE = range(9)
_NO_PLAN = np.zeros(10, np.int64)
_paces: dict[int, float] = {}  # nanoseconds per cost, by kernel: a new batch has no timing yet


def address_of(function: Callable[..., int]) -> int:
    return c_address(function, *_KERNEL_TYPES)


def new_plans(offsets: Integers) -> Integers:
    """A row for each instance, with its size and no kernel."""
    plans = np.zeros((len(offsets) - 1, len(_NO_PLAN)), np.int64)
    plans[:, SIZE] = offsets[1:] - offsets[:-1]
    return plans


def plans_of(kernels: Sequence[Kernel | None], offsets: Integers) -> Integers:
    """An instance with no kernel is FAILED, unless it is empty."""
    plans = new_plans(offsets)
    if kernels:
        sizes = plans[:, SIZE].copy()
        plans[:] = [_NO_PLAN if kernel is None else kernel._plan for kernel in kernels]
        plans[:, SIZE], plans[:, -1] = sizes, 0
    return plans


class RaggedKernel:
    """The instances' plans, and `keep`, the memory that those point to."""

    def __init__(self, plans: Integers, offsets: Integers, keep: object) -> None:
        self._plans, self._offsets, self._kept = plans, offsets, keep

    def solve(self, costs: Floats) -> tuple[Floats, Integers]:
        """The solutions (rows, size) and the status (rows, instances). Past the last, all is 0."""
        plans, costs = self._plans, np.ascontiguousarray(costs)
        solutions = np.empty(costs.shape, costs.dtype)
        solutions[:, self._offsets[-1] :] = 0
        status = np.empty((len(costs), len(plans)), np.int32)
        if not status.size:
            return solutions, status

        def work(start: int, stop: int, deadline_at: int) -> int:
            arrays = self._plans, self._offsets, costs.ctypes.data, solutions, status
            return _solve_instances(*arrays, start, stop, deadline_at)

        kernel, size = plans.item(0, KERNEL), max(costs.size, 1)
        each = 1 + int(_paces.get(kernel, 1e3) * size / status.size)
        _paces[kernel] = run_rows(work, status.size, each, spans_per_thread=8) / size
        return solutions, status


@compiled
def _solve_instances(
    plans: Integers,
    offsets: Integers,
    costs_at: int,
    solutions: Floats,
    status: Integers,
    start: int,
    stop: int,
    deadline_at: int,
) -> int:
    """A task is one row of one instance. Returns the first that it did not finish."""
    rows, dtype, words = len(solutions), solutions.dtype, 0
    for plan in plans[start // rows : (stop - 1) // rows + 1]:
        words = max(words, 2 * plan[SIZE] + plan[REALS] + plan[INTEGERS] + 2)
    memory, patience = np.empty(words), np.array([now() + PATIENCE_NS])
    deadline_at = deadline_at or np.int64(patience.ctypes.data)  # type: ignore[assignment]
    for task in range(start, stop):
        instance, row = divmod(task, rows)
        plan = plans[instance]
        if not plan[SIZE] or not plan[KERNEL]:
            status[row, instance] = Status.FAILED.value if plan[SIZE] else Status.OPTIMAL.value
            continue
        at, shape = (row * solutions.shape[1] + offsets[instance]) * solutions.itemsize, plan[SIZE]
        costs = carray(pointer(costs_at + at), (1, shape), dtype)
        solution = carray(pointer(solutions.ctypes.data + at), (1, shape), dtype)
        data = carray(pointer(plan[DATA]), (1, plan[DATA_SIZE]), np.float64)
        first: int = np.int64(0)  # type: ignore[assignment]
        code = status[row][instance : instance + 1]
        arrays = plan, costs, 1.0, data, solution, code, memory
        if is_past(deadline_at) or not _solve_rows(*arrays, first, first + 1, deadline_at)[1]:
            stop = task
            break
    keep_alive(patience)
    return stop

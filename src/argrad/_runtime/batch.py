"""Runs a kernel over a batch: one crossing into compiled code, on threads when that pays.

A kernel is a plain function of one instance, which minimises and returns a status:

    kernel(costs, data, table, solution, reals, integers)

`costs` has no NaN or -inf, and is the kernel's to overwrite. `data` holds the numbers that may
differ by instance, `table` the integers that never do. `solution` arrives as zeros. `reals` and
`integers` are scratch space. A kernel that can run for long polls `is_past(integers[-1])`, and
returns STALLED when that is true.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import carray, types

from argrad._runtime.answers import STALLED, Answers, Floats, Integers, Status
from argrad._runtime.jit import (
    c_address,
    call_address,
    compiled,
    is_past,
    now,
    pointer,
    step,
)
from argrad._runtime.pacing import INLINE_NS, PATIENCE_NS, run_rows

_NS_PER_ROW = -1  # the place in a plan of the latest timing, which never affects an answer
_TOO_SLOW = -1  # for the caller's thread alone

_VECTOR = types.float64[::1]
_KERNEL_TYPES = (_VECTOR, _VECTOR, types.uint32[:, ::1], _VECTOR, _VECTOR, types.int64[::1])


class Kernel:
    """A compiled kernel with its table and its default data."""

    def __init__(
        self,
        function: Callable[..., int],
        size: int,
        *,
        table: Sequence[Any] = ((),),
        data: Any = (),
        reals: int = 0,
        integers: int = 0,
        keep: object = None,  # memory that the table points to
    ) -> None:
        self._function, self._kept, self._scratch = function, keep, threading.local()
        self._table = np.zeros((len(table), max(map(len, table))), np.uint32)
        for padded, row in zip(self._table, table, strict=True):
            padded[: len(row)] = row
        self._data = np.array(data, np.float64).reshape(1, -1)
        self._plan = np.array(
            [
                *(c_address(function, *_KERNEL_TYPES), size, reals, integers),
                *(self._table.ctypes.data, *self._table.shape),
                *(self._data.ctypes.data, self._data.size),
                INLINE_NS,  # per row: until it is measured, expect threads to pay
            ],
            np.int64,
        )

    def solve(self, costs: Floats, data: Floats | None = None, sign: float = 1.0) -> Answers:
        """Solve each row of `sign * costs`, with the same row of `data` in place of the default."""
        answers, costs = Answers(costs), np.ascontiguousarray(costs)
        data = self._data if data is None else np.ascontiguousarray(data, np.float64)
        failures = _solve_inline(
            self._plan, costs, sign, data, answers.solutions, answers.status, self._memory()
        )
        if failures == _TOO_SLOW:
            self._solve_on_threads(costs, data, sign, answers)
        elif failures:
            answers.all_optimal = False
        return answers

    def _solve_on_threads(self, costs: Floats, data: Floats, sign: float, answers: Answers) -> None:
        def work(start: int, stop: int, deadline_at: int) -> int:
            outputs = answers.solutions, answers.status, self._memory()
            failures, reached = _solve_rows(
                self._plan, costs, sign, data, *outputs, start, stop, deadline_at
            )
            if failures:
                answers.all_optimal = False
            return reached

        spent = run_rows(work, len(costs), self._plan.item(_NS_PER_ROW))
        self._plan[_NS_PER_ROW] = 1 + spent // len(costs)

    def _memory(self) -> Floats:
        """Kept for each thread, since fresh pages can cost as much as a solve."""
        try:
            memory: Floats = self._scratch.memory
        except AttributeError:
            memory = self._scratch.memory = np.empty(_words(self._plan))
        return memory

    def parts(self) -> tuple[Callable[..., int], list[int], Integers, Floats]:
        """The function, the numbers of costs, reals and integers, the table and the data."""
        return self._function, self._plan[1:4].tolist(), self._table, self._data

    def c_function(self) -> tuple[int, int]:
        """The way in from compiled code, as `HostCall.c_function` has it."""
        return c_address(_from_c, *[types.int64] * 5), self._plan.ctypes.data


def call_once(
    function: Callable[..., int],
    costs: Floats,
    data: Floats,
    table: Sequence[int],
    reals: Floats,
    deadline_at: int = 0,
) -> tuple[int, Floats]:
    """The status and solution of one solve, whose scratch space the caller wants to see."""
    solution, never = np.zeros(len(costs)), np.array([2**63 - 1])
    arguments = (np.array(costs, float), data, np.array([table], np.uint32), solution, reals)
    integers = np.array([deadline_at or never.ctypes.data])
    return _call(c_address(function, *_KERNEL_TYPES), (*arguments, integers)), solution


@compiled
def _call(kernel: int, arguments: tuple[Any, ...]) -> int:
    return int(call_address(kernel, arguments))


@compiled
def _words(plan: Integers) -> int:
    """Of memory: costs, a solution, the scratch space, and a deadline with its address."""
    return int(2 * plan[1] + plan[2] + plan[3] + 2)


@step
def load_costs(row: Floats, sign: float, costs: Floats) -> bool:
    valid = True
    for j in range(len(costs)):
        costs[j] = cost = sign * np.float64(row[j])
        valid &= bool(cost > -np.inf)
    return valid


@step
def unload_solution(solution: Floats, row: Floats) -> None:
    for j in range(len(row)):
        row[j], solution[j] = solution[j], 0.0


@compiled
def _solve_rows(
    plan: Integers,
    batch: Floats,
    sign: float,
    data: Floats,
    solutions: Floats,
    status: Integers,
    memory: Floats,
    start: int,
    stop: int,
    deadline_at: int,
) -> tuple[int, int]:
    """Returns the number of rows that are not optimal, and the first row that it did not finish.

    With no `deadline_at`, it stops when a caller's patience ends.
    """
    kernel, size, real_count, integer_count, table_at, table_rows, table_width = plan[:7]
    # The kernel gets views that own nothing, so it counts no references.
    at = memory.ctypes.data
    costs = carray(pointer(at), size, np.float64)
    solution = carray(pointer(at + 8 * size), size, np.float64)
    reals = carray(pointer(at + 16 * size), real_count, np.float64)
    integers = carray(pointer(at + 16 * size + 8 * real_count), integer_count + 2, np.int64)
    integers[-2] = now() + PATIENCE_NS
    integers[-1] = deadline_at = deadline_at or at + 8 * (len(memory) - 2)
    timed = plan[_NS_PER_ROW] > 1000  # else the clock would cost a good part of a row
    table = carray(pointer(table_at), (table_rows, table_width), np.uint32)
    solution[:] = 0.0
    failures = 0
    for row in range(start, stop):
        if timed and is_past(deadline_at):
            stop = row
            break
        code = Status.INVALID_COSTS.value
        if load_costs(batch[row], sign, costs):
            data_at = data[min(row, len(data) - 1)].ctypes.data
            own_data = carray(pointer(data_at), data.shape[1], np.float64)
            code = call_address(kernel, (costs, own_data, table, solution, reals, integers))
        if code != Status.OPTIMAL.value:
            if code == STALLED and is_past(deadline_at):
                stop = row
                break
            failures += 1
            if code != STALLED:
                solution[:] = np.nan
        unload_solution(solution, solutions[row])
        status[row] = code
    return failures, stop


@compiled
def _solve_inline(
    plan: Integers,
    batch: Floats,
    sign: float,
    data: Floats,
    solutions: Floats,
    status: Integers,
    memory: Floats,
) -> int:
    """The number of rows that are not optimal, or _TOO_SLOW if threads would pay."""
    rows = len(batch)
    if not rows:
        return 0
    if rows * plan[_NS_PER_ROW] >= INLINE_NS:
        return _TOO_SLOW
    began = now()
    failures, reached = _solve_rows(plan, batch, sign, data, solutions, status, memory, 0, rows, 0)
    plan[_NS_PER_ROW] = 1 + (now() - began) // (rows if reached == rows else 1)
    return failures if reached == rows else _TOO_SLOW


def _from_c(plan_at: int, count: int, itemsize: int, batch_at: int, out_at: int) -> int:
    """Returns 1 if every row is optimal, and 0 to leave the batch to Python and its threads."""
    plan = carray(pointer(plan_at), 10, np.int64)
    shape, data = (count // plan[1], plan[1]), carray(pointer(plan[7]), (1, plan[8]), np.float64)
    scratch = np.empty(shape[0], np.int32), np.empty(_words(plan))
    if itemsize == 8:
        batch, out = (
            carray(pointer(batch_at), shape, np.float64),
            carray(pointer(out_at), shape, np.float64),
        )
        return int(_solve_inline(plan, batch, 1.0, data, out, *scratch) == 0)
    singles = carray(pointer(batch_at), shape, np.float32)
    if _solve_inline(
        plan, singles, 1.0, data, carray(pointer(out_at), shape, np.float32), *scratch
    ):
        return 0
    may_be_rounded, flat = False, carray(pointer(out_at), count, np.float32)
    for j in range(count):
        may_be_rounded |= abs(flat[j]) >= np.float32(2**24)
    return int(not may_be_rounded)

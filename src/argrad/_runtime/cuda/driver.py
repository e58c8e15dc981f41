"""The loop over rows that a device runs, and its launch.

A launch passes plain integers, so any framework's memory will do, and Numba neither copies nor
waits. The threads of a warp interleave their scratch space word by word: where they are in step,
one transaction serves them all.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda, types
from numba.cuda.np.numpy_support import carray

from argrad._runtime.answers import Status
from argrad._runtime.batch import load_costs, unload_solution
from argrad._runtime.cuda.batch import WARP, Launch
from argrad._runtime.cuda.source import IS_SIMULATED, for_device, rebound, view
from argrad._runtime.jit import pointer

_MIN_BLOCKS = 128  # Numba warns of fewer; the idle ones return at once
SIGNATURE = types.void(*[types.int64] * 17)
kernel: Any = None  # `entry` binds this


def _solve_rows(
    costs_at: int,
    table_at: int,
    data_at: int,
    solutions_at: int,
    status_at: int,
    scratch_at: int,
    size: int,
    real_count: int,
    integer_count: int,
    table_rows: int,
    table_width: int,
    data_size: int,
    rows: int,
    itemsize: int,
    own_data: int,
    words: int,
    threads: int,
) -> None:
    thread = cuda.grid(1)
    if thread >= threads:
        return
    word = 8 * WARP  # bytes from one of this thread's words to the next
    at = scratch_at + thread // WARP * words * word + thread % WARP * 8
    costs = view(at, size, WARP, np.float64)
    solution = view(at + size * word, size, WARP, np.float64)
    reals = view(at + 2 * size * word, real_count, WARP, np.float64)
    at += (2 * size + real_count) * word
    integers = view(at, integer_count, WARP, np.int64)
    if own_data:
        data = view(at + integer_count * word, data_size, WARP, np.float64)
    else:
        data = view(data_at, data_size, 1, np.float64)
    table = carray(pointer(table_at), (table_rows, table_width), np.uint32)
    status = view(status_at, rows, 1, np.int32)
    solution[:] = 0.0
    for row in range(thread, rows, threads):
        given, found = costs_at + row * size * itemsize, solutions_at + row * size * itemsize
        if itemsize == 4:
            valid = load_costs(view(given, size, 1, np.float32), 1.0, costs)
        else:
            valid = load_costs(view(given, size, 1, np.float64), 1.0, costs)
        if own_data:
            load_costs(view(data_at + 4 * row * data_size, data_size, 1, np.int32), 1.0, data)
        code = Status.INVALID_COSTS.value
        if valid:
            code = kernel(costs, data, table, solution, reals, integers)
        if code != Status.OPTIMAL.value:
            solution[:] = np.nan
        if itemsize == 4:
            unload_solution(solution, view(found, size, 1, np.float32))
        else:
            unload_solution(solution, view(found, size, 1, np.float64))
        status[row] = code


def entry(function: Callable[..., int]) -> Any:
    """The Python function to compile, with `SIGNATURE`, for the batches of one kernel."""
    return rebound(_solve_rows, kernel=for_device(function))


@cache
def _compiled(function: Callable[..., int]) -> Any:
    # Without link-time optimisation, what runs is the PTX that the tests read.
    options = {} if IS_SIMULATED else {"lto": False}
    return cuda.jit(SIGNATURE, **options)(entry(function))


def start(launch: Launch, device: int | None, stream: int, addresses: tuple[int, ...]) -> None:
    """Queue the work, given where costs, table, data, solutions, status and scratch are.

    A `device` of None is the simulator's, whose memory is the host's.
    """
    if (device is None) != IS_SIMULATED:
        raise RuntimeError("NUMBA_ENABLE_CUDASIM does not match where the arrays are")
    counts = (launch.rows, launch.itemsize, launch.own_data, launch.words, launch.threads)
    arguments = [int(number) for number in (*addresses, *launch.sizes, *counts)]
    if device is None:
        _compiled(launch.function)[launch.warps, min(launch.threads, WARP)](*arguments)
        return
    # The primary context, which torch and XLA use too. A block is one warp, so that a batch of
    # thousands spreads over all multiprocessors.
    with cuda.gpus[device]:
        blocks, queue = max(launch.warps, _MIN_BLOCKS), stream and cuda.external_stream(stream)
        _compiled(launch.function)[blocks, WARP, queue](*arguments)

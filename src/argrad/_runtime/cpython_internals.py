"""Every use of CPython's private API, each with a public fallback."""

import ctypes
import sys
import time
from concurrent.futures import Executor

# Before 3.13 made it public, the function also took a second pointer, which may be null.
_CLOCK = (
    "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo"
)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)
def _clock_with_gil(nanoseconds: "ctypes._Pointer[ctypes.c_int64]", _info: None) -> int:
    nanoseconds[0] = time.perf_counter_ns()
    return 0


def clock_address() -> int | None:
    """Of a C function that writes `time.perf_counter_ns()` to its first argument.

    CPython's own needs no GIL. Its monotonic clock will not do: on Windows, before 3.13, that ticks
    every 15.6 ms.
    """
    return ctypes.cast(getattr(ctypes.pythonapi, _CLOCK, _clock_with_gil), ctypes.c_void_p).value


def pool_size(executor: Executor) -> int | None:
    """The workers of a thread or process pool. None for an executor that does not say."""
    return getattr(executor, "_max_workers", None)


def is_broken(executor: Executor) -> bool:
    """Whether a pool is known to have lost a worker. Otherwise, its futures tell."""
    return bool(getattr(executor, "_broken", False))

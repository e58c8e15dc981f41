"""The one thread pool.

Numba's own `parallel=True` dies after a fork or aborts under threads, and DataLoader workers do
both. So kernels are serial, release the GIL and share this pool, which a fork leaves behind.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from argrad.errors import check_count

Task = TypeVar("Task")

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Solve each batch on at most `count` threads; None restores the default.

    The default is the variable ARGRAD_THREADS, or else every core that the process may use.
    """
    global _chosen
    _chosen = None if count is None else check_count("the number of threads", count)


def thread_count() -> int:
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("ARGRAD_THREADS"):
        return check_count("ARGRAD_THREADS", int(text) if text.isdecimal() else text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start on demand, so the ceiling only keeps callers from queueing behind each other.
    return ThreadPoolExecutor(1024, thread_name_prefix="argrad")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def for_each(work: Callable[[Task], None], tasks: Sequence[Task], *, here: bool = True) -> None:
    """Do every task, each thread taking the next. With `here`, the caller is one of the threads."""
    waiting = deque(tasks)

    def drain() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            work(task)

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # the main thread has ended, and the pool takes no more
            for _ in range(min(thread_count(), len(tasks)) - here):
                helpers.append(_pool().submit(drain))
        if here or not helpers:
            drain()
        for helper in helpers:
            if not (here and helper.cancel()):
                helper.result()
    finally:
        waiting.clear()  # after an error or Ctrl-C, helpers stop at their current task

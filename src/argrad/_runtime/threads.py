"""The one thread pool.

Numba's own `parallel=True` dies after a fork or aborts under threads, and DataLoader workers do
both. So kernels are serial, release the GIL and share this pool, which a fork leaves behind.
"""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TypeVar, cast

from argrad.errors import check_count

Task = TypeVar("Task")
Result = TypeVar("Result")
_POLL_INTERVAL = 0.1  # seconds

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Limit the threads that solve each batch.

    Args:
        count: The most threads. None restores the default, which is the variable ARGRAD_THREADS,
            or else every core that the process may use.

    Example:
        >>> ag.set_threads(1)
        >>> ag.set_threads(None)
    """
    global _chosen
    _chosen = None if count is None else check_count("the number of threads", count)


@contextmanager
def one_thread() -> Iterator[None]:
    """For the worker of an executor, whose peers have the other cores."""
    _this_thread.is_alone = True
    try:
        yield
    finally:
        _this_thread.is_alone = False


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Likewise for torch's own threads, if it is loaded."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def thread_count() -> int:
    if _this_thread.is_alone:
        return 1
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


class Cancellation:
    """How a caller that has been interrupted stops the threads that work for it."""

    def __init__(self) -> None:
        self._deadline = ctypes.c_int64(2**63 - 1)
        self.deadline_at = ctypes.addressof(self._deadline)  # for `is_past`
        self._stops: set[Callable[[], object]] = set()

    def cancel(self) -> None:
        self._deadline.value = 0
        for stop in list(self._stops):
            stop()

    def check(self) -> None:
        if not self._deadline.value:
            raise CancelledError

    @contextmanager
    def through(self, stop: Callable[[], object]) -> Iterator[None]:
        """Around work that `stop`, called from another thread, brings to an end."""
        self._stops.add(stop)
        try:
            self.check()
            yield
            self.check()
        finally:
            self._stops.discard(stop)


class _Thread(threading.local):
    cancellation: Cancellation | None = None
    is_alone = False


_this_thread = _Thread()


def cancellation() -> Cancellation | None:
    """None on a caller's own thread, where nothing may run for long: it would block Ctrl-C."""
    return _this_thread.cancellation


def result_of(future: Future[Result]) -> Result:
    """Wakes up as it waits, since on Windows Ctrl-C cannot interrupt a wait for a lock."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_POLL_INTERVAL)
    return future.result()


def interruptibly(work: Callable[[Cancellation], Result]) -> Result:
    """The result of `work`, done on the pool while the caller waits, and so gets Ctrl-C."""
    results = []
    for_each(lambda _: results.append(work(cast(Cancellation, cancellation()))), [None], here=False)
    return results[0]


def for_each(work: Callable[[Task], object], tasks: Sequence[Task], *, here: bool = True) -> None:
    """Do every task, each thread taking the next. With `here`, the caller is one of the threads."""
    waiting, outer = deque(tasks), cancellation()
    shared, is_alone = outer or Cancellation(), _this_thread.is_alone

    def drain() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            work(task)

    def help_out() -> None:
        _this_thread.cancellation, _this_thread.is_alone = shared, is_alone
        try:
            drain()
        finally:
            _this_thread.cancellation = None

    here = here or outer is not None
    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # the main thread has ended, and the pool takes no more
            for _ in range(min(thread_count(), len(tasks)) - here):
                helpers.append(_pool().submit(help_out))
        if here:
            drain()
        elif not helpers:
            help_out()
        for helper in helpers:
            if not (here and helper.cancel()):
                result_of(helper)
    except BaseException:
        waiting.clear()
        shared.cancel()
        raise

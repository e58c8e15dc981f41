"""Tasks on any Executor: its size, and waiting for it."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from argrad._runtime.cpython_internals import is_broken, pool_size
from argrad._runtime.workers.cluster import Cluster, as_cluster
from argrad.errors import InputError

Key = TypeVar("Key")
_ASSUMED_WORKERS = 64  # of an executor that does not say
_POLL_INTERVAL = 0.2  # seconds


def checked_executor(executor: object) -> Executor:
    """What to submit to, in place of the user's `executor`."""
    if not isinstance(executor, Executor):
        raise InputError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
            f"a Dask client's get_executor(), not {executor!r}."
        )
    return as_cluster(executor)


def size_of(executor: Executor) -> int:
    """How many tasks it can run at once, for now."""
    if isinstance(executor, Cluster):
        return executor.threads()
    return pool_size(executor) or _ASSUMED_WORKERS


class Running(dict[Future[Any], Key]):
    """Tasks under way, with a key for each. The end of a `with` cancels those that are left."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(self, key: Key, work: Callable[..., Any], *arguments: object) -> None:
        self[future := self._executor.submit(work, *arguments)] = key
        future.add_done_callback(self._finished.put)  # `wait` misses one cancelled by shutdown

    def next_done(self) -> tuple[Key, Future[Any]] | None:
        """None after a moment. Waking up lets Ctrl-C in, and lets the caller feed new workers."""
        with suppress(Empty):
            future = self._finished.get(timeout=_POLL_INTERVAL)
            return self.pop(future), future
        if is_broken(self._executor):  # a pool can lose a task that came just as it broke
            raise BrokenExecutor("a worker ended abruptly")
        return None

    def __enter__(self) -> "Running[Key]":
        return self

    def __exit__(self, *_: object) -> None:
        # Python 3.11 leaves a broken pool's workers alive if it meets a cancelled future.
        for future in () if is_broken(self._executor) else self:
            future.cancel()


def as_completed(
    executor: Executor, work: Callable[..., Any], tasks: Iterator[tuple[Key, tuple[Any, ...]]]
) -> Iterator[tuple[Key, Any]]:
    """Results as they come. A task is drawn only once a worker is free, so it may follow them."""
    running = Running[Key](executor)
    # A pool starts them all at once, and loky's fails to shut down if one is cancelled just then.
    with nullcontext() if pool_size(executor) else running:
        while True:
            for key, arguments in itertools.islice(tasks, max(size_of(executor) - len(running), 0)):
                running.submit(key, work, *arguments)
            if not running:
                return
            if done := running.next_done():
                yield done[0], done[1].result()

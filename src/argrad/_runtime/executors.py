"""Tasks on any Executor: its size, waiting for it, and a process for each task that is timed."""

import itertools
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from argrad._runtime.cluster import Cluster
from argrad._runtime.cpython_internals import is_broken, pool_size
from argrad.errors import ArgradError, InputError, SolverError

Key = TypeVar("Key")
ONE_THREAD = {f"{x}_NUM_THREADS": "1" for x in ("OMP", "OPENBLAS", "MKL")} | {"ARGRAD_THREADS": "1"}
_ASSUMED_WORKERS = 64  # of an executor that does not say
_WAKING = 0.2  # seconds


def checked_executor(executor: Any) -> Executor:
    """What to submit to, in place of the user's `executor`."""
    if not isinstance(executor, Executor):
        raise InputError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
            f"a Dask client's get_executor(), not {executor!r}."
        )
    is_dask = type(executor).__module__.partition(".")[0] == "distributed"
    return Cluster(executor) if is_dask else executor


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

    def submit(self, key: Key, work: Callable[..., Any], *arguments: Any) -> None:
        self[future := self._executor.submit(work, *arguments)] = key
        future.add_done_callback(self._finished.put)  # `wait` misses one cancelled by shutdown

    def next_done(self) -> tuple[Key, Future[Any]] | None:
        """None after a moment. Waking up lets Ctrl-C in, and lets the caller feed new workers."""
        with suppress(Empty):
            future = self._finished.get(timeout=_WAKING)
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


def each(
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


def map_apart(executor: Executor, work: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Like `map`, with each call `apart` on a worker."""
    calls = ((work, *arguments) for arguments in zip(*columns, strict=True))
    found = dict(each(executor, apart, enumerate(calls)))
    return [found[place] for place in range(len(found))]


class _Child(subprocess.Popen[bytes]):
    """It ends with the thread that holds it, or else when it finds its input closed."""

    def __del__(self) -> None:
        with suppress(OSError), self:
            self.kill()


class _Thread(threading.local):
    child: _Child | None = None


_this_thread = _Thread()


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Make the call in a process that serves this thread alone.

    A worker's threads share one GIL and one CPU clock. SCIP holds the first for a whole solve,
    which would silence the worker, and the second would count their time too. `multiprocessing`
    does not serve, since Dask's workers are daemons and may have no children by it.
    """
    import cloudpickle

    if (child := _this_thread.child) is None or child.poll() is not None:
        path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        child = _this_thread.child = _Child(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD | path,
        )
    assert child.stdin
    assert child.stdout
    call = cloudpickle.dumps((work, arguments))
    try:
        pickle.dump(call, child.stdin)
        child.stdin.flush()
        reply = pickle.load(child.stdout)
    except BaseException as error:
        child.kill()  # or its late answer would be taken for the next call's
        code = child.wait()
        if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise
        raise SolverError(
            f"A worker's process died with exit code {code}, perhaps for lack of memory. Give each "
            "worker fewer threads."
        ) from error
    result, failure = pickle.loads(reply)
    if failure is not None:
        raise failure
    return result


def serve() -> None:
    """The other end of `apart`. What the work prints goes to the worker's log."""
    import cloudpickle

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while call := pickle.load(sys.stdin.buffer):
            try:
                work, arguments = pickle.loads(call)
                reply = cloudpickle.dumps((work(*arguments), None))
            except Exception as error:
                reply = pickle.dumps((None, _portable(error)))
            pickle.dump(reply, replies)
            replies.flush()


def _portable(error: Exception) -> ArgradError:
    if isinstance(missing := error.__cause__ or error, ImportError):
        return SolverError(f"A worker lacks a library ({missing}). Install it on every worker.")
    if isinstance(error, ArgradError):
        return error
    return SolverError(f"A worker failed:\n{''.join(traceback.format_exception(error)).rstrip()}")

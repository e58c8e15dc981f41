"""Calls in a single-threaded subprocess, for work that is timed or that holds the GIL."""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

from argrad._runtime.workers.executors import as_completed
from argrad.errors import ArgradError, SolverError

ONE_THREAD = {f"{x}_NUM_THREADS": "1" for x in ("OMP", "OPENBLAS", "MKL")} | {"ARGRAD_THREADS": "1"}


def map_in_subprocesses(
    executor: Executor, work: Callable[..., Any], *columns: Iterable[object]
) -> list[Any]:
    """Like `map`, with each call in a subprocess of a worker."""
    calls = ((work, *arguments) for arguments in zip(*columns, strict=True))
    found = dict(as_completed(executor, in_subprocess, enumerate(calls)))
    return [found[place] for place in range(len(found))]


class _Child(subprocess.Popen[bytes]):
    """It ends with the thread that holds it, or else when it finds its input closed."""

    def __del__(self) -> None:
        with suppress(OSError), self:
            self.kill()


class _Thread(threading.local):
    child: _Child | None = None


_this_thread = _Thread()


def in_subprocess(work: Callable[..., Any], *arguments: object) -> Any:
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
    """The other end of `in_subprocess`. What the work prints goes to the worker's log."""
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

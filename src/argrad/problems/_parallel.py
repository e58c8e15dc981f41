"""Any problem, solved on the workers of an Executor."""

import math
import os
import uuid
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, Self

from argrad.errors import ArgradError, InputError, SolverError
from argrad.problems._base import Problem
from argrad.problems._failures import origin, unanswered, will_raise
from argrad.problems._minimizer import Request
from argrad.problems._worker import Task, unpack, work
from argrad.problems._wrapper import Wrapper, fill
from argrad.solvers.answers import Answers, Floats

# Seconds. A shorter task is mostly overhead; a longer one runs on after Ctrl-C or a failure.
_SHORTEST_TASK, _LONGEST_TASK = 0.005, 0.2
_ASSUMED_WORKERS = 64  # of an executor that does not say


class Parallel(Wrapper):
    """`problem`, with the rows of each batch shared among the workers of `executor`.

    The executor stays yours to shut down. It belongs to one process, so a Parallel pickles as the
    plain problem, and solves as that in a forked child.
    """

    executor: Executor
    _workers: int
    _key: str
    _process: int
    _pace: list[float]  # the seconds that a row takes, which never affect an answer

    def __init__(self, problem: Problem, executor: Executor) -> None:
        if isinstance(problem, Wrapper):
            raise InputError(
                f"Parallel takes a plain problem, not {problem!r}. A pool goes outside: "
                "SolutionPool(Parallel(problem, executor), share)."
            )
        if not isinstance(executor, Executor):
            raise InputError(
                "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
                f"a Dask client's get_executor(), not {executor!r}."
            )
        self._wrap(
            problem,
            executor=executor,
            _workers=getattr(executor, "_max_workers", _ASSUMED_WORKERS),
            _key=uuid.uuid4().hex,
            _process=os.getpid(),
            _pace=[math.inf],
        )

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        if os.getpid() != self._process:
            return self.problem._serve(costs, data, asked)
        answers, start, end = unanswered(costs), 0, len(costs)
        running: dict[Future[Any], range] = {}
        finished: SimpleQueue[Future[Any]] = SimpleQueue()

        def submit(rows: range, pickled: bytes | None = None) -> None:
            # Copies, since a task may outlive this call and the memory that a framework lent it.
            own = {name: x.take(rows, 0) for name, x in data.items()}
            task = Task(self.problem, self._key, pickled, costs.take(rows, 0), own, asked)
            try:
                future = self.executor.submit(work, task)
            except Exception as error:
                raise _executor_failed(error) from error
            running[future] = rows
            future.add_done_callback(finished.put)  # `wait` misses a future cancelled by shutdown

        try:
            while start < end or any(rows.start < end for rows in running.values()):
                # A process pool cannot cancel what it has queued, so only short tasks queue.
                most = self._workers * (2 if self._pace[0] < _LONGEST_TASK else 1)
                while start < end and len(running) < most:
                    rows = range(start, min(end, start + self._task_rows(len(costs), end - start)))
                    submit(rows)
                    start = rows.stop
                future, result = self._next(finished)
                rows = running.pop(future)
                if rows.start >= end:
                    continue
                if result is None:
                    submit(rows, self._pickled)
                    continue
                part = self._receive(*result)
                fill(answers, rows, part)
                if not part.all_optimal and will_raise(asked, part).any():
                    end = rows.stop  # an earlier row may yet fail, and is the one to report
        finally:
            # Python 3.11 leaves a broken pool's workers alive if it meets a cancelled future.
            if not self._is_broken():
                for future in running:
                    future.cancel()
        return answers

    def _task_rows(self, rows: int, left: int) -> int:
        """Tasks shrink as the batch runs out, so that the workers finish together."""
        pace = self._pace[0]
        wanted = max(left / (2 * self._workers), _SHORTEST_TASK / pace)
        return max(1, int(min(wanted, _LONGEST_TASK / pace, math.ceil(rows / self._workers))))

    def _next(self, finished: SimpleQueue[Future[Any]]) -> tuple[Future[Any], Any]:
        """A finished task and its result. Waking up lets Ctrl-C in, whichever thread got it."""
        try:
            while True:
                with suppress(Empty):
                    future = finished.get(timeout=_LONGEST_TASK)
                    return future, future.result()
                if self._is_broken():  # a pool can lose a task that came just as it broke
                    raise BrokenExecutor("a worker ended abruptly")
        except Exception as error:
            raise _executor_failed(error) from error

    def _is_broken(self) -> bool:
        return bool(getattr(self.executor, "_broken", False))

    def _receive(self, part: Any, seconds: float) -> Answers:
        if not isinstance(part, Answers):
            if isinstance(error := unpack(part), ArgradError):
                raise error
            raise SolverError(
                f"A worker could not rebuild or run the problem ({type(error).__name__}: {error})."
                + origin(error)
            ) from error
        part.causes = {row: unpack(cause) for row, cause in part.causes.items()}
        # A few quick rows must not make for one huge task, so the estimate falls slowly.
        before = self._pace[0] if self._pace[0] < math.inf else 0.0
        self._pace[0] = max(seconds / len(part.status), before / 2, 1e-9)
        return part

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        try:
            return bytes(cloudpickle.dumps(self.problem))
        except Exception as error:
            raise InputError(
                f"The problem cannot be sent to another process ({type(error).__name__}: {error}). "
                "Create that object inside the function, or use a ThreadPoolExecutor."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return self.problem.__reduce__()

    def __deepcopy__(self, _memo: Any = None) -> Self:
        return self  # a copy of a model keeps its workers

    __copy__ = __deepcopy__


def _executor_failed(error: Exception) -> SolverError:
    return SolverError(
        f"The executor did not solve the batch ({error!r}): it was shut down, or a worker died. "
        "Make a new executor and a new Parallel."
    )

"""Any problem, solved on the workers of an Executor."""

import os
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, Self, TypeVar

from argrad._runtime.answers import Answers, Floats
from argrad._runtime.workers.cluster import Cluster, WorkersDied
from argrad._runtime.workers.executors import Running, checked_executor, size_of
from argrad.errors import ArgradError, InputError, SolverError
from argrad.problems.base import Problem
from argrad.problems.failures import origin, unanswered
from argrad.problems.request import Data, Request
from argrad.problems.wrappers.handout import (
    CLUSTER_TASK_SECONDS,
    TASK_SECONDS,
    Handout,
    OnPart,
    Pace,
)
from argrad.problems.wrappers.worker import Carried, Task, unpack, work
from argrad.problems.wrappers.wrapper import Wrapper, fill

T = TypeVar("T")


class Parallel(Wrapper):
    """`problem`, with the rows of each batch shared among the workers of `executor`.

    The executor belongs to one process, so a Parallel pickles as the plain problem, and solves as
    that in a forked child.

    Args:
        problem: Any problem that is not wrapped already.
        executor: Any `concurrent.futures.Executor`. It stays yours to shut down.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> with ThreadPoolExecutor(2) as executor:
        ...     ag.problems.Parallel(ag.problems.TopK(2, 1), executor).solve([[1.0, 2], [4, 3]])
        array([[0., 1.],
               [1., 0.]])
    """

    executor: Executor
    _runner: Executor
    _key: str
    _process: int
    _pace: Pace

    def __init__(self, problem: Problem, executor: Executor) -> None:
        if isinstance(problem, Wrapper):
            raise InputError(
                f"Parallel takes a plain problem, not {problem!r}. A pool goes outside: "
                "SolutionPool(Parallel(problem, executor), share)."
            )
        runner = checked_executor(executor)
        self._wrap(
            problem,
            executor=executor,
            _runner=runner,
            _key=uuid.uuid4().hex,
            _process=os.getpid(),
            _pace=Pace(*(CLUSTER_TASK_SECONDS if isinstance(runner, Cluster) else TASK_SECONDS)),
        )

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        if self._is_forked:
            return self.problem._serve(costs, data, request)
        answers = unanswered(costs)
        self._in_parts(costs, data, request, lambda rows, part: fill(answers, rows, part))
        return answers

    @property
    def _is_forked(self) -> bool:
        return os.getpid() != self._process

    def _in_parts(self, costs: Floats, data: Data, request: Request, on_part: OnPart) -> None:
        """Hands over the answers of each task as they come."""
        out, running = Handout(costs, data, request, self._pace), Running[range](self._runner)

        def submit(rows: range, pickled: bytes | None = None) -> None:
            task = Task(self.problem, self._key, pickled, *out.task(rows))
            _through_executor(running.submit, rows, work, task)

        with running:
            _through_executor(self._publish)
            while out.start < out.end or any(rows.start < out.end for rows in running.values()):
                workers = size_of(self._runner)
                # A process pool cannot cancel what it has queued, so there only short tasks queue.
                may_queue = isinstance(self._runner, Cluster) or self._pace.row < self._pace.longest
                while out.start < out.end and len(running) < workers * (1 + may_queue):
                    submit(out.next_rows(workers))
                if not (done := _through_executor(running.next_done)) or done[0].start >= out.end:
                    continue
                rows, future = done
                try:
                    result = _through_executor(future.result)
                except WorkersDied as error:
                    raise SolverError(f"{error} It had rows {rows[0]} to {rows[-1]}.") from error
                if result is None:
                    submit(rows, self._pickled)
                    continue
                on_part(rows, part := self._receive(result[0]))
                out.finish(rows, part, result[1])

    def _publish(self) -> None:
        """Once. A cluster's workers then fetch the problem from its scheduler."""
        if isinstance(self._runner, Cluster) and "_withdrawal" not in vars(self):
            withdraw = self._runner.share(self._key, self._pickled)
            vars(self)["_withdrawal"] = weakref.finalize(self, withdraw)

    def _receive(self, part: Answers | Carried) -> Answers:
        if not isinstance(part, Answers):
            if isinstance(error := unpack(part), ArgradError):
                raise error
            raise SolverError(
                f"A worker could not rebuild or run the problem ({type(error).__name__}: {error})."
                + origin(error)
            ) from error
        part.causes = {row: unpack(cause) for row, cause in part.causes.items()}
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

    def __deepcopy__(self, _memo: object = None) -> Self:
        return self  # a copy of a model keeps its workers

    __copy__ = __deepcopy__


def _through_executor(call: Callable[..., T], *arguments: object) -> T:
    try:
        return call(*arguments)
    except ArgradError:
        raise
    except Exception as error:
        raise SolverError(
            f"The executor did not solve the batch ({error!r}): it was shut down, or a worker "
            "died. Make a new executor and a new Parallel."
        ) from error

"""What a worker of `Parallel` does, and how problems and errors travel between processes."""

import pickle
import threading
import traceback
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from argrad._runtime.answers import Answers, Floats
from argrad._runtime.workers.cluster import shared
from argrad.problems.base import Problem
from argrad.problems.request import Data, Request
from argrad.problems.wrappers.handout import timed_solve

MAX_KEPT = 8

# Each problem's pickle, and what a thread has built from it. The most recently used come last.
_kept: OrderedDict[str, tuple[bytes, threading.local]] = OrderedDict()
_keeping = threading.Lock()  # a Dask worker has several threads


@dataclass(frozen=True, eq=False)
class Task:
    """Some rows to solve. Pickling drops `problem`, which a worker then finds by `key`."""

    problem: Problem | None
    key: str
    pickled: bytes | None  # the problem, once a worker has said that it lacks it
    costs: Floats
    data: Data
    request: Request

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, problem=None))


def work(task: Task) -> "tuple[Answers | Carried, float] | None":
    """The answers or the error of the whole task, and the seconds taken; None to get `pickled`."""
    carried: Any = _pack if task.problem is None else lambda error: error
    try:
        problem = task.problem or _find(task)
        if problem is None:
            return None
        answers, seconds = timed_solve(problem, task.costs, task.data, task.request)
    except Exception as error:
        return carried(error), 0.0
    answers.causes = {row: carried(cause) for row, cause in answers.causes.items()}
    return answers, seconds


def _find(task: Task) -> Problem | None:
    """Each thread gets its own, since a user's solver need not be safe across threads."""
    with _keeping:
        if task.key not in _kept:
            if (pickled := task.pickled or shared(task.key)) is None:
                return None
            _kept[task.key] = pickled, threading.local()
            if len(_kept) > MAX_KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end(task.key)
        pickled, own = _kept[task.key]
    if not hasattr(own, "problem"):
        own.problem = pickle.loads(pickled)
    problem: Problem = own.problem
    return problem


class _Packed(NamedTuple):
    """An error, as plain values. One that the executor failed to unpickle would break it."""

    pickled: bytes
    name: str
    text: str
    trace: str


Carried: TypeAlias = Exception | _Packed


def _pack(error: Exception) -> _Packed:
    import cloudpickle

    pickled = b""
    with suppress(Exception):
        pickled = cloudpickle.dumps(error)
    trace = "".join(traceback.format_exception(error)).rstrip()
    return _Packed(pickled, type(error).__name__, str(error), trace)


def unpack(packed: Carried) -> Exception:
    """The error, or else one of the same name and text, with its traceback as a note."""
    if isinstance(packed, Exception):
        return packed
    error: Exception = type(packed.name, (Exception,), {})(packed.text)
    with suppress(Exception):
        original = pickle.loads(packed.pickled)
        if isinstance(original, Exception) and str(original) == packed.text:
            error = original
    vars(error)["__notes__"] = [f"In the worker:\n{packed.trace}"]  # also if it is frozen
    return error

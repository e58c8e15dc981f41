"""Optimal solutions that are kept on disk as they come, and never solved twice."""

import hashlib
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from argrad import problems
from argrad._runtime.answers import Answers, Floats
from argrad._runtime.checkpoints import Pieces
from argrad._runtime.digest import Opaque, digest
from argrad._runtime.files import PathLike, checked_folder
from argrad._runtime.threads import for_each, one_thread, thread_count
from argrad.errors import InputError
from argrad.problems import Oracle, Parallel, Problem, Status
from argrad.problems.base import check_problem
from argrad.problems.failures import unanswered, will_raise
from argrad.problems.io.stored import describe
from argrad.problems.minimizer import Request
from argrad.problems.wrappers.handout import Handout, Pace
from argrad.problems.wrappers.parallel import TASK_SECONDS, OnPart
from argrad.problems.wrappers.wrapper import Wrapper, fill, innermost

_LEAST_BATCH = 32  # rows, for an Oracle that asked for batches
_MOST_COSTS = 2**24  # in a piece


def resumable(problem: Problem, checkpoint: PathLike | None) -> Problem:
    """For solves that raise on a failure. A row is known by its problem, its costs and its data."""
    if checkpoint is None:
        return problem
    return rewrapped(problem, lambda inner: _Kept(inner, checked_folder(checkpoint, "checkpoint")))


def rewrapped(problem: Problem, wrap: Callable[[Problem], Problem]) -> Problem:
    """A pool stays outermost, and goes on collecting solutions."""
    check_problem(problem)
    if not isinstance(problem, problems.SolutionPool):
        return wrap(problem)
    twin = problems.SolutionPool(wrap(problem.problem), problem.share)
    vars(twin).update(_state=problem._state, _lock=problem._lock)
    return twin


def is_data(problem: Problem) -> bool:
    """Whether it is built in, and so quick to copy and safe across threads."""
    with suppress(InputError):
        return bool(describe(problem))
    return False


def identity(problem: Problem) -> str:
    """A digest of all that its answers depend on."""
    with suppress(InputError):
        return digest(describe(problem))
    problem = innermost(problem)
    has_version = isinstance(problem, Oracle) and problem.version is not None
    try:
        content = problem._arguments[:-1] if type(problem) is Oracle else problem  # without `fixed`
        return digest(content, skip_opaque=has_version)
    except (Opaque, RecursionError) as error:
        held = error if isinstance(error, Opaque) else "deeply nested object"
        raise InputError(
            f"A checkpoint must tell {problem!r} from any other, but it uses a {held}, whose "
            'content cannot be read. Pass Oracle(..., version="1"), and change that text whenever '
            "the object changes."
        ) from error


class _Kept(Wrapper):
    _folder: PathLike

    def __init__(self, problem: Problem, folder: PathLike) -> None:
        self._wrap(problem, _folder=folder)

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        data = dict(sorted(data.items()))
        layout = [(name, str(x.dtype), x.shape[1:]) for name, x in data.items()]
        pieces = Pieces(self._folder, digest(("labels", identity(self.problem), layout)))
        keys, answers = _row_keys(costs, data), unanswered(costs)
        places: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            places.setdefault(key.tobytes(), []).append(row)
        for known, solutions, status in pieces:
            for key, solution, code in zip(known, solutions, status, strict=True):
                if rows := places.pop(key.tobytes(), None):
                    answers.solutions[rows], answers.status[rows] = solution, code
        left = np.flatnonzero(answers.status == Status.FAILED)

        def keep(some: range, part: Answers) -> None:
            rows, solved = left[some], ~will_raise(asked, part)
            if solved.any():
                pieces.keep((keys[rows[solved]], part.solutions[solved], part.status[solved]))
            fill(answers, rows, part)

        rest = costs[left], {name: x[left] for name, x in data.items()}, asked, keep
        if isinstance(self.problem, Parallel) and not self.problem._is_forked:
            self.problem._in_parts(*rest)
        else:
            _in_parts(innermost(self.problem), *rest)
        return answers


def _row_keys(costs: Floats, data: dict[str, Any]) -> Any:
    """16 bytes for each row."""
    arrays, found = [costs, *data.values()], bytearray()
    for row in range(len(costs)):
        content = b"".join([array[row].tobytes() for array in arrays])
        found += hashlib.blake2b(content, digest_size=16).digest()
    return np.frombuffer(found, np.uint8).reshape(-1, 16)


def _in_parts(
    problem: Problem, costs: Floats, data: dict[str, Any], asked: Request, on_part: OnPart
) -> None:
    """As `Parallel` does it, but here. No thread waits for another's slow row."""
    threads = thread_count() if is_data(problem) else 1
    least = _LEAST_BATCH if getattr(problem, "batched", False) else 1
    out = Handout(costs, data, asked, Pace(TASK_SECONDS[1], TASK_SECONDS[1]))
    taking, most = threading.Lock(), min(_MOST_COSTS // problem._size, -(-len(costs) // threads))

    def drain(_: int) -> None:
        rows = range(0)
        while True:
            with taking:
                if not (rows := out.next_rows(threads, least, min(4 * len(rows), most))):
                    return
            began = time.perf_counter()
            with one_thread():
                part = problem._serve(*out.task(rows))
            with taking:
                out.finish(rows, part, time.perf_counter() - began)
            on_part(rows, part)

    try:
        for_each(drain, range(threads))
    finally:
        out.end = 0

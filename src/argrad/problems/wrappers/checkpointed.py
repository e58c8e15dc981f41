"""Labelling under a checkpoint: optimal solutions are saved as they come, and found again."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad import problems
from argrad._runtime.answers import Answers, Floats, Status
from argrad._runtime.checkpoints import Checkpoint
from argrad._runtime.digest import digest
from argrad._runtime.files import PathLike, checked_folder
from argrad._runtime.threads import thread_count
from argrad.errors import InputError
from argrad.problems._oracle import Oracle
from argrad.problems.base import Problem, check_problem
from argrad.problems.failures import unanswered, will_raise
from argrad.problems.io.stored import describe
from argrad.problems.request import Request
from argrad.problems.wrappers.handout import solve_in_parts
from argrad.problems.wrappers.parallel import Parallel
from argrad.problems.wrappers.wrapper import Wrapper, fill, innermost

_MIN_RECHECKS, _RECHECK_SHARE = 3, 0.01  # of an Oracle's stored rows


def resumable(problem: Problem, checkpoint: PathLike | None) -> Problem:
    """For solves that raise on a failure. A row is known by its problem, its costs and its data."""
    if checkpoint is None:
        return problem
    check_problem(problem)
    if problem._is_batch:  # instances that share a problem share its files
        return problem._each_in(cache(partial(resumable, checkpoint=checkpoint)))
    folder, inner = checked_folder(checkpoint, "checkpoint"), innermost(problem)
    if not (is_data(inner) or (isinstance(inner, Oracle) and inner.version is not None)):
        warnings.warn(
            f"The checkpoint is not used, since nothing tells when the code of {inner!r} changes. "
            'Pass Oracle(..., version="1"), and change that text whenever its answers may.',
            stacklevel=3,
        )
        return problem
    return rewrapped(problem, lambda inner: _Checkpointed(inner, folder))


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
    """A digest of a built-in problem's data, or of the name and version of an Oracle."""
    if not isinstance(oracle := innermost(problem), Oracle):
        return digest(describe(problem))
    name = getattr(oracle.solve_one, "__qualname__", type(oracle.solve_one).__qualname__)
    return digest((name, oracle.version, oracle.shape, oracle.sense))


class _Checkpointed(Wrapper):
    _folder: PathLike

    def __init__(self, problem: Problem, folder: PathLike) -> None:
        self._wrap(problem, _folder=folder)

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        data = dict(sorted(data.items()))
        layout = [(name, str(x.dtype), x.shape[1:]) for name, x in data.items()]
        checkpoint = Checkpoint(self._folder, digest(("labels", identity(self.problem), layout)))
        keys, answers = _row_keys(costs, data), unanswered(costs)
        places: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            places.setdefault(key.tobytes(), []).append(row)
        for known, solutions, status in checkpoint:
            for key, solution, code in zip(known, solutions, status, strict=True):
                if rows := places.pop(key.tobytes(), None):
                    answers.solutions[rows], answers.status[rows] = solution, code
        if is_stale := not (is_data(self.problem) or self._agrees(answers, costs, data, asked)):
            warnings.warn(
                f"The checkpoint is not used, since {innermost(self.problem)!r} no longer gives "
                "the solutions that are stored for its version. Pass a new version=.",
                stacklevel=1,
            )
            answers = unanswered(costs)
        left = np.flatnonzero(answers.status == Status.FAILED)

        def save(some: range, part: Answers) -> None:
            rows, solved = left[some], ~will_raise(asked, part)
            if solved.any() and not is_stale:
                checkpoint.save((keys[rows[solved]], part.solutions[solved], part.status[solved]))
            fill(answers, rows, part)

        rest = costs[left], {name: x[left] for name, x in data.items()}, asked, save
        if isinstance(self.problem, Parallel) and not self.problem._is_forked:
            self.problem._in_parts(*rest)
        else:
            threads = thread_count() if is_data(self.problem) else 1
            solve_in_parts(innermost(self.problem), threads, *rest)
        return answers

    def _agrees(self, stored: Answers, costs: Floats, data: dict[str, Any], asked: Request) -> bool:
        """Solve a sample of the stored rows again, in case the code changed under its version."""
        if not len(rows := np.flatnonzero(stored.status != Status.FAILED)):
            return True
        count = max(_MIN_RECHECKS, int(_RECHECK_SHARE * len(rows)))
        rows = np.sort(np.random.default_rng().permutation(rows)[:count])
        fresh = self.problem._serve(costs[rows], {name: x[rows] for name, x in data.items()}, asked)
        return np.allclose(fresh.solutions, stored.solutions[rows], 1e-9, 0, equal_nan=True)


def _row_keys(costs: Floats, data: dict[str, Any]) -> NDArray[np.uint8]:
    """16 bytes for each row."""
    arrays, found = [costs, *data.values()], bytearray()
    for row in range(len(costs)):
        content = b"".join([array[row].tobytes() for array in arrays])
        found += hashlib.blake2b(content, digest_size=16).digest()
    return np.frombuffer(found, np.uint8).reshape(-1, 16)

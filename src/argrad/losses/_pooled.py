"""What losses share that compare the best solution with the others in a `SolutionPool`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from argrad.losses._on_host import Batch, HostLoss
from argrad.problems import SolutionPool
from argrad.problems._minimizer import Request
from argrad.problems._seen import SCORES_AT_ONCE, tags_of
from argrad.solvers.answers import Answers, Floats


class Rivals(NamedTuple):
    """Arrays of shape (rows, solutions), in which objectives are those of the minimiser."""

    predicted: Floats
    true: Floats  # or None, for a loss that needs no costs
    usable: Floats  # 1 if the solution is open to the row, and else 0
    best: tuple[Any, Any]  # the index of each row's true solution


@dataclass(frozen=True)
class PooledLoss(HostLoss):
    """The true solutions and the predictions' decisions join the pool, and then all are scored.

    A problem that is not a `SolutionPool` gets an empty one, which becomes `problem`.
    """

    problem: SolutionPool

    def __post_init__(self) -> None:
        super().__post_init__()
        given: Any = self.problem
        if not isinstance(given, SolutionPool):
            self._set(problem=SolutionPool(given, 0))

    def _first_solve(self, p: Floats, data: dict[str, Any], asked: Request) -> Answers:
        return self.problem._serve(p, dict(data), asked._replace(job="training"))

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        count, seen = len(batch.p), self.problem._state.seen
        tags, values, gradient = tags_of(batch.data, count), np.empty(count), np.empty_like(batch.p)
        with self.problem._lock:
            block = min(seen.capacity, SCORES_AT_ONCE // min(len(seen) + count, seen.capacity))
            if count > block:
                seen.add(batch.w, tags)
            for start in range(0, count, block):
                rows = slice(start, start + block)
                best = seen.add(batch.w[rows], tags[rows])
                forbidden = None if batch.forbidden is None else batch.forbidden[rows]
                solutions, usable = seen.solutions[: len(seen)], seen.usable(tags[rows], forbidden)
                true = None if batch.c is None else batch.c[rows] @ solutions.T
                index = np.arange(len(best)), best
                rivals = Rivals(batch.p[rows] @ solutions.T, true, 1.0 * usable, index)
                values[rows], slopes = self._score(rivals)
                gradient[rows] = slopes @ solutions
        return values, gradient

    def _score(self, rivals: Rivals) -> tuple[Floats, Floats]:
        """The loss of each row, and its gradient in `rivals.predicted`."""
        raise NotImplementedError


def mean_lead(rivals: Rivals, weights: Floats) -> tuple[Floats, Floats]:
    """The sum of weights times p'(w - v), and its gradient."""
    slopes = -weights
    slopes[rivals.best] += weights.sum(1)
    return np.einsum("ij,ij->i", weights, leads(rivals)), slopes


def leads(rivals: Rivals) -> Floats:
    """p'(w - v): by how much each solution v seems better than the true one."""
    return np.asarray(rivals.predicted[rivals.best][:, None] - rivals.predicted)

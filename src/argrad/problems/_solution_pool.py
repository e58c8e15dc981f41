"""Answers training solves from solutions already seen."""

import copy
import threading
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from argrad._arrays import fused
from argrad.errors import InputError, check_count
from argrad.problems._base import Problem, frozen_copy
from argrad.problems._failures import unanswered
from argrad.problems._minimizer import RIVAL, UNMOVED, Request, prepare
from argrad.problems._seen import Seen, tags_of
from argrad.problems._wrapper import Wrapper, fill
from argrad.solvers.answers import Answers, Floats, Integers, Status


@dataclass
class _State:
    seen: Seen
    rng: np.random.Generator
    pooled: int = 0
    exact: int = 0


class SolutionPool(Wrapper):
    """`problem`, with a `share` of training solves answered from a pool (Mulamba et al., 2021).

    In layers and losses, such a solve gets the best solution seen so far for the same data. All
    other solves go to the solver, and their solutions join the pool, which starts as `solutions`.
    Unlike other problems it has state, and a pickled copy goes its own way.
    """

    share: float
    _state: _State
    _lock: threading.Lock  # for the state; never held during a solve

    def __init__(
        self, problem: Problem, share: float, solutions: Any = None, seed: int = 0
    ) -> None:
        if isinstance(problem, SolutionPool):
            raise InputError(f"{problem!r} is a pool already. Pass its .problem.")
        if not isinstance(share, Real) or not 0 <= share <= 1:
            raise InputError(f"share must be a number from 0 to 1, not {share!r}.")
        rng = np.random.default_rng(check_count("seed", seed, least=0))
        self._wrap(problem, share=float(share), _is_pooled=bool(share), _lock=threading.Lock())
        self.__setstate__(_State(Seen(self._size), rng))
        if solutions is not None:
            call = prepare(problem, {"solutions": frozen_copy(solutions)}, "raise", {})
            given = call.solve._checked(call.operands[0]).reshape(-1, self._size)
            self._state.seen.add(given, tags_of({}, len(given)))

    @property
    def solutions(self) -> Floats:
        """A copy of those in the pool, other than any found with per-instance data."""
        with self._lock:
            seen = self._state.seen
            places = np.flatnonzero(seen.tags[: len(seen)] == 0)
            return seen.solutions[places].reshape(-1, *self.shape)

    @property
    def pooled(self) -> int:
        """How many training solves the pool has answered."""
        return self._state.pooled

    @property
    def exact(self) -> int:
        """How many training solves have gone to the solver."""
        return self._state.exact

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        def taken(name: str) -> Any:
            return data.pop(name).reshape(costs.shape) if name in data else None

        rival, unmoved = taken(RIVAL), taken(UNMOVED)
        answers, tags = unanswered(costs), tags_of(data, len(costs))
        costs = costs.astype(np.float64)  # so that the pool gets solutions that are not rounded
        w: Floats = np.empty(costs.shape)
        pooled = np.zeros(len(costs), bool)
        if asked.job in ("training", "perturbed"):
            pooled = self._answer_some(costs, tags, w)
            answers.status[pooled] = Status.OPTIMAL
        if (rows := np.flatnonzero(~pooled)).size:
            part = self.problem._serve(costs[rows], {k: x[rows] for k, x in data.items()}, asked)
            fill(answers, rows, part)
            w[rows], found = part.solutions, np.isfinite(part.solutions).all(axis=1)
            with self._lock:
                self._state.seen.add(part.solutions[found], tags[rows[found]])
        if unmoved is not None:
            w = self._change(unmoved.astype(np.float64), costs, tags, rival, w)
        elif rival is not None:
            w = np.where(pooled[:, None], _better(costs, rival, w), w)
        answers.solutions[:] = w
        return answers

    def _explore(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        """A training solve, whose solutions the caller will bring to `_compare`."""
        asked = Request("training", asked.on_failure, asked.data_ranks)
        if self.share:
            return self._serve(costs, dict(data), asked)
        with self._lock:
            self._state.exact += len(costs)
        return self.problem._serve(costs, dict(data), asked)

    def _compare(
        self, kind: str, setting: float, rows: tuple[Floats, ...], forbidden: Any, data: Any
    ) -> tuple[Floats, Floats]:
        tags = tags_of(data, len(rows[0]))
        with self._lock:
            return self._state.seen.compare(kind, setting, (*rows, tags), forbidden)

    def _answer_some(self, costs: Floats, tags: Integers, w: Floats) -> Any:
        """Fill in w for as many rows as bring the pool's count to its share, and say which."""
        with self._lock:
            state = self._state
            places = state.seen.best(costs, tags)
            # Random rounding, or else batches of one would fall in step with the share.
            due = int(self.share * (state.pooled + state.exact + len(costs)) + state.rng.random())
            rows = state.rng.permutation(np.flatnonzero(places >= 0))[: max(due - state.pooled, 0)]
            w[rows] = state.seen.solutions[places[rows]]
            state.seen.touch(places[rows])
            state.pooled += len(rows)
            state.exact += len(costs) - len(rows)
        return np.bincount(rows, minlength=len(costs)) > 0

    def _change(
        self, costs: Floats, moved: Floats, tags: Integers, before: Floats, after: Floats
    ) -> Floats:
        """The best for `moved` less the best for `costs`, both out of the pool, before and after.

        `after - before` would not do. An exact answer beats a pooled one even if the costs have not
        moved, and that gradient would always favour what is in the pool.
        """
        ends = []
        with self._lock:
            seen = self._state.seen
            for own in (moved, costs):
                best = _better(own, before, after)
                places = seen.best(own, tags)
                rows = np.flatnonzero(places >= 0)
                best[rows] = _better(own[rows], best[rows], seen.solutions[places[rows]])
                ends.append(best)
        return np.where(np.isnan(after), np.nan, ends[0] - ends[1])

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return type(self), (self.problem, self.share), copy.deepcopy(self._state)

    def __setstate__(self, state: _State) -> None:
        self.__dict__["_state"] = state


def _better(costs: Floats, holder: Floats, challenger: Floats) -> Floats:
    """For each row, the holder, unless the challenger costs less."""
    wins = fused.dot(costs, challenger - holder, 1) < 0
    return np.where(wins[:, None], challenger, holder.astype(np.float64))

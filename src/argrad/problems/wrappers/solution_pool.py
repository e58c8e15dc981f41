"""Answers training solves from solutions already seen."""

import copy
import threading
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.errors import InputError, check_count
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.call import prepare
from argrad.problems.columns import in_order
from argrad.problems.request import INCUMBENT, UNMOVED, Data, Request
from argrad.problems.wrappers.seen import Seen, tags_of
from argrad.problems.wrappers.wrapper import Wrapper, fill
from argrad.solvers.polytope.cheapest import keep_incumbents, to_change

_NO_ROWS: Integers = np.zeros(0, np.int64)


@dataclass
class _State:
    seen: Seen
    rng: np.random.Generator
    pooled: int = 0
    exact: int = 0


class SolutionPool(Wrapper):
    """`problem`, with a `share` of training solves answered from a pool (Mulamba et al., 2021).

    In layers and losses, such a solve gets the best solution seen so far for the same data. All
    other solves go to the solver, and their solutions join the pool. Unlike other problems it has
    state, and a pickled copy goes its own way.

    Args:
        problem: Any problem but a pool.
        share: From 0 to 1.
        solutions: (..., *problem.shape), with which the pool starts.
        seed: For the choice of the rows that the pool answers.

    Example:
        >>> pool = ag.problems.SolutionPool(ag.problems.TopK(3, 1), 1, solutions=[[1, 0, 0]])
        >>> ag.layers.DBB(pool)([1.0, 2, 3]), pool.solve([1.0, 2, 3])
        (array([1., 0., 0.]), array([0., 0., 1.]))
    """

    share: float
    _state: _State
    _lock: threading.Lock  # for the state; never held during a solve

    def __init__(
        self, problem: Problem, share: float, solutions: Array = None, seed: int = 0
    ) -> None:
        if isinstance(problem, SolutionPool):
            raise InputError(f"{problem!r} is a pool already. Pass its .problem.")
        if not isinstance(share, Real) or not 0 <= share <= 1:
            raise InputError(f"share must be a number from 0 to 1, not {share!r}.")
        rng = np.random.default_rng(check_count("seed", seed, least=0))
        self._wrap(problem, share=float(share), _is_pooled=bool(share), _lock=threading.Lock())
        self.__setstate__(_State(Seen(self._size + self._has_fixed), rng))
        if solutions is not None:
            solutions = in_order(problem, "solutions", solutions)
            call = prepare(problem, {"solutions": frozen_copy(solutions)}, "raise", {})
            given = call.solve.checked(call.operands[0], solutions)
            flat = self._extended(given.reshape(-1, self._size), {})
            self._state.seen.add(flat, tags_of({}, len(flat)))

    @property
    def solutions(self) -> Floats:
        """A copy of those in the pool, other than any found with per-instance data."""
        with self._lock:
            seen = self._state.seen
            places = np.flatnonzero(seen.tags[: len(seen)] == 0)
            return seen.solutions[places, : self._size].reshape(-1, *self.shape)

    @property
    def pooled(self) -> int:
        """How many training solves the pool has answered."""
        return self._state.pooled

    @property
    def exact(self) -> int:
        """How many training solves have gone to the solver."""
        return self._state.exact

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        def taken(name: str) -> Array:
            x = data.pop(name, None)
            return x if x is None else _wide(x).reshape(costs.shape)

        incumbent, unmoved, dtype = taken(INCUMBENT), taken(UNMOVED), costs.dtype
        costs = _wide(costs)  # so that the pool gets solutions that are not rounded
        answers, tags, pooled = Answers(costs), tags_of(data, len(costs)), _NO_ROWS
        if request.purpose in ("training", "perturbed"):
            pooled = self._answer_some(self._padded(costs), tags, answers)
        if len(pooled) < len(costs):
            (rows,) = (np.bincount(pooled, minlength=len(costs)) == 0).nonzero()
            own = {name: x[rows] for name, x in data.items()}
            part = self.problem._serve(costs[rows], own, request)
            fill(answers, rows, part)
            found = slice(None) if part.all_optimal else np.isfinite(part.solutions).all(axis=1)
            new = self._extended(part.solutions, own)[found]
            with self._lock:
                self._state.seen.add(new, tags[rows[found]])
        if incumbent is not None:
            incumbent, w = self._extended(incumbent, data), self._extended(answers.solutions, data)
            if unmoved is None:
                keep_incumbents(self._padded(costs), incumbent, w, pooled)
            else:
                self._change(self._padded(unmoved), self._padded(costs), tags, incumbent, w)
            answers.solutions = self._trimmed(w)
        answers.solutions = answers.solutions.astype(dtype, copy=False)
        return answers

    # The pool keeps a fixed term as one more variable, whose cost is 1.

    def _extended(self, w: Floats, data: Data) -> Floats:
        return np.column_stack([w, self._fixed_part(w, data)]) if self._has_fixed else w

    def _padded(self, costs: Array, last: float = 1.0) -> Array:
        return np.column_stack([costs, np.full(len(costs), last)]) if self._has_fixed else costs

    def _trimmed(self, x: Floats) -> Floats:
        return x[:, :-1].copy() if self._has_fixed else x

    def _explore(self, costs: Floats, data: Data, request: Request) -> Answers:
        """A training solve, whose solutions the caller will bring to `_compare`."""
        request = request._replace(purpose="training")
        if self.share:
            return self._serve(costs, dict(data), request)
        with self._lock:
            self._state.exact += len(costs)
        return self.problem._serve(costs, dict(data), request)

    def _compare(
        self, kind: str, setting: float, rows: tuple[Floats, ...], forbidden: Array, data: Data
    ) -> tuple[Floats, Floats]:
        tags = tags_of(data, len(rows[0]))
        if self._has_fixed:
            rows = (*map(self._padded, rows[:2]), *[self._extended(w, data) for w in rows[2:]])
            forbidden = None if forbidden is None else self._padded(forbidden, 0.0)
        with self._lock:
            values, gradient = self._state.seen.compare(kind, setting, (*rows, tags), forbidden)
        return values, self._trimmed(gradient)

    def _answer_some(self, costs: Floats, tags: Integers, answers: Answers) -> Integers:
        """Answer as many rows as bring the pool's count to its share, and say which."""
        with self._lock:
            state, rows = self._state, _NO_ROWS
            # Random rounding, or else batches of one would fall in step with the share.
            due = int(self.share * (state.pooled + state.exact + len(costs)) + state.rng.random())
            if due > state.pooled:
                places = state.seen.best(costs, tags)
                (rows,) = (places >= 0).nonzero()
                state.rng.shuffle(rows)
                rows = rows[: due - state.pooled]
                places = places[rows]
                answers.solutions[rows] = self._trimmed(state.seen.solutions[places])
                answers.status.fill(Status.OPTIMAL.value)
                state.seen.touch(places)
            state.pooled += len(rows)
            state.exact += len(costs) - len(rows)
        return rows

    def _change(
        self, costs: Floats, moved: Floats, tags: Integers, before: Floats, after: Floats
    ) -> None:
        """Make `after` the best for `moved` less the best for `costs`, both out of the same set.

        `after - before` would not do. An exact answer beats a pooled one even if the costs have not
        moved, and that gradient would always favour what is in the pool.
        """
        with self._lock:
            seen = self._state.seen
            new, old = (moved, seen.best(moved, tags)), (costs, seen.best(costs, tags))
            to_change(new, old, before, after, seen.solutions)

    def _saved(self) -> dict[str, Array]:
        with self._lock:
            state, seen, count = self._state, self._state.seen, len(self._state.seen)
            bits: Any = state.rng.bit_generator.state
            words = (*bits["state"].values(), bits["has_uint32"], bits["uinteger"])
            return {
                **{x: getattr(seen, x)[:count].copy() for x in ("solutions", "tags", "last_used")},
                "counts": np.array([seen.clock, state.pooled, state.exact], np.int64),
                "rng": np.array([list(x.to_bytes(16)) for x in words], np.uint8),  # of PCG64
            }

    def _restore(
        self, solutions: Floats, tags: Integers, last_used: Integers, counts: Integers, rng: Array
    ) -> None:
        seen, generator = Seen(self._size + self._has_fixed), np.random.PCG64()
        try:
            if solutions.shape[1:] != seen.solutions.shape[1:]:
                raise InputError(f"its solutions have shape {solutions.shape[1:]}.")
            plain = solutions[tags == 0, : self._size].reshape(-1, *self.shape)
            call = prepare(self.problem, {"solutions": plain}, "raise", {})
            call.solve.checked(call.operands[0], np.float16())  # as if rounded to half precision
        except InputError as error:
            raise InputError(f"The saved pool is not one of {self.problem!r}: {error}") from error
        seen.add(solutions, tags)
        seen.last_used[: len(seen)], (seen.clock, pooled, exact) = last_used, counts.tolist()
        state, inc, has_uint32, uinteger = (int.from_bytes(x.tobytes()) for x in rng)
        rest: Any = {"has_uint32": has_uint32, "uinteger": uinteger}
        generator.state = generator.state | {"state": {"state": state, "inc": inc}} | rest
        with self._lock:
            self.__setstate__(_State(seen, np.random.Generator(generator), pooled, exact))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return type(self), (self.problem, self.share), copy.deepcopy(self._state)

    def __setstate__(self, state: _State) -> None:
        self.__dict__["_state"] = state


def with_pool(problem: Problem) -> Problem:
    """In a pool with no share, unless it has one. A batch gets one for each instance."""
    if problem._is_batch:
        return problem._each_in(with_pool)
    return problem if isinstance(problem, SolutionPool) else SolutionPool(problem, 0)


def without_pool(problem: Problem) -> Problem:
    if problem._is_batch:
        return problem._each_in(without_pool)
    return problem.problem if isinstance(problem, SolutionPool) else problem


def _wide(x: Array) -> Floats:
    """A compiled function is made anew for each dtype and layout, and for a read-only array."""
    return np.array(x, np.float64, order="C", copy=None if x.flags.writeable else True)

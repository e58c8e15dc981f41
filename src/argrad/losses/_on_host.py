"""Losses whose arrays have sizes that only the host knows, so that they are written in NumPy."""

from ast import literal_eval
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from argrad._arrays import Array, Output, fused
from argrad.layers._method import rebuild
from argrad.losses._base import Loss
from argrad.problems._failures import settle_failures
from argrad.problems._minimizer import Agent, Minimizer, Request, parse_request
from argrad.problems._wrapper import fill
from argrad.solvers.answers import Answers, Floats

COSTS, _SOLUTIONS = "the costs", "the solutions"
_parse_recipe = lru_cache(maxsize=64)(literal_eval)


@dataclass(frozen=True)
class HostLoss(Loss):
    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        q, labelled = solve.lift(p), solve._also(_SOLUTIONS, w)
        if self._needs == "costs":
            q, labelled = fused.forbid(q, c), labelled._also(COSTS, c)
        outputs = (Output(), Output(self.problem.shape))
        values, gradient = labelled.ask(repr(self._recipe()), q, outputs, _Scorer.of(self.problem))
        return values, solve.through_lift(gradient, p)

    def _first_solve(self, p: Floats, data: dict[str, Any], asked: Request) -> Answers:
        """Of the predictions as they are, which finds the rows that fail."""
        return self.problem._serve(p, dict(data), asked._replace(job="solve"))

    def _on_host(self, batch: "Batch") -> tuple[Floats, Floats]:
        """The value and gradient of each row."""
        raise NotImplementedError


@dataclass
class Batch:
    """Flat rows in float64, all with a solution. p and c are finite, and 0 where `forbidden`."""

    p: Floats
    c: Floats | None
    w: Floats
    forbidden: Any  # None if nothing is
    data: dict[str, Any]
    asked: Request
    answers: Answers  # for p. A loss records here any failure of a later solve.


class _Scorer(Agent):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        problem, asked, x = self.problem, parse_request(request), arrays[0]
        loss = rebuild(problem, *_parse_recipe(asked.job))
        shape, p, data = problem._flatten(asked, arrays)
        if not x.size:
            return np.zeros(shape, x.dtype), np.zeros_like(x)
        p, w, c = (_flat(y) for y in (p, data.pop(_SOLUTIONS), data.pop(COSTS, None)))
        batch = Batch(p, c, w, None, data, asked, loss._first_solve(p, data, asked))
        if batch.answers.all_optimal and np.isfinite(p.sum() + w.sum()):
            values, gradient = loss._on_host(batch)
            if not batch.answers.all_optimal:
                settle_failures(problem, asked, shape, p, data, batch.answers)
        else:
            settle_failures(problem, asked, shape, p, data, batch.answers)
            values, gradient = self._on_some(loss, batch)
            settle_failures(problem, asked, shape, p, data, batch.answers)
        if not batch.answers.all_optimal:
            values[np.isnan(batch.answers.solutions[:, 0])] = np.nan
        with np.errstate(over="ignore"):
            return values.astype(x.dtype).reshape(shape), gradient.astype(x.dtype).reshape(x.shape)

    def _on_some(self, loss: HostLoss, batch: Batch) -> tuple[Floats, Floats]:
        """A row that failed is NaN. One whose solution uses a forbidden variable is infinite."""
        forbidden = batch.p == np.inf
        failed = np.isnan(batch.answers.solutions[:, 0] + batch.w.sum(1))
        values, gradient = np.where(failed, np.nan, np.inf), np.zeros_like(batch.p)
        rows = np.flatnonzero(~failed & ~(forbidden & (batch.w != 0)).any(1))
        if len(rows):
            p, c = (
                y if y is None else np.where(forbidden, 0.0, y)[rows] for y in (batch.p, batch.c)
            )
            data = {name: y[rows] for name, y in batch.data.items()}
            part = Batch(p, c, batch.w[rows], forbidden[rows], data, batch.asked, Answers(p))
            part.answers.solutions[:] = batch.answers.solutions[rows]
            part.answers.status[:] = batch.answers.status[rows]
            values[rows], gradient[rows] = loss._on_host(part)
            fill(batch.answers, rows, part.answers)
        return values, gradient


def _flat(x: Any) -> Any:
    return x if x is None else np.array(x.reshape(len(x), -1), np.float64, order="C")

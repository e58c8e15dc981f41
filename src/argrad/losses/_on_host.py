"""Losses that need arrays whose sizes only the host knows, and so are written in NumPy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, Output, fused
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats
from argrad._runtime.products import array_dot
from argrad.losses._base import Loss
from argrad.problems.failures import settle_failures
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer
from argrad.problems.request import Data, Request
from argrad.problems.solvable import Solvable
from argrad.problems.wrappers.wrapper import fill


class Batch(NamedTuple):
    """Flat rows in float64, none of which has failed. p and c are 0 where `forbidden`."""

    p: Floats
    c: Floats  # p, for a loss that needs no costs
    w: Floats
    forbidden: Array  # None if nothing is
    data: Data
    request: Request
    answers: Answers  # for p. A loss records here any failure of a later solve.


@dataclass(frozen=True)
class HostLoss(Loss):
    _has_pool = False

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        q = solve.lift(p)
        q, c = (fused.forbid(q, c), c) if self._needs == "costs" else (q, q)
        score = _Score(solve.problem, solve.request(), self._on(solve.problem))
        values, gradient = solve.call(score, q, c, w)
        return values, solve.through_lift(gradient, p)

    def _first_solve(self, p: Floats, data: Data, request: Request) -> Answers:
        """Of the predictions as they are, which finds the rows that fail."""
        return self.problem._serve(p, dict(data), request)

    def _on_host(self, batch: Batch) -> tuple[Floats, Floats]:
        """The value and gradient of each row."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Score(ProblemCall):
    """The values and gradients, from the predictions, any data, the costs and the solutions."""

    loss: HostLoss

    @property
    def mixes_rows(self) -> bool:
        return self.loss._has_pool

    def on(self, problem: Solvable, request: Request) -> "_Score":
        loss = self.loss._on(problem)
        return _Score(loss.problem, request, loss)

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return Output(), Output(shape)

    def __call__(self, *arrays: Array) -> Arrays:
        problem, request, x = self.problem, self.request, arrays[0]
        shape, p, data = self.flatten(arrays)
        if not x.size:
            return np.zeros(shape, x.dtype), np.zeros_like(x)
        p, w = p.astype(np.float64, "C"), arrays[-1].reshape(p.shape).astype(np.float64, "C")
        c = p if arrays[-2] is x else arrays[-2].reshape(p.shape).astype(np.float64, "C")
        answers = self.loss._first_solve(p, data, request)
        batch = Batch(p, c, w, None, data, request, answers)
        # 0 * inf is NaN. BLAS would wake its threads, which fight a framework's for milliseconds.
        if answers.all_optimal and math.isfinite(array_dot(p.ravel(), w.ravel(), p.size)):
            values, gradient = self.loss._on_host(batch)
        else:
            settle_failures(problem, request, shape, p, data, answers)
            values, gradient = self._on_some(batch)
        if not answers.all_optimal:
            settle_failures(problem, request, shape, p, data, answers)
            values[np.isnan(answers.solutions[:, 0])] = np.nan
        with np.errstate(over="ignore"):
            return values.astype(x.dtype).reshape(shape), gradient.astype(x.dtype).reshape(x.shape)

    def _on_some(self, batch: Batch) -> tuple[Floats, Floats]:
        """A row that failed is NaN. One whose solution uses a forbidden variable is infinite."""
        forbidden, answers = batch.p == np.inf, batch.answers
        failed = np.isnan(answers.solutions[:, 0] + batch.w.sum(1))
        values, gradient = np.where(failed, np.nan, np.inf), np.zeros_like(batch.p)
        if len(rows := np.flatnonzero(~failed & ~(forbidden & (batch.w != 0)).any(1))):
            p, c = (np.where(forbidden, 0.0, y)[rows] for y in (batch.p, batch.c))
            data, part = {name: y[rows] for name, y in batch.data.items()}, Answers(p)
            part.solutions, part.status = answers.solutions[rows], answers.status[rows]
            some = Batch(p, c, batch.w[rows], forbidden[rows], data, batch.request, part)
            values[rows], gradient[rows] = self.loss._on_host(some)
            fill(answers, rows, part)
        return values, gradient

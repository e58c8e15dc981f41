"""The convex hull of a problem's solutions, as a host that `Regularized` calls."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from argrad._bridge import Array, Output
from argrad._bridge.recent import Recent, fingerprint
from argrad._runtime.answers import Answers, Floats
from argrad.layers._by_constraints import ByConstraints, WithinRisk
from argrad.layers.by_solver import BySolver
from argrad.problems import MILP, Portfolio, Problem
from argrad.problems.failures import settle_failures
from argrad.problems.minimizer import Agent, Minimizer, parse_request
from argrad.problems.wrappers.wrapper import innermost

_UPSTREAM = "the gradient"


class Nearest(Protocol):
    """For a flat batch of y, the points of the hull that minimise y'w + |w|^2 / 2."""

    answers: Answers

    @property
    def nbytes(self) -> int: ...

    def along_face(self, d: Floats) -> Floats:
        """Minus the gradient for y, from a finite one for w. It may be called once."""


class Hull(Agent):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._recent = Recent()

    def nearest(self, solve: Minimizer, c: Array, strength: float) -> Array:
        return solve.ask(repr(strength), c, (Output(self.problem.shape),), self)[0]

    def slope(self, solve: Minimizer, c: Array, strength: float, d: Array) -> Array:
        return self.nearest(solve._also(_UPSTREAM, d), c, strength)

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        problem, asked, c = self.problem, parse_request(request), arrays[0]
        batch, costs, data = problem._flatten(asked, arrays)
        if not costs.size:
            return (np.zeros_like(c),)
        strength, d = float(asked.job), data.pop(_UPSTREAM, None)
        key = (strength, asked.on_failure, *data, *fingerprint(costs, *data.values()))
        asked = asked._replace(job="solve")
        found = None if d is None else self._recent.take(key)
        if found is None:
            found = _method(problem)(problem, costs.astype(np.float64), strength, data, asked)
        result = found.answers.solutions
        if d is not None:
            d = d.reshape(costs.shape).astype(np.float64)
            d[costs == np.inf] = 0.0
            size = abs(d).max(axis=1, keepdims=True)
            unit = np.divide(d, size, np.zeros_like(d), where=(size > 0) & (size < np.inf))
            result = found.along_face(unit) * np.where(size < np.inf, size / -strength, np.nan)
        if not found.answers.all_optimal:
            settle_failures(problem, asked, batch, costs, data, found.answers)
            result[np.isnan(found.answers.solutions)] = np.nan
        if d is None:
            self._recent.keep(key, found, found.nbytes + 8 * costs.nbytes)
            return (np.array(problem._like(c, result)),)
        with np.errstate(over="ignore"):  # loss scaling expects an infinity
            return (result.astype(c.dtype).reshape(c.shape),)


def _method(problem: Problem) -> Callable[..., Nearest]:
    plain = innermost(problem)
    if isinstance(plain, Portfolio):
        return WithinRisk
    return ByConstraints if isinstance(plain, MILP) and not plain.integrality.any() else BySolver

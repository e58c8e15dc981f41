"""The convex hull of a problem's solutions, and the host call of `Regularized`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from argrad._bridge import Array, Arrays
from argrad._bridge.recent import Recent, fingerprint
from argrad._runtime.answers import Answers, Floats
from argrad.layers._by_constraints import ByConstraints, WithinRisk
from argrad.layers.by_solver import BySolver
from argrad.problems import MILP, Portfolio
from argrad.problems.failures import settle_failures
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer
from argrad.problems.solvable import Solvable

_UPSTREAM = "the gradient"


class Nearest(Protocol):
    """For a flat batch of y, the points of the hull that minimise y'w + |w|^2 / 2."""

    answers: Answers

    @property
    def nbytes(self) -> int: ...

    def along_face(self, d: Floats) -> Floats:
        """Minus the gradient for y, from a finite one for w. It may be called once."""


def nearest(solve: Minimizer, c: Array, strength: float, d: Array = None) -> Array:
    """The minimiser of c'w + strength |w|^2 / 2; or from its gradient d, that for c."""
    solve = solve if d is None else solve.adding(_UPSTREAM, d)
    return solve.call(_Project(solve.problem, solve.request(), strength), c)[0]


@dataclass(frozen=True)
class _Project(ProblemCall):
    strength: float

    def __call__(self, *arrays: Array) -> Arrays:
        problem, request, strength, c = self.problem, self.request, self.strength, arrays[0]
        batch, costs, data = self.flatten(arrays)
        if not costs.size:
            return (np.zeros_like(c),)
        d, own = data.pop(_UPSTREAM, None), vars(problem)
        recent = own.get("_recent") or own.setdefault("_recent", Recent())
        key = (strength, request.on_failure, *data, *fingerprint(costs, *data.values()))
        found = None if d is None else recent.take(key)
        if found is None:
            found = _method(problem)(problem, costs.astype(np.float64), strength, data, request)
        result = found.answers.solutions
        if d is not None:
            d = d.reshape(costs.shape).astype(np.float64)
            d[costs == np.inf] = 0.0
            size = abs(d).max(axis=1, keepdims=True)
            unit = np.divide(d, size, np.zeros_like(d), where=(size > 0) & (size < np.inf))
            result = found.along_face(unit) * np.where(size < np.inf, size / -strength, np.nan)
        if not found.answers.all_optimal:
            settle_failures(problem, request, batch, costs, data, found.answers)
            result[np.isnan(found.answers.solutions)] = np.nan
        if d is None:
            recent.keep(key, found, found.nbytes + 8 * costs.nbytes)
            return (np.array(self.shaped_like(c, result)),)
        with np.errstate(over="ignore"):  # loss scaling expects an infinity
            return (result.astype(c.dtype).reshape(c.shape),)


def _method(problem: Solvable) -> Callable[..., Nearest]:
    plain = problem._unwrapped
    if isinstance(plain, Portfolio):
        return WithinRisk
    return ByConstraints if isinstance(plain, MILP) and not plain.integrality.any() else BySolver

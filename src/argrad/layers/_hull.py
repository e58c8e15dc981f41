"""The convex hull of a problem's solutions, and the host call of `Regularized`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from argrad._bridge import Array, Arrays
from argrad._bridge.recent import Recent, fingerprint
from argrad._runtime.answers import Answers, Floats
from argrad.layers._by_constraints import ByConstraints, ThroughMap, WithinRisk
from argrad.layers.by_solver import BySolver
from argrad.problems import Mapped, Portfolio
from argrad.problems.data_gradient import PullData
from argrad.problems.failures import settle_failures
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer
from argrad.problems.request import Data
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
        d = data.pop(_UPSTREAM, None)
        recent, key = _recent(self, strength, costs, data)
        found = None if d is None else recent.take(key)
        if found is None:
            found = _method(problem)(problem, costs.astype(np.float64), strength, data, request)
        result = found.answers.solutions
        if d is not None:
            d = d.reshape(costs.shape).astype(np.float64)
            d[costs == np.inf] = 0.0
            unit, size = _unit(d)
            result = found.along_face(unit) * (size / -strength)
        if not found.answers.all_optimal:
            settle_failures(problem, request, batch, costs, data, found.answers)
            result[np.isnan(found.answers.solutions)] = np.nan
        if d is None:
            recent.keep(key, found, found.nbytes + 8 * costs.nbytes)
            return (np.array(self.shaped_like(c, result)),)
        with np.errstate(over="ignore"):  # loss scaling expects an infinity
            return (result.astype(c.dtype).reshape(c.shape),)


@dataclass(frozen=True)
class PullNearest(PullData):
    strength: float

    def _gradients(self, costs: Floats, data: Data, w: Floats, d: Floats) -> Data:
        recent, key = _recent(self, self.strength, costs, data)
        found = recent.take(key) or _method(self.problem)(
            self.problem, costs.astype(np.float64), self.strength, data, self.request
        )
        unit, size = _unit(np.where(costs == np.inf, 0.0, d))
        gradients = cast(ByConstraints, found).data_gradients(unit)
        recent.keep(key, found, found.nbytes + 8 * costs.nbytes)  # the costs' gradient comes next
        return {name: (x.T * size[:, 0]).T for name, x in gradients.items()}


def _recent(
    call: ProblemCall, strength: float, costs: Floats, data: Data
) -> tuple[Recent, Hashable]:
    own = vars(call.problem)
    key = (strength, call.request.on_failure, *data, *fingerprint(costs, *data.values()))
    return own.get("_recent") or own.setdefault("_recent", Recent()), key


def _unit(d: Floats) -> tuple[Floats, Floats]:
    """Each row over its largest entry, and that entry. One that is not finite has 0 and NaN."""
    size = abs(d).max(axis=1, keepdims=True)
    unit = np.divide(d, size, np.zeros_like(d), where=(size > 0) & (size < np.inf))
    return unit, np.where(size < np.inf, size, np.nan)


def _method(problem: Solvable) -> Callable[..., Nearest]:
    plain = problem._unwrapped
    if isinstance(plain, Portfolio):
        return WithinRisk
    if not plain._is_convex:
        return BySolver
    return ThroughMap if isinstance(plain, Mapped) else ByConstraints

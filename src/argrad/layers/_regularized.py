"""The quadratically regularised linear program."""

from dataclasses import dataclass

from argrad._bridge import Array
from argrad.layers._base import Layer
from argrad.layers._hull import PullNearest, nearest
from argrad.problems import Portfolio
from argrad.problems.data_gradient import with_data_gradient
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class Regularized(Layer):
    """A decision that is continuous in the costs, with its true gradient (Wilder et al., 2019).

    w = argmin of c'w + strength |w|^2 / 2, over the convex hull of the problem's solutions.
    gradient = -P d / strength, where P projects onto the face of the hull that holds w.

    w is a convex combination of solutions, and so in general not one itself: at test time, call
    `problem.decide`. For a `MILP` without integers or a `Portfolio`, the per-instance data gets its
    exact gradient too. A fixed term counts in a model that has no integers, and else is an error.

    Args:
        problem: Any `Problem` whose solutions span a polytope, or a `Portfolio`.
        strength: The weight of the quadratic term, in the units of the costs.

    Example:
        >>> ag.layers.Regularized(ag.problems.TopK(3, k=1))([1.0, 0.5, -1]).round(3)
        array([0.75, 0.25, 0.  ])
    """

    strength: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("strength")
        if not self.problem._unwrapped._is_convex:
            self._refuse_fixed("it has no value between solutions", "Use Perturbed.")

    @property
    def _learns(self) -> tuple[str, ...]:
        plain = self.problem._unwrapped
        return ("risk",) if isinstance(plain, Portfolio) else plain._differentiable

    def _with_data_gradient(self, solve: Minimizer, pred: Array, w: Array) -> Array:
        if not (solve.data and self._learns):
            return w
        pull = PullNearest(solve.problem, solve.request(), self.strength)
        return with_data_gradient(pull, solve.signed(pred), w, solve.data)

    def _decide(self, solve: Minimizer, c: Array) -> Array:
        return nearest(solve, c, self.strength)

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        return nearest(solve, c, self.strength, d)

"""The quadratically regularised linear program."""

from dataclasses import dataclass

from argrad._bridge import Array
from argrad.errors import check_positive
from argrad.layers._base import Layer
from argrad.layers._hull import nearest
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class Regularized(Layer):
    """A decision that is continuous in the costs, with its true gradient (Wilder et al., 2019).

    w = argmin of c'w + strength |w|^2 / 2, over the convex hull of the problem's solutions.
    gradient = -P d / strength, where P projects onto the face of the hull that holds w.

    w is a mix of solutions, and so in general not one itself: at test time, call `problem.decide`.
    """

    strength: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(strength=check_positive("strength", self.strength))
        self._refuse_fixed("it has no value at a mix of solutions", "Use Perturbed.")

    def _decide(self, solve: Minimizer, c: Array) -> Array:
        return nearest(solve, c, self.strength)

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        return nearest(solve, c, self.strength, d)

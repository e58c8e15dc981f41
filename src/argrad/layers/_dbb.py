"""Differentiation of black-box solvers."""

from dataclasses import dataclass
from typing import Literal

from argrad._bridge import Array
from argrad.layers._base import Layer
from argrad.layers.automatic import automatic_step, spread, with_margin
from argrad.problems.minimizer import Minimizer


@dataclass(frozen=True)
class DBB(Layer):
    """The gradient of an interpolation of the solver (Vlastelica et al., 2020).

        gradient = a / lambd,    a = w(c + lambd d) - w(c)

    where d is the gradient for the decision w(c). That rule alone shrinks the predictions until
    they collapse, so "auto" adds a margin, for one more solve. With s the spread within a row:

        lambd = 8 s(c) / s(d),    b = w(c + 3.5 s(c) sin(1000 c / s(c))) - w(c)
        gradient = (a - b 6 c'a / (6 c'a + c'b)) / lambd

    Args:
        problem: What to solve. Predictions and decisions have shape (..., *problem.shape).
        lambd: A number gives the published rule. With "auto", the gradient's direction depends
            neither on the batch size nor on the units of the costs or of the loss.

    Example:
        >>> w, pullback = ag.layers.DBB(ag.problems.TopK(3, 1), lambd=2).vjp([3.0, 2.0, 1.0])
        >>> pullback([1.0, 0.0, 0.0])[:2]
        array([ 0.5, -0.5])
    """

    lambd: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_unless_auto("lambd")

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        if not isinstance(self.lambd, str):
            return solve.change(c, w, c + self.lambd * d) / self.lambd
        scale = spread(solve, c)
        move, weight = automatic_step(solve, scale, d)
        return with_margin(solve, c, scale, w, solve.change(c, w, c + move)) * weight

"""Differentiation of black-box solvers."""

from dataclasses import dataclass
from typing import Literal

from argrad._bridge import Array
from argrad.errors import check_positive
from argrad.layers._base import Layer
from argrad.problems.minimizer import Minimizer

# A shorter step stalls from a random start; a longer one loses the gain over least squares.
_REACH = 0.5


@dataclass(frozen=True)
class DBB(Layer):
    """The gradient of an interpolation of the solver (Vlastelica et al., 2020).

    gradient = (w(c + lambd d) - w(c)) / lambd, where d is the gradient for the decision w(c).

    With "auto", each row takes lambd = |c| / (2 |d|), in 1-norms over finite entries. The direction
    then depends neither on the batch size nor on the scale of the costs or the loss.
    """

    lambd: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lambd != "auto":
            object.__setattr__(self, "lambd", check_positive('lambd, unless "auto",', self.lambd))

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        if self.lambd != "auto":
            return solve.change(c, w, c + self.lambd * d) / self.lambd
        reach, size = _REACH * solve.size(c), solve.size(d)  # their ratio may overflow
        return solve.change(c, w, c + d / size * reach) * (size / reach)

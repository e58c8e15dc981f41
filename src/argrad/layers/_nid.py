"""The negative identity."""

from dataclasses import dataclass
from typing import Any, Literal

from argrad._bridge import Array, backend_of, namespace
from argrad.errors import InputError, check_choice
from argrad.layers._base import Layer
from argrad.problems.minimizer import Minimizer

_CHANGES_ARGMIN = (
    'The projections "mean" and "std" keep the argmin only if all solutions have the same sum, '
    'which does not hold for {row}. Use projection="norm" or None.'
)


@dataclass(frozen=True)
class NID(Layer):
    """Treats the solver as the negative identity (Sahoo et al., 2023), so it solves only once.

        gradient = -P'(c) d

    where d is the gradient for the decision, and P is a projection that keeps the decision.

    Args:
        problem: What to solve. Predictions and decisions have shape (..., *problem.shape).
        projection: None, "norm" (c / |c|), "mean" (c - mean(c)) or "std" (both). "auto" is "norm",
            or None for a problem with a fixed term. With None, true costs as d push all
            predictions one way without end.
        margin: Moves each cost up or down by margin / 2, at random. That is for training: at test
            time, call `problem.decide`.

    Example:
        >>> w, pullback = ag.layers.NID(ag.problems.TopK(2, 1)).vjp([2.0, 0.0])
        >>> pullback([1.0, 1.0])
        array([0. , 0.5])
    """

    projection: Literal["auto", "norm", "mean", "std"] | None = "auto"
    margin: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("projection", self.projection, ("auto", None, "norm", "mean", "std"))
        if self.projection == "auto":
            self._set(projection=None if self.problem._has_fixed else "norm")
        self._check("margin", or_zero=True)
        if self.projection:
            self._refuse_fixed("with one a projection changes the argmin", "Use projection=None.")
        if self.projection in ("mean", "std") and self.problem._has_constant_sum is False:
            raise InputError(_CHANGES_ARGMIN.format(row=f"this {type(self.problem).__name__}"))

    def _before(self, solve: Minimizer, pred: Array, rng: Any) -> Array:
        backend = backend_of(pred)
        if self.projection in ("mean", "std") and (
            solve.data or not self.problem._has_constant_sum
        ):
            ones = backend.xp.ones_like(pred)
            least, most = solve.total(solve(ones)), solve.total(solve(-ones))
            pred = solve.refuse(pred, most - least > 1e-6 * (1 + abs(most)), _CHANGES_ARGMIN)
        if not isinstance(self.margin, float) or self.margin:
            up = backend.cast(backend.uniform(pred, rng) < 0.5, pred.dtype)
            pred = pred + (up - 0.5) * self.margin
        return pred

    def pullback(self, solve: Minimizer, c: Array, w: Array, d: Array) -> Array:
        xp = namespace(c)
        allowed = c < xp.inf  # forbidden variables take no part
        d = xp.where(allowed, d, 0.0)
        if self.projection is None:
            return -d
        c = xp.where(allowed, c, 0.0)
        if self.projection != "norm":
            mask = xp.astype(allowed, c.dtype)
            c = c - mask * (solve.total(c, keepdims=True) / solve.size(mask))
            d = d - mask * (solve.total(d, keepdims=True) / solve.size(mask))
        if self.projection != "mean":
            size = solve.size(c)
            u = c / size  # c * c may overflow
            square = solve.size(u * u)
            d = (d - u * (solve.total(u * d, keepdims=True) / square)) / (size * xp.sqrt(square))
        return -d

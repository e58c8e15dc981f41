"""Fenchel-Young losses."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from argrad._bridge import Array
from argrad._bridge.fields import with_fields
from argrad.errors import InputError
from argrad.layers import Perturbed, Regularized
from argrad.losses._base import Loss
from argrad.problems import Problem
from argrad.problems.minimizer import Minimizer
from argrad.problems.solvable import Solvable


@dataclass(frozen=True)
class FenchelYoung(Loss):
    """By how much the solution w misses the optimum of a layer's objective (Blondel et al., 2020).

    Perturbed:    loss = p'w - E min_v q'v, for the layer's noisy costs q
    Regularized:  loss = f(w) - min_v f(v), with f(v) = p'v + strength |v|^2 / 2

    The gradient is w less the layer's decision. It needs `solutions`, and no costs.

    Args:
        layer: A `Perturbed` or a `Regularized`. Predictions and solutions have shape (...,
            *layer.problem.shape).
        reduction: "mean", "sum" or "none", over all batch dimensions.

    Example:
        >>> loss = ag.losses.FenchelYoung(ag.layers.Regularized(ag.problems.TopK(3, 1), strength=2))
        >>> round(float(loss([3.0, 2.0, 1.0], solutions=[1, 0, 0])), 3)
        0.125
    """

    problem: Problem = field(init=False, repr=False)
    layer: Perturbed | Regularized

    _needs = "solutions"

    def __post_init__(self) -> None:
        if not isinstance(self.layer, (Perturbed, Regularized)):
            raise InputError(
                f"FenchelYoung takes a layer, such as Perturbed(problem) or Regularized(problem), "
                f"not {type(self.layer).__name__}."
            )
        self._set(problem=self.layer.problem)
        super().__post_init__()

    def _settings(self) -> dict[str, Array]:
        return self.layer._settings()

    def _with(self, **settings: Array) -> Self:
        return with_fields(self, layer=self.layer._with(**settings))

    def _now(self, x: Array) -> tuple[Self, Array]:
        layer, x = self.layer._now(x)
        return self if layer is self.layer else with_fields(self, layer=layer), x

    def _on(self, problem: Solvable) -> Self:
        return replace(self, layer=self.layer._on(problem))

    def _noise(self, operands: tuple[Array, ...], rng: Any) -> tuple[Array, ...]:
        return self.layer._noise(operands[0], rng)

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        layer, lifted = self.layer, solve.lift(p)
        if isinstance(layer, Regularized):
            v = layer._decide(solve, lifted)
            values = solve.with_fixed(solve.dot(lifted + layer.strength / 2 * (w + v), w - v), w, v)
        else:
            q, each = layer._noisy(solve, lifted, *noise), solve.for_samples()
            v = each.training(q)
            values = solve.objective(lifted, w) - solve.mean_values(each.objective(q, v))
            v = solve.mean(v if layer.noise == "additive" else v * layer._factor(*noise))
        return values, solve.through_lift(w - v, p)

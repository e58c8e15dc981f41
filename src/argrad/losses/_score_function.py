"""Score function gradient estimation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argrad._bridge import (
    Array,
    Arrays,
    HostObject,
    Output,
    Rng,
    backend_of,
    constant,
    fused,
    namespace,
    unify,
)
from argrad._bridge.shapes import Shape
from argrad.errors import NAN_REMEDY, InputError, check_count, check_positive, index_at, row_name
from argrad.layers.sampling import like_samples, score_gradient
from argrad.losses._base import Loss
from argrad.problems import CVRP, Knapsack, Portfolio
from argrad.problems.call import Call, prepare
from argrad.problems.columns import by_name
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.problems.request import Data

_COSTS = "the costs"


@dataclass(frozen=True)
class ScoreFunction(Loss):
    """The expected cost of deciding on a noisy prediction (Silvestri et al., 2023).

    loss = E f(w(p + sigma z)),    gradient = E (f - baseline) z / sigma,    z standard normal

    The baseline is the mean f of the other samples. By default f is the regret.

    Args:
        problem: Any `Problem`.
        sigma: The standard deviation of the noise.
        samples: The solves for each instance.
        cost: f as `cost(decisions, costs, **data)`. It gets NumPy arrays of (rows, ...), with the
            true costs and data, and returns (rows,), to minimise.
        predicts: "costs", or the name of an array of the problem's data. Then p stands for that,
            the costs are known, and `cost` prices each decision after any repair that it needs.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> loss = ag.losses.ScoreFunction(ag.problems.TopK(2, 1), sigma=0.1)
        >>> float(loss([0.0, 5], [3.0, 1], rng=np.random.default_rng(0)))
        2.0
    """

    sigma: float = 1.0
    samples: int = 10
    cost: Callable[..., Array] | None = None
    predicts: str = "costs"
    _held_cost: "_Function | None" = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(sigma=check_positive("sigma", self.sigma))
        self._set(samples=check_count("samples", self.samples))
        if self.cost is not None or self.predicts != "costs":
            if not callable(self.cost):
                raise InputError(
                    f"cost must be a function of (decisions, costs, **data), not {self.cost!r}. "
                    "With predicted data, it prices each decision after repairing it."
                )
            self._set(_held_cost=_Function(self.cost))

    @property
    def _wants_optimum(self) -> bool:
        return self.cost is None

    def _prepare(self, operands: Data, on_failure: str, data: Data) -> Call:
        name = self.predicts
        if name == "costs":
            return super()._prepare(operands, on_failure, data)
        if name not in data:
            raise InputError(f"Pass the true {name} too: loss(pred, costs, {name}=...).")
        operands = operands | by_name(self.problem, dict(list(operands.items())[1:]), {})[0]
        backend, (pred, *given), _ = unify(tuple(operands.values()), tuple(data.values()))
        named = {key: constant(key, x) for key, x in zip(list(operands)[1:], given, strict=True)}
        _, _, labels, solve, _ = prepare(self.problem, named, on_failure, data)
        shape = tuple(solve.data[list(data).index(name)].shape)
        if tuple(pred.shape) != shape:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but {name} for this batch has shape {shape}. "
                "They must be equal: nothing is broadcast."
            )
        wide = backend.widen(pred)
        common = (wide if wide.dtype.itemsize == 8 else labels[0]).dtype
        arrays = tuple([backend.cast(x, common) for x in (wide, *labels)])
        return Call(backend, backend.float_dtype(pred), arrays, solve)

    def _noise(self, operands: Arrays, rng: Rng) -> Arrays:
        pred, costs = operands[:2]
        like = like_samples(pred, self.samples, pred.ndim - costs.ndim + len(self.problem.shape))
        return (backend_of(like).normal(like, rng),)

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        (z,), xp, each, axis = noise, namespace(p), solve.for_samples(), len(self.problem.shape)
        rank, costs = p.ndim - c.ndim + axis, like_samples(c, self.samples, axis)
        if self.predicts == "costs":
            mean = fused.forbid(solve.lift(p), c)
            v = each.training(solve.lift(with_axis(mean, rank) + self.sigma * z))
        else:
            mean = self._lift_data(solve.signed(p))
            sampled = self._lift_data(with_axis(mean, rank) + solve.signed(self.sigma * z))
            v = each.replacing(self.predicts, sampled)(costs)
        if self._held_cost is None:
            scores = solve.dot(with_axis(c, axis), v - with_axis(w, axis))
            if self.problem._has_fixed:
                scores = scores + (each.fixed(v) - solve.fixed(w)[..., None])
        else:
            priced = each.adding(_COSTS, solve.signed(costs))
            (scores,) = priced.call(_Price(self.problem, priced.request(), self._held_cost), v)
        gradient = xp.where(abs(mean) < xp.inf, score_gradient(scores, z, rank, True), 0.0)
        if self.predicts == "costs":
            gradient = solve.through_lift(gradient, p)
        else:  # as for costs, what was lifted may climb back but not sink
            sinks = (mean > solve.signed(p)) & (solve.signed(gradient) > 0)
            gradient = xp.where(sinks, 0.0, gradient)
        return scores.mean(-1), gradient / self.sigma

    def _lift_data(self, x: Array) -> Array:
        """To 0, for the problems that refuse negative data."""
        if isinstance(self.problem._unwrapped, (Knapsack, CVRP, Portfolio)):
            return namespace(x).where(x < 0, 0.0, x)
        return x


class _Function(HostObject):
    """A user's function, under a key that a graph can name."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function,)  # a copy needs a key of its own


@dataclass(frozen=True)
class _Price(ProblemCall):
    """The user's `cost` of each sample's decision."""

    cost: _Function

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output(),)

    def __call__(self, *arrays: Array) -> Arrays:
        batch, flat, data = self.flatten(arrays)
        if not flat.size:
            return (np.zeros(batch, flat.dtype),)
        data = {name: np.array(x) for name, x in data.items()}  # the function may write to them
        costs = data.pop(_COSTS)
        prices = np.asarray(self.cost.function(np.array(flat).reshape(costs.shape), costs, **data))
        if prices.shape != (len(flat),) or prices.dtype.kind not in "fiub":
            raise InputError(
                f"cost must return a number for each of its {len(flat)} rows, not an array of "
                f"shape {prices.shape} and type {prices.dtype}."
            )
        if (faults := ~np.isfinite(prices) & ~np.isnan(flat[:, 0])).any():
            if self.request.on_failure != "nan":
                index = index_at(faults.argmax(), batch)[:-1]
                raise InputError(
                    f"cost gave {prices[faults][0]} for a decision of {row_name(index)}: it must "
                    f"be finite. {NAN_REMEDY}",
                    index,
                )
            prices = np.where(faults, np.nan, prices)
        return (prices.astype(flat.dtype).reshape(batch),)

"""Score function gradient estimation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, cast

from argrad._bridge import Array, Arrays, Rng, backend_of, constant, fused, namespace, unify
from argrad._bridge.shapes import Shape
from argrad.errors import InputError, check_choice, check_count
from argrad.layers.sampling import less_baseline, like_samples
from argrad.layers.settings import is_array
from argrad.losses._base import Loss
from argrad.losses._predicted import (
    Part,
    Scale,
    check_fits,
    checked_scale,
    joined,
    one_each,
    parts_of,
    split,
)
from argrad.losses._score_calls import COSTS, KNOWN, Held, OnData, OnScenarios, Price
from argrad.problems import TwoStage
from argrad.problems.call import Call, prepare
from argrad.problems.columns import arranged, by_name, is_table
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.problems.request import Data
from argrad.problems.two_stage.calls import prepared

_ALL_COSTS = (Part("costs"),)


@dataclass(frozen=True)
class ScoreFunction(Loss):
    """The expected cost of deciding on a noisy prediction (Silvestri et al., 2023).

    loss = E f(w(p + sigma z)),    gradient = E (f - baseline) z / sigma,    z standard normal

    The baseline is the mean f of the other samples. By default f is the regret.

    Args:
        problem: Any `Problem`, or a `TwoStage`. For that, call `loss(scenarios, outcome)`, with
            shapes (..., S, k) and (..., k). A point forecast may leave out S.
        sigma: The standard deviation of the noise: a number, or one for each predicted entry.
            "auto" is 1 for the costs alone, and else follows the error of each row.
        samples: The solves for each instance.
        cost: f as `cost(decisions, costs, **data)`. It gets NumPy arrays of (rows, ...), with the
            true costs and data, and returns (rows,), to minimise.
        predicts: "costs", the name of an array of the problem's data, or a tuple of such names,
            for which `pred` and `sigma` are tuples. A mapping from the names picks some entries,
            by mask, index, name or pattern; the rest are known. With predicted data, `cost` prices
            each decision after any repair that it needs.
        reduction: "mean", "sum" or "none", over the batch.

    Example:
        >>> loss = ag.losses.ScoreFunction(ag.problems.TopK(2, 1), sigma=0.1)
        >>> float(loss([0.0, 5], [3.0, 1], rng=np.random.default_rng(0)))
        2.0
    """

    sigma: Any = "auto"
    samples: int = 10
    cost: Callable[..., Array] | None = None
    predicts: str | tuple[str, ...] | Mapping[str, Any] = field(default="costs", compare=False)
    _parts: tuple[Part, ...] = field(default=(), init=False, repr=False)
    _held_cost: Held | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self._is_staged:
            check_choice("reduction", self.reduction, ("mean", "sum", "none"))
            if self.cost is not None or self.predicts != "costs":
                raise InputError(
                    "A TwoStage says itself what is predicted, and what a decision costs. Leave "
                    "cost and predicts out."
                )
        else:
            super().__post_init__()
        parts = (Part("scenarios"),) if self._is_staged else parts_of(self.problem, self.predicts)
        self._set(_parts=parts, samples=check_count("samples", self.samples))
        if self.problem._is_batch and parts != _ALL_COSTS:
            raise InputError("A Batch takes predictions of all its costs only. Leave predicts out.")
        if not (isinstance(self.sigma, str) and self.sigma == "auto"):
            if isinstance(self.sigma, Real | str):
                self._set(sigma=checked_scale(self.sigma))
            elif not is_array(self.sigma):
                scales = tuple([checked_scale(x) for x in one_each(parts, "sigma", self.sigma)])
                self._set(sigma=scales if parts[1:] else scales[0])
            if not isinstance(self.sigma, tuple):
                self._check("sigma")
        if self.cost is not None or not (self._is_staged or {x.name for x in parts} == {"costs"}):
            if not callable(self.cost):
                raise InputError(
                    f"cost must be a function of (decisions, costs, **data), not {self.cost!r}. "
                    "With predicted data, it prices each decision after repairing it. Or state "
                    "the repair as a TwoStage."
                )
            self._set(_held_cost=Held(self.cost))

    @property
    def _is_staged(self) -> bool:
        return isinstance(cast(object, self.problem), TwoStage)

    @property
    def _scales(self) -> tuple[Scale, ...]:
        """One for each part, or none for "auto"."""
        if isinstance(self.sigma, tuple) and self._parts[1:]:
            return self.sigma
        return () if isinstance(self.sigma, str) else (self.sigma,) * len(self._parts)

    @property
    def _wants_optimum(self) -> bool:
        return self.cost is None and self._parts == _ALL_COSTS

    def _prepare(self, operands: Data, on_failure: str, data: Data) -> Call:
        if self._parts == _ALL_COSTS:
            check_fits((*self._scales, 1.0)[0], self.problem.shape)
            (pred,) = one_each(self._parts, "pred", operands["pred"])
            return super()._prepare(operands | {"pred": pred}, on_failure, data)
        if "mask" in operands:
            raise InputError("mask= is for predictions of all the costs. Pass complete rows.")
        labels = {name: constant(name, x) for name, x in operands.items() if name != "pred"}
        pred = one_each(self._parts, "pred", operands["pred"])
        start = self._on_scenarios if self._is_staged else self._on_data
        pred, shapes, given, solve = start(pred, labels, on_failure, data)
        for scale, shape in zip(self._scales, shapes, strict=False):
            check_fits(scale, shape)
        flat = joined(pred, shapes, tuple(given[0].shape[: -len(solve.problem.shape)]), given[0])
        wide = (backend := backend_of(flat)).widen(flat)
        common = (wide if wide.dtype.itemsize == 8 else given[0]).dtype
        arrays = tuple([backend.cast(x, common) for x in (wide, *given)])
        return Call(backend, backend.float_dtype(flat), arrays, solve)

    def _on_data(
        self, pred: Arrays, labels: Data, on_failure: str, data: Data
    ) -> tuple[Arrays, list[Shape], Arrays, Minimizer]:
        """The predictions, and the shape of each for one instance; the labels; the solver."""
        labels = by_name(self.problem, labels, {})[0]
        given = unify((*pred, *labels.values()))[1][len(pred) :]
        call = prepare(self.problem, dict(zip(labels, given, strict=True)), on_failure, data)
        pairs = zip(call.solve.data_ranks, call.solve.data, strict=True)
        wholes = {name: tuple(x.shape[x.ndim - rank :]) for (name, rank), x in pairs}
        wholes["costs"] = self.problem.shape
        for name in [part.name for part in self._parts if part.key not in wholes]:
            raise InputError(f"Pass the true {name} too: loss(pred, costs, {name}=...).")
        shapes = [part.shape(wholes[part.key]) for part in self._parts]
        return pred, shapes, call.operands, call.solve

    def _on_scenarios(
        self, pred: Arrays, labels: Data, on_failure: str, data: Data
    ) -> tuple[Arrays, list[Shape], Arrays, Minimizer]:
        check_choice("on_failure", on_failure, ("raise", "nan", "incumbent"))
        if "solutions" in labels:
            raise InputError("A TwoStage takes no solutions: call loss(scenarios, outcome).")
        plan = cast(TwoStage, self.problem).sized(labels["costs"])
        known = {name.removeprefix(KNOWN): x for name, x in data.items()}
        operands = {"outcome": labels["costs"], "probabilities": known.pop("probabilities", None)}
        if is_table(pred[0]) and plan._is_named[1]:
            pred = (arranged(plan.uncertain, {"pred": pred[0]})["pred"],)
        x, outcome = unify((*pred, labels["costs"]))[1]
        is_point = x.ndim == outcome.ndim
        scenarios = backend_of(x).stop_gradient(with_axis(x, 1) if is_point and x.ndim else x)
        anchor, arrays, ranks = prepared(plan, {"scenarios": scenarios} | operands, known)
        backend, named = backend_of(anchor), dict(zip(arrays, ranks, strict=True))
        shape = tuple(x.shape[-1 if is_point else -2 :])
        outcome = backend.xp.broadcast_to(arrays["outcome"], (*anchor.shape, *plan.shape))
        names = [name for name in arrays if name not in ("scenarios", "outcome")]
        data_ranks = tuple([(KNOWN + name, named[name]) for name in names])
        held = tuple([constant(name, arrays[name]) for name in names])
        solve = Minimizer(plan, on_failure, data_ranks, held)
        return (x,), [shape], (backend.cast(outcome, anchor.dtype),), solve

    def _gradient_for(self, pred: Any, call: Call, gradient: Array) -> Any:
        arrays = one_each(self._parts, "pred", pred)
        if self._parts == _ALL_COSTS:
            found = [call.gradient(gradient, arrays[0])]
        else:
            shapes = [tuple(x.shape[gradient.ndim - 1 :]) for x in unify(arrays)[1]]
            found = split(call.backend.cast(gradient, call.dtype), shapes)
        if isinstance(pred, Mapping):
            return {part.name: d for part, d in zip(self._parts, found, strict=True)}
        return tuple(found) if found[1:] else found[0]

    def _noise(self, operands: Arrays, rng: Rng) -> Arrays:
        rank = len(self.problem.shape) if self._parts == _ALL_COSTS else 1
        like = like_samples(operands[0], self.samples, rank)
        return (backend_of(like).normal(like, rng),)

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        if self._parts == _ALL_COSTS:
            return self._on_costs(solve, p, c, w, *noise)
        kind = OnScenarios if self._is_staged else OnData
        settings = self._parts, self._scales, self._held_cost, int(p.shape[-1])
        call = kind(solve.problem, solve.request(), *settings)
        values, gradient = solve.call(call, solve.signed(c), solve.signed(p), *noise)
        return values, solve.signed(gradient)

    def _on_costs(
        self, solve: Minimizer, p: Array, c: Array, w: Array, z: Array
    ) -> tuple[Array, Array]:
        xp, each, rank = namespace(p), solve.for_samples(), len(self.problem.shape)
        mean, sigma = fused.forbid(solve.lift(p), c), (*self._scales, 1.0)[0]
        scale: Array = sigma
        if isinstance(sigma, tuple):
            backend = backend_of(p)
            scale = xp.broadcast_to(backend.cast(backend.as_array(sigma, p), p.dtype), p.shape)
            sigma = with_axis(scale, rank)
        v = each.training(solve.lift(with_axis(mean, rank) + sigma * z))
        if self._held_cost is None:
            scores = solve.dot(with_axis(c, rank), v - with_axis(w, rank))
            if self.problem._has_fixed:
                scores = scores + (each.fixed(v) - with_axis(solve.fixed(w), solve.value_rank))
        else:
            priced = each.adding(COSTS, like_samples(solve.signed(c), self.samples, rank))
            (scores,) = priced.call(Price(solve.problem, priced.request(), self._held_cost), v)
        gradient = solve.weighted_sum(less_baseline(solve, scores, True), z)
        gradient = solve.through_lift(xp.where(abs(mean) < xp.inf, gradient, 0.0), p)
        return solve.mean_values(scores), gradient / scale

"""The host calls of `ScoreFunction`: a user's cost, and the estimate for data or scenarios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from argrad._bridge import Array, Arrays, HostObject, Output
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Floats, Status
from argrad.errors import NAN_REMEDY, ArgradError, InputError, index_at, row_name
from argrad.layers.sampling import like_samples
from argrad.losses._predicted import Part, Scale, split
from argrad.losses._score_estimate import Predictions, estimate
from argrad.problems import CVRP, Knapsack, Portfolio, TwoStage
from argrad.problems.host_calls import ProblemCall, Solve, drop_sample
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.problems.request import Data

COSTS = "the costs"
KNOWN = "known_"  # sets the costs of a two-stage model apart from the outcome


class Held(HostObject):
    """A user's function, under a key that a graph can name."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function,)  # a copy needs a key of its own


@dataclass(frozen=True)
class Price(ProblemCall):
    """The user's `cost` of each sample's decision."""

    cost: Held

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output(),)

    def __call__(self, *arrays: Array) -> Arrays:
        batch, flat, data = self.flatten(arrays)
        if not flat.size:
            return (np.zeros(batch, flat.dtype),)
        data = {name: np.array(x) for name, x in data.items()}  # the function may write to them
        costs = data.pop(COSTS)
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


@dataclass(frozen=True)
class Estimate(ProblemCall):
    """Each row's value and gradient, from its true costs, the data, flat predictions and noise."""

    parts: tuple[Part, ...]
    scales: tuple[Scale, ...]  # none for the automatic one
    cost: Held | None  # None for the regret
    size: int

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return Output(), Output((self.size,))

    def __call__(self, *arrays: Array) -> Arrays:
        (batch, flat, data), dtype = self.flatten(arrays), arrays[0].dtype
        if not flat.size:
            return np.zeros(batch, dtype), np.zeros((*batch, self.size), dtype)
        true = {name: x.reshape(batch + x.shape[1:]) for name, x in data.items()}
        true["costs"] = arrays[0].astype(np.float64)
        p, z = np.broadcast_to(arrays[-2], (*batch, self.size)).astype(np.float64), arrays[-1]
        truths, floors = self._truths(true, batch)
        shapes = [x.shape[len(batch) :] for x in truths]
        truth = np.concatenate([x.reshape(*batch, -1) for x in truths], -1, dtype=np.float64)
        if (faults := np.asarray((~np.isfinite(p) & np.isfinite(truth)).any(-1))).any():
            if self.request.on_failure != "nan":
                index = index_at(faults.argmax(), batch)
                message = f"pred has NaN or an infinity in {row_name(index)}. {NAN_REMEDY}"
                raise InputError(message, index)
            p = np.where(faults[..., None], truth, p)
        sizes = [int(np.prod(shape)) for shape in shapes]
        given = Predictions(p, truth, np.repeat(floors, sizes), sizes)
        scales = [np.broadcast_to(*pair).ravel() for pair in zip(self.scales, shapes, strict=False)]
        sigma, is_regret = np.concatenate(scales) if scales else None, self.cost is None
        w, best = self._at_truth(true) if sigma is None or is_regret else (None, np.zeros(batch))

        def score(samples: Floats) -> Floats:
            return self._scores(true, split(samples, shapes), w if sigma is None else None)

        values, gradient = estimate(given, z, sigma, score, best if sigma is None else None)
        values = np.where(faults | np.isnan(best), np.nan, values - is_regret * best)
        with np.errstate(over="ignore"):
            return values.astype(dtype), gradient.astype(dtype)

    def _truths(self, true: Data, batch: Shape) -> tuple[list[Floats], list[float]]:
        """The true value of each predicted array, and the least that a sample of it may be."""
        raise NotImplementedError

    def _at_truth(self, true: Data) -> tuple[Floats, Floats]:
        """The decision for the truth, with a dimension for one sample; and its score."""
        raise NotImplementedError

    def _scores(self, true: Data, samples: list[Floats], spare: Floats | None) -> Floats:
        """With a `spare` decision to stand in for it, a sample that has none scores NaN."""
        raise NotImplementedError


@dataclass(frozen=True)
class OnData(Estimate):
    def _truths(self, true: Data, batch: Shape) -> tuple[list[Floats], list[float]]:
        problem = self.problem._unwrapped
        of_data = 0.0 if isinstance(problem, (Knapsack, CVRP, Portfolio)) else -np.inf
        has_floor = problem.cost_floor is not None and problem.sense == "min"
        of_costs = cast(float, problem.cost_floor) if has_floor else -np.inf
        floors = [of_costs if part.name == "costs" else of_data for part in self.parts]
        return [true[part.key][part.place] for part in self.parts], floors

    def _minimizer(self, arrays: Data) -> tuple[Minimizer, Floats]:
        """For samples, and the costs that it minimises."""
        on_failure, ranks = self.request.on_failure, self.request.data_ranks
        solve = Minimizer(self.problem, on_failure, ranks, tuple(arrays[x] for x, _ in ranks), True)
        return solve, solve.signed(arrays["costs"])

    def _for_samples(self, true: Data, count: int) -> Data:
        axis = true["costs"].ndim - self.rank
        return {name: like_samples(x, count, x.ndim - axis) for name, x in true.items()}

    def _priced(self, true: Data, v: Floats) -> Floats:
        solve, c = self._minimizer(true)
        if self.cost is None:
            return np.asarray(solve.objective(c, v))
        solve = solve.adding(COSTS, true["costs"])
        return np.asarray(solve.call(Price(self.problem, solve.request(), self.cost), v)[0])

    def _at_truth(self, true: Data) -> tuple[Floats, Floats]:
        solve, c = self._minimizer(true := self._for_samples(true, 1))
        return (w := solve(c)), self._priced(true, w)[..., 0]

    def _scores(self, true: Data, samples: list[Floats], spare: Floats | None) -> Floats:
        true = self._for_samples(true, samples[0].shape[true["costs"].ndim - self.rank])

        def noisy(is_kept: Array = False) -> tuple[Minimizer, Floats]:
            arrays = dict(true)
            for part, x in zip(self.parts, samples, strict=True):
                arrays[part.key] = own = np.array(true[part.key], np.float64)
                own[part.place] = x
                own[is_kept] = true[part.key][is_kept]
            solve, c = self._minimizer(arrays)
            return solve, solve.lift(c)

        solve, c = noisy()
        if spare is None or self.request.on_failure == "nan":
            return self._priced(true, solve(c))
        v, status, _ = solve.call(Solve(self.problem, solve.request("info")), c)
        is_empty = np.isin(status, (Status.INFEASIBLE, Status.UNBOUNDED))
        if not (is_empty | np.isin(status, (Status.OPTIMAL, Status.WITHIN_GAP))).all():
            solve, c = noisy(is_empty)
            v = solve(c)  # any other failure is the caller's to see
        failed = np.isnan(solve.total(v))
        v = np.where(solve.expand(failed, v), spare, v)
        return np.where(failed, np.nan, self._priced(true, v))


@dataclass(frozen=True)
class OnScenarios(Estimate):
    """The "costs" are the outcome, and the name of all data starts with KNOWN."""

    def _truths(self, true: Data, batch: Shape) -> tuple[list[Floats], list[float]]:
        outcome = true["costs"][..., None, :]
        return [outcome.repeat(self.size // outcome.shape[-1], -2)], [-np.inf]

    def _known(self, true: Data) -> Data:
        names = true.keys() - {"costs", KNOWN + "probabilities"}
        return {name.removeprefix(KNOWN): true[name] for name in sorted(names)}

    def _at_truth(self, true: Data) -> tuple[Floats, Floats]:
        plan, outcome = cast(TwoStage, self.problem), true["costs"]
        options: Data = {"on_failure": self.request.on_failure, **self._known(true)}
        w = plan.solve(outcome[..., None, :], **options)
        return w[..., None, :], self._signed(plan.objective(w, outcome, **options))

    def _scores(self, true: Data, samples: list[Floats], spare: Floats | None) -> Floats:
        plan, ranks = cast(TwoStage, self.problem), dict(self.request.data_ranks) | {"costs": 1}
        true = {name: with_axis(x, ranks[name]) for name, x in true.items()}
        on_failure = self.request.on_failure if spare is None else "nan"
        options: Data = {"on_failure": on_failure, **self._known(true)}
        try:
            v = plan.solve(samples[0], true.get(KNOWN + "probabilities"), **options)
            return self._signed(plan.objective(v, true["costs"], **options))
        except ArgradError as error:
            drop_sample(error)
            raise

    def _signed(self, values: Floats) -> Floats:
        return values if self.problem.sense == "min" else -values

"""Instances end to end: features, labels, weights and data, and the loss of a prediction."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from argrad import metrics
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike
from argrad.errors import InputError, index_at
from argrad.problems.call import for_rows, prepare
from argrad.problems.ties import worst_decision
from argrad.problems.wrappers.checkpointed import resumable


class Predictor(Protocol):
    def predict(self, rows: "Instances") -> Floats: ...


@dataclass(frozen=True, kw_only=True)
class Instances:
    """Instance i has the rows of `x` from offsets[i] to offsets[i + 1]. A blank feature is NaN.

    If the items share the model, each is a row with one output. Else an instance is one row, with
    an output for each item. Predictions and labels are (rows, outputs).
    """

    problem: Any  # a Batch of just these instances, if they may differ in size
    x: Floats
    offsets: Integers
    is_shared: bool
    data: dict[str, Any]
    # What makes the caller's table of features, if X was one; and our rows' places in X.
    given: tuple[Callable[[], Any] | None, Integers] | None = None
    keys: Integers | None = None  # of each row's item, if ragged instances have `items`

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Integers | slice) -> Self:
        """Some of the instances."""
        offsets = np.concatenate([[0], self.sizes[index].cumsum()])
        return replace(self, offsets=offsets, **self._taken(index, self.places(index)))

    def places(self, index: Integers | slice) -> Integers | slice:
        """The rows of some instances."""
        starts, sizes = self.offsets[:-1][index], self.sizes[index]
        if isinstance(index, slice) and index.step is None and len(starts):
            return slice(starts[0], starts[-1] + sizes[-1])  # which copies nothing
        ends = sizes.cumsum()
        return np.asarray(np.arange(sizes.sum()) + np.repeat(starts + sizes - ends, sizes))

    def _taken(self, index: Integers | slice, places: Integers | slice) -> dict[str, Any]:
        return {
            "problem": self.problem[index] if self.is_batch else self.problem,
            "x": self.x[places],
            "data": {name: array[index] for name, array in self.data.items()},
            "given": self.given and (self.given[0], self.given[1][places]),
            "keys": None if self.keys is None else self.keys[places],
        }

    @property
    def parts(self) -> dict[str, Any]:
        """The fields, from which to build a subclass."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def is_batch(self) -> bool:
        return bool(getattr(self.problem, "_is_batch", False))

    @property
    def is_ragged(self) -> bool:
        """If so, an item's place in its instance means nothing."""
        return self.is_batch

    @cached_property
    def sizes(self) -> Integers:
        return np.diff(self.offsets)

    @property
    def outputs(self) -> int:
        return 1 if self.is_shared else math.prod(self.problem.shape)

    @property
    def items(self) -> int:
        """In an instance, on average."""
        return max(len(self.x) * self.outputs // max(len(self), 1), 1)

    def shaped(self, array: Floats) -> Floats:
        """From (rows, outputs) to what the problem takes."""
        return array.reshape(-1 if self.is_ragged else (len(self), *self.problem.shape))

    def wide(self, array: NDArray[Any]) -> NDArray[Any]:
        """To a row for each instance, if they have one size."""
        return array.reshape(len(self), -1)

    def flat(self, array: NDArray[Any]) -> NDArray[Any]:
        """Back to (rows, outputs)."""
        return array.reshape(len(self.x), self.outputs)

    def totals(self, array: NDArray[Any]) -> NDArray[Any]:
        """The sum within each instance."""
        return np.add.reduceat(self.flat(array).sum(axis=1), self.offsets[:-1])

    def objectives(self, costs: Floats, w: Floats) -> Floats:
        """Of each instance, in the problem's sense."""
        costs, w = self.shaped(costs), self.shaped(w)
        return np.asarray(for_rows(self.problem, "y", costs, self.data).reported(costs, w))

    def decide(self, pred: Floats, on_failure: str = "raise") -> Floats:
        return self.flat(self.problem.decide(self.shaped(pred), on_failure=on_failure, **self.data))


@dataclass(frozen=True, kw_only=True)
class Rows(Instances):
    """With labels. A cost that was not observed is NaN, and that of an item not on offer infinite.

    Each instance has one of the `weights`, whose mean is near 1.
    """

    costs: Floats | None  # None if `solutions` were observed
    solutions: Floats  # where a cost is NaN, for `target` in its place
    weights: Floats
    made: Floats | None = None  # what the decisions that were really made came to

    def _taken(self, index: Integers | slice, places: Integers | slice) -> dict[str, Any]:
        return super()._taken(index, places) | {
            "costs": None if self.costs is None else self.costs[places],
            "solutions": self.solutions[places],
            "weights": self.weights[index],
            "made": None if self.made is None else self.made[index],
        }

    @cached_property
    def known(self) -> NDArray[np.bool_] | None:
        """Which costs a regression can fit. None for all."""
        return None if self.costs is None or (own := np.isfinite(self.costs)).all() else own

    @property
    def is_partial(self) -> bool:
        return self.known is not None and bool(np.isnan(np.asarray(self.costs)).any())

    @property
    def has_noisy_regret(self) -> bool:
        """Whether errors tell models apart far better: with gaps, or many items to an instance."""
        return self.costs is not None and (self.is_batch or self.is_partial)

    def errors_of(self, model: Predictor) -> Floats:
        """The weighted squared error of each instance, on the costs that are known."""
        return self.totals(self.cell_weights * (model.predict(self) - self.target) ** 2)

    @cached_property
    def cell_weights(self) -> Floats:
        """For a regression on `target`, against which they broadcast."""
        weights = np.repeat(self.weights, self.sizes)[:, None]
        return weights if self.known is None else weights * self.known

    @cached_property
    def target(self) -> Floats:
        """What a regression fits: the costs, or else costs that favour the decision made.

        A cost that is not `known` has its column's mean, and no weight.
        """
        if self.costs is not None:
            return self.costs if self.known is None else filled(self.costs)
        chosen = self.solutions
        if self.problem.cost_floor is not None:
            return np.asarray(chosen.max() - chosen)
        middle = (chosen.max() + chosen.min()) / 2
        return np.asarray(middle - chosen if self.problem.sense == "min" else chosen - middle)

    def on_offer(self, pred: Floats) -> Floats:
        """What was not on offer was known not to be, so no prediction can choose it."""
        if self.known is None or self.costs is None:
            return pred
        return np.where(np.isinf(self.costs), self.costs, pred)

    def completed(self, guess: Floats, on_failure: str = "nan") -> Self:
        """With `guess` for the costs that were not observed, and the optima for that."""
        if self.problem.cost_floor is not None:
            guess = np.maximum(guess, self.problem.cost_floor)
        costs = np.where(np.isnan(np.asarray(self.costs)), guess, np.asarray(self.costs))
        solutions = self.problem.solve(self.shaped(costs), on_failure=on_failure, **self.data)
        return replace(self, costs=costs, solutions=self.flat(solutions))

    def predicted(self, model: Predictor) -> Floats:
        return model.predict(self)

    def decisions(self, model: Any, on_failure: str = "raise") -> Floats:
        return self.decide(self.on_offer(model.predict(self)), on_failure)

    def came_to(self, w: Floats) -> Floats:
        """The objective of each instance, or NaN if that needs a cost which was not observed."""
        costs, w = np.asarray(self.costs), self.flat(w)
        is_known, is_failed = np.isfinite(costs), np.isnan(w)
        found = self.objectives(np.where(is_known, costs, 0.0), np.where(is_failed, 0.0, w))
        return np.where(self.totals(is_failed | (~is_known & (w != 0))), np.nan, found)

    def losses_of(self, model: Predictor) -> Floats:
        return self.losses(model.predict(self), "nan")

    def losses(
        self, pred: Floats, on_failure: str = "raise", ties: metrics.Ties = "worst"
    ) -> Floats:
        """The weighted regret of each instance; without costs, the distance from the decision made.

        A baseline needs ties="solver": at its worst, it would lose to any model without ties.
        """
        pred = self.on_offer(self.flat(pred))
        if self.costs is not None:
            assert not self.is_partial, "regret needs every cost: see _unobserved"
            p, c, w = map(self.shaped, (pred, self.costs, self.solutions))
            options = self.data | {"on_failure": on_failure}
            regrets = metrics.regret(self.problem, p, c, w, ties=ties, **options)
            return np.asarray(regrets * self.weights)
        distances = self.totals(abs(self.decide(pred, on_failure) - self.solutions))
        if ties == "worst":
            # The distance is linear in a 0-1 decision. For others, this finds a far tie.
            away = np.where(self.solutions > 0, -1.0, 1.0)
            sign = 1 if self.problem.sense == "min" else -1
            against = away + sign * pred if self.problem._has_fixed else away
            w, is_infinite = self.worst(pred, against, on_failure)
            worst = np.where(is_infinite, np.inf, self.totals(abs(w - self.solutions)))
            distances = np.maximum(distances, worst)
        return np.asarray(distances * self.weights)

    def worst(self, pred: Floats, costs: Floats, on_failure: str) -> tuple[Floats, Integers]:
        """The optimum for `pred` with the most `costs`, and whether that most is infinite."""
        call = prepare(self.problem, {"pred": self.shaped(pred)}, on_failure, self.data)
        p = call.solve.lift(call.solve.signed(call.operands[0]))
        w, is_infinite = worst_decision(call.solve, p, self.shaped(costs))
        return self.flat(w), is_infinite

    @cached_property
    def unit(self) -> float:
        """What a mean loss is a share of: the mean |optimum|, or else size of a decision."""
        if self.costs is None:
            sizes = self.totals(abs(self.solutions))
        else:
            sizes = abs(self.objectives(self.on_offer(self.target), self.solutions))
        return float((sizes * self.weights).mean()) or 1.0


def filled(array: Floats) -> Floats:
    """With the mean of its column, or else of all, for each entry that is not finite."""
    is_known = np.isfinite(array)
    sums, counts = array.sum(axis=0, where=is_known, dtype=float), is_known.sum(axis=0)
    means = np.where(counts, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))
    return np.where(is_known, array, means)


def labelled(
    instances: Instances,
    name: str,
    labels: Floats,
    weights: Any,
    checkpoint: PathLike | None = None,
) -> Rows:
    """`labels` are the costs if their `name` is "y", and else the solutions."""
    if not len(instances):
        raise InputError("X has no rows. Pass at least one instance.")
    problem, labels = resumable(instances.problem, checkpoint), instances.flat(labels)
    solve = for_rows(problem, name, instances.shaped(labels), instances.data)
    parts: dict[str, Any] = instances.parts | {
        "data": dict(zip(instances.data, solve.data, strict=True))
    }
    parts["weights"] = checked_weights(weights, len(instances))
    if name != "y":
        w = solve.checked(instances.shaped(labels), labels)
        return Rows(**parts, costs=None, solutions=instances.flat(w))
    rows = Rows(**parts, costs=labels, solutions=labels)
    w = solve(solve.signed(rows.shaped(rows.on_offer(rows.target))))
    return replace(rows, solutions=rows.flat(w))


def checked_weights(given: Any, rows: int) -> Floats:
    weights = np.ones(rows) if given is None else numbers("sample_weight", given).astype(float)
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise InputError(
            f"sample_weight needs a number of 0 or more for each of the {rows} instances, not all "
            f"zero, but has shape {weights.shape} and reaches {weights.min(initial=0)}."
        )
    return np.asarray(weights / weights[weights > 0].mean())


def numbers(name: str, given: Any, *allowed: float) -> Floats:
    """An array of finite numbers, or of the `allowed` others: NaN, or an infinity."""
    try:
        if hasattr(given, "iloc") and np.asarray(given).dtype == object:
            given = given.astype("Float64").to_numpy(float, na_value=np.nan)
        array = np.asarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        array = np.atleast_1d(array if array.dtype == np.float32 else np.asarray(array, float))
    except (TypeError, ValueError) as error:
        hint = " For text and dates, pass a DataFrame with named columns." * (name == "X")
        raise InputError(f"{name} must be a dense array of numbers ({error}).{hint}") from error
    is_good = np.isfinite(array)
    for value in allowed if not is_good.all() else ():
        is_good |= np.isnan(array) if np.isnan(value) else array == value
    if not is_good.all():
        index = index_at(is_good.argmin(), array.shape)
        others = "".join(f", or {value}" for value in allowed)
        raise InputError(
            f"{name} has {array[index]} at {list(index)}, but learning needs finite numbers"
            f"{others}. Correct it, or drop the row.",
            index[:1],
        )
    return array

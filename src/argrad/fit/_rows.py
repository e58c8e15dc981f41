"""Checked instances: features, labels, weights and data, and how good a prediction is on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from argrad import metrics
from argrad._runtime.answers import Floats
from argrad._runtime.files import PathLike
from argrad.errors import InputError, index_at
from argrad.problems import Problem
from argrad.problems.call import for_rows, prepare
from argrad.problems.columns import by_name
from argrad.problems.ties import worst_decision
from argrad.problems.wrappers.checkpointed import resumable


@dataclass(frozen=True)
class Rows:
    """`x` is (instances, features) or (instances, items, features). Weights have a mean near 1."""

    problem: Problem
    x: Floats
    costs: Floats | None  # None if `solutions` were observed
    solutions: Floats
    weights: Floats
    data: dict[str, Any]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> "Rows":
        costs = None if self.costs is None else self.costs[index]
        data = {name: array[index] for name, array in self.data.items()}
        labels = costs, self.solutions[index], self.weights[index]
        return Rows(self.problem, self.x[index], *labels, data)

    @cached_property
    def target(self) -> Floats:
        """What a regression fits, flat: the costs, or else costs that favour the decision made."""
        if self.costs is not None:
            return self.costs.reshape(len(self), -1)
        chosen = self.solutions.reshape(len(self), -1)
        if self.problem.cost_floor is not None:
            return np.asarray(chosen.max() - chosen)
        middle = (chosen.max() + chosen.min()) / 2
        return np.asarray(middle - chosen if self.problem.sense == "min" else chosen - middle)

    def losses(
        self, pred: Floats, on_failure: str = "raise", ties: metrics.Ties = "worst"
    ) -> Floats:
        """The weighted regret of each row; without costs, the distance from the decision made.

        A baseline needs ties="solver": at its worst, it would lose to any model without ties.
        """
        pred = pred.reshape(self.solutions.shape)
        options = self.data | {"on_failure": on_failure}
        if self.costs is not None:
            labels = self.costs, self.solutions
            return self._totals(metrics.regret(self.problem, pred, *labels, ties=ties, **options))
        distances = self._totals(abs(self.problem.decide(pred, **options) - self.solutions))
        if ties == "solver":
            return distances
        call = prepare(self.problem, {"pred": pred}, on_failure, self.data)
        solve, p = call.solve, call.solve.lift(call.solve.signed(call.operands[0]))
        # The distance is linear in a 0-1 decision. For others, this finds a far tie.
        away = np.where(self.solutions > 0, -1.0, 1.0)
        w, is_infinite = worst_decision(solve, p, away + p if self.problem._has_fixed else away)
        worst = np.where(is_infinite, np.inf, self._totals(abs(w - self.solutions)))
        return np.maximum(distances, worst)

    @cached_property
    def unit(self) -> float:
        """What a mean loss is a share of: the mean |optimum|, or else size of a decision."""
        parts = abs(self.solutions)
        if self.costs is not None:
            solve = for_rows(self.problem, "y", self.costs, self.data)
            parts = solve.reported(self.costs, self.solutions)
        return float(abs(self._totals(parts)).mean()) or 1.0

    def _totals(self, parts: Floats) -> Floats:
        return np.asarray(parts.reshape(len(self), -1).sum(axis=1) * self.weights)


def checked_features(problem: Problem, given: Any) -> Floats:
    x = _numbers("X", given)
    if x.ndim > 2 and x.shape[1:-1] in (problem.shape, (problem._size,)):
        x = x.reshape(len(x), problem._size, x.shape[-1])
    elif x.ndim != 2:
        raise InputError(
            f"X has shape {x.shape}. Pass (instances, features), or for one model shared by all "
            f"items (instances, {problem._size}, features)."
        )
    return x


def checked_rows(
    problem: Problem,
    x: Floats,
    costs: Any,
    solutions: Any,
    weights: Any,
    data: dict[str, Any],
    checkpoint: PathLike | None = None,
) -> Rows:
    if (costs is None) == (solutions is None):
        raise InputError(
            "Pass either the costs as y, or solutions= if only the decisions are known, but not "
            "both."
        )
    if not len(x):
        raise InputError("X has no rows. Pass at least one instance.")
    name = "solutions" if costs is None else "y"
    given, data, _ = by_name(problem, {name: solutions if costs is None else costs}, data)
    labels = _numbers(name, given[name]).astype(np.float64, copy=False)
    if labels.shape not in ((len(x), *problem.shape), (len(x), problem._size)):
        raise InputError(
            f"{name} has shape {labels.shape}, but X has {len(x)} instances of a problem of shape "
            f"{problem.shape}. Pass shape {(len(x), *problem.shape)}."
        )
    labels, weights = labels.reshape(-1, *problem.shape), _weights(weights, len(x))
    data = {key: np.asarray(value) for key, value in data.items()}
    solve = for_rows(resumable(problem, checkpoint), name, labels, data)
    data = dict(zip(data, solve.data, strict=True))
    if costs is not None:
        return Rows(problem, x, labels, solve(solve.signed(labels)), weights, data)
    labels = solve.checked(labels, solutions)
    return Rows(problem, x, None, labels, weights, data)


def _weights(given: Any, rows: int) -> Floats:
    weights = np.ones(rows) if given is None else _numbers("sample_weight", given).astype(float)
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise InputError(
            f"sample_weight needs a number of 0 or more for each of the {rows} instances, not all "
            f"zero, but has shape {weights.shape} and reaches {weights.min(initial=0)}."
        )
    return np.asarray(weights / weights[weights > 0].mean())


def _numbers(name: str, given: Any) -> Floats:
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        array = np.atleast_1d(array if array.dtype == np.float32 else np.asarray(array, float))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a dense array of numbers ({error}). Encode text and dates first."
        ) from error
    if not (finite := np.isfinite(array)).all():
        index = index_at(finite.argmin(), array.shape)
        raise InputError(
            f"{name} has {array[index]} at {list(index)}, but learning needs finite numbers. Fill "
            "it in, or drop the row.",
            index[:1],
        )
    return array

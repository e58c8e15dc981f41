"""What a decision is worth, where some costs were not observed.

Each cost c gets the doubly robust score  g + observed * (c - g) / e  (Hu, Kallus, Mao and Wu 2024),
for a guess g and the propensity e that it is observed. Its mean is that of c if either g or e is
right, and whether a cost is observed depends on the features alone. An objective is linear in the
costs, so the same holds for it. That is not so for the optimum, and there is no regret.
"""

import itertools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestRegressor

from argrad import metrics
from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.fit._regression import transformed
from argrad.fit._rows import Rows
from argrad.fit._trees import two_stage_trees

RARE = 0.05  # a propensity below which the data says nothing of a cost
MOST_UNSUPPORTED = 0.05  # the share of a decision that may fall on such items
_MOST_ROWS = 5000  # for one tree of the propensity


@dataclass(frozen=True, kw_only=True)
class Estimated(Rows):
    """A loss is the estimated objective, with the sign that makes less better."""

    scores: Floats
    propensity: Floats

    @classmethod
    def of(cls, rows: Rows, guess: Floats, seed: int) -> "Estimated":
        """`guess` must come from a model that has not seen these rows."""
        costs, propensity = np.asarray(rows.costs), _propensity(rows, guess, seed)
        errors = np.where(np.isfinite(costs), costs - guess, 0)
        scores = guess + errors / np.maximum(propensity, RARE)
        parts = {field.name: getattr(rows, field.name) for field in fields(Rows)}
        return cls(**parts, scores=scores, propensity=propensity)

    def _taken(self, index: Integers | slice, places: Integers | slice) -> dict[str, Any]:
        own = {"scores": self.scores[places], "propensity": self.propensity[places]}
        return super()._taken(index, places) | own

    def losses(
        self, pred: Floats, on_failure: str = "raise", ties: metrics.Ties = "worst"
    ) -> Floats:
        # The worst of ties by scores, which are noisier than costs, only errs on the safe side.
        pred, sign = self.on_offer(self.flat(pred)), 1 if self.problem.sense == "min" else -1
        if ties == "worst":
            w, is_infinite = self.worst(pred, sign * self.scores, on_failure)
        else:
            w, is_infinite = self.decide(pred, on_failure), np.zeros(len(self), np.int64)
        return np.where(is_infinite, np.inf, sign * self.objectives(self.scores, w)) * self.weights

    def score(self, pred: Floats) -> float:
        if (share := self.unsupported(self.decide(self.on_offer(pred)))) > MOST_UNSUPPORTED:
            raise InputError(
                f"{share:.0%} of these decisions fall on items of a kind that is all but never "
                "observed, so a score would be a guess. Observe some such outcomes, or see which "
                "comparisons report can make."
            )
        return -float(self.losses(pred).mean())

    def unsupported(self, amounts: Floats) -> float:
        """The share of these amounts that falls on items which are all but never observed."""
        is_rare = (self.propensity < RARE) & np.isnan(np.asarray(self.costs))
        return float(np.nansum(abs(amounts) * is_rare) / (np.nansum(abs(amounts)) or 1.0))


def for_validation(training: Rows, validation: Rows, seed: int) -> Estimated:
    """One guess serves all candidates, so that none is judged by its own."""
    models = two_stage_trees(training, next(transformed(training)), np.random.default_rng(seed))
    return Estimated.of(validation, next(itertools.islice(models, 1)).predict(validation), seed)


def _propensity(rows: Rows, guess: Floats, seed: int) -> Floats:
    """By a forest's trees that were grown without the row's instance.

    Past choices tend to follow what a good guess says, and its rank in the instance.
    """
    is_observed, sizes = 1.0 * ~np.isnan(np.asarray(rows.costs)), rows.sizes
    parts: list[NDArray[Any]] = [rows.x, guess]
    if rows.is_shared:
        instances = np.arange(len(rows)).repeat(sizes)
        ranks = np.lexsort((guess[:, 0], instances)).argsort() - rows.offsets[instances]
        size = sizes[instances]
        parts.append(np.column_stack([ranks / size, ranks, size - ranks]))
        if not rows.is_ragged:
            parts.append(np.arange(len(rows.x))[:, None] % rows.items)
    x, is_odd = np.hstack(parts, dtype=np.float32), (np.arange(len(rows)) % 2 > 0).repeat(sizes)
    found, rng = np.full(is_observed.shape, is_observed.mean()), np.random.default_rng(seed)
    for own in (is_odd, ~is_odd) if len(rows) > 1 else ():
        others = rng.permutation(np.flatnonzero(~own))[: 4 * _MOST_ROWS]
        forest = RandomForestRegressor(
            24,
            min_samples_leaf=20,
            max_features=0.33,
            max_samples=min(len(others), _MOST_ROWS),
            random_state=seed,
        )
        y = is_observed[others]
        forest.fit(x[others], y[:, 0] if rows.outputs == 1 else y)
        found[own] = forest.predict(x[own]).reshape(-1, rows.outputs)
    return found

"""What a decision is worth, where some costs were not observed.

Each cost c gets the doubly robust score  g + observed * (c - g) / e  (Hu, Kallus, Mao and Wu 2024),
for a guess g and the propensity e that it is observed. Its mean is that of c if either g or e is
right, and whether a cost is observed depends on the features alone. An objective is linear in the
costs, so the same holds for it. That is not so for the optimum, and there is no regret.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.fit._regression import standardised, transformed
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
        return cls(**rows.parts, scores=scores, propensity=propensity)

    def _taken(self, index: Integers | slice, places: Integers | slice) -> dict[str, Any]:
        own = {"scores": self.scores[places], "propensity": self.propensity[places]}
        return super()._taken(index, places) | own

    def decide(self, pred: Floats, on_failure: str = "raise") -> Floats:
        """Ties go at random: the worst by scores would be the noisiest, not the worst."""
        lots = np.random.default_rng(0).standard_normal(self.scores.shape)
        w, is_ray = self.worst(pred, lots, on_failure)
        if is_ray.any():
            is_ray = is_ray.repeat(self.sizes)[:, None]
            return np.where(is_ray, super().decide(pred, on_failure), w)
        return w

    def losses(self, pred: Floats, on_failure: str = "raise", ties: str = "worst") -> Floats:
        w = self.decide(self.on_offer(self.flat(pred)), on_failure)
        sign = 1 if self.problem.sense == "min" else -1
        return sign * self.objectives(self.scores, w) * self.weights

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
    """A line and a forest that have not seen the instance, stacked and then calibrated.

    A forest alone is too flat in the tails, and would hide the items that are never observed. The
    calibration is isotonic, so that in each stratum the weights 1 / e sum to its size.
    """
    costs, rng = np.asarray(rows.costs), np.random.default_rng(seed)
    is_offered, is_observed = ~np.isinf(costs), np.isfinite(costs)
    share = is_observed.sum() / max(is_offered.sum(), 1)
    found = np.full(costs.shape, share)
    if len(rows) < 2 or share in (0, 1):
        return found
    x, y = _clues(rows, guess), np.where(is_offered, is_observed, share)
    is_odd, votes = (np.arange(len(rows)) % 2 > 0).repeat(rows.sizes), np.empty((2, *y.shape))
    forest = RandomForestRegressor(16, min_samples_leaf=20, max_features=0.33, random_state=seed)
    for own in (is_odd, ~is_odd):
        others = rng.permutation(np.flatnonzero(~own))[: 4 * _MOST_ROWS]
        forest.set_params(max_samples=min(len(others), _MOST_ROWS))
        for vote, model in zip(votes, (Ridge(10), forest), strict=True):
            model.fit(x[others], y[others, 0] if rows.outputs == 1 else y[others])
            vote[own] = model.predict(x[own]).reshape(-1, rows.outputs)
    votes[1] = logit(votes[1].clip(0.01, 0.99))
    stacked, y = votes[:, is_offered].T, is_observed[is_offered]
    odds = LogisticRegression().fit(stacked, y).decision_function(stacked)
    found[is_offered] = IsotonicRegression().fit_transform(odds, y)
    return found


def _clues(rows: Rows, guess: Floats) -> Floats:
    """Past choices tend to follow what a good guess says, and its rank in the instance."""
    parts, sizes = [guess], rows.sizes
    if rows.is_shared:
        instances = np.arange(len(rows)).repeat(sizes)
        ranks = np.lexsort((guess[:, 0], instances)).argsort() - rows.offsets[instances]
        size = sizes[instances]
        parts.append(np.column_stack([ranks / size, ranks, size - ranks]))
        if not rows.is_ragged:  # an item may be a favourite for a reason that no feature shows
            parts.append(np.arange(len(rows.x))[:, None] % float(rows.items))
    inputs = standardised(rows)._replace(relative=rows.is_shared).inputs(rows)
    return np.hstack([inputs, StandardScaler().fit_transform(np.hstack(parts))], dtype=np.float32)

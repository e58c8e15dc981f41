"""All that `fit` leaves, and what it decides. It needs no scikit-learn, which imports slowly."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.fit._copies import Signature
from argrad.fit._groups import Layout
from argrad.fit._model import CHOSEN, LEAST_SQUARES, TWO_STAGE_TREES, Frame, Model
from argrad.fit._reader import Arguments, Reader, forbidding, is_template
from argrad.fit._rows import Instances, Rows
from argrad.problems.columns import like_fitted


@dataclass(frozen=True, kw_only=True)
class Fitted(Reader):
    """`seen` is of the training instances, and `facts` has whatever else JSON can hold."""

    models: dict[str, Model]
    seen: Signature
    facts: dict[str, Any]
    start: Model | None = None  # the regression from which training through the solver went on

    @property
    def frame(self) -> Frame:
        """With the means and deviations of the training features."""
        return self.models[LEAST_SQUARES].frame

    @property
    def has_units(self) -> bool:
        """Whether it learned from outcomes, and not from decisions alone."""
        return "costs" in self.seen

    @property
    def _stages(self) -> list[str]:
        """Of the chosen candidate, the last first. Files of every version name them."""
        return str(next(trial[0] for trial in self.facts["trials"] if trial[-1])).split(" after ")

    @property
    def is_trained(self) -> bool:
        """Through the solver."""
        return bool(re.search(" at step |on smoothed costs|through the solver", self._stages[0]))

    @property
    def regression(self) -> Model | None:
        """One with the outcomes' scale, if regret has set that of the chosen model.

        Regret also picks the penalty of ridge. Files before version 3 have no `start`.
        """
        if self._stages[int(self.is_trained) :] == ["ridge"]:
            return self.models[LEAST_SQUARES]
        return (self.start or self.models[TWO_STAGE_TREES]) if self.is_trained else None

    def predict(self, X: Any, **given: Any) -> Any:
        """As `DecisionRegressor.predict`."""
        rows, layout = self.read(X, given, solves=False)
        return self.per_item(X, layout, self.models[CHOSEN].predict(rows))

    def decide(self, X: Any, **given: Any) -> Any:
        """As `DecisionRegressor.decide`, but with no warning."""
        return self.decided(X, *self.read(X, given), given)

    def decided(self, X: Any, rows: Instances, layout: Layout, given: Arguments) -> Any:
        if is_template(rows.problem):  # which is left only if there are no instances
            return self.per_item(X, layout, self.models[CHOSEN].predict(rows))
        with layout.naming():
            return self.per_decision(X, layout, rows.decide(self.on_offer(rows, layout, given)))

    def on_offer(self, rows: Instances, layout: Layout, given: Arguments) -> Floats:
        """The predictions, which forbid what is not."""
        is_offered = layout.gathered(self.offered(layout.shape, given).ravel(), False)
        pred = self.models[CHOSEN].predict(rows)
        pred = np.where(rows.flat(is_offered), pred, forbidding(self.problem))
        return rows.on_offer(pred) if isinstance(rows, Rows) else pred

    def per_decision(self, X: Any, layout: Layout, w: Floats) -> Any:
        return self.per_item(X, layout, w)

    def per_item(self, X: Any, layout: Layout, values: Floats) -> Any:
        """As `y` was in `fit`."""
        values = layout.scattered(values)
        return values if layout.groups else like_fitted(self.problem, values, self.targets, X)

"""All that `fit` leaves, and what it decides. It needs no scikit-learn, which imports slowly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.fit._copies import Signature
from argrad.fit._groups import Layout
from argrad.fit._model import CHOSEN, LEAST_SQUARES, Frame, Model
from argrad.fit._reader import Arguments, Reader, forbidding, is_template
from argrad.fit._rows import Instances
from argrad.problems.columns import like_fitted


@dataclass(frozen=True, kw_only=True)
class Fitted(Reader):
    """`seen` is of the training instances, and `facts` has whatever else JSON can hold."""

    models: dict[str, Model]
    seen: Signature
    facts: dict[str, Any]

    @property
    def frame(self) -> Frame:
        """With the means and deviations of the training features."""
        return self.models[LEAST_SQUARES].frame

    def predict(self, X: Any, **given: Any) -> Any:
        """As `DecisionRegressor.predict`."""
        rows, layout = self.read(X, given, solves=False)
        return self._result(X, layout, self.models[CHOSEN].predict(rows))

    def decide(self, X: Any, **given: Any) -> Any:
        """As `DecisionRegressor.decide`, but with no warning."""
        return self.decided(X, *self.read(X, given), given)

    def decided(self, X: Any, rows: Instances, layout: Layout, given: Arguments) -> Any:
        pred = self.models[CHOSEN].predict(rows)
        if is_template(rows.problem):  # which is left only if there are no instances
            return self._result(X, layout, pred)
        is_offered = layout.gathered(self.offered(layout.shape, given).ravel(), False)
        pred = np.where(rows.flat(is_offered), pred, forbidding(self.problem))
        with layout.naming():
            return self._result(X, layout, rows.decide(pred))

    def _result(self, X: Any, layout: Layout, values: Floats) -> Any:
        values = layout.scattered(values)
        return values if layout.groups else like_fitted(self.problem, values, self.targets, X)

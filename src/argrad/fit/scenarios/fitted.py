"""All that `fit` leaves of a two-stage problem, and what it decides."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.errors import require
from argrad.fit._fitted import Fitted
from argrad.fit._groups import Layout
from argrad.fit._model import CHOSEN, Frame
from argrad.fit._reader import Arguments
from argrad.fit._rows import Instances
from argrad.fit.scenarios.model import ScenarioModel
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.fit.scenarios.reader import OutcomeReader
from argrad.problems import Newsvendor
from argrad.problems.names import Names


@dataclass(frozen=True, kw_only=True)
class FittedScenarios(OutcomeReader, Fitted):
    models: dict[str, ScenarioModel]  # type: ignore[assignment]
    standardisation: Frame

    @property
    def frame(self) -> Frame:
        return self.standardisation

    def scenarios(self, X: Any, **given: Any) -> Floats:
        """As `DecisionRegressor.scenarios`."""
        (rows, layout), model = self.read(X, given, solves=False), self.models[CHOSEN]
        found = rows.scenarios(model) if len(rows) else np.zeros((0, model.size))
        if layout.groups:
            return np.column_stack([layout.scattered(own) for own in found.T])
        return found.reshape(*layout.shape, model.size).mT

    def predict(self, X: Any, **given: Any) -> Any:
        rows, layout = self.read(X, given, solves=False)
        mean = rows.predicted(self.models[CHOSEN]) if len(rows) else np.zeros(0)
        return self.per_item(X, layout, mean)

    def decided(self, X: Any, rows: Instances, layout: Layout, given: Arguments) -> Any:
        assert isinstance(rows, Outcomes)
        now = self.plan.now
        with layout.naming():
            found = rows.decisions(self.models[CHOSEN]) if len(rows) else np.zeros((0, len(now)))
        return self.per_decision(X, layout, found)

    def per_decision(self, X: Any, layout: Layout, w: Floats) -> Any:
        if isinstance(self.plan, Newsvendor):
            return self.per_item(X, layout, w)
        return _table(w, X, list(self.plan.now)) if self.targets else w

    def per_item(self, X: Any, layout: Layout, values: Floats) -> Any:
        values = layout.scattered(values)
        if layout.groups or not self.targets:
            return values
        if self.plan._is_named[1]:
            values = values[:, list(map(Names(self.plan.uncertain).place, self.targets))]
        return _table(values, X, self.targets)


def _table(values: Floats, X: Any, columns: list[str]) -> Any:
    has_rows = hasattr(X, "iloc") and len(X) == len(values)
    return require("pandas", "tables").DataFrame(values, X.index if has_rows else None, columns)

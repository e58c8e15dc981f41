"""Instances of a two-stage problem, and what the decisions on some scenarios come to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad.errors import ArgradError
from argrad.fit._rows import Rows
from argrad.fit.scenarios.forecast import Cells
from argrad.fit.scenarios.model import ScenarioModel
from argrad.problems import Newsvendor, TwoStage

_BLOCK = 2**21  # numbers of scenarios that are held at one time


@dataclass(frozen=True, kw_only=True)
class Outcomes(Rows):
    """`costs` and `solutions` both hold the outcomes: NaN if unknown, and inf for no such product.

    A cell is one item of one instance. Scenarios are (cells, count).
    """

    item: Integers  # (rows, outputs): a place among the `catalogue` items, or -1 for a new one
    catalogue: int
    per_cell: dict[str, Floats]  # the data of products that come and go
    cache: dict[str, Any] = field(default_factory=dict)  # for what is learned from these instances

    def _taken(self, index: Integers | slice, places: Integers | slice) -> dict[str, Any]:
        per_cell = {name: own[places] for name, own in self.per_cell.items()}
        own = {"item": self.item[places], "per_cell": per_cell, "cache": {}}
        return super()._taken(index, places) | own

    @property
    def plan(self) -> TwoStage:
        return cast(TwoStage, self.problem)

    @property
    def is_ragged(self) -> bool:
        return not self.plan.uncertain

    @property
    def is_partial(self) -> bool:
        """An unknown outcome is left out, and not estimated."""
        return False

    @property
    def unit(self) -> float:
        """That of the objective, which a loss negates if it is maximised."""
        return 1.0 if self.plan.sense == "min" else -1.0

    @property
    def cells(self) -> Cells:
        instance = np.arange(len(self)).repeat(self.sizes * self.outputs)
        return Cells(self.x, instance, self.item.ravel(), self.is_shared)

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """A newsvendor's cost is a sum over products. Any other needs the whole outcome."""
        counts = self.totals(np.isfinite(self.solutions))
        return counts > (0 if isinstance(self.plan, Newsvendor) else self.plan.shape[0] - 1)

    def padded(self, array: Floats) -> Floats:
        """From (cells, ...) to (instances, items, ...), with 0 where there is no product."""
        if np.isinf(self.solutions).any():
            array = np.where(np.isinf(self.solutions.ravel()), 0, array.T).T
        if not self.is_ragged:
            return array.reshape(len(self), -1, *array.shape[1:])
        found = np.zeros((len(self), self.sizes.max(), *array.shape[1:]))
        found[np.arange(found.shape[1]) < self.sizes[:, None]] = array
        return found

    def unpadded(self, array: Floats) -> Floats:
        return array[np.arange(array.shape[1]) < self.outputs * self.sizes[:, None]]

    @property
    def known_data(self) -> dict[str, Any]:
        return self.data | {name: self.padded(own) for name, own in self.per_cell.items()}

    def scenarios(self, model: ScenarioModel) -> Floats:
        return self._by_blocks(model, lambda own, scenarios: scenarios)

    def predicted(self, model: Any) -> Floats:
        return self.flat(self._by_blocks(model, lambda own, scenarios: scenarios.mean(axis=1)))

    def decisions(self, model: ScenarioModel, on_failure: str = "raise") -> Floats:
        """(instances, len(now)), or for products that come and go an order for each cell."""

        def solved(own: Outcomes, scenarios: Floats) -> Floats:
            w = own.solve(scenarios, on_failure)
            return own.unpadded(w) if own.is_ragged else w

        return self._by_blocks(model, solved)

    def solve(self, scenarios: Floats, on_failure: str = "raise") -> Floats:
        scenarios = self.padded(scenarios).mT
        if (scenarios == scenarios[:1]).all():  # which then takes one solve, unless the data differ
            scenarios = np.broadcast_to(scenarios[0], scenarios.shape)
        return np.asarray(self.plan.solve(scenarios, on_failure=on_failure, **self.known_data))

    def realised(self, scenarios: Floats) -> Floats:
        """The objective of each instance, with the sign that makes less better."""
        return self._costs(self.solve(scenarios))

    def results(self, model: Any) -> Floats:
        return self._by_blocks(model, Outcomes.realised)

    def measured(self, results: Floats) -> Floats:
        """Their mean is that of the `results`, or their CVaR across the instances."""
        if level := self.plan.cvar:
            edge = np.quantile(results, level, method="inverted_cdf", weights=self.weights)
            results = _tail(results, edge, level)
        return np.asarray(results * self.weights)

    def losses_of(self, model: Any) -> Floats:
        """With CVaR, each instance has a tail of its own, which starts where its scenarios say.

        Across the instances, the worst would all be hard ones, and the others would not count.
        """

        def losses(own: Outcomes, scenarios: Floats) -> Floats:
            costs = own._costs(decision := own.solve(scenarios))
            if not (level := own.plan.cvar):
                return costs
            data: dict[str, Any] = {name: x[:, None] for name, x in own.data.items()}
            each = own.plan.objective(decision[:, None], own.padded(scenarios).mT, **data)
            return _tail(costs, np.quantile(own.unit * each, level, axis=1), level)

        return np.asarray(self._by_blocks(model, losses) * self.weights)

    def came_to(self, w: Floats) -> Floats:
        """For `decisions`. NaN if an outcome is not known, or has no recourse."""
        w = self.padded(w) if self.is_ragged else w.reshape(len(self), -1)
        outcome = self.padded(self.solutions.ravel())
        is_known = np.isfinite(np.hstack([w, outcome])).all(axis=1)
        found = np.full(len(self), np.nan)
        if is_known.any():
            data = {name: own[is_known] for name, own in self.known_data.items()}
            found[is_known] = self.plan.objective(
                w[is_known], outcome[is_known], on_failure="nan", **data
            )
        return found

    def blocks(self, count: int) -> Iterator[tuple[int, "Outcomes"]]:
        """Runs of instances, with their starts, for which `count` scenarios can be held."""
        step = max(_BLOCK // (count * self.outputs * int(self.sizes.max())), 1)
        return ((start, self[start : start + step]) for start in range(0, len(self), step))

    def _costs(self, decision: Floats) -> Floats:
        outcome = self.padded(self.solutions.ravel())
        if isinstance(self.plan, Newsvendor):
            outcome = np.where(np.isnan(outcome), decision, outcome)
        return np.asarray(self.unit * self.plan.objective(decision, outcome, **self.known_data))

    def _by_blocks(
        self, model: ScenarioModel, work: Callable[["Outcomes", Floats], Floats]
    ) -> Floats:
        found = []
        for start, own in self.blocks(model.size):
            with own.naming(start):
                found.append(work(own, model.scenarios(own.cells)))
        return np.concatenate(found)

    @contextmanager
    def naming(self, start: int = 0) -> Iterator[None]:
        """An error about one of these instances, which are some from `start` on, names its row."""
        try:
            yield
        except ArgradError as error:
            if error.index and self.given:
                place, error.index = error.index[0], (start + error.index[0],)
                row = self.given[1][self.places(slice(place, place + 1))].max()
                if row != place:
                    error.args = (f"{error} Number {place} is row {row} of X.",)
            raise


def _tail(costs: Floats, edge: Any, level: float) -> Floats:
    """At the best `edge`, the mean of this is the CVaR (Rockafellar and Uryasev 2000)."""
    return np.asarray(edge + np.maximum(costs - edge, 0) / (1 - level))

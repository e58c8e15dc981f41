"""A `DecisionRegressor` on some of a table's instances, with errors in the table's own terms."""

import re
import shlex
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from argrad._runtime.answers import Integers
from argrad.errors import ArgradError, InputError
from argrad.fit._executor import on_executor
from argrad.fit._leaks import LeakError
from argrad.fit._regressor import DecisionRegressor
from argrad.fit._report import Comparison, compare
from argrad.fit._scores import Scores
from argrad.fit._splits import most_instances
from argrad.fit.explain.gains import Terms
from argrad.fit.tables import order, problems
from argrad.fit.tables.inputs import OTHERS
from argrad.fit.tables.layout import KEY, VERDICT
from argrad.fit.tables.past import Past
from argrad.problems import Problem

if TYPE_CHECKING:
    from pandas import DataFrame


class Fitting:
    """`train` searches, `report` measures and `refit` learns again, by the `settings` given."""

    def __init__(
        self,
        past: Past,
        executor: Executor | None = None,
        checkpoint: Path | None = None,
        **settings: Any,
    ) -> None:
        inputs, problem = past.inputs, past.inputs.problem
        self.past, self._options, self._made = past, dict[str, Any](), past.made
        if isinstance(problem, Problem) and inputs.grid.items:
            problem, self._options = on_executor(problem, executor), {"checkpoint": checkpoint}
        elif executor or checkpoint:
            raise InputError(
                "With two stages, or new items in most instances, all is solved here. Leave out "
                "--scheduler and --checkpoint."
            )
        given = set(inputs.grid.table.matching(past.columns.known)) | {*inputs.layout.known}
        known = [x for x in inputs.frame if x in given or x not in inputs.cells]
        split = "random" if past.dependence.times is None else "time"
        self.estimator = DecisionRegressor(problem, split=split, known=known, **settings)
        self.trained: Integers = np.zeros(0, np.int64)
        self._metadata: dict[str, Any] = {}
        self._settings: dict[str, Any] = dict(settings, executor=executor, checkpoint=checkpoint)

    def of(self, past: Past) -> "Fitting":
        """Another past, with the same settings."""
        return Fitting(past, **self._settings)

    def train(self, instances: Integers) -> Self:
        """Chooses a candidate on the latest of these, as many as a search looks at."""
        grid = self.past.inputs.grid
        is_partial = bool(np.isnan(self.past.labels[grid.offered]).any())
        by_error = is_partial and not self.past.inputs.layout.recipe.has_stages
        self.trained = instances[-most_instances(int(grid.sizes.mean()), by_error) :]
        with self.arguments(self.trained, is_weighted=True) as (X, given):
            self.estimator.fit(X, **given, **self._options)
        return self

    def scores(self, instances: Integers) -> tuple[Scores | None, list[str]]:
        """On instances that are later than those of training, or else unrelated."""
        if len(self.past.dependence[instances].distinct) < 2:
            return None, ["There is no report: it needs 2 distinct held-out instances or more."]
        try:
            with self.arguments(instances) as (X, given):
                return self.estimator._scores(X, given | self._chosen(instances), self._terms), []
        except InputError as error:
            if not (found := re.match("fit has seen|A report needs", str(error))):
                raise
            few = "too few are distinct" if found[0][0] == "A" else "some resemble training's"
            return None, [f"There is no report on the held-out instances: {few}."]

    def _chosen(self, instances: Integers) -> dict[str, Any]:
        made, instances = self._made, np.sort(instances)
        if made is None or made.ndim > 1:
            return {} if made is None else {"solutions": made[instances]}
        return {"solutions": self.past.inputs.arguments(instances, [], w=made)[1]["w"]}

    @property
    def _terms(self) -> Terms:
        inputs, targets = self.past.inputs, self.past.columns.target
        layout, past = inputs.layout, f"earlier {Terms.of(targets, ()).target or 'outcomes'}"
        is_other = layout.recipe.has_stages or inputs.has_others  # than the target's total
        return Terms.of(() if is_other else targets, layout.instance)._replace(
            sign=layout.recipe.sign(inputs.problem),
            features=dict.fromkeys(inputs.past, past) | {OTHERS: ""},
        )

    def report(self, instances: Integers) -> tuple[Comparison | None, list[str]]:
        scores, notes = self.scores(instances)
        if scores is None:
            return None, notes
        note = (
            f"The report measures the same method on the held-out instances, fitted on "
            f"{len(self.trained):,} training instances alone."
        )
        comparison = compare(scores, self.estimator.summary_)
        self._metadata[VERDICT] = [*comparison.headline, comparison.verdict]
        return comparison, [note]

    def refit(self, instances: Integers) -> DecisionRegressor:
        """The chosen candidate, with its encodings and its weights learned from these."""
        estimator, layout = self.estimator, self.past.inputs.layout
        if set(instances) != set(self.trained):
            with self.arguments(instances, is_weighted=True) as (X, given):
                estimator._refit(X, **given, **self._options)
        self.trained, sources = instances, problems.sources(layout.recipe, self.past.inputs.grid)
        # So that in Python, too, `decide` finds the ids and the data in the user's own table.
        if layout.shared and layout.item:
            sources["groups"] = layout.instance
            sources |= {"items": layout.item} if layout.recurs else {}
        else:
            sources = {x: sources[x] for x in ("capacity", "k") if x in sources}
        data = sorted(({*estimator._fitted.data} - {"k"} | {*sources}) - {"groups", "items"})
        estimator._settle(replace(estimator._fitted, sources=sources, data=data))
        estimator.metadata_ |= {KEY: layout.stored()} | self._metadata
        return estimator

    @contextmanager
    def arguments(
        self, instances: Integers, *, is_weighted: bool = False
    ) -> Iterator[tuple["DataFrame", dict[str, Any]]]:
        """For a call of the estimator inside the block, whose errors get the table's terms."""
        past, inputs, instances = self.past, self.past.inputs, np.sort(instances)
        grid, recipe, labels = (
            inputs.grid,
            inputs.layout.recipe,
            {"y": inputs.outcomes(past.labels)},
        )
        if past.columns.chosen:
            labels = {"solutions": np.where(grid.offered, past.labels, 0.0)}
        X, given = inputs.arguments(instances, inputs.own_data, **labels)
        which = given.get("groups", instances)
        if is_weighted and past.weights is not None:
            given["sample_weight"] = past.weights[which]
        if (times := past.dependence.times) is not None and past.order:
            X = X.set_axis(order.as_index(times, is_dated=past.order.is_dated)[which])
        try:
            yield X, given
        except LeakError as error:
            raise _leak(error) from error
        except ArgradError as error:
            if not error.index or str(error).startswith("fit has seen"):
                raise
            index = int(instances[error.index[0]])
            if past.columns.chosen:
                fault = "that are no decision of this problem. Costs go in --target."
                grid.refuse(index, f"has values in {past.columns.chosen!r} {fault}")
            raise problems.reworded(error, recipe, grid, index) from error


def _leak(error: LeakError) -> InputError:
    own = [shlex.quote(str(name)) for name in error.columns]
    ignore, known = (
        " ".join(f"{option} {name}" for name in (own if len(own) <= 12 else ["COL"]))
        for option in ("--ignore", "--known")
    )
    fault = re.sub("[Ff]eature (?=['\"])", "", str(error).rpartition(" Drop from X")[0])
    return InputError(
        f"{fault} Leave out what is not known before the decision ({ignore}), or confirm that it "
        f"is ({known})."
    )

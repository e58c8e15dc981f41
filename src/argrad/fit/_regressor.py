"""The estimator: its scikit-learn face."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRequest
from threadpoolctl import threadpool_limits

from argrad._console import OnProgress, progress
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.files import PathLike
from argrad.errors import ArgradError, InputError, check_choice, check_count
from argrad.fit import _copies, _report, _splits, _stored, _times, _views
from argrad.fit._candidates import candidates
from argrad.fit._executor import on_executor
from argrad.fit._extrapolation import warn_if_far
from argrad.fit._fitted import Fitted
from argrad.fit._groups import Layout
from argrad.fit._leaks import Guard
from argrad.fit._model import BASELINES, CHOSEN, TWO_STAGE_TREES
from argrad.fit._reader import Arguments, Reader, is_template
from argrad.fit._regression import standardised
from argrad.fit._report import Comparison, Series
from argrad.fit._rows import Rows
from argrad.fit._scores import Scores
from argrad.fit._search import START, Choice, Trial, search
from argrad.fit._splits import Dependence
from argrad.fit._unobserved import Estimated
from argrad.fit.descent import Method
from argrad.fit.explain import plan as plans
from argrad.fit.explain.gains import Terms
from argrad.fit.explain.importance import importances
from argrad.fit.explain.plan import Plan
from argrad.fit.scenarios import candidates as for_scenarios
from argrad.fit.scenarios import model as scenario_model
from argrad.fit.scenarios import report as scenario_report
from argrad.fit.scenarios.fitted import FittedScenarios
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.fit.scenarios.reader import OutcomeReader
from argrad.problems import Problem, TwoStage
from argrad.problems.base import check_problem
from argrad.problems.wrappers.wrapper import innermost

__all__ = ["Comparison", "DecisionRegressor", "Plan", "Trial", "load"]


Ids = ArrayLike | str | None  # one for each row of X, or the name of a column of X


class _Past(NamedTuple):
    """The training instances that have some weight."""

    reader: Reader
    rows: Rows
    seen: _copies.Signature
    dependence: Dependence
    times: Floats | None


class _NotFitted(ArgradError, NotFittedError):  # type: ignore[misc]
    pass


class DecisionRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the costs of a problem from features, so that the decisions on them are good.

    `fit` tries least squares, transforms of the costs, a network, trees and training through the
    solver. It keeps the simplest whose validation regret is as good as any, and fits that on all
    rows. `summary_` says which, and `trials_` lists them all.

    For a `TwoStage` or a `Newsvendor` it predicts scenarios of the outcome: from a regression's
    residuals, forests, quantile boosting and training through the solver. It chooses by the
    realised objective.

    Args:
        problem: what is solved for each instance.
        model: "auto", "linear", "network", or "trees" (LightGBM); or a scikit-learn regressor;
            or a list of regressors and one of the names, which then compete.
        method: "auto", "squared_error", the name of a method such as "spo+", or a layer or loss.
        split: "time" validates on later rows only, and "random" on any. "auto" goes by time if
            the index of X or y has times, or if the outcomes of successive rows are correlated.
        known: the names or positions of features that are known before the decision, although
            they give the target away. True stands for all.
        validation_fraction: the share of the rows in a validation fold.
        epochs: the most for each candidate.
        n_scenarios: for a two-stage problem. By default 200 for a newsvendor, and else from 5 to
            50, by the time that a solve takes.
        verbose: whether to show a progress bar, on a terminal or in a notebook.
        random_state: an integer, a RandomState or None.

    Example:
        >>> problem, x, values = ag.data.knapsack(60)
        >>> model = ag.fit.DecisionRegressor(problem, method="squared_error", epochs=1)
        >>> model.fit(x[:50], values[:50]).decide(x[50:]).shape
        (10, 10)
    """

    def __init__(
        self,
        problem: Problem | TwoStage,
        *,
        model: Any = "auto",
        method: str | Method = "auto",
        split: str = "auto",
        known: bool | Sequence[str | int] = False,
        validation_fraction: float = 0.2,
        epochs: int = 30,
        n_scenarios: int | None = None,
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.problem: Any = problem
        self.model = model
        self.method = method
        self.split = split
        self.known = known
        self.validation_fraction = validation_fraction
        self.epochs = epochs
        self.n_scenarios = n_scenarios
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: Ids = None,
        items: Ids = None,
        solutions: ArrayLike | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        **data: ArrayLike,
    ) -> Self:
        """Learn from the costs `y`, or if those are unknown from the `solutions` that were chosen.

        Args:
            X: (instances, features); or for one model shared by all items, (instances, items,
                features) or with `groups` (rows, features). NaN is a blank. A DataFrame may hold
                text, categories and dates.
            y: the true costs, (instances, *problem.shape) or flat; with `groups`, (rows,). NaN
                was not observed, and the worst infinity marks an item that was not on offer. For a
                two-stage problem, the outcomes.
            sample_weight: for each instance, 0 or more.
            groups: for each row of X, the id of its instance; or the name of that column.
            items: likewise the id of its item, for a problem of a fixed size.
            solutions: in place of `y`, and of its shape.
            executor: where slow solves run.
            checkpoint: a folder in which the instances' optima are kept, and found again.
            **data: the problem's, for each instance. With `groups`, for each row or by id.

        Raises:
            InputError: if features that are not `known` give the target away.
        """
        given = {"y": y, "solutions": solutions, "sample_weight": sample_weight}
        given |= {"groups": groups, "items": items} | data
        with self._working() as on_progress:
            on_progress("Solving each instance", 0.0)
            reader, rows, _, dependence, _ = past = self._past(X, given, executor, checkpoint)
            guard = Guard.of(self.known, reader)
            return self._adopt(self._search(rows, dependence, guard, on_progress), past)

    def _search(
        self, rows: Rows, dependence: Dependence, guard: Guard, on_progress: OnProgress
    ) -> Choice:
        seed = _seed(self.random_state)
        fraction, rng = float(self.validation_fraction), np.random.default_rng(seed)
        folds = _splits.folds(dependence, rows.items, fraction, rng, rows.has_noisy_regret)
        baselines: tuple[str, ...] = BASELINES
        if isinstance(rows, Outcomes):
            effort, baselines = (
                for_scenarios.Effort.of(rows, self.n_scenarios),
                scenario_model.BASELINES,
            )
            plan = for_scenarios.candidates(self.model, self.method, rows, effort)
            folds = effort.folds(rows, folds)
        else:
            plan = candidates(self.model, self.method, rows)
        guard.check_features(rows, dependence.distinct)
        return search(plan, baselines, rows, folds, guard, int(self.epochs), seed, on_progress)

    def _refit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        **given: Any,
    ) -> Self:
        """As `fit`, with no search: what that chose is learned again, from these rows."""
        given |= {"y": y, "sample_weight": sample_weight}
        with self._working() as on_progress:
            on_progress("Fitting on all instances", 0.0)
            return self._adopt(self._choice, self._past(X, given, executor, checkpoint))

    def _past(
        self, X: Any, given: Arguments, executor: Executor | None, checkpoint: PathLike | None
    ) -> _Past:
        self._check_settings()
        is_staged = isinstance(self.problem, TwoStage)
        if (is_staged or is_template(self.problem)) and (executor or checkpoint):
            raise InputError(f"{self.problem!r} is solved here. Leave out executor and checkpoint.")
        reader, rows, layout = (OutcomeReader if is_staged else Reader).learn(
            on_executor(self.problem, executor), X, given, checkpoint
        )
        times, used = self._times(X, given, layout), _weighted(rows)
        rows, times = rows[used], None if times is None else times[used]
        seen = _copies.signature(*reader.fingerprints(rows))
        originals, order = _copies.originals(seen), None if layout.groups else _times.unshuffled(X)
        if self.split == "auto" and times is None and order is not None:
            is_series = Dependence.of(_views.outcomes(rows), originals, order[used]).gap
            times = order[used] if is_series else None
        dependence = self._dependence(rows, originals, times)
        return _Past(replace(reader, problem=self.problem), rows, seen, dependence, times)

    def _times(self, X: Any, given: Arguments, layout: Layout) -> Floats | None:
        if self.split == "random":
            return None
        return layout.times(_times.of_index(X, given.get("y"), given.get("solutions")))

    def _check_settings(self) -> None:
        if not isinstance(self.problem, TwoStage):
            check_problem(self.problem)
            if self.problem._is_batch:
                raise InputError(
                    "A Batch holds its own instances. Pass TopK(k=...) or Knapsack(capacity=...), "
                    "with a row of X for each item, and groups=."
                )
        if self.n_scenarios is not None:
            check_count("n_scenarios", self.n_scenarios)
        check_choice("split", self.split, ("auto", "random", "time"))
        check_count("epochs", self.epochs)
        fraction = self.validation_fraction
        if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
            raise InputError(f"validation_fraction must be between 0 and 1, not {fraction!r}.")

    @contextmanager
    def _working(self) -> Iterator[OnProgress]:
        # OpenMP's threads spin, which on a busy machine makes the trees many times slower.
        with progress(self.verbose) as on_progress, threadpool_limits(1, "openmp"):
            yield on_progress

    def _dependence(
        self, rows: Rows, groups: Integers, times: Floats | None, is_series: bool = False
    ) -> Dependence:
        """Without times the order of the rows stands in, if it is known or seen to matter."""
        if self.split == "random":
            return Dependence(groups)
        found = Dependence.of(
            _views.outcomes(rows), groups, np.arange(0.0, len(rows)) if times is None else times
        )
        is_series = is_series or self.split == "time" or times is not None or found.gap > 0
        return found if is_series else Dependence(groups)

    def _adopt(self, choice: Choice, past: _Past) -> Self:
        reader, rows, seen, dependence, times = past
        self._choice, models = choice, choice.fitted(rows)
        start = models.pop(START, None)
        facts: dict[str, Any] = {
            "trials": choice.trials,
            "metadata": {},
            "series": None if dependence.times is None else Series.of(dependence.memory, times),
            "rows": len(rows.x),
        }
        parts: dict[str, Any] = {**vars(reader), "models": models, "seen": seen, "facts": facts}
        if isinstance(rows, Outcomes):
            facts["summary"] = f"{choice.name}, with {parts['models'][CHOSEN].size} scenarios"
            return self._settle(FittedScenarios(**parts, standardisation=standardised(rows)))
        facts["summary"] = choice.summary(models[CHOSEN], reader.features)
        return self._settle(Fitted(**parts, start=start))

    def _settle(self, fitted: Fitted) -> Self:
        self._fitted, facts = fitted, fitted.facts
        series = facts.get("series")
        self._series = (
            Series(int(series[0]), *(x and float(x) for x in series[1:])) if series else None
        )
        self.n_features_in_: int = len(fitted.columns or ()) or fitted.shape[-1]
        self.summary_: str = str(facts["summary"])
        self.trials_: list[Trial] = [Trial(*trial) for trial in facts["trials"]]
        self.metadata_: dict[str, Any] = dict(facts["metadata"])
        self.__dict__.pop("feature_names_in_", None)
        if fitted.columns is not None:
            self.feature_names_in_ = np.array(fitted.columns, object)
        return self

    def predict(self, X: ArrayLike, *, groups: Ids = None, items: Ids = None) -> Any:
        """The costs to decide on. A model trained through the solver may bend them for that.

        Args:
            X: the features, shaped as in `fit`. The columns of a DataFrame go by name.
            groups, items: as for `fit`. By default, the columns of X that they were there.

        Returns:
            An array (instances, *problem.shape), or a DataFrame if `fit` matched columns to names.
            With `groups`, an entry for each row of X. For a two-stage problem, the mean scenario.
        """
        return self._current().predict(X, groups=groups, items=items)

    def scenarios(self, X: ArrayLike, *, groups: Ids = None, items: Ids = None) -> Floats:
        """For a two-stage problem, the equally likely outcomes that `decide` solves for.

        Args:
            X, groups, items: as for `predict`.

        Returns:
            (instances, S, k), as `problem.solve` takes them. With `groups`, (rows, S).

        Example:
            >>> x = np.arange(60.0)[:, None] % 2
            >>> demand = np.random.default_rng(0).poisson(5 + 4 * x, (60, 3))
            >>> plan = ag.problems.Newsvendor(underage=9, overage=1)
            >>> model = ag.fit.DecisionRegressor(plan, model="linear", n_scenarios=20)
            >>> model.fit(x, demand).scenarios(x[:2]).shape
            (2, 20, 3)
        """
        if not isinstance(fitted := self._current(), FittedScenarios):
            raise InputError(f"Only a TwoStage has scenarios. For {self.problem!r}, use predict.")
        return fitted.scenarios(X, groups=groups, items=items)

    def decide(
        self,
        X: ArrayLike,
        *,
        groups: Ids = None,
        items: Ids = None,
        offered: ArrayLike | None = None,
        **data: ArrayLike,
    ) -> Any:
        """The best decision for each instance's predicted costs.

        Args:
            X, groups, items: as for `predict`.
            offered: in the shape of the result, False for an item that cannot be chosen.
            **data: the problem's, for each instance. All that `fit` was given is needed.

        Returns:
            The decisions, of the kind and shape that `predict` gives. For a `TwoStage` that is no
            `Newsvendor`, (instances, len(problem.now)), with any `groups` in sorted order.
        """
        fitted, given = self._current(), {"groups": groups, "items": items, "offered": offered}
        rows, layout = fitted.read(X, given | data)
        warn_if_far(fitted.frame, fitted.facts["rows"], rows.x, layout.rows, fitted.features)
        return fitted.decided(X, rows, layout, given)

    def plan(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: Ids = None,
        items: Ids = None,
        offered: ArrayLike | None = None,
        margins: bool = False,
        **data: ArrayLike,
    ) -> Plan:
        """The decisions of `decide`, with each item's value, and each plan's total and capacities.

        Args:
            X, groups, items, offered, **data: as for `decide`.
            y: the outcomes, as for `fit`, to score the plans. They do not affect the decisions.
            margins: whether to find how far each value must move to change the item's decision.
                That takes about one more solve for each item.

        Example:
            >>> problem, x, values = ag.data.knapsack(60)
            >>> model = ag.fit.DecisionRegressor(problem, method="squared_error", epochs=1)
            >>> model.fit(x[:50], values[:50]).plan(x[50:], margins=True).margin.shape
            (10, 10)
        """
        given = {"y": y, "groups": groups, "items": items, "offered": offered} | data
        rows, layout = plans.read(fitted := self._current(), X, given)
        warn_if_far(fitted.frame, fitted.facts["rows"], rows.x, layout.rows, fitted.features)
        return plans.planned(fitted, X, rows, layout, given, margins)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: Ids = None,
        items: Ids = None,
        solutions: ArrayLike | None = None,
        **data: ArrayLike,
    ) -> float:
        """Minus the normalized regret, or distance from `solutions`: higher is better.

        The arguments are as for `fit`. If some of `y` is NaN there is no regret, and the score is
        the estimated objective that `report` gives, with the sign that makes higher better.
        For a two-stage problem it is the realised objective, with that sign.
        """
        fitted, given = self._current(), {"y": y, "solutions": solutions, "groups": groups}
        rows, layout = fitted.rows(
            X, given | {"items": items, "sample_weight": sample_weight} | data
        )
        if isinstance(rows, Outcomes):
            return -float(
                rows[np.flatnonzero(rows.is_scored)].losses_of(fitted.models[CHOSEN]).mean()
            )
        pred = fitted.models[CHOSEN].predict(rows)
        with layout.naming():
            if rows.is_partial:
                return Estimated.of(rows, fitted.models[TWO_STAGE_TREES].predict(rows), 0).score(
                    pred
                )
            return 0.0 - float(rows.losses(pred).mean()) / rows.unit

    def report(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        groups: Ids = None,
        items: Ids = None,
        solutions: ArrayLike | None = None,
        **data: ArrayLike,
    ) -> Comparison:
        """The gain over simple baselines, and the features behind it, on rows new to `fit`.

        The arguments are as for `fit`. Beside `y`, `solutions` are what was really chosen, and the
        report gives the gain over that too. Copies of an instance count once.

        Raises:
            InputError: for rows that `fit` has seen, near copies of those, or rows whose time is
                before the end of training.
        """
        given = {"y": y, "solutions": solutions, "groups": groups, "items": items} | data
        return _report.compare(self._scores(X, given), self.summary_)

    def _scores(self, X: Any, given: Arguments, terms: Terms | None = None) -> Scores:
        fitted, given = self._current(), {"y": None, "solutions": None} | given
        made = None if given["y"] is None else given.pop("solutions")
        rows, layout = fitted.rows(X, given)
        rows = rows if made is None else plans.with_made(fitted, X, rows, layout, made)
        times = self._times(X, given, layout)
        if times is None and self._series and self._series.last is not None and not layout.groups:
            times = _times.unshuffled(X)
        used, notes = _report.unseen(fitted.fingerprints(rows), times, fitted.seen, self._series)
        dependence = Dependence(used)
        if len(used) > 1:
            rows, times = rows[used], None if times is None else times[used]
            originals = _copies.originals(_copies.signature(*fitted.fingerprints(rows)))
            dependence = self._dependence(rows, originals, times, self._series is not None)
        if self._series:
            dependence = replace(dependence, memory=max(dependence.memory, self._series.memory))
        scored: Any = (scenario_report if isinstance(rows, Outcomes) else _report).scored
        scores: Scores = scored(fitted.models, rows, dependence, notes)
        target = () if isinstance(rows, Outcomes) else fitted.sources.get("y", ())
        terms = terms or Terms.of(target, fitted.sources.get("groups", ()))
        features = importances(fitted, rows[dependence.distinct], terms.features)
        return replace(scores, features=features, terms=terms)

    def save(self, path: PathLike) -> None:
        """Write data only. A problem that is code, such as an Oracle, must be given to `load`.

        Args:
            path: the file, which is written whole or not at all.
        """
        fitted = self._current()
        try:
            json.dumps(self.metadata_)
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata_ must hold only what JSON can ({error}).") from error
        settings = {name: _plain(value) for name, value in self.get_params(deep=False).items()}
        settings = {name: value for name, value in settings.items() if value is not None}
        facts = fitted.facts | {"metadata": self.metadata_, "settings": settings}
        _stored.write(path, replace(fitted, facts=facts))

    def get_metadata_routing(self) -> MetadataRequest:
        """Asks for the ids and the problem's data, which `**data` hides from `set_fit_request`."""
        request = super().get_metadata_routing()
        for name in ("groups", "items", *innermost(self.problem)._data_names):
            request.fit.add_request(param=name, alias=True)
            request.score.add_request(param=name, alias=True)
        return request

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan, tags.target_tags.single_output = True, False
        return tags

    def _current(self) -> Fitted:
        """With the problem as it is now set."""
        if not hasattr(self, "_fitted"):
            raise _NotFitted("This DecisionRegressor is not fitted yet. Call fit first.")
        return replace(self._fitted, problem=self.problem)


def load(path: PathLike, problem: Problem | TwoStage | None = None) -> DecisionRegressor:
    """Read what `DecisionRegressor.save` wrote. No code in the file can run.

    Args:
        path: the file.
        problem: replaces the stored one. An `Oracle` is not stored, and must be given.

    Example:
        >>> import os, tempfile
        >>> problem, x, values = ag.data.knapsack(40)
        >>> model = ag.fit.DecisionRegressor(problem, method="squared_error", epochs=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.fit(x, values).save(path := os.path.join(folder, "model"))
        ...     ag.fit.load(path).decide(x).shape
        (40, 10)
    """
    with _stored.reading(path, problem) as fitted:
        return DecisionRegressor(fitted.problem, **fitted.facts["settings"])._settle(fitted)


def _seed(random_state: int | np.random.RandomState | None) -> int:
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(
            "random_state must be None, a RandomState or an integer from 0 to 2**32 - 1, not "
            f"{random_state!r}."
        ) from error


def _weighted(rows: Rows) -> Integers | slice:
    """The rows that have some weight."""
    if (count := np.count_nonzero(rows.weights)) < 2 or not rows.x.shape[-1]:
        raise InputError(
            "fit needs at least 2 instances of some weight, and 1 feature, but has "
            f"{count} and {rows.x.shape[-1]}."
        )
    if rows.known is not None and not rows.known.any():
        raise InputError("y has no finite number. Pass at least some observed outcomes.")
    return slice(None) if count == len(rows) else np.flatnonzero(rows.weights)


def _plain(setting: object) -> object:
    """What JSON can hold of a setting: None for an object."""
    if isinstance(setting, list | tuple | range | np.ndarray):
        return None if None in (own := list(map(_plain, setting))) else own
    if isinstance(setting, str | bool):
        return setting
    if isinstance(setting, Real):
        return int(setting) if isinstance(setting, Integral) else float(setting)
    return None

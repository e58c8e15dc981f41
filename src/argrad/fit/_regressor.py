"""The estimator: its scikit-learn face."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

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
from argrad.fit import _copies, _report, _splits, _stored, _times
from argrad.fit._candidates import candidates
from argrad.fit._executor import on_executor
from argrad.fit._extrapolation import warn_if_far
from argrad.fit._leaks import Guard
from argrad.fit._model import CHOSEN, LEAST_SQUARES, Model
from argrad.fit._report import Comparison, Series
from argrad.fit._rows import Rows, checked_features, checked_rows
from argrad.fit._search import Choice, Trial, search
from argrad.fit._splits import Dependence
from argrad.fit.descent import Method
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.columns import as_fitted, check_same_rows, like_fitted, names_of
from argrad.problems.wrappers.wrapper import innermost

__all__ = ["Comparison", "DecisionRegressor", "Trial", "load"]


class _NotFitted(ArgradError, NotFittedError):  # type: ignore[misc]
    pass


class DecisionRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the costs of a problem from features, so that the decisions on them are good.

    `fit` tries least squares, transforms of the costs, a network, trees and training through the
    solver. It keeps the simplest whose validation regret is as good as any, and fits that on all
    rows. `summary_` says which, and `trials_` lists them all.

    Args:
        problem: what is solved for each instance.
        model: "auto", "linear", "network", or "trees" (LightGBM).
        method: "auto", "squared_error", the name of a method such as "spo+", or a layer or loss.
        split: "time" validates on later rows only, and "random" on any. "auto" goes by time if
            the index of X or y has times, or if the outcomes of successive rows are correlated.
        known: the names or positions of features that are known before the decision, although
            they give the target away. True stands for all.
        validation_fraction: the share of the rows in a validation fold.
        epochs: the most for each candidate.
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
        problem: Problem,
        *,
        model: str = "auto",
        method: str | Method = "auto",
        split: str = "auto",
        known: bool | Sequence[str | int] = False,
        validation_fraction: float = 0.2,
        epochs: int = 30,
        verbose: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.problem = problem
        self.model = model
        self.method = method
        self.split = split
        self.known = known
        self.validation_fraction = validation_fraction
        self.epochs = epochs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        solutions: ArrayLike | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        **data: ArrayLike,
    ) -> Self:
        """Learn from the costs `y`, or if those are unknown from the `solutions` that were chosen.

        Args:
            X: (instances, features), or (instances, items, features) for one model shared by all
                items.
            y: the true costs, (instances, *problem.shape) or flat.
            sample_weight: (instances,), each 0 or more.
            solutions: in place of `y`, and of its shape.
            executor: where slow solves run.
            checkpoint: a folder in which the instances' optima are kept, and found again.
            **data: the problem's, for each instance.

        Raises:
            InputError: if features that are not `known` give the target away.
        """
        check_problem(self.problem)
        check_choice("split", self.split, ("auto", "random", "time"))
        self._check_settings()
        x, problem = checked_features(self.problem, X), on_executor(self.problem, executor)
        names, labels = _column_names(X), solutions if y is None else y
        check_same_rows(
            {"X": X, "y": y, "solutions": solutions, "sample_weight": sample_weight} | data
        )
        guard = _guard(self.known, names, x.shape[-1])
        with self._working() as on_progress:
            on_progress("Solving each instance", 0.0)
            rows = checked_rows(problem, x, y, solutions, sample_weight, data, checkpoint)
            times = None if self.split == "random" else _times.of_index(X, labels)
            used = weighted(rows)
            rows, times = rows[used], None if times is None else times[used]
            seen = _copies.signature(rows.x, rows.costs, rows.solutions)
            groups, order = _copies.originals(seen), _times.unshuffled(X)
            if self.split == "auto" and times is None and order is not None:
                is_series = Dependence.of(rows.target, groups, order[used]).gap
                times = order[used] if is_series else None
            dependence = self._dependence(rows, groups, times)
            choice = self._search(rows, dependence, guard, on_progress)
            models = choice.fitted(rows)
        facts = {"shape": x.shape[1:], "columns": names, "data": sorted(data)}
        series = None if dependence.times is None else Series.of(dependence.memory, times)
        return self._adopt(
            choice, models, seen, facts | {"targets": names_of(labels), "series": series}
        )

    def _check_settings(self) -> None:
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
            rows.target, groups, np.arange(0.0, len(rows)) if times is None else times
        )
        is_series = is_series or self.split == "time" or times is not None or found.gap > 0
        return found if is_series else Dependence(groups)

    def _search(
        self, rows: Rows, dependence: Dependence, guard: Guard, on_progress: OnProgress
    ) -> Choice:
        plan, seed = candidates(self.model, self.method, rows), _seed(self.random_state)
        guard.check_features(rows, dependence.distinct)
        fraction, rng = float(self.validation_fraction), np.random.default_rng(seed)
        folds = _splits.folds(dependence, self.problem._size, fraction, rng)
        return search(plan, rows, folds, guard, int(self.epochs), seed, on_progress)

    def _adopt(
        self,
        choice: Choice,
        models: dict[str, Model],
        seen: _copies.Signature,
        facts: Mapping[str, object],
    ) -> Self:
        own = {"summary": choice.summary(models[CHOSEN]), "trials": choice.trials, "metadata": {}}
        return self._settle(models, seen, {**facts, **own})

    def _settle(
        self, models: dict[str, Model], seen: _copies.Signature, facts: Mapping[str, Any]
    ) -> Self:
        self._models, self._seen, self._shape = models, seen, tuple(facts["shape"])
        self._data_names, self._targets = list(facts["data"]), facts.get("targets")
        series = facts.get("series")
        self._series = (
            Series(int(series[0]), *(x and float(x) for x in series[1:])) if series else None
        )
        self.n_features_in_: int = self._shape[-1]
        self.summary_: str = str(facts["summary"])
        self.trials_: list[Trial] = [Trial(*trial) for trial in facts["trials"]]
        self.metadata_: dict[str, Any] = dict(facts["metadata"])
        self.__dict__.pop("feature_names_in_", None)
        if facts["columns"] is not None:
            self.feature_names_in_ = np.array(facts["columns"], object)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """The costs to decide on. A model trained through the solver may bend them for that.

        Args:
            X: the features, shaped as in `fit`.

        Returns:
            An array (instances, *problem.shape), or a DataFrame if `fit` matched columns to names.
        """
        x = self._features(X)
        pred = self._models[CHOSEN].predict(x).reshape(len(x), *self.problem.shape)
        return like_fitted(self.problem, pred, self._targets, X)

    def decide(self, X: ArrayLike, **data: ArrayLike) -> Any:
        """The best decision for each instance's predicted costs.

        Args:
            X: the features, shaped as in `fit`.
            **data: the problem's, for each instance. All that `fit` was given is needed.

        Returns:
            The decisions, of the kind and shape that `predict` gives.
        """
        pred, frame = self.predict(X), self._models[LEAST_SQUARES].frame
        warn_if_far(frame, len(self._seen["solutions"]), self._features(X), self._columns)
        return self.problem.decide(pred, **self._data(data))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        solutions: ArrayLike | None = None,
        **data: ArrayLike,
    ) -> float:
        """Minus the normalized regret, or distance from `solutions`: higher is better.

        The arguments are as for `fit`.
        """
        rows = self._rows(X, y, solutions, sample_weight, data)
        return 0.0 - float(rows.losses(self._models[CHOSEN].predict(rows.x)).mean()) / rows.unit

    def report(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        solutions: ArrayLike | None = None,
        **data: ArrayLike,
    ) -> Comparison:
        """The regret beside that of simple baselines, on rows that `fit` has not seen.

        The arguments are as for `fit`. Copies of an instance count once.

        Raises:
            InputError: for rows that `fit` has seen, near copies of those, or rows whose time is
                before the end of training.
        """
        rows = self._rows(X, y, solutions, None, data)
        times = None if self.split == "random" else _times.of_index(X, y, solutions)
        if times is None and self._series and self._series.last is not None:
            times = _times.unshuffled(X)
        used, notes = _report.unseen(rows, times, self._seen, self._series)
        dependence = Dependence(used)
        if len(used) > 1:
            rows, times = rows[used], None if times is None else times[used]
            groups = _copies.originals(_copies.signature(rows.x, rows.costs, rows.solutions))
            dependence = self._dependence(rows, groups, times, self._series is not None)
        if self._series:
            dependence = replace(dependence, memory=max(dependence.memory, self._series.memory))
        return _report.compare(self._models, rows, dependence, self.summary_, notes)

    def save(self, path: PathLike) -> None:
        """Write data only. A problem that is code, such as an Oracle, must be given to `load`.

        Args:
            path: the file, which is written whole or not at all.
        """
        self._check_fitted()
        try:
            json.dumps(self.metadata_)
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata_ must hold only what JSON can ({error}).") from error
        settings = {name: _plain(value) for name, value in self.get_params(deep=False).items()}
        settings = {name: value for name, value in settings.items() if value is not None}
        facts: dict[str, Any] = {"metadata": self.metadata_, "settings": settings}
        facts |= {"summary": self.summary_, "trials": self.trials_, "shape": self._shape}
        facts |= {"columns": self._columns, "data": self._data_names, "targets": self._targets}
        facts["series"] = self._series
        _stored.write(path, _stored.Stored(self.problem, self._models, self._seen, facts))

    def get_metadata_routing(self) -> MetadataRequest:
        """Asks for the problem's data, which `**data` hides from `set_fit_request`."""
        request = super().get_metadata_routing()
        for name in innermost(self.problem)._data_names:
            request.fit.add_request(param=name, alias=True)
            request.score.add_request(param=name, alias=True)
        return request

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    @property
    def _columns(self) -> list[str] | None:
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _check_fitted(self) -> None:
        if not hasattr(self, "_models"):
            raise _NotFitted("This DecisionRegressor is not fitted yet. Call fit first.")

    def _features(self, X: ArrayLike) -> Floats:
        self._check_fitted()
        names = _column_names(X)
        if names and self._columns and names != self._columns:
            raise InputError(
                f"X has the columns {names}, but fit had {self._columns}. Pass those, in order."
            )
        x = checked_features(self.problem, X)
        if x.shape[1:] != self._shape:
            raise InputError(
                f"An instance in X has features of shape {x.shape[1:]}, but in fit {self._shape}."
            )
        return x

    def _data(self, data: dict[str, ArrayLike]) -> dict[str, Any]:
        """The problem's own arrays must not silently stand in for those that fit was given."""
        if missing := [name for name in self._data_names if name not in data]:
            raise InputError(
                f"fit was given {missing[0]}=, so pass that here too. Under scikit-learn's model "
                "selection, call sklearn.set_config(enable_metadata_routing=True)."
            )
        return {name: x if names_of(x) else np.asarray(x) for name, x in data.items()}

    def _rows(
        self,
        X: ArrayLike,
        y: ArrayLike | None,
        solutions: ArrayLike | None,
        weights: ArrayLike | None,
        data: dict[str, ArrayLike],
    ) -> Rows:
        x = self._features(X)
        check_same_rows({"X": X, "y": y, "solutions": solutions, "sample_weight": weights} | data)
        y = as_fitted(self.problem, "y", y, self._targets)
        solutions = as_fitted(self.problem, "solutions", solutions, self._targets)
        return checked_rows(self.problem, x, y, solutions, weights, self._data(data))


def load(path: PathLike, problem: Problem | None = None) -> DecisionRegressor:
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
    with _stored.reading(path, problem) as (own, models, seen, facts):
        return DecisionRegressor(own, **facts["settings"])._settle(models, seen, facts)


def _seed(random_state: int | np.random.RandomState | None) -> int:
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(
            "random_state must be None, a RandomState or an integer from 0 to 2**32 - 1, not "
            f"{random_state!r}."
        ) from error


def weighted(rows: Rows) -> Integers | slice:
    """The rows that have some weight."""
    if (count := np.count_nonzero(rows.weights)) < 2 or not rows.x.shape[-1]:
        raise InputError(
            "fit needs at least 2 instances of some weight, and 1 feature, but has "
            f"{count} and {rows.x.shape[-1]}."
        )
    return slice(None) if count == len(rows) else np.flatnonzero(rows.weights)


def _guard(known: bool | Sequence[str | int], names: list[str] | None, count: int) -> Guard:
    keys: Sequence[str | int] = names or range(count)
    if isinstance(known, bool | np.bool_):
        known = range(count * bool(known))
    places = {key: place for own in (range(count), keys) for place, key in enumerate(own)}
    if np.ndim(known) != 1 or not all(key in places for key in known):
        raise InputError(
            "known must be True, False, or a list of the names or positions of some of the "
            f"{count} features, not {known!r}."
        )

    def remedy(features: list[int]) -> str:
        wanted = [keys[place] for place in sorted({*features, *(places[key] for key in known)})]
        return (
            "Drop from X what is not known before the decision, or confirm that it is: "
            f"known={wanted if len(wanted) <= 12 else True}."
        )

    return Guard([f"feature {key!r}" for key in keys], {places[key] for key in known}, remedy)


def _plain(setting: object) -> object:
    """What JSON can hold of a setting: None for an object."""
    if isinstance(setting, list | tuple | range | np.ndarray):
        return list(map(_plain, setting))
    if isinstance(setting, str | bool):
        return setting
    if isinstance(setting, Real):
        return int(setting) if isinstance(setting, Integral) else float(setting)
    return None


def _column_names(X: ArrayLike) -> list[str] | None:
    columns = list(getattr(X, "columns", ()))
    return [str(name) for name in columns] if any(isinstance(x, str) for x in columns) else None

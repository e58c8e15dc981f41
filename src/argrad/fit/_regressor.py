"""The estimator: its scikit-learn face."""

import json
from concurrent.futures import Executor
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from threadpoolctl import threadpool_limits

from argrad._console import progress
from argrad._runtime.answers import Floats
from argrad._runtime.files import PathLike
from argrad.errors import ArgradError, InputError, check_choice, check_count
from argrad.fit import _report, _search, _stored
from argrad.fit._candidates import candidates
from argrad.fit._executor import on_executor
from argrad.fit._model import CHOSEN, Model
from argrad.fit._report import Comparison
from argrad.fit._rows import Rows, checked_features, checked_rows
from argrad.fit._search import Trial
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.columns import as_fitted, like_fitted, names_of
from argrad.problems.wrappers.wrapper import innermost

__all__ = ["Comparison", "DecisionRegressor", "Trial", "load"]


class _NotFitted(ArgradError, NotFittedError):  # type: ignore[misc]
    pass


class DecisionRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the costs of a problem from features, so that the decisions on them are good.

    `fit` tries least squares, transforms of the costs, a network, trees and training through the
    solver. It keeps the simplest whose validation regret is as good as any, and fits that on all
    rows. `summary_` says which, and `trials_` lists them all.

    model: "auto", "linear", "network", or "trees" (LightGBM).
    method: "auto", "squared_error", the name of a method such as "spo+", or a layer or loss.
    split: "random", or "time" for rows in order of time, to validate on later rows only.
    validation_fraction: the share of the rows in a validation fold.
    epochs: the most for each candidate.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        model: str = "auto",
        method: Any = "auto",
        split: str = "random",
        validation_fraction: float = 0.2,
        epochs: int = 30,
        verbose: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.problem = problem
        self.model = model
        self.method = method
        self.split = split
        self.validation_fraction = validation_fraction
        self.epochs = epochs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        solutions: Any = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        **data: Any,
    ) -> Self:
        """Learn from the costs `y`, or if those are unknown from the `solutions` that were chosen.

        X is (instances, features), or (instances, items, features) for one model shared by all
        items. `data` is the problem's, for each instance. Slow solves go to `executor`. The
        instances' optima are kept in the folder `checkpoint`, and found there again.
        """
        check_problem(self.problem)
        check_choice("split", self.split, ("random", "time"))
        epochs, fraction = check_count("epochs", self.epochs), self.validation_fraction
        if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
            raise InputError(f"validation_fraction must be between 0 and 1, not {fraction!r}.")
        seed = _seed(self.random_state)
        x, problem = checked_features(self.problem, X), on_executor(self.problem, executor)
        # OpenMP's threads spin, which on a busy machine makes the trees many times slower.
        with progress(self.verbose) as on_progress, threadpool_limits(1, "openmp"):
            on_progress("Solving each instance", 0.0)
            rows = checked_rows(problem, x, y, solutions, sample_weight, data, checkpoint)
            rows = rows if rows.weights.all() else rows[rows.weights > 0]
            if len(rows) < 2 or not x.shape[-1]:
                raise InputError(
                    "fit needs at least 2 instances of some weight, and 1 feature, but has "
                    f"{len(rows)} and {x.shape[-1]}."
                )
            plan, rng = candidates(self.model, self.method, rows), np.random.default_rng(seed)
            folds = _search.folds(len(rows), self.problem._size, self.split, float(fraction), rng)
            model, baselines, trials = _search.search(plan, rows, folds, epochs, seed, on_progress)
        names, (chosen,) = _column_names(X), (trial.name for trial in trials if trial.chosen)
        facts = {"summary": chosen + _details(model), "trials": trials, "metadata": {}}
        facts |= {"shape": x.shape[1:], "columns": names, "data": sorted(data)}
        facts["targets"] = names_of(solutions if y is None else y)
        return self._settle({CHOSEN: model} | baselines, _report.fingerprints(rows), facts)

    def _settle(self, models: dict[str, Model], seen: dict[str, Any], facts: Any) -> Self:
        self._models, self._seen, self._shape = models, seen, tuple(facts["shape"])
        self._data_names, self._targets = list(facts["data"]), facts.get("targets")
        self.n_features_in_: int = self._shape[-1]
        self.summary_: str = str(facts["summary"])
        self.trials_: list[Trial] = [Trial(*trial) for trial in facts["trials"]]
        self.metadata_: dict[str, Any] = dict(facts["metadata"])
        self.__dict__.pop("feature_names_in_", None)
        if facts["columns"] is not None:
            self.feature_names_in_ = np.array(facts["columns"], object)
        return self

    def predict(self, X: Any) -> Any:
        """The costs to decide on. A model trained through the solver may bend them for that."""
        x = self._features(X)
        pred = self._models[CHOSEN].predict(x).reshape(len(x), *self.problem.shape)
        return like_fitted(self.problem, pred, self._targets, X)

    def decide(self, X: Any, **data: Any) -> Any:
        """The best decision for each instance's predicted costs."""
        pred = self.predict(X)
        return self.problem.decide(pred, **self._data(data))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        solutions: Any = None,
        **data: Any,
    ) -> float:
        """Minus the normalized regret, or distance from `solutions`: higher is better."""
        rows = self._rows(X, y, solutions, sample_weight, data)
        return 0.0 - float(rows.losses(self._models[CHOSEN].predict(rows.x)).mean()) / rows.unit

    def report(self, X: Any, y: Any = None, *, solutions: Any = None, **data: Any) -> Comparison:
        """The regret beside that of simple baselines, on rows that `fit` has not seen."""
        rows = self._rows(X, y, solutions, None, data)
        _report.refuse_seen(rows, self._seen)
        return _report.compare(self._models, rows, self.split == "time", self.summary_)

    def save(self, path: PathLike) -> None:
        """Write data only. A problem that is code, such as an Oracle, must be given to `load`."""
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
        _stored.write(path, _stored.Stored(self.problem, self._models, self._seen, facts))

    def get_metadata_routing(self) -> Any:
        """Asks for the problem's data, which `**data` hides from `set_fit_request`."""
        request = super().get_metadata_routing()
        for name in innermost(self.problem)._data_names:
            request.fit.add_request(param=name, alias=True)
            request.score.add_request(param=name, alias=True)
        return request

    def __sklearn_tags__(self) -> Any:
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

    def _features(self, X: Any) -> Floats:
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

    def _data(self, data: dict[str, Any]) -> dict[str, Any]:
        """The problem's own arrays must not silently stand in for those that fit was given."""
        if missing := [name for name in self._data_names if name not in data]:
            raise InputError(
                f"fit was given {missing[0]}=, so pass that here too. Under scikit-learn's model "
                "selection, call sklearn.set_config(enable_metadata_routing=True)."
            )
        return {name: x if names_of(x) else np.asarray(x) for name, x in data.items()}

    def _rows(self, X: Any, y: Any, solutions: Any, weights: Any, data: dict[str, Any]) -> Rows:
        x = self._features(X)
        y = as_fitted(self.problem, "y", y, self._targets)
        solutions = as_fitted(self.problem, "solutions", solutions, self._targets)
        return checked_rows(self.problem, x, y, solutions, weights, self._data(data))


def load(path: PathLike, problem: Problem | None = None) -> DecisionRegressor:
    """Read what `save` wrote; no code in it can run. A given `problem` replaces the stored one."""
    with _stored.reading(path, problem) as (own, models, seen, facts):
        return DecisionRegressor(own, **facts["settings"])._settle(models, seen, facts)


def _seed(random_state: Any) -> int:
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise InputError(
            "random_state must be None, a RandomState or an integer from 0 to 2**32 - 1, not "
            f"{random_state!r}."
        ) from error


def _plain(setting: Any) -> Any:
    """What JSON can hold of a setting: None for an object."""
    if isinstance(setting, str | bool):
        return setting
    if isinstance(setting, Real):
        return int(setting) if isinstance(setting, Integral) else float(setting)
    return None


def _column_names(X: Any) -> list[str] | None:
    columns = list(getattr(X, "columns", ()))
    return [str(name) for name in columns] if any(isinstance(x, str) for x in columns) else None


def _details(model: Model) -> str:
    frame, target = model.frame, "cost"
    if frame.multiplier >= 0:
        target = f"(cost / feature {frame.multiplier})"
    if frame.power != 1:
        target += f" ** {frame.power:g}"
    details = "" if target == "cost" else f", on {target}"
    return details + (", with features relative to their instance" if frame.relative else "")

"""The user's own scikit-learn regressor as a stage.

Where it is affine, or a sum of trees, it becomes plain arrays as every other model, and so can be
saved. A Pipeline prepares features itself, so it gets X as that was given.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import _safe_indexing, get_tags  # which is documented, despite its name
from sklearn.utils.validation import has_fit_parameter

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.fit._forest import Forest, joined, of_lightgbm, of_sklearn_trees
from argrad.fit._model import Frame, Model
from argrad.fit._regression import standardised
from argrad.fit._rows import Instances, Rows
from argrad.fit._sklearn_internals import of_histogram_boosting

Regressor = Any  # scikit-learn has no types

_CHECKED = 2000  # rows on which plain arrays must predict as the regressor does


class Wrapped(NamedTuple):
    """One regressor for all outputs, or one for each. Of the frame's output side, only `center`."""

    frame: Frame
    regressors: list[Regressor]

    def predict(self, rows: Instances) -> Floats:
        if not len(rows.x):
            return np.zeros((0, rows.outputs))
        return self.output(_features(self.regressors[0], self.frame, rows)) + self.frame.center

    def output(self, features: Any) -> Floats:
        return np.column_stack([own.predict(features) for own in self.regressors]).astype(float)


def is_regressor(model: object) -> bool:
    return (
        not isinstance(model, type)
        and all(
            hasattr(model, name) for name in ("fit", "predict", "get_params", "__sklearn_tags__")
        )
        and get_tags(model).estimator_type != "classifier"
    )


def fitted(
    regressor: Regressor, rows: Rows, _: object, rng: np.random.Generator
) -> Iterator[Model | Wrapped]:
    """Clones of it, on the costs that are known."""
    settings, seed = regressor.get_params(), int(rng.integers(2**31))
    seeds = {x: seed for x in settings if x.endswith("random_state") and settings[x] is None}
    features, regressors = _features(regressor, frame := standardised(rows), rows), []
    is_joint = get_tags(regressor).target_tags.multi_output and rows.known is None
    targets = [rows.target] if is_joint and rows.outputs > 1 else rows.target.T
    weights = np.broadcast_to(rows.cell_weights, rows.target.shape).T
    for y, own in zip(targets, weights, strict=False):
        own = own if own.any() else own + 1  # an item that was never observed gets the mean of all
        used, fresh = np.flatnonzero(own), clone(regressor).set_params(**seeds)
        options = _weighted(fresh, own[used])
        regressors.append(fresh.fit(_safe_indexing(features, used), y[used], **options))
    model = Wrapped(frame, [getattr(own, "best_estimator_", own) for own in regressors])
    yield model if _has_pipeline(regressor) else _plain(model, features, rng) or model


def _has_pipeline(regressor: Regressor) -> bool:
    return any(isinstance(x, Pipeline) for x in (regressor, *regressor.get_params().values()))


def _features(regressor: Regressor, frame: Frame, rows: Instances) -> Any:
    if not _has_pipeline(regressor):
        return frame.inputs(rows)
    table, places = rows.given or (None, None)
    if table is None or places is None:
        return rows.x
    return _safe_indexing(table(), places.clip(0))  # an item with no row is never chosen


def _weighted(regressor: Regressor, weights: Floats) -> dict[str, Floats]:
    if not np.ptp(weights):
        return {}
    name, last = regressor.steps[-1] if isinstance(regressor, Pipeline) else ("", regressor)
    if not has_fit_parameter(last, "sample_weight"):
        raise InputError(
            f"{type(last).__name__} takes no sample_weight. Leave that out, or use another model."
        )
    return {f"{name}__sample_weight".removeprefix("__"): weights}


def _plain(model: Wrapped, inputs: Floats, rng: np.random.Generator) -> Model | None:
    """None if it has no such form, or if that predicts anything else."""
    width, outputs = inputs.shape[1], len(model.frame.center)
    sample = inputs[rng.permutation(len(inputs))[:_CHECKED]]
    sample = np.vstack([sample, 3 * rng.standard_normal((100, width), np.float32)])
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        if hasattr(model.regressors[0], "coef_"):
            ends = model.output(np.eye(width + 1, width))
            plain = Model(model.frame, [ends[:-1] - ends[-1], ends[-1]], [])
        else:
            forests = list(map(_forest, model.regressors))
            forest = joined(own._replace(columns=own.columns + i) for i, own in enumerate(forests))
            plain = Model(model.frame, [np.zeros((width, outputs)), np.zeros(outputs)], [], forest)
        theirs = model.output(sample)
        if abs(plain.output(sample) - theirs).max() <= 1e-4 * theirs.std(axis=0).max():
            return plain
    return None


def _forest(regressor: Regressor) -> Forest:
    if hasattr(regressor, "booster_"):
        return of_lightgbm(regressor.booster_, 0)
    if isinstance(regressor, ensemble.HistGradientBoostingRegressor):
        return of_histogram_boosting(regressor, regressor.n_iter_)
    if isinstance(regressor, ensemble.GradientBoostingRegressor):
        start = float(regressor.init_.constant_.item())
        return of_sklearn_trees(regressor.estimators_[:, 0], regressor.learning_rate, start)
    trees = [regressor] if isinstance(regressor, DecisionTreeRegressor) else regressor.estimators_
    return of_sklearn_trees(trees, 1 / len(trees))

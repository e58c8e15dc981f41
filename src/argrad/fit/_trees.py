"""Stages that add trees to a model."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from argrad._runtime.threads import thread_count
from argrad.errors import require
from argrad.fit._forest import joined, of_lightgbm, of_sklearn_trees
from argrad.fit._model import Model, flat
from argrad.fit._regression import blank, calibrated, row_weights
from argrad.fit._rows import Rows
from argrad.fit._sklearn_internals import boosted_forests
from argrad.fit._training import Builder, gradient_for

_ROUNDS = 10  # of LightGBM, between two looks at the validation rows
_FEW = 10_000  # costs, whose forest is grown before threads have started


def two_stage_trees(rows: Rows, start: Model | None, rng: np.random.Generator) -> Iterator[Model]:
    """scikit-learn's, by squared error, on what `start` leaves unexplained.

    For one output they are boosted. For many, a random forest serves them all with each tree.
    """
    start = start or next(blank(rows))
    inputs, weights = flat(start.frame.inputs(rows.x)), row_weights(rows)
    residuals = start.frame.outputs(rows.x, rows.target) - start.output(inputs)
    given = None if np.ptp(weights) == 0 else weights  # which is quicker
    seed = int(rng.integers(2**31))
    if residuals.shape[1] > 1:
        forest = RandomForestRegressor(
            32,
            min_samples_leaf=5,
            max_leaf_nodes=min(max(40_000 // residuals.shape[1], 32), 512),  # bounds the file
            max_features=min(0.8, 2 / np.sqrt(inputs.shape[1])),
            max_samples=10_000 if len(inputs) > 10_000 else None,
            n_jobs=thread_count() if residuals.size > _FEW else 1,
            random_state=seed,
        )
        grown = of_sklearn_trees(forest.fit(inputs, residuals, given), 1 / forest.n_estimators)
        yield calibrated(start._replace(forest=grown), rows)
        return
    for grown in boosted_forests(inputs, residuals[:, 0], given, seed):
        yield calibrated(start._replace(forest=grown), rows)


def boosted(
    builder: Builder | None, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """LightGBM, whose trees follow the gradient of a method, or with None of the squared error."""
    lightgbm = require("lightgbm", "trees")
    model, inputs = start, flat(start.frame.inputs(rows.x))
    first, gradient = start.output(inputs), gradient_for(builder, start.frame, rows, rng)
    curvature = np.broadcast_to(row_weights(rows)[:, None], first.shape)
    settings = {"objective": "none", "num_class": first.shape[1], "learning_rate": step / _ROUNDS}
    settings |= {"num_leaves": 31 if len(inputs) > 10_000 else 7, "feature_pre_filter": False}
    settings |= {"deterministic": True, "force_col_wise": True, "seed": int(rng.integers(2**31))}
    settings |= {"num_threads": thread_count(), "verbosity": -1, "min_data_in_bin": 1}
    booster = lightgbm.Booster(settings, lightgbm.Dataset(inputs, params=settings))

    def objective(added: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        d = gradient(rows, first + added.reshape(first.shape))
        return d.reshape(added.shape), curvature.reshape(added.shape)

    is_stuck = not start.frame.scale.any()  # LightGBM refuses features that are all constant
    while True:
        done = booster.current_iteration()
        is_stuck = is_stuck or any(booster.update(fobj=objective) for _ in range(_ROUNDS))
        if booster.current_iteration() > done:
            forests = [model.forest] if model.forest else []
            model = model._replace(forest=joined([*forests, of_lightgbm(booster, done)]))
        yield model if builder else calibrated(model, rows)

"""Stages that add trees to a model."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from argrad._runtime.threads import thread_count
from argrad.errors import require
from argrad.fit._forest import joined, of_lightgbm, of_sklearn_trees
from argrad.fit._model import Model
from argrad.fit._regression import blank, calibrated
from argrad.fit._rows import Rows
from argrad.fit._sklearn_internals import boosted_forests
from argrad.fit._training import Builder, for_method, gradient_for

_ROUNDS = 10  # of LightGBM, between two looks at the validation rows
_FEW = 10_000  # costs, whose forest is grown before threads have started
_MOST_ROWS = 120_000  # for scikit-learn's trees, whose size is bounded too


def two_stage_trees(rows: Rows, start: Model | None, rng: np.random.Generator) -> Iterator[Model]:
    """scikit-learn's, by squared error, on what `start` leaves unexplained.

    For one output they are boosted. For many, a random forest serves them all with each tree.
    """
    return (calibrated(model, rows) for model in _grown(rows, start, rng))


def _grown(rows: Rows, start: Model | None, rng: np.random.Generator) -> Iterator[Model]:
    is_small = start is not None and rows.has_noisy_regret  # what a start leaves is mostly noise
    start = start or next(blank(rows))
    inputs, weights = start.frame.inputs(rows), rows.cell_weights.max(axis=1)
    residuals = start.frame.outputs(rows.x, rows.target) - start.output(inputs)
    if rows.known is not None and (is_used := weights > 0).any():
        # A tree has one set of rows for all its outputs, so a gap has 0, and the others more.
        is_known = rows.known[is_used]
        residuals = residuals[is_used] * is_known / np.maximum(is_known.mean(axis=0), 1e-9)
        inputs, weights = inputs[is_used], weights[is_used]
    if len(inputs) > _MOST_ROWS:
        own = rng.choice(len(inputs), _MOST_ROWS, replace=False)
        inputs, residuals, weights = inputs[own], residuals[own], weights[own]
    weights = weights if weights.any() else weights + 1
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
        yield start._replace(forest=grown)
        return
    leaves = int(np.clip(len(inputs) // 2000, 8, 31)) if is_small else 31
    for grown in boosted_forests(inputs, residuals[:, 0], given, seed, leaves, start.frame.flagged):
        yield start._replace(forest=grown)


def small_trees(rows: Rows, _: object, rng: np.random.Generator) -> Iterator[Model]:
    """With no linear part, which trees would have to undo where the costs go in steps."""
    return two_stage_trees(rows, next(blank(rows)), rng)


def paired(rows: Rows, start: Model, rng: np.random.Generator) -> Iterator[Model]:
    """The mean of trees on a linear part and of trees alone, whose errors differ."""
    bare, half = ([share * own for own in start.linear] for share in (0.0, 0.5))
    runs = (_grown(rows, own, rng) for own in (start, start._replace(linear=bare)))
    for models in zip(*runs, strict=True):
        forest = joined(own.forest for own in models if own.forest)
        forest = forest._replace(values=forest.values / 2)
        yield calibrated(start._replace(linear=half, forest=forest), rows)


def averaged(rows: Rows, start: Model, rng: np.random.Generator) -> Iterator[Model]:
    """The mean of a network and of trees in its place, whose errors differ."""
    half = [*start.network[:-2], *(own / 2 for own in start.network[-2:])]
    for model in _grown(rows, start._replace(network=[]), rng):
        assert model.forest is not None
        forest = model.forest._replace(values=model.forest.values / 2)
        yield calibrated(start._replace(network=half, forest=forest), rows)


def boosted(
    builder: Builder | None, step: float, rows: Rows, start: Model, rng: np.random.Generator
) -> Iterator[Model]:
    """LightGBM, whose trees follow the gradient of a method, or with None of the squared error."""
    lightgbm = require("lightgbm", "trees")
    model, inputs, rows = start, start.frame.inputs(rows), for_method(builder, rows, start)
    first, gradient = start.output(inputs), gradient_for(builder, start.frame, rows, rng)
    curvature = np.broadcast_to(rows.cell_weights, first.shape)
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

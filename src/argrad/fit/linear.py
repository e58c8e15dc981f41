"""One method on one linear model, with nothing tuned: for studies that compare methods."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights
from argrad.data import DecisionDataset
from argrad.fit.descent import Method, decision_gradient, descend

_BATCH = 32


class LinearModel(NamedTuple):
    """`weights` is (features + 1, variables), with the intercept last. Predictions are flat."""

    weights: Floats

    def predict(self, features: Floats) -> Floats:
        return _with_intercept(features) @ self.weights


def least_squares(dataset: DecisionDataset) -> LinearModel:
    costs = dataset.costs.reshape(len(dataset), -1)
    return LinearModel(np.linalg.lstsq(_with_intercept(dataset.features), costs)[0])


def train(
    start: LinearModel,
    method: Method,
    dataset: DecisionDataset,
    epochs: int,
    rng: np.random.Generator,
    after_epoch: Callable[[], None] = lambda: None,
    step: float = 0.01,
) -> LinearModel:
    """The step, in standard deviations of the costs, falls linearly to zero."""
    weights = start.weights.copy()
    steps, first = epochs * math.ceil(len(dataset) / _BATCH), step * dataset.costs.std()

    def gradient_of(rows: Any) -> Weights:
        x, c, w, _z, *data = dataset[rows]
        inputs = _with_intercept(x)
        pred = (inputs @ weights).reshape(c.shape)
        d = decision_gradient(method, pred, c, w, rng, dict(*data))
        return [inputs.T @ d.reshape(len(x), -1)]

    descent = descend(
        [weights], gradient_of, len(dataset), _BATCH, lambda taken: first * (1 - taken / steps), rng
    )
    for _ in zip(range(epochs), descent, strict=False):
        after_epoch()
    return LinearModel(weights)


def _with_intercept(features: Floats) -> Floats:
    return np.column_stack([features, np.ones(len(features))])

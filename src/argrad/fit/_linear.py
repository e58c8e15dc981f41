"""A linear model of the costs: fitted by least squares, then trained on its decisions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argrad._network import Adam
from argrad.data import DecisionDataset
from argrad.layers import Layer
from argrad.losses import Loss
from argrad.solvers.answers import Floats

_BATCH = 32
_STEP = 0.01  # Adam's first step, in standard deviations of the costs


class LinearModel(NamedTuple):
    """`weights` is (features + 1, variables), with the intercept last."""

    weights: Floats

    def predict(self, features: Floats) -> Floats:
        return _with_intercept(features) @ self.weights


def least_squares(dataset: DecisionDataset) -> LinearModel:
    return LinearModel(np.linalg.lstsq(_with_intercept(dataset.features), dataset.costs)[0])


def train(
    start: LinearModel,
    method: Layer | Loss,
    dataset: DecisionDataset,
    epochs: int,
    rng: np.random.Generator,
    after_epoch: Callable[[], None],
) -> LinearModel:
    """Adam (Kingma and Ba 2015), with a step that falls linearly to zero."""
    weights = start.weights.copy()
    adam = Adam([weights])
    steps, taken = epochs * math.ceil(len(dataset) / _BATCH), 0
    first_step = _STEP * dataset.costs.std()
    for _ in range(epochs):
        for x, c, w, _z in dataset.batches(_BATCH, rng):
            inputs = _with_intercept(x)
            gradient = inputs.T @ _gradient(method, inputs @ weights, c, w, rng)
            adam.step([gradient], first_step * (1 - taken / steps))
            taken += 1
        after_epoch()
    return LinearModel(weights)


def _gradient(
    method: Layer | Loss, pred: Floats, c: Floats, w: Floats, rng: np.random.Generator
) -> Floats:
    """Of a loss; or, for a layer, of the mean of |c'decision - c'w|."""
    if isinstance(method, Loss):
        return np.asarray(method.value_and_grad(pred, c, w)[1])
    decision, pullback = method.vjp(pred, rng=rng)
    side = np.sign(((decision - w) * c).sum(axis=1, keepdims=True))
    return np.asarray(pullback(side * c / len(c)))


def _with_intercept(features: Floats) -> Floats:
    return np.column_stack([features, np.ones(len(features))])

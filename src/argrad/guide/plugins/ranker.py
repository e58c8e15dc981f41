"""A network that scores rows of features, trained with a listwise softmax loss."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Adam, Weights, backward, forward, new_network

_BATCH_SIZE = 32  # in a batch


def linear_decay(steps: int, seconds: float) -> Iterator[float]:
    """From 1 down to 0, for a learning rate, until the steps or the time run out."""
    began = time.monotonic()
    for step in range(steps):
        if (left := 1 - max(step / steps, (time.monotonic() - began) / seconds)) <= 0:
            return
        yield left


@contextmanager
def standardised(features: Floats, std: Floats, weights: Weights) -> Iterator[Floats]:
    """The features to train on. The scaling is then folded into `weights`."""
    yield (features - (mean := features.mean(axis=0))) / std
    weights[0] /= std[:, None]
    weights[1] -= mean @ weights[0]


def train_ranker(
    lists: Sequence[tuple[Floats, Floats]],
    hidden: Sequence[int],
    rng: np.random.Generator,
    steps: int = 2000,
    seconds: float = math.inf,
) -> Weights:
    """Each list is (features, labels that sum to 1), which a softmax of the scores should match."""
    every = np.concatenate([features for features, _ in lists], dtype=np.float32)
    labels = np.concatenate([labels for _, labels in lists], dtype=np.float32)
    std = every.std(axis=0)
    std[std < 1e-4] = np.inf  # a feature that never varied must not count when it does
    lengths = np.array([len(own) for _, own in lists])
    rows_of = np.split(np.arange(len(every)), lengths.cumsum()[:-1])
    weights = new_network([every.shape[1], *hidden, 1], rng, np.float32)
    weights[-2] *= 0.1
    adam = Adam(weights)
    with standardised(every, std, weights) as x:
        for left in linear_decay(steps, seconds):
            chosen = rng.integers(len(lists), size=_BATCH_SIZE)
            rows, sizes = np.concatenate([rows_of[i] for i in chosen]), lengths[chosen]
            values, starts = forward(weights, x[rows]), sizes.cumsum() - sizes
            scores = values[-1][:, 0]
            odds = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(sizes))
            error = odds / np.add.reduceat(odds, starts).repeat(sizes) - labels[rows]
            adam.step(backward(weights, values, error[:, None] / _BATCH_SIZE), 0.01 * left)
            for matrix in weights[::2]:
                matrix *= 1 - 0.003 * left
    return weights


def scores_of(weights: Weights, features: Floats) -> Floats:
    scores = forward(weights, features)[-1][:, 0]
    if not math.isfinite(scores.sum()):
        raise FloatingPointError("a score is not finite")
    return scores


def as_arrays(weights: Weights) -> dict[str, Floats]:
    return {str(place): array for place, array in enumerate(weights)}


def as_weights(arrays: Mapping[str, Floats]) -> Weights:
    return [arrays[str(place)] for place in range(len(arrays))]

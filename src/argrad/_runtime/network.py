"""A small dense network and its optimiser, in NumPy, for learning without a framework."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from argrad._runtime.answers import Floats

Weights = list[Floats]  # a matrix (inputs, outputs) and a bias for each layer, in turn


def new_network(
    sizes: Sequence[int], rng: np.random.Generator, dtype: DTypeLike = np.float64
) -> Weights:
    """With a ReLU between layers, as He et al. (2015) start them. Two sizes give a linear model."""
    weights = []
    for inputs, outputs in itertools.pairwise(sizes):
        matrix = rng.normal(0, np.sqrt(2 / max(inputs, 1)), (inputs, outputs))
        weights += [matrix.astype(dtype), np.zeros(outputs, dtype)]
    return weights


def forward(weights: Weights, x: Floats) -> list[Floats]:
    """For rows x: the input of each layer, and then the output."""
    values = [x]
    for i in range(0, len(weights), 2):
        y = values[-1] @ weights[i]
        y += weights[i + 1]
        values.append(y if i + 2 == len(weights) else np.maximum(y, 0, out=y))
    return values


def backward(weights: Weights, values: list[Floats], d: Floats) -> Weights:
    """The gradient for the weights, from the `values` of `forward` and d, that for the output."""
    gradient: Weights = []
    for layer in reversed(range(len(weights) // 2)):
        gradient[:0] = values[layer].T @ d, d.sum(axis=0)
        if layer:
            d = np.dot(d, weights[2 * layer].T)
            d *= values[layer] > 0
    return gradient


class Adam:
    """Kingma and Ba (2015). It changes `weights` in place."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._taken = weights, 0
        self._moments = [(np.zeros_like(w), np.zeros_like(w)) for w in weights]

    def step(self, gradient: Weights, size: float) -> None:
        self._taken += 1
        size *= (1 - 0.999**self._taken) ** 0.5 / (1 - 0.9**self._taken)
        for w, g, (mean, square) in zip(self._weights, gradient, self._moments, strict=True):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            w -= size * mean / (np.sqrt(square) + 1e-12)

"""From a node's LP, the probability that each integer variable is high in a good solution.

A variable is low at the floor of its LP value, or one under its upper bound if it sits there, and
high above that. So a binary variable is high at 1.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from argrad._runtime.answers import Floats
from argrad._runtime.network import Adam, Weights, backward, forward, new_network
from argrad.guide.plugins.node_lp import Matrix, Point
from argrad.guide.plugins.ranker import linear_decay, standardised

SIZES = 16, 16, 1  # of the network
_BATCH = 256


class Relaxation:
    """`free` are the integer columns that are not fixed, and `low` their low values."""

    def __init__(self, matrix: Matrix, point: Point) -> None:
        self.matrix, self.point = matrix, point
        shape = len(point.duals), len(point.x)
        self.rows = sparse.csr_array((matrix.values, matrix.columns, matrix.starts), shape)
        self.free = np.flatnonzero(matrix.integer & (point.upper - point.lower > 0.5))
        self.low = np.minimum(np.floor(point.x + 1e-6), point.upper - 1)[self.free]

    def features(self) -> NDArray[np.float32]:
        """A row for each free column. None depends on the scale of the costs or of a row."""
        matrix, (x, lower, upper, duals), free = self.matrix, self.point, self.free
        height = np.clip(x[free] - self.low, 0, 1)
        fractionality = np.zeros(len(x))
        fractionality[free] = np.minimum(height, 1 - height)
        fractional = fractionality[free] > 1e-6
        size = abs(self.rows)
        columns, pattern = size.T, size.sign().T
        priced, degree = columns @ np.abs(duals), pattern @ np.ones(len(duals))
        reduced = (matrix.costs - self.rows.T @ duals)[free]
        # What rounding is likely to cost, for one variable: the measure of a reduced cost.
        unit = (
            (priced @ fractionality) / max(fractionality.sum(), 1e-9)
            or np.abs(reduced).mean()
            or 1.0
        )
        reduced = np.where(np.abs(reduced) > 1e-9 * unit, reduced / unit, 0)
        rank = np.searchsorted(np.sort(np.abs(reduced)), np.abs(reduced))
        moved = size @ fractionality / np.maximum(size @ np.abs(x), 1e-300)
        tight = duals != 0
        return np.column_stack(
            [
                *(height, fractionality[free], fractional, (upper - lower)[free] > 1.5),
                *(np.tanh(reduced), np.tanh(5 * reduced), np.arcsinh(reduced)),
                np.log1p(rank / (1 + fractional.sum())),
                reduced * unit / (priced + np.abs(matrix.costs) + 1e-300)[free],
                np.arcsinh(matrix.costs[free] / unit),
                np.arcsinh(priced[free] / unit),
                np.log((1 + degree[free]) / (1 + degree[free].mean())),
                (pattern @ tight / np.maximum(degree, 1))[free],
                (columns @ (np.abs(duals) * np.minimum(moved, 1)) / (priced + 1e-300))[free],
                np.full(len(free), fractional.mean()),
                np.full(len(free), height.mean()),
            ]
        ).astype(np.float32)


def fit_probabilities(
    samples: Sequence[tuple[Floats, NDArray[np.bool_]]], rng: np.random.Generator, seconds: float
) -> Weights:
    """A network whose output is the log-odds. Each sample is (features, labels)."""
    every, labels = (np.concatenate(x, dtype=np.float32) for x in zip(*samples, strict=True))
    adam = Adam(weights := new_network(SIZES, rng, np.float32))
    with standardised(every, every.std(axis=0) + 0.1, weights) as x:
        for left in linear_decay(2000, seconds):
            rows = rng.integers(len(x), size=_BATCH)
            values = forward(weights, x[rows])
            error = expit(values[-1]) - labels[rows, None]
            adam.step(backward(weights, values, error / _BATCH), 0.01 * left)
    return weights

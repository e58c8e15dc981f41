"""A fitted model of the costs: a sum of linear, network and tree parts, inside a frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Weights, forward
from argrad.fit._forest import Forest

# An estimator's models: its own, and those that it is compared with.
CHOSEN = "this model"
LEAST_SQUARES, MEAN_COSTS, TWO_STAGE_TREES = "least squares", "mean costs", "blind trees"
BASELINES = LEAST_SQUARES, MEAN_COSTS, TWO_STAGE_TREES


def blocks(x: Floats) -> Iterator[slice]:
    """Runs of rows that are small enough to copy. No rows give one empty run."""
    rows = max(1, 2**18 // max(int(np.prod(x.shape[1:])), 1))
    return (slice(start, start + rows) for start in range(0, max(len(x), 1), rows))


def signed_power(x: Floats, power: float) -> Floats:
    return x if power == 1 else np.copysign(abs(x) ** power, x)


class Frame(NamedTuple):
    """From features to the inputs of the parts, and from their summed output z to costs.

    cost = gain * multiplier * signed_power(center + spread * z, 1 / power)

    `center` and `gain` have an entry for each output: one, if the items share the model.
    """

    mean: Floats
    scale: Floats  # 0 for a feature that never varied
    center: Floats
    gain: Floats
    spread: float = 1.0  # the standard deviation of the transformed costs; a key in files
    power: float = 1.0
    multiplier: int = -1  # the place of a feature, or -1 for none
    relative: bool = False  # whether an item also sees its features less their mean in the instance

    @property
    def width(self) -> int:
        return len(self.mean) * (1 + self.relative)

    def inputs(self, x: Floats) -> Floats:
        """As `x`, but float32 and of our `width`."""
        inputs = np.empty((*x.shape[:-1], self.width), np.float32)
        for rows in blocks(x):
            inputs[rows, ..., : len(self.mean)] = own = (x[rows] - self.mean) * self.scale
            if self.relative:
                inputs[rows, :, len(self.mean) :] = own - own.mean(axis=1, keepdims=True)
        return inputs

    def transformed(self, x: Floats, costs: Floats) -> Floats:
        return signed_power(costs / self._factor(x), self.power)

    def outputs(self, x: Floats, costs: Floats) -> Floats:
        """The z to aim for, with a row for each row of `flat(inputs)`."""
        z = (self.transformed(x, costs) - self.center) / self.spread
        return np.reshape(z, (-1, len(self.center)))

    def costs(self, x: Floats, z: Floats) -> Floats:
        costs = signed_power(self._inner(x, z), 1 / self.power)
        return np.asarray(costs * (self.gain * self._factor(x)))

    def pull_back(self, x: Floats, z: Floats, d: Floats) -> Floats:
        """From a gradient for the costs to one for z, but for a constant factor."""
        d = d.reshape(len(x), -1) * (self.gain * self._factor(x))
        if self.power != 1:
            d *= abs(self._inner(x, z)) ** (1 / self.power - 1)
        return np.reshape(d, z.shape)

    def _inner(self, x: Floats, z: Floats) -> Floats:
        inner = self.center + self.spread * z.astype(np.float64, copy=False)
        return inner.reshape(x.shape[:2]) if x.ndim == 3 else inner

    def _factor(self, x: Floats) -> Floats | float:
        return 1.0 if self.multiplier < 0 else x[..., self.multiplier]


class Model(NamedTuple):
    frame: Frame
    linear: Weights
    network: Weights
    forest: Forest | None = None

    def output(self, inputs: Floats) -> Floats:
        """z, for flat inputs."""
        z = np.empty((len(inputs), len(self.frame.center)))
        for rows in blocks(inputs):
            z[rows] = forward(self.linear, inputs[rows])[-1]
            if self.network:
                z[rows] += forward(self.network, inputs[rows])[-1]
        if self.forest is not None:
            self.forest.add_to(z, inputs)
        return z

    def predict(self, x: Floats) -> Floats:
        """The costs, flat."""
        frame = self.frame
        if not frame.width:
            return np.tile(frame.center, (len(x), 1))
        return np.concatenate(
            [frame.costs(x[rows], self.output(flat(frame.inputs(x[rows])))) for rows in blocks(x)]
        )


def flat(inputs: Floats) -> Floats:
    """A row for each instance, or for each item of each if the items share the model."""
    return inputs.reshape(int(np.prod(inputs.shape[:-1])), inputs.shape[-1])

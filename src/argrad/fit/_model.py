"""A fitted model of the costs: a sum of linear, network and tree parts, inside a frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.network import Weights, forward
from argrad.errors import InputError
from argrad.fit._blanks import impute
from argrad.fit._forest import Forest
from argrad.fit._rows import Instances

# An estimator's models: its own, and those that it is compared with.
CHOSEN = "this model"
LEAST_SQUARES, MEAN_COSTS, TWO_STAGE_TREES = "least squares", "mean costs", "blind trees"
BASELINES = LEAST_SQUARES, MEAN_COSTS, TWO_STAGE_TREES


def blocks(x: Floats) -> Iterator[slice]:
    """Runs of rows that are small enough to copy. No rows give one empty run."""
    rows = max(1, 2**18 // max(int(np.prod(x.shape[1:])), 1))
    return (slice(start, start + rows) for start in range(0, max(len(x), 1), rows))


def places_in(known: Integers, keys: Integers) -> Integers:
    """Of the keys in some that are sorted, or -1."""
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, -1)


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
    flagged: Integers = np.zeros(0, np.int64)  # the features with an input that tells a blank
    imputation: Floats = np.zeros((0, 0))  # see _blanks; with none, a blank counts as the mean
    keys: Integers = np.zeros(0, np.int64)  # sorted, of the items with a mean of their own

    @property
    def width(self) -> int:
        return len(self.mean) * (1 + self.relative) + len(self.flagged)

    def inputs(self, rows: Instances) -> Floats:
        """(rows, width) in float32."""
        inputs = np.empty((len(rows.x), self.width), np.float32)
        for places, offsets in _whole_blocks(rows):
            inputs[places] = self.inputs_of(rows.x[places], offsets)
        return inputs

    def inputs_of(self, x: Floats, offsets: Integers) -> Floats:
        own = np.ascontiguousarray((x - self.mean) * self.scale)
        is_blank = np.isnan(own)
        own[is_blank] = 0
        if self.imputation.size and is_blank.any():
            impute(own, is_blank, self.imputation)
        parts = [own, is_blank[:, self.flagged]]
        if self.relative:
            sizes = np.diff(offsets)
            means = np.add.reduceat(own, offsets[:-1]) / sizes[:, None]
            parts.insert(1, own - means.repeat(sizes, axis=0))
        return np.hstack(parts, dtype=np.float32)

    def transformed(self, x: Floats, costs: Floats) -> Floats:
        return signed_power(costs / self._factor(x), self.power)

    def outputs(self, x: Floats, costs: Floats) -> Floats:
        """The z to aim for."""
        return np.asarray((self.transformed(x, costs) - self.center) / self.spread)

    def costs(self, x: Floats, z: Floats) -> Floats:
        costs = signed_power(self._inner(z), 1 / self.power)
        return np.asarray(costs * (self.gain * self._factor(x)))

    def pull_back(self, x: Floats, z: Floats, d: Floats) -> Floats:
        """From a gradient for the costs to one for z, but for a constant factor."""
        d = d * (self.gain * self._factor(x))
        if self.power != 1:
            d *= abs(self._inner(z)) ** (1 / self.power - 1)
        return d

    def _inner(self, z: Floats) -> Floats:
        return self.center + self.spread * z.astype(np.float64, copy=False)

    def _factor(self, x: Floats) -> Floats | float:
        if self.multiplier < 0:
            return 1.0
        factor = x[:, self.multiplier, None]
        return np.where(np.isnan(factor), self.mean[self.multiplier], factor)


def _whole_blocks(rows: Instances) -> Iterator[tuple[slice, Integers]]:
    """As `blocks`, of whole instances, each with its own offsets."""
    step = max(1, 2**18 * len(rows) // max(rows.x.size, 1))
    for first in range(0, len(rows), step):
        offsets = rows.offsets[first : first + step + 1]
        yield slice(offsets[0], offsets[-1]), offsets - offsets[0]


class Model(NamedTuple):
    frame: Frame
    linear: Weights
    network: Weights
    forest: Forest | None = None

    def output(self, inputs: Floats) -> Floats:
        """z."""
        z = np.empty((len(inputs), len(self.frame.center)))
        for rows in blocks(inputs):
            z[rows] = forward(self.linear, inputs[rows])[-1]
            if self.network:
                z[rows] += forward(self.network, inputs[rows])[-1]
        if self.forest is not None:
            self.forest.add_to(z, inputs)
        return z

    def predict(self, rows: Instances) -> Floats:
        """The costs, (rows, outputs)."""
        frame = self.frame
        if len(frame.keys):
            if rows.keys is None:
                raise InputError("fit was given items=, so pass that here too.")
            return frame.center[places_in(frame.keys, rows.keys), None]  # the last is for a new one
        if not frame.width:  # a mean for each item, or one for all
            return np.resize(frame.center, (len(rows.x), rows.outputs))
        costs = np.empty((len(rows.x), len(frame.center)))
        for places, offsets in _whole_blocks(rows):
            x = rows.x[places]
            costs[places] = frame.costs(x, self.output(frame.inputs_of(x, offsets)))
        return costs

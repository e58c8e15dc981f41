"""The mean and scale of each outcome: linear in its features, and relative to its level.

A cell is one item of one instance. An array with a row for each item has one more at its end,
pooled over all of them, which the item -1 reads: one that training did not see.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers

LEAST_SCALE = 0.25  # a share of the usual one
LEAST_MEAN = 0.05  # a share of the item's size, at which the scale stops falling with the mean


class Cells(NamedTuple):
    x: Floats  # a row for each cell if `is_shared`, and else for each instance; NaN is a blank
    instance: Integers  # of each cell, rising from 0
    item: Integers
    is_shared: bool

    @property
    def instances(self) -> int:
        return int(self.instance.max(initial=-1)) + 1

    def complete(self, items: int) -> Integers:
        """A row for each instance that has all the items: its cells, in the items' order."""
        is_known = self.item >= 0
        counts = np.bincount(self.instance[is_known], minlength=self.instances)
        cells = np.flatnonzero(is_known & (counts == items)[self.instance])
        table = cells[np.lexsort((self.item[cells], self.instance[cells]))].reshape(-1, items)
        return np.asarray(table[(self.item[table] == np.arange(items)).all(axis=1)])  # none twice


class Features(NamedTuple):
    """A row for each cell. Too many of an instance's give way to the best few, and a regression."""

    kept: Integers
    mean: Floats  # of the instance's features, if there is a regression
    regression: Floats  # (features, items), or empty
    fill: Floats  # for blanks: the item's mean
    size: Floats  # the item's mean |outcome|, which is the last feature

    def of(self, cells: Cells, summary: Floats | None = None) -> Floats:
        """Training passes its own `summary`, the regression's predictions out of sample."""
        x = cells.x[:, self.kept] if cells.is_shared else cells.x[:, self.kept][cells.instance]
        columns = [np.where(np.isnan(x), self.fill[cells.item], x)]
        if self.regression.size:
            if summary is None:
                summary = np.nan_to_num(cells.x - self.mean) @ self.regression
            columns.append(summary[cells.instance, cells.item])
        return np.column_stack([*columns, self.size[cells.item]])


class Basis(NamedTuple):
    """An outcome is center + level * z, and the models learn z.

    The level is the item's `floor` plus a weighted sum of features in the outcome's unit, such as
    past outcomes. Those then count relative to it, so that large and small items look alike.
    """

    center: Floats
    floor: Floats
    relative: Integers  # the features that are divided by the level
    weights: Floats  # of those in the level
    low: Floats  # the rest is for each input
    high: Floats
    mean: Floats
    scale: Floats
    categories: Integers  # each dummy variable's input
    values: Floats  # and the value at which it is 1

    def level(self, x: Floats, item: Integers) -> Floats:
        return np.asarray(self.floor[item] + np.maximum(x[:, self.relative] @ self.weights, 0))

    def ratios(self, x: Floats, level: Floats) -> Floats:
        ratios = np.column_stack([x, np.log(level)])
        ratios[:, self.relative] /= level[:, None]
        return ratios

    def design(self, x: Floats, level: Floats) -> Floats:
        """The standardised inputs, their dummy variables, and a constant."""
        ratios = self.ratios(x, level)
        inputs = (np.clip(ratios, self.low, self.high) - self.mean) * self.scale
        dummies = ratios[:, self.categories].astype(np.float32) == self.values
        # The larger a column, the less a ridge penalty holds it back.
        return np.hstack([inputs, 1.5 * dummies, np.full((len(x), 1), 3.0)], dtype=np.float32)


class Located(NamedTuple):
    """Cells with their forecast. Trees split on `inputs`."""

    cells: Cells
    x: Floats
    inputs: Floats
    center: Floats
    level: Floats
    mean: Floats
    scale: Floats


class Support(NamedTuple):
    """The values that an item's outcomes can take, as far as training shows."""

    lower: Floats
    upper: Floats
    is_whole: NDArray[np.bool_]

    def nearest(self, scenarios: Floats, item: Integers) -> Floats:
        scenarios = np.clip(scenarios, self.lower[item, None], self.upper[item, None])
        return np.asarray(np.rint(scenarios, out=scenarios, where=self.is_whole[item, None]))


class Forecast(NamedTuple):
    features: Features
    basis: Basis
    support: Support
    location: Floats  # each item's coefficients for z
    spread: Floats  # each item's scale, where its mean is of its usual size
    power: float  # of the mean, with which the scale grows
    dispersion: Floats  # each item's coefficients for a factor on the scale

    def unrounded(self) -> "Forecast":
        """For a point forecast, which may be half a unit where no outcome is."""
        return self._replace(support=self.support._replace(is_whole=self.support.is_whole & False))

    def locate(self, cells: Cells) -> Located:
        x = self.features.of(cells)
        level = self.basis.level(x, cells.item)
        design = self.basis.design(x, level)
        z, factor = (
            np.einsum("cd,cd->c", design, own[cells.item])
            for own in (self.location, self.dispersion)
        )
        return self.located(cells, x, level, design, z, factor)

    def located(
        self, cells: Cells, x: Floats, level: Floats, design: Floats, z: Floats, factor: Floats
    ) -> Located:
        item, center = cells.item, self.basis.center[cells.item]
        mean = np.clip(center + level * z, self.support.lower[item], self.support.upper[item])
        growth = (abs(mean) / self.features.size[item] + LEAST_MEAN) ** self.power
        scale = self.spread[item] * growth * np.maximum(1 + factor, LEAST_SCALE)
        inputs = np.hstack([design[:, : len(self.basis.mean)], z[:, None]], dtype=np.float32)
        return Located(cells, x, inputs, center, level, mean, scale)

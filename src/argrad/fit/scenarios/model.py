"""A fitted model of scenarios: a forecast, and parts whose quantiles are averaged.

Scenarios are equally likely, and (cells, count). A column is one scenario of the instance: each
item has quantiles of its own, which stand at the ranks that the items had together in some
instances of training (Iman and Conover 1982).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from argrad._runtime.answers import Floats, Integers
from argrad.fit._forest import Forest
from argrad.fit.scenarios.forecast import Cells, Forecast, Located

POINT, SAMPLE, RESIDUAL = "point forecast", "sample average", "residual scenarios"
BASELINES = POINT, SAMPLE, RESIDUAL

# What a part's numbers are: outcomes; or those less the forecast; or that over the scale; or the
# outcomes relative to their level.
OUTCOMES, RESIDUALS, SCALED, RATIOS = range(4)
SCORES = np.linspace(-3, 3, 19)  # the normal scores of the levels that boosting learns


def frame(at: Located, kind: int) -> tuple[Floats, Floats]:
    """The shift and factor that turn numbers of that kind into outcomes."""
    zeros, ones = np.zeros(len(at.mean)), np.ones(len(at.mean))
    return [(zeros, ones), (at.mean, ones), (at.mean, at.scale), (at.center, at.level)][kind]


def midpoints(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def ranks_of(rows: Floats) -> Integers:
    """Along the last axis, whose items are before it. Ties break differently for each item."""
    ties = np.random.default_rng(0).random(rows.shape[-2:])
    return np.argsort(np.lexsort((np.broadcast_to(ties, rows.shape), rows)))


class Table(NamedTuple):
    """An item's numbers, which any `slopes` on the inputs move together."""

    kind: int
    values: Floats  # (items, count)
    slopes: Floats = np.zeros(0)

    def quantiles(self, at: Located, count: int) -> Floats:
        shift = at.inputs[:, : len(self.slopes)] @ self.slopes
        return np.asarray(self.values[at.cells.item] + shift[:, None])


class Boosted(NamedTuple):
    """Trees that add up to the quantiles at SCORES."""

    kind: int
    forest: Forest

    def quantiles(self, at: Located, count: int) -> Floats:
        known = np.zeros((len(at.inputs), len(SCORES)))
        self.forest.add_to(known, at.inputs)
        scores = scipy.special.ndtri(midpoints(count))
        shares = np.array([np.interp(scores, SCORES, own) for own in np.eye(len(SCORES))])
        return np.asarray(np.sort(known) @ shares)


class Leaves(NamedTuple):
    """Forest weights (Bertsimas and Kallus 2020): a row is like those that share its leaves."""

    forest: Forest  # whose output t is the number of the leaf in tree t
    shares: Floats  # these three are a CSR matrix: of each leaf, the share of each column
    columns: Integers
    starts: Integers

    def weights(self, inputs: Floats, width: int) -> Floats:
        leaves, sparse = np.zeros((len(inputs), len(self.forest.roots))), scipy.sparse.csr_array
        self.forest.add_to(leaves, inputs)
        shape, starts = (len(inputs), len(self.starts) - 1), np.arange(len(inputs) + 1)
        mean = np.full(leaves.size, 1 / leaves.shape[1])
        reached = sparse((mean, leaves.astype(int).ravel(), starts * leaves.shape[1]), shape)
        members = sparse((self.shares, self.columns, self.starts), (shape[1], width))
        for matrix in reached, members:  # SciPy would follow a damaged index out of bounds
            matrix.check_format(full_check=True)
        return np.asarray((reached @ members).toarray())


class Pooled(NamedTuple):
    """Weights on the cells of all items, in bins (Meinshausen 2006)."""

    kind: int
    leaves: Leaves
    edges: Floats

    def quantiles(self, at: Located, count: int) -> Floats:
        weights, levels = self.leaves.weights(at.inputs, len(self.edges) - 1), midpoints(count)
        sums = np.column_stack([np.zeros(len(weights)), weights.cumsum(axis=1)])
        return np.reshape([np.interp(levels, own, self.edges) for own in sums], (-1, count))


class Joint(NamedTuple):
    """Weights on whole instances, so that the items' dependence follows the features too.

    An instance that lacks an item is like none of them, and its quantiles are NaN.
    """

    kind: int
    leaves: Leaves
    rows: Floats  # (instances, items)

    def quantiles(self, at: Located, count: int) -> Floats:
        order, starts = np.argsort(self.rows, axis=0).T, np.arange(self.rows.shape[1])[:, None]
        ordered, levels = np.take_along_axis(self.rows.T, order, 1), midpoints(count) + starts
        found = np.full((len(at.mean), count), np.nan)
        for cells, weights in self._weights(at):
            sums = (weights[order].cumsum(axis=1) + starts).ravel()
            found[cells] = ordered.ravel()[np.searchsorted(sums, levels)]
        return found

    def rerank(self, ranks: Integers, at: Located) -> None:
        """As in the past instances that each is most like."""
        levels = midpoints(ranks.shape[1])
        for cells, weights in self._weights(at):
            ranks[cells] = ranks_of(self.rows[np.searchsorted(weights.cumsum(), levels)].T)

    def _weights(self, at: Located) -> Iterator[tuple[Integers, Floats]]:
        cells = at.cells.complete(self.rows.shape[1])
        weights = self.leaves.weights(instance_inputs(at, cells), len(self.rows))
        return zip(cells, weights / weights.sum(axis=1, keepdims=True), strict=True)


def instance_inputs(at: Located, cells: Integers) -> Floats:
    """The mean over each row of `cells` of each feature, and of the forecast."""
    x = np.column_stack([at.x, (at.mean - at.center) / at.level])
    return np.asarray(np.clip(x[cells].mean(axis=1), -1e38, 1e38), np.float32)


Part = Table | Boosted | Pooled | Joint


class Newcomers(NamedTuple):
    """For items that training did not see: a model that told none apart but by their features."""

    forecast: Forecast
    table: Table


class ScenarioModel(NamedTuple):
    forecast: Forecast
    ranks: Integers  # (items, count)
    parts: tuple[Part, ...]
    newcomers: Newcomers | None = None

    @property
    def size(self) -> int:
        """The number of scenarios."""
        return int(self.ranks.shape[1])

    def scenarios(self, cells: Cells) -> Floats:
        at, first = self.forecast.locate(cells), self.parts[0]
        found, ranks = self.quantiles(at), self.ranks[cells.item]
        if isinstance(first, Joint):
            first.rerank(ranks, at)
        if self.newcomers and (is_new := cells.item < 0).any():
            forecast, table = self.newcomers
            at = forecast.locate(
                Cells(cells.x[is_new], cells.instance[is_new], cells.item[is_new], True)
            )
            found[is_new] = ScenarioModel(forecast, self.ranks, (table,)).quantiles(at)
        return np.take_along_axis(found, ranks, 1)

    def quantiles(self, at: Located) -> Floats:
        """The mean of the parts that have some for a cell."""
        total, counts = np.zeros((len(at.mean), self.size)), np.zeros((len(at.mean), 1))
        for part in self.parts:
            shift, factor = frame(at, part.kind)
            own = shift[:, None] + factor[:, None] * part.quantiles(at, self.size)
            counts += (is_there := ~np.isnan(own[:, :1]))
            np.add(total, own, out=total, where=is_there)
        return self.forecast.support.nearest(total / counts, at.cells.item)

"""Fits the parts of a scenario model to the outcomes, with no solver."""

from collections.abc import Iterator

import numpy as np
import scipy
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from argrad._runtime.answers import Floats, Integers
from argrad.fit._forest import Forest, joined, of_nodes
from argrad.fit.scenarios import regression
from argrad.fit.scenarios.model import (
    OUTCOMES,
    RESIDUALS,
    SCALED,
    SCORES,
    Boosted,
    Joint,
    Leaves,
    Newcomers,
    Part,
    Pooled,
    ScenarioModel,
    Table,
    frame,
    instance_inputs,
    midpoints,
    ranks_of,
)
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.fit.scenarios.regression import FEWEST, History
from argrad.problems import Newsvendor

LEVELS = scipy.special.ndtr(SCORES)
_BINS = scipy.special.ndtr(np.linspace(-3.5, 3.5, 101))
_MOST_INSTANCES = 2000  # that forest weights on whole instances draw from
_COMPONENTS = 8  # of the outcomes, which that forest's splits explain
_ROUNDS = (25, 75, 150)  # of boosting, at which validation looks
_STEP = 0.08


class Learner:
    """What the parts share: the forecast, and its residuals out of sample."""

    def __init__(self, history: History, has_newcomers: bool = False) -> None:
        self.history, self._forests = history, dict[int, Part]()
        self.forecast, self.at = regression.fitted(history)
        self._nameless = None
        if has_newcomers:
            cells = history.cells._replace(item=0 * history.cells.item)
            self._nameless = Learner(history._replace(cells=cells, items=1))

    @classmethod
    def of(cls, rows: Outcomes) -> "Learner":
        """One for all the candidates that learn from these rows."""
        if "learner" not in rows.cache:
            is_known = np.isfinite(y := rows.solutions.ravel())
            weights = rows.weights.repeat(rows.sizes * rows.outputs) * is_known
            known = rows.cells, np.where(is_known, y, 0), weights, rows.catalogue
            history = History(*known, isinstance(rows.plan, Newsvendor))
            rows.cache["learner"] = cls(history, rows.is_ragged and rows.catalogue > 1)
        learner: Learner = rows.cache["learner"]
        return learner

    def model(self, count: int, *parts: Part) -> ScenarioModel:
        kind = parts[0].kind if isinstance(parts[0], Table) else SCALED
        ranks, other = self._ranks(self.numbers(kind)[0], count), self._nameless
        newcomers = Newcomers(other.forecast, other.table(kind, count)) if other else None
        return ScenarioModel(self.forecast, ranks, parts, newcomers)

    def point(self) -> ScenarioModel:
        zeros, other = np.zeros((self.history.items + 1, 1), int), self._nameless
        table = Table(RESIDUALS, 0.0 * zeros)
        newcomers = Newcomers(other.forecast.unrounded(), table) if other else None
        return ScenarioModel(self.forecast.unrounded(), zeros, (table,), newcomers)

    def numbers(self, kind: int) -> tuple[Floats, Floats]:
        """The training outcomes as numbers of that kind, and their weights."""
        shift, factor = frame(self.at, kind)
        return (self.history.y - shift) / factor, self.history.importance(factor)

    def table(self, kind: int, count: int) -> Table:
        """Each item's own quantiles. Scaled ones are shrunk toward those of all items."""
        (values, weights), levels = self.numbers(kind), midpoints(count)
        table = np.tile(_quantiles(values, weights, levels), (self.history.items + 1, 1))
        for item, own in enumerate(self.history.by_item()):
            if (known := np.count_nonzero(weights[own])) >= (FEWEST if kind == SCALED else 1):
                trust = known / (known + 200) if kind == SCALED else 1.0
                found = _quantiles(values[own], weights[own], levels)
                table[item] = trust * found + (1 - trust) * table[item]
        return Table(kind, table)

    def forest(self, kind: int, rng: np.random.Generator) -> Part:
        """Each is grown once. That for OUTCOMES weighs whole instances, and the others cells."""
        if kind not in self._forests:
            self._forests[kind] = self._joint(rng) if kind == OUTCOMES else self._pooled(kind, rng)
        return self._forests[kind]

    def _pooled(self, kind: int, rng: np.random.Generator) -> Pooled:
        """Extremely randomised trees, whose leaves count all cells."""
        (values, weights), inputs = self.numbers(kind), self.at.inputs
        edges = _quantiles(values, weights, _BINS)
        bins = np.clip(np.searchsorted(edges, values) - 1, 0, len(edges) - 2)
        target, count = np.clip(values, edges[0], edges[-1]), min(len(values) * 2 // 3 + 1, 30_000)
        trees = []
        for _ in range(int(np.clip(600_000 // count, 24, 80))):
            tree = ExtraTreeRegressor(min_samples_leaf=6, max_features=0.65)
            drawn = _drawn(weights, count, rng)
            trees.append(_grown(tree, inputs[drawn], target[drawn], rng))
        return Pooled(kind, _leaves(trees, inputs, bins, weights), edges)

    def _joint(self, rng: np.random.Generator) -> Joint:
        """A random forest on the instances. The forecast stands in for a blank outcome."""
        history, cells = self.history, self.history.complete()[-_MOST_INSTANCES:]
        y = np.where(history.weights > 0, history.y, self.at.mean)[cells]
        weights, inputs = history.weights[cells].mean(axis=1), instance_inputs(self.at, cells)
        deviation = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.inf)
        target = (y - y.mean(axis=0)) / deviation
        axes, sizes, _ = np.linalg.svd(target, full_matrices=False)
        target, trees = (axes * sizes)[:, :_COMPONENTS], []
        for _ in range(100):
            tree = DecisionTreeRegressor(min_samples_leaf=6, max_features=0.4)
            drawn = _drawn(weights, len(y) * 2 // 3 + 1, rng)
            trees.append(_grown(tree, inputs[drawn], target[drawn], rng))
        return Joint(OUTCOMES, _leaves(trees, inputs, np.arange(len(y)), weights), y)

    def boosted(self, ratio: float | None, rng: np.random.Generator) -> Iterator[Boosted]:
        """Gradient boosting of the pinball loss (Friedman 2001), with each tree for all LEVELS.

        A tree splits on the gradients near any critical `ratio`, and on their slope across the
        levels. Its leaves then step toward the quantiles of their own residuals.
        """
        (values, weights), inputs = self.numbers(SCALED), self.at.inputs
        middle = 0.0 if ratio is None else scipy.special.ndtri(np.clip(ratio, 0.01, 0.99))
        focus = np.exp(-(((SCORES - middle) / (1.5 if ratio is None else 0.7)) ** 2) / 2)
        focus /= focus.sum()
        count = min(len(values) // 2 + 1, 8000)
        tilt = SCORES - focus @ SCORES
        contrasts = np.column_stack([focus, focus * tilt]) / np.sqrt(LEVELS * (1 - LEVELS))[:, None]
        start = _quantiles(values, weights, LEVELS)
        current, trees = np.tile(start, (len(values), 1)), []
        for done in range(1, _ROUNDS[-1] + 1):
            drawn = _drawn(weights, count, rng)
            residuals, x = values[drawn, None] - current[drawn], inputs[drawn]
            tree = ExtraTreeRegressor(
                max_leaf_nodes=max(count // 300, 6),
                min_samples_leaf=50,
                max_features=0.5,
            )
            forest = _grown(tree, x, (residuals > 0) @ contrasts, rng)
            leaves = _reached(forest, x)
            steps = [_step(residuals[leaves == leaf]) for leaf in range(len(forest.values))]
            trees.append(forest._replace(values=np.array(steps, np.float32) * np.float32(_STEP)))
            trees[-1].add_to(current, inputs)
            trees[0].values[:] += start * (done == 1)
            if done in _ROUNDS:
                yield Boosted(SCALED, joined(trees))

    def _ranks(self, values: Floats, count: int) -> Integers:
        """In `count` instances. Where an item has no outcome, another cell's number stands in."""
        history, cells, rng = self.history, self.history.cells, np.random.default_rng(0)
        weights = np.bincount(cells.instance, history.weights).astype(float)
        chosen, which = np.unique(_drawn(weights, count, rng), return_inverse=True)
        is_used = np.isin(cells.instance, chosen) & (history.weights > 0)
        rows = rng.choice(values[history.weights > 0], (history.items + 1, len(chosen)))
        rows[cells.item[is_used], np.searchsorted(chosen, cells.instance[is_used])] = values[
            is_used
        ]
        return ranks_of(rows[:, which])


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    order = np.argsort(values, stable=True)
    sums = np.cumsum(weights[order])
    return np.asarray(values[order[np.searchsorted(sums, levels * sums[-1])]])


def _drawn(weights: Floats, count: int, rng: np.random.Generator) -> Integers:
    """A stratified sample in proportion to the weights, which then needs none."""
    sums = np.cumsum(weights)
    places = (np.arange(count) + rng.uniform(1e-9, 1, count)) / count
    return np.asarray(np.searchsorted(sums, places * sums[-1]))


def _grown(
    tree: DecisionTreeRegressor, x: Floats, target: Floats, rng: np.random.Generator
) -> Forest:
    """Its output is the number of the leaf."""
    tree.set_params(random_state=int(rng.integers(2**31)))
    nodes = tree.fit(x, target, check_input=False).tree_
    is_leaf, sides = nodes.children_left < 0, (nodes.children_left, nodes.children_right)
    return of_nodes(is_leaf, nodes.feature, nodes.threshold, sides, np.cumsum(is_leaf) - 1.0)


def _reached(tree: Forest, inputs: Floats) -> Integers:
    leaves = np.zeros((len(inputs), 1))
    tree.add_to(leaves, inputs)
    return leaves[:, 0].astype(int)


def _leaves(trees: list[Forest], inputs: Floats, columns: Integers, weights: Floats) -> Leaves:
    parts = []
    for tree in trees:
        leaves = _reached(tree, inputs)
        shares = (weights / np.bincount(leaves, weights)[leaves]).astype(np.float32)
        shape = len(tree.values), int(columns.max()) + 1
        parts.append(scipy.sparse.csr_array((shares, (leaves, columns)), shape))
    forest, matrix = joined(trees), scipy.sparse.vstack(parts, "csr")
    numbers = np.arange(len(forest.values), dtype=np.float32)[:, None]
    forest = forest._replace(columns=np.arange(len(trees)), values=numbers)
    return Leaves(forest, matrix.data, matrix.indices.astype(np.int16), matrix.indptr)


def _step(residuals: Floats) -> Floats:
    """Each level's quantile. One too far out for so few residuals follows the last that is not."""
    count = len(residuals)
    inner = np.flatnonzero(np.minimum(LEVELS, 1 - LEVELS) * count >= 0.499)
    levels = np.clip(np.arange(len(LEVELS)), inner[0], inner[-1])
    return np.asarray(np.sort(residuals, axis=0)[(LEVELS[levels] * count).astype(int), levels])

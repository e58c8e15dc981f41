"""Branching by a network on the bipartite graph of the LP, which imitates strong branching."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyscipopt import Model, Variable
from pyscipopt.scip import Column

from argrad._runtime.answers import Floats
from argrad.errors import ArgradError, require
from argrad.guide.plugins.node_lp import Matrix, NodeLP
from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.plugin import check_part, layer_shapes, soft_labels
from argrad.guide.plugins.ranker import as_arrays, as_weights
from argrad.guide.plugins.strong import FIRST, Rule, candidates, strong_gains

_WIDTH = 32
_CONVOLUTION = [(_WIDTH, _WIDTH), (_WIDTH, _WIDTH), (1, _WIDTH), (2 * _WIDTH, _WIDTH, _WIDTH)]
# The layers of each dense block, in the order in which `graph_network` takes them.
BLOCKS = [(12, _WIDTH, _WIDTH), (7, _WIDTH, _WIDTH), *_CONVOLUTION * 2, (_WIDTH, _WIDTH, 1)]
_SAMPLED_SHARE = 0.25  # the share of nodes below the root that yield a sample
_MOST_BYTES = 4_000_000  # of the samples of one solve


class Edges(NamedTuple):
    """Each row has length 1, and the sign that makes it an upper limit if it has just one side."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[np.float32]


class Graph(NamedTuple):
    edges: Edges
    variables: NDArray[np.float32]
    rows: NDArray[np.float32]
    candidates: NDArray[np.int64]


Sample = tuple[Graph, Floats]  # and the candidates' soft labels


class _Reader:
    """Graphs of nodes, which share their edges for as long as the matrix stays."""

    _matrix: Matrix | None = None

    def _prepare(self, matrix: Matrix) -> None:
        count = len(matrix.row_lower)
        rows = np.arange(count, dtype=np.int32).repeat(np.diff(matrix.starts))
        norms = np.maximum(np.sqrt(np.bincount(rows, matrix.values**2, count)), 1e-12)
        has_upper = matrix.row_upper < 1e19
        self._matrix, self._factors = matrix, np.where(has_upper, 1, -1) / norms
        self._sides = np.where(has_upper, matrix.row_upper, matrix.row_lower) * self._factors
        self._two_sided = has_upper & (matrix.row_lower > -1e19)
        self._values = matrix.values * self._factors[rows]
        self._edges = Edges(rows, matrix.columns.astype(np.int32), self._values.astype(np.float32))

    def read(self, model: Model, lp: NodeLP, variables: list[Variable]) -> Graph:
        matrix, (x, lower, upper, duals) = lp.read(model)
        if matrix is not self._matrix:
            self._prepare(matrix)
        rows, columns, _ = self._edges

        def by_row(values: Floats) -> Floats:
            return np.asarray(np.bincount(rows, self._values * values[columns], len(duals)), float)

        places = np.array([Column.getLPPos(variable.getCol()) for variable in variables])
        unit = np.abs(matrix.costs[places]).mean() or np.abs(matrix.costs).mean() or 1.0
        costs, duals = matrix.costs / unit, duals / self._factors / unit
        reduced = costs - np.bincount(columns, self._values * duals[rows], len(x))
        fraction = (x - np.floor(x + 1e-6)) * matrix.integer
        slack, pseudocosts = self._sides - by_row(x), np.zeros((2, len(x)))
        pseudocosts[:, places] = [[model.getVarPseudocost(v, d) for v in variables] for d in (0, 1)]
        of_variables = [
            *(costs, reduced, x, fraction, np.minimum(fraction, 1 - fraction), matrix.integer),
            *(x - lower < 1e-6, upper - x < 1e-6, upper - lower > 1.5, upper == lower),
            *pseudocosts / max(pseudocosts[:, places].mean(), 1e-12),
        ]
        of_rows = [
            *(self._sides, duals, slack, slack < 1e-6, self._two_sided),
            *(by_row(costs) / max(float(np.linalg.norm(costs)), 1e-12), by_row(fraction)),
        ]
        squashed = (np.arcsinh(np.column_stack(f).clip(-1e4, 1e4)) for f in (of_variables, of_rows))
        of_each = [features.astype(np.float32) for features in squashed]
        return Graph(self._edges, of_each[0], of_each[1], places)


def _network() -> ModuleType:
    require("torch", "torch")
    return import_module("argrad.guide.plugins.graph_network")


def warm_up() -> None:
    with suppress(ArgradError):
        _network()


def attach(part: Part, model: Model, guard: Guard) -> None:
    """Without torch the guard warns at once, and the next rule branches."""
    weights, reader = as_weights(part.arrays), _Reader()
    network: Any = guard.run("graph", _network)

    def choose(model: Model, lp: NodeLP) -> Variable:
        variables = candidates(model)
        scores = network.scores(weights, BLOCKS, reader.read(model, lp, variables))
        if not np.isfinite(scores).all():
            raise FloatingPointError("a score is not finite")
        return variables[scores.argmax()]

    guard.calls["graph"] = 0  # the import was no decision
    rule = Rule(lambda model, lp: guard.run("graph", choose, model, lp))
    rule.include(model, "graph", FIRST + 1, -1 if part.options["everywhere"] else 0)


def check(part: Part) -> None:
    check_part(part, [x for sizes in BLOCKS for x in layer_shapes(sizes)], {"everywhere": bool})


def record(model: Model, rng: np.random.Generator) -> Callable[[], list[Sample]]:
    samples: list[Sample] = []
    reader, guard, sizes = _Reader(), Guard(), dict[int, int]()

    def expert(model: Model, lp: NodeLP) -> Variable | None:
        variables = candidates(model)
        if len(variables) < 2 or (model.getDepth() and rng.random() > _SAMPLED_SHARE):
            return None
        graph = reader.read(model, lp, variables)
        if (gains := strong_gains(model, variables)) is None:
            return None
        scores = np.maximum(gains / max(gains.max(), 1e-300), 1e-6).prod(axis=1)
        if (labels := soft_labels((scores / scores.max()) ** 4)) is not None:
            samples.append((graph, labels))
            sizes.update({id(x): x.nbytes for x in (*graph.edges, *graph[1:])})
            if sum(sizes.values()) > _MOST_BYTES:
                model.setParam("limits/totalnodes", 1)  # ends the solve
        return variables[scores.argmax()]

    rule = Rule(lambda model, lp: guard.run("graph", expert, model, lp))
    rule.include(model, "graph_samples", FIRST + 2)
    return lambda: samples


def train(samples: Sequence[Sample], rng: np.random.Generator, seconds: float) -> list[Part]:
    """Raises ArgradError without torch."""
    if len(samples) < 20:
        return []
    arrays = as_arrays(_network().fit(samples, BLOCKS, rng, seconds))
    variants = {"root only": False, "everywhere": True}
    return [Part(label, {"everywhere": x}, arrays) for label, x in variants.items()]

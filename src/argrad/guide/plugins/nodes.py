"""Node selection that imitates an oracle, which goes where the best solution is (He et al. 2014).

The model ranks the children of each branching. SCIP compares other nodes too often to ask it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyscipopt import Model, Nodesel, Variable
from pyscipopt.scip import Node

from argrad._runtime.answers import Floats
from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.plugin import check_part, layer_shapes, soft_labels
from argrad.guide.plugins.ranker import as_arrays, as_weights, scores_of, train_ranker

Sample = tuple[Floats, Floats]  # the children's features, and 1 for the oracle's
_SIZES = 8, 8, 1
_SOLUTIONS = 10  # whose paths give labels
_MOST_BRANCHINGS = 20_000  # that are remembered for labels


class _Branch(NamedTuple):
    """The child has sign * variable >= sign * bound."""

    number: int
    variable: Variable
    sign: int
    bound: float


def _branches(children: list[Node]) -> list[_Branch] | None:
    """None unless each child comes from one bound."""
    found = [child.getParentBranchings() for child in children]
    if not all(x and len(x[0]) == 1 for x in found):
        return None
    return [
        _Branch(child.getNumber(), variable, 1 - 2 * is_upper, bound)
        for child, ([variable], [bound], [is_upper]) in zip(children, found, strict=True)
    ]


def _features(model: Model, children: list[Node], branches: list[_Branch]) -> NDArray[np.float32]:
    best, usual = model.getBestSol(), model.getPrioChild()
    estimates = [child.getEstimate() for child in children]
    least, scale = min(estimates), max(estimates) - min(x.getLowerbound() for x in children)
    rows = [
        (
            *(sign, sign * (bound - x.getLPSol()), sign * (bound - x.getAvgSol())),
            0 if best is None else sign * (bound - best[x]),
            (estimate - least) / scale if scale > 0 else 0,
            *(child == usual, sign * np.sign(x.getObj()), 1 / child.getDepth()),
        )
        for child, (_, x, sign, bound), estimate in zip(children, branches, estimates, strict=True)
    ]
    return np.array(rows, np.float32).clip(-1, 1)


Rank = Callable[[Model, list[Node], list[_Branch]], int | None]


class _Selector(Nodesel):  # type: ignore[misc]
    """Plunges into the child that `rank` names, while its bound is within `max_plunge` of the gap.

    With 1 that is depth first, and otherwise a plunge begins at the best estimate.
    """

    def __init__(self, rank: Rank, max_plunge: float, guard: Guard) -> None:
        self._rank, self._max_plunge, self._guard = rank, max_plunge, guard

    def include(self, model: Model, name: str, priority: int) -> None:
        self._priority = f"nodeselection/{name}/stdpriority"
        model.includeNodesel(self, name, name, priority, -priority)

    def nodeselect(self) -> dict[str, object]:
        node = self._guard.run("nodes", self._select)
        if "nodes" in self._guard.failures:
            self.model.setParam(self._priority, -1_000_000)  # SCIP's selector takes the next turn
        return {"selnode": node or self.model.getBestNode()}

    def _select(self) -> Node | None:
        model = self.model
        children = model.getChildren()
        branches = _branches(children) if len(children) > 1 else None
        place = self._rank(model, children, branches) if branches else None
        child = model.getPrioChild() if place is None else children[place]
        lowest = model.getLowerbound()
        limit = lowest + self._max_plunge * (model.getCutoffbound() - lowest)
        options: list[Node | None] = [child, model.getPrioSibling()]
        for node in options:
            if node is not None and node.getLowerbound() <= limit:
                return node
        return None

    def nodecomp(self, first: Node, second: Node) -> int:
        if self._max_plunge >= 1:
            return int(second.getDepth() - first.getDepth())
        return -1 if (gap := first.getEstimate() - second.getEstimate()) < 0 else int(gap > 0)


def attach(part: Part, model: Model, guard: Guard) -> None:
    weights = as_weights(part.arrays)

    def rank(model: Model, children: list[Node], branches: list[_Branch]) -> int:
        return int(scores_of(weights, _features(model, children, branches)).argmax())

    _Selector(rank, part.options["reach"], guard).include(model, "argrad_nodes", 1_000_000)


def check(part: Part) -> None:
    check_part(part, layer_shapes(_SIZES), {"reach": float})


def record(model: Model, rng: np.random.Generator) -> Callable[[], list[Sample]]:
    tree: dict[tuple[int, int], tuple[Floats, list[_Branch]]] = {}  # by run and parent

    def rank(model: Model, children: list[Node], branches: list[_Branch]) -> None:
        if len(tree) < _MOST_BRANCHINGS:
            parent = model.getNRuns(), children[0].getParent().getNumber()
            tree.setdefault(parent, (_features(model, children, branches), branches))

    def samples() -> list[Sample]:
        labels: dict[tuple[int, int], Floats] = {}
        for solution in model.getSols()[:_SOLUTIONS] if tree else ():  # the best first
            for run in {run for run, _ in tree}:
                node = run, 1
                while node in tree:
                    branches = tree[node][1]
                    holds = [x.sign * (solution[x.variable] - x.bound) > -1e-6 for x in branches]
                    if (label := soft_labels(holds)) is None:
                        break
                    labels.setdefault(node, label)
                    node = run, branches[holds.index(True)].number
        return [(tree[node][0], label) for node, label in labels.items()]

    _Selector(rank, 0.25, Guard()).include(model, "argrad_nodes_samples", 1_000_001)
    return samples


def train(samples: Sequence[Sample], rng: np.random.Generator, seconds: float) -> list[Part]:
    if len(samples) < 20:
        return []
    arrays = as_arrays(train_ranker(samples, _SIZES[1:-1], rng, 500, seconds))
    variants = {"depth first": 1.0, "long plunges": 0.75, "short plunges": 0.25}
    return [Part(label, {"reach": max_plunge}, arrays) for label, max_plunge in variants.items()]

"""Branching by a ranker that imitates strong branching (Khalil et al. 2016)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyscipopt import SCIP_BRANCHDIR, Model, Variable

from argrad._runtime.answers import Floats
from argrad.guide.plugins.features import COUNT, features
from argrad.guide.plugins.node_lp import Matrix, NodeLP, Point
from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.plugin import check_part, layer_shapes, soft_labels
from argrad.guide.plugins.ranker import as_arrays, as_weights, scores_of, train_ranker
from argrad.guide.plugins.strong import FIRST, Rule, candidates, strong_gains

Sample = tuple[Floats, Floats]  # features of some variables, and their strong scores

_LABELLED = 16  # variables at a node: more nodes teach more than more variables
_SAMPLED_SHARE = 0.15  # of the nodes below the top of the tree
_MODELS = {"network": (32,), "linear": ()}
_DIRECTIONS = SCIP_BRANCHDIR.DOWNWARDS, SCIP_BRANCHDIR.UPWARDS


def warm_up() -> None:
    one, places = np.ones(1), np.arange(2)
    lp = Matrix(places, places[:1], one, one, one, one, one > 0)
    features(lp, Point(one, one, one, one), places[:1], places[:1], np.ones((2, 1)), 1.0)


def attach(part: Part, model: Model, guard: Guard) -> None:
    weights = as_weights(part.arrays)

    def choose(model: Model, lp: NodeLP) -> Variable | None:
        variables = candidates(model)
        if len(variables) == 1:
            return variables[0]
        table = _features(model, lp, variables)
        return None if table is None else variables[scores_of(weights, table).argmax()]

    Rule(lambda *at: guard.run("branching", choose, *at)).include(model, "branching", FIRST)


def check(part: Part) -> None:
    check_part(part, layer_shapes((COUNT, *_MODELS[part.label], 1)), {})


def record(model: Model, rng: np.random.Generator) -> Callable[[], list[Sample]]:
    samples = []

    def expert(model: Model, lp: NodeLP) -> Variable | None:
        if model.getDepth() > 2 and rng.random() > _SAMPLED_SHARE:
            return None
        variables = candidates(model)
        if len(variables) < 2 or (table := _features(model, lp, variables)) is None:
            return None
        # Mostly those that look good, since a rule must tell those apart.
        promise = table[:, 4] + table[:, 10] + 0.5 * rng.gumbel(size=len(variables))
        tried = np.argsort(-promise)[:_LABELLED]
        if (gains := strong_gains(model, [variables[i] for i in tried])) is None:
            return None
        scores = (gains / (gains.mean() + 1e-300) + 1e-3).prod(axis=1)
        if scores.max() > 1.001 * scores.min():
            samples.append((table[tried], scores))
        return variables[tried[scores.argmax()]]

    Rule(expert).include(model, "expert", FIRST + 10)
    return lambda: samples


def train(samples: list[Sample], rng: np.random.Generator, seconds: float) -> list[Part]:
    if len(samples) < 10:
        return []
    lists: list[Any] = [(table, soft_labels(scores**3)) for table, scores in samples]
    return [
        Part(label, {}, as_arrays(train_ranker(lists, hidden, rng, seconds=seconds / 2)))
        for label, hidden in _MODELS.items()
    ]


def _features(model: Model, lp: NodeLP, variables: list[Variable]) -> Floats | None:
    if not model.isLPSolBasic():
        return None
    chosen = np.array([x.getCol().getLPPos() for x in variables])
    pseudocosts = np.array(
        [[model.getVarPseudocost(x, direction) for x in variables] for direction in _DIRECTIONS]
    )
    gap = max(model.getCutoffbound() - model.getLPObjVal(), 1e-12)
    basis = np.array(model.getLPBasisInd())
    return np.asarray(features(*lp.read(model), basis, chosen, pseudocosts, gap))

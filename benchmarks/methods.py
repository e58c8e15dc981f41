"""One epoch of each further method against PyEPO's, in the loop of the `training` suite.

Both sides get the same rows: fewer where PyEPO takes many solves a row. PyEPO gets the number of
processes that solved such a batch sooner, and runs eagerly where it refuses `jax.jit`. Answers are
compared where both sides are deterministic and follow the same formula.
"""

import itertools
import math
import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyepo
import pyepo.func.jax
import torch
from array_api_compat import array_namespace

import argrad as ag
from argrad.layers import AIMLE, IMLE, NID, Perturbed, Regularized
from argrad.losses import NCE, PG, CaVE, ContrastiveMAP, FenchelYoung, Ranking, ScoreFunction
from benchmarks.harness import Race
from benchmarks.training import (
    BATCH,
    PeerGrid,
    PeerKnapsack,
    jax_epoch,
    squared_error,
    through,
    torch_epoch,
)

_FRANK_WOLFE_STEPS = 30
_EAGER_BATCHES = 2  # eager JAX compiles again whenever PyEPO's pool grows


class Method(NamedTuple):
    """`label` is what PyEPO takes after the predictions; `solves` is its work for a row."""

    ours: Callable
    theirs: str
    label: str
    solves: int
    is_random: bool = False
    is_pooled: bool = False


def _ranking(kind):
    return Method(partial(Ranking, kind=kind), f"{kind}LearningToRank", "costs", 1, is_pooled=True)


_multiplicative = partial(Perturbed, noise="multiplicative")
METHODS = {
    "Perturbed": Method(Perturbed, "DPO", "layer", 10, True),
    "Perturbed, multiplicative": Method(_multiplicative, "DPOMul", "layer", 10, True),
    "IMLE 10": Method(partial(IMLE, lambd=10), "IMLE", "layer", 20, True),
    "IMLE auto": Method(IMLE, "IMLE", "layer", 20, True),
    "AIMLE": Method(AIMLE, "AIMLE", "layer", 20, True),
    "FenchelYoung, Perturbed": Method(
        lambda problem: FenchelYoung(Perturbed(problem)), "PFY", "solutions", 10, True
    ),
    "FenchelYoung, Regularized": Method(
        lambda problem: FenchelYoung(Regularized(problem)), "RFY", "solutions", 50
    ),
    "PG 0.1": Method(partial(PG, step=0.1), "PG", "costs", 2),
    "PG auto": Method(PG, "PG", "costs", 2),
    "NID auto": Method(NID, "NID", "layer", 1),
    "NCE": Method(NCE, "NCE", "solutions", 1, is_pooled=True),
    "ContrastiveMAP": Method(ContrastiveMAP, "CMAP", "solutions", 1, is_pooled=True),
    **{f"Ranking, {kind}": _ranking(kind) for kind in ("pointwise", "pairwise", "listwise")},
    "CaVE": Method(CaVE, "CaVE", "constraints", 2),
    # PyEPO has none, but the objective of its perturbed layer is the same estimator.
    "ScoreFunction": Method(ScoreFunction, "DPO", "layer", 10, True),
}


class _Solved(pyepo.data.dataset.optDataset):
    """All that PyEPO reads to fill a pool."""

    def __init__(self, solutions):
        self.sols = torch.tensor(solutions)


def tight_normals(problem, w):
    """The outward normals that PyEPO's CaVE takes, with zeros for constraints that do not bind."""
    xp = array_namespace(w)
    if isinstance(problem, ag.problems.Knapsack):
        rows, sides = problem.weights, problem.capacity
    else:
        nodes, (tails, heads) = np.unique(problem.arcs)[:, None], problem.arcs.T
        flow = 1.0 * (heads == nodes) - (tails == nodes)
        balance = 1.0 * (nodes[:, 0] == problem.target) - (nodes[:, 0] == problem.source)
        rows, sides = np.vstack([flow, -flow]), np.r_[balance, -balance]
    rows, sides = (xp.asarray(np.array(x, np.float32)) for x in (rows, sides))
    binding = abs(w @ rows.T - sides) < 1e-5
    bounds = xp.eye(w.shape[1]) * (2 * w - 1)[:, None]
    return xp.concat([rows * binding[..., None], bounds], axis=1)


def _ours(method, dataset):
    problem = dataset.problem
    if method.is_pooled:
        problem = ag.problems.SolutionPool(problem, 0, dataset.solutions)
    built = method.ours(problem)
    if isinstance(built, ag.layers.Layer):
        return lambda *batch, key=None: through(partial(built, rng=key))(*batch)
    return lambda pred, c, w, z, key=None: built(pred, c, w, rng=key)


def _theirs(method, dataset, build):
    built = build(dataset=_Solved(dataset.solutions)) if method.is_pooled else build()

    def loss(pred, c, w, z, **key):
        if method.label == "layer":
            return through(partial(built, **key))(pred, c, w, z)
        if method.label == "constraints":
            return built(pred, tight_normals(dataset.problem, w))
        return built(pred, c if method.label == "costs" else w, **key)

    return loss


@cache
def _quickest_processes(peer_model, samples, size):
    pred = torch.rand(BATCH, size) + 1

    def seconds(processes):
        layer = pyepo.func.DPO(peer_model, samples, processes=processes)
        return min(timeit.repeat(lambda: layer(pred), number=1, repeat=3))

    return min((1, 2), key=seconds)


def races():
    knapsack = ag.data.knapsack()
    weights, capacity = knapsack.problem.weights, knapsack.problem.capacity
    yield from _races("5x5 grid", ag.data.shortest_path(), PeerGrid((5, 5)), 1000)
    yield from _races("10x3 knapsack", knapsack, PeerKnapsack(weights.copy(), capacity.copy()), 330)


def _races(name, synthetic, peer_model, solves_an_epoch):
    problem, features, costs = synthetic

    @cache
    def dataset_and_floors(rows):
        dataset = ag.data.DecisionDataset(problem, features[:rows], costs[:rows])
        loops = {"torch": torch_epoch, "jax.jit": jax_epoch}
        return dataset, {name: loop(dataset, squared_error) for name, loop in loops.items()}

    for (title, method), interface in itertools.product(METHODS.items(), ("torch", "jax.jit")):
        func, epoch = pyepo.func, torch_epoch
        if interface == "jax.jit":
            func, epoch = pyepo.func.jax, partial(jax_epoch, keyed=method.is_random)
        is_eager = interface == "jax.jit" and (method.is_pooled or method.theirs == "AIMLE")
        batches = max(solves_an_epoch // method.solves // BATCH, 1)
        rows = BATCH * (min(batches, _EAGER_BATCHES) if is_eager else batches)
        dataset, floors = dataset_and_floors(rows)
        processes = _quickest_processes(peer_model, min(method.solves, 10), costs.shape[1])
        build = partial(getattr(func, method.theirs), peer_model, processes=processes)
        if method.theirs == "RFY":  # its default of 10,000 steps would take minutes
            build = partial(build, max_iter=_FRANK_WOLFE_STEPS)
        their_epoch = partial(jax_epoch, mode="eager") if is_eager else epoch
        theirs = their_epoch(dataset, _theirs(method, dataset, build))
        # The two CaVEs aim inside the cone differently, and each pairwise loss breaks ties its way.
        differs = method.is_random or "auto" in title or title in ("CaVE", "Ranking, pairwise")
        yield Race(
            f"{name}, {title}, {rows} rows, {interface}",
            epoch(dataset, _ours(method, dataset)),
            {"PyEPO": {f"processes={processes}" + ", eager" * is_eager: theirs}},
            floors[interface],
            math.inf if differs else 5e-3,
        )

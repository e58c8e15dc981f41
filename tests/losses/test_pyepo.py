"""The same gradients as PyEPO, which here solves by brute force and so needs no licence."""

from types import SimpleNamespace

import cases
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyepo
import pytest
import torch
from interfaces import JAX, JIT, TORCH, on
from pyepo.model.opt import optModel
from randomness import seeded
from torch.utils.data import DataLoader

import argrad as ag


class BruteForce(optModel):
    def __init__(self, candidates, sense):
        self.candidates, self.sense = candidates, sense
        self.modelSense = pyepo.EPO.MINIMIZE if sense == "min" else pyepo.EPO.MAXIMIZE
        super().__init__()

    def _getModel(self):
        return None, list(range(self.candidates.shape[1]))

    def setObj(self, c):
        self.costs = np.asarray(c, float)

    def solve(self):
        w = cases.best(self.candidates, self.costs, self.sense)
        return w, w @ self.costs

    def addConstr(self, coefs, rhs):
        return BruteForce(self.candidates[self.candidates @ coefs <= rhs], self.sense)


@pytest.fixture(params=["grid", "knapsack"])
def standard(request):
    """The standard data, and PyEPO's model of its problem."""
    if request.param == "grid":
        synthetic = ag.data.shortest_path(96)
        candidates = cases.simple_paths(synthetic.problem.arcs, 0, 24)
    else:
        synthetic = ag.data.knapsack(96)
        candidates = cases.packings(synthetic.problem.weights, synthetic.problem.capacity)
    dataset = ag.data.DecisionDataset(*synthetic, dtype="float64")
    return dataset, BruteForce(candidates, dataset.problem.sense)


LAYERS = {
    "DBB 0.5": (lambda p: ag.layers.DBB(p, 0.5), lambda m: pyepo.func.blackboxOpt(m, 0.5)),
    "DBB 10": (lambda p: ag.layers.DBB(p, 10), lambda m: pyepo.func.blackboxOpt(m, 10)),
    "NID": (lambda problem: ag.layers.NID(problem, None), pyepo.func.negativeIdentity),
}
every_layer = pytest.mark.parametrize(("ours", "theirs"), LAYERS.values(), ids=LAYERS)


@on([TORCH, JAX, JIT])
@every_layer
def test_a_layer_has_pyepos_gradient(interface, standard, ours, theirs):
    dataset, model = standard
    pred, upstream = np.random.default_rng(0).normal(1, 1, (2, *dataset.costs.shape))
    expected = TORCH.vjp(theirs(model), pred, upstream)
    assert expected.any()
    # PyEPO adds a small constant to lambd before it divides.
    np.testing.assert_allclose(interface.vjp(ours(dataset.problem), pred, upstream), expected, 1e-6)


@on([TORCH, JAX, JIT])
def test_spo_plus_has_pyepos_value_and_gradient(interface, standard):
    dataset, model = standard
    _, c, w, z = dataset[:]
    pred = np.random.default_rng(0).normal(c, 1)
    ours, theirs = ag.losses.SPOPlus(dataset.problem), pyepo.func.SPOPlus(model)
    assert interface.call(ours, pred, c, w) == pytest.approx(TORCH.call(theirs, pred, c, w, z))
    expected = TORCH.gradient(theirs, pred, c, w, z)
    np.testing.assert_allclose(interface.gradient(ours, pred, c, w), expected, atol=1e-12)


def loop_in_torch(dataset, layer, start):
    weight = torch.tensor(start, requires_grad=True)
    optimizer = torch.optim.Adam([weight], lr=1e-2)
    for _epoch in range(20):
        for x, c, _w, z in DataLoader(dataset, batch_size=32):
            loss = torch.nn.functional.l1_loss((layer(x @ weight) * c).sum(1).view(-1, 1), z)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return weight.detach().numpy()


def loop_in_jax(dataset, layer, start):
    optimizer = optax.adam(1e-2)

    def loss(weight, x, c, z):
        error = (layer(x @ weight) * c).sum(1, keepdims=True) - z
        return (jnp.sign(error) * error).mean()

    @jax.jit
    def step(weight, state, x, c, z):
        update, state = optimizer.update(jax.grad(loss)(weight, x, c, z), state)
        return weight + update, state

    weight, state = start, optimizer.init(start)
    for _epoch in range(20):
        for x, c, _w, z in dataset.batches(32):
            weight, state = step(weight, state, x, c, z)
    return np.asarray(weight)


@pytest.mark.slow
@every_layer
def test_the_standard_loop_ends_at_the_same_model_in_torch_jax_and_pyepo(standard, ours, theirs):
    dataset, model = standard
    start = np.random.default_rng(0).normal(size=(5, *dataset.problem.shape))
    expected = loop_in_torch(dataset, theirs(model), start)
    assert np.abs(expected - start).max() > 0.1
    np.testing.assert_allclose(
        loop_in_torch(dataset, ours(dataset.problem), start), expected, atol=1e-5
    )
    with jax.numpy_dtype_promotion("standard"):  # for optax
        np.testing.assert_allclose(
            loop_in_jax(dataset, ours(dataset.problem), start), expected, atol=1e-5
        )


class Solved(pyepo.data.dataset.optDataset):
    def __init__(self, solutions):
        self.sols = torch.tensor(solutions)


def assert_same_loss(ours, theirs, pred, *labels, tolerance=1e-6):
    """Both take the predictions and then `labels`."""
    for observe in (TORCH.call, TORCH.gradient):
        expected = observe(theirs, pred, *labels)
        margin = tolerance * abs(expected).max()
        assert margin
        np.testing.assert_allclose(observe(ours, pred, *labels), expected, atol=margin)


@pytest.mark.parametrize("two_sided", [False, True])
def test_pg_is_pyepos(standard, two_sided):
    dataset, model = standard
    ours, theirs = (
        ag.losses.PG(dataset.problem, 0.5, two_sided),
        pyepo.func.PG(model, 0.5, two_sided),
    )
    assert_same_loss(ours, theirs, np.random.default_rng(0).normal(dataset.costs, 1), dataset.costs)


@pytest.mark.parametrize("name", ["NCE", "CMAP", "pointwise", "pairwise", "listwise"])
def test_a_loss_over_a_growing_pool_is_pyepos(standard, name):
    dataset, model = standard
    _, c, w, _ = dataset[:32]
    c = c + 1e-3 * w * (model.sense == "max")  # of tied packings, each side would take its own
    pool = ag.problems.SolutionPool(dataset.problem, 0, dataset.solutions)
    start, pred = len(pool.solutions), np.random.default_rng(0).normal(c, 2)
    if name in ("NCE", "CMAP"):
        ours = {"NCE": ag.losses.NCE, "CMAP": ag.losses.ContrastiveMAP}[name](pool)
        theirs = getattr(pyepo.func, name)(model, dataset=Solved(dataset.solutions))
        assert_same_loss(lambda p, w: ours(p, solutions=w), theirs, pred, w)
    else:
        theirs = getattr(pyepo.func, f"{name}LearningToRank")(
            model, dataset=Solved(dataset.solutions)
        )
        # PyEPO lifts the true chances to 1e-8.
        assert_same_loss(ag.losses.Ranking(pool, name), theirs, pred, c, tolerance=1e-5)
    assert start < len(pool.solutions) == len(theirs.solpool)


@pytest.mark.parametrize("noise", ["additive", "multiplicative"])
def test_on_the_same_noise_the_perturbed_methods_are_pyepos(standard, noise, monkeypatch):
    dataset, model = standard
    _, c, w, _ = dataset[:16]
    pred, z = np.random.default_rng(0).normal(c, 1), torch.randn(16, 10, c.shape[1]).double()
    # argrad adds its noise to the costs of the minimiser.
    sign = -1 if (dataset.problem.sense, noise) == ("max", "additive") else 1
    monkeypatch.setattr(
        torch, "randn", lambda *_, generator=None, **__: z if generator else sign * z
    )
    layer, suffix = (
        ag.layers.Perturbed(dataset.problem, 0.5, noise=noise),
        "Mul" * (noise != "additive"),
    )
    theirs = getattr(pyepo.func, f"DPO{suffix}")(model, sigma=0.5)
    assert_same_loss(lambda p, c: layer(p) * c, lambda p, c: theirs(p) * c, pred, c)
    loss, their_loss = (
        ag.losses.FenchelYoung(layer),
        getattr(pyepo.func, f"PFY{suffix}")(model, sigma=0.5),
    )
    assert_same_loss(lambda p, w: loss(p, solutions=w), their_loss, pred, w)


@pytest.mark.parametrize("two_sided", [False, True])
def test_on_the_same_noise_imle_and_a_first_step_of_aimle_are_pyepos(standard, two_sided):
    dataset, model = standard
    problem, sign = dataset.problem, 1 if dataset.problem.sense == "max" else -1
    gumbel = SimpleNamespace(
        sample=lambda size, **_: (
            -sign * torch.rand(size, generator=seeded("torch"), dtype=float).log().neg().log()
        )
    )
    settings = {"distribution": gumbel, "two_sides": two_sided}
    # PyEPO's AIMLE takes one lambd for the whole batch.
    for ours, theirs, rows in [
        (
            ag.layers.IMLE(problem, two_sided=two_sided, lambd=10),
            pyepo.func.IMLE(model, **settings),
            16,
        ),
        (ag.layers.AIMLE(problem, two_sided=two_sided), pyepo.func.AIMLE(model, **settings), 1),
    ]:
        pred, d = np.random.default_rng(0).normal(1, 1, (2, rows, *problem.shape))
        assert_same_loss(
            lambda p, d, ours=ours: ours(p, rng=seeded("torch")) * d,
            lambda p, d, theirs=theirs: theirs(p) * d,
            *(pred, d),
        )


def test_regularized_fenchel_young_is_pyepos_where_that_has_converged(standard):
    dataset, model = standard
    _, c, w, _ = dataset[:4]
    ours = ag.losses.FenchelYoung(ag.layers.Regularized(dataset.problem, 0.5))
    theirs, pred = pyepo.func.RFY(model, 0.5, max_iter=200), np.random.default_rng(0).normal(c, 1)
    assert_same_loss(lambda p, w: ours(p, solutions=w), theirs, pred, w, tolerance=5e-3)


@pytest.mark.parametrize("standard", ["grid"], indirect=True)
def test_on_the_grid_cave_is_pyepos_with_an_exact_projection(standard):
    dataset, model = standard
    _, c, w, _ = dataset[:16]
    nodes, (tails, heads) = np.arange(25)[:, None], dataset.problem.arcs.T
    flow = 1.0 * (heads == nodes) - (tails == nodes)
    normals = torch.tensor(np.stack([np.vstack([flow, -flow, np.diag(2 * own - 1)]) for own in w]))
    ours, theirs = ag.losses.CaVE(dataset.problem, 0), pyepo.func.CaVE(model, max_iter=100)
    pred = np.random.default_rng(0).normal(c, 2)
    assert_same_loss(
        lambda p: ours(p, solutions=w), lambda p: theirs(p, normals), pred, tolerance=1e-3
    )


def test_the_regret_of_tied_predictions_is_pyepos_unambiguous_regret(standard):
    dataset, model = standard
    _, c, _, z = dataset[:32]
    pred = np.random.default_rng(0).integers(3, size=c.shape).astype(float)
    loader = [tuple(map(torch.as_tensor, (pred, c, c, z)))]
    expected = pyepo.metric.unambRegret(torch.nn.Identity(), model, loader)
    assert ag.metrics.normalized_regret(dataset.problem, pred, c) == pytest.approx(expected, 1e-6)
    assert ag.metrics.normalized_regret(dataset.problem, pred, c, ties="solver") < 0.99 * expected

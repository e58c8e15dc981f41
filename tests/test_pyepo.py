"""The same gradients as PyEPO, which here solves by brute force and so needs no licence."""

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
    "NID": (ag.layers.NID, pyepo.func.negativeIdentity),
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

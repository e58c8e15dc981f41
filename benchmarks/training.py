"""One epoch of the standard loop: 1000 rows, batches of 32, a linear model and Adam.

All contestants share the loop, the loader, the start and the batches; only the method differs. The
answer is the first epoch's mean loss. With no solver, a layer is the identity and a loss is MSE.
"""

import math
import warnings
from functools import partial

import gurobipy
import jax
import jax.numpy as jnp
import numpy as np
import pyepo
import pyepo.func.jax
import torch

import argrad as ag
from argrad.fit.linear import least_squares, train
from benchmarks.harness import Race

warnings.filterwarnings("ignore", "os.fork")  # PyEPO's workers never use JAX

BATCH = 32
LAMBDA = 10.0


class _Tuned:
    """No gap, for equal accuracy; one thread, which is quickest on models this small."""

    def _getModel(self):
        gurobipy.setParam("OutputFlag", 0)
        model, x = super()._getModel()
        model.Params.MIPGap, model.Params.Threads = 0, 1
        return model, x


class PeerGrid(_Tuned, pyepo.model.grb.shortestPathModel):
    pass


class PeerKnapsack(_Tuned, pyepo.model.grb.knapsackModel):
    pass


def through(layer):
    return lambda pred, c, w, z: abs((layer(pred) * c).sum(1).reshape(-1, 1) - z).mean()


def squared_error(pred, c, w, z):
    return ((pred - c) ** 2).mean()


def start(dataset):
    """Least squares. From a random start most values are negative, and the solves trivial."""
    inputs = np.column_stack([dataset.features, np.ones(len(dataset), np.float32)])
    fitted = np.linalg.lstsq(inputs, dataset.costs)[0]
    return fitted[:-1], fitted[-1]


def torch_epoch(dataset, loss_of, compiled=False):
    weight, bias = map(torch.tensor, start(dataset))
    model = torch.nn.Linear(dataset.features.shape[1], dataset.costs.shape[1])
    model.load_state_dict({"weight": weight.T, "bias": bias})
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    order = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, generator=order)

    def forward(x, *labels):
        return loss_of(model(x), *labels)

    if compiled:
        torch._dynamo.config.recompile_limit = 100  # all contestants share this code
        forward = torch.compile(forward, fullgraph=True, dynamic=False)

    def epoch():
        losses = []
        for batch in loader:
            loss = forward(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.mean(losses)

    return epoch


def _adam_step(loss_of, keyed, state, batch):
    x, *labels = batch
    parameters, mean, square, t = state
    if keyed:
        loss_of = partial(loss_of, key=jax.random.fold_in(jax.random.key(0), t.astype(int)))
    loss, gradient = jax.value_and_grad(lambda p: loss_of(x @ p[0] + p[1], *labels))(parameters)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)

    def update(p, m, v):
        return p - 1e-2 * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

    return (jax.tree.map(update, parameters, mean, square), mean, square, t + 1), loss


def jax_epoch(dataset, loss_of, mode="jit", keyed=False):
    """Mode "jit" compiles a step, "scan" an epoch of full batches, and "eager" nothing.

    If `keyed`, `loss_of` gets a new random `key` at each step.
    """
    rng = np.random.default_rng(0)
    parameters = jax.device_put(start(dataset))
    zeros = jax.tree.map(jnp.zeros_like, parameters)
    state = (parameters, zeros, zeros, jnp.float32(1))
    step = partial(_adam_step, loss_of, keyed)
    step = step if mode == "eager" else jax.jit(step)
    arrays = jax.device_put(dataset[:]) if mode == "scan" else None

    @jax.jit
    def scan(state, arrays, rows):
        return jax.lax.scan(lambda s, own: step(s, [a[own] for a in arrays]), state, rows)

    def epoch():
        nonlocal state
        if mode == "scan":
            rows = rng.permutation(len(dataset))[: len(dataset) // BATCH * BATCH]
            state, losses = scan(state, arrays, rows.reshape(-1, BATCH))
            return np.mean(np.asarray(losses))
        losses = []
        for batch in dataset.batches(BATCH, rng):
            state, loss = step(state, batch)
            losses.append(loss)
        return np.mean([np.asarray(loss) for loss in losses])

    return epoch


class SquaredError(ag.losses.Loss):
    def value_and_grad(self, pred, costs, solutions, rng=None):
        return None, 2 * (pred - costs) / len(pred)


def numpy_epoch(dataset, method):
    """The loop of `argrad demo`."""
    model = least_squares(dataset)
    return lambda: train(model, method, dataset, 1, np.random.default_rng(0), lambda: None)


def races():
    small, large = ag.data.shortest_path(), ag.data.shortest_path(grid=(20, 20))
    knapsack = ag.data.knapsack()
    yield from _races("5x5 grid", small, PeerGrid((5, 5)))
    yield from _races("20x20 grid", large, PeerGrid((20, 20)))
    weights, capacity = knapsack.problem.weights, knapsack.problem.capacity
    yield from _races("10x3 knapsack", knapsack, PeerKnapsack(weights.copy(), capacity.copy()))


def _races(name, synthetic, peer_model):
    dataset, problem = ag.data.DecisionDataset(*synthetic), synthetic.problem
    spo_plus = ag.losses.SPOPlus(problem)
    identity = through(lambda pred: pred)

    def their_dbb(func, n):
        return through(func.blackboxOpt(peer_model, LAMBDA, processes=n))

    methods = {
        "DBB 10": (through(ag.layers.DBB(problem, LAMBDA)), identity, their_dbb),
        "DBB auto": (through(ag.layers.DBB(problem)), identity, their_dbb),
        "SPO+": (
            lambda pred, c, w, z: spo_plus(pred, c, w),
            squared_error,
            lambda func, n: func.SPOPlus(peer_model, processes=n),
        ),
    }
    interfaces = {
        "torch": (torch_epoch, pyepo.func),
        "torch.compile": (partial(torch_epoch, compiled=True), None),
        "JAX eager": (partial(jax_epoch, mode="eager"), None),
        "jax.jit": (jax_epoch, pyepo.func.jax),
        "lax.scan": (partial(jax_epoch, mode="scan"), None),
    }
    floor = numpy_epoch(dataset, SquaredError(problem))
    for method, ours in {"DBB auto": ag.layers.DBB(problem), "SPO+": spo_plus}.items():
        yield Race(f"{name}, {method}, NumPy", numpy_epoch(dataset, ours), floor=floor)
    for interface, (epoch, func) in interfaces.items():
        for method, (ours, floor, peer) in methods.items():
            peers = {}
            if func:
                settings = {f"processes={n}": epoch(dataset, peer(func, n)) for n in (1, 2)}
                peers["PyEPO"] = settings
            title = f"{name}, {method}, {interface}"
            tolerance = math.inf if method == "DBB auto" else 2e-3  # PyEPO has no such rule
            yield Race(title, epoch(dataset, ours), peers, epoch(dataset, floor), tolerance)

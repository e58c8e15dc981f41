"""The QP layer, forward and backward, with a gradient for every argument, in float64.

A batch has 2n inequalities. Each answer is the sum of squares of x.
"""

import warnings
from functools import partial

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import qpax
import torch
from cvxpylayers.torch import CvxpyLayer
from proxsuite.torch.qplayer import QPFunction as ProxFunction
from qpth.qp import QPFunction
from scipy import sparse

from argrad.argmin import qp
from benchmarks.harness import Race


def dense_program(n, batch, shared):
    rng, own = np.random.default_rng(0), () if shared else (batch,)
    F = rng.normal(size=(*own, n, n))
    Q, A = F @ F.mT / n + 0.1 * np.eye(n), rng.normal(size=(*own, 2 * n, n))
    return Q, rng.normal(size=(batch, n)), A, rng.uniform(0.5, 1.5, (batch, 2 * n))


def in_torch(layer, *arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]

    def run():
        loss = layer(*tensors).square().sum()
        torch.autograd.grad(loss, tensors)
        return loss.item()

    return run


def in_jax(layer, *arrays):
    step = jax.jit(jax.value_and_grad(lambda arrays: jnp.square(layer(*arrays)).sum()))
    on_device = [jnp.asarray(array) for array in arrays]
    return lambda: np.asarray(jax.block_until_ready(step(on_device))[0])


def qpth(Q, q, A, b):
    none = torch.empty(0, dtype=q.dtype)
    return QPFunction(eps=1e-6, verbose=-1, check_Q_spd=False)(Q, q, A, b, none, none)


def proxsuite(Q, q, A, b, parallel):
    none = torch.empty(0, dtype=q.dtype)
    layer = ProxFunction(eps=1e-6, omp_parallel=parallel)
    return layer(Q, q, none, none, A, torch.full_like(b, -1e20), b)[0]


def jitted_qpax(Q, q, A, b):
    def one(Q, q, A, b):
        none = (jnp.zeros((0, len(q))), jnp.zeros(0))
        return qpax.solve_qp_primal(Q, q, *none, A, b)

    matrix = 0 if Q.ndim == 3 else None
    return jax.vmap(one, (matrix, 0, matrix, 0))(Q, q, A, b)


def moreau(n):
    """Moreau takes Q itself as a parameter, which is quicker than a square root of it."""
    x, Q = cp.Variable(n), cp.Parameter((n, n), PSD=True)
    q, A, b = cp.Parameter(n), cp.Parameter((2 * n, n)), cp.Parameter(2 * n)
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, Q) / 2 + q @ x), [A @ x <= b])
    layer = CvxpyLayer(problem, [Q, q, A, b], [x], "MOREAU", solver_args={"solver": "active_set"})
    return lambda *tensors: layer(*tensors)[0]


def dense_races(n, batch, shared):
    """Left out, as measured: qpax's implicit backend and Moreau's interior point, which are up to
    8 and 12 times slower than these settings and never quicker, and qpth on the largest batches,
    where it is 3 times slower than any other.
    """
    arrays = dense_program(n, batch, shared)
    peers = {
        "proxsuite": {
            name: in_torch(partial(proxsuite, parallel=name == "parallel"), *arrays)
            for name in ("serial", "parallel")
        },
        "jitted qpax": {"": in_jax(jitted_qpax, *arrays)},
        "cvxpylayers": {"Moreau, active set": in_torch(moreau(n), *arrays)},
    }
    if n * batch < 5000:
        peers["qpth"] = {"": in_torch(qpth, *arrays)}
    name = f"QP, n = {n}, batch {batch}, {'shared' if shared else 'own'} matrices"
    yield Race(f"{name}, torch", in_torch(qp, *arrays), peers, tolerance=1e-2)
    yield Race(f"{name}, jax.jit", in_jax(qp, *arrays), peers, tolerance=1e-2)


def sparse_races(n=5000):
    """Smoothing within a box, with limits on sums of neighbours. The other peers are dense."""
    rng = np.random.default_rng(0)
    Q = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()
    A = sparse.diags_array(list(rng.normal(size=(3, n))), offsets=[0, 1, 7], shape=(n, n + 7))
    A, arrays = A.tocsr()[:, :n], (2 * rng.normal(size=n), rng.uniform(0.5, 1.5, n))
    x, q, b = cp.Variable(n), cp.Parameter(n), cp.Parameter(n)
    objective = cp.Minimize(cp.quad_form(x, Q, assume_PSD=True) / 2 + q @ x)
    layer = CvxpyLayer(cp.Problem(objective, [A @ x <= b, x >= -1, x <= 1]), [q, b], [x], "MOREAU")
    peers = {"cvxpylayers": {"Moreau": in_torch(lambda q, b: layer(q, b)[0], *arrays)}}
    for name, run in {"torch": in_torch, "jax.jit": in_jax}.items():
        ours = run(lambda q, b: qp(Q, q, A, b, lower=-1, upper=1), *arrays)
        yield Race(f"sparse QP, n = {n}, {name}", ours, peers, tolerance=1e-4)


def races():
    warnings.filterwarnings("ignore", module="qpth|cvxpy")
    with jax.enable_x64():
        for n in (10, 30, 100):
            for batch, shared in ((64, True), (64, False), (1, True)):
                yield from dense_races(n, batch, shared)
        yield from sparse_races()

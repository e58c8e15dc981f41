"""ConvexLayer against cvxpylayers with Moreau: a forward and a backward pass, in float64.

The answer is the mean square of x. Moreau is tried with each of its two methods.
"""

import cvxpy as cp
import jax
import numpy as np
import torch
from cvxpylayers.jax import CvxpyLayer as JaxLayer
from cvxpylayers.torch import CvxpyLayer as TorchLayer

import argrad as ag
from benchmarks.harness import Race


def polytope(rng, n, rows):
    """Only the linear term differs by row."""
    factor, A = rng.normal(size=(n, n)), rng.normal(size=(2 * n, n))
    x, q = cp.Variable(n), cp.Parameter(n)
    cost = cp.quad_form(x, factor @ factor.T / n + np.eye(n)) / 2 + q @ x
    problem = cp.Problem(cp.Minimize(cost), [A @ x <= rng.uniform(0.5, 1.5, 2 * n)])
    return problem, [q], x, [rng.normal(size=(rows, n))]


def all_learned(rng, n, rows):
    x, F, q = cp.Variable(n), cp.Parameter((n, n)), cp.Parameter(n)
    A, b = cp.Parameter((2 * n, n)), cp.Parameter(2 * n)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(F @ x) / 2 + q @ x), [A @ x <= b])
    F_, q_, A_ = (rng.normal(size=(rows, *p.shape)) for p in (F, q, A))
    values = [F_ / np.sqrt(n) / 3 + np.eye(n), q_, A_, rng.uniform(0.5, 1.5, (rows, 2 * n))]
    return problem, [F, q, A, b], x, values


def lasso(rng, n, rows):
    """A shared dictionary is learned."""
    x, F, g = cp.Variable(n), cp.Parameter((2 * n, n)), cp.Parameter(2 * n)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(F @ x - g) + cp.norm1(x)))
    return problem, [F, g], x, [rng.normal(size=F.shape), rng.normal(size=(rows, 2 * n))]


def battery(rng, n, rows):
    x, price = cp.Variable(n), cp.Parameter(n)
    level = np.tri(n) @ x
    cost = price @ x + 0.1 * cp.sum_squares(x) + 0.01 * cp.sum_squares(level)
    problem = cp.Problem(cp.Minimize(cost), [x <= 1, x >= -1, level <= 2, level >= -2])
    return problem, [price], x, [rng.normal(size=(rows, n))]


def in_torch(layer, values):
    tensors = [torch.tensor(value, requires_grad=True) for value in values]

    def run():
        loss = layer(*tensors)[0].square().mean()
        torch.autograd.grad(loss, tensors)
        return loss.item()

    return run


def in_jit(layer, values):
    step = jax.jit(jax.value_and_grad(lambda arrays: (layer(*arrays)[0] ** 2).mean()))
    arrays = jax.device_put(values)
    return lambda: float(jax.block_until_ready(step(arrays))[0])


CASES = [
    *[(polytope, n, rows) for n, rows in [(10, 64), (30, 64), (100, 64), (30, 1)]],
    *[(all_learned, 10, 64), (all_learned, 30, 64), (lasso, 30, 64), (battery, 24, 64)],
]


def races():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)  # for all threads, since Moreau calls back on another
    for form, n, rows in CASES:
        problem, parameters, x, values = form(np.random.default_rng(0), n, rows)
        ours = ag.argmin.ConvexLayer(problem, parameters, [x])
        kits = [("torch", in_torch, TorchLayer), ("jit", in_jit, JaxLayer)]
        for kit, runner, Theirs in kits[: 2 if (n, rows) == (30, 64) else 1]:
            methods = {}
            for method in ("ipm", "active_set"):
                options = {"solver": method}
                theirs = Theirs(problem, parameters, [x], "MOREAU", solver_args=options)
                methods[f"Moreau {method}"] = runner(theirs, values)
            name = f"{form.__name__.replace('_', ' ')}, n = {n}, batch {rows}, {kit}"
            yield Race(name, runner(ours, values), {"cvxpylayers": methods}, tolerance=1e-4)
    jax.config.update("jax_enable_x64", before)

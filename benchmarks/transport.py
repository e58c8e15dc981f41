"""Sinkhorn against POT and jitted OTT, at equal marginal error.

The peers stop on the mean relative error of a marginal, and argrad on the largest, which is
stricter. Each setting of a peer is first tried, with a cap on its iterations, and the quickest that
converges is raced. If none does, the one that came nearest is, and its time is a lower bound.
"""

import time
import warnings
from functools import cache, partial

import jax
import numpy as np
import ot
import torch
from ott.geometry.geometry import Geometry
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.acceleration import AndersonAcceleration, Momentum
from ott.solvers.linear.implicit_differentiation import ImplicitDiff
from ott.solvers.linear.sinkhorn import Sinkhorn

import argrad as ag
from benchmarks.harness import Race

SIZES = (10, 200, 2000)
EPSILONS = (1, 0.05, 0.002)
TOL, BATCH_TOL = 1e-6, 1e-4
OTT_SETTINGS = {
    "kernel": {"lse_mode": False, "inner_iterations": 2},
    "kernel, momentum": {"lse_mode": False, "momentum": Momentum(start=30)},
    "log, Anderson": {"anderson": AndersonAcceleration(memory=5)},
}


def cap(n, takes_logs):
    """Iterations that take a few tenths of a second."""
    return max(10, int(min(20_000, 1e9 / n**2) / (20 if takes_logs else 1)))


def costs(kind, n, *batch):
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((*batch, n, n))
    x, y = rng.random((2, *batch, n, 2))
    return ((x[..., None, :] - y[..., None, :, :]) ** 2).sum(-1) / 2


def ott_plan(cost, epsilon, *sums, **options):
    return Sinkhorn(**options)(LinearProblem(Geometry(cost, epsilon=epsilon), *sums)).matrix


@cache
def jitted_ott(n, setting):
    options = OTT_SETTINGS[setting]
    most = cap(n, options.get("lse_mode", True))
    return jax.jit(partial(ott_plan, threshold=TOL, max_iterations=most, **options))


def marginal_error(plan):
    error = max(np.abs(plan.sum(axis) - 1 / len(plan)).sum() for axis in (0, 1))
    return error if np.isfinite(error) else np.inf


def quickest(runs):
    """A peer's one setting to race, and whether it converged."""
    trials = []
    for name, run in runs.items():
        began, seconds = time.perf_counter(), []
        while time.perf_counter() - began < 0.1:
            start, plan = time.perf_counter(), np.asarray(run())
            seconds.append(time.perf_counter() - start)
        trials.append((max(marginal_error(plan), 1.5 * TOL), min(seconds), name))
    error, _, name = min(trials)
    converged = error == 1.5 * TOL
    label = name if converged else f"{name}, not converged: error {error:.0e}"
    return {label: lambda: np.asarray(runs[name]())[0].sum()}, converged


def single_race(kind, n, epsilon):
    cost, sums = costs(kind, n), np.full(n, 1 / n)
    on_device = jax.numpy.asarray(cost), jax.numpy.asarray(float(epsilon))
    solve = partial(ot.sinkhorn, sums, sums, cost, epsilon, stopThr=TOL / n**0.5, warn=False)
    pot = {
        method: partial(solve, method, numItermax=cap(n, method == "sinkhorn_log"))
        for method in ("sinkhorn", "sinkhorn_stabilized", "sinkhorn_log")
    }
    ott = {
        setting: partial(jitted_ott(n, setting).lower(*on_device).compile(), *on_device)
        for setting in OTT_SETTINGS
    }
    (pot, pot_converged), (ott, ott_converged) = quickest(pot), quickest(ott)
    return Race(
        f"Sinkhorn, {kind} costs, n = {n}, epsilon {epsilon}",
        lambda: ag.relax.sinkhorn(cost, epsilon, tol=TOL)[0].sum() / n,
        {"POT": pot, "OTT": ott},
        tolerance=1e-3 if pot_converged and ott_converged else 1,
    )


def batch_races(epsilon):
    """The gradient of a random linear function of the plans, in float32. The answer is its norm."""
    n, cost = 20, costs("uniform", 20, 256).astype(np.float32)
    upstream = np.random.default_rng(1).normal(size=cost.shape).astype(np.float32)

    def in_torch(plans):
        x, weights = torch.tensor(cost, requires_grad=True), torch.tensor(upstream)
        return lambda: float(torch.autograd.grad((plans(x) * weights).sum(), x)[0].norm())

    def in_jax(plans):
        gradient = jax.grad(lambda x: (plans(x) * upstream).sum())
        norm, x = jax.jit(lambda x: jax.numpy.linalg.norm(gradient(x))), jax.numpy.asarray(cost)
        return lambda: float(norm(x))

    def pot(method, x):
        found = ot.solve_batch(x, epsilon, tol=BATCH_TOL / n**0.5, method=method, grad="autodiff")
        return n * found.plan

    def ott(**options):
        one = partial(ott_plan, epsilon=epsilon, threshold=BATCH_TOL, **options)
        return in_jax(lambda x: n * jax.vmap(one)(x))

    # OTT's default linear solve fails here.
    implicit = ImplicitDiff(symmetric=True, solver_kwargs={"ridge_kernel": 1e-3, "rtol": BATCH_TOL})
    short = {
        "lse_mode": False,
        "inner_iterations": 3,
        "max_iterations": 12 if epsilon == 1 else 300,
    }
    peers = {
        "POT": {name: in_torch(partial(pot, name)) for name in ("sinkhorn", "log_sinkhorn")},
        "OTT": {
            "kernel, implicit": ott(implicit_diff=implicit, **short),
            "kernel, unrolled": ott(implicit_diff=None, **short),
        },
    }
    ours = partial(ag.relax.sinkhorn, epsilon=epsilon, tol=BATCH_TOL)
    for name, run in (("torch", in_torch(ours)), ("jax.jit", in_jax(ours))):
        work = f"Sinkhorn and gradient, 256 of n = 20, epsilon {epsilon}, {name}"
        yield Race(work, run, peers, tolerance=1e-2)


def races():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the peers' overflows
        for epsilon in (1.0, 0.05):
            yield from batch_races(epsilon)
        with jax.enable_x64():
            for n in SIZES:
                for kind in ("uniform", "squared-distance"):
                    for epsilon in EPSILONS:
                        yield single_race(kind, n, epsilon)

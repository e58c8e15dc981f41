"""Unbalanced Sinkhorn and the Sinkhorn divergence, with gradients, against POT, OTT and GeomLoss.

The work is in float32, on clouds in the unit square. Each setting of a peer gets the least effort,
from a ladder, at which its gradient is within ACCURACY of one converged in float64, relatively. So
it is told when to stop, while argrad stops by its own `tol`. A peer that never gets there runs at
its greatest effort, and its time is a lower bound.

`python -m benchmarks.unbalanced 50000` gives the time and memory of one large divergence.
"""

import os
import resource
import sys
import time
import warnings
from functools import partial

import jax
import numpy as np
import ot
import torch
from geomloss import SamplesLoss
from ott.geometry.geometry import Geometry
from ott.geometry.pointcloud import PointCloud
from ott.problems.linear.linear_problem import LinearProblem
from ott.solvers.linear.sinkhorn import Sinkhorn
from ott.tools.sinkhorn_divergence import sinkhorn_divergence as ott_divergence

import argrad as ag
from benchmarks.harness import Race

SIZES = tuple(map(int, os.environ.get("SIZES", "50,500,5000").split(",")))
EPSILON, RHO, ACCURACY, TOL = 0.02, 1.0, 1e-3, 1e-3
ITERATIONS = (5, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224)
SCALINGS = (0.5, 0.8, 0.95)
SECONDS = 2.0  # a longer run ends its ladder


def clouds(n):
    x, y = np.random.default_rng(0).random((2, n, 2), np.float32)
    return x, y**2


def in_torch(function, array):
    x = torch.tensor(array, requires_grad=True)
    return lambda: torch.autograd.grad(function(x), x)[0]


def in_jax(function, array, *rest):
    arrays = [jax.numpy.asarray(x) for x in (array, *rest)]
    gradient = jax.jit(jax.grad(function)).lower(*arrays).compile()
    return lambda: gradient(*arrays).block_until_ready()


def least_effort(name, make, ladder, truth):
    for effort in ladder:
        run, began = make(effort), time.process_time()
        error = np.linalg.norm(np.asarray(run()) - truth) / np.linalg.norm(truth)
        if error <= ACCURACY:
            return {f"{name}{effort}": run}
        if time.process_time() - began > SECONDS:
            break
    return {f"{name}{effort}, not converged: error {error:.0e}": run}


def races_of(work, ours, array, peers):
    truth = np.asarray(in_torch(partial(ours, tol=1e-10), array.astype(float))())
    found = {peer: {} for peer in peers}
    for peer, settings in peers.items():
        for setting in settings:
            found[peer] |= least_effort(*setting, truth)
    run = in_torch(partial(ours, tol=TOL), array)
    assert np.linalg.norm(run().numpy() - truth) <= ACCURACY * np.linalg.norm(truth)
    return Race(work, run, found, tolerance=np.inf)


def unbalanced_race(n):
    """The value and its gradient in the cost. The peers just give their plan."""
    (x, y), tau = clouds(n), RHO / (RHO + EPSILON)
    cost, a, b = ot.dist(x, y), np.full(n, 1 / n, np.float32), np.full(n, 1.5 / n, np.float32)
    tensors = [torch.tensor(one) for one in (a, b)]

    def pot(method, count):  # its KL is from a b', which is a shift of the cost here
        shifted = cost + np.float32(EPSILON * np.log(a[0] * b[0]))
        options = {"method": method, "numItermax": count, "stopThr": 0}
        return lambda: ot.sinkhorn_unbalanced(a, b, shifted, EPSILON, RHO, **options)

    def ott(count):
        solver = Sinkhorn(lse_mode=False, **fixed(count))

        def plan(cost):
            problem = LinearProblem(Geometry(cost, epsilon=EPSILON), a, b, tau, tau)
            return solver(problem).matrix

        given = jax.numpy.asarray(cost)
        run = jax.jit(plan).lower(given).compile()
        return lambda: run(given).block_until_ready()

    ours = partial(ag.relax.entropic_cost, epsilon=EPSILON, unbalanced=RHO)
    ours = partial(ours, row_sums=tensors[0], col_sums=tensors[1])
    peers = {
        "POT": [
            ("kernel, ", partial(pot, "sinkhorn"), ITERATIONS),
            ("invariant, ", partial(pot, "sinkhorn_translation_invariant"), ITERATIONS),
        ],
        "OTT": [("kernel, ", ott, ITERATIONS)],
    }
    return races_of(f"unbalanced cost and gradient, n = {n}", ours, cost, peers)


def fixed(count):
    return {"min_iterations": count, "max_iterations": count, "inner_iterations": count}


def divergence_race(n):
    x, y = clouds(n)
    target = torch.tensor(y)

    def pot(count):  # by the envelope theorem, which is quicker than its solve_sample
        def value(x, y, count):
            cost, sums = ot.dist(x, y), torch.full((n,), 1 / n)
            options = {"numItermax": count, "stopThr": 0, "warn": False}
            return (ot.sinkhorn(sums, sums, cost.detach(), EPSILON, **options) * cost).sum()

        own = partial(value, count=max(count // 2, 5))
        return in_torch(
            lambda x: value(x, target, count) - (own(x, x) + own(target, target)) / 2, x
        )

    def ott(count):
        options = {"lse_mode": False, **fixed(count)}
        solve = partial(ott_divergence, PointCloud, epsilon=EPSILON, solve_kwargs=options)
        return in_jax(lambda x, y: solve(x, y)[0], x, y)

    def geomloss(scaling):  # its cost is half the squared distance
        loss = SamplesLoss(blur=(EPSILON / 2) ** 0.5, scaling=scaling, backend="tensorized")
        return in_torch(lambda x: 2 * loss(x, target), x)

    peers = {
        "POT": [("kernel, ", pot, ITERATIONS)],
        "OTT": [("kernel, ", ott, ITERATIONS)],
        "GeomLoss": [("scaling ", geomloss, SCALINGS)],
    }
    ours = partial(ag.relax.sinkhorn_divergence, y=target, epsilon=EPSILON)
    return races_of(f"divergence and gradient, n = {n}", ours, x, peers)


def races():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the peers, which are stopped early
        for n in SIZES:
            yield unbalanced_race(n)
            yield divergence_race(n)


if __name__ == "__main__":
    x, y = clouds(int(sys.argv[1]))
    began = time.process_time()
    in_torch(partial(ag.relax.sinkhorn_divergence, y=y, epsilon=EPSILON, tol=TOL), x)()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.process_time() - began:.0f} CPU seconds, {peak:.2f} GB")

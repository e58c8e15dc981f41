"""On a CUDA device: a DBB step against argrad's own host path, and batched Sinkhorn against OTT.

Every run ends by reading one number, so the device has finished. Run it by `make bench-gpu`.
"""

import argparse
import os
import warnings
from functools import partial
from unittest import mock

import jax
import numpy as np
import torch

import argrad as ag
from benchmarks import harness
from benchmarks.harness import Race

TOL = 1e-4


def terrain_race(device, maps, side):
    rng, layer = np.random.default_rng(0), ag.layers.DBB(ag.problems.TerrainPath(side), lambd=20)
    pred, costs = torch.tensor(rng.uniform(0.8, 9.2, (2, maps, side, side)), device=device).float()
    target = layer.problem.solve(costs)
    pred.requires_grad_()

    def step(kernels):
        with mock.patch.dict(os.environ, ARGRAD_CUDA=kernels):
            hamming = (layer(pred) * (1 - 2 * target)).sum()
            return float(torch.autograd.grad(hamming, pred)[0].count_nonzero())

    work = f"DBB step, {maps} terrains of {side}x{side}"
    return Race(work, partial(step, "1"), {"the host path": {"": partial(step, "0")}})


def sinkhorn_races(device, count, n, epsilon):
    """The plans, each converged to TOL. The answer is their transport cost."""
    from benchmarks.transport import OTT_SETTINGS, costs, ott_plan

    cost = costs("uniform", n, count).astype(np.float32)
    on_jax, on_torch = jax.numpy.asarray(cost), torch.tensor(cost, device=device)

    def in_jax(plans):
        total = jax.jit(lambda x: (plans(x) * x).sum())
        return lambda: float(total(on_jax))

    def ott(options):
        one = partial(ott_plan, epsilon=epsilon, threshold=TOL, **options)
        return in_jax(lambda x: n * jax.vmap(one)(x))

    settings = {"log": {}, "kernel, 10 at a time": {"lse_mode": False}}
    settings |= {name: OTT_SETTINGS[name] for name in ("kernel", "kernel, momentum")}
    peers = {"OTT": {name: ott(options) for name, options in settings.items()}}
    ours = partial(ag.relax.sinkhorn, epsilon=epsilon, tol=TOL)
    runs = {"jax.jit": in_jax(ours), "torch": lambda: float((ours(on_torch) * on_torch).sum())}
    for name, run in runs.items():
        work = f"Sinkhorn, {count} of n = {n}, epsilon {epsilon}, {name}"
        yield Race(work, run, peers, tolerance=1e-2)


def races(device, is_tiny):
    yield terrain_race(device, *((4, 4) if is_tiny else (4096, 32)))
    for count, n in [(4, 5)] if is_tiny else [(4096, 20), (256, 200)]:
        for epsilon in [0.05] if is_tiny else [0.05, 0.01]:
            yield from sinkhorn_races(device, count, n, epsilon)


def main():
    parser = argparse.ArgumentParser(description="Time argrad on a GPU, as Markdown.")
    parser.add_argument("--tiny", action="store_true", help="check the suite itself, on any device")
    is_tiny = parser.parse_args().tiny
    has_gpu = torch.cuda.is_available() and jax.default_backend() != "cpu"
    if not has_gpu and not is_tiny:
        raise SystemExit("This suite needs a GPU that both torch and JAX can use.")
    warnings.filterwarnings("error", "argrad's CUDA kernels")  # else the host would race itself
    print(torch.cuda.get_device_name() if has_gpu else "No GPU", f"and {os.cpu_count()} cores")
    print(f"torch {torch.__version__}, jax {jax.__version__}\n\n{harness.HEADER}")
    for race in races("cuda" if has_gpu else "cpu", is_tiny):
        for line in harness.run(race, rounds=2 if is_tiny else 6):
            print(line, flush=True)


if __name__ == "__main__":
    main()

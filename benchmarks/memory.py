"""Resident memory over 200,000 training steps, half in eager torch and half under `jax.jit`.

Run as `python -m benchmarks.memory [STEPS]`, on Linux. Every step has new data. Nine in ten go
through a layer or a loss that needs one solve or two; the others take in turn those that keep
something between calls. It fails if memory grows by more than 2 MB after the first fifth of a run.
"""

import re
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch

import argrad as ag

ROWS, FEATURES, SIDE = 2, 3, 3
SIZE = SIDE * SIDE
MOST_GROWTH = 2.0  # MB; a leak of 25 bytes a step would pass it


def methods():
    """The usual losses and the rare ones, each a function of predictions and costs."""
    problem = ag.problems.Knapsack(np.arange(1, SIZE + 1), 2 * SIZE)
    pooled = ag.losses.SPOPlus(ag.problems.SolutionPool(problem, 0.5))
    milp = ag.problems.MILP((problem.weights[None], 0, problem.capacity), (0, 1), 1, "max")
    identity = np.eye(SIZE, dtype=np.float32)

    def through(layer):
        return lambda p, c: -(layer(p) * c).sum()

    def plan(p):
        return ag.relax.sinkhorn(-p.reshape(ROWS, SIDE, SIDE), 1.0, iterations=5).reshape(p.shape)

    def failing(p):
        return ag.layers.NID(problem)(p, capacity=[SIZE, -1], on_failure="nan")[:1]

    usual = [through(ag.layers.DBB(problem)), ag.losses.SPOPlus(problem)]
    rare = [
        pooled,
        ag.losses.Ranking(problem),
        ag.losses.SPOPlus(milp),
        through(ag.layers.Regularized(problem)),
        through(plan),
        through(lambda p: ag.argmin.qp(identity, -p, lower=0.0, upper=1.0)),
        through(failing),
    ]
    return usual, rare


def torch_steps():
    weight = torch.zeros(FEATURES, SIZE, requires_grad=True)

    def step(loss, x, c):
        (gradient,) = torch.autograd.grad(
            loss(torch.from_numpy(x) @ weight, torch.from_numpy(c)), weight
        )
        weight.data.mul_(0.99).sub_(gradient, alpha=0.01)

    return [[partial(step, loss) for loss in group] for group in methods()]


def jax_steps():
    weight = jax.numpy.zeros((FEATURES, SIZE))

    def update(loss, weight, x, c):
        return 0.99 * weight - 0.01 * jax.grad(lambda w: loss(x @ w, c))(weight)

    def step(compiled, x, c):
        nonlocal weight
        weight = compiled(weight, x, c)

    return [[partial(step, jax.jit(partial(update, f))) for f in group] for group in methods()]


def resident(steps, count):
    """Megabytes after each fifth of the steps."""
    (usual, rare), rng, readings = steps, np.random.default_rng(0), []
    for done in range(count):
        step = usual[done % len(usual)] if done % 10 else rare[done // 10 % len(rare)]
        x = rng.random((ROWS, FEATURES), np.float32)
        step(x, x.repeat(SIDE, 1) + rng.random((ROWS, SIZE), np.float32))
        if (done + 1) % (count // 5) == 0:
            status = Path("/proc/self/status").read_text()
            readings.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000)
    return readings


def main():
    count, growth = int(sys.argv[1] if sys.argv[1:] else 200_000) // 2, 0.0
    marks = " | ".join(f"{count * fifth // 5:,}" for fifth in range(1, 6))
    print(f"| MB after steps | {marks} |\n|---|{'--:|' * 5}")
    for name, steps in {"torch": torch_steps, "jax.jit": jax_steps}.items():
        readings = resident(steps(), count)
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in readings)} |", flush=True)
        growth = max(growth, readings[-1] - readings[0])
    if growth > MOST_GROWTH:
        sys.exit(f"Memory grew by {growth:.1f} MB.")


if __name__ == "__main__":
    main()

"""Soft ranks and sorts in float32, forward and backward, on one thread each."""

from functools import partial

import jax
import numpy as np
import torch
import torchsort

import argrad as ag
from benchmarks.harness import Race

THEIR_NAMES = {"quadratic": "l2", "entropic": "kl"}


def in_torch(f, x, d):
    x, d = torch.tensor(x, requires_grad=True), torch.tensor(d)

    def run():
        y = f(x)
        torch.autograd.grad(y, x, d)
        return y.detach().numpy()

    return run


def in_jax(f, x, d):
    @jax.jit
    def both(x, d):
        y, pullback = jax.vjp(f, x)
        return y, pullback(d)

    x, d = jax.device_put((x, d))
    return lambda: jax.block_until_ready(both(x, d))[0]


def race(name, regularization, shape, strength, runner=in_torch):
    x, d = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    if name == "soft_sort":
        x += 10  # answers are compared by their ratio
    ours = partial(getattr(ag.relax, name), strength=strength, regularization=regularization)
    theirs = partial(
        getattr(torchsort, name),
        regularization=THEIR_NAMES[regularization],
        regularization_strength=strength,
    )
    title = f"{name} {shape[0]} x {shape[1]:,}, {regularization}, strength {strength:g}"
    title += ", jax.jit" if runner is in_jax else ""
    peers = {"torchsort": {"": in_torch(theirs, x, d)}}
    # torchsort computes in float32, which loses digits on a long row.
    return Race(title, runner(ours, x, d), peers, tolerance=1e-3 if shape[1] <= 1000 else 1e-2)


def races():
    ag.set_threads(1)
    torch.set_num_threads(1)
    # At strength 1 a long row is one block. At 3 / n it has many, of all sizes.
    for shape in [(8, 10), (4096, 10), (128, 1000), (1, 1_000_000)]:
        yield race("soft_rank", "quadratic", shape, 1.0)
        yield race("soft_rank", "quadratic", shape, 3 / shape[1])
    for shape in [(8, 10), (128, 1000)]:
        yield race("soft_rank", "entropic", shape, 1.0)
        yield race("soft_sort", "quadratic", shape, 1.0)
        yield race("soft_sort", "entropic", shape, 1.0)
        yield race("soft_rank", "quadratic", shape, 1.0, in_jax)
    ag.set_threads(None)

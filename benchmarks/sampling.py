"""gumbel_softmax, forward and backward on one thread. Draws differ, so the answer is a shape."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import argrad as ag
from benchmarks.harness import Race

SHAPES = [(32, 10), (256, 100), (64, 1000), (256, 10_000)]
TAU = 0.5


def in_torch(function, logits, upstream, hard):
    logits, upstream = torch.tensor(logits, requires_grad=True), torch.tensor(upstream)
    return lambda: torch.autograd.grad(function(logits, TAU, hard), logits, upstream)[0].shape


def plain_jax(logits, tau, hard, rng):
    """With no checks."""
    soft = jax.nn.softmax((logits + jax.random.gumbel(rng, logits.shape, logits.dtype)) / tau)
    if not hard:
        return soft
    return jax.nn.one_hot(soft.argmax(-1), logits.shape[-1]) + soft - jax.lax.stop_gradient(soft)


def in_jax(function, logits, upstream, hard):
    @jax.jit
    def step(logits, upstream, key):
        sample, pullback = jax.vjp(lambda x: function(x, TAU, hard, key), logits)
        return sample, pullback(upstream)[0]

    arguments = jnp.asarray(logits), jnp.asarray(upstream), jax.random.key(0)
    return lambda: jax.block_until_ready(step(*arguments))[1].shape


def races():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for framework, timed, peer, function in [
        ("torch", in_torch, "torch's own", torch.nn.functional.gumbel_softmax),
        ("jax.jit", in_jax, "plain JAX", plain_jax),
    ]:
        for shape in SHAPES:
            arrays = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
            for hard in (False, True):
                name = "gumbel_softmax {}, {} x {}, ".format("hard" if hard else "soft", *shape)
                ours = timed(ag.sample.gumbel_softmax, *arrays, hard)
                yield Race(name + framework, ours, {peer: {"": timed(function, *arrays, hard)}})
    arrays, tau = (
        np.random.default_rng(0).standard_normal((2, 32, 10), np.float32),
        torch.tensor(TAU),
    )
    ours, theirs = (
        in_torch(lambda logits, _, hard, f=f: f(logits, tau, hard), *arrays, False)
        for f in (ag.sample.gumbel_softmax, torch.nn.functional.gumbel_softmax)
    )
    yield Race(
        "gumbel_softmax soft, 32 x 10, torch, tau a tensor", ours, {"torch's own": {"": theirs}}
    )
    torch.set_num_threads(threads)

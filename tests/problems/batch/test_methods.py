"""For every layer and loss, a batch gives what a loop over its problems gives."""

from functools import cache
from itertools import cycle, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from batches import FAMILIES, family, joined, parts
from formulas import SAMPLES
from interfaces import IS_THOROUGH, JIT, NUMPY, SHARDED, TORCH

from argrad._bridge import _jax, _numpy, _torch
from argrad.layers import Layer
from tests.test_contract import METHODS, TRACED, VARIANTS, each, observe, scored, without

UNIFORMS = np.random.default_rng(0).uniform(0.02, 0.98, (SAMPLES, 64))
DISTINCT = without(METHODS, VARIANTS)
# Tracing is slow, so each method takes one transform, and each transform a method or more.
TRANSFORMED = (
    product(METHODS, TRACED + SHARDED)
    if IS_THOROUGH
    else zip(DISTINCT, cycle(TRACED + SHARDED), strict=False)
)


def fix_noise(patch, places, shape):
    """An entry's noise depends on its place in its instance, and so not on the batch."""
    uniforms = UNIFORMS[:, places].reshape(SAMPLES, *shape)
    for backend, xp in [(_numpy, np), (_torch, torch), (_jax, jnp)]:
        for name, x in [("uniform", uniforms), ("normal", 4 * uniforms - 2)]:
            own = xp.asarray(x) if xp is torch else x

            def draw(like, _, xp=xp, own=own):
                return xp.broadcast_to(xp.asarray(own, dtype=like.dtype), like.shape)

            patch.setattr(backend, name, draw)


def fix_batch_noise(patch, batch):
    starts = batch.offsets[batch.segment_ids]
    fix_noise(patch, (np.arange(batch.shape[0]) - starts) % 64, batch.shape)


@cache
def by_loop(method, name, count=64):
    """Predictions, some below 0, and costs, in two rows; and the outputs and gradients."""
    (batch, problems), rng = family(name, count), np.random.default_rng(1)
    p, c = (rng.uniform(low, 3, (2, *batch.shape)) for low in (-0.5, 0.1))
    if method.is_pooled:  # a pool would make the rows depend on the order in which they came
        p[1], c[1] = p[0], c[0]
    found = []
    with pytest.MonkeyPatch.context() as patch:
        for problem, *own in zip(problems, parts(problems, p), parts(problems, c), strict=True):
            fix_noise(patch, np.arange(np.prod(problem.shape)), problem.shape)
            found.append(observe(NUMPY, method.build(problem), *own))
    outputs, gradients = zip(*found, strict=True)
    is_layer = isinstance(method.build(problems[0]), Layer)
    outputs = joined(problems, outputs) if is_layer else np.stack(outputs, -1)
    return p, c, outputs, joined(problems, gradients)


def assert_same(observed, expected, tolerance=1e-9):
    assert expected[1].any()
    for ours, right in zip(observed, expected, strict=True):
        assert ours.shape == right.shape
        np.testing.assert_allclose(ours, right, atol=tolerance, rtol=tolerance)


@pytest.mark.slow
@each(
    "method, name",
    product(METHODS, ["paths", "mixed"]),
    product(DISTINCT if IS_THOROUGH else ["DBB", "SPO+", "FY"], FAMILIES),
)
def test_64_instances_get_the_answers_and_gradients_of_a_loop(monkeypatch, method, name):
    batch, (p, c, *expected) = family(name)[0], by_loop(method, name)
    fix_batch_noise(monkeypatch, batch)
    assert_same(observe(NUMPY, method.build(batch), p, c), expected)


@each("method, interface", product(METHODS, [TORCH]), TRANSFORMED)
def test_under_every_transform(monkeypatch, method, interface):
    for name in ["paths", "knapsacks", "assignments", "tours"] if IS_THOROUGH else ["mixed"]:
        batch, (p, c, *expected) = family(name)[0], by_loop(method, name)
        fix_batch_noise(monkeypatch, batch)
        assert_same(observe(interface, method.build(batch), p, c), expected)


@each(
    "method, interface",
    product(METHODS, [NUMPY]),
    product(DISTINCT if IS_THOROUGH else ["DBB", "NID norm", "FY", "PG auto", "NCE"], [JIT]),
)
def test_padding_changes_nothing_and_gets_nothing(monkeypatch, method, interface):
    batch, (p, c, output, gradient) = family("paths")[0], by_loop(method, "paths")
    batch = batch.padded(instances=70)
    fix_batch_noise(monkeypatch, batch)

    def pad(x, value=0.0):
        size = 70 if x.shape[-1] == 64 else batch.shape[0]
        return np.pad(x, [(0, 0), (0, size - x.shape[-1])], constant_values=value)

    p, c = pad(p, -7.0), pad(c, 5.0)
    if interface is NUMPY:
        observed = observe(NUMPY, method.build(batch), p, c)
    else:  # with the batch as an argument

        def total(p, batch):
            scores = scored(method.build(batch), p, jnp.asarray(c))
            return scores.sum(), scores

        found, scores = jax.jit(jax.grad(total, has_aux=True))(p, batch)
        observed = scores / c if scores.shape == c.shape else scores, found
    assert_same(observed, (pad(output), pad(gradient)))


@each("method", product(METHODS))
def test_a_failed_instance_on_request_is_nan_and_spares_the_others(monkeypatch, method):
    (batch, _), (p, c, output, gradient) = family("paths", 6), by_loop(method, "paths", 6)
    fix_batch_noise(monkeypatch, batch)
    p, output, gradient, own = p.copy(), output.copy(), gradient.copy(), batch.positions([4])
    p[1, own[0]], gradient[1, own] = np.nan, 0
    built = method.build(batch)
    if isinstance(built, Layer):
        output *= c
    output[1, own if isinstance(built, Layer) else 4] = np.nan

    def f(p, c):
        return scored(built, p, c, on_failure="nan")

    assert_same((TORCH.call(f, p, c), TORCH.gradient(f, p, c)), (output, gradient))
    with pytest.raises(ValueError, match="instance 4 of row 1 has a cost of NaN") as caught:
        observe(NUMPY, built, p, c)
    assert caught.value.index == (1, 4)

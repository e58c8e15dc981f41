"""IMLE and AIMLE, with real noise, and AIMLE's state."""

import pickle

import cases
import jax
import numpy as np
import pytest
from interfaces import ALL, NUMPY, on
from randomness import seeded
from scipy.special import softmax

import argrad as ag
from argrad.layers import AIMLE, IMLE, AdaptiveStep

FAINT = {"sigma": 1e-9, "samples": 2}
COSTS, FIRST = np.array([1.0, 1, 2, 2]), np.array([1.0, 0, 0, 0])


def test_on_categories_it_is_the_difference_of_two_softmaxes():
    logits, d = np.array([1.0, 0, -1]), np.array([1.0, -0.5, 0])
    layer = IMLE(ag.problems.TopK(3, 1), samples=40_000, lambd=2)
    w, pullback = layer.vjp(logits, rng=seeded("numpy"))
    assert w == pytest.approx(softmax(logits), abs=0.01)
    assert pullback(d) == pytest.approx((softmax(logits) - softmax(logits - 2 * d)) / 2, abs=0.005)


@pytest.mark.parametrize(("two_sided", "size"), [(False, 0.25), (True, 0.125)])
def test_without_noise_it_is_dbb(two_sided, size):
    layer = IMLE(cases.diamond(), **FAINT, two_sided=two_sided, lambd=4)
    assert NUMPY.vjp(layer, COSTS, FIRST).tolist() == [-size, -size, size, size]


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_the_adaptive_step_is_in_units_of_the_costs(scale):
    layer = AIMLE(cases.diamond(), 1e-6 * scale)
    gradient = NUMPY.vjp(layer, np.float32(scale * COSTS), 1e-20 * FIRST)
    expected = np.array([-1, -1, 1, 1]) * 1e-20 / (scale * np.sqrt(10))
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


@on([one for one in ALL if one.name in ("numpy", "torch", "torch compile", "jax", "jax jit")])
def test_each_backward_pass_moves_the_step_once_and_a_forward_pass_never(interface):
    layer = AIMLE(cases.diamond(), **FAINT, step=AdaptiveStep(rate=0.25))
    rng = seeded("jax") if interface.framework == "jax" else None
    pred, upstream = np.tile(COSTS, (2, 1)), np.stack([FIRST, -FIRST])
    decide = layer if rng is None else lambda p: layer(p, rng=rng)
    interface.call(decide, pred)
    assert (layer.step.alpha, layer.step.changed) == (1, 1)
    # One row of the two changes in four entries.
    gradient = interface.vjp(decide, pred, upstream)
    assert gradient[:, 0] == pytest.approx([-1 / np.sqrt(10), 0])
    assert (layer.step.alpha, layer.step.changed) == (0.75, pytest.approx(0.9 + 0.1 * 2))


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["jit", "scan"])
def test_a_compiled_step_reads_the_state_anew(loop):
    def layer():
        return AIMLE(cases.diamond(), **FAINT, step=AdaptiveStep(0, rate=0.125))

    eager, compiled = layer(), layer()
    expected = [NUMPY.vjp(eager, COSTS, FIRST) for _ in range(20)]
    gradient = jax.grad(lambda p: compiled(p, rng=jax.random.key(0))[0])
    if loop == "jit":
        found = [np.asarray(step(COSTS)) for step in [jax.jit(gradient)] * 20]
    else:
        found = jax.lax.scan(lambda p, _: (p + 1e-20 * (g := gradient(p)), g), COSTS, length=20)[1]
    np.testing.assert_allclose(found, expected)
    assert not expected[0].any()
    assert 0.25 < compiled.step.alpha == eager.step.alpha < 1.5  # the paths tie at 0.63


def test_a_copy_has_the_state_and_goes_its_own_way():
    layer = AIMLE(cases.diamond(), step=AdaptiveStep(0.5, 2, 0.25, 1.5))
    copy = pickle.loads(pickle.dumps(layer))
    assert repr(copy.step) == "AdaptiveStep(0.5, 2.0, 0.25, 1.5)"
    NUMPY.vjp(copy, COSTS, FIRST)
    assert (layer.step.alpha, copy.step.alpha) == (0.5, 0.75)


def test_a_gradient_that_overflowed_is_nan_and_leaves_the_state_alone():
    layer = AIMLE(cases.diamond())
    assert np.isnan(NUMPY.vjp(layer, COSTS, np.full(4, np.nan))).all()
    assert (layer.step.alpha, layer.step.changed) == (1, 1)


def test_a_number_is_no_step():
    with pytest.raises(ag.InputError, match=r"AdaptiveStep, not 0\.1"):
        AIMLE(cases.diamond(), step=0.1)

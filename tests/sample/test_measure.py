from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from randomness import seeded
from scipy import special, stats

import argrad as ag
from argrad.studies import estimators

S = ag.sample
LOGITS = np.array([1.0, 0, -1, -12, -np.inf])
P = special.softmax(LOGITS)
VALUES = np.array([1.0, -2, 3, 1, 0])
EXACT = P * (VALUES - P @ VALUES)


def f(y):
    return y[..., 0] - 2 * y[..., 1] + 3 * y[..., 2] + y[..., 3]


def test_the_figures_follow_their_definitions():
    found = np.random.default_rng(0).normal(1, 2, (400, 5))
    result = S.bias_and_spread(lambda *_, rng: (None, found), f, LOGITS, 400)
    spread, errors = np.linalg.norm(found.std(0, ddof=1)), found - EXACT
    expected = [np.linalg.norm(errors.mean(0)), spread, spread / 20, (errors**2).sum() / 400]
    np.testing.assert_allclose(result[:4], expected)
    assert result.exact_norm == pytest.approx(np.linalg.norm(EXACT))
    assert not result.within_noise


def test_p_values_are_uniform_without_bias_even_with_a_category_too_rare_to_draw():
    rng = np.random.default_rng(0)
    results = [
        S.bias_and_spread(S.reinforce.value_and_grad, f, LOGITS, 300, rng) for _ in range(1000)
    ]
    p_values = np.array([result.p_value for result in results])
    assert stats.kstest(p_values[p_values < 0.5], "uniform", (0, 0.5)).pvalue > 1e-3
    assert 25 <= (p_values < 0.05).sum() <= 75
    assert 2 <= sum(not result.within_noise for result in results) <= 22


@pytest.mark.parametrize(("framework", "array"), [("torch", torch.tensor), ("jax", jnp.array)])
def test_a_framework_differentiates_the_estimator(framework, array):
    def measure(estimator):
        logits = array(np.float32([LOGITS, LOGITS[::-1]]))
        return S.bias_and_spread(estimator, f, logits, rng=seeded(framework))

    assert measure(S.reinforce).within_noise
    assert measure(partial(S.reinforce, samples=2, baseline="leave-one-out")).within_noise
    assert not measure(lambda f, x, rng: f(S.gumbel_softmax(x, 2.0, True, rng))).within_noise
    assert measure(lambda f, x, rng: S.expectation(f, x)).within_noise
    assert not measure(lambda f, x, rng: 1.001 * S.expectation(f, x)).within_noise
    with pytest.raises(ag.InputError, match="must return values of shape"):
        measure(lambda f, x, rng: S.reinmax(x, rng=rng))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (S.reinforce, "a pair"),
        (lambda f, x, rng: 1.0, "a pair"),
        (lambda f, x, rng: (f, np.full(x.shape, np.nan)), "An estimate has NaN"),
    ],
)
def test_a_broken_estimator_is_named(estimator, message):
    with pytest.raises(ag.InputError, match=message):
        S.bias_and_spread(estimator, f, LOGITS)


def test_the_study_differentiates_its_functions_rightly():
    rng = np.random.default_rng(0)
    y, steps = rng.random(10), 1e-6 * np.eye(10)
    for function, slope in estimators.functions(rng).values():
        differences = (function(y + steps) - function(y - steps)) / 2e-6
        np.testing.assert_allclose(slope(y), differences, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_gumbel_rao_halves_the_error_of_straight_through(seed):
    for name, results in estimators.measure(seed).items():
        for tau in (0.1, 0.5):
            share = results["Gumbel-Rao", tau].mse / results["straight-through", tau].mse
            # Here most of the error comes from the draw itself, which both estimators share.
            assert share <= (0.7 if (name, tau) == ("quadratic", 0.5) else 0.5)

"""Perturbed, with real noise. The contract checks its formula on fixed noise."""

import cases
import numpy as np
import pytest
import torch
from interfaces import JIT, NUMPY, TORCH, on, torch_compile
from randomness import seeded
from scipy.stats import norm

import argrad as ag
from argrad.layers import AIMLE, IMLE, Perturbed

ONE_OF_TWO = ag.problems.TopK(2, 1)
FIRST = np.array([1.0, 0.0])
every_kind = pytest.mark.parametrize("kind", [Perturbed, IMLE, AIMLE])


def observe(interface, layer, pred, upstream):
    if interface is NUMPY:
        w, pullback = layer.vjp(pred, rng=seeded("numpy"))
        return w, pullback(upstream)

    def decide(p):
        return layer(p, rng=seeded(interface.framework))

    return interface.call(decide, pred), interface.vjp(decide, pred, upstream)


@on([NUMPY, TORCH, JIT])
def test_additive_noise_gives_the_probit_and_its_slope(interface):
    w, gradient = observe(interface, Perturbed(ONE_OF_TWO, 0.5, 40_000), np.r_[1.3, 1.0], FIRST)
    spread = 0.5 * np.sqrt(2)
    assert w[0] == pytest.approx(norm.cdf(0.3, scale=spread), abs=0.01)
    assert gradient == pytest.approx(norm.pdf(0.3, scale=spread) * np.r_[1, -1], abs=0.02)


def test_multiplicative_noise_gives_the_probit_of_the_logarithms():
    pred, spread = np.r_[3.0, 2.0], 0.5 * np.sqrt(2)
    w, gradient = observe(NUMPY, Perturbed(ONE_OF_TWO, 0.5, 40_000, "multiplicative"), pred, FIRST)
    assert w[0] == pytest.approx(norm.cdf(np.log(1.5), scale=spread), abs=0.01)
    assert gradient == pytest.approx(norm.pdf(np.log(1.5), scale=spread) / [3, -2], abs=0.01)


def test_variance_reduction_keeps_the_mean_and_cuts_the_variance():
    pred, upstream = np.tile([1.3, 1.0], (20_000, 1)), np.tile([4.0, 3.0], (20_000, 1))
    plain, reduced = (
        observe(NUMPY, Perturbed(ONE_OF_TWO, 1, 3, variance_reduction=on), pred, upstream)[1][:, 0]
        for on in (False, True)
    )
    assert reduced.mean() == pytest.approx(norm.pdf(0.3, scale=np.sqrt(2)), abs=0.01)
    assert plain.mean() == pytest.approx(reduced.mean(), abs=0.05)
    assert reduced.std() < plain.std() / 4


def test_all_samples_are_one_call_and_the_backward_pass_is_none():
    sizes = []
    problem = ag.problems.Oracle(lambda c: sizes.append(len(c)) or c < 0, 4, batched=True)
    TORCH.vjp(Perturbed(problem, samples=7), np.ones((3, 4)), np.ones((3, 4)))
    assert sizes == [21]


def test_torchs_global_stream_serves_vmap_and_compile():
    layer, pred = Perturbed(ONE_OF_TWO, samples=200), torch.ones(4, 2)
    for decide in (torch.vmap(layer, randomness="different"), torch_compile(layer)):
        first, second = decide(pred), decide(pred)
        assert len(first[:, 0].unique()) > 1
        assert not torch.equal(first, second)
        assert (first - 0.5).abs().max() < 0.25


def test_noise_below_the_floor_is_lifted_and_a_cost_there_climbs_back():
    pred, costs = np.array([-1.0, 1, 0.5, 1.5, -2, -2]), np.array([9.0, 9, 0.1, 0.1, 0.2, 0.2])
    layer = Perturbed(cases.diamond((1, 2), (2, 1)), samples=2000)
    assert observe(NUMPY, layer, pred, costs)[1][0] < -0.5


@every_kind
def test_a_forbidden_variable_is_never_used_and_has_no_gradient(kind):
    pred, upstream = np.array([np.inf, 1, 2, 2, 4]), np.array([np.inf, 1, 1, 1, 5])
    w, gradient = observe(NUMPY, kind(cases.diamond((0, 3)), samples=50), pred, upstream)
    assert w[0] == gradient[0] == 0
    assert gradient[4] < 0 < gradient[2]


@every_kind
def test_an_error_names_the_callers_row_and_no_sample(kind):
    pred = np.ones((2, 3, 4))
    pred[1, 2, [0, 2]] = np.inf
    with pytest.raises(ag.InfeasibleError, match=r"^row \(1, 2\) is infeasible") as caught:
        kind(cases.diamond())(pred)
    assert caught.value.index == (1, 2)
    with pytest.raises(ag.InfeasibleError, match=r"^the instance is infeasible"):
        kind(cases.diamond())(pred[1, 2])


@every_kind
def test_a_pool_answers_its_share_of_the_samples(kind):
    pool = ag.problems.SolutionPool(cases.diamond(), 1, [cases.UPPER, cases.LOWER])
    pred, upstream = np.random.default_rng(0).uniform(1, 2, (2, 6, 4))
    pooled, exact = (observe(NUMPY, kind(own), pred, upstream) for own in (pool, pool.problem))
    np.testing.assert_allclose(pooled, exact, atol=1e-12)
    assert pool.exact == 0 < pool.pooled


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"sigma": 0}, "sigma"), ({"samples": 2.5}, "samples"), ({"noise": "gumbel"}, "noise")],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(ag.InputError, match=named):
        Perturbed(ONE_OF_TWO, **settings)

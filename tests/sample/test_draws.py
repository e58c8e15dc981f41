"""What is drawn, and how often."""

import itertools
import pickle

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from interfaces import JAX, JIT, NUMPY, TORCH, on, to_torch
from randomness import assert_frequencies, counts, seeded
from scipy import special, stats

import argrad as ag
from argrad._bridge import _numpy, _torch
from argrad.sample import _draws
from argrad.sample.gumbel import gumbel_noise
from argrad.solvers.gumbel import CONDITIONAL

S, INF = ag.sample, np.inf
EAGER = [NUMPY, TORCH, JAX]
G1 = np.array([0, -INF, np.log(3)])


def first(y):
    return y[..., 0]


SAMPLERS = {
    "soft": lambda x, rng, **options: S.gumbel_softmax(x, rng=rng, **options),
    "hard": lambda x, rng, **options: S.gumbel_softmax(x, hard=True, rng=rng, **options),
    "rao": lambda x, rng, **options: S.gumbel_rao(x, samples=2, rng=rng, **options),
    "reinmax": lambda x, rng, **options: S.reinmax(x, rng=rng, **options),
}
MEANS = [lambda x, rng: S.reinforce(first, x, rng=rng), lambda x, rng: S.expectation(first, x)]
EVERY = [S.gumbel_max, lambda x, rng: S.gumbel_topk(x, 1, rng), *SAMPLERS.values(), *MEANS]


@pytest.fixture
def by_arrays(monkeypatch):
    """As on a GPU."""
    monkeypatch.setattr(_draws, "_MAX_CATEGORIES", 0)


@pytest.fixture(params=["kernel", "arrays"])
def each_way(request):
    if request.param == "arrays":
        request.getfixturevalue("by_arrays")


def draw(interface, function, logits, **options):
    rng = seeded(interface.framework)
    return interface.call(lambda x: function(x, rng=rng, **options), logits)


def test_the_reference_uniforms_let_the_last_category_win(monkeypatch, by_arrays):
    logits, uniforms = np.array([1.0, 0, -1]), np.array([0.086, 0.237, 0.801])
    monkeypatch.setattr(_numpy, "uniform", lambda x, _, shape=3: uniforms.reshape(shape))
    np.testing.assert_allclose(gumbel_noise(logits, None), [-0.90, -0.36, 1.51], atol=0.005)
    assert S.gumbel_max(logits) == 2
    assert S.gumbel_softmax(logits, hard=True).tolist() == [0, 0, 1]
    probabilities = [S.expectation(lambda y, k=k: y[..., k], logits) for k in range(3)]
    np.testing.assert_allclose(probabilities, [0.665, 0.245, 0.090], atol=0.0005)
    gradient = S.reinforce.value_and_grad(lambda y: y @ [1, 2, 5], logits)[1]
    np.testing.assert_allclose(gradient, 5 * (np.eye(3)[2] - probabilities))


@on(EAGER)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_noise_is_standard_gumbel_in_at_least_single_precision(interface, dtype):
    noise = draw(interface, gumbel_noise, np.zeros(5000, dtype))
    assert noise.dtype == np.promote_types(dtype, np.float32)
    assert stats.kstest(noise, "gumbel_r").pvalue > 1e-3
    ends = np.array([0, np.nextafter(1, 0, dtype=noise.dtype)], noise.dtype)
    assert np.isfinite(interface.call(_draws.to_gumbel, ends, ends)).all()


@on(EAGER)
def test_frequencies_follow_the_softmax_and_a_masked_entry_is_exactly_zero(interface, each_way):
    logits = np.tile(G1, (1000, 1))
    assert_frequencies(counts(draw(interface, S.gumbel_max, logits), 3), [0.25, 0, 0.75])
    for name, sampler in SAMPLERS.items():
        y = draw(interface, sampler, logits, tau=0.3)
        assert_frequencies(counts(y.argmax(-1), 3), [0.25, 0, 0.75])
        assert not y[:, 1].any()
        assert name == "soft" or (y == np.eye(3)[y.argmax(-1)]).all()
        if interface.grad:
            rng = seeded(interface.framework)
            gradient = interface.gradient(lambda x, s=sampler, r=rng: first(s(x, r)), logits)
            assert not gradient[:, 1].any()
            assert np.isfinite(gradient).all()


@on(EAGER)
@pytest.mark.parametrize("offset", [0.0, 1e10, -1e30])
def test_top_k_draws_each_ordered_pair_as_often_as_drawing_in_turn(interface, offset, each_way):
    logits = np.array([0.5, -INF, 0, -1, 1]) if not offset else np.array([0, -INF, 0, 0, 0])
    p = special.softmax(logits)
    pairs = itertools.product(range(5), repeat=2)
    probabilities = [p[i] * p[j] / (1 - p[i]) * (i != j) for i, j in pairs]
    index = draw(interface, S.gumbel_topk, np.tile(np.float32(logits + offset), (6000, 1)), k=2)
    assert_frequencies(counts(index @ [5, 1], 25), probabilities)


@on(EAGER)
@pytest.mark.parametrize("k", [3, 5])
def test_top_k_is_fair_within_groups_of_very_different_size(interface, k, each_way):
    index = draw(
        interface, S.gumbel_topk, np.tile(np.float32([-1e9, 1, -1e9, 0, -1e9]), (6000, 1)), k=k
    )
    assert_frequencies(counts(index[:, 0], 5), special.softmax([-INF, 1, -INF, 0, -INF]))
    assert_frequencies(counts(index[:, 2], 5), np.array([1, 0, 1, 0, 1]) / 3)


@pytest.mark.parametrize("n", [2, 8, 9, 23, 130, 700])
def test_rows_of_any_length_follow_their_softmax(n):
    rng = np.random.default_rng(n)
    logits = np.where(np.arange(n) % 5 == 3, -INF, rng.uniform(-1, 1, n)).astype(np.float32)
    rows, p = np.broadcast_to(logits, (max(4000, 20 * n), n)), special.softmax(np.float64(logits))
    assert_frequencies(counts(S.gumbel_max(rows, rng), n), p)
    assert_frequencies(counts(SAMPLERS["hard"](rows, rng).argmax(-1), n), p)
    odds = p / (1 - p)
    assert_frequencies(counts(S.gumbel_topk(rows, 2, rng)[:, 1], n), p * (odds.sum() - odds))


def test_the_draws_of_one_row_and_of_neighbouring_rows_are_independent():
    seen, p = [], special.softmax([0.0, 1, -1])
    S.reinforce(
        lambda y: seen.append(y) or first(y),
        np.tile([0, 1, -1], (6000, 1)),
        2,
        None,
        seeded("numpy"),
    )
    index = seen[0].argmax(-1)
    for one, other in (index, index[0].reshape(-1, 2).T):
        assert_frequencies(counts(3 * one + other, 9), np.outer(p, p).ravel())


@on([NUMPY, TORCH])
def test_the_noise_of_a_sample_is_logistic_far_into_both_tails(interface):
    y = draw(interface, S.gumbel_softmax, np.zeros((300_000, 2), np.float32))
    edges = np.array([-INF, -10, -8, -5, -1, 0, 1, 5, 8, 10, INF])
    found = np.histogram(np.log(y[:, 0] / y[:, 1]), edges)[0]
    assert_frequencies(found, np.diff(stats.logistic.cdf(edges)))


@pytest.mark.parametrize("k", [40, 300])
def test_top_k_of_logits_that_lie_far_apart_sorts_them(k):
    logits = np.random.default_rng(0).permutation(900).reshape(3, 300) * 150.0
    np.testing.assert_array_equal(S.gumbel_topk(logits, k), np.argsort(-logits)[:, :k])


@pytest.mark.slow
def test_a_key_gives_the_same_draws_with_and_without_jit():
    def run(x):
        key = seeded("jax")
        return [function(x, key) for function in EVERY] + [S.gumbel_topk(x, 6, key)]

    x = jnp.asarray(np.random.default_rng(0).normal(size=(2, 40, 11)), np.float32)
    for found, expected in zip(jax.jit(run)(x), run(x), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-6)


def test_a_half_precision_sample_is_the_rounded_one():
    logits = np.random.default_rng(0).normal(0, 4, (200, 30)).astype(np.float16)
    y, wide = (S.gumbel_softmax(x, rng=seeded("numpy")) for x in (logits, np.float32(logits)))
    np.testing.assert_array_equal(y, wide.astype(np.float16), strict=True)


@pytest.mark.slow
def test_top_k_under_a_vmap_of_the_keys_alone():
    keys, top = jax.random.split(seeded("jax"), 5), lambda key: S.gumbel_topk(jnp.zeros(9), 3, key)
    np.testing.assert_array_equal(jax.jit(jax.vmap(top))(keys), [top(key) for key in keys])


def test_conditional_gumbels_are_those_that_rejection_would_keep(each_way):
    rng, logits = np.random.default_rng(0), np.array([0.5, 0, -1, 1])
    request, rows = _draws.Request(CONDITIONAL, 1, 2), np.tile(logits, (8000, 1))
    index, probabilities = _draws.draw(request, rows, _draws.uniforms_for(request, rows, rng))
    free = logits + rng.gumbel(size=(40_000, 4))
    for k in range(4):
        ours, kept = np.log(probabilities[index[:, 0] == k, 1]), free[free.argmax(1) == k]
        assert (ours.argmax(1) == k).all()
        for i, j in itertools.combinations(range(4), 2):
            edges = np.quantile(kept[:, i] - kept[:, j], [0.2, 0.4, 0.6, 0.8])
            table = [counts(np.digitize(x[:, i] - x[:, j], edges), 5) for x in (ours, kept)]
            assert stats.chi2_contingency(table).pvalue > 1e-4


@on([TORCH, JAX])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_draws_a_rare_category_as_often_as_it_should(interface, dtype):
    logits = np.tile(np.array([0, -9], dtype), (2_000_000, 1))
    assert abs(draw(interface, S.gumbel_max, logits).sum() - 247) <= 63


@on(EAGER)
def test_huge_logits_neither_overflow_nor_swallow_the_noise(interface, each_way):
    logits = np.tile(np.float32([3e38, -3e38, 3e38, 0]), (1000, 1))
    assert_frequencies(counts(draw(interface, S.gumbel_max, logits), 4), [0.5, 0, 0.5, 0])
    assert (draw(interface, S.gumbel_topk, logits, k=4)[:, 2:] == [3, 1]).all()
    for sampler, tau in itertools.product(SAMPLERS.values(), [1e-15, 1e3]):
        y = draw(interface, sampler, logits, tau=tau)
        assert_frequencies(counts(y.argmax(-1), 4), [0.5, 0, 0.5, 0])
        np.testing.assert_allclose(y.sum(-1), 1, 1e-6)


@on([NUMPY, TORCH])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(1,), (3,), (0, 3), (2, 2, 200)])
def test_results_keep_the_batch_shape_and_the_dtype(interface, dtype, shape, each_way):
    logits, wanted = np.ones(shape, dtype), np.float64 if dtype is np.int64 else dtype
    assert draw(interface, S.gumbel_max, logits).shape == shape[:-1]
    assert draw(interface, S.gumbel_topk, logits, k=1).shape == (*shape[:-1], 1)
    for function in [*SAMPLERS.values(), *MEANS]:
        y = draw(interface, function, logits)
        assert (y.shape, y.dtype) == (shape[:-1] if function in MEANS else shape, wanted)


@on([NUMPY, TORCH])
def test_another_axis_gives_the_same_draws_moved(interface):
    logits = np.random.default_rng(0).normal(size=(2, 4, 3))
    moved, tau = logits.transpose(0, 2, 1), np.arange(1.0, 7).reshape(2, 1, 3)
    assert (
        draw(interface, S.gumbel_max, logits, axis=1) == draw(interface, S.gumbel_max, moved)
    ).all()
    cases = [(sampler, {"tau": tau}, {"tau": tau.swapaxes(1, 2)}) for sampler in SAMPLERS.values()]
    for function, own, other in [*cases, (S.gumbel_topk, {"k": 2}, {"k": 2})]:
        expected = draw(interface, function, moved, **other).swapaxes(1, 2)
        np.testing.assert_allclose(draw(interface, function, logits, axis=1, **own), expected)


@on([*EAGER, JIT])
@pytest.mark.parametrize(
    ("row", "cause"),
    [((-INF, -INF), "is fully masked"), ((0, np.nan), "has NaN"), ((INF, 0), "has")],
)
def test_a_bad_row_is_an_error_that_names_it(interface, row, cause):
    for function in EVERY if interface is not JIT else EVERY[:4:3]:
        with interface.raises(ag.InputError, f"row 1 {cause}"):
            draw(interface, function, np.array([(0, 0), row]))


@on([NUMPY, TORCH, JIT])
def test_a_nan_is_found_in_a_long_row(interface):
    logits = np.zeros((3, 5000), np.float32)
    logits[2, 1234] = np.nan
    with interface.raises(ag.InputError, "row 2 has NaN"):
        draw(interface, S.gumbel_softmax, logits)


@on([*EAGER, JIT])
def test_top_k_of_too_few_categories_and_a_bad_array_for_tau_are_errors(interface):
    with interface.raises(ag.InputError, "row 1 has fewer than k = 3 unmasked categories"):
        draw(interface, S.gumbel_topk, np.array([(0, 0, 0), G1]), k=3)
    rng = seeded(interface.framework)
    with interface.raises(ag.InputError, "tau must be a positive"):
        interface.call(lambda x, tau: S.gumbel_softmax(x, tau, rng=rng), G1, np.array(-1.0))


@pytest.mark.parametrize("tau", [0, -1.0, np.nan, INF, None, "1", np.ones(2), np.ones((2, 2))])
@pytest.mark.parametrize("sampler", [S.gumbel_softmax, S.gumbel_rao, S.reinmax])
def test_a_bad_tau_is_an_error(sampler, tau):
    with pytest.raises(ag.InputError, match="tau must be"):
        sampler(torch.eye(2), tau)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: S.gumbel_max(1.0), "at least one category"),
        (lambda: S.gumbel_softmax(torch.zeros(2, 0)), "at least one category"),
        (lambda: S.gumbel_max(G1, axis=1), "axis must be"),
        (lambda: S.gumbel_topk(G1, 4), "k must be"),
        (lambda: S.gumbel_rao(G1, samples=0), "samples must be"),
        (lambda: S.gumbel_max(jnp.zeros(2)), "pass rng="),
        (lambda: S.gumbel_softmax(torch.zeros(2), rng=0), "torch.Generator"),
        (lambda: S.straight_through(G1, G1[:2]), "one shape"),
        (lambda: S.reinmax.vjp(G1)[1](G1[:2]), "sample's shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call()


def test_no_rng_means_the_global_stream():
    for function in EVERY[:-1]:
        logits = torch.zeros(50, 3)
        torch.manual_seed(0)
        ours, later = function(logits, None), function(logits, None)
        assert ours.equal(function(logits, seeded("torch")))
        assert not ours.equal(later)


def test_off_the_cpu_arrays_stay_and_a_bad_row_is_still_an_error(monkeypatch):
    logits = torch.zeros(2, 3, device="meta", requires_grad=True)  # reading this would raise
    learned = [lambda x, _: S.gumbel_softmax(x, torch.ones((), device="meta"))]
    for function in EVERY[2:] + learned:
        assert torch.autograd.grad(function(logits, None).sum(), logits)[0].is_meta
    backends.replace(monkeypatch, _torch, "on_cpu", lambda _: False)
    logits = to_torch(np.array([G1, [-INF] * 3, [0, INF, 0]]))
    for function in EVERY:
        with pytest.raises(ag.InputError, match="row 2"):
            function(logits, None)


def test_functions_pickle_and_lists_are_logits():
    for function in (S.gumbel_softmax, S.gumbel_rao, S.reinforce):
        assert pickle.loads(pickle.dumps(function)) is function
    assert S.reinmax([0, -INF]).tolist() == [1, 0]
    assert isinstance(S.gumbel_softmax([0, 1], jnp.ones(()), rng=jax.random.key(0)), jax.Array)

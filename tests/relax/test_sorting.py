"""Soft sorts, ranks and top-k memberships by projection: compiled, and as a device does it."""

import itertools
import pickle
import runpy
from functools import partial
from pathlib import Path

import backends
import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, NUMPY, SHARDED, TORCH, USUAL, on
from scipy import optimize, special, stats

import argrad as ag
from argrad._bridge import _jax, _numpy, _torch
from argrad.relax import soft_rank, soft_sort, soft_topk, sparsemax

INF = np.inf
REGULARIZATIONS = ("quadratic", "entropic")
FUNCTIONS = {
    "sort": soft_sort,
    "rank": soft_rank,
    "top": lambda x, *a, **o: soft_topk(x, 2, *a, **o),
}
each_case = pytest.mark.parametrize(
    ("name", "regularization"), list(itertools.product(FUNCTIONS, REGULARIZATIONS))
)
close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9)


@pytest.fixture
def device(monkeypatch):
    for backend in (_numpy, _torch, _jax):
        backends.replace(monkeypatch, backend, "on_cpu", lambda x: False)
    for kernel in ("project", "pull_back"):
        monkeypatch.delattr(f"argrad.solvers.sorting.permutahedron.{kernel}")


@pytest.fixture(params=["cpu", "device"])
def anywhere(request):
    if request.param == "device":
        request.getfixturevalue("device")


def isotonic(values, weights=None):
    return optimize.isotonic_regression(values, weights=weights).x


def expected(name, regularization, x, strength, k=2):
    """One row without padding, by SciPy's isotonic regression or by a root search."""
    n, entropic = len(x), regularization == "entropic"
    steps, order = np.arange(1.0, n + 1), np.argsort(x)
    if name == "top":
        if k >= n:
            return np.ones(n)
        z = (x - x.max()) / strength
        member = (
            (lambda t: np.exp(np.minimum(z - t, 0))) if entropic else lambda t: (z - t).clip(0, 1)
        )
        return member(optimize.brentq(lambda t: member(t).sum() - k, z.min() - 1, 50, xtol=1e-14))
    if name == "sort":
        z, w = steps / strength, x[order]
        if entropic:  # the paper's descending sort of -x
            return z + np.log(isotonic(np.exp(w - z)[::-1], np.exp(-w)[::-1]))[::-1]
        return z - isotonic(z - w)
    z, ranks = x[order] / strength, np.empty(n)
    if entropic:
        ranks[order] = np.exp(z) / isotonic(np.exp(z) / steps, steps)
    else:
        ranks[order] = z - isotonic(z - steps)
    return ranks


def expected_rows(name, regularization, x, strength):
    rows = np.zeros(x.shape)
    for row, own in zip(rows, x, strict=True):
        real = np.flatnonzero(own < INF)
        if len(real):
            where = np.arange(len(real)) if name == "sort" else real
            row[where] = expected(name, regularization, own[real], strength)
    return rows


def differences(f, x, d, h=1e-6):
    """The gradient of (f(x) * d).sum(), for an f that treats rows apart."""
    moves = h * np.eye(x.shape[1])
    return np.stack([((f(x + e) - f(x - e)) * d).sum(1) / (2 * h) for e in moves], axis=1)


def ragged(seed, rows, n):
    """Rows from tight to spread out, and from empty to full; and a gradient for the result."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, n)) * np.geomspace(0.1, 20, rows)[:, None]
    x[rng.random(x.shape) < rng.permutation(np.linspace(-0.5, 1, rows))[:, None]] = INF
    return x, rng.normal(size=x.shape)


@each_case
@pytest.mark.parametrize("n", [1, 2, 3, 8, 13, 70])
def test_values_agree_with_scipy(anywhere, name, regularization, n):
    x, _ = ragged(n, 24, n)
    for x in (x, np.round(x)):  # noqa: B020
        found = FUNCTIONS[name](x, 0.7, regularization=regularization)
        close(found, expected_rows(name, regularization, x, 0.7))


@each_case
def test_gradients_agree_with_finite_differences(anywhere, name, regularization):
    x, d = ragged(0, 24, 11)
    f = partial(FUNCTIONS[name], strength=0.7, regularization=regularization)
    found = TORCH.gradient(lambda x, d: f(x) * d, x, d)
    close(found, differences(f, x, d), atol=1e-6)
    assert not found[x == INF].any()
    assert np.count_nonzero(found) > 20


def test_an_outlier_that_outweighs_its_block_takes_the_whole_gradient(anywhere):
    x = np.array([-1e3, 0, 1, 2, 3])
    found = TORCH.gradient(partial(soft_sort, strength=0.01, regularization="entropic"), x)
    close(found, [5, 0, 0, 0, 0])


def test_a_soft_rank_is_the_nearest_point_of_the_permutahedron():
    corners = np.array(list(itertools.permutations(range(1, 6))), float)
    for x in np.random.default_rng(0).normal(size=(20, 5)) * 2:
        ranks = soft_rank(x)
        assert ((corners - ranks) @ (x - ranks)).max() < 1e-12
        assert (np.sort(ranks).cumsum() >= corners[0].cumsum() - 1e-12).all()
        close(ranks.sum(), 15)


@on([NUMPY, TORCH, JIT, USUAL[2]])
def test_each_row_has_its_own_k_and_by_default_a_strength_of_n_over_k(anywhere, interface):
    x, d = np.random.default_rng(0).normal(size=(2, 4, 40)) * 9
    k, x[1, 30:] = np.array([2, 5, 0, 50]), INF

    def by_rows(x):
        rows = zip(x, k.tolist(), (20, 6, 1, 1), strict=True)
        return torch.stack([soft_topk(*row) for row in rows])

    # A new function, or jit would reuse its trace for the CPU.
    close(interface.call(partial(soft_topk), x, k), TORCH.call(by_rows, x))
    if interface.grad:
        found = interface.gradient(lambda x, k, d: soft_topk(x, k) * d, x, k, d)
        close(found, TORCH.gradient(lambda x, d: by_rows(x) * d, x, d))


@pytest.mark.parametrize("options", [{"regularization": "entropic"}, {"method": "transport"}])
def test_a_k_for_each_row_along_any_axis(options):
    x, k = np.random.default_rng(0).normal(size=(3, 6)), [1, 4, 7]
    rows = [soft_topk(row, own, 1, **options) for row, own in zip(x, k, strict=True)]
    close(soft_topk(x.T, k, axis=0, **options).T, rows)


def everything(x, d):
    """Every function, each with its own use of the upstream gradient."""
    ranks = soft_rank(x, 0.7, mask=d > -1) + soft_sort(x, 0.7, regularization="entropic")
    return (ranks + soft_topk(x, 2, 0.7, regularization="entropic") + sparsemax(x)) * d


def check_everything(interface, n):
    x, d = ragged(1, 6, n)

    def oracle(x):
        ranks = expected_rows("rank", "quadratic", np.where(d > -1, x, INF), 0.7)
        nearest = np.zeros(x.shape)
        for row, own in zip(nearest, x, strict=True):
            row[own < INF] = expected("top", "quadratic", own[own < INF], 1.0, k=1)
        return ranks + nearest + sum(expected_rows(f, "entropic", x, 0.7) for f in ("sort", "top"))

    if interface in USUAL:
        close(interface.call(everything, x, d), oracle(x) * d)
    if interface is not NUMPY:
        close(interface.gradient(everything, x, d), differences(oracle, x, d), atol=1e-6)


@on(ALL + SHARDED)
def test_every_transform(interface):
    check_everything(interface, 5)


@on([i for i in ALL if i.name in ("torch vmap(grad)", "jax jit(vmap(grad))")])
def test_transforms_on_a_device(device, interface):
    check_everything(interface, 4)


@on(USUAL)
def test_the_hard_rows(interface):
    def check(f, x, value, gradient):
        x, first = np.array([x], float), np.eye(1, len(x))
        close(interface.call(f, x), [value])
        if interface is not NUMPY:
            close(interface.gradient(lambda x, d: f(x) * d, x, first), [gradient])

    check(soft_rank, [2, 2, 5], [1.5, 1.5, 3], [0.5, -0.5, 0])
    check(soft_rank, [7], [1], [0])
    check(soft_sort, [7], [7], [1])
    check(soft_rank, [0.3, INF, 0.1, 0.2], [2.1, 0, 1.9, 2], np.array([2, 0, -1, -1]) / 3)
    masked = lambda x: soft_rank(x, mask=x == x)  # noqa: E731
    check(masked, [0.3, np.nan, 0.1, 0.2], [2.1, 0, 1.9, 2], np.array([2, 0, -1, -1]) / 3)
    with interface.raises(ag.InputError, "row 1 has NaN"):
        interface.call(soft_rank, np.array([[0.3, 0.1], [0.3, np.nan]]))
    x = np.arange(3000, dtype=np.float32)[None] / 3000
    ranks = interface.call(partial(soft_rank, strength=1e-8), x)
    np.testing.assert_array_equal(ranks, np.arange(1, 3001, dtype=np.float32)[None], strict=True)
    if interface is not NUMPY:
        assert not interface.gradient(lambda x, d: soft_rank(x, 1e-8) * d, x, x).any()


@pytest.mark.parametrize("regularization", REGULARIZATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("strength", [1e-12, 1e-320])
def test_a_tiny_strength_gives_the_hard_answer(anywhere, regularization, dtype, strength):
    x = np.random.default_rng(0).permutation(300).astype(dtype) / 7 - 20
    options = {"strength": strength, "regularization": regularization}
    np.testing.assert_array_equal(TORCH.call(partial(soft_sort, **options), x), np.sort(x))
    np.testing.assert_array_equal(TORCH.call(partial(soft_rank, **options), x), stats.rankdata(x))
    top = TORCH.call(partial(soft_topk, k=9, **options), x)
    np.testing.assert_array_equal(top, stats.rankdata(-x) <= 9)
    close(
        TORCH.call(partial(soft_rank, **options), x.round()), stats.rankdata(x.round()), rtol=1e-5
    )


@each_case
def test_offsets_and_scales_cost_no_digits(anywhere, name, regularization):
    f = partial(FUNCTIONS[name], regularization=regularization)
    x = np.random.default_rng(0).integers(-40, 40, (8, 9)) / 8
    if name == "sort":
        close(f(x + 1e9, 1.3) - 1e9, f(x, 1.3), atol=1e-6)
        close(f(x * 1e10, 1e-12), np.sort(x) * 1e10)
        assert np.isfinite(TORCH.gradient(lambda x: f(x) * x, x * 1e10)).all()
        return
    close(f(x + 1e14, 1.3), f(x, 1.3))
    for scale in (1e-10, 1e10):
        close(f(x * scale, 1.3 * scale), f(x, 1.3))
    far = TORCH.call(f, np.array([1.7e308, -1.7e308, 0.5]))
    close(far, [3, 1, 2] if name == "rank" else [1, 0, 1])


def test_the_entropic_top_one_is_softmax_and_sparsemax_is_sparse(anywhere):
    x = np.random.default_rng(0).normal(size=(5, 7)) * 300
    close(soft_topk(x, 1, 2.0, regularization="entropic"), special.softmax(x / 2, axis=1), atol=0)
    close(sparsemax([1.0, 0.5, -1, -INF]), [0.75, 0.25, 0, 0], atol=0)
    tied_losers = TORCH.gradient(lambda x: sparsemax(x)[2], np.array([1.0, 0.5, -1, -1]))
    assert not tied_losers.any()


@pytest.mark.parametrize("regularization", REGULARIZATIONS)
def test_memberships_are_fractions_that_sum_to_k(anywhere, regularization):
    x, _ = ragged(2, 24, 9)
    for k in range(11):
        found = soft_topk(x, k, 0.7, regularization=regularization)
        assert ((found >= 0) & (found <= 1)).all()
        close(found.sum(1), np.minimum(k, (x < INF).sum(1)))


@pytest.mark.parametrize("regularization", REGULARIZATIONS)
@pytest.mark.parametrize("k", [1, 3])
def test_a_top_k_of_long_rows_leaves_out_no_member(regularization, k):
    x, d = ragged(3, 24, 67)
    x[0], x[1], x[2, :30], x[3] = 0, x[1] / 100, -INF, np.linspace(-1.5, 0, 67)
    f = partial(soft_topk, k=k, strength=0.7, regularization=regularization)
    close(TORCH.gradient(lambda x, d: f(x) * d, x, d), differences(f, x, d), atol=1e-6)
    for rows in (x, np.round(x), x.astype(np.float32)):
        for found, row in zip(f(rows), rows.astype(float), strict=True):
            real = np.isfinite(row)
            close(found[real], expected("top", regularization, row[real], 0.7, k), atol=1e-7)
            assert not found[~real].any()


def test_sparsemax_of_extreme_rows_is_the_same_under_jit():
    x, d = ragged(4, 24, 7)
    x[:4] = np.add.outer([-INF, 1e14, 0, 0], [0, 1, 1, 0.5, -3, 0.25, 1])
    x[3, :2] = 1.7e308, -1.7e308
    close(JIT.call(sparsemax, x), sparsemax(x))
    close(*[way.gradient(lambda x, d: sparsemax(x) * d, x, d) for way in (JIT, TORCH)])
    with JIT.raises(ag.InputError, "row 1 has NaN"):
        JIT.call(sparsemax, np.array([[0.3, 0.1], [0.3, np.nan]]))


@pytest.mark.parametrize("n", [9, 48, 49, 5000])
def test_the_sort_is_right_and_stable_on_awkward_data(n):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], n)
    x = np.stack(
        [
            rng.standard_cauchy(n),
            signs * 2.0 ** rng.integers(-1074, 900, n),
            signs * 0.0,
            signs * 5e-324 * rng.integers(0, 50, n),
            np.append(1 + rng.integers(0, 99, n - 1) * 2.0**-52, 1e200),
            -np.arange(n),
            np.where(rng.random(n) < 0.4, 1e9, 0) + rng.normal(size=n),
        ]
    )
    places = np.broadcast_to(np.arange(n, dtype=float), x.shape)
    found = TORCH.gradient(lambda x, d: soft_sort(x, 1e-300) * d, x, places)
    np.testing.assert_array_equal(found, stats.rankdata(x, "ordinal", axis=1) - 1)


def test_threads_change_nothing_and_find_the_first_bad_row():
    x = np.random.default_rng(0).normal(size=(301, 500))
    ag.set_threads(3)
    try:
        np.testing.assert_array_equal(soft_rank(x, 0.01), [soft_rank(row, 0.01) for row in x])
        x[[200, 300], 7] = np.nan
        with pytest.raises(ag.InputError, match="row 200") as caught:
            soft_rank(x)
    finally:
        ag.set_threads(None)
    assert caught.value.index == (200,)


@on([NUMPY, TORCH, JAX])
def test_axes_masks_dtypes_and_empty_arrays(interface):
    x = np.random.default_rng(0).integers(0, 6, (2, 4, 3))
    mask = np.array([True, False, True, True])[:, None]
    wanted = expected_rows("rank", "quadratic", np.where(mask, x, INF).mT.reshape(6, 4), 2)
    wanted = wanted.reshape(2, 3, 4).mT
    for dtype in (np.int32, np.float16, jax.numpy.bfloat16, np.float32):
        found = interface.call(partial(soft_rank, strength=2, axis=1, mask=mask), x.astype(dtype))
        assert found.dtype == (np.float64 if dtype is np.int32 else dtype)
        close(found.astype(float), wanted, rtol=1e-2)


@on([TORCH, JIT])
@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (0,)])
def test_empty_arrays(anywhere, interface, shape):
    f = lambda x: soft_sort(x) + sparsemax(x)  # noqa: E731
    assert interface.call(f, np.zeros(shape)).shape == shape
    assert interface.gradient(f, np.zeros(shape)).shape == shape


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: soft_rank([[1, 2], [1, -INF]]), "row 1 has NaN or -inf"),
        (lambda: sparsemax([[[1, -INF], [np.nan, 2]]]), r"row \(0, 1\) has NaN\."),
        (lambda: soft_sort([1, -1e300]), r"reaches 1e\+280"),
        (lambda: soft_sort([1, 2], 0), "strength"),
        (lambda: soft_sort(3.0), "at least one dimension"),
        (lambda: soft_sort([1, 2], axis=1), "axis must be an integer from -1 to 0"),
        (lambda: soft_sort([1, 2], mask=[1, 0]), "boolean"),
        (lambda: soft_sort([1, 2], mask=[[True, True, True]] * 2), r"\(2, 3\) must broadcast"),
        (lambda: soft_sort([1, 2], method="network"), "network"),
        (lambda: soft_sort([1, 2], regularization="l2"), "'l2'"),
        (lambda: soft_sort([1, 2], method="transport", regularization="quadratic"), "entropic"),
        (lambda: soft_topk([1, 2], -1), "k must be"),
        (lambda: soft_topk([[1, 2], [3, 4]], [1, -1]), "k must be .* row 1"),
        (lambda: soft_topk([[1, 2], [3, 4]], [1, 1, 1]), "shape"),
        (lambda: soft_topk([1, 2], 0.5), "k must be"),
        (lambda: soft_rank(np.broadcast_to(1.0, 2**31)), "at most"),
    ],
)
def test_bad_input_is_named(anywhere, call, words):
    with pytest.raises(ag.InputError, match=words):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("jacrev", "array"), [(jax.jacrev, jax.numpy.array), (torch.func.jacrev, torch.tensor)]
)
def test_a_jacobian_is_right_and_a_second_derivative_raises(jacrev, array):
    x, f = array([0.3, 0.1, 0.2]), pickle.loads(pickle.dumps(soft_rank))
    close(jacrev(f)(x), np.eye(3) - 1 / 3, atol=1e-6)
    with pytest.raises(ag.DerivativeError):
        jacrev(jacrev(f))(x)


def test_training_on_the_rank_correlation_beats_squared_error():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/rank_correlation.py"))
    found = example["correlations"]
    assert found["soft Spearman"] > max(0.9, found["squared error"] + 0.02)


@on(USUAL)
def test_another_axis_works_under_vmap_too(interface):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    ranks = interface.call(partial(soft_rank, strength=1e-6, axis=-2), x)
    np.testing.assert_array_equal(ranks, stats.rankdata(x, axis=-2))

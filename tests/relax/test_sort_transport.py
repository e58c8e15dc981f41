"""Soft sorts, ranks and top-k memberships by optimal transport."""

from functools import cache, partial

import backends
import numpy as np
import pytest
from interfaces import ALL, JIT, NUMPY, TORCH, USUAL, on
from scipy import special, stats

import argrad as ag
from argrad import relax
from argrad._bridge import _torch

INF = np.inf
soft_sort, soft_rank, soft_topk = (
    partial(f, method="transport") for f in (relax.soft_sort, relax.soft_rank, relax.soft_topk)
)
X = np.array([[0.3, -1, 2, 0.5, 0.1], [4, INF, -3, 1, INF], [INF, INF, 7, INF, INF], [INF] * 5])
D = np.random.default_rng(0).normal(size=X.shape)


def plan(values, room, strength):
    """The paper's steps, with plain scaling."""
    squashed = special.expit((values - values.mean()) / (values.std() or 1))
    kernel = np.exp(-(np.subtract.outer(squashed, np.linspace(0, 1, len(room))) ** 2) / strength)
    u = np.ones(len(values))
    for _ in range(200):
        v = room / (u @ kernel)
        u = 1 / (kernel @ v)
    return u[:, None] * kernel * v


def oracle(x, tasks=(0, 1, 2)):
    found = np.zeros(x.shape)
    for row, own in zip(found, x, strict=True):
        values = own[own < INF]
        if n := len(values):
            ranking, k = plan(values, np.ones(n), 0.2), min(2, n)
            row[:n] = (0 in tasks) * values @ ranking
            row[own < INF] += (1 in tasks) * 2 * ranking @ np.arange(1, n + 1)
            row[own < INF] += (2 in tasks) * 3 * plan(values, np.array([n - k, k]), 0.2)[:, 1]
    return found


def everything(x, d, tasks=(0, 1, 2)):
    functions = soft_sort, soft_rank, partial(soft_topk, k=2)
    return sum([(task + 1) * functions[task](x, strength=0.2) for task in tasks]) * d


@cache
def differences(tasks=(0, 1, 2)):
    changes = [oracle(X + e, tasks) - oracle(X - e, tasks) for e in 1e-6 * np.eye(5)]
    return np.stack([(change * D).sum(1) / 2e-6 for change in changes], axis=1)


@on(ALL)
def test_ragged_rows_follow_the_paper_under_every_transform(interface):
    # The tasks share nearly all their steps, so the transforms that compile take one each.
    tasks = (0, 1, 2) if interface in (TORCH, JIT) else (ALL.index(interface) % 3,)
    tasks = (0,) if interface.name in ("jax", "jax vmap") else tasks  # eager JAX reuses its steps
    if interface in (NUMPY, TORCH, JIT):
        np.testing.assert_allclose(interface.call(everything, X, D), oracle(X) * D, atol=1e-7)
    if interface is not NUMPY:
        found = interface.gradient(partial(everything, tasks=tasks), X, D)
        np.testing.assert_allclose(found, differences(tasks), atol=1e-6)
        assert not found[X == INF].any()


def test_the_same_on_a_device(monkeypatch):
    backends.replace(monkeypatch, _torch, "on_cpu", lambda x: False)
    np.testing.assert_allclose(TORCH.call(everything, X, D), oracle(X) * D, atol=1e-7)
    np.testing.assert_allclose(TORCH.gradient(everything, X, D), differences(), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e6)])
def test_a_small_strength_gives_the_hard_answer_at_any_scale(dtype, scale, offset):
    x = (np.random.default_rng(0).permutation(12) * scale + offset).astype(dtype)
    ranks = stats.rankdata(x)
    np.testing.assert_allclose(soft_rank(x, 1e-4), ranks, atol=1e-4)
    np.testing.assert_allclose(soft_sort(x, 1e-4), np.sort(x), atol=1e-4 * scale, rtol=0)
    np.testing.assert_allclose(soft_topk(x, 4, 1e-4), ranks > 8, atol=1e-4)


def test_ties_share_a_rank_and_have_a_finite_gradient():
    x = np.array([[2.0, 2, 5], [1, 1, 1]])
    np.testing.assert_allclose(soft_rank(x, 1e-3), [[1.5, 1.5, 3], [2, 2, 2]], atol=1e-6)
    assert np.isfinite(TORCH.gradient(everything, x, D[:2, :3])).all()


@pytest.mark.parametrize("k", range(7))
def test_memberships_are_fractions_that_sum_to_k(k):
    found = soft_topk(np.where(X == INF, -INF, X).T, k, 0.05, axis=0)
    assert ((found >= 0) & (found <= 1)).all()
    np.testing.assert_allclose(found.sum(0), np.minimum(k, [5, 3, 1, 0]), atol=1e-7)


@on(USUAL[:2])
def test_nan_is_refused_unless_masked(interface):
    x = np.array([[0.3, 0.1], [0.3, np.nan]])
    assert interface.call(partial(soft_rank, mask=x == x), x)[1].tolist() == [1, 0]
    with interface.raises(ag.InputError, "row 1 has NaN"):
        interface.call(soft_rank, x)


def test_too_long_a_row_is_refused_at_once():
    with pytest.raises(ag.InputError, match="20000 entries at most"):
        soft_rank(np.zeros(100_000))

"""Rounding, Gumbel-Sinkhorn, and the study and example that use them."""

import itertools
import runpy
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, NUMPY, USUAL, on
from scipy import optimize, stats

import argrad as ag
from argrad import plot
from argrad.relax import gumbel_sinkhorn, round_to_permutation, sinkhorn
from argrad.studies import sinkhorn as study


def greedy_by_sorting(plan):
    columns = np.full(len(plan), -1)
    for i, j in zip(*np.unravel_index(np.argsort(-plan, None, "stable"), plan.shape), strict=True):
        if columns[i] < 0 and j not in columns:
            columns[i] = j
    return columns


@pytest.mark.parametrize("shape", [(1, 1), (7, 7), (4, 9), (9, 4)])
def test_rounding_agrees_with_scipy_and_with_a_sort(shape):
    rng = np.random.default_rng(0)
    plans, tied = rng.random((30, *shape)), rng.integers(0, 3, (30, *shape))
    for plan, found in zip(plans, round_to_permutation(plans), strict=True):
        rows, columns = optimize.linear_sum_assignment(plan, maximize=True)
        assert found[rows].tolist() == columns.tolist()
        assert (np.delete(found, rows) == -1).all()
    for batch in (plans, tied):
        expected = [greedy_by_sorting(plan) for plan in batch]
        np.testing.assert_array_equal(round_to_permutation(batch, "greedy"), expected)


def test_exact_rounding_of_a_plan_takes_no_forbidden_pair():
    rng = np.random.default_rng(0)
    costs = np.where(rng.random((20, 50, 50)) < 0.7, np.inf, rng.random((20, 50, 50)))
    plans = sinkhorn(costs, 0.03)
    assert any(not p[optimize.linear_sum_assignment(p, maximize=True)].all() for p in plans)
    assert np.take_along_axis(plans, round_to_permutation(plans)[..., None], -1).all()
    assert round_to_permutation([[1, 0.1], [0.1, 0]]).tolist() == [0, 1]  # which is not a plan


def test_the_reference_rounding():
    assert round_to_permutation(sinkhorn([[1, 3], [2, 5]], 1), "greedy").tolist() == [1, 0]


@on(ALL)
def test_every_transform(interface):
    logits = np.array([[[5.0, 4], [4, 0]], [[1, 0], [0, 1]]])
    upstream = np.array([[[1.0, 0], [0, 0]]] * 2)

    def sample(logits):
        rng = jax.random.key(0) if interface.framework == "jax" else None
        return gumbel_sinkhorn(logits, 0.5, hard=True, rng=rng, noise=0)

    def everything(x):
        return round_to_permutation(x), round_to_permutation(x, "greedy"), sample(x)

    if interface.framework == "torch" and interface.per_row:
        vmap = partial(torch.vmap, randomness="different")
        inner = vmap if interface.inner is torch.vmap else lambda f: f
        outer = vmap if interface.outer is torch.vmap else interface.outer
        interface = type(interface)(interface.name, interface.grad, inner, outer)
    if "grad" not in interface.name:
        exact, greedy, hard = interface.call(everything, logits)
        assert (exact.tolist(), greedy.tolist()) == ([[1, 0], [0, 1]], [[0, 1], [0, 1]])
        np.testing.assert_array_equal(hard, np.eye(2)[exact])
    if interface is not NUMPY:
        p = 1 / (1 + np.exp([3, -2]))  # the corner of each soft plan
        found = interface.gradient(lambda x, d: everything(x)[2] * d, logits, upstream)
        np.testing.assert_allclose(found[:, 0, 0], p * (1 - p), rtol=1e-6)


@on(USUAL)
def test_rounding_names_the_row_at_fault(interface):
    with interface.raises(ag.InputError, "row 1 has NaN"):
        interface.call(round_to_permutation, [np.eye(2), np.eye(2) * np.nan])
    with interface.raises(ag.InfeasibleError, 'greedy matching of row 0 .* method="exact"'):
        interface.call(partial(round_to_permutation, method="greedy"), [[[2, 1], [1, -np.inf]]])


def test_hard_samples_follow_the_law_of_the_best_perturbed_matching():
    logits = np.array([[1, 0, -np.inf], [0, 0.5, 0], [-1, 0, 0]])
    orders = np.array(list(itertools.permutations(range(3))))
    scores = logits + np.random.default_rng(0).gumbel(size=(20_000, 3, 3))
    expected = np.bincount(scores[:, range(3), orders].sum(-1).argmax(1), minlength=6)
    many = np.broadcast_to(logits + 1e6, scores.shape).astype(np.float32)
    drawn = gumbel_sinkhorn(many, hard=True, rng=np.random.default_rng(1)).argmax(-1)
    counts = (drawn[:, None] == orders).all(-1).sum(0)
    assert counts[:4].sum() == 20_000
    assert stats.chi2_contingency([counts[:4], expected[:4]]).pvalue > 0.01


def test_a_soft_sample_is_doubly_stochastic_and_is_the_hard_one_at_low_temperature():
    logits = np.random.default_rng(2).normal(size=(5, 8, 8))

    def draw(*arguments):
        return gumbel_sinkhorn(logits, *arguments, rng=np.random.default_rng(3))

    np.testing.assert_allclose([draw(1.0).sum(-1), draw(1.0).sum(-2)], 1)
    np.testing.assert_allclose(draw(1e-5), draw(1.0, True), atol=1e-8)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (partial(gumbel_sinkhorn, np.eye(2), 0), "tau"),
        (partial(gumbel_sinkhorn, np.eye(2), noise=-1), "noise"),
        (partial(gumbel_sinkhorn, np.ones((2, 3))), "square"),
        (partial(gumbel_sinkhorn, [np.eye(2), np.eye(2) * np.nan]), "logits of row 1"),
        (partial(round_to_permutation, np.eye(2), "best"), "method"),
        (partial(round_to_permutation, np.ones(2)), "shape"),
    ],
)
def test_bad_input_is_refused(call, text):
    with pytest.raises(ag.InputError, match=text):
        call()


def test_empty_batches_and_half_precision():
    assert round_to_permutation(np.ones((0, 3, 3))).shape == (0, 3)
    assert gumbel_sinkhorn(np.ones((0, 3, 3)), hard=True).shape == (0, 3, 3)
    assert gumbel_sinkhorn(torch.eye(3).bfloat16(), hard=True).dtype == torch.bfloat16
    assert round_to_permutation(torch.eye(3).bfloat16()).dtype == torch.int64


@pytest.mark.slow
def test_the_study_nears_the_optimum_as_the_temperature_falls(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "SIZES", (50, 100))
    report = study.run(0)
    assert all(len(row) == len(report.columns) for row in report.rows)
    for n in study.SIZES:
        _, _, optimum, greedy, exact, *_ = np.array([r for r in report.rows if r[0] == n]).T
        # Parisi's formula, for exponential costs, which uniform ones near as n grows.
        assert optimum[0] == pytest.approx(np.sum(1 / np.arange(1, n + 1) ** 2) / n, rel=0.1)
        assert (optimum <= exact + 1e-12).all()
        assert exact[0] < 1.05 * optimum[0] < greedy[0]
        assert greedy[-1] < 1.01 * optimum[0]
    plot.save(report.draw, tmp_path / "study.png")


@pytest.mark.slow
def test_the_example_finds_the_hidden_permutation():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/hidden_permutation.py"))
    assert example["learned"].tolist() == example["hidden"].tolist()

"""Outcomes that are known only in part. The tests know them all."""

import numpy as np
import pytest
from scipy.stats import norm

import argrad as ag
from argrad.fit import DecisionRegressor
from argrad.fit._reader import Reader
from argrad.fit._unobserved import Estimated
from argrad.problems import TopK

LINEAR = {"model": "linear", "method": "squared_error", "epochs": 1, "validation_fraction": 0.6}
PROBLEM = TopK(6, 2)


def draw(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 6, 2))
    return x, 5 + x[..., 0] + 0.5 * rng.standard_normal((count, 6)), rng


@pytest.mark.parametrize("shared", [False, True])
def test_a_regression_uses_the_observed_outcomes_alone(shared):
    x, values, rng = draw(300)
    values = 5 + x[..., 0]
    seen = np.where(x[..., 0] > rng.standard_normal(values.shape), values, np.nan)
    x = x if shared else x[..., 0]
    model = DecisionRegressor(PROBLEM, **LINEAR, known=True).fit(x, seen)
    np.testing.assert_allclose(model.predict(x), values, atol=1e-3)


def test_the_estimate_corrects_a_wrong_guess_under_a_biased_policy():
    x, values, rng = draw(2000)
    is_seen = rng.random(values.shape) < np.where(x[..., 0] > 0, 0.8, 0.25)
    rows = Reader.learn(PROBLEM, x, {"y": np.where(is_seen, values, np.nan)})[1]
    estimated, pred = Estimated.of(rows, np.full((12000, 1), 8.0), 0), x[..., 1]
    w = PROBLEM.solve(pred)
    true, naive = (w * values).sum(axis=1).mean(), 2 * values[is_seen & (w > 0)].mean()
    assert naive - true > 0.7
    assert -estimated.losses(pred).mean() == pytest.approx(true, abs=0.3)


def test_a_report_gives_estimates_and_no_regret():
    x, values, rng = draw(600)
    seen = np.where(rng.random(values.shape) < 0.6, values, np.nan)
    model = DecisionRegressor(PROBLEM, **LINEAR).fit(x[:200], seen[:200])
    report = model.report(x[200:], seen[200:])
    true = (model.decide(x[200:]) * values[200:]).sum(axis=1).mean()
    assert report.rows[0][1] == pytest.approx(true, abs=0.15)
    assert report.rows[0][1] == pytest.approx(model.score(x[200:], seen[200:]))
    assert "regret is unknown" in report.setting
    assert (report.rows[2][0], report.rows[2][-1]) == ("mean costs", "better")
    with pytest.raises(ag.InputError, match="Regret needs every outcome"):
        _ = report.regrets


def test_items_that_are_never_observed_get_no_figure():
    x, values, _ = draw(400)
    seen = np.where(x[..., 0] < 0, values, np.nan)  # the model will want the others
    model = DecisionRegressor(PROBLEM, **LINEAR).fit(x[:200], seen[:200])
    report = model.report(x[200:], seen[200:])
    assert [row[1] for row in report.rows] == [None] * 4
    assert "etter" not in report.verdict
    assert "all but never observed" in " ".join(str(report).split())
    with pytest.raises(ag.InputError, match="a score would be a guess"):
        model.score(x[200:], seen[200:])


def test_tied_predictions_are_estimated_as_a_draw_among_them():
    """Neither at the noisiest scores, nor in the caller's order, which here is the best first."""
    x, values, rng = draw(1500)
    values = np.sort(values)[:, ::-1]
    seen = np.where(rng.random(values.shape) < 0.5, values, np.nan)
    rows = Reader.learn(TopK(k=2), 0 * x, {"y": seen})[1]
    estimated = Estimated.of(rows, np.full((9000, 1), 5.0), 0)
    assert -estimated.losses(np.ones(9000)).mean() == pytest.approx(2 * values.mean(), abs=0.2)


def test_the_tail_of_a_noisy_policy_is_known_to_be_unobserved():
    x, values, rng = draw(500)
    looks = x.sum(axis=2)
    is_seen = looks > rng.standard_normal(values.shape)
    rows = Reader.learn(PROBLEM, x, {"y": np.where(is_seen, values, np.nan)})[1]
    estimated, chance = Estimated.of(rows, np.full((3000, 1), 5.0), 0), norm.cdf(rows.flat(looks))
    assert estimated.unsupported(1.0 * (chance < 0.02)) > 0.95
    assert estimated.unsupported(1.0 * (chance > 0.15)) < 0.01


def test_a_guess_is_not_counted_where_no_outcome_was_observed():
    x, values, _ = draw(60)
    model = DecisionRegressor(PROBLEM, **LINEAR).fit(x[:30], values[:30])
    for call in (model.score, model.report):
        with pytest.raises(ag.InputError, match="no finite number"):
            call(x[30:], values[30:] * np.nan)


@pytest.mark.slow
def test_a_model_that_has_learned_noise_is_not_called_better():
    """Its own guesses would say that it is."""
    words = []
    for seed in range(10):
        x, _, rng = draw(160, seed)
        seen = np.where(x[..., 0] > rng.normal(0, 1, (160, 6)), rng.normal(5, 1, (160, 6)), np.nan)
        model = DecisionRegressor(PROBLEM, **LINEAR).fit(x[:40], seen[:40])
        words.append(model.report(x[40:], seen[40:]).rows[2][-1])
    assert words.count("better") <= 1

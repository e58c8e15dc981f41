import numpy as np
import pytest
import scipy.stats

import argrad as ag
from argrad import plot
from argrad.fit import DecisionRegressor

PROBLEM, X, COSTS = ag.data.shortest_path(700, grid=(3, 3), degree=6, noise=0.2)
SETTINGS = {"epochs": 2, "validation_fraction": 0.55}


@pytest.fixture(scope="module")
def fitted():
    return DecisionRegressor(PROBLEM, **SETTINGS).fit(X[:300], COSTS[:300])


def test_the_table_has_the_held_out_regrets_and_their_paired_test(fitted):
    report, best = fitted.report(X[300:], COSTS[300:]), PROBLEM.solve_info(COSTS[300:]).objectives
    ours, usual = (
        ((decisions * COSTS[300:]).sum(1) - best) / best.mean()
        for decisions in (fitted.decide(X[300:]), PROBLEM.solve(COSTS[:300].mean(0)))
    )
    assert report.regrets["this model"] == pytest.approx(ours.mean(), rel=1e-4)
    assert report.regrets["mean costs"] == pytest.approx(usual.mean(), rel=1e-4)
    test = scipy.stats.ttest_rel(100 * ours, 100 * usual)
    assert "[{:+.2f}, {:+.2f}]".format(*test.confidence_interval()) in str(report)
    assert report.rows[2][3] == pytest.approx(3 * test.pvalue, rel=1e-2, abs=0)  # Holm's least
    assert report.verdict == "Better than least squares, mean costs and blind trees."


def test_the_verdict_admits_a_loss_and_a_doubt(fitted):
    usual = COSTS[:300].mean(0) * np.random.default_rng(0).uniform(0.99, 1.01, COSTS.shape)
    assert fitted.report(X, usual).verdict.startswith("Worse than least squares, mean costs")
    doubt = "No evidence of a difference from least squares, mean costs and blind trees."
    assert fitted.report(X[300:303], COSTS[300:303]).verdict == doubt


def test_rows_that_fit_has_seen_are_refused_in_any_order_or_precision(fitted):
    rows = [400, 500, 7, 600]
    for labels in ({"y": COSTS[rows].astype(float)}, {"solutions": PROBLEM.solve(COSTS[rows])}):
        with pytest.raises(ag.InputError, match="seen 1 of these 4 rows, first row 2"):
            fitted.report(np.asfortranarray(X[rows], float), **labels)
    fitted.report(X[:10], COSTS[300:310])  # features may recur


def test_without_costs_it_gives_the_distance_from_the_decisions_made():
    solutions = PROBLEM.solve(COSTS)
    fitted = DecisionRegressor(PROBLEM, **SETTINGS).fit(X[:300], solutions=solutions[:300])
    report = fitted.report(X[300:], solutions=solutions[300:])
    distance = abs(fitted.decide(X[300:]) - solutions[300:]).sum() / solutions[300:].sum()
    assert report.regrets["this model"] == pytest.approx(distance)
    assert "distance" in report.columns
    with pytest.raises(ag.InputError, match="seen 300"):
        fitted.report(X, COSTS)


@pytest.mark.parametrize("split", ["random", "time"])
def test_a_day_repeated_is_no_more_evidence(split):
    days = np.repeat(np.arange(300, 310), 10)
    fitted = DecisionRegressor(PROBLEM, split=split, **SETTINGS).fit(X[:300], COSTS[:300])
    report = fitted.report(X[days], COSTS[days])
    assert report.rows == fitted.report(X[300:310], COSTS[300:310]).rows
    assert "90 that repeat" in report.setting


def test_the_figure_has_a_bar_for_each_model(fitted, tmp_path):
    plot.save(fitted.report(X[300:], COSTS[300:]).draw, tmp_path / "report.svg")
    assert "blind trees" in (tmp_path / "report.svg").read_text()

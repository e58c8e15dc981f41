"""A report's gain in the target's units, and its features, against sums made here."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import argrad as ag
from argrad.fit import DecisionRegressor
from argrad.fit._report import compare
from argrad.fit.explain.importance import importances
from argrad.problems import MILP, Newsvendor, TopK, TwoStage

QUICK = {"model": "linear", "method": "squared_error", "validation_fraction": 0.6, "known": True}
PAST, NEW = slice(0, 600), slice(600, None)


def orders():
    """The kind matters most, then the size. The weather lifts all of a day's profits alike."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.arange(200).repeat(6), "size": rng.random(1200)})
    X["kind"], X["noise"] = rng.choice(["a", "b", "c"], 1200), rng.random(1200)
    X["weather"] = rng.random(200).repeat(6)
    y = 2000 * X.kind.map({"a": 0, "b": 1, "c": 2}) + 2000 * X["size"] + 9000 * X.weather
    return X, (y + rng.normal(0, 300, 1200)).rename("profit"), np.resize([1.0, 1, 0, 0, 0, 0], 1200)


def fitted(X, y, **settings):
    model = DecisionRegressor(TopK(k=2), **QUICK | settings, split="random")
    return model.fit(X[PAST], y[PAST], groups="day")


def test_the_gain_is_in_the_units_of_the_target():
    X, y, made = orders()
    made[-6:], model = np.nan, fitted(X, y)
    report = model.report(X[NEW], y[NEW], solutions=made[NEW])
    ours, theirs = (
        (y[NEW] * w).to_numpy().reshape(-1, 6).sum(1) for w in (model.decide(X[NEW]), made[NEW])
    )
    best = np.sort(y[NEW].to_numpy().reshape(-1, 6))[:, -2:].sum(axis=1).mean()
    assert (report.objective, report.best) == pytest.approx((ours.mean(), best))
    *baselines, chosen = report.gains
    for gain in baselines:
        wanted = best * (report.regrets[gain.over] - report.regrets["this model"])
        assert (gain.value, gain.total) == pytest.approx((wanted, 100 * wanted), abs=1e-6)
    extra = (ours - theirs)[:-1]
    assert (chosen.over, chosen.verdict, chosen.instances) == ("what was chosen", "better", 99)
    assert (chosen.total, chosen.share) == pytest.approx(
        (extra.sum(), extra.sum() / theirs[:-1].sum())
    )
    assert chosen.high - chosen.value == pytest.approx(1.984 * extra.std(ddof=1) / 99**0.5, rel=0.1)
    assert f"mean profit of {ours.mean():,.0f} per day" in report.headline[0]
    assert report.headline[1].startswith(f"That is {extra.mean():,.0f} more per day")
    assert str(report).startswith("On 100 held-out")
    assert pickle.loads(pickle.dumps(report)).as_dict() == report.as_dict()


@pytest.mark.parametrize("has_pipeline", [False, True])
def test_features_rank_by_what_the_decisions_lose_and_not_by_the_error(has_pipeline):
    X, y, _ = orders()
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    own = {"model": make_pipeline(encoder, LinearRegression())} if has_pipeline else {}
    report = fitted(X, y, **own).report(X[NEW], y[NEW])
    features = {own.feature: own for own in report.features}
    assert (list(features)[:2], len(features)) == (["kind", "size"], 4)
    assert features["weather"].changed == 0
    assert abs(features["noise"].loss) < features["size"].loss / 20
    assert report.headline[-1] == "What matters most to the decisions are kind and size."


def test_features_are_not_said_to_help_if_the_gain_over_none_may_be_chance():
    X, y, _ = orders()
    model = fitted(X, y)
    scores = model._scores(X[NEW], {"y": y[NEW]})
    even = replace(scores, losses=scores.losses | {"mean costs": scores.losses["this model"]})
    assert compare(even, "").headline[-1].endswith("no evidence that the features help.")


def test_no_gain_is_stated_where_the_outcomes_cannot_bear_it():
    X, y, _ = orders()
    model, made = fitted(X, y), 1.0 * (X.kind == "a")
    report = model.report(X[NEW], y.where(made > 0)[NEW], solutions=made[NEW])
    assert (report.objective, report.gains[-1].value) == (None, None)
    assert report.headline[0].startswith("Too few outcomes")
    assert all(own.loss is None for own in report.features)


def test_an_estimated_gain_over_what_was_chosen_covers_the_true_one():
    X, y, made = orders()
    model = fitted(X, y)
    report = model.report(X[NEW], y.where(made > 0)[NEW], solutions=made[NEW])
    true = y[NEW] @ (model.decide(X[NEW]) - made[NEW]) / 100
    assert report.gains[-1].low < true < report.gains[-1].high < 1.4 * true
    assert "an estimated profit" in report.headline[0]


def test_a_newsvendor_saves_over_the_orders_that_were_made():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sunny": rng.integers(0, 2, 120), "noise": rng.random(120)})
    y, made = rng.poisson(10 + 20 * X[["sunny"]].to_numpy(), (120, 2)), np.full((60, 2), 45.0)
    model = DecisionRegressor(Newsvendor(3, 1, capacity=70), **QUICK).fit(X[:60], y[:60])
    report = model.report(X[60:], y[60:], solutions=made)
    ours, theirs = (
        np.maximum(w - y[60:], 3 * (y[60:] - w)).sum() for w in (model.decide(X[60:]), made)
    )
    assert (60 * report.objective, report.gains[-1].total) == pytest.approx((ours, theirs - ours))
    assert " less per instance" in report.headline[1]
    assert report.headline[-1].endswith("is sunny.")
    with pytest.raises(ag.InputError, match="solutions has shape"):
        model.report(X[60:], y[60:], solutions=made[1:])


def test_a_shuffle_that_leaves_no_feasible_plan_is_left_out():
    rng = np.random.default_rng(0)
    x, milp = 1.0 * rng.integers(0, 2, (80, 1)), MILP(([[1]], 0, np.inf), costs=[1])
    given = {"y": 10 + 90 * x + rng.random((80, 1)), "upper": 30 + 100 * x}
    model = DecisionRegressor(TwoStage(milp, [0], [0], shortage=2), **QUICK, n_scenarios=5)
    fitted = model.fit(x, **given)._current()
    rows = replace(fitted.rows(x, given)[0], problem=TwoStage(milp, [0], [0]))
    assert importances(fitted, rows, {})[0].changed > 0.1

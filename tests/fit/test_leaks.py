"""Features that give the target away, and honest ones that do not."""

import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad.fit import DecisionRegressor, load
from argrad.problems import TopK

QUICK = {"model": "linear", "method": "squared_error", "validation_fraction": 0.6}
RNG, SHAPE = np.random.default_rng(0), (150, 5)
SIGNAL, OTHER, NOISE = RNG.standard_normal((3, *SHAPE))
Y = np.exp(1 + 0.3 * SIGNAL + 0.3 * NOISE)


def fit(feature, y=Y, shared=True, **settings):
    """`feature` is the last of a shared model, or else the last five."""
    x = np.stack([SIGNAL, np.exp(OTHER), feature], axis=2)
    x = x if shared else x.transpose(0, 2, 1).reshape(len(x), -1)
    return DecisionRegressor(TopK(5, 2), **QUICK | settings).fit(x, y)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    "feature",
    [
        1.2 * Y,
        (-1e-9 * Y).astype(np.float32),
        Y.round(),
        1.0 * (np.median(Y) < Y),
        np.tanh(Y - 3),
        Y ** np.array([-1, 2, 3, 0.5, 1]),
        Y + 0.003 * OTHER,
        np.where(OTHER > 2, 0.1 * OTHER, 1.2 * Y),
        Y + 5 * SIGNAL,
        Y / np.exp(OTHER),
    ],
)
def test_a_leak_is_named(feature, shared):
    with pytest.raises(ag.InputError, match=rf"eature {'2' if shared else '1[0-4]'} .*target away"):
        fit(feature, shared=shared)


def test_a_share_of_the_instances_total_and_a_sum_of_products_are_leaks():
    y = Y * RNG.lognormal(size=(len(Y), 1))
    with pytest.raises(ag.InputError, match="Feature 2 gives"):
        fit(y / y.sum(axis=1, keepdims=True), y)
    with pytest.raises(ag.InputError, match="Feature 0, feature 1 and feature 2 give"):
        fit(Y - SIGNAL * np.exp(OTHER))


def test_a_model_that_is_all_but_perfect_names_what_it_uses():
    x = np.random.default_rng(0).uniform(1, 2, (200, 5, 3))
    y = (x[..., 0] + x[..., 2] - 1.9) ** 8
    with pytest.raises(ag.InputError, match=r"Feature 0 and feature 2 give .* a model that uses"):
        DecisionRegressor(TopK(5, 2), method="squared_error").fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_honest_features_pass(shared):
    flag, level = 1.0 * (OTHER > 0), RNG.integers(6, size=SHAPE).astype(float)
    trend = np.arange(151.0)[:, None] + 0.3 * RNG.standard_normal((151, 5)).cumsum(axis=0)
    for feature, y in [
        (Y + 0.03 * Y.std() * NOISE[::-1], Y),  # a forecast with an R squared of 0.999
        (flag, 10 * flag + NOISE),
        (level, 10 * level + NOISE),
        (flag, flag * np.ceil(3 * Y)),  # closed on some days
        (trend[:-1], trend[1:]),  # yesterday's outcome
        (np.tile(np.arange(5.0), (150, 1)), 1e4 * np.arange(5) + NOISE),
    ]:
        assert fit(feature, y, shared).trials_[0].regret < 0.2


def test_each_feature_of_a_leak_must_be_confirmed_and_the_confirmation_is_saved(tmp_path):
    x = pd.DataFrame({"wind": OTHER[:, 0], "revenue": Y[:, 0] + SIGNAL[:, 0], "cost": SIGNAL[:, 0]})
    estimator = DecisionRegressor(TopK(5, 2), known=["cost"], **QUICK)
    with pytest.raises(ag.InputError, match=r"^Feature 'revenue' gives.*\['revenue', 'cost'\]"):
        estimator.fit(x, Y)
    estimator.set_params(known=["cost", 1]).fit(x, Y).save(tmp_path / "model")
    np.testing.assert_allclose(estimator.predict(x)[:, 0], Y[:, 0], rtol=0.2)
    assert load(tmp_path / "model").known == ["cost", 1]


def test_a_feature_that_follows_from_the_decision_made_is_a_leak():
    chosen = TopK(5, 2).solve(Y)
    with pytest.raises(ag.InputError, match="Feature 1 gives"):
        DecisionRegressor(TopK(5, 2)).fit(np.stack([SIGNAL, chosen * Y], 2), solutions=chosen)


@pytest.mark.parametrize("shared", [True, False])
def test_a_function_of_the_order_within_an_instance_is_a_leak(shared):
    x, ranks = (SIGNAL + NOISE + 0.7 * OTHER)[..., None], Y.argsort(axis=1).argsort(axis=1)
    for feature in (-ranks, ranks == 4, ranks < 2, Y / Y.sum(axis=1, keepdims=True)):
        both = np.dstack([x, feature]) if shared else np.hstack([x[..., 0], feature])
        with pytest.raises(ag.InputError, match=r"known=\[(1|5, 6, 7, 8, 9)\]"):
            DecisionRegressor(TopK(5, 2), **QUICK).fit(both, Y)


def test_one_item_a_day_that_a_flag_lifts_or_closes_is_no_leak():
    flag = 1.0 * (OTHER.argsort(axis=1) == 0)
    for y in (NOISE + 6 * flag, Y * (1 - flag)):
        assert fit(flag, y).score(np.dstack([SIGNAL, np.exp(OTHER), flag]), y) > -1


@pytest.mark.parametrize("feature", [1.2 * Y, Y + 5 * SIGNAL])
def test_the_leaks_of_all_items_are_named_at_once(feature):
    with pytest.raises(ag.InputError, match=r"10, 11, 12, 13, 14\]"):
        fit(feature, shared=False)


def test_a_small_wide_table_has_its_leak_named_and_its_forecast_spared():
    model, y = DecisionRegressor(TopK(5, 2), **QUICK), Y[:20]
    assert model.fit(y + 0.2 * OTHER[:20], y).score(Y, Y) > -0.1
    with pytest.raises(ag.InputError, match="target away"):
        model.fit(np.tanh(y - 3), y)


def test_a_long_list_of_leaking_columns_shows_each_quantity():
    cost, profit = np.random.default_rng(0).standard_normal((2, 150, 10))
    names = [f"{quantity}_{item}" for quantity in ("cost", "revenue") for item in range(10)]
    x = pd.DataFrame(np.hstack([cost, profit + 3 * cost]), columns=names)
    with pytest.raises(ag.InputError, match=r"'cost_0'.*'revenue_0'.* and 10 more"):
        DecisionRegressor(TopK(10, 2), **QUICK).fit(x, profit)

"""The estimator on two-stage problems. Never make the stored file again: add others."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy

import argrad as ag
from argrad._runtime.files import reading_archive, write_archive
from argrad.fit import DecisionRegressor, _search, load
from argrad.fit.scenarios import candidates
from argrad.problems import MILP, Newsvendor, TwoStage

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent.parent / "stored" / "scenarios.argrad"
QUICK = {"model": "linear", "method": "squared_error", "n_scenarios": 15}
PLAN = Newsvendor(underage=9, overage=1)
NAMES = ["fish", "lamb", "rice"]


def days(count, seed=0):
    """Features, Poisson demand for three products, and its rates."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(count) < 0.3, rng.normal(size=(count, 2))])
    rates = np.array([4.0, 20, 90]) * (1 + x[:, :1]) * np.exp(0.2 * x[:, 1:2])
    return x, rng.poisson(rates).astype(float), rates


def cost(order, demand, underage=9):
    return np.sum(underage * np.maximum(demand - order, 0) + np.maximum(order - demand, 0), axis=-1)


def stock(sense="min", integer=False, **options):
    """Each order costs 1, and all share a fridge."""
    rows = np.vstack([np.eye(3), np.ones(3)]), [0, 0, 0, -np.inf], [np.inf] * 3 + [400]
    costs, names = np.full(3, 1 if sense == "min" else -1), [f"order_{x}" for x in NAMES]
    kinds, row_names = np.full(3, int(integer)), [*NAMES, "fridge"]
    model = MILP(rows, (0, np.inf), kinds, sense, costs=costs, names=names, row_names=row_names)
    return TwoStage(model, ["order_*"], NAMES, **{"shortage": 10} | options)


@pytest.fixture(scope="module")
def fitted():
    return DecisionRegressor(PLAN, validation_fraction=0.4).fit(*days(400)[:2])


def test_the_orders_cost_little_more_than_those_for_the_true_distribution(fitted):
    x, demand, rates = days(600, seed=1)
    best = cost(scipy.stats.poisson.ppf(0.9, rates), demand).mean()
    assert cost(fitted.decide(x), demand).mean() < 1.1 * best


def test_the_report_has_the_realised_costs(fitted):
    x, demand, _ = days(200, seed=1)
    report, orders = fitted.report(x, demand), fitted.decide(x)
    np.testing.assert_array_equal(orders, PLAN.solve(fitted.scenarios(x)))
    ours = cost(orders, demand)
    usual = cost(np.quantile(days(400)[1], 0.9, axis=0), demand)
    assert report.objectives["this model"] == pytest.approx(ours.mean())
    assert fitted.score(x, demand) == pytest.approx(-ours.mean())
    assert report.objectives["sample average"] == pytest.approx(usual.mean(), rel=0.02)
    interval = scipy.stats.ttest_rel(ours, usual).confidence_interval()
    np.testing.assert_allclose(report.rows[2][2][1:], interval, rtol=0.1)
    assert report.verdict.startswith("Better than point forecast")
    assert report.rows[2][4] == "better"
    with pytest.raises(ag.InputError, match="objectives"):
        _ = report.regrets
    with pytest.raises(ag.InputError, match="fit has seen"):
        fitted.report(*days(400)[:2])


@pytest.mark.parametrize("drifts", [False, True])
def test_noise_is_no_better_than_the_sample_average(drifts):
    words = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x, demand = rng.normal(size=(2, 160, 3))
        if drifts:
            x, demand = x.cumsum(axis=0), demand + 0.2 * rng.normal(size=(160, 3)).cumsum(axis=0)
        model = DecisionRegressor(PLAN, **QUICK).fit(x[:110], 50 + 5 * demand[:110])
        words.append(model.report(x[110:], 50 + 5 * demand[110:]).rows[2][4])
    assert words.count("better") <= drifts


def test_no_order_changes_with_the_demand_of_its_own_day_or_a_later_one():
    (x, demand, _), day = days(130), 110

    def orders(demand):
        features = ag.fit.past_features(demand).beside(x)
        model = DecisionRegressor(PLAN, **QUICK).fit(features[:100], demand[:100])
        return model.decide(features)

    before, after = orders(demand), orders(np.vstack([demand[:day], 2 * demand[day:]]))
    np.testing.assert_array_equal(before[: day + 1], after[: day + 1])
    assert (before[day + 1 :] != after[day + 1 :]).any()


def test_a_feature_that_is_the_demand_is_refused():
    x, demand, _ = days(150)
    with pytest.raises(ag.InputError, match="Feature 3 gives the target away"):
        DecisionRegressor(PLAN, **QUICK).fit(np.column_stack([x, 3 * demand[:, 2]]), demand)


def test_the_items_keep_their_correlation_in_the_scenarios():
    rng = np.random.default_rng(0)
    x, (shock, noise) = rng.normal(size=(300, 1)), rng.normal(size=(2, 300, 3))
    demand = 50 + 10 * x + 4 * shock[:, :1] * [1, 1, -1] + 2 * noise
    model = DecisionRegressor(PLAN, **QUICK | {"n_scenarios": 100}).fit(x, demand)
    correlations = np.corrcoef(model.scenarios(x[:1])[0].T)[0, 1:]
    np.testing.assert_allclose(correlations, [0.8, -0.8], atol=0.1)


@pytest.mark.parametrize("integer", [False, True])
def test_training_through_the_solver_moves_a_few_scenarios_into_the_tail(integer):
    (x, demand, _), plan = days(300), Newsvendor(99, 1, integer=integer)
    settings = {"model": "linear", "n_scenarios": 3, "validation_fraction": 0.5}
    model = DecisionRegressor(plan, **settings).fit(x, demand)
    assert model.summary_ == "scenarios trained through the solver, with 3 scenarios"
    x, demand, rates = days(1000, seed=1)
    untrained = cost(scipy.stats.poisson.ppf(5 / 6, rates), demand, 99).mean()
    assert cost(model.decide(x), demand, 99).mean() < 0.7 * untrained


def test_a_model_in_either_sense_takes_tables_and_known_sides_by_name():
    x, demand, _ = days(160)
    y, fridge = pd.DataFrame(demand, columns=NAMES)[NAMES[::-1]], np.linspace(100, 300, 160)
    found = []
    for sense in ("min", "max"):
        model = DecisionRegressor(stock(sense), **QUICK)
        model.fit(x[:120], y[:120], rhs={"fridge": fridge[:120]})
        orders = model.decide(x[120:], rhs={"fridge": fridge[120:]})
        assert list(orders) == [f"order_{name}" for name in NAMES]
        assert (orders.sum(axis=1) <= fridge[120:] + 1e-6).all()
        found.append(model.report(x[120:], y[120:], rhs={"fridge": fridge[120:]}))
    paid = orders.to_numpy() + 10 * np.maximum(demand[120:] - orders.to_numpy(), 0)
    means = [report.objectives["this model"] for report in found]
    assert means == pytest.approx([paid.sum(axis=1).mean(), -paid.sum(axis=1).mean()])
    assert found[0].verdict == found[1].verdict
    np.testing.assert_allclose(found[0].rows[1][2][1:], np.negative(found[1].rows[1][2][:0:-1]))
    with pytest.raises(ag.InputError, match="fit was given rhs="):
        model.decide(x)


def test_with_cvar_the_report_has_the_mean_of_the_worst():
    (x, demand, _), plan = days(150), stock(cvar=0.8)
    model = DecisionRegressor(plan, **QUICK).fit(x[:100], demand[:100])
    worst = np.sort(plan.objective(model.decide(x[100:]), demand[100:]))[-10:]
    report = model.report(x[100:], demand[100:])
    assert report.objectives["this model"] == pytest.approx(worst.mean())


def test_with_cvar_a_gain_counts_also_on_the_easy_days():
    rng = np.random.default_rng(0)
    is_easy = rng.random((150, 1)) < 0.5
    demand = 90 - 60 * is_easy + rng.uniform(0, 9, (150, 3))
    model = DecisionRegressor(stock(cvar=0.9), **QUICK).fit(is_easy, demand)
    assert (model.decide([[True]]) < 41).all()


def test_an_outcome_with_no_recourse_is_an_error_that_names_the_remedy():
    with pytest.raises(ag.InfeasibleError, match="shortage"):
        DecisionRegressor(stock(shortage=None), **QUICK).fit(*days(100)[:2])


@pytest.mark.parametrize(("seconds", "count", "most"), [(0.02, 10, 1500), (30.0, 5, 8)])
def test_a_slow_model_gets_few_solves(seconds, count, most, monkeypatch):
    solved, solve = [], TwoStage.solve
    monkeypatch.setattr(candidates, "_seconds", lambda rows, count: seconds * count)
    monkeypatch.setattr(
        TwoStage, "solve", lambda *a, **k: solved.append(len(a[1])) or solve(*a, **k)
    )
    model = DecisionRegressor(stock(integer=True)).fit(*days(300)[:2])
    assert sum(solved) <= most
    x, demand, _ = days(100, seed=1)
    assert model.scenarios(x).shape[1] <= count
    assert model.report(x, demand).rows[2][4] == "better"


@pytest.mark.parametrize("plan", [PLAN, stock()], ids=["newsvendor", "model"])
def test_a_blank_outcome_is_left_out(plan):
    x, demand, _ = days(200)
    blanks = np.where(np.random.default_rng(1).random(demand.shape) < 0.15, np.nan, demand)
    model = DecisionRegressor(plan, **QUICK).fit(x[:150], blanks[:150])
    np.testing.assert_allclose(model.predict(x).mean(axis=0), demand.mean(axis=0), rtol=0.1)
    orders, blanks = model.decide(x[150:]), blanks[150:]
    if plan is PLAN:
        costs = cost(orders, np.where(np.isnan(blanks), orders, blanks))
        costs = costs[~np.isnan(blanks).all(axis=1)]
    else:
        is_whole = ~np.isnan(blanks).any(axis=1)
        costs = plan.objective(orders[is_whole], blanks[is_whole])
    assert model.report(x[150:], blanks).objectives["this model"] == pytest.approx(costs.mean())


def sales():
    """A long table, in which products come and go. The last is new after day 120."""
    rng = np.random.default_rng(0)
    day, product = np.divmod(np.arange(160 * 6), 6)
    size = 10.0 * (1 + product)
    table = pd.DataFrame({"day": day, "product": product.astype(str), "size": size})
    table["promotion"], table["price"] = rng.random(len(day)) < 0.3, 2.0 + 7 * (product % 2)
    table["rate"] = size * (1 + table["promotion"])
    table["demand"] = rng.poisson(table["rate"])
    return table[(rng.random(len(day)) < 0.8) & ((product < 5) | (day >= 120))]


@pytest.mark.parametrize("items", ["product", None])
def test_products_may_come_and_go(items, tmp_path):
    table = sales().drop(columns=[] if items else "product")
    rates, is_past = table.pop("rate"), table["day"] < 120
    model = DecisionRegressor(PLAN, model="linear", n_scenarios=50)
    model.fit(table[is_past], "demand", groups="day", items=items, underage="price")
    new, rates = table[~is_past], rates[~is_past]
    orders, price = model.decide(new), new["price"].to_numpy()
    best = scipy.stats.poisson.ppf(price / (price + 1), rates)
    assert np.mean(abs(orders / best - 1)) < 0.1
    np.testing.assert_array_equal(model.decide(new[::-1]), orders[::-1])
    total = cost(orders, new["demand"].to_numpy(), price)
    assert model.score(new, "demand") == pytest.approx(-total / 40)
    limited = model.decide(new, capacity=dict.fromkeys(range(160), 50))
    assert np.bincount(new["day"], limited).max() == pytest.approx(50)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").decide(new), orders)


def test_forest_weights_on_a_long_table_follow_the_products_and_may_lack_some(monkeypatch):
    monkeypatch.setattr(_search, "_choose", lambda outcomes: outcomes[0])  # the preferred one
    x, demand, rates = days(150)
    table = pd.DataFrame(x.repeat(3, 0), columns=["busy", "weather", "idle"])
    table = table.assign(day=np.arange(150).repeat(3), product=NAMES * 150, sold=demand.ravel())
    model = DecisionRegressor(PLAN, model="trees", known=True, n_scenarios=15)
    model.fit(table.sample(frac=0.98, random_state=0), "sold", groups="day", items="product")
    assert "three forests" in model.summary_
    best = scipy.stats.poisson.ppf(0.9, rates).ravel()
    for rows in slice(None), slice(None, None, -1), slice(2, None, 3):
        assert np.mean(abs(model.decide(table[rows]) / best[rows] - 1)) < 0.15


def test_the_month_is_not_credited_with_a_passing_drift():
    rng, month = np.random.default_rng(0), np.eye(12)[np.arange(360) // 30]
    drift = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(360, 1)), axis=0)
    busy = rng.random((360, 1)) < 0.5
    demand = 50 + 10 * busy + drift + rng.normal(size=(360, 3))
    model = DecisionRegressor(PLAN, **QUICK).fit(np.hstack([month, busy]), demand)
    quiet = model.predict(np.eye(12, 13)).mean(axis=1)
    assert quiet.std() < 0.8 * drift.reshape(12, 30).mean(axis=1).std()


def test_a_model_of_a_fixed_size_takes_a_row_for_each_item():
    x, demand, _ = days(100)
    ids = {"groups": np.arange(100).repeat(3), "items": np.tile(NAMES[::-1], 100)}
    model = DecisionRegressor(stock(), **QUICK).fit(x.repeat(3, 0), demand[:, ::-1].ravel(), **ids)
    dense = DecisionRegressor(stock(), **QUICK).fit(x[:, None].repeat(3, 1), demand)
    orders = dense.decide(x[:, None].repeat(3, 1))
    np.testing.assert_allclose(model.decide(x.repeat(3, 0), **ids), orders)
    with pytest.raises(ag.InputError, match="lacks rice"):
        model.decide(x.repeat(3, 0)[1:], **{name: own[1:] for name, own in ids.items()})


@pytest.mark.parametrize("unit", [1e-7 * np.pi, 1e9 * np.pi])
def test_the_orders_scale_with_the_unit_of_demand(unit):
    x, demand, _ = days(120)
    one, other = (
        DecisionRegressor(PLAN, **QUICK).fit(x * own, demand * own).decide(x * own) / own
        for own in (np.pi, unit)
    )
    np.testing.assert_allclose(one, other, rtol=1e-3)


@pytest.mark.parametrize("count", [2, 7, 60])
def test_demand_that_never_varies_is_ordered(count):
    x, demand = days(count)[0], np.tile([0.0, 5.0], (count, 1))
    model = DecisionRegressor(PLAN, model="trees", n_scenarios=10, validation_fraction=0.5)
    np.testing.assert_array_equal(model.fit(x, demand).decide(x), demand)


def test_a_saved_model_gives_the_same_and_may_get_other_prices(fitted, tmp_path):
    x, demand, _ = days(30, seed=1)
    fitted.save(path := tmp_path / "model")
    for again in load(path), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(again.scenarios(x), fitted.scenarios(x))
        assert again.report(x, demand).objectives == fitted.report(x, demand).objectives
    cheap = Newsvendor(1, 1)
    np.testing.assert_array_equal(load(path, cheap).decide(x), cheap.solve(fitted.scenarios(x)))
    with pytest.raises(ag.InputError, match="needs a TwoStage"):
        load(path, ag.problems.TopK(3, 1))


def test_a_file_of_version_3_gives_what_it_gave_when_it_was_written():
    model = load(STORED)
    then = {name: np.array(value) for name, value in model.metadata_.items()}
    np.testing.assert_allclose(model.scenarios(then["x"]), then["scenarios"], rtol=1e-5)
    objectives = model.report(then["x"], then["outcomes"]).objectives
    np.testing.assert_allclose(list(objectives.values()), then["objectives"], rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        *("model.0.leaves.columns", "model.1.leaves.forest.children", "model.2.forest.features"),
        *("sample.ranks", "forecast.features.kept", "model.0.kind"),
    ],
)
def test_a_damaged_index_is_refused(name, tmp_path):
    with reading_archive(STORED, "estimator", 3) as (header, arrays):
        arrays[name] = arrays[name] + 10_000
    write_archive(tmp_path / "model", "estimator", 3, header, arrays)
    with pytest.raises(ag.InputError, match="damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "arguments", "words"),
    [
        ({"model": "network"}, {}, "for a two-stage problem"),
        ({"method": "spo+"}, {}, "for a two-stage problem"),
        ({"n_scenarios": 0}, {}, "n_scenarios"),
        ({}, {"y": None}, "learned from its outcomes"),
        ({}, {"y": np.ones((40, 2))}, r"Pass shape \(40, 3\)"),
        ({}, {"y": np.where(np.eye(3), np.nan, 1.0)[np.arange(40) % 3]}, "no blank"),
        ({}, {"capacity": 3}, "no data 'capacity'"),
        ({}, {"rhs": np.ones((7, 4))}, "rhs has shape"),
    ],
)
def test_bad_input_is_named(settings, arguments, words):
    x, demand, _ = days(40)
    with pytest.raises(ag.InputError, match=words):
        DecisionRegressor(stock(), **settings).fit(x, **{"y": demand} | arguments)

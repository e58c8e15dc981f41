"""A row for each item. Expected decisions come from a loop over problems of a fixed size."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score

import argrad as ag
from argrad.fit import DecisionRegressor, load
from argrad.problems import MILP, Knapsack, TopK

LINEAR = {"model": "linear", "method": "squared_error", "epochs": 1, "validation_fraction": 0.6}


def orders(days=40, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(rng.integers(2, 12, days))
    table = pd.DataFrame(rng.standard_normal((len(day), 2)), columns=["a", "b"])
    table["hours"] = rng.integers(1, 6, len(day))
    table["profit"] = 8 + 2 * table.a - table.b + noise * rng.standard_normal(len(day))
    return table.assign(day=day)


def halves(table):
    is_past = table.day < table.day.max() / 2
    return table[is_past], table[~is_past]


def fit(table, problem=None, data=(), **settings):
    model = DecisionRegressor(problem or TopK(k=3), **LINEAR | settings)
    return model.fit(table, "profit", groups="day", **dict(data))


@pytest.mark.parametrize("is_knapsack", [False, True])
def test_decisions_and_regret_are_those_of_a_loop_over_the_instances(is_knapsack):
    past, new = halves(orders(noise=2).assign(room=lambda table: 4 + table.day % 5))
    data = {"weights": "hours", "capacity": "room"} if is_knapsack else {}
    model = fit(past, Knapsack(capacity=1) if is_knapsack else TopK(k=3), data)
    new = new.sample(frac=1, random_state=0)
    features, lost, best = new.drop(columns="profit"), 0.0, 0.0
    plan = new.assign(pred=model.predict(features), w=model.decide(features))
    for _, own in plan.groupby("day"):
        problem = TopK(len(own), min(len(own), 3))
        if is_knapsack:
            problem = Knapsack(own.hours.to_numpy(), own.room.iloc[0])
        np.testing.assert_array_equal(own.w, problem.solve(own.pred.to_numpy()))
        optimum = problem.solve(own.profit.to_numpy()) @ own.profit
        lost, best = lost + optimum - own.w @ own.profit, best + optimum
    assert lost > 0
    assert model.score(new, "profit") == pytest.approx(-lost / best)
    assert model.report(new, "profit").regrets["this model"] == pytest.approx(lost / best)


def test_arrays_in_any_order_give_the_model_of_the_table():
    table = orders()
    mixed = table.sample(frac=1, random_state=0)
    x = mixed[["a", "b", "hours"]].to_numpy()
    model = DecisionRegressor(TopK(k=3), **LINEAR, split="time")
    pred = model.fit(x, mixed.profit.to_numpy(), groups=mixed.day).predict(x, groups=mixed.day)
    np.testing.assert_allclose(pred, fit(table).predict(mixed), rtol=1e-5)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(x, groups=mixed.day), pred
    )


def test_a_table_that_is_sorted_by_its_outcomes_gives_ties_no_help():
    past, new = halves(orders(120))
    model, by_outcome = fit(past), new.sort_values(["day", "profit"], ascending=[True, False])
    assert model.report(by_outcome, "profit").regrets == model.report(new, "profit").regrets


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spo+", "pg", "dbb", "fenchel_young", "nid"])
def test_each_method_trains_on_ragged_instances_with_every_kind_of_gap(method):
    past, new = halves(orders(80))
    past = past.assign(profit=past.profit.mask(past.index % 3 == 0), a=past.a.mask(past.b > 1))
    past.loc[past.index % 7 == 1, "profit"] = -np.inf
    model = fit(past, method=method, epochs=2)
    assert not model.summary_.startswith(("least", "ridge"))
    assert model.score(new, "profit") > -0.02  # an arbitrary choice loses 0.17


def test_decisions_alone_teach_a_ragged_model():
    table = orders(80)
    table["taken"] = table.groupby("day").profit.rank(ascending=False) <= 3
    past, new = halves(table)
    model = DecisionRegressor(TopK(k=3), **LINEAR)
    model.fit(past.drop(columns="profit"), solutions="taken", groups="day")
    assert (model.decide(new) == new.taken).mean() > 0.85


def test_an_infinite_cost_is_the_same_as_a_missing_row():
    past, new = halves(orders())
    closed, shut = (own.index % 4 == 0 for own in (past, new))
    model = fit(past.assign(profit=past.profit.mask(closed, -np.inf)))
    np.testing.assert_allclose(model.predict(new), fit(past[~closed]).predict(new), rtol=1e-5)
    marked = new.assign(profit=new.profit.mask(shut, -np.inf))
    assert model.score(marked, "profit") == model.score(new[~shut], "profit")
    w = model.decide(new, offered=~shut)
    assert not w[shut].any()
    np.testing.assert_array_equal(w[~shut], model.decide(new[~shut]))


@pytest.mark.parametrize("shared", [False, True])
def test_an_infinite_cost_forbids_an_item_of_a_fixed_problem_as_in_the_metrics(shared):
    rng, problem = np.random.default_rng(0), TopK(5, 2)
    x = rng.standard_normal((80, 5))
    values = 5 + x + rng.standard_normal(x.shape)
    values[np.arange(80), rng.integers(5, size=80)] = -np.inf
    x = x[..., None] if shared else x
    model = DecisionRegressor(problem, **LINEAR | {"method": "spo+"}).fit(x[:60], values[:60])
    regret = ag.metrics.normalized_regret(problem, model.predict(x[60:]), values[60:])
    assert 0 < regret < 0.15
    assert model.score(x[60:], values[60:]) == pytest.approx(-regret)
    assert model.report(x[60:], values[60:]).regrets["this model"] == pytest.approx(regret)
    with pytest.raises(ag.InputError, match="y has inf"):
        model.fit(x, -values)


def test_items_place_rows_in_a_fixed_problem_and_a_missing_row_is_not_on_offer():
    problem = MILP(([[1, 1, 1]], 1, 1), (0, 1), 1, "max", names=["x", "y", "z"])
    table = orders().groupby("day").head(3)
    table["job"] = np.array([*"zxy"])[table.groupby("day").cumcount()]
    model = fit(table, problem, {"items": "job"})
    new = table.sample(frac=0.7, random_state=0)
    plan = new.assign(pred=model.predict(new), w=model.decide(new))
    np.testing.assert_array_equal(plan.w, plan.pred == plan.groupby("day").pred.transform("max"))
    with pytest.raises(ag.InputError, match="the item 'w', which the problem does not have"):
        model.decide(new.assign(job=new.job.replace("x", "w")))
    with pytest.raises(ag.InputError, match="are the same item"):
        model.decide(pd.concat([new, new[:1]]))


def test_targets_that_are_named_as_columns_go_by_the_names_of_the_problem():
    table = orders().assign(p=lambda own: own.profit, q=lambda own: -own.profit)
    problem = MILP(([[1, 1]], 1, 1), (0, 1), 1, "max", names=["p", "q"])
    model = DecisionRegressor(problem, **LINEAR).fit(table.drop(columns="profit"), ["q", "p"])
    assert model.decide(table).p.mean() > 0.95


def test_model_selection_passes_the_groups_on():
    table = orders()
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            DecisionRegressor(TopK(k=3), **LINEAR),
            *(table[["a", "b"]], table.profit),
            cv=GroupKFold(2),
            params={"groups": table.day},
        )
    assert ((scores > -0.02) & (scores <= 0)).all()


def test_no_rows_give_no_decisions():
    assert fit(orders()).decide(orders()[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("problem", "given", "message"),
    [
        (TopK(k=3), {"groups": None}, "takes any number of items"),
        (TopK(k=3), {"groups": "week"}, "needs one column 'week'"),
        (TopK(k=3), {"groups": [1, 2]}, r"groups has shape \(2,\)"),
        (TopK(k=3), {"groups": orders().day.replace(3, np.nan)}, "groups is blank in row"),
        (TopK(k=3), {"y": orders().profit * np.nan}, "no finite number"),
        (TopK(k=3), {"y": orders().profit - np.inf}, "no finite number"),
        (TopK(k=3), {"k": "hours"}, "the same throughout an instance"),
        (TopK(k=3), {"k": {0: 1}}, "no entry for the instance '1'"),
        (TopK(5, 3), {}, "Name each row's item with items="),
        (Knapsack(capacity=9), {}, "weights="),
        (Knapsack(capacity=9), {"weights": orders().hours.mask(orders().day == 7)}, "instance '7'"),
    ],
)
def test_bad_input_is_named(problem, given, message):
    with pytest.raises(ag.InputError, match=message):
        DecisionRegressor(problem).fit(orders(), **{"y": "profit", "groups": "day"} | given)


def test_a_report_refuses_days_that_fit_saw_under_any_id_and_earlier_days(tmp_path):
    past, new = halves(orders())
    fit(past.assign(day=past.day + 100)).save(tmp_path / "model")
    model = load(tmp_path / "model")
    with pytest.raises(ag.InputError, match="fit has seen 20 of these 20"):
        model.report(past.assign(day=past.day + 200)[::-1], "profit")
    with pytest.raises(ag.InputError, match="earlier than the last"):
        model.report(new, "profit")


def test_copies_of_a_day_count_once_even_with_jitter():
    past, new = halves(orders(160))
    again = new[new.day < 100].assign(day=lambda own: own.day + 100)
    again[["a", "profit"]] += np.random.default_rng(0).normal(0, 1e-3, (len(again), 2))
    report = fit(past).report(pd.concat([new, again]), "profit")
    assert "Left out: 20 that repeat another" in report.setting


@pytest.mark.parametrize(
    "leak",
    [
        lambda own: 1.2 * own.profit,
        lambda own: own.profit.round(),
        lambda own: own.profit - own.a,
        lambda own: own.profit / own.groupby("day").profit.transform("sum"),
        lambda own: own.groupby("day").profit.rank(),
        lambda own: 1.0 * (own.groupby("day").profit.rank(ascending=False) <= 3),
    ],
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_leak_is_refused(leak, has_gaps):
    table = orders(150, noise=2).assign(later=leak)
    if has_gaps:
        names = ["profit", "a", "b", "later"]
        table[names] = table[names].mask(np.random.default_rng(0).random((len(table), 4)) < 0.3)
    with pytest.raises(ag.InputError, match=r"'later'.* the target away"):
        fit(table)


@pytest.mark.parametrize(
    "effect", [lambda y, flag: y + 30 * flag, lambda y, flag: abs(y - 8) * flag]
)
def test_a_flag_that_decides_the_order_by_its_effect_is_no_leak(effect):
    table = orders(150, noise=2).assign(flag=lambda own: own.index % 2)
    model = fit(table.assign(profit=effect(table.profit, table.flag)))
    assert table.flag[model.decide(table) > 0].mean() > 0.7


def stocks(seed, has_signal):
    """Each stock's outcome and features wander on their own. Some are listed late."""
    rng = np.random.default_rng(seed)
    table = pd.MultiIndex.from_product([range(200), range(12)], names=["day", "stock"])
    walks = rng.standard_normal((3, 200, 12)).cumsum(axis=1).reshape(3, -1)
    table = table.to_frame(index=False).assign(a=walks[0], b=walks[1], profit=100 + walks[2])
    table["news"] = rng.standard_normal(len(table))
    table["profit"] += 10 * has_signal * table.news
    return table[table.day >= 8 * table.stock - 40]


@pytest.mark.slow
@pytest.mark.parametrize(("has_signal", "seeds"), [(False, 8), (True, 2)])
def test_the_persistence_of_recurring_items_is_not_called_learning(has_signal, seeds):
    for seed in range(seeds):
        past, new = halves(stocks(seed, has_signal))
        rows = fit(past, data={"items": "stock"}).report(new, "profit").rows
        assert (rows[2][0], rows[2][-1] == "better") == ("mean costs", has_signal)


def test_the_id_and_price_of_items_that_always_rank_alike_are_no_leak():
    sold = np.tile([10, 100, 1000], 200) * np.random.default_rng(0).uniform(0.8, 1.2, 600)
    table = pd.DataFrame({"day": np.arange(600) // 3, "item": [*"abc"] * 200, "profit": sold})
    table["price"] = [1.0, 2, 5] * 200
    model = fit(table, TopK(k=1), {"items": "item"})
    np.testing.assert_array_equal(model.decide(table), table.item == "c")

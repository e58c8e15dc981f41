import pickle
import subprocess
import sys

import cases
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import argrad as ag
from argrad.fit import (
    DecisionRegressor,
    _candidates,
    _regression,
    _sklearn_internals,
    _trees,
)
from argrad.fit._reader import Reader
from argrad.problems import MILP, Assignment, Knapsack, Oracle, TerrainPath, TopK

QUICK = {"epochs": 2, "validation_fraction": 0.6, "known": True}  # one fold; costs without noise
TWO_STAGE = QUICK | {"model": "linear", "method": "squared_error"}


def linear_data(rows=100, items=6, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 3))
    return x, 5 + x @ rng.standard_normal((3, items)) + noise * rng.standard_normal((rows, items))


def rows_of(problem, x, costs):
    return Reader.learn(problem, x, {"y": costs})[1]


def least_squares(x, costs, x_test):
    inputs, test = (np.insert(own, 0, 1, axis=1) for own in (x, x_test))
    return test @ np.linalg.lstsq(inputs, costs)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "share"), [("auto", 0.2), ("linear", 0.6)])
def test_much_of_the_excess_of_least_squares_over_the_floor_goes(model, share):
    problem, x, costs = ag.data.shortest_path(4000, seed=20)
    means = ag.data.shortest_path(4000, seed=20, noise=0).costs
    fitted = DecisionRegressor(problem, model=model, validation_fraction=0.4)
    fitted.fit(x[:1000], costs[:1000])
    floor, two_stage = (
        ag.metrics.normalized_regret(problem, pred, costs[1000:])
        for pred in (means[1000:], least_squares(x[:1000], costs[:1000], x[1000:]))
    )
    assert -fitted.score(x[1000:], costs[1000:]) - floor < share * (two_stage - floor)
    (chosen,) = (trial for trial in fitted.trials_ if trial.chosen)
    assert fitted.summary_.startswith(chosen.name)
    if model == "linear":
        pred = fitted.predict(x)
        np.testing.assert_allclose(least_squares(x, pred, x), pred, atol=1e-5)


def test_a_linear_truth_gives_least_squares():
    x, costs = linear_data(300, noise=0.5)
    fitted = DecisionRegressor(TopK(6, 2), epochs=6).fit(x, costs)
    assert fitted.summary_ == "least squares"
    np.testing.assert_allclose(fitted.predict(x), least_squares(x, costs, x), atol=0.02)


def test_a_shared_model_finds_the_feature_that_multiplies_and_the_power():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, (300, 8, 3))
    means = x[..., 1] * (1 + x[..., 0] + 0.5 * x[..., 2]) ** 2
    values = means * rng.uniform(0.8, 1.2, means.shape)
    fitted = DecisionRegressor(TopK(8, 3), method="squared_error", **QUICK).fit(x, values)
    assert "(cost / feature 1) ** 0.5" in fitted.summary_
    np.testing.assert_allclose(fitted.predict(x), means, rtol=0.04)
    np.testing.assert_allclose(fitted.predict(x[:, ::-1]), fitted.predict(x)[:, ::-1], rtol=1e-5)


def test_a_root_is_turned_back_into_the_mean_and_not_the_median():
    """The second item is as large in the median, but its noise makes it larger in the mean."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 2))
    medians, deviations = np.exp(x), np.array([0.1, 0.7])
    rows = rows_of(TopK(2, 1), x, medians * rng.lognormal(0, deviations, x.shape))
    model = next(_regression.transformed(rows))
    assert model.frame.power < 1
    ratios = model.predict(rows).sum(0) / medians.sum(0)
    np.testing.assert_allclose(ratios, np.exp(deviations**2 / 2), rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "network", "trees"])
@pytest.mark.parametrize("shared", [False, True])
def test_what_no_line_can_fit_is_learned(model, shared):
    x = np.random.default_rng(0).uniform(-1, 1, (900, 3))
    values, x = abs(x), x[..., None] if shared else x
    settings = {"model": model, "epochs": 6, "validation_fraction": 0.55, "known": True}
    method = "squared_error" if shared else "spo+" if model == "network" else "auto"
    fitted = DecisionRegressor(TopK(3, 1), method=method, **settings).fit(x[:700], values[:700])
    regrets = fitted.report(x[700:], values[700:]).regrets
    assert regrets["this model"] < 0.05 < 0.25 < regrets["least squares"]


def test_trees_are_the_same_if_many_rows_have_them_grown_at_once(monkeypatch):
    x = np.random.default_rng(0).uniform(-1, 1, (25, 2, 1))
    rows, found = rows_of(TopK(2, 1), x, abs(x[..., 0])), []
    for many in (np.inf, 0):
        monkeypatch.setattr(_sklearn_internals, "_MANY", many)
        models = _trees.two_stage_trees(rows, None, np.random.default_rng(0))
        found.append([next(models).predict(rows) for _ in range(2)])
    np.testing.assert_allclose(*found, rtol=1e-6)
    assert (found[0][0] != found[0][1]).any()


def test_training_through_the_solver_ignores_errors_that_decide_nothing():
    """Both values share a large term, which rules the squared error."""
    x = np.random.default_rng(0).standard_normal((800, 2, 2))
    values = 50 + x[..., 0] + 10 * x[..., 1].mean(1, keepdims=True)
    settings = {"model": "linear", "validation_fraction": 0.55, "known": True}
    two_stage, trained = (
        -DecisionRegressor(TopK(2, 1), method=method, **settings)
        .fit(x[:600], values[:600])
        .score(x[600:], values[600:])
        for method in ("squared_error", "spo+")
    )
    assert trained < two_stage / 10


@pytest.mark.slow
def test_boosting_on_the_gradient_of_a_method_learns_from_nothing():
    problem, rng = TopK(3, 1), np.random.default_rng(0)
    x = rng.uniform(-1, 1, (600, 3))
    rows = rows_of(problem, x, abs(x))
    start, method = next(_regression.blank(rows[:400])), ag.losses.SPOPlus(problem)
    models = _trees.boosted(lambda _: method, 0.5, rows[:400], start, rng)
    before, after = (
        rows[400:].losses_of(model).mean()
        for model in (start, [next(models) for _ in range(4)][-1])
    )
    assert after < before / 10


@pytest.mark.slow
@pytest.mark.parametrize("generator", [ag.data.knapsack, ag.data.shortest_path])
def test_observed_decisions_teach_nearly_as_much_as_costs(generator):
    problem, x, costs = generator(2000, seed=21)
    fitted = DecisionRegressor(problem, model="linear", validation_fraction=0.4)
    fitted.fit(x[:1000], solutions=problem.solve(costs[:1000]))
    pred = least_squares(x[:1000], costs[:1000], x[1000:])
    with_costs = ag.metrics.normalized_regret(problem, pred, costs[1000:])
    assert -fitted.score(x[1000:], costs[1000:]) < 1.15 * with_costs


@pytest.mark.slow
@pytest.mark.parametrize("method", [*_candidates._METHODS, ag.layers.AIMLE, ag.losses.SPOPlus])
def test_each_method_is_reproducible_and_is_the_one_used(method):
    problem, (x, costs) = TopK(6, 2), linear_data(40, noise=1)
    method = method if isinstance(method, str) else method(problem)
    estimator = DecisionRegressor(problem, model="linear", method=method, **QUICK)
    first, again = (estimator.fit(x, costs).predict(x) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert " at step " in estimator.summary_
    assert (estimator.set_params(random_state=1).fit(x, costs).predict(x) != first).any()


@pytest.mark.parametrize("scale", [2.0**-34, 2.0**34])
def test_the_units_of_costs_and_features_change_nothing(scale):
    problem, x, costs = ag.data.knapsack(120)
    estimator = DecisionRegressor(problem, model="network", method="spo+", **QUICK)
    plain = estimator.fit(x, costs).predict(x)
    scaled = estimator.fit(x * scale, costs * scale).predict(x * scale)
    np.testing.assert_allclose(scaled / scale, plain, rtol=1e-3)


def test_score_is_minus_the_weighted_regret_by_brute_force():
    problem, x, values = ag.data.knapsack(60)
    fitted, weights = DecisionRegressor(problem, **TWO_STAGE).fit(x, values), np.arange(60)
    every = cases.packings(problem.weights, problem.capacity)
    decisions = cases.best(every, fitted.predict(x), "max")
    np.testing.assert_array_equal(fitted.decide(x), decisions)
    share = weights @ (decisions * values).sum(1) / (weights @ (values @ every.T).max(1))
    assert fitted.score(x, values, weights) == pytest.approx(share - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method"), [("auto", "auto"), ("network", "spo+"), ("trees", "pg")]
)
def test_sample_weights_say_which_rows_to_believe(model, method):
    x, costs = linear_data(300)
    weights = np.where(np.arange(300) % 3, 1e-4, 1)
    told = np.where(weights[:, None] == 1, costs, costs[:, ::-1])
    estimator = DecisionRegressor(TopK(6, 2), model=model, method=method, **QUICK)
    assert estimator.fit(x, told, weights).score(x, costs) > -0.01
    assert estimator.fit(x, told).score(x, costs) < -0.03


def test_a_row_of_no_weight_is_no_row():
    (x, costs), estimator = linear_data(40, noise=1), DecisionRegressor(TopK(6, 2), **QUICK)
    weighted = estimator.fit(x, costs, np.arange(40) < 30).predict(x)
    np.testing.assert_array_equal(weighted, estimator.fit(x[:30], costs[:30]).predict(x))


def test_it_clones_pickles_and_works_in_a_pipeline_and_a_grid_search():
    x, costs = linear_data(60)
    estimator = DecisionRegressor(TopK(6, 2), **TWO_STAGE)
    pipeline = make_pipeline(StandardScaler(), estimator)
    grid = {"decisionregressor__method": ["squared_error", "dbb"]}
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(x, costs).best_estimator_
    np.testing.assert_allclose(pickle.loads(pickle.dumps(best)).predict(x), costs, atol=1e-3)
    with pytest.raises(NotFittedError):
        clone(best[-1]).predict(x)


def test_data_of_each_instance_reaches_every_solve_and_cannot_be_forgotten():
    x, values = linear_data(60, noise=1)
    k = np.arange(60) % 5 + 1
    estimator = DecisionRegressor(TopK(6, 0), model="linear", **QUICK)
    assert all(trial.regret > 0 for trial in estimator.fit(x, values, k=k).trials_)
    np.testing.assert_array_equal(estimator.decide(x, k=k).sum(1), k)
    with pytest.raises(ag.InputError, match="fit was given k="):
        estimator.decide(x)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(estimator, x, values, cv=2, params={"k": k}, error_score="raise")
    assert scores[1] == estimator.fit(x[:30], values[:30], k=k[:30]).score(
        x[30:], values[30:], k=k[30:]
    )


def test_the_columns_of_a_data_frame_go_by_name():
    x, costs = linear_data()
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(d=True)
    fitted = DecisionRegressor(TopK(6, 2), **TWO_STAGE).fit(frame, pd.DataFrame(costs))
    assert list(fitted.feature_names_in_) == ["a", "b", "c", "d"]
    np.testing.assert_allclose(fitted.predict(frame), costs, atol=1e-4)
    np.testing.assert_array_equal(
        fitted.predict(frame.assign(e="x").iloc[:, ::-1]), fitted.predict(frame)
    )
    with pytest.raises(ag.InputError, match="needs one column 'b', but has none"):
        fitted.predict(frame.drop(columns="b"))
    assert not hasattr(fitted.fit(x, costs), "feature_names_in_")


@pytest.mark.parametrize("problem", [Assignment((2, 3)), TerrainPath((2, 3))])
@pytest.mark.parametrize("observed", [False, True])
def test_problems_with_two_axes_or_a_cost_floor(problem, observed):
    x = np.random.default_rng(0).uniform(size=(80, 2, 3, 2))
    costs = x[..., 0] ** 2
    labels = {"solutions": problem.solve(costs)} if observed else {"y": costs}
    fitted = DecisionRegressor(problem, **QUICK).fit(x, **labels)
    assert (fitted.decide(x) == problem.solve(costs)).mean() > 0.9
    assert fitted.predict(x[:0]).shape == fitted.decide(x[:0]).shape == (0, 2, 3)


@pytest.mark.slow
def test_predictions_that_leave_the_problem_unbounded_lose():
    """Any price below 0 buys without end, and a line through these prices has some."""
    problem, x = MILP(([1, 1], 1, np.inf)), np.random.default_rng(0).standard_normal((200, 2))
    fitted = DecisionRegressor(problem, **QUICK).fit(x[:150], np.exp(x[:150]))
    assert fitted.trials_[0].regret == np.inf
    regrets = fitted.report(x[150:], np.exp(x[150:])).regrets
    assert regrets["this model"] < 0.05 < regrets["least squares"] < np.inf
    with pytest.raises(ag.SolverError, match="unbounded"):
        DecisionRegressor(problem, model="linear", method="nid", **QUICK).fit(x, np.exp(x))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "trees"])
@pytest.mark.parametrize("shape", [(2, 1), (3, 50), (7, 4, 1)])
def test_tiny_and_constant_data_give_the_mean(model, shape):
    costs = np.tile([0.0, 3, -1, 2], (shape[0], 1))
    x = np.ones(shape) if len(shape) == 2 else costs[..., None]
    fitted = DecisionRegressor(TopK(4, 2), model=model, **QUICK).fit(x, costs)
    np.testing.assert_allclose(fitted.predict(x), costs, atol=0.05)


def test_validation_knows_nothing_of_the_rows_it_is_judged_on():
    """The last rows reverse the rule, so any model that had seen them would do better there."""
    x = np.r_[np.linspace(0, 1, 50) * np.tile([-1, 1], 25), np.linspace(2, 3, 50)][:, None]
    first = 3 + np.where(x > 1, -1, x)
    values = np.hstack([first, 6 - first])
    settings = {"split": "time", "validation_fraction": 0.5, "epochs": 3, "known": True}
    trials = DecisionRegressor(TopK(2, 1), **settings).fit(x, values).trials_
    assert [own.regret for own in trials if own.name != "mean costs"] == [0.5] * (len(trials) - 1)


@pytest.mark.slow
def test_no_framework_and_no_lightgbm_is_imported():
    code = (
        "import sys, argrad as ag; from argrad.studies import demo;"
        "assert 'sklearn' not in sys.modules; problem, x, c = ag.data.knapsack(20);"
        "ag.fit.DecisionRegressor(problem, epochs=1).fit(x, c).decide(x);"
        "assert not {'torch', 'jax', 'lightgbm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_trees_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ag.ArgradError, match=r"argrad\[trees\]"):
        DecisionRegressor(TopK(6, 2), model="trees").fit(*linear_data())


X, COSTS = linear_data(10, noise=1)
CHOSEN = TopK(6, 2).solve(COSTS)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"problem": np.sign}, {}, "Expected a problem"),
        ({"model": "forest"}, {}, "model must be one of"),
        ({"method": "SPO"}, {}, "method, unless"),
        ({"method": ag.layers.DBB(Knapsack([1, 2], 2))}, {}, "method is for <Knapsack"),
        ({"split": "date"}, {}, "split must be"),
        ({"validation_fraction": 1}, {}, "between 0 and 1"),
        ({"known": [3]}, {}, "known must be"),
        ({"known": "a"}, {}, "known must be"),
        ({"epochs": 0}, {}, "epochs must be"),
        ({"random_state": -1}, {}, "random_state must be"),
        ({}, {"X": X[:, 0]}, r"X has shape \(10,\)"),
        ({}, {"X": np.ones((10, 5, 2))}, r"\(instances, 6, features\)"),
        ({}, {"X": X.astype(str)}, "pass a DataFrame"),
        ({}, {"X": np.where(X[4, 1] == X, np.inf, X)}, r"X has inf at \[4, 1\]"),
        ({}, {"X": X[:1], "y": COSTS[:1]}, "at least 2 instances"),
        ({}, {"X": X[:0], "y": COSTS[:0]}, "no rows"),
        ({}, {"y": COSTS[:9]}, r"Pass shape \(10, 6\)"),
        ({}, {"y": COSTS * np.inf}, "y has inf"),
        ({}, {"y": None}, "either the costs"),
        ({}, {"solutions": CHOSEN}, "not both"),
        ({}, {"y": None, "solutions": COSTS}, "row 0 is not a solution"),
        ({"method": "spo+"}, {"y": None, "solutions": CHOSEN}, r"SPO\+ needs the costs"),
        ({}, {"sample_weight": -np.ones(10)}, "sample_weight needs"),
        ({}, {"sample_weight": np.ones(9)}, "sample_weight needs"),
        ({}, {"capacity": 3}, "no data 'capacity'"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    estimator = DecisionRegressor(**{"problem": TopK(6, 2)} | settings)
    with pytest.raises(ag.InputError, match=message):
        estimator.fit(**{"X": X, "y": COSTS} | arguments)


def test_an_oracle_with_data_can_be_fitted_and_cloned():
    problem = Oracle(lambda c, limit: 1.0 * (c < limit), 6, fixed=lambda w, limit: -limit * w.sum())
    estimator = clone(DecisionRegressor(problem, **TWO_STAGE)).fit(X, COSTS, limit=np.arange(10))
    np.testing.assert_array_equal(estimator.decide(X, limit=5), estimator.predict(X) < 5)

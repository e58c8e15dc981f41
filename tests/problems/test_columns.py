"""Tables as arguments: names go before positions, on the way in and on the way back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import argrad as ag
from argrad.errors import InputError
from argrad.fit import DecisionRegressor, load
from argrad.problems import MILP, Knapsack, Parallel, SolutionPool, TopK
from argrad.problems.partial import Partial

COLUMNS = [f"x{i}" for i in range(1, 13)]
NAMES = sorted(COLUMNS)  # x1, x10, x11, x12, x2, ..., as PuLP 3 has them
WEIGHTS = np.arange(1.0, 13)
BAG = MILP((WEIGHTS, -np.inf, 20), (0, 1), 1, "max", costs=WEIGHTS, names=NAMES)
QUICK = {"model": "linear", "method": "squared_error", "verbose": False}


def table(seed, rows=6):
    values = np.random.default_rng(seed).uniform(1, 9, (rows, 12))
    return pd.DataFrame(values, [f"day {i}" for i in range(rows)], COLUMNS)


def plain(frame):
    return frame[NAMES].to_numpy()


def chosen(row):
    return list(row.index[row == 1])


def test_a_pulp_model_picks_the_three_columns_that_are_worth_most(tmp_path):
    pulp = pytest.importorskip("pulp")
    model = pulp.LpProblem("pick", pulp.LpMaximize)
    make = getattr(model, "add_variable", pulp.LpVariable)
    model += pulp.lpSum([make(name, 0, 1, "Integer") for name in COLUMNS]) == 3
    problem, rng = ag.problems.from_model(model), np.random.default_rng(0)
    x = pd.DataFrame({"u": rng.random(40)}, range(100, 140))
    y = pd.DataFrame(np.arange(1, 13) + rng.normal(0, 0.01, (40, 12)), x.index, COLUMNS)
    fitted = DecisionRegressor(problem, **QUICK).fit(x[:30], y[:30])
    fitted.save(tmp_path / "m")
    for own in (fitted, load(tmp_path / "m")):
        plan = own.decide(x[30:])
        assert chosen(plan.loc[135]) == ["x10", "x11", "x12"]
        assert list(plan) == COLUMNS
        np.testing.assert_allclose(own.predict(x), y, atol=0.1)
        assert own.score(x, y[COLUMNS[::-1]]) == 0
        assert own.report(x[30:], y[30:]).regrets["this model"] == 0
        assert own.score(x, solutions=problem.solve(y)) == 0
    assert chosen(problem.solve(y.iloc[0])) == ["x10", "x11", "x12"]
    assert not ag.metrics.regret(problem, fitted.predict(x), y).any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "problem", [BAG, SolutionPool(BAG, 0.5), Parallel(BAG, ThreadPoolExecutor(1))]
)
def test_decisions_do_not_depend_on_the_order_of_the_columns(seed, problem):
    costs = table(seed).sample(frac=1, axis=1, random_state=seed)
    expected = pd.DataFrame(BAG.solve(plain(costs)), costs.index, NAMES)[costs.columns]
    for w in (problem.solve(costs), problem.decide(costs), problem.solve_info(costs).solutions):
        pd.testing.assert_frame_equal(w, expected)
    np.testing.assert_allclose(problem.solve_info(costs).objectives, (costs * expected).sum(axis=1))


def test_layers_losses_metrics_and_datasets_match_names():
    pred, costs = table(0), table(1)[COLUMNS[::-1]]
    p, c, w = plain(pred), plain(costs), BAG.solve(costs)
    regrets = ag.metrics.regret(BAG, pred, costs, w)
    np.testing.assert_array_equal(regrets, ag.metrics.regret(BAG, p, c))
    loss, layer = ag.losses.SPOPlus(BAG), ag.layers.DBB(BAG, lambd=3.0)
    (value, gradient), expected = loss.value_and_grad(pred, costs, w), loss.value_and_grad(p, c)
    assert value == expected[0]
    assert (plain(gradient) == expected[1]).all()
    assert (plain(layer(pred)) == layer(p)).all()
    assert (plain(layer.vjp(pred)[1](-costs)) == layer.vjp(p)[1](-c)).all()
    dataset = ag.data.DecisionDataset(BAG, p, costs, dtype="float64")
    assert (dataset.costs == c).all()
    assert (dataset.solutions == plain(w)).all()
    assert (SolutionPool(BAG, 0.5, w[:1]).solutions == plain(w[:1])).all()


def test_a_tensor_beside_a_table_is_in_the_order_of_the_problem():
    torch = pytest.importorskip("torch")
    pred, costs, loss = torch.tensor(plain(table(0))), table(1), ag.losses.SPOPlus(BAG)
    assert loss(pred, costs) == loss(pred, plain(costs))


def test_bounds_go_by_name_and_one_series_serves_a_batch_of_data():
    costs, upper = table(0).iloc[0], pd.Series(0.0, COLUMNS)
    upper["x2"] = 1
    assert chosen(BAG.solve(costs, upper=upper)) == ["x2"]
    plans = BAG.solve(costs, rhs=np.array([[1.0], [78.0]]))
    assert [chosen(row) for _, row in plans.iterrows()] == [["x1"], COLUMNS]


def test_some_variables_of_a_model_keep_their_names():
    part = Partial(BAG, [4, 1], 1.0)
    w = part.solve(pd.Series({"other costs": 1.0, "x10": -1.0, "x2": 99.0}))
    assert (w["x2"], w["x10"]) == (1, 0)


def test_an_arrow_table_comes_back_as_one():
    pa, costs = pytest.importorskip("pyarrow"), table(0).reset_index(drop=True)
    pd.testing.assert_frame_equal(BAG.solve(pa.table(costs)).to_pandas(), BAG.solve(costs))


def test_default_labels_are_positions():
    c = plain(table(0))
    np.testing.assert_array_equal(BAG.solve(pd.DataFrame(c)), BAG.solve(c))
    np.testing.assert_array_equal(BAG.solve(pd.Series(c[0])), BAG.solve(c[0]))


@pytest.mark.parametrize(
    ("rename", "words"),
    [({"x3": "y"}, "Missing: x3. Unknown: y. "), ({"x3": "x4"}, "Missing: x3. Repeated: x4. ")],
)
def test_a_mismatch_lists_the_names(rename, words):
    costs = table(0).rename(columns=rename)
    fit = DecisionRegressor(BAG, **QUICK).fit
    for call in (BAG.solve, ag.layers.NID(BAG), lambda y: fit(np.eye(6), y)):
        with pytest.raises(InputError, match=words + r".*\.to_numpy\(\)"):
            call(costs)


def test_an_order_that_could_be_either_is_refused():
    costs = table(0)
    with pytest.raises(InputError, match="pred has no column names"):
        ag.metrics.regret(BAG, costs.to_numpy(), costs)
    assert not ag.metrics.regret(BAG, plain(costs), costs[NAMES]).any()
    with pytest.raises(InputError, match="y has no column names"):
        DecisionRegressor(BAG, **QUICK).fit(np.eye(6), costs).score(np.eye(6), costs.to_numpy())
    with pytest.raises(InputError, match="rows in different orders: at position 0, day 5 and"):
        ag.metrics.regret(BAG, costs[::-1], costs)
    with pytest.raises(InputError, match="costs and capacity have their rows in different orders"):
        Knapsack(WEIGHTS, 20).solve(costs, capacity=costs.x1[::-1])


def test_without_names_two_tables_must_agree():
    problem, costs = TopK(12, 3), table(0)
    with pytest.raises(InputError, match="columns in different orders: at position 1, x10 and x2"):
        ag.metrics.regret(problem, costs[NAMES], costs)
    with pytest.raises(InputError, match="costs and weights have their columns in different"):
        Knapsack(WEIGHTS, 20).solve(costs, weights=costs[NAMES])
    assert not ag.metrics.regret(problem, costs.add_prefix("predicted "), costs).any()
    assert type(problem.solve(costs)) is np.ndarray


def test_without_names_the_columns_in_fit_set_the_order():
    x, costs = np.random.default_rng(0).random((20, 2)), table(0, 20)
    fitted = DecisionRegressor(Knapsack(WEIGHTS, 20), **QUICK).fit(x, costs)
    assert fitted.score(x, costs[NAMES]) == fitted.score(x, costs.to_numpy())
    with pytest.raises(InputError, match=r"names of fit\. Missing: x1"):
        fitted.score(x, costs.rename(columns={"x1": "y"}))


@pytest.mark.parametrize("part", ["A", "lower", "upper", "integrality", "costs"])
def test_a_milp_matches_its_own_tables_to_its_names(part):
    def build(A, lower, upper, integrality, costs, names=NAMES):
        return MILP((A, -np.inf, 20), (lower, upper), integrality, costs=costs, names=names)

    rows = table(0)
    tables = {"A": rows, "lower": -rows.iloc[0], "upper": rows.iloc[1], "costs": rows.iloc[2]}
    tables["integrality"] = rows.iloc[3] > 5
    arrays = {name: plain(x) for name, x in tables.items()}
    expected, problem = build(**arrays), build(**arrays | {part: tables[part]})
    assert not (problem.matrix != expected.matrix).nnz
    for name in ("lower", "upper", "integrality", "costs"):
        np.testing.assert_array_equal(getattr(problem, name), getattr(expected, name))
    with pytest.raises(InputError, match="Missing: x1"):
        build(**arrays | {part: tables[part][COLUMNS[1:]]})
    with pytest.raises(InputError, match="columns in different orders"):
        build(**tables | {part: tables[part][NAMES]}, names=None)


def test_costs_must_be_in_the_order_of_a_table_that_built_the_problem():
    costs = table(0)
    portfolio = ag.problems.Portfolio(table(1, 50).cov(), 2)
    for problem in (Knapsack(table(1).iloc[0], 20), SolutionPool(portfolio, 0)):
        np.testing.assert_array_equal(problem.solve(costs), problem.solve(costs.to_numpy()))
        with pytest.raises(InputError, match="columns in different orders"):
            problem.solve(costs[NAMES])
        with pytest.raises(InputError, match="columns in different orders"):
            DecisionRegressor(problem).fit(table(2), costs[NAMES])


def test_embed_refuses_names_that_it_cannot_match():
    with pytest.raises(InputError, match="fixed has names"):
        ag.problems.embed([1.0], table(0).iloc[0], [3])
    with pytest.raises(InputError, match="pred has names"):
        ag.problems.embed(table(0)[["x2", "x1"]], WEIGHTS, WEIGHTS < 3)

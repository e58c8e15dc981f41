"""Values against closed forms, brute force and HiGHS; names, tables, errors and copies."""

import itertools
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from differential import two_stage

import argrad as ag
from argrad.errors import InfeasibleError, InputError, UnboundedError
from argrad.problems import MILP, TwoStage
from argrad.problems.two_stage import linear

INF = np.inf
SHOPS = """Minimize
 cost: order_north + 1.3 order_south + 0.7 move + 2
Subject To
 demand_north: order_north - move >= 0
 demand_south: order_south + move >= 0
 van: order_north + order_south <= 30
End
"""
MODEL = MILP(
    ([[1, 0, -1], [0, 1, 1], [1, 1, 0]], [0, 0, -INF], [INF, INF, 30]),
    costs=[1, 1.3, 0.7],
    offset=2,
    names=["order_north", "order_south", "move"],
    row_names=["demand_north", "demand_south", "van"],
)
PLAN = TwoStage(MODEL, "order_*", "demand_*", shortage=4)
STRICT = TwoStage(MODEL, "order_*", "demand_*")
DEMAND = np.array([[10.0, 4], [12, 9], [5, 14], [16, 7]])
LEVELS = np.arange(1.0, 11)[:, None]


def one_row(lower, upper, cost=0.0, sense="min", **options):
    return TwoStage(MILP(([[1]], lower, upper), (0, 99), 0, sense, costs=[cost]), 0, 0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(18), 985, 1083])  # these two tie
def test_answers_equal_an_extensive_form_in_highs(seed):
    assert not two_stage.faults(seed)


@pytest.mark.parametrize(("sense", "sign"), [("min", 1), ("max", -1)])
@pytest.mark.parametrize("sides", [(0, INF), (-INF, 0), (0, 0)], ids=[">=", "<=", "="])
def test_two_prices_give_the_critical_quantile(sides, sense, sign):
    plan = one_row(*sides, sense=sense, shortage=3, surplus=1)
    assert plan.solve(LEVELS) == pytest.approx([8])
    assert plan.objective([8], [[10], [5]]) == pytest.approx(sign * np.array([6, 3]))
    assert plan.recourse([8], [[10], [5]]).tolist() == [[2, 0], [0, 3]]


def test_a_side_with_no_price_must_hold_in_every_scenario():
    assert one_row(0, INF, 1).solve(LEVELS) == pytest.approx([10])
    assert one_row(-INF, 0, 1, "max").solve(LEVELS) == pytest.approx([1])
    assert one_row(0, 0, shortage=1).solve(LEVELS) == pytest.approx([1])


@pytest.mark.parametrize("cvar", [0, 0.5, 0.8])
def test_cvar_is_the_mean_of_the_worst_share(cvar):
    def risk(x):
        losses = np.sort(3 * np.maximum(LEVELS - x, 0) + np.maximum(x - LEVELS, 0), axis=0)
        return losses[round(10 * cvar) :].mean(0)

    found = one_row(0, 0, shortage=3, surplus=1, cvar=cvar).solve(LEVELS)
    assert risk(found) == pytest.approx(risk(np.arange(0, 11, 0.25)).min())


def test_a_knapsack_with_uncertain_weights_and_a_repair_equals_brute_force():
    rng, eye = np.random.default_rng(0), np.eye(5)
    values, weights = rng.uniform(2, 9, 5), rng.uniform(1, 6, (6, 5))
    rows = [([[0] * 5 + [1] * 5], -INF, 9), (np.hstack([-eye, eye]), -INF, 0)]
    model = MILP(rows, (0, 1), 1, "max", costs=np.append(-0.3 * values, 1.3 * values))
    plan = TwoStage(model, range(5), [(0, range(5, 10))])
    every = np.array(list(itertools.product([0.0, 1], repeat=5)))
    is_possible = (every[:, None] >= every).all(2)[:, None] & (weights @ every.T <= 9)
    each = (is_possible * (every @ values)).max(2) * 1.3 - 0.3 * (every @ values)[:, None]
    assert plan.objective(every[:, None], weights[None]) == pytest.approx(each)
    assert plan.solve(weights).tolist() == every[each.mean(1).argmax()].tolist()


def test_a_scenario_with_no_probability_is_left_out_even_if_it_is_impossible_or_blank():
    scenarios = np.vstack([DEMAND, [[99, 99], [np.nan, INF]]])
    assert STRICT.solve(scenarios, [1, 1, 1, 1, 0, 0]).tolist() == STRICT.solve(DEMAND).tolist()


def test_only_scenarios_with_a_probability_count_towards_the_size_limit(monkeypatch):
    monkeypatch.setattr(linear, "MAX_SIZE", 100)
    many = np.tile(DEMAND, (25, 1))
    with pytest.raises(InputError, match="100 scenarios, but this model can take"):
        PLAN.solve(many)
    assert PLAN.solve(many, np.arange(100) < 4) == pytest.approx(PLAN.solve(DEMAND))


def test_a_file_and_another_library_give_the_same_plan(tmp_path):
    import highspy

    (tmp_path / "shops.lp").write_text(SHOPS)
    other = highspy.Highs()
    other.setOptionValue("output_flag", False)
    other.readModel(str(tmp_path / "shops.lp"))
    for model in (tmp_path / "shops.lp", str(tmp_path / "shops.lp"), other):
        plan = TwoStage(model, ["order_*"], ["demand_*"], shortage=4)
        assert (plan.now, plan.later, plan.uncertain) == (PLAN.now, PLAN.later, PLAN.uncertain)
        assert plan.objective([10, 5], [9, 8]) == pytest.approx(2 + 10 + 6.5 + 0.7 + 2 * 4)


def test_the_names_of_an_outcome_pick_the_same_numbers_again():
    keys = ["van", "move", ("lower", "order_*"), ("upper", 2), ("van", "*"), ("van", "move")]
    plan = TwoStage(MODEL, [True, True, False], keys)
    assert plan.uncertain == (
        *("van", "move", "lower[order_north]", "lower[order_south]", "upper[move]"),
        *("matrix[van,order_north]", "matrix[van,order_south]", "matrix[van,move]"),
    )
    assert TwoStage(MODEL, plan.now, plan.uncertain).host_key == plan.host_key


def test_known_data_equals_a_model_that_has_those_numbers():
    rows = [[1, 0, -1], [0, 1, 1], [2, 1, 0]], [0, 0, -INF], [INF, INF, 25]
    other = TwoStage(MILP(rows, (0, [99, 99, 1]), costs=[1, 2, 0.7]), [0, 1], [0, 1], shortage=4)
    data = {"rhs": {"van": [25, 30]}, "matrix": {("van", "order_north"): [2, 1]}}
    data |= {"upper": {"move": [1, INF]}}
    costs = [[1, 2, 0.7], MODEL.costs]
    expected = [other.solve(DEMAND), PLAN.solve(DEMAND)]
    assert PLAN.solve(DEMAND, costs=costs, **data) == pytest.approx(np.array(expected))
    regrets = ag.metrics.regret(PLAN, DEMAND, [9, 8], known_costs=costs, **data)
    each = [float(ag.metrics.regret(x, DEMAND, [9, 8])) for x in (other, PLAN)]
    assert regrets == pytest.approx(each)


def test_float32_data_does_not_round_the_numbers_that_it_repeats():
    model = MILP(([[0.1, 0], [0, 1]], -INF, [0.7, 1]), (0, 9), 1, "max", costs=[1, 1])
    assert TwoStage(model, 0, 1).solve([[1]], rhs=np.float32([0.7, 1])).tolist() == [7]


def test_regret_is_the_objective_less_that_with_the_outcome_known():
    got = PLAN.objective(PLAN.solve(DEMAND, [1, 2, 3, 4]), DEMAND[:3])
    best = 2 + DEMAND[:3] @ [1, 1.3]
    given = (PLAN, DEMAND[None], DEMAND[:3])
    assert ag.metrics.regret(*given, probabilities=[1, 2, 3, 4]) == pytest.approx(got - best)
    ratio = ag.metrics.normalized_regret(*given, probabilities=[1, 2, 3, 4])
    assert ratio == pytest.approx(got.sum() / best.sum() - 1)
    assert not ag.metrics.regret(PLAN, DEMAND[:, None], DEMAND).any()
    found = ag.metrics.regret(STRICT, DEMAND[None], [[1, 1], [20, 9]], on_failure="nan")
    assert np.isnan(found).tolist() == [False, True]


def test_tables_go_by_name_and_come_back_with_names():
    table = pd.DataFrame(DEMAND, list("abcd"), PLAN.uncertain).iloc[:, ::-1]
    decision = PLAN.solve(table)
    assert decision.to_dict() == dict(zip(PLAN.now, PLAN.solve(DEMAND), strict=True))
    assert PLAN.objective(decision[::-1], table) == pytest.approx(
        PLAN.objective(decision.to_numpy(), DEMAND)
    )
    repair = PLAN.recourse(decision, table)
    assert (list(repair.index), tuple(repair.columns)) == (list("abcd"), PLAN.later)
    vans = PLAN.solve(table, rhs=pd.DataFrame({"van": [5, 12]}, ["x", "y"]))
    assert vans.sum(axis=1).to_dict() == pytest.approx({"x": 5, "y": 12})
    with pytest.raises(InputError, match="Missing: demand_north"):
        PLAN.solve(table.rename(columns={"demand_north": "north"}))


def test_any_batch_shape_gives_each_instance_its_own_answer():
    scenarios = np.random.default_rng(0).uniform(0, 20, (2, 3, 4, 2))
    each = [[PLAN.solve(x) for x in row] for row in scenarios]
    assert PLAN.solve(scenarios).tolist() == np.array(each).tolist()
    assert PLAN.solve(scenarios[:0]).shape == (0, 3, 2)
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(PLAN.solve, scenarios)), each)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("cvar", [None, 0.75])
def test_the_decision_does_not_depend_on_the_unit_of_cost(cvar, unit):
    def decision(unit):
        model = MILP((MODEL.matrix, MODEL.row_lower, MODEL.row_upper), costs=unit * MODEL.costs)
        return TwoStage(model, [0, 1], [0, 1], shortage=4 * unit, cvar=cvar).solve(DEMAND)

    assert decision(unit) == pytest.approx(decision(1))


def test_a_plan_is_immutable_and_picklable():
    plan = TwoStage(MODEL, [1, 0], ["demand_*", ("upper", 0)], shortage={"d*": 4}, cvar=0.5)
    copy, scenarios = pickle.loads(pickle.dumps(plan)), np.column_stack([DEMAND, [9, 8, 9, 9]])
    assert (copy.now, copy.uncertain, copy.cvar) == (plan.now, plan.uncertain, 0.5)
    assert copy.solve(scenarios).tolist() == plan.solve(scenarios).tolist()
    with pytest.raises(AttributeError, match="immutable"):
        plan.cvar = 0.9


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: STRICT.solve([[[1, 1], [2, 2]], [[1, 1], [40, 0]]]),
            InfeasibleError,
            r"row 1 .* in scenario 1: .* demand_north falls 10 short.* shortage=\{'demand_north'",
        ),
        (lambda: STRICT.objective([1, 1], [3, 0]), InfeasibleError, "demand_north falls 2 short"),
        (lambda: PLAN.solve(DEMAND, rhs={"van": -1}), InfeasibleError, "first stage: .* van"),
        (lambda: PLAN.solve(DEMAND, upper={"move": -1}), InfeasibleError, "no value of move"),
        (lambda: PLAN.solve(DEMAND, costs={"move": -9}), UnboundedError, "as move grows"),
        (lambda: PLAN.objective([20, 20], [1, 1]), InputError, "breaks the constraint van"),
        (lambda: PLAN.objective([-1, 2], [1, 1]), InputError, "order_north = -1"),
        (lambda: PLAN.solve([[1, 1], [1, np.nan]]), InputError, "demand_south in scenario 1"),
        (lambda: PLAN.solve(DEMAND, [1, -1, 1, 1]), InputError, "probabilities that are negative"),
        (lambda: PLAN.solve(DEMAND, costs={"move": np.nan}), InputError, r"nan at costs\[2\]"),
        (lambda: PLAN.solve([[1e25, 1]]), InputError, "1e.25 for demand_north"),
        (lambda: PLAN.solve(DEMAND, rhs={0: 5}), InputError, "0, which is uncertain"),
        (lambda: PLAN.solve([1, 2]), InputError, r"forecast\[..., None, :\]"),
        (lambda: PLAN.solve(DEMAND, [1, 1]), InputError, r"probabilities has shape \(2,\)"),
        (lambda: PLAN.solve(DEMAND, capacity=3), InputError, "no data 'capacity'"),
        (lambda: ag.metrics.regret(PLAN, DEMAND, DEMAND), InputError, "both have shape"),
        (lambda: ag.metrics.regret(PLAN, DEMAND, [1, 1], [1, 1]), InputError, "no solutions"),
        (lambda: TwoStage(MODEL, "ordr_north", 0), InputError, "Did you mean order_north"),
        (lambda: TwoStage(MODEL, [], 0), InputError, "now is empty"),
        (lambda: TwoStage(MODEL, 0, [0, "demand_*"]), InputError, "demand_north twice"),
        (lambda: TwoStage(MODEL, 0, "*north"), InputError, "Say which"),
        (lambda: TwoStage(MODEL, 0, 7), InputError, "has 3 constraints"),
        (lambda: TwoStage(MODEL, 0, "van", shortage=1), InputError, "not clear what shortage"),
        (lambda: TwoStage(MODEL, 0, 0, shortage=1, surplus=-2), InputError, "pay for having both"),
        (lambda: TwoStage(MODEL, 0, 0, cvar=1), InputError, "from 0 to below 1"),
        (lambda: TwoStage(MILP(([[1]], 0, 1)), 0, 0), InputError, "no objective"),
        (lambda: TwoStage(ag.problems.TopK(3, 1), 0, 0), InputError, "State it as a MILP"),
    ],
)
def test_an_error_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "make", [ag.layers.DBB, ag.losses.SPOPlus, lambda x: ag.problems.SolutionPool(x, 0.5)]
)
def test_what_takes_costs_says_what_to_use_instead(make):
    with pytest.raises(InputError, match=r"metrics.regret.*ScoreFunction"):
        make(PLAN)


@pytest.mark.slow
def test_in_the_example_scenarios_earn_more_than_a_point_forecast():
    profits = runpy.run_path(str(Path(__file__).parents[3] / "examples/knapsack_repair.py"))
    point, scenarios, hindsight = profits["profits"].values()
    assert point < scenarios < hindsight

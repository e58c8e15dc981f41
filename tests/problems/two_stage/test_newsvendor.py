import itertools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from differential import newsvendors
from interfaces import COMPILED, USUAL, on

import argrad as ag
from argrad.errors import DerivativeError, InputError
from argrad.problems import Newsvendor

WEIGHTS = np.array([[1.0, 2.3, 0.7], [1.9, 0.2, 1.1]])


def demand(*shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 20, shape)


def shop(**options):
    return Newsvendor([9, 4, 6.5], [1, 2, 0.5], WEIGHTS, [41, 35], **options)


def as_milp(plan):
    """The same problem, for the general solver."""
    n = plan.shape[0]
    rows = [(np.eye(n), 0, 0), (plan.weights, -np.inf, plan.capacity)]
    model = ag.problems.MILP(rows, (0, np.inf), costs=np.zeros(n))
    shortage, surplus = (dict(enumerate(x)) for x in (plan.underage, plan.overage))
    return ag.problems.TwoStage(model, range(n), range(n), shortage=shortage, surplus=surplus)


@pytest.mark.slow
def test_orders_cost_as_much_as_those_of_the_extensive_form():
    assert not [(seed, fault) for seed in range(90) for fault in newsvendors.faults(seed)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_with_no_capacity_each_order_is_the_critical_quantile(dtype):
    scenarios = demand(2, 900, 105).astype(dtype)
    odds = np.random.default_rng(1).random(900) * (np.arange(900) % 3 > 0)
    for weights in None, odds:
        orders = Newsvendor(6, 1).solve(scenarios, weights)
        best = np.quantile(scenarios, 6 / 7, 1, method="inverted_cdf", weights=weights)
        assert orders.dtype == dtype
        np.testing.assert_array_equal(orders, best)


def test_whole_units_are_the_best_of_all_that_fit():
    plan, scenarios = shop(integer=True), demand(20, 5, 3)
    every = np.array(list(itertools.product(range(21), repeat=3)))
    every = every[(every @ WEIGHTS.T <= plan.capacity * (1 + 1e-12)).all(1)]
    for own, orders in zip(scenarios, plan.solve(scenarios), strict=True):
        excess = every[:, None] - own
        costs = (np.maximum(-excess, 0) @ plan.underage + excess.clip(0) @ plan.overage).mean(1)
        assert plan.objective(orders, own).mean() == pytest.approx(costs.min())


def test_a_capacity_in_decimals_holds_its_last_unit():
    assert Newsvendor(9, 1, 0.1, 0.3, integer=True).solve([[5]]).tolist() == [3]


def test_a_scenario_with_no_probability_may_be_blank():
    orders = Newsvendor(9, 1).solve([[np.nan, 3], [5, 7], [np.inf, 99]], [0, 2, 0])
    assert orders.tolist() == [5, 7]


@pytest.mark.parametrize("integer", [False, True])
def test_each_instance_may_have_its_own_data(integer):
    scenarios, odds = demand(6, 7, 3), demand(6, 7)
    data = {"underage": demand(6, 3), "overage": demand(3), "weights": demand(6, 2, 3) / 9}
    data["capacity"] = 2 * demand(6, 2)
    plan = shop(integer=integer)
    orders = plan.solve(scenarios, odds, **data)
    costs = plan.objective(orders, scenarios[:, 0], **data)
    for row in range(6):
        own = {name: x if name == "overage" else x[row] for name, x in data.items()}
        alone = Newsvendor(**own, integer=integer)
        assert orders[row] == pytest.approx(alone.solve(scenarios[row], odds[row]))
        assert costs[row] == pytest.approx(alone.objective(orders[row], scenarios[row, 0]))


def test_numbers_serve_any_count_of_products():
    plan = Newsvendor(9, 1, capacity=np.inf)
    assert plan.solve([[4]]).tolist() == [4]
    assert plan.solve(np.full((1, 5), 4), capacity=[7, 50]).sum(1).tolist() == [7, 20]
    assert plan.objective([1, 5], [2, 3], underage=[7, 0]) == 9
    assert plan.recourse([1, 5], [2, 3]).tolist() == [1, 0, 0, 2]
    assert plan.solve(np.ones((0, 3, 2))).shape == (0, 2)


@pytest.mark.slow
def test_a_plan_of_any_size_works_under_torch_compile():
    solve = torch.compile(Newsvendor(9, 1).solve, backend="eager")
    for products in 2, 3:
        scenarios = torch.tensor(demand(4, products))
        assert solve(scenarios).equal(scenarios.amax(0))


@on(USUAL)
def test_every_interface_agrees_with_the_general_solver(interface):
    plan, scenarios, outcome = shop(), demand(4, 6, 3), demand(4, 3, seed=1)
    general, orders = as_milp(plan), interface.call(plan.solve, scenarios)
    np.testing.assert_allclose(orders, general.solve(scenarios), 1e-5)
    costs = interface.call(plan.objective, orders, outcome)
    np.testing.assert_allclose(costs, general.objective(orders, outcome), 1e-5)


@pytest.mark.slow
@on([*USUAL[1:], COMPILED])
def test_the_gradient_of_the_realised_cost_equals_finite_differences(interface):
    plan, scenarios, outcome = shop(), demand(2, 4, 3), demand(2, 3, seed=1)

    def cost(scenarios, outcome):
        return plan.objective(plan.solve(scenarios), outcome)

    steps = 1e-6 * np.eye(scenarios.size).reshape(-1, *scenarios.shape)
    up, down = (cost(scenarios + d, outcome[None]).sum(1) for d in (steps, -steps))
    slopes = (up - down) / 2e-6
    assert slopes.any()
    found = interface.gradient(cost, scenarios, outcome)
    np.testing.assert_allclose(found.ravel(), slopes, 1e-4, 1e-5)


@pytest.mark.parametrize("resources", [(), (2,)])
def test_gradients_in_the_data_equal_finite_differences(resources):
    plan = shop() if resources else Newsvendor(9, 1, WEIGHTS[0], 41)
    arrays = {"scenarios": demand(3, 4, 3), "weights": demand(*resources, 3, seed=1) / 9}
    arrays["capacity"] = 2 * demand(3, *resources, seed=2)
    prices = {"underage": demand(3, 3, seed=3), "overage": demand(3, seed=4)}
    costs = {"decision": demand(3, 3) / 9, "outcome": demand(3, 3, seed=5) / 9} | prices
    for f, given in (plan.solve, arrays), (plan.objective, costs):
        tensors = [torch.tensor(x, requires_grad=True) for x in given.values()]
        assert torch.autograd.gradcheck(
            lambda *x, f=f, given=given: f(**dict(zip(given, x, strict=True))), tensors
        )


def test_jax_differentiates_in_a_capacity_that_is_a_python_number():
    plan = Newsvendor(9, 1, [2, 4], 5)
    assert jax.grad(lambda room: plan.solve([[3, 4]], capacity=room).sum())(1.0) == 0.5


def test_equal_scenarios_share_the_gradient():
    scenarios = torch.full((4, 2), 3.0, requires_grad=True)
    Newsvendor(9, 1).solve(scenarios).sum().backward()
    assert scenarios.grad.tolist() == [[0.25, 0.25]] * 4


def test_what_moves_an_order_in_steps_has_no_gradient():
    scenarios, prices = (torch.tensor(x, requires_grad=True) for x in (demand(4, 3), demand(3)))
    with pytest.raises(DerivativeError, match="ScoreFunction"):
        shop(integer=True).solve(scenarios).sum().backward()
    with pytest.raises(DerivativeError, match="piecewise constant in these underage"):
        shop().solve(scenarios, underage=prices).sum().backward()


def test_regret_is_the_cost_above_that_of_hindsight():
    plan = Newsvendor(9, 1, capacity=10)
    assert ag.metrics.regret(plan, [[[4, 4]]], [[6, 7]]).tolist() == [9 * 5 - 9 * 3]


def test_tables_go_by_name():
    plan = Newsvendor(
        pd.Series({"buns": 9, "cake": 4}), pd.Series({"cake": 2, "buns": 1}), None, 12
    )
    sales = pd.DataFrame({"cake": [5.0, 5.0], "buns": [10.0, 10.0]})
    orders = plan.solve(sales)
    assert orders.to_dict() == {"buns": 10, "cake": 2}
    assert plan.objective(orders, sales).tolist() == [12, 12]
    for prices in {"cake": 20}, pd.Series({"cake": 20, "buns": 9}):
        assert plan.solve(sales, underage=prices).to_dict() == {"buns": 7, "cake": 5}
    assert Newsvendor(9, 1).solve(sales).to_dict() == {"cake": 5, "buns": 10}


def test_named_capacities_are_matched_to_the_weights_or_refused():
    weights = pd.DataFrame({"buns": [1, 2], "cake": [3, 1]}, index=["litres", "kilos"])
    capacity = pd.Series({"kilos": 4, "litres": 100})
    plan = Newsvendor(9, 1, weights, capacity)
    assert plan.solve([[10, 10]]).tolist() == [0, 4]
    for data in {"capacity": capacity}, {"capacity": dict(capacity)}, {"weights": weights[::-1]}:
        with pytest.raises(InputError, match=r"in the order of plan\.capacity"):
            plan.solve([[10, 10]], **data)


def test_a_plan_with_no_names_takes_them_from_the_demand():
    sales, prices = pd.DataFrame({"cake": [5.0], "buns": [10.0]}), pd.Series({"buns": 9, "cake": 4})
    plan = Newsvendor(1, 1, capacity=12)
    assert plan.solve(sales, underage=prices).to_dict() == {"cake": 2, "buns": 10}
    assert plan.objective(pd.Series({"buns": 10, "cake": 2}), sales).tolist() == [3]


@pytest.mark.parametrize(
    "plan", [shop(), shop(integer=True, names="abc"), Newsvendor(9, 1), Newsvendor(9, 1, 2, 30)]
)
def test_a_plan_pickles(plan):
    copy, scenarios = pickle.loads(pickle.dumps(plan)), demand(5, 3)
    assert (repr(copy), copy.now) == (repr(plan), plan.now)
    np.testing.assert_array_equal(copy.solve(scenarios), plan.solve(scenarios))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([9, -1], 1), r"-1.0 in underage at \[1\]"),
        ((9, np.inf), "inf in overage"),
        ((9, 1, None, np.nan), "nan in capacity"),
        (([9, 4], [1, 1, 1]), r"not \(2,\), \(3,\)"),
        ((9, 1, [1, 2]), "weights need a capacity"),
        ((9, 1, [1, 2], [5, 6]), r"need a capacity of shape \(\)"),
        ((9, 1, None, None, "yes"), "True or False"),
        ((9, 1, None, None, False, ["a", "a"]), "Two products are named 'a'"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Newsvendor(*arguments)


@pytest.mark.parametrize(
    ("job", "given", "message"),
    [
        ("solve", {"scenarios": [[[1, 1, 1]], [[1, np.nan, 1]]]}, "nan for demand_1"),
        ("solve", {"capacity": [[9, 9], [9, -1]]}, r"-1.0 in capacity at \[1\]"),
        ("objective", {"overage": [[1, 1, 1], [np.nan, 1, 1]]}, r"nan in overage at \[0\]"),
        ("objective", {"decision": [[1, 1, 1], [1, -2, 1]]}, "order_1 = -2"),
        ("objective", {"decision": [[1, 1, 1], [1, 1, 0.5]]}, "0.5, which must be an integer"),
        ("objective", {"decision": [[1, 1, 1], [20, 0, 0]]}, r"38, where capacity\[1\] is 35"),
    ],
)
def test_a_bad_row_is_named_or_is_nan(job, given, message):
    ones, call = np.ones(3), getattr(shop(integer=True), job)
    usual = {"scenarios": [ones]} if job == "solve" else {"decision": ones, "outcome": ones}
    with pytest.raises(InputError, match=f"row 1 .*{message}"):
        call(**usual | given)
    good, bad = call(**usual | given, on_failure="nan")
    assert np.isfinite(good).all()
    assert np.isnan(bad).all()

"""Real noise, a user's cost, and predictions in the constraints."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from interfaces import ALL, NUMPY, on
from randomness import seeded
from scipy.stats import norm

import argrad as ag
from argrad.losses import ScoreFunction

# The one item is packed if the capacity seems to be 2 or more.
ONE_ITEM, VALUES = ag.problems.Knapsack([2.0], 1.0), np.array([[3.0], [3.0]])
CAPACITY = np.array([1.0, 5.0])


def after_unpacking(decisions, values, capacity):
    """An item that does not fit is taken out again, at a price of 4."""
    return decisions[:, 0] * np.where(capacity >= 2, -values[:, 0], 4)


def test_the_expected_regret_and_its_slope():
    loss = ScoreFunction(ag.problems.TopK(2, 1), 0.5, 40_000)
    value, gradient = loss.value_and_grad([1.3, 1.0], [1.0, 3.0], rng=seeded("numpy"))
    spread = 0.5 * np.sqrt(2)
    assert value == pytest.approx(2 * norm.cdf(0.3, scale=spread), abs=0.02)
    assert gradient == pytest.approx(norm.pdf(0.3, scale=spread) * np.r_[2, -2], abs=0.04)


@on([x for x in ALL if x.name in ("numpy", "torch", "torch compile", "jax jit(vmap(grad))")])
def test_a_predicted_capacity_learns_from_the_cost_of_the_repair(interface):
    loss = ScoreFunction(ONE_ITEM, 2, 40_000, after_unpacking, "capacity", reduction="none")
    loss, pred = pickle.loads(pickle.dumps(loss)), np.array([2.5, 1.0])
    rng = None if interface.framework == "torch" else seeded(interface.framework)

    def f(pred, values, capacity):
        return loss(pred, values, capacity=capacity, rng=rng)

    prices = np.array([4, -3])
    value = interface.call(f, pred, VALUES, CAPACITY)
    assert value == pytest.approx(prices * norm.cdf(pred, 2, 2), abs=0.06)
    if interface is NUMPY:
        gradient = loss.value_and_grad(pred, VALUES, capacity=CAPACITY, rng=rng)[1]
    else:
        gradient = interface.gradient(f, pred, VALUES, CAPACITY)
    assert gradient == pytest.approx(prices * norm.pdf(pred, 2, 2), abs=0.03)


def test_weights_of_another_rank_than_the_costs_climb_back_but_do_not_sink():
    def overload(decisions, values, weights):
        return decisions[:, 0] * np.where(weights[:, 0, 0] > 1, 1, -1)

    problem = ag.problems.Knapsack(np.ones((2, 1)), 1)
    loss = ScoreFunction(problem, 1, 4000, overload, "weights", reduction="sum")
    weights, pred = np.array([[[2.0], [2]], [[0.5], [0.5]]]), np.full((2, 2, 1), -9.0)
    gradient = loss.value_and_grad(pred, VALUES, weights=weights, rng=seeded("numpy"))[1]
    slope = norm.pdf(1) * norm.cdf(1)
    assert gradient[..., 0] == pytest.approx(np.array([[-slope] * 2, [0, 0]]), abs=0.03)


def test_on_request_the_cost_prices_a_sample_that_has_no_decision():
    problem = ag.problems.TopK(2, 1)
    loss = ScoreFunction(problem, 1, 5, lambda w, *_, **__: 7 * np.isnan(w[:, 0]), "k")
    with pytest.raises(ag.InputError, match=r"^the instance"):
        loss(9.0, [1.0, 2], k=1)
    assert loss(9.0, [1.0, 2], k=1, on_failure="nan") == 7


def test_a_cost_of_predicted_costs_gets_the_users_sign():
    loss = ScoreFunction(ag.problems.TopK(2, 1), 1e-3, cost=lambda w, c: -(w * c).sum(1))
    assert loss([2.0, 1.0], [3.0, 5.0]) == -3


@pytest.mark.parametrize(
    ("cost", "pred", "data", "message"),
    [
        (None, CAPACITY, {}, "cost must be a function"),
        (after_unpacking, CAPACITY, {}, "Pass the true capacity"),
        (after_unpacking, VALUES, {"capacity": CAPACITY}, r"\(2, 1\).*\(2,\).*nothing is broad"),
        (lambda w, *_, **__: w, CAPACITY, {"capacity": CAPACITY}, r"2 rows.*shape \(2, 1\)"),
        (
            lambda w, c, capacity: np.where(capacity > 2, np.inf, 0),
            *(CAPACITY, {"capacity": CAPACITY}, "inf for a decision of row 1:"),
        ),
    ],
)
def test_a_misuse_is_named(cost, pred, data, message):
    with pytest.raises(ag.InputError, match=message):
        ScoreFunction(ONE_ITEM, cost=cost, predicts="capacity")(pred, VALUES, **data)


# Order a and b, at 1 each, to meet two demands within a known capacity.
SHOP = ag.problems.MILP(
    ([[1, 0], [0, 1], [1, 1]], [4, 4, -np.inf], [np.inf, np.inf, 20]),
    costs=[1, 1],
    integrality=1,
    names=["a", "b"],
    row_names=["demand_a", "demand_b", "space"],
)
SIDES = np.array([[6.0, 8, 100]])


def with_shortage(decisions, costs, rhs, **_):
    return (decisions * costs + 3 * np.maximum(rhs[:, :2] - decisions, 0)).sum(1)


def slope_of_shortage(pred, demand, sigma):
    """The order passes each integer k as the noisy prediction does."""
    k = np.arange(40)[:, None]
    return (np.where(k < demand, -2, 1) * norm.pdf(k, pred, sigma)).sum(0)


@pytest.mark.parametrize("picked", ["demand_*", [0, 1], np.array([True, True, False])])
def test_a_known_capacity_gets_no_noise(picked):
    def used(decisions, costs, rhs):
        assert (decisions.sum(1) <= 10).all()
        return with_shortage(decisions, costs, rhs)

    problem = ag.problems.MILP(
        (SHOP.matrix, -np.inf, 1), sense="max", integrality=1, row_names=SHOP.row_names
    )
    loss = ScoreFunction(problem, 1, 100, used, {"rhs": picked})
    given = {"rhs": [[6, 8, 10]], "rng": seeded("numpy")}
    assert loss.value_and_grad([[9.0, 9]], [[2, 1]], **given)[1].shape == (1, 2)


@pytest.mark.slow
@on([x for x in ALL if x.name in ("torch", "torch compile", "jax jit(vmap(grad))")])
def test_each_entry_has_its_own_scale(interface):
    loss = ScoreFunction(SHOP, [0.5, 2], 8000, with_shortage, {"rhs": "demand_*"})
    rng = None if interface.framework == "torch" else seeded(interface.framework)
    pred = np.array([[4.0, 10]])
    gradient = interface.gradient(lambda p, c, b: loss(p, c, rhs=b, rng=rng), pred, [[1, 1]], SIDES)
    assert gradient[0] == pytest.approx(slope_of_shortage(pred, [6, 8], [0.5, 2]), abs=0.2)


def test_each_cost_has_its_own_scale():
    loss = ScoreFunction(ag.problems.TopK(2, 1), np.array([0.3, 0.4]), 40_000)
    gradient = loss.value_and_grad([1.3, 1.0], [1.0, 3.0], rng=seeded("numpy"))[1]
    assert gradient == pytest.approx(norm.pdf(0.3, scale=0.5) * np.r_[2, -2], abs=0.05)
    assert hash(loss) == hash(ScoreFunction(loss.problem, [0.3, 0.4], 40_000))


def test_several_arrays_are_predicted_at_once():
    """The item is packed if its value seems above 0, and its weight below the capacity."""
    sigma = {"costs": 1, "weights": 0.3, "capacity": 0.4}
    loss = ScoreFunction(ONE_ITEM, sigma, 40_000, lambda w, *_, **__: w[:, 0], tuple(sigma))
    pred, known = (
        {"costs": [0.5], "weights": [2.0], "capacity": 2.2},
        {"weights": [2], "capacity": 1},
    )
    found = loss.value_and_grad(pred, [3.0], **known, rng=seeded("numpy"))[1]
    fits = norm.cdf(0.5) * norm.pdf(0.2, scale=0.5)
    expected = [norm.pdf(0.5) * norm.cdf(0.4), -fits, fits]
    assert np.hstack(list(found.values())) == pytest.approx(expected, abs=0.02)
    live = tuple(torch.tensor(x, requires_grad=True) for x in pred.values())
    loss(live, [3.0], **known).backward()
    assert [x.grad.item() for x in live] == pytest.approx(expected, abs=0.02)


def test_an_entry_of_the_matrix_is_predicted_by_name():
    """With a yield y, the order for a demand of 4 is 4 / y."""
    problem = ag.problems.MILP(([[1, 1]], 4, np.inf), names=["a", "b"], row_names=["demand"])
    predicts = {"matrix": [("demand", "a")]}
    loss = ScoreFunction(problem, 0.01, 1000, lambda w, *_, **__: w[:, 0], predicts)
    given = {"matrix": {("demand", "a"): 1.5}, "rng": seeded("numpy")}
    value, gradient = loss.value_and_grad([2.0], [1, 9], **given)
    assert (value, gradient[0]) == pytest.approx((2, -1), rel=0.1)


@pytest.mark.slow
@on([x for x in ALL if x.name in ("numpy", "torch vmap", "torch compile", "jax jit(vmap(grad))")])
def test_a_plan_with_integers_learns_its_scenarios(interface):
    plan = ag.problems.Newsvendor([9.0, 9], 1, integer=True)
    loss = ScoreFunction(plan, 1, 4000, reduction="sum")
    rng = None if interface.framework == "torch" else seeded(interface.framework)
    pred, demand = np.array([[[4.0, 12]]]), np.array([[9.0, 7]])

    def f(pred, demand, underage):
        return loss(pred, demand, underage=underage, rng=rng)

    if interface is NUMPY:
        gradient = loss.value_and_grad(pred, demand, underage=[2, 2], rng=rng)[1]
    else:
        vmapped = replace(interface, inner=lambda f: torch.vmap(f, randomness="different"))
        interface = vmapped if interface.name == "torch vmap" else interface
        gradient = interface.gradient(f, pred, demand, [[2.0, 2]])
    assert gradient == pytest.approx(np.array([[[-2, 1]]]), abs=0.2)


def test_the_default_gradient_does_not_depend_on_the_units():
    def gradient(unit, price):
        model = ag.problems.MILP((np.eye(2), 0, np.inf), costs=[price / unit] * 2)
        loss = ScoreFunction(ag.problems.TwoStage(model, [0, 1], [0, 1], shortage=3 * price / unit))
        pred, demand = unit * np.array([[[4.0, 12], [0.01, 0]], [[9, 7], [9, 7]]])
        return loss.value_and_grad(pred, demand, rng=seeded("numpy"))[1] * unit / price

    assert gradient(1e-4, 1e3) == pytest.approx(gradient(1, 1), rel=1e-6)
    assert gradient(1e5, 1e-3) == pytest.approx(gradient(1, 1), rel=1e-6)
    assert (gradient(1, 1)[1] < 0).all()


def test_by_default_a_sample_with_no_solution_counts_as_the_worst():
    loss = ScoreFunction(SHOP, samples=200, cost=with_shortage, predicts={"rhs": [0, 1]})
    gradient = loss.value_and_grad([[9.0, 11]], [[1, 1]], rhs=[[6, 8, 20]], rng=seeded("numpy"))[1]
    assert (gradient > 0).all()


@pytest.mark.parametrize(
    ("options", "pred", "message"),
    [
        ({"predicts": {"rhs": "need_*"}}, [1.0], "matches no constraint"),
        ({"predicts": {"rhs": [0, 0]}}, [1.0], "each once"),
        ({"predicts": "matrix"}, [1.0], "which entries of the matrix"),
        ({"predicts": ("rhs", "rhs")}, [1.0], "different names"),
        ({"predicts": ("costs", "rhs")}, np.ones(2), "an array for each of costs, rhs"),
        ({"predicts": "rhs", "sigma": [1, 2]}, [1.0, 1, 1], r"sigma has shape \(2,\)"),
        ({"predicts": "rhs", "sigma": [1, 0, 1]}, [1.0, 1, 1], "above 0"),
        ({"predicts": "rhs"}, [1.0, 1], "To predict only some"),
        ({"predicts": "rhs"}, [1.0, 1, np.nan], "pred has NaN"),
    ],
)
def test_a_wrong_choice_of_predictions_is_named(options, pred, message):
    with pytest.raises(ag.InputError, match=message):
        ScoreFunction(SHOP, cost=with_shortage, **options)(pred, [1, 1], rhs=SIDES[0])


@pytest.mark.slow
def test_the_default_trains_a_fresh_network_past_squared_error():
    """Take items; once their weights are known, keep those that fit and pay for the others."""
    rng, n, unit = np.random.default_rng(0), 5, 1e3
    values, X = rng.uniform(1, 5, n), rng.normal(size=(800, 3))
    weights = unit * (3 + np.tanh(X @ rng.normal(size=(3, n)))) * rng.lognormal(0, 0.3, (800, n))
    A = np.block([[np.zeros(n), np.ones(n)], [-np.eye(n), np.eye(n)]])
    rows, costs = (A, -np.inf, np.r_[9 * unit, np.zeros(n)]), np.r_[-5 * values, 6 * values]
    model = ag.problems.MILP(rows, (0, 1), 1, "max", costs=costs)
    plan = ag.problems.TwoStage(model, range(n), [(0, range(n, 2 * n))])
    X, weights = torch.tensor(X).float(), torch.tensor(weights).float()

    def regret_after(loss):
        torch.manual_seed(0)
        network = torch.nn.Linear(3, n)
        optimizer = torch.optim.Adam(network.parameters(), 0.1)
        for batch in torch.arange(320).repeat(8).split(32):
            optimizer.zero_grad()
            loss(unit * network(X[batch]), weights[batch]).backward()
            optimizer.step()
        pred = unit * network(X[320:]).detach()
        return ag.metrics.regret(plan, pred[:, None], weights[320:]).mean()

    assert regret_after(ScoreFunction(plan)) < 0.8 * regret_after(torch.nn.MSELoss())


def test_a_sample_with_no_recourse_is_named_by_its_row():
    model = ag.problems.MILP(([[1, 1]], 0, np.inf), (0, [99, 1]), costs=[1, 3])
    loss = ScoreFunction(ag.problems.TwoStage(model, [0], [0]), sigma=0.1)
    with pytest.raises(ag.InfeasibleError, match=r"^row 1 has no feasible recourse"):
        loss([[19.0], [1]], [[9.0], [9]], rng=seeded("numpy"))

"""Real noise, a user's cost, and predictions in the constraints."""

import pickle

import numpy as np
import pytest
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

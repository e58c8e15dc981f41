"""A linear map from predictions to costs. Enumeration keeps the cheapest way to each decision."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from enumerated import check_against
from interfaces import JIT, NUMPY, TORCH, on

import argrad as ag
from argrad.problems import MILP, Mapped

HOURS, WEAR = 3, 0.3
NET = np.vstack([-np.eye(HOURS), 0.9 * np.eye(HOURS)])  # charging, then discharging
LEVEL = np.kron([1, -1], np.tri(HOURS))
PLANS = np.array(list(itertools.product(range(3), repeat=2 * HOURS)), float)
PLANS = PLANS[((PLANS @ LEVEL.T >= 0) & (PLANS @ LEVEL.T <= 3)).all(1)]


def battery(integer=1, wear=WEAR):
    names = [f"level {hour}" for hour in range(HOURS)]
    whole = MILP((LEVEL, 0, 3), (0, 2), integer, "max", row_names=names)
    return Mapped(whole, NET, np.full(2 * HOURS, -wear))


def prices(rows=8):
    return np.random.default_rng(0).uniform(-2, 9, (2, rows, HOURS))


@on([NUMPY, TORCH, JIT])
def test_one_price_drives_charging_and_discharging(interface):
    check_against(battery(), PLANS @ NET, -WEAR * PLANS.sum(1), *prices(), interface)


@on([TORCH])
def test_float32_decisions_keep_their_fixed_term(interface):
    p, c = prices().astype(np.float32)
    points, fixed = (PLANS @ NET).astype(np.float32), -WEAR * PLANS.sum(1)
    check_against(battery(), points, fixed, p, c, interface, 1e-5)


@on([NUMPY, TORCH, JIT])
def test_the_variables_of_the_whole_are_at_hand(interface):
    problem, (p, _) = battery(), prices()
    found = interface.call(lambda x: problem.variables(x)["x"], p)
    np.testing.assert_array_equal(found, PLANS[((p @ NET.T - WEAR) @ PLANS.T).argmax(1)])


def test_a_decision_that_no_solve_has_met_gets_the_same_term_and_check():
    (p, c), problem = prices(), battery(integer=0)
    data = {"rhs": {"level 0": np.linspace(3, 2.1, len(p))}, "upper": np.full(6, 1.7)}
    labels = problem.solve(c, **data)
    expected = ag.metrics.regret(problem, p, c, labels, **data)
    for dtype, tolerance in [(np.float64, 1e-9), (np.float32, 1e-5), (np.float16, 0.1)]:
        fresh = pickle.loads(pickle.dumps(problem))
        found = ag.metrics.regret(fresh, p, c, labels.astype(dtype), **data)
        np.testing.assert_allclose(found, expected, atol=tolerance)
    with pytest.raises(ag.InputError, match="not a solution"):
        ag.metrics.regret(problem, p, c, labels + 9)


def test_rounding_does_not_switch_on_a_second_machine():
    """Float32 rounds 0.1 up, past what one machine makes."""
    whole = MILP(([[1, -0.1]], -np.inf, 0), integrality=[0, 1], bounds=(0, 2), sense="max")
    problem = Mapped(whole, [[1], [0]], [0, -5])
    loss = ag.losses.SPOPlus(problem)([0.0], [0.0], np.float32([0.1]))
    assert loss == pytest.approx(5)


def test_any_problem_takes_a_map():
    grid, rng = ag.problems.ShortestPath.grid(3, 3), np.random.default_rng(0)
    mapping, (p, c) = rng.random((12, 4)), rng.random((2, 6, 4)) ** 3
    paths = np.unique(grid.solve(rng.random((200, 12))), axis=0)
    assert len(paths) == 6
    check_against(Mapped(grid, mapping, shape=(2, 2)), paths @ mapping, np.zeros(6), p, c)
    tolls = np.eye(12)[0] * 0.4
    problem = Mapped(Mapped(grid, np.eye(12), tolls, constant=2), np.eye(12)[:, [0, 7, 3, 9]])
    check_against(problem, paths[:, [0, 7, 3, 9]], paths @ tolls + 2, p - 0.2, c - 0.2)


def test_pools_executors_and_batches_count_the_term():
    (p, c), problem = prices(), battery()
    expected = ag.losses.SPOPlus(problem, reduction="none")(p, c)
    pool = ag.problems.SolutionPool(battery(), 1, PLANS @ NET)
    with ThreadPoolExecutor(1) as executor:
        inside = Mapped(ag.problems.Parallel(problem.whole, executor), NET, problem.fixed)
        for own in (pool, inside):
            np.testing.assert_allclose(ag.losses.SPOPlus(own, reduction="none")(p, c), expected)
    batch = ag.losses.SPOPlus(ag.problems.Batch([problem] * len(p)), reduction="none")
    np.testing.assert_allclose(batch(p.ravel(), c.ravel()), expected)


def test_tied_predictions_count_at_their_worst_with_the_term():
    problem, (_, c) = battery(wear=0.0), prices(3)
    worth = c @ NET.T @ PLANS.T
    np.testing.assert_allclose(ag.metrics.regret(problem, 0 * c, c), np.ptp(worth, axis=1))
    np.testing.assert_allclose(
        ag.metrics.regret(battery(), 0 * c, c), (worth - WEAR * PLANS.sum(1)).max(1)
    )


def test_regularized_counts_the_term_and_has_its_true_gradient():
    cp = pytest.importorskip("cvxpy")
    layer, (p, _) = ag.layers.Regularized(battery(integer=0), 4.0), prices(2)
    x = cp.Variable(2 * HOURS, bounds=[0, 2])
    goal = cp.Maximize(p[0] @ (x @ NET) - WEAR * x.sum() - 2 * cp.sum_squares(x @ NET))
    cp.Problem(goal, [LEVEL @ x >= 0, LEVEL @ x <= 3]).solve(solver="CLARABEL")
    np.testing.assert_allclose(layer(p)[0], x.value @ NET, atol=1e-6)
    torch.autograd.gradcheck(layer, torch.tensor(p, requires_grad=True))


def test_an_infinite_prediction_forbids_and_nan_fails_its_row():
    found = battery().solve([[1, -np.inf, 5], [1, np.nan, 5]], on_failure="nan")
    np.testing.assert_allclose(found, [[-2, 0, 1.8], [np.nan] * 3])
    with pytest.raises(ag.InfeasibleError, match="no point meets"):
        battery().solve([1, 2, 3], lower=np.full(6, 3.0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ag.problems.TopK(2, 1), [[1, 1]]), "a row for each of the 2"),
        ((ag.problems.TopK(2, 1), [[1], [np.inf]]), "finite"),
        ((ag.problems.TopK(2, 1), [[1], [2]], [1]), "fixed has shape"),
        ((ag.problems.TopK(2, 1), [[1], [2]], [0, 1]), "variable 1, which a decision does not"),
        ((ag.problems.TopK(2, 1), np.eye(2), None, 3), "do not fill"),
        ((ag.problems.TopK(k=1), np.eye(2)), "one problem with its items"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        Mapped(*arguments)


@pytest.mark.slow
def test_the_estimator_counts_the_term_and_its_file_holds_the_problem(tmp_path):
    problem, rng = battery(), np.random.default_rng(0)
    x = rng.normal(size=(70, 2))
    c = 4 + 2 * x @ rng.normal(size=(2, HOURS)) + rng.normal(size=(70, HOURS))
    options = {"model": "linear", "method": "spo+", "epochs": 1, "validation_fraction": 0.5}
    ag.fit.DecisionRegressor(problem, **options, verbose=False).fit(x[:50], c[:50]).save(
        tmp_path / "m"
    )
    model, x, c = ag.fit.load(tmp_path / "m"), x[50:], c[50:]
    believed, worth = ((y @ NET.T - WEAR) @ PLANS.T for y in (model.predict(x), c))
    reached = worth[np.arange(20), believed.argmax(1)]
    np.testing.assert_allclose(model.plan(x, c).actual, reached, atol=1e-6)
    assert -model.score(x, c) == pytest.approx(1 - reached.sum() / worth.max(1).sum())


def test_a_file_of_version_3_gives_what_it_gave_when_it_was_written():
    """Of a Mapped of a MILP with a quadratic term, an indicator and an SOS. Never make it again."""
    model = ag.fit.load(Path(__file__).parents[1] / "fit" / "stored" / "mapped.argrad")
    then = {name: np.array(value) for name, value in model.metadata_.items()}
    np.testing.assert_allclose(model.decide(then["x"]), then["decisions"], atol=1e-6)
    np.testing.assert_allclose(model.problem.solve_info(then["costs"]).objectives, then["best"])

import itertools

import cases
import highspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import argrad as ag
from argrad.problems import MILP, Status

inf = np.inf


@given(st.integers(0, 2**32), st.sampled_from(["min", "max"]))
def test_integer_programs_agree_with_brute_force_at_any_scale(seed, sense):
    rng = np.random.default_rng(seed)
    matrix, upper = rng.integers(-4, 5, (3, 4)), rng.integers(-4, 8, 3)
    lower = upper - rng.choice([0, 5, inf], 3)
    points = np.array(list(itertools.product(range(-1, 3), repeat=4)))
    points = points[((points @ matrix.T >= lower) & (points @ matrix.T <= upper)).all(axis=1)]
    scale = 2.0 ** rng.integers(-45, 45, 3)
    problem = MILP((matrix * scale[:, None], lower * scale, upper * scale), (-1.5, 2.5), 1, sense)
    costs = rng.normal(size=(3, 4)) * 10.0 ** rng.integers(-30, 30, (3, 1))
    info = problem.solve_info(costs)
    assert (info.status == (Status.OPTIMAL if len(points) else Status.INFEASIBLE)).all()
    if len(points):
        np.testing.assert_array_equal(info.solutions, cases.best(points, costs, sense))


def test_a_linear_program_fills_a_fractional_knapsack_greedily():
    problem = MILP(([2, 3, 4], -inf, 6), (0, 1), sense="max")
    np.testing.assert_allclose(problem.solve([4, 3, 6]), [1, 0, 1])
    np.testing.assert_allclose(problem.solve([4, 9, 6]), [1, 1, 0.25])


@pytest.mark.parametrize("huge", [1e9, 1e15, 1e30, -1e15])
def test_a_huge_cost_does_not_hide_the_others(huge):
    values = np.random.default_rng(0).uniform(1, 1.001, (20, 6))
    values[:, 2] = -np.sign(huge) * 100
    expected = cases.best(cases.packings(cases.WEIGHTS, cases.CAPACITY), values, "max")
    values[:, 2] = -huge
    np.testing.assert_array_equal(cases.knapsack_milp().solve(values), expected)


def test_a_row_broken_by_less_than_the_tolerance_of_highs_is_broken():
    problem = cases.knapsack_milp([0.5, 0.5 + 5e-8, 0.9], 1)
    assert problem.solve([1, 1, 1.5]).tolist() == [0, 0, 1]


def test_a_big_m_does_not_let_a_closed_facility_serve():
    problem = MILP([([1, -1e8, 0], -inf, 0), ([1, 0, 1], 1, inf)], (0, [inf, 1, inf]), [0, 1, 0])
    np.testing.assert_allclose(problem.solve([1, 100, 50]), [0, 0, 1], atol=1e-9)


def test_a_model_that_highs_refuses_is_an_error():
    with pytest.raises(ag.SolverError, match="rescale any row"):
        MILP(([[1, 1e18]], 1, inf), (0, 1)).solve([1, 1])


def test_infeasible_wins_over_an_unbounded_relaxation():
    problem = MILP(([[2, 2, 0]], 3, 3), integrality=1)
    assert problem.solve_info([0, 0, -1]).status == Status.INFEASIBLE


def test_a_forbidden_variable_that_cannot_be_zero_is_infeasible():
    assert MILP([], ([1, 0], 2)).solve_info([inf, 1]).status == Status.INFEASIBLE


@pytest.mark.parametrize(
    "constraints",
    [
        optimize.LinearConstraint([[1, 1], [1, -1]], ub=[3, 1]),
        (sparse.coo_matrix([[1, 1], [1, -1]]), -inf, [3, 1]),
        [([1, 1], -inf, 3), optimize.LinearConstraint([1, -1], ub=1)],
        [([1, 1], -inf, 3), ([1, -1], -inf, 1), ([0, 0], -1, 1)],
    ],
)
def test_takes_every_form_that_scipy_takes(constraints):
    bounds = optimize.Bounds(0, 5)
    expected = optimize.milp([-2, -1], constraints=constraints, bounds=bounds, integrality=[1, 0]).x
    np.testing.assert_allclose(MILP(constraints, bounds, [1, 0]).solve([-2, -1]), expected)


def test_ties_do_not_depend_on_the_rows_before():
    rng = np.random.default_rng(0)
    matrix = rng.integers(0, 2, (8, 20))
    costs = rng.integers(1, 3, (30, 20))
    for integrality in (0, 1):
        problem = MILP((matrix, 1, inf), (0, 1), integrality)
        np.testing.assert_array_equal(problem.solve(costs), problem.solve(costs[::-1])[::-1])


def test_the_time_limit_is_for_each_instance():
    problem = MILP((cases.WEIGHTS, -inf, cases.CAPACITY), (0, 1), 1, "max", time_limit=0.5)
    status = problem.solve_info(np.random.default_rng(0).random((3000, 6))).status
    assert (status == Status.OPTIMAL).all()


def test_the_callers_own_highs_may_use_another_number_of_threads():
    highspy.Highs.resetGlobalScheduler(True)
    assert cases.diamond_milp().solve([1, 1, 2, 2]).tolist() == cases.UPPER
    own = highspy.Highs()
    own.silent()
    own.setOptionValue("threads", 3)
    own.addVariable(0, 1)
    assert own.run() == highspy.HighsStatus.kOk
    assert cases.diamond_milp().solve([2, 2, 1, 1]).tolist() == cases.LOWER
    highspy.Highs.resetGlobalScheduler(True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraints": ([[1, np.nan]], 0, 1)}, "must be finite"),
        ({"constraints": ([[1, 1]], np.nan, 1)}, "entry 0 of the constraints"),
        ({"constraints": [([1, 1], 0, 1), ([1], 0, 1)]}, "same variables"),
        ({"constraints": 5}, "must be a LinearConstraint"),
        ({"bounds": ([0, 0, 0], 1)}, "2 variables"),
        ({"bounds": (0, [1, np.nan])}, "entry 1 of the bounds"),
        ({"bounds": (0, None)}, "real numbers"),
        ({"bounds": 1}, "pair"),
        ({"integrality": [1, 2]}, "semi-continuous"),
        ({"sense": "maximise"}, "sense must be"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        MILP(**{"constraints": ([[1, 1]], 0, 1), **arguments})

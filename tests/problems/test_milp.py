import itertools

import cases
import highspy
import numpy as np
import programs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from interfaces import JIT, NUMPY, TORCH, on
from scipy import optimize, sparse

import argrad as ag
from argrad.problems import MILP, Status
from benchmarks import families

inf = np.inf


@pytest.fixture(autouse=True, params=["small", "large"])
def size(request, monkeypatch):
    """Each test runs on the compiled search, and on HiGHS."""
    if request.param == "large":
        monkeypatch.setattr("argrad.solvers.milp.prepare.is_small", lambda _: False)
    return request.param


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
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
        cases.on_highs(MILP(([[1, 1e40], [1e40, 1]], 1, inf), (0, 1))).solve([1, 1])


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


@pytest.mark.slow
def test_the_time_limit_is_for_each_instance():
    problem = MILP((cases.WEIGHTS, -inf, cases.CAPACITY), (0, 1), 1, "max", time_limit=0.2)
    status = problem.solve_info(np.random.default_rng(0).random((1000, 6))).status
    # A pause of the machine costs the row that it falls in. A shared limit would cost all later.
    assert (status == Status.OPTIMAL).sum() > 950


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


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "equations", "fixed charge", "tight"])
def test_bounds_for_each_instance_give_the_answers_of_separate_models(kind):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        program = programs.draw(rng, kind, mixed=seed % 3 > 0, largest=9)
        costs = rng.random((4, len(program.lower)))
        shift = rng.choice([0, 0, 0, 0, -1, 0.5, 2], (4, len(program.matrix)))
        own = {
            "row_lower": program.row_lower + shift,
            "row_upper": program.row_upper + shift,
            "lower": program.lower - rng.choice([0, 0, 1, 0.5], costs.shape),
            "upper": program.upper + rng.choice([0, 0, 2, 0.5], costs.shape),
        }
        problem = program.problem()
        info = problem.solve_info(costs, **own)
        for row in range(4):
            alone = program._replace(**{name: x[row] for name, x in own.items()})
            status, optimum = programs.by_highs(alone, costs[row])
            assert info.status[row] == status
            np.testing.assert_allclose(info.objectives[row], optimum, 1e-7, 1e-7)
        moved = problem.solve_info(
            costs, rhs=problem.rhs + shift, lower=own["lower"], upper=own["upper"]
        )
        np.testing.assert_allclose(moved.objectives, info.objectives, 1e-7, 1e-7)


@on([NUMPY, TORCH, JIT])
def test_a_loss_checks_solutions_against_their_own_right_hand_sides(interface):
    problem, values = MILP(([1, 1, 1], -inf, 1), (0, 1), 1, "max"), np.array([[3.0, 2, 1]] * 2)
    loss, taken = ag.losses.SPOPlus(problem, reduction="none"), np.array([[1.0, 0, 0], [1, 1, 0]])
    zero = interface.call(lambda v, w, b: loss(v, v, w, rhs=b), values, taken, [[1], [2]])
    assert zero.tolist() == [0, 0]
    with interface.raises(ag.InputError, "row 1 is not a solution"):
        interface.call(lambda v, w, b: loss(v, v, w, rhs=b), values, taken, [[2], [1]])


def test_bad_data_fails_its_own_row():
    problem, costs = MILP(([1, 1], 1, 1)), np.array([[1.0, 2]] * 3)
    info = problem.solve_info(costs, rhs=[[2], [np.nan], [-1]])
    assert info.status.tolist() == [Status.OPTIMAL, Status.INVALID_DATA, Status.INFEASIBLE]
    assert info.solutions[0].tolist() == [2, 0]
    with pytest.raises(ag.InputError, match="row 1 has entry 1 of the bounds from inf"):
        problem.solve(costs, lower=[[0, 0], [0, inf], [0, 0]])
    assert problem.solve(costs[:0], rhs=[1]).shape == (0, 2)


@pytest.mark.slow
def test_a_gap_is_met_and_reported(size):
    model, draw = families.assignment(np.random.default_rng(0), 5, 40)
    costs = draw(2)
    loose = MILP(**model, gap=0.2)
    info = loose.solve_info(costs)
    assert Status.WITHIN_GAP in info.status or size == "small"
    assert ((info.gap > 0) == (info.status == Status.WITHIN_GAP)).all()
    assert (info.gap <= 0.2).all()
    assert (info.objectives * (1 - info.gap) <= MILP(**model).solve_info(costs).objectives).all()
    np.testing.assert_array_equal(loose.solve(costs, on_failure="nan"), info.solutions)


@pytest.mark.parametrize(
    "case", [(families.grid, 9), (families.lot_sizing, 4, 9), (families.production, 20, 30)]
)
def test_a_warm_start_does_not_come_from_the_rows_before(case):
    model, draw = case[0](np.random.default_rng(0), *case[1:])
    model["integrality"], costs = 0, np.ceil(3 * draw(12))
    solutions = MILP(**model).solve(costs)
    np.testing.assert_array_equal(MILP(**model).solve(costs[::-1]), solutions[::-1])
    np.testing.assert_array_equal(MILP(**model).solve(costs[5]), solutions[5])


def test_bounds_that_cross_by_rounding_alone_leave_a_solution():
    stock = MILP(([1, -1, 0], 0.3, 0.3), ([0.1 + 0.2, 0, 0], 1), [0, 0, 1])
    np.testing.assert_allclose(stock.solve([1, inf, -1]), [0.3, 0, 1])
    np.testing.assert_allclose(MILP(([1, 2], 0.1 + 0.2, 0.3)).solve([1, 3]), [0.3, 0])
    np.testing.assert_allclose(MILP([], (0.1 + 0.2, 0.3)).solve([1]), [0.3])


def test_the_names_are_shown():
    assert "(wheat, rye)" in repr(MILP(([1, 1], 0, 1), names=["wheat", "rye"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraints": ([[1, np.nan]], 0, 1)}, "must be finite"),
        ({"constraints": ([[1, 1]], np.nan, 1)}, "entry 0 of the constraints"),
        ({"constraints": [([1, 1], 0, 1), ([1], 0, 1)]}, "same variables"),
        ({"constraints": [([[1, 1]], [0, 0], 1)]}, "A has 1 rows, but its sides"),
        ({"constraints": [(np.ones((1, 1, 2)), 0, 1)]}, "A has shape"),
        ({"constraints": 5}, "must be a LinearConstraint"),
        ({"bounds": ([0, 0, 0], 1)}, "2 variables"),
        ({"bounds": (0, [1, np.nan])}, "entry 1 of the bounds"),
        ({"bounds": (0, None)}, "real numbers"),
        ({"bounds": 1}, "pair"),
        ({"integrality": [1, 2]}, "semi-continuous"),
        ({"sense": "maximise"}, "sense must be"),
        ({"time_limit": -1}, "time_limit"),
        ({"gap": -0.1}, "gap must be"),
        ({"costs": [1, 2, 3]}, "costs must be 2 finite"),
        ({"offset": np.nan}, "offset must be"),
        ({"names": ["x"]}, "1 names for 2"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        MILP(**{"constraints": ([[1, 1]], 0, 1), **arguments})

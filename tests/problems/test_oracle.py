import numpy as np
import pytest
from interfaces import USUAL, on

import argrad as ag
from argrad.problems import Oracle, Status


def cheapest(costs, count=1):
    return np.argsort(np.argsort(costs)) < count


@on(USUAL)
def test_each_row_gets_its_own_data(interface):
    problem, costs = Oracle(cheapest, 3), [[3.0, 1, 2], [1, 2, 3]]
    solutions = interface.call(lambda c, n: problem.solve(c, count=n), costs, [2, 1])
    assert solutions.tolist() == [[0, 1, 1], [1, 0, 0]]
    assert interface.call(lambda c: problem.solve(c, count=2), costs).sum() == 4


def test_the_function_gets_a_float64_copy_in_the_users_sense():
    def vandal(values):
        assert (values.dtype, values.tolist()) == (np.float64, [[1, 2]])
        values[:] = 0
        return [[0, 1]]

    for sense in ("min", "max"):
        values = np.array([[1.0, 2]])
        assert Oracle(vandal, (1, 2), sense).solve(values).tolist() == [[0, 1]]
        assert values.tolist() == [[1, 2]]


def test_a_crash_names_the_row_and_keeps_its_cause():
    problem = Oracle(lambda costs: [1 // int(costs[0])], 1)
    with pytest.raises(ag.SolverError, match=r"row 1 .*ZeroDivisionError") as caught:
        problem.solve([[1], [0]])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert problem.solve_info([[1], [0]]).status.tolist() == [Status.OPTIMAL, Status.FAILED]


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (None, ag.InfeasibleError, "infeasible"),
        ([1], ag.SolverError, r"shape \(1,\), not \(2,\)"),
        (([1, 0], 5.0), ag.SolverError, "array of real numbers"),
        ([np.nan, 1], ag.SolverError, "not finite"),
    ],
)
def test_a_result_that_is_no_solution_is_named(result, error, message):
    with pytest.raises(error, match=message):
        Oracle(lambda _: result, 2).solve([1, 2])


def test_the_function_may_raise_an_argrad_error_for_its_status():
    def unbounded(_):
        raise ag.UnboundedError("no end")

    assert Oracle(unbounded, 1).solve_info([1]).status == Status.UNBOUNDED


def test_the_function_sees_neither_nan_nor_a_prediction_below_its_floor():
    seen = []
    problem = Oracle(lambda costs: seen.append(costs.tolist()) or costs * 0, 2, cost_floor=0.5)
    problem.decide([[np.nan, 1], [-3, 1]], on_failure="nan")
    assert seen == [[0.5, 1]]


def test_data_without_the_batch_dimensions_is_refused():
    with pytest.raises(ag.InputError, match=r"count has shape \(3,\).*\(2,\)"):
        Oracle(cheapest, 3).solve(np.ones((2, 3)), count=[1, 1, 1])

import numpy as np
import pytest
from interfaces import ALL, USUAL, on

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


def cheapest_of_each(costs, count=1):
    return costs.argsort().argsort() < np.reshape(count, (-1, 1))


def fragile(costs):
    """For one row or many: a cost of 0 crashes it."""
    if not costs.all():
        raise KeyError("a zero")
    return np.sign(costs)


either_form = pytest.mark.parametrize("batched", [False, True])


@on(USUAL)
def test_a_batched_function_gets_the_data_of_each_row(interface):
    problem, costs = Oracle(cheapest_of_each, 3, batched=True), [[3.0, 1, 2], [1, 2, 3]]
    solutions = interface.call(lambda c, n: problem.solve(c, count=n), costs, [2, 1])
    assert solutions.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_a_batched_function_gets_only_valid_rows_in_one_call_and_never_none():
    calls = []

    def record(values, label):
        calls.append((values.dtype, values.tolist(), label.tolist()))
        return values

    problem = Oracle(record, (1, 2), "max", batched=True)
    values = np.float32([[1, 2], [np.nan, 0], [3, -np.inf], [np.inf, 0]]).reshape(2, 2, 1, 2)
    status = problem.solve_info(values, label=[[0, 1], [2, 3]]).status
    problem.solve_info(values[:, 1], label=0)
    assert problem.solve(values[:0], label=0).shape == (0, 2, 1, 2)
    assert calls == [(np.float64, [[[1, 2]], [[3, -np.inf]]], [0, 2])]
    invalid = Status.INVALID_COSTS
    assert status.tolist() == [[Status.OPTIMAL, invalid], [Status.FAILED, invalid]]


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        ([[0, 1], None], ag.InfeasibleError, "row 1 is infeasible"),
        (np.array([[0, 1], [np.nan] * 2]), ag.InfeasibleError, "row 1 is infeasible"),
        (np.array([[0, 1], [np.nan, 1]]), ag.SolverError, "row 1 .*not finite"),
        ([[0, 1], [1]], ag.SolverError, r"row 1 .*shape \(1,\), not \(2,\)"),
        (np.ones((2, 3)), ag.SolverError, r"row 0 .*shape \(2, 3\), not \(1, 2\)"),
        (None, ag.SolverError, "returned None"),
    ],
)
def test_a_batched_result_that_is_no_solution_is_named(result, error, message):
    with pytest.raises(error, match=message):
        Oracle(lambda _: result, 2, batched=True).solve(np.ones((2, 2)))


@pytest.mark.parametrize("seed", range(10))
def test_halving_finds_the_rows_that_crash_a_batch_in_few_calls(seed):
    rng, calls = np.random.default_rng(seed), []
    bad = np.isin(np.arange(64), rng.integers(0, 64, 1 + seed**2))
    problem = Oracle(lambda c: calls.append(len(c)) or fragile(c), 1, batched=True)
    with pytest.raises(ag.SolverError, match=f"row {bad.argmax()} .*KeyError"):
        problem.solve(~bad[:, None])
    assert len(calls) <= 1 + 2 * 6
    assert sum(calls) <= 3 * 64
    calls.clear()
    solutions = problem.solve(~bad[:, None], on_failure="nan")
    np.testing.assert_array_equal(solutions[:, 0], np.where(bad, np.nan, 1))
    assert len(calls) < 2 * 64


def test_a_crash_that_no_row_causes_is_put_down_to_the_batch():
    problem = Oracle(lambda costs: fragile(costs * (len(costs) < 4)), 1, batched=True)
    with pytest.raises(ag.SolverError, match=r"(?s)batch of 6 rows.*in fragile") as caught:
        problem.solve_info(np.ones((6, 1)))
    assert caught.value.index is None


@either_form
@on([interface for interface in ALL if interface.name in ("numpy", "jax jit", "torch compile")])
def test_the_traceback_of_a_crash_survives_compilation(interface, batched):
    problem = Oracle(fragile, 1, batched=batched)
    with interface.raises(ag.SolverError, r'(?s)row 2 .*in fragile\n +raise KeyError\("a zero'):
        interface.call(problem.solve, [[1.0], [1], [0], [1]])


def test_no_row_is_solved_after_one_that_will_raise():
    seen = []
    problem = Oracle(lambda costs: seen.append(costs[0]) or fragile(costs), 1)
    with pytest.raises(ag.SolverError, match="row 1"):
        problem.solve([[1], [0], [2]])
    assert seen == [1, 0]
    assert problem.solve([[1], [0], [2]], on_failure="nan")[2] == 1


@either_form
def test_rows_after_an_overflowed_gradient_are_still_solved(batched):
    problem = Oracle(lambda c: c == c.min(-1, keepdims=True), 2, batched=batched)
    pullback = ag.layers.DBB(problem, 1).vjp([[1.0, 2], [1, 2]])[1]
    np.testing.assert_array_equal(pullback([[np.nan, 0], [2, 0]]), [[np.nan] * 2, [-1, 1]])

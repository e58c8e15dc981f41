"""What all problems share."""

import copy
import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import cases
import jax
import numpy as np
import pytest
import torch
from interfaces import ALL, JAX, JIT, NUMPY, TORCH, USUAL, on
from waiting import until

import argrad as ag
from argrad.problems import Status
from benchmarks import families

PROBLEMS = {
    "grid": lambda: ag.problems.ShortestPath.grid(4, 5),
    "acyclic": cases.diamond,
    "cyclic": lambda: cases.diamond((1, 2), (2, 1)),
    "one resource": lambda: ag.problems.Knapsack(np.arange(1, 30), 100),
    "two resources": lambda: ag.problems.Knapsack(np.arange(40).reshape(2, 20) % 7, 25),
    "assignment": lambda: ag.problems.Assignment((5, 4)),
    "top k": lambda: ag.problems.TopK(9, 4),
    "milp": cases.knapsack_milp,
    "lp": lambda: ag.problems.MILP(**families.transport(np.random.default_rng(0), 3, 4)[0]),
    "terrain": lambda: ag.problems.TerrainPath((3, 4)),
    "tree": lambda: ag.problems.SpanningTree(np.argwhere(np.tri(5, k=-1))),
    "tiny tour": lambda: ag.problems.TSP(7),
    "tour": lambda: ag.problems.TSP(14),
    "directed tour": lambda: ag.problems.TSP(6, directed=True),
    "routes": lambda: ag.problems.CVRP([0, 3, 4, 5, 2, 6], 10, 3),
    "portfolio": lambda: ag.problems.Portfolio(np.diag([1.0, 2, 3, 4]), 0.8),
    "oracle": lambda: ag.problems.Oracle(np.sign, 3, "max"),
}
forks = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(params=PROBLEMS)
def solved(request):
    """A problem, costs full of ties, and their solutions taken one row at a time."""
    problem = PROBLEMS[request.param]()
    costs = np.random.default_rng(0).integers(0, 4, (1500, *problem.shape)).astype(float)
    return problem, costs, np.array([problem.solve(own) for own in costs])


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_a_rows_answer_depends_on_neither_the_batch_nor_the_threads(solved, threads):
    problem, costs, expected = solved
    ag.set_threads(threads)
    try:
        np.testing.assert_array_equal(copy.copy(problem).solve(costs), expected)
        np.testing.assert_array_equal(problem.solve(costs[::-1]), expected[::-1])
    finally:
        ag.set_threads(None)


def test_a_problem_that_has_proved_quick_still_names_a_bad_row(solved):
    problem, costs, expected = solved
    for _ in range(3):  # the first call may compile, and so seem slow
        np.testing.assert_array_equal(problem.solve(np.asfortranarray(costs[:2])), expected[:2])
    costs[1].flat[0] = np.nan
    with pytest.raises(ag.InputError, match="row 1 has a cost of NaN"):
        problem.solve(costs[:2])
    np.testing.assert_array_equal(problem.solve(costs[:2], on_failure="nan")[0], expected[0])


def test_a_problem_that_has_proved_quick_still_checks_its_data():
    problem, values = ag.problems.TopK(3, 1), np.array([[3.0, 1, 2], [1, 2, 3]])
    for _ in range(3):
        assert problem.solve(values, k=np.array([2, 0])).tolist() == [[1, 0, 1], [0, 0, 0]]
    for data, message in [
        ({"k": np.array([1, 4])}, "row 1 has k = 4"),
        ({"k": np.array([1.5, 1])}, "row 0 has k = 1.5"),
        ({"k": np.array([1])}, r"k has shape \(1,\)"),
        ({"k": np.array(["1", "2"])}, "real numbers"),
        ({"K": np.array([1, 1])}, "no data 'K'"),
    ]:
        with pytest.raises(ag.InputError, match=message):
            problem.solve(values, **data)


def test_a_pickled_problem_gives_the_same_answers(solved):
    problem, costs, expected = solved
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(problem)).solve(costs), expected)


@pytest.mark.slow
def test_several_threads_may_share_a_problem(solved):
    problem, costs, expected = solved
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda shift: problem.solve(np.roll(costs, shift, 0)), range(12))
    for shift, result in enumerate(results):
        np.testing.assert_array_equal(result, np.roll(expected, shift, 0))


@pytest.mark.slow
@forks
def test_a_problem_survives_a_fork_after_its_threads_have_run(solved):
    problem, costs, expected = solved
    copy.copy(problem).solve(costs)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(problem.solve, (costs,)).get(timeout=120)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.slow
@forks
@pytest.mark.parametrize(
    ("name", "start"), [("two resources", "fork"), ("milp", "fork"), ("milp", "spawn")]
)
def test_dataloader_workers_may_solve(start, name):
    problem = PROBLEMS[name]()
    costs = np.random.default_rng(0).random((4, 50, *problem.shape))
    expected = problem.solve(costs)
    workers = {
        "num_workers": 2 if start == "fork" else 1,
        "multiprocessing_context": start,
        "timeout": 300,
    }
    loader = torch.utils.data.DataLoader(costs, None, collate_fn=problem.solve, **workers)
    np.testing.assert_array_equal(list(loader), expected)


def test_a_batch_is_freed_without_a_garbage_collection():
    costs = np.random.default_rng(0).random((4000, 9))
    gc.disable()
    try:
        memory = weakref.ref(ag.problems.Assignment(3).solve(costs.reshape(-1, 3, 3)).base)
        until(lambda: memory() is None)  # a pool's thread lets go just after it has answered
    finally:
        gc.enable()


def test_a_problem_is_immutable_and_keeps_its_own_arrays():
    weights = np.array([1.0, 2.0])
    problem = ag.problems.Knapsack(weights, 2)
    weights[1] = 9
    assert problem.solve([1, 5]).tolist() == [0, 1]
    with pytest.raises(AttributeError, match="immutable"):
        problem.capacity = 3
    with pytest.raises(ValueError, match="read-only"):
        problem.weights[0] = 3


@on(ALL)
def test_solve_info_reports_every_row_without_raising(interface):
    costs = np.array([[1, 1, 2, 2], [np.nan, 1, 1, 1], [np.inf, 1, np.inf, 1]], np.float32)
    info = interface.call(cases.diamond().solve_info, costs)
    assert info.status.tolist() == [Status.OPTIMAL, Status.INVALID_COSTS, Status.INFEASIBLE]
    np.testing.assert_array_equal(info.solutions, [cases.UPPER, [np.nan] * 4, [np.nan] * 4])
    np.testing.assert_array_equal(info.objectives, np.float32([2, np.nan, np.nan]), strict=True)
    assert info.gap.tolist() == [0, np.inf, np.inf]


def test_an_error_carries_the_full_batch_index_through_pickling():
    costs = np.ones((2, 3, 4))
    costs[1, 2, 0] = -np.inf
    with pytest.raises(ag.InputError, match=r"row \(1, 2\) has a cost of -inf") as caught:
        cases.diamond().solve(costs)
    assert pickle.loads(pickle.dumps(caught.value)).index == (1, 2)


@on(USUAL)
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
def test_integer_costs_give_float_solutions(interface, dtype):
    solutions = interface.call(ag.problems.TopK(3, 1).solve, np.array([[0, 1, 0]], dtype))
    np.testing.assert_array_equal(solutions, [[0.0, 1.0, 0.0]], strict=True)


@on([NUMPY, TORCH, JAX, JIT])
@pytest.mark.parametrize("capacity", [2**24 + 1, float(2**24 + 1), np.array([2.0**24 + 1])])
def test_data_keeps_its_precision_beside_float32_costs(interface, capacity):
    problem, values = ag.problems.Knapsack([2**24, 1], 1), np.float32([[2, 1]])
    with jax.enable_x64(False):
        assert interface.call(lambda v: problem.solve(v, capacity=capacity), values).sum() == 2


@on([interface for interface in ALL if interface.per_row])
def test_rows_of_data_may_share_the_costs(interface):
    problem = ag.problems.TopK(3, 1)
    solutions = interface.call(lambda k: problem.solve([1.0, 3.0, 2.0], k=k), [1, 2])
    assert solutions.tolist() == [[0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k.solve(np.ones(6), capacities=[1, 2]), "no data 'capacities'.*capacity"),
        (lambda k: k.solve(np.ones((3, 6)), capacity=[1, 2, 3]), r"\(3,\). Pass shape \(3, 2\)"),
        (lambda k: k.solve(np.ones(6), on_failure="skip"), "on_failure must be"),
        (lambda k: k.solve(1.0), r"shape \(\)"),
        (lambda k: k.solve(np.ones(6) * 1j), "real numbers"),
        (lambda k: k.solve(torch.ones(6) * 1j), "real numbers"),
        (lambda k: k.solve([[1] * 6, [1]]), "real numbers"),
        (lambda _: ag.layers.DBB(np.argmin), "Oracle"),
        (lambda _: ag.set_threads(0), "number of threads"),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call(cases.small_knapsack())

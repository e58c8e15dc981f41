"""Directed tours, and the time limit of any tour."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cases
import numpy as np
import public_data
import pytest
from interfaces import USUAL, on
from tours import distances, length
from waiting import ctrl_c_at_work

import argrad as ag
from argrad.problems import TSP, Batch, Status
from argrad.problems.io import stored

inf = np.inf
ONE_WAY = [[0.0, 9, 1], [1, 0, 9], [9, 1, 0]]
KINDS = {
    "roads": lambda rng, n: distances(rng.random((n, 2))) * rng.uniform(1, 1.3, (n, n)),
    "negative": lambda rng, n: rng.normal(size=(n, n)),
    "tied": lambda rng, n: rng.integers(-1, 2, (n, n)) * 1.0,
    "float32": lambda rng, n: rng.normal(size=(n, n)).astype(np.float32),
    "forbidden": lambda rng, n: np.where(rng.random((n, n)) < 0.5, inf, rng.normal(size=(n, n))),
    "offset": lambda rng, n: rng.integers(9, size=(n, n)) + rng.choice([-1e14, 1e14]),
    "tolls": lambda rng, n: rng.integers(9, size=(n, n)) + 1e11 * rng.integers(9, size=n),
    "big M": lambda rng, n: rng.integers(9, size=(n, n)) + 1e14 * (rng.random((n, n)) < 0.6),
    "tiny": lambda rng, n: 1e-200 * rng.random((n, n)),
}


def by_dynamic_program(matrix):
    n = len(matrix)
    least = np.full((2**n, n), inf)
    least[1, 0] = 0
    for visited in range(1, 2**n, 2):
        (others,) = np.nonzero(~visited >> np.arange(n) & 1)
        least[visited | 1 << others, others] = (least[visited, :, None] + matrix[:, others]).min(0)
    return (least[-1] + matrix[:, 0]).min()


@pytest.mark.parametrize("kind", KINDS)
def test_directed_tours_match_enumeration(kind):
    rng = np.random.default_rng(0)
    for n in range(3, 8):
        problem, every = TSP(n, directed=True), cases.circuits(n)
        costs = np.array([KINDS[kind](rng, n) for _ in range(20)])
        for own, w in zip(costs, problem.solve(costs, on_failure="nan"), strict=True):
            objectives = cases.objectives(every, own.astype(float))
            found = objectives[(every == w).all((1, 2))].min(initial=inf)
            assert found == objectives.min()
            assert np.isnan(w).all() == (found == inf)


@pytest.mark.parametrize("kind", KINDS)
def test_larger_tours_and_highs_match_a_dynamic_program(kind):
    problem, matrix = TSP(12, directed=True), KINDS[kind](np.random.default_rng(1), 12)
    with ThreadPoolExecutor(1) as own_thread:  # other tests may have run HiGHS on this one
        other = own_thread.submit(problem._solver._on_highs, matrix.ravel()).result().solution
    for w in (problem.solve(matrix), other.reshape(12, 12)):
        found = length(matrix.astype(float), problem.tour(w))
        assert found == pytest.approx(by_dynamic_program(matrix), rel=1e-15, abs=0)


@pytest.mark.parametrize(("name", "optimum"), [("br17", 39), ("ftv33", 1286), ("ft53", 6905)])
def test_published_optima_are_proved(name, optimum):
    text = (public_data.folder("atsp") / f"{name}.atsp").read_text()
    numbers = np.array(text.split("SECTION")[1].replace("EOF", "").split(), float)
    n = round(len(numbers) ** 0.5)
    info = TSP(n, directed=True).solve_info(numbers.reshape(n, n))
    assert (info.status, info.objectives) == (Status.OPTIMAL, optimum)


@on(USUAL)
def test_a_tour_follows_its_arcs_whatever_the_diagonal(interface):
    problem = TSP(3, directed=True)
    costs = np.array([ONE_WAY - 99 * np.eye(3), np.transpose(ONE_WAY) + np.diag([inf] * 3)])
    tours = interface.call(lambda c: problem.tour(problem.solve(problem.edge_costs(c))), costs)
    assert tours.tolist() == [[0, 2, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    "w", [np.eye(4), np.eye(4)[[1, 0, 3, 2]], np.eye(4)[[1, 2, 3, 1]], 0.9 * cases.circuits(4)[0]]
)
def test_only_one_circuit_is_a_solution(w):
    problem, costs = TSP(4, directed=True), np.ones((4, 4))
    with pytest.raises(ag.InputError, match="not one tour"):
        problem.tour(w)
    with pytest.raises(ag.InputError, match="solutions"):
        ag.losses.SPOPlus(problem)(costs, costs, w)


def test_regret_takes_the_worst_tie_and_a_batch_mixes_sizes():
    problem, costs = TSP(5, directed=True), np.random.default_rng(0).random((5, 5))
    objectives = cases.objectives(cases.circuits(5), costs)
    assert ag.metrics.regret(problem, np.ones((5, 5)), costs) == pytest.approx(np.ptp(objectives))
    w = Batch([TSP(3, directed=True), problem]).solve(np.append(ONE_WAY, costs))
    assert w @ np.append(ONE_WAY, costs) == pytest.approx(3 + objectives.min())


def test_a_tour_that_an_earlier_release_stored_is_undirected():
    assert stored.rebuild({"kind": "tsp"}, {"problem.n": np.array(5)}).shape == (10,)


def hard(directed, time_limit):
    problem = pickle.loads(pickle.dumps(TSP(400, directed, time_limit)))
    return problem, problem.edge_costs(distances(np.random.default_rng(0).random((400, 2))))


@pytest.mark.parametrize("directed", [False, True])
def test_a_time_limit_leaves_the_best_tour_found(directed):
    problem, costs = hard(directed, 0.05)
    with pytest.raises(ag.TimeLimitError, match="incumbent"):
        problem.solve(costs)
    assert sorted(problem.tour(problem.solve(costs, on_failure="incumbent"))) == list(range(400))
    assert problem.solve_info(costs).status == Status.TIME_LIMIT


def test_a_limit_that_is_not_reached_changes_no_tie(monkeypatch):
    monkeypatch.setattr("argrad.solvers.tsp.branch_and_cut._FIRST_TRY", 1e-6)
    costs = np.random.default_rng(0).integers(3, size=(5, 30, 30)).astype(float)
    costs[4, :, 7] = inf
    limited, free = (TSP(30, True, x).solve_info(costs) for x in (600, None))
    np.testing.assert_equal(limited, free)


def test_ctrl_c_does_not_wait_for_the_limit():
    problem, costs = hard(True, 600)
    with pytest.raises(KeyboardInterrupt), ctrl_c_at_work():
        problem.solve(costs)


def test_a_table_must_list_its_nodes_in_one_order():
    table = pytest.importorskip("pandas").DataFrame(ONE_WAY, list("abc"), list("abc"))
    problem = TSP(3, directed=True)
    assert problem.tour(problem.solve(table)).tolist() == [0, 2, 1]
    for call in (problem.solve, problem.edge_costs):
        with pytest.raises(ag.InputError, match="rows in another order than its columns"):
            call(table.iloc[::-1])


def test_an_option_that_a_call_lacks_is_named():
    with pytest.raises(ag.InputError, match="on_failure is no option of this call"):
        TSP(3, directed=True, time_limit=1).solve_info(ONE_WAY, on_failure="incumbent")

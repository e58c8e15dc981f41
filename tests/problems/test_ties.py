"""Where predictions tie, the regret is that of the worst tied decision, by brute force."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import cases
import numpy as np
import pytest
from interfaces import COMPILED, JIT, NUMPY, USUAL, on
from scipy.optimize import linprog

import argrad as ag
from argrad import problems as P
from argrad.fit import DecisionRegressor
from argrad.fit._reader import Reader
from argrad.metrics import normalized_regret, regret

inf = np.inf
GRID, PAIRS = P.ShortestPath.grid(3, 3), list(itertools.combinations(range(5), 2))
PATHS = cases.simple_paths(GRID.arcs.tolist(), 0, 8)
TWO_WAY = [(0, 1), (1, 3), (0, 2), (2, 3), (1, 2), (2, 1)]
PACKINGS = cases.packings(cases.WEIGHTS, cases.CAPACITY)
POINTS = np.array([x for x in itertools.product(range(-2, 3), repeat=3) if abs(sum(x)) <= 2], float)


def reachable(edges, start):
    """Which sets of edges among five nodes connect them all."""
    adjacency = np.tile(np.eye(5), (len(edges), 1, 1))
    adjacency[:, *zip(*PAIRS, strict=True)] = edges
    return np.linalg.matrix_power(adjacency + adjacency.swapaxes(1, 2), 4)[:, start].all(1)


EDGES = cases.subsets(10)[reachable(cases.subsets(10), 0)]
DEGREES = EDGES @ np.array([[node in pair for node in range(5)] for pair in PAIRS])


def oracle(every, fixed=None, **options):
    extra = 0 if fixed is None else np.array([fixed(w) for w in every])

    def solve(costs):
        assert costs.min() >= options.get("cost_floor", -inf)
        scores = cases.objectives(every, costs) + extra
        scores[(every[:, costs == inf] != 0).any(1)] = inf
        return every[scores.argmin()] if scores.min() < inf else None

    return P.Oracle(solve, every.shape[1], fixed=fixed, **options)


CASES = {
    "top-k": (P.TopK(6, 3), cases.subsets(6)[cases.subsets(6).sum(1) == 3]),
    "grid": (GRID, PATHS),
    "two-way arcs": (P.ShortestPath(TWO_WAY, 0, 3), cases.simple_paths(TWO_WAY, 0, 3)),
    "knapsack": (P.Knapsack(cases.WEIGHTS[0], 15), cases.packings(cases.WEIGHTS[0], 15)),
    "two resources": (cases.small_knapsack(), PACKINGS),
    "assignment": (P.Assignment((3, 4)), cases.matchings(3, 4)),
    "tree": (P.SpanningTree(PAIRS), EDGES[EDGES.sum(1) == 4]),
    "tour": (P.TSP(5), EDGES[(DEGREES == 2).all(1)]),
    "binary MILP": (cases.knapsack_milp(), PACKINGS),
    "integer MILP": (P.MILP((np.ones(3), -2, 2), (-2, 2), 1), POINTS),
    "LP": (P.MILP((np.ones(3), -2 / 3, 2 / 3), (-2 / 3, 2 / 3)), POINTS / 3),
    "portfolio": (P.Portfolio(np.eye(4), inf), np.eye(4)),
    "oracle": (oracle(POINTS), POINTS),
    "oracle with a floor": (oracle(PATHS, cost_floor=0), PATHS),
    "parallel": (P.Parallel(GRID, ThreadPoolExecutor(1)), PATHS),
    "pool": (P.SolutionPool(GRID, 0.5), PATHS),
}


def brute_force(problem, every, pred, costs, fixed=0.0):
    sign, every, found = (-1) ** (problem.sense == "max"), every.reshape(len(every), -1), []
    for p, c in zip(pred.reshape(len(pred), -1), costs.reshape(len(pred), -1), strict=True):
        p = p if problem.cost_floor is None else np.maximum(p, problem.cost_floor)
        p = np.where(np.isinf(c), c, p)
        guess, truth = (
            np.where(every[:, np.isinf(x)].any(1), inf, every @ np.where(np.isinf(x), 0, sign * x))
            + fixed
            for x in (p, c)
        )
        is_tied = guess <= guess.min() + 1e-13 * abs(p[np.isfinite(p)]).max()
        found.append(truth[is_tied].max() - truth.min())
    return np.array(found)


def draws(name, seed, rows=40):
    """Predictions from a few levels, and the first all equal."""
    rng, shape = np.random.default_rng(seed), (rows, *CASES[name][0].shape)
    pred = rng.integers(name == "two-way arcs", 3, shape).astype(float)
    pred[0], pred[1] = 1, name == "two-way arcs"
    return pred, rng.uniform(0.1, 5, shape), rng


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("of_pred", "of_costs"), [(1, 1), (0.1, 1e9), (1e12, 1e-9), (1e-20, 1)])
def test_the_regret_is_that_of_the_worst_tie_at_any_scale(name, of_pred, of_costs):
    (problem, every), (pred, costs, _) = CASES[name], draws(name, 0)
    ours = regret(problem, pred * of_pred, costs * of_costs) / of_costs
    np.testing.assert_allclose(ours, brute_force(problem, every, pred, costs), atol=1e-9)
    assert (ours > regret(problem, pred, costs, ties="solver") + 1e-6).any()


@pytest.mark.parametrize("name", CASES)
def test_a_near_tie_is_no_tie_and_hides_none(name):
    (problem, every), (pred, costs, rng) = CASES[name], draws(name, 1)
    gap = 1e-5 if name in ("LP", "portfolio") else 1e-8
    pred = 1 + pred + gap * (rng.random(pred.shape) < 0.3)
    expected = brute_force(problem, every, pred, costs)
    np.testing.assert_allclose(regret(problem, pred, costs), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "big"),
    [(x, big) for x in CASES for big in (inf, 1e30) if big == inf or CASES[x][1].min() >= 0],
)
def test_a_big_m_counts_only_if_a_tie_uses_it_and_a_forbidden_variable_never(name, big):
    (problem, every), (pred, costs, rng) = CASES[name], draws(name, 2)
    rows, sign = np.arange(len(pred)), (-1) ** (problem.sense == "max")
    places = rng.integers(pred[0].size, size=len(pred))
    costs.reshape(len(pred), -1)[rows, places] = sign * big
    pred.reshape(len(pred), -1)[rows[::4], places[::4]] = sign * inf
    pred.reshape(len(pred), -1)[rows[1::4], places[1::4]] = sign * 9
    expected = brute_force(problem, every, pred, costs)
    np.testing.assert_allclose(regret(problem, pred, costs), expected, atol=1e-9)


def test_a_fixed_term_counts_in_the_ties_and_in_the_regret():
    problem, (pred, costs, _) = oracle(POINTS, lambda w: w @ w), draws("oracle", 3)
    expected = brute_force(problem, POINTS, pred, costs, (POINTS**2).sum(1))
    np.testing.assert_allclose(regret(problem, pred, costs), expected, atol=1e-12)


@on([*USUAL, COMPILED])
def test_a_collapsed_model_cannot_win_by_the_order_of_the_items(interface):
    problem, values = P.TopK(4, 2), [[4.0, 3, 2, 1], [1, 2, 3, 4]]
    for ties, expected in {"worst": [4, 4], "solver": [0, 4]}.items():
        lost = interface.call(
            lambda *x, t=ties: regret(problem, *x, ties=t), np.zeros((2, 4)), values
        )
        assert lost.tolist() == expected


@on(USUAL[:5])
def test_float32_ties_with_data_for_each_instance(interface):
    problem, (pred, costs, rng) = CASES["knapsack"][0], draws("knapsack", 4, 6)
    pred, costs, limits = np.float32(pred), np.float32(costs), rng.integers(5, 20, 6)
    ours = interface.call(lambda p, c, x: regret(problem, p, c, capacity=x), pred, costs, limits)
    every = [cases.packings(cases.WEIGHTS[0], limit) for limit in limits]
    expected = [brute_force(problem, every[i], pred[[i]], costs[[i]])[0] for i in range(6)]
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_predictions_that_differ_by_1e_9_do_not_tie():
    pred = [[1 + 1e-9, 1, 1, 1], [1, 1, 1 + 1e-9, 1]]
    for problem in (cases.diamond(), cases.diamond_milp()):
        assert regret(problem, pred, [[5, 5, 1, 1], [1, 1, 5, 5]]).tolist() == [0, 0]


def test_sums_that_differ_by_rounding_tie():
    assert regret(cases.diamond(), [0.1, 0.2, 0.3, 0], [5, 5, 1, 1]) == 8


def test_vehicle_routes_tie():
    problem, costs = P.CVRP([0, 1, 1, 1], 2, 3), np.random.default_rng(0).random(6)
    every = np.unique(problem.solve(np.random.default_rng(1).normal(size=(200, 6))), axis=0)
    assert len(every) == 4  # three single trips, or one of three pairs and a single one
    np.testing.assert_allclose(regret(problem, np.zeros(6), costs), np.ptp(every @ costs))


def test_a_curved_set_has_ties_only_where_the_predictions_have():
    rng = np.random.default_rng(0)
    problem, (pred, returns) = P.Portfolio(np.eye(3), 0.5), rng.random((2, 30, 3))
    own = regret(problem, pred, returns, ties="solver")
    np.testing.assert_array_equal(regret(problem, pred, returns), own)
    spread = ((problem.solve(returns) - problem.solve(-returns)) * returns).sum(1)
    np.testing.assert_allclose(regret(problem, np.ones((30, 3)), returns), spread, atol=1e-9)


@pytest.mark.parametrize("build", [lambda x: x, cases.on_highs])
def test_the_worst_tie_of_a_random_lp_is_the_optimum_over_its_face(build):
    rng = np.random.default_rng(0)
    a, costs = rng.uniform(0.1, 1, (6, 9)), rng.random((6, 9))
    problem = build(P.MILP((a, -inf, 1), (0, 2), sense="max"))
    best, pred = problem.solve_info(costs).objectives, a + a[::-1]  # parallel to a face
    faces = zip(costs, pred, problem.solve_info(pred).objectives, strict=True)
    worst = [linprog(c, a, np.ones(6), [p], [z], (0, 2)).fun for c, p, z in faces]
    np.testing.assert_allclose(regret(problem, pred, costs), best - worst, atol=1e-6)


@on([NUMPY, JIT])
def test_a_ray_of_ties_has_infinite_regret(interface):
    problem = P.MILP(([1, 1], 1, inf))
    pred, costs = [[0.0, 1], [1e-9, 1], [1, 1]], [[1.0, 2]] * 3
    assert interface.call(lambda *x: regret(problem, *x), pred, costs).tolist() == [inf, 0, 1]
    assert normalized_regret(problem, pred, costs) == inf


def test_costs_lifted_to_the_floor_tie():
    two_way, truth = CASES["two-way arcs"][0], [[1, 1, 3, 3, 9, 9], [3, 3, 1, 1, 9, 9]]
    assert regret(two_way, [[-1, -2, -3, -4, 1, 1]] * 2, truth).tolist() == [4, 4]
    assert (regret(two_way, -np.ones((2, 6)), truth) >= 4).all()  # with a cycle of zeros
    terrain = np.array([[1.0, 2, 1], [7, 99, 3], [1, 8, 1]])
    pred = np.where(terrain == 99, 1, -1.0)
    lost = regret(P.TerrainPath(3), np.stack([pred, pred]), np.stack([terrain, terrain.T]))
    assert lost.tolist() == [10, 10]


def test_a_failure_while_looking_for_ties_is_not_hidden():
    def solve(costs):
        return np.eye(2)[np.array([[0, 1, 2].index(x) for x in costs]).argmin()]

    problem, pred, costs = P.Oracle(solve, 2), [[1.0, 1]], [[1.0, 2]]
    with pytest.raises(ag.SolverError, match=r'(?s)row 0 could not be solved.*ties="solver"'):
        regret(problem, pred, costs)
    assert np.isnan(regret(problem, pred, costs, on_failure="nan")).all()
    assert regret(problem, pred, costs, ties="solver") == 0


def test_failed_rows_are_nan_and_spare_the_others():
    pred = [[1, 1, 1, 1], [inf, 1, inf, 1], [np.nan, 1, 1, 1]]
    lost = regret(cases.diamond(), pred, [[1, 1, 2, 2]] * 3, on_failure="nan")
    np.testing.assert_array_equal(lost, [2, np.nan, np.nan])


def test_the_estimator_scores_ties_at_their_worst():
    problem, values = P.TopK(4, 2), np.tile([4.0, 3, 2, 1], (8, 1))
    x, options = np.ones((8, 4, 1)), {"model": "linear", "method": "squared_error"}
    fitted = DecisionRegressor(problem, **options, verbose=False).fit(x, np.ones((8, 4)))
    assert fitted.score(x, values) == fitted.score(x, values[:, ::-1]) == -4 / 7
    for chosen in problem.solve(values), problem.solve(values[:, ::-1]):
        rows = Reader.learn(problem, x, {"solutions": chosen})[1]
        assert rows.losses(np.zeros((8, 4))).tolist() == [4] * 8
        assert rows.losses(np.tile([1.0, 0, 0, 1], (8, 1))).tolist() == [2] * 8


def test_a_tied_baseline_does_not_make_an_uninformed_model_better():
    rng = np.random.default_rng(0)
    problem, half = P.TopK(6, 2), rng.integers(0, 2, (50, 6))
    options = {"model": "linear", "method": "squared_error", "verbose": False}
    fitted = DecisionRegressor(problem, **options).fit(rng.random((100, 3)), np.r_[half, 1 - half])
    report = fitted.report(rng.random((300, 3)), rng.integers(0, 2, (300, 6)))
    assert "better" not in report.verdict.lower()

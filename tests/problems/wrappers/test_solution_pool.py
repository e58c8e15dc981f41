import pickle
from concurrent.futures import ThreadPoolExecutor

import cases
import numpy as np
import pytest
from cases import LOWER, UPPER
from interfaces import ALL, on

import argrad as ag
from argrad.fit import linear
from argrad.layers import DBB, NID
from argrad.losses import SPOPlus
from argrad.problems import Oracle, Parallel, ShortestPath, SolutionPool, TopK
from argrad.problems.wrappers import seen

inf, nan = np.inf, np.nan
GRID = ShortestPath.grid(4, 4)
PATHS = cases.simple_paths(GRID.arcs, 0, 15)
PACKINGS = cases.packings(cases.WEIGHTS, cases.CAPACITY)


def draw(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


@on(ALL)
def test_pooled_gradients_are_those_of_the_problem_cut_down_to_the_pool(interface):
    few, (pred, costs) = PACKINGS[3::4], draw(2, 8, 6)
    pool = SolutionPool(cases.small_knapsack(), 1, few)
    cut_down = Oracle(lambda values: cases.best(few, values, "max"), 6, "max")
    expected = DBB(cut_down, 5).vjp(pred)[1](costs)
    assert expected.any()
    np.testing.assert_allclose(interface.vjp(DBB(pool, 5), pred, costs), expected)
    labelled = (pred, costs, cut_down.solve(costs))
    gradient = interface.loss_gradient(SPOPlus(pool, "sum"), *labelled)
    np.testing.assert_allclose(gradient, SPOPlus(cut_down, "sum").value_and_grad(*labelled)[1])
    assert (pool.pooled, pool.exact) == (24, 0)


@pytest.mark.parametrize("shape", [(2, 3), (1, 4), (4, 1)])
@pytest.mark.parametrize("rows", [1, 4])
def test_instances_may_be_matrices(shape, rows):
    problem, (pred, costs) = ag.problems.Assignment(shape), draw(2, rows, *shape)
    pool = SolutionPool(problem, 0.5, cases.matchings(*shape))
    for gradient in (
        lambda own: DBB(own, 5).vjp(pred)[1](costs),
        lambda own: SPOPlus(own).value_and_grad(pred, costs)[1],
    ):
        np.testing.assert_allclose(gradient(pool), gradient(problem))


@pytest.mark.parametrize("share", [0, 0.3, 0.95])
def test_the_share_holds_to_within_one_solve_and_the_rest_reach_the_solver(share):
    calls, total = [], 0
    pool = SolutionPool(Oracle(lambda c: calls.append(0) or GRID.solve(c), 24), share, PATHS[:1])
    for rows in np.random.default_rng(0).integers(0, 9, 100):
        NID(pool)(draw(rows, 24, seed=total))
        total += rows
        assert abs(pool.pooled - share * total) < 1
    assert pool.exact == len(calls) == total - pool.pooled


def test_the_seed_picks_the_rows_and_a_pickled_copy_carries_on_alike():
    pools, pred = [SolutionPool(GRID, 0.8, PATHS[:1], seed) for seed in (0, 0, 1)], draw(2, 40, 24)
    first, same, other = (NID(pool)(pred[0]) for pool in pools)
    assert (first == same).all()
    assert (first != other).any()
    copied = pickle.loads(pickle.dumps(pools[0]))
    np.testing.assert_array_equal(NID(copied)(pred[1]), NID(pools[0])(pred[1]))
    assert (copied.pooled, copied.exact) == (pools[0].pooled, pools[0].exact) == (64, 16)


@pytest.mark.parametrize(
    "report",
    [
        lambda problem, costs: problem.solve(costs),
        lambda problem, costs: problem.solve_info(costs).solutions,
        lambda problem, costs: problem.decide(costs),
        lambda problem, costs: ag.metrics.regret(problem, costs, costs[::-1]),
        lambda problem, costs: ag.data.DecisionDataset(problem, costs, costs).solutions,
        lambda problem, costs: SPOPlus(problem, "none")(costs[::-1] + costs / 2, costs),
    ],
)
def test_reports_and_labels_are_exact_and_feed_the_pool(report):
    pool, costs = SolutionPool(GRID, 1, PATHS[:1]), draw(12, 24)
    np.testing.assert_allclose(report(pool, costs), report(GRID, costs))
    expected = np.unique([PATHS[0], *cases.best(PATHS, costs)], axis=0)
    assert sorted(pool.solutions.tolist()) == expected.tolist()
    assert pool.exact == 0


def test_an_empty_pool_asks_the_solver_and_catches_up_later():
    pool, pred = SolutionPool(GRID, 0.5), draw(10, 24)
    assert pool.solutions.shape == (0, 24)
    np.testing.assert_array_equal(NID(pool)(pred), cases.best(PATHS, pred))
    assert (pool.pooled, pool.exact) == (0, 10)
    NID(pool)(pred)
    assert (pool.pooled, pool.exact) == (10, 10)


def test_a_forbidden_variable_is_never_used_and_nan_is_an_error():
    layer = NID(SolutionPool(cases.diamond(), 1, [UPPER]))
    pred = [[9, 9, inf, 1], [inf, 1, 9, 9], [9, 9, 1, 1]]
    assert layer(pred).tolist() == [UPPER, LOWER, UPPER]
    with pytest.raises(ag.InfeasibleError, match="row 1 is infeasible: there is no path"):
        layer([[1, 1, 1, 1], [inf, 1, inf, 1]])
    for bad in (nan, -inf):
        with pytest.raises(ag.InputError, match="row 1 has a cost of"):
            layer([[1, 1, 1, 1], [1, 1, bad, 1]])
    assert layer.problem.solutions.tolist() == [UPPER, LOWER]


@pytest.mark.parametrize("rows", [1, 64, 150])
def test_each_row_gets_the_cheapest_solution_that_avoids_its_forbidden_variables(rows):
    rng = np.random.default_rng(rows)
    known = rng.normal(size=(40, 11)) * (rng.random((40, 11)) < rng.random((40, 1)))
    known[0] = 0
    pred, forbidden = rng.normal(size=(rows, 11)), rng.random((rows, 11)) < 0.1
    scores = np.where(forbidden @ (known != 0).T, inf, pred @ known.T)
    pool = SolutionPool(Oracle(np.zeros_like, 11), 1, known)
    w = NID(pool)(np.where(forbidden, inf, pred))
    np.testing.assert_array_equal(w, known[scores.argmin(1)])


def test_failed_rows_and_overflowed_gradients_are_as_without_a_pool():
    pred = [[1, 1, 2, 2], [nan, 1, 1, 1], [1, 1, 2, 2], [inf, 1, 2, 2]]
    upstream = [[nan, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]]
    results = []
    for problem in (cases.diamond(), SolutionPool(cases.diamond(), 1, [UPPER, LOWER])):
        w, pullback = DBB(problem, 4).vjp(pred, on_failure="nan")
        results.append([w, pullback(upstream)])
    np.testing.assert_array_equal(*results)


@on([one for one in ALL if one.name in ("numpy", "torch compile", "jax jit", "jax vmap")])
def test_a_solution_serves_only_the_data_that_it_was_found_for(interface):
    pool = SolutionPool(TopK(4, 1), 1, [[1, 0, 0, 0]])
    pool.solve([[4.0, 3, 2, 1]] * 2, k=[2, 3])
    w = interface.call(lambda p, k: DBB(pool)(p, k=k), [[1.0, 2, 3, 4]] * 3, [3, 0, 2])
    assert w.tolist() == [[1, 1, 1, 0], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert NID(pool)([1.0, 2, 3, 4]).tolist() == [1, 0, 0, 0]
    assert pool.solutions.tolist() == [[1, 0, 0, 0]]


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_spo_plus_lies_between_zero_and_the_exact_loss(scale):
    pred, costs = scale * draw(2, 200, 24)
    pool, labels = SolutionPool(GRID, 0.99, PATHS[:1]), GRID.solve(costs)
    loss, exact = (SPOPlus(one, "none")(pred + costs, costs, labels) for one in (pool, GRID))
    assert (loss >= 0).all()
    assert (loss <= exact + 1e-12 * scale).all()
    assert 0 < loss.sum() < exact.sum()


@pytest.mark.parametrize("seed", range(5))
def test_dbb_gives_no_gradient_for_mixing_pooled_and_exact_answers(seed):
    rng = np.random.default_rng(seed)
    pred, upstream = rng.integers(0, 3, (50, 24)).astype(np.float32), rng.normal(size=(50, 24))
    upstream[::2] = 0
    pool = SolutionPool(GRID, 0.5, PATHS[:1], seed)
    gradient = DBB(pool, 1).vjp(pred)[1](upstream)
    assert not gradient[::2].any()
    assert gradient[1::2].any()
    assert ((gradient * upstream).sum(axis=1) <= 0).all()  # the move lowers the linearised loss


@pytest.mark.parametrize("method", [DBB, SPOPlus])
def test_training_on_a_twentieth_of_the_solves_ends_near_the_same_regret(method):
    plain, x, costs = ag.data.shortest_path(900, degree=6)
    regrets = []
    for problem in (plain, SolutionPool(plain, 0.95)):
        dataset, rng = (
            ag.data.DecisionDataset(plain, x[:400], costs[:400]),
            np.random.default_rng(0),
        )
        start = linear.LinearModel(rng.normal(1, 0.1, (6, 40)))
        model = linear.train(start, method(problem), dataset, 30, rng, lambda: None)
        regrets.append(ag.metrics.normalized_regret(plain, model.predict(x[400:]), costs[400:]))
    untrained = ag.metrics.normalized_regret(plain, start.predict(x[400:]), costs[400:])
    assert regrets[1] < 1.2 * regrets[0] < untrained / 2


def test_a_full_pool_drops_the_solution_longest_unused(monkeypatch):
    monkeypatch.setattr(seen, "MAX_NUMBERS", 3 * 5)
    pool, unit = SolutionPool(TopK(5, 1), 1), np.eye(5)
    pool.solve(unit[[0, 1, 2, 2]])
    NID(pool)(unit[0])
    pool.solve(unit[3])
    assert sorted(pool.solutions.argmax(1)) == [0, 2, 3]
    pool.solve(unit[1])
    assert sorted(pool.solutions.argmax(1)) == [0, 1, 3]


def test_a_float32_call_does_not_round_what_the_pool_keeps():
    pool = SolutionPool(Oracle(lambda _: [[0.1, -0.0]], (1, 2)), 1, [[0.1, 0.0]])
    assert pool.solve(np.float32([[1, 1]])).dtype == np.float32
    assert pool.solutions.tolist() == [[[0.1, 0]]]


def test_threads_may_share_a_pool_over_a_parallel_problem():
    with ThreadPoolExecutor(2) as workers, ThreadPoolExecutor(4) as callers:
        pool = SolutionPool(Parallel(GRID, workers), 0.75, PATHS[:1])
        w = np.concatenate(list(callers.map(NID(pool), draw(100, 8, 24))))
    assert (w[:, None] == PATHS).all(-1).any(-1).all()
    assert (pool.pooled, pool.exact) == (600, 200)
    assert len(np.unique(pool.solutions, axis=0)) == len(pool.solutions)
    assert pickle.loads(pickle.dumps(pool)).arcs.tolist() == GRID.arcs.tolist()


def test_a_pickle_with_other_hashes_still_knows_its_solutions():
    solutions = np.unique(GRID.solve(draw(40, 24)), axis=0)
    pool = SolutionPool(GRID, 0.5, solutions)
    del pool._state.seen.keys
    pool._state.seen.places = {-place: place for place in range(len(solutions))}
    copied = pickle.loads(pickle.dumps(pool))
    ag.losses.NCE(copied)(-solutions, solutions=solutions)
    assert len(copied._state.seen) == len(solutions)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GRID, 95), "from 0 to 1, not 95"),
        ((GRID, nan), "from 0 to 1, not nan"),
        ((GRID, 0.5, None, -1), "seed"),
        ((GRID, 0.5, np.ones((2, 3))), r"solutions has shape \(2, 3\)"),
        ((GRID, 0.5, draw(2, 24)), "row 0 is not a solution"),
        ((SolutionPool(GRID, 0.5), 0.5), "a pool already"),
        ((np.sign, 0.5), "Oracle"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        SolutionPool(*arguments)

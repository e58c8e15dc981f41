import itertools
from pathlib import Path

import numpy as np
import public_data
import pytest
from tours import distances, length, random_matrix, shortest
from waiting import ctrl_c_at_work, until_the_pool_is_idle

import argrad as ag
from argrad._runtime.files import write_archive
from argrad._runtime.network import forward, new_network
from argrad.errors import InfeasibleError, InputError, SolverError
from argrad.routing._tour_search.driver import CANDIDATES, Lists, nearest_neighbour, search
from argrad.routing._tour_search.edge_features import FEATURES
from argrad.routing._tour_search.edge_scorer import SHIPPED, load_scorer, logits
from argrad.routing.instances import gather
from argrad.solvers.tsp import distances as rules
from benchmarks.search import coverage
from benchmarks.train_edges import draw, optimal_tour, save_scorer, train

ROUTERS = {
    "learned": search,
    "nearest": lambda *given, **named: search(*given, **named, candidates="nearest"),
    "nearest neighbour": nearest_neighbour,
}
each_router = pytest.mark.parametrize("router", ROUTERS.values(), ids=ROUTERS)
each_candidates = pytest.mark.parametrize("candidates", CANDIDATES)
POINTS = np.random.default_rng(0).random((6, 60, 2))


def routes(order):
    return [
        part[1:].tolist() for part in np.split(order, np.flatnonzero(order == 0)) if part[1:].size
    ]


@each_router
@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(0, 0), (0, 0), (3, 0), (3, 4), (3, 4)], 12),
        ([(1, 1)] * 5, 0),
        ([(1, 1)] * 300, 0),
        ([(0, 0)], 0),
        ([(0, 0), (3, 4)], 10),
        ([(0, 0), (3, 4), (3, 0)], 12),
        ([(0, 0), (3, 0), (3, 4), (0, 4)] * 50, 14),
    ],
)
def test_duplicate_points_and_tiny_tours(router, points, expected):
    tour = router(points)
    assert (tour[0], sorted(tour)) == (0, list(range(len(points))))
    assert length(distances(points), tour) == expected


def test_a_demand_that_fills_a_vehicle_and_one_that_overfills_it():
    points = [(0, 0), (3, 0), (0, 5), (3, 4)]
    start = nearest_neighbour(points, (0, 4, 10, 3), 10, 2)
    assert length(distances(points), search(points, (0, 4, 10, 3), 10, 2, start=start)) == 22
    with pytest.raises(InfeasibleError, match=r"node 2.*11.*10"):
        nearest_neighbour(points, (0, 4, 11, 3), 10, 2)


@each_candidates
@pytest.mark.parametrize("kind", ["euclidean", "negative", "tied", "clustered"])
def test_small_tours_are_those_of_brute_force_at_any_scale(candidates, kind):
    rng = np.random.default_rng(1)
    for n in range(4, 9):
        matrix = random_matrix(kind, n, rng)
        tours = search(distances=[matrix * s for s in (1e-10, 1, 1e10)], candidates=candidates)
        np.testing.assert_allclose(length(matrix, tours), shortest(matrix, range(1, n)))


@each_candidates
@pytest.mark.parametrize("rule", range(rules.EUCLIDEAN, rules.MAX_2D + 1))
def test_every_rule_reaches_the_exact_optimum(candidates, rule):
    instance = gather(POINTS[0, :40] * 80, rule=rule)
    found, best = search(instance, candidates=candidates), optimal_tour(instance)
    assert length(instance.matrix(), found) == pytest.approx(length(instance.matrix(), best))


def test_a_huge_distance_forbids_an_edge():
    rng = np.random.default_rng(0)
    matrix, ring = random_matrix("forbidden", 60, rng), rng.permutation(60)
    matrix[ring, np.roll(ring, 1)] = matrix[np.roll(ring, 1), ring] = 1
    problem = ag.problems.TSP(60)
    best = problem.tour(problem.solve(problem.edge_costs(matrix)))
    found = search(distances=np.minimum(matrix, 1e100), kicks=3000)
    assert length(matrix, found) == pytest.approx(length(matrix, best))


def test_the_larger_public_instances_are_within_half_a_percent():
    for name in ["kroA100", "ch150", "si175", "pcb442"]:
        instance = public_data.routing("tsplib", f"{name}.tsp")
        found = length(instance["distances"], search(distances=instance["distances"]))
        assert instance["optimum"] <= found <= 1.005 * instance["optimum"]


@pytest.mark.slow
@each_candidates
@pytest.mark.parametrize("spread", [0, 1e-7])
def test_copies_of_each_point_add_nothing_to_the_tour(candidates, spread):
    rng = np.random.default_rng(0)
    points = rng.permutation(POINTS[0].repeat(12, 0)) + spread * rng.random((720, 2))
    found = length(distances(points), search(points, candidates=candidates))
    assert found <= 1.002 * length(distances(POINTS[0]), optimal_tour(gather(POINTS[0])))


def test_a_large_grid_comes_close_to_its_known_optimum():
    points = np.random.default_rng(0).permutation(np.indices((150, 150)).reshape(2, -1).T)
    tour = search(points, kicks=500, candidates="nearest")
    assert gather(points).lengths(tour[None]) <= 1.002 * len(points)


def test_an_answer_depends_on_its_row_and_seed_alone():
    points = np.random.default_rng(0).random((2, 2, 300, 2))
    together = search(points, kicks=20)
    assert together.shape == (2, 2, 300)
    np.testing.assert_array_equal(together[1, 0], search(points[1, 0], kicks=20))
    assert (together != search(points, kicks=20, seed=2**70)).any()


def test_a_row_that_outlasts_the_callers_patience_is_done_again(monkeypatch):
    expected = search(POINTS, kicks=9)
    monkeypatch.setattr("argrad.routing._tour_search.driver.PATIENCE_NS", 0)
    np.testing.assert_array_equal(search(POINTS, kicks=9), expected)


@each_router
def test_an_empty_batch_and_tensors(router):
    torch = pytest.importorskip("torch")
    assert router(POINTS[:0]).shape == (0, 60)
    points = POINTS.astype(np.float32)
    assert torch.equal(router(torch.tensor(points)), torch.tensor(router(points)))


def test_polishing_starts_from_the_tour_given():
    points = np.random.default_rng(0).random((400, 2))
    good, matrix = search(points), distances(points)
    polished = search(points, start=np.roll(good, 7), kicks=0)
    assert polished[0] == 0
    assert length(matrix, polished) <= length(matrix, good) + 1e-9
    assert length(matrix, good) < length(matrix, search(points, kicks=0))


def test_polishing_orders_each_vehicles_own_customers_best():
    points, demands = POINTS[0, :16], [0] + [1] * 15
    start = np.r_[0, 0, 1:8, 0, 8, 0, 0, 9:16, [0] * 20]
    found, matrix = search(points, demands, 7, 3, start=start), distances(points)
    assert found.shape == (30,)
    assert [sorted(route) for route in routes(found)] == routes(start)
    assert length(matrix, found) == pytest.approx(sum(shortest(matrix, r) for r in routes(start)))


@pytest.mark.parametrize("as_matrix", [False, True])
def test_nearest_neighbour_takes_the_nearest_that_fits(as_matrix):
    demands = np.random.default_rng(0).integers(1, 10, (6, 60)) * (np.arange(60) > 0)
    where = {"distances": distances(POINTS)} if as_matrix else {"coordinates": POINTS}
    for capacity in (9, 25, np.inf):
        orders = nearest_neighbour(**where, demands=demands, capacity=capacity)
        for matrix, needs, order in zip(distances(POINTS), demands, orders, strict=True):
            left, room = set(range(1, 60)), capacity
            for here, there in itertools.pairwise(order):
                fitting = [node for node in left if needs[node] <= room]
                assert there == min(fitting, key=matrix[here].item, default=0)
                left, room = left - {there}, room - needs[there] if there else capacity
    np.testing.assert_array_equal(nearest_neighbour(**where), orders[:, :60])


def test_nearest_neighbour_says_when_it_runs_out_of_vehicles():
    with pytest.raises(SolverError, match="needs 3 vehicles for the instance, which has 2"):
        nearest_neighbour([(x, 0) for x in range(5)], [0, 4, 4, 6, 6], 10, 2)


def test_the_kicks_end_a_search_that_has_seconds_to_spare():
    np.testing.assert_array_equal(search(POINTS, kicks=3, seconds=1e300), search(POINTS, kicks=3))


def test_seconds_keep_the_kicks_going_until_ctrl_c_stops_the_search_and_its_threads():
    search(POINTS[0])
    with pytest.raises(KeyboardInterrupt), ctrl_c_at_work():
        search(POINTS, seconds=100)
    until_the_pool_is_idle()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"candidates": "alpha"}, "candidates must be one of"),
        ({"kicks": -1}, "kicks must be"),
        ({"seconds": np.nan}, "seconds must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"start": np.zeros(60, int)}, "misses or repeats a node"),
        ({"start": np.zeros(0, int)}, "misses or repeats a node"),
        ({"start": np.arange(1, 61)}, "outside 0 to 59"),
        ({"start": np.arange(60.0)}, r"integers of shape \(60,\), not float64"),
        ({"start": [range(60)] * 2}, r"of shape \(2, 60\)"),
        ({"demands": 0, "capacity": 1}, "Pass start"),
        ({"coordinates": np.zeros((250_001, 2))}, "to 250000, not 250001"),
        ({"coordinates": gather(np.zeros((5001, 2)), rule=rules.GEO)}, "GEO.* to 5000, not 5001"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        search(**{"coordinates": POINTS[0]} | given)


def test_compiled_inference_is_the_network_that_was_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(FEATURES, 600)).astype(np.float32)
    for hidden in [(), (40,), (5, 7)]:
        weights = [w + 0.1 for w in new_network([FEATURES, *hidden, 1], rng)]
        save_scorer(path := tmp_path / str(len(hidden)), weights, {})
        expected = forward(weights, x.T)[-1][:, 0]
        np.testing.assert_allclose(logits(x, *load_scorer(path)), expected, atol=1e-4)


def test_weights_that_do_not_fit_the_layers_are_damage(tmp_path):
    write_archive(tmp_path / "a", "edge scorer", 1, {"sizes": [FEATURES, 1]}, {"weights": [1.0]})
    with pytest.raises(InputError, match="damaged"):
        load_scorer(tmp_path / "a")


@pytest.mark.parametrize("path", [SHIPPED, Path(__file__).with_name("version-1.scorer"), None])
def test_three_learned_edges_hold_more_of_an_optimal_tour_than_four_nearest(path, tmp_path):
    if path is None:
        train(path := tmp_path / "fresh", [("uniform", 40, 30)], epochs=30)
    rng = np.random.default_rng(7)
    instances = [gather(**draw(kind, 60, rng)) for kind in ["uniform", "clustered", "matrix"] * 4]
    learned, nearest = (
        np.mean([coverage(x, optimal_tour(x), lists, path) for x in instances])
        for lists in (CANDIDATES["learned"]._replace(learned=3), Lists(nearest=4))
    )
    assert learned > max(nearest, 0.93)

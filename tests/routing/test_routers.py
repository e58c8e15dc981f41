"""Every router, on the hard inputs and against brute force."""

import itertools
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from tours import distances, length
from waiting import ctrl_c_at_work

import argrad as ag
from argrad import routing
from argrad.routing import routers
from argrad.routing.instances import gather


def if_installed(router, library):
    return pytest.param(router, marks=pytest.mark.skipif(not find_spec(library), reason=library))


CP_SAT = if_installed("cp-sat", "ortools")
BEST_TOURS = ["auto", "exact", "search", if_installed("lkh", "elkai"), CP_SAT]
BEST_PLANS = ["auto", "exact", "pyvrp", CP_SAT]
TOURS = [*BEST_TOURS, "nearest-neighbour", *(x for x in routing.SHIPPED if "tsp" in x)]
PLANS = [*BEST_PLANS, "search", "nearest-neighbour", *(x for x in routing.SHIPPED if "cvrp" in x)]
T3 = [(0, 0), (3, 0), (0, 5), (3, 4)]


def brute_force(matrix, demands=None, capacity=np.inf, vehicles=1):
    n, best = len(matrix), np.inf
    demands = np.zeros(n) if demands is None else np.array(demands)
    for nodes in itertools.permutations(range(1, n)):
        for count in range(vehicles):
            for cuts in itertools.combinations(range(1, n - 1), count):
                routes = [[0, *nodes[a:b]] for a, b in itertools.pairwise([0, *cuts, n])]
                if all(demands[route].sum() <= capacity * (1 + 1e-15) for route in routes):
                    best = min(best, sum(length(matrix, route) for route in routes))
    return best


@pytest.mark.parametrize("router", TOURS)
def test_equal_points_and_one_two_or_three_nodes(router):
    triangle = [(0, 0), (3, 4), (3, 0)]
    cases = [([(0, 0), (0, 0), (3, 0), (3, 4), (3, 4)], 12), ([(2, 2)] * 5, 0)]
    for points, expected in [*cases, (triangle[:1], 0), (triangle[:2], 10), (triangle, 12)]:
        order = routing.solve(points, router=router)
        assert order[0] == 0
        assert sorted(order) == list(range(len(points)))
        assert length(distances(points), order) == expected


@pytest.mark.parametrize("router", PLANS)
def test_a_full_vehicle_and_a_demand_above_the_capacity(router):
    assert length(distances(T3), routing.solve(T3, [0, 4, 10, 3], 10, 2, router=router)) == 22
    with pytest.raises(ag.InfeasibleError, match=r"node 2 .* 11\.0, above the capacity of 10"):
        routing.solve(T3, [0, 4, 11, 3], 10, 2, router=router)
    assert routing.solve(T3[:1], [0], 10, router=router).tolist() == [0]
    assert routing.solve(T3[:2], [0, 4], 10, router=router).tolist() == [0, 1]


@pytest.mark.parametrize("router", BEST_TOURS)
def test_small_tours_are_optimal_at_any_scale_and_sign(router):
    matrix = np.random.default_rng(0).normal(size=(7, 7))
    matrix = (matrix + matrix.T) * (1 - np.eye(7))
    orders = routing.solve(distances=[s * matrix for s in (1e-10, 1, 1e10)], router=router)
    assert [length(matrix, x) for x in orders] == pytest.approx([brute_force(matrix)] * 3)


@pytest.mark.parametrize("router", BEST_PLANS)
@pytest.mark.parametrize(
    ("demands", "capacity", "vehicles"),
    [
        ([0, 0.1, 0.2, 0.1, 0.2, 0], 0.3, 2),
        ([0, 1 / 3, 1 / 3, 1 / 3, 1 / 3, 2 / 3], 1, 2),
        ([0, *[0.5e-10 + 1e-19] * 5], 1e-10, 5),
        ([0, 6e10, 5e10, 4e10, 3e10, 2e10], 1e11, 2),
        ([0, 1, 2, 3, 4, 5], np.inf, 3),
    ],
)
def test_small_plans_are_optimal_however_tight(router, demands, capacity, vehicles):
    matrix = distances(np.random.default_rng(1).random((6, 2))) - 0.3 * (1 - np.eye(6))
    order = routing.solve(None, demands, capacity, vehicles, distances=matrix, router=router)
    assert length(matrix, order) == pytest.approx(brute_force(matrix, demands, capacity, vehicles))


@pytest.mark.parametrize("router", BEST_PLANS)
def test_demands_that_cannot_be_packed_are_an_error_that_names_the_row(router):
    error = ag.InfeasibleError if router in ("auto", "exact") else ag.SolverError
    with pytest.raises(error, match=r"row 1.*vehicles or capacity") as caught:
        routing.solve([T3, T3], [[0, 1, 1, 1], [0, 6, 6, 6]], 10, 2, router=router)
    assert caught.value.index == (1,)


@pytest.mark.parametrize("router", ["auto", "search", "nearest-neighbour", *routing.SHIPPED[:1]])
def test_batches_keep_their_shape_and_kind(router):
    points = torch.rand(2, 3, 14, 2, generator=torch.Generator().manual_seed(0))
    orders = routing.solve(points, router=router, polish=True)
    assert isinstance(orders, torch.Tensor)
    assert orders.shape == (2, 3, 14)
    assert routing.solve(np.zeros((0, 14, 2)), router=router).shape == (0, 14)


def test_polishing_shortens():
    batch = routing.generate("tsp", 30, 3)
    rough, polished = (
        batch.lengths(routing.solve(batch, router="nearest-neighbour", polish=x))
        for x in (False, True)
    )
    assert (polished < rough).all()


def test_auto_is_exact_while_that_is_quick():
    def used(instances, seconds=None):
        return routers.routed(instances, "auto", seconds, False, 0)[1]

    assert used(routing.generate("tsp", 30, 1), 60) == used(routing.generate("cvrp", 9, 1))
    assert used(routing.generate("cvrp", 9, 1)) == "exact"
    assert used(routing.generate("cvrp", 30, 1), 0.01) == "pyvrp"
    assert used(routing.generate("tsp", 201, 1), 0.01) == "search"
    hard = gather(np.random.default_rng(0).random((200, 2)))
    assert used(hard, 1e-4) == "search"
    with pytest.raises(ag.TimeLimitError, match=r"0\.0001 s"):
        routing.solve(hard, router="exact", seconds=1e-4)


@pytest.mark.parametrize(
    ("problem", "size", "options", "message"),
    [
        ("tsp", 5, {"router": "best"}, "one of auto, .*not 'best'"),
        ("tsp", 5, {"router": "pyvrp"}, "does not route one tour"),
        ("cvrp", 5, {"router": "lkh"}, "does not route vehicles"),
        ("cvrp", 20, {"router": "exact"}, "at most 20 nodes"),
        ("cvrp", 5000, {}, "at most 5,000 nodes"),
        ("tsp", 5, {"seconds": 0}, "seconds must be"),
        ("tsp", 5, {"seed": -1}, "seed must be"),
    ],
)
def test_bad_choices_are_refused(problem, size, options, message):
    with pytest.raises(ag.InputError, match=message):
        routing.solve(routing.generate(problem, size, 1), **options)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvrp.stop", None)
    with pytest.raises(ag.ArgradError, match=r"argrad\[routing\]"):
        routing.solve(routing.generate("cvrp", 30, 1))


def test_ctrl_c_interrupts_cp_sat_and_still_works_after_it():
    pytest.importorskip("ortools")
    routing.solve(routing.generate("tsp", 5, 1), router="cp-sat")
    with pytest.raises(KeyboardInterrupt), ctrl_c_at_work():
        routing.solve(routing.generate("cvrp", 40, 1), router="cp-sat", seconds=100)

import functools
import itertools
import pickle

import numpy as np
import public_data
import pytest
from interfaces import USUAL, on
from scipy import optimize
from tours import KINDS, distances, length, random_matrix, shortest

import argrad as ag
from argrad.problems import CVRP, Status

inf, nan = np.inf, np.nan
THREE = CVRP([0, 4, 10, 3], 10, 2)
COSTS = THREE.edge_costs(distances([(0, 0), (3, 0), (0, 5), (3, 4)]))
PLAN = [1, 2, 1, 0, 1, 0]


def solved_length(matrix, demands, capacity, vehicles):
    problem = CVRP(demands, capacity, vehicles)
    info = problem.solve_info(problem.edge_costs(matrix))
    if info.status == Status.INFEASIBLE:
        return inf
    routes = problem.routes(info.solutions)
    assert len(routes) <= vehicles
    assert all(problem.demands[route].sum() <= capacity for route in routes)
    assert sum(length(matrix, [0, *route]) for route in routes) == pytest.approx(info.objectives)
    return info.objectives


def partitions(items):
    if not items:
        yield []
        return
    for parts in partitions(items[1:]):
        yield [(items[0],), *parts]
        for k, part in enumerate(parts):
            yield [*parts[:k], (items[0], *part), *parts[k + 1 :]]


def by_brute_force(matrix, demands, capacity, vehicles):
    @functools.cache
    def price(route):
        return shortest(matrix, route) if demands[list(route)].sum() <= capacity else inf

    plans = (plan for plan in partitions(range(1, len(matrix))) if len(plan) <= vehicles)
    return min(sum(map(price, plan)) for plan in plans)


def by_capacity_rows(matrix, demands, capacity, vehicles):
    """HiGHS on the edges, with twice the vehicles that each set needs across its border."""
    n, (i, j) = len(matrix), np.nonzero(np.triu(matrix < inf, 1))
    sets = np.array([(0, *bits) for bits in itertools.product((0, 1), repeat=n - 1)])[1:]
    need = 2 * np.maximum(1, np.ceil(sets @ demands / capacity))
    most = np.select([sets.sum(1) == 1, sets.sum(1) == n - 1], [2, 2 * vehicles], inf)
    border, active = sets[:, i] != sets[:, j], most < inf
    model = {"integrality": 1, "bounds": (0, 1 + (i == 0)), "options": {"mip_rel_gap": 0}}
    while True:
        rows = (border[active], need[active], most[active])
        x = optimize.milp(1e4 * matrix[i, j], constraints=rows, **model).x
        if x is None:
            return inf
        if not (broken := border @ x.round() < need).any():
            return matrix[i, j] @ x.round()
        active |= broken


def random_instance(kind, n, rng):
    demands, vehicles = np.r_[0, rng.integers(0, 10, n - 1)], int(rng.integers(1, n + 1))
    loads = rng.uniform(0.7, min(vehicles + 0.3, 4))
    return random_matrix(kind, n, rng), demands, max(9, demands.sum() // loads), vehicles


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("reference", "sizes"),
    [(by_brute_force, [*range(2, 9)] * 8), (by_capacity_rows, [9, 10, 11])],
    ids=["brute force", "highs"],
)
def test_plans_match(kind, reference, sizes):
    rng = np.random.default_rng(0)
    for n in sizes:
        instance = random_instance(kind, n, rng)
        assert solved_length(*instance) == pytest.approx(reference(*instance), rel=1e-9)


@pytest.mark.parametrize(("name", "vehicles"), [("E-n13-k4", 4), ("P-n16-k8", 8)])
def test_published_optima(name, vehicles):
    instance = public_data.routing("cvrplib", f"{name}.vrp")
    fleet = instance["DEMAND"][1::2], float(instance["CAPACITY"]), vehicles
    assert solved_length(instance["distances"], *fleet) == instance["optimum"]


def test_the_largest_size_on_a_line():
    """With equal demands, each vehicle takes the farthest customers that are left."""
    places = np.r_[0, np.random.default_rng(0).permutation(19) + 1]
    matrix = distances(places[:, None])
    assert solved_length(matrix, np.sign(places), 8, 5) == 2 * (19 + 11 + 3)


@on(USUAL)
def test_a_route_to_one_customer_uses_its_edge_twice(interface):
    info = interface.call(THREE.solve_info, [COSTS])
    assert (info.solutions.tolist(), info.objectives.tolist()) == ([PLAN], [22])


@on(USUAL)
def test_the_scale_of_the_costs_does_not_matter(interface):
    problem = CVRP([0, 4, 4, 3], 10, 2)
    costs = np.outer([1e-10, 1e10, 3e307], [1, 1, 1, 1, 1 - 1e-9, 1])
    assert interface.call(problem.solve, costs).tolist() == [PLAN] * 3


@on(USUAL)
def test_each_row_may_have_its_own_fleet(interface):
    rng = np.random.default_rng(0)
    instances = [random_instance("tied", 6, rng) for _ in range(20)]
    problem = pickle.loads(pickle.dumps(CVRP(np.zeros(6), 1, 1)))

    def solve(matrix, demands, capacity, vehicles):
        fleet = {"demands": demands, "capacity": capacity, "vehicles": vehicles}
        return problem.solve(problem.edge_costs(matrix), on_failure="nan", **fleet)

    alone = [CVRP(*fleet).solve_info(problem.edge_costs(d)).solutions for d, *fleet in instances]
    np.testing.assert_array_equal(interface.call(solve, *zip(*instances, strict=True)), alone)


@on(USUAL)
@pytest.mark.parametrize(
    ("name", "values", "error", "message"),
    [
        ("demands", [0, 4, 11, 3], ag.InfeasibleError, "node 2 has a demand of 11.*of 10"),
        ("demands", [0, 6, 6, 6], ag.InfeasibleError, "18.* cannot be packed into 2 vehicles"),
        ("demands", [0, 4, nan, 3], ag.InputError, "demand of nan at node 2"),
        ("demands", [1, 4, 4, 3], ag.InputError, "put the depot's 0 first"),
        ("vehicles", 1, ag.InfeasibleError, "cannot be packed into 1 vehicle of capacity 10"),
        ("vehicles", 2.5, ag.InputError, "2.5 vehicles"),
        ("capacity", nan, ag.InputError, "capacity of nan"),
    ],
)
def test_bad_data_is_named_with_its_row(interface, name, values, error, message):
    data = np.array([getattr(THREE, name), values], float)
    with interface.raises(error, f"row 1 .*{message}"):
        interface.call(lambda c, x: THREE.solve(c, **{name: x}), [COSTS] * 2, data)


@on(USUAL)
def test_nan_is_an_error_and_infinity_forbids(interface):
    with interface.raises(ag.InputError, r"row 1 has a cost of NaN at \[0\]"):
        interface.call(THREE.solve, [COSTS, [nan] * 6])
    with interface.raises(ag.InfeasibleError, "row 0 .* uses an edge of infinite cost"):
        interface.call(THREE.solve, [[1, inf, 1, 1, 1, 1]])


def test_rounding_keeps_no_load_out_and_lets_no_integer_in():
    assert CVRP([0, 0.1, 0.2], 0.3, 2).solve([1, 1, 1]).tolist() == [1, 1, 1]
    assert CVRP([0, 0.1 + 0.2], 0.3, 1).solve([1]).tolist() == [2]
    assert CVRP([0, 2**50, 1], 2**50, 2).solve([1, 1, 1]).tolist() == [2, 2, 0]


@pytest.mark.parametrize(("demands", "capacity"), [([0, 0, 0], 0), ([0, 5, 7], inf)])
def test_a_capacity_may_be_zero_or_infinite(demands, capacity):
    solutions = CVRP(demands, capacity, 99).solve([[1, 1, 1], [-1, -1, -1]])
    assert solutions.tolist() == [[1, 1, 1], [2, 2, 0]]


@on(USUAL)
def test_a_loss_takes_a_2_at_the_depot_only(interface):
    loss = ag.losses.SPOPlus(THREE, reduction="none")
    assert interface.call(loss, [COSTS], [COSTS], np.array([PLAN], float)) == pytest.approx(0)
    with interface.raises(ag.InputError, "row 0 is not a solution"):
        interface.call(loss, [COSTS], [COSTS], [[1.0, 2, 1, 0, 2, 0]])


def test_routes_are_nested_as_the_batch_is():
    routes = [[1, 3], [2]]
    assert THREE.routes(PLAN) == routes
    assert THREE.routes([[PLAN], [[2, 2, 2, 0, 0, 0]]]) == [[routes], [[[1], [2], [3]]]]
    assert THREE.routes(THREE.solve(np.ones((0, 6)), capacity=np.ones(0))) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CVRP([0, 4, 11, 3], 10, 2), "node 2 has a demand of 11.*capacity of 10"),
        (lambda: CVRP([4, 10, 3], 10, 2), "put the depot's 0 first"),
        (lambda: CVRP([0, -1], 10, 2), "demand of -1.0 at node 1"),
        (lambda: CVRP([0], 10, 2), r"not shapes \(1,\)"),
        (lambda: CVRP([0, 1], [10, 10], 2), r"and \(2,\)"),
        (lambda: CVRP([0, 1], -1, 2), "capacity of -1"),
        (lambda: CVRP([0, 1], 10, 0), "vehicles must be an integer"),
        (lambda: CVRP(np.zeros(21), 10, 2), "at most 20 nodes with the depot, not 21"),
        (lambda: THREE.routes([0, 0, 0, 1, 1, 1]), "not a set of routes"),
        (lambda: THREE.routes([1, 1]), "4 nodes have 6 edges"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call()

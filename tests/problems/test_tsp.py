import pickle

import jax
import numpy as np
import public_data
import pytest
import torch
from interfaces import ALL, JIT, NUMPY, TORCH, USUAL, on
from scipy import optimize
from scipy.sparse import csgraph
from tours import KINDS, distances, length, random_matrix, shortest

import argrad as ag
from argrad.problems import TSP, Status

inf, nan = np.inf, np.nan
COMPILED = [interface for interface in ALL if interface.name == "torch compile"]
SQUARE, CROSSED = [1, 0, 1, 1, 0, 1], [0, 1, 1, 1, 1, 0]  # tours 0 1 2 3 and 0 2 1 3


def solved_length(matrix):
    problem = TSP(len(matrix))
    info = problem.solve_info(problem.edge_costs(matrix))
    if info.status == Status.INFEASIBLE:
        return inf
    assert length(matrix, problem.tour(info.solutions)) == pytest.approx(info.objectives)
    return info.objectives


def by_subtour_cuts(matrix):
    """HiGHS on the degree rows, again with a row for each subtour until there is none."""
    i, j = np.nonzero(np.triu(matrix < inf, 1))
    nodes = np.arange(len(matrix))[:, None]
    rows = [((i == nodes) | (j == nodes), 2, 2)]
    while True:
        options = {"mip_rel_gap": 0}
        costs = 1e4 * matrix[i, j]  # HiGHS also has an absolute gap
        x = optimize.milp(costs, integrality=1, bounds=(0, 1), constraints=rows, options=options).x
        if x is None:
            return inf
        used = np.zeros(matrix.shape, bool)
        used[i, j] = x > 0.5
        count, part = csgraph.connected_components(used, directed=False)
        if count == 1:
            return matrix[used].sum()
        rows += [([(part[i] == k) != (part[j] == k)], 2, inf) for k in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_tours_match_brute_force(kind):
    rng = np.random.default_rng(0)
    for n in [*range(3, 9)] * 6:
        matrix = random_matrix(kind, n, rng)
        assert solved_length(matrix) == pytest.approx(shortest(matrix, range(1, n)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", [range(9, 18), range(18, 31, 2)], ids=["small", "larger"])
def test_tours_match_highs(kind, sizes):
    rng = np.random.default_rng(1)
    for n in sizes:
        matrix = random_matrix(kind, n, rng)
        assert solved_length(matrix) == pytest.approx(by_subtour_cuts(matrix), rel=1e-9)


@pytest.mark.parametrize(
    "name",
    ["burma14", "gr17", "ulysses22", "bayg29", "bays29", "att48", "eil51", "berlin52", "kroA100"],
)
def test_published_optima(name):
    instance = public_data.routing("tsplib", f"{name}.tsp")
    assert solved_length(instance["distances"]) == instance["optimum"]


@on(USUAL)
def test_coincident_points_are_each_visited_once(interface):
    problem = TSP(5)
    matrices = distances([[(0, 0), (0, 0), (3, 0), (3, 4), (3, 4)], [(1, 1)] * 5])

    def solve(matrix):
        info = problem.solve_info(problem.edge_costs(matrix))
        return problem.tour(info.solutions), info.objectives

    tours, lengths = interface.call(solve, matrices)
    assert np.sort(tours).tolist() == [[0, 1, 2, 3, 4]] * 2
    assert lengths.tolist() == [12, 0]


@on(USUAL)
def test_a_triangle_is_the_smallest_tour(interface):
    assert interface.call(TSP(3).solve_info, [[5.0, 3, 4]]).objectives == 12


@pytest.mark.parametrize("n", [1, 2, 1001, 4.5])
def test_other_sizes_are_refused(n):
    with pytest.raises(ag.InputError, match=f"nodes in a tour.* from 3 to 1000, not {n}"):
        TSP(n)


@on(USUAL)
def test_nan_is_an_error_and_infinity_forbids(interface):
    solve = TSP(4).solve
    assert interface.call(solve, [[inf, 5, 1, 1, 5, 1]]).tolist() == [CROSSED]
    with interface.raises(ag.InputError, r"row 1 has a cost of NaN at \[2\]"):
        interface.call(solve, [[1.0] * 6, [1, 1, nan, 1, 1, 1]])
    with interface.raises(ag.InfeasibleError, "row 0 is infeasible: every tour"):
        interface.call(solve, [[inf, inf, 1, 1, 1, 1]])


@on(USUAL)
def test_neither_the_scale_nor_a_small_difference_is_lost(interface):
    costs = np.array([[1, 1 + 1e-9, 1, 1, 1, 1], [1 + 1e-9, 1, 1, 1, 1, 1 - 1e-10]])
    costs[:, 2:4] = 0.5
    for scale in (1e-10, 1, 1e10, 1e308):
        assert interface.call(TSP(4).solve, scale * costs).tolist() == [SQUARE, CROSSED]


@on(USUAL)
def test_a_tie_does_not_depend_on_other_rows(interface):
    problem = TSP(8)
    costs = np.random.default_rng(0).integers(0, 2, (30, 28)).astype(np.float32)
    alone = np.array([pickle.loads(pickle.dumps(problem)).solve(own) for own in costs])
    np.testing.assert_array_equal(interface.call(problem.solve, costs), alone, strict=True)


@on(USUAL + COMPILED)
def test_edge_costs_pass_a_gradient_to_both_directions(interface):
    problem, matrices = TSP(3), distances([[(0, 0), (3, 4), (3, 0)]] * 2)
    assert interface.call(problem.edge_costs, matrices).tolist() == [[5, 3, 4]] * 2
    if interface.grad:
        gradient = interface.gradient(lambda d: problem.edge_costs(d) ** 2, matrices)
        np.testing.assert_array_equal(gradient, matrices)


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("one_way", [1.001, inf])
def test_an_asymmetric_matrix_is_an_error(interface, one_way):
    matrices = np.ones((2, 4, 4))
    matrices[1, 3, 1] = one_way
    with interface.raises(ag.InputError, "row 1 is not symmetric"):
        interface.call(TSP(4).edge_costs, matrices)


def test_rounding_is_not_asymmetry():
    points = torch.rand(200, 17, 2, generator=torch.Generator().manual_seed(0))
    matrices = torch.cdist(points, points, compute_mode="use_mm_for_euclid_dist")
    matrices = matrices + 1e-6 * torch.ones(17, 17).triu()
    i, j = np.triu_indices(17, 1)
    np.testing.assert_allclose(TSP(17).edge_costs(matrices), distances(points)[:, i, j], atol=1e-3)


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_edge_costs_keep_a_float_dtype(interface, dtype):
    costs = interface.call(TSP(3).edge_costs, np.full((1, 3, 3), 60000, dtype))
    expected = np.full((1, 3), 60000, float if dtype is np.int32 else dtype)
    np.testing.assert_array_equal(costs, expected, strict=True)


def test_the_conveniences_work_with_jax_in_32_bits():
    problem, matrix = TSP(4), distances([(0, 0), (1, 1), (1, 0), (0, 1)])
    with jax.enable_x64(False):
        tour = jax.jit(lambda d: problem.tour(problem.solve(problem.edge_costs(d))))(matrix)
    assert tour.tolist() == [0, 2, 1, 3]


@on(USUAL + COMPILED)
def test_a_tour_starts_at_node_0_and_its_lower_neighbour(interface):
    tours = interface.call(TSP(4).tour, np.array([SQUARE, CROSSED], float))
    assert tours.tolist() == [[0, 1, 2, 3], [0, 2, 1, 3]]


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_any_batch_shape(batch):
    problem = TSP(5)
    solutions = problem.solve(problem.edge_costs(np.ones((*batch, 5, 5))))
    assert problem.tour(solutions).shape == (*batch, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TSP(4).edge_costs(np.ones(6)), r"shape \(6,\), but 4 nodes need \(4, 4\)"),
        (lambda: TSP(3).edge_costs(np.tri(3)), r"\[0, 1\] is 0.0 and \[1, 0\] is 1.0"),
        (lambda: TSP(4).tour(np.ones((4, 4))), r"shape \(4, 4\), but 4 nodes have 6 edges"),
        (lambda: TSP(4).tour([SQUARE, [nan] * 6]), "row 1 is not one tour"),
        (lambda: TSP(4).tour(0.9 * np.array(SQUARE)), "not one tour"),
        (lambda: TSP(3).tour([2, 2, 0]), "not one tour"),
        (lambda: TSP(6).tour([1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1]), "not one tour"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ag.InputError, match=message):
        call()

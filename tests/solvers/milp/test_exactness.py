"""Integer data gives exactly feasible and exactly best answers, however large or fine it is."""

import itertools

import cases
import numpy as np
import programs
import pytest
from differential import integer_programs, mixed_programs
from scipy import sparse

from argrad.problems import MILP, TSP, Status
from argrad.solvers.milp import scaling
from argrad.solvers.milp.rational import RationalSearch, UnboundedError

inf = np.inf
BOTH_WAYS = pytest.mark.parametrize("way", [lambda x: x, cases.on_highs], ids=["search", "HiGHS"])


@pytest.mark.slow
@pytest.mark.parametrize(("module", "count"), [(integer_programs, 400), (mixed_programs, 120)])
def test_a_share_of_the_differential_run(module, count):
    assert {seed: found for seed in range(count) if (found := module.faults(seed))} == {}


@BOTH_WAYS
def test_a_float32_matrix(way):
    weights = [64.06, 27.71, 5.06, 2.64, 81.51, 91.36, 61.06, 73.22, 54.82, 93.57, 81.77, 1.27]
    matrix = np.array([weights, [1] * 12], np.float32)
    problem = way(MILP((matrix, -inf, [456, 7]), (0, 1), 1, "max"))
    assert problem.solve_info([17, 2, 8, 9, 10, 20, 16, 7, 6, 17, 18, 11]).objectives == 108


@BOTH_WAYS
def test_large_integer_weights_with_their_sides_as_data(way):
    matrix, sides = [[35305856, 1199905, 145846, 116442], [1, 1, 1, 1]], [30845779, 2]
    problem = way(MILP((matrix, -inf, sides), (0, 1), 1, "max"))
    assert problem.solve_info([16, 10, 12, 19], rhs=sides).objectives == 31


@BOTH_WAYS
def test_a_big_m_in_every_row(way):
    matrix = [[-9, 2, -8, -1e8, 0], [8, 0, 5, -9, -1e8], [3, -1e8, 0, 3, 7], [0, -6, -2, 1e8, 4]]
    lower, upper = [-inf, -inf, 1e8 + 3, 4], [-9, 10, 1e8 + 3, inf]
    problem = way(MILP((matrix, lower, upper), (-1, 3), 1))
    assert problem.solve_info([7, 8, -7, 2, 5], row_upper=upper).objectives == -32


@pytest.mark.slow
def test_integers_of_a_billion_are_those_of_the_model_moved_to_zero():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        matrix, far = rng.integers(-9, 10, (4, 3)), rng.integers(10**8, 10**9, 3)
        room, costs = rng.integers(0, 30, 4), rng.integers(-9, 10, 3).astype(float)
        box = np.vstack([np.eye(3), -np.eye(3)]) @ np.triu(np.ones((3, 3)))
        matrix, room = np.vstack([matrix, box]).astype(int), np.append(room, [4] * 6)
        x = MILP((matrix, -inf, matrix @ far + room), (0, 2e9), 1).solve(costs).astype(int) - far
        points = np.indices([17] * 3).reshape(3, -1).T - 8
        assert (matrix @ x <= room).all()
        assert costs @ x == (points[(points @ matrix.T <= room).all(axis=1)] @ costs).min()


@pytest.mark.parametrize("offset", [1e9, -1e9, 1e14])
@pytest.mark.parametrize("n", [10, 14, 25, 60])
def test_a_common_offset_does_not_change_the_best_tour(n, offset):
    problem = TSP(n)
    costs = np.random.default_rng(n).integers(0, 5, (5, *problem.shape)) ** 2.0
    found = (problem.solve(costs + offset) * costs).sum(axis=1)
    np.testing.assert_array_equal(found, problem.solve_info(costs).objectives)


def test_a_common_offset_does_not_change_the_best_assignment():
    sums = np.vstack([np.kron(np.eye(6), np.ones(6)), np.kron(np.ones(6), np.eye(6))])
    costs = np.random.default_rng(0).integers(0, 5, (20, 6, 6))
    orders = np.array(list(itertools.permutations(range(6))))
    x = MILP((sums, 1, 1), (0, 1), 1).solve(1e12 + costs.reshape(20, -1)).reshape(costs.shape)
    least = costs[:, np.arange(6), orders].sum(axis=-1).min(axis=-1)
    np.testing.assert_array_equal((x * costs).sum(axis=(1, 2)), least)


@BOTH_WAYS
@pytest.mark.parametrize("as_data", [False, True])
def test_a_big_m_of_a_billion_in_a_model_of_some_size(way, as_data):
    rng, sites, customers = np.random.default_rng(0), 8, 20
    served = np.hstack([np.zeros((customers, sites)), np.tile(np.eye(customers), sites)])
    shipped, demand = np.kron(np.eye(sites), np.ones(customers)), rng.uniform(1, 20, customers)
    integer = np.arange(served.shape[1]) < sites
    costs = rng.uniform(0, np.where(integer, 200, 5), (3, len(integer)))

    def model(big):
        switches = np.hstack([-big * np.eye(sites), shipped]), -inf, 0
        return MILP([(served, demand, demand), switches], (0, np.where(integer, 1, inf)), integer)

    problem = way(model(1e9))
    info = problem.solve_info(costs, **({"rhs": problem.rhs} if as_data else {}))
    optima = [row @ programs.solution_by_highs(model(400), row) for row in costs]
    np.testing.assert_allclose(info.objectives, optima, 1e-9)


@BOTH_WAYS
def test_decimals_fit_as_they_do_on_paper(way):
    assert way(MILP(([0.1, 0.2], -inf, 0.3), (0, 1), 1, "max")).solve([1, 1]).tolist() == [1, 1]
    assert way(MILP(([0.333333333333], 1, 1), integrality=1)).solve([1]).tolist() == [3]
    assert way(MILP(([1], -inf, 0.3 / 0.1), (0, 9), 1, "max")).solve([1]).tolist() == [3]


@BOTH_WAYS
def test_whole_sides_that_cross_by_one_are_infeasible(way):
    problem = way(MILP(([1, 1], 1e12 + 1, 1e12), integrality=1))
    assert problem.solve_info([1, 1]).status == Status.INFEASIBLE


def test_the_lattice_of_a_row_is_the_greatest_common_divisor_of_its_exact_entries():
    rows = [[6, -15, 0], [0.75, 2.5, 0], [0.1, 1, 0], [2, 0, 2], [0, 0, 0], [3e15, 6e15 + 3, 0]]
    spacing, exact_below = scaling.lattice(sparse.csr_array(rows), np.array([True, True, False]))
    assert spacing.tolist() == [3, 0.25, 0, 0, 0, 3]
    assert (exact_below / 2**53).tolist() == [1, 0.25, 0, 0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", programs.KINDS)
def test_the_rational_search_agrees_with_highs(kind):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        given = programs.draw(rng, kind, mixed=seed % 2 and kind != "open", largest=8)
        program, costs = given.problem()._solver.program, rng.normal(size=len(given.lower))
        status, optimum = programs.by_highs(given, costs)
        if program.is_crossed():
            assert status == Status.INFEASIBLE
            continue
        search = RationalSearch(program, costs, spend=lambda _: None)
        try:
            x = search.better(program.lower, program.upper, None)
        except UnboundedError:
            assert status == Status.UNBOUNDED
        else:
            assert (status == Status.INFEASIBLE) if x is None else program.contains(x)
            assert x is None or costs @ x == pytest.approx(optimum, 1e-7, 1e-7)


def test_exact_arithmetic_settles_what_floating_point_cannot(monkeypatch):
    """The activities pass 2**53, so no sum in float64 can tell which points are feasible."""
    monkeypatch.setattr("argrad.solvers.milp.highs.minimize", None)
    a, far = [10**9 + 7, -(10**9) - 9], 10**9
    problem = MILP((a, -inf, -2 * far - 1), (far, far + 50), 1)
    points = [(x, y) for x in range(far, far + 51) for y in range(far, far + 51)]
    best = max((3 * x - 4 * y, x, y) for x, y in points if a[0] * x + a[1] * y < -2 * far)
    assert problem._kernel.solve(np.array([[-3.0, 4.0]])).status == Status.FAILED
    assert problem.solve([-3, 4]).tolist() == list(best[1:])


def test_a_direction_that_only_rounding_closes_is_unbounded():
    problem = MILP(([[0.1 + 0.2, -0.3], [-1, 1]], [-inf, 0], [1, 0]))
    assert problem.solve_info([-1, -1]).status == Status.UNBOUNDED

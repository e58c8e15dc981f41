"""A `solutions` label passes just if it meets the constraints. Brute force says which do."""

import itertools

import cases
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interfaces import JIT, NUMPY, TORCH, USUAL, on
from scipy import sparse

import argrad as ag
from argrad import problems as P

NO_SOLUTION = "is not a solution of this problem"


def passes(problem, w, **data):
    ones = np.ones(problem.shape)
    try:
        ag.losses.SPOPlus(problem)(ones, ones, np.reshape(w, problem.shape), **data)
    except ag.InputError as error:
        if NO_SOLUTION not in str(error):
            raise
        return False
    return True


def accepted(problem, values=(0, 1), **data):
    points = itertools.product(values, repeat=int(np.prod(problem.shape)))
    return {w for w in points if passes(problem, np.array(w, float), **data)}


def as_set(solutions):
    return {tuple(np.ravel(w).tolist()) for w in solutions}


def plans(demands, capacity, vehicles):
    """Each order of the customers, cut into routes in each way."""
    n, found = len(demands), []
    for order in itertools.permutations(range(1, n)):
        for cuts in cases.subsets(n - 2):
            routes = np.split(np.array(order), 1 + np.flatnonzero(cuts))
            if len(routes) <= vehicles and all(
                np.take(demands, r).sum() <= capacity for r in routes
            ):
                uses = np.zeros((n, n))
                for route in routes:
                    np.add.at(uses, ([0, *route], [*route, 0]), 1)
                found.append((uses + uses.T)[np.triu_indices(n, 1)])
    return as_set(found)


@pytest.mark.parametrize(("k", "data"), [(2, {}), (0, {"k": 0}), (4, {"k": 4})])
def test_top_k(k, data):
    every = cases.subsets(4)
    assert accepted(P.TopK(4, 2), (0, 0.5, 1, 2), **data) == as_set(every[every.sum(1) == k])


@pytest.mark.parametrize("problem", [cases.small_knapsack(), cases.knapsack_milp()], ids=repr)
def test_packings(problem):
    assert accepted(problem) == as_set(cases.packings(cases.WEIGHTS, cases.CAPACITY))
    data = {"rhs" if isinstance(problem, P.MILP) else "capacity": [9, 20]}
    assert accepted(problem, **data) == as_set(cases.packings(cases.WEIGHTS, [9, 20]))


@pytest.mark.parametrize("kind", [P.Knapsack, cases.knapsack_milp])
@pytest.mark.parametrize("weight", [100, 10**5, 10**8])
def test_a_capacity_holds_to_the_unit(kind, weight):
    assert accepted(kind([weight, 1], weight)) == {(0, 0), (0, 1), (1, 0)}


def test_weights_may_be_rounded():
    assert passes(P.Knapsack([0.1, 0.2], 0.3), [1, 1])
    assert passes(P.Knapsack([1, 1], 1), [1, 1], weights=np.float32([0.1, 0.2]), capacity=0.3)
    assert not passes(P.Knapsack([0.1, 0.2], 0.29999), [1, 1])


@pytest.mark.parametrize("shape", [(3, 3), (2, 3), (3, 2), (1, 2)])
def test_matchings(shape):
    assert accepted(P.Assignment(shape)) == as_set(cases.matchings(*shape))


ARCS = st.lists(st.tuples(*[st.sampled_from([-3, 0, 4, 7])] * 2), min_size=1, max_size=6)


@given(ARCS, st.data())
def test_paths(arcs, data):
    source, target = (data.draw(st.sampled_from(np.ravel(arcs).tolist())) for _ in range(2))
    right = as_set(cases.simple_paths(arcs, source, target))
    if right:
        assert accepted(P.ShortestPath(arcs, source, target)) == right
        assert accepted(P.ShortestPath(arcs, *arcs[0]), source=source, target=target) == right


def test_paths_of_a_grid():
    grid = P.ShortestPath.grid(2, 3)
    assert accepted(grid) == as_set(cases.simple_paths(grid.arcs, 0, 5))


def test_trees():
    edges = np.array([(0, 1), (1, 2), (0, 2), (2, 3), (2, 3), (1, 1), (3, 0)])

    def is_tree(w):
        graph = sparse.coo_array((np.ones(int(w.sum())), tuple(edges[w > 0].T)), (4, 4))
        return w.sum() == 3 and sparse.csgraph.connected_components(graph, False)[0] == 1

    assert accepted(P.SpanningTree(3 * edges)) == as_set(filter(is_tree, cases.subsets(7)))


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (1, 3), (1, 1)])
def test_terrain_paths(shape):
    cells = list(np.ndindex(shape))

    def walks(path):
        if path[-1] == cells[-1]:
            yield tuple(int(cell in path) for cell in cells)
            return
        for cell in cells:
            if cell not in path and abs(np.subtract(cell, path[-1])).max() == 1:
                yield from walks([*path, cell])

    def has_no_dead_end(w):
        chosen = np.array(cells)[np.array(w) > 0]
        near = abs(chosen[:, None] - chosen).max(-1) == 1
        is_joined = sparse.csgraph.connected_components(near)[0] == 1
        return is_joined and (near.sum(1)[1:-1] >= 2).all()

    found = accepted(P.TerrainPath(shape))
    assert found >= set(walks(cells[:1]))
    assert all(w[0] and w[-1] and has_no_dead_end(w) for w in found)


def test_tours():
    assert accepted(P.TSP(4), (0, 1, 2)) == plans([0] * 4, 0, 1)
    triangles = np.kron(np.eye(2), np.ones((3, 3)))[np.triu_indices(6, 1)]
    assert not passes(P.TSP(6), triangles)


@pytest.mark.parametrize("data", [{}, {"capacity": 9, "vehicles": 1}, {"vehicles": 3}])
def test_routes(data):
    fleet = {"demands": [0, 2, 3, 4], "capacity": 6, "vehicles": 2}
    assert accepted(P.CVRP(**fleet), (0, 1, 2), **data) == plans(**(fleet | data))


def test_a_linear_program_allows_for_the_dtype_of_the_label():
    problem = P.MILP(([[3, 3, 3]], 1, 1))
    for dtype in (np.float16, np.float32, np.float64):
        assert passes(problem, np.full(3, 1 / 9, dtype))
    for dtype in (np.float32, np.float64):
        assert not passes(problem, np.full(3, 1.001 / 9, dtype))


def test_a_portfolio_must_meet_its_risk():
    problem = P.Portfolio(np.eye(2), 0.6)
    assert passes(problem, [0.7, 0.3])
    assert not any(passes(problem, w) for w in ([0.8, 0.2], [0.5, 0.499], [np.inf, 0]))
    assert passes(problem, [0.8, 0.2], risk=0.68)
    assert not passes(problem, [1.001, -0.001], risk=np.inf)
    problem, _, returns = ag.data.portfolio(20)
    for dtype in (np.float16, np.float32):
        assert all(passes(problem, w) for w in problem.solve(returns).astype(dtype))


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1, 1e6])
def test_a_linear_program_is_checked_in_its_own_units(unit):
    problem = P.MILP(([[1, 1]], 2 * unit, np.inf), (0, 10 * unit))
    assert passes(problem, np.float32([2 * unit, 0]))
    assert not passes(problem, [0, 0])
    assert not passes(problem, [1.8 * unit, 0])
    assert not passes(problem, [3 * unit, -0.2 * unit])


@pytest.mark.parametrize("integrality", [[1, 1], [1, 0]])
def test_a_big_m_excuses_nothing(integrality):
    problem = P.MILP(([[1e12, 1]], -np.inf, 1e12), (0, 1), integrality)
    assert accepted(problem) == {(0, 0), (0, 1), (1, 0)}


def test_a_float32_side_holds_to_the_unit_unless_it_may_be_rounded():
    problem = P.MILP(([[1, 1]], -np.inf, 0), (0, 1e9), 1)
    assert not passes(problem, [10**7, 1], rhs=np.float32([10**7]))
    assert passes(problem, [10**8, 1], rhs=np.float32([10**8 + 1]))
    assert not passes(problem, [10**8, 1], rhs=np.float64([10**8]))


def test_the_entries_of_a_milp_may_be_rounded():
    assert passes(P.MILP((np.float32([[0.1, 0.2]]), 0, 0.3), (0, 1), 1), [1, 1])
    assert not passes(P.MILP((np.float32([[0.1, 0.2]]), 0, 0.29999), (0, 1), 1), [1, 1])


@on([NUMPY, TORCH, JIT])
@pytest.mark.parametrize("is_linear", [True, False])
def test_a_dataset_in_half_precision_may_be_widened(interface, is_linear):
    rng = np.random.default_rng(0)
    problem = P.MILP((rng.uniform(0.1, 3, (4, 8)), -np.inf, 7.7), (0, 5), sense="max")
    problem = problem if is_linear else P.Portfolio(np.eye(8), 0.3)
    costs = rng.uniform(1, 2, (30, 8))
    stored = ag.data.DecisionDataset(problem, costs, costs, dtype="float16")
    c, w = stored.costs.astype(np.float32), stored.solutions.astype(np.float32)
    regrets = interface.call(lambda *x: ag.metrics.regret(problem, *x), c, c, w)
    assert -0.02 < regrets.min() < 0


def test_a_large_integer_is_still_whole():
    assert not passes(P.MILP(None, (0, 5000), [1]), [1000.5])


@on(USUAL)
@pytest.mark.parametrize(
    ("problem", "bad"), [(P.TopK(4, 2), [1.0] * 4), (P.ShortestPath.grid(2, 2), [0.0] * 4)]
)
def test_the_error_names_the_row_in_every_framework(interface, problem, bad):
    c = np.array([[1.0, 2, 3, 4]] * 3)
    w, loss = problem.solve(c), ag.losses.SPOPlus(problem, "none")
    for _ in range(2):  # after the first batch, the kernel is called directly
        assert interface.call(loss, c, c, w).tolist() == [0] * 3
    w[1] = bad
    with interface.raises(ag.InputError, f"solutions: (row 1|the instance) {NO_SOLUTION}"):
        interface.call(loss, c, c, w)


def test_whatever_takes_labels_checks_them():
    problem, c, w = P.TopK(4, 2), np.arange(8.0).reshape(2, 4), np.ones((2, 4))
    for function in (
        lambda: ag.metrics.regret(problem, c, c, w),
        lambda: ag.losses.CaVE(problem)(c, solutions=w),
        lambda: ag.losses.NCE(problem)(c, solutions=w),
        lambda: ag.losses.FenchelYoung(ag.layers.Perturbed(problem))(c, solutions=w),
        lambda: P.SolutionPool(problem, 0.5, w),
        lambda: ag.fit.DecisionRegressor(problem, verbose=False).fit(c, solutions=w),
    ):
        with pytest.raises(ag.InputError, match=f"row 0 {NO_SOLUTION}"):
            function()


@on([NUMPY, TORCH, JIT])
def test_bad_data_is_blamed_before_the_label(interface):
    c, w = np.ones((2, 3)), np.eye(3)[:2]
    loss = ag.losses.SPOPlus(P.TopK(3, 1), "none")
    with interface.raises(ag.InputError, "row 1 has k = 7"):
        interface.call(lambda *x: loss(*x, k=[1, 7]), c, c, w)
    found = interface.call(lambda *x: loss(*x, k=[1, 7], on_failure="nan"), c, c, w)
    np.testing.assert_array_equal(found, [0, np.nan])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("unit", [1e-4, 0.1, 1, 1e3])
def test_a_solver_passes_its_own_check(dtype, unit):
    """Small multiples of one unit often fill the capacity, up to rounding."""
    rng = np.random.default_rng(0)
    weights, capacity = (unit * rng.integers(1, 9, (60, 8))).astype(dtype), dtype(12 * unit)
    c, sides = rng.random((60, 8)), np.full((60, 1), capacity)
    for problem, data in [
        (P.Knapsack(weights[0], capacity), {}),
        (P.Knapsack(weights[0], capacity), {"weights": weights, "capacity": capacity}),
        (cases.knapsack_milp(weights[0], capacity), {"rhs": sides}),
        (P.MILP((weights[:1], 0, capacity), (0, 1), [0, 1] * 4, "max"), {}),
    ]:
        w = problem.solve(c, **data).astype(np.float32)
        assert abs(ag.metrics.regret(problem, c, c, w, **data)).max() < 1e-6

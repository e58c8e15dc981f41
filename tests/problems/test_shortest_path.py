import cases
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import csgraph

import argrad as ag
from argrad.problems import ShortestPath, Status

seeds = st.integers(0, 2**32)


def check_against_all_paths(info, row, arcs, source, target, costs):
    paths = cases.simple_paths(arcs, source, target)
    least = cases.objectives(paths, costs).min(initial=np.inf)
    assert info.status[row] == (Status.INFEASIBLE if least == np.inf else Status.OPTIMAL)
    if least < np.inf:
        assert info.solutions[row].tolist() in paths.tolist()
        assert info.objectives[row] == pytest.approx(least, abs=1e-12)


@given(seeds, st.sampled_from(["acyclic", "grid", "cyclic", "potentials"]), st.booleans())
def test_agrees_with_all_simple_paths_between_any_two_nodes(seed, kind, tied):
    rng = np.random.default_rng(seed)
    arcs = rng.integers(0, 7, (rng.integers(1, 18), 2))  # with loops and parallel arcs
    if kind == "grid":
        arcs = ShortestPath.grid(*rng.permutation([rng.integers(1, 5), rng.integers(2, 5)])).arcs
    elif kind == "acyclic":
        arcs = rng.permutation(8)[np.sort(arcs) + np.array([0, 1])]
    costs = rng.integers(0, 3, (20, len(arcs))) * 1.0 if tied else rng.random((20, len(arcs)))
    if kind == "potentials":  # negative arcs, but no negative cycle
        potential = rng.integers(-5, 5, (20, 7))
        costs += potential[:, arcs[:, 0]] - potential[:, arcs[:, 1]]
    elif kind != "cyclic":
        costs -= 0.5
    costs[rng.random(costs.shape) < 0.1] = np.inf
    source, target = rng.choice(np.unique(arcs), (2, 20))
    info = ShortestPath(arcs, *arcs[0]).solve_info(costs, source=source, target=target)
    for row in range(20):
        check_against_all_paths(info, row, arcs, source[row], target[row], costs[row])


@given(seeds)
def test_a_negative_cycle_fails_a_row_only_if_a_route_can_use_it(seed):
    rng = np.random.default_rng(seed)
    arcs = np.vstack([[0, 1], [4, 5], rng.integers(0, 6, (9, 2))])
    costs = rng.integers(-2, 6, (10, len(arcs))) * 1.0
    costs[rng.random(costs.shape) < 0.15] = np.inf
    info = ShortestPath(arcs, 0, 5).solve_info(costs)
    for row, own in enumerate(costs):
        far = np.where(np.eye(6), 0, np.inf)
        np.minimum.at(far, tuple(arcs.T), own)
        for via in range(6):  # Floyd and Warshall
            far = np.minimum(far, far[:, [via]] + far[[via]])
        if ((far.diagonal() < 0) & (far[0] < np.inf) & (far[:, 5] < np.inf)).any():
            assert info.status[row] == Status.UNBOUNDED
        else:
            check_against_all_paths(info, row, arcs, 0, 5, own)


def test_a_negative_cycle_in_a_large_graph_is_found_without_a_pass_for_each_node():
    arcs = ShortestPath.grid(300, 300).arcs  # 90,000 passes would take minutes
    problem = ShortestPath(np.vstack([arcs, arcs[:, ::-1]]), 0, arcs.max())
    costs = np.random.default_rng(0).normal(1, 1, problem.shape)
    assert problem.solve_info(costs).status == Status.UNBOUNDED


def test_rounding_does_not_make_a_cycle_of_cost_zero_negative():
    costs = np.random.default_rng(0).uniform(0.1, 3, (2000, 6))
    costs[:, 5] = -costs[:, 4]
    problem = cases.diamond((1, 2), (2, 1))
    expected = (costs @ cases.simple_paths(problem.arcs, 0, 3).T).min(axis=1)
    np.testing.assert_allclose(problem.solve_info(costs).objectives, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["grid", "shuffled", "two-way"])
def test_agrees_with_scipy_on_a_large_graph(kind):
    rng = np.random.default_rng(1)
    arcs = ShortestPath.grid(30, 41).arcs
    if kind != "grid":
        arcs = rng.permutation(np.vstack([arcs, arcs[:, ::-1]]) if kind == "two-way" else arcs)
    costs = rng.random((5, len(arcs)))
    graphs = [
        sparse.csr_array((own, tuple(arcs.T.astype(np.int32))), (1230, 1230)) for own in costs
    ]
    expected = [csgraph.dijkstra(graph, indices=0)[-1] for graph in graphs]
    objectives = ShortestPath(arcs, 0, 30 * 41 - 1).solve_info(costs).objectives
    np.testing.assert_allclose(objectives, expected)


def test_a_grid_lists_each_rows_east_arcs_and_then_its_south_arcs():
    expected = [[0, 1], [1, 2], [0, 3], [1, 4], [2, 5], [3, 4], [4, 5]]
    assert ShortestPath.grid(2, 3).arcs.tolist() == expected


def test_nodes_may_have_any_integer_names():
    names = np.array([2**60 + 1, -7, 2**60, 12])
    problem = ShortestPath(names[np.array(cases.DIAMOND_ARCS)], names[0], names[3])
    assert problem.solve([2, 2, 1, 1]).tolist() == cases.LOWER
    assert problem.solve([2, 2, 1, 1], target=names[2]).tolist() == [0, 0, 1, 0]


def test_only_a_graph_with_cycles_has_a_floor_and_only_decide_lifts_to_it():
    problem, costs = cases.diamond((1, 2), (2, 1)), [1, 1, 5, -4, 9, 9]
    assert (cases.diamond().cost_floor, problem.cost_floor) == (None, 0)
    assert problem.solve(costs)[:4].tolist() == cases.LOWER
    assert problem.decide(costs)[:4].tolist() == cases.UPPER


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ShortestPath([0, 1], 0, 1), r"shape \(m, 2\)"),
        (lambda: ShortestPath([(0, 1.5)], 0, 1), "integers, not by 1.5"),
        (lambda: ShortestPath([("a", "b")], "a", "b"), "real numbers"),
        (lambda: ShortestPath([(0, 1)], 0, 2), "target 2"),
        (lambda: ShortestPath([(0, 1)], "0", 1), "real numbers"),
        (lambda: ShortestPath.grid(1, 1), "no arcs"),
        (lambda: ShortestPath.grid(0, 3), "rows must be"),
        (lambda: ShortestPath.grid(10**6, 10**6), "100,000,000"),
        (lambda: cases.diamond().solve(np.ones((2, 4)), target=[3, 9]), "row 1 .* target 9"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ag.InputError, match=message):
        make()

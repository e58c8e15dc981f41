import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import csgraph

import argrad as ag
from argrad.problems import ShortestPath, SpanningTree


def kruskal(edges, costs):
    """NaN if there is no tree."""
    part, tree = {node: node for node in edges.ravel()}, np.zeros(len(edges))
    for e in np.argsort(costs, stable=True):
        a, b = (part[node] for node in edges[e])
        if a != b and costs[e] < np.inf:
            tree[e], part = 1, {node: a if own == b else own for node, own in part.items()}
    return tree if tree.sum() == len(part) - 1 else tree * np.nan


@given(st.integers(0, 2**32), st.integers(1, 25), st.integers(1, 40))
def test_agrees_with_kruskal_on_multigraphs_ties_included(seed, nodes, more):
    rng = np.random.default_rng(seed)
    tree = [(node, rng.integers(node)) for node in range(1, nodes)]
    names = 2**60 - rng.permutation(nodes) * 2**56 + 1
    edges = names[rng.permutation([*tree, *rng.integers(0, nodes, (more, 2))])]
    costs = rng.integers(-3, 4, (6, len(edges))) * 1.0
    costs[3:] += rng.random((3, len(edges)))
    costs[rng.random(costs.shape) < 0.1] = np.inf
    trees = SpanningTree(edges).solve(costs, on_failure="nan")
    np.testing.assert_array_equal(trees, [kruskal(edges, own) for own in costs])


@pytest.mark.parametrize(
    "edges",
    [
        ShortestPath.grid(60, 70).arcs,
        ShortestPath.grid(1, 9000).arcs,
        np.argwhere(np.tri(150, k=-1)),
    ],
    ids=["grid", "chain", "complete"],
)
def test_agrees_with_scipy_on_a_large_graph(edges):
    rising = 1.0 + np.arange(len(edges))
    for costs in (rising, rising[::-1], np.random.default_rng(0).permutation(rising)):
        graph = sparse.csr_array((costs, tuple(edges.T.astype(np.int32))), (edges.max() + 1,) * 2)
        expected = csgraph.minimum_spanning_tree(graph).sum()
        assert SpanningTree(edges).solve_info(costs).objectives == expected


def test_forbidding_a_bridge_is_an_error():
    with pytest.raises(ag.InfeasibleError, match=r"row 1 .* do not connect"):
        SpanningTree([(0, 1), (1, 2)]).solve([[1, 1], [1, np.inf]])


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([0, 1], r"shape \(m, 2\)"),
        (np.zeros((0, 2)), r"not \(0, 2\)"),
        ([(0, 1.5)], "integers, not by 1.5"),
        ([(9, 3), (7, 8), (3, 5)], "not connected.* node 3 to node 7"),
    ],
)
def test_bad_edges_are_named(edges, message):
    with pytest.raises(ag.InputError, match=message):
        SpanningTree(edges)

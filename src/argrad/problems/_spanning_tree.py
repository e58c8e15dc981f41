"""The cheapest way to connect all nodes."""

from functools import cached_property

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Integers, Status
from argrad._runtime.batch import Kernel
from argrad.errors import InputError
from argrad.problems._shortest_path import node_pairs
from argrad.problems.base import Problem
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_tree
from argrad.solvers.graph.spanning_tree import spanning_tree


class SpanningTree(Problem):
    """The minimum spanning tree, with a cost and a 0 or 1 for each edge: (..., m).

    Costs may be negative, and +inf forbids an edge. Ties go to the lowest index.

    Args:
        edges: (m, 2), the two ends as any integers. The graph must be connected, and may have loops
            and parallel edges.

    Example:
        >>> ag.problems.SpanningTree([(0, 1), (1, 2), (0, 2)]).solve([1.0, 5, 2])
        array([1., 0., 1.])
    """

    edges: Integers

    def __init__(self, edges: Array) -> None:
        edges = node_pairs("edges", edges)
        labels, dense = np.unique(edges, return_inverse=True)
        size, nodes = len(edges), len(labels)
        kernel = Kernel(
            spanning_tree, size, table=list(dense.T), reals=nodes, integers=3 * (nodes + size)
        )
        if not kernel.solve(np.zeros((1, size))).all_optimal:
            raise InputError(
                f"The graph is not connected: no edges lead from node {labels[0]} to node "
                f"{labels[_cut_off(dense, nodes)]}. Add an edge, or make a problem of each part."
            )
        self._define((edges,), (size,), "min", edges=edges, _kernel=kernel)

    @cached_property
    def _checker(self) -> Kernel:
        labels, dense = np.unique(self.edges, return_inverse=True)
        return Kernel(is_tree, self._size, table=list(dense.T), integers=len(labels))

    def _explain(self, status: Status, data: Data) -> str:
        return "is infeasible: the edges of finite cost do not connect all nodes."


def _cut_off(edges: Integers, nodes: int) -> int:
    """The first node that node 0 cannot reach."""
    from scipy import sparse  # slow to import

    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (nodes, nodes))
    part = sparse.csgraph.connected_components(graph, directed=False)[1]
    return int(np.argmax(part != part[0]))

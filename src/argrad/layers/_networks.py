"""The problems whose hull is the set of flows in a network."""

import math
from typing import Any

import numpy as np

from argrad.problems import Assignment, Problem, ShortestPath, TopK
from argrad.problems.wrappers.wrapper import innermost
from argrad.solvers.polytope.flows import Network

_NO_NODES = np.zeros(0, np.int64)
_FEW_ARCS = 500


def network_of(problem: Problem) -> tuple[Any, int]:
    """Its `Network` or None, and how many Wolfe iterations are worth taking first."""
    own = vars(problem)
    found: tuple[Any, int] = own.get("_network") or own.setdefault("_network", _build(problem))
    return found


def _build(wrapped: Problem) -> tuple[Any, int]:
    problem = innermost(wrapped)
    if type(problem) is ShortestPath:  # with no negative cycle, the best flow is a mix of paths
        arcs, is_floored = np.searchsorted(problem._labels, problem.arcs), problem.cost_floor == 0
        # Newton's steps cover the whole graph, however few paths are in the mix.
        iterations = math.isqrt(len(arcs) // 6) if len(arcs) > _FEW_ARCS else 0
        return Network(arcs, np.inf, _NO_NODES, is_floored), iterations
    if type(problem) is TopK:
        return Network(np.tile([1, 0], (problem._size, 1)), 1.0, _NO_NODES, False), 0
    if type(problem) is Assignment:
        (few, many), cells = sorted(problem.shape), np.indices(problem.shape).reshape(2, -1)
        arcs = (cells if problem.shape[0] == few else cells[::-1]).T + np.array([0, few])
        open_ends = 1 + few + np.arange(many) if few < many else _NO_NODES
        return Network(arcs + (few < many), np.inf, open_ends, False), 0
    return None, 0

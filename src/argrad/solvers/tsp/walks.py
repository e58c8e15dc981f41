"""The numbering of edges, and routes from the edges that they use."""

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, step


@step
def edge_index(n: int, a: int, b: int) -> int:
    """In the order of np.triu_indices(n, 1)."""
    a, b = min(a, b), max(a, b)
    return a * (2 * n - a - 3) // 2 + b - 1


@compiled
def walk(solution: Floats, order: Integers, degree: Integers, ends: Integers) -> int:
    """The number of routes from node 0, or 0 if the edges do not visit each other node once.

    `order` gets each route after a 0, from its lower end. `ends` sums each node's neighbours.
    """
    n, edge = len(degree), 0
    degree[:], ends[:] = 0, 0
    for a in range(n):
        for b in range(a + 1, n):
            if solution[edge] != 0:
                uses = np.rint(solution[edge])
                if not (0 <= uses <= 2 and abs(solution[edge] - uses) <= 1e-3):
                    return 0
                for node in (a, b):
                    degree[node] += int(uses)
                    ends[node] += int(uses) * (a + b - node)
            edge += 1
    for node in range(1, n):
        if degree[node] != 2:
            return 0
    routes = filled = 0
    for first in range(1, n):
        if solution[first - 1] > 0.5 and degree[first]:
            routes, filled, previous, node = routes + 1, filled + 1, 0, first
            while node:
                order[filled], degree[node] = node, 0
                filled, previous, node = filled + 1, node, ends[node] - previous
    return routes if filled - routes == n - 1 else 0


@compiled
def walk_all(solutions: Floats, n: int) -> tuple[Integers, Integers]:
    """For each row, its order, padded with 0, and its number of routes."""
    orders, routes = np.zeros((len(solutions), 2 * n), np.int32), np.empty(len(solutions), np.int32)
    degree, ends = np.empty(n, np.int64), np.empty(n, np.int64)
    for row in range(len(solutions)):
        routes[row] = walk(solutions[row], orders[row], degree, ends)
    return orders, routes

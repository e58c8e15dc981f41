"""What routing problems share: a variable for each edge of a complete graph."""

from typing import Any

import numpy as np

from argrad._arrays import Array, backend_of, evaluate, namespace
from argrad.errors import InputError, row_name
from argrad.problems._base import Problem, frozen_copy
from argrad.solvers.answers import Floats, Integers

_ASYMMETRIC = (
    "matrix: {row} is not symmetric{where}. An edge has one cost for both directions: pass "
    "(matrix + matrix.mT) / 2 if their mean will do."
)


class EdgeProblem(Problem):
    """`edges` is (m, 2): the pairs of the `n` nodes, in the order of np.triu_indices(n, 1)."""

    n: int
    edges: Integers

    def _define_graph(self, arguments: tuple[Any, ...], n: int, **attributes: Any) -> None:
        edges = frozen_copy(np.column_stack(np.triu_indices(n, 1)), np.int64)
        self._define(arguments, (len(edges),), "min", n=n, edges=edges, **attributes)

    def edge_costs(self, matrix: Any) -> Array:
        """Costs (..., m) from symmetric distances (..., n, n), of the same kind, with a gradient.

        The diagonal is ignored. Directions that differ by rounding are averaged.
        """
        backend = backend_of(matrix)
        matrix, xp, n = backend.as_array(matrix, matrix), backend.xp, self.n
        if tuple(matrix.shape[-2:]) != (n, n):
            raise InputError(
                f"matrix has shape {tuple(matrix.shape)}, but {n} nodes need ({n}, {n}), after "
                "any batch dimensions."
            )
        wide = backend.widen(matrix)
        i, j = backend.as_array(np.stack(np.triu_indices(n, 1)), matrix)
        there, back = wide[..., i, j], wide[..., j, i]
        (uneven,) = evaluate(_differ, there, back)
        if type(matrix) is np.ndarray and uneven.any():
            *index, edge = np.argwhere(uneven)[0].tolist()
            a, b = self.edges[edge]
            own, row = matrix[tuple(index)], row_name(tuple(index))
            where = f": [{a}, {b}] is {own[a, b]} and [{b}, {a}] is {own[b, a]}"
            raise InputError(_ASYMMETRIC.format(row=row, where=where), tuple(index))
        message = _ASYMMETRIC.format(row="{row}", where="")
        costs = backend.refuse(there / 2 + back / 2, xp.any(uneven, axis=-1), message)
        return backend.cast(costs, backend.float_dtype(matrix))

    def _check_solution_shape(self, shape: tuple[int, ...]) -> None:
        if tuple(shape[-1:]) != self.shape:
            raise InputError(
                f"solution has shape {tuple(shape)}, but {self.n} nodes have {self.shape[0]} "
                "edges. Pass a result of solve."
            )


def _differ(a: Array, b: Array) -> tuple[Array]:
    """By more than rounding. NaN is left for `solve` to name."""
    xp = namespace(a)
    finite = xp.isfinite(a) & xp.isfinite(b)
    x, y = xp.where(finite, a, 0.0) / 2, xp.where(finite, b, 0.0) / 2
    # A distance found from squared norms has an error that follows the others' size, not its own.
    size = abs(x) + xp.sum(abs(x) / x.shape[-1], axis=-1, keepdims=True)
    rounding = 4096 * float(xp.finfo(a.dtype).eps) * size
    return (xp.where(finite, abs(x - y) > rounding, (a < b) | (a > b)),)


def read_routes(solutions: Floats, n: int, most: int) -> list[list[list[int]]]:
    """For each row in turn, the customers of each of at most `most` routes from node 0."""
    edges, plans = np.column_stack(np.triu_indices(n, 1)), []
    for index in np.ndindex(solutions.shape[:-1]):
        routes = _walk(solutions[index], edges, n)
        if not 0 < len(routes) <= most:
            what = "one tour" if most == 1 else "a set of routes from node 0"
            raise InputError(
                f"solution: {row_name(index)} is not {what} that visits each node once. Pass a "
                "result of solve, without the rows that failed.",
                index,
            )
        plans.append(routes)
    return plans


def _walk(solution: Floats, edges: Integers, n: int) -> list[list[int]]:
    """Each route starts at its lower end. There are none if this is not a solution."""
    uses = np.round(solution)
    if not ((uses >= 0) & (uses <= 2)).all() or abs(solution - uses).max() > 1e-3:
        return []
    neighbours: list[list[int]] = [[] for _ in range(n)]
    for a, b in np.repeat(edges, uses.astype(int), axis=0).tolist():
        neighbours[a].append(b)
        neighbours[b].append(a)
    if any(len(pair) != 2 for pair in neighbours[1:]):
        return []
    routes: list[list[int]] = []
    while neighbours[0]:
        previous, node, route = 0, neighbours[0].pop(0), []
        while node:
            route.append(node)
            previous, node = node, sum(neighbours[node]) - previous
        neighbours[0].remove(previous)
        routes.append(route)
    return routes if sum(map(len, routes)) == n - 1 else []

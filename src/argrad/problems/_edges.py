"""What routing problems share: a variable for each edge of a complete graph."""

from typing import Any

import numpy as np

from argrad._bridge import Array, backend_of, evaluate, namespace
from argrad._runtime.answers import INTEGRALITY, Floats, Integers
from argrad.errors import InputError, index_at, row_name
from argrad.problems.base import Problem, frozen_copy
from argrad.problems.columns import check_square
from argrad.solvers.tsp.walks import walk_all

_ASYMMETRIC = (
    "matrix: {row} is not symmetric{where}. An edge has one cost for both directions: use "
    "TSP(n, directed=True), or pass (matrix + matrix.mT) / 2 if their mean will do."
)


class EdgeProblem(Problem):
    """`edges` is (m, 2): the pairs of the `n` nodes, in the order of np.triu_indices(n, 1).

    If `directed`, it has every cell of a matrix, row by row.
    """

    n: int
    directed: bool
    edges: Integers
    _cells: tuple[Integers, Integers]  # of each edge in a flat matrix, there and back

    def _define_graph(
        self, arguments: tuple[Any, ...], n: int, directed: bool = False, **attributes: object
    ) -> None:
        is_listed = np.ones((n, n)) if directed else np.triu(np.ones((n, n)), 1)
        edges = frozen_copy(np.argwhere(is_listed), np.int64)
        attributes.update(n=n, edges=edges, directed=directed)
        attributes.update(_cells=(edges @ [n, 1], edges @ [1, n]))
        self._define(arguments, (n, n) if directed else (len(edges),), "min", **attributes)

    def edge_costs(self, matrix: Array) -> Array:
        """Costs (..., m) from symmetric distances (..., n, n), of the same kind, with a gradient.

        The diagonal is ignored. Directions that differ by rounding are averaged. The costs of a
        directed tour are the matrix itself.
        """
        check_square("matrix", matrix)
        backend = backend_of(matrix)
        matrix, xp, n = backend.as_array(matrix, matrix), backend.xp, self.n
        if tuple(matrix.shape[-2:]) != (n, n):
            raise InputError(
                f"matrix has shape {tuple(matrix.shape)}, but {n} nodes need ({n}, {n}), after "
                "any batch dimensions."
            )
        if self.directed:
            return backend.cast(matrix, backend.float_dtype(matrix))
        wide = backend.widen(matrix)
        flat = wide.reshape((*wide.shape[:-2], n * n))
        there, back = [backend.take(flat, backend.as_exact(x, flat)) for x in self._cells]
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
        if tuple(shape[-len(self.shape) :]) != self.shape:
            due = f"a matrix {self.shape}" if self.directed else f"{self.shape[0]} edges"
            raise InputError(
                f"solution has shape {tuple(shape)}, but {self.n} nodes have {due}. "
                "Pass a result of solve."
            )


def _differ(a: Array, b: Array) -> tuple[Array]:
    """By more than rounding. NaN is left for `solve` to name."""
    xp = namespace(a)
    if xp is np and not (unequal := a != b).any():
        return (unequal,)
    finite = xp.isfinite(a) & xp.isfinite(b)
    x, y = xp.where(finite, a, 0.0) / 2, xp.where(finite, b, 0.0) / 2
    # A distance found from squared norms has an error that follows the others' size, not its own.
    size = abs(x) + xp.sum(abs(x) / x.shape[-1], axis=-1, keepdims=True)
    rounding = 4096 * float(xp.finfo(a.dtype).eps) * size
    return (xp.where(finite, abs(x - y) > rounding, (a < b) | (a > b)),)


def follow_arcs(solutions: Floats, n: int) -> tuple[Integers, Integers]:
    """As `walk_all`, for flat matrices: each row's nodes from 0, and 1 if they are one tour."""
    arcs, rows = solutions.reshape(-1, n, n), np.arange(len(solutions))
    successors, orders = arcs.argmax(2), np.zeros((len(rows), n), np.int32)
    for place in range(1, n):
        orders[:, place] = successors[rows, orders[:, place - 1]]
    error = arcs.astype(np.float64)
    error[rows[:, None], orders, np.roll(orders, -1, 1)] -= 1
    is_tour = (np.sort(orders) == np.arange(n)).all(1) & (abs(error) <= INTEGRALITY).all((1, 2))
    return orders, is_tour.astype(np.int32)


def read_orders(solutions: Floats, n: int, most: int) -> Integers:
    """For each row in turn, each of at most `most` routes after a 0, and then zeros."""
    flat = np.ascontiguousarray(solutions).reshape(-1, solutions.shape[-1])
    orders, routes = (follow_arcs if flat.shape[1] == n * n else walk_all)(flat, n)
    if (faults := (routes == 0) | (routes > most)).any():
        index = index_at(int(faults.argmax()), solutions.shape[:-1])
        what = "one tour" if most == 1 else "a set of routes from node 0"
        raise InputError(
            f"solution: {row_name(index)} is not {what} that visits each node once. Pass a "
            "result of solve, without the rows that failed.",
            index,
        )
    return orders

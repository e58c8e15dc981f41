"""What routing problems share: a variable for each edge of a complete graph."""

from typing import Any

import numpy as np

from argrad._bridge import Array, backend_of, evaluate, namespace
from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError, index_at, row_name
from argrad.problems.base import Problem, frozen_copy
from argrad.solvers.tsp.walks import walk_all

_ASYMMETRIC = (
    "matrix: {row} is not symmetric{where}. An edge has one cost for both directions: pass "
    "(matrix + matrix.mT) / 2 if their mean will do."
)


class EdgeProblem(Problem):
    """`edges` is (m, 2): the pairs of the `n` nodes, in the order of np.triu_indices(n, 1)."""

    n: int
    edges: Integers
    _cells: tuple[Integers, Integers]  # of each edge in a flat matrix, there and back

    def _define_graph(self, arguments: tuple[Any, ...], n: int, **attributes: object) -> None:
        edges = frozen_copy(np.column_stack(np.triu_indices(n, 1)), np.int64)
        attributes.update(n=n, edges=edges, _cells=(edges @ [n, 1], edges @ [1, n]))
        self._define(arguments, (len(edges),), "min", **attributes)

    def edge_costs(self, matrix: Array) -> Array:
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
        if tuple(shape[-1:]) != self.shape:
            raise InputError(
                f"solution has shape {tuple(shape)}, but {self.n} nodes have {self.shape[0]} "
                "edges. Pass a result of solve."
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


def read_orders(solutions: Floats, n: int, most: int) -> Integers:
    """For each row in turn, each of at most `most` routes after a 0, and then zeros."""
    orders, routes = walk_all(np.ascontiguousarray(solutions).reshape(-1, solutions.shape[-1]), n)
    if (faults := (routes == 0) | (routes > most)).any():
        index = index_at(int(faults.argmax()), solutions.shape[:-1])
        what = "one tour" if most == 1 else "a set of routes from node 0"
        raise InputError(
            f"solution: {row_name(index)} is not {what} that visits each node once. Pass a "
            "result of solve, without the rows that failed.",
            index,
        )
    return orders

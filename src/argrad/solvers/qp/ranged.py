"""Quadratic programs whose constraints are those of a MILP: rows with two sides."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad.solvers.milp.program import Constraints, limits
from argrad.solvers.milp.scaling import rows_of_entries
from argrad.solvers.qp.on_host import ArgumentGradient, Solved, fits_kernel
from argrad.solvers.qp.plan import A_EQ, A_UB, B_EQ, B_UB, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import Pattern

# For row_lower, row_upper, lower and upper; and for the matrix, at given rows and columns.
DataGradients = tuple[list[Floats], Callable[[Integers, Integers], Floats]]


class Ranged(Solved):
    """Minimises costs'x + x'Hx / 2, with no integers. A cost of +inf holds its variable at zero.

    The bounds in `own` may have a row for each instance, and so may the `entries` of its matrix.
    """

    def __init__(
        self, own: Constraints, entries: Floats | None, hessian: sparse.coo_array, costs: Floats
    ) -> None:
        (m, n), count, matrix = own.matrix.shape, len(costs), own.matrix
        below, above = limits(own.row_lower, own.row_upper)
        lower, upper = limits(own.lower, own.upper)
        self._forbidden = forbidden = costs == np.inf
        if forbidden.any():
            costs = np.where(forbidden, 0.0, costs)
            lower = np.where(forbidden, np.maximum(lower, 0), lower)
            upper = np.where(forbidden, np.minimum(upper, 0), upper)
        # A row that is an equality for some instances only becomes two inequalities.
        is_equal = np.atleast_2d(below == above).all(0)
        has_top = ~is_equal & (np.atleast_2d(above) != np.inf).any(0)
        has_bottom = ~is_equal & (np.atleast_2d(below) != -np.inf).any(0)
        self._kept = has_top, has_bottom, is_equal
        sides = np.broadcast_to(above, (count, m)), np.broadcast_to(below, (count, m))
        arrays = {LINEAR: costs, LOWER: lower, UPPER: upper, B_EQ: above[..., is_equal]}
        arrays[B_UB] = np.hstack([sides[0][:, has_top], -sides[1][:, has_bottom]])
        row, values = rows_of_entries(matrix), matrix.data if entries is None else entries
        listed = {HESSIAN: (hessian.data, Pattern(hessian.row, hessian.col, (n, n)))}
        for which, kept in ((A_UB, np.append(has_top, has_bottom)), (A_EQ, is_equal)):
            twice = np.append(row, row + m) if which == A_UB else row
            sign, at = np.divmod(taken := np.flatnonzero(np.take(kept, twice)), max(len(row), 1))
            places = (np.cumsum(kept) - 1)[twice[taken]], matrix.indices[at]
            listed[which] = values[..., at] * (1 - 2 * sign), Pattern(*places, (int(kept.sum()), n))
        patterns, is_dense = {}, fits_kernel(n, m + n, matrix.nnz + hessian.nnz)
        for which, (numbers, pattern) in listed.items():
            if is_dense:
                arrays[which] = np.zeros((*numbers.shape[:-1], *pattern.shape))
                arrays[which][..., pattern.rows, pattern.columns] = numbers
            else:
                arrays[which], patterns[which] = numbers, pattern
        super().__init__(arrays, count, patterns)

    def data_gradients(self, pulled: list[ArgumentGradient]) -> DataGradients:
        """From what `pull` gave."""
        (tops, bottoms, equal), x = self._kept, np.nan_to_num(self.x)
        first, (y, below, above) = tops.sum(), np.zeros((3, len(x), len(tops)))
        y_ub, y_eq = pulled[A_UB][0][0], pulled[A_EQ][0][0]
        y[:, tops], above[:, tops] = y_ub[:, :first], pulled[B_UB][:, :first]
        y[:, bottoms] -= y_ub[:, first:]
        below[:, bottoms], y[:, equal] = -pulled[B_UB][:, first:], y_eq
        above[:, equal], below[:, equal] = pulled[B_EQ] * (y_eq > 0), pulled[B_EQ] * (y_eq <= 0)
        bounds = [np.where(self._forbidden, 0.0, pulled[side]) for side in (LOWER, UPPER)]

        def entries(i: Integers, j: Integers) -> Floats:
            return np.asarray(y[:, i] * pulled[LINEAR][:, j] - (below + above)[:, i] * x[:, j])

        return [below, above, *bounds], entries

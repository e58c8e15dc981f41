"""Sparse KKT systems that may be singular: a regularised factorisation, and refinement."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from argrad._runtime.answers import Floats
from argrad.solvers.qp.ordering import UNPIVOTED

# The regularisation, and how to factor. A quasi-definite matrix needs no pivoting, which saves
# fill; pivoting allows the far smaller regularisation that an ill-conditioned system needs.
_METHODS: tuple[tuple[float, dict[str, Any]], ...] = ((3e-8, UNPIVOTED), (1e-12, {}))


class Saddle:
    """[Q A'; A 0] on the variables and rows that `active` leaves free and makes tight."""

    def __init__(self, Q: Any, A: Any, active: Any) -> None:
        m = A.shape[0]
        self.Q, self.A, self.active = Q, A, active
        self.free, self.tight = np.flatnonzero(~active[m:]), np.flatnonzero(active[:m])
        # By entries: SciPy's slices and blocks would cost more than the factorisation.
        n, count = A.shape[1], len(self.free) + len(self.tight)
        place = np.full(n + m, -1, np.int32)
        place[np.concatenate((self.free, n + self.tight))] = np.arange(count)
        of_Q, of_A = _rows_of(Q), n + _rows_of(A)
        rows = place[np.concatenate((of_Q, of_A, A.indices))]
        columns = place[np.concatenate((Q.indices, A.indices, of_A))]
        kept, diagonal = (rows >= 0) & (columns >= 0), np.arange(count, dtype=np.int32)
        entries = np.concatenate((np.concatenate((Q.data, A.data, A.data))[kept], np.zeros(count)))
        places = tuple(np.concatenate((side[kept], diagonal)) for side in (rows, columns))
        self._matrix = sparse.csc_array((entries, places), (count, count))

    def solve(self, g: Floats, b: Floats, x: Floats, y: Floats) -> tuple[Floats, Floats, bool]:
        """Qx + A'y = g, with the active constraints at b, near the given x and y.

        The last result says if there is a solution. If not, x and y grow along what shows that.
        """
        m, count = self.A.shape[0], len(self.free)
        start = np.concatenate((x[self.free], y[self.tight]))
        x, y = np.where(self.active[m:], b[m:], 0.0), np.zeros(len(b))
        target = np.concatenate(((g - self.Q @ x)[self.free], (b[:m] - self.A @ x)[self.tight]))
        floor = np.repeat([size(g), size(x)], [count, len(self.tight)])
        found, solved = self._refine(target, start, floor) if len(start) else (start, True)
        x[self.free], y[self.tight] = found[:count], found[count:]
        y[m:] = np.where(self.active[m:], g - self.Q @ x - self.A.T @ y[:m], 0.0)
        return x, y, solved

    def _refine(self, target: Floats, start: Floats, floor: Floats) -> tuple[Floats, bool]:
        signs = np.repeat([1.0, -1.0], [len(self.free), len(self.tight)])
        found = start
        for delta, options in _METHODS:
            shifted = self._matrix.copy()
            shifted.data[shifted.indices == _rows_of(shifted)] += delta * signs
            try:
                factors = splu(shifted, **options)
            except RuntimeError:  # a pivot of zero
                continue
            found, last = start, np.inf
            for _ in range(30):
                step = factors.solve(target - self._matrix @ found)
                found = found + step
                if not size(step) < 0.7 * last or size(step) <= 1e-15 * size(found):
                    break
                last = size(step)
            # Steps that stay as large as the answer are a drift along a singular direction.
            terms = max(size(found), size(target), size(floor))
            residual = size(target - self._matrix @ found)
            if residual <= 1e-13 * terms and size(step) <= 1e-2 * terms:
                return found, True
        return found, False


def _rows_of(matrix: Any) -> Any:
    """For each entry of a matrix that is stored by rows; or else its column."""
    return np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))


def size(values: Floats) -> float:
    return float(np.abs(values).max(initial=0))

"""`qp` for code that is on the host already, and needs each row's own gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from argrad import errors
from argrad.argmin._qp import _MOST_DENSE, _MOST_SPARSE
from argrad.solvers.answers import Floats
from argrad.solvers.quadratic.programs import MATRICES, Layout, Pattern, Programs
from argrad.solvers.quadratic.state import NOT_UNIQUE, UNSOLVED

_MOST_ENTRIES = 5_000_000


def fits_kernel(n: int, height: int, entries: int) -> bool:
    """Whether matrices of this many columns, rows and nonzeros are best stored dense."""
    is_full = entries > 0.1 * n * height
    return n <= (_MOST_DENSE if is_full else _MOST_SPARSE) and n * height <= _MOST_ENTRIES


class Gradients(NamedTuple):
    """For each vector of the program; and x and the multipliers, which give those for matrices."""

    q: Floats
    b_ub: Floats
    b_eq: Floats
    lower: Floats
    upper: Floats
    x: Floats
    y_ub: Floats
    y_eq: Floats


class Solved:
    """All eight arguments of `qp`, in float64, each with one batch dimension or none."""

    def __init__(
        self, arguments: Sequence[Any], rows: int, patterns: dict[int, Pattern], precision: int = 53
    ) -> None:
        n, first, rest = (arguments[which].shape[-1] for which in (1, 3, 5))
        ranks = [2 if i in MATRICES and i not in patterns else 1 for i in range(8)]
        arrays = [
            x if x.ndim > rank else x[None] for x, rank in zip(arguments, ranks, strict=True)
        ]
        arrays[1] = np.broadcast_to(arrays[1], (rows, n))
        keeps_hessian = len(arrays[0]) == rows
        layout = Layout(n, first, first + rest, precision, not patterns, keeps_hessian)
        self._programs = Programs(layout, (rows,), arrays, patterns)
        self._records, self.status = self._programs.solve(False)
        self.x, self._y, self._side = layout.parts(self._records)
        self.nbytes = self._records.nbytes + sum(x.nbytes for x in arguments)

    def pull(self, upstream: Floats, index_of: Callable[[int], Any] | None = None) -> Gradients:
        """Zero for a row that has failed. A batch of one takes any number of upstream rows."""
        own = self._programs
        arrays, (n, first, m) = [own.arrays[0], upstream, *own.arrays[2:]], own.layout[:3]
        records = np.broadcast_to(self._records, (len(upstream), own.layout.width))
        found, status = Programs(own.layout, (len(upstream),), arrays, own.patterns).pull_back(records)
        if index_of and np.count_nonzero(status == NOT_UNIQUE):
            index = index_of(int(np.argmax(status == NOT_UNIQUE)))
            raise errors.DerivativeError(
                f"{errors.row_name(index)} has many minimisers, and the loss differs among them, "
                "so it has no gradient. Add a small multiple of sum_squares(x) to the objective.",
                index,
            )
        found[records[:, 0] == UNSOLVED] = 0.0
        dq, v, bounds, y = found[:, :n], found[:, n : n + m], found[:, n + m :], self._y
        upper = bounds * (self._side[:, m:] > 0)
        sides = (v[:, :first], v[:, first:], bounds - upper, upper)
        return Gradients(dq, *sides, self.x, y[:, :first], y[:, first:m])

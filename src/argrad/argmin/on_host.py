"""`qp` for code that is on the host already, and needs each row's own gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats, Status
from argrad.argmin._qp import MOST_SPARSE
from argrad.solvers.qp.gradients import pull_back
from argrad.solvers.qp.programs import MATRICES, Layout, Pattern, Programs
from argrad.solvers.qp.solver import MOST_DENSE, solve

OnFlat = Callable[[list[int]], None]  # gets the rows whose loss differs among many minimisers

_MOST_ENTRIES = 5_000_000


def fits_kernel(n: int, height: int, entries: int) -> bool:
    """Whether matrices of this many columns, rows and nonzeros are best stored dense."""
    is_full = entries > 0.1 * n * height
    return n <= (MOST_DENSE if is_full else MOST_SPARSE) and n * height <= _MOST_ENTRIES


def layout_of(
    arrays: dict[int, Any], rows: int, patterns: Any, precision: int, cones: tuple[int, ...]
) -> Layout:
    n, first, rest = (arrays[i].shape[-1] if i in arrays else 0 for i in (1, 3, 5))
    keeps_hessian = rows == 1 or arrays[0].ndim + (0 in patterns) == 3
    return Layout(n, first, first + rest, precision, int(not patterns), int(keeps_hessian), cones)


class Solved:
    """Arguments of `qp` by their places, in float64, each with one batch dimension or none."""

    def __init__(
        self,
        arrays: dict[int, Any],
        rows: int,
        patterns: dict[int, Pattern],
        precision: int = 53,
        cones: tuple[int, ...] = (),
    ) -> None:
        layout = layout_of(arrays, rows, patterns, precision, cones)
        self._programs = Programs(layout, (rows,), arrays, patterns)
        self._records, status = solve(self._programs, False)
        self.status = np.full(rows, Status.OPTIMAL.value) if status is None else status
        self.x = layout.parts(self._records)[0]
        self.nbytes = self._records.nbytes + sum([x.nbytes for x in arrays.values()])

    def pull(
        self, upstream: Floats, on_flat: OnFlat | None = None, loosely: bool = False
    ) -> list[Any]:
        """For each vector its gradient; for a matrix, two pairs whose outer products sum to that.

        A row that has failed gets zeros. A batch of one takes any number of upstream rows.
        """
        n, first, m = self._programs.layout[:3]
        pairs, flat = self._pairs(upstream)
        if loosely:
            flat = self._loosen(upstream, pairs, flat)
        if on_flat and flat:
            on_flat(flat)
        u, v = pairs[:, 0], pairs[:, 1]
        gradients: list[Any] = []
        for part in (slice(n, 2 * n), slice(2 * n, 2 * n + first), slice(2 * n + first, 2 * n + m)):
            gradients += ((u[:, part], u[:, :n]), (v[:, part], v[:, :n])), v[:, part]
        gradients[1] = u[:, :n]
        return [*gradients, u[:, 2 * n + m :], v[:, 2 * n + m :]]

    def _pairs(self, upstream: Floats) -> tuple[Floats, list[int]]:
        own, records = self._programs, self._records
        if len(upstream) != len(records):
            records = np.broadcast_to(records, (len(upstream), own.layout.width))
        back = Programs(own.layout, (len(upstream),), own.arrays | {1: upstream}, own.patterns)
        return pull_back(back, records)

    def _loosen(self, upstream: Floats, pairs: Floats, flat: list[int]) -> list[int]:
        """Where it can be done, differentiate without the constraints whose multiplier is zero.

        An auxiliary variable that is not unique may rest on several, and so tie x to them.
        """
        own, (_, first, m) = self._programs, self._programs.layout[:3]
        _, y, side = own.layout.parts(self._records)
        is_weak = (side != 0) & (y == 0)
        is_weak[:, first:m] = False
        (rows,) = is_weak.any(axis=1).nonzero()
        if not len(rows):
            return flat
        arrays, y = {}, y[rows]
        for i, x in own.arrays.items():
            arrays[i] = x[rows] if x.ndim > 1 + (i in MATRICES and i not in own.patterns) else x
        strong = {3: y[:, :first] > 0, 6: y[:, m:] < 0, 7: y[:, m:] > 0}
        for i in strong.keys() & arrays.keys():
            arrays[i] = np.where(strong[i], arrays[i], -np.inf if i == 6 else np.inf)
        loose = Solved(arrays, len(rows), own.patterns, own.layout.precision, own.layout.cones)
        found, still_flat = loose._pairs(upstream[rows])
        is_better = loose.status == Status.OPTIMAL.value
        is_better[still_flat] = False
        pairs[rows[is_better]] = found[is_better]
        return sorted({*flat} - {*rows[is_better].tolist()})

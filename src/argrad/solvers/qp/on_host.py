"""`qp` for code that is on the host already, and needs each row's own gradient."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from argrad._runtime.answers import Floats, Status
from argrad.solvers.qp.gradients import pull_back
from argrad.solvers.qp.plan import B_EQ, B_UB, HESSIAN, LINEAR, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, Arrays, Layout, Pattern, Programs
from argrad.solvers.qp.solver import MAX_DENSE, MAX_SPARSE, solve
from argrad.solvers.qp.state import HEAD

OnFlat = Callable[[list[int]], None]  # gets the rows whose loss differs among many minimisers
# Of a vector, an array. Of a matrix, two pairs of arrays, whose outer products sum to it.
ArgumentGradient: TypeAlias = Any

_MAX_ENTRIES = 5_000_000


def fits_kernel(n: int, height: int, entries: int) -> bool:
    """Whether matrices of this many columns, rows and nonzeros are best stored dense."""
    is_full = entries > 0.1 * n * height
    return n <= (MAX_DENSE if is_full else MAX_SPARSE) and n * height <= _MAX_ENTRIES


def layout_of(
    arrays: Arrays, rows: int, patterns: dict[int, Pattern], precision: int, cones: tuple[int, ...]
) -> Layout:
    n, first, rest = (arrays[i].shape[-1] if i in arrays else 0 for i in (LINEAR, B_UB, B_EQ))
    keeps_hessian = rows == 1 or arrays[HESSIAN].ndim + (HESSIAN in patterns) == 3
    return Layout(n, first, first + rest, precision, int(not patterns), int(keeps_hessian), cones)


class Solved:
    """Arguments of `qp` by their places, in float64, each with one batch dimension or none."""

    def __init__(
        self,
        arrays: Arrays,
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
        self.point = self._records[:, HEAD : HEAD + layout.n + layout.m]  # x and the multipliers
        self.nbytes = self._records.nbytes + sum([x.nbytes for x in arrays.values()])

    def pull(
        self, upstream: Floats, on_flat: OnFlat | None = None, loosely: bool = False
    ) -> list[ArgumentGradient]:
        """From the gradient in `x` or in `point`. A row that has failed gets zeros.

        A batch of one takes any number of upstream rows.
        """
        n, first, m = self._programs.layout[:3]
        pairs, flat = self._pairs(upstream)
        if loosely:
            flat = self._loosen(upstream, pairs, flat)
        if on_flat and flat:
            on_flat(flat)
        u, v = pairs[:, 0], pairs[:, 1]
        gradients: list[ArgumentGradient] = []
        for part in (slice(n, 2 * n), slice(2 * n, 2 * n + first), slice(2 * n + first, 2 * n + m)):
            gradients += ((u[:, part], u[:, :n]), (v[:, part], v[:, :n])), v[:, part]
        gradients[LINEAR] = u[:, :n]
        return [*gradients, u[:, 2 * n + m :], v[:, 2 * n + m :]]

    def _pairs(self, upstream: Floats) -> tuple[Floats, list[int]]:
        own, records = self._programs, self._records
        if len(upstream) != len(records):
            records = np.broadcast_to(records, (len(upstream), own.layout.width))
        g, h = upstream[:, : own.layout.n], upstream[:, own.layout.n :]
        back = Programs(own.layout, (len(g),), own.arrays | {LINEAR: g}, own.patterns)
        return pull_back(back, records, np.hstack((h, np.zeros_like(g))) if h.size else None)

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
        strong = {B_UB: y[:, :first] > 0, LOWER: y[:, m:] < 0, UPPER: y[:, m:] > 0}
        for i in strong.keys() & arrays.keys():
            arrays[i] = np.where(strong[i], arrays[i], -np.inf if i == LOWER else np.inf)
        loose = Solved(arrays, len(rows), own.patterns, own.layout.precision, own.layout.cones)
        found, still_flat = loose._pairs(upstream[rows])
        is_better = loose.status == Status.OPTIMAL.value
        is_better[still_flat] = False
        pairs[rows[is_better]] = found[is_better]
        return sorted({*flat} - {*rows[is_better].tolist()})

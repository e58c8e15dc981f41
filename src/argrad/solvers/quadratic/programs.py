"""A batch of quadratic programs: the kernel first where it fits, and the sparse path after it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from argrad.solvers.answers import STALLED, Floats, Integers, Status
from argrad.solvers.batch import _INLINE_NS, _PATIENCE_NS
from argrad.solvers.quadratic import kernel
from argrad.solvers.quadratic.state import (
    BY_SPARSE,
    HEAD,
    NOT_UNIQUE,
    UNSOLVED,
    record_width,
    work_sizes,
)
from argrad.solvers.threads import cancellation, for_each, thread_count

NAMES = ("Q", "q", "A_ub", "b_ub", "A_eq", "b_eq", "lower", "upper")
MATRICES = (0, 2, 4)


class Pattern(NamedTuple):
    """Where the entries of a sparse matrix are."""

    rows: Integers
    columns: Integers
    shape: tuple[int, int]


class Layout(NamedTuple):
    """What is known of a batch before its numbers are."""

    n: int
    inequalities: int
    m: int
    precision: int  # bits, of the coarsest argument
    dense: int  # whether the kernel is used
    keeps_hessian: int

    @property
    def width(self) -> int:
        return record_width(self.n, self.m, bool(self.dense), bool(self.keeps_hessian))

    def parts(self, records: Floats) -> tuple[Floats, Floats, Floats]:
        """x, y and side."""
        y, total = HEAD + self.n, self.m + self.n
        return (
            records[..., HEAD:y],
            records[..., y : y + total],
            records[..., y + total : y + 2 * total],
        )


@lru_cache(64)
def _absent(n: int) -> list[tuple[Floats, tuple[int, int, int]]]:
    """For each argument, what stands in for it, and its words in a plan."""
    arrays = [np.zeros(0)] * 6 + [np.full(n, -np.inf), np.full(n, np.inf)]
    return [(array, (array.ctypes.data, 1, 0)) for array in arrays]


class Programs:
    """`arrays` follow NAMES, and broadcast to `batch`. One that has a pattern holds entries."""

    def __init__(
        self,
        layout: Layout,
        batch: tuple[int, ...],
        arrays: Sequence[Any],
        patterns: dict[int, Pattern],
    ) -> None:
        self.layout, self.batch, self.arrays, self.patterns = layout, batch, arrays, patterns
        self.rows = math.prod(batch)

    def instance(self, row: int) -> list[Any]:
        """The arguments of one row, with all three matrices sparse."""
        from scipy.sparse import csr_array

        index, n, found = np.unravel_index(row, self.batch), self.layout.n, []
        for which, array in enumerate(self.arrays):
            pattern = self.patterns.get(which)
            rank = 2 if which in MATRICES and not pattern else 1
            if array is None:
                value = csr_array((0, n)) if which in MATRICES else _absent(n)[which][0]
            else:
                value = np.broadcast_to(array, self.batch + array.shape[-rank:])[index].astype(
                    float
                )
                if pattern:
                    value = csr_array((value, pattern[:2]), pattern.shape)
                elif rank == 2:
                    value = csr_array(value)
            found.append(value)
        return found

    def solve(self, stop_early: bool) -> tuple[Floats, Integers]:
        """The record and status of each row. `stop_early` spares the rows after a failure."""
        records = np.empty((self.rows, self.layout.width))
        status = np.full(self.rows, STALLED)
        n, m = self.layout.n, self.layout.m
        if self.layout.dense:
            self._run(kernel.solve_rows, range(8), records, status, n * (n + m) * (10 + n // 8))
        doubtful = (status != Status.OPTIMAL.value).nonzero()[0]
        for row in doubtful.tolist():
            records[row, 0] = UNSOLVED
            x, y, side = self.layout.parts(records[row])
            x[:], y[:], side[:] = np.nan, np.nan, 0
            if status[row] == STALLED:
                from argrad.solvers.quadratic import sparse

                status[row], point = sparse.minimize(self.instance(row), self.layout.precision)
                if point is not None:
                    records[row, 0], (x[:], y[:], side[:]) = BY_SPARSE, point
            if stop_early and status[row] != Status.OPTIMAL:
                break
        return records, status

    def are_singular(self, records: Floats) -> Any:
        """Whether each KKT system fails for a right-hand side that has no pattern."""
        n, m = self.layout.n, self.layout.m
        probe = np.sin(np.arange(1.0, m + 2 * n + 1) ** 2)
        arrays = [self.arrays[0], probe[:n], *self.arrays[2:]]
        probed = Programs(self.layout, self.batch, arrays, self.patterns)
        return probed.pull_back(records, probe[n:])[1] == NOT_UNIQUE

    def pull_back(self, records: Floats, shifts: Floats | None = None) -> tuple[Floats, Integers]:
        """With g in the place of q: the gradients in q and in each constraint's active side.

        `shifts` move the active inequalities, where those may be dependent.
        """
        n, m = self.layout.n, self.layout.m
        gradients, status = np.zeros((self.rows, m + 2 * n)), np.zeros(self.rows, np.int64)
        if self.layout.dense:
            self._run(kernel.pull_rows, (0, 1), records, status, n * n, gradients)
        for row in (records[:, 0] == BY_SPARSE).nonzero()[0].tolist():
            from argrad.solvers.quadratic import sparse

            side = self.layout.parts(records[row])[2]
            found = sparse.pull_back(self.instance(row), side, shifts)
            if found is None:
                status[row] = NOT_UNIQUE
            else:
                gradients[row] = found
        return gradients, status

    def _flat(self, which: int) -> tuple[Any, tuple[int, int, int]]:
        """An argument's memory, and its words in a plan. Broadcasting copies nothing."""
        array, pattern = self.arrays[which], self.patterns.get(which)
        if array is None:
            return _absent(self.layout.n)[which]
        if pattern:
            entries, array = array, np.zeros(array.shape[:-1] + pattern.shape)
            np.add.at(array, (..., *pattern[:2]), entries)
        rank = 2 if which in MATRICES else 1
        if 0 in array.strides:
            array = array[tuple(slice(None if step else 1) for step in array.strides[:-rank])]
        array = np.ascontiguousarray(array, np.float64)
        count = math.prod(array.shape[:-rank])
        if count in (1, self.rows):
            return array, (array.ctypes.data, count, 0)
        places = np.broadcast_to(np.arange(count).reshape(array.shape[:-rank]), self.batch).ravel()
        return (array, places), (array.ctypes.data, count, places.ctypes.data)

    def _run(
        self,
        function: Callable[..., int],
        needed: Sequence[int],
        records: Floats,
        status: Integers,
        ns_per_row: int,
        gradients: Floats | None = None,
    ) -> None:
        rows, layout = self.rows, self.layout
        if not rows:
            return
        words = [*layout[:4], layout.keeps_hessian, records.strides[0] // 8, records.ctypes.data]
        words += status.ctypes.data, 0 if gradients is None else gradients.ctypes.data
        kept = [self._flat(which) for which in needed]
        for _, more in kept:
            words += more
        plan, sizes = np.array(words), work_sizes(layout.n, layout.m)

        def work(span: tuple[int, int], _alive: Any = (kept, records, status, gradients)) -> None:
            pooled = cancellation()
            reached = function(plan, sizes, *span, pooled.deadline_at if pooled else 0)
            if reached < span[1]:
                if pooled:
                    pooled.check()
                for_each(work, [(reached, span[1])], here=False)

        if rows * ns_per_row < _INLINE_NS:
            return work((0, rows))
        # A span factors what its rows share, so there are few, unless they are long.
        count = min(rows, thread_count() * (1 + rows * ns_per_row // _PATIENCE_NS))
        spans = [(rows * i // count, rows * (i + 1) // count) for i in range(count)]
        return for_each(work, spans, here=rows * ns_per_row < _PATIENCE_NS)

"""A batch of quadratic programs: the kernel first where it fits, and the sparse path after it."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from argrad.solvers.answers import STALLED, Floats, Integers, Status
from argrad.solvers.pacing import run_rows
from argrad.solvers.quadratic.kernel import address, pull_rows, solve_rows, spread_gradients
from argrad.solvers.quadratic.state import (
    BY_SPARSE,
    HEAD,
    NOT_UNIQUE,
    UNSOLVED,
    record_width,
    work_sizes,
)
from argrad.solvers.threads import for_each

NAMES = ("Q", "q", "A_ub", "b_ub", "A_eq", "b_eq", "lower", "upper")
MATRICES = (0, 2, 4)
_OPTIMAL = Status.OPTIMAL.value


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
        return record_width(self.n, self.m, self.dense, self.keeps_hessian)

    def length(self, which: int) -> int:
        """Of an argument, or of a matrix's column."""
        return (self.n, self.inequalities, self.m - self.inequalities, self.n)[which // 2]

    def parts(self, records: Floats) -> tuple[Floats, Floats, Floats]:
        """x, y and side."""
        y, total = HEAD + self.n, self.m + self.n
        return (
            records[..., HEAD:y],
            records[..., y : y + total],
            records[..., y + total : y + 2 * total],
        )


@lru_cache(64)
def _absent(n: int) -> tuple[list[Floats], list[int]]:
    """What stands in for each argument, and the words of all those in a plan."""
    arrays: list[Floats] = [np.zeros(0)] * 6 + [np.full(n, -np.inf), np.full(n, np.inf)]
    return arrays, [word for array in arrays for word in (address(array), 1, 0)]


class Programs:
    """`arrays` have their places in NAMES as keys, and broadcast to `batch`.

    One that has a pattern holds its entries.
    """

    def __init__(
        self,
        layout: Layout,
        batch: tuple[int, ...],
        arrays: dict[int, Any],
        patterns: dict[int, Pattern],
    ) -> None:
        self.layout, self.batch, self.arrays, self.patterns = layout, batch, arrays, patterns
        self.rows = math.prod(batch)
        self._shared: dict[int, Any] = {}  # SciPy takes longer to make a matrix than to use it

    def instance(self, row: int) -> list[Any]:
        """The arguments of one row, with all three matrices sparse."""
        index = np.unravel_index(row, self.batch)
        return [self._shared[i] if i in self._shared else self._one(i, index) for i in range(8)]

    def _one(self, which: int, index: tuple[Any, ...]) -> Any:
        from scipy.sparse import csr_array

        n, pattern, array = self.layout.n, self.patterns.get(which), self.arrays.get(which)
        shape = (self.layout.length(which), n)[: 1 + (which in MATRICES)]
        shape = pattern.rows.shape if pattern else shape
        if array is None:
            value = np.zeros((0, n)) if which in MATRICES else _absent(n)[0][which]
        else:
            value = np.broadcast_to(array, self.batch + shape)[index].astype(float)
        if which not in MATRICES:
            return value
        matrix = csr_array((value, pattern[:2]), pattern.shape) if pattern else csr_array(value)
        if array is None or array.size == value.size:
            self._shared[which] = matrix
        return matrix

    def solve(self, stop_early: bool) -> tuple[Floats, Integers | None]:
        """Records, and statuses unless all are optimal. `stop_early` ends at the first failure."""
        layout = self.layout
        records, status = np.empty((self.rows, layout.width)), np.empty(self.rows, np.int64)
        if layout.dense:
            cost = 500 + layout.n * (layout.n + layout.m) * (8 + layout.n // 12)
            self._run(solve_rows, self.arrays, (records, status, status), cost)
        else:
            status[:] = STALLED
        failed = status != _OPTIMAL
        if not np.count_nonzero(failed):
            return records, None
        x, y, side = layout.parts(records)
        records[failed, 0], x[failed], y[failed], side[failed] = UNSOLVED, np.nan, np.nan, 0

        def solve_sparse(row: int) -> None:
            from argrad.solvers.quadratic import sparse

            if not (stop_early and np.isin(status[:row], (_OPTIMAL, STALLED), invert=True).any()):
                status[row], point = sparse.minimize(self.instance(row), layout.precision)
                if point is not None:
                    records[row, 0], (x[row], y[row], side[row]) = BY_SPARSE, point

        for_each(solve_sparse, np.flatnonzero(status == STALLED).tolist(), here=False)
        return records, None if (status == _OPTIMAL).all() else status

    def are_singular(self, records: Floats) -> Any:
        """Whether each KKT system fails for a right-hand side that has no pattern."""
        n, m = self.layout.n, self.layout.m
        probe = np.sin(np.arange(1.0, m + 2 * n + 1) ** 2)
        probed = Programs(self.layout, self.batch, self.arrays | {1: probe[:n]}, self.patterns)
        singular = np.zeros(self.rows, bool)
        singular[probed.pull_back(records, probe[n:])[1]] = True
        return singular

    def pull_back(self, records: Floats, shifts: Floats | None = None) -> tuple[Floats, list[int]]:
        """With g in the place of q: what `spread_gradients` writes, and the rows that have none.

        `shifts` move the active inequalities, where those may be dependent.
        """
        n, m = self.layout.n, self.layout.m
        gradients, status = np.zeros((self.rows, 2, m + 3 * n)), np.zeros(self.rows, np.int64)
        if self.layout.dense:
            self._run(pull_rows, (0, 1), (records, status, gradients), 300 + n * n)
        flat = []
        for row in (status != _OPTIMAL).nonzero()[0].tolist():
            if records[row, 0] == BY_SPARSE:
                from argrad.solvers.quadratic import sparse

                found = sparse.pull_back(
                    self.instance(row), self.layout.parts(records[row])[2], shifts
                )
                if found is None:
                    flat.append(row)
                else:
                    out, record = address(gradients[row]), address(records[row])
                    spread_gradients(out, record, address(found), n, m)
            elif status[row] == NOT_UNIQUE:
                flat.append(row)
        return gradients, flat

    def _flat(self, which: int, kept: list[Any]) -> tuple[int, int, int]:
        """An argument's words in a plan, with its memory `kept`. No instance is copied per row."""
        array, rank = self.arrays[which], 2 if which in MATRICES else 1
        if pattern := self.patterns.get(which):
            entries, array = array, np.zeros(array.shape[:-1] + pattern.shape)
            places: Any = (..., pattern.rows, pattern.columns)
            np.add.at(array, places, entries)
        elif rank == 1 and (not array.ndim or array.shape[-1] == 1):
            array = np.full((*array.shape[:-1], self.layout.length(which)), array)
        if 0 in array.strides:
            array = array[tuple(slice(None if step else 1) for step in array.strides[:-rank])]
        array = np.ascontiguousarray(array, np.float64)
        kept.append(array)
        count = math.prod(array.shape[:-rank])
        if count == 1 or count == self.rows:
            return address(array), count, 0
        places = np.arange(count).reshape(array.shape[:-rank])
        kept.append(np.broadcast_to(places, self.batch).flatten())
        return address(array), count, address(kept[-1])

    def _run(
        self, function: Callable[..., int], needed: Iterable[int], outputs: Any, ns_per_row: int
    ) -> None:
        rows, layout = self.rows, self.layout
        if not rows:
            return
        absent, words = _absent(layout.n)
        words, kept = words.copy(), [absent, outputs]
        for which in needed:
            words[3 * which : 3 * which + 3] = self._flat(which, kept)
        head = (*layout[:4], layout.keeps_hessian, outputs[0].strides[0] // 8)
        plan = np.array([*head, *map(address, outputs), *words])
        held = (plan, work_sizes(layout.n, layout.m), kept)
        # Each span factors what its rows share, so there are few.
        run_rows(lambda *span: function(*held[:2], *span), rows, ns_per_row, spans_per_thread=1)

"""A batch of quadratic programs: the dense or the sparse kernel, and Clarabel for what is left."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from argrad.solvers.answers import STALLED, Floats, Integers, Status
from argrad.solvers.pacing import run_rows
from argrad.solvers.quadratic import kernel, sparse_kernel
from argrad.solvers.quadratic.ordering import analyse, guess_ns
from argrad.solvers.quadratic.plan import address, spread_gradients
from argrad.solvers.quadratic.state import (
    BY_KERNEL,
    BY_SPARSE,
    HEAD,
    UNSOLVED,
    record_width,
    work_sizes,
)
from argrad.solvers.threads import for_each

NAMES = ("Q", "q", "A_ub", "b_ub", "A_eq", "b_eq", "lower", "upper")
MATRICES = (0, 2, 4)
ALWAYS_DENSE = 64  # variables
_OPTIMAL = Status.OPTIMAL.value
_OPTIMAL_BYTES, _DOUBLE = np.int64(_OPTIMAL).tobytes(), np.dtype(np.float64)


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
    dense: int  # whether the dense kernel may be used
    keeps_hessian: int
    cones: tuple[int, ...] = ()  # see `analyse`; only the sparse kernel takes them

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


@lru_cache(8)
def _probe(n: int, m: int) -> Floats:
    """A right-hand side that has no pattern: for the variables, and then for the constraints."""
    return np.sin(np.arange(1.0, m + 2 * n + 1) ** 2)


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
        records, status = np.empty((self.rows, layout.width)), np.zeros(self.rows, np.int64)
        outputs = (records, status, status)
        is_small = layout.dense and layout.n <= ALWAYS_DENSE
        is_tried = not is_small and self._run_sparse(
            sparse_kernel.solve_rows, outputs, layout.dense
        )
        if layout.dense and not (is_tried and _are_optimal(status)):
            cost = 500 + layout.n * (layout.n + layout.m) * (8 + layout.n // 12)
            self._run(kernel.solve_rows, self.arrays, outputs, cost)
        elif not is_tried:
            status[:] = STALLED
        if _are_optimal(status):
            return records, None
        failed, (x, y, side) = status != _OPTIMAL, layout.parts(records)
        records[failed, :HEAD], x[failed], y[failed], side[failed] = UNSOLVED, np.nan, np.nan, 0

        if layout.cones:
            return records, status

        def solve_sparse(row: int) -> None:
            from argrad.solvers.quadratic import sparse

            if not (stop_early and np.isin(status[:row], (_OPTIMAL, STALLED), invert=True).any()):
                status[row], point = sparse.minimize(self.instance(row), layout.precision)
                if point is not None:
                    records[row, 0], (x[row], y[row], side[row]) = BY_SPARSE, point

        for_each(solve_sparse, np.flatnonzero(status == STALLED).tolist(), here=False)
        return records, None if _are_optimal(status) else status

    def are_singular(self, records: Floats) -> Any:
        """Whether each KKT system fails for the probe."""
        g = _probe(self.layout.n, self.layout.m)[: self.layout.n]
        probed = Programs(self.layout, self.batch, self.arrays | {1: g}, self.patterns)
        singular = np.zeros(self.rows, bool)
        singular[probed.pull_back(records, True)[1]] = True
        return singular

    def pull_back(self, records: Floats, probes: bool = False) -> tuple[Floats, list[int]]:
        """With g in the place of q: what `write_gradients` writes, and the rows that have none.

        If it `probes`, it also moves the active inequalities, where those may be dependent.
        """
        n, m = self.layout.n, self.layout.m
        gradients, status = np.zeros((self.rows, 2, m + 3 * n)), np.zeros(self.rows, np.int64)
        outputs, is_small = (records, status, gradients), self.layout.dense and n <= ALWAYS_DENSE
        if is_small or (records[:, 0] == BY_KERNEL).any():
            self._run(
                kernel.pull_rows, {0: self.arrays[0], 1: self.arrays[1]}, outputs, 300 + n * n
            )
        if not is_small and (records[:, 0] == BY_SPARSE).any():
            self._run_sparse(sparse_kernel.pull_rows, outputs, probes, speed=8)
        flat = []
        for row in () if _are_optimal(status) else np.flatnonzero(status != _OPTIMAL).tolist():
            if records[row, 0] == BY_SPARSE and not self.layout.cones:
                from argrad.solvers.quadratic import sparse

                side, shifts = self.layout.parts(records[row])[2], _probe(n, m)[n:]
                found = sparse.pull_back(self.instance(row), side, shifts if probes else None)
                if found is None:
                    flat.append(row)
                else:
                    out, record = address(gradients[row]), address(records[row])
                    spread_gradients(out, record, address(found), n, m)
            elif records[row, 0] != UNSOLVED:
                flat.append(row)
        return gradients, flat

    def _flat(self, which: int, array: Any, rank: int, kept: list[Any]) -> tuple[int, int, int]:
        """An argument's words in a plan, with its memory `kept`. No instance is copied per row."""
        if rank == 2 and (pattern := self.patterns.get(which)):
            entries, array = array, np.zeros(array.shape[:-1] + pattern.shape)
            places: Any = (..., pattern.rows, pattern.columns)
            np.add.at(array, places, entries)
        elif which not in MATRICES and (not array.ndim or array.shape[-1] == 1):
            array = np.full((*array.shape[:-1], self.layout.length(which)), array)
        array = np.ascontiguousarray(_once(array, rank) if 0 in array.strides else array, _DOUBLE)
        kept.append(array)
        count = math.prod(array.shape[:-rank])
        if count == 1 or count == self.rows:
            return address(array), count, 0
        places = np.arange(count).reshape(array.shape[:-rank])
        kept.append(np.broadcast_to(places, self.batch).flatten())
        return address(array), count, address(kept[-1])

    def _plan(self, arrays: dict[int, Any], outputs: Any, extras: Any = (0, 0)) -> list[Any]:
        """The words of a `QPBatch`, and then all that they point to."""
        absent, words = _absent(self.layout.n)
        words, kept = words.copy(), [absent, outputs]
        for which, array in arrays.items():
            rank = 2 if which in MATRICES and not extras[0] else 1
            words[3 * which : 3 * which + 3] = self._flat(which, array, rank, kept)
        head = (*self.layout[:4], self.layout.keeps_hessian, outputs[0].strides[0] // 8, *extras)
        return [np.array([*head, *map(address, outputs), *words], np.int64), kept]

    def _run(
        self, function: Callable[..., int], arrays: dict[int, Any], outputs: Any, ns_per_row: int
    ) -> None:
        if self.rows:
            held = self._plan(arrays, outputs)
            sizes = work_sizes(self.layout.n, self.layout.m)
            # Each span factors what its rows share, so there are few.
            run_rows(lambda *span: function(held[0], sizes, *span), self.rows, ns_per_row, 1)

    def _run_sparse(
        self, function: Callable[..., int], outputs: Any, probes: int, speed: int = 1
    ) -> bool:
        """False, with nothing done, if the factors would be too full to pay."""
        n, first, m = self.layout[:3]
        if not self.rows:
            return False
        # It must halve the dense kernel's time, supposing that all rows and some bounds bind.
        most_ns = n * min(n, m + n / 4) * (n + 75) / 10 - 25_000 if self.layout.dense else math.inf
        arrays, places, entries = dict(self.arrays), [], 0
        for which in MATRICES:
            if which in self.patterns:
                places.append(self.patterns[which][:2])
                continue
            matrices = _once(arrays.get(which, np.zeros((0, n))), 2)
            batch = tuple(range(matrices.ndim - 2))
            entries += int(np.count_nonzero(matrices[(0,) * len(batch)] != 0)) // (
                1 if which else 2
            )
            if guess_ns(n + m, entries, 0) > most_ns:
                return False
            places.append(np.divmod(np.flatnonzero((matrices != 0).any(batch)), n))
            arrays[which] = matrices[(..., *places[-1])]
        analysis = analyse(n, first, m, places, self.layout.cones)
        if not analysis or analysis.ns_per_row > most_ns:
            return False
        probe, sizes = _probe(n, m), sparse_kernel.work_sizes(n + m, analysis)
        extras = (analysis.graph.address, address(probe) if probes else 0)
        held = (*self._plan(arrays, outputs, extras), analysis, probe)
        cost = analysis.ns_per_row // speed
        run_rows(lambda *span: function(held[0], sizes, *span), self.rows, cost, 4)
        return True


def _are_optimal(status: Integers) -> bool:
    return status.tobytes() == _OPTIMAL_BYTES * len(status)  # a ufunc costs as much as a solve


def _once(array: Any, rank: int) -> Any:
    """Without the repeats of a broadcast."""
    return array[tuple(slice(None if step else 1) for step in array.strides[:-rank])]

"""A batch of quadratic programs: its arguments, and their way into compiled code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.pacing import run_rows
from argrad.solvers.qp import conditions, kernel, sparse_kernel
from argrad.solvers.qp.ordering import analyse, estimate_ns
from argrad.solvers.qp.plan import A_EQ, A_UB, HESSIAN, LOWER, UPPER, address
from argrad.solvers.qp.scaling import find_scaling
from argrad.solvers.qp.state import (
    AS_GIVEN,
    BY_KERNEL,
    BY_SPARSE,
    DENSE,
    HEAD,
    POLISH,
    UNDAMPED,
    record_width,
    work_sizes,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Instance(NamedTuple):
    """The arguments of one row of a batch."""

    Q: csr_array
    q: Floats
    A_ub: csr_array
    b_ub: Floats
    A_eq: csr_array
    b_eq: Floats
    lower: Floats
    upper: Floats


NAMES, MATRICES = Instance._fields, (HESSIAN, A_UB, A_EQ)
ALWAYS_DENSE = 64  # variables
MAX_DENSITY = 350  # see `analyse`: beyond it, Clarabel's supernodal factorisation is quicker
_OPTIMAL_BYTES, _DOUBLE = np.int64(Status.OPTIMAL).tobytes(), np.dtype(np.float64)
Arrays = dict[int, Floats]  # arguments, by their places in NAMES
Mask = NDArray[np.bool_]
Point = tuple[Floats, Floats, Floats]  # x, y and side, as in a record
Scaling = tuple[Floats, Floats]  # as from `find_scaling`
_Kernel = Callable[[Integers, Integers, int, int, int], int]  # such as `solve_rows`
_Check = Callable[[Integers, int, int], None] | None  # such as `confirm_rows`
_Outputs = tuple[Floats, Floats | Integers, Floats | Integers]  # records, status and gradients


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

    def parts(self, records: Floats) -> Point:
        y, total = HEAD + self.n, self.m + self.n
        side = y + total
        return records[..., HEAD:y], records[..., y:side], records[..., side : side + total]


@lru_cache(64)
def _absent(n: int) -> tuple[list[Floats], list[int]]:
    """What stands in for each argument, and the words of all those in a plan."""
    arrays: list[Floats] = [np.zeros(0)] * 6 + [np.full(n, -np.inf), np.full(n, np.inf)]
    return arrays, [word for array in arrays for word in (address(array), 1, 0)]


@lru_cache(8)
def probe(count: int) -> Floats:
    """A right-hand side that has no pattern."""
    return np.sin(np.arange(1.0, count + 1) ** 2)


class Programs:
    """`arrays` have their places in NAMES as keys, and broadcast to `batch`.

    One that has a pattern holds its entries.
    """

    def __init__(
        self,
        layout: Layout,
        batch: tuple[int, ...],
        arrays: Arrays,
        patterns: dict[int, Pattern],
        mode: int = AS_GIVEN,
    ) -> None:
        self.layout, self.batch, self.arrays, self.patterns = layout, batch, arrays, patterns
        self.rows, self.mode = math.prod(batch), mode

    def replace(self, arrays: Arrays) -> Programs:
        return Programs(self.layout, self.batch, self.arrays | arrays, self.patterns, self.mode)

    def select(self, rows: Integers) -> Programs:
        """These rows, with every argument written out for each, in float64."""
        batch, arrays = self.batch or (1,), {}
        index = np.unravel_index(rows, batch)
        for which in range(8):
            shape = (self.layout.length(which), self.layout.n)[: 1 + (which in MATRICES)]
            shape = self.patterns[which].rows.shape if which in self.patterns else shape
            array = np.asarray(
                self.arrays.get(which, {LOWER: -np.inf, UPPER: np.inf}.get(which, 0))
            )
            if array.ndim <= len(shape):  # `broadcast_to` costs as much as a small solve
                arrays[which] = np.full((len(rows), *shape), array, float)
                continue
            whole = array if array.shape == batch + shape else np.broadcast_to(array, batch + shape)
            arrays[which] = whole[index].astype(float, copy=False)
        layout = self.layout._replace(keeps_hessian=1)
        return Programs(layout, (len(rows),), arrays, self.patterns, self.mode)

    def instance(self, row: int) -> Instance:
        from scipy.sparse import csr_array

        values = [array[0] for array in self.select(np.array([row])).arrays.values()]
        for which in MATRICES:
            pattern, value = self.patterns.get(which), values[which]
            given = ((value, pattern[:2]), pattern.shape) if pattern else (value,)
            values[which] = csr_array(*given)
        return Instance(*values)

    def scaling(self, cost_weight: float = 1.0, groups: Sequence[Integers] = ()) -> Scaling:
        """See `find_scaling`. A group has rows, or variables after those, that share a scale."""
        leaders = np.arange(self.layout.m + self.layout.n + 1)
        for group in groups:
            leaders[group] = group[0]
        held = self._plan(self.arrays, (np.zeros((1, 1)),) * 3, self.patterns)
        return find_scaling(held[0], self.rows, leaders, cost_weight)

    def dense(self, which: int) -> Floats:
        entries, pattern = self.arrays[which], self.patterns[which]
        array = np.zeros(entries.shape[:-1] + pattern.shape)
        np.add.at(array.T, (pattern.columns, pattern.rows), entries.T)
        return array

    def run_kernels(self, check: _Check = conditions.confirm_rows) -> tuple[Floats, Integers]:
        """Records and statuses. Each span of rows goes through `check`, unless it is None."""
        layout = self.layout
        records, status = np.empty((self.rows, layout.width)), np.zeros(self.rows, np.int64)
        outputs = (records, status, status)
        is_small = layout.dense and (layout.n <= ALWAYS_DENSE or self.mode in (DENSE, UNDAMPED))
        is_tried = not is_small and self._run_sparse(sparse_kernel.solve_rows, check, outputs)
        if layout.dense and not (is_tried and are_optimal(status)):
            cost = 500 + layout.n * (layout.n + layout.m) * (8 + layout.n // 12)
            self._run(kernel.solve_rows, check, outputs, cost)
        elif not is_tried:
            status[:] = STALLED
        return records, status

    def polish(self, records: Floats, attempt: int) -> tuple[Floats, Integers]:
        """Polish the records of another solver's interior points, in place and unchecked."""
        layout, status = self.layout._replace(dense=0), np.zeros(self.rows, np.int64)
        warm = Programs(layout, self.batch, self.arrays, self.patterns, POLISH + attempt)
        warm._run_sparse(sparse_kernel.solve_rows, None, (records, status, status))
        return records, status

    def errors(self, records: Floats, status: Integers, scaling: Scaling) -> Floats:
        """Of each solution or certificate, with a floor of noise in this scaling."""
        (factors, gain), m, errors = scaling, self.layout.m, np.empty(self.rows)
        held = self._plan(self.arrays, (records, status, status), self.patterns)
        conditions.find_errors(held[0], np.hstack((factors[:, :m] / gain, factors[:, m:])), errors)
        return errors

    def run_adjoints(self, records: Floats, h: Floats | None = None) -> tuple[Floats, Integers]:
        """With g in the place of q: what `write_gradients` writes, and OPTIMAL where it did."""
        n, m = self.layout.n, self.layout.m
        gradients, status = np.zeros((self.rows, 2, m + 3 * n)), np.zeros(self.rows, np.int64)
        if h is not None:  # only the sparse kernel reads it
            gradients[:, 0, 2 * n : 2 * n + m] = h[:, :m]
        outputs, is_small = (records, status, gradients), self.layout.dense and n <= ALWAYS_DENSE
        check = None if self.layout.cones else conditions.confirm_gradients
        if is_small or (records[:, 0] == BY_KERNEL).any():
            self._run(kernel.adjoint_rows, check, outputs, 300 + n * (n + m))
        if not is_small and (records[:, 0] == BY_SPARSE).any():
            self._run_sparse(sparse_kernel.adjoint_rows, check, outputs, speed=8)
        return gradients, status

    def _flat(self, which: int, array: Floats, rank: int, kept: list[Any]) -> tuple[int, int, int]:
        """An argument's words in a plan, with its memory `kept`. No instance is copied per row."""
        if rank == 2 and which in self.patterns:
            array = self.dense(which)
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

    def _plan(
        self,
        arrays: Arrays,
        outputs: _Outputs,
        listed: dict[int, Any],
        extras: tuple[int, int] = (0, 0),
    ) -> list[Any]:
        """The words of a `QPBatch`, and then all that they point to.

        A matrix is dense in it, unless `listed` has the rows and columns of its entries.
        """
        absent, words = _absent(self.layout.n)
        words, kept, places = words.copy(), list[object]((absent, outputs)), 0
        for which, array in arrays.items():
            rank = 2 if which in MATRICES and which not in listed else 1
            words[3 * which : 3 * which + 3] = self._flat(which, array, rank, kept)
        if listed:
            table = np.zeros((3, 3), np.int64)
            for which, pattern in listed.items():
                ends = np.array(pattern[:2], np.int64)
                table[which // 2] = ends.shape[1], address(ends[0]), address(ends[1])
                kept += ends, table
            places = address(table)
        width = outputs[0].strides[0] // 8
        head = (*self.layout[:4], self.layout.keeps_hessian, width, self.mode, places, *extras)
        return [np.array([*head, *map(address, outputs), *words], np.int64), kept]

    def _run(self, function: _Kernel, check: _Check, outputs: _Outputs, ns_per_row: int) -> None:
        if self.rows:
            held = self._plan(self.arrays, outputs, {})
            work = partial(_span, function, check, held, work_sizes(self.layout.n, self.layout.m))
            # Each span factors what its rows share, so there are few.
            run_rows(work, self.rows, ns_per_row, 1)

    def _run_sparse(
        self, function: _Kernel, check: _Check, outputs: _Outputs, speed: int = 1
    ) -> bool:
        """False, with nothing done, if the factors would be too full to pay."""
        n, first, m = self.layout[:3]
        if not self.rows:
            return False
        # It must halve the dense kernel's time, supposing that all rows and some bounds bind.
        max_ns = n * min(n, m + n / 4) * (n + 75) / 10 - 25_000 if self.layout.dense else math.inf
        arrays, places, entries = dict(self.arrays), {}, 0
        for which in MATRICES:
            if which in self.patterns:
                places[which] = self.patterns[which][:2]
                continue
            matrices = _once(arrays.get(which, np.zeros((0, n))), 2)
            batch = tuple(range(matrices.ndim - 2))
            entries += int(np.count_nonzero(matrices[(0,) * len(batch)] != 0)) // (1 + (not which))
            if estimate_ns(n + m, entries, 0) > max_ns:
                return False
            places[which] = np.divmod(np.flatnonzero((matrices != 0).any(batch)), n)
            arrays[which] = matrices[(..., *places[which])]
        max_density = math.inf if self.mode >= POLISH else MAX_DENSITY
        analysis = analyse(n, first, m, [*places.values()], self.layout.cones, max_density)
        if not analysis or analysis.ns_per_row > max_ns:
            return False
        g = probe(n)
        extras = (analysis.graph.address, address(g) if self.layout.dense else 0)
        held = [*self._plan(arrays, outputs, places, extras), analysis, g]
        work = partial(_span, function, check, held, sparse_kernel.work_sizes(n + m, analysis))
        run_rows(work, self.rows, analysis.ns_per_row // speed, 4)
        return True


def _span(
    function: _Kernel,
    check: _Check,
    held: list[Any],
    sizes: Integers,
    start: int,
    stop: int,
    deadline_at: int,
) -> int:
    reached: int = function(held[0], sizes, start, stop, deadline_at)
    if check:
        check(held[0], start, reached)
    return reached


def are_optimal(status: Integers) -> bool:
    return status.tobytes() == _OPTIMAL_BYTES * len(status)  # a ufunc costs as much as a solve


def _once(array: Floats, rank: int) -> Floats:
    """Without the repeats of a broadcast."""
    return array[tuple(slice(None if step else 1) for step in array.strides[:-rank])]

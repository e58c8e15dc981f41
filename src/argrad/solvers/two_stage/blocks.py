"""A two-stage program as compiled code reads it: scaled, whole and with its recourse in blocks.

Each number is found by its place in one vector, `flat(known)`, so that an instance's own numbers
need no work here. CVaR becomes a mean: t is fixed now, and the recourse is u >= cost - t.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.memory import Packed
from argrad.solvers.milp.program import limits
from argrad.solvers.milp.scaling import by_row, rows_of_entries
from argrad.solvers.milp.state import Model, Rows, words_needed
from argrad.solvers.two_stage.instance import Block, Layout
from argrad.solvers.two_stage.pattern import analyse
from argrad.solvers.two_stage.program import Fields, Numbers, TwoStageProgram

_CONSTANTS = np.array([0.0, 1.0, -1.0, -np.inf, np.inf])
_ZERO, _ONE, _MINUS_ONE, _NO_LOWER, _NO_UPPER = range(len(_CONSTANTS))


def flat(known: Numbers) -> Floats:
    """With the batch dimension of any field that has one."""
    fields = (_CONSTANTS, known.costs, *limits(*known[1:3]), *limits(*known[3:5]), known.entries)
    batch = np.broadcast_shapes(*[x.shape[:-1] for x in fields])
    return np.concatenate([np.broadcast_to(x, (*batch, x.shape[-1])) for x in fields], axis=-1)


def _components(matrix: sparse.csr_array) -> Integers:
    """A label for each row, and then each column."""
    graph = sparse.block_array([[None, matrix], [matrix.T, None]], format="csr")
    return np.asarray(connected_components(graph, directed=False)[1])


def _scales(matrix: sparse.csr_array, costs: Floats) -> tuple[Floats, Floats]:
    """Of the columns and the rows, by least squares on the logarithms (Curtis and Reid 1972).

    That leaves a factor for each connected part, which its costs decide. The model's sides may be
    mere placeholders, so each instance chooses its own unit for them.
    """
    (m, n), count = matrix.shape, matrix.nnz
    ends = np.column_stack([rows_of_entries(matrix), m + matrix.indices]).ravel()
    sums = sparse.csr_array((np.ones(2 * count), ends, 2 * np.arange(count + 1)), (count, m + n))
    logs = lsqr(sums, -np.log2(matrix.data), atol=1e-4, btol=1e-4, iter_lim=300)[0][m:]
    part, has_cost = _components(matrix)[m:], (costs > 0) & (costs < np.inf)
    sizes = logs[has_cost] + np.log2(costs[has_cost])
    sizes -= sizes.sum() / max(len(sizes), 1)
    totals, counts = (np.bincount(part[has_cost], x, m + n) for x in (sizes, None))
    columns = np.exp2(np.round(logs - (totals / counts.clip(1))[part]))
    largest = by_row(np.maximum, matrix.data * columns[matrix.indices], matrix, 1)
    return columns, np.ldexp(1.0, 1 - np.frexp(largest)[1])


class Decomposition:
    """`whole` and `blocks` are the fields of each `Block`, and `pattern` those of a `Pattern`."""

    def __init__(self, program: TwoStageProgram, with_cvar: bool) -> None:
        self.known = flat(program.numbers)
        self.first_columns, self.first_rows = program.first_columns, program.first_rows
        starts = np.cumsum([len(_CONSTANTS), *map(len, program.numbers)])
        self._source: Fields[Any] = Fields(*map(np.arange, starts[:-1], starts[1:]))
        self._of, self._gain, self._shift = np.full(starts[-1], -1), *np.zeros((2, starts[-1]))
        for start, place in zip(starts, program.uncertain, strict=False):
            at = start + place.at
            self._of[at], self._gain[at], self._shift[at] = place.of, place.factor, place.shift
        self.outcome_size = int(self._of.max()) + 1
        self.places = program.with_entries(self._source.entries)  # of the matrix's entries
        self._cost_factor = np.ones(program.matrix.shape[1])
        if with_cvar:
            self._add_cvar(program.cvar)
        self.shape = m, n = self.places.shape
        matrix = self.places.copy()
        matrix.data = abs(self.known[matrix.data])
        matrix.eliminate_zeros()
        self.column_scale, self.row_scale = _scales(matrix, abs(self.known[self._source.costs]))
        self.whole = self._block(np.arange(m), np.arange(n), 0)

    @cached_property
    def blocks(self) -> list[dict[str, Any]]:
        return [self._recourse_block(*part) for part in self._parts()]

    @cached_property
    def pattern(self) -> dict[str, Any] | None:
        return analyse(self.places, self.first_columns, self.first_rows)

    def layout(self, method: Packed) -> Packed:
        return Layout.pack(
            first_columns=self.first_columns,
            first_rows=self.first_rows,
            outcome_size=self.outcome_size,
            known=self.known,
            column_scale=self.column_scale,
            row_scale=self.row_scale,
            whole=Block.pack(**self.whole),
            method=method,
        )

    def _add_cvar(self, level: float) -> None:
        """The new row is cost - t - u <= 0."""
        first, (costs, lower, upper, row_lower, row_upper, _) = self.first_columns, self._source

        def widened(field: Integers, t: int, u: int) -> Integers:
            return np.insert(field, [first, len(field)], [t, u])

        old, row = self.places, widened(costs, _MINUS_ONE, _MINUS_ONE)
        shifted = (old.data, old.indices + (old.indices >= first), old.indptr)
        parts = sparse.csr_array(shifted, (old.shape[0], len(row))), sparse.csr_array(row[None])
        self.places = sparse.vstack(parts, format="csr")
        self._source = Fields(
            widened(np.full_like(costs, _ZERO), _ONE, _ONE),
            widened(lower, _NO_LOWER, _ZERO),
            widened(upper, _NO_UPPER, _NO_UPPER),
            np.append(row_lower, _NO_LOWER),
            np.append(row_upper, _ZERO),
            self.places.data,
        )
        self._cost_factor = np.append(np.ones(len(row) - 1), 1 / (1 - level))
        self.first_columns += 1

    def _parts(self) -> list[tuple[Integers, Integers]]:
        """The rows and the columns of each connected part of the recourse."""
        W = self.places[self.first_rows :, self.first_columns :]
        labels = _components(W)
        order = np.argsort(labels, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
        m = W.shape[0]
        return [(p[p < m] + self.first_rows, p[p >= m] - m + self.first_columns) for p in parts]

    def _recourse_block(self, rows: Integers, columns: Integers) -> dict[str, Any]:
        used = np.unique(self.places[rows].indices)
        links = used[used < self.first_columns]
        return self._block(rows, np.append(links, columns), len(links))

    def _block(self, rows: Integers, columns: Integers, links: int) -> dict[str, Any]:
        places, scale, row_scale = self.places[rows], self.column_scale, self.row_scale[rows]
        (m, n), is_own = (len(rows), len(columns)), np.arange(len(columns)) >= links
        source = np.concatenate(
            [np.where(is_own, field[columns], _ZERO) for field in self._source[:3]]
            + [field[rows] for field in self._source[3:5]]
            + [places.data]
        )
        entry_scale = np.repeat(row_scale, np.diff(places.indptr)) * scale[places.indices]
        costs, bounds = (self._cost_factor * scale)[columns], 1 / scale[columns]
        factor = np.concatenate([costs, bounds, bounds, row_scale, row_scale, entry_scale])
        at = np.flatnonzero(self._of[source] >= 0)
        pattern = Rows.pack(
            count=m, start=places.indptr, index=np.searchsorted(columns, places.indices)
        )
        # With spare room, the simplex method drops no row.
        room = m * 8 // 7 + 1
        job_words, lp_words = words_needed(n, room, 0, 0)
        return {
            "model": Model.pack(n=n, rows=pattern, max_rows=room, base_work=np.inf),
            "links": links,
            "columns": columns,
            "rows": rows,
            "source": source,
            "factor": factor,
            "uncertain": len(at),
            "at": at,
            "of": self._of[source[at]],
            "gain": self._gain[source[at]] * factor[at],
            "shift": self._shift[source[at]] * factor[at],
            "has_uncertain_entries": bool((at >= 3 * n + 2 * m).any()),
            "size": len(source),
            "max_groups": max(min(links, m), 1),
            "job_words": job_words,
            "lp_words": lp_words,
        }

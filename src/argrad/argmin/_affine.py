"""Vectors and matrices that are affine in the parameters of a problem, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled
from argrad.solvers.qp.programs import Mask, Pattern

if TYPE_CHECKING:
    from cvxpy import Expression

Gradients = list[Floats | None]  # for each parameter, a row for each instance; None if unwanted


class Terms(NamedTuple):
    """Entry (row, column) of a matrix gains weight * theta[source].

    theta is all parameters, each flattened in C order, and then a 1.
    """

    row: Integers
    column: Integers
    source: Integers
    weight: Floats

    def only(self, kept: Mask | Integers) -> Terms:
        return Terms._make(field[kept] for field in self)

    def block(self, rows: Integers, columns: Integers, factors: Floats | float = 1.0) -> Terms:
        """These rows and columns, numbered anew, with each row times its factor."""
        row, column = _places(self.row, rows), _places(self.column, columns)
        row, column, source, weight = Terms(row, column, *self[2:]).only((row >= 0) & (column >= 0))
        return Terms(row, column, source, weight * np.broadcast_to(factors, len(rows))[row])


def offsets(leaves: Sequence[Expression]) -> Integers:
    """Where each starts when all are flattened and concatenated, and last their total size."""
    return np.cumsum([0, *(leaf.size for leaf in leaves)])


def _places(indices: Integers, chosen: Integers) -> Integers:
    table = np.full(max(indices.max(initial=0), chosen.max(initial=0)) + 1, -1)
    table[chosen] = np.arange(len(chosen))
    return table[indices]


class Affine:
    """A vector or matrix as a function of the values, which are (rows or 1, size) each.

    A sparse matrix is the vector of its entries at `pattern`.
    """

    def __init__(
        self, terms: Terms, shape: tuple[int, ...], starts: Integers, is_sparse: bool = False
    ) -> None:
        width = (*shape, 1)[1]
        entry, self.pattern = terms.row * width + terms.column, None
        if is_sparse:
            places, entry = np.unique(entry, return_inverse=True)
            self.pattern = Pattern(*np.divmod(places, width), (shape[0], width))
            shape = places.shape
        owner = np.searchsorted(starts, terms.source, side="right") - 1
        fixed = owner == len(starts) - 1
        self.constant = np.zeros(shape)
        np.add.at(self.constant.reshape(-1), entry[fixed], terms.weight[fixed])
        self.parameters, self._parts = np.unique(owner[~fixed]).tolist(), []
        for p in self.parameters:
            kept = np.flatnonzero(owner == p)
            kept = kept[np.argsort(entry[kept], stable=True)]
            own = terms.only(kept)
            self._parts.append((p, own._replace(source=own.source - starts[p]), entry[kept]))

    def __call__(self, values: list[Floats]) -> Floats:
        """With a batch dimension only if a value that enters has one."""
        if not self._parts:
            return self.constant
        rows = max(len(values[p]) for p in self.parameters)
        out = np.empty((rows, *self.constant.shape))
        out[:] = self.constant
        for p, terms, entry in self._parts:
            _scatter(out.reshape(rows, -1), entry, terms.weight, values[p], terms.source)
        return out if rows > 1 else out[0]

    def pull(self, gradients: Gradients, left: Floats, right: Floats | None = None) -> None:
        """Add to the wanted gradients. The array's own is `left`, or left right' if given."""
        other = np.ones((len(left), 1)) if right is None else right
        for p, terms, entry in self._parts:
            if right is None and self.pattern:
                terms = terms._replace(row=entry, column=0 * entry)
            if (out := gradients[p]) is not None:
                _gather(out, *terms, *map(np.ascontiguousarray, (left, other)))


class Selection:
    """A sparse matrix and its transpose, on a batch of vectors, without SciPy's cost per call."""

    def __init__(self, matrix: sparse.sparray) -> None:
        listed = sparse.coo_array(matrix)
        self._terms = listed.row.astype(np.int64), listed.data, listed.col.astype(np.int64)
        self._shape = listed.shape

    def __call__(self, x: Floats, way: int = 1) -> Floats:
        to, weight, source = self._terms[::way]
        out = np.zeros((len(x), self._shape[::way][0]))
        _scatter(out, to, weight, np.ascontiguousarray(x), source)
        return out

    def pull(self, upstream: Floats) -> Floats:
        return self(upstream, -1)


@compiled
def _scatter(out: Floats, entry: Integers, weight: Floats, x: Floats, source: Integers) -> None:
    for r in range(len(out)):
        target, own = out[r], x[min(r, len(x) - 1)]
        for k in range(len(entry)):
            target[np.uint64(entry[k])] += weight[k] * own[np.uint64(source[k])]


@compiled
def _gather(
    out: Floats,
    row: Integers,
    column: Integers,
    source: Integers,
    weight: Floats,
    left: Floats,
    right: Floats,
) -> None:
    for r in range(len(out)):
        target, u, v = out[r], left[r], right[r]
        for k in range(len(row)):
            product = u[np.uint64(row[k])] * v[np.uint64(column[k])]
            target[np.uint64(source[k])] += weight[k] * product

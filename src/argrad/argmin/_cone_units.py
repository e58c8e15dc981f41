"""Cone programs in balanced units, since the tolerances of their solvers suppose sizes near 1.

CVXPY writes a square, a root or an inverse as a rotated cone: |(u - v, w)| <= u + v. That stays the
same cone if u is multiplied by what v is divided by, which is how its unit is changed.
"""

from typing import Any

import numpy as np
from scipy import sparse

from argrad.argmin._affine import Terms
from argrad.argmin._on_host import OnFlat, Solved, layout_of
from argrad.solvers.answers import Floats, Integers
from argrad.solvers.quadratic.programs import Pattern, Programs
from argrad.solvers.quadratic.rewriting import in_units


def spans(start: int, lengths: Any) -> list[Integers]:
    """The rows of each of some cones that follow each other."""
    ends = np.cumsum((start, *lengths))
    return [np.arange(*ends[i : i + 2]) for i in range(len(lengths))]


def split_rotated(A: Terms, m: int, cones: tuple[int, ...]) -> tuple[Terms, Any]:
    """The same rows, with u and v first in each rotated cone; and which cones those are."""
    heads, sources = m - np.cumsum(cones[::-1])[::-1], A.source.max() + 1
    keys, key = np.unique(A.column * sources + A.source, return_inverse=True)
    rows = sparse.csr_array((A.weight, (A.row, key)), (m + 1, len(keys)))
    one, two = rows[heads], rows[heads + 1]
    is_rotated = (np.array(cones) > 2) & (abs(abs(one) - abs(two)).sum(1) == 0)
    given = rows.tocoo()
    row, source, sign = _rotated(given.row, heads[is_rotated])
    weight = sign * given.data[source] / np.bincount(source)[source]  # halves, in a rotated cone
    listed = sparse.csr_array((weight, (row, given.col[source])), rows.shape).tocoo()
    listed.eliminate_zeros()
    places = (listed.row.astype(np.int64), *np.divmod(keys[listed.col], sources))
    return Terms(*places, listed.data), is_rotated


def _rotated(rows: Integers, heads: Integers) -> tuple[Integers, Integers, Floats]:
    """Turns the row at each head, and the next, into their sum and their difference.

    From the rows of some entries: those of the new ones, their sources, and their signs.
    """
    partner = np.zeros(max(rows.max(initial=0), heads.max(initial=0)) + 2, np.int64)
    partner[heads], partner[heads + 1] = 1, -1
    (twice,) = (step := partner[rows]).nonzero()
    signs = np.concatenate((np.where(step < 0, -1.0, 1.0), np.ones(len(twice))))
    sources = np.concatenate((np.arange(len(rows)), twice))
    return np.concatenate((rows, (rows + step)[twice])), sources, signs


def _rotate(vectors: Floats, heads: Integers) -> Floats:
    """Likewise. This map is its own transpose."""
    turned, u, v = vectors.copy(), vectors[:, heads], vectors[:, heads + 1]
    turned[:, heads], turned[:, heads + 1] = u + v, u - v
    return turned


class SolvedCones:
    """As `Solved`, for rows from `split_rotated`."""

    def __init__(
        self,
        arrays: dict[int, Any],
        rows: int,
        patterns: dict[int, Pattern],
        precision: int,
        cones: tuple[int, ...],
        is_rotated: Any,
    ) -> None:
        layout = layout_of(arrays, rows, patterns, precision, cones)
        given = Programs(layout, (rows,), arrays, patterns).select(np.arange(rows))
        _, first, m = layout[:3]
        groups = spans(m - len(cones) - sum(cones), cones)
        heads = np.array([group[0] for group in groups])[is_rotated]
        boost = np.ones((rows, m + layout.n))
        if len(heads):
            loose = [
                group[2 * is_free :] for group, is_free in zip(groups, is_rotated, strict=True)
            ]
            factors = given.units(groups=loose)[0]
            boost[:, heads] = np.exp2(np.log2(factors[:, heads] / factors[:, heads + 1]) // 2)
            boost[:, heads + 1] = 1 / boost[:, heads]
            given = in_units(given, (boost, np.ones((rows, 1))))
        factors, self._gain = units = given.units(groups=groups)
        scaled = in_units(given, units).arrays
        self._rows = np.split((boost * factors)[:, :m], [first], axis=1)
        self._columns, self._heads = factors[:, m:], heads - first
        row, source, sign = _rotated(patterns[4].rows, self._heads)
        eq = Pattern(row, patterns[4].columns[source], patterns[4].shape)
        scaled[4], scaled[5] = scaled[4][:, source] * sign, _rotate(scaled[5], self._heads)
        kept = {which: scaled[which] for which in arrays}
        self._solved = solved = Solved(kept, rows, patterns | {4: eq}, precision, cones)
        self.x, self.status, self.nbytes = solved.x * self._columns, solved.status, solved.nbytes

    def pull(self, upstream: Floats, on_flat: OnFlat, loosely: bool) -> list[Any]:
        columns, gradients = self._columns, []
        found = self._solved.pull(upstream * columns, on_flat, loosely)
        for which, rows in zip((0, 2, 4), (self._gain * columns, *self._rows), strict=True):
            (u, right), (v, other), vector = *found[which], found[which + 1]
            if which == 4:
                u, v, vector = (_rotate(part, self._heads) for part in (u, v, vector))
            gradients += ((u * rows, right * columns), (v * rows, other * columns)), vector * rows
        return [*gradients, found[6] / columns, found[7] / columns]

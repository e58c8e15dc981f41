"""Equilibration of cone programs, since the tolerances of their solvers suppose sizes near 1.

CVXPY writes a square, a root or an inverse as a rotated cone: |(u - v, w)| <= u + v. That stays the
same cone if u is multiplied by what v is divided by, which is how it is rescaled.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers, Status
from argrad.argmin._affine import Terms
from argrad.solvers.qp.on_host import ArgumentGradient, OnFlat, Solved, layout_of
from argrad.solvers.qp.plan import A_EQ, B_EQ, LOWER, UPPER
from argrad.solvers.qp.programs import MATRICES, Arrays, Mask, Pattern, Programs, Scaling
from argrad.solvers.qp.rewriting import rescaled
from argrad.solvers.qp.solver import LOW_WEIGHT

_ENOUGH = 1e-6  # an error for which no other scaling is tried
_Result = TypeVar("_Result")


def best_scaling(
    given: Programs,
    find: Callable[[Programs, float], Scaling],
    attempt: Callable[[Programs, Scaling, Scaling], tuple[Floats, _Result]],
) -> tuple[Scaling, _Result]:
    """For each row the scaling of its least error, and what `attempt` makes of the batch in that.

    `find` takes a cost weight. `attempt` takes a scaling and the usual one, and gives errors too.
    """
    balanced = find(given, 1.0)
    factors, gain = balanced[0].copy(), balanced[1].copy()
    errors, result = attempt(given, balanced, balanced)
    is_stale = False
    for cost_weight in (LOW_WEIGHT, 1 / LOW_WEIGHT, None):
        if not len(rows := np.flatnonzero(errors > _ENOUGH)):
            break
        some, usual = given.select(rows), (balanced[0][rows], balanced[1][rows])
        scaling = find(some, cost_weight) if cost_weight else (usual[0] ** 0, usual[1] ** 0)
        found = attempt(some, scaling, usual)[0]
        if (is_better := found < errors[rows]).any():
            rows, is_stale = rows[is_better], True
            factors[rows], gain[rows], errors[rows] = (x[is_better] for x in (*scaling, found))
    return (factors, gain), attempt(given, (factors, gain), balanced)[1] if is_stale else result


def spans(start: int, lengths: Sequence[int]) -> list[Integers]:
    """The rows of each of some cones that follow each other."""
    ends = np.cumsum((start, *lengths))
    return [np.arange(*ends[i : i + 2]) for i in range(len(lengths))]


def split_rotated(A: Terms, m: int, cones: tuple[int, ...]) -> tuple[Terms, Mask]:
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
    column, source = np.divmod(keys[listed.col], sources)
    return Terms(listed.row.astype(np.int64), column, source, listed.data), is_rotated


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
        arrays: Arrays,
        rows: int,
        patterns: dict[int, Pattern],
        precision: int,
        cones: tuple[int, ...],
        is_rotated: Mask,
    ) -> None:
        layout = layout_of(arrays, rows, patterns, precision, cones)
        given = Programs(layout, (rows,), arrays, patterns).select(np.arange(rows))
        _, self._first, self._m = layout[:3]
        self._groups = spans(self._m - len(cones) - sum(cones), cones)
        self._heads = np.array([group[0] for group in self._groups])[is_rotated]
        self._is_rotated, self._used = is_rotated, [*arrays]
        self._scaling, solved = best_scaling(given, self._find_scaling, self._attempt)
        self.x, self._solved = solved.x * self._scaling[0][:, self._m :], solved
        self.point = np.hstack((self.x, self._unscaled(solved.point[:, layout.n :])))
        self.status, self.nbytes = solved.status, solved.nbytes

    def _unscaled(self, y: Floats) -> Floats:
        """Multipliers, as those of the rows before the split. This map is its own transpose."""
        (factors, gain), heads = self._scaling, self._heads
        rows = factors[:, : self._m] / gain
        rows[:, np.r_[heads, heads + 1]] /= 2
        return _rotate(rows * _rotate(y, heads), heads)

    def _find_scaling(self, given: Programs, cost_weight: float) -> Scaling:
        heads, boost = self._heads, np.ones((given.rows, self._m + given.layout.n))
        if len(heads):
            pairs = zip(self._groups, self._is_rotated, strict=True)
            factors = given.scaling(cost_weight, [rows[2 * is_free :] for rows, is_free in pairs])[
                0
            ]
            boost[:, heads] = np.exp2(np.log2(factors[:, heads] / factors[:, heads + 1]) // 2)
            boost[:, heads + 1] = 1 / boost[:, heads]
            given = rescaled(given, (boost, np.ones((given.rows, 1))))
        factors, gain = given.scaling(cost_weight, self._groups)
        return boost * factors, gain

    def _attempt(
        self, given: Programs, scaling: Scaling, _balanced: Scaling
    ) -> tuple[Floats, Solved]:
        scaled, patterns = rescaled(given, scaling).arrays, given.patterns
        if len(heads := self._heads - self._first):
            rows, sources, signs = _rotated((eq := patterns[A_EQ]).rows, heads)
            scaled |= {A_EQ: scaled[A_EQ][:, sources] * signs, B_EQ: _rotate(scaled[B_EQ], heads)}
            patterns = patterns | {A_EQ: Pattern(rows, eq.columns[sources], eq.shape)}
        arrays, layout = {which: scaled[which] for which in self._used}, given.layout
        solved = Solved(arrays, given.rows, patterns, layout.precision, layout.cones)
        return np.where(solved.status == Status.OPTIMAL.value, 0.0, np.inf), solved

    def pull(self, upstream: Floats, on_flat: OnFlat, loosely: bool) -> list[ArgumentGradient]:
        (factors, gain), first = self._scaling, self._first
        gradients: list[ArgumentGradient] = []
        ub, eq, columns = factors[:, :first], factors[:, first : self._m], factors[:, self._m :]
        g, h = np.hsplit(upstream, [columns.shape[1]])
        scaled = np.hstack((g * columns, self._unscaled(h) if h.size else h))
        found = self._solved.pull(scaled, on_flat, loosely)
        for which, rows in zip(MATRICES, (gain * columns, ub, eq), strict=True):
            ((u, right), (v, other)), vector = found[which], found[which + 1]
            if which == A_EQ and len(self._heads):
                u, v, vector = (_rotate(part, self._heads - first) for part in (u, v, vector))
            gradients += ((u * rows, right * columns), (v * rows, other * columns)), vector * rows
        return [*gradients, found[LOWER] / columns, found[UPPER] / columns]

"""A canonical form with linear constraints, reduced once to the smallest QP that says the same.

A row with one variable becomes a bound. CVXPY writes sum_squares(Fx + g) as t'Dt / 2 + r't with
t = Fx + g, and such a t is put back in: Q gains F'DF, and q gains F'(Dg + r).

Second-order cones go after the equalities, each with an auxiliary row and variable for the kernel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad.argmin._affine import Affine, Gradients, Selection, Terms
from argrad.argmin._canonical import Canonical
from argrad.argmin._cone_scaling import SolvedCones, split_rotated
from argrad.solvers.qp.on_host import OnFlat, Solved, fits_kernel
from argrad.solvers.qp.plan import HESSIAN, LINEAR
from argrad.solvers.qp.programs import MATRICES, Mask

_MAX_CONDITION = 1e4  # of a constant F, whose square Q inherits
Pullback = Callable[[Floats, Gradients, OnFlat], None]  # from the gradient in x, adds to the others


class Solution(NamedTuple):
    x: Floats  # the layer's outputs, concatenated
    status: Integers
    pull: Pullback
    nbytes: int  # that `pull` holds


class AsQP:
    def __init__(self, form: Canonical) -> None:
        n, m, starts = form.n, form.m, form.starts
        P, q, A, last, zero = form.P, form.q, form.A, np.array([n]), np.array([0])
        if form.cones:
            A, self._is_rotated = split_rotated(A, m, form.cones)
        # A row whose multiplier is asked for stays a row.
        is_fixed = (A.source == starts[-1]) & ~np.isin(A.row, form.duals.indices)
        defining, t, pivots = _squares(form, P, A, is_fixed)
        bounding, bounded, slopes = _bounds(form, A, is_fixed)
        left, height = n - len(t), n + m - len(t) - len(bounding)
        is_sparse = bool(form.cones) or not fits_kernel(left, height, len(A.row) + len(P.row))
        if is_sparse or _is_ill_conditioned(A, defining, np.setdiff1d(np.arange(n), t), starts):
            defining, t, pivots = defining[:0], t[:0], pivots[:0]
        auxiliary, linear = np.arange(len(form.cones)), m - sum(form.cones)
        x, self._cones = np.r_[np.setdiff1d(np.arange(n), t), n + 1 + auxiliary], form.cones

        def matrix(terms: Terms, rows: Integers, factors: Floats | float = 1.0) -> Affine:
            return Affine(terms.block(rows, x, factors), (len(rows), len(x)), starts, is_sparse)

        def vector(
            terms: Terms, rows: Integers, column: Integers, factors: Floats | float = 1.0
        ) -> Affine:
            return Affine(terms.block(rows, column, factors), (len(rows),), starts)

        def bound(side: Mask, otherwise: float) -> Affine:
            terms = A.block(bounding[side], last, -1 / slopes[side])
            places = np.searchsorted(x, bounded[side])
            found = Affine(terms._replace(row=places[terms.row]), x.shape, starts)
            found.constant[np.setdiff1d(np.arange(len(x)), places)] = otherwise
            return found

        eq = np.r_[np.setdiff1d(np.arange(form.equalities), defining), linear:m, m + auxiliary]
        ub = np.setdiff1d(np.arange(form.equalities, linear), bounding)
        arguments = (
            *(matrix(P, x), vector(q, x, zero)),
            *(matrix(A, ub, -1), vector(A, ub, last), matrix(A, eq, -1), vector(A, eq, last)),
            *(bound(slopes > 0, -np.inf), bound(slopes < 0, np.inf)),
        )
        # Rows and bounds that do not exist are left out.
        is_used = (True, True, len(ub), len(ub), len(eq), len(eq), *[len(bounding)] * 2)
        self._arguments = {i: argument for i, argument in enumerate(arguments) if is_used[i]}
        self._patterns = {i: one.pattern for i, one in self._arguments.items() if one.pattern}
        diagonal = P._replace(column=P.column - P.row).only(P.row == P.column)
        squares = (
            *(matrix(A, defining, -1 / pivots), vector(A, defining, last, -1 / pivots)),
            *(vector(diagonal, t, zero), vector(q, t, zero)),
        )
        self._squares: tuple[Affine, ...] = squares if len(t) else ()
        self.in_matrices = {p for one in (*arguments[:6:2], *squares[::2]) for p in one.parameters}
        self._gram = None
        if len(t) and not squares[0].parameters + squares[2].parameters:
            self._gram = _gram(squares[0].constant, squares[2].constant)
        self._has_hidden = len(x) > len(np.unique(form.outputs.indices))
        outputs = form.outputs[:, x[x < n]]
        outputs.resize((outputs.shape[0], len(x)))
        if form.duals.nnz:
            duals = form.duals[:, np.r_[ub, eq[eq < m]]]
            duals.resize((duals.shape[0], len(ub) + len(eq)))
            outputs = sparse.hstack((outputs, duals))
        self._outputs = Selection(outputs)

    def solve(self, values: list[Floats], rows: int, precision: int) -> Solution:
        arrays = {i: argument(values) for i, argument in self._arguments.items()}
        if self._squares:
            F, g, D, r = (part(values) for part in self._squares)
            with np.errstate(invalid="ignore"):  # the solver reports what is not finite
                gram = _gram(F, D) if self._gram is None else self._gram
                arrays[HESSIAN] = arrays[HESSIAN] + gram
                arrays[LINEAR] = arrays[LINEAR] + _times(F.mT, D * g + r)
        batch = (arrays, rows, self._patterns, precision)
        solved = (
            SolvedCones(*batch, self._cones, self._is_rotated) if self._cones else Solved(*batch)
        )

        def pull(upstream: Floats, gradients: Gradients, on_flat: OnFlat) -> None:
            found = solved.pull(self._outputs.pull(upstream), on_flat, self._has_hidden)
            for which, argument in self._arguments.items():
                for factors in found[which] if which in MATRICES else [(found[which],)]:
                    argument.pull(gradients, *factors)
            if any(part.parameters for part in self._squares):
                of_F, of_g, of_D, of_r = self._squares
                with np.errstate(invalid="ignore"):  # a row that failed, and is dropped
                    t, dr = _times(F, solved.x) + g, _times(F, found[LINEAR])
                    of_F.pull(gradients, D * t + r, found[LINEAR])
                    of_F.pull(gradients, D * dr, solved.x)
                    of_g.pull(gradients, D * dr)
                    of_D.pull(gradients, t * dr)
                    of_r.pull(gradients, dr)

        return Solution(self._outputs(solved.point), solved.status, pull, solved.nbytes)


def _gram(F: Floats, D: Floats) -> Floats:
    return F.mT @ (D[..., None] * F)


def _times(matrix: Floats, x: Floats) -> Floats:
    return np.asarray((matrix @ x[..., None])[..., 0])


def _squares(
    form: Canonical, P: Terms, A: Terms, is_fixed: Mask
) -> tuple[Integers, Integers, Floats]:
    """The rows that each define a t, those variables, and their coefficients."""
    size = form.n + 1
    is_lone = np.bincount(A.column, minlength=size) == 1
    is_lone &= np.bincount(P.row, minlength=size) > 0
    is_lone[P.row[P.row != P.column]] = is_lone[form.outputs.indices] = False
    found = A.only(is_lone[A.column] & is_fixed & (A.row < form.equalities))
    # A row that holds two such variables gives up one: the last, which CVXPY has added.
    found = found.only(np.argsort(-found.column, stable=True))
    found = found.only(np.unique(found.row, return_index=True)[1])
    return found.row, found.column, found.weight


def _bounds(form: Canonical, A: Terms, is_fixed: Mask) -> tuple[Integers, Integers, Floats]:
    """For each variable and side, one row that bounds it; that variable; and its coefficient."""
    is_slope = A.column < form.n
    is_single = np.bincount(A.row[is_slope], minlength=form.m) == 1
    is_single[: form.equalities] = is_single[form.m - sum(form.cones) :] = False
    found = A.only(is_slope & is_single[A.row] & is_fixed)
    found = found.only(np.unique(2 * found.column + (found.weight > 0), return_index=True)[1])
    return found.row, found.column, found.weight


def _is_ill_conditioned(A: Terms, rows: Integers, x: Integers, starts: Integers) -> bool:
    F = Affine(A.block(rows, x), (len(rows), len(x)), starts)
    if F.parameters or not F.constant.any():
        return False
    used = F.constant[:, F.constant.any(0)]
    values = np.linalg.svd(used / abs(used).max(0), compute_uv=False)
    return bool(values[0] > _MAX_CONDITION * values[values > 1e-14 * values[0]][-1])

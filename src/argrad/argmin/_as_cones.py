"""Cone programs: by the sparse kernel if all cones are of second order, and else by Moreau."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad.argmin._affine import Affine, Gradients, Selection, Terms
from argrad.argmin._arguments import NO_MOREAU
from argrad.argmin._as_qp import AsQP, Pullback, Solution
from argrad.argmin._canonical import Canonical
from argrad.argmin._cone_scaling import best_scaling, spans
from argrad.errors import ArgradError
from argrad.solvers.qp.conditions import FAR_OUT, NEAR
from argrad.solvers.qp.on_host import OnFlat
from argrad.solvers.qp.plan import A_EQ, B_EQ, HESSIAN, LINEAR
from argrad.solvers.qp.programs import Layout, Mask, Pattern, Programs, Scaling
from argrad.solvers.qp.rewriting import rescaled

if TYPE_CHECKING:
    from moreau import CompiledSolver  # type: ignore[import-untyped]

_OPTIMAL = Status.OPTIMAL.value
_MAX_ERROR, _FLOOR = 1e-3, 1e-4  # the floor of a condition's terms, once equilibrated
_DATA = (HESSIAN, LINEAR, A_EQ, B_EQ)  # Moreau's P, q, A and b
_STATUS = {
    "Solved": Status.OPTIMAL,
    "PrimalInfeasible": Status.INFEASIBLE,
    "AlmostPrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "AlmostDualInfeasible": Status.UNBOUNDED,
}


def has_moreau() -> bool:
    try:
        import_module("moreau")
    except ImportError:
        return False
    return True


class _Run:
    """A solved batch, with x and the multipliers in `point`, as they are scaled.

    Its solver serves the gradient, and is idle once this is gone.
    """

    def __init__(
        self, solver: CompiledSolver, point: Floats, status: Integers, factors: list[Floats]
    ) -> None:
        self.solver, self.point, self.status, self.factors = solver, point, status, factors


class AsCones:
    def __init__(self, form: Canonical, tolerance: float) -> None:
        if not has_moreau():
            raise ArgradError(f"Cones other than second-order ones need {NO_MOREAU}")
        m, n, dims, starts = form.m, form.n, form.dims, form.starts
        rows, x = np.arange(m), np.arange(n)

        def vector(terms: Terms, rows: Integers, column: int) -> Affine:
            return Affine(terms.block(rows, np.array([column])), rows.shape, starts)

        P = Affine(form.P, (n, n), starts, is_sparse=True)
        A = Affine(form.A.block(rows, x, -1.0), (m, n), starts, is_sparse=True)
        self._parts = P, vector(form.q, x, 0), A, vector(form.A, rows, n)
        self._patterns = {i: one.pattern for i, one in ((HESSIAN, P), (A_EQ, A)) if one.pattern}
        self._cones = import_module("moreau").Cones(
            num_zero_cones=form.equalities,
            num_nonneg_cones=dims.nonneg,
            so_cone_dims=list(dims.soc),
            num_exp_cones=dims.exp,
            power_alphas=list(dims.p3d),
            gen_power_cone_params=[(list(alphas), 1) for alphas in dims.pnd],
            psd_dims=list(dims.psd),
        )
        self._inequalities = slice(form.equalities, start := form.equalities + dims.nonneg)
        rest = m - start - sum(dims.soc)
        lengths = [rest] if dims.psd or dims.pnd else [3] * (rest // 3)
        self._groups, self._layout = spans(start, [*dims.soc, *lengths]), Layout(n, 0, m, 53, 0, 0)
        self._outputs = Selection(sparse.hstack((form.outputs, form.duals)))
        self._tolerance, self.in_matrices = tolerance, set[int]()
        self._idle: deque[tuple[tuple[int, int], CompiledSolver]] = deque(maxlen=2)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_idle": deque(maxlen=2)}

    def _solver(self, rows: int) -> tuple[tuple[int, int], CompiledSolver]:
        """A solver, after what it suits. To make one costs as much as a small solve."""
        key = (rows, os.getpid())
        with suppress(IndexError):
            if (idle := self._idle.pop())[0] == key:
                return idle
        moreau, structure = import_module("moreau"), dict[str, Integers]()
        for name, pattern in zip("PA", self._patterns.values(), strict=True):
            structure[f"{name}_row_offsets"] = pattern.rows.searchsorted(
                range(pattern.shape[0] + 1)
            )
            structure[f"{name}_col_indices"] = pattern.columns
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), self._tolerance)
        method = {"solver": "ipm", "ipm_settings": moreau.IPMSettings(**tolerances)}
        settings = moreau.Settings(enable_grad=True, device="cpu", batch_size=rows, **method)
        n, _, m = self._layout[:3]
        return key, moreau.CompiledSolver(n, m, **structure, cones=self._cones, settings=settings)

    def _given(self, values: list[Floats], rows: int) -> tuple[Programs, Mask]:
        """The programs, and which have finite data. The others hold zeros."""
        data = [np.broadcast_to(f(values), (rows, len(f.constant))) for f in self._parts]
        valid = np.all(np.isfinite(np.hstack(data)), axis=1, keepdims=True)
        arrays = {which: np.where(valid, x, 0.0) for which, x in zip(_DATA, data, strict=True)}
        given = Programs(self._layout, (rows,), arrays, self._patterns).select(np.arange(rows))
        return given, valid[:, 0]

    def _best(self, given: Programs) -> tuple[Scaling, _Run]:
        return best_scaling(given, partial(Programs.scaling, groups=self._groups), self._attempt)

    def mark_conflicts(self, values: list[Floats], x: Floats, status: Integers) -> None:
        """As in `qp`, a huge x yields to infeasibility without the loosest constraints."""
        x_norm = abs(x).max(1, keepdims=True, initial=0)
        if not len(rows := np.flatnonzero((x_norm[:, 0] > FAR_OUT) & (status == _OPTIMAL))):
            return
        given = self._given(values, len(x))[0].select(rows)
        P, q, A, b = (given.arrays[which] for which in _DATA)
        is_kept = np.ones(b.shape, bool)
        is_kept[:, self._inequalities] = b[:, self._inequalities] <= x_norm[rows] * NEAR
        near = (0 * P, 0 * q, A * is_kept[:, self._patterns[A_EQ].rows], b * is_kept)
        found = self._best(given.replace(dict(zip(_DATA, near, strict=True))))[1]
        status[rows[found.status == Status.INFEASIBLE]] = Status.INFEASIBLE

    def solve(self, values: list[Floats], rows: int, precision: int) -> Solution:
        given, valid = self._given(values, rows)
        ((factors, gain), run), (n, _, m) = self._best(given), self._layout[:3]
        units = np.hstack((factors[:, m:], factors[:, :m] / gain))
        x, run.status[~valid] = self._outputs(run.point * units), Status.INVALID_DATA
        self.mark_conflicts(values, x, run.status)

        def pull(upstream: Floats, gradients: Gradients, on_flat: OnFlat) -> None:
            dx, dz = np.hsplit(units * self._outputs.pull(upstream), [n])
            found = run.solver.backward(*map(np.ascontiguousarray, (dx, dz)))
            keys = ("dP_values", "dq", "dA_values", "db")
            for part, key, factor in zip(self._parts, keys, run.factors, strict=True):
                part.pull(gradients, np.reshape(found[key], factor.shape) * factor)

        return Solution(x, run.status, pull, 50 * sum(factor.nbytes for factor in run.factors))

    def _attempt(self, given: Programs, scaling: Scaling, usual: Scaling) -> tuple[Floats, _Run]:
        ones = given.replace({which: np.ones_like(given.arrays[which]) for which in _DATA})
        factors = [*map(rescaled(ones, scaling).arrays.__getitem__, _DATA)]
        P, q, A, b = data = [given.arrays[i] * f for i, f in zip(_DATA, factors, strict=True)]
        key, solver = self._solver(given.rows)
        solver.setup(P, A)
        found, m = solver.solve(q, b), self._layout.m
        point = [np.reshape(part, (given.rows, -1)) for part in (found.x, found.z, found.s)]
        status = np.array([_STATUS.get(code.name, Status.FAILED) for code in solver.info.status])
        run = _Run(solver, np.hstack(point[:2]), status, factors)
        weakref.finalize(run, self._idle.append, (key, solver))
        gain, floors = scaling[1] / usual[1], _FLOOR * scaling[0] / usual[0]
        floors[:, m:] *= gain
        with np.errstate(all="ignore"):
            errors = self._errors(data, point, floors, _FLOOR * gain[:, 0])
        errors[errors <= 100 * self._tolerance] = 0.0
        is_solved = status == _OPTIMAL
        status[is_solved & ~(errors <= _MAX_ERROR)] = Status.FAILED
        # A claim that there is no solution yields to an accurate one in another scaling.
        errors = np.where(status == Status.FAILED.value, np.inf, np.where(is_solved, errors, 1e-4))
        return errors, run

    def _errors(
        self, data: Sequence[Floats], point: Sequence[Floats], floors: Floats, min_gap: Floats
    ) -> Floats:
        """Of the duality gap and of each condition with a constant term, relative to their terms.

        In another condition, an interior point may have nothing but noise.
        """
        (P, q, A, b), (x, z, s), of_P, of_A = data, point, *self._patterns.values()
        transposed = Pattern(of_A.columns, of_A.rows, of_A.shape[::-1])
        Px, Az, Ax = _products(P, of_P, x), _products(A, transposed, z), _products(A, of_A, x)
        residuals = np.hstack((Ax[0] + s - b, Px[0] + Az[0] + q))
        terms = np.hstack((Ax[1] + abs(s) + abs(b), Px[1] + Az[1] + abs(q))) + floors
        is_judged = np.hstack((b, q)) != 0
        parts = np.hstack((x * Px[0], q * x, b * z))
        gap = abs(parts.sum(1)) / (abs(parts).sum(1) + min_gap)
        return np.asarray(np.maximum((is_judged * abs(residuals) / terms).max(1), gap))


class AsSOCP:
    """Second-order cones, by the kernel of sparse QPs. Moreau takes the rows that are in doubt.

    Without it, those are STALLED.
    """

    def __init__(self, form: Canonical, tolerance: float) -> None:
        self._own, self._general = AsQP(form), AsCones(form, tolerance) if has_moreau() else None
        self.in_matrices = self._own.in_matrices

    def solve(self, values: list[Floats], rows: int, precision: int) -> Solution:
        x, status, own_pull, nbytes = self._own.solve(values, rows, precision)
        if (general := self._general) is None:
            return Solution(x, np.where(status == _OPTIMAL, status, STALLED), own_pull, nbytes)

        def in_general(some: Integers) -> Solution:
            part = [value[some] if len(value) > 1 else value for value in values]
            return general.solve(part, len(some), precision)

        (doubtful,) = (status != _OPTIMAL).nonzero()
        general.mark_conflicts(values, x, status)
        if len(doubtful):
            x[doubtful], status[doubtful], doubtful_pull, more = in_general(doubtful)
            nbytes += more

        def pull(upstream: Floats, gradients: Gradients, on_flat: OnFlat) -> None:
            flat: list[int] = []
            own_pull(upstream, gradients, flat.extend)
            if flat:
                _replace(gradients, np.array(flat), in_general(np.array(flat)).pull, upstream)
            if len(doubtful):
                _replace(gradients, doubtful, doubtful_pull, upstream)

        return Solution(x, status, pull, nbytes)


Program = AsQP | AsSOCP | AsCones


def _replace(gradients: Gradients, rows: Integers, pull: Pullback, upstream: Floats) -> None:
    """Put in the gradients that `pull` gives for these rows alone."""
    found = [None if whole is None else np.zeros_like(whole[rows]) for whole in gradients]
    pull(upstream[rows], found, lambda _: None)
    for whole, part in zip(gradients, found, strict=True):
        if whole is not None:
            whole[rows] = part


def _products(entries: Floats, pattern: Pattern, x: Floats) -> Floats:
    """For each row of a batch: a matrix times x, and the same in magnitudes."""
    height, terms = pattern.shape[0], (entries * x[:, pattern.columns]).ravel()
    places, size = (pattern.rows + height * np.arange(len(x))[:, None]).ravel(), len(x) * height
    sums = [np.bincount(places, part, size) for part in (terms, abs(terms))]
    return np.array(sums, float).reshape(2, len(x), height)

"""Any other cone program: cvxpylayers lays it out, and its solver Moreau differentiates it.

The layers that cvxpylayers puts on top drop the solver's status, and return numbers for a row that
has no solution. So its context is used here without them, on NumPy arrays.
"""

import os
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad.argmin._affine import Affine, Selection
from argrad.argmin._arguments import NO_MOREAU
from argrad.argmin._as_qp import AsQP
from argrad.argmin._canonical import Canonical
from argrad.argmin._cone_units import in_best_units, spans
from argrad.argmin.on_host import OnFlat
from argrad.errors import ArgradError, InputError
from argrad.solvers.qp.conditions import FAR_OUT, NEAR
from argrad.solvers.qp.programs import Layout, Pattern, Programs, Units
from argrad.solvers.qp.rewriting import in_units

_OPTIMAL = Status.OPTIMAL.value
_MOST_ERROR, _FLOOR = 1e-3, 1e-4  # the floor of a condition's terms, in balanced units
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
        import_module("cvxpylayers.utils.parse_args")
    except ImportError:
        return False
    return True


class _Lease:
    """A solver that serves a gradient, and is idle again once this is gone."""

    def __init__(self, solver: Any) -> None:
        self.solver = solver


class AsCones:
    def __init__(self, problem: Any, parameters: list[Any], variables: list[Any]) -> None:
        if not has_moreau():
            raise ArgradError(f"Cones other than second-order ones need {NO_MOREAU}")
        parse = import_module("cvxpylayers.utils.parse_args").parse_args
        try:
            context = parse(problem, variables, parameters, "MOREAU")
        except (NotImplementedError, ValueError) as error:
            raise InputError(f"This is not a QP, and cvxpylayers refuses it: {error}") from error
        form, layout = Canonical(problem, parameters, variables, "MOREAU"), context.solver_ctx

        def affine(tensor: Any) -> Affine:
            size = 0 if tensor is None else tensor.shape[0]
            return Affine(form.terms(tensor, size), (size,), form.starts)

        self._parts = [
            affine(tensor)
            for tensor in (context.reduced_P.reduced_mat, context.q, context.reduced_A.reduced_mat)
        ]
        names = ("P_row_offsets", "P_col_indices", "A_row_offsets", "A_col_indices", "cones")
        self._structure = {name: getattr(layout, name) for name in names}
        self._structure["m"], self._structure["n"] = layout.A_shape
        (m, n), self._groups = layout.A_shape, _groups(layout.cones, layout.A_shape[0])
        self._layout = Layout(n, 0, m, 53, 0, 0)
        self._direct = [m + j for cone in layout.cones.dir_cones for j in cone.indices]
        self._patterns = {
            0: _pattern(layout.P_row_offsets, layout.P_col_indices, n),
            4: _pattern(layout.A_row_offsets, layout.A_col_indices, n),
        }
        self._in_b, self._outputs = layout.b_idx, Selection(form.outputs * layout.primal_scale)
        self.in_matrices: set[int] = set()
        self._idle: deque[tuple[Any, Any]] = deque(maxlen=2)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque(maxlen=2)}

    def _solver(self, rows: int) -> tuple[Any, Any]:
        """What a solver suits, and that solver. To make one costs as much as a small solve."""
        key = (rows, os.getpid())
        with suppress(IndexError):
            if (idle := self._idle.pop())[0] == key:
                return idle
        moreau = import_module("moreau")
        settings = moreau.Settings(enable_grad=True, device="cpu", solver="ipm", batch_size=rows)
        return key, moreau.CompiledSolver(**self._structure, settings=settings)

    def _given(self, values: list[Floats], rows: int) -> tuple[Programs, Any]:
        """The programs, and which have finite data. The others hold zeros."""
        entries = len(self._structure["A_col_indices"])
        P, q, A = (np.broadcast_to(f(values), (rows, len(f.constant))) for f in self._parts)
        valid = np.isfinite(np.hstack((P, q, A))).all(axis=1, keepdims=True)
        P, q, A = (np.where(valid, x, 0.0) for x in (P, q[:, :-1], A))
        b = np.zeros((rows, self._structure["m"]))
        b[:, self._in_b] = A[:, entries:]
        arrays = {0: P, 1: q, 4: -A[:, :entries], 5: b}
        given = Programs(self._layout, (rows,), arrays, self._patterns).select(np.arange(rows))
        return given, valid[:, 0]

    def _best(self, given: Programs) -> tuple[Units, Any]:
        return in_best_units(given, partial(Programs.units, groups=self._groups), self._attempt)

    def mark_conflicts(self, values: list[Floats], x: Floats, status: Integers) -> None:
        """An x far out yields to a verdict on the constraints without the loosest, as in `qp`."""
        reach = abs(x).max(1, keepdims=True, initial=0)
        if not len(rows := np.flatnonzero((reach[:, 0] > FAR_OUT) & (status == _OPTIMAL))):
            return
        given = self._given(values, len(x))[0].select(rows)
        P, q, _, _, A, b, *_ = given.arrays.values()
        is_kept, cones = b <= reach[rows] * NEAR, self._structure["cones"]
        is_kept[:, : cones.num_zero_cones] = True
        is_kept[:, cones.num_zero_cones + cones.num_nonneg_cones :] = True
        near = {0: 0 * P, 1: 0 * q, 4: A * is_kept[:, self._patterns[4].rows], 5: b * is_kept}
        verdicts = self._best(given.having(near))[1][1]
        status[rows[verdicts == Status.INFEASIBLE]] = Status.INFEASIBLE

    def solve(self, values: list[Floats], rows: int, precision: int) -> Any:
        """As for `AsQP`."""
        given, valid = self._given(values, rows)
        units, found = self._best(given)
        (x, status, (of_P, of_q, of_A, of_b), lease), columns = found, units[0][:, self._layout.m :]
        x, status[~valid] = self._outputs(x), Status.INVALID_DATA
        self.mark_conflicts(values, x, status)

        def pull(upstream: Floats, gradients: list[Any], on_flat: OnFlat | None = None) -> None:
            found = lease.solver.backward(columns * self._outputs.pull(upstream))
            dP, dq, dA, db = (
                np.reshape(found[key], (rows, -1)) for key in ("dP_values", "dq", "dA_values", "db")
            )
            dq = np.hstack((dq * of_q, np.zeros((rows, 1))))
            own = (dP * of_P, dq, np.hstack((-dA * of_A, (db * of_b)[:, self._in_b])))
            for part, gradient in zip(self._parts, own, strict=True):
                part.pull(gradients, gradient)

        return x, status, pull, 50 * sum(given.arrays[which].nbytes for which in (0, 4, 5))

    def _attempt(self, given: Programs, units: Units, balanced: Units) -> tuple[Floats, Any]:
        """The errors; and x, the statuses, the factors of P, q, A and b, and the solver."""
        arrays = {which: given.arrays[which] for which in (0, 1, 4, 5)}
        ones = given.having({which: np.ones_like(x) for which, x in arrays.items()})
        factors = [*map(in_units(ones, units).arrays.__getitem__, arrays)]
        P, q, A, b = map(np.multiply, arrays.values(), factors)
        key, solver = self._solver(given.rows)
        lease = _Lease(solver)
        weakref.finalize(lease, self._idle.append, (key, solver))
        solver.setup(P, A)
        found, m = solver.solve(q, b), self._layout.m
        x, z, s = (np.reshape(part, (given.rows, -1)) for part in (found.x, found.z, found.s))
        status = np.array([_STATUS.get(code.name, Status.FAILED) for code in solver.info.status])
        gain = units[1] / balanced[1]
        floors = _FLOOR * units[0] / balanced[0]
        floors[:, m:] *= gain
        with np.errstate(all="ignore"):
            errors = self._errors((P, q, A, b), (x, z, s), floors, _FLOOR * gain[:, 0])
        is_solved = status == _OPTIMAL
        status[is_solved & ~(errors <= _MOST_ERROR)] = Status.FAILED
        # A verdict yields to an accurate answer in other units.
        errors = np.where(status == Status.FAILED.value, np.inf, np.where(is_solved, errors, 1e-4))
        return errors, (x * units[0][:, m:], status, factors, lease)

    def _errors(self, program: Any, point: Any, floors: Floats, least_gap: Floats) -> Floats:
        """Of the duality gap and of each condition with a constant term, relative to their terms.

        In another condition, an interior point may have nothing but noise.
        """
        (P, q, A, b), (x, z, s), of_P, of_A = program, point, *self._patterns.values()
        transposed = Pattern(of_A.columns, of_A.rows, of_A.shape[::-1])
        Px, Az, Ax = _products(P, of_P, x), _products(A, transposed, z), _products(A, of_A, x)
        residuals = np.hstack((Ax[0] + s - b, Px[0] + Az[0] + q))
        terms = np.hstack((Ax[1] + abs(s) + abs(b), Px[1] + Az[1] + abs(q))) + floors
        is_judged = np.hstack((b, q)) != 0
        is_judged[:, self._direct] = False  # their multipliers are not in z
        parts = np.hstack((x * Px[0], q * x, b * z))
        gap = abs(parts.sum(1)) / (abs(parts).sum(1) + least_gap)
        return np.asarray(np.maximum((is_judged * abs(residuals) / terms).max(1), gap))


class AsSOCP:
    """Second-order cones, by the kernel of sparse QPs. Moreau takes the rows that are in doubt.

    Without it, those are STALLED.
    """

    def __init__(self, form: Canonical, general: AsCones | None) -> None:
        self._own, self._general = AsQP(form), general
        self.in_matrices = self._own.in_matrices

    def solve(self, values: list[Floats], rows: int, precision: int) -> Any:
        x, status, own_pull, nbytes = self._own.solve(values, rows, precision)
        if (general := self._general) is None:
            return x, np.where(status == _OPTIMAL, status, STALLED), own_pull, nbytes

        def in_general(some: Any) -> Any:
            part = [value[some] if len(value) > 1 else value for value in values]
            return general.solve(part, len(some), precision)

        (doubtful,) = (status != _OPTIMAL).nonzero()
        general.mark_conflicts(values, x, status)
        if len(doubtful):
            x[doubtful], status[doubtful], doubtful_pull, more = in_general(doubtful)
            nbytes += more

        def pull(upstream: Floats, gradients: list[Any], on_flat: OnFlat) -> None:
            flat: list[int] = []
            own_pull(upstream, gradients, flat.extend)
            if flat:
                _replace(gradients, flat, in_general(flat)[2], upstream)
            if len(doubtful):
                _replace(gradients, doubtful, doubtful_pull, upstream)

        return x, status, pull, nbytes


def _replace(gradients: list[Any], rows: Any, pull: Any, upstream: Floats) -> None:
    """Put in the gradients that `pull` gives for these rows alone."""
    found = [None if whole is None else np.zeros_like(whole[rows]) for whole in gradients]
    pull(upstream[rows], found)
    for whole, part in zip(gradients, found, strict=True):
        if whole is not None:
            whole[rows] = part


def _pattern(offsets: Any, columns: Any, n: int) -> Pattern:
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return Pattern(rows, np.asarray(columns, np.int64), (len(offsets) - 1, n))


def _products(entries: Floats, pattern: Pattern, x: Floats) -> tuple[Any, Any]:
    """For each row of a batch: a matrix times x, and the same in magnitudes."""
    height, terms = pattern.shape[0], (entries * x[:, pattern.columns]).ravel()
    places, size = (pattern.rows + height * np.arange(len(x))[:, None]).ravel(), len(x) * height
    sums, sizes = (np.bincount(places, part, size) for part in (terms, abs(terms)))
    return sums.reshape(len(x), height), sizes.reshape(len(x), height)


def _groups(cones: Any, m: int) -> list[Integers]:
    """The rows of each cone that is not linear, or m plus its variables."""
    start = cones.num_zero_cones + cones.num_nonneg_cones
    rest = m - start - sum(cones.so_cone_dims)
    lengths = [rest] if cones.psd_dims or cones.gen_power_cone_params else [3] * (rest // 3)
    direct = [m + np.array(cone.indices) for cone in cones.dir_cones if cone.kind != "nonneg"]
    return spans(start, [*cones.so_cone_dims, *lengths]) + direct

"""Any other cone program: cvxpylayers lays it out, and its solver Moreau differentiates it.

The layers that cvxpylayers puts on top drop the solver's status, and return numbers for a row that
has no solution. So its context is used here without them, on NumPy arrays.
"""

import os
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from argrad.argmin._affine import Affine, Selection
from argrad.argmin._as_qp import AsQP
from argrad.argmin._canonical import Canonical
from argrad.argmin._on_host import OnFlat
from argrad.errors import InputError, require
from argrad.solvers.answers import Floats, Status

_STATUS = {
    "Solved": Status.OPTIMAL,
    "PrimalInfeasible": Status.INFEASIBLE,
    "AlmostPrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "AlmostDualInfeasible": Status.UNBOUNDED,
}


class AsCones:
    def __init__(self, problem: Any, parameters: list[Any], variables: list[Any]) -> None:
        parse = require("cvxpylayers.utils.parse_args", "cvxpy").parse_args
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
        moreau = require("moreau", "cvxpy")
        settings = moreau.Settings(enable_grad=True, device="cpu", solver="ipm", batch_size=rows)
        return key, moreau.CompiledSolver(**self._structure, settings=settings)

    def solve(self, values: list[Floats], rows: int, precision: int) -> Any:
        """As for `AsQP`."""
        entries = len(self._structure["A_col_indices"])
        P, q, A = (np.broadcast_to(f(values), (rows, len(f.constant))) for f in self._parts)
        valid = np.isfinite(np.hstack((P, q, A))).all(axis=1, keepdims=True)
        P, q, A = (np.where(valid, x, 0.0) for x in (P, q[:, :-1], A))
        b = np.zeros((rows, self._structure["m"]))
        b[:, self._in_b] = A[:, entries:]
        # The solver's tolerances are absolute, so x and the objective are brought near to 1.
        unit = _unit(P, q, b)
        cost = np.maximum(unit * _largest(P), _largest(q))
        cost[cost == 0] = 1.0
        key, solver = self._solver(rows)
        solver.setup(P * (unit / cost), -A[:, :entries])
        x = unit * np.reshape(solver.solve(q / cost, b / unit).x, (rows, -1))
        status = np.array([_STATUS.get(code.name, Status.FAILED) for code in solver.info.status])
        status[~valid[:, 0]] = Status.INVALID_DATA

        def pull(upstream: Floats, gradients: list[Any], on_flat: OnFlat | None = None) -> None:
            found = solver.backward(unit * self._outputs.pull(upstream))
            dP, dq, dA, db = (
                np.reshape(found[key], (rows, -1)) for key in ("dP_values", "dq", "dA_values", "db")
            )
            dq, dA = np.hstack((dq / cost, 0 * cost)), np.hstack((-dA, db[:, self._in_b] / unit))
            own = (dP * (unit / cost), dq, dA)
            for part, gradient in zip(self._parts, own, strict=True):
                part.pull(gradients, gradient)

        weakref.finalize(pull, self._idle.append, (key, solver))  # till then it serves `pull`
        return self._outputs(x), status, pull, 50 * (P.nbytes + A.nbytes)


class AsSOCP:
    """Second-order cones, by the kernel of sparse QPs. Moreau takes the rows that are in doubt."""

    def __init__(self, form: Canonical, general: AsCones) -> None:
        self._own, self._general = AsQP(form), general
        self.in_matrices = self._own.in_matrices

    def solve(self, values: list[Floats], rows: int, precision: int) -> Any:
        x, status, own_pull, nbytes = self._own.solve(values, rows, precision)

        def in_general(some: Any) -> Any:
            part = [value[some] if len(value) > 1 else value for value in values]
            return self._general.solve(part, len(some), precision)

        (doubtful,) = (status != Status.OPTIMAL.value).nonzero()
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


def _largest(x: Floats) -> Any:
    return abs(x).max(axis=1, keepdims=True, initial=0.0)


def _unit(P: Floats, q: Floats, b: Floats) -> Any:
    """For each row, the number nearest to 1 in the range of the sizes that the data give x."""
    free = np.divide(_largest(q), _largest(P), np.zeros((len(q), 1)), where=_largest(P) > 0)
    sizes = np.hstack((abs(b), free))
    least = sizes.min(axis=1, keepdims=True, initial=np.inf, where=sizes > 0)
    return np.where(least < np.inf, np.minimum(np.maximum(least, 1.0), _largest(sizes)), 1.0)

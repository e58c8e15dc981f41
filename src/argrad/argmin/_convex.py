"""A parametrised CVXPY problem as a layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from argrad import errors
from argrad._bridge import Array, Arrays, HostCall, HostObject, Output, Rule, backend_of
from argrad._bridge.recent import Recent, fingerprint
from argrad._bridge.shapes import Shape, sum_to
from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad.argmin._arguments import NO_MOREAU, broadcast_batch, convert
from argrad.errors import InputError, check_choice
from argrad.solvers.qp.state import NOT_CONVEX

if TYPE_CHECKING:
    from cvxpy import Constraint, Parameter, Problem, Variable

    from argrad.argmin._affine import Gradients
    from argrad.argmin._as_qp import Solution

_FAILURES: dict[int, tuple[type[errors.ArgradError], str]] = {
    Status.INFEASIBLE: (errors.InfeasibleError, "is infeasible: no point meets the constraints."),
    Status.UNBOUNDED: (
        errors.UnboundedError,
        "is unbounded: its objective improves without end. Bound the variables.",
    ),
    Status.INVALID_DATA: (InputError, "has a parameter that is infinite, and not a missing bound."),
    NOT_CONVEX: (InputError, "is not convex: a parameter gives it a negative curvature."),
    Status.FAILED: (
        errors.SolverError,
        "could not be solved to full accuracy: it is ill-conditioned, or barely feasible.",
    ),
    STALLED: (
        errors.SolverError,
        f"is infeasible, unbounded or too hard for the sparse kernel. To tell needs {NO_MOREAU}",
    ),
}


class ConvexLayer(HostObject):
    """The optimal variables of a CVXPY problem, as a differentiable function of its parameters.

    The problem is compiled here, once. With linear constraints and second-order cones the gradient
    is exact, as that of `qp`. Other cones go to the interior-point solver Moreau.

    Args:
        problem: A `cvxpy.Problem` that follows the DPP rules and has no integer variables.
        parameters: All of its parameters, in the order in which a call gives their values.
        variables: The variables that a call returns. A constraint stands for its dual variable.
        gp: Whether it is a geometric program, by CVXPY's DGP rules.
        tolerance: Of Moreau's residuals and duality gap.

    Attributes:
        is_qp: Whether the problem reduces to a quadratic program.

    Example:
        >>> import cvxpy as cp
        >>> x, target = cp.Variable(2, nonneg=True), cp.Parameter(2)
        >>> problem = cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [cp.sum(x) <= 1])
        >>> ag.argmin.ConvexLayer(problem, [target], [x])(np.array([1.0, 0.5]))
        (array([0.75, 0.25]),)
    """

    def __init__(
        self,
        problem: Problem,
        parameters: Sequence[Parameter],
        variables: Sequence[Variable | Constraint],
        *,
        gp: bool = False,
        tolerance: float = 1e-8,
    ) -> None:
        # These import SciPy, which is slow.
        from argrad.argmin._as_cones import AsCones, AsSOCP, Program
        from argrad.argmin._as_qp import AsQP
        from argrad.argmin._attributes import Declared
        from argrad.argmin._canonical import Canonical, checked_outputs
        from argrad.argmin._geometric import InLogarithms

        if not (isinstance(tolerance, float) and 1e-12 <= tolerance <= 1e-3):
            raise InputError(f"tolerance must be from 1e-12 to 1e-3, not {tolerance!r}.")

        def compile_(problem: Problem, own: Sequence[Parameter], shown: list[Variable]) -> Program:
            form = Canonical(problem, own, shown)
            self.is_qp = form.is_qp
            return (
                AsQP(form) if form.is_qp else (AsSOCP if form.cones else AsCones)(form, tolerance)
            )

        outputs = checked_outputs(problem, parameters, variables)
        given = problem, parameters, outputs
        self._program = InLogarithms(*given, compile_) if gp else compile_(*given)
        self._declared = [Declared(parameter) for parameter in parameters]
        self._shapes = [tuple(variable.shape) for variable in outputs]
        self._size, self._recent = sum(map(math.prod, self._shapes)), Recent()

    @property
    def __name__(self) -> str:
        return "ConvexLayer"  # torch.vmap asks, and its fallback breaks a compiled graph

    def __call__(self, *values: Array, on_failure: str = "raise") -> tuple[Array, ...]:
        """Solve a batch.

        Args:
            *values: For each parameter, `(..., *parameter.shape)`. Batch dimensions broadcast.
            on_failure: `"raise"`, or `"nan"` for NaN in a row that has no solution.

        Returns:
            For each variable, `(..., *variable.shape)`.
        """
        check_choice("on_failure", on_failure, ("raise", "nan"))
        if len(values) != len(self._declared):
            names = ", ".join([own.name for own in self._declared])
            raise InputError(f"The layer takes a value for each of {names}, but got {len(values)}.")
        backend, arrays, dtype = convert(values)
        named = [(own.name, x, own.shape) for own, x in zip(self._declared, arrays, strict=True)]
        batch, batches = broadcast_batch(named)
        inputs = [
            _reshaped(x, (*own, declared.size))
            for x, own, declared in zip(arrays, batches, self._declared, strict=True)
        ]
        flat = backend.cast(backend.with_vjp(_Rule(self, on_failure), *inputs)[0], dtype)
        if len(self._shapes) == 1:
            return (_reshaped(flat, batch + self._shapes[0]),)
        variables, start = [], 0
        for shape in self._shapes:
            stop = start + math.prod(shape)
            variables.append(flat[..., start:stop].reshape(batch + shape))
            start = stop
        return tuple(variables)

    def _on_host(
        self, on_failure: str, wanted: tuple[int, ...], lead: Array, inputs: list[Array]
    ) -> Arrays:
        batch, sizes = lead.shape[:-1], [self._declared[i].size for i in wanted] or [self._size]
        rows, key = math.prod(batch), (on_failure, batch, *fingerprint(*inputs))
        results = [np.full((rows, size), 0.0 if wanted else np.nan) for size in sizes]
        found = self._recent.take(key) if wanted else None
        if rows and (found := found or self._solve(batch, inputs, on_failure)):
            (x, status, pull, nbytes), tried = found
            solved = status == Status.OPTIMAL.value
            if not wanted:
                self._recent.keep(key, found, nbytes + sum(value.nbytes for value in inputs))
                results[0][tried[solved]] = x[solved]
            elif solved.any():
                upstream = np.where(solved[:, None], lead.reshape(rows, -1)[tried], np.float64(0))
                gradients: Gradients = [None] * len(inputs)
                for i, result in zip(wanted, results, strict=True):
                    gradients[i] = result[: len(tried)]
                pull(upstream, gradients, partial(_refuse_flat, batch, tried))
                if np.count_nonzero(solved) < rows:
                    for result in results:
                        kept, result[:] = result[: len(tried)][solved], 0.0
                        result[tried[solved]] = kept
        return tuple(y.astype(lead.dtype, copy=False).reshape(batch + y.shape[1:]) for y in results)

    def _solve(
        self, batch: tuple[int, ...], inputs: list[Floats], on_failure: str
    ) -> tuple[Solution, Integers] | None:
        """The solution of the rows whose values are valid, and their indices. None if none are."""
        values = [_flat(x, batch, i in self._program.in_matrices) for i, x in enumerate(inputs)]
        precision, rows = 53 if inputs[0].itemsize == 8 else 24, math.prod(batch)
        tried, invalid = np.arange(rows), np.zeros(rows, bool)
        for own, value in zip(self._declared, values, strict=True):
            for violated, rule in own.violations(value, precision):
                if not np.count_nonzero(violated):
                    continue
                invalid |= violated.reshape(len(value), -1).any(axis=1)
                if on_failure == "raise":
                    row, *entry = np.argwhere(violated)[0]
                    index, shown = errors.index_at(row, batch), "a negative curvature"
                    if entry:
                        place = list(errors.index_at(entry[0], own.shape))
                        shown = f"{value[row, entry[0]]:g}" + (f" at {place}" if place else "")
                    raise InputError(
                        f"{errors.row_name(index)} has {shown} in the parameter {own.name}, which "
                        f"must be {rule}. {errors.NAN_REMEDY}",
                        index,
                    )
        if invalid.all():
            return None
        if invalid.any():
            tried = tried[~invalid]
            values = [x[tried] if len(x) > 1 else x for x in values]
        found = self._program.solve(values, len(tried), precision)
        if on_failure == "raise" and (failed := found.status != Status.OPTIMAL.value).any():
            row = int(failed.argmax())
            kind, reason = _FAILURES.get(found.status[row], _FAILURES[Status.FAILED])
            index = errors.index_at(row, batch)
            raise kind(f"{errors.row_name(index)} {reason} {errors.NAN_REMEDY}", index)
        return found, tried

    def __getstate__(self) -> dict[str, object]:
        """The compiled form: CVXPY's objects would clash with the ids of another process."""
        return {name: x for name, x in vars(self).items() if name not in ("host_key", "_recent")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _recent=Recent())


@dataclass(frozen=True)
class _Rule(Rule):
    layer: ConvexLayer
    on_failure: str

    def forward(self, *inputs: Array) -> Arrays:
        backend = backend_of(inputs[0])
        # Their batches have one rank, and the first array of a host call has the whole batch.
        sides = zip(*[x.shape[:-1] for x in inputs], strict=True)
        batch, lead = tuple([max(side) if min(side) else 0 for side in sides]), inputs[0]
        if lead.shape[:-1] != batch:
            lead = backend.xp.broadcast_to(lead[..., :1], (*batch, 1))
        return backend.call_host(_Solve(self.layer, self.on_failure), lead, *inputs)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        places = tuple([i for i, is_wanted in enumerate(wanted) if is_wanted])
        call = _Solve(self.layer, self.on_failure, places)
        found = backend_of(upstream).call_host(call, upstream, *inputs)
        gradients: list[Array] = [None] * len(inputs)
        for i, gradient in zip(places, found, strict=True):
            gradients[i] = sum_to(gradient, inputs[i].shape)
        return tuple(gradients)


@dataclass(frozen=True)
class _Solve(HostCall):
    """The variables; or, from their gradient, each row's gradient for the `wanted` parameters."""

    layer: ConvexLayer
    on_failure: str
    wanted: tuple[int, ...] = ()

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        sizes = [self.layer._declared[i].size for i in self.wanted] or [self.layer._size]
        return tuple([Output((size,)) for size in sizes])

    def __call__(self, *arrays: Array) -> Arrays:
        return self.layer._on_host(self.on_failure, self.wanted, arrays[0], list(arrays[1:]))


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else x.reshape(shape)  # torch would record a step for nothing


def _refuse_flat(batch: tuple[int, ...], tried: Integers, rows: list[int]) -> None:
    index = errors.index_at(tried[rows[0]], batch)
    raise errors.DerivativeError(
        f"{errors.row_name(index)} has many minimisers or duals, and the loss differs among them, "
        "so it has no gradient. Add a little sum_squares(x) to the objective; for duals, remove "
        "the constraints that repeat others.",
        index,
    )


def _flat(x: Array, batch: tuple[int, ...], is_in_matrix: bool) -> Floats:
    """A row for each instance, or one for all. It is a copy, so it can outlive the call."""
    if x.size > x.shape[-1] and x.shape[:-1] != batch:
        x = np.broadcast_to(x, (*batch, x.shape[-1]))
    x = x.reshape(-1, x.shape[-1])
    # vmap repeats a shared value, and a shared matrix is factored only once.
    if is_in_matrix and len(x) > 1 and (x[-1] == x[0]).all() and (x == x[0]).all():
        x = x[:1]
    return np.array(x, np.float64, order="C")

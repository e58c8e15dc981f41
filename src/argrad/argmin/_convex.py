"""A parametrised CVXPY problem as a layer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from argrad import errors
from argrad._bridge import Array, Output, Smooth, backend_of
from argrad._bridge.recent import Recent, fingerprint
from argrad._runtime.answers import STALLED, Floats, Status
from argrad.argmin._arguments import NO_MOREAU, broadcast_batch, convert, sum_to
from argrad.errors import InputError, check_choice
from argrad.solvers.qp.state import NOT_CONVEX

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
        f"is infeasible, unbounded or too hard for the kernel of cones. To tell needs {NO_MOREAU}",
    ),
}


class ConvexLayer(Smooth):
    """The optimal `variables` of a CVXPY problem, as a function of its `parameters`.

    The problem must follow CVXPY's DPP rules, and have no integers. It is compiled here, once. If
    it reduces to a quadratic program (`is_qp`), the gradient is that of `qp`. So it is with
    second-order cones; other cones go through cvxpylayers.
    """

    def __init__(self, problem: Any, parameters: Sequence[Any], variables: Sequence[Any]) -> None:
        # These import SciPy, which is slow.
        from argrad.argmin._as_cones import AsCones, AsSOCP, has_moreau
        from argrad.argmin._as_qp import AsQP
        from argrad.argmin._attributes import Declared
        from argrad.argmin._canonical import Canonical, checked_copy

        own = checked_copy(problem, parameters, variables)
        form = Canonical(own, parameters, variables, "CLARABEL")
        self.is_qp = form.is_qp
        general = partial(AsCones, own, [*parameters], [*variables])
        if form.cones:
            self._program: Any = AsSOCP(form, general() if has_moreau() else None)
        else:
            self._program = AsQP(form) if form.is_qp else general()
        self._declared = [Declared(parameter) for parameter in parameters]
        self._shapes = [tuple(variable.shape) for variable in variables]
        self._size, self._recent = sum(map(math.prod, self._shapes)), Recent()

    @property
    def __name__(self) -> str:
        return "ConvexLayer"  # torch.vmap asks, and its fallback breaks a compiled graph

    def __call__(self, *values: Any, on_failure: str = "raise") -> tuple[Array, ...]:
        """A value for each parameter gives an array for each variable. Batches broadcast."""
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
        flat = backend.cast(backend.apply(self, (on_failure,), tuple(inputs))[0], dtype)
        if len(self._shapes) == 1:
            return (_reshaped(flat, batch + self._shapes[0]),)
        variables, start = [], 0
        for shape in self._shapes:
            stop = start + math.prod(shape)
            variables.append(flat[..., start:stop].reshape(batch + shape))
            start = stop
        return tuple(variables)

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        backend = backend_of(inputs[0])
        # Their batches have one rank, and the first array of a host call has the whole batch.
        sides = zip(*[x.shape[:-1] for x in inputs], strict=True)
        batch, lead = tuple([max(side) if min(side) else 0 for side in sides]), inputs[0]
        if lead.shape[:-1] != batch:
            lead = backend.xp.broadcast_to(lead[..., :1], (*batch, 1))
        outputs = (Output((self._size,)),)
        return tuple(backend.host_call(self, f"{settings[0]} ", (lead, *inputs), 1, outputs))

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        upstream, *inputs, _ = arrays
        places = [i for i, is_wanted in enumerate(wanted) if is_wanted]
        request = f"{settings[0]} {','.join(map(str, places))}"
        outputs = tuple([Output((self._declared[i].size,)) for i in places])
        found = backend_of(upstream).host_call(self, request, (upstream, *inputs), 1, outputs)
        gradients: list[Array] = [None] * len(inputs)
        for i, gradient in zip(places, found, strict=True):
            gradients[i] = sum_to(gradient, inputs[i].shape)
        return tuple(gradients)

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        """The variables; or, if the request lists parameters, each row's gradient for those."""
        (on_failure, listed), (lead, *inputs) = request.split(" "), arrays
        batch, places = lead.shape[:-1], [int(i) for i in listed.split(",") if i]
        rows, sizes = math.prod(batch), [self._declared[i].size for i in places] or [self._size]
        results = [np.zeros((rows, size)) for size in sizes]
        if rows:
            key = (on_failure, batch, *fingerprint(*inputs))
            found = self._recent.take(key) if places else None
            x, solved, tried, pull, nbytes = found = found or self._solve(batch, inputs, on_failure)
            if not places:
                self._recent.keep(key, found, nbytes + sum(value.nbytes for value in inputs))
                results[0][:] = np.nan
                results[0][tried[solved]] = x[solved]
            elif solved.any():
                upstream = np.where(solved[:, None], lead.reshape(rows, -1)[tried], np.float64(0))
                gradients: list[Any] = [None] * len(inputs)
                for i, result in zip(places, results, strict=True):
                    gradients[i] = result[: len(tried)]
                pull(upstream, gradients, partial(_refuse_flat, batch, tried))
                if np.count_nonzero(solved) < rows:
                    for result in results:
                        kept, result[:] = result[: len(tried)][solved], 0.0
                        result[tried[solved]] = kept
        return tuple(y.astype(lead.dtype, copy=False).reshape(batch + y.shape[1:]) for y in results)

    def _solve(self, batch: tuple[int, ...], inputs: list[Array], on_failure: str) -> Any:
        """For the rows that were tried: x, which are solved, their places, and their pullback."""
        values = [_flat(x, batch, i in self._program.in_matrices) for i, x in enumerate(inputs)]
        precision, rows = 53 if inputs[0].itemsize == 8 else 24, math.prod(batch)
        tried = np.arange(rows)
        invalid = np.zeros(rows, bool)
        for own, value in zip(self._declared, values, strict=True):
            for faults, rule in own.faults(value, precision):
                if not np.count_nonzero(faults):
                    continue
                invalid |= faults.reshape(len(value), -1).any(axis=1)
                if on_failure == "raise":
                    row, *entry = np.argwhere(faults)[0]
                    index, shown = _index(batch, tried, row), "a negative curvature"
                    if entry:
                        place = list(errors.index_at(entry[0], own.shape))
                        shown = f"{value[row, entry[0]]:g}" + (f" at {place}" if place else "")
                    raise InputError(
                        f"{errors.row_name(index)} has {shown} in the parameter {own.name}, which "
                        f"must be {rule}. {errors.NAN_REMEDY}",
                        index,
                    )
        if invalid.all():
            return np.zeros((0, self._size)), invalid[:0], tried[:0], None, 0
        if invalid.any():
            tried = tried[~invalid]
            values = [x[tried] if len(x) > 1 else x for x in values]
        x, status, pull, nbytes = self._program.solve(values, len(tried), precision)
        solved = status == Status.OPTIMAL.value
        if on_failure == "raise" and not solved.all():
            row = int(solved.argmin())
            kind, reason = _FAILURES.get(status[row], _FAILURES[Status.FAILED])
            index = _index(batch, tried, row)
            raise kind(f"{errors.row_name(index)} {reason} {errors.NAN_REMEDY}", index)
        return x, solved, tried, pull, nbytes

    def __getstate__(self) -> dict[str, Any]:
        """The compiled form: CVXPY's objects would clash with the ids of another process."""
        return {name: x for name, x in vars(self).items() if name not in ("host_key", "_recent")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _recent=Recent())


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else x.reshape(shape)  # torch would record a step for nothing


def _index(batch: tuple[int, ...], tried: Any, row: int) -> tuple[int, ...]:
    return errors.index_at(tried[row], batch)


def _refuse_flat(batch: tuple[int, ...], tried: Any, rows: list[int]) -> None:
    index = _index(batch, tried, rows[0])
    raise errors.DerivativeError(
        f"{errors.row_name(index)} has many minimisers, and the loss differs among them, so it has "
        "no gradient. Add a little sum_squares(x) to the objective.",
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

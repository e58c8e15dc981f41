"""Sinkhorn by the compiled solver, as a host call, and the wording of its failures."""

import math
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output, backend_of
from argrad._bridge.shapes import Shape
from argrad.errors import NAN_REMEDY, InfeasibleError, InputError, SolverError, index_at, row_name
from argrad.solvers.transport import state
from argrad.solvers.transport.batches import Settings, gradients, plans

BAD_COST = "The cost of {row} has NaN or -inf. Pass finite costs, with +inf to forbid a pair."
BAD_SUMS = "The row_sums or col_sums of {row} have an entry that is negative or not finite."
UNEQUAL_TOTALS = "The row_sums and col_sums of {row} have different totals"
INFEASIBLE = (
    "Transport is infeasible for {row}: every plan with these sums uses a pair of infinite cost. "
    "Allow more pairs, or change the sums."
)
OVERFLOW = (
    "The mass of the plan for {row} overflows: it grows as exp(-cost / unbalanced). Add a constant "
    "to the costs, or raise unbalanced."
)
Operation = Literal["plan", "potentials", "gradients"]


@dataclass(frozen=True)
class Request(HostCall):
    """One call of the solver.

    "plan": from a cost and perhaps both sums, the plan.
    "potentials": from the same, the plan and both potentials.
    "gradients": from the plan's gradient, and then the plan or, if truncated, the cost and perhaps
        both sums: the gradients in the cost and in both sums.
    """

    operation: Operation
    settings: Settings

    rank = 2

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        vectors = () if self.operation == "plan" else (Output(shape[:1]), Output(shape[1:]))
        return Output(shape), *vectors

    def __call__(self, *arrays: Array) -> Arrays:
        return _serve(self, *arrays)


def on_host(request: Request, *arrays: Array) -> Arrays:
    return backend_of(arrays[0]).call_host(request, *arrays)


def _serve(request: Request, *arrays: Array) -> tuple[Array, ...]:
    operation, settings, shape = request.operation, request.settings, arrays[0].shape
    (n, m), (matrices, *sums) = shape[-2:], arrays[operation == "gradients" :]
    sums = [x.reshape(-1, x.shape[-1]) for x in sums]
    flat = matrices.reshape(-1, n, m)
    if operation == "gradients":
        matrix, x, y, status = gradients(settings, flat, arrays[0].reshape(-1, n, m), sums)
    else:
        matrix, x, y, status = plans(settings, flat, sums, operation == "potentials")
    if settings.on_failure == "nan":
        for found in (matrix, x, y)[: 1 if operation == "plan" else 3]:
            found[status != 0] = np.nan
    elif np.count_nonzero(status):
        row = int(status.nonzero()[0][0])
        fail(status[row], settings, index_at(row, shape[:-2]), *[x[row] for x in sums])
    matrix = np.ascontiguousarray(matrix).reshape(shape)
    if operation == "plan":
        return (matrix,)
    x, y = x.astype(matrix.dtype, copy=False), y.astype(matrix.dtype, copy=False)
    return matrix, x.reshape(shape[:-1]), y.reshape(*shape[:-2], m)


def fail(status: int, settings: Settings, index: tuple[int, ...], *sums: Array) -> NoReturn:
    error, message = {
        state.BAD_COST: (InputError, BAD_COST),
        state.BAD_SUMS: (InputError, BAD_SUMS),
        state.INFEASIBLE: (InputError if settings.iterations else InfeasibleError, INFEASIBLE),
        state.UNEQUAL_TOTALS: (InputError, UNEQUAL_TOTALS),
        state.OVERFLOW: (InputError, OVERFLOW),
        state.NOT_CONVERGED: (
            SolverError,
            f"Sinkhorn did not reach tol={settings.tol:g} for {{row}} at "
            f"epsilon={settings.epsilon:g}. Raise tol or epsilon. For a truncated plan, "
            "`sinkhorn` takes iterations=k.",
        ),
    }[status]
    if status == state.UNEQUAL_TOTALS:
        one, other = map(math.fsum, sums)
        message += f", {one:.7g} and {other:.7g}. Scale one to match the other, or pass unbalanced."
    raise error(f"{message.format(row=row_name(index))} {NAN_REMEDY}", index)

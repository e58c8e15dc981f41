"""The compiled transport solver as a host, and the wording of its failures."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from argrad._bridge import Array, Host, Output, backend_of
from argrad.errors import InfeasibleError, InputError, SolverError, index_at, row_name
from argrad.solvers.transport import state
from argrad.solvers.transport.batches import gradients, plans, shortcut, truncated

BAD_COST = "The cost of {row} has NaN or -inf. Pass finite costs, with +inf to forbid a pair."
BAD_SUMS = "The row_sums or col_sums of {row} have an entry that is negative or not finite."
UNEQUAL_TOTALS = "The row_sums and col_sums of {row} have different totals"
INFEASIBLE = (
    "Transport is infeasible for {row}: every plan with these sums uses a pair of infinite cost. "
    "Allow more pairs, or change the sums."
)


@lru_cache(64)
def _default_sums(n: int, m: int) -> tuple[Array, Array]:
    return np.ones((1, n)), np.full((1, m), n / m)


def _shaped(found: tuple[Array, ...], like: Array) -> tuple[Array, ...]:
    matrix, x, y = found
    if like.dtype != x.dtype:
        x, y = x.astype(like.dtype), y.astype(like.dtype)
    shape = like.shape
    matrix = np.ascontiguousarray(matrix).reshape(shape)
    return matrix, x.reshape(shape[:-1]), y.reshape(shape[:-2] + shape[-1:])


def _checked(
    kernel: Callable[..., tuple[Array, ...]],
    request: Any,
    settings: tuple[float, ...],
    cost: Array,
    *sums: Array,
) -> tuple[Array, ...]:
    n, m = cost.shape[-2:]
    a, b = (sums[0].reshape(-1, n), sums[1].reshape(-1, m)) if sums else _default_sums(n, m)
    *found, status = kernel(cost.reshape(-1, n, m), a, b, request, *settings)
    if np.count_nonzero(status):
        row = int(status.nonzero()[0][0])
        index = index_at(row, cost.shape[:-2])
        infeasible = InputError if kernel is truncated else InfeasibleError
        _fail(status[row], infeasible, index, a[row % len(a)], b[row % len(b)], *settings[:2])
    return tuple(found)


def _plan(kernel: Any, request: Any, settings: Any, cost: Array, *sums: Array) -> tuple[Array]:
    plan = _checked(kernel, request, settings, cost, *sums)[0]
    return (np.ascontiguousarray(plan).reshape(cost.shape),)


def _solve(settings: tuple[float, ...], cost: Array, *sums: Array) -> tuple[Array, ...]:
    return _shaped(_checked(plans, True, settings, cost, *sums), cost)


def _retrace(settings: tuple[float, ...], upstream: Array, *inputs: Array) -> tuple[Array, ...]:
    flat = upstream.reshape(-1, *upstream.shape[-2:])
    return _shaped(_checked(truncated, flat, settings, *inputs), inputs[0])


def _fail(
    status: int, infeasible: Any, index: Any, a: Array, b: Array, epsilon: float, tol: float
) -> NoReturn:
    error, message = {
        state.BAD_COST: (InputError, BAD_COST),
        state.BAD_SUMS: (InputError, BAD_SUMS),
        state.INFEASIBLE: (infeasible, INFEASIBLE),
        state.UNEQUAL_TOTALS: (InputError, UNEQUAL_TOTALS),
        state.NOT_CONVERGED: (
            SolverError,
            f"Sinkhorn did not reach tol={tol:g} for {{row}} at epsilon={epsilon:g}. Raise tol or "
            "epsilon, or pass iterations=k for a truncated plan.",
        ),
    }[status]
    if status == state.UNEQUAL_TOTALS:
        message += f", {math.fsum(a):.7g} and {math.fsum(b):.7g}. Scale one to match the other."
    raise error(message.format(row=row_name(index)), index)


def _pull_back(settings: tuple[float, ...], plan: Array, upstream: Array) -> tuple[Array, ...]:
    flat = (-1, *plan.shape[-2:])
    return _shaped(gradients(plan.reshape(flat), upstream.reshape(flat), *settings), plan)


@lru_cache(256)
def _parse(request: str) -> tuple[str, tuple[int, int], tuple[float, ...]]:
    job, n, m, *settings = request.split()
    return job, (int(n), int(m)), tuple(map(float, settings))


class _TransportHost(Host):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        job, _, settings = _parse(request)
        return _JOBS[job](settings, *arrays)

    def shortcut(self, request: str) -> tuple[int, int] | None:
        job, (n, m), settings = _parse(request)
        return shortcut(n, m, *settings) if job == "plan" else None


_JOBS: dict[str, Callable[..., tuple[Array, ...]]] = {
    "solve": _solve,
    "plan": partial(_plan, plans, False),
    "pull_back": _pull_back,
    "truncate": partial(_plan, truncated, None),
    "retrace": _retrace,
}
_HOST = _TransportHost()


def on_host(job: str, settings: tuple[float, ...], *arrays: Array) -> tuple[Array, ...]:
    """A matrix, and a vector for its rows and for its columns.

    "solve" takes (epsilon, tol, slack), a cost and maybe sums, and gives the plan and potentials.
    "plan" is the same with no sums, and gives the plan alone.
    "pull_back" takes (epsilon, tol), a plan and its gradient, and gives the inputs' gradients.
    "truncate" takes (epsilon, iterations, slack), a cost and maybe sums, and gives the plan alone.
    "retrace" takes the plan's gradient before those arrays, and gives the inputs' gradients.
    """
    if type(arrays[0]) is np.ndarray:
        return _JOBS[job](settings, *arrays)
    n, m = arrays[0].shape[-2:]
    request = " ".join([job, str(int(n)), str(int(m)), *map(repr, settings)])
    outputs = (Output((n, m)), Output((n,)), Output((m,)))[
        : 1 if job in ("plan", "truncate") else 3
    ]
    return tuple(backend_of(arrays[0]).host_call(_HOST, request, arrays, 2, outputs))

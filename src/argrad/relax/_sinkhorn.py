"""Entropic optimal transport (Cuturi 2013)."""

import math
from typing import Any

import numpy as np

from argrad._bridge import Array, Smooth, namespace, unify
from argrad._bridge.shapes import broadcasts, joint_batch
from argrad.errors import InputError, check_positive
from argrad.relax._log_domain import full_sums, log_sum_exp
from argrad.relax._transport_device import pull_back, solve, solve_plan
from argrad.relax._truncated import truncated_plan, truncated_value

MOST_ENTRIES = 400_000_000


def sinkhorn(
    cost: Any,
    epsilon: float,
    row_sums: Any = None,
    col_sums: Any = None,
    tol: float | None = None,
    iterations: int | None = None,
) -> Array:
    """The plan P with these sums that minimises <cost, P> + epsilon * sum(P (log P - 1)).

    `cost` is (..., n, m), and +inf forbids a pair. Sums that are left out are equal, with the total
    of the others; with neither, each row sums to 1. Every sum is met within the relative error
    `tol`, by default 1e-9 in float64 and else 1e-6, or the call raises. The gradient is implicit.

    With `iterations`, rows and then columns are fitted that many times, whatever error remains,
    and the gradient is that of those steps.
    """
    backend, dtype, settings, inputs = _prepare(cost, epsilon, row_sums, col_sums, tol)
    if iterations is None:
        return backend.cast(backend.apply(_PLAN, settings, inputs)[0], dtype)
    return backend.cast(truncated_plan(settings, iterations, inputs), dtype)


def entropic_cost(
    cost: Any,
    epsilon: float,
    row_sums: Any = None,
    col_sums: Any = None,
    tol: float | None = None,
    iterations: int | None = None,
) -> Array:
    """<cost, P> + epsilon * sum(P (log P - 1)) for each instance, at the plan P of `sinkhorn`.

    Its gradient is P in the cost, and the dual potentials in the sums.
    """
    backend, dtype, settings, inputs = _prepare(cost, epsilon, row_sums, col_sums, tol)
    if iterations is None:
        return backend.cast(backend.apply(_VALUE, settings, inputs)[0], dtype)
    return backend.cast(truncated_value(settings, iterations, inputs), dtype)


def check_matrices(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or not 0 < shape[-2] * shape[-1] <= MOST_ENTRIES:
        raise InputError(
            f"{name} must have the shape (..., rows, columns), with 1 to {MOST_ENTRIES:,} entries "
            f"in a matrix, not {tuple(shape)}."
        )


def _prepare(
    cost: Any, epsilon: float, row_sums: Any, col_sums: Any, tol: float | None
) -> tuple[Any, Any, tuple[float, ...], tuple[Array, ...]]:
    """The settings are (epsilon, tol, slack). The inputs are a cost, and both sums or neither."""
    given = [x for x in (row_sums, col_sums) if x is not None]
    backend, (cost, *given), _ = unify((cost, *given))
    check_matrices("cost", cost.shape)
    dtype, cost = backend.float_dtype(cost), backend.widen(cost)
    (cost,) = backend.aligned((cost,), cost.ndim - 2)
    default = 1e-9 if cost.dtype.itemsize == 8 else 1e-6
    tol = default if tol is None else check_positive("tol", tol)
    # Totals may differ by what rounding explains.
    slack = 1e-2 if given and any(backend.float_dtype(x).itemsize == 2 for x in given) else 1e-5
    settings = (check_positive("epsilon", epsilon), tol, slack)
    if not given:
        return backend, dtype, settings, (cost,)
    xp, (n, m) = backend.xp, cost.shape[-2:]
    given = [backend.cast(backend.widen(x), cost.dtype) for x in given]
    for sums in given:
        batch = joint_batch(tuple(cost.shape[:-2]), tuple(sums.shape[:-1]))
        if batch and batch != tuple(cost.shape[:-2]):
            cost = xp.broadcast_to(cost, (*batch, n, m))
    a = None if row_sums is None else _per_instance("row_sums", given[0], cost, n)
    b = None if col_sums is None else _per_instance("col_sums", given[-1], cost, m)
    if a is None:
        a = xp.ones_like(cost[..., 0]) * xp.sum(b, axis=-1, keepdims=True) / n
    if b is None:
        b = xp.ones_like(cost[..., 0, :]) * xp.sum(a, axis=-1, keepdims=True) / m
    return backend, dtype, settings, backend.aligned((cost, a, b), cost.ndim - 2)


def _per_instance(name: str, sums: Array, cost: Array, count: int) -> Array:
    shape, own = (*cost.shape[:-2], count), tuple(sums.shape)
    if own[-1:] != (count,) or not broadcasts(own, shape):
        raise InputError(
            f"{name} has shape {own}, but the cost has {tuple(cost.shape)}. Pass shape {shape}, or "
            f"{(count,)} for sums that the batch shares."
        )
    return sums if own == shape else namespace(cost).broadcast_to(sums, shape)


def _for_equal_totals(x: Array, y: Array, b: Array) -> tuple[Array, Array]:
    """Only x_i + y_j is fixed. The column sums are scaled to the rows' total, so b'y is 0."""
    xp = namespace(x)
    total = xp.sum(b, axis=-1, keepdims=True)
    mean = xp.sum(y * (b / xp.where(total > 0, total, 1.0)), axis=-1, keepdims=True)
    return x + mean, y - mean


def _first_mass(logits: Array, gains: Array, is_open: Array, axis: int) -> Array:
    """The slope in a sum of 0: its first mass spreads as a softmax."""
    xp = namespace(logits)
    logits = xp.where(is_open, logits, -math.inf)
    shares = xp.exp(logits - log_sum_exp(logits, axis))
    return xp.sum(shares * xp.where((shares > 0) & xp.isfinite(gains), gains, 0.0), axis=axis)


class _Plan(Smooth):
    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        return solve(settings, *inputs) if inputs[1:] else solve_plan(settings, *inputs)

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        upstream, plan = arrays[0], arrays[1 + len(wanted)]
        goal = min(max(settings[1] / 100, 1e-13), 1e-6)
        gradient, x, y = pull_back((settings[0], goal), plan, upstream)
        if not any(wanted[1:]):
            return (gradient, None, None)[: len(wanted)]
        xp, (_, cost, a, b, _, f, g), epsilon = namespace(plan), arrays, settings[0]
        if type(cost) is not np.ndarray or not (a.all() and b.all()):
            logits, gains = (g[..., None, :] - cost) / epsilon, upstream - y[..., None, :]
            empty_x = _first_mass(logits, gains, b[..., None, :] > 0, -1)
            logits, gains = (f[..., None] - cost) / epsilon, upstream - x[..., None]
            empty_y = _first_mass(logits, gains, a[..., None] > 0, -2)
            x, y = xp.where(a > 0, x, empty_x), xp.where(b > 0, y, empty_y)
        return gradient, *_for_equal_totals(x, y, b)


class _Value(Smooth):
    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        # The dual value, whose error is of second order in that of the sums.
        plan, f, g = solve(settings, *inputs)
        xp, (a, b) = namespace(plan), full_sums(*inputs)
        value = xp.sum(a[..., 0] * (f - settings[0]), axis=-1) + xp.sum(b[..., 0, :] * g, axis=-1)
        return value, plan, f, g

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        upstream, _, *sums, _, plan, f, g = arrays
        upstream, xp = upstream[..., None], namespace(plan)
        if not sums:
            return (upstream[..., None] * plan,)
        slopes = zip(sums, _for_equal_totals(f, g, sums[1]), strict=True)
        return upstream[..., None] * plan, *[xp.where(s > 0, upstream * x, 0.0) for s, x in slopes]


_PLAN, _VALUE = _Plan(), _Value()

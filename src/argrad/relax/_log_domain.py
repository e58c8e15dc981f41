"""Sinkhorn's iteration as plain array operations, which the frameworks differentiate."""

import math
from typing import Any

from argrad._bridge import Array, backend_of, namespace
from argrad.relax import _transport_host as host


def loops_for(*arrays: Array) -> Any:
    """A backend whose loops suit these arrays. JAX would compile its own at every eager call."""
    backend = backend_of(arrays[0])
    return (
        backend_of(None) if backend.is_plain(tuple(map(backend.stop_gradient, arrays))) else backend
    )


def log_sum_exp(x: Array, axis: int) -> Array:
    """Keeps the axis. A line of -inf gives 0, so that subtracting it leaves no NaN."""
    backend = backend_of(x)
    xp = backend.xp
    top = xp.max(backend.stop_gradient(x), axis=axis, keepdims=True)
    is_empty = top == -math.inf
    top = xp.where(is_empty, 0.0, top)
    return top + xp.log(xp.where(is_empty, 1.0, xp.sum(xp.exp(x - top), axis=axis, keepdims=True)))


def safe_log(x: Array) -> Array:
    """0 for 0, with no gradient there."""
    xp = namespace(x)
    return xp.log(xp.where(x > 0, x, 1.0))


def full_sums(cost: Array, *sums: Array) -> tuple[Array, Array]:
    """As a column and a row, which broadcast against the cost, and with equal totals."""
    xp, (n, m) = namespace(cost), cost.shape[-2:]
    if not sums:
        return xp.ones_like(cost[..., :1]), xp.ones_like(cost[..., :1, :]) * (n / m)
    a, b = sums[0][..., None], sums[1][..., None, :]
    total = xp.sum(b, axis=-1, keepdims=True)
    return a, b * (xp.sum(a, axis=-2, keepdims=True) / xp.where(total > 0, total, 1.0))


def faults(slack: float, cost: Array, *sums: Array) -> list[tuple[Array, str]]:
    """What can be seen to be wrong without a solve: flags for each instance, and their message."""
    xp = namespace(cost)
    found = [(~xp.all(cost > -math.inf, axis=(-2, -1)), host.BAD_COST)]
    if sums:
        found += [(~xp.all((x >= 0) & (x < math.inf), axis=-1), host.BAD_SUMS) for x in sums]
        sums = tuple(xp.where(xp.isfinite(x), x, 0.0) for x in sums)
        one, other = (xp.sum(x, axis=-1) for x in sums)
        found += [(abs(one - other) > slack * xp.maximum(one, other), host.UNEQUAL_TOTALS + ".")]
    a, b = full_sums(cost, *sums)
    allowed = (cost < math.inf) & (a > 0) & (b > 0)
    for axis, own in ((-1, a), (-2, b)):
        stranded = (own > 0) & ~xp.any(allowed, axis=axis, keepdims=True)
        found += [(xp.any(stranded, axis=(-2, -1)), host.INFEASIBLE)]
    return found


def unrolled_log_plan(
    epsilon: float, iterations: int, slack: float, cost: Array, *sums: Array
) -> Array:
    """From zero potentials, fit the rows and then the columns, `iterations` times."""
    backend = backend_of(cost)
    xp = backend.xp
    for flags, message in faults(slack, *map(backend.stop_gradient, (cost, *sums))):
        cost = backend.refuse(cost, flags, message)
    a, b = full_sums(cost, *sums)
    log_a, log_b = safe_log(a), safe_log(b)
    cost = xp.where((a > 0) & (b > 0), cost, math.inf)
    low = xp.min(backend.stop_gradient(cost), axis=-1, keepdims=True)

    def iterate(log_plan: Array) -> Array:
        log_plan = log_plan - log_sum_exp(log_plan, -1) + log_a
        return log_plan - log_sum_exp(log_plan, -2) + log_b

    start = (xp.where(low < math.inf, low, 0.0) - cost) / epsilon
    return loops_for(start, log_a, log_b).repeat(iterate, start, iterations)

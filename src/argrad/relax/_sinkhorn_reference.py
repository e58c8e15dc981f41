"""Sinkhorn in the log domain, as array operations: the reference form, which also serves devices.

`truncated_plan` takes a fixed number of steps, which the frameworks differentiate. `solve` anneals
and takes Newton steps as `solvers.transport` does, but does not search for infeasible sets. An
instance that it cannot finish goes to the host, which solves it or words the error. Vectors keep
both axes of the matrix.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from argrad._bridge import Array, Backend, backend_of, namespace
from argrad.relax import _sinkhorn_host as host
from argrad.relax._log_domain import log_sum_exp, safe_log
from argrad.solvers.transport.batches import Settings
from argrad.solvers.transport.scaling import ANNEALING_RATIO, STAGE_TOL, STALLED_MASS

_MAX_RAISES, _MAX_STEPS = 40, 200  # of epsilon; of Newton's method
_CHECK_EVERY = 8  # iterations of conjugate gradients: the host waits for each check


def full_sums(settings: Settings, cost: Array, *sums: Array) -> tuple[Array, Array]:
    """As a column and a row, which broadcast against the cost, of equal totals if balanced."""
    xp, (n, m) = namespace(cost), cost.shape[-2:]
    if not sums:
        return xp.ones_like(cost[..., :1]), xp.ones_like(cost[..., :1, :]) * (n / m)
    a, b = sums[0][..., None], sums[1][..., None, :]
    if settings.is_unbalanced:
        return a, b
    total = xp.sum(b, axis=-1, keepdims=True)
    return a, b * (xp.sum(a, axis=-2, keepdims=True) / xp.where(total > 0, total, 1.0))


def faults(settings: Settings, cost: Array, *sums: Array) -> list[tuple[Array, str]]:
    """What can be seen to be wrong without a solve: flags for each instance, and their message."""
    xp = namespace(cost)
    found = [(~xp.all(cost > -math.inf, axis=(-2, -1)), host.BAD_COST)]
    if sums:
        found += [(~xp.all((x >= 0) & (x < math.inf), axis=-1), host.BAD_SUMS) for x in sums]
        sums = tuple(xp.where(xp.isfinite(x), x, 0.0) for x in sums)
        one, other = (xp.sum(x, axis=-1) for x in sums)
        if not settings.is_unbalanced:
            differ = abs(one - other) > settings.slack * xp.maximum(one, other)
            found += [(differ, host.UNEQUAL_TOTALS + ".")]
    a, b = full_sums(settings, cost, *sums)
    allowed = (cost < math.inf) & (a > 0) & (b > 0)
    for axis, own, rho in ((-1, a, settings.row_rho), (-2, b, settings.col_rho)):
        stranded = (own > 0) & ~xp.any(allowed, axis=axis, keepdims=True)
        found += [(xp.any(stranded, axis=(-2, -1)), host.INFEASIBLE)] * (rho == math.inf)
    return found


def truncated_plan(settings: Settings, cost: Array, *sums: Array) -> Array:
    """From zero potentials, fit the rows and then the columns, `settings.iterations` times."""
    backend = backend_of(cost)
    for flags, message in faults(settings, *map(backend.stop_gradient, (cost, *sums))):
        cost = backend.refuse(cost, flags, message)
    xp, (a, b) = backend.xp, full_sums(settings, cost, *sums)
    log_a, log_b = safe_log(a), safe_log(b)
    cost = xp.where((a > 0) & (b > 0), cost, math.inf)

    def iterate(log_plan: Array) -> Array:
        log_plan = log_plan - log_sum_exp(log_plan, -1) + log_a
        return log_plan - log_sum_exp(log_plan, -2) + log_b

    if settings.is_unbalanced:
        return _truncated_unbalanced(settings, cost / -settings.epsilon, log_a, log_b)
    start = (_finite_minimum(backend.stop_gradient(cost), -1) - cost) / settings.epsilon
    return xp.exp(_loops(start, log_a, log_b).repeat(iterate, start, settings.iterations))


def _truncated_unbalanced(settings: Settings, log_k: Array, log_a: Array, log_b: Array) -> Array:
    """A penalty shrinks each fitted potential by rho / (rho + epsilon) (Chizat et al. 2018)."""
    xp = namespace(log_k)
    row_tau, col_tau = (
        1 / (1 + settings.epsilon / x) for x in (settings.row_rho, settings.col_rho)
    )

    def iterate(potentials: tuple[Array, Array]) -> tuple[Array, Array]:
        f = row_tau * (log_a - log_sum_exp(log_k + potentials[1], -1))
        return f, col_tau * (log_b - log_sum_exp(log_k + f, -2))

    zeros = xp.zeros_like(log_a), xp.zeros_like(log_b)
    f, g = _loops(log_k, log_a, log_b).repeat(iterate, zeros, settings.iterations)
    return xp.exp(log_k + f + g)


def solve(settings: Settings, cost: Array, *sums: Array) -> tuple[Array, ...]:
    """The converged plan and both potentials."""
    (epsilon, tol, *_), xp, (a, b) = settings, namespace(cost), full_sums(settings, cost, *sums)
    open_cost = xp.where((a > 0) & (b > 0), cost, math.inf)
    plan, g = _Annealing(a, b, epsilon, tol).run(open_cost)
    low = _finite_minimum(open_cost - g, -1)
    f = low + epsilon * (safe_log(a) - log_sum_exp((low - (open_cost - g)) / epsilon, -1))
    failed = ~(_error(plan, b) <= tol)[..., 0, 0]
    for flags, _ in faults(settings, cost, *sums):
        failed = failed | flags
    found = plan, xp.where(a > 0, f, 0.0)[..., 0], xp.where(b > 0, g, 0.0)[..., 0, :]
    return _with_host_fallback(found, failed, host.Request("potentials", settings), cost, *sums)


def pull_back(settings: Settings, upstream: Array, plan: Array) -> tuple[Array, ...]:
    """The implicit gradients in the cost and in both sums."""
    (epsilon, goal, *_), xp, rounding = settings, namespace(plan), _rounding(plan)
    given, weights = xp.where(plan > 0, upstream, 0.0), _inverse(_sum(plan, -1))
    x, mass = _sum(plan * given, -1) * weights, _sum(plan, -2)
    largest = xp.max(_sum(plan * abs(given), -2) * _inverse(mass), axis=-1, keepdims=True)
    residual = _sum(plan * (given - x), -2) * _inverse(largest)
    y, failed = _solve_laplacian(plan, mass, residual, rounding, max(goal, 8 * rounding))
    y = y * largest
    x = x - _sum(plan * y, -1) * weights
    found = plan * (x + y - given) / epsilon, x[..., 0], y[..., 0, :]
    return _with_host_fallback(
        found, failed[..., 0, 0], host.Request("gradients", settings), upstream, plan
    )


def _loops(*arrays: Array) -> Backend:
    """A backend whose loops suit these arrays. JAX would compile its own at every eager call."""
    backend = backend_of(arrays[0])
    is_eager = backend.is_plain(tuple(map(backend.stop_gradient, arrays)))
    return backend_of(None) if is_eager else backend


def _with_host_fallback(
    found: tuple[Array, ...], failed: Array, request: host.Request, *arrays: Array
) -> tuple[Array, ...]:
    xp = namespace(failed)

    def redo(_: object) -> tuple[tuple[Array, ...], Array]:
        masks = failed[..., None, None], failed[..., None], failed[..., None]
        redone = map(xp.where, masks, host.on_host(request, *arrays), found)
        return tuple(redone), failed & ~failed

    # A loop of at most one iteration is the `if` that JAX can trace.
    loop = _loops(*arrays).repeat_while
    return tuple(loop(lambda state: xp.any(state[1]), redo, (found, failed))[0])


def _rounding(x: Array) -> float:
    return float(namespace(x).finfo(x.dtype).eps)


def _sum(x: Array, axis: int) -> Array:
    """Not a matrix product, which a GPU may do in less than single precision."""
    return namespace(x).sum(x, axis=axis, keepdims=True)


def _inverse(x: Array) -> Array:
    xp = namespace(x)
    return xp.where(x > xp.finfo(x.dtype).smallest_normal, 1 / x, 0.0)


def _finite_minimum(x: Array, axis: int) -> Array:
    xp = namespace(x)
    low = xp.min(x, axis=axis, keepdims=True)
    return xp.where(low < math.inf, low, 0.0)


def _error(plan: Array, b: Array) -> Array:
    return namespace(b).max(abs(_sum(plan, -2) - b) * _inverse(b), axis=-1, keepdims=True)


def _solve_laplacian(
    plan: Array, mass: Array, residual: Array, ridge: float | Array, goal: float | Array
) -> tuple[Array, Array]:
    """By conjugate gradients. Returns y, and whether it misses the goal."""
    xp, conditional = namespace(plan), plan * _inverse(_sum(plan, -1))
    sums, limit = _sum(plan, -2), 30 + 2 * min(plan.shape[-2:])
    scales = _inverse(_sum(plan * (1 - conditional), -2) + (ridge + _rounding(plan)) * mass)

    def is_open(r: Array) -> Array:
        return xp.any(~(abs(r) <= goal * mass) & ~xp.isnan(r), axis=-1, keepdims=True)

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, y, r, p, last = state
        size = _sum(r * scales * r, -1)
        p = xp.where(is_open(r), r * scales + p * (size * _inverse(last)), 0.0)
        q = (sums + ridge * mass) * p - _sum(plan * _sum(conditional * p, -1), -2)
        length = size * _inverse(_sum(p * q, -1))
        return count + 1, y + length * p, r - length * q, p, size

    zeros, loops = xp.zeros_like(residual), _loops(plan, residual)
    _, y, r, _, _ = loops.repeat_while(
        lambda state: xp.any(is_open(state[2])) & (state[0] < limit),
        lambda state: loops.repeat(
            iterate, state, _CHECK_EVERY
        ),  # a finished instance stays as it is
        loops.repeat(iterate, (0, zeros, residual, zeros, zeros[..., :1]), _CHECK_EVERY),
    )
    return y, is_open(r) | ~xp.isfinite(_sum(y, -1))


class _Point(NamedTuple):
    """log_plan = (f + g - cost) / level + log a + log b, with f such that the rows fit."""

    log_plan: Array
    g: Array
    level: Array
    radius: Array


class _Annealing:
    def __init__(self, a: Array, b: Array, epsilon: float, tol: float) -> None:
        self.xp, self.epsilon, self.tol, self.total = namespace(a), epsilon, tol, _sum(a, -2)
        self.a, self.b = a * _inverse(self.total), b * _inverse(self.total)
        self.log_a, self.log_b = safe_log(self.a), safe_log(self.b)
        self.goal = max(tol, 100 * _rounding(a))  # a logarithm has no more digits

    def run(self, cost: Array) -> tuple[Array, Array]:
        """The plan and the columns' potentials."""
        xp, cost = self.xp, cost - _finite_minimum(cost, -1)
        g = _finite_minimum(cost, -2)
        ones = xp.ones_like(g[..., :1])
        point = _Point((g - cost) / self.epsilon + self.log_b, g, ones * self.epsilon, ones * 10)
        point = self._sweep(self._move(point, xp.zeros_like(g))[0])
        point = self._repeat(self._has_stalled, self._raise_epsilon, point, _MAX_RAISES)
        # Annealing magnifies rounding errors, until they would decide the ties.
        is_blurred = point.level * _rounding(cost) > 0.01 * self.epsilon
        point = point._replace(log_plan=xp.where(is_blurred, math.nan, point.log_plan))
        point = self._repeat(self._is_unfinished, self._newton_step, point, _MAX_STEPS)
        # A last step on the plan itself, whose digits are all good.
        plan = self._fit(xp.exp(point.log_plan))
        y = self._newton_direction(plan, ones * 0.1)
        plan = xp.where(point.level > self.epsilon, math.nan, self._fit(plan * xp.exp(y)))
        return plan * self.total, point.g + self.epsilon * (y + self.log_b)

    def _repeat(
        self,
        needs: Callable[[_Point], Array],
        change: Callable[[_Point], _Point],
        point: _Point,
        limit: int,
    ) -> _Point:
        """Change the instances that need it, and no others."""

        def iterate(state: tuple[int, Array, _Point]) -> tuple[int, Array, _Point]:
            count, needed, point = state
            point = self._choose(needed, change(point), point)
            return count + 1, needs(point), point

        found: _Point = _loops(*point).repeat_while(
            lambda state: self.xp.any(state[1]) & (state[0] < limit),
            iterate,
            (0, needs(point), point),
        )[2]
        return found

    def _choose(self, condition: Array, one: _Point, other: _Point) -> _Point:
        return _Point(*(self.xp.where(condition, x, y) for x, y in zip(one, other, strict=True)))

    def _fit(self, plan: Array) -> Array:
        return plan * (self.a * _inverse(_sum(plan, -1)))

    def _error(self, point: _Point) -> Array:
        return _error(self.xp.exp(point.log_plan), self.b)

    def _has_stalled(self, point: _Point) -> Array:
        return _sum(abs(_sum(self.xp.exp(point.log_plan), -2) - self.b), -1) > STALLED_MASS

    def _is_unfinished(self, point: _Point) -> Array:
        error = self._error(point)
        return (error > self.goal) | ((point.level > self.epsilon) & (error >= 0))

    def _move(self, point: _Point, y: Array) -> tuple[_Point, Array]:
        """Scale the columns by exp(y). Also returns the gain in the dual objective."""
        moved = point.log_plan + y
        x = self.log_a - log_sum_exp(moved, -1)
        gain = _sum(self.a * x, -2) + _sum(self.b * y, -1)
        return point._replace(log_plan=moved + x, g=point.g + point.level * y), gain

    def _sweep(self, point: _Point) -> _Point:
        return self._move(point, self.log_b - log_sum_exp(point.log_plan, -2))[0]

    def _at(self, point: _Point, level: Array) -> _Point:
        shares = self.log_a + self.log_b
        log_plan = (point.log_plan - shares) * (point.level / level) + shares
        point = point._replace(log_plan=log_plan, level=level)
        return self._move(point, self.xp.zeros_like(point.g))[0]

    def _raise_epsilon(self, point: _Point) -> _Point:
        point = _loops(*point).repeat(self._sweep, point, 6)
        return self._choose(
            self._has_stalled(point), self._at(point, point.level * ANNEALING_RATIO), point
        )

    def _newton_direction(self, plan: Array, radius: Array) -> Array:
        xp, sums = self.xp, _sum(plan, -2)
        error = xp.clip(_error(plan, self.b), None, 1.0)
        goal = xp.clip(0.03 * error, max(0.1 * self.tol, _rounding(plan)), None)
        ridge = xp.clip(error / radius, _rounding(plan), None)
        return _solve_laplacian(plan, xp.maximum(sums, self.b), self.b - sums, ridge, goal)[0]

    def _newton_step(self, point: _Point) -> _Point:
        xp = self.xp
        ends_stage = (self._error(point) < STAGE_TOL) & (point.level > self.epsilon)
        annealed = self._at(point, xp.clip(point.level / ANNEALING_RATIO, self.epsilon, None))
        point = self._sweep(self._choose(ends_stage, annealed, point))
        plan = xp.exp(point.log_plan)
        y = self._newton_direction(plan, point.radius)
        trial, gain = self._move(point, y)
        longest = xp.max(abs(y), axis=-1, keepdims=True)
        slope, noise = _sum((self.b - _sum(plan, -2)) * y, -1), 20 * _rounding(y) * (1 + longest)
        is_no_worse = (gain > -noise) & (self._error(trial) < 2 * _error(plan, self.b))
        return self._choose(
            (gain > 0.1 * slope + noise) | is_no_worse,
            trial._replace(radius=xp.clip(3 * point.radius, None, 3000.0)),
            point._replace(radius=xp.clip(xp.minimum(point.radius, longest) / 3, 0.1, None)),
        )

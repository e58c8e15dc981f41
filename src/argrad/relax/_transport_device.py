"""The method of `solvers.transport` as array operations, for arrays that are not on the CPU.

It has neither the elimination nor the search for infeasible sets. An instance that it cannot finish
goes to the host, which solves it or words the error. Vectors keep both axes of the matrix.
"""

import math
from typing import Any, NamedTuple

from argrad._bridge import Array, backend_of, namespace
from argrad.relax._log_domain import faults, full_sums, log_sum_exp, loops_for, safe_log
from argrad.relax._transport_host import on_host
from argrad.solvers.transport.scaling import COOLING, FREE, ROUGH

_MOST_WARMINGS, _MOST_STEPS = 40, 200
_RUN = 8  # iterations between looks at the result, for each of which the host waits


def solve(settings: tuple[float, ...], cost: Array, *sums: Array) -> tuple[Array, ...]:
    """The plan and both potentials."""
    if _belongs_on_host(cost):
        return on_host("solve", settings, cost, *sums)
    (epsilon, tol, slack), xp, (a, b) = settings, namespace(cost), full_sums(cost, *sums)
    open_cost = xp.where((a > 0) & (b > 0), cost, math.inf)
    plan, g = _Annealing(a, b, epsilon, tol).run(open_cost)
    low = _finite_minimum(open_cost - g, -1)
    f = low + epsilon * (safe_log(a) - log_sum_exp((low - (open_cost - g)) / epsilon, -1))
    failed = ~(_error(plan, b) <= tol)[..., 0, 0]
    for flags, _ in faults(slack, cost, *sums):
        failed = failed | flags
    found = plan, xp.where(a > 0, f, 0.0)[..., 0], xp.where(b > 0, g, 0.0)[..., 0, :]
    return _rescued(found, failed, "solve", settings, cost, *sums)


def solve_plan(settings: tuple[float, ...], cost: Array) -> tuple[Array, ...]:
    """The plan alone, for the default sums."""
    return on_host("plan", settings, cost) if _belongs_on_host(cost) else solve(settings, cost)[:1]


def pull_back(settings: tuple[float, ...], plan: Array, upstream: Array) -> tuple[Array, ...]:
    """The gradients in the cost and in both sums."""
    if _belongs_on_host(plan):
        return on_host("pull_back", settings, plan, upstream)
    (epsilon, goal), xp, rounding = settings, namespace(plan), _rounding(plan)
    given, weights = xp.where(plan > 0, upstream, 0.0), _inverse(_sum(plan, -1))
    x, mass = _sum(plan * given, -1) * weights, _sum(plan, -2)
    largest = xp.max(_sum(plan * abs(given), -2) * _inverse(mass), axis=-1, keepdims=True)
    residual = _sum(plan * (given - x), -2) * _inverse(largest)
    y, failed = _solve_laplacian(plan, mass, residual, rounding, max(goal, 8 * rounding))
    y = y * largest
    x = x - _sum(plan * y, -1) * weights
    found = plan * (x + y - given) / epsilon, x[..., 0], y[..., 0, :]
    return _rescued(found, failed[..., 0, 0], "pull_back", settings, plan, upstream)


def _belongs_on_host(x: Array) -> bool:
    """Under vmap or compile, torch cannot end a loop by the value of a tensor."""
    backend = backend_of(x)
    return bool(backend.on_cpu(x) or not backend.is_plain(()))


def _rescued(
    found: tuple[Array, ...], failed: Array, job: str, settings: tuple[float, ...], *arrays: Array
) -> tuple[Array, ...]:
    xp = namespace(failed)

    def rescue(_: Any) -> Any:
        masks = failed[..., None, None], failed[..., None], failed[..., None]
        mended = map(xp.where, masks, on_host(job, settings, *arrays), found)
        return tuple(mended), failed & ~failed

    # A loop of at most one turn is the `if` that JAX can trace.
    loop = loops_for(*arrays).repeat_while
    return tuple(loop(lambda state: xp.any(state[1]), rescue, (found, failed))[0])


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
    plan: Array, mass: Array, residual: Array, ridge: Any, goal: Any
) -> tuple[Array, Array]:
    """By conjugate gradients. Returns y, and whether it misses the goal."""
    xp, conditional = namespace(plan), plan * _inverse(_sum(plan, -1))
    sums, most = _sum(plan, -2), 30 + 2 * min(plan.shape[-2:])
    scales = _inverse(_sum(plan * (1 - conditional), -2) + (ridge + _rounding(plan)) * mass)

    def is_open(r: Array) -> Array:
        return xp.any(~(abs(r) <= goal * mass) & ~xp.isnan(r), axis=-1, keepdims=True)

    def iterate(state: Any) -> Any:
        count, y, r, p, last = state
        size = _sum(r * scales * r, -1)
        p = xp.where(is_open(r), r * scales + p * (size * _inverse(last)), 0.0)
        q = (sums + ridge * mass) * p - _sum(plan * _sum(conditional * p, -1), -2)
        length = size * _inverse(_sum(p * q, -1))
        return count + 1, y + length * p, r - length * q, p, size

    zeros, loops = xp.zeros_like(residual), loops_for(plan, residual)
    _, y, r, _, _ = loops.repeat_while(
        lambda state: xp.any(is_open(state[2])) & (state[0] < most),
        lambda state: loops.repeat(iterate, state, _RUN),  # a finished instance stays as it is
        loops.repeat(iterate, (0, zeros, residual, zeros, zeros[..., :1]), _RUN),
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
        point = self._repeat(self._is_stuck, self._warm, point, _MOST_WARMINGS)
        # Cooling magnifies rounding errors, until they would decide the ties.
        is_blurred = point.level * _rounding(cost) > 0.01 * self.epsilon
        point = point._replace(log_plan=xp.where(is_blurred, math.nan, point.log_plan))
        point = self._repeat(self._is_unfinished, self._improve, point, _MOST_STEPS)
        # A last step on the plan itself, whose digits are all good.
        plan = self._fit(xp.exp(point.log_plan))
        y = self._newton_direction(plan, ones * 0.1)
        plan = xp.where(point.level > self.epsilon, math.nan, self._fit(plan * xp.exp(y)))
        return plan * self.total, point.g + self.epsilon * (y + self.log_b)

    def _repeat(self, needs: Any, change: Any, point: _Point, most: int) -> _Point:
        """Change the instances that need it, and no others."""

        def iterate(state: Any) -> Any:
            count, needed, point = state
            point = self._choose(needed, change(point), point)
            return count + 1, needs(point), point

        found: _Point = loops_for(*point).repeat_while(
            lambda state: self.xp.any(state[1]) & (state[0] < most),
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

    def _is_stuck(self, point: _Point) -> Array:
        return _sum(abs(_sum(self.xp.exp(point.log_plan), -2) - self.b), -1) > FREE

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

    def _warm(self, point: _Point) -> _Point:
        point = loops_for(*point).repeat(self._sweep, point, 6)
        return self._choose(self._is_stuck(point), self._at(point, point.level * COOLING), point)

    def _newton_direction(self, plan: Array, radius: Array) -> Array:
        xp, sums = self.xp, _sum(plan, -2)
        error = xp.clip(_error(plan, self.b), None, 1.0)
        goal = xp.clip(0.03 * error, max(0.1 * self.tol, _rounding(plan)), None)
        ridge = xp.clip(error / radius, _rounding(plan), None)
        return _solve_laplacian(plan, xp.maximum(sums, self.b), self.b - sums, ridge, goal)[0]

    def _improve(self, point: _Point) -> _Point:
        xp = self.xp
        cools = (self._error(point) < ROUGH) & (point.level > self.epsilon)
        cooler = self._at(point, xp.clip(point.level / COOLING, self.epsilon, None))
        point = self._sweep(self._choose(cools, cooler, point))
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

"""The dual active-set method of Goldfarb and Idnani (1983), on a thin QR factorisation.

It runs in rounds. Each begins with a Newton step on the true KKT residuals of the working set,
which removes the rounding errors of the last; for a singular Q, which is damped, the same step is
one of the proximal point method. A solve ends when the KKT conditions of the undamped program hold.
"""

import math

from argrad._runtime.answers import STALLED, Status
from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import Reals, clear, copy
from argrad._runtime.products import add_multiple, dot, dot_rows, largest, subtract_rows
from argrad.solvers.qp.factors import (
    append,
    back_substitute,
    project,
    remove,
    subtract_step,
    whiten,
)
from argrad.solvers.qp.state import NOISE, QPWork

_OPTIMAL, _INFEASIBLE, _UNBOUNDED = 1, 2, 3
assert (_OPTIMAL, _INFEASIBLE, _UNBOUNDED) == (Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED)
_DEPENDENT = 1e-12  # a normal so near to the span of the working set is in it
_ROUNDS = 60


@step
def _bound(s: QPWork, p: int, side: float) -> float:
    return s.high[p] if side > 0 else s.low[p]


@step
def _sign(s: QPWork, place: int) -> float:
    """That a working constraint's multiplier must have: 0 for an equality."""
    p = s.working[place]
    return s.side[p] if s.low[p] < s.high[p] else 0.0


@step
def _activities(s: QPWork, out: Reals, x: Reals) -> None:
    dot_rows(out, x, s.A, s.stride, s.m, s.stride)
    copy(out + s.m, x, s.n)


@step
def _add_normal(s: QPWork, out: Reals, factor: float, p: int) -> None:
    if p < s.m:
        add_multiple(out, factor, s.A + p * s.stride, s.stride)
    else:
        out[p - s.m] += factor


@step
def _activity(s: QPWork, p: int) -> float:
    if p >= s.m:
        return s.x[p - s.m]
    dot_rows(s.activity + p, s.x, s.A + p * s.stride, s.stride, 1, s.stride)
    return s.activity[p]


@step
def _split(s: QPWork, p: int) -> tuple[float, float]:
    """Split p's normal into z and d. Returns the square of z's length, and the normal's length."""
    normal = s.normals + p * s.stride
    if s.known[p] != s.epoch:
        s.known[p] = s.epoch
        if p < s.m:
            whiten(s, normal, s.A + p * s.stride)
        else:
            for j in range(s.n):
                normal[j] = s.W[j * s.stride + p - s.m]
    clear(s.z, s.stride)
    length = math.sqrt(add_multiple(s.z, 1.0, normal, s.stride))
    return project(s, s.z), length


@step
def _independence(s: QPWork, left: float, length: float) -> float:
    """The length of z, relative to the terms that were summed for it."""
    if left > 1e-6 * length * length:
        return 1.0
    for i in range(s.k):
        length += abs(s.r[i]) * s.length[i]
    return math.sqrt(left) / length if left else 0.0


@step
def _implied_excess(s: QPWork, p: int, side: float) -> float:
    """By how much the working set makes a dependent constraint fail, relative to the terms."""
    excess = -_bound(s, p, side)
    terms, weights, size = abs(excess), 0.0, 0.0
    for i in range(s.k):
        bound = _bound(s, s.working[i], s.side[s.working[i]])
        excess += s.r[i] * bound
        terms += abs(s.r[i] * bound)
        weights, size = weights + abs(s.r[i]), max(size, abs(bound))
    excess = abs(excess) if s.low[p] == s.high[p] else side * excess
    noise = weights * (1e-13 * size + s.rounding * min(largest(s.x, s.n), 1e3 * size))
    return (excess - noise) / terms if excess else 0.0


@step
def _ratio_test(s: QPWork, side: float, least: float) -> tuple[float, int]:
    """How far the entering multiplier can grow before another comes to zero, and which."""
    limit, leaving = math.inf, -1
    for i in range(s.k):
        sign = _sign(s, i)
        rate = sign * side * s.r[i]
        if (rate > least) & (sign * s.y[i] < limit * rate):
            limit, leaving = sign * s.y[i] / rate, i
    return max(limit, 0.0), leaving


@step
def _write_farkas(s: QPWork, p: int, side: float) -> None:
    clear(s.heading, s.m + s.n)
    s.heading[p] = side
    for i in range(s.k):
        s.heading[s.working[i]] = -side * s.r[i]


@step
def _enter(s: QPWork, p: int, side: float, excess: float) -> int:
    """Bring x onto constraint p, and drop those whose multipliers come to zero on the way."""
    left, length = _split(s, p)
    y, tolerance = 0.0, max(_DEPENDENT, 4 * s.rounding)
    clear(s.move, s.stride)
    while True:
        back_substitute(s)
        independence = _independence(s, left, length)
        if independence <= tolerance and y == 0 and _implied_excess(s, p, side) <= tolerance:
            s.implied_at[p] = s.drops
            break
        dependent = independence <= _DEPENDENT
        t, leaving = _ratio_test(s, side, 1e-11 * largest(s.r, s.k) if dependent else 0.0)
        if not dependent and excess <= t * left:
            t, leaving = excess / left, -1
        elif leaving < 0:
            if _implied_excess(s, p, side) > max(1e-9, tolerance):
                _write_farkas(s, p, side)
                return _INFEASIBLE
            s.implied_at[p] = s.drops
            break
        y += side * t
        for i in range(s.k):
            s.y[i] -= side * t * s.r[i]
        if not dependent:
            add_multiple(s.move, side * t, s.z, s.stride)
            excess -= t * left
        if leaving < 0:
            append(s, p, side, y, left, length)
            break
        remove(s, leaving)
        left = add_multiple(s.z, s.d[s.k], s.Y + s.k * s.stride, s.stride)
    subtract_step(s, s.x, s.move)
    return _OPTIMAL


@step
def _price(s: QPWork) -> int:
    """The constraint that x breaks most, or -1."""
    activity, low, high = s.activity, s.low, s.high
    _activities(s, activity, s.x)
    worst, chosen = 1e-14 * s.x_norm, -1
    for p in range(s.m + s.n):
        excess = max(activity[p] - high[p], low[p] - activity[p])
        if excess > worst and s.side[p] == 0 and s.implied_at[p] != s.drops:
            worst, chosen = excess, p
    return chosen


@step
def _find_residual(s: QPWork) -> float:
    """Qx + q + A'y. Returns its size relative to its terms."""
    n, residual = s.n, s.residual
    dot_rows(residual, s.x, s.Q, s.stride, n, s.stride)
    add_multiple(residual, 1.0, s.q, s.stride)
    energy = 0.0
    for j in range(n):
        energy += (s.root[j] + math.sqrt(s.damping[j])) * abs(s.x[j])
    firmest = math.sqrt(largest(s.damping, n))
    s.scale = largest(s.q, n) + (largest(s.root, n) + firmest / 10) * energy
    for i in range(s.k):
        _add_normal(s, residual, s.y[i], s.working[i])
        s.scale += abs(s.y[i])
    error = largest(residual, n)
    if s.rho:  # a damped step is not exact, so a variable on a small scale is judged by its own
        for j in range(n):
            terms = abs(s.q[j]) + s.scale * math.sqrt(s.damping[j]) / firmest
            for i in range(s.k):
                p = s.working[i]
                terms += abs(s.y[i] * (s.A[p * s.stride + j] if p < s.m else p - s.m == j))
            error = max(error, abs(residual[j]) * s.scale / (10 * terms))
    return error / s.scale if s.scale else 0.0


@step
def _correct(s: QPWork) -> None:
    """One Newton step on the working set, from the residual."""
    for j in range(s.n):
        s.residual[j] += s.damping[j] * (s.x[j] - s.centre[j])
    whiten(s, s.z, s.residual)
    project(s, s.z)
    for i in range(s.k):
        p = s.working[i]
        shortfall = _bound(s, p, s.side[p]) - _activity(s, p)
        s.spare[i] = (shortfall - dot(s.L + i * s.stride, s.spare, i)) * s.inverse[i]
        s.d[i] += s.spare[i]
    subtract_rows(s.z, s.spare, s.Y, s.stride, s.k, s.stride)
    subtract_step(s, s.x, s.z)
    back_substitute(s)
    for i in range(s.k):
        s.y[i] -= s.r[i]


@step
def _minimize_on_working_set(s: QPWork) -> None:
    """Minimise on the working set, less the constraints that pull the wrong way."""
    copy(s.centre, s.x, s.n)
    while True:
        _correct(s)
        worst, leaving = -1e-14 * s.scale, -1
        for i in range(s.k):
            if _sign(s, i) * s.y[i] < worst:
                worst, leaving = _sign(s, i) * s.y[i], i
        if leaving < 0:
            return
        remove(s, leaving)
        _find_residual(s)


@step
def _extrapolate(s: QPWork) -> bool:
    """Where proximal steps are slow, extrapolate along the last. False if that is unbounded."""
    n, direction, pull = s.n, s.move, 0.0
    for j in range(n):
        direction[j] = s.x[j] - s.centre[j]
        pull += s.damping[j] * direction[j] ** 2
    dot_rows(s.spare, direction, s.Q, s.stride, n, s.stride)
    curvature, size = dot(direction, s.spare, n), largest(direction, n)
    if not curvature < pull or size <= 1e-11 * s.x_norm:
        return True
    _activities(s, s.heading, direction)
    t = math.inf
    for p in range(s.m + n):
        if abs(s.heading[p]) > 1e-9 * size:
            if s.side[p]:
                return True
            t = min(t, (_bound(s, p, s.heading[p]) - s.activity[p]) / s.heading[p])
    if curvature > max(NOISE, s.rounding) * pull / s.rho:
        t = min(t, pull / curvature, 1e3)
    elif t == math.inf:
        return not dot(s.q, direction, n) < -1e-12 * largest(s.q, n) * size
    add_multiple(s.x, max(t, 0.0), direction, s.stride)
    return True


@step
def _tolerance(s: QPWork, p: int, floor: float) -> float:
    """The slack below which a constraint is tight."""
    if p >= s.m:
        return 1e-12 * abs(s.x[p - s.m]) + floor
    terms = 0.0
    for j in range(s.n):
        terms += abs(s.A[p * s.stride + j] * s.x[j])
    return 1e-12 * terms + floor


@step
def _negligible(s: QPWork) -> float:
    """A size of x that is as good as zero: relative tests never pass at an answer of 0."""
    x_scale = 0.0
    for p in range(s.m + s.n):
        for bound in (abs(s.low[p]), abs(s.high[p])):
            x_scale = max(x_scale, bound if bound < math.inf else 0.0)
    free = largest(s.q, s.n) / (largest(s.root, s.n) ** 2 + s.damping[0])
    return 1e-14 * (min(free, x_scale) if x_scale else free)


@step
def _is_on_working_set(s: QPWork) -> bool:
    for i in range(s.k):
        p = s.working[i]
        if abs(s.activity[p] - _bound(s, p, s.side[p])) > NOISE * s.x_norm:
            return False
    return True


@step
def _finish(s: QPWork, zero: float) -> int:
    """Check feasibility, and count each tight constraint as active, with no multiplier."""
    size = largest(s.x, s.n)
    floor = 2e-15 * size + 1e-14 * zero
    for p in range(s.m + s.n):
        above, below = s.high[p] - s.activity[p], s.activity[p] - s.low[p]
        slack, side = min(above, below), 1.0 if above < below else -1.0
        if not slack >= -max(1e-9, 100 * s.rounding) * size - floor:
            return STALLED
        if s.side[p] == 0 and slack <= 1e-10 * size + floor and slack <= _tolerance(s, p, floor):
            left, length = _split(s, p)
            back_substitute(s)
            if _independence(s, left, length) > max(1e-10, 4 * s.rounding):
                append(s, p, side, 0.0, left, length)
            s.side[p] = side
    return _OPTIMAL


@step
def minimize(s: QPWork) -> int:
    """STALLED means doubt, or that the deadline has passed."""
    total = s.m + s.n
    s.k = s.changes = 0
    s.drops += 1
    clear(s.side, total)
    clear(s.x, s.n)
    whiten(s, s.z, s.q)
    subtract_step(s, s.x, s.z)
    s.x_norm, zero = largest(s.x, s.n), _negligible(s)
    for p in range(total):
        if s.low[p] == s.high[p]:
            excess = _activity(s, p) - s.high[p]
            status = _enter(s, p, math.copysign(1.0, excess), abs(excess))
            if status != _OPTIMAL:
                return status
    quiet, changes, steps = 0, -1, 0
    for _ in range(_ROUNDS):
        s.x_norm = max(s.x_norm, largest(s.x, s.n))
        while True:
            p = _price(s)
            if p < 0:
                break
            side, steps = 1.0 if s.activity[p] > s.high[p] else -1.0, steps + 1
            status = _enter(s, p, side, side * (s.activity[p] - _bound(s, p, side)))
            if status != _OPTIMAL:
                return status
            if steps > 100 + 20 * total or (steps % 64 == 0 and is_past(s.deadline_at)):
                return STALLED
            if s.k == 1 or steps % 8 == 0:
                s.x_norm = max(s.x_norm, largest(s.x, s.n))
        quiet, changes = quiet + 1 if s.changes == changes else 0, s.changes
        error = _find_residual(s)
        if not s.scale < math.inf:
            return STALLED
        if quiet > (s.rho > 0) and error <= NOISE / 4 and _is_on_working_set(s):
            return _finish(s, zero)
        if quiet > 1 and s.rho > 0:
            if not _extrapolate(s):
                return _UNBOUNDED
            _find_residual(s)
        _minimize_on_working_set(s)
        s.drops += 1  # each implied constraint is judged again, at the better x
        s.x_norm = max(zero, largest(s.x, s.n))
    return STALLED

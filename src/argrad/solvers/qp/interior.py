"""Mehrotra's predictor-corrector method (1992), with a proximal term in place of pivoting.

It only proposes an active set. Each side with a bound reads sign * activity + slack = bound.
"""

import math

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import clear, copy
from argrad._runtime.products import largest
from argrad.solvers.qp.ldl import SparseWork, factor, multiply, solve
from argrad.solvers.qp.lorentz import clear_blocks, cone_steps, correct, linearise, recentre
from argrad.solvers.qp.state import FAR

_PROXIMAL = 1e-9
_MAX_STEPS = 60


@step
def initialise(s: SparseWork) -> None:
    """List the sides. The first step of `iterate` then finds a start by least squares."""
    count = 0
    for p in range(s.graph.size):
        is_fixed = s.low[p] == s.high[p]
        s.inner[p] = s.high[p] if is_fixed and p >= s.m else 0.0
        for sign in (1.0, -1.0):
            bound = s.high[p] if sign > 0 else -s.low[p]
            if bound < FAR * s.x_scale and not is_fixed:
                s.nodes[count], s.sign[count], s.bound[count] = p, sign, bound
                # A distant bound should not pull the start towards itself.
                s.slack[count] = room = max(bound, s.x_scale)
                s.dual[count] = s.weight * s.x_scale * (s.x_scale / room)
                count += 1
    starts, cones = s.graph.cone_starts, s.graph.cones
    s.sides, s.offset, s.pairs = count, count - starts[0], count + starts[cones] - starts[0]
    clear(s.slack + count, s.pairs - count)
    clear(s.dual + count, s.pairs - count)
    recentre(s, s.slack, s.x_scale)
    recentre(s, s.dual, s.weight * s.x_scale)


@step
def _linearise(s: SparseWork) -> float:
    """Set the residuals, in `gap` and `y`, and the shift. Returns their relative size."""
    m, size, point, product, y, shift = s.m, s.graph.size, s.point, s.product, s.y, s.shift
    nodes, sign, bound, slack, dual, gap = s.nodes, s.sign, s.bound, s.slack, s.dual, s.gap
    for j in range(s.sides):
        if nodes[j] < m:
            point[nodes[j]] = dual[j]
    copy(point + (s.sides - s.offset), dual + s.sides, s.pairs - s.sides)
    clear_blocks(s)
    multiply(s)
    copy(s.near, product, m)
    copy(s.near + m, point + m, size - m)
    near, low, high, target = s.near, s.low, s.high, s.target
    small, primal = _PROXIMAL / s.weight, 0.0
    for p in range(m):
        is_fixed = low[p] == high[p]
        shift[p], y[p] = (-small, high[p] - product[p]) if is_fixed else (-math.inf, 0.0)
    for p in range(m, size):
        is_fixed = low[p] == high[p]
        shift[p] = math.inf if is_fixed else _PROXIMAL * s.weight
        y[p] = 0.0 if is_fixed else target[p] - product[p]
    for j in range(s.sides):
        p = nodes[j]
        gap[j] = sign[j] * near[p] + slack[j] - bound[j]
        primal = max(primal, abs(gap[j]))
        if p < m:
            shift[p] = -small - slack[j] / dual[j]
        else:
            shift[p] += dual[j] / slack[j]
            y[p] -= sign[j] * dual[j]
    linearise(s)
    x_norm = max(largest(point + m, size - m), s.unit)
    y_norm = max(largest(point, m), s.weight * s.x_scale)
    return max(max(primal, largest(y, m)) / x_norm, largest(y + m, size - m) / y_norm)


@step
def _direction(s: SparseWork) -> float:
    """The Newton step that takes `comp` off each slack * dual. Returns 1 / its longest length."""
    m, move, nodes, sign, gap, comp = s.m, s.move, s.nodes, s.sign, s.gap, s.comp
    slack, dual, d_slack, d_dual = s.slack, s.dual, s.d_slack, s.d_dual
    copy(move, s.y, s.graph.size)
    for j in range(s.sides):
        p = nodes[j]
        move[p] += sign[j] * (comp[j] - dual[j] * gap[j]) / (dual[j] if p < m else slack[j])
    for j in range(s.sides, s.pairs):
        move[j - s.offset] += comp[j]
    solve(s)
    worst = cone_steps(s)
    for j in range(s.sides):
        p = nodes[j]
        if p < m:
            d_dual[j] = move[p]
            d_slack[j] = -(comp[j] + slack[j] * move[p]) / dual[j]
        else:
            d_slack[j] = change = -gap[j] - sign[j] * move[p]
            d_dual[j] = -(comp[j] + dual[j] * change) / slack[j]
        if min(d_slack[j] + worst * slack[j], d_dual[j] + worst * dual[j]) < 0:
            worst = max(-d_slack[j] / slack[j], -d_dual[j] / dual[j])
    return worst


@step
def _recentre(s: SparseWork) -> None:
    """After a full step, move the slacks and multipliers well inside."""
    slack, dual = s.slack, s.dual
    lack_slack, lack_dual = 1e-2 * s.x_scale, 1e-2 * s.weight * s.x_scale
    for j in range(s.sides):
        lack_slack, lack_dual = max(lack_slack, -slack[j]), max(lack_dual, -dual[j])
    for j in range(s.sides):
        slack[j] = max(abs(slack[j]), lack_slack)
        dual[j] = max(abs(dual[j]), lack_dual) * min(1.0, 10 * lack_slack / slack[j])
    recentre(s, slack, lack_slack)
    recentre(s, dual, lack_dual)


@step
def iterate(s: SparseWork, tolerance: float, is_new: bool) -> bool:
    """Go on from `inner` to within the tolerance. False if that cannot be had, or not in time."""
    size, sides, point, move, comp = s.graph.size, s.sides, s.point, s.move, s.comp
    slack, dual, d_slack, d_dual = s.slack, s.dual, s.d_slack, s.d_dual
    pairs, degree = s.pairs, sides + s.graph.cones
    copy(point, s.inner, size)
    has_failed = False
    for count in range(_MAX_STEPS):
        error, mean = _linearise(s), 0.0
        for j in range(pairs):
            comp[j] = slack[j] * dual[j] if j < sides else slack[j]
            mean += slack[j] * dual[j]
        mean /= max(degree, 1)
        x_norm = max(min(largest(point + s.m, size - s.m), s.x_scale), 1e-4 * s.unit)
        is_near = mean <= tolerance * s.weight * s.x_scale * x_norm and error <= 100 * tolerance
        is_stalled = degree > 0 and mean <= 1e-6 * tolerance * s.weight * x_norm**2
        has_failed = count == _MAX_STEPS - 1 or not error < math.inf or is_past(s.deadline_at)
        if not is_new and (is_near or is_stalled or has_failed):
            break
        factor(s)
        length = 1 / max(_direction(s), 1.0)
        if is_new:
            length = 1.0
        elif degree:
            reached = 0.0
            for j in range(pairs):
                reached += (slack[j] + length * d_slack[j]) * (dual[j] + length * d_dual[j])
            centre = mean * (reached / (degree * mean)) ** 3
            trust = 1.0 if length > 0.1 else length
            for j in range(sides):
                comp[j] += trust * d_slack[j] * d_dual[j] - centre
            correct(s, centre, trust)
            length = 1 / max(_direction(s) / 0.995, 1.0)
        for p in range(size):
            point[p] += length * move[p]
        for j in range(pairs):
            slack[j] += length * d_slack[j]
            dual[j] += length * d_dual[j]
        if is_new:
            _recentre(s)
            is_new = False
    copy(s.inner, point, size)
    return not has_failed


@step
def guess_active_set(s: SparseWork) -> None:
    """A side is active if its multiplier falls more slowly than its slack (Tapia's indicator)."""
    size = s.graph.size
    clear(s.near_y, size)
    copy(s.near_y, s.inner, s.m)
    for p in range(size):
        s.side[p] = s.low[p] == s.high[p]
    for j in range(s.sides):
        p = s.nodes[j]
        if p >= s.m:
            s.near_y[p] += s.sign[j] * s.dual[j]
        falls_slower = s.d_dual[j] * s.slack[j] > s.d_slack[j] * s.dual[j]
        if falls_slower and s.dual[j] > 1e-4 * s.weight * s.slack[j]:
            s.side[p] = s.sign[j]

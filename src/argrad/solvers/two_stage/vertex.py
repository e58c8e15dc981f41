"""From an interior point to a proved optimum, whose first stage is that of a vertex.

The point is projected onto the bounds that look active (Mehrotra and Ye 1993), and must then meet
the optimality conditions of the program's own numbers. If several decisions tie, it moves along
the optimal face until the active bounds leave only one. A bound is active where its theta is not 0.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import clear, copy
from argrad._runtime.simd import BLOCK, broadcast, if_below, least, minimum, total
from argrad._runtime.vectors import Vectors, absolute, maximum
from argrad.solvers.two_stage.lanes import Form, average_lanes, slack
from argrad.solvers.two_stage.newton import dual_step, factor, newton_step

_PROXIMAL = 1e-6
_TOLERANCE, _ROUNDING = 1e-11, 1e-14  # of a condition, beside the size of its terms
_FLOOR = 1e-2  # of that size, where a typical number is 1
_FIXED = 1e-9  # a smaller share of a direction is no move


@step
def _set_residuals(form: Form, terms: Vectors) -> None:
    """And y and the rows' activities, with the size of the terms of each activity and residual."""
    x, y, residual = form.x, form.y, form.residual
    clear(y, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        y[form.node[b]] += form.sign[b] * form.z[b]
    for i in range(form.nodes):
        residual[i], terms[i] = form.cost[i] - y[i], absolute(form.cost[i])
        if form.is_row[i]:
            x[i] = broadcast(0.0)
    for e in range(form.edges):
        i, j = form.heads[e], form.tails[e]
        primal, dual = form.entry[e] * x[j], form.entry[e] * y[i]
        x[i], terms[i] = x[i] + primal, terms[i] + absolute(primal)
        residual[j], terms[j] = residual[j] - dual, terms[j] + absolute(dual)
    average_lanes(residual, form.pattern.first)
    average_lanes(terms, form.pattern.first)


@step
def _error(form: Form) -> float:
    """The largest relative violation of a bound, of an active bound, or of a dual constraint.

    It sets up the step that would mend those.
    """
    terms, worst = form.dx, broadcast(0.0)
    _set_residuals(form, terms)
    checksum = broadcast(0.0)  # a maximum would hide NaN
    for i in range(form.nodes):
        if not form.is_row[i]:
            error = absolute(form.residual[i]) / _capped(terms[i], form.weight[i])
            worst, terms[i] = maximum(worst, error), absolute(form.x[i])
        checksum, form.q[i] = checksum + form.x[i] + form.y[i], broadcast(0.0)
    for b in range(-form.equalities, form.inequalities):
        i, h = form.node[b], 0.0 - slack(form, b)
        form.h[b], form.q[i] = h, form.q[i] + form.sign[b] * form.theta[b] * h
        excess = maximum(h, if_below(0.0, form.theta[b], 0.0 - h))
        worst = maximum(worst, excess / _capped(terms[i], broadcast(1.0)))
    return -least(0.0 - worst) if abs(total(checksum)) < np.inf else np.inf


@step
def _factor_active(form: Form) -> bool:
    clear(form.diagonal, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        form.diagonal[form.node[b]] += form.theta[b]
    return factor(form, _PROXIMAL)


@step
def _capped(terms: float, unit: float) -> float:
    """Huge terms that cancel must not excuse an error."""
    return minimum(terms, 1e3 * unit + 1e-3 * terms) + _FLOOR * unit  # type: ignore[no-any-return]


@step
def _project(form: Form) -> bool:
    """By the method of multipliers. Whether the point is then optimal."""
    error, before = _error(form), np.inf
    for count in range(12):
        if error < _ROUNDING or (count > 1 and not error < 0.2 * before):
            break
        newton_step(form, form.residual)
        for i in range(form.nodes):
            form.x[i] += form.dx[i]
        for b in range(-form.equalities, form.inequalities):
            form.z[b] = maximum(-np.inf if b < 0 else 0.0, form.z[b] + dual_step(form, b))
        error, before = _error(form), error
    return error < _TOLERANCE


@step
def _find_tie(form: Form) -> bool:
    """A direction dx that moves the decision and keeps the active bounds, by inverse iteration."""
    first, size = form.pattern.first, 1.0
    clear(form.q, BLOCK * form.nodes)
    clear(form.dx, BLOCK * form.nodes)
    for i in range(first):
        form.dx[i] = broadcast(-1 - form.pattern.items[i] * 0.6180339887 % 1)
    for least_share in (_FIXED, 1e-3):
        for i in range(form.nodes):
            form.residual[i] = (-_PROXIMAL / size) * form.weight[i] * form.dx[i]
        newton_step(form, form.residual)
        size = 0.0
        for i in range(first):
            size = max(size, 0.0 if form.is_row[i] else least(absolute(form.dx[i])))
        if size < least_share:
            return False
    return True


@step
def _room(form: Form, b: int, way: float) -> float:
    """The inverse of the step at which an inactive bound is met, or 0."""
    rate = -way * form.sign[b] * form.dx[form.node[b]]
    rate = if_below(form.theta[b], 1e-300, if_below(1e-7, rate, rate))
    return rate / maximum(slack(form, b), 1e-16)  # type: ignore[no-any-return]


@step
def _push(form: Form) -> bool:
    """Along dx or against it, to the nearest bounds, which become active. False if none is."""
    for way in (1.0, -1.0):
        nearest = broadcast(0.0)
        for b in range(form.inequalities):
            nearest = maximum(nearest, _room(form, b, way))
        inverse = -least(0.0 - nearest)
        if inverse > 1e-9:
            for b in range(form.inequalities):
                theta = form.weight[form.node[b]] * (1 / _PROXIMAL)
                form.theta[b] += if_below(inverse * (1 - 1e-13), _room(form, b, way), theta)
            for i in range(form.nodes):
                form.x[i] += (way / inverse) * form.dx[i]
            return True
    return False


@step
def _snap(form: Form) -> None:
    """Put the decision exactly on its active bounds, and within the others."""
    for b in range(-form.equalities, form.inequalities):
        if (
            form.node[b] < form.pattern.first
            and min(least(slack(form, b)), -least(form.theta[b])) < 0
        ):
            form.x[form.node[b]] = form.sign[b] * form.bound[b]


@step
def find_vertex(form: Form) -> bool:
    """After a step, whose dt and dz tell the active bounds. On failure, the point is as it was."""
    z, kept_z = form.z, form.dt
    copy(form.kept_x, form.x, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        is_active = if_below(form.dt[b], form.dz[b], 1.0) if b >= 0 else broadcast(1.0)
        form.theta[b] = is_active * form.weight[form.node[b]] * (1 / _PROXIMAL)
        kept_z[b], z[b] = z[b], is_active * z[b]
    for _ in range(100 + 4 * form.pattern.first):
        if not (_factor_active(form) and _project(form)):
            break
        if not _find_tie(form):
            _snap(form)
            return True
        if not _push(form):
            break
    copy(form.x, form.kept_x, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        z[b] = kept_z[b]
    return False

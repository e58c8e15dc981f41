"""From an interior point to a proved optimum, whose first stage is that of a vertex.

The point is projected onto the bounds that look active (Mehrotra and Ye 1993), and must then meet
the optimality conditions of the program's own numbers. If several decisions tie, it moves along
the optimal face until the active bounds leave only one. A bound is active where its theta is not 0.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import clear, copy
from argrad._runtime.simd import BLOCK, broadcast, if_below, least, minimum, total
from argrad._runtime.vectors import absolute, maximum
from argrad.solvers.two_stage.lanes import Form, average_lanes, slack
from argrad.solvers.two_stage.newton import factor, newton_step, set_residuals

_PROXIMAL = 1e-6
_TOLERANCE, _ROUNDING = 1e-11, 1e-14  # of a condition, beside the size of its terms
_FLOOR = 1e-2  # of that size, where a typical number is 1
_FIXED = 1e-9  # a smaller share of a direction is no move


@step
def _error(form: Form) -> float:
    """The largest relative violation of a bound, of an active bound, or of a dual constraint."""
    set_residuals(form)
    x, y, terms, worst = form.x, form.y, form.scratch, broadcast(0.0)
    for i in range(form.nodes):
        terms[i] = absolute(form.cost[i])
    for e in range(form.edges):
        i, j, a = form.heads[e], form.tails[e], form.entry[e]
        terms[i], terms[j] = terms[i] + absolute(a * x[j]), terms[j] + absolute(a * y[i])
    average_lanes(terms, form.pattern.first)
    checksum = broadcast(0.0)  # a maximum would hide NaN
    for i in range(form.nodes):
        if not form.is_row[i]:
            size = _capped(terms[i] / form.weight[i]) * form.weight[i]
            worst, terms[i] = maximum(worst, absolute(form.residual[i]) / size), absolute(x[i])
        checksum += x[i] + y[i]
    for b in range(-form.equalities, form.inequalities):
        form.h[b] = excess = 0.0 - slack(form, b)
        excess = maximum(excess, if_below(0.0, form.theta[b], 0.0 - excess))
        worst = maximum(worst, excess / _capped(terms[form.node[b]]))
    return -least(0.0 - worst) if abs(total(checksum)) < np.inf else np.inf


@step
def _capped(terms: float) -> float:
    """Huge terms that cancel must not excuse an error."""
    return minimum(terms, 1e3 + 1e-3 * terms) + _FLOOR  # type: ignore[no-any-return]


@step
def _project(form: Form) -> bool:
    """By the method of multipliers. Whether the point is then optimal."""
    error, before = _error(form), np.inf
    for count in range(12):
        if error < _ROUNDING or (count > 1 and not error < 0.2 * before):
            break
        newton_step(form)
        for i in range(form.nodes):
            form.x[i] += form.dx[i]
        for b in range(-form.equalities, form.inequalities):
            form.z[b] = maximum(-np.inf if b < 0 else 0.0, form.z[b] + form.dz[b])
        error, before = _error(form), error
    return error < _TOLERANCE


@step
def _find_tie(form: Form) -> bool:
    """A direction dx that moves the decision and keeps the active bounds, by inverse iteration."""
    first, size = form.pattern.first, 1.0
    clear(form.h + -form.equalities, BLOCK * (form.equalities + form.inequalities))
    clear(form.dx, BLOCK * form.nodes)
    for i in range(first):
        form.dx[i] = broadcast(-1 - form.pattern.items[i] * 0.6180339887 % 1)
    for least_share in (_FIXED, 1e-3):
        for i in range(form.nodes):
            form.residual[i] = (-_PROXIMAL / size) * form.weight[i] * form.dx[i]
        newton_step(form)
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
        if not (factor(form, _PROXIMAL) and _project(form)):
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

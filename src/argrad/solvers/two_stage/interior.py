"""Mehrotra's predictor-corrector method (1992) on the extensive form, with proximal terms.

It follows the central path on which t z is in proportion to a scenario's probability. It only
proposes an active set, which `vertex` turns into an answer and checks. Here dt and dz end up
relative to t and z.
"""

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import step
from argrad._runtime.memory import clear
from argrad._runtime.simd import BLOCK, broadcast, first, least, minimum, total
from argrad._runtime.vectors import absolute, maximum
from argrad.solvers.two_stage.instance import new_instance
from argrad.solvers.two_stage.lanes import Form, new_form, slack
from argrad.solvers.two_stage.newton import dual_step, factor, newton_step
from argrad.solvers.two_stage.vertex import find_vertex

OPTIMAL = Status.OPTIMAL.value
_MAX_ITERATIONS = 100
_PROXIMAL = 1e-8
# Of the longest step. One scenario should not hold back the rest, and the next step mends it.
_OVERSHOOT = 0.3


@step
def _linearise(form: Form) -> float:
    """Set up the predictor, and return the mean of t z. With z in q, it needs no residual."""
    t, z, diagonal, q = form.t, form.z, form.diagonal, form.q
    products, weights = broadcast(0.0), broadcast(1e-300)
    clear(diagonal, BLOCK * form.nodes)
    clear(q, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        i, h = form.node[b], 0.0 - slack(form, b)
        weight = form.weight[i]
        if b < 0:
            theta = weight * (1 / _PROXIMAL)
        else:
            theta = weight * z[b] / (weight * t[b] + _PROXIMAL * z[b])
            products, weights = products + t[b] * z[b], weights + weight
        form.theta[b], form.h[b] = theta, h
        diagonal[i], q[i] = diagonal[i] + theta, q[i] + form.sign[b] * (theta * h + z[b])
    return float(total(products) / total(weights))


@step
def _predict(form: Form) -> tuple[float, float]:
    """Aim at t z = 0, so that dt + dz = -1.

    Returns the share of t z that the longest steps would leave, and how unclear the active set
    is, up to 1/4.
    """
    newton_step(form, form.cost)
    lowest = highest = doubt = broadcast(0.0)
    products, first_order, second_order = broadcast(1e-300), broadcast(0.0), broadcast(0.0)
    for b in range(form.inequalities):
        form.dz[b] = dz = dual_step(form, b) / form.z[b]
        product, both = form.t[b] * form.z[b], (-1.0 - dz) * dz
        products, first_order = products + product, first_order + product * dz
        second_order, doubt = second_order + product * both, maximum(doubt, absolute(both))
        lowest, highest = minimum(lowest, dz), maximum(highest, dz)
    primal, dual = 1 / (1 - least(0.0 - highest)), 1 / max(-least(lowest), 1.0)
    change = total((dual - primal) * first_order + primal * dual * second_order) / total(products)
    return min(max(1 - primal + change, 0.0), 1.0), -least(0.0 - doubt)


@step
def _correct(form: Form, target: float) -> tuple[float, float]:
    """Aim at t z = target, with the predictor's term of second order.

    Returns the longest primal and dual steps, up to 1.
    """
    z, dt, dz, primal, dual = form.z, form.dt, form.dz, broadcast(-1.0), broadcast(-1.0)
    for b in range(form.inequalities):
        i, t = form.node[b], form.t[b]
        dt[b] = share = target * form.weight[i] / (t * z[b]) + (1.0 + dz[b]) * dz[b]
        form.h[b] += share * t
        form.q[i] += form.sign[b] * form.theta[b] * share * t
    newton_step(form, form.cost)
    for b in range(form.inequalities):
        dz[b] = change = dual_step(form, b) / z[b]
        dt[b] = other = dt[b] - change - 1.0
        primal, dual = minimum(primal, other), minimum(dual, change)
    return -1 / least(primal), -1 / least(dual)


@step
def _advance(form: Form, primal: float, dual: float, floor: float) -> None:
    """No t or z falls below this share of itself."""
    x, t, z, dt, dz = form.x, form.t, form.z, form.dt, form.dz
    for i in range(form.nodes):
        x[i] += primal * form.dx[i]
    for b in range(-form.equalities, 0):
        z[b] += dual * dual_step(form, b)
    for b in range(form.inequalities):
        t[b] *= maximum(1.0 + primal * dt[b], floor)
        z[b] *= maximum(1.0 + dual * dz[b], floor)


@step
def _start(form: Form) -> None:
    """A distant bound gets a small multiplier, so that it does not pull x towards itself."""
    clear(form.x, BLOCK * form.nodes)
    for b in range(-form.equalities, form.inequalities):
        form.t[b] = t = maximum(absolute(form.bound[b]), 2.0)
        product = 10.0 * form.weight[form.node[b]] + 2.0 * absolute(form.cost[form.node[b]])
        form.z[b] = (1.0 if b >= 0 else 0.0) * product / t


@step
def _solve(form: Form) -> bool:
    _start(form)
    for _ in range(_MAX_ITERATIONS):
        mu = _linearise(form)
        if not (1e-22 < mu < 1e30 or not form.inequalities) or not factor(form, _PROXIMAL):
            break
        share, doubt = _predict(form)
        primal, dual = _correct(form, mu * share**4)
        floor = min(max(0.3 * share, 1e-8), 0.2)
        _advance(form, min(primal + _OVERSHOOT, 1.0), min(dual + _OVERSHOOT, 1.0), floor)
        if (doubt < 0.2 or mu < 1e-9) and find_vertex(form):
            return True
    return False


def interior_point(
    _: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    """A kernel. STALLED unless it proves an optimum."""
    instance = new_instance(data, table, reals, integers[-1])
    form = new_form(instance)
    if not _solve(form):
        return STALLED
    for i in range(form.pattern.first):
        if not form.is_row[i]:
            j = form.pattern.items[i]
            x[j] = first(form.x[i]) * instance.layout.column_scale[j] / instance.size_factor + 0.0
    return OPTIMAL

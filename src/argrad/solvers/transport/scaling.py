"""Sinkhorn's iteration, with Newton steps where it is slow (Brauer et al. 2017).

The rows always fit, and the columns' scalings v climb the concave function b'log v + a'log u.
If the iteration stalls, epsilon is raised until it does not, and then annealed back in stages.
"""

import math

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import address_of, copy
from argrad._runtime.simd import exp, load, store
from argrad.solvers.transport.gibbs import (
    SCALING_BOUND,
    absorb,
    exponentiate,
    rebase,
    survey,
    underflow_matters,
)
from argrad.solvers.transport.laplacian import solve_laplacian
from argrad.solvers.transport.matrix import own_cost, there_and_back, write_plan
from argrad.solvers.transport.penalties import restore_mass, set_demand, set_targets, soft_mean
from argrad.solvers.transport.state import INFEASIBLE, NOT_CONVERGED, OVERFLOW, SOLVED, Scaling
from argrad.solvers.transport.support import balance_blocks, cut_support

ANNEALING_RATIO = 4.0  # of two successive levels of epsilon
STAGE_TOL = 0.03  # the error at which a stage ends
STALLED_MASS = 0.1  # if sweeps leave more mass misplaced, epsilon is raised
_BITS = 30.0  # of the potentials that move into the cost at a time


@step
def _fit_rows(s: Scaling) -> None:
    there_and_back(s, s.v, s.sums, s.u, True)
    if s.is_unbalanced:
        set_targets(s)
    error = misplaced = 0.0
    for j in range(s.m):
        s.sums[j] *= s.v[j]
        off = abs(s.sums[j] - s.b[j])
        misplaced += off
        if off > error * s.b[j]:
            error = off / s.b[j]
    s.error, s.misplaced = error if misplaced < math.inf else math.inf, misplaced


@step
def _restart(s: Scaling, level: float, momentum: float) -> None:
    """Near 0 the potentials are linear in the level, so `momentum` times their drift predicts."""
    absorb(s)
    if level != s.level:
        for j in range(s.m):
            s.drift[j] *= momentum
            s.g[j] += s.drift[j]
    s.level, s.may_underflow = level, s.may_underflow and level != s.level
    rebase(s, _BITS)
    exponentiate(s, True)
    _fit_rows(s)


@step
def _sweep(s: Scaling) -> None:
    has_strayed = False
    for j in range(s.m):
        if s.b[j] > 0:
            s.y[j] = min(max(s.b[j] / s.sums[j], 1 / SCALING_BOUND), SCALING_BOUND)
            s.v[j] *= s.y[j]
            has_strayed |= s.v[j] > SCALING_BOUND * s.b[j] or s.b[j] > SCALING_BOUND * s.v[j]
    if has_strayed:
        _restart(s, s.level, 0.0)
    else:
        _fit_rows(s)


@step
def _average(s: Scaling, tol: float) -> None:
    """For a cloud against itself, where u = v at the solution (Feydy et al. 2019).

    K is positive definite, so going two thirds of the way to u leaves a third of the error at most.
    """
    for _ in range(40):
        if s.error <= tol or is_past(s.deadline_at):
            break
        for j in range(s.m):
            s.v[j] *= (s.u[j] / s.v[j]) ** (2 / 3) if s.b[j] > 0 else 0.0
        _fit_rows(s)


@step
def _newton_step(s: Scaling, goal: float) -> None:
    """A ridge of error / radius keeps the step within the radius, and vanishes at the solution."""
    n, m, error, slope, longest = s.n, s.m, s.error, 0.0, 0.0
    taus = (1 - s.row_softness) * (1 - s.col_softness)
    for i in range(n):
        s.last_u[i] = s.u[i] / s.a[i] if s.a[i] > 0 else 0.0
        s.w[i] = s.last_u[i] * s.u[i] * taus
    for j in range(m):
        s.mass[j], s.residual[j] = max(s.b[j], s.sums[j]), s.b[j] - s.sums[j]
    ridge = max(min(error, 1.0) / s.radius, 1e-15)
    solve_laplacian(s, ridge, max(0.3 * goal, min(error, 1.0) * min(0.1, error**0.5)))
    set_demand(s)
    for j in range(m):
        slope += (s.b[j] - s.sums[j]) * s.y[j]
        longest = max(longest, abs(s.y[j]))
    copy(s.last_v, s.v, m)
    length = min(1.0, 40 / longest)
    for attempt in range(8):
        for j in range(0, m, 8):
            store(s.v, j, load(s.last_v, j) * exp(load(s.y, j) * length))
        _fit_rows(s)
        for i in range(n):
            s.z[i] = math.log(s.u[i] / s.a[i] / s.last_u[i]) if s.a[i] > 0 else 0.0
        gain = length * soft_mean(s.demand, s.y, m, -length * s.level / s.col_rho)
        gain, noise = gain + soft_mean(s.a, s.z, n, s.row_softness), 1e-15 * (1 + length * longest)
        # Small columns, and the last digits of large ones, do not show in the gain.
        if gain > 0.1 * length * abs(slope) + noise or (gain > -noise and s.error < 2 * error):
            s.radius = min(3 * s.radius, 3000.0) if attempt == 0 else max(s.radius * length, 1.0)
            return
        length *= 0.3
    copy(s.v, s.last_v, m)
    _fit_rows(s)
    s.radius = 1.0


@step
def _stays_feasible(s: Scaling) -> bool:
    outcome = cut_support(s) if s.has_forbidden else 0
    if outcome > 0:
        _restart(s, s.level, 0.0)
    return outcome >= 0


@step
def _converge(s: Scaling, goal: float, patience: int) -> int:
    """Gives up after `patience` Newton steps that do not halve the error."""
    best, waited, is_slow = math.inf, 0, False
    while s.error > goal:
        before = s.error
        _sweep(s)
        is_slow |= not s.error < 0.3 * before
        if is_slow and s.error > goal:
            best, waited = (s.error, 0) if s.error < best / 2 else (best, waited + 1)
            if waited > patience or is_past(s.deadline_at):
                return NOT_CONVERGED
            _newton_step(s, goal)
            if not _stays_feasible(s):
                return INFEASIBLE
    return SOLVED


@step
def _anneal(s: Scaling, epsilon: float, tol: float) -> int:
    # Start at epsilon. From the range of the costs, one entry of 1e30 would blur all others.
    s.level, s.radius, s.may_underflow, sweeps = epsilon, 10.0, s.K_is_single, 0
    exponentiate(s, rebase(s, _BITS) or s.has_forbidden)
    _fit_rows(s)
    if s.is_symmetric:
        _average(s, tol)
    while s.misplaced > STALLED_MASS:
        _sweep(s)
        sweeps += 1
        if sweeps % 6 == 0 and s.misplaced > STALLED_MASS:
            if not _stays_feasible(s):
                return INFEASIBLE
            if s.level > 1e306 or is_past(s.deadline_at):
                return NOT_CONVERGED
            _restart(s, s.level * ANNEALING_RATIO, 0.0)
    goal, patience, stages = max(STAGE_TOL, tol), 8, 0
    while patience < 500 and s.level < 1e306 and not is_past(s.deadline_at):
        status = _converge(s, goal if s.level > epsilon else tol, patience)
        if status == SOLVED and s.may_underflow and underflow_matters(s):
            _restart(s, s.level, 0.0)
            continue
        if status == INFEASIBLE or (status == SOLVED and s.level == epsilon):
            return status
        if status == SOLVED:
            _restart(
                s, max(s.level / ANNEALING_RATIO, epsilon), 1 / ANNEALING_RATIO if stages else 0.0
            )
            stages += 1
        elif s.error < 1e-14:
            break
        else:  # some mass has far to go: move it at a larger epsilon
            goal, s.may_underflow = max(tol, min(goal, s.error / 100)), False
            patience, stages = 2 * patience if stages else patience, 0
            _restart(s, s.level * ANNEALING_RATIO, 0.0)
    return NOT_CONVERGED


@step
def _write_potentials(s: Scaling) -> None:
    """A row or column that sends nothing gets 0, or +inf if it has a penalty."""
    f, g, epsilon, is_used = s.row_out, s.col_out, s.epsilon, False
    if not address_of(f):
        f, g = s.z, s.y
    whole = 1.0 if s.is_unbalanced else s.whole
    for i in range(s.n):
        f[i] = math.inf if s.row_rho < math.inf else 0.0
        if s.a[i] > 0:
            f[i] = s.row_base[i] + s.low[i] + s.lift[i] + epsilon * math.log(s.u[i] * whole)
            is_used = True
    for j in range(s.m):
        g[j] = math.inf if s.col_rho < math.inf else 0.0
        if s.b[j] > 0:
            g[j] = s.column_base[j] + s.g[j] + epsilon * math.log(s.v[j])
    if s.is_unbalanced:
        s.whole = restore_mass(s, f, g) if is_used else 0.0


def transport(address: int) -> int:
    """Puts exp((f + g - cost) / epsilon) where K points. Between clouds, gives only f and g."""
    s = Scaling(address)
    plan, is_single, epsilon, status = s.K, s.K_is_single, s.epsilon, survey(s)
    if status != SOLVED:
        return status
    if s.has_forbidden:
        own_cost(s)
        if not balance_blocks(s) or cut_support(s) < 0:
            return INFEASIBLE
    status = _anneal(s, epsilon, s.tol)
    if address_of(s.row_out) or s.is_unbalanced:
        _write_potentials(s)
    if not s.dimension:
        write_plan(s, plan, is_single, s.whole)
    return OVERFLOW if s.is_unbalanced and s.whole > (3e38 if is_single else 1e308) else status

"""Unbalanced transport, where a penalty of rho KL takes the place of each marginal.

The plan is its mass times a plan of total 1, which does not depend on the mass. The iteration
finds that one, which makes it translation invariant (Séjourné, Vialard and Peyré 2022). With
tau = rho / (rho + level), fitting the rows gives them sums in proportion to

    a^tau (sum_j exp((g_j - cost_ij) / level))^(1 - tau) = row_factor (Kv)^(1 - tau),

and the columns likewise. These sums take the place of a and b in the balanced iteration. A rho of
infinity keeps its marginal.
"""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals
from argrad.solvers.transport.state import NEGLIGIBLE, Scaling


@step
def softness(rho: float, level: float) -> float:
    """1 - tau"""
    return level / (rho + level)


@step
def soft_mean(weights: Reals, x: Reals, count: int, rate: float) -> float:
    """log(sum(weights exp(rate x))) / rate, for weights of total 1. It is the mean at rate 0."""
    mean, top = 0.0, -math.inf
    for k in range(count):
        if weights[k] > 0:
            mean, top = mean + weights[k] * x[k], max(top, rate * x[k])
    if rate == 0:
        return mean
    whole = less_one = 0.0
    for k in range(count):
        if weights[k] > 0:
            term = math.expm1(rate * x[k] - top)
            less_one += weights[k] * term
            whole += weights[k] * (term + 1 if term > -0.5 else math.exp(rate * x[k] - top))
    return (top + (math.log1p(less_one) if whole > 0.5 else math.log(whole))) / rate


@step
def _exponentiate(logs: Reals, count: int, floor: float) -> None:
    """In place, with a largest entry of 1. Only -inf gives less than the floor."""
    top = -math.inf
    for k in range(count):
        top = max(top, logs[k])
    for k in range(count):
        logs[k] = max(math.exp(logs[k] - top), floor) if logs[k] > -math.inf else 0.0


@step
def _set_factors(
    out: Reals, sums: Reals, shares: Reals, count: int, p: float, floor: float
) -> None:
    """`out` holds the potentials that K has absorbed, over the level."""
    for k in range(count):
        out[k] = (1 - p) * math.log(sums[k]) - p * out[k] if shares[k] > 0 else -math.inf
    _exponentiate(out, count, floor)


@step
def set_factors(s: Scaling) -> None:
    """For a new K. The floors keep the mass of a far outlier from underflow."""
    for i in range(s.n):
        s.row_factor[i] = (s.row_base[i] + s.low[i] + s.lift[i]) / s.level
    for j in range(s.m):
        s.col_factor[j] = (s.column_base[j] + s.g[j]) / s.level
    s.row_softness, s.col_softness = softness(s.row_rho, s.level), softness(s.col_rho, s.level)
    _set_factors(s.row_factor, s.row_sums, s.a, s.n, s.row_softness, NEGLIGIBLE**2)
    _set_factors(s.col_factor, s.col_sums, s.b, s.m, s.col_softness, NEGLIGIBLE)


@step
def set_targets(s: Scaling) -> None:
    """After the rows are fitted: bring the total to 1, and set b to what a sweep would give."""
    whole = other = 1e-300
    for i in range(s.n):
        whole += s.a[i]
    for i in range(s.n):
        s.a[i] /= whole
        s.u[i] /= whole
    for j in range(s.m):
        s.sums[j] /= whole
        s.b[j] = s.col_factor[j] * (s.sums[j] + 1e-150) ** s.col_softness
        other += s.b[j]
    for j in range(s.m):
        s.b[j] /= other


@step
def set_demand(s: Scaling) -> None:
    """The sums that the columns' potentials ask for: the slope of their term of the dual."""
    rate, whole = s.level / s.col_rho, 0.0
    for j in range(s.m):
        is_open = s.b[j] > 0 and s.sums[j] > 0
        s.demand[j] = s.b[j] * (s.b[j] / s.sums[j]) ** rate if rate and is_open else s.b[j]
        whole += s.demand[j]
    for j in range(s.m):
        s.demand[j] /= whole


@step
def _log_total(sums: Reals, count: int, shares: Reals) -> float:
    whole = 0.0
    for k in range(count):
        whole += sums[k]
    for k in range(count):
        shares[k] = sums[k] / whole
    return math.log(whole)


@step
def restore_mass(s: Scaling, f: Reals, g: Reals) -> float:
    """The best mass for the plan of total 1. Its potentials f and g move to suit."""
    rho, other_rho, epsilon, n, m = s.row_rho, s.col_rho, s.epsilon, s.n, s.m
    a, b, shares, other_shares = s.row_sums, s.col_sums, s.w, s.demand
    if other_rho > rho:  # only the first may be infinite
        rho, other_rho, n, m, f, g = other_rho, rho, m, n, g, f
        a, b, shares, other_shares = b, a, other_shares, shares
    log_a, log_b = _log_total(a, n, shares), _log_total(b, m, other_shares)
    mean = soft_mean(shares, f, n, -1 / rho)
    excess = other_rho * (log_b - log_a) - epsilon * log_a
    excess -= mean + soft_mean(other_shares, g, m, -1 / other_rho)
    log_mass = log_a + excess / (epsilon + rho + other_rho)
    shift = -mean - excess / (1 + (epsilon + other_rho) / rho)
    for i in range(n):
        f[i] += shift
    for j in range(m):
        g[j] += epsilon * log_mass - shift
    return math.exp(log_mass)

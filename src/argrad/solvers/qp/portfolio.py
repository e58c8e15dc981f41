"""Minimise c'w with sum(w) = 1, w >= 0 and w'Cw <= risk, by a primal active-set method.

The answer also minimises w'Cw / 2 + t c'w on the simplex, for some t >= 0 (Markowitz 1956). On a
given support, the t that meets the risk has a closed form. As in Wolfe's (1976) method for the
nearest point of a polytope, w moves towards the support's optimum, an asset that reaches zero
leaves, and at the optimum the asset with the most negative multiplier enters.

t is held above a floor, which makes each step a descent on the one convex function
c'w + max(0, w'Cw - risk) / (2 floor). The floor falls until the risk is met, so the search needs
no feasible start, and a risk equal to the least variance is no special case.

Steps use a Cholesky factor L of C + shift 11' on the support, with a slightly raised diagonal, so a
singular C gives a long step that some asset blocks. L only proposes: the search ends when the KKT
conditions, computed from C itself, hold to rounding.

`data` is (risk, scale, repair). `covariance_table` makes the scale and `table`; `repair` is the
most by which an eigenvalue of the correlations was raised to make C semidefinite.
"""

import math

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import is_past, step
from argrad._runtime.products import array_dot

_ROUNDING = 1e-14  # of a KKT condition, relative to its terms
_RAISE = 2e-14  # of the diagonal, relative to itself
_MIN_T, _MAX_T = 1e-40, 1e100
_SHORTFALL = 1e-6  # a risk this far below the least variance is that variance, in float32
_LONG = 64  # assets held; with fewer, steps are too quick to look at the clock


def covariance_table(covariance: Floats) -> tuple[Integers, float]:
    """The bits of C, scaled to variances of at most 1, then of each deviation; and the scale."""
    scale = math.ldexp(1.0, math.frexp(covariance.diagonal().max())[1])
    scaled = covariance / scale
    return np.vstack([scaled, np.sqrt(scaled.diagonal())]).view(np.uint32), scale


def portfolio(
    c: Floats, data: Floats, table: Integers, w: Floats, reals: Floats, support: Integers
) -> int:
    """Scratch: n (n + 5) reals and n integers."""
    n, risk = len(c), data[0] / data[1]
    if np.isnan(risk):
        return Status.INVALID_DATA.value
    C = table.view(np.float64)
    while _normalize(c):
        status = _search(C, C[n], c, risk, data[2], w, reals.reshape(n + 5, n), support)
        if status != Status.OPTIMAL.value or not _forbid_outliers(c, w):
            return status
        w[:] = 0.0
    return Status.INFEASIBLE.value


@step
def _search(
    C: Floats,
    sigma: Floats,
    c: Floats,
    risk: float,
    repair: float,
    w: Floats,
    work: Floats,
    support: Integers,
) -> int:
    n = len(c)
    L, g, d, spare = work[:n], work[n], work[n + 1], work[n + 2 :]
    first, min_sigma = 0, 1.0
    for j in range(n):
        first = j if c[j] < c[first] else first
        min_sigma = min(min_sigma, sigma[j]) if sigma[j] else min_sigma
    support[0], w[first], k = first, 1.0, 1
    shift, floor = np.inf, max(sigma[first], min_sigma) ** 2 / 4
    t, at_optimum = _MAX_T if sigma[first] ** 2 <= risk else floor, True
    patience = 100 + 5 * n
    for steps in range(10 * patience):
        if k > _LONG and is_past(support[-1]):
            return STALLED
        rounding = _ROUNDING * (1 + steps // patience) ** 2  # a search lost in noise asks for less
        variance, sigma_w = _gradient(C, sigma, w, support, k, g)
        sigma_w += 1e-8 * min_sigma  # else nothing would be small beside a riskless asset
        excess, noise = variance - risk, rounding * sigma_w**2
        if not 1e-4 < max(sigma_w, min_sigma) ** 2 / shift < 1e4:  # keep it near the variances
            shift = max(sigma_w, min_sigma) ** 2
            for p in range(k):
                if p > _LONG and is_past(support[-1]):
                    return STALLED
                _enter(C, shift, L, support, p, support[p])
        if at_optimum:
            entering, stationary = _price(
                g, sigma, c, w, support, k, t, variance, sigma_w, rounding, d
            )
            if stationary and entering >= 0:
                k = _enter(C, shift, L, support, k, entering)
            elif stationary and excess <= noise and (excess >= -noise or t == _MAX_T):
                return Status.OPTIMAL.value
            elif stationary and t == floor and excess > 0:
                if floor < _MIN_T:
                    near = excess <= _SHORTFALL * variance + repair * sigma_w**2 + 100 * noise
                    return Status.OPTIMAL.value if near else Status.INFEASIBLE.value
                floor /= 4
        # A risk that is exactly one asset's variance would be a degenerate vertex, so aim past it.
        t = _direction(L, g, c, w, support, k, variance, risk + noise / 2, floor, d, spare)
        leaving = _advance(w, d, support, k)
        at_optimum = leaving < 0
        if not at_optimum:
            k = _leave(L, support, k, leaving)
    return Status.FAILED.value


@step
def _normalize(c: Floats) -> bool:
    """Move the finite costs to within 0 and 1. False if there are none."""
    low, high = np.inf, -np.inf
    for cost in c:
        if cost < np.inf:
            low, high = min(low, cost), max(high, cost)
    half_range = high / 2 - low / 2 if high / 2 > low / 2 else 1.0
    for j in range(len(c)):
        c[j] = (c[j] / 2 - low / 2) / half_range
    return low < np.inf


@step
def _forbid_outliers(c: Floats, w: Floats) -> bool:
    """Beside an unused cost such as 1e30, the others may have looked tied. True if any."""
    total, found = 0.0, False
    for j in range(len(c)):
        total += c[j] * w[j] if w[j] else 0.0
    for j in range(len(c)):
        if 0 < 1e14 * total < c[j] < np.inf and not w[j]:
            c[j], found = np.inf, True
    return found


@step
def _gradient(
    C: Floats, sigma: Floats, w: Floats, support: Integers, k: int, g: Floats
) -> tuple[float, float]:
    """Set g = C w. Returns w'Cw, and sigma'w, whose square bounds the terms of that sum."""
    g[:] = 0.0
    variance = sigma_w = 0.0
    for i in support[:k]:
        row, weight = C[i], w[i]
        for j in range(len(g)):
            g[j] += weight * row[j]
    for i in support[:k]:
        variance += w[i] * g[i]
        sigma_w += w[i] * sigma[i]
    return variance, sigma_w


@step
def _mean_cost(c: Floats, w: Floats, support: Integers, k: int) -> tuple[float, float, float]:
    """c'w as a held cost plus the rest, so that a tie is exactly 0; and the size of that rest."""
    base, mean, size = c[support[0]], 0.0, 0.0
    for i in support[:k]:
        mean += w[i] * (c[i] - base)
        size += w[i] * abs(c[i] - base)
    return base, mean, size


@step
def _price(
    g: Floats,
    sigma: Floats,
    c: Floats,
    w: Floats,
    support: Integers,
    k: int,
    t: float,
    variance: float,
    sigma_w: float,
    rounding: float,
    mu: Floats,
) -> tuple[int, bool]:
    """The asset with the most negative multiplier, or -1; and whether the support's are all 0."""
    base, mean, size = _mean_cost(c, w, support, k)
    for j in range(len(c)):
        multiplier = g[j] - variance + t * (c[j] - base - mean)
        terms = sigma_w * (sigma[j] + sigma_w) + t * (abs(c[j] - base) + size)
        mu[j] = 0.0 if abs(multiplier) <= rounding * terms else multiplier
    for i in support[:k]:
        if mu[i] != 0:
            return -1, False
    entering, least = -1, 0.0
    for j in range(len(c)):
        if mu[j] < least:
            entering, least = j, mu[j]
    return entering, True


@step
def _direction(
    L: Floats,
    g: Floats,
    c: Floats,
    w: Floats,
    support: Integers,
    k: int,
    variance: float,
    risk: float,
    floor: float,
    d: Floats,
    spare: Floats,
) -> float:
    """Set d to the step to the support's optimum, where weights may be negative. Returns its t."""
    ones, slope, cost = spare[0], spare[1], spare[2]
    base, mean, _ = _mean_cost(c, w, support, k)
    for p in range(k):
        i = support[p]
        ones[p] = (1.0 - array_dot(L[p], ones, p)) / L[p, p]
        slope[p] = (g[i] - variance - array_dot(L[p], slope, p)) / L[p, p]
        cost[p] = (c[i] - base - mean - array_dot(L[p], cost, p)) / L[p, p]
    _project(slope, ones, k)
    _project(cost, ones, k)
    # At the optimum for t, the variance is the support's least, plus t^2 times the curvature.
    room, curvature = risk - variance + array_dot(slope, slope, k), array_dot(cost, cost, k)
    t = min(max(math.sqrt(room / curvature), floor), _MAX_T) if room > 0 else floor
    # Not -slope - t cost, whose terms cancel: from the multipliers, each step refines the last.
    for p in range(k):
        i = support[p]
        d[p] = -(g[i] - variance + t * (c[i] - base - mean) + array_dot(L[p], d, p)) / L[p, p]
    _project(d, ones, k)
    for p in range(k - 1, -1, -1):
        row = L[p]
        d[p] = move = d[p] / row[p]
        for q in range(p):
            d[q] -= move * row[q]
    return t


@step
def _advance(w: Floats, d: Floats, support: Integers, k: int) -> int:
    """Step along d. Returns the place in the support of a weight that cut the step short, or -1."""
    length, leaving, total = 1.0, -1, 0.0
    for p in range(k):
        if w[support[p]] + length * d[p] < 0:
            length, leaving = w[support[p]] / -d[p], p
    for p in range(k):
        w[support[p]] = 0.0 if p == leaving else max(w[support[p]] + length * d[p], 0.0)
        total += w[support[p]]
    for i in support[:k]:
        w[i] /= total
    return leaving


@step
def _enter(C: Floats, shift: float, L: Floats, support: Integers, k: int, j: int) -> int:
    row = L[k]
    for p in range(k):
        row[p] = (C[j, support[p]] + shift - array_dot(L[p], row, p)) / L[p, p]
    diagonal = C[j, j] + shift
    row[k] = math.sqrt(max(diagonal - array_dot(row, row, k), 0.0) + _RAISE * diagonal)
    support[k] = j
    return k + 1


@step
def _leave(L: Floats, support: Integers, k: int, place: int) -> int:
    """Remove a row of L, and make it triangular again by Givens rotations."""
    for p in range(place, k - 1):
        support[p] = support[p + 1]
        for q in range(p + 2):
            L[p, q] = L[p + 1, q]
    for p in range(place, k - 1):
        length = math.sqrt(L[p, p] ** 2 + L[p, p + 1] ** 2)
        cos, sin = L[p, p] / length, L[p, p + 1] / length
        for q in range(p, k - 1):
            a, b = L[q, p], L[q, p + 1]
            L[q, p], L[q, p + 1] = cos * a + sin * b, cos * b - sin * a
    return k - 1


@step
def _project(x: Floats, normal: Floats, k: int) -> None:
    along = array_dot(x, normal, k) / array_dot(normal, normal, k)
    for p in range(k):
        x[p] -= along * normal[p]

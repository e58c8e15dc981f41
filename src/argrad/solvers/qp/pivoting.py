"""Block principal pivoting (Júdice and Pires, 1994), for a QP with bounds and a few rows.

Each iteration solves the KKT system of the free variables and the active rows, and then exchanges
all that break a bound or a sign. The work follows the number of free variables, which in a
portfolio is small, where a dual active set would add each bound in turn. It stops when the KKT
conditions hold to rounding, or else stalls: on a singular or large system, or in a cycle.

`table` has the bits of K = [[H, A'], [A, 0]], then of the lower and the upper sides of (x, Ax).
The unknowns v are x and the rows' multipliers.
"""

import numpy as np
from scipy import sparse

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.batch import Kernel
from argrad._runtime.jit import step
from argrad._runtime.products import array_dot
from argrad.solvers.milp.program import Constraints, limits

_MOST_VARIABLES, _MOST_ROWS, _MOST_FREE, _MOST_ITERATIONS = 1200, 16, 144, 60
_MOST_FREED = 32  # in one iteration: most of a larger block would only leave again
_ROUNDING = 1e-12  # of a KKT condition, relative to its terms
_LEAST_PIVOT = 1e-7  # relative to its terms
_PATIENCE = 3  # exchanges of blocks that bring no fewer faults, before those of single entries


def kernel_for(own: Constraints, hessian: sparse.coo_array) -> Kernel | None:
    """None for a program that does not suit the method."""
    m, n = own.matrix.shape
    lower, upper = limits(np.r_[own.lower, own.row_lower], np.r_[own.upper, own.row_upper])
    if n > _MOST_VARIABLES or m > _MOST_ROWS or (lower > upper).any():
        return None
    if not (hessian.diagonal() > 0).all():
        return None
    a, size = own.matrix.toarray(), min(n + m, _MOST_FREE)
    K = np.block([[hessian.toarray(), a.T], [a, np.zeros((m, m))]])
    table = np.ascontiguousarray(np.vstack([K, lower, upper])).view(np.uint32)
    reals = 3 * (n + m) + size * (size + 2)
    return Kernel(pivoting, n, table=list(table), reals=reals, integers=2 * (n + m))


def pivoting(
    c: Floats, data: Floats, table: Integers, x: Floats, reals: Floats, integers: Integers
) -> int:
    K, n = table.view(np.float64), len(c)
    total, size = len(K) - 2, min(len(K) - 2, _MOST_FREE)
    v, g, terms = reals[:total], reals[total : 2 * total], reals[2 * total : 3 * total]
    work = reals[3 * total :].reshape(size + 2, size)
    side, unknowns = integers[:total], integers[total : 2 * total]  # -1 or 1 at a side, else 0
    least, mean = c.min(), c.mean()
    if mean == np.inf:
        return STALLED
    for ceiling in (least + (mean - least) / 3, np.inf):  # from the cheapest, and then from all
        _start(K, c, ceiling, side, v)
        _residuals(K, c, v, g, terms)
        fewest, patience = total + 1, _PATIENCE
        for _ in range(_MOST_ITERATIONS):
            if not _newton(K, n, side, unknowns, work, v, g):
                break
            _residuals(K, c, v, g, terms)
            faults, is_stationary = _faults(K, n, side, v, g, terms, unknowns)
            if not faults and is_stationary:
                for j in range(n):
                    x[j] = v[j] + 0.0
                return Status.OPTIMAL.value
            patience = _PATIENCE if faults < fewest else patience - 1
            fewest = min(faults, fewest) if faults else fewest
            _exchange(
                K, n, side, v, g, unknowns[faults - 1 if patience < 0 < faults else 0 : faults]
            )
    return STALLED


@step
def _start(K: Floats, c: Floats, ceiling: float, side: Integers, v: Floats) -> None:
    """A variable that costs more than the ceiling is at its lower bound. Equations are active."""
    for i in range(len(v)):
        lower = K[-2, i]
        is_held = lower == K[-1, i] or (i < len(c) and c[i] > ceiling and lower > -np.inf)
        side[i], v[i] = -1 if is_held else 0, lower if is_held and i < len(c) else 0.0


@step
def _residuals(K: Floats, c: Floats, v: Floats, g: Floats, terms: Floats) -> None:
    """The Lagrangian's gradient, then the rows' activities; and the size of the terms of each."""
    for i in range(len(v)):
        g[i] = c[i] if i < len(c) else 0.0
        terms[i] = abs(g[i])
    for j in range(len(v)):
        value, row = v[j], K[j]
        if value != 0:
            for i in range(len(v)):
                g[i] += value * row[i]
                terms[i] += abs(value * row[i])


@step
def _miss(K: Floats, n: int, side: Integers, g: Floats, i: int) -> float:
    """Of the equation of a free variable or an active row."""
    return float(g[i] if i < n else g[i] - K[-1 if side[i] > 0 else -2, i])


@step
def _newton(
    K: Floats, n: int, side: Integers, unknowns: Integers, work: Floats, v: Floats, g: Floats
) -> bool:
    """By LDL', in which the variables have positive pivots and the rows negative ones."""
    L, D, d, k = work[:-2], work[-2], work[-1], 0
    for i in range(len(v)):
        if (side[i] == 0) == (i < n):
            unknowns[k], k = i, k + 1
    if k > len(D):
        return False
    for p in range(k):
        i, row = unknowns[p], L[p]
        for q in range(p):
            row[q] = K[i, unknowns[q]] - array_dot(row, L[q], q)
        pivot, size = K[i, i], K[i, i]
        for q in range(p):
            product = row[q] * row[q] * D[q]
            pivot, size, row[q] = pivot - product, size + abs(product), row[q] * D[q]
        if not (pivot if i < n else -pivot) > _LEAST_PIVOT * size:
            return False
        D[p], d[p] = 1 / pivot, _miss(K, n, side, g, i) - array_dot(row, d, p)
    for p in range(k):
        d[p] *= D[p]
    for p in range(k - 1, -1, -1):
        move, row = d[p], L[p]
        v[unknowns[p]] -= move
        for q in range(p):
            d[q] -= move * row[q]
    return True


@step
def _faults(
    K: Floats, n: int, side: Integers, v: Floats, g: Floats, terms: Floats, found: Integers
) -> tuple[int, bool]:
    """How many entries break a bound or a sign; and whether the equations hold."""
    count, is_stationary = 0, True
    for i in range(len(v)):
        lower, upper, noise = K[-2, i], K[-1, i], _ROUNDING * terms[i]
        if side[i] == 0:
            level, give = (v[i], 0.0) if i < n else (g[i], noise)
            is_fault = not lower - give <= level <= upper + give
        else:
            is_fault = lower < upper and (side[i] * g[i] > noise if i < n else side[i] * v[i] < 0)
        if (side[i] == 0) == (i < n):
            is_stationary &= abs(_miss(K, n, side, g, i)) <= noise < np.inf
        found[count] = i
        count += is_fault
    return count, is_stationary


@step
def _exchange(K: Floats, n: int, side: Integers, v: Floats, g: Floats, faults: Integers) -> None:
    """Upper bounds wait for the lower ones, or a row could be left with no free variable."""
    has_low, room = False, _MOST_FREED
    for i in faults:
        has_low |= i < n and side[i] == 0 and v[i] < K[-2, i]
    for i in faults:
        if side[i] and i < n:
            room -= 1
            if room < 0:
                continue
        is_low = (v[i] if i < n else g[i]) < K[-2, i]
        side[i] = 0 if side[i] else -1 if is_low else 0 if has_low and i < n else 1
    for i in faults:
        value = 0.0 if i >= n else v[i] if side[i] == 0 else K[-1 if side[i] > 0 else -2, i]
        move, v[i], row = value - v[i], value, K[i]
        if move != 0:
            for j in range(len(v)):
                g[j] += move * row[j]

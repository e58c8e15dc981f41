"""The factors of the Hessian and of the working set, and their updates."""

import math

from argrad._runtime.answers import Status
from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, clear, copy
from argrad._runtime.products import add_multiple, dot, dot_rows, largest, subtract_rows
from argrad._runtime.simd import BLOCK
from argrad.solvers.qp.state import MIN_PIVOT, NOISE, NOT_CONVEX, QPWork

_MAX_CONDITION = 1e11  # of a Q, scaled to a unit diagonal, that is factored as it is
_BAND = 4 * BLOCK  # a triangle is taken as bands of this many rows


@step
def load_hessian(s: QPWork, given: Reals) -> bool:
    """Take Q's symmetric part. False if it is not finite."""
    n, Q, stride, faults, entries = s.n, s.Q, s.stride, 0, 0
    for i in range(n):
        for j in range(n):
            Q[i * stride + j] = entry = 0.5 * given[i * n + j] + 0.5 * given[j * n + i]
            faults += not abs(entry) < math.inf
            entries += (entry != 0) & (i != j)
        s.root[i] = math.sqrt(abs(Q[i * stride + i]))
    s.diagonal = entries == 0
    return faults == 0


@step
def _invert_root(s: QPWork) -> bool:
    """W, by Cholesky's method. Y holds the upper factor meanwhile."""
    n, U, W, stride, column = s.n, s.Y, s.W, s.stride, s.d
    for i in range(n):
        first, row, inverse_row = i - i % BLOCK, U + i * stride, W + i * stride
        copy(row + first, s.Q + (i * stride + first), stride - first)
        clear(inverse_row, stride)
        if not s.diagonal:
            for j in range(i):
                column[j] = U[j * stride + i]
            subtract_rows(row + first, column, U + first, stride, i, stride - first)
            for at in range(0, i, _BAND):
                corner = W + (at * stride + at)
                subtract_rows(
                    inverse_row + at, column + at, corner, stride, i - at, min(_BAND, i - at)
                )
        pivot = row[i] + s.damping[i]
        if not pivot > 0:
            return False
        inverse_row[i], factor = 1.0, 1 / math.sqrt(pivot)
        for j in range(first, stride):
            row[j] *= factor
        for j in range(first + BLOCK):
            inverse_row[j] *= factor
    return True


@step
def _damp(s: QPWork, floor: float) -> None:
    """By a share of the diagonal, with its geometric mean for the entries below `floor`."""
    logs, count = 0.0, 0
    for j in range(s.n):
        s.damping[j] = entry = s.Q[j * s.stride + j]
        if entry > floor:
            logs, count = logs + math.log(entry), count + 1
    typical = math.exp(logs / max(count, 1))
    for j in range(s.n):
        s.damping[j] = s.rho * (s.damping[j] if s.damping[j] > floor else typical)


@step
def factor_hessian(s: QPWork) -> int:
    """Damp Q only if it is singular, or nearly."""
    n = s.n
    s.rho = 0.0
    clear(s.damping, n)
    if _invert_root(s):
        condition = 0.0
        for i in range(n):
            for j in range(i + 1):
                s.d[j] = s.W[i * s.stride + j] * s.root[j]
            condition += dot(s.d, s.d, i + 1)
        if condition < (math.inf if s.is_undamped else _MAX_CONDITION):
            return Status.OPTIMAL.value
    s.rho = max(1e-7, 100 * s.rounding)
    # A tiny diagonal entry is a variable's small scale, or else the rounding error of a zero.
    floor, has_tiny_pivot = 1e-7 * max(NOISE, s.rounding) * largest(s.root, n) ** 2, False
    for j in range(n):
        entry = s.Q[j * s.stride + j]
        s.damping[j] = s.rho * entry + MIN_PIVOT
        has_tiny_pivot |= entry <= floor and largest(s.Q + j * s.stride, n) > 0
    if has_tiny_pivot and not _invert_root(s):  # more damping would hide a negative curvature there
        return NOT_CONVEX
    _damp(s, floor)
    return Status.OPTIMAL.value if _invert_root(s) else NOT_CONVEX


@step
def whiten(s: QPWork, out: Reals, a: Reals) -> None:
    """out = W a."""
    if s.diagonal:
        for j in range(s.n):
            out[j] = s.W[j * s.stride + j] * a[j]
        return
    for at in range(0, s.n, BLOCK):
        dot_rows(out + at, a, s.W + at * s.stride, s.stride, min(BLOCK, s.n - at), at + BLOCK)


@step
def subtract_step(s: QPWork, x: Reals, z: Reals) -> None:
    """x -= W'z."""
    if s.diagonal:
        for j in range(s.n):
            x[j] -= s.W[j * s.stride + j] * z[j]
        return
    for at in range(0, s.n, _BAND):
        corner, rest = s.W + (at * s.stride + at), s.n - at
        subtract_rows(x + at, z + at, corner, s.stride, rest, min(_BAND, rest))


@step
def project(s: QPWork, z: Reals) -> float:
    """Take from z its part Y'd in the span of the working set. Returns what is left, squared."""
    k, stride = s.k, s.stride
    dot_rows(s.d, z, s.Y, stride, k, stride)
    if k == s.n:
        clear(z, stride)
        return 0.0
    subtract_rows(z, s.d, s.Y, stride, k, stride)
    left = add_multiple(z, 0.0, z, stride)
    if left < 0.02 * dot(s.d, s.d, k):  # digits were lost: Gram-Schmidt needs its second pass
        dot_rows(s.r, z, s.Y, stride, k, stride)
        subtract_rows(z, s.r, s.Y, stride, k, stride)
        for i in range(k):
            s.d[i] += s.r[i]
        left = add_multiple(z, 0.0, z, stride)
    return float(left)


@step
def back_substitute(s: QPWork) -> None:
    """r solves L'r = d: the weights of the working normals that sum to Y'd."""
    r, L, stride = s.r, s.L, s.stride
    copy(r, s.d, s.k)
    for first in range((s.k - 1) // BLOCK * BLOCK, -1, -BLOCK):
        end = min(first + BLOCK, s.k)
        for i in range(end - 1, first - 1, -1):
            rest = r[i]
            for j in range(end - 1, i, -1):
                rest -= r[j] * L[j * stride + i]
            r[i] = rest * s.inverse[i]
        subtract_rows(r, r + first, L + first * stride, stride, end - first, first)


@step
def append(s: QPWork, p: int, side: float, y: float, left: float, length: float) -> None:
    """Add constraint p, whose normal has been split into z and d."""
    k, z, new = s.k, s.z, s.Y + s.k * s.stride
    diagonal = math.sqrt(left)
    s.inverse[k] = factor = 1 / diagonal
    for j in range(s.stride):
        new[j] = factor * z[j]
    copy(s.L + k * s.stride, s.d, k)
    s.L[k * s.stride + k] = diagonal
    s.working[k], s.y[k], s.length[k], s.side[p] = p, y, length, side
    s.k += 1
    s.changes += 1


@step
def remove(s: QPWork, place: int) -> None:
    """Drop a constraint. Givens rotations make L triangular again, and update Y and d."""
    L, d, stride = s.L, s.d, s.stride
    s.side[s.working[place]] = 0.0
    s.k = k = s.k - 1
    s.drops += 1
    s.changes += 1
    for i in range(place, k):
        s.working[i], s.y[i], s.length[i] = s.working[i + 1], s.y[i + 1], s.length[i + 1]
        copy(L + i * stride, L + (i + 1) * stride, i + 2)
    for i in range(place, k):
        a, b = L[i * stride + i], L[i * stride + i + 1]
        s.inverse[i] = factor = 1 / math.sqrt(a * a + b * b)
        cos, sin = a * factor, b * factor
        for at in range(i * stride + i, k * stride, stride):
            L[at], L[at + 1] = cos * L[at] + sin * L[at + 1], cos * L[at + 1] - sin * L[at]
        d[i], d[i + 1] = cos * d[i] + sin * d[i + 1], cos * d[i + 1] - sin * d[i]
        one, two = s.Y + i * stride, s.Y + (i + 1) * stride
        for j in range(stride):
            one[j], two[j] = cos * one[j] + sin * two[j], cos * two[j] - sin * one[j]

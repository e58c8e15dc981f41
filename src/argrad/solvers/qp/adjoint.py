"""Solves Qu + A'v = g, Au = 0 on the working set, with the factors of the forward solve."""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, clear, copy
from argrad._runtime.products import add_multiple, dot, dot_rows
from argrad.solvers.qp.factors import back_substitute, project, subtract_step, whiten
from argrad.solvers.qp.state import NOISE, QPWork


@step
def _whitened_product(s: QPWork, out: Reals, z: Reals) -> None:
    """out = -W Q W'z, and `centre` = -W'z."""
    clear(s.centre, s.stride)
    subtract_step(s, s.centre, z)
    dot_rows(s.spare, s.centre, s.Q, s.stride, s.n, s.stride)
    whiten(s, out, s.spare)


@step
def _undo_damping(s: QPWork, left: float, whole: float) -> bool:
    """Conjugate gradients, preconditioned by the damped factors: a few steps are exact."""
    direction, product, stride = s.move, s.residual, s.stride
    copy(direction, s.z, stride)
    for _ in range(s.n + 10):
        if left <= 1e-30 * whole:
            break
        _whitened_product(s, product, direction)
        curvature = -dot(direction, product, s.n)
        if curvature <= max(10 * NOISE, s.rounding) / s.rho * dot(direction, direction, s.n):
            break
        add_multiple(s.x, left / curvature, s.centre, stride)
        add_multiple(s.z, left / curvature, product, stride)
        before, left = left, project(s, s.z)
        for j in range(s.n):
            direction[j] = s.z[j] + left / before * direction[j]
    return math.sqrt(left) <= max(1e-9, 10 * s.rounding) * math.sqrt(whole)


@step
def pull_back(s: QPWork) -> bool:
    """From g in `q`, leave -u in `x` and v in `r`. False if g sees a direction that is flat."""
    clear(s.x, s.stride)
    whiten(s, s.z, s.q)
    whole = dot(s.z, s.z, s.n)
    left = project(s, s.z)
    if s.rho == 0 or not whole < math.inf:
        subtract_step(s, s.x, s.z)
    else:
        if not _undo_damping(s, left, whole):
            return False
        dot_rows(s.spare, s.x, s.Q, s.stride, s.n, s.stride)
        add_multiple(s.spare, 1.0, s.q, s.stride)
        whiten(s, s.z, s.spare)
        project(s, s.z)
    back_substitute(s)
    return True

"""Projected gradient on a quadratic program, differentiated through its steps."""

import math
from typing import Any

from argrad._arrays import Array
from argrad._arrays.shapes import joint
from argrad.argmin._arguments import convert
from argrad.argmin._qp import qp
from argrad.errors import InputError, check_count


def unrolled_qp(
    Q: Array,
    q: Array,
    A_ub: Array = None,
    b_ub: Array = None,
    A_eq: Array = None,
    b_eq: Array = None,
    lower: Array = None,
    upper: Array = None,
    *,
    steps: int = 100,
) -> Array:
    """`steps` times x = project(x - (Qx + q) / L), from project(0). Arguments are as for `qp`.

    The result is feasible but not optimal, and its gradient is that of these very steps. L is a
    bound on Q's eigenvalues. The projection is a clip, or `qp` if there are rows.
    """
    steps, rows = check_count("steps", steps, least=0), (A_ub, b_ub, A_eq, b_eq)
    given = [x for x in rows if hasattr(x, "__dlpack__")]  # they, too, may set the backend
    bounds = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    backend, (q, Q, low, high, *_), dtype = convert((q, Q, *bounds, *given))
    xp, still = backend.xp, backend.stop_gradient
    # A program that 0 solves at once, and that fails if the shapes, numbers or curvature are bad.
    faults = xp.where(xp.isfinite(q), 0.0, still(q))
    width = _widths(still(low), still(high))
    x = 0 * qp(still(Q), faults, lower=-width, upper=width)

    identity = xp.eye(x.shape[-1], dtype=x.dtype, device=getattr(x, "device", None))
    is_box = all(row is None for row in rows)
    # A clip is one operation for four, but at a tie JAX's would halve the gradient.
    clips = all(type(bound) in (int, float) for bound in bounds) and not hasattr(x, "at")
    if is_box:
        low, high = _padded(low, x.ndim), _padded(high, x.ndim)

    def project(x: Array) -> Array:
        if not is_box:
            return backend.cast(qp(identity, -x, *rows, low, high), x.dtype)
        return x.clip(*bounds) if clips else xp.where(x < low, low, xp.where(x > high, high, x))

    x = project(x)
    Q, q = _padded((Q + Q.mT) / 2, x.ndim + 1), _padded(q, x.ndim)
    L = curvature(xp, Q)
    M, pull = _padded(identity, Q.ndim) - Q / L, q / -L[..., 0]
    is_shared = math.prod(M.shape[:-2]) == 1
    M = M.reshape(M.shape[-2:]) if is_shared else M

    def step(x: Array) -> Array:
        return project((x @ M if is_shared else (x[..., None, :] @ M)[..., 0, :]) + pull)

    return backend.cast(backend.repeat(step, x, steps), dtype)


def _padded(x: Array, rank: int) -> Array:
    return x.reshape((1,) * (rank - x.ndim) + tuple(x.shape))


def _widths(low: Array, high: Array) -> Array:
    rank = max(low.ndim, high.ndim)
    shapes = [tuple(_padded(x, rank).shape) for x in (low, high)]
    if joint(shapes[0], shapes[1]) is None:
        raise InputError(f"lower and upper do not broadcast: they have shapes {shapes}.")
    return _padded(high, rank) - _padded(low, rank)


def curvature(xp: Any, Q: Array) -> Array:
    """The 8-norm of Q's eigenvalues: smooth, and at most n ** (1 / 8) times the largest."""
    size = xp.max(abs(Q), axis=(-2, -1), keepdims=True)
    is_flat = size == 0
    size = xp.where(is_flat, 1.0, size)
    square = (Q / size) @ (Q / size)
    power = xp.sum((square @ square) ** 2, axis=(-2, -1), keepdims=True)
    return size * xp.where(is_flat, 1.0, power) ** 0.125

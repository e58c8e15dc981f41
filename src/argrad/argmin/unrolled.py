"""Projected gradient on a quadratic program, differentiated through its steps."""

import math
from functools import partial
from typing import Any

import numpy as np

from argrad._bridge import Array, Host, Output, backend_of
from argrad.argmin._arguments import convert, product
from argrad.argmin._box_steps import box_steps, suits
from argrad.argmin._qp import Sparse, check_shapes, qp
from argrad.errors import check_count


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
    entries = [x.values if isinstance(x, Sparse) else x for x in rows]
    given = [x for x in entries if backend_of(x).xp is not np or hasattr(x, "__dlpack__")]
    bounds = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    backend, (q, Q, low, high, *_), dtype = convert((q, Q, *bounds, *given))
    xp, is_box = backend.xp, all(row is None for row in rows)
    (n, _, _), batch = check_shapes({1: q.shape, 0: Q.shape, 6: low.shape, 7: high.shape})
    rank, Q = len(batch) + 1, (Q + Q.mT) / 2
    (q,) = backend.aligned((q,), q.ndim - 1)
    whole = q if q.shape[:-1] == batch else xp.broadcast_to(q, (*batch, n))
    padded = (_padded(low, rank), _padded(high, rank))
    checked = tuple([backend.stop_gradient(x) for x in (whole, _padded(Q, rank + 1), *padded)])
    (x,) = backend.host_call(_CHECK, "", checked, 1, (Output((n,)),))

    identity = xp.eye(n, dtype=x.dtype, device=getattr(x, "device", None))
    # A clip is one operation for four, but a tie would lose half of its gradient or all of it.
    clips = all(type(bound) in (int, float) for bound in bounds) and xp is np

    def project(x: Array, low: Array, high: Array) -> Array:
        if not is_box:
            return backend.cast(qp(identity, -x, *rows, low, high), x.dtype)
        return x.clip(*bounds) if clips else _clipped(x, low, high)

    def general(x: Array, M: Array, pull: Array, *box: Array) -> Array:
        if is_box and not clips:
            return backend.repeat(_box_step, x, steps, M, pull, *box)
        return backend.repeat(lambda x: project(_times(x, M) + pull, *box), x, steps)

    box = padded if is_box else (low, high)
    x = project(x, *box)
    Q = Q.reshape(n, n) if math.prod(Q.shape[:-2]) == 1 else _padded(Q, rank + 1)
    L = curvature(xp, Q)
    M, pull = _padded(identity, Q.ndim) - Q / L, _padded(q, rank) / -_padded(L[..., 0], rank)
    if is_box and suits(x, M, steps):
        x = backend.hasten(general, partial(box_steps, steps), (x, M, pull, *box))
    else:
        x = general(x, M, pull, *box)
    return backend.cast(x, dtype)


def _times(x: Array, M: Array) -> Array:
    return product(x, M) if M.ndim == 2 and x.ndim > 1 else product(x[..., None, :], M)[..., 0, :]


def _clipped(x: Array, low: Array, high: Array) -> Array:
    xp = backend_of(x).xp
    return xp.where(x < low, low, xp.where(x > high, high, x))


def _box_step(x: Array, M: Array, pull: Array, low: Array, high: Array) -> Array:
    return _clipped(_times(x, M) + pull, low, high)


class _Check(Host):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        """Zeros in the shape of q, unless its numbers, those of Q or the bounds are bad."""
        q, Q, low, high = arrays
        if not (np.isfinite(q).all() and (low < high).all() and _is_definite(Q)):
            with np.errstate(invalid="ignore"):
                width = high - low
            # A program that 0 solves at once, and whose errors name the row and the cause.
            qp(Q, np.where(np.isfinite(q), 0.0, q), lower=-width, upper=width)
        return (np.zeros(q.shape, q.dtype),)


_CHECK = _Check()


def _is_definite(Q: Array) -> bool:
    """False where it is in doubt."""
    with np.errstate(all="ignore"):
        if (abs(Q).sum(-1) - 2 * Q.diagonal(0, -2, -1) <= 0).all():
            return True
        try:
            return bool(np.isfinite(np.linalg.cholesky(Q)).all())
        except np.linalg.LinAlgError:
            return False


def _padded(x: Array, rank: int) -> Array:
    return x if x.ndim == rank else x.reshape((1,) * (rank - x.ndim) + tuple(x.shape))


def curvature(xp: Any, Q: Array) -> Array:
    """The 8-norm of the eigenvalues of Q = Q': smooth, at most n ** (1 / 8) times the largest."""
    backend = backend_of(Q)
    size = xp.max(abs(backend.stop_gradient(Q)), axis=(-2, -1), keepdims=True)
    is_flat = backend.cast(size == 0, size.dtype)
    size = size + is_flat
    power = Q / size
    for _ in range(2):
        power = product(power, power.mT)  # NumPy sees the symmetry, and does half the work
    return size * (xp.sum(power * power, axis=(-2, -1), keepdims=True) + is_flat) ** 0.125

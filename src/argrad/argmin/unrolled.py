"""Projected gradient on a quadratic program, differentiated through its steps."""

import math
from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, backend_of
from argrad._runtime.answers import Floats
from argrad.argmin._arguments import convert, product, row_times
from argrad.argmin._box_steps import box_steps, clip
from argrad.argmin._qp import Sparse, check_shapes, qp
from argrad.errors import check_count
from argrad.solvers.qp.plan import HESSIAN, LINEAR, LOWER, UPPER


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
    """Projected gradient on the program of `qp`, with the gradient of the steps themselves.

    From project(0), it repeats x = project(x - (Qx + q) / L), where L bounds Q's eigenvalues. The
    projection is a clip, which has derivatives of any order, or `qp` if there are rows.

    Args:
        Q: `(..., n, n)`, dense.
        q, A_ub, b_ub, A_eq, b_eq, lower, upper: As for `qp`, in the same shapes.
        steps: The number of iterations.

    Returns:
        The last iterate, `(..., n)`. It is feasible, but need not be optimal.

    Example:
        >>> ag.argmin.unrolled_qp(np.eye(2), [-0.5, -2.0], lower=0, upper=1, steps=1).round(3)
        array([0.459, 1.   ])
    """
    steps, rows = check_count("steps", steps, least=0), (A_ub, b_ub, A_eq, b_eq)
    entries = [x.values if isinstance(x, Sparse) else x for x in rows]
    given = [x for x in entries if backend_of(x).xp is not np or hasattr(x, "__dlpack__")]
    bounds = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    backend, (q, Q, low, high, *_), dtype = convert((q, Q, *bounds, *given))
    xp, is_box = backend.xp, all(row is None for row in rows)
    shapes = {LINEAR: q.shape, HESSIAN: Q.shape, LOWER: low.shape, UPPER: high.shape}
    (n, _, _), batch = check_shapes(shapes)
    rank, Q = len(batch) + 1, (Q + Q.mT) / 2
    (q,) = backend.aligned((q,), q.ndim - 1)
    whole = q if q.shape[:-1] == batch else xp.broadcast_to(q, (*batch, n))
    padded = (_padded(low, rank), _padded(high, rank))
    checked = [backend.stop_gradient(x) for x in (whole, _padded(Q, rank + 1), *padded)]
    (x,) = backend.call_host(_Check(), *checked)

    identity = xp.eye(n, dtype=x.dtype, device=getattr(x, "device", None))

    def project(x: Array) -> Array:
        return backend.cast(qp(identity, -x, *rows, low, high), x.dtype)

    x = clip(x, *padded) if is_box else project(x)
    Q = Q.reshape(n, n) if math.prod(Q.shape[:-2]) == 1 else _padded(Q, rank + 1)
    L = lipschitz_bound(Q)
    M, shift = _padded(identity, Q.ndim) - Q / L, _padded(q, rank) / -_padded(L[..., 0], rank)
    if is_box:
        x = box_steps(steps, x, M, shift, *padded)
    else:
        x = backend.repeat(lambda x: project(row_times(x, M) + shift), x, steps)
    return backend.cast(x, dtype)


@dataclass(frozen=True)
class _Check(HostCall):
    """Zeros in the shape of q, unless its numbers, those of Q or the bounds are bad."""

    def __call__(self, *arrays: Array) -> Arrays:
        q, Q, low, high = arrays
        if not (np.isfinite(q).all() and (low < high).all() and _is_definite(Q)):
            with np.errstate(invalid="ignore"):
                width = high - low
            # A program that 0 solves at once, and whose errors name the row and the cause.
            qp(Q, np.where(np.isfinite(q), 0.0, q), lower=-width, upper=width)
        return (np.zeros(q.shape, q.dtype),)


def _is_definite(Q: Floats) -> bool:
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


def lipschitz_bound(Q: Array) -> Array:
    """The 8-norm of the eigenvalues of Q = Q': smooth, at most n ** (1 / 8) times the largest."""
    backend = backend_of(Q)
    xp = backend.xp
    size = xp.max(abs(backend.stop_gradient(Q)), axis=(-2, -1), keepdims=True)
    is_flat = backend.cast(size == 0, size.dtype)
    size = size + is_flat
    power = Q / size
    for _ in range(2):
        power = product(power, power.mT)  # NumPy sees the symmetry, and does half the work
    return size * (xp.sum(power * power, axis=(-2, -1), keepdims=True) + is_flat) ** 0.125

"""The steps of `unrolled_qp` within a box, compiled, for NumPy arrays and plain tensors."""

import math
from collections.abc import Callable

import numpy as np

from argrad._bridge import Array
from argrad.argmin._arguments import sum_to
from argrad.solvers.qp.projected_gradient import descend, retrace

_MOST_PRODUCTS = 2e9  # Ctrl-C waits for the compiled loop


def suits(x: Array, M: Array, steps: int) -> bool:
    """Whether all rows share M or each has its own, and the work is neither none nor long."""
    is_regular: bool = M.ndim == 2 or M.shape[:-1] == x.shape
    return is_regular and 0 < steps * int(math.prod(x.shape) * (x.shape[-1] + 16)) < _MOST_PRODUCTS


def box_steps(
    steps: int, wanted: tuple[bool, ...], start: Array, M: Array, *vectors: Array
) -> tuple[Array, Callable[[Array], list[Array]]]:
    """From x, M, pull, low and high: the last x, and the map from its gradient to theirs."""
    n, dtype = start.shape[-1], start.dtype
    matrices = np.ascontiguousarray(M).reshape(-1, n, n)
    block = np.empty((4, *start.shape), dtype)
    block[0], block[1], block[2], block[3] = start, *vectors
    x, pull, low, high = block.reshape(4, len(matrices), -1, n)

    def room(count: int) -> Array:
        return np.empty((len(x), count, *x.shape[1:]), dtype)

    trail = room(steps if any(wanted) else 1)
    descend(x, matrices, pull, low, high, trail, steps)

    def pull_back(upstream: Array) -> list[Array]:
        dx, sums = np.array(upstream, order="C").reshape(x.shape), np.zeros((3, *x.shape), dtype)
        d_trail, dM = room(steps if wanted[1] else 1), None
        retrace(dx, matrices, low, high, trail, d_trail, sums)
        if wanted[1]:
            before = room(steps)
            before[:, 0] = start.reshape(x.shape)
            np.clip(trail[:, :-1], low[:, None], high[:, None], out=before[:, 1:])
            dM = (before.reshape(len(x), -1, n).mT @ d_trail.reshape(len(x), -1, n)).reshape(
                M.shape
            )
        rest = [
            np.asarray(sum_to(total.reshape(start.shape), vector.shape)) if is_wanted else None
            for total, vector, is_wanted in zip(sums, vectors, wanted[2:], strict=True)
        ]
        return [dx.reshape(start.shape), dM, *rest]

    return x.reshape(start.shape).copy(), pull_back

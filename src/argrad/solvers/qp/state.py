"""What a solve holds in memory, and the record that it leaves for the gradient.

Constraints are numbered: the rows of A_ub, those of A_eq, then one for each variable's bounds. All
read low <= a'x <= high. A multiplier y is positive at `high` and negative at `low`, so that
Qx + q + A'y = 0. A record is a row of reals:

    route, a number, x, y, side (+1 or -1 where a constraint counts as active)

From the dense kernel, that number is the size of the working set, which follows with its factors.
From the sparse kernel it is a typical ratio of x to y, and else 0.

An infeasible or unbounded row keeps its certificate in y: the multipliers of Farkas's lemma on the
rows, or a ray from x at the places of the bounds.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from argrad._runtime.answers import Integers
from argrad._runtime.memory import Ints, Reals, Struct
from argrad._runtime.products import padded

UNSOLVED, BY_KERNEL, BY_SPARSE, BY_RETRY = 0, 1, 2, 3  # routes; the last keeps no factors
# Modes: the caller's scaling; equilibrated; that, for the dense kernel alone; the same with Q
# undamped; and the sparse kernel's polish alone, from the point in each record. POLISH + k has the
# kth of REGULARISATIONS.
AS_GIVEN, BALANCED, DENSE, UNDAMPED, POLISH = range(5)
# Of x and of y. A nearly singular Q needs a small first one, and the factors, which have no
# pivoting, stay accurate only while the product of both is not small.
REGULARISATIONS = ((3e-8, 3e-8), (1e-13, 1e-3), (1e-14, 1e-2), (1e-15, 1.0))
NOT_CONVEX, NOT_UNIQUE = -1, -2  # beside the numbers of `Status`
HEAD = 2  # the place of x in a record
FAR = 1e8  # a bound this many times the typical one is left to the polish
NOISE = 1e-13  # a curvature or a residual of this relative size is none
MIN_PIVOT = 1e-250  # lets a row of zeros through the test of convexity


class QPWork(Struct):
    """With H = Q + diag(damping) = inv(W'W), the working set's normals are A W' = L Y.

    W and L are lower triangular, Y has orthonormal rows, and all rows are `stride` apart.
    """

    Q: Reals
    W: Reals
    L: Reals
    Y: Reals
    A: Reals  # rows of length 1
    normals: Reals  # W a for each constraint, found when first needed
    low: Reals
    high: Reals
    norm: Reals  # of each row as it was given
    activity: Reals
    heading: Reals  # the activities of a step, or the multipliers that prove infeasibility
    side: Reals  # 0 outside the working set
    known: Ints  # the `epoch` of each of the normals
    implied_at: Ints  # the value of `drops` when the working set was found to imply a constraint
    working: Ints
    y: Reals  # this and the next two follow the order of `working`
    length: Reals
    inverse: Reals  # of L's diagonal
    root: Reals  # of Q's diagonal
    damping: Reals
    q: Reals
    x: Reals
    centre: Reals
    residual: Reals
    move: Reals
    z: Reals
    d: Reals
    r: Reals
    spare: Reals
    n: int
    m: int
    stride: int
    k: int
    epoch: int
    drops: int
    changes: int
    deadline_at: int
    diagonal: bool
    is_undamped: bool
    rho: float  # the share of Q's diagonal that damps it; 0 for a definite Q
    rounding: float  # of the data as given
    x_norm: float  # the largest entry of x since its errors were last corrected
    scale: float  # of the terms of Qx + q + A'y


def _padded(count: int) -> int:
    return int(padded.py_func(count))  # type: ignore[attr-defined]


@lru_cache(64)
def work_sizes(n: int, m: int) -> Integers:
    """How many words each of the pointers of `QPWork` needs."""
    stride, total = _padded(n + 1), _padded(m + n)
    row = _padded(n)
    return np.array([n * row] * 4 + [m * row, total * row] + [total] * 8 + [stride] * 15)


@lru_cache(64)
def record_width(n: int, m: int, factors: int, keeps_hessian: int) -> int:
    stride = _padded(n)
    kept = factors * (stride + 2 * n * stride + keeps_hessian * (2 + n * stride))
    return HEAD + n + 2 * (m + n) + kept

"""The memory of one instance."""

from __future__ import annotations

from functools import lru_cache

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear
from argrad._runtime.products import padded

SOLVED, BAD_COST, BAD_SUMS, UNEQUAL_TOTALS, INFEASIBLE, NOT_CONVERGED, OVERFLOW = range(7)
NEGLIGIBLE = 1e-50  # a smaller share of the total counts as 0


class Scaling(Struct):
    """The plan is diag(u) K diag(v), with n rows and m columns, and sums a and b of total 1.

    K = exp((g + lift - (cost - low)) / level), in which `lift` makes each row's largest entry 1.
    Vectors are padded with zeros to whole SIMD vectors.
    """

    n: int
    m: int
    stride: int  # between the rows of K
    row_mask: int  # row i of K is stored at i & row_mask
    dimension: int  # of the points, if the cost is not stored; else 0
    deadline_at: int
    epsilon: float
    tol: float
    slack: float  # by how much totals may differ, relatively, through rounding
    iterations: int
    row_rho: float  # the weight of the penalty on the rows' sums; infinite if they must be met
    col_rho: float
    row_softness: float  # see `penalties`
    col_softness: float
    level: float  # the epsilon of the present stage of annealing
    whole: float  # the total of the sums as they were given
    error: float  # the largest relative error of a column sum; the rows fit exactly
    misplaced: float  # the sum of the absolute errors
    radius: float  # of a Newton step
    cost_is_single: bool  # float32
    K_is_single: bool
    is_transposed: bool  # then b's total counts, and not a's
    has_forbidden: bool  # and they may rule out every plan
    may_underflow: bool  # K stays float32 even so, and the solution is checked for it
    is_unbalanced: bool
    is_symmetric: bool  # a cloud against itself
    row_sums: Reals  # as they were given
    col_sums: Reals
    upstream: Reals  # the gradient for the plan, or null
    row_out: Reals  # for the potentials or for the gradients in the sums, or null
    col_out: Reals
    cost: Reals  # or the points: x by rows, and then y by padded columns
    K: Reals  # at first, where the result goes
    wide_K: Reals  # for a K that outgrows float32, or whose rows are aligned
    spare: Reals  # for a cost that has to be changed
    records: Reals  # of a truncated iteration
    # One for each row.
    a: Reals
    u: Reals
    last_u: Reals
    z: Reals
    w: Reals
    offset: Reals
    low: Reals
    lift: Reals
    row_base: Reals  # what has been taken out of the cost
    row_factor: Reals
    # One for each column.
    b: Reals
    v: Reals
    last_v: Reals
    g: Reals
    drift: Reals  # of g, since the last change of level
    column_base: Reals
    col_factor: Reals
    demand: Reals
    sums: Reals
    mass: Reals
    y: Reals
    residual: Reals
    search: Reals
    scaled: Reals
    narrow: Reals  # holds float32
    product: Reals
    diagonal: Reals
    block: Ints  # columns that finite costs connect
    order: Ints


_FIELDS = list(Scaling._fields)
_FIRST_OF_ROWS, _FIRST_OF_COLUMNS, _WORDS = _FIELDS.index("a"), _FIELDS.index("b"), len(_FIELDS)


@lru_cache(64)
def words_needed(n: int, m: int, dimension: int, records: int) -> int:
    """At most. Few instances touch all three matrices, and the others take no real memory."""
    return 32 + _WORDS * (max(n, m) + 8) + 3 * (4 * (m + 8) if dimension else n * m) + records


@step
def fresh(address: int, n: int, m: int, dimension: int, deadline_at: int) -> Scaling:
    """The address must be a multiple of 64."""
    s, fields, free = Scaling(address), Ints(address), Reals(address) + padded(_WORDS)
    clear(fields, _WORDS)
    for field in range(_FIRST_OF_ROWS, _WORDS):
        fields[field] = address_of(free)
        free = free + padded(n if field < _FIRST_OF_COLUMNS else m)
    clear(s.a, (address_of(free) - address_of(s.a)) // 8)
    s.n, s.m, s.stride, s.deadline_at = n, m, m, deadline_at
    s.dimension, s.row_mask = dimension, 3 if dimension else -1
    size = 4 * padded(m) if dimension else n * m
    s.wide_K, s.spare, s.records = free, free + 2 * size, free + padded(3 * size)
    return s

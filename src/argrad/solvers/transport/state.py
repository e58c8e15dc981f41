"""The memory of one instance, and the one pass over its matrix that every iteration makes."""

from __future__ import annotations

from functools import lru_cache

from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear
from argrad._runtime.products import padded
from argrad._runtime.simd import broadcast, fma, load, read, store, total, write

Row = tuple[Reals, bool, int, int]  # see `read`
SOLVED, BAD_COST, BAD_SUMS, UNEQUAL_TOTALS, INFEASIBLE, NOT_CONVERGED = range(6)


class Scaling(Struct):
    """The plan is diag(u) K diag(v), with n rows and m columns, and sums a and b of total 1.

    K = exp((g + lift - (cost - low)) / level), in which `lift` makes each row's largest entry 1.
    Vectors are padded with zeros to whole SIMD vectors.
    """

    n: int
    m: int
    stride: int  # between the rows of K
    deadline_at: int
    epsilon: float
    tol: float
    slack: float  # by how much totals may differ, relatively, through rounding
    iterations: int
    level: float  # the epsilon of the present stage of annealing
    whole: float  # the total of the sums as they were given
    error: float  # the largest relative error of a column sum; the rows fit exactly
    misplaced: float  # the sum of the absolute errors
    radius: float  # of a Newton step
    cost_is_single: bool  # float32
    K_is_single: bool
    is_transposed: bool  # then b's total counts, and not a's
    has_forbidden: bool
    row_sums: Reals  # as they were given
    col_sums: Reals
    upstream: Reals  # the gradient for the plan, or null
    row_out: Reals  # for the potentials or for the gradients in the sums, or null
    col_out: Reals
    cost: Reals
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
    # One for each column.
    b: Reals
    v: Reals
    last_v: Reals
    g: Reals
    drift: Reals  # of g, since the last change of level
    column_base: Reals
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
def words_needed(n: int, m: int, records: int) -> int:
    """At most. Few instances touch all three matrices, and the others take no real memory."""
    return 32 + _WORDS * (max(n, m) + 8) + 3 * n * m + records


@step
def fresh(address: int, n: int, m: int, deadline_at: int) -> Scaling:
    """The address must be a multiple of 64."""
    s, fields, free = Scaling(address), Ints(address), Reals(address) + padded(_WORDS)
    clear(fields, _WORDS)
    for field in range(_FIRST_OF_ROWS, _WORDS):
        fields[field] = address_of(free)
        free = free + padded(n if field < _FIRST_OF_COLUMNS else m)
    clear(s.a, (address_of(free) - address_of(s.a)) // 8)
    s.n, s.m, s.stride, s.deadline_at = n, m, m, deadline_at
    s.wide_K, s.spare, s.records = free, free + 2 * n * m, free + padded(3 * n * m)
    return s


@step
def cost_row(s: Scaling, i: int) -> Row:
    return s.cost, s.cost_is_single, i * s.m, s.m


@step
def kernel_row(s: Scaling, i: int) -> Row:
    return s.K, s.K_is_single, i * s.stride, s.m


@step
def own_cost(s: Scaling) -> None:
    """Make the cost a copy in float64, which may be changed."""
    for i in range(s.n):
        for j in range(0, s.m, 8):
            write((s.spare, False, i * s.m, s.m), j, read(cost_row(s, i), j, 0.0))
    s.cost, s.cost_is_single = s.spare, False


@step
def there_and_back(s: Scaling, x: Reals, out: Reals, z: Reals, fits_rows: bool) -> None:
    """z = w Kx + offset, or with `fits_rows` a / Kx; and out = K'z. K is read from memory once."""
    n, m, a, w, offset = s.n, s.m, s.a, s.w, s.offset
    K, is_single, stride, zero = s.K, s.K_is_single, s.stride, broadcast(0.0)
    for j in range(0, m, 8):
        store(out, j, zero)
    for i in range(0, n, 4):
        # Rows past the end repeat the last, and have a weight of 0.
        k0 = K, is_single, i * stride, m
        k1 = K, is_single, min(i + 1, n - 1) * stride, m
        k2 = K, is_single, min(i + 2, n - 1) * stride, m
        k3 = K, is_single, min(i + 3, n - 1) * stride, m
        s0 = s1 = s2 = s3 = zero
        for j in range(0, m, 8):
            own = load(x, j)
            s0 = fma(read(k0, j, zero), own, s0)
            s1 = fma(read(k1, j, zero), own, s1)
            s2 = fma(read(k2, j, zero), own, s2)
            s3 = fma(read(k3, j, zero), own, s3)
        t0, t1, t2, t3 = total(s0), total(s1), total(s2), total(s3)
        if fits_rows:
            t0, t1 = a[i] / (t0 + 1e-300), a[i + 1] / (t1 + 1e-300)
            t2, t3 = a[i + 2] / (t2 + 1e-300), a[i + 3] / (t3 + 1e-300)
        else:
            t0, t1 = t0 * w[i] + offset[i], t1 * w[i + 1] + offset[i + 1]
            t2, t3 = t2 * w[i + 2] + offset[i + 2], t3 * w[i + 3] + offset[i + 3]
        z[i], z[i + 1], z[i + 2], z[i + 3] = t0, t1, t2, t3
        for j in range(0, m, 8):
            own = fma(read(k0, j, zero), t0, load(out, j))
            own = fma(read(k1, j, zero), t1, own)
            own = fma(read(k2, j, zero), t2, own)
            store(out, j, fma(read(k3, j, zero), t3, own))


@step
def write_plan(s: Scaling, plan: Reals, is_single: bool, whole: float) -> None:
    m, v = s.m, s.v
    for i in range(s.n):
        row, u = kernel_row(s, i), s.u[i] * whole
        for j in range(0, m, 8):
            write((plan, is_single, i * m, m), j, read(row, j, 0.0) * load(v, j) * u)

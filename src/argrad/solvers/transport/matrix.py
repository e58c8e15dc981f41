"""The rows of the cost and of K, and the one pass over K that every iteration makes.

Between point clouds neither matrix is stored. A row is computed when it is needed, and K holds
the last four.
"""

import math

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, Singles, address_of
from argrad._runtime.products import padded
from argrad._runtime.simd import (
    broadcast,
    exp,
    fma,
    if_below,
    load,
    read,
    store,
    total,
    write,
    zeros_for,
)
from argrad.solvers.transport.state import Scaling

Row = tuple[Reals, bool, int, int]  # see `read`


@step
def _squared_distances(s: Scaling, i: int) -> None:
    d, width, out = s.dimension, padded(s.m), s.spare
    x, y = s.cost + i * d, s.cost + s.n * d
    for j in range(0, width, 8):
        squares = broadcast(0.0)
        for k in range(d):
            gap = load(y, k * width + j) - x[k]
            squares = fma(gap, gap, squares)
        store(out, j, squares)


@step
def cost_row(s: Scaling, i: int) -> Row:
    if s.dimension:
        _squared_distances(s, i)
        return s.spare, False, 0, s.m
    return s.cost, s.cost_is_single, i * s.m, s.m


@step
def kernel_row(s: Scaling, i: int) -> Row:
    return s.K, s.K_is_single, (i & s.row_mask) * s.stride, s.m


@step
def fill_row(s: Scaling, i: int) -> bool:
    """Compute a row of K. False if an entry is too small for float32."""
    m, inf, g, slope = s.m, math.inf, s.g, min(1 / s.level, 1e308)
    row, low, out = cost_row(s, i), s.low[i], kernel_row(s, i)
    lift = s.lift[i] if s.a[i] > 0 else -inf
    if not s.K_is_single:
        for j in range(0, m, 8):
            write(out, j, exp((lift - ((read(row, j, inf) - low) - load(g, j))) * slope))
        return True
    narrow, powers = (s.narrow, True, 0, padded(m)), Singles(address_of(s.narrow))
    lost = zeros_for(powers)
    for j in range(0, m, 8):  # the differences need float64, and their exp does not
        write(narrow, j, (lift - ((read(row, j, inf) - low) - load(g, j))) * slope)
    for j in range(0, m, 16):
        power = load(powers, j)
        write(out, j, exp(power))
        lost = lost + if_below(power, -85.0, if_below(-300.0, power, 1.0))
    return not total(lost) > 0


@step
def _fit_penalised(s: Scaling, i: int, product: float) -> float:
    """Sets the row's sum, and returns its scaling."""
    product += 1e-300
    s.a[i] = s.row_factor[i] * product**s.row_softness
    return s.a[i] / product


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
    mask, is_lazy, is_unbalanced = s.row_mask, s.dimension > 0, s.is_unbalanced
    for j in range(0, m, 8):
        store(out, j, zero)
    for i in range(0, n, 4):
        if is_lazy:
            for k in range(i, min(i + 4, n)):
                fill_row(s, k)
        # Rows past the end repeat the last, and have a weight of 0.
        k0 = K, is_single, (i & mask) * stride, m
        k1 = K, is_single, (min(i + 1, n - 1) & mask) * stride, m
        k2 = K, is_single, (min(i + 2, n - 1) & mask) * stride, m
        k3 = K, is_single, (min(i + 3, n - 1) & mask) * stride, m
        s0 = s1 = s2 = s3 = zero
        for j in range(0, m, 8):
            own = load(x, j)
            s0 = fma(read(k0, j, zero), own, s0)
            s1 = fma(read(k1, j, zero), own, s1)
            s2 = fma(read(k2, j, zero), own, s2)
            s3 = fma(read(k3, j, zero), own, s3)
        t0, t1, t2, t3 = total(s0), total(s1), total(s2), total(s3)
        if fits_rows and is_unbalanced:
            t0, t1 = _fit_penalised(s, i, t0), _fit_penalised(s, i + 1, t1)
            t2, t3 = _fit_penalised(s, i + 2, t2), _fit_penalised(s, i + 3, t3)
        elif fits_rows:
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

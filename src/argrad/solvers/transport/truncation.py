"""A fixed number of Sinkhorn's iterations from zero potentials, and the gradient of those steps.

The gradient runs the iterations again, with a record of each, and then goes back through them.
Each half step adds K times an outer product to it, so all that share a K take one matrix product.
A record holds the two factors of the column step, then those of the row step, and then, if K was
made anew for this iteration, its g.
"""

import math
from typing import Any

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import Reals, Singles, address_of, clear, copy
from argrad._runtime.products import padded
from argrad._runtime.simd import (
    broadcast,
    exp,
    fma,
    if_below,
    lane_count,
    load,
    read,
    store,
    total,
    write,
    zeros_for,
)
from argrad.solvers.transport.gibbs import REACH, absorb, exponentiate, rebase, survey
from argrad.solvers.transport.state import (
    SOLVED,
    Scaling,
    kernel_row,
    there_and_back,
    write_plan,
)

_SAFE = 1e10  # float32 has room for a product of three numbers within this factor of 1
_SHORT = 32  # rows of no more gain nothing by float32
_LONG = 4096  # and a sum of more terms would lose too many digits


def record_words(n: int, m: int) -> int:
    """At most."""
    return 3 * (n + m + 16)


@step
def _record(s: Scaling, t: int, part: int) -> tuple[Reals, Reals]:
    """A vector for the rows and one for the columns. Part 2 has a flag and g."""
    left = s.weights + (3 * t + part) * (padded(s.n) + padded(s.m))
    return left, left + padded(s.n)


@step
def _narrow(x: Reals, count: int, place: Reals) -> Singles:
    """Whole octets of x as float32, and as many zeros as fill sixteen. The place may be x's own."""
    for j in range(0, count, 8):
        write((place, True, 0, j + 8), j, load(x, j))
    write((place, True, padded(count), 8), 0, broadcast(0.0))
    return Singles(address_of(place))


@step
def _multiply(s: Scaling, x: Reals, z: Reals, fits_rows: bool, is_rough: bool) -> None:
    """`there_and_back`, into the sums."""
    m, sums, product = s.m, s.sums, s.product
    if not is_rough:
        there_and_back(s, x, sums, z, fits_rows)
        return
    there_and_back(s, _narrow(x, m, s.narrow), Singles(address_of(product)), z, fits_rows)
    for j in range(0, m, 8):
        store(sums, j, read((product, True, 0, j + 8), j, 0.0))


@step
def _ratio(x: Any, y: Any) -> Any:
    return if_below(0.0, y, x / y)


@step
def _outside(x: Any, reach: float) -> Any:
    """0 if x is within this factor of 1, and else 1."""
    return 1.0 - if_below(1 / reach, x, if_below(x, reach, 1.0))


@step
def _fit_columns(s: Scaling) -> tuple[bool, bool]:
    """Whether float32 can hold the scalings, and whether they have strayed."""
    unsafe = strayed = broadcast(0.0)
    for j in range(0, s.m, 8):
        b, sums = load(s.b, j), load(s.sums, j)
        v = _ratio(b, sums)
        store(s.v, j, v)
        unsafe = unsafe + if_below(0.0, b, _outside(v, _SAFE))
        strayed = strayed + if_below(0.0, b, _outside(sums, REACH))
    return total(unsafe + strayed) == 0, total(strayed) > 0


@step
def _iterate(s: Scaling, count: int, keeps_records: bool) -> bool:
    """Returns whether float32 has served throughout."""
    N, M, has_strayed = padded(s.n), padded(s.m), False
    for j in range(s.m):
        s.v[j] = -s.g[j] / s.level if s.b[j] > 0 else -math.inf
    for j in range(0, s.m, 8):
        store(s.v, j, exp(read((s.v, False, 0, s.m), j, -math.inf)))
    rebase(s, math.inf)
    is_rough = _SHORT < s.m <= _LONG and s.n <= _LONG
    for t in range(count):
        if has_strayed:
            absorb(s)
        is_new = has_strayed or t == 0
        if is_new:
            exponentiate(s, has_strayed)
            is_rough &= s.K_is_single and t == 0
        copy(s.last_v, s.v, M)
        _multiply(s, s.last_v, s.u, True, is_rough and t < count - 1)  # so that the columns fit
        is_safe, has_strayed = _fit_columns(s)
        if is_rough and not is_safe:
            is_rough = False
            _multiply(s, s.last_v, s.u, True, is_rough)
            has_strayed = _fit_columns(s)[1]
        if keeps_records:
            (u, v), (flag, g) = _record(s, t, 0), _record(s, t, 2)
            copy(u, s.u, N)
            copy(v, s.v, M)
            copy(_record(s, t, 1)[1], s.last_v, M)
            flag[0] = is_new
            copy(g, s.g, M if is_new else 0)
        if t % 16 == 15 and is_past(s.deadline_at):
            break
    return is_rough


@step
def _start_back(s: Scaling, upstream: Reals, gradient: Reals, is_single: bool) -> None:
    """The gradient gets -P upstream, for the plan P; z and y get the sums of P upstream."""
    m, v, y = s.m, s.v, s.y
    clear(y, padded(m))
    for i in range(s.n):
        row, u, moment = kernel_row(s, i), s.u[i], broadcast(0.0)
        for j in range(0, m, 8):
            p = read(row, j, 0.0) * load(v, j) * u
            flow = if_below(0.0, p, p * read((upstream, is_single, i * m, m), j, 0.0))
            write((gradient, is_single, i * m, m), j, 0.0 - flow)
            store(y, j, load(y, j) + flow)
            moment = moment + flow
        s.z[i] = total(moment)


@step
def _step_back(s: Scaling, t: int, is_rough: bool) -> None:
    """Turns a record into its factors, and adds to the gradients in a and b: last_u and residual.

    s.z and s.y are the gradients in log u and log v. The first is 0 but for the last iteration.
    """
    (u, right), (left, before) = _record(s, t, 0), _record(s, t, 1)
    for j in range(0, s.m, 8):
        slope = _ratio(load(s.y, j), load(s.b, j))
        store(right, j, load(right, j) * slope)
        store(s.residual, j, load(s.residual, j) + slope)
    for i in range(0, s.n, 8):
        share = _ratio(load(u, i), load(s.a, i))
        store(s.w, i, 0.0 - share * load(u, i))
        store(s.offset, i, share * load(s.z, i))
        store(s.z, i, broadcast(0.0))
    _multiply(s, right, left, False, is_rough)
    for i in range(0, s.n, 8):
        store(s.last_u, i, load(s.last_u, i) + _ratio(load(left, i), load(u, i)))
    for j in range(0, s.m, 8):
        store(s.y, j, 0.0 - load(before, j) * load(s.sums, j))


@step
def _add_products(
    s: Scaling, left: Any, right: Any, stride: int, count: int, out: Any, factor: float
) -> None:
    """out = factor (out + K * the outer products), from `count` records that are `stride` apart."""
    n, m, zero, second = s.n, s.m, zeros_for(right), stride // 3
    for i in range(0, n, 4):
        for j in range(0, m, lane_count(zero)):
            s0 = s1 = s2 = s3 = zero
            for t in range(count):
                for at in (t * stride, t * stride + second):
                    own, x = load(right, at + j), left + (at + i)
                    s0, s1 = fma(x[0], own, s0), fma(x[1], own, s1)
                    s2, s3 = fma(x[2], own, s2), fma(x[3], own, s3)
            for k in range(i, min(i + 4, n)):
                row = out[0], out[1], k * m, m
                write(row, j, fma(read(kernel_row(s, k), j, zero), s0, read(row, j, zero)) * factor)
                s0, s1, s2 = s1, s2, s3


@step
def _go_back(s: Scaling, count: int, out: Any, is_rough: bool) -> None:
    n, m, stop, stride = s.n, s.m, count, 3 * (padded(s.n) + padded(s.m))
    for t in range(count - 1, -1, -1):
        _step_back(s, t, is_rough)
        if t % 16 == 15 and is_past(s.deadline_at):
            return
        if not _record(s, t, 2)[0][0]:
            continue
        (left, right), factor = _record(s, t, 0), 1.0 if t else min(s.whole / s.level, 1e308)
        if is_rough:
            for k in range(2 * count):
                rows, columns = _record(s, k // 2, k % 2)
                _narrow(rows, n, rows)
                _narrow(columns, m, columns)
            lefts, rights = Singles(address_of(left)), Singles(address_of(right))
            _add_products(s, lefts, rights, 2 * stride, count, out, factor)
        else:
            _add_products(s, left, right, stride, stop - t, out, factor)
        if t:
            stop, first = t, t - 1
            while not _record(s, first, 2)[0][0]:
                first -= 1
            copy(s.g, _record(s, first, 2)[1], m)
            exponentiate(s, True)


@step
def truncate(
    s: Scaling, a: Reals, b: Reals, count: int, upstream: Reals, x: Reals, y: Reals
) -> int:
    """Puts the plan where K points. Unless `upstream` is null, it puts the gradient in the cost
    there instead, and those in the sums in x and y. A sum of 0 counts through its total alone.
    """
    n, m, out, status = s.n, s.m, (s.K, s.K_is_single), survey(s, a, b)
    if status != SOLVED:
        return status
    goes_back = address_of(upstream) != 0
    # A load that straddles two cache lines takes twice as long.
    s.K, s.stride = s.wide_K, (m + 15) // 16 * 16 if m > _SHORT else m
    is_rough = _iterate(s, count, goes_back)
    if count >= 16 and is_past(s.deadline_at):
        return status  # to a caller that has given up
    if not goes_back:
        write_plan(s, *out, s.whole)
        return status
    _start_back(s, upstream, *out)
    whole = largest = other = 0.0
    for i in range(n):
        whole += s.z[i]
        largest = max(largest, abs(s.z[i]) / s.a[i]) if s.a[i] > 0 else largest
    for j in range(m):
        other += b[j]
        largest = max(largest, abs(s.y[j]) / s.b[j]) if s.b[j] > 0 else largest
    is_rough &= 1 / _SAFE < largest < _SAFE and 1 / _SAFE < s.whole / s.level < _SAFE
    _go_back(s, count, out, is_rough)
    # The plan is that of the shares, times the rows' total.
    for i in range(n):
        x[i] = s.last_u[i] + whole
    for j in range(m):
        y[j] = (s.residual[j] - whole) * (s.whole / other) if other > 0 else 0.0
    return status

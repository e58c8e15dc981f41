"""A fixed number of Sinkhorn's iterations from zero potentials, and the gradient of those steps.

The gradient runs the iterations again, with a record of each, and then goes back through them.
Each half step adds K times an outer product to it, so all that share a K take one matrix product.
A record holds the two factors of the column step, then those of the row step, and then, if K was
made anew for this iteration, its g.
"""

import math
from typing import Any

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import Reals, address_of, clear, copy
from argrad._runtime.products import padded
from argrad._runtime.simd import broadcast, exp, fma, if_below, load, read, store, total, write
from argrad.solvers.transport.gibbs import SCALING_BOUND, absorb, exponentiate, rebase, survey
from argrad.solvers.transport.matrix import kernel_row, there_and_back, write_plan
from argrad.solvers.transport.state import SOLVED, Scaling

_SHORT = 32  # rows of no more are not aligned


def record_words(n: int, m: int) -> int:
    """At most."""
    return 3 * (n + m + 16)


@step
def _record(s: Scaling, t: int, part: int) -> tuple[Reals, Reals]:
    """A vector for the rows and one for the columns. Part 2 has a flag and g."""
    left = s.records + (3 * t + part) * (padded(s.n) + padded(s.m))
    return left, left + padded(s.n)


@step
def _ratio(x: Reals, y: Reals, at: int) -> Any:
    """The SIMD vector of x / y from `at` on, and 0 where y is."""
    return if_below(0.0, load(y, at), load(x, at) / load(y, at))


@step
def _fit_columns(s: Scaling) -> bool:
    """Returns whether the scalings must be absorbed."""
    strayed = broadcast(0.0)
    for j in range(0, s.m, 8):
        store(s.v, j, _ratio(s.b, s.sums, j))
        sums = load(s.sums, j)
        is_inside = if_below(1 / SCALING_BOUND, sums, if_below(sums, SCALING_BOUND, 1.0))
        strayed = strayed + if_below(0.0, load(s.b, j), 1.0 - is_inside)
    return bool(total(strayed) > 0)


@step
def _iterate(s: Scaling, count: int, keeps_records: bool) -> None:
    N, M, has_strayed = padded(s.n), padded(s.m), False
    for j in range(s.m):
        s.v[j] = -s.g[j] / s.level if s.b[j] > 0 else -math.inf
    for j in range(0, s.m, 8):
        store(s.v, j, exp(read((s.v, False, 0, s.m), j, -math.inf)))
    rebase(s, math.inf)
    for t in range(count):
        if has_strayed:
            absorb(s)
        is_new = has_strayed or t == 0
        if is_new:
            exponentiate(s, has_strayed)
        copy(s.last_v, s.v, M)
        there_and_back(s, s.last_v, s.sums, s.u, True)
        has_strayed = _fit_columns(s)
        if keeps_records:
            (u, v), (flag, g) = _record(s, t, 0), _record(s, t, 2)
            copy(u, s.u, N)
            copy(v, s.v, M)
            copy(_record(s, t, 1)[1], s.last_v, M)
            flag[0] = is_new
            copy(g, s.g, M if is_new else 0)
        if t % 16 == 15 and is_past(s.deadline_at):
            break


@step
def _start_backward(s: Scaling, upstream: Reals, gradient: Reals, is_single: bool) -> None:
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
def _backward_step(s: Scaling, t: int) -> None:
    """Turns a record into its factors, and adds to the gradients in a and b: last_u and residual.

    s.z and s.y are the gradients in log u and log v. The first is 0 but for the last iteration.
    """
    (u, right), (left, before) = _record(s, t, 0), _record(s, t, 1)
    for j in range(0, s.m, 8):
        slope = _ratio(s.y, s.b, j)
        store(right, j, load(right, j) * slope)
        store(s.residual, j, load(s.residual, j) + slope)
    for i in range(0, s.n, 8):
        share = _ratio(u, s.a, i)
        store(s.w, i, 0.0 - share * load(u, i))
        store(s.offset, i, share * load(s.z, i))
        store(s.z, i, broadcast(0.0))
    there_and_back(s, right, s.sums, left, False)
    for i in range(0, s.n, 8):
        store(s.last_u, i, load(s.last_u, i) + _ratio(left, u, i))
    for j in range(0, s.m, 8):
        store(s.y, j, 0.0 - load(before, j) * load(s.sums, j))


@step
def _add_products(
    s: Scaling, start: int, stop: int, out: tuple[Reals, bool], factor: float
) -> None:
    """out = factor (out + K * the outer products of these records)."""
    n, m, zero, (left, right) = s.n, s.m, broadcast(0.0), _record(s, 0, 0)
    part = padded(n) + padded(m)
    for i in range(0, n, 4):
        for j in range(0, m, 8):
            s0 = s1 = s2 = s3 = zero
            for t in range(start, stop):
                for at in (3 * t * part, (3 * t + 1) * part):
                    own, x = load(right, at + j), left + (at + i)
                    s0, s1 = fma(x[0], own, s0), fma(x[1], own, s1)
                    s2, s3 = fma(x[2], own, s2), fma(x[3], own, s3)
            for k in range(i, min(i + 4, n)):
                row = out[0], out[1], k * m, m
                write(row, j, fma(read(kernel_row(s, k), j, zero), s0, read(row, j, zero)) * factor)
                s0, s1, s2 = s1, s2, s3


@step
def _backward(s: Scaling, count: int, out: tuple[Reals, bool]) -> None:
    stop = count
    for t in range(count - 1, -1, -1):
        _backward_step(s, t)
        if t % 16 == 15 and is_past(s.deadline_at):
            return
        if not _record(s, t, 2)[0][0]:
            continue
        _add_products(s, t, stop, out, 1.0 if t else min(s.whole / s.level, 1e308))
        if t:
            stop, first = t, t - 1
            while not _record(s, first, 2)[0][0]:
                first -= 1
            copy(s.g, _record(s, first, 2)[1], s.m)
            exponentiate(s, True)


def truncate(address: int) -> int:
    """Puts the plan where K points or, if there is an upstream gradient, the gradient in the cost.

    A sum of 0 counts through its total alone.
    """
    s = Scaling(address)
    n, m, out, count, s.level = s.n, s.m, (s.K, s.K_is_single), s.iterations, s.epsilon
    status = survey(s)
    if status != SOLVED:
        return status
    has_upstream = address_of(s.upstream) != 0
    # A load that straddles two cache lines takes twice as long.
    s.K, s.stride = s.wide_K, (m + 15) // 16 * 16 if m > _SHORT else m
    _iterate(s, count, has_upstream)
    if count >= 16 and is_past(s.deadline_at):
        return status  # to a caller that has given up
    if not has_upstream:
        write_plan(s, *out, s.whole)
        return status
    _start_backward(s, s.upstream, *out)
    whole = other = 0.0
    for i in range(n):
        whole += s.z[i]
    for j in range(m):
        other += s.col_sums[j]
    _backward(s, count, out)
    # The plan is that of the shares, times the rows' total.
    for i in range(n):
        s.row_out[i] = s.last_u[i] + whole
    for j in range(m):
        s.col_out[j] = (s.residual[j] - whole) * (s.whole / other) if other > 0 else 0.0
    return status

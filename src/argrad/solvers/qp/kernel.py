"""The dense kernel: for each row of a batch, the active-set method or its adjoint."""

from __future__ import annotations

import math

from argrad._runtime.answers import STALLED, Integers, Status
from argrad._runtime.jit import compiled, is_past, keep_alive, step
from argrad._runtime.memory import Reals, address_of, clear, copy
from argrad._runtime.products import add_multiple, largest, padded
from argrad.solvers.qp.active_set import minimize
from argrad.solvers.qp.adjoint import pull_back
from argrad.solvers.qp.factors import factor_hessian, load_hessian
from argrad.solvers.qp.plan import (
    A_EQ,
    A_UB,
    HESSIAN,
    LINEAR,
    QPBatch,
    address,
    allocate,
    argument,
    load_sides,
    write_gradients,
)
from argrad.solvers.qp.state import BY_KERNEL, HEAD, NOT_UNIQUE, UNDAMPED, QPWork

_OPTIMAL, _INVALID = Status.OPTIMAL.value, Status.INVALID_DATA.value
_WORK_WORDS = QPWork.words()


@step
def _load_rows(s: QPWork, given: Reals, first: int, count: int) -> bool:
    valid = True
    for i in range(count):
        row, source = s.A + (first + i) * s.stride, given + i * s.n
        copy(row, source, s.n)
        norm = math.sqrt(add_multiple(row, 0.0, row, s.stride))
        if not 1e-140 < norm < 1e140:  # zero, not finite, or a square out of range
            clear(row, s.stride)
            norm = largest(source, s.n) or 1.0
            for j in range(s.n):
                valid &= abs(source[j]) < math.inf
        s.norm[first + i], factor = norm, 1 / norm
        for j in range(s.n):
            row[j] = source[j] * factor
    return valid


@step
def _load_sides(s: QPWork, batch: QPBatch, row: int) -> int:
    n, m = s.n, s.m
    load_sides(batch, row, s.low, s.high)
    for p in range(m):
        s.low[p], s.high[p] = s.low[p] / s.norm[p], s.high[p] / s.norm[p]
    copy(s.q, argument(batch, LINEAR, row, n), n)
    valid, ordered = True, True
    for p in range(m + n):
        valid &= (s.low[p] < math.inf) & (s.high[p] > -math.inf)
        ordered &= s.low[p] <= s.high[p]
    for j in range(n):
        valid &= abs(s.q[j]) < math.inf
    return _INVALID if not valid else _OPTIMAL if ordered else Status.INFEASIBLE.value


@step
def _scale_costs(s: QPWork) -> float:
    """With Q = 0 the damping has no scale, so q gets one: a step spans the region a few times."""
    size = largest(s.q, s.n)
    if largest(s.root, s.n) or not size:
        return 1.0
    logs, count = 0.0, 0
    for p in range(s.m + s.n):
        for bound in (abs(s.low[p]), abs(s.high[p])):
            if 0 < bound < 1e19:
                logs, count = logs + math.log(bound), count + 1
    x_scale = math.exp(logs / max(count, 1))
    gain = 1e3 * s.rho * x_scale / size
    for j in range(s.n):
        s.q[j] *= gain
    return gain


@step
def _save(s: QPWork, batch: QPBatch, record: Reals, gain: float) -> None:
    n, m, k, stride = s.n, s.m, s.k, s.stride
    x, y = record + HEAD, record + (HEAD + n)
    side, working = y + (m + n), y + 2 * (m + n)
    record[0], record[1] = BY_KERNEL, k
    clear(y, m + n)
    copy(side, s.side, m + n)
    for j in range(n):
        x[j] = min(max(s.x[j], s.low[m + j]), s.high[m + j])
    L = working + stride
    if batch.keeps_hessian:
        L[0], L[1] = s.rho, s.diagonal
        copy(L + 2, s.W, n * stride)
        L = L + (2 + n * stride)
    copy(L + k * stride, s.Y, k * stride)
    for i in range(k):
        working[i] = p = s.working[i]
        norm = s.norm[p] if p < m else 1.0
        if p >= m:
            x[p - m] = s.high[p] if side[p] > 0 else s.low[p]
        if s.low[p] == s.high[p] or side[p] * s.y[i] > (0.0 if s.is_undamped else 1e-14 * s.scale):
            y[p] = s.y[i] / norm / gain
            side[p] = math.copysign(1.0, y[p])
        for j in range(padded(i + 1)):
            L[i * stride + j] = s.L[i * stride + j] * norm


@step
def _save_certificate(s: QPWork, record: Reals) -> None:
    y = record + (HEAD + s.n)
    copy(record + HEAD, s.x, s.n)
    copy(y + s.m, s.move, s.n)
    for p in range(s.m):
        y[p] = s.heading[p] / s.norm[p]


@compiled
def _new_work(batch: QPBatch, sizes: Integers, deadline_at: int) -> tuple[QPWork, Integers]:
    memory, deadline_at = allocate(_WORK_WORDS, sizes, deadline_at)
    s = QPWork(address(memory))
    s.n, s.m, s.stride, s.rounding = batch.n, batch.m, padded(batch.n), 0.5**batch.precision
    s.deadline_at, s.is_undamped = deadline_at, batch.mode == UNDAMPED
    return s, memory


@compiled
def solve_rows(plan: Integers, sizes: Integers, start: int, stop: int, deadline_at: int) -> int:
    """Returns the first row left unfinished."""
    batch = QPBatch(plan.ctypes.data)
    s, memory = _new_work(batch, sizes, deadline_at)
    n, first, rest = s.n, batch.inequalities, s.m - batch.inequalities
    held, convexity, finite = (0, 0, 0), _OPTIMAL, True
    for row in range(start, stop):
        if batch.status[row] == _OPTIMAL:  # by the sparse kernel
            continue
        Q = argument(batch, HESSIAN, row, n * n)
        A_ub, A_eq = argument(batch, A_UB, row, first * n), argument(batch, A_EQ, row, rest * n)
        needed = (address_of(Q), address_of(A_ub), address_of(A_eq))
        if needed[0] != held[0]:
            s.epoch += 1
            convexity = factor_hessian(s) if load_hessian(s, Q) else _INVALID
        if needed[1] != held[1] or needed[2] != held[2]:
            s.epoch += 1
            finite = _load_rows(s, A_ub, 0, first) & _load_rows(s, A_eq, first, rest)
        held, status = needed, _load_sides(s, batch, row) if finite else _INVALID
        if status != _INVALID and convexity != _OPTIMAL:
            status = convexity
        if status == _OPTIMAL:
            gain = _scale_costs(s)
            status = minimize(s)
            if status == _OPTIMAL:
                _save(s, batch, batch.records + row * batch.width, gain)
            elif status != STALLED:
                _save_certificate(s, batch.records + row * batch.width)
        if (status == STALLED or row % 16 == 15) and is_past(s.deadline_at):
            stop = row
            break
        batch.status[row] = status
        if status == STALLED:  # an overflow may have left NaN in the padding of the vectors
            clear(s.q, 9 * padded(n + 1))
    keep_alive(memory)
    return stop


@compiled
def adjoint_rows(plan: Integers, sizes: Integers, start: int, stop: int, deadline_at: int) -> int:
    """With g in the place of q, write the gradients of each row that the kernel solved."""
    batch = QPBatch(plan.ctypes.data)
    s, memory = _new_work(batch, sizes, deadline_at)
    n, m, stride, held = s.n, s.m, s.stride, 0
    for row in range(start, stop):
        record, out = batch.records + row * batch.width, batch.gradients + row * 2 * (m + 3 * n)
        if record[0] != BY_KERNEL:
            continue
        s.k, Q = int(record[1]), argument(batch, HESSIAN, row, n * n)
        working = record + (HEAD + n + 2 * (m + n))
        s.L = working + stride
        if batch.keeps_hessian:
            s.rho, s.diagonal, s.W = s.L[0], s.L[1] != 0, s.L + 2
            s.L = s.W + n * stride
            if s.rho:
                load_hessian(s, Q)
        elif address_of(Q) != held:
            held, s.Y = address_of(Q), s.normals
            load_hessian(s, Q)
            factor_hessian(s)
        s.Y = s.L + s.k * stride
        for i in range(s.k):
            s.inverse[i] = 1 / s.L[i * stride + i]
        for vector in (s.z, s.move, s.residual, s.spare):  # the last row's g may have been NaN
            clear(vector, stride)
        copy(s.q, argument(batch, LINEAR, row, n), n)
        batch.status[row] = _OPTIMAL if pull_back(s) else NOT_UNIQUE
        clear(s.activity, m + n)
        for i in range(s.k):
            p = int(working[i])
            s.activity[p] = s.r[i]
            if p >= m:
                s.x[p - m] = 0.0
        write_gradients(out, record, s.x, s.activity, n, m)
    keep_alive(memory)
    return stop

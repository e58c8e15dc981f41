"""The sparse kernel: for each row of a batch, the interior point and its polish, or the adjoint.

It answers only what passes the KKT conditions. Any other row is STALLED, for another solver.
"""

import math

import numpy as np

from argrad._runtime.answers import STALLED, Integers, Status
from argrad._runtime.jit import compiled, is_past, keep_alive, step
from argrad._runtime.memory import Reals, address_of, clear, copy
from argrad._runtime.products import largest
from argrad.solvers.qp.interior import guess_active_set, initialise, iterate
from argrad.solvers.qp.ldl import SparseWork, factor, multiply
from argrad.solvers.qp.lorentz import linearise_projection
from argrad.solvers.qp.ordering import Analysis, KKTGraph
from argrad.solvers.qp.plan import (
    LINEAR,
    LOWER,
    UPPER,
    QPBatch,
    address,
    allocate,
    argument,
    load_sides,
    write_gradients,
)
from argrad.solvers.qp.polish import polish, refine
from argrad.solvers.qp.state import BY_SPARSE, HEAD, MIN_PIVOT, NOISE, POLISH, REGULARISATIONS

_OPTIMAL, _WORK_WORDS = Status.OPTIMAL.value, SparseWork.words()
# How near the interior point comes before each polish, and the rounds that this may take.
_TOLERANCES, _ROUNDS = (1e-7, 1e-10, 1e-13), (3, 6, 30)


def work_sizes(size: int, analysis: Analysis) -> Integers:
    """How many words each of the pointers of `SparseWork` needs."""
    return np.array([analysis.edges + size, analysis.fill] + [size] * 18 + [2 * size] * 9)


@step
def _equilibrate(s: SparseWork, sweeps: int) -> None:
    """Ruiz's method, from a start that forgets the scale of each row and of Q."""
    g, m, values, scales, sizes = s.graph, s.m, s.values, s.scales, s.move
    diagonal = values + g.edges
    top = largest(diagonal, g.size)
    for p in range(g.size):
        scales[p] = 1.0
    for sweep in range(sweeps):
        for p in range(g.size):  # a regulariser says nothing of a scale
            sizes[p] = diagonal[p] / top * scales[p] ** 2 if diagonal[p] > 1e-8 * top else 0.0
        for edge in range(g.edges):
            head, tail = g.heads[edge], g.tails[edge]
            if min(head, tail) < m:
                entry = abs(values[edge]) * scales[head] * scales[tail]
                sizes[head], sizes[tail] = max(sizes[head], entry), max(sizes[tail], entry)
        for c in range(g.cones):  # its rows must share a scale
            first, end = g.cone_starts[c], g.cone_starts[c + 1]
            shared = largest(sizes + first, end - first)
            for p in range(first, end):
                sizes[p] = shared
        for p in range(g.size if sweep else m):
            if sizes[p]:
                scales[p] /= math.sqrt(sizes[p]) if sweep else sizes[p]
    curvature = 0.0
    for p in range(m, g.size):
        curvature = max(curvature, diagonal[p] * scales[p] ** 2 * (diagonal[p] > 1e-8 * top))
    s.gain = 1 / curvature if curvature else 0.0
    for edge in range(g.edges):
        head, tail = g.heads[edge], g.tails[edge]
        values[edge] *= scales[head] * scales[tail] * (1.0 if min(head, tail) < m else s.gain)
    for p in range(m, g.size):
        diagonal[p] *= scales[p] ** 2 * s.gain


@step
def _load_matrices(s: SparseWork, batch: QPBatch, row: int) -> bool:
    """False if they are not finite, or if Q has entries but no positive diagonal."""
    g, values, is_valid, is_flat = s.graph, s.values, True, True
    clear(values, g.edges + g.size)
    for which in range(3):
        first, count = g.given[which], g.given[which + 1] - g.given[which]
        entries = argument(batch, 2 * which, row, count)
        for i in range(count):
            slot = g.slots[first + i]
            values[slot] += entries[i] / 2 if which == 0 and slot < g.edges else entries[i]
            is_valid &= abs(entries[i]) < math.inf
            is_flat &= which > 0 or entries[i] == 0
    _equilibrate(s, 1 if batch.mode else 5)  # more would undo the caller's equilibration
    return is_valid and (is_flat or s.gain > 0)


@step
def _is_shared(batch: QPBatch, row: int, held: int) -> bool:
    is_same = True
    for which in range(0, 6, 2):
        mine, theirs = argument(batch, which, row, 1), argument(batch, which, held, 1)
        is_same &= address_of(mine) == address_of(theirs)
    return is_same


@step
def _is_convex(s: SparseWork, rounding: float) -> bool:
    diagonal, share = s.values + s.graph.edges, max(1e-7, 100 * rounding)
    for p in range(s.graph.size):
        s.shift[p] = -math.inf if p < s.m else share * diagonal[p] + MIN_PIVOT
    return factor(s)


@step
def _load_sides(s: SparseWork, batch: QPBatch, row: int) -> bool:
    n, m, low, high, is_valid = batch.n, s.m, s.low, s.high, True
    load_sides(batch, row, low, high)
    for p in range(m + n):
        if p < m:
            low[p], high[p] = low[p] * s.scales[p], high[p] * s.scales[p]
        else:
            low[p], high[p] = low[p] / s.scales[p], high[p] / s.scales[p]
        is_valid &= (low[p] <= high[p]) & (low[p] < math.inf) & (high[p] > -math.inf)
    return is_valid


@step
def _load_costs(s: SparseWork, batch: QPBatch, row: int, gain: float) -> float:
    """Returns their size, which is infinite if one is not finite."""
    q, size = argument(batch, LINEAR, row, batch.n), 0.0
    for j in range(batch.n):
        s.target[s.m + j] = cost = gain * s.scales[s.m + j] * q[j]
        size = max(size, abs(cost)) if abs(cost) < math.inf else math.inf
    return size


@step
def _typical_bound(s: SparseWork) -> float:
    """The geometric mean of the smaller bounds, or 0. `unit` becomes the least."""
    x_scale, s.unit, noise = 1e19, math.inf, 0.0  # below it, a bound is the rounding of a zero
    for p in range(s.graph.size):
        for bound in (abs(s.low[p]), abs(s.high[p])):
            noise = max(noise, NOISE * min(bound, 1.0) if bound < x_scale else 0.0)
    for _ in range(2):
        logs, count = 0.0, 0
        for p in range(s.graph.size):
            for bound in (abs(s.low[p]), abs(s.high[p])):
                if noise < bound < 2 * x_scale:
                    logs, count, s.unit = logs + math.log(bound), count + 1, min(s.unit, bound)
        x_scale = math.exp(logs / count) if count else 0.0
    return x_scale


@step
def _load_point(s: SparseWork, record: Reals, gain: float) -> None:
    m, n = s.m, s.graph.size - s.m
    for p in range(m):
        s.point[p] = record[HEAD + n + p] * gain / s.scales[p]
    for j in range(n):
        s.point[m + j] = record[HEAD + j] / s.scales[m + j]


@step
def _polish_start(s: SparseWork, record: Reals, gain: float) -> bool:
    """From another solver's interior point and active set."""
    m, size = s.m, s.graph.size
    y = record + (HEAD + size - m)
    _load_point(s, record, gain)
    multiply(s)
    copy(s.inner, s.point, size)
    copy(s.side, y + size, size)
    for p in range(size):
        s.near[p] = s.product[p] if p < m else s.point[p]
        s.near_y[p] = s.point[p] if p < m else y[p] * gain * s.scales[p]
    return polish(s, _ROUNDS[-1])


@step
def _solve(s: SparseWork) -> bool:
    initialise(s)
    for attempt in range(3):
        goes_on = iterate(s, _TOLERANCES[attempt], attempt == 0)
        guess_active_set(s)
        if polish(s, _ROUNDS[attempt]):
            return True
        if not goes_on:
            break
    return False


@step
def _minimize(s: SparseWork, batch: QPBatch, row: int) -> bool:
    n, m, record = batch.n, s.m, batch.records + row * batch.width
    size, x_scale, gain = _load_costs(s, batch, row, -(s.gain or 1.0)), _typical_bound(s), s.gain
    if not size < math.inf:
        return False
    if not gain:  # the costs of a linear program have no scale, so they get that of x
        gain = (x_scale or 1.0) / (size or 1.0)
        size = _load_costs(s, batch, row, -gain)
    s.x_scale = x_scale or size or 1.0
    s.unit, s.weight = min(s.unit, size or s.x_scale), max(size / s.x_scale, 1.0)
    if not (_polish_start(s, record, gain) if batch.mode >= POLISH else _solve(s)):
        return False
    lower, upper = argument(batch, LOWER, row, n), argument(batch, UPPER, row, n)
    x, y, record[0] = record + HEAD, record + (HEAD + n), BY_SPARSE
    record[1] = gain / s.weight
    copy(y + (m + n), s.side, m + n)
    first = s.graph.cone_starts[0]
    copy(s.y + first, s.point + first, m - first)  # there, a slack cone has exact zeros
    for p in range(m):
        y[p] = s.y[p] * s.scales[p] / gain
    for j in range(n):
        p = m + j
        y[p], x[j] = s.y[p] / s.scales[p] / gain, s.point[p] * s.scales[p]
        if s.side[p]:
            x[j] = upper[j] if s.side[p] > 0 else lower[j]
    if not batch.probe:
        return True
    # Many minimisers are left to the dense kernel, which returns a vertex where it meets one.
    clear(s.point, m + n)
    clear(s.target, m)
    copy(s.target + m, Reals(batch.probe), n)
    return refine(s)


@compiled
def solve_rows(plan: Integers, sizes: Integers, start: int, stop: int, deadline_at: int) -> int:
    """Returns the first row left unfinished."""
    batch = QPBatch(plan.ctypes.data)
    memory, deadline_at = allocate(_WORK_WORDS, sizes, deadline_at)
    s, held, is_convex = SparseWork(address(memory)), start, False
    s.graph, s.m, s.deadline_at = KKTGraph(batch.graph), batch.m, deadline_at
    s.delta_x, s.delta_y = REGULARISATIONS[max(batch.mode - POLISH, 0)]
    for row in range(start, stop):
        if row == start or not _is_shared(batch, row, held):
            is_valid = _load_matrices(s, batch, row)
            is_convex = batch.mode >= POLISH or (is_valid and _is_convex(s, 0.5**batch.precision))
            held = row
        is_solved = is_convex and _load_sides(s, batch, row) and _minimize(s, batch, row)
        if not is_solved and is_past(deadline_at):
            stop = row
            break
        batch.status[row] = _OPTIMAL if is_solved else STALLED
    keep_alive(memory)
    return stop


@compiled
def adjoint_rows(plan: Integers, sizes: Integers, start: int, stop: int, deadline_at: int) -> int:
    """With g in the place of q, write the gradients of each row whose system has a solution.

    They come with h in the place of y.
    """
    batch = QPBatch(plan.ctypes.data)
    memory, deadline_at = allocate(_WORK_WORDS, sizes, deadline_at)
    s, held, n, m = SparseWork(address(memory)), start, batch.n, batch.m
    s.graph, s.m = KKTGraph(batch.graph), m
    s.delta_x, s.delta_y = REGULARISATIONS[0]
    for row in range(start, stop):
        record, out = batch.records + row * batch.width, batch.gradients + row * 2 * (m + 3 * n)
        if is_past(deadline_at):
            stop = row
            break
        if row == start or not _is_shared(batch, row, held):
            _load_matrices(s, batch, row)
            held = row
        if record[0] != BY_SPARSE:
            continue
        gain, s.side = s.gain or record[1] or 1.0, record + (HEAD + m + 2 * n)
        s.weight = gain / (record[1] or gain)
        if s.graph.cones:  # restore their blocks of K at the answer
            _load_sides(s, batch, row)
            _load_point(s, record, gain)
            linearise_projection(s)
        size = _load_costs(s, batch, row, gain)
        clear(s.point, m + n)
        for p in range(m):
            s.target[p] = out[2 * n + p] * s.scales[p]
        if size < math.inf and refine(s):
            for p in range(m + n):
                s.y[p] *= (s.scales[p] if p < m else 1 / s.scales[p]) / gain
                s.point[p] *= -s.scales[p]
            write_gradients(out, record, s.point + m, s.y, n, m)
            batch.status[row] = _OPTIMAL
    keep_alive(memory)
    return stop

"""Checks each solution, certificate and gradient against the data as given, whatever its scaling.

A condition's error is its residual over the sum of the magnitudes of its terms: the componentwise
backward error of Oettli and Prager (1964). Scaling a row, a variable or the objective changes none.

All four checks are the KKT conditions of some program:

    optimal      of the program itself
    infeasible   with x = q = 0 and every finite side 0; and y's sum of the true sides is negative
    unbounded    x is feasible; a ray meets them with y = q = 0 and those sides; and q'ray < 0
    gradient     with q = -g, the active constraints held at 0, and no others
"""

from __future__ import annotations

import math

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.jit import compiled, keep_alive, step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear, copy
from argrad._runtime.products import dot, largest
from argrad._runtime.simd import BLOCK, broadcast, fma, least, load, minimum, store, total
from argrad.solvers.qp.ordering import KKTGraph
from argrad.solvers.qp.plan import (
    LINEAR,
    QPBatch,
    address,
    allocate,
    argument,
    load_sides,
    matrix,
    write_gradients,
)
from argrad.solvers.qp.state import HEAD, NOT_UNIQUE

EXACT = 1e-12  # an error that needs no second opinion
PASSABLE = 1e-9  # the limit for a gradient or a cone, and for a solution if none is better
_NOISE = 2e-15  # once equilibrated, an entry of x or y is only known to within this
FAR_OUT = 1e7  # in the caller's scaling, as a bound that stands in for none is
NEAR = 1e-3  # a side below this share of such an x is no stand-in
_OPTIMAL, _INFEASIBLE = Status.OPTIMAL.value, Status.INFEASIBLE.value
_UNBOUNDED, _FEASIBLE = Status.UNBOUNDED.value, -1


class Conditions(Struct):
    """Vectors have an entry for each row, then for each variable. A point holds y, then x."""

    point: Reals
    best: Reals  # the point of the least error so far
    multipliers: Reals  # of the bounds, at the variables' places
    best_multipliers: Reals
    sizes: Reals  # of the point's entries, and then of each condition's terms
    residuals: Reals
    product: Reals  # [0 A; A' Q] times the point
    terms: Reals  # the same in magnitudes, times `sizes`
    noise: Reals  # residuals that count as none; zeros without `scaling`
    violated: Reals  # 1 for a condition that fails
    low: Reals
    high: Reals
    side: Reals
    q: Reals
    sides: Reals  # `low` and `high` as given, while those are zeros
    scaling: Reals  # of the point, or null
    cone_starts: Ints
    cones: int
    batch: QPBatch
    row: int
    claim: int  # a status, or _FEASIBLE
    n: int
    m: int
    tolerance: float
    rounding: float  # of the data as given


_WORDS = Conditions.words()


@step
def _add_dense(c: Conditions, entries: Reals, first: int, count: int, share: float) -> None:
    """Add a matrix whose rows are the nodes from `first` on, and its transpose."""
    n, m, point, sizes, product, terms = c.n, c.m, c.point, c.sizes, c.product, c.terms
    x, x_sizes, across, across_sizes = point + m, sizes + m, product + m, terms + m
    low, high = c.low, c.high
    for p in range(first, first + count):
        if p < m and low[p] == -math.inf and high[p] == math.inf:
            continue
        row, y, y_size = entries + (p - first) * n, share * point[p], share * sizes[p]
        # A last block may run into the next row, where it meets the zeros that pad x.
        whole = min(n + BLOCK - 1, (first + count - p) * n) // BLOCK * BLOCK
        sums = negated = broadcast(0.0)
        for at in range(0, whole, BLOCK):
            part = load(row, at)
            less = minimum(part, 0.0 - part)
            sums, negated = fma(part, load(x, at), sums), fma(less, load(x_sizes, at), negated)
            if y_size:
                store(across, at, fma(y, part, load(across, at)))
                store(across_sizes, at, fma(-y_size, less, load(across_sizes, at)))
        level, size = total(sums), -total(negated)
        for j in range(whole, n):
            level, size = level + row[j] * x[j], size + abs(row[j]) * x_sizes[j]
            across[j] += y * row[j]
            across_sizes[j] += y_size * abs(row[j])
        product[p] += share * level
        terms[p] += share * size


@step
def _multiply(c: Conditions) -> None:
    n, m, point, sizes, product, terms = c.n, c.m, c.point, c.sizes, c.product, c.terms
    clear(product, m + n + BLOCK)
    clear(terms, m + n + BLOCK)
    for which in range(3):
        entries, count, first, rows, columns = matrix(c.batch, which, c.row)
        share = 1.0 if which else 0.5  # Q's symmetric part is half of it, and half its transpose
        if not address_of(rows):
            _add_dense(c, entries, first, count // n, share)
            continue
        for k in range(count):
            head, tail, entry = first + rows[k], m + columns[k], share * entries[k]
            product[head] += entry * point[tail]
            product[tail] += entry * point[head]
            terms[head] += abs(entry) * sizes[tail]
            terms[tail] += abs(entry) * sizes[head]


@step
def _find_noise(c: Conditions) -> None:
    """The residuals that the rounding of entries near 1 explains, or of the largest if less."""
    for start, stop in ((0, c.m), (c.m, c.m + c.n)):
        size = 0.0
        for p in range(start, stop):
            size = max(size, min(abs(c.point[p]) / c.scaling[p], 1.0))
        for p in range(start, stop):
            c.sizes[p] = _NOISE * size * c.scaling[p]
    _multiply(c)
    copy(c.noise, c.terms, c.m + c.n)


@step
def _max_error(c: Conditions) -> float:
    """The largest error, from the `residuals` and their terms in `sizes`."""
    residuals, sizes, noise, violated = c.residuals, c.sizes, c.noise, c.violated
    count, tolerance, is_finite = c.m + c.n, c.tolerance, True
    for p in range(count):
        residual, size = residuals[p] - noise[p], sizes[p]
        violated[p] = not residual <= tolerance * size
        is_finite &= residual + size < math.inf
        residuals[p] = residual / size if residual > 0 else 0.0
    negated = broadcast(0.0)
    for at in range(0, count, BLOCK):
        negated = minimum(negated, 0.0 - load(residuals, at))
    return -least(negated) if is_finite else math.inf


@step
def _measure_cone(c: Conditions, first: int, end: int) -> None:
    """s = b - Ax is in the second-order cone, and its Jordan product with y is zero."""
    y, s, length = c.point + first, c.product + first, end - first
    size = 0.0
    for p in range(first, end):
        c.product[p], size = c.high[p] - c.product[p], size + c.terms[p] + abs(c.high[p])
    residual = math.sqrt(dot(s + 1, s + 1, length - 1)) - s[0]
    if y[0]:
        residual = max(residual, abs(dot(s, y, length)) / y[0])
        for i in range(1, length):
            residual = max(residual, abs(s[i] + s[0] * y[i] / y[0]))
    for p in range(first, end):
        c.residuals[p], c.sizes[p] = residual, size


@step
def _error(c: Conditions) -> float:
    """Once bounds and signs are made to hold exactly."""
    n, m, point, low, high, side = c.n, c.m, c.point, c.low, c.high, c.side
    product, terms, multipliers, noise = c.product, c.terms, c.multipliers, c.noise
    sizes, residuals, q, is_finite = c.sizes, c.residuals, c.q, True
    # Each loop loads first and then selects, so that it has no branch and vectorises.
    for p in range(m):
        y, bottom, top = point[p], low[p], high[p]
        point[p] = y if abs(top if y > 0 else bottom) < math.inf else 0.0
    for p in range(m, m + n):
        x, bottom, top, way = point[p], low[p], high[p], side[p]
        is_finite &= abs(x) < math.inf
        point[p] = min(max(x, top if way > 0 else bottom), bottom if way < 0 else top)
    if not is_finite:
        return math.inf
    starts, cones = c.cone_starts, c.cones
    for k in range(cones):
        dual = point + starts[k]
        dual[0] = max(dual[0], math.sqrt(dot(dual + 1, dual + 1, starts[k + 1] - starts[k] - 1)))
    if address_of(c.scaling):
        _find_noise(c)
    for p in range(m + n):
        sizes[p] = abs(point[p])
    _multiply(c)
    for k in range(cones):
        _measure_cone(c, starts[k], starts[k + 1])
    leeway = 8 * c.rounding  # rows that depend on each other agree only as far as they were rounded
    for p in range(starts[0] if cones else m):
        y, way, level, bottom, top = point[p], side[p], product[p], low[p], high[p]
        way = y if y != 0 else way
        is_high = (way > 0) | ((way == 0) & (level >= bottom))
        bound = top if is_high else bottom
        excess = level - bound if is_high else bound - level
        size = terms[p] + (abs(bound) if abs(bound) < math.inf else 0.0)
        sizes[p], residuals[p] = (
            size,
            (abs(excess) if way != 0 else max(excess, 0.0)) - leeway * size,
        )
    has_costs = c.claim != _FEASIBLE
    for p in range(m, m + n):
        x, y, cost, bottom, top = point[p], multipliers[p], q[p], low[p], high[p]
        force, size = product[p] + cost, terms[p] + abs(cost)
        force = force if has_costs else 0.0
        is_held = ((y != 0) | (bottom == top)) & (x == (bottom if force > 0 else top))
        multipliers[p] = y = -force if is_held & (abs(force) > 4e-15 * size + noise[p]) else 0.0
        sizes[p], residuals[p] = size, abs(force + y)
    return _max_error(c)


@step
def _flush_to_zero(c: Conditions) -> bool:
    """Take the terms of the conditions that fail for rounding errors of 0, and so all as small.

    That is a guess, for `_error` to judge. False if a constant term rules it out.
    """
    n, m, point = c.n, c.m, c.point
    for p in range(m + n):
        if c.violated[p] != 0 and (c.q[p] != 0 if p >= m else c.low[p] != 0 and c.high[p] != 0):
            return False
    copy(c.sizes, c.violated, m + n)
    _multiply(c)
    for start, stop in ((0, m), (m, m + n)):
        noise = 0.0
        for p in range(start, stop):
            if c.terms[p]:
                noise = max(noise, abs(point[p]))
        for p in range(start, stop):
            if abs(point[p]) <= 30 * noise:
                point[p] = 0.0
    return True


@step
def _lacks_margin(c: Conditions) -> bool:
    """Whether a certificate's strict inequality is lost in the rounding of its terms."""
    n, m, value, size = c.n, c.m, 0.0, 0.0
    if c.claim == _INFEASIBLE:
        for p in range(m + n):
            if y := c.point[p] if p < m else c.multipliers[p]:
                bound = c.sides[p + (m + n) * (y > 0)]
                value += y * bound
                size += abs(bound) * (abs(y) if p < m else c.terms[p])
    else:
        q, curvature, noise = argument(c.batch, LINEAR, c.row, n), 0.0, 0.0
        for j in range(n):
            way = c.point[m + j]
            value, size = value + q[j] * way, size + abs(q[j] * way)
            curvature += way * c.product[m + j]
            noise += abs(way) * c.terms[m + j]
        if not curvature <= 4 * c.rounding * noise:
            return True
    return not value < -max(EXACT, 2 * c.rounding) * size


@step
def _drift(c: Conditions) -> float:
    """What to add to the error of an x so far out that any q would be lost in Qx's rounding.

    An unbounded program has such points. So a certificate is looked for first, and beats them.
    """
    cost = cost_terms = terms = gap = noise = 0.0
    for p in range(c.m):
        y, level = c.point[p], c.product[p]
        terms += abs(y * (level if y != 0 else 0.0))
    for p in range(c.m, c.m + c.n):
        x = c.point[p]
        cost, cost_terms = cost + x * c.q[p], cost_terms + abs(x * c.q[p])
        gap += x * (c.product[p] + c.q[p] + c.multipliers[p])
        terms, noise = terms + abs(x * c.multipliers[p]), noise + abs(x) * c.terms[p]
    share = (abs(gap) + 1e-16 * noise) / (cost_terms + terms)
    if not (cost < 0 and share > 1e-6):
        return 0.0
    return math.inf if share > 0.05 else max(PASSABLE / 2, 2 * c.tolerance)


@step
def _least_error(c: Conditions) -> float:
    """Of the point, or of it with exact zeros for its noise. That point is left in `best`."""
    lowest, count = math.inf, c.m + c.n
    for _ in range(4):
        error = _error(c)
        if c.claim == _OPTIMAL:
            judged = error + _drift(c)
        else:
            judged = math.inf if c.claim != _FEASIBLE and _lacks_margin(c) else error
        if judged < lowest:
            lowest = judged
            copy(c.best, c.point, count)
            copy(c.best_multipliers, c.multipliers, count)
        if error <= c.tolerance or error == math.inf or not _flush_to_zero(c):
            break
    return lowest


@step
def _recession_cone(c: Conditions) -> None:
    for p in range(c.m + c.n):
        c.low[p] = 0.0 if c.low[p] > -math.inf else c.low[p]
        c.high[p] = 0.0 if c.high[p] < math.inf else c.high[p]


@step
def _check_record(c: Conditions) -> float:
    """The error of a solution or a certificate. A solution is rewritten as it was checked."""
    n, m, record = c.n, c.m, c.batch.records + c.row * c.batch.width
    x, y, side = record + HEAD, record + (HEAD + n), record + (HEAD + m + 2 * n)
    c.claim = c.batch.status[c.row]
    if c.claim not in (_OPTIMAL, _INFEASIBLE, _UNBOUNDED):
        return math.inf
    load_sides(c.batch, c.row, c.low, c.high)
    for vector in (c.point, c.multipliers, c.side, c.q, c.best):
        clear(vector, m + n)
    if c.claim == _OPTIMAL:
        copy(c.point, y, m)
        copy(c.point + m, x, n)
        copy(c.multipliers, y, m + n)
        copy(c.side, side, m + n)
        copy(c.q + m, argument(c.batch, LINEAR, c.row, n), n)
        error = _least_error(c)
        copy(x, c.best + m, n)
        copy(y, c.best, m)
        copy(y + m, c.best_multipliers + m, n)
        for p in range(m + n):
            sign, way = y[p], side[p]
            side[p] = math.copysign(1.0, sign) if sign != 0 else way
        return error
    if c.claim == _INFEASIBLE:
        for p in range(m + n):
            if c.low[p] > c.high[p]:
                return 0.0
            c.sides[p], c.sides[m + n + p], c.multipliers[p] = c.low[p], c.high[p], 1.0
        copy(c.point, y, m)
        _recession_cone(c)
        return _least_error(c)
    copy(c.point + m, x, n)
    c.claim = _FEASIBLE
    error, c.claim = _least_error(c), _UNBOUNDED
    copy(c.point + m, y + m, n)
    _recession_cone(c)
    return max(error, _least_error(c))


@compiled
def _new_conditions(plan: Integers) -> tuple[Conditions, Integers]:
    batch = QPBatch(plan.ctypes.data)
    sizes = np.full(15, batch.m + batch.n + BLOCK)
    sizes[-1] *= 2
    memory, _ = allocate(_WORDS, sizes, 0)
    c = Conditions(address(memory))
    c.batch, c.n, c.m = batch, batch.n, batch.m
    c.rounding, c.tolerance = 0.5**batch.precision, EXACT
    graph = KKTGraph(batch.graph)
    if batch.graph != 0 and graph.cones > 0:
        c.cone_starts, c.cones, c.tolerance = graph.cone_starts, graph.cones, PASSABLE
    return c, memory


@compiled
def confirm_rows(plan: Integers, start: int, stop: int) -> None:
    """Make STALLED each status that is not beyond doubt."""
    c, memory = _new_conditions(plan)
    for c.row in range(start, stop):
        if c.batch.status[c.row] != Status.INVALID_DATA.value and _check_record(c) > c.tolerance:
            c.batch.status[c.row] = STALLED
    keep_alive(memory)


@compiled
def far_rows(records: Floats, status: Integers, n: int) -> Integers:
    """Those that failed, or whose x is so large that its rounding may hide infeasibility."""
    rows, count = np.empty(len(status), np.int64), 0
    for row in range(len(status)):
        rows[count], x = row, Reals(address(records[row])) + HEAD
        is_far = status[row] in (_OPTIMAL, _UNBOUNDED) and largest(x, n) > FAR_OUT
        count += is_far or status[row] == Status.FAILED.value
    return rows[:count]


@compiled
def find_errors(plan: Integers, scaling: Floats, errors: Floats) -> None:
    """With a row of `scaling` for each point, in which it has a floor of noise."""
    c, memory = _new_conditions(plan)
    for c.row in range(len(errors)):
        c.scaling = Reals(address(scaling[c.row]))
        errors[c.row] = _check_record(c)
    keep_alive(memory)


@compiled
def confirm_gradients(plan: Integers, start: int, stop: int) -> None:
    """With g in the place of q: make NOT_UNIQUE each status whose gradient is in doubt."""
    c, memory = _new_conditions(plan)
    n, m, batch, c.tolerance, c.claim = c.n, c.m, c.batch, PASSABLE, _OPTIMAL
    low, high = c.low, c.high
    for c.row in range(start, stop):
        record = batch.records + c.row * batch.width
        first = batch.gradients + c.row * 2 * (m + 3 * n)
        g, side, is_finite = argument(batch, LINEAR, c.row, n), record + (HEAD + m + 2 * n), True
        for p in range(m + n):
            room = 0.0 if side[p] != 0 else math.inf
            low[p], high[p] = 0.0 - room, room
        for j in range(n):
            c.q[m + j], c.point[m + j] = -g[j], -first[j]
            is_finite &= math.isfinite(g[j])
        if batch.status[c.row] != _OPTIMAL or not is_finite:
            continue
        copy(c.point, first + (m + 5 * n), m)
        clear(c.multipliers, m + n)
        if _least_error(c) > PASSABLE:
            batch.status[c.row] = NOT_UNIQUE
            continue
        copy(c.best_multipliers, c.best, m)
        for j in range(n):
            c.best[m + j] *= -1
        write_gradients(first, record, c.best + m, c.best_multipliers, n, m)
    keep_alive(memory)

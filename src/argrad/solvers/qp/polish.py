"""The polish: iterative refinement on a guessed active set, and corrections of the guess."""

import math

from argrad._runtime.jit import is_past, step
from argrad._runtime.memory import copy
from argrad._runtime.products import largest
from argrad.solvers.qp.ldl import SparseWork, factor, multiply, solve
from argrad.solvers.qp.lorentz import linearise_projection


@step
def refine(s: SparseWork) -> bool:
    """Move `point` until K times it is `target` on the active rows and the free variables.

    Sets `y`. False if there is no such point: this one then grows along what shows that.
    """
    m, size, point, product, move = s.m, s.graph.size, s.point, s.product, s.move
    shift, target, side = s.shift, s.target, s.side
    tilt = max(1e-5 * s.weight, 1.0)  # the rounding of a huge y must not reach x
    for p in range(size):
        if p < m:
            shift[p] = -s.delta_y / tilt if side[p] else -math.inf
        else:
            shift[p] = math.inf if side[p] else s.delta_x * tilt
    factor(s)
    last, change, is_solved = math.inf, math.inf, False
    for count in range(30):
        multiply(s)
        for p in range(size):
            move[p] = target[p] - product[p] if abs(shift[p]) < math.inf else 0.0
        residual, x_norm = largest(move, size), largest(point, size)
        terms = max(x_norm, largest(target, size))
        # Steps that stay as large as the answer are a drift along a singular direction.
        is_solved = residual <= 1e-13 * terms and change <= 1e-2 * terms
        is_last = count == 29 or not change < 0.7 * last or change * change <= 1e-16 * x_norm * last
        if count > 1 and is_last:
            break
        solve(s)
        last, change = change, largest(move, size)
        for p in range(size):
            point[p] += move[p]
    copy(s.y, point, m)
    checksum = 0.0  # `largest` may overlook a NaN
    for p in range(size):
        checksum += abs(point[p]) + abs(product[p])
        if p >= m:
            s.y[p] = target[p] - product[p] if side[p] else 0.0
    return is_solved and checksum < math.inf


@step
def _fix_active(s: SparseWork) -> None:
    """From `start`, with the active constraints at their bounds."""
    for p in range(s.graph.size):
        bound = s.high[p] if s.side[p] > 0 else s.low[p]
        if p >= s.m:
            s.point[p] = bound if s.side[p] else s.start[p]
        else:
            s.point[p], s.target[p] = (s.start[p], bound) if s.side[p] else (0.0, 0.0)


@step
def _correct_active_set(s: SparseWork, rounds: int) -> bool:
    """Correct `side` until the KKT conditions hold on it."""
    m, size, low, high, side, y, share = s.m, s.graph.size, s.low, s.high, s.side, s.y, s.move
    activity, diagonal = s.product, s.values + s.graph.edges
    for _ in range(rounds):
        if is_past(s.deadline_at):
            break
        _fix_active(s)
        is_solved = refine(s)
        copy(activity + m, s.point + m, size - m)
        x_norm, pull = max(largest(activity + m, size - m), 1e-4 * s.unit), 0.0
        for p in range(m, size):
            pull = max(pull, abs(s.target[p]) + abs(diagonal[p] * activity[p]))
        y_norm, least = pull + largest(y, size) + 1e-3 * x_norm, 2.0
        # As in a ratio test, only what is met first on the way from the interior point changes.
        for p in range(size):
            above, below, share[p] = activity[p] - high[p], low[p] - activity[p], math.inf
            if side[p]:
                is_solved &= abs(above if side[p] > 0 else below) <= 1e-10 * x_norm
                if low[p] < high[p] and side[p] * y[p] < -1e-12 * y_norm:
                    hold = max(side[p] * s.near_y[p], 0.0)
                    share[p] = hold / (hold - side[p] * y[p])
            elif max(above, below) > 1e-12 * x_norm:
                room = max(high[p] - s.near[p] if above > below else s.near[p] - low[p], 0.0)
                share[p] = room / (room + max(above, below))
            is_solved &= share[p] == math.inf
            least = min(least, share[p])
        if least == 2 and not is_solved:
            break
        for p in range(size):
            above, below = activity[p] - high[p], low[p] - activity[p]
            nearest = 1.0 if above > below else -1.0
            if share[p] <= 100 * least:
                side[p] = 0.0 if side[p] else nearest
            elif is_solved and low[p] == high[p]:
                side[p] = math.copysign(1.0, y[p])
            elif is_solved and side[p] * y[p] <= 1e-12 * y_norm:  # a tight one counts as active
                y[p] = 0.0
                side[p] = side[p] or nearest * (max(above, below) > -1e-12 * x_norm)
        if is_solved:
            return True
    return False


@step
def polish(s: SparseWork, rounds: int) -> bool:
    """From the interior point and its guess. Cones are curved, so they take Newton steps."""
    size, last = s.graph.size, math.inf
    copy(s.point, s.inner, size)
    for count in range(10):
        error = linearise_projection(s) if s.graph.cones else 0.0
        x_norm = max(largest(s.point + s.m, size - s.m), largest(s.point, s.m) / s.weight)
        if count and error <= 1e-12 * max(x_norm, 1e-4 * s.unit):
            return True
        copy(s.start, s.point, size)
        if (count > 2 and not error < last / 2) or not _correct_active_set(s, rounds):
            break
        last = error
    return False

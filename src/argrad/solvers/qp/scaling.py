"""Equilibration: the same scaled program results, whatever units it was given in.

As in Curtis and Reid's scaling (1972), the logarithms of the scaled data are brought near to 0 by
least squares. Reweighting then lets go of what says nothing of a scale: a regulariser, the rounding
error of a zero, a bound that stands in for none. Each number joins two nodes of a graph, whose
nodes are the rows, the variables and the constant 1.
"""

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled
from argrad._runtime.memory import Reals, address_of
from argrad.solvers.qp.plan import LINEAR, QPBatch, address, argument, load_sides, matrix

_ENTRY, _COST, _SIDE = range(3)  # kinds of number
_USUAL = 4.0  # a scaled number within 2 ** this of 1 is no outlier
_REWEIGHTINGS, _MAX_STEPS = 6, 300


@compiled
def _list_edges(plan: Integers, row: int, edges: Integers, logs: Floats) -> int:
    """Each is (head, tail, sign, kind): its number is scaled by head * tail ** sign."""
    batch = QPBatch(plan.ctypes.data)
    n, m, count = batch.n, batch.m, 0
    one, (low, high, diagonal) = m + n, np.zeros((3, m + n))

    def add(number: float, head: int, tail: int, sign: int, kind: int) -> int:
        if not 0 < abs(number) < math.inf:
            return 0
        edges[count, 0], edges[count, 1], edges[count, 2], edges[count, 3] = head, tail, sign, kind
        logs[count] = math.log2(abs(number))
        return 1

    for which in range(3):
        entries, size, first, rows, columns = matrix(batch, which, row)
        for k in range(size):
            if entries[k]:
                i, j = (rows[k], columns[k]) if address_of(rows) else divmod(k, n)
                if which:
                    count += add(entries[k], first + i, m + j, 1, _ENTRY)
                elif i == j:  # the diagonal of a semidefinite Q bounds its other entries
                    diagonal[j] += entries[k]
    q = argument(batch, LINEAR, row, n)
    for j in range(n):
        count += add(diagonal[j], m + j, m + j, 1, _COST)
        count += add(q[j], one, m + j, 1, _COST)
    load_sides(batch, row, Reals(address(low)), Reals(address(high)))
    for p in range(m + n):
        for bound in (low[p], high[p] if high[p] != low[p] else 0.0):
            count += add(bound, one, p, 1 if p < m else -1, _SIDE)
    return count


@compiled
def _fit(edges: Integers, misfits: Floats, weights: Floats, levels: Floats) -> None:
    """Move `levels`, and the `misfits` with them, to least squares by conjugate gradients."""
    (slope, bend, way, moved, shares), last = np.zeros((5, len(levels))), 1.0
    for e in range(len(edges)):
        head, tail, sign = np.uint32(edges[e, 0]), np.uint32(edges[e, 1]), edges[e, 2]
        shares[head] += weights[e]
        shares[tail] += weights[e]
        slope[head] += weights[e] * misfits[e]
        slope[tail] += weights[e] * misfits[e] * sign
    for p in range(len(levels)):
        shares[p] = 1 / shares[p] if shares[p] else 0.0
    for _ in range(_MAX_STEPS):
        size = worst = curvature = 0.0
        for p in range(len(levels)):
            move = slope[p] * shares[p]
            size, worst = size + move * slope[p], max(worst, abs(move))
        if worst < 1e-3:
            break
        for p in range(len(levels)):
            way[p], bend[p] = size / last * way[p] - slope[p] * shares[p], 0.0
        for e in range(len(edges)):  # unsigned, so that no index is tested for its sign
            head, tail, sign = np.uint32(edges[e, 0]), np.uint32(edges[e, 1]), edges[e, 2]
            change = way[head] + sign * way[tail]
            curvature += weights[e] * change * change
            bend[head] += weights[e] * change
            bend[tail] += weights[e] * change * sign
        for p in range(len(levels)):
            moved[p] += size / curvature * way[p]
            slope[p] += size / curvature * bend[p]
        last = size
    for p in range(len(levels)):
        levels[p] += moved[p]
    for e in range(len(edges)):
        misfits[e] += moved[edges[e, 0]] + edges[e, 2] * moved[edges[e, 1]]


@compiled
def _find_levels(plan: Integers, cost_weight: float, leaders: Integers, levels: Floats) -> None:
    batch = QPBatch(plan.ctypes.data)
    most = matrix(batch, 1, 0)[1] + matrix(batch, 2, 0)[1] + 4 * len(leaders)
    all_edges, logs = np.empty((most, 4), np.int32), np.empty(most)
    for row in range(len(levels)):
        count = _list_edges(plan, row, all_edges, logs)
        edges, misfits, weights = all_edges[:count], logs[:count], np.empty(count)
        for e in range(count):
            edges[e, 0], edges[e, 1] = leaders[edges[e, 0]], leaders[edges[e, 1]]
        for sweep in range(1 + _REWEIGHTINGS):
            worst = 0.0
            for e in range(count):
                kind = edges[e, 3]
                # A large entry swamps its neighbours, so it is never let go.
                excess = abs(misfits[e]) if kind == _SIDE else max(-misfits[e], 0.0)
                trust = 1 / (1 + (excess / _USUAL) ** 2) if sweep else 1.0
                weights[e] = trust * (cost_weight if kind == _COST else 1.0)
                worst = max(worst, excess)
            if sweep and worst < 2 * _USUAL:
                break
            _fit(edges, misfits, weights, levels[row])


def find_scaling(
    plan: Integers, rows: int, leaders: Integers, cost_weight: float
) -> tuple[Floats, Floats]:
    """For each row, the powers of 2 that scale the constraints and x; and that of the objective.

    A node takes the scale of its entry in `leaders`. `cost_weight` is the weight of Q and q.
    """
    levels = np.zeros((rows, len(leaders)))
    _find_levels(plan, cost_weight, leaders, levels)
    one, m = levels[:, -1:], int(plan[2])
    powers = np.hstack((levels[:, leaders[:m]] + one, levels[:, leaders[m:-1]] - one, 2 * one))
    factors = np.exp2(powers.round().clip(-1000, 1000))
    return factors[:, :-1], factors[:, -1:]

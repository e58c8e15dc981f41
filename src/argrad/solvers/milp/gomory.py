"""Gomory's mixed-integer cuts (1960), made safe in floating point.

As in Cook, Dash, Fukasawa and Goycoolea (2009), each rounding error weakens the cut. The tableau's
row is not trusted either: how far it can be from the model's rows comes off the cut's side.
"""

import numpy as np

from argrad._runtime.jit import step
from argrad._runtime.memory import Reals, clear
from argrad.solvers.milp.proofs import NEGLIGIBLE, horizon, subtract_row
from argrad.solvers.milp.state import EPSILON, LP, find_row, store_cut
from argrad.solvers.milp.tableau import ZERO, add_row

_AWAY = 0.01  # from an integer: nearer, a cut would magnify the errors of its row
_MAX_WEIGHT = 1e8
_MAX_LOSS = 1e-7  # of a cut's depth, to its errors; more leaves near-integers to branch on
_NOISE = 1e-13
_MIN_ENTRY = 1e-5  # beside the largest
_MIN_DEPTH = 1e-4
_MAX_ENTRIES = 20  # a denser cut slows each pivot by more than it saves
_MAX_CUTS = 50


@step
def _range(lp: LP, j: int, is_noise: bool) -> float:
    """How far variable j can be from the located x."""
    x = lp.job.x[j]
    farthest = max(x - lp.lower[j], lp.upper[j] - x)
    return min(farthest, horizon(lp, j)) if is_noise else farthest


@step
def _row_error(lp: LP, r: int) -> float:
    """By how much the equation of row r can fail at a feasible point."""
    job, row, residual, total = lp.job, lp.T + r * lp.stride, lp.job.vector, 0.0
    clear(residual, job.n)
    clear(job.errors, job.n)
    residual[lp.basic[r]] = 1.0
    for k in range(lp.cols):
        if lp.nonbasic[k] < job.n and abs(row[k]) > ZERO:
            residual[lp.nonbasic[k]] = -row[k]
    for k in range(lp.cols):
        if lp.nonbasic[k] >= job.n and abs(row[k]) > ZERO:
            rows, i = find_row(job, lp.nonbasic[k])
            value, error = subtract_row(job, residual, row[k], rows, i)
            total += abs(row[k]) * (abs(value - lp.at[k]) + error)
    for j in range(job.n):
        if residual[j] != 0 or job.errors[j] != 0:
            is_noise = abs(residual[j]) <= NEGLIGIBLE * job.errors[j] + _NOISE
            total += (abs(residual[j]) + EPSILON * job.errors[j]) * _range(lp, j, is_noise)
    return total


@step
def _coefficient(a: float, spacing: float, fraction: float) -> float:
    """Rounded up, for a distance from a bound that is a multiple of `spacing`, or of nothing."""
    product = a * spacing
    steps: float = np.floor(product + (1 - fraction))
    if steps == 0 or spacing == 0:
        return max(a / fraction, -a / (1 - fraction)) * (1 + 8 * EPSILON)
    part = product - steps
    error = (spacing != 1) * 2 * EPSILON * abs(product) / min(fraction, 1 - fraction)
    return (max(part / fraction, -part / (1 - fraction)) + error) / spacing * (1 + 8 * EPSILON)


@step
def _derive(lp: LP, r: int, cut: Reals) -> float:
    """Write the cut of row r as cut'x >= what is returned, which is NaN if there is no cut.

    The job's `errors` are those of its entries.
    """
    job, row = lp.job, lp.T + r * lp.stride
    fraction, side, size = lp.value[r] - np.floor(lp.value[r]), 1.0, 4 / _AWAY
    clear(cut, job.n)
    clear(job.errors, job.n)
    for k in range(lp.cols):
        variable = lp.nonbasic[k]
        if abs(row[k]) <= ZERO or lp.low[k] == lp.high[k]:
            continue
        if lp.at[k] != lp.low[k] and lp.at[k] != lp.high[k]:
            return np.nan
        way = 1.0 if lp.at[k] == lp.low[k] else -1.0
        rows, i = find_row(job, max(variable, job.n))
        spacing = 1.0 * job.model.integer[variable] if variable < job.n else rows.spacing[i]
        if variable >= job.n and spacing and np.fmod(lp.at[k], spacing):
            spacing = 0.0
        gamma = way * _coefficient(-way * row[k], spacing, fraction)
        side += gamma * lp.at[k]
        size += abs(gamma * lp.at[k]) + abs(side)
        if variable < job.n:
            cut[variable] += gamma
            job.errors[variable] += abs(cut[variable])
        elif gamma:
            subtract_row(job, cut, -gamma, rows, i)
    return side - EPSILON * (size + abs(side))


@step
def _clean_up(lp: LP, cut: Reals, side: float) -> float:
    """Give up fixed variables and tiny entries, and the errors. NaN if the cut is of no use."""
    job, largest = lp.job, 0.0
    for j in range(job.n):
        largest = max(largest, abs(cut[j]) * (lp.lower[j] < lp.upper[j]))
    squares = value = count = size = 0.0
    for j in range(job.n):
        if job.errors[j] == 0:
            continue
        farthest = abs(job.x[j]) + _range(lp, j, j >= 0)
        size += job.errors[j] * farthest
        if cut[j] != 0 and (abs(cut[j]) < _MIN_ENTRY * largest or lp.lower[j] == lp.upper[j]):
            highest = cut[j] * (lp.upper[j] if cut[j] > 0 else lp.lower[j])
            if abs(cut[j]) < _NOISE * largest:
                highest = min(highest, abs(cut[j]) * farthest)
            side, cut[j] = side - highest, 0.0
            size += 2 * abs(highest) + abs(side)
        squares, value = squares + cut[j] ** 2, value + cut[j] * job.x[j]
        count += cut[j] != 0
    job.work += 8 * job.n
    side -= EPSILON * (size + abs(side))
    is_deep = _MIN_DEPTH * np.sqrt(squares) < side - value < 1e6 * largest
    return side if is_deep and count <= _MAX_ENTRIES else np.nan


@step
def add_gomory_cuts(lp: LP) -> int:
    """Cut a located LP by the job's `fractional` rows, the deepest first."""
    job, added, depths = lp.job, 0, lp.job.column
    for e in range(job.choices):
        r = job.fractional[e]
        away = abs(lp.value[r] - np.rint(lp.value[r]))
        usable = away > _AWAY and lp.weight[r] < _MAX_WEIGHT
        depths[e] = usable * away * (1 - away) / lp.weight[r]
    for _ in range(min(job.choices, 2 * _MAX_CUTS)):
        best = 0
        for e in range(job.choices):
            best = e if depths[e] > depths[best] else best
        if depths[best] == 0 or added == _MAX_CUTS:
            break
        r, depths[best] = job.fractional[best], 0.0
        side = _clean_up(lp, job.reach, _derive(lp, r, job.reach))
        away = abs(lp.value[r] - np.rint(lp.value[r]))
        loss = np.inf if np.isnan(side) else 2 * _row_error(lp, r) / away
        if loss < _MAX_LOSS:
            side -= loss + 2 * EPSILON * abs(side)
            added += add_row(lp, store_cut(job, job.reach, side, np.inf, np.float64(0)))
    return added

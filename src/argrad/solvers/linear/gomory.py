"""Gomory's mixed-integer cuts (1960), read off the tableau."""

import numpy as np

from argrad._native import step
from argrad.solvers.linear.state import LP, add_to, find_row, store_cut
from argrad.solvers.linear.tableau import ZERO, add_row
from argrad.solvers.memory import Reals, clear

_AWAY = 0.01  # from a whole number: nearer, a cut would magnify the errors of its row
_LARGEST_WEIGHT = 1e8
_LEAST_ENTRY = 1e-5  # beside the largest
_LEAST_DEPTH = 1e-4
_MOST_ENTRIES = 20  # a denser cut slows each pivot by more than it saves
_MOST_CUTS = 50


@step
def _row_holds(lp: LP, r: int) -> bool:
    """Whether row r follows from the model's rows, to within rounding."""
    job, row, error = lp.job, lp.T + r * lp.stride, lp.job.vector
    clear(error, job.n)
    error[lp.basic[r]], offset = -1.0, 0.0
    for k in range(lp.cols):
        if lp.nonbasic[k] < job.n:
            error[lp.nonbasic[k]] += row[k]
        elif abs(row[k]) > ZERO:
            rows, i = find_row(job, lp.nonbasic[k])
            add_to(error, row[k], rows, i)
            offset += row[k] * lp.at[k]
            job.work += rows.start[i + 1] - rows.start[i]
    worst = 0.0
    for j in range(job.n):
        if lp.lower[j] < lp.upper[j]:
            worst = max(worst, abs(error[j]) * (1 + abs(job.x[j])))
        offset -= error[j] * job.x[j]
    for k in range(lp.cols):
        if lp.nonbasic[k] < job.n:
            offset += row[k] * lp.at[k]
    return max(worst, abs(offset - lp.value[r])) < 1e-11


@step
def _derive(lp: LP, r: int, cut: Reals) -> float:
    """Write the cut of row r as cut'x >= what is returned, which is NaN if there is no cut."""
    job, row = lp.job, lp.T + r * lp.stride
    fraction, side = lp.value[r] - np.floor(lp.value[r]), 1.0
    clear(cut, job.n)
    for k in range(lp.cols):
        variable = lp.nonbasic[k]
        if abs(row[k]) <= ZERO or lp.low[k] == lp.high[k]:
            continue
        if lp.at[k] != lp.low[k] and lp.at[k] != lp.high[k]:
            return np.nan
        way = 1.0 if lp.at[k] == lp.low[k] else -1.0
        rows, i = find_row(job, max(variable, job.n))
        spacing = 1.0 * job.model.integer[variable] if variable < job.n else rows.spacing[i]
        a = -way * row[k]
        if spacing and lp.at[k] / spacing == np.floor(lp.at[k] / spacing):
            part = a * spacing - np.floor(a * spacing)
            gamma = min(part / fraction, (1 - part) / (1 - fraction)) / spacing
        else:
            gamma = max(a / fraction, -a / (1 - fraction))
        side += way * gamma * lp.at[k]
        if variable < job.n:
            cut[variable] += way * gamma
        else:
            add_to(cut, way * gamma, rows, i)
            job.work += rows.start[i + 1] - rows.start[i]
    return side


@step
def _tidy(lp: LP, cut: Reals, side: float) -> float:
    """Give up fixed variables and tiny entries, and scale. NaN if the cut is then of no use."""
    job, largest = lp.job, 0.0
    for j in range(job.n):
        largest = max(largest, abs(cut[j]) * (lp.lower[j] < lp.upper[j]))
    squares = value = count = 0.0
    for j in range(job.n):
        if cut[j] != 0 and (abs(cut[j]) < _LEAST_ENTRY * largest or lp.lower[j] == lp.upper[j]):
            bound = lp.upper[j] if cut[j] > 0 else lp.lower[j]
            is_noise = abs(cut[j]) < 1e-13 * largest and abs(bound) == np.inf
            side -= 0.0 if is_noise else cut[j] * bound
            cut[j] = 0.0
        cut[j] /= largest
        squares, value, count = (
            squares + cut[j] ** 2,
            value + cut[j] * job.x[j],
            count + (cut[j] != 0),
        )
    job.work += 8 * job.n
    side /= largest
    if count > _MOST_ENTRIES:
        return np.nan
    return side if _LEAST_DEPTH * np.sqrt(squares) < side - value < 1e6 else np.nan


@step
def add_gomory_cuts(lp: LP) -> int:
    """Cut a located LP by the job's `fractional` rows, the deepest first."""
    job, added, promise = lp.job, 0, lp.job.column
    for e in range(job.choices):
        r = job.fractional[e]
        away = abs(lp.value[r] - np.rint(lp.value[r]))
        usable = away > _AWAY and lp.weight[r] < _LARGEST_WEIGHT
        promise[e] = usable * away * (1 - away) / lp.weight[r]
    for _ in range(min(job.choices, 2 * _MOST_CUTS)):
        best = 0
        for e in range(job.choices):
            best = e if promise[e] > promise[best] else best
        if promise[best] == 0 or added == _MOST_CUTS:
            break
        r, promise[best] = job.fractional[best], 0.0
        side = _tidy(lp, job.reach, _derive(lp, r, job.reach))
        if not np.isnan(side) and _row_holds(lp, r):
            added += add_row(lp, store_cut(job, job.reach, side, np.inf, np.float64(0)))
    return added

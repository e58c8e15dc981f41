"""Integer programs with hard numbers, whose optima are known by enumeration in exact arithmetic.

The points lie in a small box, which may be far from 0, or hidden in rows by a change of basis.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from argrad import InputError
from argrad.problems import MILP, Status

inf = np.inf
INSTANCES = 4
_BOXES = [(4, 2), (8, 2), (12, 2), (12, 2), (7, 3), (5, 5), (5, 5), (4, 8), (3, 16), (2, 60)]
_exact = np.vectorize(lambda x: Fraction(x) if abs(x) < inf else x, [object])


class Case(NamedTuple):
    """`data` and `costs` have a row for each instance. `points` + `offset` holds every solution."""

    problem: MILP
    data: dict
    costs: np.ndarray
    sides: np.ndarray  # by instance: row lower, row upper
    bounds: np.ndarray
    points: np.ndarray
    offset: np.ndarray


def _entries(rng, m, n):
    style, signs = rng.integers(8), rng.choice([-1, 1], (m, n)) if rng.random() < 0.5 else 1
    small = rng.integers(-9, 10, (m, n))
    if style == 0:
        return small, rng.choice(["int8", "int64", "float16", "float32"])
    if style == 1:  # weights as people write them
        return signs * rng.uniform(1, 100, (m, n)).round(2), f"float{rng.choice([16, 32, 32, 64])}"
    if style == 2:
        return signs * rng.integers(10**6, 10**9, (m, n)), rng.choice(
            ["int32", "float32", "float64"]
        )
    if style == 3:
        return signs * (10 ** rng.uniform(0, 9, (m, n))).round(), rng.choice(["int64", "float32"])
    if style == 4:  # a big M in each row
        small[np.arange(m), rng.integers(n, size=m)] = rng.choice([-1, 1], m) * 10 ** rng.integers(
            3, 10
        )
        return small, rng.choice(["int64", "float32", "float64"])
    if style == 5:  # nearly equal
        return signs * (10 ** rng.integers(3, 10) + small), rng.choice(["int64", "float64"])
    sizes = 10 ** rng.uniform(-6, 9, (m, 1) if style == 6 else (m, n))
    return rng.normal(size=(m, n)) * sizes, rng.choice(["float32", "float64"])


def _sides(rng, matrix, kinds, point):
    """Around a point of the box: tight, loose, or one step too tight."""
    m = len(matrix)
    activity = (_exact(matrix) @ _exact(point)).astype(float)
    is_whole = (matrix == matrix.round()).all(axis=1)
    size = np.where(rng.random(m) < 0.5, abs(matrix).max(axis=1), np.median(abs(matrix), axis=1))
    room = rng.exponential(size, (2, m)) * (rng.random((2, m)) < 0.7)
    room = np.where(is_whole, room.round() - (rng.random((2, m)) < 0.1), room) * (kinds != "=")
    lower, upper = activity - room[0], activity + room[1]
    return np.where(kinds == "<", -inf, lower), np.where(kinds == ">", inf, upper)


def _costs(rng, n):
    shape, style = (INSTANCES, n), rng.integers(7)
    if style == 0:
        return rng.integers(-3, 4, shape).astype(rng.choice(["int32", "float16", "float64"]))
    if style in (1, 2):
        return (rng.choice([-1, 1]) * rng.integers(1, 21, shape)).astype(rng.choice(["f4", "f8"]))
    if style == 3:
        return rng.choice([-1.0, 1.0]) * (10 ** rng.integers(5, 10) + rng.integers(0, 5, shape))
    if style == 4:
        return (rng.normal(size=shape) * 10 ** rng.uniform(0, 9, shape)).round()
    sizes = 10 ** rng.uniform(-6, 9, () if style == 5 else shape)
    return (rng.normal(size=shape) * sizes).astype(rng.choice(["float32", "float64"]))


def _unimodular(rng, n):
    """A matrix and its inverse, both whole."""
    basis, inverse = np.eye(n), np.eye(n)
    for _ in range(n):
        (i, j), step = rng.choice(n, 2, replace=False), rng.integers(-2, 3)
        basis[i] += step * basis[j]
        inverse[:, j] -= step * inverse[:, i]
    return basis, inverse


def draw(rng):
    (n, width), m = _BOXES[rng.integers(len(_BOXES))], rng.integers(1, 5)
    matrix, dtype = _entries(rng, m, n)
    matrix = (matrix * (rng.random((m, n)) < rng.choice([1, 1, 0.7]))).astype(dtype).astype(float)
    kinds = rng.choice(["<", "<", "<", ">", ">", "=", "range"], m)
    if rng.random() < 0.4:
        matrix, kinds = np.vstack([matrix, np.ones(n)]), np.append(kinds, rng.choice(["<", "="]))
    points = np.indices([width] * n).reshape(n, -1).T.astype(float)
    offset = np.full(n, -float(rng.integers(2)) * (width > 2))
    if rng.random() < 0.25:
        offset = (rng.uniform(-0.2, 1, n) * 10 ** rng.uniform(1, 9)).round()
    bounds = np.tile([offset, offset + width - 1], (INSTANCES, 1, 1))
    box = np.zeros((0, n)), np.zeros((2, 0))
    if rng.random() < 0.25:
        basis, inverse = _unimodular(rng, n)
        points, box = points @ inverse.T, (basis, basis @ offset + [[0], [width - 1]])
        bounds[:] = rng.choice([2e9, inf]) * np.array([[-1], [1]])
    how = rng.choice(["model", "model", "rows", "rhs", "bounds"])
    centres = offset + points[rng.integers(len(points), size=INSTANCES)]
    sides = np.array([np.hstack([_sides(rng, matrix, kinds, x), box[1]]) for x in centres])
    matrix = np.vstack([matrix, box[0]])
    if dtype in ("float16", "int8") and len(box[0]):
        dtype = "float32"
    sense = rng.choice(["min", "max"])
    problem = MILP((matrix.astype(dtype), *sides[0]), bounds[0], 1, sense)
    data = {}
    if how == "rhs" and "range" not in kinds and not (sides[:, 0] > sides[:, 1]).any():
        data = {"rhs": np.where(sides[:, 1] < inf, sides[:, 1], sides[:, 0])}
    elif how in ("rows", "rhs"):
        data = {"row_lower": sides[:, 0], "row_upper": sides[:, 1]}
    else:
        sides[:] = sides[0]
    if how == "bounds":
        held = rng.random((INSTANCES, 2, n)) < 0.2
        bounds = np.where(held, centres[:, None], bounds)
        data = {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    return Case(problem, data, _costs(rng, n), sides, bounds, points, offset)


def is_rounded(matrix):
    """By row: whether its entries are not exact, as float64's decimals are not."""
    return ((matrix != matrix.round()) & (matrix != matrix.astype(np.float32))).any(axis=1)


def _smallest_entries(matrix):
    return np.where(matrix != 0, abs(matrix), 1.0).min(axis=1).clip(max=1)


def feasible_points(case, row):
    """Less the offset. A row of decimals may be off by their rounding, if that is no step."""
    matrix, (lower, upper) = case.problem.matrix.toarray(), case.bounds[row] - case.offset
    points = case.points[((lower <= case.points) & (case.points <= upper)).all(axis=1)]
    sides = _exact(case.sides[row]) - _exact(matrix) @ _exact(case.offset)
    rough, activity = sides.astype(float), points @ matrix.T
    excess = np.maximum(rough[0] - activity, activity - rough[1])
    slack = 2.0**-53 * abs(points + case.offset) @ abs(matrix).T * is_rounded(matrix)
    slack *= slack < 1e-3 * _smallest_entries(matrix)
    is_whole = (matrix == matrix.round()).all(axis=1)
    error = 1e-14 * (abs(points) @ abs(matrix).T + abs(activity - excess)) * ~is_whole
    error = np.where(np.isfinite(error), error, 0.0)
    is_feasible = (excess <= slack + error).all(axis=1)
    for p in np.flatnonzero(is_feasible & (excess > slack - error).any(axis=1)):
        exact = _exact(matrix) @ _exact(points[p])
        is_feasible[p] = (np.maximum(sides[0] - exact, exact - sides[1]) <= slack[p]).all()
    return points[is_feasible]


def optimum(case, row):
    """A best solution, or None."""
    points = feasible_points(case, row)
    if not len(points):
        return None
    costs = case.costs[row].astype(float) * (1 if case.problem.sense == "min" else -1)
    return case.offset + points[np.argmin(points @ costs)]


def _fault(case, row, status, x):
    best = optimum(case, row)
    if status != Status.OPTIMAL:
        is_right = status == Status.INFEASIBLE and best is None
        return "" if is_right else f"{Status(status).name}, where the optimum is {best}"
    if (x != x.round()).any() or (x < case.bounds[row, 0]).any() or (x > case.bounds[row, 1]).any():
        return f"{x} is not whole, or out of bounds"
    matrix, (lower, upper) = case.problem.matrix.toarray(), case.sides[row]
    activity = _exact(matrix) @ _exact(x)
    excess = np.maximum(_exact(lower) - activity, activity - _exact(upper))
    is_whole = (matrix == matrix.round()).all(axis=1)
    smallest = _smallest_entries(matrix)
    if (excess > ~is_whole * (1e-9 * smallest + 2e-15 * abs(matrix) @ abs(x))).any():
        return f"{x} breaks a row by {float(excess.max())}"
    if best is None:
        return ""
    costs = case.costs[row].astype(float) * (1 if case.problem.sense == "min" else -1)
    loss = _exact(costs) @ _exact(x - best)
    size = abs(costs) @ np.maximum(abs(x), abs(best)) + abs(costs).min() * len(x)
    is_right = loss <= (0 if (costs == costs.round()).all() else 1e-11 * size)
    return "" if is_right else f"{x} is worse than {best} by {float(loss)}"


def faults(seed):
    case = draw(np.random.default_rng([1, seed]))
    try:
        info = case.problem.solve_info(case.costs, **case.data)
    except InputError as error:
        if "cannot hold" not in str(error):
            raise
        info = case.problem.solve_info(case.costs.astype(float), **case.data)
    answers = zip(info.status, np.asarray(info.solutions, float), strict=True)
    found = [_fault(case, row, *answer) for row, answer in enumerate(answers)]
    return [f"instance {row}: {fault}" for row, fault in enumerate(found) if fault]

"""The distance between two nodes, from a matrix or by one of the rules of TSPLIB (Reinelt 1991).

`data` is the matrix, (n, n), under the rule MATRIX, and else the points, (n, 2).
"""

import math

import numpy as np

from argrad._native import compiled, step
from argrad.solvers.answers import Floats, Integers

MATRIX, EUCLIDEAN, EUC_2D, CEIL_2D, ATT, GEO, MAN_2D, MAX_2D = range(8)


@step
def _radians(degrees_and_minutes: float) -> float:
    degrees = float(math.trunc(degrees_and_minutes))
    return 3.141592 * (degrees + 5 * (degrees_and_minutes - degrees) / 3) / 180  # the format's pi


@step
def _on_the_globe(a: Floats, b: Floats) -> float:
    latitude, other = _radians(a[0]), _radians(b[0])
    across = math.cos(_radians(a[1]) - _radians(b[1]))
    cosine = (1 + across) * math.cos(latitude - other) - (1 - across) * math.cos(latitude + other)
    return float(math.floor(6378.388 * math.acos(max(-1.0, min(1.0, cosine / 2))) + 1))


@step
def in_the_plane(rule: int, x: float, y: float) -> float:
    """Between two points that differ by x and y. It never falls as either grows in size."""
    if rule == ATT:
        return np.ceil(math.sqrt((x * x + y * y) / 10))  # type: ignore[no-any-return]
    x, y = abs(x), abs(y)
    straight = (
        x + y if rule == MAN_2D else max(x, y) if rule == MAX_2D else math.sqrt(x * x + y * y)
    )
    if rule == EUCLIDEAN:
        return straight
    return np.ceil(straight) if rule == CEIL_2D else np.floor(straight + 0.5)  # type: ignore[no-any-return]


@step
def between(rule: int, data: Floats, a: int, b: int) -> float:
    i, j = np.uint64(a), np.uint64(b)  # unsigned, so that Numba does not test for a negative index
    if rule == MATRIX:
        return data[i, j]  # type: ignore[no-any-return]
    if rule == GEO:
        return 0.0 if i == j else _on_the_globe(data[i], data[j])
    return in_the_plane(rule, data[i, 0] - data[j, 0], data[i, 1] - data[j, 1])


@compiled
def matrix_of(rule: int, data: Floats) -> Floats:
    matrix = np.zeros((len(data), len(data)))
    for a in range(len(data)):
        for b in range(a):
            matrix[a, b] = matrix[b, a] = between(rule, data, a, b)
    return matrix


@compiled
def cycle_lengths(rule: int, data: Floats, orders: Integers) -> Floats:
    """Of (rows, walks, width) orders, each back to its start. Staying at a node is free."""
    lengths = np.zeros(orders.shape[:2])
    for row in range(len(orders)):
        nodes = data[row]
        for walk in range(orders.shape[1]):
            for i in range(orders.shape[2]):
                a, b = orders[row, walk, i - 1], orders[row, walk, i]
                if a != b:
                    lengths[row, walk] += between(rule, nodes, a, b)
    return lengths

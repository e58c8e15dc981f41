"""The distance between two nodes, from a matrix or by one of the rules of TSPLIB (Reinelt 1991).

`data` is the matrix, (n, n), under the rule MATRIX, and else the points, (n, 2). The rules take
numbers or arrays: here they need no Numba, and `kd_tree` compiles them.
"""

from typing import Any, TypeVar

import numpy as np

from argrad._runtime.answers import Floats, Integers

MATRIX, EUCLIDEAN, EUC_2D, CEIL_2D, ATT, GEO, MAN_2D, MAX_2D = range(8)
_BLOCK = 2**14  # distances at a time, which stay in the cache
Numbers = TypeVar("Numbers", float, Floats)


def in_degrees(degrees_and_minutes: Numbers) -> Any:
    """Of a coordinate under GEO, where the digits after the point are minutes."""
    whole = np.trunc(degrees_and_minutes)
    return whole + 5 * (degrees_and_minutes - whole) / 3


def on_the_globe(north: Numbers, east: Numbers, other_north: Numbers, other_east: Numbers) -> Any:
    """Between two places in degrees."""
    pi = 3.141592  # the format's
    a, b = pi * north / 180, pi * other_north / 180
    across = np.cos(pi * east / 180 - pi * other_east / 180)
    cosine = ((1 + across) * np.cos(a - b) - (1 - across) * np.cos(a + b)) / 2
    return np.floor(6378.388 * np.arccos(np.maximum(-1.0, np.minimum(1.0, cosine))) + 1)


def in_the_plane(rule: int, x: Numbers, y: Numbers) -> Any:
    """Between two points that differ by x and y. It never falls as either grows in size."""
    if rule == ATT:
        return np.ceil(np.sqrt((x * x + y * y) / 10))
    if rule == MAN_2D:
        straight = abs(x) + abs(y)
    elif rule == MAX_2D:
        straight = np.maximum(abs(x), abs(y))
    else:
        straight = np.sqrt(x * x + y * y)
    if rule == EUCLIDEAN:
        return straight
    return np.ceil(straight) if rule == CEIL_2D else np.floor(straight + 0.5)


def between(rule: int, data: Floats, a: Integers, b: Integers) -> Any:
    """For a batch of `data`, and nodes that broadcast to (rows, ...). Staying at one is free."""
    first = np.arange(len(data)).reshape(-1, *[1] * (a.ndim - 1))
    if rule == MATRIX:
        return data[first, a, b] * (a != b)
    # As complex numbers, one gather fetches both coordinates.
    points, first = np.ascontiguousarray(data, float).view(complex), first * data.shape[1]
    p, q = points.take(first + a), points.take(first + b)
    if rule == GEO:
        return on_the_globe(*map(in_degrees, (p.real, p.imag, q.real, q.imag))) * (a != b)
    return in_the_plane(rule, p.real - q.real, p.imag - q.imag)


def matrix_of(rule: int, data: Floats) -> Floats:
    nodes, matrix = np.arange(len(data)), np.empty((len(data), len(data)))
    for rows in _blocks(len(data), len(data)):
        matrix[rows] = between(rule, data[None], nodes[None, rows, None], nodes)[0]
    return matrix


def cycle_lengths(rule: int, data: Floats, orders: Integers) -> Floats:
    """Of (rows, walks, width) orders, each back to its start."""
    lengths = np.empty(orders.shape[:2])
    for rows in _blocks(len(orders), orders[:1].size):
        own = orders[rows]
        before = np.concatenate([own[..., -1:], own[..., :-1]], -1)
        lengths[rows] = between(rule, data[rows], before, own).sum(-1)
    return lengths


def _blocks(rows: int, width: int) -> list[slice]:
    step = max(1, _BLOCK // max(width, 1))
    return [slice(start, start + step) for start in range(0, rows, step)]

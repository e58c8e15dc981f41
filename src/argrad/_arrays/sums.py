"""Sums within each instance, which every training step takes.

In a training loop each NumPy operation runs from cold caches, and a handful cost more than the
solves. So a term is written once, for one element: torch and JAX apply it to whole arrays, and for
NumPy it is compiled into a single pass.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from argrad._arrays import Array, namespace
from argrad._native import reordering


def _where(condition: Array, x: Array, otherwise: float) -> Array:
    return namespace(x).where(condition, x, otherwise)


@overload(_where)
def _(condition, x, otherwise):  # type: ignore[no-untyped-def]
    return lambda condition, x, otherwise: x if condition else otherwise


@register_jitable
def _product(costs: Array, w: Array) -> Array:
    return _where(w != 0, costs, 0.0) * w


@register_jitable
def _finite_magnitude(x: Array, _: Array) -> Array:
    return _where(abs(x) < math.inf, abs(x), 0.0)


@register_jitable
def _fraction(w: Array, _: Array) -> Array:
    return abs(w * w - w)


def _sum_of(term: Callable[[Array, Array], Array]) -> Callable[[Array, Array, int], Array]:
    # Numba caches this closure, because a plain function pickles by its name.
    @reordering
    def by_row(x: Array, y: Array) -> Array:
        sums = np.empty(len(x), x.dtype)
        for row in range(len(x)):
            total = 0.0
            for j in range(x.shape[1]):
                total += term(x[row, j], y[row, j])
            sums[row] = total
        return sums

    def total(x: Array, y: Array, rank: int) -> Any:
        if type(x) is not np.ndarray:
            return term(x, y).sum(tuple(range(-rank, 0)))
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        if x.ndim == 2 and rank == 1:
            return by_row(x, y)
        size = math.prod(x.shape[-rank:])
        return by_row(x.reshape(-1, size), y.reshape(-1, size)).reshape(x.shape[:-rank])

    return total


# Each takes two arrays of one shape, and the number of dimensions of an instance.
dot = _sum_of(_product)  # an unused infinite cost counts for nothing
finite_norm = _sum_of(_finite_magnitude)
fractionality = _sum_of(_fraction)

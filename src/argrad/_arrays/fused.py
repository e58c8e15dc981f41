"""The chains of array operations that every training step runs.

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
from argrad._native import compiled, reordering


def _where(condition: Array, x: Array, otherwise: Array) -> Array:
    return namespace(x).where(condition, x, otherwise)


@overload(_where)
def _(condition, x, otherwise):  # type: ignore[no-untyped-def]
    return lambda condition, x, otherwise: x if condition else otherwise


@register_jitable
def _difference(x: Array, costs: Array) -> Array:
    return _where(abs(costs) == math.inf, costs, x - costs)


@register_jitable
def _unless_forbidden(x: Array, costs: Array) -> Array:
    return _where(abs(costs) < math.inf, x, costs)


@register_jitable
def _product(costs: Array, w: Array) -> Array:
    return _where(w != 0, costs, 0.0) * w


@register_jitable
def _finite_magnitude(x: Array, _: Array) -> Array:
    return _where(abs(x) < math.inf, abs(x), 0.0)


@register_jitable
def _fraction(w: Array, _: Array) -> Array:
    return abs(w * w - w)


@register_jitable
def _same(total: Array) -> Array:
    return total


@register_jitable
def _one_for_zero(total: Array) -> Array:
    return _where(total > 0, total, 1.0)


def _named(loop: Any, term: Any) -> Any:
    """Numba names cache files and symbols after a function, so each closure needs its own name."""
    loop.__qualname__ = f"loop{term.__name__}"
    return loop


def _elementwise(term: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    def loop(x: Array, y: Array) -> Array:
        out = np.empty(x.shape, x.dtype)
        flat_x, flat_y, flat_out = x.ravel(), y.ravel(), out.ravel()
        for j in range(len(flat_out)):
            flat_out[j] = term(flat_x[j], flat_y[j])
        return out

    one_pass = compiled(_named(loop, term))

    def apply(x: Array, y: Array) -> Array:
        return one_pass(x, y) if type(x) is np.ndarray else term(x, y)

    return apply


def _summed(term: Callable[..., Array], finish: Callable[..., Array] = _same) -> Any:
    def loop(x: Array, y: Array, size: int) -> Array:
        flat_x, flat_y = x.ravel(), y.ravel()
        sums = np.empty(x.size // size, x.dtype)
        for row in range(len(sums)):
            own_x, own_y, total = flat_x[row * size :], flat_y[row * size :], 0.0
            for j in range(size):
                total += term(own_x[j], own_y[j])
            sums[row] = finish(total)
        return sums

    one_pass = reordering(_named(loop, term))

    def apply(x: Array, y: Array, rank: int) -> Array:
        if type(x) is not np.ndarray:
            return finish(term(x, y).sum(tuple(range(-rank, 0))))
        return one_pass(x, y, math.prod(x.shape[-rank:])).reshape(x.shape[:-rank])

    return apply


# Each takes two arrays of one shape and dtype. A sum is over the last `rank` dimensions.
subtract = _elementwise(_difference)  # an infinite cost stays as it is
forbid = _elementwise(_unless_forbidden)  # x, with the costs that are not finite
dot = _summed(_product)  # an unused infinite cost counts for nothing
finite_norm = _summed(_finite_magnitude, _one_for_zero)
fractionality = _summed(_fraction)

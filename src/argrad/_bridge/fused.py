"""The chains of array operations that every training step runs.

In a training loop each NumPy operation runs from cold caches, and a handful cost more than the
solves. So a term is written once, for one element: torch and JAX apply it to whole arrays, and for
NumPy it is compiled into a single pass.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload, register_jitable

from argrad._bridge import Array, backend_of, namespace
from argrad._runtime.jit import compiled, reordering


class Segments(NamedTuple):
    """Parts of the last dimension. `places` has their offsets; outside NumPy, each entry's id."""

    places: Array
    length: int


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
def _first(x: Array, _: Array) -> Array:
    return x


@register_jitable
def _same(total: Array) -> Array:
    return total


@register_jitable
def _one_for_zero(total: Array) -> Array:
    return _where(total > 0, total, 1.0)


def _named(loop: Any, *parts: Callable[..., Array]) -> Any:
    """Numba names cache files and symbols after a function, so each closure needs its own name."""
    loop.__qualname__ = loop.__name__ + "".join(part.__name__ for part in parts)
    return loop


def _elementwise(term: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    def loop(x: Array, y: Array, out: Array) -> None:
        for j in range(len(out)):
            out[j] = term(x[j], y[j])

    one_pass = compiled(_named(loop, term))

    def apply(x: Array, y: Array) -> Array:
        if type(x) is not np.ndarray:
            return term(x, y)
        out = np.empty(x.shape, x.dtype)
        one_pass(x.ravel(), y.ravel(), out.ravel())
        return out

    return apply


def _summed(
    term: Callable[..., Array], finish: Callable[..., Array] = _same
) -> Callable[[Array, Array, int | Segments], Array]:
    def loop(x: Array, y: Array, sums: Array) -> None:
        size, shared = len(y) // max(len(sums), 1), len(y) // max(len(x), 1)
        for row in range(len(sums)):
            own_x, own_y, total = x[row // shared * size :], y[row * size :], 0.0
            for j in range(size):
                total += term(own_x[j], own_y[j])
            sums[row] = finish(total)

    def ragged_loop(x: Array, y: Array, offsets: Array, size: int, sums: Array) -> None:
        count, shared = len(offsets) - 1, max(len(y) // max(len(x), 1), 1)
        for place in range(len(sums)):
            row, part = divmod(place, count)
            start, total = offsets[part], 0.0
            own_x, own_y = x[row // shared * size + start :], y[row * size + start :]
            for j in range(offsets[part + 1] - start):
                total += term(own_x[j], own_y[j])
            sums[place] = finish(total)

    one_pass, ragged_pass = (reordering(_named(f, term, finish)) for f in (loop, ragged_loop))

    def apply(x: Array, y: Array, rank: int | Segments) -> Array:
        if not isinstance(rank, int):
            if type(x) is not np.ndarray:
                return finish(backend_of(x).segment_sum(term(x, y), *rank))
            sums = np.empty((*y.shape[:-1], rank.length), x.dtype)
            ragged_pass(x.ravel(), y.ravel(), rank.places, y.shape[-1], sums.ravel())
            return sums
        if type(x) is not np.ndarray:
            return finish(term(x, y).sum(tuple(range(-rank, 0))))
        sums = np.empty(y.shape[:-rank], x.dtype)
        one_pass(x.ravel(), y.ravel(), sums.ravel())
        return sums

    return apply


# Each takes two arrays of one shape and dtype. A sum is over the last `rank` dimensions, or
# within `Segments`, and its first array may have 1 for the dimension before those.
subtract = _elementwise(_difference)  # an infinite cost stays as it is
forbid = _elementwise(_unless_forbidden)  # x, with the costs that are not finite
dot = _summed(_product)  # an unused infinite cost counts for nothing
total = _summed(_first)
finite_norm = _summed(_finite_magnitude, _one_for_zero)


def weighted_sum(weights: Array, z: Array, rank: int) -> Array:
    """Over the last dimension of `weights`, which z has before its last `rank`."""
    if type(z) is not np.ndarray:
        return (weights[(..., *[None] * rank)] * z).sum(-rank - 1)
    shape = z.shape[-rank:] if rank else ()
    flat = np.einsum("...s,...sj->...j", weights, z.reshape(*weights.shape, math.prod(shape)))
    return flat.reshape(weights.shape[:-1] + shape)

"""Keeps the integers of a solution from being rounded to the dtype of its costs."""

from collections.abc import Callable

import numpy as np

from argrad._bridge import Array, DType, backend_of, namespace
from argrad._runtime.answers import Floats
from argrad.errors import InputError, row_name

# The bits of the significand, and the largest number.
_FORMATS = {"bfloat16": (8, 3.38e38), "float16": (11, 65504.0), "float32": (24, 3.4e38)}
FLOAT32_INTEGERS = 2**24  # it holds all up to this


def name_of(dtype: DType) -> str:
    return str(dtype).removeprefix("torch.")


def epsilon_of(x: object) -> float:
    """A bound on the relative error from rounding to the dtype of x, and then adding a little."""
    return 2.0 ** (2 - _FORMATS.get(name_of(getattr(x, "dtype", None)), (53, 0))[0])


def looks_half(x: Array, total: Callable[[Array], Array] = np.sum) -> Array:
    """For each instance, whether it has fractions, all with as few digits as half precision keeps.

    That is the only trace left of an array that was stored so, and then widened. `total` sums
    within an instance.
    """
    xp, cast = namespace(x), backend_of(x).cast
    x = xp.where((abs(x) >= 2.0**-14) & (abs(x) <= _FORMATS["float16"][1]), x, 0.0)
    is_longer = cast(cast(x, xp.float16), x.dtype) != x
    return (total(cast(is_longer, x.dtype)) == 0) & (total(x % 1) > 0)


def unrounded(given: Array, own: Floats) -> Floats:
    """In float64. An entry that is the model's own decimal in float32 has not been changed."""
    given = np.asarray(given)
    if given.dtype != np.float32:
        return np.asarray(given, np.float64)
    with np.errstate(over="ignore"):
        return np.where((given == own.astype(np.float32)) & (own != np.round(own)), own, given)


def holds(dtype: DType, largest: float) -> bool:
    """Whether a float dtype has every integer up to `largest`."""
    return bool(largest <= 2 ** _FORMATS.get(name_of(dtype), (53, 0))[0])


def lost_in(dtype: str, w: Floats, integers: Array = True) -> Array:
    """Which entries overflow in `dtype`, or are integers among `integers` that it rounds."""
    bits, most = _FORMATS.get(dtype, (53, np.inf))
    if not (is_large := abs(w) > 2**bits).any():
        return is_large
    digits = np.frexp(w)[0] * 2.0**bits
    return (integers & (w == np.rint(w)) & (digits != np.rint(digits))) | (abs(w) > most)


def check_held(dtype: str, w: Floats, integers: Array, rank: int) -> None:
    if (lost := lost_in(dtype, w, integers)).any():
        place = tuple(np.argwhere(lost)[0].tolist())
        raise InputError(
            f"The solution of {row_name(place[:-rank])} has {w[place]:.17g} at "
            f"{list(place[-rank:])}, which {dtype} cannot hold. Pass the costs in float64 (in JAX, "
            "with jax_enable_x64).",
            place[:-rank],
        )

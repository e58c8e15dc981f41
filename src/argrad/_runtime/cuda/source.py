"""Makes a device function of the Python source that the CPU compiles.

The code stays as it is. Its global names are bound anew: to device functions for the steps that it
calls, and to stand-ins for the few things that a device lacks or does in another way.
"""

import ctypes
import dis
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import config, cuda
from numba.cuda.np.numpy_support import carray
from numba.extending import is_jitted

from argrad._runtime.cuda.batch import MAX_WORDS, WARP
from argrad._runtime.jit import pointer

IS_SIMULATED = bool(config.ENABLE_CUDASIM)


def view(address: int, count: int, stride: int, dtype: Any) -> Any:
    """A vector in the device's memory, whose entries lie `stride` entries apart."""
    return carray(pointer(address), (count, stride), dtype)[:, 0]


def _reals(address: int) -> Any:
    return view(address, MAX_WORDS, WARP, np.float64)


def _store(vector: Any, at: int, x: float) -> None:
    vector[at] = x


_STAND_INS: dict[str, Any] = {
    # A device's own pass over a NaN, which sums that overflow can give.
    "min": lambda x, y: y if y < x else x,
    "max": lambda x, y: y if y > x else x,
    "is_past": lambda _: False,  # a device gets no instance that runs for long
    # A SIMD vector becomes one number: the threads of a warp are the lanes.
    "BLOCK": 1,
    "Reals": _reals,
    "broadcast": lambda x: x,
    "minimum": lambda x, y: x if x < y else y,
    "least": lambda x: x,
    "if_below": lambda x, y, value: value if x < y else 0.0,
    "load": lambda vector, at: vector[at],
    "store": _store,
    "view": view,
}
if IS_SIMULATED:  # which runs Python, and so no intrinsics
    _STAND_INS |= {
        "pointer": ctypes.c_void_p,
        "lowest_bit": lambda bits: int(bits & -bits).bit_length() - 1,
        "bit_count": lambda bits: int(bits).bit_count(),
    }


def rebound(function: Callable[..., Any], **own: Any) -> Any:
    """A copy of `function` whose global names mean what they must on a device."""
    names = function.__globals__ | own
    for name in {op.argval for op in dis.get_instructions(function) if op.opname == "LOAD_GLOBAL"}:
        if name in _STAND_INS:
            value = _STAND_INS[name]
            names[name] = for_device(value) if type(value) is FunctionType else value
        elif is_jitted(names.get(name)):
            names[name] = for_device(names[name].py_func)
    return FunctionType(function.__code__, names)


@cache
def for_device(function: Callable[..., Any]) -> Any:
    copy = rebound(function)
    if IS_SIMULATED:
        return np.errstate(all="ignore")(copy)
    # A device function may not return an array of its own making.
    return cuda.jit(device=True, inline="always" if function in (view, _reals) else "never")(copy)

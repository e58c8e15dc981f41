"""Calls a host call's C function from a compiled XLA program, with no Python in between.

The records below mirror xla/ffi/api/c_api.h, as shipped in jaxlib. That interface is versioned,
and XLA refuses a handler of a version that it no longer supports.
"""

import ctypes
from functools import cache
from typing import Any

import jax
import numpy as np
from numba import carray, types

from argrad._bridge._values import Array, Arrays
from argrad._runtime.jit import c_address, call_address, compiled, pointer

_TARGET = "argrad_c_function"
_API_MAJOR, _API_MINOR = 0, 1
_METADATA_EXTENSION = 1
_F32 = 11


def _record(words: str, int32: str = "") -> np.dtype[Any]:
    """Every structure starts with its size and its extensions, and then has these fields."""
    names = ["struct_size", "extension", *words.split()]
    fields = [(name, np.int32 if name in int32.split() else np.int64) for name in names]
    return np.dtype(fields, align=True)


_FRAME = _record(
    "api context stage"
    " args_struct args_extension args_size args_types args"
    " rets_struct rets_extension rets_size rets_types rets"
    " attrs_struct attrs_extension attrs_size attrs_types attrs_names attrs",
    int32="stage",
)
_BUFFER = _record("dtype data rank dims", int32="dtype")
_METADATA = _record("version_extension major minor traits", int32="major minor traits")
_EXTENSION = np.dtype(
    [("struct_size", np.int64), ("type", np.int32), ("next", np.int64), ("metadata", np.int64)],
    align=True,
)


@compiled
def _word(address: int, index: int) -> Any:
    return carray(pointer(address), index + 1, np.int64)[index]


def _handler(frame_at: int) -> int:
    """Returns a null XLA_FFI_Error: a failure is a False in the second result."""
    frame = carray(pointer(frame_at), 1, _FRAME)[0]
    if frame["extension"]:
        extension = carray(pointer(frame["extension"]), 1, _EXTENSION)[0]
        if extension["type"] == _METADATA_EXTENSION:
            metadata = carray(pointer(extension["metadata"]), 1, _METADATA)[0]
            metadata["major"], metadata["minor"], metadata["traits"] = _API_MAJOR, _API_MINOR, 0
            return 0
    x = carray(pointer(_word(frame["args"], 0)), 1, _BUFFER)[0]
    y = carray(pointer(_word(frame["rets"], 0)), 1, _BUFFER)[0]
    done = carray(pointer(_word(frame["rets"], 1)), 1, _BUFFER)[0]
    # Attributes come sorted by name, each a pair of a dtype and a pointer to the value.
    context = _word(_word(_word(frame["attrs"], 0), 1), 0)
    function = _word(_word(_word(frame["attrs"], 1), 1), 0)
    count = 1
    for axis in range(x["rank"]):
        count *= _word(x["dims"], axis)
    itemsize = 4 if x["dtype"] == _F32 else 8
    succeeded = call_address(function, (context, count, itemsize, x["data"], y["data"]))
    carray(pointer(done["data"]), 1, np.uint8)[0] = succeeded
    return 0


@cache
def is_available() -> bool:
    handler = ctypes.c_void_p(c_address(_handler, types.int64))
    try:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    return True


def call(c_function: tuple[int, int], x: Array) -> tuple[Arrays, Array]:
    """The result for a float32 or float64 array, and whether it is valid."""
    results = (jax.ShapeDtypeStruct(x.shape, x.dtype), jax.ShapeDtypeStruct((), np.bool_))
    function, context = c_function
    y, is_valid = jax.ffi.ffi_call(_TARGET, results)(
        x, context=np.int64(context), function=np.int64(function)
    )
    return (y,), is_valid

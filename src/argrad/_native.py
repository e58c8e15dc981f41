"""How argrad uses Numba: cached compilation, calls through addresses, and a clock.

Numba's disk cache misses for a function that takes another as an argument, so a function that is
chosen at run time is called by its address.
"""

import ctypes
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _imported_source(module: str) -> int:
    """A checksum of the files of ours that `module` imports names from, and of theirs in turn."""
    homes = {str(getattr(value, "__module__", "")) for value in vars(sys.modules[module]).values()}
    checksum = 0
    for home in sorted(home for home in homes - {module} if home.startswith("argrad.")):
        source = Path(str(sys.modules[home].__file__)).read_bytes()
        checksum = zlib.crc32(source, checksum ^ _imported_source(home))
    return checksum


def _cached(decorator: Any, function: Any, *signature: Any, **options: Any) -> Any:
    # Numba watches a function's own file only, but names its cache after the function.
    function.__qualname__ += f"_{_imported_source(function.__module__):08x}"
    options["error_model"] = "numpy"
    try:
        return decorator(*signature, cache=True, **options)(function)
    except RuntimeError:  # Numba found no folder that it may write to
        return decorator(*signature, **options)(function)


def compiled(function: Function) -> Function:
    """Compile on first call, to run without the GIL."""
    return cast(Function, _cached(numba.njit, function, nogil=True))


def reordering(function: Function) -> Function:
    """Like `compiled`, but free to add in any order, so that a sum vectorises."""
    return cast(Function, _cached(numba.njit, function, nogil=True, fastmath={"reassoc"}))


def step(function: Function) -> Function:
    """Compile a part of a kernel that allocates nothing, and so need not count references."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, _cached(numba.njit, function, **options))


@compiled
def keep_alive(memory: Any) -> None:
    """Numba frees an array after its last mention, whatever still points into it."""


_c_functions: dict[Callable[..., Any], Any] = {}  # the machine code lives as long as these do


def c_address(function: Callable[..., Any], *argument_types: Any) -> int:
    """Compile `function`, which returns an integer, for `call_address` or for a C caller."""
    if function not in _c_functions:
        c_function = _cached(numba.cfunc, function, types.int64(*argument_types))
        _c_functions.setdefault(function, c_function)
    return int(_c_functions[function].address)


@intrinsic
def call_address(_context: Any, address: Any, arguments: Any) -> Any:
    """In compiled code, call a `c_address` with a tuple of exactly its argument types."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        value_types = [context.get_value_type(argument) for argument in arguments]
        function_type = ir.FunctionType(ir.IntType(64), value_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        return builder.call(function, unpacked)

    return types.int64(address, arguments), generate


@intrinsic
def pointer(_context: Any, address: Any) -> Any:
    """In compiled code, turn an address into what `numba.carray` takes."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def lowest_bit(_context: Any, bits: Any) -> Any:
    """The place of the lowest 1 in a 64-bit number that is not 0."""
    return types.int64(bits), lambda _c, builder, _s, v: builder.cttz(v[0], ir.IntType(1)(1))


@intrinsic
def bit_count(_context: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, v: builder.ctpop(v[0])


# The clock behind `time.monotonic_ns`. It needs no GIL, and writes to its first argument.
_CLOCK = (
    "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClockWithInfo"
)
binding.add_symbol("argrad_clock", ctypes.cast(ctypes.pythonapi[_CLOCK], ctypes.c_void_p).value)


def _read_clock(builder: Any) -> Any:
    time = cgutils.alloca_once(builder, ir.IntType(64))
    function_type = ir.FunctionType(ir.IntType(32), [time.type, time.type])
    clock = cgutils.get_or_insert_function(builder.module, function_type, "argrad_clock")
    builder.call(clock, [time, time.type(None)])
    return builder.load(time)


@intrinsic
def now(_context: Any) -> Any:
    """In compiled code, `time.monotonic_ns()`."""
    return types.int64(), lambda _context, builder, _signature, _values: _read_clock(builder)


@intrinsic
def is_past(_context: Any, _deadline_at: Any) -> Any:
    """In compiled code, whether `now()` is past the word at an address, which others may set."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.icmp_signed(
            ">", _read_clock(builder), builder.load_atomic(word, "monotonic", 8)
        )

    return types.boolean(types.int64), generate

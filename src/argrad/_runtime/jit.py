"""How argrad uses Numba: cached compilation, calls through addresses, and a clock.

Numba's disk cache misses for a function that takes another as an argument, so a function that is
chosen at run time is called by its address.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from argrad._runtime.jit_cache import cached_c_function, cached_function

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy"}  # a division by zero raises nothing


def compiled(function: Function) -> Function:
    """Compile on first call, to run without the GIL."""
    return cast(Function, cached_function(function, nogil=True, **_OPTIONS))


def reordering(function: Function) -> Function:
    """Like `compiled`, but free to add in any order, so that a sum vectorises."""
    return cast(Function, cached_function(function, nogil=True, fastmath={"reassoc"}, **_OPTIONS))


def step(function: Function) -> Function:
    """Compile a part of a kernel that allocates nothing, and so need not count references."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, cached_function(function, **options, **_OPTIONS))


@compiled
def keep_alive(memory: Any) -> None:
    """Numba frees an array after its last mention, whatever still points into it."""


_c_functions: dict[Callable[..., Any], Any] = {}  # the machine code lives as long as these do


def c_address(function: Callable[..., Any], *argument_types: Any) -> int:
    """Compile `function`, which returns an integer, for `call_address` or for a C caller."""
    if function not in _c_functions:
        c_function = cached_c_function(function, types.int64(*argument_types), **_OPTIONS)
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


# The clock behind `time.perf_counter_ns`: on Windows, before Python 3.13, the monotonic one ticks
# every 15.6 ms. It needs no GIL, and writes to its first argument.
_CLOCK = (
    "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo"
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
    """In compiled code, `time.perf_counter_ns()`."""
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

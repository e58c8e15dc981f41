"""How argrad uses Numba: cached compilation, calls through addresses, and a clock.

Numba's disk cache misses for a function that takes another as an argument, so a function that is
chosen at run time is called by its address.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from argrad._runtime.compiler import bounds_checks  # noqa: F401  # in place before any kernel compiles
from argrad._runtime.compiler.cache import cached_c_function, cached_function
from argrad._runtime.compiler.llvm import (
    WORD,
    Builder,
    Context,
    Kind,
    Lowering,
    Signature,
    Value,
    Values,
    call,
    items,
    stack_slot,
)
from argrad._runtime.compiler.numba_internals import lean_options
from argrad._runtime.cpython_internals import clock_address

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy"}  # a division by zero raises nothing
_LEAN = lean_options()


def compiled(function: Function) -> Function:
    """Compile on first call, to run without the GIL."""
    return cast(Function, cached_function(function, nogil=True, **_OPTIONS))


def reordering(function: Function) -> Function:
    """Like `compiled`, but free to reassociate sums, so that they vectorise."""
    return cast(Function, cached_function(function, nogil=True, fastmath={"reassoc"}, **_OPTIONS))


def step(function: Function) -> Function:
    """Compile a part of a kernel that allocates nothing, and so need not count references."""
    return cast(Function, cached_function(function, **_LEAN, **_OPTIONS))


def nonliteral(number: int) -> int:
    """A constant to pass as an argument. For a literal, Numba would compile the callee again."""
    return cast(int, np.int64(number))


@compiled
def keep_alive(memory: object) -> None:
    """Numba frees an array after its last mention, whatever still points into it."""


_c_functions: dict[Callable[..., Any], Any] = {}  # the machine code lives as long as these do


def c_address(function: Callable[..., Any], *argument_types: Kind) -> int:
    """Compile `function`, which returns an integer, for `call_address` or for a C caller."""
    if function not in _c_functions:
        c_function = cached_c_function(function, types.int64(*argument_types), **_OPTIONS)
        _c_functions.setdefault(function, c_function)
    return int(_c_functions[function].address)


@intrinsic
def call_address(_context: Context, address: Kind, arguments: Kind) -> Lowering:
    """In compiled code, call a `c_address` with a tuple of exactly its argument types."""

    def generate(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        value_types = [context.get_value_type(argument) for argument in arguments]
        function_type = ir.FunctionType(WORD, value_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        return builder.call(function, items(builder, values[1]))

    return types.int64(address, arguments), generate


@intrinsic
def pointer(_context: Context, address: Kind) -> Lowering:
    """In compiled code, turn an address into what `numba.carray` takes."""

    def generate(context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def lowest_bit(_context: Context, bits: Kind) -> Lowering:
    """The number of trailing zeros of a 64-bit integer that is not 0."""
    return types.int64(bits), lambda _c, builder, _s, v: builder.cttz(v[0], ir.IntType(1)(1))


@intrinsic
def bit_count(_context: Context, _bits: Kind) -> Lowering:
    return types.int64(types.int64), lambda _c, builder, _s, v: builder.ctpop(v[0])


binding.add_symbol("argrad_clock", clock_address())


def _read_clock(builder: Builder) -> Value:
    time = stack_slot(builder, WORD)
    call(builder, "argrad_clock", ir.IntType(32), time, time.type(None))
    return builder.load(time)


@intrinsic
def now(_context: Context) -> Lowering:
    """In compiled code, `time.perf_counter_ns()`."""
    return types.int64(), lambda _context, builder, _signature, _values: _read_clock(builder)


@intrinsic
def is_past(_context: Context, _deadline_at: Kind) -> Lowering:
    """In compiled code, whether `now()` is past the word at an address, which others may set."""

    def generate(_context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        word = builder.inttoptr(values[0], WORD.as_pointer())
        return builder.icmp_signed(
            ">", _read_clock(builder), builder.load_atomic(word, "monotonic", 8)
        )

    return types.boolean(types.int64), generate

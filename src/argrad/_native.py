"""How argrad uses Numba: cached compilation, and calls through addresses.

Numba's disk cache misses for a function that takes another as an argument, and goes stale when a
callee in another file changes. So compiled code in one file reaches another by address only.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def _cached(decorator: Any, function: Any, *signature: Any, **options: Any) -> Any:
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

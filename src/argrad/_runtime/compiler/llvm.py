"""The types and helpers that intrinsics share, on llvmlite's public API."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types

Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Values = Sequence[Value]
Kind: TypeAlias = types.Type  # what an intrinsic gets for each argument: its Numba type
Context: TypeAlias = Any  # Numba exports no class for its typing and lowering contexts,
Signature: TypeAlias = Any  # nor for a signature
Lowering = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value | None]]

WORD = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()


def call(builder: Builder, name: str, result: ir.Type, *values: Value) -> Value:
    """Call a C function or an LLVM intrinsic, and declare it if that is the first call."""
    kind = ir.FunctionType(result, [value.type for value in values])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, values)


def stack_slot(builder: Builder, kind: ir.Type) -> Value:
    """Allocated in the entry block, so that a loop does not grow the stack."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def constant(builder: Builder, name: str, value: ir.Constant) -> Value:
    """A pointer to read-only data."""
    data = ir.GlobalVariable(builder.module, value.type, builder.module.get_unique_name(name))
    data.linkage, data.global_constant, data.initializer = "internal", True, value
    return data


def items(builder: Builder, aggregate: Value) -> list[Value]:
    """Of a tuple."""
    return [builder.extract_value(aggregate, i) for i in range(len(aggregate.type.elements))]

"""Pointers to SIMD vectors, for kernels whose lanes hold eight instances of one computation."""

import operator

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from argrad._runtime.compiler.bounds_checks import checked
from argrad._runtime.compiler.llvm import Builder, Context, Kind, Lowering, Signature, Value, Values
from argrad._runtime.memory import _Pointer, _PointerType, _register
from argrad._runtime.simd import _EIGHT, _define, _emit


class _VectorsType(_PointerType):
    pass


class Vectors(_Pointer[float]):
    """An item is a vector. `copy` and `clear` count words, of which an item has BLOCK."""


register_model(_VectorsType)(models.PointerModel)
_register(Vectors, _VectorsType(_EIGHT))
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.isub, ir.IRBuilder.fsub)
_define(operator.imul, ir.IRBuilder.fmul)


@lower_builtin(operator.getitem, _VectorsType, types.Integer)
def _get_vector(_context: Context, builder: Builder, _: Signature, values: Values) -> Value:
    return builder.load(checked(builder, builder.gep(values[0], [values[1]])), align=8)


@lower_builtin(operator.setitem, _VectorsType, types.Integer, types.Any)
def _set_vector(_context: Context, builder: Builder, _: Signature, values: Values) -> None:
    builder.store(values[2], checked(builder, builder.gep(values[0], [values[1]])), align=8)


def _maximum(builder: Builder, x: Value, y: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@intrinsic
def maximum(_context: Context, x: Kind, y: Kind) -> Lowering:
    """y, where either is NaN."""
    return _emit(_EIGHT, (x, y), _maximum)


@intrinsic
def absolute(_context: Context, x: Kind) -> Lowering:
    return _emit(_EIGHT, (x,), lambda builder, x: _maximum(builder, builder.fneg(x), x))

"""Sixteen floats held in vector registers, and two bit instructions.

LLVM does not vectorise a loop as short as a row of a small distance matrix, so these say it
outright. They work on any processor, on contiguous float64 arrays, and check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("argrad.Lanes")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer())


@intrinsic
def load_plus(_context: Any, array: Any, _at: Any, _term: Any) -> Any:
    """array[at : at + LANES] + term"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = ir.Constant(_VECTOR, None)
        for lane in range(LANES):
            terms = builder.insert_element(terms, values[2], ir.IntType(32)(lane))
        loaded = builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)
        return builder.fadd(loaded, terms)

    return _Lanes()(array, types.int64, types.float64), generate


@intrinsic
def minimum(_context: Any, a: Any, b: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return a(a, b), generate


@intrinsic
def store(_context: Any, array: Any, _at: Any, lanes: Any) -> Any:
    """array[at : at + LANES] = lanes"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=8)

    return types.none(array, types.int64, lanes), generate


@intrinsic
def lowest_bit(_context: Any, _bits: Any) -> Any:
    """The place of the lowest 1 in a number that is not 0."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@intrinsic
def bit_count(_context: Any, _bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate

"""Eight floats in vector registers, with arithmetic and an exponential.

Numba has no vector exp, and LLVM leaves most of a short row to scalar code. These work on any
processor and check no bounds. A plain number stands for eight copies of itself.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from argrad.solvers.memory import BLOCK, _lanes, _spread

_REALS = ir.VectorType(ir.DoubleType(), BLOCK)
_WORDS = ir.VectorType(ir.IntType(64), BLOCK)
_ALIGNMENT = ir.IntType(32)(8)
_LEAST_EXPONENT = -300.0  # leaves room to multiply results without slow, subnormal numbers
_LOG_2 = (0.693147180369123816490, 1.90821492927058770002e-10)  # the first has 32 bits


class _Octet(types.Type):  # type: ignore[misc]
    pass


register_model(_Octet)(lambda manager, kind: models.PrimitiveModel(manager, kind, _REALS))
_OCTET = _Octet("argrad.Octet")


def _emit(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        octets = [_spread(builder, x) if x.type == ir.DoubleType() else x for x in values]
        return build(builder, *octets)

    return result(*kinds), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _fma(builder: Any, *values: Any) -> Any:
    return _call(builder, "llvm.fmuladd.v8f64", _REALS, *values)


def _lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _define(symbol: Any, instruction: Any) -> None:
    @intrinsic
    def operation(_context: Any, x: Any, y: Any) -> Any:
        return _emit(_OCTET, (x, y), instruction)

    @overload(symbol)
    def _(x, y):  # type: ignore[no-untyped-def]
        return (lambda x, y: operation(x, y)) if _OCTET in (x, y) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


@intrinsic
def spread(_context: Any, x: Any) -> Any:
    return _emit(_OCTET, (x,), lambda _builder, x: x)


@intrinsic
def fma(_context: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z"""
    return _emit(_OCTET, (x, y, z), _fma)


@intrinsic
def lesser(_context: Any, x: Any, y: Any) -> Any:
    return _emit(_OCTET, (x, y), _lesser)


@intrinsic
def if_below(_context: Any, x: Any, y: Any, value: Any) -> Any:
    """value if x < y, else 0"""

    def build(builder: Any, x: Any, y: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), value, _REALS(None))

    return _emit(_OCTET, (x, y, value), build)


def _fold(builder: Any, combine: Any, x: Any) -> Any:
    for half in (4, 2, 1):
        x = combine(builder, x, _lanes(builder, x, (lane ^ half for lane in range(BLOCK))))
    return builder.extract_element(x, ir.IntType(32)(0))


@intrinsic
def total(_context: Any, x: Any) -> Any:
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, ir.IRBuilder.fadd, x))


@intrinsic
def least(_context: Any, x: Any) -> Any:
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, _lesser, x))


@intrinsic
def exp(_context: Any, x: Any) -> Any:
    """For x up to 700, and 0 below -300. With x = k log 2 + r, it is 2^k times a series in r."""

    def build(builder: Any, x: Any) -> Any:
        def octet(number: float) -> Any:
            return _REALS([number] * BLOCK)

        rounder = octet(1.5 * 2**52)  # a sum with it has k in its lowest bits
        rounded = _fma(builder, x, octet(1 / math.log(2)), rounder)
        k, r = builder.fsub(rounded, rounder), x
        for part in _LOG_2:
            r = _fma(builder, k, octet(-part), r)
        series = octet(1 / math.factorial(12))
        for power in range(11, -1, -1):
            series = _fma(builder, series, r, octet(1 / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(rounded, _WORDS), _WORDS([52] * BLOCK))
        result = builder.bitcast(builder.add(builder.bitcast(series, _WORDS), exponent), _REALS)
        return builder.select(
            builder.fcmp_ordered(">", x, octet(_LEAST_EXPONENT)), result, octet(0.0)
        )

    return _emit(_OCTET, (x,), build)


@intrinsic
def as_singles(_context: Any, row: Any) -> Any:
    """For a pointer to what really is float32."""
    singles = ir.FloatType().as_pointer()
    return _emit(
        types.CPointer(types.float32), (row,), lambda builder, x: builder.bitcast(x, singles)
    )


def _place(builder: Any, row: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(row, [at]), _REALS.as_pointer())


def _inside(builder: Any, at: Any, end: Any) -> tuple[Any, Any]:
    """Whether all lanes are before the end, and which are: masks are slow on some processors."""
    left = builder.sub(end, at)
    lanes = builder.icmp_signed("<", _WORDS(list(range(BLOCK))), _spread(builder, left))
    return builder.icmp_signed(">=", left, left.type(BLOCK)), lanes


@intrinsic
def load(_context: Any, row: Any, _at: Any) -> Any:
    def build(builder: Any, row: Any, at: Any) -> Any:
        return builder.load(_place(builder, row, at), align=8)

    return _emit(_OCTET, (row, types.int64), build)


@intrinsic
def store(_context: Any, row: Any, _at: Any, x: Any) -> Any:
    def build(builder: Any, row: Any, at: Any, x: Any) -> None:
        builder.store(x, _place(builder, row, at), align=8)

    return _emit(types.void, (row, types.int64, x), build)


@intrinsic
def load_until(_context: Any, row: Any, _at: Any, _end: Any, fill: Any) -> Any:
    """For a row without padding: the lanes from `end` on get `fill`."""

    def build(builder: Any, row: Any, at: Any, end: Any, fill: Any) -> Any:
        place, (whole, lanes) = _place(builder, row, at), _inside(builder, at, end)
        x = cgutils.alloca_once(builder, _REALS)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(place, align=8), x)
            with masked:
                name = "llvm.masked.load.v8f64.p0"
                builder.store(_call(builder, name, _REALS, place, _ALIGNMENT, lanes, fill), x)
        return builder.load(x)

    return _emit(_OCTET, (row, types.int64, types.int64, fill), build)


@intrinsic
def store_until(_context: Any, row: Any, _at: Any, _end: Any, x: Any) -> Any:
    def build(builder: Any, row: Any, at: Any, end: Any, x: Any) -> None:
        place, (whole, lanes) = _place(builder, row, at), _inside(builder, at, end)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(x, place, align=8)
            with masked:
                name = "llvm.masked.store.v8f64.p0"
                _call(builder, name, ir.VoidType(), x, place, _ALIGNMENT, lanes)

    return _emit(types.void, (row, types.int64, types.int64, x), build)

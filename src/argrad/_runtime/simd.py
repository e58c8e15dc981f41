"""Eight floats in vector registers, with arithmetic, exp, log and random numbers.

Numba has no vector exp, and LLVM leaves most of a short row to scalar code. These work on any
processor. Only `bounds_checks` checks an index. A plain number stands for eight copies of itself.

`load` from float32 gives sixteen floats instead. Those serve only in arithmetic, `fma`, `total`,
`if_below`, `exp`, `store`, and rows of float32.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from argrad._runtime.bounds_checks import checked

BLOCK = 8
_WORD = ir.IntType(64)
_REALS = ir.VectorType(ir.DoubleType(), BLOCK)
_SINGLES = ir.VectorType(ir.FloatType(), BLOCK)
_SIXTEEN_SINGLES = ir.VectorType(ir.FloatType(), 2 * BLOCK)
_WORDS = ir.VectorType(_WORD, BLOCK)
_ALIGNMENT = ir.IntType(32)(4)
# The bits of a fraction, the degree of the series, the least exponent, and log 2 with a short first
# part. -300 leaves room to multiply results without slow, subnormal numbers.
_REAL_EXP = 52, 12, -300.0, (0.693147180369123816490, 1.90821492927058770002e-10)
_SINGLE_EXP = 23, 7, -87.0, (355 / 512, math.log(2) - 355 / 512)
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of the root of 1/2
GAMMA = 0x9E3779B97F4A7C15 - 2**64  # what each random number adds to the state
# For each byte, the places of its ones, a byte for each.
_ONES = ir.ArrayType(_WORD, 256)(
    [
        sum(p << 8 * i for i, p in enumerate(b for b in range(8) if mask >> b & 1))
        for mask in range(256)
    ]
)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, code: Any) -> None:
        super().__init__(name)
        self.code = code


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.code))
_OCTET, _SIXTEEN = _Vector("argrad.Octet", _REALS), _Vector("argrad.Sixteen", _SIXTEEN_SINGLES)


def _vector_for(*kinds: Any) -> Any:
    is_single = any(x == _SIXTEEN or getattr(x, "dtype", None) == types.float32 for x in kinds)
    return _SIXTEEN if is_single else _OCTET


def _lanes(builder: Any, vector: Any, order: Any) -> Any:
    picks = ir.VectorType(ir.IntType(32), vector.type.count)(list(order))
    return builder.shuffle_vector(vector, vector, picks)


def _broadcast(builder: Any, value: Any, count: int = BLOCK) -> Any:
    block = ir.VectorType(value.type, count)(None)
    return _lanes(builder, builder.insert_element(block, value, _WORD(0)), [0] * count)


def _emit(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    code = _vector_for(*kinds).code

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        def vector(x: Any) -> Any:
            return _broadcast(builder, builder.fptrunc(x, code.element), code.count)

        is_number = (ir.DoubleType(), ir.FloatType()).__contains__
        return build(builder, *[vector(x) if is_number(x.type) else x for x in values])

    return result(*kinds), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _name(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _fma(builder: Any, *values: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.{_name(values[0].type)}", values[0].type, *values)


def _minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _define(symbol: Any, instruction: Any) -> None:
    @intrinsic
    def operation(_context: Any, x: Any, y: Any) -> Any:
        return _emit(_vector_for(x, y), (x, y), instruction)

    @overload(symbol)
    def _(x, y):  # type: ignore[no-untyped-def]
        return (lambda x, y: operation(x, y)) if {_OCTET, _SIXTEEN} & {x, y} else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def broadcast(_context: Any, x: Any) -> Any:
    return _emit(_OCTET, (x,), lambda _builder, x: x)


@intrinsic
def zeros_for(_context: Any, vector: Any) -> Any:
    """Of the kind that `load(vector, at)` gives."""
    kind = _vector_for(vector)
    return _emit(kind, (vector,), lambda *_: kind.code(None))


@intrinsic
def lane_count(_context: Any, x: Any) -> Any:
    return _emit(types.int64, (x,), lambda _builder, x: _WORD(x.type.count))


@intrinsic
def fma(_context: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z"""
    return _emit(_vector_for(x, y, z), (x, y, z), _fma)


@intrinsic
def minimum(_context: Any, x: Any, y: Any) -> Any:
    return _emit(_OCTET, (x, y), _minimum)


@intrinsic
def if_below(_context: Any, x: Any, y: Any, value: Any) -> Any:
    """value if x < y, else 0"""

    def build(builder: Any, x: Any, y: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), value, value.type(None))

    return _emit(_vector_for(x, y, value), (x, y, value), build)


def _fold(builder: Any, combine: Any, x: Any) -> Any:
    lanes = range(x.type.count)
    for half in (8, 4, 2, 1)[len(lanes) == BLOCK :]:
        x = combine(builder, x, _lanes(builder, x, (lane ^ half for lane in lanes)))
    return builder.fpext(builder.extract_element(x, ir.IntType(32)(0)), ir.DoubleType())


@intrinsic
def total(_context: Any, x: Any) -> Any:
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, ir.IRBuilder.fadd, x))


@intrinsic
def least(_context: Any, x: Any) -> Any:
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, _minimum, x))


@intrinsic
def pair_sums(_context: Any, x: Any, y: Any) -> Any:
    """The sums of neighbours: four from x, then four from y."""

    def build(builder: Any, x: Any, y: Any) -> Any:
        picks = (ir.VectorType(ir.IntType(32), BLOCK)([*range(k, 16, 2)]) for k in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(x, y, pick) for pick in picks))

    return _emit(_OCTET, (x, y), build)


@intrinsic
def list_large(_context: Any, places: Any, _first: Any, x: Any, _least: Any) -> Any:
    """Write eight places, first those (counted from `first`) where |x| > least, and count these."""

    def build(builder: Any, places: Any, first: Any, x: Any, least: Any) -> Any:
        large = builder.or_(*(builder.fcmp_ordered(">", y, least) for y in (x, builder.fneg(x))))
        mask = builder.zext(builder.bitcast(large, ir.IntType(BLOCK)), _WORD)
        name = builder.module.get_unique_name("ones")
        entry = builder.gep(cgutils.global_constant(builder.module, name, _ONES), [_WORD(0), mask])
        ones = builder.load(_place(builder, entry, _WORD(0), ir.VectorType(ir.IntType(8), BLOCK)))
        listed = builder.add(builder.zext(ones, _WORDS), _broadcast(builder, first))
        builder.store(listed, _place(builder, places, _WORD(0), _WORDS), align=8)
        return builder.ctpop(mask)

    return _emit(types.int64, (places, types.int64, x, types.float64), build)


@intrinsic
def exp(_context: Any, x: Any) -> Any:
    """For x up to 700, and 0 below -300; of sixteen, for x up to 87, and 0 below -87.

    With x = k log 2 + r, it is 2^k times a series in r.
    """
    bits, degree, least, log_2 = _SINGLE_EXP if x == _SIXTEEN else _REAL_EXP

    def build(builder: Any, x: Any) -> Any:
        count = x.type.count
        words = ir.VectorType(ir.IntType(512 // count), count)

        def copies(number: float) -> Any:
            return x.type([number] * count)

        rounder = copies(1.5 * 2**bits)  # a sum with it has k in its lowest bits
        rounded = _fma(builder, x, copies(1 / math.log(2)), rounder)
        k, r = builder.fsub(rounded, rounder), x
        for part in log_2:
            r = _fma(builder, k, copies(-part), r)
        series = copies(1 / math.factorial(degree))
        for power in range(degree - 1, -1, -1):
            series = _fma(builder, series, r, copies(1 / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(rounded, words), words([bits] * count))
        result = builder.bitcast(builder.add(builder.bitcast(series, words), exponent), x.type)
        return builder.select(builder.fcmp_ordered(">", x, copies(least)), result, copies(0.0))

    return _emit(_vector_for(x), (x,), build)


@intrinsic
def log(_context: Any, x: Any) -> Any:
    """To 8 digits, for a normal x > 0. With x = 2^k m and m near 1, a series in (m-1) / (m+1)."""

    def build(builder: Any, x: Any) -> Any:
        bits = builder.bitcast(x, _WORDS)
        k = builder.ashr(builder.sub(bits, _WORDS([_ROOT_HALF] * BLOCK)), _WORDS([52] * BLOCK))
        m = builder.bitcast(builder.sub(bits, builder.shl(k, _WORDS([52] * BLOCK))), _REALS)
        one = _REALS([1.0] * BLOCK)
        ratio = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        square, series = builder.fmul(ratio, ratio), _REALS([2 / 9] * BLOCK)
        for power in range(7, 0, -2):
            series = _fma(builder, series, square, _REALS([2 / power] * BLOCK))
        k = builder.sitofp(builder.trunc(k, ir.VectorType(ir.IntType(32), BLOCK)), _REALS)
        return _fma(builder, k, _REALS([math.log(2)] * BLOCK), builder.fmul(series, ratio))

    return _emit(_OCTET, (x,), build)


@intrinsic
def uniforms(_context: Any, _state: Any) -> Any:
    """The next eight numbers of SplitMix64 (Steele et al., 2014), strictly between 0 and 1."""

    def build(builder: Any, state: Any) -> Any:
        steps = _WORDS([(lane + 1) * GAMMA % 2**64 for lane in range(BLOCK)])
        x = builder.add(_broadcast(builder, state), steps)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x = builder.xor(x, builder.lshr(x, _WORDS([shift] * BLOCK)))
            x = builder.mul(x, _WORDS([factor] * BLOCK))
        x = builder.or_(builder.lshr(x, _WORDS([12] * BLOCK)), _WORDS([1023 << 52] * BLOCK))
        return builder.fsub(builder.bitcast(x, _REALS), _REALS([1 - 2**-53] * BLOCK))

    return _emit(_OCTET, (types.int64,), build)


@intrinsic
def first(_context: Any, x: Any) -> Any:
    return _emit(types.float64, (x,), lambda builder, x: builder.extract_element(x, _WORD(0)))


@intrinsic
def load(_context: Any, vector: Any, _at: Any) -> Any:
    kind = _vector_for(vector)

    def build(builder: Any, vector: Any, at: Any) -> Any:
        return builder.load(_place(builder, vector, at, kind.code), align=4)

    return _emit(kind, (vector, types.int64), build)


@intrinsic
def store(_context: Any, vector: Any, _at: Any, x: Any) -> Any:
    def build(builder: Any, vector: Any, at: Any, x: Any) -> None:
        builder.store(x, _place(builder, vector, at, x.type), align=4)

    return _emit(types.void, (vector, types.int64, x), build)


def _place(builder: Any, start: Any, at: Any, kind: Any, size: Any = None) -> Any:
    first = builder.gep(builder.bitcast(start, kind.element.as_pointer()), [at])
    return checked(builder, builder.bitcast(first, kind.as_pointer()), size)


def _in_row(builder: Any, row: Any, at: Any, count: int, access: Callable[..., None]) -> None:
    """Emit `access(place, kind, lanes)` for each case. Masks are slow on some processors."""
    matrix, is_single, first, length = cgutils.unpack_tuple(builder, row)
    left = builder.sub(length, at)
    is_whole = builder.icmp_signed(">=", left, left.type(count))

    def in_width(kind: Any) -> None:
        lanes = builder.select(builder.icmp_signed(">", left, _WORD(0)), left, _WORD(0))
        lanes = builder.select(is_whole, _WORD(count), lanes)
        size = builder.mul(lanes, _WORD(8 if kind == _REALS else 4))
        place = _place(builder, matrix, builder.add(first, at), kind, size)
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                access(place, kind, None)
            with part:
                places = ir.VectorType(_WORD, count)(list(range(count)))
                access(
                    place, kind, builder.icmp_signed("<", places, _broadcast(builder, left, count))
                )

    if count != BLOCK:
        return in_width(_SIXTEEN_SINGLES)
    with builder.if_else(is_single) as widths:
        for width, kind in zip(widths, (_SINGLES, _REALS), strict=True):
            with width:
                in_width(kind)
    return None


def _masked(name: str, kind: Any) -> str:
    return f"llvm.masked.{name}.{_name(kind)}.p0"


@intrinsic
def read(_context: Any, row: Any, _at: Any, fill: Any) -> Any:
    """From a row without padding: (matrix, whether float32, first item, length). Then `fill`."""

    def build(builder: Any, row: Any, at: Any, fill: Any) -> Any:
        result = cgutils.alloca_once(builder, fill.type)

        def access(place: Any, kind: Any, lanes: Any) -> None:
            if lanes is None:
                x = builder.load(place, align=4)
            else:
                x = _call(
                    builder, _masked("load", kind), kind, place, _ALIGNMENT, lanes, kind(None)
                )
            x = builder.fpext(x, fill.type)
            builder.store(x if lanes is None else builder.select(lanes, x, fill), result)

        _in_row(builder, row, at, fill.type.count, access)
        return builder.load(result)

    return _emit(_vector_for(fill), (row, types.int64, fill), build)


@intrinsic
def write(_context: Any, row: Any, _at: Any, x: Any) -> Any:
    def build(builder: Any, row: Any, at: Any, x: Any) -> None:
        def access(place: Any, kind: Any, lanes: Any) -> None:
            y = builder.fptrunc(x, kind)
            if lanes is None:
                builder.store(y, place, align=4)
            else:
                _call(builder, _masked("store", kind), ir.VoidType(), y, place, _ALIGNMENT, lanes)

        _in_row(builder, row, at, x.type.count, access)

    return _emit(types.void, (row, types.int64, x), build)

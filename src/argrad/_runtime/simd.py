"""SIMD vectors of eight float64, with arithmetic, exp, log and random numbers.

Numba has no vector exp, and LLVM leaves most of a short row to scalar code. These work on any
processor. Only `bounds_checks` checks an index. A scalar is broadcast to all lanes.

`load` from float32 gives sixteen lanes instead. Those serve only in arithmetic, `fma`, `total`,
`if_below`, `exp`, `store`, and rows of float32.
"""

import math
import operator
from collections.abc import Callable, Iterable

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from argrad._runtime.compiler.bounds_checks import checked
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
    constant,
    items,
    stack_slot,
)

BLOCK = 8
_REALS = ir.VectorType(ir.DoubleType(), BLOCK)
_SINGLES = ir.VectorType(ir.FloatType(), BLOCK)
_SIXTEEN_SINGLES = ir.VectorType(ir.FloatType(), 2 * BLOCK)
_WORDS = ir.VectorType(WORD, BLOCK)
_ALIGNMENT = ir.IntType(32)(4)
# Mantissa bits, the degree of the series, the lowest argument, and log 2 with a short first
# part. -300 leaves room to multiply results without slow, subnormal numbers.
_REAL_EXP = 52, 12, -300.0, (0.693147180369123816490, 1.90821492927058770002e-10)
_SINGLE_EXP = 23, 7, -87.0, (355 / 512, math.log(2) - 355 / 512)
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of the root of 1/2
GAMMA = 0x9E3779B97F4A7C15 - 2**64  # what each random number adds to the state
# For each byte, the indices of its set bits, a byte for each.
_ONES = ir.ArrayType(WORD, 256)(
    [
        sum(p << 8 * i for i, p in enumerate(b for b in range(8) if mask >> b & 1))
        for mask in range(256)
    ]
)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, code: ir.VectorType) -> None:
        super().__init__(name)
        self.code = code


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.code))
_EIGHT, _SIXTEEN = _Vector("argrad.Eight", _REALS), _Vector("argrad.Sixteen", _SIXTEEN_SINGLES)


def _vector_for(*kinds: Kind) -> _Vector:
    is_single = any(x == _SIXTEEN or getattr(x, "dtype", None) == types.float32 for x in kinds)
    return _SIXTEEN if is_single else _EIGHT


def _lanes(builder: Builder, vector: Value, order: Iterable[int]) -> Value:
    picks = ir.VectorType(ir.IntType(32), vector.type.count)(list(order))
    return builder.shuffle_vector(vector, vector, picks)


def _broadcast(builder: Builder, value: Value, count: int = BLOCK) -> Value:
    block = ir.VectorType(value.type, count)(None)
    return _lanes(builder, builder.insert_element(block, value, WORD(0)), [0] * count)


def _emit(result: Kind, kinds: tuple[Kind, ...], build: Callable[..., Value | None]) -> Lowering:
    code = _vector_for(*kinds).code

    def generate(_context: Context, builder: Builder, _: Signature, values: Values) -> Value:
        def vector(x: Value) -> Value:
            return _broadcast(builder, builder.fptrunc(x, code.element), code.count)

        is_number = (ir.DoubleType(), ir.FloatType()).__contains__
        return build(builder, *[vector(x) if is_number(x.type) else x for x in values])

    return result(*kinds), generate


def _name(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _fma(builder: Builder, *values: Value) -> Value:
    return call(builder, f"llvm.fmuladd.{_name(values[0].type)}", values[0].type, *values)


def _minimum(builder: Builder, x: Value, y: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _define(symbol: Callable[..., object], instruction: Callable[..., Value]) -> None:
    @intrinsic
    def operation(_context: Context, x: Kind, y: Kind) -> Lowering:
        return _emit(_vector_for(x, y), (x, y), instruction)

    @overload(symbol)
    def _(x, y):  # type: ignore[no-untyped-def]
        return (lambda x, y: operation(x, y)) if {_EIGHT, _SIXTEEN} & {x, y} else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def broadcast(_context: Context, x: Kind) -> Lowering:
    return _emit(_EIGHT, (x,), lambda _builder, x: x)


@intrinsic
def zeros_for(_context: Context, vector: Kind) -> Lowering:
    """Of the kind that `load(vector, at)` gives."""
    kind = _vector_for(vector)
    return _emit(kind, (vector,), lambda *_: kind.code(None))


@intrinsic
def fma(_context: Context, x: Kind, y: Kind, z: Kind) -> Lowering:
    """x * y + z"""
    return _emit(_vector_for(x, y, z), (x, y, z), _fma)


@intrinsic
def minimum(_context: Context, x: Kind, y: Kind) -> Lowering:
    return _emit(_EIGHT, (x, y), _minimum)


@intrinsic
def if_below(_context: Context, x: Kind, y: Kind, value: Kind) -> Lowering:
    """value if x < y, else 0"""

    def build(builder: Builder, x: Value, y: Value, value: Value) -> Value:
        return builder.select(builder.fcmp_ordered("<", x, y), value, value.type(None))

    return _emit(_vector_for(x, y, value), (x, y, value), build)


def _fold(builder: Builder, combine: Callable[..., Value], x: Value) -> Value:
    lanes = range(x.type.count)
    for half in (8, 4, 2, 1)[len(lanes) == BLOCK :]:
        x = combine(builder, x, _lanes(builder, x, (lane ^ half for lane in lanes)))
    return builder.fpext(builder.extract_element(x, ir.IntType(32)(0)), ir.DoubleType())


@intrinsic
def total(_context: Context, x: Kind) -> Lowering:
    """The horizontal sum."""
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, ir.IRBuilder.fadd, x))


@intrinsic
def least(_context: Context, x: Kind) -> Lowering:
    """The horizontal minimum."""
    return _emit(types.float64, (x,), lambda builder, x: _fold(builder, _minimum, x))


@intrinsic
def pair_sums(_context: Context, x: Kind, y: Kind) -> Lowering:
    """The sums of neighbours: four from x, then four from y."""

    def build(builder: Builder, x: Value, y: Value) -> Value:
        picks = (ir.VectorType(ir.IntType(32), BLOCK)([*range(k, 16, 2)]) for k in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(x, y, pick) for pick in picks))

    return _emit(_EIGHT, (x, y), build)


@intrinsic
def list_large(_context: Context, places: Kind, _first: Kind, x: Kind, _least: Kind) -> Lowering:
    """Store eight indices, counted from `first`: those where |x| > least lead. Count these."""

    def build(builder: Builder, places: Value, first: Value, x: Value, least: Value) -> Value:
        large = builder.or_(*(builder.fcmp_ordered(">", y, least) for y in (x, builder.fneg(x))))
        mask = builder.zext(builder.bitcast(large, ir.IntType(BLOCK)), WORD)
        entry = builder.gep(constant(builder, "ones", _ONES), [WORD(0), mask])
        ones = builder.load(_place(builder, entry, WORD(0), ir.VectorType(ir.IntType(8), BLOCK)))
        listed = builder.add(builder.zext(ones, _WORDS), _broadcast(builder, first))
        builder.store(listed, _place(builder, places, WORD(0), _WORDS), align=8)
        return builder.ctpop(mask)

    return _emit(types.int64, (places, types.int64, x, types.float64), build)


@intrinsic
def exp(_context: Context, x: Kind) -> Lowering:
    """For x up to 700, and 0 below -300; of sixteen, for x up to 87, and 0 below -87.

    With x = k log 2 + r, it is 2^k times a series in r.
    """
    bits, degree, least, log_2 = _SINGLE_EXP if x == _SIXTEEN else _REAL_EXP

    def build(builder: Builder, x: Value) -> Value:
        count = x.type.count
        words = ir.VectorType(ir.IntType(512 // count), count)

        def copies(number: float) -> Value:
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
def log(_context: Context, x: Kind) -> Lowering:
    """To 8 digits, for a normal x > 0. With x = 2^k m and m near 1, a series in (m-1) / (m+1)."""

    def build(builder: Builder, x: Value) -> Value:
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

    return _emit(_EIGHT, (x,), build)


@intrinsic
def uniforms(_context: Context, _state: Kind) -> Lowering:
    """The next eight numbers of SplitMix64 (Steele et al., 2014), strictly between 0 and 1."""

    def build(builder: Builder, state: Value) -> Value:
        steps = _WORDS([(lane + 1) * GAMMA % 2**64 for lane in range(BLOCK)])
        x = builder.add(_broadcast(builder, state), steps)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x = builder.xor(x, builder.lshr(x, _WORDS([shift] * BLOCK)))
            x = builder.mul(x, _WORDS([factor] * BLOCK))
        x = builder.or_(builder.lshr(x, _WORDS([12] * BLOCK)), _WORDS([1023 << 52] * BLOCK))
        return builder.fsub(builder.bitcast(x, _REALS), _REALS([1 - 2**-53] * BLOCK))

    return _emit(_EIGHT, (types.int64,), build)


@intrinsic
def first(_context: Context, x: Kind) -> Lowering:
    return _emit(types.float64, (x,), lambda builder, x: builder.extract_element(x, WORD(0)))


@intrinsic
def load(_context: Context, vector: Kind, _at: Kind) -> Lowering:
    kind = _vector_for(vector)

    def build(builder: Builder, vector: Value, at: Value) -> Value:
        return builder.load(_place(builder, vector, at, kind.code), align=4)

    return _emit(kind, (vector, types.int64), build)


@intrinsic
def store(_context: Context, vector: Kind, _at: Kind, x: Kind) -> Lowering:
    def build(builder: Builder, vector: Value, at: Value, x: Value) -> None:
        builder.store(x, _place(builder, vector, at, x.type), align=4)

    return _emit(types.void, (vector, types.int64, x), build)


def _place(
    builder: Builder, start: Value, at: Value, kind: ir.VectorType, size: Value | None = None
) -> Value:
    first = builder.gep(builder.bitcast(start, kind.element.as_pointer()), [at])
    return checked(builder, builder.bitcast(first, kind.as_pointer()), size)


def _in_row(
    builder: Builder, row: Value, at: Value, count: int, access: Callable[..., None]
) -> None:
    """Emit `access(place, kind, lanes)` for each case. Masks are slow on some processors."""
    matrix, is_single, first, length = items(builder, row)
    left = builder.sub(length, at)
    is_whole = builder.icmp_signed(">=", left, left.type(count))

    def in_width(kind: ir.VectorType) -> None:
        lanes = builder.select(builder.icmp_signed(">", left, WORD(0)), left, WORD(0))
        lanes = builder.select(is_whole, WORD(count), lanes)
        size = builder.mul(lanes, WORD(8 if kind == _REALS else 4))
        place = _place(builder, matrix, builder.add(first, at), kind, size)
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                access(place, kind, None)
            with part:
                places = ir.VectorType(WORD, count)(list(range(count)))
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


def _masked(name: str, kind: ir.VectorType) -> str:
    return f"llvm.masked.{name}.{_name(kind)}.p0"


@intrinsic
def read(_context: Context, row: Kind, _at: Kind, fill: Kind) -> Lowering:
    """From a row without padding: (matrix, whether float32, first item, length). Then `fill`."""

    def build(builder: Builder, row: Value, at: Value, fill: Value) -> Value:
        result = stack_slot(builder, fill.type)

        def access(place: Value, kind: ir.VectorType, lanes: Value | None) -> None:
            if lanes is None:
                x = builder.load(place, align=4)
            else:
                x = call(builder, _masked("load", kind), kind, place, _ALIGNMENT, lanes, kind(None))
            x = builder.fpext(x, fill.type)
            builder.store(x if lanes is None else builder.select(lanes, x, fill), result)

        _in_row(builder, row, at, fill.type.count, access)
        return builder.load(result)

    return _emit(_vector_for(fill), (row, types.int64, fill), build)


@intrinsic
def write(_context: Context, row: Kind, _at: Kind, x: Kind) -> Lowering:
    def build(builder: Builder, row: Value, at: Value, x: Value) -> None:
        def access(place: Value, kind: ir.VectorType, lanes: Value | None) -> None:
            y = builder.fptrunc(x, kind)
            if lanes is None:
                builder.store(y, place, align=4)
            else:
                call(builder, _masked("store", kind), ir.VoidType(), y, place, _ALIGNMENT, lanes)

        _in_row(builder, row, at, x.type.count, access)

    return _emit(types.void, (row, types.int64, x), build)

"""Products of a vector with a matrix whose rows are padded to whole blocks.

The matrices are too small for BLAS or for LLVM's loops, so the sums are kept in registers by hand.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from argrad._native import step
from argrad.solvers.memory import _REALS, _WORD, BLOCK, Reals, _spread


def _block(builder: Any, start: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), _REALS.as_pointer())


def _accumulate(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=("contract",))
    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)


def _combiner(blocks: int) -> Any:
    @intrinsic
    def kernel(_context: Any, out: Any, _weights: Any, _rows: Any, _stride: Any, _k: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
            out, weights, rows, stride, count = values
            places = [_WORD(BLOCK * b) for b in range(blocks)]
            sums = [cgutils.alloca_once_value(builder, _REALS(None)) for _ in places]
            with cgutils.for_range(builder, count) as loop:
                weight = _spread(builder, builder.load(builder.gep(weights, [loop.index])))
                row = builder.gep(rows, [builder.mul(loop.index, stride)])
                for total, at in zip(sums, places, strict=True):
                    entries = builder.load(_block(builder, row, at), align=8)
                    _accumulate(builder, total, weight, entries)
            for total, at in zip(sums, places, strict=True):
                to = _block(builder, out, at)
                builder.store(builder.fsub(builder.load(to, align=8), builder.load(total)), to, 8)

        return types.void(out, out, out, types.int64, types.int64), generate

    return kernel


def _dotter(count: int) -> Any:
    @intrinsic
    def kernel(_context: Any, out: Any, _x: Any, _rows: Any, _stride: Any, _width: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
            out, x, first, stride, width = values
            rows = [builder.gep(first, [builder.mul(_WORD(i), stride)]) for i in range(count)]
            totals = [cgutils.alloca_once_value(builder, _REALS(None)) for _ in rows]
            with cgutils.for_range_slice(builder, _WORD(0), width, _WORD(BLOCK)) as (at, _):
                part = builder.load(_block(builder, x, at), align=8)
                for total, row in zip(totals, rows, strict=True):
                    entries = builder.load(_block(builder, row, at), align=8)
                    _accumulate(builder, total, part, entries)
            # Each round adds neighbouring lanes, and merges two sums into one block.
            sums = [builder.load(total) for total in totals]
            picks = [ir.VectorType(ir.IntType(32), BLOCK)([*range(k, 16, 2)]) for k in (0, 1)]
            for _ in range(3):
                sums = [
                    builder.fadd(*(builder.shuffle_vector(a, b, pick) for pick in picks))
                    for a, b in zip(sums[::2], sums[1::2] or sums, strict=True)
                ]
            for i in range(count):
                builder.store(
                    builder.extract_element(sums[0], _WORD(i)), builder.gep(out, [_WORD(i)])
                )

        return types.void(out, out, out, types.int64, types.int64), generate

    return kernel


_combine_1, _combine_2, _combine_4 = _combiner(1), _combiner(2), _combiner(4)
_dot_1, _dot_8 = _dotter(1), _dotter(8)


@step
def subtract_rows(
    out: Reals, weights: Reals, rows: Reals, stride: int, count: int, width: int
) -> None:
    """out -= the weighted sum of `count` rows, over the blocks that cover `width`."""
    at = 0
    while width - at > 3 * BLOCK:
        _combine_4(out + at, weights, rows + at, stride, count)
        at += 4 * BLOCK
    if width - at > BLOCK:
        _combine_2(out + at, weights, rows + at, stride, count)
        at += 2 * BLOCK
    if width > at:
        _combine_1(out + at, weights, rows + at, stride, count)


@step
def dot_rows(out: Reals, x: Reals, rows: Reals, stride: int, count: int, width: int) -> None:
    """out = the products of x with `count` rows, over the blocks that cover `width`."""
    whole = count - count % 8
    for i in range(0, whole, 8):
        _dot_8(out + i, x, rows + i * stride, stride, width)
    for i in range(whole, count):
        _dot_1(out + i, x, rows + i * stride, stride, width)


@step
def dot(a: Reals, b: Reals, count: int) -> float:
    even = odd = 0.0
    for j in range(0, count - 1, 2):
        even += a[j] * b[j]
        odd += a[j + 1] * b[j + 1]
    return even + odd + (a[count - 1] * b[count - 1] if count % 2 else 0.0)


@step
def largest(a: Reals, count: int) -> float:
    size = 0.0
    for j in range(count):
        size = max(size, abs(a[j]))
    return size

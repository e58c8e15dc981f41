"""Products of vectors, and of matrices whose rows are padded to whole SIMD vectors (blocks).

These are too small for BLAS or for LLVM's loops, so the sums are kept in registers by hand.
"""

from argrad._runtime.answers import Floats
from argrad._runtime.jit import reordering, step
from argrad._runtime.memory import Reals
from argrad._runtime.simd import BLOCK, broadcast, fma, load, pair_sums, store, total


@step
def padded(count: int) -> int:
    """Rounded up to whole blocks."""
    return (count + BLOCK - 1) // BLOCK * BLOCK


@step
def add_multiple(target: Reals, factor: float, source: Reals, width: int) -> float:
    """target += factor * source over whole blocks. Returns the squared norm of the result."""
    squares, at = broadcast(0.0), 0
    while at < width:
        result = fma(factor, load(source, at), load(target, at))
        store(target, at, result)
        squares, at = fma(result, result, squares), at + BLOCK
    return float(total(squares))


@step
def block_dot(a: Reals, b: Reals, width: int) -> float:
    sums, at = broadcast(0.0), 0
    while at < width:
        sums, at = fma(load(a, at), load(b, at), sums), at + BLOCK
    return float(total(sums))


@step
def subtract_rows(
    out: Reals, weights: Reals, rows: Reals, stride: int, count: int, width: int
) -> None:
    """out -= the weighted sum of `count` rows, over the blocks that cover `width`."""
    at = 0
    while width - at > 3 * BLOCK:
        a = b = c = d = broadcast(0.0)
        for i in range(count):
            weight, row = weights[i], rows + (i * stride + at)
            a, b = fma(weight, load(row, 0), a), fma(weight, load(row, BLOCK), b)
            c, d = fma(weight, load(row, 2 * BLOCK), c), fma(weight, load(row, 3 * BLOCK), d)
        for part in (a, b, c, d):
            store(out, at, load(out, at) - part)
            at += BLOCK
    while at < width:
        a = broadcast(0.0)
        for i in range(count):
            a = fma(weights[i], load(rows, i * stride + at), a)
        store(out, at, load(out, at) - a)
        at += BLOCK


@step
def dot_rows(out: Reals, x: Reals, rows: Reals, stride: int, count: int, width: int) -> None:
    """out = the products of x with `count` rows, over the blocks that cover `width`."""
    whole = count - count % BLOCK
    for i in range(0, whole, BLOCK):
        a = b = c = d = e = f = g = h = broadcast(0.0)
        for at in range(0, width, BLOCK):
            part, row = load(x, at), rows + (i * stride + at)
            a, b = fma(part, load(row, 0), a), fma(part, load(row, stride), b)
            c, d = fma(part, load(row, 2 * stride), c), fma(part, load(row, 3 * stride), d)
            e, f = fma(part, load(row, 4 * stride), e), fma(part, load(row, 5 * stride), f)
            g, h = fma(part, load(row, 6 * stride), g), fma(part, load(row, 7 * stride), h)
        first = pair_sums(pair_sums(a, b), pair_sums(c, d))
        store(out, i, pair_sums(first, pair_sums(pair_sums(e, f), pair_sums(g, h))))
    for i in range(whole, count):
        out[i] = block_dot(x, rows + i * stride, width)


@step
def dot(a: Reals, b: Reals, count: int) -> float:
    even = odd = 0.0
    for j in range(0, count - 1, 2):
        even += a[j] * b[j]
        odd += a[j + 1] * b[j + 1]
    return even + odd + (a[count - 1] * b[count - 1] if count % 2 else 0.0)


@reordering
def array_dot(x: Floats, y: Floats, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += x[j] * y[j]
    return total


@step
def largest(a: Reals, count: int) -> float:
    size = 0.0
    for j in range(count):
        size = max(size, abs(a[j]))
    return size

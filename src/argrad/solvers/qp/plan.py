"""What both kernels share: a batch's arguments, the memory of a solve, and its gradients."""

from __future__ import annotations

import math

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled, now, step
from argrad._runtime.memory import Ints, Reals, Struct, address_of, clear, copy
from argrad._runtime.pacing import PATIENCE_NS
from argrad.solvers.qp.state import HEAD

HESSIAN, LINEAR, A_UB, B_UB, A_EQ, B_EQ, LOWER, UPPER = range(8)


class QPBatch(Struct):
    """Three words follow for each argument: its address, its instances, and which serves a row."""

    n: int
    inequalities: int
    m: int
    precision: int  # of the data as given, in bits
    keeps_hessian: int  # whether a record holds W
    width: int
    mode: int  # see `state`
    places: Ints  # each matrix's count, rows and columns of entries; null if all are dense
    graph: int  # this and the next are addresses for the sparse kernel, or 0
    probe: int
    records: Reals
    status: Ints
    gradients: Reals


_ARGUMENTS = QPBatch.words()


@step
def argument(batch: QPBatch, which: int, row: int, size: int) -> Reals:
    words = Ints(address_of(batch)) + (_ARGUMENTS + 3 * which)
    place = Ints(words[2])[row] if words[2] else min(row, words[1] - 1)
    return Reals(words[0]) + place * size


@step
def matrix(batch: QPBatch, which: int, row: int) -> tuple[Reals, int, int, Ints, Ints]:
    """Of Q, A_ub or A_eq: the entries, their count, its first node, and their rows and columns.

    Those are null for a dense matrix.
    """
    first = (batch.m, 0, batch.inequalities)[which]
    count = batch.n * (batch.n, batch.inequalities, batch.m - batch.inequalities)[which]
    words, rows, columns = batch.places + 3 * which, 0, 0
    if address_of(batch.places) != 0 and words[1] != 0:
        count, rows, columns = words[0], words[1], words[2]
    return argument(batch, 2 * which, row, count), count, first, Ints(rows), Ints(columns)


@step
def load_sides(batch: QPBatch, row: int, low: Reals, high: Reals) -> None:
    n, m, first = batch.n, batch.m, batch.inequalities
    copy(high, argument(batch, B_UB, row, first), first)
    copy(high + first, argument(batch, B_EQ, row, m - first), m - first)
    copy(high + m, argument(batch, UPPER, row, n), n)
    copy(low + m, argument(batch, LOWER, row, n), n)
    for p in range(m):
        low[p] = -math.inf if p < first else high[p]


@step
def write_gradients(first: Reals, record: Reals, dq: Reals, v: Reals, n: int, m: int) -> None:
    """Two rows, laid out so that the gradient in a matrix is a product of two slices:

    dq     x / 2   y   gradient in lower
    -x   -dq / 2   v   gradient in upper
    """
    second, x, y = first + (m + 3 * n), record + HEAD, record + (HEAD + n)
    for j in range(n):
        first[j], first[n + j], second[j], second[n + j] = dq[j], x[j] / 2, -x[j], -dq[j] / 2
        bound = second if y[2 * m + n + j] > 0 else first
        bound[2 * n + m + j] = v[m + j]
    copy(first + 2 * n, y, m)
    copy(second + 2 * n, v, m)


@compiled
def scatter_gradients(out: Floats, records: Floats, rows: Integers, dq: Floats, v: Floats) -> None:
    """For these rows of a batch."""
    n = dq.shape[1]
    for i, row in enumerate(rows):
        first, record = Reals(address(out[row])), Reals(address(records[row]))
        write_gradients(
            first, record, Reals(address(dq[i])), Reals(address(v[i])), n, len(v[i]) - n
        )


@compiled
def address(array: Floats | Integers) -> int:
    """Several times quicker than `ctypes` in Python."""
    return int(np.int64(array.ctypes.data))


@compiled
def allocate(fields: int, sizes: Integers, deadline_at: int) -> tuple[Integers, int]:
    """A structure of zeros whose first fields point to so many words each, and its deadline.

    The default deadline is a caller's patience.
    """
    words = fields + 9
    for size in sizes:
        words += size
    memory = np.empty(words, np.int64)
    start = address(memory)
    clear(Ints(start), words)
    at = (start + 8 * fields + 63) // 64 * 64
    for field in range(len(sizes)):
        memory[field] = at
        at += 8 * sizes[field]
    memory[-1] = now() + PATIENCE_NS
    return memory, deadline_at or start + 8 * (words - 1)

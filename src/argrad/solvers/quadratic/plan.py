"""What both kernels share: a batch's arguments, the memory of a solve, and its gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from argrad._native import compiled, now, step
from argrad.solvers.answers import Integers
from argrad.solvers.memory import Ints, Reals, Struct, address_of, clear, copy
from argrad.solvers.pacing import PATIENCE_NS
from argrad.solvers.quadratic.state import HEAD

HESSIAN, LINEAR, A_UB, B_UB, A_EQ, B_EQ, LOWER, UPPER = range(8)


class QPBatch(Struct):
    """Three words follow for each argument: its address, its instances, and which serves a row."""

    n: int
    inequalities: int
    m: int
    precision: int  # of the data as given, in bits
    keeps_hessian: int  # whether a record holds W
    width: int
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
def spread_gradients(out: int, record: int, dq: int, n: int, m: int) -> None:
    """From addresses, with v after dq."""
    write_gradients(Reals(out), Reals(record), Reals(dq), Reals(dq) + n, n, m)


@compiled
def address(array: Any) -> int:
    """Several times quicker than `ctypes` in Python."""
    return int(np.int64(array.ctypes.data))


@compiled
def allocate(fields: int, sizes: Integers, deadline_at: int) -> tuple[Any, int]:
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

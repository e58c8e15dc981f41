"""Arguments that are each batched or shared, and need not be arrays."""

import math
from collections.abc import Sequence
from typing import Any

from argrad._bridge import Array, unify
from argrad._bridge.shapes import joint
from argrad.errors import InputError

_MAX_TERMS = 2**22
NO_MOREAU = (
    "the solver Moreau: pip install moreau. It has wheels for Linux on x86-64 and for Apple "
    "silicon; on Windows, use WSL."
)


def convert(values: Sequence[Array]) -> tuple[Any, list[Array], Any]:
    """The backend, its arrays in one dtype of 32 bits or more, and the dtype of a result.

    That is the widest among the floats that came as the backend's own arrays.
    """
    backend, arrays, _ = unify(tuple(values))
    dtype = None
    for value, array in zip(values, arrays, strict=True):
        is_own = array is value and backend.float_dtype(array) == array.dtype
        if is_own and (dtype is None or array.dtype.itemsize > dtype.itemsize):
            dtype = array.dtype
    if dtype is None:
        dtype = backend.float_dtype(arrays[0])
    wide = backend.xp.float64 if dtype.itemsize == 8 else backend.xp.float32
    return backend, [backend.cast(backend.widen(x), wide) for x in arrays], dtype


def joint_batch(batch: tuple[int, ...], own: tuple[int, ...], name: str) -> tuple[int, ...]:
    both = joint(batch, own)
    if both is None:
        raise InputError(
            f"The batch dimensions {own} of {name} do not broadcast with those of the "
            f"arguments before it, {batch}."
        )
    return both


def broadcast_batch(
    named: Sequence[tuple[str, Array, tuple[int, ...]]],
) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """From each name, array and shape of an instance: the batch, and each one's, of that rank."""
    batches = []
    for name, array, own in named:
        shape = tuple(array.shape)
        batches.append(shape[: len(shape) - len(own)])
        if batches[-1] + own != shape:
            raise InputError(
                f"{name} has shape {shape}. Pass shape {own}, after any batch dimensions."
            )
    rank = max([len(own) for own in batches])
    padded = [(1,) * (rank - len(own)) + own for own in batches]
    batch = padded[0]
    for (name, _, _), given in zip(named, batches, strict=True):
        batch = joint_batch(batch, given, name)
    return batch, padded


def product(a: Array, b: Array) -> Array:
    """a @ b for stacks of matrices, in their own precision even under torch's autocast."""
    result = a @ b
    if result.dtype == a.dtype:
        return result
    # Autocast leaves elementwise products alone, and so their derivatives too.
    width = max(_MAX_TERMS // max(math.prod(result.shape), 1), 1)
    parts = [slice(start, start + width) for start in range(0, max(a.shape[-1], 1), width)]
    return sum((a[..., part, None] * b[..., None, part, :]).sum(-2) for part in parts)


def row_times(x: Array, M: Array) -> Array:
    """x @ M for a batch of row vectors, with one matrix for all or one for each."""
    return product(x, M) if M.ndim == 2 and x.ndim > 1 else product(x[..., None, :], M)[..., 0, :]

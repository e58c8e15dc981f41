"""Full costs, when only some are predicted."""

import math
from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Output, backend_of, namespace, unify
from argrad._bridge.shapes import Shape, joint_batch
from argrad._runtime.jit import compiled
from argrad.errors import InputError
from argrad.problems.columns import names_of


def embed(pred: Array, fixed: Array, index: Array) -> Array:
    """`fixed` with its entries at `index` replaced by `pred`. Differentiable in both.

    Args:
        pred: (..., k).
        fixed: A cost for every variable, shared by the batch or for each instance, in which case
            one `pred` may serve them all.
        index: k distinct positions, in the order of `pred`, or a boolean mask of one instance's
            shape with k true entries.

    Returns:
        A cost for every variable, of the kind, dtype and device of `pred`.

    Example:
        >>> ag.problems.embed([7.0, 8.0], [1, 2, 3], index=[2, 0])
        array([8., 2., 7.])
    """
    for name, x in (("pred", pred), ("fixed", fixed), ("index", index)):
        if names_of(x):
            raise InputError(
                f"{name} has names, but embed goes by position. Pass {name}[names].to_numpy(), "
                "with the names in the order of index for pred, and else of the problem."
            )
    if isinstance(index, (list, tuple, range)):
        index = np.asarray(index)
    backend, (pred, fixed), (index,) = unify((pred, fixed), (index,))
    if not pred.ndim or not fixed.ndim or not index.ndim:
        raise InputError("pred, fixed and index must be arrays, not single numbers.")
    is_mask = index.dtype == namespace(index).bool
    batch, count = tuple(pred.shape[:-1]), pred.shape[-1]
    shape = tuple(index.shape if is_mask else fixed.shape[-1:])
    rows = joint_batch(batch, tuple(fixed.shape[: -len(shape)]))
    if rows is None or tuple(fixed.shape[-len(shape) :]) != shape:
        raise InputError(
            f"fixed has shape {tuple(fixed.shape)}, but needs a cost for every variable: shape "
            f"{shape} if the batch shares them, or {batch + shape} for each instance."
        )
    if not is_mask and tuple(index.shape) != (count,):
        raise InputError(
            f"index has shape {tuple(index.shape)}, but pred has {count} costs for each instance. "
            "Give one position for each."
        )
    if rows != batch:
        batch, pred = rows, backend.xp.broadcast_to(pred, (*rows, count))
    size, dtype = math.prod(shape), backend.float_dtype(pred)
    if len(shape) > 1:
        index, fixed = index.reshape(size), fixed.reshape((*fixed.shape[: -len(shape)], size))
    (places,) = backend_of(index).call_host(_Places(count, size), index)
    full = backend.put(backend.cast(fixed, dtype), places, backend.cast(pred, dtype))
    return full if len(shape) == 1 else full.reshape(batch + shape)


@dataclass(frozen=True)
class _Places(HostCall):
    """Checked positions, from positions or a mask: `count` of them, among `size` variables."""

    count: int
    size: int

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return (Output((self.count,), integer=True),)

    def __call__(self, *arrays: Array) -> Arrays:
        index, count = arrays[0], self.count
        if index.dtype.kind == "b":
            marked = index.sum(-1)
            if (marked != count).any():
                raise InputError(
                    f"index marks {marked[marked != count].flat[0]} variables, but pred has "
                    f"{count} costs for each instance."
                )
            return (index.nonzero()[-1].astype(np.int32).reshape(*index.shape[:-1], count),)
        if index.size and index.dtype.kind not in "iu":
            raise InputError(f"index must hold integers or booleans, not {index.dtype}.")
        fault = _first_fault(index.astype(np.int64, copy=False).ravel(), count, self.size)
        if fault >= 0:
            raise InputError(
                f"index has {index.flat[fault]} twice or out of range: its entries must differ, "
                f"and be from 0 to {self.size - 1}."
            )
        return (index.astype(np.int32),)


@compiled
def _first_fault(rows: Array, count: int, size: int) -> int:
    """In flat rows of `count` positions: the first that its row repeats or has no room for."""
    for start in range(0, len(rows), max(count, 1)):
        is_taken = np.zeros(size, np.bool_)
        for at in range(start, start + count):
            if not 0 <= rows[at] < size or is_taken[rows[at]]:
                return at
            is_taken[rows[at]] = True
    return -1

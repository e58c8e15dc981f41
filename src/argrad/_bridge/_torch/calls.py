"""A host call from torch: direct when it is eager, and else a custom operator."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from argrad._bridge import _numpy
from argrad._bridge._keys import find
from argrad._bridge._torch.encoding import from_text, to_text
from argrad._bridge._torch.opaque import opaque
from argrad._bridge._torch.private import disable_dynamo, is_eager
from argrad._bridge._torch.tensors import (
    PLAIN_TYPES,
    from_numpy,
    gpu_of,
    is_number,
    is_plain,
    to_numpy,
)
from argrad._bridge._values import Array, HostCall, Refuse, batch_and_outputs
from argrad._bridge.fields import as_arguments
from argrad.errors import InputError


@opaque
def call_host(call: HostCall, *arrays: Tensor) -> tuple[Tensor, ...]:
    call, numbers = as_arguments(call, is_number)
    arrays += numbers
    if is_eager() and all(type(x) in PLAIN_TYPES and not x.is_meta for x in arrays):
        return tuple(_run(call, arrays))
    return tuple(_operator([x.detach() for x in arrays], to_text(call)))


def refuse(x: Tensor, faults: Tensor, message: str) -> Array:
    if is_plain((faults,)):
        return _numpy.refuse(x, faults.numpy(), message)
    (zeros,) = call_host(Refuse(message), faults.to(x.dtype))
    return x + zeros.to(x.device).reshape(faults.shape + (1,) * (x.ndim - faults.ndim))


def _run(call: HostCall, arrays: Sequence[Tensor]) -> list[Tensor]:
    x, gpu = arrays[0], gpu_of(arrays[0])
    if (
        gpu
        and x.numel()
        and (attempt := call.on_gpu(gpu, math.prod(x.shape[: x.ndim - call.rank])))
    ):
        results, is_valid = attempt(*[array.detach() for array in arrays])
        if is_valid is None or is_valid:  # the one wait for the device
            return list(results)
    return [from_numpy(y, x) for y in call(*map(to_numpy, arrays))]


def _run_text(arrays: list[Tensor], text: str) -> list[Tensor]:
    return _run(from_text(text), arrays)


def _run_as_of_0_6(
    arrays: list[Tensor], _templates: list[Tensor], key: int, request: str, _rank: int
) -> list[Tensor]:
    """The operator in graphs that argrad 0.6 saved. Only a problem still knows its requests."""
    migrate = getattr(find(key), "_call_as_of_0_6", None)
    if migrate is None or (call := migrate(request)) is None:
        raise InputError("This graph was saved by another version of argrad. Export it again.")
    return _run(call, arrays)


# Not `custom_op`: the Python around each of its calls costs more than a batch of small solves.
# A CUDA graph would replay the copies and the launch, but not the host's work or its errors.
_TAGS = [torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag]
_NAME, _OLD_NAME = "argrad::call_host", "argrad::host_call"
_OLD_ARGUMENTS = "Tensor[] arrays, Tensor[] templates, SymInt key, str request, SymInt rank"
torch.library.define(_NAME, "(Tensor[] arrays, str call) -> Tensor[]", tags=_TAGS)
torch.library.impl(_NAME, "default", disable_dynamo(_run_text))
torch.library.define(_OLD_NAME, f"({_OLD_ARGUMENTS}) -> Tensor[]", tags=_TAGS[:1])
torch.library.impl(_OLD_NAME, "default", disable_dynamo(_run_as_of_0_6))
_operator = torch.ops.argrad.call_host.default


@torch.library.register_fake(_NAME)
def _(arrays: list[Tensor], text: str) -> list[Tensor]:
    x = arrays[0]
    batch, outputs = batch_and_outputs(from_text(text), x)
    return [x.new_empty(batch + y.shape, dtype=torch.int32 if y.integer else None) for y in outputs]


@torch.library.register_vmap(_NAME)
def _(info: Any, in_dims: Any, arrays: list[Tensor], text: str) -> tuple[list[Tensor], list[int]]:
    batched = [
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(arrays, in_dims[0], strict=True)
    ]
    results = _operator(batched, text)
    return results, [0] * len(results)

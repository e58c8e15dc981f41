"""A call from torch to the host: direct for plain tensors, and else a custom operator."""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from argrad._bridge import _numpy
from argrad._bridge._host import (
    GUARD,
    Host,
    Output,
    find_host,
    row_count,
)
from argrad._bridge._torch_views import (
    PLAIN_TYPES,
    from_numpy,
    gpu_of,
    is_eager,
    is_plain,
    to_numpy,
)

# A compiled backward pass may run after its caller has let go of the problem.
_recent_hosts: deque[Host] = deque(maxlen=16)


def _serve(host: Host, request: str, arrays: Any, rank: int) -> list[Tensor]:
    x = arrays[0]
    gpu = gpu_of(x)
    if gpu and x.numel() and (attempt := host.on_gpu(request, gpu, row_count(x, rank))):
        results, is_valid = attempt(*[array.detach() for array in arrays])
        if is_valid is None or is_valid:  # the one wait for the device
            return list(results)
    return [from_numpy(y, x) for y in host.run_on_host(request, *map(to_numpy, arrays))]


def _serve_by_key(
    arrays: list[Tensor], templates: list[Tensor], key: int, request: str, rank: int
) -> list[Tensor]:
    host = find_host(key)
    if host not in _recent_hosts:
        _recent_hosts.append(host)
    return _serve(host, request, arrays, rank)


# Not `custom_op`: the Python around each of its calls costs more than a batch of small solves.
_OP = "argrad::host_call"
torch.library.define(
    _OP,
    "(Tensor[] arrays, Tensor[] templates, SymInt key, str request, SymInt rank) -> Tensor[]",
    # A CUDA graph would replay the copies and the launch, but not the host's work or its errors.
    tags=[torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag],
)
torch.library.impl(_OP, "default", _disable_dynamo(_serve_by_key))
_host_op = torch.ops.argrad.host_call.default


@torch.library.register_fake(_OP)
def _(
    arrays: list[Tensor], templates: list[Tensor], key: int, request: str, rank: int
) -> list[Tensor]:
    batch = arrays[0].shape[: arrays[0].ndim - rank]
    return [arrays[0].new_empty((*batch, *t.shape), dtype=t.dtype) for t in templates]


@torch.library.register_vmap(_OP)
def _(info: Any, in_dims: Any, arrays: list[Tensor], *rest: Any) -> tuple[list[Tensor], list[int]]:
    batched = [
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(arrays, in_dims[0], strict=True)
    ]
    results = _host_op(batched, *rest)
    return results, [0] * len(results)


def host_call(
    host: Host, request: str, arrays: tuple[Tensor, ...], rank: int, outputs: tuple[Output, ...]
) -> tuple[Tensor, ...]:
    if is_eager() and all(type(x) in PLAIN_TYPES and not x.is_meta for x in arrays):
        return tuple(_serve(host, request, arrays, rank))
    templates = [
        torch.empty(output.shape, dtype=torch.int32 if output.integer else arrays[0].dtype)
        for output in outputs
    ]
    return tuple(_host_op([x.detach() for x in arrays], templates, host.host_key, request, rank))


def refuse(x: Tensor, faults: Tensor, message: str) -> Tensor:
    if is_plain((faults,)):
        return _numpy.refuse(x, faults.numpy(), message)  # type: ignore[no-any-return]
    (zeros,) = host_call(GUARD, message, (faults.to(x.dtype),), 0, (Output(),))
    return x + zeros.reshape(faults.shape + (1,) * (x.ndim - faults.ndim))

"""PyTorch as a backend.

Transforms and torch.compile need a custom operator, which is slow to dispatch. So a method gets
NumPy views of plain tensors on the CPU.
"""

from collections.abc import Callable
from contextlib import nullcontext

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor

from argrad._bridge import _numpy
from argrad._bridge._torch.calls import call_host as call_host
from argrad._bridge._torch.calls import refuse as refuse
from argrad._bridge._torch.rules import with_gradient as with_gradient
from argrad._bridge._torch.rules import with_vjp as with_vjp
from argrad._bridge._torch.tensors import cast as cast
from argrad._bridge._torch.tensors import detach as detach
from argrad._bridge._torch.tensors import float_dtype as float_dtype
from argrad._bridge._torch.tensors import from_numpy as from_numpy
from argrad._bridge._torch.tensors import gpu_of as gpu_of
from argrad._bridge._torch.tensors import is_plain as is_plain
from argrad._bridge._torch.tensors import is_wide as is_wide
from argrad._bridge._torch.tensors import on_cpu as on_cpu
from argrad._bridge._torch.tensors import to_numpy as to_numpy
from argrad._bridge._torch.tensors import widen as widen
from argrad._bridge._torch.tensors import widest as widest
from argrad._bridge._torch.through import constant as constant
from argrad._bridge._torch.through import through as through
from argrad._bridge._values import Rng
from argrad._bridge.shapes import Shape
from argrad.errors import InputError

xp = array_api_compat.torch
quiet, moveaxis = nullcontext, torch.movedim
aligned, repeat, repeat_while = _numpy.aligned, _numpy.repeat, _numpy.repeat_while


def as_array(value: object, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    x = as_exact(value, like)
    return (cast(x, widest(like)) if x.dtype is torch.float64 else x).to(like.device)


def as_exact(value: object, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if torch.compiler.is_compiling():
        dtype = None if isinstance(value, np.ndarray | int) else torch.float64
        return torch.as_tensor(value, dtype=dtype)
    return torch.from_numpy(np.array(_numpy.as_array(value, like), order="C"))


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach()


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.enable_grad():
        x = x.detach().clone().requires_grad_()
        value = function(x)
        if not value.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(value, x, materialize_grads=True)[0]


def softmax(x: Tensor, tau: float) -> Tensor:
    return (x if tau == 1 else x / tau).softmax(-1)


def largest(x: Tensor, k: int) -> Tensor:
    return x.topk(k, sorted=False).indices


def take(x: Tensor, places: Tensor) -> Tensor:
    index = places.to(x.device, torch.int64).expand(*x.shape[:-1], -1)
    return x.gather(-1, index)  # quicker than indexing


def put(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    index = places.to(values.device, torch.int64).expand(values.shape)
    return x.expand(*values.shape[:-1], -1).scatter(-1, index, values)


def segment_sum(x: Tensor, ids: Tensor, count: int) -> Tensor:
    index = ids.to(x.device, torch.int64).expand(x.shape)
    return x.new_zeros(*x.shape[:-1], count + 1).scatter_add(-1, index, x)[..., :count]


def places(x: Tensor) -> Tensor:
    return torch.arange(x.shape[-1], device=x.device)


def _draw(
    function: Callable[..., Tensor],
    like: Tensor,
    rng: Rng,
    dtype: torch.dtype,
    shape: Shape | None = None,
) -> Tensor:
    if rng is None:
        return function(shape or like.shape, dtype=dtype, device=like.device)
    if not isinstance(rng, torch.Generator):
        raise InputError(f"For torch tensors, rng must be a torch.Generator, not {rng!r}.")
    drawn = function(shape or like.shape, generator=rng, dtype=dtype, device=rng.device)
    return drawn.to(like.device)


def uniform(like: Tensor, rng: Rng, shape: Shape | None = None) -> Tensor:
    return _draw(torch.rand, like, rng, like.dtype, shape)


def normal(like: Tensor, rng: Rng) -> Tensor:
    if like.is_cpu and like.dtype is torch.float64:  # whose own draws take five times as long
        return _draw(torch.randn, like, rng, torch.float32).double()
    return _draw(torch.randn, like, rng, like.dtype)

"""Which tensors are plain, and the way between those and NumPy."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from argrad._bridge._torch.gpu import TorchGpu
from argrad._bridge._torch.private import is_eager
from argrad._bridge._values import Array, Arrays
from argrad.errors import InputError

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def float_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else widest(x)


def widest(x: Tensor) -> torch.dtype:
    """Apple's MPS has no float64, nor have most other accelerators."""
    return torch.float64 if x.is_cpu or x.is_cuda or x.dtype is torch.float64 else torch.float32


def is_wide(x: Tensor) -> bool:
    return x.dtype in (torch.float32, torch.float64)


def widen(x: Tensor) -> Tensor:
    if is_wide(x):
        return x
    if x.is_complex():
        raise InputError(f"Expected an array of real numbers, not of {x.dtype}.")
    return x.float() if x.is_floating_point() else x.to(widest(x))


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


def is_plain(arrays: tuple[Tensor, ...]) -> bool:
    for x in arrays:
        if type(x) not in PLAIN_TYPES or not on_cpu(x):
            return False
    return is_eager()


def is_number(x: object) -> bool:
    """Under torch.jit.trace a size is a tensor too, of integers."""
    return isinstance(x, Tensor) and x.ndim == 0 and x.is_floating_point()


def on_cpu(x: Tensor) -> bool:
    return x.is_cpu


_gpu = cache(TorchGpu)


def gpu_of(x: Tensor) -> TorchGpu | None:
    return _gpu(x.device) if x.is_cuda and torch.version.hip is None else None


def to_numpy(x: Tensor) -> Array:
    try:
        return (x.detach() if x.requires_grad else x).numpy()  # quicker, where it works
    except (RuntimeError, TypeError):
        return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)


def detach(arrays: tuple[Tensor, ...]) -> Arrays:
    return tuple(map(to_numpy, arrays)) if is_plain(arrays) else tuple([x.detach() for x in arrays])


def from_numpy(array: Array, like: Tensor) -> Tensor:
    if type(array) is not np.ndarray and isinstance(array, Tensor):
        return array
    tensor = torch.from_numpy(np.asarray(array))
    return tensor if like.is_cpu else tensor.to(like.device)

"""Known values that take the derivatives of an expression, or that refuse any.

Under a transform that is a plain expression, on which all work. A compiled graph would compute it
for nothing, and so gets a rule.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from argrad._bridge._torch.opaque import opaque
from argrad._bridge._torch.private import (
    break_graph,
    disable_dynamo,
    in_forward_mode,
    is_eager,
    is_transformed,
)
from argrad._bridge._values import Array, no_rule
from argrad.errors import DerivativeError


@opaque
def through(hard: Tensor, soft: Tensor) -> Array:
    if not is_eager():
        return hard + live_zeros(soft)
    if not soft.requires_grad:
        return hard
    result = soft.clone()
    result.detach().copy_(hard)  # autograd has seen only the clone
    return result


@opaque
def live_zeros(x: Tensor) -> Array:
    """x - x, with only the first x live."""
    if not is_transformed():
        return _LiveZeros.apply(x)
    finite = torch.where(torch.isfinite(x), x, 0.0)
    return finite - finite.detach()


class _LiveZeros(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, x: Tensor) -> Tensor:
        return torch.zeros_like(x)

    @staticmethod
    def backward(ctx: object, upstream: Tensor) -> Tensor:
        return upstream


def constant(x: Tensor, name: str, hint: str) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        message = no_rule(name, f"{name}.detach()", hint)
        if torch.compiler.is_dynamo_compiling():
            break_graph(message)
        _raise(message)
    return _constant_under_transforms(x, name, hint) if is_transformed() else x


@disable_dynamo  # that of torch 2.10 fails on an exception of ours
def _raise(message: str) -> NoReturn:
    raise DerivativeError(message)


@opaque
def _constant_under_transforms(x: Tensor, name: str, hint: str) -> Tensor:
    """Each transform wraps x once. Dynamo may be wrong about any level, the outermost too."""
    error, level, outer = DerivativeError(no_rule(name, f"{name}.detach()", hint)), x, None
    while level is not outer:
        if level.requires_grad and torch.is_grad_enabled():
            raise error
        level, outer = torch.func.debug_unwrap(level, recurse=False), level
    if in_forward_mode():
        _NoTangent.apply(x, error)
    return x


class _NoTangent(torch.autograd.Function):
    """Only torch knows the tangents of nested transforms, and calls `jvp` if there is one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, error: Exception) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Exception], output: Tensor) -> None:
        ctx.error = inputs[1]

    @staticmethod
    def jvp(ctx: Any, *_: Tensor) -> NoReturn:
        raise ctx.error

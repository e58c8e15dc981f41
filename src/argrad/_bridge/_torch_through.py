"""Values that are known already, given the derivatives of an expression, or refused any.

Under a transform that is a plain expression, on which all work. A compiled graph would compute it
for nothing, and so gets a rule.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from argrad._bridge._host import no_rule
from argrad._bridge._torch_views import is_eager, is_transformed
from argrad.errors import DerivativeError


def live_zeros(x: Tensor) -> Tensor:
    """x - x, with only the first x live."""
    if not is_transformed():
        return _Through.apply(torch.zeros_like(x), x)  # type: ignore[no-any-return]
    finite = torch.where(torch.isfinite(x), x, 0.0)
    return finite - finite.detach()


class _NoTangent(torch.autograd.Function):
    """Only torch knows the tangents of nested transforms, and calls `jvp` if there is one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, error: Exception) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.error = inputs[1]

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        raise ctx.error


def constant(x: Tensor, name: str, hint: str) -> Any:
    if x.requires_grad and torch.is_grad_enabled():
        message = no_rule(name, f"{name}.detach()", hint)
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break(msg=message)  # which is all that fullgraph=True shows
        raise DerivativeError(message)
    if not is_transformed():
        return x
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import opaque

        return opaque("constant", x, name, hint)
    error, inner = DerivativeError(no_rule(name, f"{name}.detach()", hint)), x
    while torch.is_grad_enabled() and torch._C._functorch.is_functorch_wrapped_tensor(inner):
        if (inner := torch._C._functorch.get_unwrapped(inner)).requires_grad:
            raise error
    if forward_ad._current_level >= 0:
        _NoTangent.apply(x, error)
    return x


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hard: Tensor, soft: Tensor) -> Tensor:
        return hard.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return None, upstream


def through(hard: Tensor, soft: Tensor) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import opaque

        return opaque("through", hard, soft)
    if not is_eager():
        return hard + live_zeros(soft)
    if not soft.requires_grad:
        return hard
    result = soft.clone()
    result.detach().copy_(hard)  # autograd has seen only the clone
    return result


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, p: Tensor, x: Tensor, tau: float) -> Tensor:
        p, ctx.tau = p.clone(), tau
        ctx.save_for_backward(p)  # an output, so a recorded backward pass leads back here
        return p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (p,) = ctx.saved_tensors
        return None, p * (upstream - (p * upstream).sum(-1, keepdim=True)) / ctx.tau, None


def softmax_at(p: Tensor, x: Tensor, tau: float) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import opaque

        return opaque("softmax_at", p, x, tau)
    if not is_transformed():
        return _Softmax.apply(p, x.expand_as(p), tau)
    return (p.log() + live_zeros(x) / tau).softmax(-1)

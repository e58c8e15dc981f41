"""Until `relax`, `sample` and `argmin` have moved on."""

from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from argrad._bridge._legacy import OfHost, OfSmooth, Twin
from argrad._bridge._torch.calls import call_host
from argrad._bridge._torch.encoding import OPAQUE, opaque
from argrad._bridge._torch.private import is_transformed
from argrad._bridge._torch.rules import with_vjp
from argrad._bridge._torch.tensors import cast, float_dtype, is_plain, to_numpy
from argrad._bridge._torch.through import live_zeros
from argrad._bridge._values import Array, Arrays


class _Pulled(torch.autograd.Function):
    """What it saves is an output, so a recorded backward pass leads back here."""

    @staticmethod
    def forward(ctx: Any, given: tuple[Any, ...], x: Tensor, *rest: Tensor) -> Any:
        y, saved, ctx.pullback = given
        y = torch.from_numpy(y)
        if saved is None:
            ctx.save_for_backward(y, *rest)
            return (y,)
        saved = torch.from_numpy(saved)
        ctx.save_for_backward(saved, *rest)
        ctx.set_materialize_grads(False)
        return cast(y, float_dtype(x)), saved

    @staticmethod
    def backward(ctx: Any, upstream: Any, more: Any = None) -> Any:
        saved, *rest = ctx.saved_tensors
        if upstream is not None:
            upstream = cast(upstream, saved.dtype)
        elif more is None:
            return (None,) * (2 + len(rest))
        if (
            more is not None
            or torch.is_grad_enabled()
            or torch._C._functorch.is_legacy_batchedtensor(upstream)
            or not is_plain((upstream,))
        ):
            return None, *ctx.pullback(upstream, more, saved, *rest)
        found = ctx.pullback(to_numpy(upstream), None, saved.numpy(), *map(to_numpy, rest))
        return None, *map(torch.from_numpy, found)


_apply_pulled = super(torch.autograd.Function, _Pulled).apply  # past the checks for transforms


def with_pullback(y: Array, saved: Array, pullback: Any, inputs: tuple[Tensor, ...]) -> Any:
    return _apply_pulled((y, saved, pullback), *inputs)[0]


class _Hastened(torch.autograd.Function):
    """`quick` takes tensors, and gives the value and its pullback."""

    @staticmethod
    def forward(ctx: Any, general: Any, quick: Any, *inputs: Tensor) -> Any:
        y, ctx.pull_back = quick(*inputs)
        ctx.general = general
        ctx.save_for_backward(*inputs)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        goes_on = torch.is_grad_enabled()
        is_batched = torch._C._functorch.is_legacy_batchedtensor(upstream) or is_transformed()
        if not (goes_on or is_batched) and (gradients := ctx.pull_back(upstream, *inputs)):
            found = compress(gradients, wanted)
        else:
            with torch.enable_grad():
                own = [x.view_as(x) for x in inputs]  # one input may be made from another
                y, sources = ctx.general(*own), list(compress(own, wanted))
            options = {"create_graph": goes_on, "materialize_grads": True}
            found = iter(torch.autograd.grad(y, sources, upstream, **options))  # type: ignore
        return None, None, *[next(found) if is_wanted else None for is_wanted in wanted]


def hasten(general: Any, quick: Any, inputs: tuple[Tensor, ...]) -> Any:
    if not is_plain(inputs):
        return general(*inputs)
    wanted = tuple([x.requires_grad and torch.is_grad_enabled() for x in inputs])
    return _Hastened.apply(general, partial(_on_views, partial(quick, wanted)), *inputs)


def _on_views(quick: Any, *inputs: Tensor) -> Any:
    y, pull_back = quick(*map(to_numpy, inputs))

    def on_tensors(upstream: Tensor, *_: Tensor) -> Any:
        found = pull_back(to_numpy(upstream)) if is_plain((upstream,)) else ()
        return [d if d is None else torch.from_numpy(d) for d in found]

    return torch.from_numpy(y), on_tensors


def with_twin(twin: Twin, inputs: tuple[Tensor, ...]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._torch.dynamo import apply_twin

        return apply_twin(*twin.recipe(), inputs)
    if is_transformed():
        return twin.plain(*inputs)

    def quick(*given: Tensor) -> Any:
        return twin.forward(*given), twin.backward

    def on_views(_wanted: Any, *views: Array) -> Any:
        return twin.forward(*views), lambda upstream: twin.backward(upstream, *views)

    if is_plain(inputs):
        return hasten(twin.plain, on_views, inputs)
    return _Hastened.apply(twin.plain, quick, *inputs)


OPAQUE["with_twin"] = with_twin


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


@opaque
def softmax_at(p: Tensor, x: Tensor, tau: float) -> Any:
    if not is_transformed():
        return _Softmax.apply(p, x.expand_as(p), tau)
    return (p.log() + live_zeros(x) / tau).softmax(-1)


def host_call(host: Any, request: str, arrays: Arrays, rank: int, outputs: Any) -> Arrays:
    return call_host(OfHost(host, request, rank, outputs), *arrays)


def apply(smooth: Any, settings: tuple[Any, ...], inputs: Arrays) -> Arrays:
    return with_vjp(OfSmooth(smooth, settings), *inputs)

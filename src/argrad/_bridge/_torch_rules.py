"""Gradient rules as autograd.Functions: a light kind for plain tensors, and one for transforms."""

from functools import partial
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from argrad._bridge._host import (
    Array,
    Objective,
    Rule,
    Smooth,
    Twin,
    no_second_derivative,
)
from argrad._bridge._torch_through import live_zeros
from argrad._bridge._torch_views import (
    cast,
    float_dtype,
    from_numpy,
    is_plain,
    is_transformed,
    to_numpy,
)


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


class _Final(torch.autograd.Function):
    """Passes a gradient on, and raises if that is differentiated in turn."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, *_sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise no_second_derivative()


def _pull_back(ctx: Any, upstream: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    arrays = (upstream, *ctx.saved_tensors)
    if is_plain(arrays):
        gradient = from_numpy(ctx.rule.backward(*map(to_numpy, arrays)), upstream)
    else:
        gradient = ctx.rule.backward(*[array.detach() for array in arrays])
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        gradient = _Final.apply(gradient, upstream, arrays[2])
    return (None, gradient) + (None,) * (len(arrays) - 3)


class GeneralRule(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(rule: Rule, x: Tensor, *constants: Tensor) -> Any:
        return rule.forward(x.detach(), *constants)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        ctx.rule = inputs[0]
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.save_for_backward(outputs[-1], *inputs[1:])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        return _pull_back(ctx, *upstream)


class _PlainRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rule: Rule, *arrays: Tensor) -> Tensor:
        found = [torch.from_numpy(y) for y in rule.forward(*map(to_numpy, arrays))]
        ctx.rule = rule
        ctx.save_for_backward(found[-1], *arrays)
        return found[0]

    backward = staticmethod(_pull_back)


def custom_gradient(rule: Rule, x: Tensor, constants: tuple[Tensor, ...]) -> Any:
    arrays = (x, *map(Tensor.detach, constants))
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import apply_rule

        name, host, values = rule.recipe()
        return apply_rule(name, host.host_key, values, arrays)
    if is_plain(arrays):
        return _PlainRule.apply(rule, *arrays)
    return GeneralRule.apply(rule, *arrays)[0]


def _save(ctx: Any, smooth: Smooth, settings: Any, inputs: Any, outputs: Any) -> None:
    ctx.smooth, ctx.settings = smooth, settings
    ctx.mark_non_differentiable(*outputs[smooth.results :])
    ctx.save_for_backward(*inputs, *outputs)
    ctx.set_materialize_grads(smooth.results > 1)


def _pull_back_all(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad[2:]
    if upstream[0] is None:
        return (None,) * (2 + len(wanted))
    arrays = (*upstream[: ctx.smooth.results], *ctx.saved_tensors)
    plain = is_plain(arrays)
    found = ctx.smooth.backward(
        ctx.settings, wanted, *map(to_numpy if plain else Tensor.detach, arrays)
    )
    is_final = torch.is_grad_enabled() and not torch.compiler.is_compiling()
    gradients: list[Tensor | None] = [None, None]
    for gradient, is_wanted in zip(found, wanted, strict=True):
        if is_wanted and plain:
            gradient = from_numpy(gradient, arrays[0])
        if is_wanted and is_final:
            gradient = _Final.apply(gradient, *arrays[: ctx.smooth.results + len(wanted)])
        gradients.append(gradient if is_wanted else None)
    return tuple(gradients)


class GeneralSmooth(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(smooth: Smooth, settings: Any, *inputs: Tensor) -> Any:
        return smooth.forward(settings.values, *map(Tensor.detach, inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        _save(ctx, inputs[0], inputs[1].values, inputs[2:], outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        return _pull_back_all(ctx, *upstream)


class _PlainSmooth(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, smooth: Smooth, settings: Any, *inputs: Tensor) -> Any:
        found = smooth.forward(settings, *map(to_numpy, inputs))
        outputs = tuple([from_numpy(output, inputs[0]) for output in found])
        _save(ctx, smooth, settings, inputs, outputs)
        return outputs

    backward = staticmethod(_pull_back_all)


def apply(smooth: Smooth, settings: tuple[Any, ...], inputs: tuple[Tensor, ...]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import apply_smooth

        return apply_smooth(smooth.host_key, settings, inputs)
    if is_plain(inputs):
        return _PlainSmooth.apply(smooth, settings, *inputs)
    # vmap would take a bare tuple for several arguments.
    return GeneralSmooth.apply(smooth, SimpleNamespace(values=settings), *inputs)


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
        from argrad._bridge._dynamo import apply_twin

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


class _PlainValue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, objective: Objective, x: Tensor, constants: tuple[Tensor, ...]) -> Tensor:
        value, gradient = objective(to_numpy(x), *map(to_numpy, constants))
        slope = torch.from_numpy(np.asarray(gradient))
        ctx.save_for_backward(slope, x if objective.is_curved else None)
        return torch.from_numpy(np.asarray(value))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gradient, x = ctx.saved_tensors
        if x is not None and torch.is_grad_enabled():
            gradient = _Final.apply(gradient, x)
        if upstream.ndim:
            upstream = upstream.reshape(upstream.shape + (1,) * (gradient.ndim - upstream.ndim))
        return None, upstream * gradient, None


# The rule for x - x with only the first x live, and no second derivative.
_ONCE = SimpleNamespace(forward=lambda x: (torch.zeros_like(x),), backward=lambda d, *_: d)


def with_gradient(objective: Objective, x: Tensor, constants: tuple[Tensor, ...]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from argrad._bridge._dynamo import apply_objective

        name, host, values = objective.recipe()
        return apply_objective(name, host.host_key, values, x, constants)
    if is_plain((x, *constants)):
        return _PlainValue.apply(objective, x, constants)
    # value + gradient'(x - x), with only the first x live: every transform works on that.
    value, gradient = objective(*[array.detach() for array in (x, *constants)])
    zeros = GeneralRule.apply(_ONCE, live_zeros(x))[0] if objective.is_curved else live_zeros(x)
    axes = tuple(range(value.ndim, x.ndim))  # torch takes none to mean all
    return value + ((gradient * zeros).sum(axes) if axes else gradient * zeros)

"""Gradient rules as autograd.Functions.

Transforms need a Function with `setup_context`, whose every call binds its arguments by `inspect`.
Plain tensors get one of the older kind, which does not.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from argrad._bridge._torch.opaque import opaque
from argrad._bridge._torch.private import is_legacy_batched, is_transformed
from argrad._bridge._torch.tensors import is_number, is_plain, on_cpu, to_numpy
from argrad._bridge._torch.through import live_zeros
from argrad._bridge._values import Array, Arrays, ReferenceRule, Rule, no_second_derivative
from argrad._bridge.fields import as_arguments

Context: TypeAlias = Any  # torch's own type lacks what a Function stores on it


@opaque
def with_vjp(rule: Rule, *inputs: Tensor) -> Arrays:
    if isinstance(rule, ReferenceRule) and (is_transformed() or not on_cpu(inputs[0])):
        return (rule.reference(*inputs),)
    if is_plain(inputs):
        outputs: Arrays = _EagerVjp.apply(rule, *inputs)
    else:
        rule, numbers = as_arguments(rule, is_number)
        outputs = _TracedVjp.apply(rule, *inputs, *numbers)
    return outputs


def _save(ctx: Context, rule: Rule, inputs: Arrays, outputs: Arrays, is_eager: bool) -> None:
    ctx.rule, ctx.is_eager = rule, is_eager
    ctx.save_for_backward(*inputs, outputs[0] if rule.needs_result else None, *outputs[1:])
    if len(outputs) > 1:
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)


def _backward(ctx: Context, upstream: Tensor | None, *_: None) -> Arrays:
    wanted = ctx.needs_input_grad[1:]
    if upstream is None:
        return (None,) * (1 + len(wanted))
    saved = ctx.saved_tensors
    inputs = saved[: len(wanted)]
    on_views, is_recorded = is_plain((upstream, *inputs)), torch.is_grad_enabled()
    if isinstance(ctx.rule, ReferenceRule) and (
        is_recorded or is_legacy_batched(upstream) or (ctx.is_eager and not on_views)
    ):
        return None, *_by_reference(ctx.rule, upstream, inputs, wanted)
    convert = to_numpy if on_views else Tensor.detach
    own = tuple([x if x is None else convert(x) for x in saved])
    found = ctx.rule.backward(convert(upstream), own[: len(wanted)], own[len(wanted) :], wanted)
    gradients = [found[i] if is_wanted else None for i, is_wanted in enumerate(wanted)]
    if on_views:
        gradients = [d if d is None else torch.from_numpy(np.asarray(d)) for d in gradients]
    if is_recorded and not torch.compiler.is_compiling():
        gradients = [d if d is None else _Final.apply(d, upstream, *inputs) for d in gradients]
    return None, *gradients


def _by_reference(
    rule: ReferenceRule, upstream: Tensor, inputs: Arrays, wanted: tuple[bool, ...]
) -> Arrays:
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [x.view_as(x) for x in inputs]  # one input may be made from another
        y, sources = rule.reference(*own), list(compress(own, wanted))
    found = iter(
        torch.autograd.grad(y, sources, upstream, create_graph=is_recorded, materialize_grads=True)
    )
    return tuple([next(found) if is_wanted else None for is_wanted in wanted])


class _EagerVjp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, rule: Rule, *inputs: Tensor) -> Arrays:
        outputs = tuple(
            map(torch.from_numpy, map(np.asarray, rule.forward(*map(to_numpy, inputs))))
        )
        _save(ctx, rule, inputs, outputs, True)
        return outputs

    backward = staticmethod(_backward)


class _TracedVjp(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(rule: Rule, *inputs: Tensor) -> Arrays:
        return rule.forward(*map(Tensor.detach, inputs))

    @staticmethod
    def setup_context(ctx: Context, inputs: Arrays, outputs: Arrays) -> None:
        _save(ctx, inputs[0], inputs[1:], outputs, False)

    backward = staticmethod(_backward)


class _Final(torch.autograd.Function):
    """Passes a gradient on, and raises if that is differentiated in turn."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, *_sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Context, inputs: Arrays, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Context, *_: Tensor) -> Tensor:
        raise no_second_derivative()


def with_gradient(x: Tensor, value: Array, gradient: Array, is_curved: bool) -> Array:
    if not isinstance(gradient, Tensor):
        return _EagerGradient.apply(x, (value, gradient, is_curved))
    # value + gradient'(x - x), with only the first x live: every transform works on that.
    zeros = with_vjp(_FirstOrder(), live_zeros(x))[0] if is_curved else live_zeros(x)
    axes = tuple(range(value.ndim, x.ndim))  # torch takes none to mean all
    return value + ((gradient * zeros).sum(axes) if axes else gradient * zeros)


class _EagerGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, given: tuple[Array, Array, bool]) -> Tensor:
        value, gradient, is_curved = given
        ctx.save_for_backward(torch.from_numpy(np.asarray(gradient)), x if is_curved else None)
        return torch.from_numpy(np.asarray(value))

    @staticmethod
    def backward(ctx: Context, upstream: Tensor) -> tuple[Tensor, None]:
        gradient, x = ctx.saved_tensors
        if x is not None and torch.is_grad_enabled():
            gradient = _Final.apply(gradient, x)
        if upstream.ndim:
            upstream = upstream.reshape(upstream.shape + (1,) * (gradient.ndim - upstream.ndim))
        return upstream * gradient, None


@dataclass(frozen=True)
class _FirstOrder(Rule):
    """The identity, with no second derivative."""

    def forward(self, *inputs: Array) -> Arrays:
        return (inputs[0] * 1,)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        return (upstream,)

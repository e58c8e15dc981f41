"""PyTorch as a backend.

Transforms and torch.compile need a custom operator, and an autograd.Function of the newer style.
Both are slow to dispatch, so plain tensors on the CPU take a short way, through NumPy views.
"""

from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import compress
from threading import get_ident
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.utils.data._utils.collate import collate, default_collate_fn_map, default_convert

from argrad._arrays import _numpy
from argrad._arrays._host import (
    GUARD,
    Array,
    Host,
    Objective,
    Output,
    Rule,
    Smooth,
    Twin,
    find_host,
    no_second_derivative,
)
from argrad._arrays._torch_gpu import TorchGpu
from argrad.errors import InputError

xp = array_api_compat.torch
repeat, repeat_while = _numpy.repeat, _numpy.repeat_while
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MOST_SCRATCH = 2**13  # entries


def as_array(value: Any, like: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else as_exact(value, like).to(like.device)


def as_exact(value: Any, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if torch.compiler.is_compiling():
        dtype = None if isinstance(value, np.ndarray | int) else torch.float64
        return torch.as_tensor(value, dtype=dtype)
    return torch.from_numpy(np.array(_numpy.as_array(value, like), order="C"))


def float_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.float64


def is_wide(x: Tensor) -> bool:
    return x.dtype in (torch.float32, torch.float64)


def widen(x: Tensor) -> Tensor:
    if is_wide(x):
        return x
    if x.is_complex():
        raise InputError(f"Expected an array of real numbers, not of {x.dtype}.")
    return x.float() if x.is_floating_point() else x.double()


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


def _is_eager() -> bool:
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def is_plain(arrays: tuple[Tensor, ...]) -> bool:
    for x in arrays:
        if type(x) not in _PLAIN_TYPES or not on_cpu(x):
            return False
    return _is_eager()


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


def view(x: Tensor) -> Array | None:
    return to_numpy(x) if is_wide(x) and is_plain((x,)) else None


def from_numpy(array: Array, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.asarray(array))
    return tensor if like.is_cpu else tensor.to(like.device)


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach()


def through(hard: Tensor, soft: Tensor) -> Tensor:
    if not _is_eager():
        finite = torch.where(torch.isfinite(soft), soft, 0.0)
        return hard + (finite - finite.detach())
    if not soft.requires_grad:
        return hard
    result = soft.clone()
    result.detach().copy_(hard)  # autograd has seen only the clone
    return result


def softmax_at(p: Tensor, x: Tensor, tau: float) -> Tensor:
    finite = torch.where(torch.isfinite(x), x, 0.0)
    return (p.log() + (finite - finite.detach()) / tau).softmax(-1)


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


def on_numpy(x: Tensor) -> Array | None:
    if type(x) not in _PLAIN_TYPES or not on_cpu(x) or not _is_eager():
        return None
    return to_numpy(x if x.dtype is torch.float32 else widen(x.detach()))


def with_pullback(y: Array, saved: Array, pullback: Any, inputs: tuple[Tensor, ...]) -> Any:
    return _apply_pulled((y, saved, pullback), *inputs)[0]


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.enable_grad():
        x = x.detach().clone().requires_grad_()
        value = function(x)
        if not value.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(value, x, materialize_grads=True)[0]


def quiet() -> Any:
    return nullcontext()


def softmax(x: Tensor, tau: float) -> Tensor:
    return (x if tau == 1 else x / tau).softmax(-1)


def largest(x: Tensor, k: int) -> Tensor:
    return x.topk(k, sorted=False).indices


def pick(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(-1, index)


def take(x: Tensor, places: Tensor) -> Tensor:
    return x.gather(-1, places.to(x.device).expand(*x.shape[:-1], -1))  # quicker than indexing


def put(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    index = places.to(values.device, torch.int64).expand(values.shape)
    return x.expand(*values.shape[:-1], -1).scatter(-1, index, values)


moveaxis = torch.movedim


def places(x: Tensor) -> Tensor:
    return torch.arange(x.shape[-1], device=x.device)


# A compiled backward pass may run after its caller has let go of the problem.
_recent_hosts: deque[Host] = deque(maxlen=16)


def _serve(host: Host, request: str, arrays: Any) -> list[Tensor]:
    x = arrays[0]
    if (gpu := gpu_of(x)) and x.numel() and (attempt := host.on_gpu(request, gpu)):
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
    return _serve(host, request, arrays)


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
    if _is_eager() and all(type(x) in _PLAIN_TYPES and not x.is_meta for x in arrays):
        return tuple(_serve(host, request, arrays))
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
        from argrad._arrays._dynamo import apply_rule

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
        from argrad._arrays._dynamo import apply_smooth

        return apply_smooth(smooth.host_key, settings, inputs)
    if is_plain(inputs):
        return _PlainSmooth.apply(smooth, settings, *inputs)
    # vmap would take a bare tuple for several arguments.
    return GeneralSmooth.apply(smooth, SimpleNamespace(values=settings), *inputs)


class _Hastened(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, general: Any, quick: Any, *inputs: Tensor) -> Tensor:
        y, ctx.pull_back = quick(*map(to_numpy, inputs))
        ctx.general = general
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        inputs, wanted, goes_on = (
            ctx.saved_tensors,
            ctx.needs_input_grad[2:],
            torch.is_grad_enabled(),
        )
        is_batched = torch._C._functorch.is_legacy_batchedtensor(upstream)
        if is_plain((upstream,)) and not goes_on and not is_batched:
            found = map(torch.from_numpy, compress(ctx.pull_back(to_numpy(upstream)), wanted))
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
    return _Hastened.apply(general, partial(quick, wanted), *inputs)


def with_twin(twin: Twin, inputs: tuple[Tensor, ...]) -> Any:
    def quick(_wanted: Any, *views: Array) -> Any:
        return twin.forward(*views), lambda upstream: twin.backward(upstream, *views)

    return hasten(twin.plain, quick, inputs)


class _PlainValue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, objective: Objective, x: Tensor, constants: tuple[Tensor, ...]) -> Tensor:
        value, gradient = objective(to_numpy(x), *map(to_numpy, constants))
        ctx.save_for_backward(torch.from_numpy(gradient), x if objective.is_curved else None)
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
        from argrad._arrays._dynamo import apply_objective

        name, host, values = objective.recipe()
        return apply_objective(name, host.host_key, values, x, constants)
    if is_plain((x, *constants)):
        return _PlainValue.apply(objective, x, constants)
    # value + gradient'(x - x), with only the first x live: every transform works on that.
    value, gradient = objective(*[array.detach() for array in (x, *constants)])
    finite = torch.where(torch.isfinite(x), x, 0.0)
    zeros = GeneralRule.apply(_ONCE, finite)[0] if objective.is_curved else finite - finite.detach()
    axes = tuple(range(value.ndim, x.ndim))  # torch takes none to mean all
    return value + ((gradient * zeros).sum(axes) if axes else gradient * zeros)


def _draw(function: Any, like: Tensor, rng: Any, dtype: torch.dtype, shape: Any = None) -> Any:
    if rng is None:
        return function(shape or like.shape, dtype=dtype, device=like.device)
    if not isinstance(rng, torch.Generator):
        raise InputError(f"For torch tensors, rng must be a torch.Generator, not {rng!r}.")
    drawn = function(shape or like.shape, generator=rng, dtype=dtype, device=rng.device)
    return drawn.to(like.device)


def uniform(like: Tensor, rng: Any, shape: tuple[int, ...] | None = None) -> Any:
    return _draw(torch.rand, like, rng, like.dtype, shape)


@lru_cache(maxsize=16)
def _scratch(shape: tuple[int, ...], dtype: Any, _thread: int) -> tuple[Tensor, Array]:
    array = np.empty(shape, dtype)
    with torch.inference_mode(False):
        return torch.from_numpy(array), array


def uniform_on_numpy(like: Array, rng: Any, shape: tuple[int, ...]) -> Array:
    if like.size > _MOST_SCRATCH or not (rng is None or _is_cpu_generator(rng)):
        return uniform(torch.from_numpy(np.empty(0, like.dtype)), rng, shape).numpy()
    tensor, array = _scratch(shape, like.dtype, get_ident())  # a new tensor costs more than a draw
    tensor.uniform_(generator=rng)
    return array


def _is_cpu_generator(rng: Any) -> bool:
    return isinstance(rng, torch.Generator) and rng.device.type == "cpu"


def normal(like: Tensor, rng: Any) -> Any:
    if like.is_cpu and like.dtype is torch.float64:  # whose own draws take five times as long
        return _draw(torch.randn, like, rng, torch.float32).double()
    return _draw(torch.randn, like, rng, like.dtype)


def register_collate(item_type: type, gather: Callable[[Any], tuple[Any, ...] | None]) -> None:
    """Uses the extension point that torch documents under `default_collate`."""

    def collate_items(items: Any, *, collate_fn_map: Any) -> Any:
        batch = gather(items)
        if batch is None:
            return collate([tuple(item) for item in items], collate_fn_map=collate_fn_map)
        return [
            torch.from_numpy(part) if type(part) is np.ndarray else default_convert(part)
            for part in batch
        ]

    default_collate_fn_map.setdefault(item_type, collate_items)

"""JAX as a backend. Concrete arrays go straight to NumPy; traced ones through `_jax_call`."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from argrad._bridge import _numpy
from argrad._bridge._host import (
    GUARD,
    Array,
    Attempt,
    Host,
    Objective,
    Output,
    Rule,
    Smooth,
    Twin,
    no_rule,
    no_second_derivative,
    row_count,
)
from argrad._bridge._jax_call import Job, call, through_shortcut, varying_as
from argrad._bridge._jax_call import from_numpy as from_numpy
from argrad._bridge._jax_gpu import JaxGpu
from argrad._bridge._jax_sharding import aligned as aligned
from argrad._bridge._jax_sharding import sharded_as
from argrad._bridge._jax_twin import traced_twin
from argrad.errors import DerivativeError, InputError

xp = jnp


def as_array(value: Any, like: Array = None) -> Array:
    return value if isinstance(value, jax.Array) else jnp.asarray(as_exact(value, like))


def as_exact(value: Any, like: Array) -> Array:
    """NumPy values stay so, and out of XLA, which by default would round them to 32 bits."""
    return value if isinstance(value, jax.Array) else _numpy.as_array(value, like)


def float_dtype(x: Array) -> Any:
    return jax.dtypes.canonicalize_dtype(_numpy.float_dtype(x))


def widest(x: Array) -> Any:
    return jax.dtypes.canonicalize_dtype(np.float64)


def is_wide(x: Array) -> bool:
    return x.dtype in _numpy.WIDE


def widen(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise InputError(f"Expected an array of real numbers, not of {x.dtype}.")
    dtype = float_dtype(x)
    return cast(x, dtype if dtype.itemsize >= 4 else np.float32)


def cast(x: Array, dtype: Any) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def stop_gradient(x: Array) -> Array:
    # An eager transform of a NumPy array hands that array back, here and to custom rules.
    return as_array(jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _constant(x: Array, name: str, hint: str) -> Array:
    return x


@partial(_constant.defjvp, symbolic_zeros=True)
def _(name: str, hint: str, primals: Any, tangents: Any) -> Any:
    if not isinstance(tangents[0], SymbolicZero):
        raise DerivativeError(no_rule(name, f"jax.lax.stop_gradient({name})", hint))
    return _constant(primals[0], name, hint), tangents[0]


def constant(x: Array, name: str, hint: str) -> Array:
    may_have_tangent = isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
    return as_array(_constant(x, name, hint)) if may_have_tangent else x


def _is_concrete(arrays: tuple[Array, ...]) -> bool:
    return not any(isinstance(x, jax.core.Tracer) for x in arrays)


is_plain = _is_concrete


def to_numpy(x: Array) -> Array:
    if isinstance(x, jax.core.Tracer):
        raise InputError(
            "This needs the value of an array that JAX is tracing. Build a problem or dataset "
            "outside jit, vmap and grad, and pass what varies as per-instance data of the call."
        )
    return np.asarray(x)


def view(x: Array) -> Array | None:
    return np.asarray(x) if is_wide(x) and _is_concrete((x,)) and not gpu_of(x) else None


@jax.custom_jvp
def _through(hard: Array, soft: Array) -> Array:
    return hard


_through.defjvp(lambda primals, tangents: (_through(*primals), tangents[1]))


def through(hard: Array, soft: Array) -> Array:
    if _is_concrete((soft,)):
        return hard
    return _through(varying_as((soft,), hard), varying_as((hard,), soft))


def gradient(function: Callable[[Array], Array], x: Array) -> Array:
    return jax.grad(function)(x)


on_numpy, quiet = _numpy.on_numpy, nullcontext


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def softmax_at(p: Array, x: Array, tau: float) -> Array:
    return p


@softmax_at.defjvp
def _(tau: float, primals: Any, tangents: Any) -> Any:
    p = softmax_at(primals[0], primals[1], tau)
    return p, _push_softmax(p, tangents[1], tau)


@jax.jit
def _push_softmax(p: Array, change: Array, tau: float) -> Array:
    return p * (change - (p * change).sum(-1, keepdims=True)) / tau


@jax.jit  # one dispatch for an eager call
def softmax(x: Array, tau: float) -> Array:
    # Divided first, the largest entry minus itself can be far from 0: XLA fuses the two steps.
    weights = jnp.exp((x - jax.lax.stop_gradient(x.max(-1, keepdims=True))) / tau)
    return weights / weights.sum(-1, keepdims=True)


def largest(x: Array, k: int) -> Array:
    return jax.lax.top_k(x, k)[1].astype(int)


def pick(x: Array, index: Array) -> Array:
    return jnp.take_along_axis(x, index, -1, mode="promise_in_bounds")


@jax.jit
def take(x: Array, places: Array) -> Array:
    return sharded_as(x, x, x.ndim - 1).at[..., places].get(mode="promise_in_bounds")


@jax.jit
def put(x: Array, places: Array, values: Array) -> Array:
    """By a gather, whose sharding JAX can tell."""
    full = jnp.broadcast_to(x, values.shape[:-1] + x.shape[-1:])
    if not len(places):
        return full
    sources = jnp.full(x.shape[-1], -1).at[places].set(jnp.arange(len(places)))
    is_given = jnp.broadcast_to(sources >= 0, full.shape)
    return jnp.where(*aligned((is_given, take(values, sources.clip(0)), full), full.ndim - 1))


moveaxis = jnp.moveaxis


def places(x: Array) -> Array:
    return jnp.arange(x.shape[-1])


def _split(arrays: tuple[Array, ...]) -> tuple[list[Array], Callable[..., list[Array]]]:
    """The JAX arrays, and a function that puts their stand-ins back among the NumPy ones."""
    kept = [None if isinstance(x, jax.Array) else np.array(x) for x in arrays]

    def join(*operands: Array) -> list[Array]:
        stand_ins = iter(operands)
        return [next(stand_ins) if x is None else x for x in kept]

    return [x for x in arrays if isinstance(x, jax.Array)], join


def host_call(
    host: Host, request: str, arrays: tuple[Array, ...], rank: int, outputs: tuple[Output, ...]
) -> tuple[Array, ...]:
    gpu = gpu_of(arrays[0])
    if _is_concrete(arrays) and not (
        gpu and arrays[0].size and host.on_gpu(request, gpu, row_count(arrays[0], rank))
    ):
        results = _on_numpy(partial(host.run_on_host, request), *arrays)
        return tuple([sharded_as(y, arrays[0], arrays[0].ndim - rank) for y in results])
    operands, join = _split(arrays)

    def run(*inputs: Array) -> tuple[Array, ...]:
        return host.run_on_host(request, *join(*inputs))

    def attempt_for(gpu: JaxGpu, rows: int) -> Attempt | None:
        attempt = host.on_gpu(request, gpu, rows)
        return (lambda *inputs: attempt(*join(*inputs))) if attempt else None

    on_gpu = (gpu.platform, partial(attempt_for, gpu)) if gpu else None
    job = Job(run, rank, outputs, through_shortcut(host.shortcut(request)), on_gpu)
    return call(job, *map(stop_gradient, operands))


def refuse(x: Array, faults: Array, message: str) -> Array:
    gpu = gpu_of(faults)
    if _is_concrete((faults,)):
        return x if gpu and not faults.any() else _numpy.refuse(x, np.asarray(faults), message)

    on_gpu = (gpu.platform, partial(GUARD.on_gpu, message, gpu)) if gpu else None
    job = Job(partial(GUARD.run_on_host, message), 0, (Output(),), lambda f: (f, ~f.any()), on_gpu)
    (flags,) = call(job, faults)
    # XLA drops a call whose result nobody uses.
    return jnp.where(flags.reshape(flags.shape + (1,) * (x.ndim - flags.ndim)), jnp.nan, x)


@jax.custom_jvp
def _final(gradient: Array, *_inputs: Array) -> Array:
    """Passes a gradient on, and raises if that is differentiated in turn."""
    return gradient


@_final.defjvp
def _(_primals: Any, _tangents: Any) -> Any:
    raise no_second_derivative()


def _all_final(results: Any, inputs: tuple[Array, ...]) -> Any:
    return results if _is_concrete(inputs) else jax.tree.map(lambda x: _final(x, *inputs), results)


def _run(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call on NumPy views if the arrays are concrete, unless they are on a GPU."""
    if not _is_concrete(arrays) or gpu_of(arrays[0]):
        return function(*arrays)
    return _on_numpy(function, *arrays)


def _on_numpy(function: Callable[..., Any], *arrays: Array) -> Any:
    return jax.tree.map(partial(from_numpy, like=arrays[0]), function(*map(np.asarray, arrays)))


def custom_gradient(rule: Rule, x: Array, constants: tuple[Array, ...]) -> Array:
    if _is_concrete((x, *constants)):
        return _run(rule.forward, x, *constants)[0]
    operands, join = _split(constants)

    def run(function: Any, arrays: tuple[Array, ...], operands: tuple[Array, ...]) -> Array:
        result = _run(function, *map(stop_gradient, arrays), *join(*map(stop_gradient, operands)))
        return _all_final(result, arrays)

    def forward(x: Array, *operands: Array) -> Any:
        found = run(rule.forward, (x,), operands)
        return found[0], (found[-1], x, operands)

    def backward(saved: Any, upstream: Array) -> Any:
        last, x, operands = saved
        gradient = run(rule.backward, (upstream, last, x), operands)
        return sharded_as(gradient, x, x.ndim), *[None] * len(operands)

    function = jax.custom_vjp(lambda x, *operands: forward(x, *operands)[0])
    function.defvjp(forward, backward)
    return function(varying_as(operands, x), *operands)


def on_cpu(x: Array) -> bool:
    if isinstance(x, jax.core.Tracer):
        return jax.default_backend() == "cpu"
    return not isinstance(x, jax.Array) or next(iter(x.devices())).platform == "cpu"


@cache
def _gpu(device: Any) -> JaxGpu | None:
    is_cuda = device.platform in ("gpu", "cuda") and "rocm" not in device.client.platform_version
    return JaxGpu(device) if is_cuda else None


def gpu_of(x: Array) -> JaxGpu | None:
    """A traced array may yet run elsewhere, which only the compiler knows."""
    if on_cpu(x):
        return None
    is_placed = _is_concrete((x,)) and getattr(x, "is_fully_addressable", False)
    return _gpu(next(iter(x.devices() if is_placed else jax.local_devices())))


def apply(smooth: Smooth, settings: tuple[Any, ...], inputs: tuple[Array, ...]) -> Any:
    def run(function: Any, arrays: Any) -> Any:
        still = tuple(map(stop_gradient, arrays))
        results = _run(function, *still) if on_cpu(arrays[0]) else function(*still)
        return _all_final(results, arrays)

    solve = partial(run, partial(smooth.forward, settings))
    if _is_concrete(inputs):
        return solve(inputs)

    def forward(*primals: Any) -> Any:
        values = [primal.value for primal in primals]
        outputs = solve(values)
        return outputs, ([() if primal.perturbed else None for primal in primals], values, outputs)

    def backward(saved: Any, upstream: Any) -> Any:
        wanted = tuple(mark is not None for mark in saved[0])
        given = [
            jnp.zeros_like(y) if isinstance(d, SymbolicZero) else d
            for d, y in zip(upstream[: smooth.results], saved[2], strict=False)
        ]
        found = run(partial(smooth.backward, settings, wanted), (*given, *saved[1], *saved[2]))
        triples = zip(found, saved[1], wanted, strict=True)
        return tuple(sharded_as(d, x, x.ndim) if is_wanted else None for d, x, is_wanted in triples)

    function = jax.custom_vjp(lambda *values: solve(values))
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*[varying_as(inputs, x) for x in inputs])


def hasten(general: Any, quick: Any, inputs: tuple[Array, ...]) -> Array:
    if _is_concrete(inputs) and not gpu_of(inputs[0]):
        return _on_numpy(lambda *views: _numpy.hasten(general, quick, views), *inputs)
    return general(*inputs)


def with_twin(twin: Twin, inputs: tuple[Array, ...]) -> Array:
    if _is_concrete(inputs):
        return _on_numpy(twin.forward, *inputs)
    return traced_twin(twin, [varying_as(inputs, x) for x in inputs])


def _loop(body: Callable[..., Any], state: Any, count: int, *fixed: Array) -> Any:
    return jax.lax.fori_loop(0, count, lambda _, state: body(state, *fixed), state)


_cached_loop = jax.jit(_loop, static_argnums=(0, 2))


def repeat(body: Callable[..., Any], state: Any, count: int, *fixed: Array) -> Any:
    return (_cached_loop if fixed else _loop)(body, state, count, *fixed)


repeat_while = jax.lax.while_loop


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slope(is_curved: bool, x: Array, value: Array, gradient: Array) -> Array:
    return value


@_with_slope.defjvp
def _(is_curved: bool, primals: Any, tangents: Any) -> Any:
    x, value, gradient = primals
    change = (_final(gradient, x) if is_curved else gradient) * tangents[0]
    return _with_slope(is_curved, *primals), change.sum(tuple(range(value.ndim, x.ndim)))


def with_gradient(objective: Objective, x: Array, constants: tuple[Array, ...]) -> Array:
    arrays = [stop_gradient(y) if isinstance(y, jax.Array) else y for y in (x, *constants)]
    return _with_slope(objective.is_curved, x, *_run(objective, *arrays))


def _key(rng: Any) -> Array:
    if not isinstance(rng, jax.Array):
        raise InputError(f"JAX has no global random stream: pass rng=jax.random.key(0), not {rng}.")
    return rng


def uniform(like: Array, rng: Any, shape: tuple[int, ...] | None = None) -> Array:
    drawn = jax.random.uniform(_key(rng), shape or like.shape, like.dtype)
    return sharded_as(drawn, like, like.ndim - 1)


def normal(like: Array, rng: Any) -> Array:
    return sharded_as(jax.random.normal(_key(rng), like.shape, like.dtype), like, like.ndim)

"""JAX as a backend.

Concrete arrays go straight to NumPy, which keeps the type of an exception. Traced ones reach the
host by the quickest way that the device has: on the CPU a host's shortcut, else `buffer_callback`;
elsewhere `pure_callback`, which is slow and can deadlock on the CPU.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback

from argrad._arrays import _numpy, _xla
from argrad._arrays._host import GUARD, Array, Host, Output, Rule, no_second_derivative
from argrad.errors import InputError

xp = jnp


def as_array(value: Any, like: Array = None) -> Array:
    return value if isinstance(value, jax.Array) else jnp.asarray(as_exact(value, like))


def as_exact(value: Any, like: Array) -> Array:
    """NumPy values stay so, and out of XLA, which by default would round them to 32 bits."""
    return value if isinstance(value, jax.Array) else _numpy.as_array(value, like)


def float_dtype(x: Array) -> Any:
    return jax.dtypes.canonicalize_dtype(_numpy.float_dtype(x))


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


def _is_concrete(arrays: tuple[Array, ...]) -> bool:
    return not any(isinstance(x, jax.core.Tracer) for x in arrays)


is_plain = _is_concrete
to_numpy = np.asarray


def from_numpy(array: Array, like: Array) -> Array:
    devices = like.devices() if like.committed else ()
    return jax.device_put(array, next(iter(devices)) if len(devices) == 1 else None)


def _varying_as(arrays: Iterable[Array], result: Array) -> Array:
    """Tell shard_map, which cannot see into a call, that its result differs where its inputs do."""
    for x in arrays:
        result = result + jnp.zeros_like(x, result.dtype, shape=())  # XLA drops this
    return result


def _callback(run: Callable[..., tuple[Array, ...]], results: Any, *operands: Array) -> Any:
    def in_place(_context: Any, outputs: Any, *inputs: Any) -> None:
        for output, result in zip(outputs, run(*map(np.asarray, inputs)), strict=True):
            np.asarray(output)[...] = result

    def elsewhere(*inputs: Array) -> Any:
        return jax.pure_callback(lambda *arrays: run(*map(np.asarray, arrays)), results, *inputs)

    on_cpu = buffer_callback(in_place, results)
    outputs = jax.lax.platform_dependent(*operands, cpu=on_cpu, default=elsewhere)
    return tuple(_varying_as(operands, output) for output in outputs)


def _unless(done: Array, y: Array, redo: Callable[[], Array]) -> Array:
    """y, or else redo(). A loop of at most one turn, because `cond` would copy y."""
    finished = _varying_as([done], jnp.array(True))
    return jax.lax.while_loop(lambda state: ~state[0], lambda _: (finished, redo()), (done, y))[1]


def _batched(call: Callable[..., tuple[Array, ...]]) -> Any:
    """Under vmap, call once with one more batch dimension."""
    wrapped = custom_vmap(call)

    @wrapped.def_vmap
    def _(size: int, is_batched: list[bool], *operands: Array) -> Any:
        pairs = zip(operands, is_batched, strict=True)
        results = wrapped(
            *[x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in pairs]
        )
        return results, (True,) * len(results)

    return wrapped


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
    if _is_concrete(arrays):
        results = host.run_on_host(request, *map(np.asarray, arrays))
        return tuple(from_numpy(result, arrays[0]) for result in results)
    operands, join = _split(arrays)
    shortcut = host.shortcut(request)

    def call(x: Array, *rest: Array) -> Any:
        batch = x.shape[: x.ndim - rank]
        results = tuple(
            jax.ShapeDtypeStruct(batch + output.shape, np.int32 if output.integer else x.dtype)
            for output in outputs
        )
        if 0 in batch:
            return tuple(jnp.zeros(result.shape, result.dtype) for result in results)
        slow = partial(
            _callback, lambda *inputs: host.run_on_host(request, *join(*inputs)), results
        )
        if shortcut is None or not _xla.is_available():
            return slow(x, *rest)

        def quick(x: Array) -> Any:
            # The callback in the other branch keeps the host, and so its addresses, alive.
            y, done = (_varying_as([x], result) for result in _xla.call_shortcut(shortcut, x))
            return (_unless(done, y, lambda: slow(x)[0]),)

        return jax.lax.platform_dependent(x, cpu=quick, default=slow)

    return tuple(_batched(call)(*map(stop_gradient, operands)))


def refuse(x: Array, faults: Array, message: str) -> Array:
    if _is_concrete((faults,)):
        return _numpy.refuse(x, np.asarray(faults), message)

    def check(flags: Array) -> Any:
        same = (jax.ShapeDtypeStruct(flags.shape, flags.dtype),)
        complain = partial(_callback, partial(GUARD.run_on_host, message), same, flags)
        return (_unless(~flags.any(), flags, lambda: complain()[0]),)

    # XLA drops a call whose result nobody uses.
    (flags,) = _batched(check)(faults)
    return jnp.where(flags.reshape(flags.shape + (1,) * (x.ndim - flags.ndim)), jnp.nan, x)


@jax.custom_jvp
def _final(gradient: Array, *_inputs: Array) -> Array:
    """Passes a gradient on, and raises if that is differentiated in turn."""
    return gradient


@_final.defjvp
def _(_primals: Any, _tangents: Any) -> Any:
    raise no_second_derivative()


def _run(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call on NumPy views if the arrays are concrete."""
    if not _is_concrete(arrays):
        return function(*arrays)
    return jax.tree.map(partial(from_numpy, like=arrays[0]), function(*map(np.asarray, arrays)))


def custom_gradient(rule: Rule, x: Array, constants: tuple[Array, ...]) -> Array:
    if _is_concrete((x, *constants)):
        return _run(rule.forward, x, *constants)
    operands, join = _split(constants)

    def run(function: Any, arrays: tuple[Array, ...], operands: tuple[Array, ...]) -> Array:
        result = _run(function, *map(stop_gradient, arrays), *join(*map(stop_gradient, operands)))
        return result if _is_concrete(arrays) else _final(result, *arrays)

    def forward(x: Array, *operands: Array) -> Any:
        y = run(rule.forward, (x,), operands)
        return y, (y, x, operands)

    def backward(saved: Any, upstream: Array) -> Any:
        y, x, operands = saved
        return run(rule.backward, (upstream, y, x), operands), *[None] * len(operands)

    function = jax.custom_vjp(lambda x, *operands: forward(x, *operands)[0])
    function.defvjp(forward, backward)
    return function(_varying_as(operands, x), *operands)


@jax.custom_jvp
def _with_slope(x: Array, value: Array, gradient: Array) -> Array:
    return value


@_with_slope.defjvp
def _(primals: Any, tangents: Any) -> Any:
    x, value, gradient = primals
    return _with_slope(*primals), (gradient * tangents[0]).sum(tuple(range(value.ndim, x.ndim)))


def with_gradient(function: Any, x: Array, constants: tuple[Array, ...]) -> Array:
    arrays = [stop_gradient(y) if isinstance(y, jax.Array) else y for y in (x, *constants)]
    return _with_slope(x, *_run(function, *arrays))


def uniform(like: Array, rng: Any) -> Array:
    if not isinstance(rng, jax.Array):
        raise InputError(f"JAX has no global random stream: pass rng=jax.random.key(0), not {rng}.")
    return jax.random.uniform(rng, like.shape, like.dtype)

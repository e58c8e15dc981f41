"""A call from JAX to the host, as one primitive.

Run eagerly, also under vmap, it is a plain call, which keeps the type of an exception. Compiled, it
takes the quickest way that the device has: on the CPU a host's shortcut, else `buffer_callback`;
on CUDA a host's kernel; else `pure_callback`, which is slow and can deadlock on the CPU.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from argrad._bridge import _xla
from argrad._bridge._host import Array, Attempt, Output, row_count
from argrad._bridge._jax_sharding import aligned, sharded_as, whole_type


@dataclass(frozen=True, eq=False)
class Job:
    """`run` takes and returns NumPy arrays. An instance of its first has `rank` dimensions.

    `attempt`, for a job of one array in and one out, tries without Python, and returns the result
    and whether it is valid. `on_gpu` is the name of a platform, and what to try first there on
    so many rows. A vmap around the call adds to those.
    """

    run: Callable[..., tuple[Array, ...]]
    rank: int
    outputs: tuple[Output, ...]
    attempt: Callable[[Array], tuple[Array, Array]] | None = None
    on_gpu: tuple[str, Callable[[int], Attempt | None]] | None = None

    def gpu_attempt(self, x: Array) -> Attempt | None:
        return self.on_gpu[1](row_count(x, self.rank)) if self.on_gpu and x.size else None

    def results(self, x: Array) -> list[jax.ShapeDtypeStruct]:
        batch = x.shape[: x.ndim - self.rank]
        return [
            jax.ShapeDtypeStruct(batch + output.shape, np.int32 if output.integer else x.dtype)
            for output in self.outputs
        ]


def call(job: Job, *operands: Array) -> tuple[Array, ...]:
    return tuple(varying_as(operands, result) for result in _bind(*operands, job=job))


def _bind(*operands: Array, job: Job) -> list[Array]:
    """The host gets whole arrays, and its results are sharded as the batch was."""
    x, whole = operands[0], [sharded_as(y, y, 0) for y in operands]
    return [sharded_as(y, x, x.ndim - job.rank) for y in _host_call.bind(*whole, job=job)]


def through_shortcut(shortcut: tuple[int, int] | None) -> Any:
    """An `attempt`. The job's `run` must keep the host, and so its addresses, alive."""
    return partial(_xla.call_shortcut, shortcut) if shortcut and _xla.is_available() else None


def from_numpy(array: Array, like: Array) -> Array:
    devices = like.devices() if getattr(like, "committed", False) else ()
    return jax.device_put(array, *devices) if len(devices) == 1 else jnp.asarray(array)


def varying_as(arrays: Iterable[Array], result: Array) -> Array:
    """Tell shard_map, which cannot see into a call, that its result differs where its inputs do."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        for x in arrays:
            result = result + jnp.zeros_like(x, result.dtype, shape=())  # XLA drops this
    return result


def _eager(*operands: Array, job: Job) -> list[Array]:
    if attempt := job.gpu_attempt(operands[0]):
        results, is_valid = attempt(*operands)
        if is_valid is None or is_valid:
            return list(results)
    return [from_numpy(result, operands[0]) for result in job.run(*map(np.asarray, operands))]


def _shapes(x: Any, *_: Any, job: Job) -> list[Any]:
    return [whole_type(result.shape, result.dtype, x) for result in job.results(x)]


def batch_first(bind: Any, operands: list[Array], axes: list[Any], **params: Any) -> Any:
    """Call once, with one more batch dimension."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batched = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    ]
    results = bind(*aligned(tuple(batched), 1), **params)
    return results, [0] * len(results)


def _compiled(*operands: Array, job: Job) -> Any:
    results = job.results(operands[0])
    if not operands[0].size:
        return [jnp.zeros(result.shape, result.dtype) for result in results]

    def run(*inputs: Any) -> list[Array]:
        return list(job.run(*map(np.asarray, inputs)))

    def in_place(_context: Any, outputs: Any, *inputs: Any) -> None:
        for output, result in zip(outputs, run(*inputs), strict=True):
            np.asarray(output)[...] = result

    def varying(arrays: Iterable[Any]) -> list[Array]:
        return [varying_as(operands, jnp.asarray(x)) for x in arrays]

    def unless_valid(first: Iterable[Array], redo: Callable[[], Any]) -> list[Array]:
        """`first` ends with whether it is valid. One turn of a loop, since `cond` would copy."""
        loop = partial(jax.lax.while_loop, lambda state: ~state[-1])
        return loop(lambda _: varying([*redo(), True]), varying(first))[:-1]

    def on_cpu() -> list[Array]:
        callback = partial(buffer_callback(in_place, results), *operands)
        return (
            unless_valid(job.attempt(*operands), callback) if job.attempt else varying(callback())
        )

    def elsewhere() -> list[Array]:
        return varying(jax.pure_callback(run, results, *operands))

    def on_gpu(attempt: Attempt) -> list[Array]:
        found, is_valid = attempt(*operands)
        return varying(found) if is_valid is None else unless_valid([*found, is_valid], elsewhere)

    ways: dict[str, Any] = {"cpu": on_cpu, "default": elsewhere}
    if job.on_gpu and (attempt := job.gpu_attempt(operands[0])):
        ways[job.on_gpu[0]] = partial(on_gpu, attempt)
    return jax.lax.platform_dependent(**ways)


_host_call = Primitive("argrad_host_call")
_host_call.multiple_results = True
_host_call.def_impl(_eager)
_host_call.def_abstract_eval(_shapes)
batching.primitive_batchers[_host_call] = partial(batch_first, _bind)
mlir.register_lowering(_host_call, mlir.lower_fun(_compiled), cacheable=False)

"""A host call from JAX, as one primitive.

Run eagerly, also under vmap, it is a plain call, which keeps the type of an exception. Compiled, it
takes the quickest way that the device has: on the CPU a C function, else `buffer_callback`; on CUDA
a kernel; else `pure_callback`, which is slow and can deadlock on the CPU.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from argrad._bridge import _numpy
from argrad._bridge._jax import private, xla
from argrad._bridge._jax.arrays import (
    Constants,
    from_numpy,
    gpu_of,
    is_number,
    is_plain,
    stop_gradient,
)
from argrad._bridge._jax.gpu import JaxGpu
from argrad._bridge._jax.sharding import batch_first, sharded_as, varying_as, whole_type
from argrad._bridge._values import Array, Arrays, Attempt, HostCall, Refuse, batch_and_outputs
from argrad._bridge.fields import as_arguments


def call_host(call: HostCall, *arrays: Array) -> Arrays:
    call, numbers = as_arguments(call, is_number)
    arrays += numbers
    x, (constants, operands) = arrays[0], Constants.split(arrays)
    job = _Job(call, constants, gpu_of(x))
    if is_plain(arrays) and not job.gpu_attempt(x):
        results = [from_numpy(y, x) for y in job.run(*operands)]
        return tuple([sharded_as(y, x, x.ndim - call.rank) for y in results])
    operands = [stop_gradient(y) for y in operands]
    return tuple([varying_as(operands, y) for y in _bind(*operands, job=job)])


def refuse(x: Array, faults: Array, message: str) -> Array:
    if is_plain((faults,)):
        is_fine = gpu_of(faults) and not faults.any()
        return x if is_fine else _numpy.refuse(x, np.asarray(faults), message)
    (flags,) = call_host(Refuse(message), faults)
    # XLA drops a call whose result nobody uses.
    return jnp.where(flags.reshape(flags.shape + (1,) * (x.ndim - flags.ndim)), jnp.nan, x)


@dataclass(frozen=True, eq=False)
class _Job:
    """The parameter of the primitive. It keeps the call, and so its C function, alive."""

    call: HostCall
    constants: Constants
    gpu: JaxGpu | None

    def run(self, *operands: Array) -> list[Array]:
        return list(self.call(*self.constants.join(map(np.asarray, operands))))

    def results(self, x: Array) -> list[jax.ShapeDtypeStruct]:
        batch, outputs = batch_and_outputs(self.call, x)
        dtypes = {True: np.int32, False: x.dtype}
        return [jax.ShapeDtypeStruct(batch + y.shape, dtypes[y.integer]) for y in outputs]

    def cpu_attempt(self) -> Attempt | None:
        """A way with no Python."""
        if isinstance(self.call, Refuse):
            return lambda flags: ((flags,), ~flags.any())
        function = self.call.c_function()
        return partial(xla.call, function) if function and xla.is_available() else None

    def gpu_attempt(self, x: Array) -> Attempt | None:
        if self.gpu is None or not x.size:
            return None
        attempt = self.call.on_gpu(self.gpu, math.prod(x.shape[: x.ndim - self.call.rank]))
        return (lambda *operands: attempt(*self.constants.join(operands))) if attempt else None


def _bind(*operands: Array, job: _Job) -> list[Array]:
    """The host gets whole arrays, and its results are sharded as the batch was."""
    x, whole = operands[0], [sharded_as(y, y, 0) for y in operands]
    results = (_primitive or _pure_callback)(*whole, job=job)
    return [sharded_as(y, x, x.ndim - job.call.rank) for y in results]


def _pure_callback(*operands: Array, job: _Job) -> list[Array]:
    results = job.results(operands[0])
    return list(jax.pure_callback(job.run, results, *operands, vmap_method="broadcast_all"))


def _eager(*operands: Array, job: _Job) -> list[Array]:
    if attempt := job.gpu_attempt(operands[0]):
        results, is_valid = attempt(*operands)
        if is_valid is None or is_valid:
            return list(results)
    return [from_numpy(result, operands[0]) for result in job.run(*operands)]


def _compiled(*operands: Array, job: _Job) -> list[Array]:
    results = job.results(operands[0])
    if not operands[0].size:
        return [jnp.zeros(result.shape, result.dtype) for result in results]

    def varying(arrays: Iterable[Array]) -> list[Array]:
        return [varying_as(operands, jnp.asarray(x)) for x in arrays]

    def first(attempt: Attempt | None, otherwise: Callable[[], list[Array]]) -> list[Array]:
        if attempt is None:
            return varying(otherwise())
        found, is_valid = attempt(*operands)
        if is_valid is None:
            return varying(found)
        # One turn of a loop, since `cond` would copy.
        loop = partial(jax.lax.while_loop, lambda state: ~state[-1])
        return loop(lambda _: varying([*otherwise(), True]), varying([*found, is_valid]))[:-1]

    def in_place(_context: object, outputs: list[Array], *inputs: Array) -> None:
        for output, result in zip(outputs, job.run(*inputs), strict=True):
            np.asarray(output)[...] = result

    on_cpu = anywhere = partial(_pure_callback, *operands, job=job)
    if private.buffer_callback:
        on_cpu = partial(private.buffer_callback(in_place, results), *operands)
    ways: dict[str, Any] = {
        "cpu": lambda: first(job.cpu_attempt(), on_cpu),
        "default": lambda: first(None, anywhere),
    }
    if job.gpu and (attempt := job.gpu_attempt(operands[0])):
        ways[job.gpu.platform] = partial(first, attempt, anywhere)
    return list(jax.lax.platform_dependent(**ways))


_primitive = private.primitive(
    "argrad_call_host",
    eager=_eager,
    compiled=_compiled,
    shapes=lambda x, *_, job: [whole_type(y.shape, y.dtype, x) for y in job.results(x)],
    batched=partial(batch_first, _bind),
)

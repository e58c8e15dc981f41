"""A CUDA device of JAX's: a launch is a custom call, on XLA's stream and in XLA's buffers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from argrad._bridge._jax import private
from argrad._bridge._values import Array, Arrays


@dataclass(frozen=True)
class _Callback:
    """A value, so that an eager call finds what the last one compiled."""

    gpu: "JaxGpu"
    start: Callable[..., None]

    def __call__(self, context: Any, outputs: Any, *inputs: Any) -> None:
        self.start(*self.gpu.locate(context, (*inputs, *outputs)))


class JaxGpu:
    platform = "cuda"

    def __init__(self, device: Any) -> None:
        self.device = device

    def put(self, x: Array) -> Array:
        return jnp.asarray(x)  # uncommitted, so it follows the costs

    def commit(self, x: Array) -> Array:
        return jax.device_put(x, self.device)

    def launch(self, start: Callable[..., None], inputs: Arrays, scratch_bytes: int) -> Arrays:
        x = inputs[0]
        results = [
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            jax.ShapeDtypeStruct(x.shape[:1], np.int32),
            jax.ShapeDtypeStruct((scratch_bytes,), np.uint8),
        ]
        launch = private.buffer_callback(_Callback(self, start), results)
        return tuple(launch(*map(self.put, inputs))[:2])

    def locate(self, context: Any, buffers: tuple[Any, ...]) -> tuple[Any, ...]:
        """The device's number, the stream, and the address of each buffer."""
        addresses = [buffer.__cuda_array_interface__["data"][0] for buffer in buffers]
        return buffers[0].__dlpack_device__()[1], context.stream, *addresses

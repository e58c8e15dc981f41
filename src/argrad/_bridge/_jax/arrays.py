"""Which arrays are concrete, where they are, and the way between those and NumPy."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from argrad._bridge import _numpy
from argrad._bridge._jax import private
from argrad._bridge._jax.gpu import JaxGpu
from argrad._bridge._values import Array, Arrays, DType
from argrad.errors import InputError


def as_array(value: object, like: Array = None) -> Array:
    return value if isinstance(value, jax.Array) else jnp.asarray(as_exact(value, like))


def as_exact(value: object, like: Array) -> Array:
    """NumPy values stay so, and out of XLA, which by default would round them to 32 bits."""
    return value if isinstance(value, jax.Array) else _numpy.as_array(value, like)


def float_dtype(x: Array) -> DType:
    return jax.dtypes.canonicalize_dtype(_numpy.float_dtype(x))


def widest(x: Array) -> DType:
    return jax.dtypes.canonicalize_dtype(np.float64)


def is_wide(x: Array) -> bool:
    return x.dtype in _numpy.WIDE


def widen(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise InputError(f"Expected an array of real numbers, not of {x.dtype}.")
    dtype = float_dtype(x)
    return cast(x, dtype if dtype.itemsize >= 4 else np.float32)


def cast(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def stop_gradient(x: Array) -> Array:
    # An eager transform of a NumPy array hands that array back, here and to custom rules.
    return as_array(jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x)


def is_plain(arrays: Arrays) -> bool:
    return not any(isinstance(x, jax.core.Tracer) for x in arrays)


def is_number(x: object) -> bool:
    return isinstance(x, jax.Array) and x.ndim == 0 and jnp.issubdtype(x.dtype, jnp.floating)


def detach(arrays: Arrays) -> Arrays:
    arrays = tuple([stop_gradient(x) if isinstance(x, jax.Array) else x for x in arrays])
    return tuple(map(np.asarray, arrays)) if is_plain(arrays) and on_cpu(arrays[0]) else arrays


def to_numpy(x: Array) -> Array:
    if isinstance(x, jax.core.Tracer):
        raise InputError(
            "This needs the value of an array that JAX is tracing. Build a problem or dataset "
            "outside jit, vmap and grad, and pass what varies as per-instance data of the call."
        )
    return np.asarray(x)


def from_numpy(array: Array, like: Array) -> Array:
    if type(array) is not np.ndarray and isinstance(array, jax.Array):
        return array
    devices = like.devices() if is_plain((like,)) and getattr(like, "committed", False) else ()
    return jax.device_put(array, *devices) if len(devices) == 1 else jnp.asarray(array)


def on_cpu(x: Array) -> bool:
    if isinstance(x, jax.core.Tracer):
        return jax.default_backend() == "cpu"
    return not isinstance(x, jax.Array) or next(iter(x.devices())).platform == "cpu"


@cache
def _gpu(device: jax.Device) -> JaxGpu | None:
    is_cuda = device.platform in ("gpu", "cuda") and "rocm" not in device.client.platform_version
    return JaxGpu(device) if is_cuda and private.buffer_callback else None


def gpu_of(x: Array) -> JaxGpu | None:
    """A traced array may yet run elsewhere, which only the compiler knows."""
    if on_cpu(x):
        return None
    is_placed = is_plain((x,)) and getattr(x, "is_fully_addressable", False)
    return _gpu(next(iter(x.devices() if is_placed else jax.local_devices())))


class Constants(NamedTuple):
    """The NumPy arrays of a call, which stay out of XLA. None marks the place of a JAX array."""

    arrays: Arrays

    @classmethod
    def split(cls, arrays: Arrays) -> tuple[Self, list[Array]]:
        own = cls(tuple([None if isinstance(x, jax.Array) else np.array(x) for x in arrays]))
        return own, own.operands(arrays)

    def operands(self, arrays: Arrays) -> list[Array]:
        """Those that are in the places of JAX arrays."""
        return [x for x, constant in zip(arrays, self.arrays, strict=True) if constant is None]

    def join(self, operands: Iterable[Array]) -> Arrays:
        rest = iter(operands)
        return tuple([next(rest) if x is None else x for x in self.arrays])

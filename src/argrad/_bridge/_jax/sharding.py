"""Explicit mesh axes make an array's sharding part of its type, on which operands must agree.

So all arrays of a call are split alike, and along batch dimensions only.
"""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from argrad._bridge._values import Array, Arrays, DType
from argrad._bridge.shapes import Shape


def _sharding(x: Array) -> NamedSharding | None:
    """That in the type of x, or None unless its mesh has explicit axes."""
    sharding = jax.typeof(x).sharding if isinstance(x, jax.Array) else None
    return sharding if sharding is not None and sharding.mesh.explicit_axes else None


def whole_type(shape: Shape, dtype: DType, like: Array) -> jax.core.ShapedArray:
    """Of an array that is not split, on the mesh of the abstract value `like`."""
    mesh = like.sharding.mesh
    sharding = NamedSharding(mesh, PartitionSpec()) if mesh.explicit_axes else None
    return jax.core.ShapedArray(shape, dtype, sharding=sharding)


def sharded_as(x: Array, like: Array, batch_rank: int) -> Array:
    """x, split as the first dimensions of `like`, which it shares."""
    own = _sharding(x)
    if (given := _sharding(like)) is None:
        if own is None:
            return x
        like, given, batch_rank = x, own, 0
    spec = (*tuple(given.spec)[:batch_rank], *[None] * x.ndim)[: x.ndim]
    if (wanted := NamedSharding(given.mesh, PartitionSpec(*spec))) == own:
        return x
    if not jax.sharding.get_abstract_mesh().empty or isinstance(x, jax.core.Tracer):
        return jax.sharding.reshard(x, wanted)
    # With no current mesh, only a concrete array knows the devices.
    if isinstance(like, jax.core.Tracer):
        return x
    return jax.device_put(x, NamedSharding(like.sharding.mesh, wanted.spec))


def aligned(arrays: Arrays, batch_rank: int) -> Arrays:
    like = next((x for x in arrays if (own := _sharding(x)) and any(own.spec)), None)
    if like is None:
        return arrays
    return tuple(sharded_as(x, like, batch_rank) if isinstance(x, jax.Array) else x for x in arrays)


def varying_as(arrays: Iterable[Array], result: Array) -> Array:
    """Tell shard_map, which cannot see into a call, that its result differs where its inputs do."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        for x in arrays:
            result = result + jnp.zeros_like(x, result.dtype, shape=())  # XLA drops this
    return result


def batch_first(
    bind: Callable[..., list[Array]],
    operands: list[Array],
    axes: list[int | None],
    **params: object,
) -> tuple[list[Array], list[int]]:
    """The vmap rule of a primitive: bind it once, with one more batch dimension."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batched = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    ]
    results = bind(*aligned(tuple(batched), 1), **params)
    return results, [0] * len(results)

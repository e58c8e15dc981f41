"""Explicit mesh axes make an array's sharding part of its type, on which operands must agree.

So all arrays of a call are split alike, and along batch dimensions only.
"""

from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from argrad._bridge._host import Array


def _sharding(x: Array) -> Any:
    """That in the type of x, or None unless its mesh has explicit axes."""
    sharding = getattr(getattr(x, "aval", None), "sharding", None)
    return sharding if sharding is not None and sharding.mesh.explicit_axes else None


def whole_type(shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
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


def aligned(arrays: tuple[Array, ...], batch_rank: int) -> tuple[Array, ...]:
    like = next((x for x in arrays if (own := _sharding(x)) and any(own.spec)), None)
    if like is None:
        return arrays
    return tuple(sharded_as(x, like, batch_rank) if isinstance(x, jax.Array) else x for x in arrays)

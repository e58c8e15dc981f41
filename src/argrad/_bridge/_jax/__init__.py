"""JAX as a backend. Concrete arrays go straight to NumPy, and traced ones through a primitive."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import jax
import jax.numpy as jnp

from argrad._bridge._jax.arrays import as_array as as_array
from argrad._bridge._jax.arrays import as_exact as as_exact
from argrad._bridge._jax.arrays import cast as cast
from argrad._bridge._jax.arrays import detach as detach
from argrad._bridge._jax.arrays import float_dtype as float_dtype
from argrad._bridge._jax.arrays import from_numpy as from_numpy
from argrad._bridge._jax.arrays import gpu_of as gpu_of
from argrad._bridge._jax.arrays import is_plain as is_plain
from argrad._bridge._jax.arrays import is_wide as is_wide
from argrad._bridge._jax.arrays import on_cpu as on_cpu
from argrad._bridge._jax.arrays import stop_gradient as stop_gradient
from argrad._bridge._jax.arrays import to_numpy as to_numpy
from argrad._bridge._jax.arrays import widen as widen
from argrad._bridge._jax.arrays import widest as widest
from argrad._bridge._jax.calls import call_host as call_host
from argrad._bridge._jax.calls import refuse as refuse
from argrad._bridge._jax.rules import constant as constant
from argrad._bridge._jax.rules import through as through
from argrad._bridge._jax.rules import with_gradient as with_gradient
from argrad._bridge._jax.rules import with_vjp as with_vjp
from argrad._bridge._jax.sharding import aligned as aligned
from argrad._bridge._jax.sharding import sharded_as
from argrad._bridge._values import Array, Rng
from argrad._bridge.shapes import Shape
from argrad.errors import InputError

State = TypeVar("State")
xp = jnp
quiet, moveaxis, repeat_while = nullcontext, jnp.moveaxis, jax.lax.while_loop


def gradient(function: Callable[[Array], Array], x: Array) -> Array:
    return jax.grad(function)(x)


@jax.jit  # one dispatch for an eager call
def softmax(x: Array, tau: float) -> Array:
    # Divided first, the largest entry minus itself can be far from 0: XLA fuses the two steps.
    weights = jnp.exp((x - jax.lax.stop_gradient(x.max(-1, keepdims=True))) / tau)
    return weights / weights.sum(-1, keepdims=True)


def largest(x: Array, k: int) -> Array:
    return jax.lax.top_k(x, k)[1].astype(int)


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


def segment_sum(x: Array, ids: Array, count: int) -> Array:
    sums = jnp.zeros((*x.shape[:-1], count), x.dtype)
    whole = sums.at[..., ids].add(sharded_as(x, x, 0), mode="drop")
    return sharded_as(whole, x, x.ndim - 1)


def places(x: Array) -> Array:
    return jnp.arange(x.shape[-1])


def _loop(body: Callable[..., State], state: State, count: int, *fixed: Array) -> Array:
    return jax.lax.fori_loop(0, count, lambda _, state: body(state, *fixed), state)


_cached_loop = jax.jit(_loop, static_argnums=(0, 2))


def repeat(body: Callable[..., State], state: State, count: int, *fixed: Array) -> State:
    last: State = (_cached_loop if fixed else _loop)(body, state, count, *fixed)
    return last


def _key(rng: Rng) -> Array:
    if not isinstance(rng, jax.Array):
        raise InputError(f"JAX has no global random stream: pass rng=jax.random.key(0), not {rng}.")
    return rng


def uniform(like: Array, rng: Rng, shape: Shape | None = None) -> Array:
    drawn = jax.random.uniform(_key(rng), shape or like.shape, like.dtype)
    return sharded_as(drawn, like, like.ndim - 1)


def normal(like: Array, rng: Rng) -> Array:
    return sharded_as(jax.random.normal(_key(rng), like.shape, like.dtype), like, like.ndim)

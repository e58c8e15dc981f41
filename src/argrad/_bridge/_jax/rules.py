"""Gradient rules, as `jax.custom_vjp` and `jax.custom_jvp`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from argrad._bridge._jax import reference
from argrad._bridge._jax.arrays import (
    Constants,
    as_array,
    detach,
    from_numpy,
    is_number,
    is_plain,
    on_cpu,
)
from argrad._bridge._jax.sharding import sharded_as, varying_as
from argrad._bridge._values import Array, Arrays, ReferenceRule, Rule, no_rule, no_second_derivative
from argrad._bridge.fields import as_arguments
from argrad.errors import DerivativeError


def with_vjp(rule: Rule, *inputs: Array) -> Arrays:
    if isinstance(rule, ReferenceRule) and not on_cpu(inputs[0]):
        return (rule.reference(*inputs),)
    if is_plain(inputs):
        return _run(rule.forward, inputs)
    if isinstance(rule, ReferenceRule):
        return (reference.traced(rule, inputs),)
    rule, numbers = as_arguments(rule, is_number)
    inputs += numbers
    (constants, operands), count = Constants.split(inputs), len(inputs)

    def primal(*operands: Array) -> Arrays:
        return _run(rule.forward, constants.join(map(as_array, operands)))

    def forward(*primals: Any) -> tuple[Arrays, object]:
        operands = [x.value for x in primals]
        outputs = primal(*operands)
        # Only the structure of what is saved stays static.
        return outputs, ([() if x.perturbed else None for x in primals], operands, outputs)

    def backward(saved: Any, upstream: Arrays) -> Arrays:
        marks, operands, outputs = saved
        if isinstance(upstream[0], SymbolicZero):
            return (None,) * len(operands)
        wanted = tuple([type(mark) is tuple for mark in constants.join(marks)])

        def pull_back(d: Array, *arrays: Array) -> Arrays:
            found = rule.backward(d, arrays[:count], arrays[count:], wanted)
            return tuple([found[i] if is_wanted else None for i, is_wanted in enumerate(wanted)])

        inputs = constants.join(map(as_array, operands))
        found = constants.operands(_run(pull_back, (as_array(upstream[0]), *inputs, *outputs)))
        pairs = zip(found, operands, strict=True)
        return tuple([d if d is None else sharded_as(d, x, d.ndim) for d, x in pairs])

    function = jax.custom_vjp(primal)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*[varying_as(operands, x) for x in operands])


def _run(function: Callable[..., Arrays], arrays: Arrays) -> Arrays:
    """One pass of a rule, whose results raise if they are differentiated."""
    traced = [x for x in arrays if not is_plain((x,))]
    results = [y if y is None else from_numpy(y, arrays[0]) for y in function(*detach(arrays))]
    return tuple([_final(y, *traced) if traced and y is not None else y for y in results])


@jax.custom_jvp
def _final(y: Array, *_sources: Array) -> Array:
    return y


@_final.defjvp
def _(_primals: Arrays, _tangents: Arrays) -> NoReturn:
    raise no_second_derivative()


def with_gradient(x: Array, value: Array, gradient: Array, is_curved: bool) -> Array:
    like = x if is_plain((x,)) else jax.lax.stop_gradient(x)  # which knows its device, if eager
    return _with_gradient(is_curved, x, from_numpy(value, like), from_numpy(gradient, like))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_gradient(is_curved: bool, x: Array, value: Array, gradient: Array) -> Array:
    return value


@_with_gradient.defjvp
def _(is_curved: bool, primals: Arrays, tangents: Arrays) -> Arrays:
    x, value, gradient = primals
    change = (_final(gradient, x) if is_curved else gradient) * tangents[0]
    return _with_gradient(is_curved, *primals), change.sum(tuple(range(value.ndim, x.ndim)))


@jax.custom_jvp
def _through(hard: Array, soft: Array) -> Array:
    return hard


_through.defjvp(lambda primals, tangents: (_through(*primals), tangents[1]))


def through(hard: Array, soft: Array) -> Array:
    if is_plain((soft,)):
        return hard
    return _through(varying_as((soft,), hard), varying_as((hard,), soft))


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _constant(x: Array, name: str, hint: str) -> Array:
    return x


@partial(_constant.defjvp, symbolic_zeros=True)
def _(name: str, hint: str, primals: Arrays, tangents: Arrays) -> Arrays:
    if not isinstance(tangents[0], SymbolicZero):
        raise DerivativeError(no_rule(name, f"jax.lax.stop_gradient({name})", hint))
    return _constant(primals[0], name, hint), tangents[0]


def constant(x: Array, name: str, hint: str) -> Array:
    may_have_tangent = isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
    return as_array(_constant(x, name, hint)) if may_have_tangent else x

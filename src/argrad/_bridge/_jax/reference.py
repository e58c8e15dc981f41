"""A `ReferenceRule` under JAX's transforms, as one primitive with three roles.

A custom VJP would rule out forward mode. So the derivative of the "value" is a "jvp", linear in the
tangents that follow the inputs, and only the transpose of that is the rule's "vjp".
"""

from functools import partial
from itertools import compress
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from argrad._bridge._jax import private
from argrad._bridge._jax.sharding import batch_first, varying_as
from argrad._bridge._values import Array, Arrays, ReferenceRule


class _Role(NamedTuple):
    rule: ReferenceRule
    name: Literal["value", "jvp", "vjp"]
    wanted: tuple[bool, ...] = ()  # of the vjp, which gives no other gradients


def traced(rule: ReferenceRule, inputs: Arrays) -> Array:
    if _primitive is None:
        return rule.reference(*inputs)
    return _bind(*[varying_as(inputs, x) for x in inputs], role=_Role(rule, "value"))[0]


def _bind(*operands: Array, role: _Role) -> list[Array]:
    assert _primitive is not None
    return _primitive(*operands, role=role)


def _by_reference(*operands: Array, role: _Role) -> list[Array]:
    if role.name == "vjp":
        pull_back = jax.vjp(role.rule.reference, *operands[1:])[1]
        return list(compress(pull_back(operands[0]), role.wanted))
    count = len(operands) // 2
    return [jax.jvp(role.rule.reference, operands[:count], operands[count:])[1]]


def _run(*operands: Array, role: _Role) -> list[Array]:
    operands, (rule, name, wanted) = tuple(map(jnp.asarray, operands)), role
    if name == "vjp":
        return list(compress(rule.backward(operands[0], operands[1:], (), wanted), wanted))
    return [rule.forward(*operands)[0]] if name == "value" else _by_reference(*operands, role=role)


def _shapes(*operands: Array, role: _Role) -> list[Array]:
    likes = compress(operands[1:], role.wanted) if role.name == "vjp" else operands[:1]
    return [x.update(weak_type=False) for x in likes]


def _jvp(primals: Arrays, tangents: list[Array], *, role: _Role) -> tuple[list[Array], list[Array]]:
    pairs = zip(primals, tangents, strict=True)
    tangents = [jnp.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]
    if role.name != "value":
        return jax.jvp(partial(_by_reference, role=role), list(primals), tangents)
    return _bind(*primals, role=role), _bind(*primals, *tangents, role=_Role(role.rule, "jvp"))


def _transpose(cotangents: list[Array], *operands: Array, role: _Role) -> list[Array]:
    if cotangents[0] is None:
        return [None] * len(operands)
    count = len(operands) // 2
    wanted = tuple([tangent is None for tangent in operands[count:]])
    found = iter(_bind(cotangents[0], *operands[:count], role=_Role(role.rule, "vjp", wanted)))
    return [None] * count + [next(found) if is_wanted else None for is_wanted in wanted]


_primitive = private.primitive(
    "argrad_reference_rule",
    eager=_run,
    compiled=_run,
    shapes=_shapes,
    batched=partial(batch_first, _bind),
    jvp=_jvp,
    transpose=_transpose,
)

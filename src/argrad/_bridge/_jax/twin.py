"""A `Twin` under JAX's transforms, as one primitive with three roles.

A custom VJP would rule out forward mode. So the derivative of the "value" is a "change", linear in
the tangents that follow the inputs, and only the transpose of that is the twin's "gradient".
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from argrad._bridge._jax.sharding import batch_first
from argrad._bridge._legacy import Twin
from argrad._bridge._values import Array


def traced_twin(twin: Twin, inputs: list[Array]) -> Array:
    return _twin.bind(*inputs, twin=twin, role="value")[0]


def _plainly(*operands: Array, twin: Twin, role: str) -> list[Array]:
    if role == "gradient":
        return list(jax.vjp(twin.plain, *operands[1:])[1](operands[0]))
    count = len(operands) // 2
    return [jax.jvp(twin.plain, operands[:count], operands[count:])[1]]


def _run(*operands: Array, twin: Twin, role: str) -> list[Array]:
    operands = tuple(map(jnp.asarray, operands))
    if role == "change":
        return _plainly(*operands, twin=twin, role=role)
    return [twin.forward(*operands)] if role == "value" else list(twin.backward(*operands))


def _shapes(*operands: Any, twin: Twin, role: str) -> list[Any]:
    likes = operands[1:] if role == "gradient" else operands[:1]
    return [x.update(weak_type=False) for x in likes]


def _jvp(primals: Any, tangents: Any, *, twin: Twin, role: str) -> Any:
    pairs = zip(primals, tangents, strict=True)
    tangents = [jnp.zeros_like(x) if type(t) is ad.Zero else t for x, t in pairs]
    if role != "value":
        return jax.jvp(partial(_plainly, twin=twin, role=role), list(primals), tangents)
    bind = partial(_twin.bind, *primals, twin=twin)
    return bind(role="value"), bind(*tangents, role="change")


def _transpose(cotangents: Any, *operands: Any, twin: Twin, role: str) -> list[Any]:
    count = len(operands) // 2
    if type(cotangents[0]) is ad.Zero:
        return [None] * len(operands)
    found = _twin.bind(cotangents[0], *operands[:count], twin=twin, role="gradient")
    pairs = zip(found, operands[count:], strict=True)
    return [None] * count + [d if ad.is_undefined_primal(t) else None for d, t in pairs]


_twin = Primitive("argrad_twin")
_twin.multiple_results = True
_twin.def_impl(_run)
_twin.def_abstract_eval(_shapes)
ad.primitive_jvps[_twin] = _jvp
ad.primitive_transposes[_twin] = _transpose
batching.primitive_batchers[_twin] = partial(batch_first, _twin.bind)
mlir.register_lowering(_twin, mlir.lower_fun(_run), cacheable=False)

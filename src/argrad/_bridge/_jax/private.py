"""Every API of JAX that argrad uses and JAX does not promise to keep. Each is None if it is gone.

Without them a host call is a `jax.pure_callback`, which is slower, and loses the type of an error.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from argrad._bridge._values import Array

Bind: TypeAlias = Callable[..., list[Array]]


def _find(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name, None)
    except ImportError:
        return None


buffer_callback = _find("jax.experimental.buffer_callback", "buffer_callback")


def primitive(
    name: str,
    *,
    eager: Bind,
    compiled: Bind,
    shapes: Bind,
    batched: Callable[..., object],
    jvp: Callable[..., object] | None = None,
    transpose: Callable[..., object] | None = None,
) -> Bind | None:
    """The `bind` of a new primitive with several results, from its rules.

    `jvp` gets None for a tangent of zero. So does `transpose` for a cotangent of zero, and for an
    operand in which the primitive is linear.
    """
    try:
        from jax.extend.core import Primitive
        from jax.interpreters import ad, batching, mlir

        new, zero, is_linear = Primitive(name), ad.Zero, ad.is_undefined_primal
        new.multiple_results = True
        new.def_impl(eager)
        new.def_abstract_eval(shapes)
        batching.primitive_batchers[new] = batched
        mlir.register_lowering(new, mlir.lower_fun(compiled), cacheable=False)

        def known(arrays: list[Array]) -> list[Array]:
            return [None if type(x) is zero or is_linear(x) else x for x in arrays]

        if jvp and transpose:
            ad.primitive_jvps[new] = lambda xs, ts, **params: jvp(xs, known(ts), **params)
            ad.primitive_transposes[new] = lambda ds, *xs, **params: transpose(
                known(ds), *known(list(xs)), **params
            )
    except (ImportError, AttributeError, TypeError):
        return None
    bind: Bind = new.bind
    return bind

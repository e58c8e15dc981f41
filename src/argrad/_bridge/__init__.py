"""The one bridge between methods, written over array-API arrays, and NumPy, torch and JAX.

A backend is a module, loaded when its first array arrives. `backend_of(x)` offers:

    xp                       the array-API namespace
    as_array(value, like)    an array of this backend
    as_exact(value, like)    the same for problem data, which must not be rounded on the way
    float_dtype(x)           the dtype of a result: that of x, or the widest float for integers
    widest(x)                float64, or float32 where the device or the framework's mode has none
    is_wide(x)               whether x is an array of float32 or float64
    widen(x), cast(x, dtype) to float32 or float64 for computing, and back
    aligned(arrays, n)       arrays that share n batch dimensions, sharded alike and along no other
    to_numpy(x)
    view(x)                  a plain float32 or float64 array, not on a GPU, as NumPy's; else None
    stop_gradient(x)
    constant(x, name, hint)  x, or a DerivativeError if it is being differentiated; not in NumPy
    through(hard, soft)      `hard` with the derivatives of `soft`, which has its shape and dtype
    softmax_at(p, x, tau)    softmax((x + constant) / tau), for the constant that makes it p
    on_numpy(x)              a plain tensor, widened, as NumPy's; else None. For those there are:
    uniform_on_numpy(like, rng, shape)
                             `uniform` for such an array, valid until the thread's next call
    with_pullback(y, saved, pullback, inputs)
                             the NumPy array y as a tensor, with derivatives of any order. From the
                             gradients for y and for `saved`, either of which may be None,
                             pullback(of_y, of_saved, saved, *inputs[1:]) gives those of the inputs.
                             If `saved` is None, y is saved
    gradient(function, x)    of a function that returns a number; NumPy has none
    softmax(x, tau), largest(x, k), places(x)
                             on the last axis: softmax(x / tau); where the k largest are, in any
                             order; 0, 1, ... on the device of x
    pick(x, index)           each row's entries at that row's indices
    take(x, places)          x[..., places], for a vector of places that may be on the CPU
    put(x, places, values)   a copy of x for each row of `values`, which it has at those places
    moveaxis(x, axis, to)    torch's own fails under vmap
    quiet()                  a context in which reaching infinity gives no warning
    host_call(host, request, arrays, rank, outputs)
                             `host.run_on_host`, under any transform and with no gradient; an
                             instance of the first array has `rank` dimensions
    refuse(x, faults, text)  x, or an InputError naming the first row of `faults` that is true
    custom_gradient(rule, x, constants)
                             `rule.forward`, with `rule.backward` as its gradient in x
    with_gradient(objective, x, constants)
                             the value of an `Objective`, with the gradient that it gives
    apply(smooth, settings, inputs)
                             `smooth.forward`, with `smooth.backward` as its gradient in all inputs
    hasten(general, quick, inputs)
                             `general(*inputs)`, with all its derivatives; where the first will do,
                             `quick(wanted, *views)` gives that value and its pullback, in NumPy
    with_twin(twin, inputs)  the same for a `Twin` on the CPU, and under JAX's transforms too
    on_cpu(x)                whether a host call is free of copies
    gpu_of(x)                the `Gpu` that x is on, or None
    repeat(body, state, count, *fixed), repeat_while(condition, body, state)
                             loops that JAX does not unroll; only the first has a gradient. A body
                             that takes `fixed` arrays must hold none, and is compiled once
    uniform(like, rng, shape=like.shape)
                             draws from [0, 1)
    normal(like, rng)        standard normal draws
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from argrad._bridge import _numpy
from argrad._bridge._host import RULE_BUILDERS, Array, Attempt, Gpu, Host, Output, Smooth, find_host

__all__ = [
    "RULE_BUILDERS",
    "Array",
    "Attempt",
    "Gpu",
    "Host",
    "Output",
    "Smooth",
    "as_numpy",
    "backend_of",
    "constant",
    "evaluate",
    "find_host",
    "is_fixed",
    "namespace",
    "register_collate",
    "unify",
]


_backends: dict[type, Any] = {np.ndarray: _numpy}
_NUMBERS = {bool, int, float, np.float64, np.int64}


def backend_of(x: Any) -> Any:
    return _backends.get(type(x)) or _load_backend(x)


def _load_backend(x: Any) -> Any:
    # No array of a framework exists before its import, and argrad never imports one first.
    backend: Any = _numpy
    if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
        import argrad._bridge._torch as backend

        if sys.modules["torch"].compiler.is_compiling():
            return backend  # a change to the table would make the graph compile twice
    elif "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array):
        import argrad._bridge._jax as backend
    _backends[type(x)] = backend
    return backend


def namespace(x: Array) -> Any:
    return backend_of(x).xp


def as_numpy(value: Any) -> Array:
    """Real numbers of any kind as a NumPy array, which may share their memory."""
    backend = backend_of(value)
    return backend.to_numpy(backend.as_array(value, value))


def is_fixed(x: Array) -> bool:
    """Whether its value is at hand, and needs no gradient."""
    is_known = type(x) is np.ndarray or backend_of(x).is_plain((x,))
    return is_known and not getattr(x, "requires_grad", False)


def constant(name: str, value: Any, hint: str = "") -> Any:
    """An argument with no gradient rule, or an error if it or any part of it needs a gradient."""
    if (backend := backend_of(value)) is not _numpy:
        return backend.constant(value, name, hint)
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= _NUMBERS:
        for part in value:
            constant(name, part, hint)
    return value


def unify(operands: tuple[Any, ...], data: tuple[Any, ...] = ()) -> tuple[Any, Any, Any]:
    """The backend of the first framework array, and all operands and data as its arrays."""
    for like in operands + data:
        backend = backend_of(like)
        if backend is not _numpy:
            break
    operands = tuple([backend.as_array(value, like) for value in operands])
    return backend, operands, data and tuple([backend.as_exact(value, like) for value in data])


def evaluate(function: Callable[..., tuple[Array, ...]], *arrays: Array) -> tuple[Array, ...]:
    """Call an array-API function without a gradient, on NumPy views where that is possible."""
    backend = backend_of(arrays[0])
    if backend is _numpy:
        return function(*arrays)
    if backend.is_plain(arrays) and not backend.gpu_of(arrays[0]):
        results = function(*[backend.to_numpy(x) for x in arrays])
        return tuple([backend.from_numpy(result, arrays[0]) for result in results])
    return function(*[backend_of(x).stop_gradient(x) for x in arrays])


@cache
def register_collate(item_type: type, gather: Callable[[Any], tuple[Any, ...] | None]) -> None:
    """Have a DataLoader batch tuples of this type by `gather`, wherever that does not give None."""
    from argrad._bridge import _torch

    _torch.register_collate(item_type, gather)

"""The one bridge between methods, written over array-API arrays, and NumPy, torch and JAX.

`backend_of(x)` is a module that meets `Backend`, and is loaded when its first array arrives.
"""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TypeVar, cast

import numpy as np

from argrad._bridge import _numpy
from argrad._bridge._backend import Backend
from argrad._bridge._keys import HostObject
from argrad._bridge._keys import find as find_object
from argrad._bridge._values import (
    Array,
    Arrays,
    Attempt,
    DType,
    Gpu,
    HostCall,
    Output,
    ReferenceRule,
    Rng,
    Rule,
)

__all__ = [
    "Array",
    "Arrays",
    "Attempt",
    "Backend",
    "DType",
    "Gpu",
    "HostCall",
    "HostObject",
    "Output",
    "ReferenceRule",
    "Rng",
    "Rule",
    "as_numpy",
    "backend_of",
    "build_untraced",
    "constant",
    "evaluate",
    "find_object",
    "is_fixed",
    "namespace",
    "register_collate",
    "unify",
]

T = TypeVar("T")
_NUMPY: Backend = _numpy
_backends: dict[type, Backend] = {np.ndarray: _NUMPY}
_NUMBERS = {bool, int, float, np.float64, np.int64}


def backend_of(x: object) -> Backend:
    return _backends.get(type(x)) or _load_backend(x)


def _load_backend(x: object) -> Backend:
    # No array of a framework exists before its import, and argrad never imports one first.
    backend = _NUMPY
    if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
        import argrad._bridge._torch as _torch

        backend = _torch
        if sys.modules["torch"].compiler.is_compiling():
            return backend  # a change to the table would make the graph compile twice
    elif "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array):
        import argrad._bridge._jax as _jax

        backend = _jax
    _backends[type(x)] = backend
    return backend


def namespace(x: Array) -> ModuleType:
    return backend_of(x).xp


def as_numpy(value: object) -> Array:
    """Real numbers of any kind as a NumPy array, which may share their memory."""
    backend = backend_of(value)
    return backend.to_numpy(backend.as_array(value, value))


def is_fixed(x: Array) -> bool:
    """Whether its value is at hand, and needs no gradient."""
    return backend_of(x).is_plain((x,)) and not getattr(x, "requires_grad", False)


def constant(name: str, value: T, hint: str = "") -> T:
    """An argument with no gradient rule, or an error if it or any part of it needs a gradient."""
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= _NUMBERS:
        for part in value:
            constant(name, part, hint)
    checked: T = backend_of(value).constant(value, name, hint)
    return checked


def unify(operands: Arrays, data: Arrays = ()) -> tuple[Backend, Arrays, Arrays]:
    """The backend of the first framework array, and all operands and data as its arrays."""
    for like in operands + data:
        backend = backend_of(like)
        if backend is not _NUMPY:
            break
    operands = tuple([backend.as_array(value, like) for value in operands])
    return backend, operands, data and tuple([backend.as_exact(value, like) for value in data])


def evaluate(function: Callable[..., Arrays], *arrays: Array) -> Arrays:
    """Call an array-API function without a gradient, on NumPy views where that is possible."""
    backend = backend_of(arrays[0])
    if backend is _NUMPY:
        return function(*arrays)
    return tuple([backend.from_numpy(y, arrays[0]) for y in function(*backend.detach(arrays))])


def build_untraced(build: Callable[..., T], *arguments: object) -> T:
    """Make a problem, which torch.compile cannot trace: there, between two graphs."""
    if "torch" in sys.modules:  # it may run this frame eagerly, and still trace the next
        from argrad._bridge._torch.private import DYNAMO

        if DYNAMO in sys.modules:  # else nothing is compiled, and its import takes seconds
            from argrad._bridge._torch.dynamo import build_eagerly

            return cast(T, build_eagerly(build, *arguments))
    return build(*arguments)


@cache
def register_collate(item_type: type, gather: Callable[[object], Arrays | None]) -> None:
    """Have a DataLoader batch tuples of this type by `gather`, wherever that does not give None."""
    from argrad._bridge._torch import private

    private.register_collate(item_type, gather)

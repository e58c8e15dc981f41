"""Objects whose arrays a compiler takes as arguments, so that new ones need no new graph."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from argrad._bridge._values import Array, Arrays

_registered: set[type] = set()


def register_tree(kind: type, flatten: Callable[..., Any], unflatten: Callable[..., Any]) -> None:
    """Make it a pytree of JAX, if that has been imported."""
    if kind not in _registered and "jax" in sys.modules:
        _registered.add(kind)
        sys.modules["jax"].tree_util.register_pytree_node(kind, flatten, unflatten)


def for_torch(arrays: Iterable[Array]) -> Arrays:
    """As tensors if torch has been imported: under torch.func, Dynamo fails on NumPy arrays."""
    return tuple(map(sys.modules["torch"].from_numpy, arrays) if "torch" in sys.modules else arrays)


def is_torch_compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())

"""Keeps Dynamo, the front end of torch.compile, out of a function.

Under vmap or torch.func.grad, Dynamo can take the input of an autograd.Function to need no
gradient, and silently drop its backward. So it sees one call with plain arguments, which the
next stage traces as eager code would run.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import torch

from argrad._bridge._torch.encoding import OPAQUE, flatten

P = ParamSpec("P")
T = TypeVar("T")


def opaque(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of positional arguments that `flatten` takes."""
    name = function.__name__
    OPAQUE[name] = function

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return OPAQUE[name](*arguments)
        from argrad._bridge._torch.dynamo import call_opaque

        return call_opaque(name, flatten(arguments))

    return cast(Callable[P, T], call)

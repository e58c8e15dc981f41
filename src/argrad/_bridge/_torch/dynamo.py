"""What Dynamo must be told. It is slow to import, so this file is imported only after it."""

from collections.abc import Callable

import torch

from argrad._bridge._torch.encoding import OPAQUE, layout, unflatten

torch.compiler.assume_constant_result(layout)


@torch.compiler.allow_in_graph
def call_opaque(name: str, arguments: object) -> object:
    return OPAQUE[name](*unflatten(arguments))


@torch.compiler.disable(reason="For one graph, give the problem its size before torch.compile.")
def build_eagerly(build: Callable[..., object], *arguments: object) -> object:
    return build(*arguments)

"""What Dynamo must be told. It is slow to import, so only its own tracing imports this file."""

import torch

from argrad._bridge._torch.encoding import OPAQUE, layout, unflatten

torch.compiler.assume_constant_result(layout)


@torch.compiler.allow_in_graph
def call_opaque(name: str, arguments: object) -> object:
    return OPAQUE[name](*unflatten(arguments))

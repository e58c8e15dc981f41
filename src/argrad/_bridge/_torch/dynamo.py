"""What Dynamo must be told. It is slow to import, so only its own tracing imports this file."""

from typing import Any

import torch

from argrad._bridge._legacy import RULE_BUILDERS
from argrad._bridge._torch.encoding import OPAQUE, layout, unflatten

torch.compiler.assume_constant_result(layout)


@torch.compiler.allow_in_graph
def call_opaque(name: str, arguments: object) -> object:
    return OPAQUE[name](*unflatten(arguments))


@torch.compiler.allow_in_graph
def apply_twin(name: str, values: Any, inputs: Any) -> Any:
    return OPAQUE["with_twin"](RULE_BUILDERS[name](unflatten(("tuple", *values))), inputs)

"""Keeps torch.compile's front end out of a custom gradient.

Under vmap or torch.func.grad, Dynamo can take the input of an autograd.Function to need no
gradient, and silently drop its backward. So Dynamo sees one opaque call with plain arguments,
which the next stage traces as eager code would run. Dynamo is slow to import, hence this file.
"""

from typing import Any

import torch

from argrad._arrays._host import RULE_BUILDERS, find_host
from argrad._arrays._torch import GeneralRule


@torch.compiler.allow_in_graph
def apply_rule(name: str, key: int, values: tuple[Any, ...], arrays: tuple[Any, ...]) -> Any:
    # A number that has changed between compilations arrives as a symbol.
    kinds = {torch.SymInt: int, torch.SymFloat: float}
    key, *plain = (kinds[type(x)](x) if type(x) in kinds else x for x in (key, *values))
    return GeneralRule.apply(RULE_BUILDERS[name](find_host(key), *plain), *arrays)

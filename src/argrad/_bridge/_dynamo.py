"""Keeps torch.compile's front end out of a custom gradient.

Under vmap or torch.func.grad, Dynamo can take the input of an autograd.Function to need no
gradient, and silently drop its backward. So Dynamo sees one opaque call with plain arguments,
which the next stage traces as eager code would run. Dynamo is slow to import, hence this file.
"""

from types import SimpleNamespace
from typing import Any

import torch

from argrad._bridge import _torch_rules, _torch_through
from argrad._bridge._host import RULE_BUILDERS, find_host


def _plain(*values: Any) -> tuple[Any, ...]:
    """A number that has changed between compilations arrives as a symbol."""
    kinds = {torch.SymInt: int, torch.SymFloat: float}
    return tuple(kinds[type(x)](x) if type(x) in kinds else x for x in values)


def _build(name: str, key: int, values: tuple[Any, ...]) -> Any:
    return RULE_BUILDERS[name](find_host(*_plain(key)), *_plain(*values))


@torch.compiler.allow_in_graph
def opaque(name: str, *arguments: Any) -> Any:
    return getattr(_torch_through, name)(*_plain(*arguments))


@torch.compiler.allow_in_graph
def apply_twin(name: str, values: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
    return _torch_rules.with_twin(RULE_BUILDERS[name](_plain(*values)), inputs)


@torch.compiler.allow_in_graph
def apply_rule(name: str, key: int, values: tuple[Any, ...], arrays: tuple[Any, ...]) -> Any:
    return _torch_rules.GeneralRule.apply(_build(name, key, values), *arrays)[0]


@torch.compiler.allow_in_graph
def apply_objective(name: str, key: int, values: tuple[Any, ...], x: Any, constants: Any) -> Any:
    return _torch_rules.with_gradient(_build(name, key, values), x, constants)


@torch.compiler.allow_in_graph
def apply_smooth(key: int, settings: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
    held = SimpleNamespace(values=_plain(*settings))
    return _torch_rules.GeneralSmooth.apply(find_host(*_plain(key)), held, *inputs)

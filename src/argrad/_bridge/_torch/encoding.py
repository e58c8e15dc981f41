"""Host calls and rules as what a torch graph can hold: nested tuples, or their JSON text.

    None, a number, a string or a tensor    itself
    a tuple or a list                       ("tuple" or "list", *items)
    a HostObject                            ("key", its key)
    a frozen dataclass or a named tuple     ("module:Class", *(field, value) pairs)

Fields go by name, so a saved graph whose classes have changed since raises.
"""

import dataclasses
import json
import sys
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, cast

import torch

from argrad._bridge._keys import HostObject, find
from argrad._bridge._values import HostCall
from argrad.errors import InputError

OPAQUE: dict[str, Callable[..., object]] = {}  # the functions that a graph calls by name
_SYMBOLS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_classes: dict[str, type] = {}  # all that were encoded here, since a local class has no other name


def layout(kind: Any) -> tuple[str, ...] | None:
    """The name of a dataclass or a named tuple, and then the arguments of its constructor."""
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
    elif (names := getattr(kind, "_fields", [])) == []:
        return None
    name = f"{kind.__module__}:{kind.__qualname__}"
    _classes[name] = kind
    return name, *names


def flatten(value: Any) -> object:
    if isinstance(value, HostObject):
        return "key", value.host_key
    if type(value) in (tuple, list):
        return "tuple" if type(value) is tuple else "list", *[flatten(item) for item in value]
    if value is None or isinstance(value, (bool, int, float, str, torch.Tensor)):
        return value
    if (names := layout(type(value))) is None:
        return value
    return names[0], *[(name, flatten(getattr(value, name))) for name in names[1:]]


def unflatten(flat: Any) -> Any:
    if not isinstance(flat, tuple | list):
        return _specialised(flat)
    name, *parts = flat
    if name == "key":
        return find(_specialised(parts[0]))
    if name in ("tuple", "list"):
        return (tuple if name == "tuple" else list)(map(unflatten, parts))
    fields = {field: unflatten(part) for field, part in parts}
    module, _, path = name.partition(":")
    try:
        kind = _classes.get(name) or attrgetter(path)(sys.modules[module])
    except (KeyError, AttributeError):
        kind = None
    if kind is None or layout(kind) != (name, *fields):
        raise InputError(
            f"This graph calls {name}, which this process lacks or has in another form. Build the "
            "same module here and call it once, or if argrad has changed, export it again."
        )
    return kind(**fields)


def _specialised(x: Any) -> Any:
    """A number that has changed between compilations arrives as a symbol."""
    return _SYMBOLS[type(x)](x) if type(x) in _SYMBOLS else x


def to_text(call: HostCall) -> str:
    def number(x: Any) -> object:  # under torch.jit.trace a size is a tensor
        return _specialised(x) if type(x) in _SYMBOLS else x.item()

    return json.dumps(flatten(call), default=number)


@lru_cache(maxsize=32)  # which also serves a backward pass whose caller has let go of the problem
def from_text(text: str) -> HostCall:
    return cast(HostCall, unflatten(json.loads(text)))

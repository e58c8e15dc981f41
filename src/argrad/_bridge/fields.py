"""Traced numbers in the fields of a host call or rule, which must cross as its last arguments."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from argrad._bridge._values import Array, Arrays, HostCall, Output, Rule
from argrad._bridge.shapes import Shape
from argrad.errors import InputError

T = TypeVar("T")
Path: TypeAlias = tuple[str | int, ...]  # the names of fields, and places in tuples
_STAND_IN = 0.5  # which every setting may be


def with_fields(value: T, **changes: object) -> T:
    """A copy of a frozen dataclass, made without its constructor."""
    copy = object.__new__(type(value))
    for name, x in (vars(value) | changes).items():
        object.__setattr__(copy, name, x)
    return copy


def as_arguments(value: Any, is_traced: Callable[[Any], bool]) -> tuple[Any, Arrays]:
    """A host call or rule that holds nothing traced, and the further arguments that it takes."""
    found = dict(_find(value, is_traced, ()))
    if not found:
        return value, ()
    blank = _filled(value, tuple(found), [_STAND_IN] * len(found))
    return (_Rule if isinstance(value, Rule) else _Call)(blank, tuple(found)), (*found.values(),)


def _find(value: Any, is_traced: Callable[[Any], bool], path: Path) -> list[tuple[Path, Array]]:
    if type(value) is tuple:
        parts: Any = enumerate(value)
    elif is_dataclass(value):
        parts = getattr(value, "__dict__", {}).items()
    else:
        return [(path, value)] if is_traced(value) else []
    return [pair for key, part in parts for pair in _find(part, is_traced, (*path, key))]


def _filled(value: Any, paths: tuple[Any, ...], numbers: list[Array]) -> Any:
    for (key, *rest), x in zip(paths, numbers, strict=True):
        is_place = isinstance(key, int)
        part = _filled(value[key] if is_place else getattr(value, key), (rest,), [x]) if rest else x
        if is_place:
            value = (*value[:key], part, *value[key + 1 :])
        else:
            value = with_fields(value, **{key: part})
    return value


def _number(x: Array) -> float:
    """vmap repeats it."""
    values = np.unique(x)
    if len(values) > 1:
        raise InputError(
            "This method solves a batch with one value of each setting, but vmap gave it "
            f"{values[0]:g} and {values[1]:g}. Loop over the values, or use jax.lax.map."
        )
    return float(values[0]) if len(values) else _STAND_IN


@dataclass(frozen=True)
class _Call(HostCall):
    call: HostCall
    paths: tuple[Path, ...]

    @property
    def rank(self) -> int:
        return self.call.rank

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return self.call.outputs(shape)

    def __call__(self, *arrays: Array) -> Arrays:
        count = len(self.paths)
        call: HostCall = _filled(self.call, self.paths, [*map(_number, arrays[-count:])])
        return call(*arrays[:-count])


@dataclass(frozen=True)
class _Rule(Rule):
    rule: Rule
    paths: tuple[Path, ...]

    @property
    def needs_result(self) -> bool:  # type: ignore[override]
        return self.rule.needs_result

    def _split(self, inputs: Arrays) -> tuple[Rule, Arrays]:
        count = len(self.paths)
        numbers = [float(x) if isinstance(x, np.ndarray) else x for x in inputs[-count:]]
        return _filled(self.rule, self.paths, numbers), inputs[:-count]

    def forward(self, *inputs: Array) -> Arrays:
        rule, own = self._split(inputs)
        return rule.forward(*own)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        rule, own = self._split(inputs)
        return *rule.backward(upstream, own, outputs, wanted[: len(own)]), *[None] * len(self.paths)

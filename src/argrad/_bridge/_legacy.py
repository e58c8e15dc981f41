"""The older forms of host calls and rules, until `relax`, `sample` and `argmin` have moved on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from argrad._bridge._keys import HostObject
from argrad._bridge._values import Array, Arrays, Attempt, Gpu, HostCall, Output, Rule
from argrad._bridge.shapes import Shape

RULE_BUILDERS: dict[str, Callable[..., Any]] = {}


class Host(HostObject):
    def __new__(cls, *_args: Any, **_kwargs: Any) -> Any:
        host = super().__new__(cls)
        return host._key_by(None) if cls.__init__ is object.__init__ else host

    def _name_by(self, content: Any) -> Any:
        return self._key_by(content)

    def run_on_host(self, request: str, *arrays: Array) -> Arrays:
        raise NotImplementedError

    def shortcut(self, request: str) -> tuple[int, int] | None:
        return None

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt | None:
        return None


class Smooth(Host):
    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> Arrays:
        raise NotImplementedError

    def backward(self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array) -> Any:
        raise NotImplementedError


class Twin(Protocol):
    def plain(self, *inputs: Array) -> Array: ...

    def forward(self, *inputs: Array) -> Array: ...

    def backward(self, upstream: Array, *inputs: Array) -> Arrays: ...

    def recipe(self) -> tuple[str, tuple[Any, ...]]: ...


@dataclass(frozen=True)
class OfHost(HostCall):
    host: Host
    request: str
    dimensions: int
    results: tuple[Output, ...]

    @property
    def rank(self) -> int:
        return self.dimensions

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return self.results

    def __call__(self, *arrays: Array) -> Arrays:
        return self.host.run_on_host(self.request, *arrays)

    def c_function(self) -> tuple[int, int] | None:
        return self.host.shortcut(self.request)

    def on_gpu(self, gpu: Gpu, rows: int) -> Attempt | None:
        return self.host.on_gpu(self.request, gpu, rows)


@dataclass(frozen=True)
class OfSmooth(Rule):
    smooth: Smooth
    settings: tuple[Any, ...]

    def forward(self, *inputs: Array) -> Arrays:
        return self.smooth.forward(self.settings, *inputs)

    def backward(self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: Any) -> Any:
        return self.smooth.backward(self.settings, wanted, upstream, *inputs, *outputs)

"""Projection onto the permutahedron (Blondel et al. 2020), with its gradient rule."""

from dataclasses import dataclass

from argrad._bridge import Array, Arrays, HostCall, Output, Rule, backend_of
from argrad._bridge.shapes import Shape
from argrad.relax import _permutahedron_reference as reference
from argrad.relax._padding import checked
from argrad.solvers.sorting import permutahedron
from argrad.solvers.sorting.permutahedron import Settings


@dataclass(frozen=True)
class Projection(Rule):
    """Along the last axis. A second input has each row's k, and a factor for its entries."""

    settings: Settings

    def forward(self, *inputs: Array) -> Arrays:
        (x, *own), backend = inputs, backend_of(inputs[0])
        if backend.on_cpu(x):
            return backend.call_host(_Project(self.settings), x, *own)
        return reference.project(self.settings, checked(x, self.settings.task), *own)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        (x, *own), backend = inputs, backend_of(upstream)
        if len(outputs) > 2:  # the kernel has one array for the order and the blocks
            gradient = reference.pull_back(self.settings, upstream, x, *outputs)
        else:
            (gradient,) = backend.call_host(_PullBack(self.settings), upstream, x, *outputs)
        return (gradient * own[0][..., 1:], None) if own else (gradient,)


@dataclass(frozen=True)
class _Project(HostCall):
    """From x and perhaps the rows' own settings, the result and its links."""

    settings: Settings

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return Output(shape), Output(shape, integer=True)

    def __call__(self, *arrays: Array) -> Arrays:
        y, links, is_valid = permutahedron.project(self.settings, *arrays)
        if not is_valid:
            checked(arrays[0], self.settings.task)  # this raises, and names the row
        return y, links


@dataclass(frozen=True)
class _PullBack(HostCall):
    """From the upstream gradient, x, the result and its links: the gradient."""

    settings: Settings

    def __call__(self, *arrays: Array) -> Arrays:
        return (permutahedron.pull_back(self.settings, *arrays),)

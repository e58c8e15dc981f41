"""Projection onto the permutahedron (Blondel et al. 2020), with its gradient rule."""

from typing import Any

import numpy as np

from argrad._bridge import Array, Output, Smooth, backend_of
from argrad.relax import _permutahedron_reference as reference
from argrad.relax._padding import checked
from argrad.solvers.sorting import permutahedron
from argrad.solvers.sorting.permutahedron import Settings


class _Projection(Smooth):
    """Along the last axis."""

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        (x,), asked = inputs, Settings(*settings)
        if not backend_of(x).on_cpu(x):
            return reference.project(asked, checked(x, asked.task))
        row = tuple(x.shape[-1:])
        return self._on_host(asked, inputs, Output(row), Output(row, integer=True))

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        if len(arrays) > 4:  # the kernel has one array for the order and the blocks
            return (reference.pull_back(Settings(*settings), *arrays),)
        return self._on_host(Settings(*settings), arrays, Output(tuple(arrays[0].shape[-1:])))

    def _on_host(
        self, settings: Settings, arrays: tuple[Array, ...], *outputs: Output
    ) -> tuple[Array, ...]:
        if type(arrays[0]) is np.ndarray:
            return _serve(settings, *arrays)
        request = "{:d} {:d} {!r}".format(*settings)
        return tuple(backend_of(arrays[0]).host_call(self, request, arrays, 1, outputs))

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        task, entropic, strength = request.split()
        return _serve(Settings(int(task), entropic == "1", float(strength)), *arrays)


def _serve(settings: Settings, *arrays: Array) -> tuple[Array, ...]:
    """From x, the result and its links; or from the upstream gradient and those, the gradient."""
    if len(arrays) > 1:
        return (permutahedron.pull_back(settings, *arrays),)
    y, links, is_valid = permutahedron.project(settings, arrays[0])
    if not is_valid:
        checked(arrays[0], settings.task)  # this raises, and names the row
    return y, links


PROJECTION = _Projection()

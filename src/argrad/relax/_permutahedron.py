"""Projection onto the permutahedron (Blondel et al. 2020): compiled on the CPU, else by merging."""

import sys
from typing import Any

import numpy as np

from argrad._arrays import Array, Output, Smooth, backend_of
from argrad.relax import _merging
from argrad.relax._padding import checked
from argrad.solvers import permutahedron


class _Projection(Smooth):
    """Along the last axis. The settings are (task, entropic, strength)."""

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        (x,) = inputs
        if backend_of(x).on_cpu(x):
            row = tuple(x.shape[-1:])
            return self._on_host(settings, inputs, Output(row), Output(row, integer=True))
        return _merging.project(checked(x, settings[0]), *settings)

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        if len(arrays) > 4:  # merging keeps the order and the blocks apart
            return (_merging.pull_back(arrays, *settings),)
        return self._on_host(settings, arrays, Output(tuple(arrays[0].shape[-1:])))

    def _on_host(
        self, settings: tuple[Any, ...], arrays: tuple[Array, ...], *outputs: Output
    ) -> tuple[Array, ...]:
        if type(arrays[0]) is np.ndarray:
            return _compiled(arrays, *settings)
        request = "{:d} {:d} {!r}".format(*settings)
        return tuple(backend_of(arrays[0]).host_call(self, request, arrays, 1, outputs))

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        task, entropic, strength = request.split()
        return _compiled(arrays, int(task), entropic == "1", float(strength))


def _compiled(arrays: Any, task: int, entropic: bool, strength: float) -> tuple[Array, ...]:
    scale = min(1 / strength, sys.float_info.max)
    if len(arrays) > 1:
        d, x, y, links = arrays
        return (permutahedron.pull_back(d, x, y, links, task, entropic, scale),)
    y, links, valid = permutahedron.project(arrays[0], task, entropic, scale)
    if not valid:
        checked(arrays[0], task)
    return y, links


PROJECTION = _Projection()

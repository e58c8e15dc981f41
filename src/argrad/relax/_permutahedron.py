"""Projection onto the permutahedron (Blondel et al. 2020): compiled on the CPU, else by merging."""

import math
import sys
from typing import Any

import numpy as np

from argrad._bridge import Array, Output, Smooth, backend_of, namespace
from argrad.relax import _merging
from argrad.relax._padding import checked
from argrad.solvers.sorting import permutahedron


class _Projection(Smooth):
    """Along the last axis. The settings are (task, entropic, strength)."""

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        (x,) = inputs
        if backend_of(x).on_cpu(x):
            row = tuple(x.shape[-1:])
            if settings == (1, False, 1.0) and _is_tiny_for_xla(x):
                return (_sparsemax_by_pairs(checked(x, 1)),)
            return self._on_host(settings, inputs, Output(row), Output(row, integer=True))
        return _merging.project(checked(x, settings[0]), *settings)

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        if len(arrays) == 3:  # by pairs
            return (_centred(arrays[0], arrays[2] > 0, 0.0),)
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


def _is_tiny_for_xla(x: Array) -> bool:
    """Then XLA compares all pairs in a row sooner than it calls the host."""
    return bool(namespace(x).__name__ == "jax.numpy" and x.shape[-1] <= 16 and x.size <= 1024)


def _sparsemax_by_pairs(x: Array) -> Array:
    xp = namespace(x)
    x = xp.where(x < math.inf, x, -math.inf)
    is_member = xp.sum(xp.maximum(x[..., None, :] - x[..., None], 0.0), axis=-1) < 1
    return xp.maximum(_centred(x - xp.max(x, axis=-1, keepdims=True), is_member, 1.0), 0.0)


def _centred(x: Array, is_member: Array, total: float) -> Array:
    """The members, shifted to this total; and 0 for the rest."""
    xp = namespace(x)
    excess = xp.sum(xp.where(is_member, x, 0.0), axis=-1, keepdims=True) - total
    count = xp.sum(is_member, axis=-1, keepdims=True, dtype=x.dtype)
    return xp.where(is_member, x - excess / xp.maximum(count, 1.0), 0.0)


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

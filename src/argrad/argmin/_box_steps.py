"""Projected gradient steps within a box: the reference form, and its kernel for eager calls."""

import math
from dataclasses import dataclass

import numpy as np

from argrad._bridge import Array, Arrays, ReferenceRule, backend_of, is_fixed
from argrad._bridge.shapes import sum_to
from argrad._runtime.answers import Floats
from argrad.argmin._arguments import row_times
from argrad.solvers.qp.projected_gradient import descend, retrace

_MAX_PRODUCTS = 2e9  # Ctrl-C waits for the compiled loop


def box_steps(steps: int, x: Array, M: Array, shift: Array, low: Array, high: Array) -> Array:
    """Repeat x = clip(xM + shift, low, high)."""
    backend, inputs = backend_of(x), (x, M, shift, low, high)
    rule = _BoxSteps(steps, not all(map(is_fixed, inputs)))
    is_regular = M.ndim == 2 or M.shape[:-1] == x.shape  # all rows share M, or none do
    products = steps * math.prod(x.shape) * (x.shape[-1] + 16)
    if backend.is_plain(inputs) and is_regular and 0 < products < _MAX_PRODUCTS:
        return backend.with_vjp(rule, *inputs)[0]
    return rule.reference(*inputs)


def clip(x: Array, low: Array, high: Array) -> Array:
    """At a tie, the frameworks' own would lose half of the gradient in x, or all of it."""
    xp = backend_of(x).xp
    return xp.where(x < low, low, xp.where(x > high, high, x))


def _step(x: Array, M: Array, shift: Array, low: Array, high: Array) -> Array:
    return clip(row_times(x, M) + shift, low, high)


@dataclass(frozen=True)
class _BoxSteps(ReferenceRule):
    """For eager calls alone: the backward pass needs the further outputs of the forward pass."""

    steps: int
    keeps_iterates: bool

    def reference(self, *inputs: Array) -> Array:
        return backend_of(inputs[0]).repeat(_step, inputs[0], self.steps, *inputs[1:])

    def forward(self, *inputs: Array) -> Arrays:
        start, M, *vectors = inputs
        n = start.shape[-1]
        matrices = np.ascontiguousarray(M).reshape(-1, n, n)
        block = np.empty((4, *start.shape), start.dtype)
        block[0], (block[1], block[2], block[3]) = start, vectors
        x, shift, low, high = block.reshape(4, len(matrices), -1, n)
        iterates = _stacked(x, self.steps if self.keeps_iterates else 1)
        descend(x, matrices, shift, low, high, iterates, self.steps)
        return np.array(x.reshape(start.shape)), low, high, iterates

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        (start, M, *vectors), (_, low, high, iterates), wants_M = inputs, outputs, wanted[1]
        matrices = np.ascontiguousarray(M).reshape(-1, *M.shape[-2:])
        dx = np.array(upstream, order="C").reshape(low.shape)
        sums = np.zeros((3, *dx.shape), dx.dtype)
        adjoints, dM = _stacked(dx, self.steps if wants_M else 1), None
        retrace(dx, matrices, low, high, iterates, adjoints, sums)
        if wants_M:
            before, flat = np.empty_like(iterates), (len(dx), -1, dx.shape[-1])
            before[:, 0] = start.reshape(dx.shape)
            np.clip(iterates[:, :-1], low[:, None], high[:, None], out=before[:, 1:])
            dM = (before.reshape(flat).mT @ adjoints.reshape(flat)).reshape(M.shape)
        rest = [
            np.asarray(sum_to(total.reshape(start.shape), vector.shape)) if is_wanted else None
            for total, vector, is_wanted in zip(sums, vectors, wanted[2:], strict=True)
        ]
        return dx.reshape(start.shape), dM, *rest


def _stacked(x: Floats, count: int) -> Floats:
    """Uninitialised, with `count` arrays like each group of x."""
    return np.empty((len(x), count, *x.shape[1:]), x.dtype)

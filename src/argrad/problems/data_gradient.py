"""The gradient of a decision in the per-instance data, for problems that have one."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from argrad._bridge import Array, Arrays, Output, Rule, backend_of, is_fixed
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Floats
from argrad.problems.host_calls import ProblemCall
from argrad.problems.request import EVERY_ROW, Data


@dataclass(frozen=True)
class PullData(ProblemCall):
    """From the costs, the data, the minimisers and their gradient: that for the `wanted` data."""

    wanted: tuple[tuple[str, Shape], ...] = field(default=(), kw_only=True)

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        return tuple([Output(own) for _, own in self.wanted])

    def __call__(self, *arrays: Array) -> Arrays:
        (batch, costs, data), dtype = self.flatten(arrays), arrays[0].dtype
        if not costs.size:
            return tuple([np.zeros(batch + own, dtype) for _, own in self.wanted])
        w, d = (np.broadcast_to(x, arrays[0].shape).reshape(costs.shape) for x in arrays[-2:])
        with np.errstate(over="ignore", invalid="ignore"):  # loss scaling expects an infinity
            found = self._gradients(costs, data, w, np.where(np.isnan(w), 0.0, d.astype(float)))
            return tuple([found[x].astype(dtype).reshape(batch + own) for x, own in self.wanted])

    def _gradients(self, costs: Floats, data: Data, w: Floats, d: Floats) -> Data:
        problem, costs = self.problem._unwrapped, costs.astype(np.float64)
        if w.dtype != np.float64:  # too coarse to tell which constraints are active
            w = problem._serve(np.where(np.isnan(w), np.nan, costs), data, EVERY_ROW).solutions
        return problem._pull_back(costs, data, np.where(d.any(1, keepdims=True), w, np.nan), d)


@dataclass(frozen=True)
class FixedSlope(ProblemCall):
    """The gradient of the fixed term at each solution, or 0 where there is none."""

    def __call__(self, *arrays: Array) -> Arrays:
        w = np.nan_to_num(self.flatten(arrays)[1])
        return (self.problem._unwrapped._fixed_slope(w).astype(w.dtype).reshape(arrays[0].shape),)


def with_data_gradient(pull: PullData, c: Array, w: Array, data: Arrays) -> Array:
    """w, which minimises c, with a gradient for the data beside any that it has."""
    if all(map(is_fixed, data)):
        return w
    backend = backend_of(w)
    return backend.with_vjp(_DataRule(pull), w, backend.stop_gradient(c), *data)[0]


@dataclass(frozen=True)
class _DataRule(Rule):
    pull: PullData

    needs_result = False

    def forward(self, *inputs: Array) -> Arrays:
        return (inputs[0] * 1,)

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        (w, c, *data), backend, ranks = inputs, backend_of(inputs[0]), self.pull.request.data_ranks
        gradients: list[Array] = [None] * len(data)
        if places := list(compress(range(len(data)), wanted[2:])):
            pairs = zip(ranks, data, strict=True)
            shapes = [(name, tuple(x.shape[x.ndim - rank :])) for (name, rank), x in pairs]
            pull = replace(self.pull, wanted=tuple([shapes[i] for i in places]))
            for i, d in zip(places, backend.call_host(pull, c, *data, w, upstream), strict=True):
                gradients[i] = backend.cast(d, data[i].dtype)
        return upstream, None, *gradients

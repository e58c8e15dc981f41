"""A batch as methods see it: a number for each instance is an array (..., instances)."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Self

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, backend_of, fused, namespace
from argrad.problems.batch.calls import (
    FLOORS,
    IDS,
    OFFSETS,
    SIGNS,
    Batched,
    ForEach,
    Form,
    RefuseInstance,
)
from argrad.problems.host_calls import ProblemCall
from argrad.problems.minimizer import Minimizer, with_axis
from argrad.problems.request import DataRanks


class BatchMinimizer(Minimizer):
    """The arrays of a traced batch are data of the call, but have no batch dimensions."""

    problem: Batched
    value_rank = 1

    def for_samples(self) -> Self:
        leaves = [leaf[0] for leaf in self.problem._form.leaves]
        pairs = zip(self.data, self.data_ranks, strict=True)
        data = [x if name in leaves else with_axis(x, rank) for x, (name, rank) in pairs]
        return type(self)(self.problem, self.on_failure, self.data_ranks, tuple(data), True)

    def hosted(self, call: ProblemCall) -> HostCall:
        return ForEach(call)

    def _traced(self, name: str) -> Array:
        """A leaf, or None if the batch is at hand."""
        for (own, _), x in zip(self.data_ranks, self.data, strict=True):
            if own == name:
                return x
        return None

    def _leaf(self, name: str, like: Array) -> Array:
        x = self._traced(name)
        return backend_of(like).as_array(self.problem._leaves[name] if x is None else x, like)

    def _segments(self, like: Array) -> fused.Segments:
        places = self._leaf(OFFSETS if type(like) is np.ndarray else IDS, like)
        return fused.Segments(places, self.problem._form.length)

    def _spread(self, name: str, like: Array) -> Array:
        return self.expand(self._values(name, like), like)

    def _values(self, name: str, like: Array) -> Array:
        return _ranked(backend_of(like).cast(self._leaf(name, like), like.dtype), like)

    def expand(self, values: Array, like: Array) -> Array:
        if type(values) is np.ndarray:
            sizes = np.diff(offsets := self._leaf(OFFSETS, values))
            sizes[-1:] += like.shape[-1] - offsets[-1]
            return values.repeat(sizes, -1)
        ids = self._leaf(IDS, values).clip(max=self.problem._form.length - 1)
        return backend_of(values).take(values, ids)

    def signed(self, x: Array) -> Array:
        return x * self._spread(SIGNS, x) if self.problem.sense == "mixed" else super().signed(x)

    def signed_values(self, values: Array) -> Array:
        if self.problem.sense != "mixed":
            return super().signed_values(values)
        return values * self._values(SIGNS, values)

    def floor(self, costs: Array) -> Array:
        floor = self.problem._shared_floor
        return self._spread(FLOORS, costs) if floor is None else floor

    def through_lift(self, gradient: Array, costs: Array) -> Array:
        """Padding gets no gradient either."""
        gradient = super().through_lift(gradient, costs)
        if self._traced(IDS) is None and not self.problem._is_padded:
            return gradient
        is_item = self._leaf(IDS, gradient) < self.problem._form.length
        return namespace(gradient).where(_ranked(is_item, gradient), gradient, 0.0)

    def total(self, x: Array, keepdims: bool = False) -> Array:
        sums = fused.total(x, x, self._segments(x))
        return self.expand(sums, x) if keepdims else sums

    def size(self, x: Array) -> Array:
        return self.expand(fused.finite_norm(x, x, self._segments(x)), x)

    def dot(self, costs: Array, w: Array) -> Array:
        return fused.dot(costs, w, self._segments(w))

    def weighted_sum(self, weights: Array, z: Array) -> Array:
        return (self.expand(weights, z) * z).sum(-2)

    def count(self, values: Array) -> Array:
        rows, is_filled = math.prod(values.shape[:-1]), self._is_filled(values)
        if type(values) is np.ndarray:
            return max(rows * int(np.count_nonzero(is_filled)), 1)
        return backend_of(values).cast((rows * is_filled.sum()).clip(min=1), values.dtype)

    def unless_empty(self, values: Array) -> Array:
        return namespace(values).where(self._is_filled(values), values, math.nan)

    def _is_filled(self, values: Array) -> Array:
        offsets = self._leaf(OFFSETS, values)
        return _ranked(offsets[1:] > offsets[:-1], values)

    def refuse(self, x: Array, faults: Array, message: str) -> Array:
        backend = backend_of(x)
        (zeros,) = backend.call_host(RefuseInstance(message), backend.cast(faults, x.dtype))
        # A compiler drops a call whose result nobody uses.
        return x + (zeros if zeros.shape == x.shape else self.expand(zeros, x))

    def with_gradient(self, x: Array, values: Array, gradient: Array, is_curved: bool) -> Array:
        backend = backend_of(x)
        if not values.ndim or backend.xp is np:
            return super().with_gradient(x, values, gradient, is_curved)
        zeros = namespace(gradient).zeros_like(gradient)
        live = backend.with_gradient(x, zeros, gradient, is_curved)
        return backend.from_numpy(values, x) + self.total(live)


def _ranked(x: Array, like: Array) -> Array:
    """JAX can be set to refuse operands that differ in rank."""
    return x[(*[None] * (like.ndim - 1), ...)]


class Outline(Batched):
    """A batch without its arrays. A compiled graph holds this, and so serves all of that form."""

    _attributes: dict[str, object]
    _is_batch = True

    def __init__(self, form: Form) -> None:
        traits, has_floors = form.traits, any(leaf[0] == FLOORS for leaf in form.leaves)
        attributes: dict[str, object] = {
            "sense": traits.sense,
            "cost_floor": 0.0 if has_floors else None,
            "_form": form,
            "_has_fixed": traits.has_fixed,
            "_is_exact": traits.is_exact,
            "_is_pooled": traits.is_pooled,
            "_integers": True if traits.has_integers else None,
            "_largest": traits.largest,
            "_has_known_bounds": traits.has_known_bounds,
            "_has_constant_sum": None,
            "_columns": {},
        }
        self.__dict__.update(attributes, _attributes=attributes, shape=(0,))
        self._key_by(repr(form))

    def _minimizer(
        self, like: Array, on_failure: str = "raise", ranks: DataRanks = (), data: Arrays = ()
    ) -> BatchMinimizer:
        return BatchMinimizer(self, on_failure, ranks, data)


outline_of: Callable[[Form], Outline] = lru_cache(maxsize=256)(Outline)  # type: ignore[assignment]

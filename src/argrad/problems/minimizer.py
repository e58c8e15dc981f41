"""A problem as methods see it: a solver that always minimises, with the options of one call."""

from __future__ import annotations

import math
from typing import Self

from argrad._bridge import Array, Arrays, HostCall, backend_of, namespace
from argrad.problems.host_calls import FixedTerm, ProblemCall, Solve
from argrad.problems.labels import CheckLabels
from argrad.problems.request import INCUMBENT, UNMOVED, DataRanks, Purpose, Request
from argrad.problems.solvable import Solvable


def with_axis(x: Array, rank: int) -> Array:
    """A new dimension of one, before the last `rank`."""
    return x[(..., None, *[slice(None)] * rank)]


class Minimizer:
    """A problem with the options of one call, as in a `Request`, and its per-instance `data`."""

    value_rank = 0  # the dimensions, after those of the batch, of a number for each instance

    def __init__(
        self,
        problem: Solvable,
        on_failure: str = "raise",
        data_ranks: DataRanks = (),
        data: Arrays = (),
        has_samples: bool = False,
    ) -> None:
        self.problem, self.on_failure, self.has_samples = problem, on_failure, has_samples
        self.data_ranks, self.data = data_ranks, data

    # The same problem with other data.

    def with_data(self, data: Arrays) -> Self:
        """Arrays enter a transformed function as arguments, and are bound again inside."""
        if not self.data_ranks:
            return self
        return type(self)(self.problem, self.on_failure, self.data_ranks, data, self.has_samples)

    def replacing(self, name: str, x: Array) -> Self:
        """With x for the data `name`."""
        pairs = zip(self.data_ranks, self.data, strict=True)
        return self.with_data(tuple([x if own == name else y for (own, _), y in pairs]))

    def adding(self, name: str, x: Array) -> Self:
        """With x, in the shape of the costs, as further data."""
        ranks = (*self.data_ranks, (name, len(self.problem.shape)))
        return type(self)(self.problem, self.on_failure, ranks, (*self.data, x), self.has_samples)

    def for_samples(self) -> Self:
        """For costs with one more batch dimension, the last, along which the data is shared."""
        data = tuple(map(with_axis, self.data, [rank for _, rank in self.data_ranks]))
        return type(self)(self.problem, self.on_failure, self.data_ranks, data, True)

    def lenient(self) -> Self:
        """With NaN for a row that fails."""
        return type(self)(self.problem, "nan", self.data_ranks, self.data)

    def largest(self) -> float:
        """Up to which size the dtype of a solution must hold every integer."""
        names = [name for name, _ in self.data_ranks]
        return self.problem._largest_with(dict(zip(names, self.data, strict=True)))

    # Host calls.

    def request(self, purpose: Purpose = "solve") -> Request:
        return Request(purpose, self.on_failure, self.data_ranks, self.has_samples)

    def hosted(self, call: ProblemCall) -> HostCall:
        """A batch makes the call for each of its instances."""
        return call

    def call(self, call: ProblemCall, x: Array, *others: Array) -> Arrays:
        """On x, the data, and any others in the shape of x."""
        return backend_of(x).call_host(self.hosted(call), x, *self.data, *others)

    def __call__(self, costs: Array) -> Array:
        """The exact decisions."""
        call = self.hosted(Solve(self.problem, self.request()))
        return backend_of(costs).call_host(call, costs, *self.data)[0]

    def training(self, costs: Array, incumbent: Array = None) -> Array:
        """A solve that a pool may answer, though with nothing worse than `incumbent`."""
        has_incumbent = self.problem._is_pooled and incumbent is not None
        solve = self.adding(INCUMBENT, incumbent) if has_incumbent else self
        call = self.hosted(Solve(self.problem, solve.request("training")))
        return backend_of(costs).call_host(call, costs, *solve.data)[0]

    def change(self, costs: Array, w: Array, moved: Array) -> Array:
        """The decision for `moved`, less w, that for `costs`. A pool takes both from one set.

        The costs were moved by a gradient: if that was not finite, the row is NaN, not an error.
        """
        is_pooled = self.problem._is_pooled
        solve = self.adding(INCUMBENT, w).adding(UNMOVED, costs) if is_pooled else self
        (found,) = solve.call(Solve(self.problem, solve.request("perturbed")), self.lift(moved))
        return found if is_pooled else found - w

    def checked(self, w: Array, given: object) -> Array:
        """The user's solutions, `given` and then widened to w, or an error if one is infeasible.

        With on_failure="nan", a row of NaN passes.
        """
        is_half = hasattr(given, "dtype") and given.dtype.itemsize == 2
        call = self.hosted(CheckLabels(self.problem._unwrapped, self.request(), is_half))
        return backend_of(w).call_host(call, w, *self.data)[0]

    def fixed(self, w: Array) -> Array:
        """For a problem that has one, the term of the objective that has no predicted cost."""
        return self.call(FixedTerm(self.problem, self.request()), w)[0]

    # Arithmetic on a batch of instances.

    def signed(self, x: Array) -> Array:
        """Turns the user's costs, or a gradient for them, into the minimiser's, and back."""
        return x if self.problem.sense == "min" else -x

    def signed_values(self, values: Array) -> Array:
        """The same for a number for each instance."""
        return values if self.problem.sense == "min" else -values

    def floor(self, costs: Array) -> Array:
        return self.problem.cost_floor

    def lift(self, costs: Array) -> Array:
        if self.problem.cost_floor is None:
            return costs
        xp, floor = namespace(costs), self.floor(costs)
        return xp.where((costs < floor) & (costs > -xp.inf), floor, costs)

    def through_lift(self, gradient: Array, costs: Array) -> Array:
        """A cost below the floor may climb back. Sinking would change nothing, and never end."""
        if self.problem.cost_floor is None:
            return gradient
        sinks = (costs < self.floor(costs)) & (gradient > 0)
        return namespace(gradient).where(sinks, 0.0, gradient)

    def expand(self, values: Array, like: Array) -> Array:
        """A number for each instance, ready to meet each of its entries in `like`."""
        return values[(..., *[None] * (like.ndim - values.ndim))]

    def total(self, x: Array, keepdims: bool = False) -> Array:
        """The sum within each instance."""
        axes = tuple(range(-len(self.problem.shape), 0))
        return x.sum(axes, keepdims=keepdims)

    def mean(self, x: Array) -> Array:
        """The mean over samples, which are the last batch dimension."""
        axis = -len(self.problem.shape) - 1
        return x.sum(axis) / x.shape[axis]  # NumPy's `mean` is slow to start

    def mean_values(self, values: Array) -> Array:
        """The same for a number for each sample of each instance."""
        return values.mean(-1 - self.value_rank)

    def weighted_sum(self, weights: Array, z: Array) -> Array:
        """Over the samples of z, with a weight for each sample of each instance."""
        import argrad._bridge.fused as fused

        return fused.weighted_sum(weights, z, z.ndim - weights.ndim)

    def count(self, values: Array) -> Array:
        """By what to divide their sum for a mean, which is 0 over no instances."""
        return max(math.prod(values.shape), 1)

    def unless_empty(self, values: Array) -> Array:
        """With NaN for the instances that only pad a batch."""
        return values

    def size(self, x: Array) -> Array:
        """A positive scale for each instance: the 1-norm of its finite entries, or 1 for 0."""
        import argrad._bridge.fused as fused  # here and in `dot`, since it loads Numba

        rank = len(self.problem.shape)
        return fused.finite_norm(x, x, rank)[(..., *[None] * rank)]

    def norm(self, x: Array) -> Array:
        """The same with the 2-norm."""
        size = self.size(x)
        unit = x / size  # x * x may overflow
        return size * namespace(x).sqrt(self.size(unit * unit))

    def dot(self, costs: Array, w: Array) -> Array:
        """c'w for each instance, in which an unused infinite cost counts for nothing.

        `costs` may have 1 for the last batch dimension, to serve all the samples of w.
        """
        import argrad._bridge.fused as fused

        return fused.dot(costs, w, len(self.problem.shape))

    def objective(self, costs: Array, w: Array) -> Array:
        """c'w and any fixed term, for each instance."""
        linear = self.dot(costs, w)
        return linear + self.fixed(w) if self.problem._has_fixed else linear

    def reported(self, costs: Array, w: Array) -> Array:
        """The same with the costs and the result in the user's sense."""
        linear = self.dot(costs, w)
        return linear + self.signed_values(self.fixed(w)) if self.problem._has_fixed else linear

    def with_fixed(self, change: Array, w: Array, v: Array) -> Array:
        """The objective of w less that of v, from the `change` in c'w."""
        return change + (self.fixed(w) - self.fixed(v)) if self.problem._has_fixed else change

    def unless_failed(self, gradient: Array, w: Array) -> Array:
        """Rows that on_failure turned into NaN get no gradient, so that masking them works."""
        if self.on_failure != "nan":
            return gradient
        xp = namespace(gradient)
        return xp.where(xp.isnan(w), 0.0, gradient)

    def refuse(self, x: Array, faults: Array, message: str) -> Array:
        """x, or an InputError for the first instance at fault, which is {row}."""
        return backend_of(x).refuse(x, faults, message)

    def with_gradient(self, x: Array, values: Array, gradient: Array, is_curved: bool) -> Array:
        """A loss, whole or for each instance, whose gradient at x is known."""
        return backend_of(x).with_gradient(x, values, gradient, is_curved)


def minimizer_of(
    problem: Solvable,
    like: Array,
    on_failure: str = "raise",
    data_ranks: DataRanks = (),
    data: Arrays = (),
) -> Minimizer:
    """For costs that are `like` these."""
    if not problem._is_batch:
        return Minimizer(problem, on_failure, data_ranks, data)
    solve: Minimizer = problem._minimizer(like, on_failure, data_ranks, data)
    return solve

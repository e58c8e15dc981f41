"""The training loop in NumPy, and the gradient that any layer or loss gives it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.network import Adam, Weights
from argrad.layers import Layer
from argrad.losses import Loss

Method = Layer | Loss


def descend(
    weights: Weights,
    gradient_of: Callable[[Any], Weights],
    rows: int,
    batch: int,
    size_of_step: Callable[[int], float],
    rng: np.random.Generator,
) -> Iterator[Weights]:
    """Adam on shuffled batches of row numbers, without end. It changes `weights` in place.

    After each epoch it yields a mean of the iterates in which the later ones count for more
    (Shamir and Zhang 2013), which is steadier than the last.
    """
    adam, means, steps = Adam(weights), [w.copy() for w in weights], itertools.count()
    while True:
        order = rng.permutation(rows)
        for start, taken in zip(range(0, rows, batch), steps, strict=False):
            adam.step(gradient_of(order[start : start + batch]), size_of_step(taken))
            for mean, w in zip(means, weights, strict=True):
                mean += 3 / (taken + 3) * (w - mean)
        yield [mean.copy() for mean in means]


def decision_gradient(
    method: Method,
    pred: Floats,
    costs: Floats | None,
    solutions: Floats,
    rng: np.random.Generator,
    options: Mapping[str, Any],
) -> Floats:
    """For `pred`, of a loss. For a layer, of the mean regret, or without costs the distance."""
    if isinstance(method, Loss):
        return np.asarray(method.value_and_grad(pred, costs, solutions, rng=rng, **options)[1])
    decision, pullback = method.vjp(pred, rng=rng, **options)
    miss = np.where(np.isnan(decision), 0, decision - solutions)  # a row that was allowed to fail
    problem: Any = method.problem
    if costs is None:
        return np.asarray(pullback(miss / len(problem if problem._is_batch else pred)))
    if problem._is_batch:
        lost = np.bincount(problem.segment_ids, miss * costs)[problem.segment_ids]
        return np.asarray(pullback(np.sign(lost) * costs / len(problem)))
    axes = tuple(range(1, costs.ndim))
    if problem._has_fixed:  # whose slope is -pred, at the decision that is best for pred
        sign = (miss != 0).any(axes, keepdims=True) * (1 if problem.sense == "min" else -1)
        return np.asarray(pullback(sign * (costs - pred) / len(costs)))
    lost = (miss * costs).sum(axes, keepdims=True)
    return np.asarray(pullback(np.sign(lost) * costs / len(costs)))

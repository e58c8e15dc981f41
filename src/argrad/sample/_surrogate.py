"""The derivatives of a relaxed sample: those of a weighted sum of softmax((logits + c) / tau).

The constants c are not needed. The values of the softmaxes, of shape (*batch, terms, n), fix all
their derivatives.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, ReferenceRule, backend_of, namespace
from argrad.sample._logits import softmax_vjp
from argrad.solvers import gumbel


class Weights(NamedTuple):
    """Of the softmaxes."""

    first: float
    others: float
    tau: float  # 1 if it is an input instead


@dataclass(frozen=True)
class Surrogate(ReferenceRule):
    """The identity on a sample, with the derivatives of the softmaxes.

    The inputs are the sample, with the derivatives of the logits; the softmaxes p, with none; and
    perhaps tau, of shape (*batch, 1).
    """

    weights: Weights

    def attach(self, logits: Array, sample: Array, *rest: Array) -> Array:
        backend = backend_of(logits)
        inputs = backend.through(sample, logits), *rest  # so that the logits may be edited later
        return backend.with_vjp(self, *inputs)[0]

    def reference(self, *inputs: Array) -> Array:
        (sample, p, *taus), backend = inputs, backend_of(inputs[0])
        xp, p = backend.xp, backend.stop_gradient(p)
        # How the scores move, which is 0 in value.
        change = backend.through(xp.zeros_like(sample), sample)[..., None, :] / self.weights.tau
        if taus:
            tau = taus[0][..., None]
            change = change / tau + _log(p) * (backend.stop_gradient(tau) / tau - 1)
        moved = p * xp.exp(change)
        soft = self._weighted_sum(moved / moved.sum(-1)[..., None])
        return backend.through(backend.stop_gradient(sample), soft)

    def forward(self, *inputs: Array) -> Arrays:
        return (inputs[0] * 1,)  # a new array: a soft sample is a view of p

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        _, p, *taus = inputs
        gradient = self.vjp(upstream, p, *taus)
        if not any(wanted[2:]):
            return (gradient, None, None)[: len(inputs)]
        # A change of tau moves each term's scores in proportion to themselves.
        parts = self._weighted_sum(softmax_vjp(p, upstream[..., None, :]) * _log(p)) / taus[0]
        return gradient, None, -parts.sum(-1)[..., None]

    def vjp(self, upstream: Array, p: Array, *taus: Array) -> Array:
        """The gradient in the logits."""
        first, others, tau = self.weights
        if type(p) is np.ndarray:
            found, n = np.empty(upstream.shape, p.dtype), p.shape[-1]
            gumbel.pull_back(
                p.ravel(), upstream.ravel(), n, first / tau, others / tau, found.ravel()
            )
        else:
            found = self._weighted_sum(softmax_vjp(p, upstream[..., None, :])) / tau
        return found / taus[0] if taus else found

    def _weighted_sum(self, terms: Array) -> Array:
        first, others, _ = self.weights
        if first == others:
            return first * terms.sum(-2)
        return first * terms[..., 0, :] + others * terms[..., 1:, :].sum(-2)


def _log(p: Array) -> Array:
    """The scores of a softmax, over tau and up to a constant."""
    xp = namespace(p)
    return xp.log(p + xp.finfo(p.dtype).tiny)

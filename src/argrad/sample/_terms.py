"""The derivatives of a sample: those of a weighted sum of softmax((logits + constant) / tau).

They follow from the values of these softmaxes, the `chances`, of shape (*batch, terms, n).
"""

from typing import Any

import numpy as np

from argrad._bridge import Array, backend_of
from argrad.sample._logits import for_terms, pull_softmax
from argrad.sample._race import Job
from argrad.solvers.gumbel import MIDPOINT, pull


def _weights(job: Job, tau: Any) -> tuple[float, float, Any]:
    """Those of the first term and of each other, and the tau that the derivatives have."""
    return (2.0, -0.5, 1.0) if job.kind == MIDPOINT else (1 / job.terms, 1 / job.terms, tau)


def _weighted(first: float, rest: float, terms: Array) -> Array:
    if first == rest:
        return terms if first == 1 else first * terms
    pair = [first * terms[..., 0, :], rest * terms[..., -1, :]]
    return backend_of(terms).xp.stack(pair, axis=-2)


def logs(chances: Array) -> Array:
    """The scores of a softmax, over tau and up to a constant."""
    xp = backend_of(chances).xp
    return xp.log(chances + xp.finfo(chances.dtype).tiny)


def traced(job: Job, chances: Array, logits: Array, tau: Any) -> Array:
    """The sum, for a framework to differentiate in the logits and in tau."""
    backend, (first, rest, tau) = backend_of(logits), _weights(job, tau)
    if not isinstance(tau, float):  # -inf would put 0 * inf into tau's gradient
        moves, tau = backend.through(backend.xp.zeros_like(logits), logits), for_terms(tau)
        scores = moves[..., None, :] + logs(chances) * backend.stop_gradient(tau)
        terms = backend.softmax_at(chances, scores / tau, 1.0)
    elif job.terms == 1:
        return backend.softmax_at(chances.squeeze(-2), logits, tau)
    else:
        terms = backend.softmax_at(chances, logits[..., None, :], tau)
    return _weighted(first, rest, terms).sum(-2)


def pull_terms(job: Job, chances: Array, upstream: Array, more: Array, tau: Any) -> Array:
    """Each term's gradient for the logits, from those for the sample and for the chances."""
    first, rest, tau = _weights(job, tau)
    if upstream is not None:
        upstream = _weighted(first, rest, upstream[..., None, :])
        more = upstream if more is None else more + upstream
    return pull_softmax(chances, more) / for_terms(tau)


def gradient(job: Job, chances: Array, upstream: Array, tau: Any) -> Array:
    """For the logits, from that for the sample."""
    if type(chances) is not np.ndarray:
        return pull_terms(job, chances, upstream, None, tau).sum(-2)
    out, (first, rest, tau) = np.empty(upstream.shape, chances.dtype), _weights(job, tau)
    number = tau if isinstance(tau, float) else 1.0
    pull(
        chances.ravel(), upstream.ravel(), out.shape[-1], first / number, rest / number, out.ravel()
    )
    return out if number is tau else out / tau

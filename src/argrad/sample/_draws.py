"""Categorical draws: by the kernel of `solvers.gumbel` on the CPU, and elsewhere by Gumbel-max."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Arrays, HostCall, Rng, backend_of, namespace
from argrad.sample._logits import checked_max, one_hot, shifted
from argrad.solvers import gumbel
from argrad.solvers.gumbel import (
    CONDITIONAL,
    HEADER,
    REINMAX,
    RELAXED,
    WITH_REPLACEMENT,
    WITHOUT_REPLACEMENT,
)

_LEAST_UNIFORM = 1e-30  # added to a draw, which can be 0; too small to change any other
_MAX_WITHOUT_REPLACEMENT = 256  # each draw can take a pass over a row of logits that lie far apart
_MAX_CATEGORIES = 2**19  # for more, the kernel's scratch space is new memory at each call


class Request(NamedTuple):
    """What to draw for each row."""

    method: int  # one of those in `solvers.gumbel`
    k: int  # indices
    terms: int = 0  # vectors of probabilities


def uniforms_for(request: Request, logits: Array, rng: Rng) -> Array:
    """Two seeds a row for the kernel, or else one more dimension and a uniform for each noise."""
    (method, k, terms), (*batch, n), backend = request, logits.shape, backend_of(logits)
    has_few_draws = k <= _MAX_WITHOUT_REPLACEMENT or method != WITHOUT_REPLACEMENT
    if n <= _MAX_CATEGORIES and has_few_draws and backend.on_cpu(logits):
        return backend.uniform(logits, rng, (*batch, 2))
    count = k if method == WITH_REPLACEMENT else 1 + terms if method == CONDITIONAL else 1
    return backend.uniform(logits, rng, (*batch, count, n))


def draw(
    request: Request, logits: Array, uniforms: Array, tau: float | Array = 1.0
) -> tuple[Array, Array]:
    """Indices (*batch, k) and probabilities (*batch, terms, n), from arrays with no gradient."""
    if uniforms.ndim > logits.ndim:
        return _reference(request, logits, to_gumbel(uniforms, logits), tau)
    if type(logits) is not np.ndarray:
        return _host_call(request, logits, uniforms, tau)
    found = gumbel.draw(*request, logits, uniforms, tau)
    if found is None:  # this raises, and names the row
        _kth_largest(request.k if request.method == WITHOUT_REPLACEMENT else 1, logits)
    assert found is not None
    return found


def _host_call(
    request: Request, logits: Array, seeds: Array, tau: float | Array
) -> tuple[Array, Array]:
    backend, (_, k, terms), (*batch, n) = backend_of(logits), request, logits.shape
    xp, width = backend.xp, gumbel.packed_width(k, terms, n)
    zeros = xp.zeros_like(seeds[..., :1])
    padding = xp.broadcast_to(zeros, (*batch, width - HEADER - n))
    packed = xp.concat([zeros + n, zeros + tau, seeds, logits, padding], axis=-1)
    (found,) = backend.call_host(_Draw(request), packed)
    index = backend.cast(found[..., :k], backend.places(logits).dtype)
    if not terms:  # JAX cannot reshape an empty array that is sharded
        return index, logits[..., None, :][..., :0, :]
    return index, found[..., k : k + terms * n].reshape((*batch, terms, n))


@dataclass(frozen=True)
class _Draw(HostCall):
    """One packed array in and one of that shape out, which XLA can ask for without Python."""

    request: Request

    def __call__(self, *arrays: Array) -> Arrays:
        request, (packed,) = self.request, arrays
        found = np.zeros(packed.shape, packed.dtype)
        if packed.size:
            logits = packed[..., HEADER : HEADER + int(packed.flat[0])]
            index, p = draw(request, logits, packed[..., 2:HEADER], packed[..., 1:2])
            found[..., : request.k], p = index, p.reshape(*index.shape[:-1], -1)
            found[..., request.k : request.k + p.shape[-1]] = p
        return (found,)

    def c_function(self) -> tuple[int, int]:
        return gumbel.shortcut(*self.request)


def to_gumbel(uniforms: Array, like: Array) -> Array:
    """-log(-log(uniforms)) in the dtype of `like`, and never infinite."""
    backend = backend_of(uniforms)
    return -backend.xp.log(backend.cast(-backend.xp.log(uniforms + _LEAST_UNIFORM), like.dtype))


def _softmax(scores: Array, tau: float | Array = 1.0) -> Array:
    """softmax(scores / tau) for scores of shape (*batch, terms, n)."""
    backend = backend_of(scores)
    if isinstance(tau, float):
        return backend.softmax(scores, tau)
    with backend.quiet():
        scores = scores - backend.xp.amax(scores, -1)[..., None]
        return backend.softmax(scores / tau[..., None], 1.0)


def _reference(
    request: Request, logits: Array, noise: Array, tau: float | Array
) -> tuple[Array, Array]:
    xp, (method, k, terms) = namespace(logits), request
    if method == WITHOUT_REPLACEMENT:
        return _top_k(k, logits, noise[..., 0, :]), noise[..., :0, :]
    x = shifted(logits)[..., None, :]
    scores = x + noise
    index = scores[..., :k, :].argmax(-1)
    if method == WITH_REPLACEMENT:
        return index, _softmax(x) if terms else noise[..., :0, :]
    if method == RELAXED:
        return index, _softmax(scores, tau)
    hard = one_hot(index, logits)
    if method == REINMAX:
        return index, xp.concat([(hard + _softmax(x, tau)) / 2, _softmax(x)], axis=-2)
    # The winner's score is a Gumbel of its own, and the others are Gumbels truncated there.
    top = (noise[..., 1:, :] * hard).sum(-1) + xp.log(xp.exp(x).sum(-1))
    lead = scores[..., 1:, :] - top[..., None]
    truncated = lead.clip(max=0.0) - xp.log1p(xp.exp(-abs(lead)))  # -log(1 + exp(-lead))
    return index, _softmax(truncated * (1 - hard), tau)


def _kth_largest(k: int, logits: Array) -> Array:
    """Raises for a row that is bad, or has fewer than k categories."""
    backend, top = backend_of(logits), checked_max(logits)
    xp = backend.xp
    best = xp.take_along_axis(logits, backend.largest(logits, k), axis=-1)
    last = xp.minimum(xp.amin(best, -1)[..., None], top)
    message = f"In logits, {{row}} has fewer than k = {k} unmasked categories. Lower k."
    return backend.refuse(last, last[..., 0] == -math.inf, message)


def _top_k(k: int, logits: Array, noise: Array) -> Array:
    """No one shift would do: logits of very different sizes may each need all of their noise."""
    backend = backend_of(logits)
    xp = backend.xp
    with backend.quiet():
        index = backend.largest(logits - _kth_largest(k, logits) + noise, k)
    logits, noise = (xp.take_along_axis(x, index, axis=-1) for x in (logits, noise))
    scores = logits + noise
    # What rounding took from a score breaks its ties.
    order = xp.argsort(scores - logits - noise, axis=-1)
    index, scores = (xp.take_along_axis(x, order, axis=-1) for x in (index, scores))
    return xp.take_along_axis(index, xp.argsort(-scores, axis=-1, stable=True), axis=-1)

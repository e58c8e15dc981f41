"""Runs a job of `solvers.gumbel`: by its kernel on the CPU, and elsewhere by array operations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argrad._bridge import Array, Host, Output, backend_of
from argrad.sample._logits import checked_top, frozen, one_hot, shift, tempered
from argrad.solvers import gumbel
from argrad.solvers.gumbel import AGAIN, GIVEN, HEAD, IN_TURN, MIDPOINT, RELAXED

_MOST_IN_TURN = 256  # each turn can take a pass over a row of logits that lie far apart
_MOST_CATEGORIES = 2**19  # for more, the kernel's scratch space is new memory at each call


class Job(NamedTuple):
    kind: int
    k: int  # indices for each row
    terms: int = 0  # vectors of chances


def randomness(job: Job, logits: Array) -> tuple[int, ...]:
    """The shape of the uniforms that a job takes: seeds for the kernel, or else all its noise."""
    (kind, k, terms), shape = job, logits.shape
    is_small = shape[-1] <= _MOST_CATEGORIES and (k <= _MOST_IN_TURN or kind != IN_TURN)
    if is_small and (type(logits) is np.ndarray or backend_of(logits).on_cpu(logits)):
        return (*shape[:-1], 2)
    return (*shape[:-1], k if kind == AGAIN else 1 + terms if kind == GIVEN else 1, shape[-1])


def drawn(job: Job, logits: Array, rng: Any, finish: Callable[..., tuple[Array, ...]]) -> Any:
    """finish(index, chances) for a new `race`, on NumPy views where that is possible."""
    backend = backend_of(logits)
    if type(logits) is np.ndarray:
        return finish(*race(job, logits, backend.uniform(logits, rng, randomness(job, logits))))
    if (x := backend.on_numpy(logits)) is not None:
        found = finish(*race(job, x, backend.uniform_on_numpy(x, rng, randomness(job, x))))
        return [backend.from_numpy(array, logits) for array in found]
    uniforms = backend.uniform(logits, rng, randomness(job, logits))
    return frozen(lambda *arrays: finish(*race(job, *arrays)), logits, uniforms)


def race(job: Job, logits: Array, uniforms: Array, tau: Any = 1.0) -> tuple[Array, Array]:
    """Indices (*batch, k) and chances (*batch, terms, n), from arrays with no gradient."""
    if uniforms.ndim > logits.ndim:
        return _by_arrays(job, logits, to_gumbel(uniforms, logits), tau)
    if type(logits) is np.ndarray:
        found = gumbel.race(*job, logits, uniforms, tau)
        return found or _last_drawn(job.k if job.kind == IN_TURN else 1, logits)  # which raises
    backend, (kind, k, terms), (*batch, n) = backend_of(logits), job, logits.shape
    xp, width = backend.xp, gumbel.packed_width(k, terms, n)
    zeros = xp.zeros_like(uniforms[..., :1])
    rest = xp.broadcast_to(zeros, (*batch, width - HEAD - n))
    packed = xp.concat([zeros + n, zeros + tau, uniforms, logits, rest], axis=-1)
    (found,) = backend.host_call(_PACKED, f"{kind} {k} {terms}", (packed,), 1, (Output((width,)),))
    index = backend.cast(found[..., :k], backend.places(logits).dtype)
    if not terms:  # JAX cannot reshape an empty array that is sharded
        return index, logits[..., None, :][..., :0, :]
    return index, found[..., k : k + terms * n].reshape((*batch, terms, n))


class _Packed(Host):
    """One array in and one of that shape out, which XLA can ask for without Python."""

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        job, (packed,) = Job(*map(int, request.split())), arrays
        found = np.zeros(packed.shape, packed.dtype)
        if packed.size:
            logits = packed[..., HEAD : HEAD + int(packed.flat[0])]
            index, chances = race(job, logits, packed[..., 2:HEAD], packed[..., 1:2])
            found[..., : job.k], chances = index, chances.reshape(*index.shape[:-1], -1)
            found[..., job.k : job.k + chances.shape[-1]] = chances
        return (found,)

    def shortcut(self, request: str) -> tuple[int, int]:
        return gumbel.shortcut(*map(int, request.split()))


_PACKED = _Packed()


def to_gumbel(uniforms: Array, like: Array) -> Array:
    """-log(-log(uniforms)) in the dtype of `like`, and never infinite."""
    if type(uniforms) is np.ndarray:
        return gumbel.gumbels(uniforms, like.dtype)
    xp = backend_of(uniforms).xp
    return -xp.log(-xp.log(uniforms + gumbel.LEAST_UNIFORM))


def _by_arrays(job: Job, logits: Array, noise: Array, tau: Any) -> tuple[Array, Array]:
    backend = backend_of(logits)
    xp = backend.xp
    if job.kind == IN_TURN:
        return _sorted_top(job.k, logits, noise[..., 0, :]), noise[..., :0, :]
    shifted = shift(logits)[..., None, :]
    scores = shifted + noise
    index = scores[..., : job.k, :].argmax(-1)
    if job.kind == AGAIN:
        return index, tempered(shifted) if job.terms else noise[..., :0, :]
    if job.kind == RELAXED:
        return index, tempered(scores, tau)
    hard = one_hot(index, logits)
    if job.kind == MIDPOINT:
        return index, xp.concat([(hard + tempered(shifted, tau)) / 2, tempered(shifted)], axis=-2)
    # The winner's score is a Gumbel of its own, and the others are Gumbels truncated there.
    top = (noise[..., 1:, :] * hard).sum(-1) + xp.log(xp.exp(shifted).sum(-1))
    lead = scores[..., 1:, :] - top[..., None]
    truncated = lead.clip(max=0.0) - xp.log1p(xp.exp(-abs(lead)))  # -log(1 + exp(-lead))
    return index, tempered(truncated * (1 - hard), tau)


def _last_drawn(k: int, logits: Array) -> Array:
    """Each row's k-th largest logit. Raises for a row that is bad, or too short."""
    backend, top = backend_of(logits), checked_top(logits)
    xp = backend.xp
    best = backend.pick(logits, backend.largest(logits, k))
    last = xp.minimum(xp.amin(best, -1)[..., None], top)
    message = f"In logits, {{row}} has fewer than k = {k} unmasked categories. Lower k."
    return backend.refuse(last, last[..., 0] == -math.inf, message)


def _sorted_top(k: int, logits: Array, noise: Array) -> Array:
    """No one shift would do: logits of very different sizes may each need all of their noise."""
    backend = backend_of(logits)
    xp, take = backend.xp, backend.pick
    with backend.quiet():
        index = backend.largest(logits - _last_drawn(k, logits) + noise, k)
    logits, noise = take(logits, index), take(noise, index)
    scores = logits + noise
    # What rounding took from a score breaks its ties.
    order = xp.argsort(scores - logits - noise, axis=-1)
    return take(take(index, order), xp.argsort(-take(scores, order), axis=-1, stable=True))

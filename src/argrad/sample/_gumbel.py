"""Gumbel noise, and the draws that are its maxima."""

import math
from typing import Any

import numpy as np

from argrad._arrays import Array, Host, Output, backend_of
from argrad.errors import check_count
from argrad.sample._logits import checked_top, frozen, read, shift
from argrad.solvers.gumbel import LEAST_UNIFORM, gumbels, top_rows

_MOST_INSERTED = 32  # for a larger k, a selection and a sort are quicker


def gumbel_noise(like: Array, rng: Any) -> Array:
    """Standard Gumbel noise with the shape of `like`, in float32 or float64, and never infinite."""
    backend = backend_of(like)
    like = backend.widen(like)
    return to_gumbel(backend.uniform(like, rng), like)


def to_gumbel(uniforms: Array, like: Array) -> Array:
    if type(uniforms) is np.ndarray:
        return gumbels(uniforms, like.dtype)
    backend = backend_of(uniforms)
    return backend.cast(-backend.xp.log(-backend.xp.log(uniforms + LEAST_UNIFORM)), like.dtype)


def perturbed(logits: Array, uniforms: Array) -> Array:
    return shift(logits, to_gumbel(uniforms, logits))


def uniforms_for(logits: Array, samples: int, rng: Any) -> Array:
    """With a first axis of samples."""
    backend = backend_of(logits)
    return backend.uniform(backend.xp.broadcast_to(logits, (samples, *logits.shape)), rng)


def gumbel_max(logits: Array, rng: Any = None, *, axis: int = -1) -> Array:
    """The index of one draw from softmax(logits): the argmax of logits + Gumbel noise."""
    backend, logits, _ = read(logits, axis)
    return frozen(_argmax, logits, backend.uniform(logits, rng))[0]


def _argmax(logits: Array, uniforms: Array) -> tuple[Array]:
    return (perturbed(logits, uniforms).argmax(-1),)


def gumbel_topk(logits: Array, k: int, rng: Any = None, *, axis: int = -1) -> Array:
    """The indices of k draws without replacement, in the order drawn (Kool et al. 2019)."""
    backend, logits, _ = read(logits, axis)
    k = check_count("k", k, 1, logits.shape[-1])
    (index,) = frozen(lambda *arrays: (_top(k, *arrays),), logits, backend.uniform(logits, rng))
    return index if axis == -1 else backend.moveaxis(index, -1, axis)


def _top(k: int, logits: Array, uniforms: Array) -> Array:
    backend = backend_of(logits)
    if type(logits) is np.ndarray:
        noise, index = gumbels(uniforms, logits.dtype), np.empty((*logits.shape[:-1], k), np.int64)
        flat = logits.ravel(), noise.ravel(), logits.shape[-1], index.reshape(-1, k)
        return index if k <= _MOST_INSERTED and top_rows(*flat) else _sorted_top(k, logits, noise)
    if k > _MOST_INSERTED or not backend.on_cpu(logits):
        return _sorted_top(k, logits, to_gumbel(uniforms, logits))
    (index,) = backend.host_call(_TOP, str(k), (logits, uniforms), 1, (Output((k,), True),))
    return backend.cast(index, backend.places(logits).dtype)


class _Top(Host):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        logits, uniforms = arrays[0], np.broadcast_to(arrays[1], arrays[0].shape)
        return (_top(int(request), logits, uniforms).astype(np.int32),)


_TOP = _Top()


def _sorted_top(k: int, logits: Array, noise: Array) -> Array:
    """No one shift would do: logits of very different sizes may each need all of their noise."""
    backend = backend_of(logits)
    xp = backend.xp

    def take(x: Array, index: Array) -> Array:
        return xp.take_along_axis(x, index, axis=-1)

    top = checked_top(logits)
    last = xp.minimum(xp.amin(take(logits, backend.largest(logits, k)), -1)[..., None], top)
    message = f"In logits, {{row}} has fewer than k = {k} unmasked categories. Lower k."
    last = backend.refuse(last, last[..., 0] == -math.inf, message)
    with backend.quiet():
        index = backend.largest(logits - last + noise, k)
    logits, noise = take(logits, index), take(noise, index)
    scores = logits + noise
    # What rounding took from a score breaks its ties.
    order = xp.argsort(scores - logits - noise, axis=-1)
    return take(take(index, order), xp.argsort(-take(scores, order), axis=-1, stable=True))

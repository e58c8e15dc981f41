"""Gumbel noise, and draws that are distributed as its maxima."""

from typing import Any

from argrad._arrays import Array, backend_of
from argrad.errors import check_count
from argrad.sample._logits import frozen, read
from argrad.sample._race import Job, race, randomness, to_gumbel
from argrad.solvers.gumbel import AGAIN, IN_TURN


def gumbel_noise(like: Array, rng: Any) -> Array:
    """Standard Gumbel noise with the shape of `like`, in float32 or float64, and never infinite."""
    backend = backend_of(like)
    like = backend.widen(like)
    return to_gumbel(backend.uniform(like, rng), like)


def gumbel_max(logits: Array, rng: Any = None, *, axis: int = -1) -> Array:
    """The index of one draw from softmax(logits), as the argmax of logits + Gumbel noise is."""
    backend, logits, _ = read(logits, axis)
    return frozen(_one, logits, backend.uniform(logits, rng, randomness(_ONE, logits)))[0]


_ONE = Job(AGAIN, 1)


def _one(logits: Array, uniforms: Array) -> tuple[Array]:
    return (race(_ONE, logits, uniforms)[0].squeeze(-1)[()],)


def gumbel_topk(logits: Array, k: int, rng: Any = None, *, axis: int = -1) -> Array:
    """The indices of k draws without replacement, in the order drawn (Kool et al. 2019)."""
    backend, logits, _ = read(logits, axis)
    job = Job(IN_TURN, check_count("k", k, 1, logits.shape[-1]))
    uniforms = backend.uniform(logits, rng, randomness(job, logits))
    (index,) = frozen(lambda *arrays: race(job, *arrays)[:1], logits, uniforms)
    return index if axis == -1 else backend.moveaxis(index, -1, axis)

"""Gumbel noise, and draws that are distributed as its maxima."""

from typing import Any

from argrad._bridge import Array, backend_of
from argrad.errors import check_count
from argrad.sample._logits import moved, read
from argrad.sample._race import Job, drawn, to_gumbel
from argrad.solvers.gumbel import AGAIN, IN_TURN

_ONE = Job(AGAIN, 1)


def gumbel_noise(like: Array, rng: Any) -> Array:
    """Standard Gumbel noise with the shape of `like`, in float32 or float64, and never infinite."""
    backend = backend_of(like)
    like = backend.widen(like)
    return to_gumbel(backend.uniform(like, rng), like)


def gumbel_max(logits: Array, rng: Any = None, *, axis: int = -1) -> Array:
    """The index of one draw from softmax(logits), like the argmax of logits + Gumbel noise."""
    return drawn(_ONE, read(logits, axis)[1], rng, lambda index, _: (index[..., 0][()],))[0]


def gumbel_topk(logits: Array, k: int, rng: Any = None, *, axis: int = -1) -> Array:
    """The indices of k draws without replacement, in the order drawn (Kool et al. 2019)."""
    logits = read(logits, axis)[1]
    job = Job(IN_TURN, check_count("k", k, 1, logits.shape[-1]))
    return moved(drawn(job, logits, rng, lambda index, _: (index,))[0], -1, axis)

"""Gumbel noise, and draws that are distributed as its maxima."""

from argrad._bridge import Array, Rng, backend_of
from argrad.errors import check_count
from argrad.sample._draws import Request, draw, to_gumbel, uniforms_for
from argrad.sample._logits import detached, moved, read
from argrad.solvers.gumbel import WITH_REPLACEMENT, WITHOUT_REPLACEMENT


def gumbel_noise(like: Array, rng: Rng) -> Array:
    """Standard Gumbel noise with the shape of `like`, in float32 or float64, and never infinite."""
    backend = backend_of(like)
    like = backend.widen(like)
    return to_gumbel(backend.uniform(like, rng), like)


def _indices(request: Request, logits: Array, rng: Rng) -> Array:
    uniforms = uniforms_for(request, logits, rng)
    return detached(lambda *arrays: draw(request, *arrays)[:1], logits, uniforms)[0]


def gumbel_max(logits: Array, rng: Rng = None, *, axis: int = -1) -> Array:
    """One draw from softmax(logits), distributed as the argmax of logits + Gumbel noise.

    Args:
        logits: `(..., n)`. `-inf` masks a category.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        axis: The axis of the categories.

    Returns:
        Integers of shape `(...)`, with no gradient.

    Example:
        >>> ag.sample.gumbel_max(np.array([[0.0, -np.inf], [-np.inf, 0.0]])).tolist()
        [0, 1]
    """
    return _indices(Request(WITH_REPLACEMENT, 1), read(logits, axis)[0], rng)[..., 0][()]


def gumbel_topk(logits: Array, k: int, rng: Rng = None, *, axis: int = -1) -> Array:
    """k draws from softmax(logits) without replacement (Kool et al. 2019).

    Args:
        logits: `(..., n)`. `-inf` masks a category.
        k: The number of draws: at most a row's unmasked categories.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        axis: The axis of the categories, and of the draws in the result.

    Returns:
        Integers of shape `(..., k)` in the order drawn, with no gradient.

    Example:
        >>> ag.sample.gumbel_topk(np.array([0.0, -np.inf, 1000.0]), 2).tolist()
        [2, 0]
    """
    logits = read(logits, axis)[0]
    request = Request(WITHOUT_REPLACEMENT, check_count("k", k, 1, logits.shape[-1]))
    return moved(_indices(request, logits, rng), -1, axis)

"""Random permutations with a gradient (Mena et al. 2018)."""

import math

from argrad._bridge import Array, Rng, backend_of
from argrad.errors import InputError, check_positive
from argrad.relax._rounding import matching
from argrad.relax._sinkhorn import check_matrices, sinkhorn
from argrad.sample import straight_through
from argrad.sample.gumbel import gumbel_noise


def gumbel_sinkhorn(
    logits: Array,
    tau: float = 1.0,
    hard: bool = False,
    rng: Rng = None,
    *,
    noise: float = 1.0,
    tol: float | None = None,
    iterations: int | None = None,
) -> Array:
    """The doubly stochastic matrix sinkhorn(-scores, tau), for scores = logits + noise * Gumbel.

    Args:
        logits: `(..., n, n)`. `-inf` forbids a pair.
        tau: The temperature: a plain number above 0.
        hard: Return the permutation matrix of the highest score, which is the limit as tau falls,
            with the soft sample's gradient.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        noise: The scale of the Gumbel noise, which may be 0.
        tol: The largest relative error of a sum, as for `sinkhorn`.
        iterations: Truncate after so many steps, as for `sinkhorn`.

    Returns:
        A sample in the shape of `logits`.

    Example:
        >>> ag.relax.gumbel_sinkhorn(np.array([[0.0, 99.0], [99.0, 0.0]]), hard=True)
        array([[0., 1.],
               [1., 0.]])
    """
    tau, noise = check_positive("tau", tau), check_positive("noise", noise, or_zero=True)
    backend = backend_of(logits)
    xp, logits = backend.xp, backend.as_array(logits, logits)
    check_matrices("logits", logits.shape)
    if logits.shape[-2] != logits.shape[-1]:
        raise InputError(f"logits must be square matrices, but have shape {tuple(logits.shape)}.")
    dtype, logits = backend.float_dtype(logits), backend.widen(logits)
    (logits,) = backend.aligned((logits,), logits.ndim - 2)
    top = xp.max(backend.stop_gradient(logits), axis=-1, keepdims=True)
    message = "The logits of {row} have NaN or +inf. Pass finite ones, with -inf to forbid a pair."
    logits = backend.refuse(logits, ~xp.all(top < math.inf, axis=(-2, -1)), message)
    # Large logits would swallow the noise.
    scores = logits - xp.where(top > -math.inf, top, 0.0) + noise * gumbel_noise(logits, rng)
    sample = sinkhorn(-scores, tau, tol=tol, iterations=iterations)
    if hard:
        sample = straight_through(matching(scores, "exact"), sample)
    return backend.cast(sample, dtype)

"""One value forward, and another's gradient backward."""

from argrad._bridge import Array, unify
from argrad.errors import InputError


def straight_through(hard: Array, soft: Array) -> Array:
    """Exactly `hard`, with the derivatives of `soft` (Bengio et al. 2013).

    Args:
        hard: The value, of any shape. It gets no gradient.
        soft: An array of that shape, which gets the gradient.

    Returns:
        `hard`, in the floating dtype of `soft` if its own is integer or boolean.

    Example:
        >>> soft = np.array([0.2, 0.7])
        >>> ag.sample.straight_through(soft > 0.5, soft)
        array([0., 1.])
    """
    backend, (soft, hard), _ = unify((soft, hard))
    if hard.shape != soft.shape:
        raise InputError(
            f"hard and soft must have one shape, not {tuple(hard.shape)} and {tuple(soft.shape)}."
        )
    dtype = backend.float_dtype(hard)
    if dtype != hard.dtype:
        dtype = backend.float_dtype(soft)
    hard = backend.cast(backend.stop_gradient(hard), dtype)
    return backend.through(*backend.aligned((hard, backend.cast(soft, dtype)), hard.ndim))

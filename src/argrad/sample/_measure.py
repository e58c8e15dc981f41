"""Measures an estimator of the gradient against the exact one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argrad._bridge import Array, Rng, backend_of
from argrad.errors import InputError, check_count
from argrad.sample._expectation import Function, expectation
from argrad.sample._logits import read


class Measurement(NamedTuple):
    """What `bias_and_spread` finds. Norms are over all entries of the gradient."""

    bias: float  # the norm of the mean's error
    spread: float  # the norm of the standard deviations
    noise: float  # spread / sqrt(estimates): what an unbiased estimator shows as its bias
    mse: float  # the mean squared norm of one estimate's error
    p_value: float  # the probability that an unbiased estimator shows so large a bias
    exact_norm: float  # of the exact gradient

    @property
    def within_noise(self) -> bool:
        """False for one unbiased estimator in a hundred."""
        return self.p_value >= 0.01


def bias_and_spread(
    estimator: Callable[..., Array | tuple[Array, Array]],
    f: Function,
    logits: Array,
    estimates: int = 2000,
    rng: Rng = None,
) -> Measurement:
    """Measure an estimator's bias and standard deviation against the exact gradient.

    Args:
        estimator: Called once, as `estimator(f, copies, rng=rng)`, on copies of the logits along
            a new first axis. On torch and JAX it returns a value for each row, which is
            differentiated; on NumPy, (values, gradients).
        f: As for `expectation`.
        logits: `(..., n)`.
        estimates: The number of copies, at least 100.
        rng: Passed on to the estimator.

    Returns:
        A `Measurement`.

    Example:
        >>> estimator, rng = ag.sample.reinforce.value_and_grad, np.random.default_rng(0)
        >>> found = ag.sample.bias_and_spread(estimator, lambda y: y[..., 0], np.zeros(3), rng=rng)
        >>> found.within_noise
        True
    """
    logits, dtype = read(logits)
    backend = backend_of(logits)
    estimates = check_count("estimates", estimates, 100)
    eps, is_half = float(backend.xp.finfo(logits.dtype).eps), dtype != logits.dtype
    logits = backend.cast(backend.stop_gradient(logits), dtype)
    value, exact = expectation.value_and_grad(f, logits)
    copies = backend.xp.tile(logits[None], (estimates,) + (1,) * logits.ndim)

    def checked(result: Array, shape: tuple[int, ...]) -> Array:
        if getattr(result, "shape", None) != shape:
            raise InputError(
                f"The estimator must return values of shape {tuple(copies.shape[:-1])}; on NumPy, "
                f"a pair of those and gradients of shape {tuple(copies.shape)}. It gave "
                f"{'no pair' if result is None else getattr(result, 'shape', type(result))}."
            )
        return result

    if type(logits) is np.ndarray:
        pair = estimator(f, copies, rng=rng)
        # A bare array of the right shape is likelier a sample than a gradient.
        found = checked(pair[-1] if isinstance(pair, tuple) else None, copies.shape)
    else:
        found = backend.gradient(
            lambda x: checked(estimator(f, x, rng=rng), copies.shape[:-1]).sum(), copies
        )
    value, exact, found = (backend.to_numpy(x).astype(float) for x in (value, exact, found))
    centred = found.reshape(estimates, -1)
    with np.errstate(invalid="ignore"):
        mean = centred.mean(0)
    if not (np.isfinite(mean).all() and np.isfinite(exact).all()):
        which = "An estimate" if np.isfinite(exact).all() else "The exact gradient"
        raise InputError(f"{which} has NaN or inf. Check that f and its gradient are finite.")
    centred -= mean
    bias, norm, scatter = (float(np.linalg.norm(x)) for x in (mean - exact.ravel(), exact, centred))
    spread = scatter / (estimates - 1) ** 0.5
    rounding = 4 * eps * (norm + float(np.linalg.norm(value))) + is_half * norm / 128
    p_value = 1.0 if bias <= rounding else _p_value(bias, centred)
    mse = bias**2 + scatter**2 / estimates
    return Measurement(bias, spread, spread / estimates**0.5, mse, p_value, norm)


def _p_value(bias: float, centred: Array) -> float:
    """With no bias, bias^2 is a sum of chi-squares, weighted by the variances along the main axes.

    One chi-square with the same three moments stands in for that (Pearson 1959). Hotelling's test
    would divide by the variances, and so report a bias for a category too rare to be drawn.
    """
    from scipy import special

    count = len(centred)
    short = centred if count < centred.shape[1] else centred.T
    gram = short @ short.T / (count * (count - 1) * bias**2)  # its eigenvalues are the weights
    first, second, third = (float(x.sum()) for x in (gram.diagonal(), gram**2, gram @ gram * gram))
    if first < 1e-6:
        return 0.0
    freedom = second**3 / third**2
    return float(special.chdtrc(freedom, max(0.0, freedom + (1 - first) * second / third)))

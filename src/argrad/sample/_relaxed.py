"""Samples whose gradient is that of a softmax, or of a weighted sum of several."""

import math
from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import ParamSpec, Protocol, cast

from argrad._bridge import Array, DType, Rng, backend_of, constant, is_fixed, unify
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_count
from argrad.sample._draws import Request, draw, uniforms_for
from argrad.sample._logits import detached, one_hot, read, restore
from argrad.sample._surrogate import Surrogate, Weights
from argrad.solvers.gumbel import CONDITIONAL, REINMAX, RELAXED

_MIN_TAU, _MAX_TAU = 1e-15, 1e15  # the derivative in tau stays within float32
_TAU = "tau must be a positive number from 1e-15 to 1e15"
Arguments = ParamSpec("Arguments")
Pullback = Callable[[Array], Array]


def _sample_with_pullback(
    request: Request, logits: Array, tau: float | Array, rng: Rng, axis: int
) -> tuple[Array, Pullback]:
    logits, dtype, tau = _read(logits, tau, axis)
    backend = backend_of(logits)

    def sample_of(logits: Array, uniforms: Array, tau: Array = tau) -> tuple[Array, Array]:
        index, p = draw(request, logits, uniforms, tau)
        return one_hot(index[..., 0], logits) if request.k else p[..., 0, :], p

    taus = () if isinstance(tau, float) else (tau,)
    sample, p = detached(sample_of, logits, uniforms_for(request, logits, rng), *taus)
    weights = Weights(1 / request.terms, 1 / request.terms, 1.0 if taus else tau)
    if request.method == REINMAX:
        weights, taus = Weights(2.0, -0.5, 1.0), ()
    surrogate = Surrogate(weights)
    result = restore(surrogate.attach(logits, sample, p, *taus), dtype, axis)

    def pullback(upstream: Array) -> Array:
        upstream = backend.as_array(upstream, result)
        if upstream.shape != result.shape:
            raise InputError(
                f"The gradient must have the sample's shape {tuple(result.shape)}, not "
                f"{tuple(upstream.shape)}."
            )
        upstream = backend.cast(read(upstream, axis)[0], p.dtype)
        return restore(surrogate.vjp(upstream, p, *taus), dtype, axis)

    return result, pullback


class Sampler(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def vjp(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Array, Pullback]:
        """The sample, and the function that takes its gradient to that of the logits."""


def _sampler(vjp: Callable[Arguments, tuple[Array, Pullback]]) -> Sampler[Arguments]:
    """A call gives the sample alone, and `.vjp` gives its pullback too."""

    @wraps(vjp)
    def sample(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        return vjp(*args, **kwargs)[0]

    vars(sample)["vjp"] = lambda *args, **kwargs: vjp(*args, **kwargs)
    return cast(Sampler[Arguments], sample)


def _read(logits: Array, tau: Array, axis: int) -> tuple[Array, DType, float | Array]:
    """`read`, and tau as a float or as an array (*batch, 1) in the dtype of the logits."""
    if isinstance(tau, (float, Real)) and _MIN_TAU <= cast(float, tau) <= _MAX_TAU:
        return *read(logits, axis), tau if type(tau) is float else float(tau)
    if tau is None or isinstance(tau, (float, Real, str)):
        raise InputError(f"{_TAU}, not {tau!r}.")
    backend, (logits, tau), _ = unify((logits, tau))
    given = tuple(tau.shape)
    if math.prod(given) == 1 and is_fixed(tau):
        return _read(logits, float(tau.item()), axis)
    logits, dtype = read(logits, axis)
    if math.prod(given) == 1:
        tau = tau.reshape(())
    elif tau.ndim == logits.ndim:
        tau = backend.moveaxis(tau, axis, -1)
    if tau.ndim and not (
        tau.ndim == logits.ndim and broadcasts(tau.shape, (*logits.shape[:-1], 1))
    ):
        raise InputError(
            f"tau must be one number, or one for each row with a category axis of size 1, but has "
            f"shape {given}. For the last axis, pass tau[..., None]."
        )
    tau = backend.cast(tau, logits.dtype)
    tau = backend.refuse(tau, ~((tau >= _MIN_TAU) & (tau <= _MAX_TAU)).all(), f"Every {_TAU}.")
    tau = backend.xp.broadcast_to(tau, (*logits.shape[:-1], 1))
    logits, tau = backend.aligned((logits, tau), logits.ndim - 1)
    return logits, dtype, tau


@_sampler
def gumbel_softmax(
    logits: Array,
    tau: float | Array = 1.0,
    hard: bool = False,
    rng: Rng = None,
    *,
    axis: int = -1,
) -> Array:
    """softmax((logits + Gumbel noise) / tau) (Jang et al. 2017; Maddison et al. 2017).

    Args:
        logits: `(..., n)`. `-inf` masks a category.
        tau: The temperature: a number, or an array of one number or of shape `(..., 1)`, which
            may be learned.
        hard: Return the one-hot argmax, with the soft sample's gradient (straight-through).
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        axis: The axis of the categories.

    Returns:
        A sample in the shape of `logits`. `gumbel_softmax.vjp` returns its pullback too.

    Example:
        >>> ag.sample.gumbel_softmax(np.array([0.0, -np.inf]), tau=0.5)
        array([1., 0.])
    """
    return _sample_with_pullback(Request(RELAXED, 1 if hard else 0, 1), logits, tau, rng, axis)


@_sampler
def gumbel_rao(
    logits: Array,
    tau: float | Array = 1.0,
    samples: int = 32,
    rng: Rng = None,
    *,
    axis: int = -1,
) -> Array:
    """A one-hot draw with the Rao-Blackwellised straight-through gradient (Paulus et al. 2021).

    Args:
        logits: `(..., n)`. `-inf` masks a category.
        tau: The temperature of the gradient, as for `gumbel_softmax`.
        samples: The gradient of `gumbel_softmax` is averaged over so many noises, each
            conditioned on the draw.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        axis: The axis of the categories.

    Returns:
        One-hot vectors in the shape of `logits`. `gumbel_rao.vjp` returns their pullback too.

    Example:
        >>> ag.sample.gumbel_rao(np.zeros((2, 3)), tau=0.5).sum(-1)
        array([1., 1.])
    """
    request = Request(CONDITIONAL, 1, check_count("samples", samples))
    return _sample_with_pullback(request, logits, tau, rng, axis)


@_sampler
def reinmax(logits: Array, tau: float | Array = 1.0, rng: Rng = None, *, axis: int = -1) -> Array:
    """A one-hot draw D with a gradient that is accurate to second order (Liu et al. 2023).

    The Jacobian is 2 J((D + softmax(logits / tau)) / 2) - J(softmax(logits)) / 2, where J(p) is
    that of a softmax with the value p. At tau = 1 it is unbiased for a quadratic function of D.

    Args:
        logits: `(..., n)`. `-inf` masks a category.
        tau: As for `gumbel_softmax`, but it cannot be learned.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.
        axis: The axis of the categories.

    Returns:
        One-hot vectors in the shape of `logits`. `reinmax.vjp` returns their pullback too.

    Example:
        >>> sample, pullback = ag.sample.reinmax.vjp(np.zeros(2))
        >>> pullback([1.0, 3.0])
        array([-0.5,  0.5])
    """
    tau = constant("tau", tau, " gumbel_rao can learn it.")
    return _sample_with_pullback(Request(REINMAX, 1, 2), logits, tau, rng, axis)

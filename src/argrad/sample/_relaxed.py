"""Samples whose gradient is that of a softmax, or of a weighted sum of several."""

import math
from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec, Protocol, cast

import numpy as np

from argrad._bridge import Array, backend_of, constant, is_fixed, unify
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_count
from argrad.sample._logits import frozen, moved, one_hot, read, restore
from argrad.sample._race import Job, race, randomness
from argrad.sample._terms import gradient, logs, pull_terms, traced
from argrad.solvers.gumbel import GIVEN, MIDPOINT, RELAXED

_COLDEST, _HOTTEST = 1e-15, 1e15  # the derivative in tau stays within float32
_TAU = "tau must be a positive number from 1e-15 to 1e15"
Arguments = ParamSpec("Arguments")
Pullback = Callable[[Array], Array]
_Call = tuple[Job, Array, Any, Any, int]  # with the logits, tau, rng and axis
_SOFT, _HARD, _REINMAX = Job(RELAXED, 0, 1), Job(RELAXED, 1, 1), Job(MIDPOINT, 1, 2)


def _draw(job: Job, logits: Array, tau: Any, rng: Any, axis: int) -> tuple[Array, Array, Any, Any]:
    """The sample, the chances of its terms, tau, and the dtype of a result."""
    backend, logits, dtype, tau = _read(logits, tau, axis)

    def draw(logits: Array, uniforms: Array, tau: Any = tau) -> tuple[Array, Array]:
        index, chances = race(job, logits, uniforms, tau)
        return one_hot(index[..., 0], logits) if job.k else chances[..., 0, :], chances

    held = () if isinstance(tau, float) else (backend.stop_gradient(tau),)
    uniforms = backend.uniform(logits, rng, randomness(job, logits))
    sample, chances = frozen(draw, logits, uniforms, *held)
    if not (is_fixed(logits) and (not held or is_fixed(tau))):
        soft = traced(job, chances, logits, tau)
        sample = backend.through(sample, soft) if job.k else soft
    return restore(sample, dtype, axis), chances, tau, dtype


def _vjp(job: Job, logits: Array, tau: Any, rng: Any, axis: int) -> tuple[Array, Pullback]:
    sample, chances, tau, dtype = _draw(job, logits, tau, rng, axis)
    backend = backend_of(sample)

    def pullback(upstream: Array) -> Array:
        upstream = backend.as_array(upstream, sample)
        if upstream.shape != sample.shape:
            raise InputError(
                f"The gradient must have the sample's shape {tuple(sample.shape)}, not "
                f"{tuple(upstream.shape)}."
            )
        upstream = backend.cast(read(upstream, axis)[1], chances.dtype)
        return restore(gradient(job, chances, upstream, tau), dtype, axis)

    return sample if job.k else sample * 1, pullback  # an edit of it must not reach the chances


def _sample(job: Job, given: Array, given_tau: Any, rng: Any, axis: int) -> Array:
    """Plain tensors take the way of NumPy arrays, and are one step for torch to record."""
    backend, tau, is_learned = backend_of(given), given_tau, False
    logits = backend.on_numpy(given)
    if logits is not None and not isinstance(tau, (float, int)):
        if backend.is_plain((tau,)):
            is_learned = tau.requires_grad
            tau = float(tau.item()) if tau.numel() == 1 else backend.to_numpy(tau).copy()
        else:
            logits = None
    if logits is None:
        return _draw(job, given, given_tau, rng, axis)[0]
    if not (type(tau) is float and _COLDEST <= tau <= _HOTTEST and axis == -1 and logits.size > 1):
        _, logits, _, tau = _read(logits, tau, axis)
    uniforms = backend.uniform_on_numpy(logits, rng, randomness(job, logits))
    index, chances = race(job, logits, uniforms, tau)
    sample = one_hot(index[..., 0], logits) if job.k else chances[..., 0, :]
    if axis != -1:
        sample = np.ascontiguousarray(moved(sample, -1, axis))
    is_saved = not job.k and backend.is_wide(given)  # the sample is its own chances

    def pullback(upstream: Array, more: Array, chances: Array, learned: Array = None) -> Any:
        if axis != -1:
            upstream = upstream if upstream is None else moved(upstream, axis, -1)
            chances = moved(chances, axis, -1) if is_saved else chances
        chances = chances[..., None, :] if is_saved else chances
        if learned is None and type(chances) is np.ndarray:
            return (moved(gradient(job, chances, upstream, tau), -1, axis),)
        return _pull_all(job, upstream, more, chances, tau, learned, axis)

    inputs = (given, given_tau) if is_learned else (given,)
    return backend.with_pullback(sample, None if is_saved else chances, pullback, inputs)


def _pull_all(
    job: Job, upstream: Array, more: Array, chances: Array, tau: Any, learned: Array, axis: int
) -> tuple[Array, ...]:
    """The gradients for the logits and for a learned tau, by operations that torch can record."""
    backend, is_one = backend_of(chances), isinstance(tau, float)
    if learned is not None:
        tau = backend.cast(
            learned.reshape(()) if is_one else moved(learned, axis, -1), chances.dtype
        )
    elif not is_one:
        tau = backend.as_array(tau, chances)
    each = pull_terms(job, chances, upstream, more, tau)
    of_logits = moved(each.sum(-2), -1, axis)
    if learned is None:
        return (of_logits,)
    rows = -(each * logs(chances)).sum((-2, -1))[..., None]
    return of_logits, rows.sum()[None].reshape(learned.shape) if is_one else moved(rows, -1, axis)


class Sampler(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def vjp(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Array, Pullback]:
        """The sample, and the function that takes its gradient to that of the logits."""


def _sampler(call: Callable[Arguments, _Call]) -> Sampler[Arguments]:
    @wraps(call)
    def sample(*args: Any, **kwargs: Any) -> Array:
        return _sample(*call(*args, **kwargs))

    vars(sample)["vjp"] = lambda *args, **kwargs: _vjp(*call(*args, **kwargs))
    return cast(Sampler[Arguments], sample)


def _read(logits: Any, tau: Any, axis: int) -> tuple[Any, Array, Any, Any]:
    """`read`, and tau as a float or as an array with the logits' dtype and number of axes."""
    if isinstance(tau, (float, Real)):
        if not _COLDEST <= cast(float, tau) <= _HOTTEST:
            raise InputError(f"{_TAU}, not {tau!r}.")
        return *read(logits, axis), tau if type(tau) is float else float(tau)
    if tau is None or isinstance(tau, str):
        raise InputError(f"{_TAU}, not {tau!r}.")
    _, (logits, tau), _ = unify((logits, tau))
    given = tuple(tau.shape)
    if math.prod(given) == 1 and is_fixed(tau):
        return _read(logits, float(tau.item()), axis)
    backend, logits, dtype = read(logits, axis)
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
    if tau.shape[:-1] == logits.shape[:-1]:
        logits, tau = backend.aligned((logits, tau), logits.ndim - 1)
    tau = backend.refuse(tau, ~((tau >= _COLDEST) & (tau <= _HOTTEST)).all(), f"Every {_TAU}.")
    return backend, logits, dtype, tau


@_sampler
def gumbel_softmax(
    logits: Array, tau: Any = 1.0, hard: bool = False, rng: Any = None, *, axis: int = -1
) -> Any:
    """softmax((logits + Gumbel noise) / tau) (Jang et al. 2017; Maddison et al. 2017).

    With `hard`, the sample is the one-hot argmax of that, and keeps its gradient.
    """
    return _HARD if hard else _SOFT, logits, tau, rng, axis


@_sampler
def gumbel_rao(
    logits: Array, tau: Any = 1.0, samples: int = 32, rng: Any = None, *, axis: int = -1
) -> Any:
    """A one-hot draw with the Rao-Blackwellised straight-through gradient (Paulus et al. 2021).

    That is the mean gradient of `gumbel_softmax` over `samples` noises that give this same draw.
    """
    return Job(GIVEN, 1, check_count("samples", samples)), logits, tau, rng, axis


@_sampler
def reinmax(logits: Array, tau: Any = 1.0, rng: Any = None, *, axis: int = -1) -> Any:
    """A one-hot draw D with a gradient that is accurate to second order (Liu et al. 2023).

    The Jacobian is 2 J((D + softmax(logits / tau)) / 2) - J(softmax(logits)) / 2, where J(p) is
    that of a softmax with the value p. At tau = 1 it is unbiased for a quadratic function of D.
    """
    return _REINMAX, logits, constant("tau", tau, " gumbel_rao can learn it."), rng, axis

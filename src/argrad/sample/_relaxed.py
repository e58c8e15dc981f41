"""Samples whose gradient is that of a softmax, or of a weighted sum of several."""

import math
from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import Any, NamedTuple, ParamSpec, Protocol, cast

import numpy as np

from argrad._arrays import Array, backend_of, unify
from argrad._arrays.shapes import broadcasts
from argrad.errors import InputError, check_count
from argrad.sample._logits import frozen, moved, one_hot, pull_softmax, read, restore
from argrad.sample._race import Job, race, randomness
from argrad.solvers.gumbel import GIVEN, MIDPOINT, RELAXED, pull

_COLDEST, _HOTTEST = 1e-15, 1e15  # the derivative in tau stays within float32
_TAU = "tau must be a positive number from 1e-15 to 1e15"
Arguments = ParamSpec("Arguments")
Pullback = Callable[[Array], Array]


class _Call(NamedTuple):
    job: Job
    logits: Array
    tau: Any
    rng: Any
    axis: int


class _Terms(NamedTuple):
    """A sample has the derivatives of a sum of weight * softmax((logits + constant) / tau).

    The methods take the values of these softmaxes, as `chances` of shape (*batch, terms, n).
    """

    first: float  # the first term's weight
    rest: float  # that of each other; if the two differ, there are two terms
    tau: Any

    def weigh(self, terms: Array, count: int) -> Array:
        """Each of `count` terms times its weight."""
        if self.first == self.rest:
            return terms if count == 1 else self.rest * terms
        first, rest = self.first * terms[..., :1, :], self.rest * terms[..., -1:, :]
        return backend_of(terms).xp.concat([first, rest], axis=-2)

    def traced(self, chances: Array, logits: Array) -> Array:
        """The sum, for a framework to differentiate in the logits and in tau."""
        backend, tau = backend_of(logits), self.tau
        if isinstance(tau, float):
            change = (logits if tau == 1 else logits / tau)[..., None, :]
        else:  # -inf would put 0 * inf into tau's gradient
            moves = backend.through(backend.xp.zeros_like(logits), logits)[..., None, :]
            tau = _for_terms(tau)
            change = (moves + _logs(chances) * backend.stop_gradient(tau)) / tau
        return _total(self.weigh(backend.softmax_at(chances, change), chances.shape[-2]))

    def pull(self, chances: Array, upstream: Array, more: Array = None) -> Array:
        """Each term's gradient for the logits, from those for the sample and for the chances."""
        if upstream is not None:
            upstream = self.weigh(upstream[..., None, :], chances.shape[-2])
            more = upstream if more is None else more + upstream
        return pull_softmax(chances, more) / _for_terms(self.tau)

    def gradient(self, chances: Array, upstream: Array) -> Array:
        """The sum of those, for the sample alone."""
        if type(chances) is not np.ndarray:
            return _total(self.pull(chances, upstream))
        out, is_number = np.empty(upstream.shape, chances.dtype), isinstance(self.tau, float)
        tau = self.tau if is_number else 1.0
        weights = self.first / tau, self.rest / tau
        pull(chances.ravel(), upstream.ravel(), out.shape[-1], *weights, out.ravel())
        return out if is_number else out / self.tau


def _total(terms: Array) -> Array:
    return terms[..., 0, :] if terms.shape[-2] == 1 else terms.sum(-2)


def _for_terms(tau: Any) -> Any:
    return tau if isinstance(tau, float) or not tau.ndim else tau[..., None]


def _logs(chances: Array) -> Array:
    """The scores of a softmax, over tau and up to a constant."""
    xp = backend_of(chances).xp
    return xp.log(chances + xp.finfo(chances.dtype).tiny)


def _terms(job: Job, tau: Any) -> _Terms:
    if job.kind == MIDPOINT:
        return _Terms(2.0, -0.5, 1.0)
    return _Terms(1 / job.terms, 1 / job.terms, tau)


def _value(job: Job, logits: Array, uniforms: Array, tau: Any) -> tuple[Array, Array]:
    """The sample and its chances, which share no memory."""
    index, chances = race(job, logits, uniforms, tau)
    return one_hot(index[..., 0], logits) if job.k else +chances[..., 0, :], chances


def _draw(call: _Call) -> tuple[Array, _Terms, Array, Any]:
    """The sample, its terms and their chances, and the dtype of a result."""
    job = call.job
    backend, logits, dtype, tau = _read(call.logits, call.tau, call.axis)
    uniforms = backend.uniform(logits, call.rng, randomness(job, logits))
    if isinstance(tau, float):
        sample, chances = frozen(lambda x, u: _value(job, x, u, tau), logits, uniforms)
    else:
        held = backend.stop_gradient(tau)
        sample, chances = frozen(lambda *arrays: _value(job, *arrays), logits, uniforms, held)
    terms = _terms(job, tau)
    if not (_is_fixed(logits) and (isinstance(terms.tau, float) or _is_fixed(terms.tau))):
        sample = backend.through(sample, terms.traced(chances, logits))
    return restore(sample, dtype, call.axis), terms, chances, dtype


def _vjp(call: _Call) -> tuple[Array, Pullback]:
    sample, terms, chances, dtype = _draw(call)
    backend = backend_of(sample)

    def pullback(upstream: Array) -> Array:
        upstream = backend.as_array(upstream, sample)
        if upstream.shape != sample.shape:
            raise InputError(
                f"The gradient must have the sample's shape {tuple(sample.shape)}, not "
                f"{tuple(upstream.shape)}."
            )
        upstream = backend.cast(read(upstream, call.axis)[1], chances.dtype)
        return restore(terms.gradient(chances, upstream), dtype, call.axis)

    return sample, pullback


def _sample(call: _Call) -> Array:
    """Plain tensors take the way of NumPy arrays, and are one step for torch to record."""
    job, given, given_tau, rng, axis = call
    backend, is_array = backend_of(given), not isinstance(given_tau, (float, int))
    inputs = (given, given_tau) if is_array else (given,)
    if not backend.takes_pullback(inputs):
        return _draw(call)[0]
    like = backend.widen(given.detach())
    _, logits, _, tau = _read(backend.to_numpy(like), _as_numpy(given_tau), axis)
    uniforms = backend.uniform(like, rng, randomness(job, logits)).numpy()
    (sample, chances), terms = _value(job, logits, uniforms, tau), _terms(job, tau)

    def pullback(upstream: Array, more: Array, chances: Array, *learned: Array) -> Any:
        upstream = upstream if upstream is None else moved(upstream, axis, -1)
        if type(chances) is np.ndarray and not learned:
            return (moved(terms.gradient(chances, upstream), -1, axis),)
        if upstream is None and more is None:
            return (None,) * (1 + len(learned))
        own, tau = backend_of(chances), terms.tau
        if learned:
            tau = own.cast(learned[0], chances.dtype)
            tau = moved(tau, axis, -1) if math.prod(tau.shape) > 1 else tau.reshape(())
        elif not isinstance(tau, float):
            tau = own.as_array(tau, chances)
        each = _terms(job, tau).pull(chances, upstream, more)
        if not learned:
            return (moved(_total(each), -1, axis),)
        rows = -(each * _logs(chances)).sum((-2, -1))[..., None]
        of_tau = moved(rows, -1, axis) if tau.ndim else rows.sum().reshape(learned[0].shape)
        return moved(_total(each), -1, axis), of_tau

    is_learned = is_array and given_tau.requires_grad and job.kind != MIDPOINT
    sample = np.ascontiguousarray(moved(sample, -1, axis))
    return backend.with_pullback(sample, chances, pullback, inputs[: 1 + is_learned])


def _as_numpy(tau: Any) -> Any:
    if isinstance(tau, (float, int)):
        return tau
    return float(tau.item()) if tau.numel() == 1 else backend_of(tau).to_numpy(tau.detach())


class Sampler(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def vjp(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Array, Pullback]:
        """The sample, and the function that takes its gradient to that of the logits."""


def _sampler(call: Callable[Arguments, _Call]) -> Sampler[Arguments]:
    @wraps(call)
    def sample(*args: Any, **kwargs: Any) -> Array:
        return _sample(call(*args, **kwargs))

    vars(sample)["vjp"] = lambda *args, **kwargs: _vjp(call(*args, **kwargs))
    return cast(Sampler[Arguments], sample)


def _read(logits: Any, tau: Any, axis: int) -> tuple[Any, Array, Any, Any]:
    """`read`, and tau as a float or as an array with the logits' dtype and number of axes."""
    if isinstance(tau, (float, Real)):
        if not _COLDEST <= cast(float, tau) <= _HOTTEST:
            raise InputError(f"{_TAU}, not {tau!r}.")
        return *read(logits, axis), tau if isinstance(tau, float) else float(tau)
    if tau is None or isinstance(tau, str):
        raise InputError(f"{_TAU}, not {tau!r}.")
    _, (logits, tau), _ = unify((logits, tau))
    given = tuple(tau.shape)
    if math.prod(given) == 1 and _is_fixed(tau):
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
    tau = backend.refuse(tau, ~((tau >= _COLDEST) & (tau <= _HOTTEST)).all(), f"Every {_TAU}.")
    return backend, logits, dtype, tau


def _is_fixed(x: Array) -> bool:
    """Whether its value is at hand, and needs no gradient."""
    is_known = type(x) is np.ndarray or backend_of(x).is_plain((x,))
    return is_known and not getattr(x, "requires_grad", False)


@_sampler
def gumbel_softmax(
    logits: Array, tau: Any = 1.0, hard: bool = False, rng: Any = None, *, axis: int = -1
) -> Any:
    """softmax((logits + Gumbel noise) / tau) (Jang et al. 2017; Maddison et al. 2017).

    With `hard`, the sample is the one-hot argmax of that, and keeps its gradient.
    """
    return _Call(Job(RELAXED, 1 if hard else 0, 1), logits, tau, rng, axis)


@_sampler
def gumbel_rao(
    logits: Array, tau: Any = 1.0, samples: int = 32, rng: Any = None, *, axis: int = -1
) -> Any:
    """A one-hot draw with the Rao-Blackwellised straight-through gradient (Paulus et al. 2021).

    That is the mean gradient of `gumbel_softmax` over `samples` noises that give this same draw.
    """
    return _Call(Job(GIVEN, 1, check_count("samples", samples)), logits, tau, rng, axis)


@_sampler
def reinmax(logits: Array, tau: Any = 1.0, rng: Any = None, *, axis: int = -1) -> Any:
    """A one-hot draw D with a gradient that is accurate to second order (Liu et al. 2023).

    The Jacobian is 2 J((D + softmax(logits / tau)) / 2) - J(softmax(logits)) / 2, where J(p) is
    that of a softmax with the value p. At tau = 1 it is unbiased for a quadratic function of D.
    """
    return _Call(Job(MIDPOINT, 1, 2), logits, tau, rng, axis)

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
from argrad.sample._gumbel import perturbed, to_gumbel, uniforms_for
from argrad.sample._logits import frozen, pull_softmax, read, restore, shift, winner
from argrad.solvers.gumbel import gumbels, write_scores, write_winners

_SMALL = 1024  # entries; for more, NumPy's logarithm makes up for its calls
_UNDERFLOW = 800  # a score that is so many times tau below the best weighs exactly 0
_LEAST_NOISE = -5.0  # below that of LEAST_UNIFORM
_COLDEST, _HOTTEST = 1e-15, 1e15  # the derivative in tau stays within float32
_TAU = "tau must be a positive number from 1e-15 to 1e15"
Arguments = ParamSpec("Arguments")
Pullback = Callable[[Array], Array]


class _Draw(NamedTuple):
    """A sample with the derivatives of the sum of weight * softmax(scores / tau) over its terms.

    Scores count as the logits plus a constant. If they have one more axis, it is averaged over.
    With no `hard`, the sample is that sum itself.
    """

    logits: Array
    hard: Array | None
    terms: list[tuple[float, Array, Any]]  # weight, scores, tau
    dtype: Any
    axis: int

    def sample(self) -> Array:
        logits, hard, terms, dtype, axis = self
        if hard is not None and type(logits) is np.ndarray:
            return restore(hard, dtype, axis)
        backend, soft = backend_of(logits), None
        for weight, scores, tau in terms:
            if scores is logits:
                part = _softmax(logits, tau)
            elif scores.ndim == logits.ndim:
                part = _softmax(backend.through(scores, logits), tau)
            else:
                copies = backend.xp.broadcast_to(logits, scores.shape)
                part = _softmax(backend.through(scores, copies), tau).mean(0)
            part = part if weight == 1 else weight * part
            soft = part if soft is None else soft + part
        return restore(soft if hard is None else backend.through(hard, soft), dtype, axis)

    def vjp(self) -> tuple[Array, Pullback]:
        backend, sample = backend_of(self.logits), self.sample()

        def pullback(upstream: Array) -> Array:
            upstream = backend.as_array(upstream, sample)
            if upstream.shape != sample.shape:
                raise InputError(
                    f"The gradient must have the sample's shape {tuple(sample.shape)}, not "
                    f"{tuple(upstream.shape)}."
                )
            upstream, total = backend.cast(read(upstream, self.axis)[1], self.logits.dtype), 0
            for weight, scores, tau in self.terms:
                scores = backend.stop_gradient(scores)
                own = upstream if scores.ndim == upstream.ndim else upstream[None]
                part = pull_softmax(_softmax(scores, tau), own)
                total = total + (part if own is upstream else part.mean(0)) * (weight / tau)
            return restore(total, self.dtype, self.axis)

        return sample, pullback


class Sampler(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def vjp(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Array, Pullback]:
        """The sample, and the function that takes its gradient to that of the logits."""


def _sampler(draw: Callable[Arguments, _Draw]) -> Sampler[Arguments]:
    @wraps(draw)
    def sample(*args: Any, **kwargs: Any) -> Array:
        return draw(*args, **kwargs).sample()

    return _with_vjp(draw)(sample)


def _with_vjp(
    draw: Callable[..., _Draw],
) -> Callable[[Callable[Arguments, Array]], Sampler[Arguments]]:
    def add(sample: Callable[Arguments, Array]) -> Sampler[Arguments]:
        vars(sample)["vjp"] = lambda *args, **kwargs: draw(*args, **kwargs).vjp()
        return cast(Sampler[Arguments], sample)

    return add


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


def _is_fixed(tau: Array) -> bool:
    """Whether its value is at hand, and needs no gradient."""
    is_known = type(tau) is np.ndarray or backend_of(tau).is_plain((tau,))
    return is_known and not getattr(tau, "requires_grad", False)


def _softmax(scores: Array, tau: Any) -> Array:
    backend = backend_of(scores)
    if isinstance(tau, float):
        return backend.softmax(scores, tau)
    if tau.ndim:
        tau = tau.reshape((1,) * (scores.ndim - tau.ndim) + tuple(tau.shape))
    if type(scores) is np.ndarray:
        return backend.softmax(scores, tau)
    scores = scores - backend.xp.amax(backend.stop_gradient(scores), -1)[..., None]
    floor = -_UNDERFLOW * backend.stop_gradient(tau)  # -inf would put 0 * inf into tau's gradient
    return backend.softmax(scores.clip(min=floor) / tau, 1.0)


def _gumbel_softmax(
    logits: Array, tau: Any = 1.0, hard: bool = False, rng: Any = None, *, axis: int = -1
) -> _Draw:
    backend, logits, dtype, tau = _read(logits, tau, axis)
    found = frozen(_hard_scores if hard else _scores, logits, backend.uniform(logits, rng))
    return _Draw(logits, found[1] if hard else None, [(1, found[0], tau)], dtype, axis)


@_with_vjp(_gumbel_softmax)
def gumbel_softmax(
    logits: Array, tau: Any = 1.0, hard: bool = False, rng: Any = None, *, axis: int = -1
) -> Array:
    """softmax((logits + Gumbel noise) / tau) (Jang et al. 2017; Maddison et al. 2017).

    With `hard`, the sample is the one-hot argmax of that, and keeps its gradient.
    """
    sample = _edited_sample(logits, tau, hard, rng, axis)
    return _gumbel_softmax(logits, tau, hard, rng, axis=axis).sample() if sample is None else sample


def _edited_sample(given: Array, tau: Any, hard: bool, rng: Any, axis: int) -> Array:
    """For a plain tensor and one tau, with the fewest steps that torch must record. Else None."""
    backend, number = backend_of(given), tau
    if backend.xp is np or not backend.is_editable(logits := backend.widen(given)):
        return None
    if is_array := type(tau) not in (float, int):
        if backend_of(tau) is not backend or tau.ndim or not backend.is_plain((tau,)):
            return None
        number = tau.item()
    if not _COLDEST <= number <= _HOTTEST:
        return None
    is_learned, x, step = is_array and tau.requires_grad, logits.detach().numpy(), 1
    draws = backend.uniform(logits, rng).numpy()
    if axis != -1:
        axis = check_count("axis", axis, -x.ndim, x.ndim - 1) % x.ndim
        step, draws = math.prod(x.shape[axis + 1 :]), draws.reshape(-1, x.shape[axis])
    if is_noise := x.size > _SMALL:
        draws = gumbels(draws, x.dtype)
    factor, floor = 1.0 if is_learned else 1 / number, _LEAST_NOISE - _UNDERFLOW * number
    scores, view = backend.editable(logits, factor)
    if not write_scores(x, draws, is_noise, step, floor, factor, view):
        return None
    sample = (scores / tau if is_learned else scores).softmax(axis)
    if hard:
        sample, view = backend.editable(sample, 1.0)
        write_winners(draws, step, view)
    return sample if logits is given else backend.cast(sample, backend.float_dtype(given))


def _scores(logits: Array, uniforms: Array) -> tuple[Array]:
    return (perturbed(logits, uniforms),)


def _hard_scores(logits: Array, uniforms: Array) -> tuple[Array, Array]:
    scores = perturbed(logits, uniforms)
    return scores, winner(scores)


@_sampler
def gumbel_rao(
    logits: Array, tau: Any = 1.0, samples: int = 32, rng: Any = None, *, axis: int = -1
) -> Any:
    """A one-hot draw with the Rao-Blackwellised straight-through gradient (Paulus et al. 2021).

    That is the mean gradient of `gumbel_softmax` over `samples` noises that give this same draw.
    """
    _, logits, dtype, tau = _read(logits, tau, axis)
    uniforms = uniforms_for(logits, 1 + check_count("samples", samples), rng)
    scores, hard = frozen(conditional_scores, logits, uniforms)
    return _Draw(logits, hard, [(1, scores, tau)], dtype, axis)


def conditional_scores(logits: Array, uniforms: Array) -> tuple[Array, Array]:
    """The first uniforms make a draw; each of the rest, logits + noise given it, less the winner's.

    The winner's is a Gumbel of its own, and the others are Gumbels truncated there.
    """
    xp, shifted, noise = backend_of(logits).xp, shift(logits), to_gumbel(uniforms, logits)
    hard, noise = winner(shifted + noise[0]), noise[1:]
    top = (noise * hard[None]).sum(-1) + xp.log(xp.exp(shifted).sum(-1))[None]
    lead = shifted[None] + noise - top[..., None]
    truncated = lead.clip(max=0.0) - xp.log1p(xp.exp(-abs(lead)))  # -log(1 + exp(-lead))
    return truncated * (1 - hard[None]), hard


@_sampler
def reinmax(logits: Array, tau: Any = 1.0, rng: Any = None, *, axis: int = -1) -> Any:
    """A one-hot draw D with a gradient that is accurate to second order (Liu et al. 2023).

    The Jacobian is 2 J((D + softmax(logits / tau)) / 2) - J(softmax(logits)) / 2, where J(p) is
    that of a softmax with the value p. At tau = 1 it is unbiased for a quadratic function of D.
    """
    backend, logits, dtype, tau = _read(logits, tau, axis)

    def draw(logits: Array, uniforms: Array, tau: Any = tau) -> tuple[Array, ...]:
        own, shifted = backend_of(logits), shift(logits)
        hard = winner(shifted + to_gumbel(uniforms, logits))
        with own.quiet():
            return hard, own.xp.log(hard + _softmax(shifted, tau))

    held = () if isinstance(tau, float) else (backend.stop_gradient(tau),)
    hard, midpoint = frozen(draw, logits, backend.uniform(logits, rng), *held)
    return _Draw(logits, hard, [(2, midpoint, 1.0), (-0.5, logits, 1.0)], dtype, axis)

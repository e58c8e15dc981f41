"""The mean of a function of a categorical draw, and its gradient: sampled, or exact.

For logits of shape (*batch, n), f gets one-hot vectors (count, *batch, n), and returns a number for
each. So data of shape (*batch, n) or (*batch,) that f closes over lines up by broadcasting.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Protocol, cast

import numpy as np

from argrad._arrays import Array, backend_of
from argrad._arrays.shapes import broadcasts
from argrad.errors import InputError, check_choice, check_count
from argrad.sample._gumbel import to_gumbel, uniforms_for
from argrad.sample._logits import frozen, one_hot, pull_softmax, read, shift, winner

_MOST_ENTRIES = 2**28
Arguments = ParamSpec("Arguments")
Function = Callable[[Array], Array]


class _Mean(NamedTuple):
    """A value with the derivatives of slopes'softmax(logits); if None, it is that product."""

    logits: Array
    shifted: Array
    value: Array | None
    slopes: Array
    dtype: Any

    def attached(self) -> Array:
        backend, value = backend_of(self.logits), self.value
        if value is None or type(self.logits) is not np.ndarray:
            p = backend.softmax(backend.through(self.shifted, self.logits), 1.0)
            product = (self.slopes * p).sum(-1)
            value = product if value is None else backend.through(value, product)
        return backend.cast(value, self.dtype)

    def with_gradient(self) -> tuple[Array, Array]:
        backend = backend_of(self.logits)
        p = backend.softmax(self.shifted, 1.0)
        value = (self.slopes * p).sum(-1) if self.value is None else self.value
        gradient = pull_softmax(p, self.slopes)
        return backend.cast(value, self.dtype), backend.cast(gradient, self.dtype)


class Estimator(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def value_and_grad(
        self, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> tuple[Array, Array]:
        """The value of each row, and its gradient in that row's logits."""


def _estimator(mean: Callable[Arguments, _Mean]) -> Estimator[Arguments]:
    @wraps(mean)
    def value(*args: Any, **kwargs: Any) -> Array:
        return mean(*args, **kwargs).attached()

    vars(value)["value_and_grad"] = lambda *args, **kwargs: mean(*args, **kwargs).with_gradient()
    return cast(Estimator[Arguments], value)


def _values(f: Function, draws: Array, dtype: Any) -> Array:
    backend = backend_of(draws)
    if not callable(f):
        raise InputError(f"f must be a function, not a {type(f).__name__}. It comes before logits.")
    values = backend.as_array(f(backend.cast(draws, dtype)), draws)
    if values.shape != draws.shape[:-1]:
        raise InputError(
            f"f must return a number for each vector: shape {tuple(draws.shape[:-1])} for an input "
            f"of {tuple(draws.shape)}, not {tuple(values.shape)}. Reduce over the last axis only."
        )
    return backend.cast(values, draws.dtype)


@_estimator
def expectation(f: Function, logits: Array) -> Any:
    """The exact mean of f over one-hot draws from softmax(logits), for each row."""
    backend, logits, dtype = read(logits)
    if logits.shape[-1] * math.prod(logits.shape) > _MOST_ENTRIES:
        raise InputError(
            f"To list every category for logits of shape {tuple(logits.shape)} takes more than "
            f"{_MOST_ENTRIES} numbers. Pass fewer rows at a time, or use reinforce."
        )
    shifted, draws = frozen(_every_category, logits)
    table = backend.moveaxis(_values(f, draws, dtype), 0, -1)
    return _Mean(logits, shifted, None, table, dtype)


def _every_category(logits: Array) -> tuple[Array, Array]:
    backend, shifted = backend_of(logits), shift(logits)
    places = backend.places(logits).reshape((1,) * (logits.ndim - 1) + (-1,))
    # f may be undefined for a masked category, so the likeliest stands in, with weight 0.
    index = backend.xp.where(logits == -math.inf, shifted.argmax(-1)[..., None], places)
    return shifted, one_hot(backend.moveaxis(index, -1, 0), logits)


@_estimator
def reinforce(
    f: Function, logits: Array, samples: int = 1, baseline: Any = None, rng: Any = None
) -> Any:
    """The mean of f over one-hot draws D, for each row, with an unbiased gradient (Williams 1992).

    gradient = mean((f(D) - baseline) (D - softmax(logits))). The baseline is a number, one for each
    row, or "leave-one-out": the mean of f over the row's other draws (Kool et al. 2019).
    """
    backend, logits, dtype = read(logits)
    samples = check_count("samples", samples)
    if isinstance(baseline, str):
        check_choice("a baseline that is no number", baseline, ["leave-one-out"])
        check_count("with a leave-one-out baseline, samples", samples, 2)
    shifted, draws, chances = frozen(_draw, logits, uniforms_for(logits, samples, rng))
    values = gains = _values(f, draws, dtype)
    held = backend.stop_gradient(values)
    value = held.mean(0)
    if isinstance(baseline, str):
        gains = values - (value[None] * samples - held) / (samples - 1)
    elif baseline is not None:
        gains = values - _given_baseline(baseline, logits)[None]
    # Weighting f by p(D) / its present value makes every order of derivative unbiased.
    return _Mean(logits, shifted, value, (draws * (gains / chances)[..., None]).mean(0), dtype)


def _draw(logits: Array, uniforms: Array) -> tuple[Array, Array, Array]:
    shifted = shift(logits)
    draws = winner(to_gumbel(uniforms, logits) + shifted[None])
    return shifted, draws, (draws * backend_of(logits).softmax(shifted, 1.0)[None]).sum(-1)


def _given_baseline(baseline: Any, logits: Array) -> Array:
    backend, batch = backend_of(logits), tuple(logits.shape[:-1])
    xp, like = backend.xp, backend.stop_gradient(logits)[..., 0]
    if isinstance(baseline, int | float):
        baseline = xp.full_like(like, baseline)
    baseline = backend.cast(backend.stop_gradient(backend.as_array(baseline, like)), like.dtype)
    if not broadcasts(tuple(baseline.shape), batch):
        raise InputError(
            f"baseline must be a number or have one for each row, in shape {batch}, not "
            f"{tuple(baseline.shape)}."
        )
    baseline = xp.broadcast_to(baseline, batch)
    return backend.refuse(baseline, ~xp.isfinite(baseline), "The baseline of {row} must be finite.")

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
from argrad.sample._logits import frozen, moved, one_hot, pull_softmax, read
from argrad.sample._race import Job, race, randomness
from argrad.solvers.gumbel import AGAIN

_MOST_ENTRIES = 2**28
# A call of f gets so many entries, which stay in the cache, but at least so many vectors.
_ENTRIES, _VECTORS = 2**18, 1024
Arguments = ParamSpec("Arguments")
Function = Callable[[Array], Array]


class _Exact(NamedTuple):
    """table'softmax(logits)"""

    logits: Array
    table: Array
    dtype: Any

    def attached(self) -> Array:
        backend = backend_of(self.logits)
        return backend.cast((self.table * backend.softmax(self.logits, 1.0)).sum(-1), self.dtype)

    def with_gradient(self) -> tuple[Array, Array]:
        backend = backend_of(self.logits)
        gradient = pull_softmax(backend.softmax(backend.stop_gradient(self.logits), 1.0), self.table)
        return self.attached(), backend.cast(gradient, self.dtype)


class _Sampled(NamedTuple):
    """A value with the derivatives of the mean of gain * p(D) / the present p(D), over draws D.

    That weight makes every order of derivative unbiased.
    """

    logits: Array
    value: Array
    index: Array  # of the draws, on the last axis
    draws: Array
    gains: Array
    dtype: Any

    def attached(self) -> Array:
        backend, value = backend_of(self.logits), self.value
        if type(self.logits) is not np.ndarray:
            p = backend.pick(backend.softmax(self.logits, 1.0), self.index)
            weights = moved(self.gains, 0, -1) / (backend.stop_gradient(p) * len(self.gains))
            value = backend.through(value, (weights * p).sum(-1))
        return backend.cast(value, self.dtype)

    def with_gradient(self) -> tuple[Array, Array]:
        backend, gains = backend_of(self.logits), self.gains / len(self.gains)
        p = backend.softmax(backend.stop_gradient(self.logits), 1.0)
        gradient = backend.xp.einsum("s...,s...n->...n", gains, self.draws)
        gradient -= p * gains.sum(0)[..., None]
        return backend.cast(self.value, self.dtype), backend.cast(gradient, self.dtype)


class Estimator(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def value_and_grad(
        self, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> tuple[Array, Array]:
        """The value of each row, and its gradient in that row's logits."""


def _estimator(mean: Callable[Arguments, _Exact | _Sampled]) -> Estimator[Arguments]:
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
    (index,), rows = frozen(_every_category, logits), max(math.prod(logits.shape[:-1]), 1)
    count = n = logits.shape[-1]
    if rows * n * n > _ENTRIES and (type(logits) is np.ndarray or backend.is_plain((logits,))):
        count = max(_ENTRIES // n, _VECTORS, rows) // rows
    parts = [
        _values(f, frozen(_one_hots, logits, part)[0], dtype)
        for part in ([index] if count >= n else [index[i : i + count] for i in range(0, n, count)])
    ]
    table = backend.xp.concat(parts) if len(parts) > 1 else parts[0]
    return _Exact(logits, moved(table, 0, -1), dtype)


def _every_category(logits: Array) -> tuple[Array]:
    """f may be undefined for a masked category, so a fixed draw stands in, with weight 0."""
    backend, job = backend_of(logits), Job(AGAIN, 1)
    halves = backend.xp.full(randomness(job, logits), 0.5, dtype=logits.dtype, device=_device(logits))
    places = backend.places(logits).reshape((1,) * (logits.ndim - 1) + (-1,))
    index = backend.xp.where(logits == -math.inf, race(job, logits, halves)[0], places)
    return (moved(index, -1, 0),)


def _device(x):
    return getattr(x, "device", None)


def _one_hots(logits: Array, index: Array) -> tuple[Array]:
    return (one_hot(index, logits),)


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
    job = Job(AGAIN, samples)

    def draw(logits: Array, uniforms: Array) -> tuple[Array, Array]:
        index = race(job, logits, uniforms)[0]
        return index, one_hot(moved(index, -1, 0), logits)

    index, draws = frozen(draw, logits, backend.uniform(logits, rng, randomness(job, logits)))
    values = gains = _values(f, draws, dtype)
    value, others = frozen(_means, values)
    if isinstance(baseline, str):
        gains = values - others
    elif baseline is not None:
        gains = values - _given_baseline(baseline, logits)[None]
    return _Sampled(logits, value, index, draws, gains, dtype)


def _means(values: Array) -> tuple[Array, Array]:
    """Over all draws, and for each over the others."""
    total = values.sum(0)
    return total / len(values), (total[None] - values) / max(len(values) - 1, 1)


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

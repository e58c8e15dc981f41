"""The mean of a function of a categorical draw, and its gradient: sampled, or exact.

For logits of shape (*batch, n), f gets one-hot vectors (count, *batch, n), and returns a number for
each. So data of shape (*batch, n) or (*batch,) that f closes over lines up by broadcasting.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, Protocol, cast

import numpy as np

from argrad._bridge import Array, backend_of, is_fixed
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_choice, check_count
from argrad.sample._logits import frozen, moved, one_hot, pull_softmax, read
from argrad.sample._race import Job, drawn, race, randomness
from argrad.solvers.gumbel import AGAIN

_MOST_ENTRIES = 2**28
# A call of f gets so many entries, which stay in the cache, but at least so many vectors.
_ENTRIES, _VECTORS = 2**18, 1024
_SURVEY = Job(AGAIN, 1, 1)
Arguments = ParamSpec("Arguments")
Function = Callable[[Array], Array]


class _Mean(NamedTuple):
    """A value with the derivatives of slopes'softmax(logits); if None, it is that product."""

    logits: Array
    p: Array  # that softmax with no gradient, perhaps as NumPy's
    value: Array | None
    slopes: Array
    dtype: Any

    def attached(self) -> Array:
        logits, p, value, slopes, dtype = self
        backend = backend_of(logits)
        if type(logits) is np.ndarray:
            return backend.cast(np.vecdot(slopes, p) if value is None else value, dtype)
        product = (slopes * backend.softmax(logits, 1.0)).sum(-1)
        return backend.cast(product if value is None else backend.through(value, product), dtype)

    def with_gradient(self) -> tuple[Array, Array]:
        backend = backend_of(self.logits)
        p = backend.as_array(self.p, self.logits)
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
    x = logits if type(logits) is np.ndarray else backend.on_numpy(logits)
    if x is None:
        draws, p = frozen(_listed, logits)
        return _Mean(logits, p, None, moved(_values(f, draws, dtype), 0, -1), dtype)
    (index, p), n, parts = _categories(x), x.shape[-1], []
    count = max(max(_ENTRIES // n, _VECTORS) // max(x.size // n, 1), 1)
    for start in range(0, n, count):
        draws = one_hot(index[start : start + count], x)
        parts.append(_values(f, draws if x is logits else backend.from_numpy(draws, logits), dtype))
    table = backend.xp.concat(parts) if len(parts) > 1 else parts[0]
    return _Mean(logits, p, None, moved(table, 0, -1), dtype)


def _categories(logits: Array) -> tuple[Array, Array]:
    """An index for each category and row, and the chances.

    f may be undefined for a masked category, so a fixed draw stands in, with weight 0.
    """
    backend, shape = backend_of(logits), randomness(_SURVEY, logits)
    xp = backend.xp
    if type(logits) is np.ndarray:
        zeros = np.zeros(shape, logits.dtype)
    else:
        zeros = xp.broadcast_to(xp.zeros_like(logits[..., :1]).reshape((*shape[:-1], 1)), shape)
    other, chances = race(_SURVEY, logits, zeros)
    places = backend.places(logits).reshape((1,) * (logits.ndim - 1) + (-1,))
    return moved(xp.where(logits == -math.inf, other, places), -1, 0), chances[..., 0, :]


def _listed(logits: Array) -> tuple[Array, Array]:
    """All vectors at once: in a trace, each call of f would be compiled, or make new layers."""
    backend, (index, p) = backend_of(logits), _categories(logits)
    if type(logits) is np.ndarray or not backend.on_cpu(logits):
        return one_hot(index, logits), p
    # XLA can fuse this arithmetic into f, where it would store the result of a comparison.
    places = backend.cast(backend.places(logits), logits.dtype).reshape((1,) * logits.ndim + (-1,))
    return (1 - abs(backend.cast(index, logits.dtype)[..., None] - places)).clip(min=0.0), p


@_estimator
def reinforce(
    f: Function, logits: Array, samples: int = 1, baseline: Any = None, rng: Any = None
) -> Any:
    """The mean of f over one-hot draws D, for each row, with an unbiased gradient (Williams 1992).

    gradient = mean((f(D) - baseline) (D - softmax(logits))). The baseline is a number, one for each
    row, or "leave-one-out": the mean of f over the row's other draws (Kool et al. 2019).
    """
    _, logits, dtype = read(logits)
    samples = check_count("samples", samples)
    if isinstance(baseline, str):
        check_choice("a baseline that is no number", baseline, ["leave-one-out"])
        check_count("with a leave-one-out baseline, samples", samples, 2)
    draws, p, chosen = drawn(Job(AGAIN, samples, 1), logits, rng, _draws)
    values = _values(f, draws, dtype)
    arrays: tuple[Array, ...] = (values, draws, chosen)
    if baseline is not None and not isinstance(baseline, str):
        arrays += (_given_baseline(baseline, logits),)
    slopes = partial(_slopes, isinstance(baseline, str))
    value, found = frozen(slopes, *arrays) if is_fixed(values) else slopes(*arrays)
    return _Mean(logits, p, value, found, dtype)


def _draws(index: Array, chances: Array) -> tuple[Array, Array, Array]:
    """One-hot vectors, the softmax, and each draw's chance."""
    p = chances[..., 0, :]
    return one_hot(moved(index, -1, 0), p), p, moved(backend_of(p).pick(p, index), -1, 0)


def _slopes(
    leaves_out: bool, values: Array, draws: Array, chosen: Array, given: Array = None
) -> tuple[Array, Array]:
    """Weighting f by p(D) / its present value makes every order of derivative unbiased."""
    count, held = len(values), backend_of(values).stop_gradient(values)
    total = held.sum(0)
    if leaves_out:
        values = values - (total[None] - held) / (count - 1)
    weights = (values if given is None else values - given[None]) / (chosen * count)
    if type(draws) is np.ndarray:
        return total / count, np.einsum("s...,s...n->...n", weights, draws)
    return total / count, (draws * weights[..., None]).sum(0)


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

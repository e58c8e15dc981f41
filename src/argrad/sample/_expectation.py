"""The mean of a function of a categorical draw, and its gradient: sampled, or exact.

For logits of shape (*batch, n), f gets one-hot vectors (count, *batch, n), and returns a number for
each. So data of shape (*batch, n) or (*batch,) that f closes over lines up by broadcasting.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import NamedTuple, ParamSpec, Protocol, cast

import numpy as np

from argrad._bridge import Array, DType, Rng, backend_of, is_fixed, namespace
from argrad._bridge.shapes import broadcasts
from argrad.errors import InputError, check_choice, check_count
from argrad.sample._draws import Request, draw, uniforms_for
from argrad.sample._logits import detached, moved, one_hot, read, shifted, softmax_vjp
from argrad.solvers.gumbel import WITH_REPLACEMENT

_MAX_ENTRIES = 2**28
# A call of f gets so many entries, which stay in the cache, but at least so many vectors.
_CHUNK_ENTRIES, _CHUNK_VECTORS = 2**18, 1024
Arguments = ParamSpec("Arguments")
Function = Callable[[Array], Array]


class _Mean(NamedTuple):
    """A value with the derivatives of slopes'softmax(logits); if None, it is that product."""

    logits: Array
    value: Array | None
    slopes: Array
    dtype: DType

    def attached(self) -> Array:
        logits, value, slopes, dtype = self
        backend = backend_of(logits)
        product = (slopes * backend.softmax(logits, 1.0)).sum(-1)
        return backend.cast(product if value is None else backend.through(value, product), dtype)

    def with_gradient(self) -> tuple[Array, Array]:
        logits, value, slopes, dtype = self
        backend = backend_of(logits)
        p = backend.softmax(backend.stop_gradient(logits), 1.0)
        value = (slopes * p).sum(-1) if value is None else value
        return backend.cast(value, dtype), backend.cast(softmax_vjp(p, slopes), dtype)


class Estimator(Protocol[Arguments]):
    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Array: ...

    def value_and_grad(
        self, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> tuple[Array, Array]:
        """The value of each row, and its gradient in that row's logits."""


def _estimator(mean: Callable[Arguments, _Mean]) -> Estimator[Arguments]:
    @wraps(mean)
    def value(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        return mean(*args, **kwargs).attached()

    vars(value)["value_and_grad"] = lambda *args, **kwargs: mean(*args, **kwargs).with_gradient()
    return cast(Estimator[Arguments], value)


def _values(f: Function, draws: Array, dtype: DType) -> Array:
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
def expectation(f: Function, logits: Array) -> Array:
    """The exact mean of f over one-hot draws from softmax(logits), with exact derivatives.

    Args:
        f: From one-hot vectors `(count, ..., n)` to numbers `(count, ...)`. It never sees a masked
            category, and may be called several times.
        logits: `(..., n)`. `-inf` masks a category.

    Returns:
        The mean of each row, `(...)`. `expectation.value_and_grad` returns its gradient too.

    Example:
        >>> ag.sample.expectation.value_and_grad(lambda y: y @ [1.0, 3.0], np.zeros((1, 2)))
        (array([2.]), array([[-0.5,  0.5]]))
    """
    logits, dtype = read(logits)
    if logits.shape[-1] * math.prod(logits.shape) > _MAX_ENTRIES:
        raise InputError(
            f"To list every category for logits of shape {tuple(logits.shape)} takes more than "
            f"{_MAX_ENTRIES} numbers. Pass fewer rows at a time, or use reinforce."
        )
    (index,), parts = detached(_categories, logits), []
    n = count = logits.shape[-1]
    # In JAX, each call of f would be compiled, or make new layers.
    is_eager_torch = hasattr(logits, "requires_grad") and backend_of(logits).is_plain((logits,))
    if is_eager_torch or type(logits) is np.ndarray:
        count = max(
            max(_CHUNK_ENTRIES // n, _CHUNK_VECTORS) // max(math.prod(index.shape[1:]), 1), 1
        )
    for start in range(0, n, count):
        (draws,) = detached(lambda x, i: (one_hot(i, x),), logits, index[start : start + count])
        parts.append(_values(f, draws, dtype))
    return _Mean(logits, None, moved(namespace(logits).concat(parts), 0, -1), dtype)


def _categories(logits: Array) -> tuple[Array]:
    """An index for each category and row, of shape (n, *batch).

    f may be undefined for a masked category, so the likeliest stands in, with weight 0.
    """
    backend, x = backend_of(logits), shifted(logits)
    places = backend.places(logits).reshape((1,) * (logits.ndim - 1) + (-1,))
    index = backend.xp.where(logits == -math.inf, x.argmax(-1)[..., None], places)
    return (moved(index, -1, 0),)


@_estimator
def reinforce(
    f: Function,
    logits: Array,
    samples: int = 1,
    baseline: float | str | Array | None = None,
    rng: Rng = None,
) -> Array:
    """The mean of f over one-hot draws D, with an unbiased gradient (Williams 1992).

    gradient = mean((f(D) - baseline) (D - softmax(logits))).

    Args:
        f: From one-hot vectors `(samples, ..., n)` to numbers `(samples, ...)`.
        logits: `(..., n)`. `-inf` masks a category.
        samples: The number of draws for each row.
        baseline: A number, an array `(...)`, or "leave-one-out": the mean of f over the row's
            other draws (Kool et al. 2019). It gets no gradient.
        rng: A JAX key, or a torch or NumPy generator. By default the global stream, if any.

    Returns:
        The mean of each row, `(...)`. `reinforce.value_and_grad` returns its gradient too.

    Example:
        >>> ag.sample.reinforce(lambda y: y @ [1.0, 3.0], np.array([[-np.inf, 0.0]]), samples=4)
        array([3.])
    """
    logits, dtype = read(logits)
    samples = check_count("samples", samples)
    if isinstance(baseline, str):
        check_choice("a baseline that is no number", baseline, ["leave-one-out"])
        check_count("with a leave-one-out baseline, samples", samples, 2)
    request = Request(WITH_REPLACEMENT, samples, 1)
    uniforms = uniforms_for(request, logits, rng)
    draws, chosen = detached(partial(_draws, request), logits, uniforms)
    values = _values(f, draws, dtype)
    arrays: tuple[Array, ...] = (values, draws, chosen)
    if baseline is not None and not isinstance(baseline, str):
        arrays += (_given_baseline(baseline, logits),)
    slopes = partial(_slopes, isinstance(baseline, str))
    value, found = detached(slopes, *arrays) if is_fixed(values) else slopes(*arrays)
    return _Mean(logits, value, found, dtype)


def _draws(request: Request, logits: Array, uniforms: Array) -> tuple[Array, Array]:
    """One-hot vectors, and each draw's probability."""
    index, terms = draw(request, logits, uniforms)
    p = terms[..., 0, :]
    chosen = namespace(p).take_along_axis(p, index, axis=-1)
    return one_hot(moved(index, -1, 0), p), moved(chosen, -1, 0)


def _slopes(
    leaves_out: bool, values: Array, draws: Array, chosen: Array, given: Array = None
) -> tuple[Array, Array]:
    """Weighting f by p(D) / its present value makes every order of derivative unbiased."""
    count, held = len(values), backend_of(values).stop_gradient(values)
    total = held.sum(0)
    if leaves_out:
        values = values - (total[None] - held) / (count - 1)
    weights = (values if given is None else values - given[None]) / (chosen * count)
    return total / count, (draws * weights[..., None]).sum(0)


def _given_baseline(baseline: float | Array, logits: Array) -> Array:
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

"""NumPy as a backend: nothing is traced, and nothing has a gradient."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NoReturn, TypeVar

import numpy as np

from argrad._bridge._values import Array, Arrays, DType, Refuse, Rng, Rule
from argrad._bridge.shapes import Shape
from argrad.errors import DerivativeError, InputError

State = TypeVar("State")
xp = np
WIDE = (np.dtype(np.float32), np.dtype(np.float64))


def as_array(value: object, like: Array) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"Expected an array of real numbers: {error}") from error
    except (RuntimeError, TypeError) as error:  # the frameworks' own advice would drop a gradient
        raise InputError(
            f"NumPy cannot read this {type(value).__name__}. If it holds tensors that are traced, "
            "need a gradient or lie on a GPU, join them with torch.stack or jnp.stack."
        ) from error
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise InputError(f"Expected an array of real numbers, not of {array.dtype}.")
    return array


as_exact = as_array


def float_dtype(x: Array) -> DType:
    return WIDE[1] if x.dtype.kind in "iub" else x.dtype


def widest(x: Array) -> DType:
    return WIDE[1]


def is_wide(x: Array) -> bool:
    return type(x) is np.ndarray and x.dtype in WIDE


def widen(x: Array) -> Array:
    if x.dtype in WIDE:
        return x
    return x.astype(np.float32 if x.dtype.kind not in "iub" and x.itemsize == 2 else np.float64)


def cast(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def aligned(arrays: Arrays, batch_rank: int) -> Arrays:
    return arrays


def is_plain(arrays: Arrays) -> bool:
    return True


def to_numpy(x: Array) -> Array:
    return np.asarray(x)


def stop_gradient(x: Array) -> Array:
    return x


def through(hard: Array, soft: Array) -> Array:
    return hard


def quiet() -> AbstractContextManager[object]:
    return np.errstate(over="ignore", divide="ignore")


def softmax(x: Array, tau: float) -> Array:
    with quiet():
        weights = x - x.max(-1, keepdims=True)
        weights /= tau
    np.exp(weights, out=weights)
    weights /= weights.sum(-1, keepdims=True)
    return weights


def largest(x: Array, k: int) -> Array:
    return np.argpartition(x, -k)[..., -k:]


def take(x: Array, places: Array) -> Array:
    return x.take(places, -1)


def put(x: Array, places: Array, values: Array) -> Array:
    full = np.empty(values.shape[:-1] + x.shape[-1:], values.dtype)
    full[...] = x
    full[..., places] = values
    return full


def segment_sum(x: Array, ids: Array, count: int) -> Array:
    sums = np.zeros((*x.shape[:-1], count + 1), x.dtype)
    np.add.at(sums, (..., ids), x)  # type: ignore[arg-type]
    return sums[..., :count]


moveaxis = np.moveaxis


def places(x: Array) -> Array:
    return np.arange(x.shape[-1])


call_host: Callable[..., Arrays] = operator.call


def with_gradient(x: Array, value: Array, gradient: Array, is_curved: bool) -> Array:
    return value


def with_vjp(rule: Rule, *inputs: Array) -> Arrays:
    return rule.forward(*inputs)


def refuse(x: Array, faults: Array, message: str) -> Array:
    if np.count_nonzero(faults):
        Refuse(message)(faults)
    return x


def constant(x: Array, name: str, hint: str) -> Array:
    return x


def detach(arrays: Arrays) -> Arrays:
    return arrays


def from_numpy(array: Array, like: Array) -> Array:
    return array


def gradient(function: Callable[[Array], Array], x: Array) -> NoReturn:
    raise DerivativeError("NumPy has no automatic differentiation. Pass torch or JAX arrays.")


def on_cpu(x: Array) -> bool:
    return True


def gpu_of(x: Array) -> None:
    return None


def repeat(body: Callable[..., State], state: State, count: int, *fixed: Array) -> State:
    for _ in range(count):
        state = body(state, *fixed)
    return state


def repeat_while(
    condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    while condition(state):
        state = body(state)
    return state


def _stream(rng: Rng) -> Rng:
    if rng is not None and not isinstance(rng, np.random.Generator):
        raise InputError(f"For NumPy arrays, rng must be a numpy.random.Generator, not {rng!r}.")
    return np.random if rng is None else rng


def uniform(like: Array, rng: Rng, shape: Shape | None = None) -> Array:
    return _stream(rng).random(shape or like.shape)


def normal(like: Array, rng: Rng) -> Array:
    return cast(_stream(rng).standard_normal(like.shape), like.dtype)

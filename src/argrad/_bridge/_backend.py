"""What each of NumPy, torch and JAX offers. mypy checks the three modules against this."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol, TypeVar

from argrad._bridge._values import Array, Arrays, DType, Gpu, HostCall, Rng, Rule
from argrad._bridge.shapes import Shape

State = TypeVar("State")


class Backend(Protocol):
    @property
    def xp(self) -> ModuleType:
        """The array-API namespace."""

    # The operations that a framework must be told about. Each works under any transform.

    def call_host(self, call: HostCall, /, *arrays: Array) -> Arrays:
        """`call(*arrays)` on NumPy arrays. A compiler drops it if nothing uses the results."""

    def with_gradient(self, x: Array, value: Array, gradient: Array, is_curved: bool) -> Array:
        """The value of a function at x, given its gradient there. Both come from `detach(x)`.

        A second derivative raises if it `is_curved`, and is 0 if it is piecewise linear.
        """

    def with_vjp(self, rule: Rule, /, *inputs: Array) -> Arrays:
        """`rule.forward(*inputs)`, with `rule.backward` as its gradient."""

    def through(self, hard: Array, soft: Array) -> Array:
        """Straight-through: `hard` with the derivatives of `soft`, of the same shape and dtype."""

    def uniform(self, like: Array, rng: Rng, shape: Shape | None = None) -> Array:
        """Draws from [0, 1), by default in the shape of `like`."""

    def normal(self, like: Array, rng: Rng) -> Array:
        """Standard normal draws."""

    # Checks, and arrays without a gradient.

    def refuse(self, x: Array, faults: Array, message: str) -> Array:
        """x, or an InputError for the first row of `faults` that is true, which is {row}."""

    def constant(self, x: Array, name: str, hint: str) -> Array:
        """x, or a DerivativeError if it is being differentiated."""

    def stop_gradient(self, x: Array) -> Array: ...

    def detach(self, arrays: Arrays) -> Arrays:
        """With no gradient: NumPy views of them all where that is possible."""

    # Where an array is, and the way to NumPy and back.

    def is_plain(self, arrays: Arrays) -> bool:
        """Whether their values are at hand: no transform or compiler is tracing them."""

    def on_cpu(self, x: Array) -> bool:
        """Whether a host call is free of copies."""

    def gpu_of(self, x: Array) -> Gpu | None: ...

    def to_numpy(self, x: Array) -> Array: ...

    def from_numpy(self, array: Array, like: Array) -> Array:
        """A result, on the device of `like`. It may be of this backend already."""

    def as_array(self, value: object, like: Array) -> Array:
        """A user's argument as an array of this backend."""

    def as_exact(self, value: object, like: Array) -> Array:
        """The same for problem data, which must not be rounded on the way."""

    def aligned(self, arrays: Arrays, batch_rank: int) -> Arrays:
        """Arrays that share their batch dimensions, sharded alike and along no other."""

    # Dtypes.

    def float_dtype(self, x: Array) -> DType:
        """That of a result: that of x, or the widest float for integers."""

    def widest(self, x: Array) -> DType:
        """float64, or float32 where the device or the framework's mode has none."""

    def is_wide(self, x: Array) -> bool:
        """Whether x is an array of float32 or float64."""

    def widen(self, x: Array) -> Array:
        """To float32 or float64, for computing."""

    def cast(self, x: Array, dtype: DType) -> Array: ...

    # What the array API lacks, or has in a form that fails under a transform.

    def take(self, x: Array, places: Array) -> Array:
        """x[..., places], for a vector of places that may be on the CPU."""

    def put(self, x: Array, places: Array, values: Array) -> Array:
        """A copy of x for each row of `values`, which it has at those places."""

    def segment_sum(self, x: Array, ids: Array, count: int) -> Array:
        """Along the last axis, the sum for each id below `count`. An id of `count` is left out."""

    def places(self, x: Array) -> Array:
        """0, 1, ... along the last axis, on the device of x."""

    def softmax(self, x: Array, tau: float) -> Array:
        """Of x / tau, along the last axis."""

    def largest(self, x: Array, k: int) -> Array:
        """Where the k largest of each row are, in any order."""

    def moveaxis(self, x: Array, axis: int, to: int, /) -> Array: ...

    def quiet(self) -> AbstractContextManager[object]:
        """A context in which reaching infinity gives no warning."""

    def repeat(self, body: Callable[..., State], state: State, count: int, *fixed: Array) -> State:
        """A loop that JAX does not unroll. A body that takes `fixed` arrays must hold none."""

    def repeat_while(
        self, condition: Callable[[State], Array], body: Callable[[State], State], state: State, /
    ) -> State:
        """The same with no count, and no gradient."""

    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Of a function that returns a number."""

"""What crosses the bridge: host calls and gradient rules.

Each is a frozen dataclass, so that a graph can hold it. Its fields are numbers, strings, None,
`HostObject`s, and tuples, named tuples or frozen dataclasses of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from argrad._bridge.shapes import Shape
from argrad.errors import DerivativeError, InputError, row_name

Array: TypeAlias = Any  # of NumPy, torch or JAX, which share no base class
Arrays: TypeAlias = tuple[Array, ...]
DType: TypeAlias = Any
Rng: TypeAlias = Any  # None, a NumPy or torch Generator, or a JAX key

# From a host call's arrays: its results, and whether they are valid, or None if they always are.
Attempt: TypeAlias = Callable[..., tuple[Arrays, Array]]


class Output(NamedTuple):
    """One result of a host call: its shape for one instance, and int32 or the input's dtype."""

    shape: Shape = ()
    integer: bool = False


class Gpu(Protocol):
    """One CUDA device of one framework. There is one such object for each."""

    def put(self, x: Array) -> Array:
        """An array of NumPy or of the framework, here, without a wait. Read-only ones are kept."""

    def commit(self, x: Array) -> Array:
        """A NumPy array as a user's array on this device."""

    def launch(self, start: Callable[..., None], inputs: Arrays, scratch_bytes: int) -> Arrays:
        """A matrix like the first input, and an int32 for each of its rows.

        start(device, stream, *addresses) queues the work that fills them. It is hashable, and gets
        the addresses of the inputs, of both results and of the scratch space, each in C order.
        """


@dataclass(frozen=True)
class HostCall:
    """NumPy code that `call_host` runs under any transform, with no gradient."""

    @property
    def rank(self) -> int:
        """How many dimensions of the first array make one instance. The others are the batch."""
        return 1

    def outputs(self, shape: Shape) -> tuple[Output, ...]:
        """The results, if an instance of the first array has this shape."""
        return (Output(shape),)

    def __call__(self, *arrays: Array) -> Arrays:
        """New arrays. The inputs share their batch dimensions, but later ones may lack some."""
        raise NotImplementedError

    def c_function(self) -> tuple[int, int] | None:
        """Addresses (f, context) with which XLA can try a call of one array in and the same out.

        f(context, number of elements, their size in bytes, input, output) takes five int64 and
        returns 1, or 0 if Python must do the work after all.
        """
        return None

    def on_gpu(self, gpu: Gpu, rows: int) -> Attempt | None:
        """Serves so many rows, not 0, on the device. If the attempt fails, the host takes over."""
        return None


def batch_and_outputs(call: HostCall, x: Array) -> tuple[Shape, tuple[Output, ...]]:
    """For a call whose first array is x."""
    shape, split = tuple(x.shape), x.ndim - call.rank
    return shape[:split], call.outputs(shape[split:])


@dataclass(frozen=True)
class Refuse(HostCall):
    """Raises for the first row that is flagged, which stands for {row} in the message."""

    message: str

    rank = 0

    def __call__(self, *arrays: Array) -> Arrays:
        if np.count_nonzero(arrays[0]):
            index = tuple(np.argwhere(arrays[0])[0].tolist())
            raise InputError(self.message.replace("{row}", row_name(index)), index)
        return (np.zeros_like(arrays[0]),)

    def on_gpu(self, gpu: Gpu, rows: int) -> Attempt:
        return lambda flags: ((flags * flags,), ~flags.any())  # a new array


@dataclass(frozen=True)
class Rule:
    """A function with a custom vector-Jacobian product (VJP), which `with_vjp` attaches.

    Both passes are written over array-API arrays, and get NumPy views where that is possible.
    """

    needs_result = True  # if not, a caller may change the result in place before `backward`

    def forward(self, *inputs: Array) -> Arrays:
        """The result, and then any outputs that have no gradient. None is one of the inputs."""
        raise NotImplementedError

    def backward(
        self, upstream: Array, inputs: Arrays, outputs: Arrays, wanted: tuple[bool, ...]
    ) -> Arrays:
        """From the gradient for the result, that for each input, in its shape and dtype.

        One that is not `wanted` may be None.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class ReferenceRule(Rule):
    """A rule that is only a quicker way to the value and first gradient of its `reference`.

    The inputs share their batch dimensions and dtype, and the result has the shape of the first.
    `backward` never gets the result, and gets the other outputs only after an eager call.
    """

    needs_result = False

    def reference(self, *inputs: Array) -> Array:
        """In array operations. It serves all other derivatives, and arrays on a device."""
        raise NotImplementedError


def no_rule(name: str, stopped: str, hint: str) -> str:
    return (
        f"{name} requires a gradient, but has no gradient rule here. To treat it as a constant, "
        f"pass {stopped}.{hint}"
    )


def no_second_derivative() -> DerivativeError:
    return DerivativeError(
        "This gradient comes from a rule, which has no derivative of its own. Stop the gradient "
        "before differentiating again, or use a loss such as SPOPlus or an unrolled method."
    )

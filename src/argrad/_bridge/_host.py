"""What a framework needs to know of the NumPy code that it calls, and of a gradient rule."""

import hashlib
import math
import pickle
import secrets
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from argrad.errors import DerivativeError, InputError, row_name

Array: TypeAlias = Any  # of NumPy, torch or JAX

_KEY_BITS = 52  # torch's reasoning about a symbolic integer may pass through floats
_hosts: "weakref.WeakValueDictionary[int, Host]" = weakref.WeakValueDictionary()


class Output(NamedTuple):
    """One result of a host call: its shape for one instance, and int32 or the input's dtype."""

    shape: tuple[int, ...] = ()
    integer: bool = False


class Gpu(Protocol):
    """One CUDA device of one framework. There is one such object for each."""

    def put(self, x: Array) -> Array:
        """An array of NumPy or of the framework, here, without a wait. Read-only ones are kept."""

    def commit(self, x: Array) -> Array:
        """A NumPy array as a user's array on this device."""

    def launch(
        self, start: Callable[..., None], inputs: tuple[Array, ...], scratch_bytes: int
    ) -> tuple[Array, Array]:
        """A matrix like the first input, and an int32 for each of its rows.

        start(device, stream, *addresses) queues the work that fills them. It is hashable, and gets
        the addresses of the inputs, of both results and of the scratch space, each in C order.
        """


# From a host call's arrays: its results, and whether they are valid, or None if they always are.
Attempt: TypeAlias = Callable[..., tuple[tuple[Array, ...], Array]]


class Host:
    """NumPy code that traced programs can call. A torch graph names it by `host_key`.

    A graph may be saved, and run in another process. So only hosts that behave alike share a key.
    """

    host_key: int

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Any:
        host = super().__new__(cls)
        if cls.__init__ is object.__init__:  # it has no state
            return host._name_by(None)
        host.__dict__["host_key"] = key = secrets.randbits(_KEY_BITS)
        _hosts[key] = host
        return host

    def _name_by(self, content: Any) -> Self:
        """Take the key of all hosts of this type and content. The first of them serves a graph."""
        total, kind = hashlib.blake2b(), (type(self).__module__, type(self).__qualname__)
        pickle.dump((kind, content), SimpleNamespace(write=total.update), protocol=4)
        key = int.from_bytes(total.digest()) % 2**_KEY_BITS
        first = _hosts.setdefault(key, self)
        self.__dict__.update(host_key=key, _keeps_alive=None if first is self else first)
        return self

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        """All arrays share their batch dimensions, except that later ones may lack some."""
        raise NotImplementedError

    def shortcut(self, request: str) -> tuple[int, int] | None:
        """Addresses (f, context) that can serve a request of one array in and the same out.

        f(context, number of elements, their size in bytes, input, output) takes five int64 and
        returns 1, or 0 if `run_on_host` must do the work after all.
        """
        return None

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt | None:
        """Serves so many rows, not 0, on the device. If it fails, `run_on_host` takes over."""
        return None


def row_count(x: Array, rank: int) -> int:
    """The size of the batch, if an instance has `rank` dimensions."""
    return int(math.prod(x.shape[: x.ndim - rank]))


def find_host(key: int) -> Host:
    host = _hosts.get(key)
    if host is None:
        raise InputError(
            "A compiled or loaded graph calls a problem that this process does not have. Keep a "
            "reference to the problem for as long as the graph runs. For a saved graph, first "
            "build the same module here, and call it once. A graph with an Oracle, a pool, a "
            "Parallel or a ConvexLayer runs only in the process that made it."
        )
    return host


class _Guard(Host):
    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        """Raise the message `request` for the first row that is flagged."""
        if arrays[0].any():
            index = tuple(np.argwhere(arrays[0])[0].tolist())
            raise InputError(request.replace("{row}", row_name(index)), index)
        return (np.zeros_like(arrays[0]),)

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt:
        return lambda flags: ((flags * flags,), ~flags.any())  # a new array


GUARD = _Guard()


class Rule(Protocol):
    """A function of x and its vector-Jacobian product, written over array-API arrays."""

    def forward(self, x: Array, *constants: Array) -> tuple[Array, ...]:
        """The result, and then what `backward` needs in its place, if anything."""

    def backward(self, upstream: Array, last: Array, x: Array, *constants: Array) -> Array:
        """The gradient for x, from that for the result and the last array of `forward`."""

    def recipe(self) -> tuple[str, Host, tuple[Any, ...]]:
        """(name, host, plain values), such that RULE_BUILDERS[name](host, *values) is this rule."""


class Objective(Protocol):
    """A function of x that gives its value and gradient, written over array-API arrays."""

    is_curved: bool  # if so a second derivative raises; if not, it is linear piece by piece

    def __call__(self, x: Array, *constants: Array) -> tuple[Array, Array]: ...

    def recipe(self) -> tuple[str, Host, tuple[Any, ...]]:
        """As for a `Rule`."""


class Smooth(Host):
    """A function of several arrays with a gradient rule of its own; `backend.apply` calls it.

    There is one object for each function, and its `settings` are numbers, strings or None. Both
    methods are written over array-API arrays, and get NumPy views where that is possible.
    """

    results = 1  # how many outputs have a gradient; the later ones serve `backward` or the caller

    def forward(self, settings: tuple[Any, ...], *inputs: Array) -> tuple[Array, ...]:
        """New arrays, and never one of the inputs."""
        raise NotImplementedError

    def backward(
        self, settings: tuple[Any, ...], wanted: tuple[bool, ...], *arrays: Array
    ) -> tuple[Array, ...]:
        """From the results' gradients, the inputs and the outputs: a gradient for each input.

        It has the shape and dtype of that input, and may be None if it is not `wanted`.
        """
        raise NotImplementedError


class Twin(Protocol):
    """A function of array operations, with a quicker way to its value and its first gradient.

    The inputs share their batch dimensions and dtype, and the result has the shape of the first.
    """

    def plain(self, *inputs: Array) -> Array:
        """Serves all other derivatives, and arrays that are not on the CPU."""

    def forward(self, *inputs: Array) -> Array: ...

    def backward(self, upstream: Array, *inputs: Array) -> tuple[Array, ...]: ...

    def recipe(self) -> tuple[str, tuple[Any, ...]]:
        """(name, plain values), such that RULE_BUILDERS[name](values) is this twin."""


RULE_BUILDERS: dict[str, Callable[..., Any]] = {}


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

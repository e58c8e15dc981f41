"""What a kind of problem fills in: its solver, on flat NumPy batches that always minimise."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from argrad._bridge import Array, Arrays, HostObject
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import InputError, check_choice
from argrad.problems.on_gpu import OnGpu
from argrad.problems.request import Data, DataRanks, Request

if TYPE_CHECKING:  # it loads Numba
    from argrad._runtime.batch import Kernel


class Solvable(HostObject):
    """The half of `Problem` that host calls use. A constructor ends in `_define`."""

    shape: Shape
    sense: str
    cost_floor: float | None = None

    _arguments: tuple[Any, ...]  # of the constructor
    _columns: dict[str, list[str]]  # the names in those that were tables
    _size: int
    _data_names: ClassVar[tuple[str, ...]] = ()  # attributes that a call may override
    _data_shapes: dict[str, Shape]
    _differentiable: tuple[str, ...] = ()  # the data in which a solution has a gradient

    _is_template = False  # whether it waits for a `Batch` to give it items
    _is_batch = False
    _traced: tuple[Array, ...] = ()  # the arrays of a batch, while JAX traces them

    _has_fixed = False  # whether the objective has a term besides costs'w
    _is_convex = False  # whether it is a linear or quadratic program with no discrete choice
    _is_exact = True  # whether OPTIMAL is proved
    _is_final = True  # whether no other solver takes over where the kernel stalls
    _is_plain_data = True  # whether equal arguments give equal answers, in any process
    _is_pooled = False  # whether a training solve may give less than the optimum

    _integers: Array = None  # a mask of the entries not to round; None if no entry can be large
    _largest = 0.0  # by the bounds, up to which size a solution's dtype must hold all integers
    _has_known_bounds = True  # if not, each solution in half precision is checked

    _kernel: "Kernel | None" = None  # it serves a call without data, with no Python around it

    def _define(
        self, arguments: tuple[Any, ...], shape: Shape, sense: str, **attributes: Any
    ) -> None:
        check_choice("sense", sense, ("min", "max"))
        names = attributes.get("_data_names", self._data_names)
        shapes = {name: np.shape(attributes[name]) for name in names}
        self.__dict__.update(attributes, shape=shape, sense=sense)
        self.__dict__.update(_arguments=arguments, _data_shapes=shapes, _size=math.prod(shape))
        if self._is_plain_data and type(self).__module__.startswith("argrad."):
            self._key_by(arguments)

    def _serve(self, costs: Floats, data: Data, request: Request) -> Answers:
        """Solve each row, with that row of `data`. Rows after one that will raise may be FAILED."""
        assert self._kernel is not None
        return self._kernel.solve(costs, self._kernel_data(data, len(costs)) if data else None)

    def _explain(self, status: Status, data: Data) -> str:
        """Finish the sentence "row 3 ..." for a failed instance. `data` has its "costs" too."""
        return f"is {status.name.lower()}."

    @cached_property
    def _on_gpu(self) -> OnGpu | None:
        """For a `_kernel` that never stalls, and needs only its scratch space."""
        return None

    @cached_property
    def _checker(self) -> "Kernel | None":
        """Rounds labels and tells whether they are feasible; see `solvers.feasibility`."""
        return None

    def _admitted(self, w: Floats, data: Data, is_half: bool) -> Floats:
        """With no `_checker`: labels with their integers rounded, and NaN for the infeasible."""
        return np.where(np.isfinite(w).all(1, keepdims=True), w, np.nan)

    def _fixed_part(self, w: Floats, data: Data) -> Floats:
        """If it `_has_fixed`: the term of each row's objective that has no cost."""
        raise NotImplementedError

    def _fixed_slope(self, w: Floats) -> Floats:
        """If it is `_differentiable` too: the gradient of that term, in the user's sense."""
        raise NotImplementedError

    def _minimizer(
        self, like: Array, on_failure: str = "raise", ranks: DataRanks = (), data: Arrays = ()
    ) -> Any:
        """If it `_is_batch`: its kind of `Minimizer`, for costs that are `like` these."""
        raise NotImplementedError

    # Per-instance data.

    def _data_shape(self, name: str, shape: Shape, batch: Shape) -> Shape:
        """The shape, for one instance, of the data `name`, which was given in `shape`."""
        if name not in self._data_names:
            offer = " or ".join(self._data_names) or "none"
            raise InputError(f"{type(self).__name__} has no data {name!r}: it takes {offer}.")
        return self._data_shapes[name]

    def _pull_back(self, costs: Floats, data: Data, w: Floats, d: Floats) -> Data:
        """The gradients of d'w in the `_differentiable` data. A row of w that is NaN gets 0."""
        raise NotImplementedError

    def _largest_with(self, data: Data) -> float:
        """`_largest`, with any bounds in the call's data."""
        return self._largest

    def _kernel_data(self, data: Data, rows: int) -> Array:
        """From the call's data, the kernel's: a row of numbers for each instance."""
        parts = [self._per_row(name, data, rows) for name in self._data_names]
        return np.column_stack([x.reshape(rows, math.prod(x.shape[1:])) for x in parts])

    def _per_row(self, name: str, data: Data, rows: int) -> Array:
        """The call's data `name`, or else the constructor's."""
        given, shape = data.get(name, getattr(self, name)), (rows, *self._data_shapes[name])
        return given if getattr(given, "shape", ()) == shape else np.broadcast_to(given, shape)

    # Being a value.

    @property
    def _unwrapped(self) -> "Solvable":
        """Without any pool or executor around it."""
        return self

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"A problem is immutable: make a new one with another {name}.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        over = "any number of items" if self._is_template else f"shape {self.shape}"
        return f"<{type(self).__name__}: {self.sense} over {over}>"

"""What all problems share: batches, frameworks, the sense, failures and being a value."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from argrad._bridge import (
    Array,
    Attempt,
    Gpu,
    Host,
    Output,
    as_numpy,
    backend_of,
    constant,
    evaluate,
    is_fixed,
)
from argrad._runtime.answers import Answers, Floats, Status
from argrad.errors import InputError, check_choice, check_count
from argrad.problems.call import DATA_HINT, prepare
from argrad.problems.failures import settle_failures
from argrad.problems.labels import CHECKS, check_on_host, checked
from argrad.problems.minimizer import Minimizer, Request, parse_request
from argrad.problems.on_gpu import GpuKernel, Trial, fills_gpu, trial_costs, trusted, whole_numbers
from argrad.problems.precision import FLOAT32_INTEGERS, HALF_PRECISION, check_held

MOST_VARIABLES = 100_000_000
_SOLVES = ("solve", "training", "perturbed")


class SolveInfo(NamedTuple):
    """The outcome for each instance. A row without a solution holds NaN.

    `status` holds `Status` codes. `gap` is |objective - bound| / |objective|, and 0 if optimal.
    """

    solutions: Array
    objectives: Array
    status: Array
    gap: Array


class Problem(Host):
    """Optimise costs'w over a fixed feasible set. Immutable, picklable and safe across threads.

    `shape` is that of one instance's costs and solution, and `sense` is "min" or "max".
    `cost_floor` is None, or the least cost that always leaves a solution: layers, losses and
    regret lift predictions to it, `solve` never does.
    """

    shape: tuple[int, ...]
    sense: str
    cost_floor: float | None = None

    _arguments: tuple[Any, ...]  # of the constructor
    _data_names: ClassVar[tuple[str, ...]] = ()  # attributes that a call may override
    _kernel: Any = None  # one that can serve a call without data, with no Python around it
    _checker: Any = None  # the same for labels, from `solvers.feasibility`
    # In place of `_admitted`, in array operations: (labels, Minimizer) to a flag for each instance.
    _may_be_solutions: Any = None
    _has_fixed = False  # whether the objective has a term besides costs'w
    _is_exact = True  # whether OPTIMAL is proved
    _is_final = False  # whether no other solver takes over from that kernel
    _suits_gpu = False  # whether that kernel never stalls, and needs only its scratch space
    _is_plain_data = True  # whether equal arguments give equal answers, in any process
    _is_pooled = False  # whether a training solve may give less than the optimum
    _integers: Any = None  # a mask of the entries not to round; None if no entry can be large
    _largest = 0.0  # by the bounds, up to which size a solution's dtype must hold all integers
    _has_known_bounds = True  # if not, each solution in half precision is checked

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        """A problem keeps copies of its arrays, through which no gradient could pass."""
        names = cls.__init__.__code__.co_varnames[1:] if arguments else ()
        for name, value in (*zip(names, arguments, strict=False), *named.items()):
            constant(name, value, DATA_HINT)
        return super().__new__(cls)

    def solve(self, costs: Any, *, on_failure: str = "raise", **data: Any) -> Array:
        """Optimal solutions, of the kind, shape and dtype of `costs`, and with no gradient.

        A dtype that cannot hold an integer of the solution is widened, or else is an error.
        `data` overrides arrays of the constructor, for the whole batch or for each instance.
        A row that fails raises, or is NaN with on_failure="nan". With on_failure="incumbent",
        a row that runs out of time gives the best solution found.
        """
        if on_failure == "raise" and (w := self._directly(costs, data)) is not None:
            return w
        _, _, (costs,), solve, _ = call = prepare(self, {"costs": costs}, on_failure, data)
        return call.decision(solve(solve.signed(costs)))

    def solve_info(self, costs: Any, **data: Any) -> SolveInfo:
        """Like `solve`, with the objective, status and gap of each row. Never raises for a row."""
        backend, _, operands, solve, _ = call = prepare(self, {"costs": costs}, "raise", data)

        def info(costs: Array, *data: Array) -> tuple[Array, ...]:
            outputs = (Output(self.shape), Output(integer=True), Output())
            own = solve.with_data(data)
            w, status, gap = own.ask("info", own.signed(costs), outputs)
            return w, own.reported(costs, w), status, gap

        w, objectives, status, gap = evaluate(info, *operands, *solve.data)
        if not is_fixed(operands[0]):  # the optimum's gradient is the solution (Danskin)
            slope = backend.xp.where(backend.xp.isnan(w), 0.0, w)
            objectives = backend.through(objectives, solve.dot(operands[0], slope))
        w, cast = call._replace(labels=None).decision(w), backend.cast
        return SolveInfo(call.labelled(w), cast(objectives, w.dtype), status, cast(gap, w.dtype))

    def decide(self, pred: Any, *, on_failure: str = "raise", **data: Any) -> Array:
        """The decisions for predicted costs: `solve`, after lifting them to `cost_floor`."""
        is_usual = on_failure == "raise" and self.cost_floor is None
        if is_usual and (w := self._directly(pred, data)) is not None:
            return w
        _, _, (pred,), solve, _ = call = prepare(self, {"pred": pred}, on_failure, data)
        return call.decision(solve(solve.lift(solve.signed(pred))))

    # What a kind of problem fills in.

    def _minimize(self, costs: Floats, data: dict[str, Any]) -> Answers:
        """Solve a flat batch. Each array in `data` has a row for each instance."""
        own = self._kernel_data(data, len(costs)) if data else None
        answers: Answers = self._kernel.solve(costs, own)
        return answers

    def _kernel_data(self, data: dict[str, Any], rows: int) -> Any:
        """From the call's data, the kernel's: a row of numbers for each instance."""
        parts = [self._per_row(name, data, rows) for name in self._data_names]
        return np.column_stack([x.reshape(rows, math.prod(x.shape[1:])) for x in parts])

    def _serve(self, costs: Floats, data: dict[str, Any], asked: Request) -> Answers:
        """`_minimize`, knowing the request. Rows after one that will raise may be left FAILED."""
        return self._minimize(costs, data)

    def _largest_with(self, data: dict[str, Array]) -> float:
        """`_largest`, with any bounds in the call's data."""
        return self._largest

    def _gpu_data(self, gpu: Gpu) -> Callable[[dict[str, Array]], Array] | None:
        """A function from the call's data, an int32 a row, to the kernel's; None for the host."""
        return None

    def _gpu_trials(self) -> list[Trial]:
        """What a device must solve as the CPU does, before it is trusted."""
        return [(trial_costs(self._size), None)]

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        """Finish the sentence "row 3 ..." for a failed instance. `data` has its "costs" too."""
        return f"is {status.name.lower()}."

    def _admitted(self, w: Floats, data: dict[str, Any], is_rough: bool) -> Floats:
        """A flat batch of labels with its integers rounded, and NaN for each that is infeasible."""
        answers: Answers = self._checker.solve(w, self._kernel_data(data, len(w)) if data else None)
        return answers.solutions

    def _fixed_part(self, w: Floats, data: dict[str, Any]) -> Floats:
        """If it `_has_fixed`: for a flat batch, the objective's term with no cost, to minimise."""
        raise NotImplementedError

    def _data_shape(
        self, name: str, shape: tuple[int, ...], batch: tuple[int, ...]
    ) -> tuple[int, ...]:
        """The shape, for one instance, of the data `name`."""
        if name not in self._data_names:
            offer = " or ".join(self._data_names) or "none"
            raise InputError(f"{type(self).__name__} has no data {name!r}: it takes {offer}.")
        return self._data_shapes[name]

    # The rest is the same for all.

    _data_shapes: dict[str, tuple[int, ...]]
    _size: int

    def _define(
        self, arguments: tuple[Any, ...], shape: tuple[int, ...], sense: str, **attributes: Any
    ) -> None:
        check_choice("sense", sense, ("min", "max"))
        shapes = {name: np.shape(attributes[name]) for name in self._data_names}
        self.__dict__.update(attributes, shape=shape, sense=sense)
        self.__dict__.update(_arguments=arguments, _data_shapes=shapes, _size=math.prod(shape))
        if self._is_plain_data and type(self).__module__.startswith("argrad."):
            self._name_by(arguments)

    def _checked(self, solve: Minimizer, w: Array, job: str) -> Array:
        return checked(solve, w, job)

    def _directly(self, costs: Any, data: dict[str, Any]) -> Array:
        """Solutions for plain arrays, with no copy for the sense. None unless all goes well."""
        x = (backend := backend_of(costs)).view(costs)
        if x is None or not self._fits(x, data) or (kernel := self._kernel) is None:
            return None
        own = self._kernel_data(data, len(x)) if data else None
        sign = 1.0 if self.sense == "min" else -1.0
        w = kernel.solve_if_quick(x, own, sign)
        if w is None and self._is_final:
            answers = kernel.solve(x.reshape(-1, self._size), own, sign)
            w = answers.solutions.reshape(x.shape) if answers.all_optimal else None
        return w if w is None or x is costs else backend.from_numpy(w, costs)

    def _fits(self, x: Array, data: dict[str, Any]) -> bool:
        """Whether the kernel can take these as they are: any data is a NumPy number a row."""
        for name, given in data.items():
            if not (self._is_final and name in self._data_names and type(given) is np.ndarray):
                return False
            if given.ndim != 1 or given.dtype.kind not in "fiu":
                return False
            if given.shape + self.shape != x.shape:
                return False
        is_wide_enough = self._largest <= FLOAT32_INTEGERS or x.itemsize == 8
        return bool(is_wide_enough and x.shape[-len(self.shape) :] == self.shape)

    def _per_row(self, name: str, data: dict[str, Any], rows: int) -> Any:
        """The call's data `name`, or else the constructor's."""
        given, shape = data.get(name, getattr(self, name)), (rows, *self._data_shapes[name])
        return given if getattr(given, "shape", ()) == shape else np.broadcast_to(given, shape)

    @cached_property
    def _has_constant_sum(self) -> bool | None:
        """Whether all solutions have the same sum; None if only a call's data can tell."""
        if self.cost_floor is not None:
            return False
        info = self.solve_info(np.stack([np.ones(self.shape), -np.ones(self.shape)]))
        if (info.status == Status.OPTIMAL).all():
            return math.isclose(info.objectives[0], -info.objectives[1], rel_tol=1e-6, abs_tol=1e-6)
        return False if (info.status == Status.UNBOUNDED).any() else None

    def _flatten(
        self, asked: Request, arrays: tuple[Array, ...]
    ) -> tuple[tuple[int, ...], Floats, dict[str, Any]]:
        """The batch dimensions of a host call, and its first array and data with one for those."""
        x = arrays[0]
        batch = x.shape[: x.ndim - len(self.shape)]
        flat = x.reshape(-1, self._size)
        data = {}
        for place, (name, rank) in enumerate(asked.data_ranks, 1):
            array = arrays[place]
            own = array.shape[array.ndim - rank :]
            array = array if array.shape == batch + own else np.broadcast_to(array, batch + own)
            data[name] = array.reshape(len(flat), *own)
        return batch, flat, data

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        asked, x = parse_request(request), arrays[0]
        if self._suits_kernel(asked) and (w := self._kernel.solve_if_quick(x)) is not None:
            return (w,)
        if asked.job in CHECKS:
            return (check_on_host(self, asked, arrays),)
        batch, costs, data = self._flatten(asked, arrays)
        if asked.job == "fixed":
            return (self._fixed_part(costs, data).astype(x.dtype).reshape(batch),)
        if asked.job in HALF_PRECISION:
            check_held(asked.job, x, self._integers, len(self.shape))
            return (np.zeros(batch, x.dtype),)
        if self._integers is not None:
            costs = costs.astype(np.float64, copy=False)  # and so are the answers
        answers = self._serve(costs, data, asked)
        if asked.job == "info":
            gap = np.where(answers.status == Status.OPTIMAL, 0.0, np.inf).astype(x.dtype)
            gap[list(answers.gaps)] = list(answers.gaps.values())
            return (
                self._like(x, answers.solutions),
                answers.status.reshape(batch),
                gap.reshape(batch),
            )
        if not answers.all_optimal:
            settle_failures(self, asked, batch, costs, data, answers)
        return (self._like(x, answers.solutions),)

    def _like(self, x: Floats, solutions: Floats) -> Floats:
        """Flat solutions in the shape and dtype of x, which must hold their integers."""
        solutions = solutions.reshape(x.shape)
        if solutions.dtype != x.dtype and self._integers is not None:
            check_held(x.dtype.name, solutions, self._integers, len(self.shape))
        return solutions.astype(x.dtype, copy=False)

    def _suits_kernel(self, asked: Request) -> bool:
        return asked.job in _SOLVES and not asked.data_ranks and self._kernel is not None

    def shortcut(self, request: str) -> tuple[int, int] | None:
        asked = parse_request(request)
        if asked.job in CHECKS and not asked.data_ranks and self._checker is not None:
            return self._checker.shortcut()  # type: ignore[no-any-return]
        return self._kernel.shortcut() if self._suits_kernel(asked) else None

    def on_gpu(self, request: str, gpu: Gpu, rows: int) -> Attempt | None:
        asked = parse_request(request)
        convert = self._gpu_data(gpu) if asked.data_ranks else None
        if (
            not (self._suits_gpu and fills_gpu(rows))
            or asked.job in CHECKS
            or (asked.data_ranks and convert is None)
        ):
            return None
        kernel = trusted(self._kernel, gpu, self._gpu_trials)
        return partial(self._attempt, kernel, asked, convert) if kernel else None

    def _attempt(
        self, kernel: GpuKernel, asked: Request, convert: Any, x: Array, *arrays: Array
    ) -> tuple[tuple[Array, ...], Array]:
        """A row that fails is NaN. Where that will not do, the host words the error."""
        xp, batch = backend_of(x).xp, tuple(x.shape[: x.ndim - len(self.shape)])
        data = {
            name: xp.broadcast_to(kernel.gpu.put(whole_numbers(array)), batch).reshape(-1)
            for (name, _), array in zip(asked.data_ranks, arrays, strict=True)
        }
        w, status = kernel.solve(x.reshape(-1, self._size), convert(data) if data else None)
        w, status = w.reshape(x.shape), status.reshape(batch)
        is_optimal = status == Status.OPTIMAL.value
        if asked.job == "info":
            return (
                w,
                status,
                xp.where(is_optimal, xp.zeros_like(status, dtype=x.dtype), np.inf),
            ), None
        return (w,), None if asked.on_failure == "nan" else is_optimal.all()

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"A problem is immutable: make a new one with another {name}.")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.sense} over shape {self.shape}>"


def frozen_copy(value: Any, dtype: Any = np.float64) -> Any:
    """A read-only NumPy copy of an array of any kind."""
    array = np.array(as_numpy(value), dtype=dtype, order="C")
    array.setflags(write=False)
    return array


def check_shape(shape: Any) -> tuple[int, ...]:
    sides = tuple(shape) if np.iterable(shape) else (shape,)
    checked = tuple(check_count(f"each side of the shape {shape}", side) for side in sides)
    if not checked or math.prod(checked) > MOST_VARIABLES:
        raise InputError(f"A problem has 1 to {MOST_VARIABLES:,} variables, not shape {shape}.")
    return checked


def check_sides(shape: Any, what: str) -> tuple[int, ...]:
    """(rows, columns), where one number stands for a square."""
    sides = check_shape(shape)
    if len(sides) > 2:
        raise InputError(f"The shape of {what} is (rows, columns), not {shape}.")
    return check_shape((sides[0], sides[-1]))


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem from argrad.problems, not {type(problem).__name__}. Wrap a solver "
            "of your own in Oracle."
        )

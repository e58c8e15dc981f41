"""A problem as users see it: `solve` and its kin, for batches of any framework."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from argrad._bridge import (
    Array,
    Arrays,
    DType,
    HostCall,
    as_numpy,
    backend_of,
    constant,
    evaluate,
    is_fixed,
)
from argrad._bridge.shapes import Shape
from argrad._runtime.answers import Status
from argrad.errors import InputError, check_count
from argrad.problems.call import DATA_HINT, Call, prepare
from argrad.problems.columns import names_of
from argrad.problems.data_gradient import FixedSlope, PullData, with_data_gradient
from argrad.problems.host_calls import Solve
from argrad.problems.labels import CheckLabels
from argrad.problems.minimizer import Minimizer
from argrad.problems.request import Data, Purpose, Request
from argrad.problems.solvable import Solvable

MAX_VARIABLES = 100_000_000


class SolveInfo(NamedTuple):
    """The outcome for each instance. A row without a solution holds NaN.

    `status` holds `Status` codes. `gap` is |objective - bound| / |objective|, and 0 if optimal.
    """

    solutions: Array
    objectives: Array
    status: Array
    gap: Array


class Problem(Solvable):
    """Optimise costs'w over a fixed feasible set. Immutable, picklable and safe across threads.

    This is the base of all problems. For a solver of your own, use `Oracle`.

    Attributes:
        shape: That of one instance's costs, and of its solution.
        sense: "min" or "max".
        cost_floor: None, or the least cost that always leaves a solution. Layers, losses, regret
            and `decide` lift predictions to it; `solve` never does.

    Example:
        >>> problem = ag.problems.TopK(3, k=1)
        >>> problem.shape, problem.sense
        ((3,), 'max')
    """

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        """A problem keeps copies of its arrays, through which no gradient could pass."""
        names = cls.__init__.__code__.co_varnames[1:] if _args else ()
        given, self = dict(zip(names, _args, strict=False)) | _kwargs, super().__new__(cls)
        for name, value in given.items():
            constant(name, value, DATA_HINT)
        self.__dict__["_columns"] = {name: own for name, x in given.items() if (own := names_of(x))}
        return self

    def solve(self, costs: Array, *, on_failure: str = "raise", **data: Array) -> Array:
        """Optimal solutions. Their only gradient is that in the data of a linear program.

        Args:
            costs: (*batch, *shape), in NumPy, torch or JAX.
            on_failure: A row that fails raises, or is NaN with "nan". With "incumbent", a row that
                runs out of time gives the best solution found.
            **data: Overrides arrays of the constructor, for the whole batch or for each instance.

        Returns:
            An array of the kind, shape and dtype of `costs`. A dtype that cannot hold an integer
            of the solution is widened, or else is an error.

        Example:
            >>> ag.problems.TopK(3, k=1).solve([[1.0, 3, 2], [5, 4, 6]], k=[1, 2])
            array([[0., 1., 0.],
                   [1., 0., 1.]])
        """
        if on_failure == "raise" and not data and (w := self._directly(costs)) is not None:
            return w
        _, _, (costs,), solve, _ = call = self._prepare("costs", costs, on_failure, data)
        c = solve.signed(costs)
        return call.decision(self._with_data_gradient(solve, c, solve(c)))

    def decide(self, pred: Array, *, on_failure: str = "raise", **data: Array) -> Array:
        """The decisions for predicted costs: `solve`, after lifting them to `cost_floor`.

        Example:
            >>> ag.problems.TerrainPath((1, 3)).decide([[1.0, -2, 1]])
            array([[1., 1., 1.]])
        """
        is_usual = on_failure == "raise" and not data and self.cost_floor is None
        if is_usual and (w := self._directly(pred)) is not None:
            return w
        _, _, (pred,), solve, _ = call = self._prepare("pred", pred, on_failure, data)
        c = solve.lift(solve.signed(pred))
        return call.decision(self._with_data_gradient(solve, c, solve(c)))

    def solve_info(self, costs: Array, **data: Array) -> SolveInfo:
        """Like `solve`, with the objective, status and gap of each row. Never raises for a row.

        Example:
            >>> info = ag.problems.TopK(3, k=2).solve_info([1.0, 3, 2])
            >>> float(info.objectives), ag.problems.Status(info.status).name
            (5.0, 'OPTIMAL')
        """
        backend, _, operands, solve, _ = call = self._prepare("costs", costs, "raise", data)

        def info(costs: Array, *data: Array) -> Arrays:
            own = solve.with_data(data)
            w, status, gap = own.call(Solve(own.problem, own.request("info")), own.signed(costs))
            return w, own.reported(costs, w), status, gap

        w, objectives, status, gap = evaluate(info, *operands, *solve.data)
        (costs,), xp, held = operands, backend.xp, w
        w = self._with_data_gradient(solve, solve.signed(costs), held)
        if w is not held or not is_fixed(costs):  # the optimum's gradient is the solution (Danskin)
            slope = xp.where(xp.isfinite(costs), costs, 0.0)
            if w is not held and self._has_fixed:
                slope = slope + solve.call(FixedSlope(self, solve.request()), held)[0]
            terms = slope * xp.where(xp.isnan(w), 0.0, w)
            objectives = backend.through(objectives, solve.total(terms))
        w, cast = call._replace(labels=None).decision(w), backend.cast
        return SolveInfo(call.labelled(w), cast(objectives, w.dtype), status, cast(gap, w.dtype))

    def _prepare(self, name: str, x: Array, on_failure: str, data: Data) -> Call:
        return prepare(self, {name: x}, on_failure, data, self._unwrapped._differentiable)

    def _with_data_gradient(self, solve: Minimizer, c: Array, w: Array) -> Array:
        if not self._unwrapped._differentiable:
            return w
        return with_data_gradient(PullData(self, solve.request()), c, w, solve.data)

    def _directly(self, costs: Array) -> Array:
        """Solutions for plain arrays, with no copy for the sense. None unless all goes well."""
        backend = backend_of(costs)
        if not (self._is_final and self._kernel and backend.is_wide(costs)):
            return None
        (x,) = backend.detach((costs,))
        if type(x) is not np.ndarray or x.shape[-len(self.shape) :] != self.shape:
            return None
        sign = 1.0 if self.sense == "min" else -1.0
        answers = self._kernel.solve(x.reshape(-1, self._size), None, sign)
        if not answers.all_optimal:
            return None
        w = answers.solutions.reshape(x.shape)
        return w if x is costs else backend.from_numpy(w, costs)

    @cached_property
    def _has_constant_sum(self) -> bool | None:
        """Whether all solutions have the same sum; None if only a call's data can tell."""
        if self.cost_floor is not None:
            return False
        info = self.solve_info(np.stack([np.ones(self.shape), -np.ones(self.shape)]))
        if (info.status == Status.OPTIMAL).all():
            return math.isclose(info.objectives[0], -info.objectives[1], rel_tol=1e-6, abs_tol=1e-6)
        return False if (info.status == Status.UNBOUNDED).any() else None

    def _each_in(self, wrap: "Callable[[Problem], Problem]") -> "Problem":
        """If it `_is_batch`: with each instance wrapped, where those are at hand."""
        return self

    def _call_as_of_0_6(self, text: str) -> HostCall | None:
        """For a graph that argrad 0.6 saved: lines of a job, on_failure and each "name:rank"."""
        job, on_failure, *lines = text.split("\n")
        ranks = tuple([(name, int(rank)) for name, _, rank in (x.rpartition(":") for x in lines)])
        for purpose in get_args(Purpose):
            if job == purpose:
                return Solve(self, Request(purpose, on_failure, ranks))
        request = Request("solve", on_failure, ranks)
        return CheckLabels(self, request, job != "check") if job.startswith("check") else None


def frozen_copy(value: object, dtype: DType = np.float64) -> Array:
    """A read-only NumPy copy of an array of any kind."""
    array = np.array(as_numpy(value), dtype=dtype, order="C")
    array.setflags(write=False)
    return array


def check_shape(shape: Any) -> Shape:
    sides = tuple(shape) if np.iterable(shape) else (shape,)
    checked = tuple(check_count(f"each side of the shape {shape}", side) for side in sides)
    if not checked or math.prod(checked) > MAX_VARIABLES:
        raise InputError(f"A problem has 1 to {MAX_VARIABLES:,} variables, not shape {shape}.")
    return checked


def check_sides(shape: Any, what: str) -> Shape:
    """(rows, columns), where one number stands for a square."""
    sides = check_shape(shape)
    if len(sides) > 2:
        raise InputError(f"The shape of {what} is (rows, columns), not {shape}.")
    return check_shape((sides[0], sides[-1]))


def check_problem(problem: object) -> None:
    if isinstance(problem, Solvable) and not isinstance(problem, Problem):
        raise InputError(
            f"A {type(problem).__name__} takes scenarios, and this needs a problem that takes "
            "costs. Train on metrics.regret(plan, scenarios, outcome), which has a gradient, or "
            "with integers on losses.ScoreFunction(plan). Or use fit.DecisionRegressor(plan)."
        )
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem from argrad.problems, not {type(problem).__name__}. Wrap a solver "
            "of your own in Oracle."
        )

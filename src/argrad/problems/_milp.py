"""Any mixed-integer linear program, perhaps with a quadratic term, indicators and SOS."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from argrad._bridge import Array, as_numpy, backend_of
from argrad._runtime.answers import Answers, Floats, Integers, Status
from argrad.errors import InputError, check_positive
from argrad.problems.base import Problem, check_shape, frozen_copy
from argrad.problems.columns import arranged
from argrad.problems.extensions import checked_indicators, checked_sets, convex, symmetric
from argrad.problems.labels import LinearCheck
from argrad.problems.matrices import stacked
from argrad.problems.precision import FLOAT32_INTEGERS, unrounded
from argrad.problems.request import Data, Request
from argrad.solvers.milp import NO_LIMIT

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from argrad.solvers.milp.extended import ExtendedSolver
    from argrad.solvers.milp.logic import Indicators, Sets
    from argrad.solvers.milp.program import Constraints
    from argrad.solvers.milp.solver import LinearSolver

_BOUNDS = ("row_lower", "row_upper", "lower", "upper")


class MILP(Problem):
    """A mixed-integer linear program, given as to `scipy.optimize.milp` and solved with no gap.

    Costs and solutions have shape (..., n). The worst infinite cost holds a variable at zero.

    Args:
        constraints: A LinearConstraint, a tuple (A, lower, upper), or a list of those. A is dense
            or sparse, of shape (m, n), and each side is a number or has shape (m,).
        bounds: A Bounds or a pair (lower, upper), each a number or of shape (n,). By default
            variables are 0 or more.
        integrality: 1 for an integer variable and 0 for a continuous one; a number or shape (n,).
        sense: "min" or "max".
        time_limit: In seconds, for each instance.
        gap: A relative optimality gap that will do.
        costs: The model's own objective, of shape (n,). The solver prepares for costs like these.
        offset: The constant of that objective.
        names: A name for each variable. Any Series or DataFrame is matched to these.
        row_names: A name for each constraint.
        quadratic: A matrix Q, dense or sparse, which adds the fixed term x @ Q @ x to the
            objective, with no factor of 1/2. It is convex for "min", and concave for "max".
        indicators: Triples (constraint, variable, value), of names or indices: that constraint
            holds only if that binary variable has that value.
        sos: Pairs (1 or 2, variables in order): at most so many are nonzero, and side by side.

    Per-instance data: `lower` and `upper`, of shape (..., n); `row_lower` and `row_upper`, of shape
    (..., m); or `rhs`, which moves the upper side of each constraint (the lower, if it has no
    upper) and keeps its width. Each may be a mapping from some names to values of shape (...).
    `matrix` is such a mapping from pairs (constraint, variable); as an array, pass `entries`,
    (..., nnz), in the order of `matrix.data`. With no integers, the solution has a gradient in all.

    Example:
        >>> problem = ag.problems.MILP(([[2, 3, 4]], -np.inf, 6), (0, 1), 1, sense="max")
        >>> problem.solve([3, 4, 5]).tolist()
        [1.0, 0.0, 1.0]
        >>> problem.solve([3, 4, 5], rhs=[5]).tolist()
        [1.0, 1.0, 0.0]
    """

    matrix: "csr_array"
    entries: Floats
    row_lower: Floats
    row_upper: Floats
    rhs: Floats
    lower: Floats
    upper: Floats
    integrality: Floats
    time_limit: float | None
    gap: float
    costs: Floats | None
    offset: float
    names: tuple[str, ...] | None
    row_names: tuple[str, ...] | None
    quadratic: "csr_array | None"
    indicators: "Indicators"
    sos: "Sets"
    _solver: "LinearSolver"
    _extended: "ExtendedSolver | None"  # it takes the place of `_solver`
    _data_names = ("rhs", *_BOUNDS, "entries")
    _is_final = False

    def __init__(
        self,
        constraints: Any,
        bounds: Any = None,
        integrality: ArrayLike | None = None,
        sense: str = "min",
        time_limit: float | None = None,
        gap: float = 0.0,
        costs: ArrayLike | None = None,
        offset: float = 0.0,
        names: Sequence[str] | None = None,
        row_names: Sequence[str] | None = None,
        quadratic: Any = None,
        indicators: Iterable[Any] = (),
        sos: Iterable[Any] = (),
    ) -> None:
        from argrad.solvers.milp.program import Constraints, Program
        from argrad.solvers.milp.solver import LinearSolver  # SciPy is slow to import

        if time_limit is not None:
            check_positive("time_limit", time_limit)
        gap = check_positive("gap", gap, or_zero=True)
        if bounds is None:
            bounds = (0.0, np.inf)
        elif hasattr(bounds, "lb"):
            bounds = (bounds.lb, bounds.ub)
        if not isinstance(bounds, Collection) or len(bounds) != 2:
            raise InputError(f"bounds must be a Bounds or a pair (lower, upper), not {bounds!r}.")
        names = None if names is None else tuple(names)
        given = dict(zip(("the lower bounds", "the upper bounds"), bounds, strict=True))
        given |= {"integrality": 0 if integrality is None else integrality, "costs": costs}
        *others, costs = arranged(names, given).values()
        columns = [frozen_copy(x) for x in others]
        matrix, row_lower, row_upper = stacked(
            constraints,
            max(x.size for x in columns),
            lambda a: arranged(names, given | {"A": a})["A"],
        )
        shape = check_shape(matrix.shape[1])
        if any(x.shape not in ((), (1,), shape) for x in columns):
            raise InputError(
                f"The constraints have {shape[0]} variables, but the lower bounds, upper bounds "
                f"and integrality have shapes {', '.join(str(x.shape) for x in columns)}."
            )
        lower, upper, kinds = (frozen_copy(np.broadcast_to(x, shape)) for x in columns)
        if not np.isin(kinds, (0, 1)).all():
            raise InputError(
                f"integrality must be 0 or 1, not {kinds[~np.isin(kinds, (0, 1))][0]:g}. Model a "
                "semi-continuous variable with a binary one."
            )
        if fault := _fault("bounds", lower, upper) or _fault("constraints", row_lower, row_upper):
            raise InputError(f"The model {fault}")
        costs = checked_objective(costs, offset, shape)
        if names is not None and (len(names),) != shape:
            raise InputError(f"There are {len(names)} names for {shape[0]} variables.")
        row_names = None if row_names is None else tuple(row_names)
        if row_names is not None and len(row_names) != len(row_lower):
            raise InputError(
                f"There are {len(row_names)} row_names for {len(row_lower)} constraints."
            )
        program = Program.scaled(
            Constraints(matrix, row_lower, row_upper, lower, upper, kinds == 1)
        )
        typical = costs if costs is None or sense == "min" else -costs
        quadratic, indicators, sos = symmetric(quadratic, shape[0], names), [*indicators], [*sos]
        extended, is_discrete = None, bool(program.integer.any() or sos)
        if quadratic is not None or indicators or sos:
            from argrad.solvers.milp.extended import ExtendedSolver
            from argrad.solvers.milp.logic import Logic

            is_binary = program.integer & (program.lower >= 0) & (program.upper <= 1)
            rows, variables = row_names or range(len(row_lower)), names or range(shape[0])
            indicators = checked_indicators(indicators, rows, variables, is_binary)
            logic = Logic(indicators, sos := checked_sets(sos, variables))
            extended = ExtendedSolver(convex(quadratic, sense, shape[0]), logic, time_limit, gap)
        self._define(
            (
                *([(matrix, row_lower, row_upper)], (lower, upper), kinds, sense, time_limit),
                *(gap, costs, offset, names, row_names),
                *((quadratic, indicators, sos) if extended else ()),
            ),
            *(shape, sense),
            matrix=matrix,
            entries=matrix.data,
            row_lower=row_lower,
            row_upper=row_upper,
            rhs=frozen_copy(np.where(program.row_upper < np.inf, row_upper, row_lower)),
            lower=lower,
            upper=upper,
            integrality=kinds,
            time_limit=time_limit,
            gap=gap,
            costs=costs,
            offset=float(offset),
            names=names,
            row_names=row_names,
            _solver=LinearSolver(program, typical, time_limit, gap),
            quadratic=quadratic,
            indicators=tuple(indicators),
            sos=tuple(sos),
            _extended=extended,
            _has_fixed=quadratic is not None,
            _is_exact=not gap,
            _is_convex=not is_discrete,
            _differentiable=() if is_discrete else self._data_names,
            _integers=program.integer,
            _largest=_largest(np.array([lower, upper]), program.integer),
        )

    @property
    def _kernel(self) -> Any:  # type: ignore[override]
        return self._pivoting if self._extended else self._solver.kernel

    @cached_property
    def _pivoting(self) -> Any:
        from argrad.solvers.qp.pivoting import kernel_for

        own: Any = self._extended
        found = kernel_for(self._within(self._bounds({})), own.hessian) if self._is_convex else None
        return vars(self).setdefault("_pivoting", found)  # compiled code holds the first's address

    def _fixed_part(self, w: Floats, data: Data) -> Floats:
        x = w.astype(np.float64, copy=False)
        return np.asarray(np.vecdot(x @ self._form, x) * (1 if self.sense == "min" else -1))

    @cached_property
    def _form(self) -> Any:
        """`quadratic`, dense if that is quicker."""
        own: Any = self.quadratic
        return own.toarray() if self._size**2 <= 10 * own.nnz + 10_000 else own

    def _fixed_slope(self, w: Floats) -> Floats:
        return np.asarray(2 * w @ self._form)

    def _replace(self, **changed: Any) -> "MILP":
        """With some other arguments."""
        names = list(inspect.signature(MILP.__init__).parameters)[1:]
        return MILP(**dict(zip(names, self._arguments, strict=False)) | changed)

    def _refuse_extended(self, user: str, remedy: str) -> None:
        """For code that reads the rows and the costs, and would miss the rest."""
        parts = {
            "a quadratic term": self._has_fixed,
            "indicators": self.indicators,
            "SOS": self.sos,
        }
        if self._extended:
            has = " and ".join(what for what, there in parts.items() if there)
            raise InputError(f"{user} needs a linear model, and this one has {has}. {remedy}")

    def _largest_with(self, data: dict[str, Array]) -> float:
        largest = self._largest
        for x in [data[name] for name in ("lower", "upper") if name in data]:
            is_known = backend_of(x).is_plain((x,))
            own = _largest(as_numpy(x), self._integers) if is_known else FLOAT32_INTEGERS
            largest = max(largest, own)
        return largest

    def _bounds(self, data: dict[str, Any]) -> list[Floats]:
        """Row lower, row upper, lower and upper, with this data, which may be a batch."""
        names = data.keys() & {"rhs", *_BOUNDS}
        given = {name: unrounded(data[name], getattr(self, name)) for name in names}
        if "rhs" in given:
            program, rhs = self._solver.program, given["rhs"]
            has_lower, has_upper = program.row_lower > -np.inf, program.row_upper < np.inf
            width = np.where(has_lower & has_upper, self.row_upper - self.row_lower, 0.0)
            is_below = has_lower | ~has_upper  # a row with no side has an rhs of -inf
            given.setdefault("row_lower", np.where(is_below, rhs - width, -np.inf))
            given.setdefault("row_upper", np.where(has_upper, rhs, np.inf))
        return [given.get(name, getattr(self, name)) for name in _BOUNDS]

    def _entries(self, data: Data) -> Floats | None:
        """Each instance's, if the data has any."""
        return unrounded(data["entries"], self.entries) if "entries" in data else None

    def _within(self, bounds: Sequence[Floats]) -> "Constraints":
        from argrad.solvers.milp.program import Constraints

        row_lower, row_upper, lower, upper = bounds
        return Constraints(self.matrix, row_lower, row_upper, lower, upper, self._integers)

    def _serve(self, costs: Floats, data: dict[str, Any], request: Request) -> Answers:
        if not data or not len(costs):
            if self._extended:
                return self._extended.finish(costs, self._within(self._bounds({})), self._kernel)
            return self._solver.solve(costs)
        entries, bounds = self._entries(data), self._bounds(data)
        invalid = np.zeros(len(costs), bool)
        if entries is not None:
            invalid |= ~np.isfinite(entries).all(1)
        for lower, upper in (bounds[:2], bounds[2:]):
            invalid |= _is_invalid(lower, upper).any(axis=-1)
        costs = np.where(invalid[:, None], np.nan, costs)
        pairs = zip(self._bounds({}), bounds, strict=True)
        bounds = [np.where(invalid[:, None], *pair) for pair in pairs]
        if entries is not None:
            entries = np.where(invalid[:, None], self.entries, entries)
        if self._extended:
            answers = self._extended.solve(costs, self._within(bounds), entries)
        elif entries is None or not entries.size:
            answers = self._solver.solve(costs, self._solver.program.within(*bounds))
        else:
            answers = self._solver.solve_each(costs, self._within(bounds), entries)
        answers.status[invalid] = Status.INVALID_DATA
        return answers

    def _pull_back(self, costs: Floats, data: Data, w: Floats, d: Floats) -> Data:
        from argrad.solvers.milp.sensitivity import pull_back

        own, entries = self._within(self._bounds(data)), self._entries(data)
        if self._extended:
            from argrad.solvers.qp.ranged import Ranged

            solved = Ranged(own, entries, self._extended.hessian, costs.astype(np.float64))
            return self._for_data(data, *solved.data_gradients(solved.pull(d.astype(np.float64))))
        found = pull_back(own, costs, w, d, entries)
        return self._for_data(data, found[:4], found.entries)

    def _for_data(
        self, data: Data, bounds: Sequence[Floats], entries: Callable[[Integers, Integers], Floats]
    ) -> Data:
        """Gradients for the data, from those for its `_bounds` and for places in the matrix."""
        found = dict(zip(_BOUNDS, bounds, strict=True))
        found["rhs"] = found["row_lower"] * ("row_lower" not in data)
        found["rhs"] += found["row_upper"] * ("row_upper" not in data)
        if "entries" in data:
            found["entries"] = entries(*self.matrix.tocoo().coords)
        return found

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        if status == Status.INVALID_DATA:
            bounds = self._bounds(data)
            fault = _fault("constraints", *bounds[:2]) or _fault("bounds", *bounds[2:])
            return fault or "has NaN or an infinity in its matrix, which must be finite."
        if status == Status.UNBOUNDED:
            return "is unbounded: its objective improves without end. Bound the variables."
        return "is infeasible: no point meets the constraints, with any forbidden variables at 0."

    def _admitted(self, w: Floats, data: dict[str, Any], is_half: bool) -> Floats:
        is_coarse = any(x.dtype.kind == "f" and x.itemsize < 8 for x in data.values())
        bounds = self._bounds(data)
        if self._extended and any(self._extended.logic):
            bounds = self._extended.logic.linear_at(w, bounds)
        if (entries := self._entries(data)) is None or not entries.size:
            return self._label_check.admitted(w, bounds, is_half, is_coarse)
        own, units = self._within(bounds), self._solver.program.units

        def admitted(rows: slice) -> Floats:
            whole, count = own.joined(entries, rows), len(w[rows])
            check = LinearCheck(whole.matrix, whole.integer, np.tile(units, count))
            bounds = [getattr(whole, name) for name in _BOUNDS]
            return check.admitted(w[rows].reshape(1, -1), bounds, is_half, is_coarse)

        if not np.isnan(together := admitted(slice(None))).any():
            return together.reshape(w.shape)
        return np.vstack([admitted(slice(row, row + 1)) for row in range(len(w))])

    @cached_property
    def _label_check(self) -> LinearCheck:
        return LinearCheck(self.matrix, self._integers, self._solver.program.units)

    def __repr__(self) -> str:
        names = self.names or ()
        shown = ", ".join(names if len(names) <= 6 else (*names[:4], "...", names[-1]))
        extras = ", a quadratic term" * self._has_fixed
        extras += "".join(
            f", {len(x)} {k}" for k in ("indicators", "sos") if (x := getattr(self, k))
        )
        return (
            f"<MILP: {self.sense} over {self._size} variables{shown and f' ({shown})'}, "
            f"{int(self.integrality.sum())} of them integer, with {len(self.rhs)} constraints"
            f"{extras}>"
        )


def _largest(bounds: Floats, integers: NDArray[np.bool_]) -> float:
    """A variable that is continuous or has no bound asks for float32 at most."""
    sizes = abs(bounds.astype(np.float64))
    is_counted = integers & (sizes < NO_LIMIT)
    return float(np.where(is_counted, sizes, np.fmin(sizes, FLOAT32_INTEGERS)).max(initial=0.0))


def checked_objective(
    costs: ArrayLike | None, offset: object, shape: tuple[int, ...]
) -> Floats | None:
    if not isinstance(offset, Real) or not math.isfinite(offset):
        raise InputError(f"offset must be a finite number, not {offset!r}.")
    if costs is None:
        return None
    own: Floats = frozen_copy(costs)
    if own.shape != shape or not np.isfinite(own).all():
        raise InputError(
            f"costs must be {math.prod(shape)} finite numbers, not {own} of shape {own.shape}."
        )
    return own


def _is_invalid(lower: Floats, upper: Floats) -> NDArray[np.bool_]:
    return ~((lower < np.inf) & (upper > -np.inf))


def _fault(name: str, lower: Floats, upper: Floats) -> str:
    for i in np.flatnonzero(_is_invalid(lower, upper)):
        return (
            f"has entry {i} of the {name} from {lower[i]} to {upper[i]}. Each side must be a "
            "number, or -inf below and +inf above for no limit."
        )
    return ""

"""Any mixed-integer linear program."""

import time
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from argrad._arrays import Array, Output
from argrad.errors import InputError, check_positive
from argrad.problems._base import Problem, check_shape, frozen_copy
from argrad.problems._minimizer import Minimizer, parse_request
from argrad.solvers.answers import Answer, Answers, Floats, Status, are_valid


class MILP(Problem):
    """A mixed-integer linear program, given as to `scipy.optimize.milp` and solved with no gap.

    `constraints` is a LinearConstraint, a tuple (A, lower, upper), or a list of those. `bounds` is
    a Bounds or a pair (lower, upper); by default variables are 0 or more. `integrality` is 1 for an
    integer variable and 0 for a continuous one. The worst infinite cost holds a variable at zero.
    `time_limit` is in seconds for each instance. `costs` and `offset` are the model's own objective,
    if it has one, and `names` has a name for each variable.
    """

    time_limit: float | None
    costs: Floats | None
    offset: float
    names: tuple[str, ...] | None
    _model: Any

    def __init__(
        self,
        constraints: Any,
        bounds: Any = None,
        integrality: Any = None,
        sense: str = "min",
        time_limit: float | None = None,
        gap: float = 0.0,
        costs: Any = None,
        offset: float = 0.0,
        names: Sequence[str] | None = None,
    ) -> None:
        from argrad.solvers import highs  # SciPy and HiGHS are slow to import

        if time_limit is not None:
            check_positive("time_limit", time_limit)
        if bounds is None:
            bounds = (0.0, np.inf)
        elif hasattr(bounds, "lb"):
            bounds = (bounds.lb, bounds.ub)
        if not isinstance(bounds, Collection) or len(bounds) != 2:
            raise InputError(f"bounds must be a Bounds or a pair (lower, upper), not {bounds!r}.")
        columns = [frozen_copy(x) for x in (*bounds, 0 if integrality is None else integrality)]
        matrix, row_lower, row_upper = _stack(constraints, max(x.size for x in columns))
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
        _check_range("bounds", lower, upper)
        _check_range("constraints", row_lower, row_upper)
        integer = kinds == 1
        # HiGHS expects whole bounds on integer variables.
        tight = np.where(integer, [np.ceil(lower - 1e-9), np.floor(upper + 1e-9)], [lower, upper])
        self._define(
            (
                *([(matrix, row_lower, row_upper)], (lower, upper), kinds, sense, time_limit),
                *(gap, costs, offset, names),
            ),
            *(shape, sense),
            time_limit=time_limit,
            matrix=matrix,
            row_lower=row_lower,
            row_upper=row_upper,
            lower=lower,
            upper=upper,
            integrality=kinds,
            costs=None if costs is None else frozen_copy(costs),
            offset=float(offset),
            names=None if names is None else tuple(names),
            _model=highs.Model.scaled(matrix, row_lower, row_upper, *tight, integer),
        )

    def _minimize(self, costs: Floats, data: dict[str, Any]) -> Answers:
        from argrad.solvers import highs

        def solve(row: int) -> Answer:
            if not are_valid(costs[row]):
                return Answer(Status.INVALID_COSTS)
            limits = highs.Limits(time.monotonic() + (self.time_limit or np.inf))
            return highs.minimize(self._model, costs[row], limits)

        answers = Answers(costs)
        highs.solve_each(solve, range(len(costs)), answers)
        return answers

    def _explain(self, status: Status, data: dict[str, Any]) -> str:
        if status == Status.UNBOUNDED:
            return "is unbounded: its objective improves without end. Bound the variables."
        return "is infeasible: no point meets the constraints, with any forbidden variables at 0."

    def _may_be_solutions(self, w: Array, solve: Minimizer) -> Array:
        return solve.ask("check", w, (Output(integer=True),))[0] > 0

    def run_on_host(self, request: str, *arrays: Array) -> tuple[Array, ...]:
        if parse_request(request).job != "check":
            return super().run_on_host(request, *arrays)
        # Loose enough for solutions that were stored in half precision.
        admitted = self._model.admits(arrays[0].reshape(-1, *self.shape), tolerance=1e-2)
        return (admitted.astype(np.int32).reshape(arrays[0].shape[:-1]),)


def _stack(constraints: Any, variables: int) -> tuple[Any, Floats, Floats]:
    from scipy import sparse
    from scipy.optimize import LinearConstraint

    def convert(one: Any) -> Any:
        return one if isinstance(one, LinearConstraint) else LinearConstraint(*one)

    def readings() -> Any:
        """Three things are one (A, lower, upper) if they can be, as in SciPy."""
        if isinstance(constraints, LinearConstraint):
            return [constraints]
        if constraints is not None and len(constraints) == 3:
            try:
                return [convert(constraints)]
            except (TypeError, ValueError):
                pass
        return [convert(one) for one in constraints or ()]

    try:
        blocks = readings() or [LinearConstraint(np.empty((0, variables)))]
        matrix = sparse.vstack([sparse.csr_array(block.A) for block in blocks], format="csr")
    except (TypeError, ValueError) as error:
        raise InputError(
            "constraints must be a LinearConstraint, a tuple (A, lower, upper) or a list of those, "
            f"all over the same variables: {error}"
        ) from error
    if not np.isfinite(matrix.data).all():
        raise InputError("The constraint matrix must be finite, but holds NaN or an infinity.")
    lower, upper = np.concatenate([(block.lb, block.ub) for block in blocks], axis=1)
    return matrix.copy(), lower, upper


def _check_range(name: str, lower: Floats, upper: Floats) -> None:
    if (bad := ~((lower < np.inf) & (upper > -np.inf))).any():
        i = bad.argmax()
        raise InputError(
            f"Entry {i} of the {name} is from {lower[i]} to {upper[i]}. Each side must be a "
            "number, or -inf below and +inf above for no limit."
        )

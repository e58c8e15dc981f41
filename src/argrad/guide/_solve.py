"""One solve, timed."""

from __future__ import annotations

import math
import time
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from argrad._runtime.answers import Status
from argrad._runtime.files import PathLike
from argrad._runtime.threads import interruptibly
from argrad.errors import InputError, SolverError, check_positive
from argrad.guide._model import names_of, to_scip
from argrad.guide._policy import Policy
from argrad.guide.instances import instance, program_of
from argrad.guide.plugins.part import FallbackWarning, warm_up
from argrad.problems import MILP

if TYPE_CHECKING:
    from pyscipopt import Model

_ENDINGS = {"inforunbd": "infeasible or unbounded", "timelimit": "time limit"}
_ENDINGS |= {"userinterrupt": "interrupted"}
_DECIDED = ("optimal", "infeasible", "unbounded", "infeasible or unbounded")


class Result(NamedTuple):
    """The outcome of one solve.

    Attributes:
        status: "optimal", "infeasible", "unbounded", "time limit" or another of SCIP's.
        objective: Of the best solution, or NaN without one.
        bound: The dual bound.
        seconds: CPU time, the policy's own included.
        nodes: Of the branch-and-bound tree.
        failures: Each part that fell back to SCIP's rule, and why.
        solution: The value of each variable, by name.
    """

    status: str
    objective: float
    bound: float
    seconds: float
    nodes: float
    failures: dict[str, str]
    solution: dict[str, float] | None = None

    @property
    def is_decided(self) -> bool:
        return self.status in _DECIDED

    def contradicts(self, other: Result) -> bool:
        """Whether both cannot be right: each places the optimum between its bound and objective."""
        if self.is_decided and other.is_decided:
            if self.status not in other.status and other.status not in self.status:
                return True
            if self.status != "optimal":
                return False
        elif self.status == "infeasible" or other.status == "infeasible":
            return not (math.isnan(self.objective) and math.isnan(other.objective))
        ends = np.sort([(self.bound, self.objective), (other.bound, other.objective)])
        low, high = ends[:, 0].max(), ends[:, 1].min()  # NaN without a solution
        return bool(low - high > 1e-6 * max(1, abs(low)))


def solve(
    problem: MILP | PathLike, policy: Policy | None = None, *, time_limit: float | None = None
) -> Result:
    """Solve one instance with SCIP. A limit or infeasibility shows in the result's `status`.

    Args:
        problem: A `MILP` with `costs`, or an MPS or LP file.
        policy: From `learn` or `load`; None is SCIP's defaults.
        time_limit: CPU seconds.

    Example:
        >>> (milp,) = ag.guide.generate("knapsack", size=(3, 20))
        >>> ag.guide.solve(milp, time_limit=60).status
        'optimal'
    """
    limit = math.inf if time_limit is None else check_positive("time_limit", time_limit)
    problem = instance(problem)
    model = to_scip(problem)
    result = timed(model, policy := checked(policy or Policy()), limit)
    if result.status == "error":
        if not policy.used:
            raise SolverError(f"{result.failures['SCIP']} Rescaling the model may help.")
        message = f"The policy made SCIP fail ({result.failures['SCIP']}). Its defaults take over."
        warnings.warn(message, FallbackWarning, stacklevel=2)
        return solve(problem, time_limit=time_limit)._replace(failures=result.failures)
    if math.isnan(result.objective):
        return result
    values = map(model.getVal, sorted(model.getVars(), key=lambda x: x.getIndex()))
    exact = np.where(problem.integrality, np.round(x := np.fromiter(values, float)), x) + 0.0
    return result._replace(solution=dict(zip(names_of(problem), exact.tolist(), strict=True)))


def checked(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        raise InputError(f"Expected a Policy, not {policy!r}. For a file, use guide.load.")
    return policy


def timed(model: Model, policy: Policy, limit: float) -> Result:
    warm_up(*policy.used)
    began = time.process_time()
    guard = policy.attach(model)
    # SCIP's CPU clock is slow to read, so use its wall clock, and resume if that ran out first.
    while True:
        left = max(limit - (time.process_time() - began), 0.0)
        model.setParam("limits/time", min(model.getSolvingTime() + left, 1e20))
        try:
            model.optimize()
        except Exception as error:  # PySCIPOpt has no class of its own for SCIP's errors
            return Result("error", math.nan, math.nan, min(limit, 1e6), 0, {"SCIP": str(error)})
        seconds = time.process_time() - began
        if model.getStatus() != "timelimit" or seconds > 0.95 * limit:
            break
    status = _ENDINGS.get(model.getStatus(), model.getStatus())
    has_solution = model.getNSols() and "unbounded" not in status
    bound = model.getDualbound()
    return Result(
        status,
        model.getObjVal() if has_solution else math.nan,
        math.copysign(math.inf, bound) if model.isInfinity(abs(bound)) else bound,
        limit if status == "time limit" else seconds,
        model.getNTotalNodes(),
        guard.failures,
    )


def solve_on_highs(problem: MILP, limit: float) -> Result:
    """With one thread and no gap, like SCIP. It reports no nodes."""
    from argrad.solvers.milp import highs

    costs, sign = np.asarray(problem.costs), 1 if problem.sense == "min" else -1
    program, limits = program_of(problem), highs.Limits(time.monotonic() + limit)
    began = time.process_time()
    answer = interruptibly(lambda _: highs.minimize(program, sign * costs, limits))
    status, x = Status(answer.status), answer.solution
    seconds = limit if status == Status.TIME_LIMIT else time.process_time() - began
    objective = math.nan if x is None else float(costs @ x + problem.offset)
    bound = objective if status == Status.OPTIMAL else -sign * math.inf
    return Result(status.name.lower().replace("_", " "), objective, bound, seconds, math.nan, {})

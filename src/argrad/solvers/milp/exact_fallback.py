"""A second search for one instance, in which exact arithmetic settles the unresolved nodes.

The instance gets a presolve of its own. The compiled search calls back with each node that it can
neither prune nor branch on, and the `rational` search solves that node's whole subtree.
"""

import ctypes
from collections.abc import Callable
from functools import cached_property

import numpy as np

from argrad._runtime.answers import Answer, Floats, Status
from argrad._runtime.memory import read_array
from argrad._runtime.threads import Cancellation, cancellation
from argrad.solvers.milp.node import OPEN, PRUNED, UNRESOLVED
from argrad.solvers.milp.prepare import Preparation
from argrad.solvers.milp.program import Program
from argrad.solvers.milp.rational import RationalSearch, UnboundedError
from argrad.solvers.milp.state import LP, Job

_WORK_PER_FRACTION = 2500  # of the compiled search, in the time of one rational operation
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class _ExactSolver:
    def __init__(self, program: Program, costs: Floats, scale: Floats, work: float) -> None:
        self._program, self._costs, self._scale, self._work = program, costs, scale, work
        self.stop = cancellation() or Cancellation()
        self.found = np.empty(len(costs))
        self.error: BaseException | None = None

    @cached_property
    def _search(self) -> RationalSearch:
        return RationalSearch(self._program, self._costs, self._spend)

    def _spend(self, operations: int) -> None:
        self.stop.check()
        self._work -= operations * _WORK_PER_FRACTION
        if self._work < 0:
            raise TimeoutError

    def solve_node(self, address: int) -> int:
        """OPEN if the node holds a better solution, which is then in `found`."""
        try:
            lp, program = LP.read(address), self._program
            job = Job.read(lp.job)
            lower, upper, best = (
                read_array(x, job.n, float) for x in (lp.lower, lp.upper, job.best)
            )
            x = self._search.better(
                np.where(program.integer, lower, program.lower),
                np.where(program.integer, upper, program.upper),
                best * self._scale if job.has_best else None,
            )
            if x is None:
                return PRUNED
            self.found[:] = x / self._scale
        except BaseException as error:  # none can pass through compiled code
            self.error = error
            return UNRESOLVED
        return OPEN


def search_exactly(
    program: Program, costs: Floats, work: Floats, rule: Callable[[int], int] | None
) -> Answer:
    """`work` is as for a `Preparation`. If it runs out: FAILED, with any solution so far."""
    program, costs = program.without(costs == np.inf), np.where(costs == np.inf, 0.0, costs)
    prepared = Preparation(program, [], varying=False, work=work, rule=rule)
    exact = _ExactSolver(program, costs, prepared.scale, work.sum())
    callback = _CALLBACK(exact.solve_node)
    status, x, job, _ = prepared.search_once(
        costs,
        deadline_at=exact.stop.deadline_at,
        exact_solver=ctypes.cast(callback, ctypes.c_void_p).value,
        exact_solution=exact.found,
        earned_work=work[1],
    )
    exact.stop.check()
    if isinstance(exact.error, UnboundedError):
        outcome = search_exactly(program, 0 * costs, work, rule).status
        return Answer(Status.UNBOUNDED if outcome == Status.OPTIMAL else outcome)
    if not isinstance(exact.error, TimeoutError | OverflowError | None):
        raise exact.error
    is_proved = status in (Status.OPTIMAL, Status.INFEASIBLE)
    return Answer(Status(status) if is_proved else Status.FAILED, x if job.has_best else None)

"""Mixed-integer linear programs on HiGHS, with no gap unless asked, and every answer checked.

HiGHS's tolerances are absolute, so rows, variables and costs are rescaled by powers of two. An
instance never starts from the one before it, so its answer does not depend on that.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import highspy
import numpy as np

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Status
from argrad._runtime.threads import Cancellation, cancellation, for_each
from argrad.solvers.milp.presolve import presolve
from argrad.solvers.milp.program import SAMPLE_SEED, TOLERANCE, Program
from argrad.solvers.milp.scaling import by_row, row_factors, rows_of_entries

_COST_EXPONENT = 19  # the largest cost is scaled to just under 2**19
_WIDE_RANGE = 1e5
_HEADROOM = 100.0  # huge costs are first clipped to this many times those in play
_DUAL, _PRIMAL = 1, 4  # values of simplex_strategy
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_abs_gap": 0.0,
    "small_matrix_value": 1e-12,
}
# HiGHS's own tolerances are quicker and steadier; the tightest serve when a check fails.
_TOLERANCES = (
    {"mip_feasibility_tolerance": 1e-6, "primal_feasibility_tolerance": 1e-7},
    {"mip_feasibility_tolerance": 1e-10, "primal_feasibility_tolerance": 1e-10},
)
_ENDINGS = {
    highspy.HighsModelStatus.kOptimal: Status.OPTIMAL,
    highspy.HighsModelStatus.kInfeasible: Status.INFEASIBLE,
    highspy.HighsModelStatus.kUnbounded: Status.UNBOUNDED,
    highspy.HighsModelStatus.kUnboundedOrInfeasible: Status.UNBOUNDED,
    highspy.HighsModelStatus.kTimeLimit: Status.TIME_LIMIT,
    highspy.HighsModelStatus.kSolutionLimit: Status.TIME_LIMIT,  # the limit on nodes
}

_handles = threading.local()


def finish_stalled(solve: Callable[[int], Answer], answers: Answers) -> None:
    """Record `solve(row)` for each row that a kernel has left STALLED.

    HiGHS fixes its number of workers per thread at first use, and those do not survive a fork. So
    it runs on the pool's threads only, and the caller's own use of HiGHS is left alone.
    """
    rows = np.flatnonzero(answers.status == STALLED).tolist()
    for_each(lambda row: answers.record(row, solve(row)), rows, here=False)


class Limits(NamedTuple):
    """When to stop, with the status TIME_LIMIT. The deadline is by `time.monotonic`."""

    deadline: float = np.inf
    nodes: int | None = None
    gap: float = 0.0  # reaching this gives the status WITHIN_GAP instead


class Start(NamedTuple):
    """Where to begin: for a mixed-integer program a solution, for a linear one a basis."""

    solution: Floats | None = None
    basis: Any = None
    presolve: bool = True
    strategy: int = _DUAL
    pivots: int | None = None  # after this many, give up
    otherwise: "Start | None" = None  # and begin again from here


_COLD = Start()


def is_delicate(model: Program, costs: Floats) -> bool:
    """Whether the tolerances of HiGHS, about 1e-6 of the largest numbers, could hide a step."""
    if not model.integer.any():
        return _range(model) > _WIDE_RANGE**2
    costs = abs(costs[model.integer & (costs < np.inf)])
    has_fine_costs = (costs > 1000 * _WIDE_RANGE).any() and (costs == np.floor(costs)).all()
    bounds = np.nan_to_num(np.abs([model.lower, model.upper])[:, model.integer], posinf=0.0)
    return bool(_range(model) > _WIDE_RANGE or has_fine_costs or bounds.max() > 1000 * _WIDE_RANGE)


def _range(model: Program) -> float:
    """The widest ratio of the numbers in a row. Its side counts for less, as it is a sum."""
    entries = abs(model.matrix.data) * model.units[model.matrix.indices]
    smallest, largest = (by_row(f, entries, model.matrix, 1) for f in (np.minimum, np.maximum))
    sides = np.nan_to_num(np.abs([model.row_lower, model.row_upper]), posinf=0.0).max(axis=0)
    return float((np.maximum(largest, sides / 100) / smallest).max(initial=1.0))


def best_start(model: Program, direction: Floats, limits: Limits) -> Start:
    """The start of a linear program that takes fewest pivots on sample costs near `direction`.

    Presolve costs about as much again as the pivots after it, and so does a denser basis.
    """
    rng = np.random.default_rng(SAMPLE_SEED)
    centre, sample = (direction * rng.uniform(1 - s, 1 + s, len(direction)) for s in (0.1, 0.5))
    highs = _run(model, centre, limits, _COLD, _TOLERANCES[0])
    if highs is None or highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return _COLD
    basis, best, least = highs.getBasis(), _COLD, 2 * highs.getInfo().simplex_iteration_count

    def pivots(start: Start) -> float:
        highs = _run(model, sample, limits, start, _TOLERANCES[0])
        is_solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return float(highs.getInfo().simplex_iteration_count if is_solved else np.inf)

    if (count := pivots(Start(presolve=False, pivots=least + 1))) < np.inf:
        best, least = Start(presolve=False), int(count)
    # A caller's costs may be unlike the sample, so the basis gets only so many pivots.
    warm = Start(basis=basis, pivots=least + 1, otherwise=best)
    for strategy in (_DUAL, _PRIMAL):
        if (count := pivots(Start(basis=basis, strategy=strategy, pivots=least // 2 + 1))) < np.inf:
            best, least = warm._replace(strategy=strategy), 2 * int(count)
    return best


def minimize(model: Program, costs: Floats, limits: Limits, start: Start = _COLD) -> Answer:
    """One instance. A variable that costs +inf is held at zero."""
    costs = costs.astype(np.float64)
    if (forbidden := costs == np.inf).any():
        model, costs[forbidden] = model.without(forbidden), 0.0
    answer = _checked(model, costs, limits, start)
    if answer.status == Status.UNBOUNDED:  # HiGHS may say so of a model that has no solution
        feasibility = _checked(model, np.zeros_like(costs), limits).status
        return answer if feasibility == Status.OPTIMAL else Answer(feasibility)
    return _refine(model, costs, answer, limits) if answer.status == Status.OPTIMAL else answer


def _refine(model: Program, costs: Floats, answer: Answer, limits: Limits) -> Answer:
    """Solve again while huge costs, on variables that rest where those want them, hide the others.

    An optimum for clipped costs that leaves those variables at rest is optimal for the true costs.
    """
    rest = np.where(costs > 0, model.lower, model.upper)
    largest, headroom = np.abs(costs).max(), _HEADROOM
    while True:
        ceiling = headroom * np.abs(costs[answer.solution != rest]).max(initial=0.0)
        if not 0 < ceiling < largest / _HEADROOM:
            return answer
        again = _checked(model, np.clip(costs, -ceiling, ceiling), limits._replace(gap=0.0))
        if again.status == Status.TIME_LIMIT:
            return answer._replace(status=Status.TIME_LIMIT, gap=np.inf)
        if again.solution is not None and (again.solution == rest)[np.abs(costs) > ceiling].all():
            answer, largest, headroom = again, ceiling, _HEADROOM
        else:
            headroom *= _HEADROOM


def _checked(model: Program, costs: Floats, limits: Limits, start: Start = _COLD) -> Answer:
    """Try the second settings if the first fail a check, or to confirm a delicate verdict."""
    given, needs_both = model, False
    if model.integer.any() and is_delicate(model, costs):
        given = presolve(model)
        needs_both = is_delicate(given, costs)
    if given.is_crossed():
        return Answer(Status.INFEASIBLE)
    known = [x for x in (start.solution,) if x is not None and model.contains(x)]
    answers: list[Answer] = []
    for tolerances in _TOLERANCES:
        answer = _attempt(model, given, costs, limits, start, tolerances)
        if answer.status in (Status.TIME_LIMIT, Status.WITHIN_GAP):
            return answer
        known += [] if answer.solution is None else [answer.solution]
        answers = [each for each in (*answers, answer) if _stands(each, model, costs, known)]
        if answers and not needs_both:
            break
        start = Start(solution=known[-1] if known else None, presolve=not needs_both)
    complaint = ArithmeticError("HiGHS missed a solution; rescale the model's largest numbers")
    return answers[0] if answers else Answer(Status.FAILED, cause=answer.cause or complaint)


def _stands(answer: Answer, model: Program, costs: Floats, known: list[Floats]) -> bool:
    """Whether none of the known solutions refutes it."""
    if answer.status == Status.OPTIMAL and (x := answer.solution) is not None:
        return all(costs @ (x - other) <= _least_gain(model, costs, x) for other in known)
    return answer.status == Status.UNBOUNDED or (answer.status == Status.INFEASIBLE and not known)


def _least_gain(model: Program, costs: Floats, x: Floats) -> float:
    is_whole = (model.integer & (costs == np.floor(costs)) & (abs(costs) < 2**53)) | (costs == 0)
    typical = abs(costs * model.units).max() / 512
    return 0.5 if is_whole.all() else float(TOLERANCE * (abs(costs) @ abs(x) + typical))


def _attempt(
    model: Program,
    given: Program,
    costs: Floats,
    limits: Limits,
    start: Start,
    tolerances: dict[str, float],
) -> Answer:
    """Solve `given`, which has the solutions of `model`, and check the answer against that."""
    highs = _run(given, costs, limits, start, tolerances)
    if highs is None:
        return _failure("HiGHS refuses the model; rescale any row whose entries span 1e15 or more")
    status, info = _ENDINGS.get(highs.getModelStatus(), Status.FAILED), highs.getInfo()
    if status == Status.INFEASIBLE and given.integer.any() and _range(given) > 1000 * _WIDE_RANGE:
        return _failure("HiGHS finds no solution, but may miss one; rescale the largest numbers")
    if status in (Status.INFEASIBLE, Status.UNBOUNDED):
        return Answer(status)
    if status == Status.FAILED:
        return _failure(f"HiGHS ended with {highs.modelStatusToString(highs.getModelStatus())!r}")
    has_solution, is_mixed = info.primal_solution_status > 0, model.integer.any()
    bound = info.mip_dual_bound / _cost_factor(costs * _units(given)) if is_mixed else -np.inf
    raw = np.array(highs.getSolution().col_value) * _units(given)
    x = np.clip(np.where(model.integer, np.round(raw), raw), model.lower, model.upper) + 0.0
    feasible = has_solution and model.contains(x)
    if has_solution and is_mixed and not (feasible or model.integer.all()):
        refitted = _checked(model.with_integers_at(x), costs, Limits()).solution
        x = x if refitted is None else refitted
        feasible = model.contains(x)
    gap = max(costs @ x - bound, 0.0) / abs(costs @ x) if costs @ x else np.inf
    if status == Status.TIME_LIMIT:
        return Answer(status, x, gap) if feasible else Answer(status)
    # Nearly whole numbers can promise more than their rounding gives, and so prune the optimum.
    if feasible and costs @ (x - raw) <= _least_gain(model, costs, x):
        is_short = limits.gap and TOLERANCE < gap < np.inf
        return Answer(Status.WITHIN_GAP, x, gap) if is_short else Answer(status, x)
    failure = _failure("the answer of HiGHS fails the check; rescale the model's largest numbers")
    return failure._replace(solution=x if feasible else None)


def _failure(complaint: str) -> Answer:
    return Answer(Status.FAILED, cause=ArithmeticError(complaint))


def _units(model: Program) -> Floats:
    """In which HiGHS gets the variables. It copes with those that are only a little off."""
    return model.units if (abs(np.log2(model.units)) > 7).any() else np.ones(len(model.units))


def _cost_factor(costs: Floats) -> float:
    return float(np.ldexp(1.0, min(_COST_EXPONENT - np.frexp(np.abs(costs).max())[1], 1000)))


def _handle(timed: bool) -> Any:
    # HiGHS adds up the time of all runs of one object, so a timed run gets its own.
    if timed or getattr(_handles, "pid", None) != os.getpid():
        _handles.pid, _handles.highs = os.getpid(), highspy.Highs()
        for option, value in _OPTIONS.items():
            _handles.highs.setOptionValue(option, value)
    return _handles.highs


def _run(
    model: Program, costs: Floats, limits: Limits, start: Start, tolerances: dict[str, float]
) -> Any:
    highs, matrix, units = _handle(timed=limits.deadline < np.inf), model.matrix, _units(model)
    entries, factor, costs = matrix.data, np.ones(matrix.shape[0]), costs * units
    if (units != 1).any():
        entries = entries * units[matrix.indices]
        factor = row_factors(entries, matrix)
        entries *= factor[rows_of_entries(matrix)]
    options = {
        **tolerances,
        "time_limit": max(limits.deadline - time.monotonic(), 0.0),
        "mip_max_nodes": limits.nodes or highspy.kHighsIInf,
        "simplex_iteration_limit": start.pivots or highspy.kHighsIInf,
        "mip_rel_gap": limits.gap,
        "presolve": "choose" if start.presolve else "off",
        "simplex_strategy": start.strategy,
        "mip_heuristic_run_feasibility_jump": matrix.nnz > 10_000,  # it would dwarf a small solve
    }
    for option, value in options.items():
        highs.setOptionValue(option, value)
    passed = highs.passModel(
        *(len(costs), matrix.shape[0], matrix.nnz),
        *(highspy.MatrixFormat.kRowwise, highspy.ObjSense.kMinimize, 0.0),
        *(costs * _cost_factor(costs), model.lower / units, model.upper / units),
        *(model.row_lower * factor, model.row_upper * factor),
        *(matrix.indptr, matrix.indices, entries, model.integer.astype(np.int32)),
    )
    if passed == highspy.HighsStatus.kError:
        return None
    if start.basis is not None:
        highs.setBasis(start.basis)
    if start.solution is not None:
        highs.setSolution(len(costs), np.arange(len(costs)), start.solution / units)
    # A running HiGHS keeps reading its time limit; callbacks would take the GIL at every pivot.
    with (cancellation() or Cancellation()).through(
        lambda: highs.setOptionValue("time_limit", 0.0)
    ):
        highs.run()
    if start.otherwise and highs.getModelStatus() == highspy.HighsModelStatus.kIterationLimit:
        return _run(model, costs / units, limits, start.otherwise, tolerances)
    return highs

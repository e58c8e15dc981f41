"""Mixed-integer linear programs on HiGHS, with no gap unless asked, and every answer checked.

HiGHS's tolerances are absolute, so rows, variables and costs are rescaled by powers of two. An
instance never starts from the one before it, so its answer does not depend on that.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import highspy
import numpy as np
from scipy import sparse

from argrad._runtime.answers import STALLED, Answer, Answers, Floats, Integers, Status
from argrad._runtime.threads import Cancellation, cancellation, for_each
from argrad.solvers.milp.presolve import presolve
from argrad.solvers.milp.program import SAMPLE_SEED, TOLERANCE, Constraints, Program
from argrad.solvers.milp.scaling import row_factors, rows_of_entries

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


def finish_rows(
    solve: Callable[[int], Answer],
    answers: Answers,
    statuses: Sequence[int] = (STALLED, Status.FAILED),
) -> None:
    """Record `solve(row)` for each row that a kernel has left with one of these statuses.

    HiGHS fixes its number of workers per thread at first use, and those do not survive a fork. So
    it runs on the pool's threads only, and the caller's own use of HiGHS is left alone.
    """
    rows = np.flatnonzero(np.isin(answers.status, statuses)).tolist()
    for_each(lambda row: answers.record(row, solve(row)), rows, here=False)


class Limits(NamedTuple):
    """When to stop, with the status TIME_LIMIT. The deadline is by `time.monotonic`."""

    deadline: float = np.inf
    nodes: int | None = None
    gap: float = 0.0  # reaching this gives the status WITHIN_GAP instead
    exact_costs: bool = True  # if the costs are integers, then a gain of 1 must not be missed


class Start(NamedTuple):
    """Where to begin: for a mixed-integer program a solution, for a linear one a basis."""

    solution: Floats | None = None
    basis: highspy.HighsBasis | None = None
    presolve: bool = True
    strategy: int = _DUAL
    pivots: int | None = None  # after this many, give up
    otherwise: "Start | None" = None  # and begin again from here


_COLD = Start()


class _Scaled(NamedTuple):
    """A program and costs as HiGHS gets them."""

    units: Floats  # a variable of the program is this times that of HiGHS
    cost_factor: float
    entries: int
    arguments: tuple[object, ...]  # of `passModel`


def is_ill_scaled(model: Program, costs: Floats, exact_costs: bool = True) -> bool:
    """Whether the tolerances of HiGHS, about 1e-6 of the largest numbers, could hide a unit."""
    if not model.integer.any():
        return model.coefficient_range > _WIDE_RANGE**2
    costs = abs(costs[model.integer & (costs < np.inf)])
    has_large_costs = (costs > 1000 * _WIDE_RANGE).any() and (costs == np.floor(costs)).all()
    bounds = np.nan_to_num(np.abs([model.lower, model.upper])[:, model.integer], posinf=0.0)
    has_large_numbers = (exact_costs and has_large_costs) or bounds.max() > 1000 * _WIDE_RANGE
    return bool(model.coefficient_range > _WIDE_RANGE or has_large_numbers)


def best_start(model: Program, direction: Floats, limits: Limits) -> Start:
    """The start of a linear program that takes fewest pivots on sample costs near `direction`.

    Presolve costs about as much again as the pivots after it, and so does a denser basis.
    """
    rng = np.random.default_rng(SAMPLE_SEED)
    centre, sample = (
        _scaled(model, direction * rng.uniform(1 - s, 1 + s, len(direction))) for s in (0.1, 0.5)
    )
    highs = _run(centre, limits, _COLD, _TOLERANCES[0])
    if highs is None or highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return _COLD
    basis, best, fewest = highs.getBasis(), _COLD, 2 * highs.getInfo().simplex_iteration_count

    def pivots(start: Start) -> float:
        highs = _run(sample, limits, start, _TOLERANCES[0])
        if highs is None or highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return np.inf
        return float(highs.getInfo().simplex_iteration_count)

    if (count := pivots(Start(presolve=False, pivots=fewest + 1))) < np.inf:
        best, fewest = Start(presolve=False), int(count)
    # A caller's costs may be unlike the sample, so the basis gets only so many pivots.
    warm = Start(basis=basis, pivots=fewest + 1, otherwise=best)
    for strategy in (_DUAL, _PRIMAL):
        count = pivots(Start(basis=basis, strategy=strategy, pivots=fewest // 2 + 1))
        if count < np.inf:
            best, fewest = warm._replace(strategy=strategy), 2 * int(count)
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


def solve_with_basis(
    model: Constraints, vectors: Floats, tolerance: float
) -> tuple[Integers, Floats] | None:
    """For a scaled linear program and the costs vectors[0]: an optimal basis B, or None.

    Returns its nonbasic variables, columns before rows, and v with B'v = g for each vector g.
    `tolerance` is that of the reduced costs, relative to the largest cost.
    """
    (m, n), kinds = model.matrix.shape, highspy.HighsBasisStatus
    sizes = np.ldexp(1.0, np.frexp(abs(vectors).max(axis=1, keepdims=True))[1])
    basis, is_free = highspy.HighsBasis(), (model.lower == -np.inf) & (model.upper == np.inf)
    basis.col_status = [kinds.kBasic if free else kinds.kNonbasic for free in is_free.tolist()]
    basis.row_status, basis.alien = [kinds.kNonbasic] * m, True  # HiGHS completes it
    costs = vectors[0] / sizes[0] * (1e-7 / tolerance)
    scaled = _Scaled(np.ones(n), 1.0, 0, _arguments(model, costs))
    highs = _run(scaled, Limits(), Start(basis=basis), _TOLERANCES[0])
    if highs is None or highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    if not model.matrix.nnz:  # then HiGHS has no factors
        return np.arange(n), np.zeros((len(vectors), m))
    basic = highs.getBasicVariables()[1]
    basic = np.where(basic < 0, n - 1 - basic, basic)
    sizes = sizes / 2**_COST_EXPONENT  # it drops what is below 1e-14
    sides = np.hstack([vectors / sizes, np.zeros((len(vectors), m))])[:, basic]
    v = np.array([highs.getBasisTransposeSolve(side)[1] for side in sides])
    return np.delete(np.arange(n + m), basic), v * sizes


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
    """Try the second settings if the first fail a check, or to confirm an ill-scaled model."""
    given, needs_both, exact = model, False, limits.exact_costs
    if model.integer.any() and is_ill_scaled(model, costs, exact):
        given = presolve(model)
        needs_both = is_ill_scaled(given, costs, exact)
    if given.is_crossed():
        return Answer(Status.INFEASIBLE)
    known = [x for x in (start.solution,) if x is not None and model.contains(x)]
    scaled, answers = _scaled(given, costs), list[Answer]()
    for tolerances in _TOLERANCES:
        answer = _read(_run(scaled, limits, start, tolerances), scaled, model, costs, limits)
        if answer.status == Status.INFEASIBLE and _may_miss_solutions(given):
            answer = _failure("HiGHS finds no solution, but may miss one; rescale large numbers")
        if answer.status in (Status.TIME_LIMIT, Status.WITHIN_GAP):
            return answer
        known += [] if answer.solution is None else [answer.solution]
        answers = [x for x in (*answers, answer) if _is_unrefuted(x, model, costs, exact, known)]
        if answers and not needs_both:
            break
        start = Start(solution=known[-1] if known else None, presolve=not needs_both)
    complaint = ArithmeticError("HiGHS missed a solution; rescale the model's largest numbers")
    return answers[0] if answers else Answer(Status.FAILED, cause=answer.cause or complaint)


def _may_miss_solutions(model: Program) -> bool:
    return bool(model.integer.any()) and model.coefficient_range > 1000 * _WIDE_RANGE


def _is_unrefuted(
    answer: Answer, model: Program, costs: Floats, exact: bool, known: list[Floats]
) -> bool:
    """Whether none of the known solutions refutes it."""
    if answer.status == Status.OPTIMAL and (x := answer.solution) is not None:
        return all(costs @ (x - other) <= _min_gain(model, costs, x, exact) for other in known)
    return answer.status == Status.UNBOUNDED or (answer.status == Status.INFEASIBLE and not known)


def _min_gain(model: Program, costs: Floats, x: Floats, exact_costs: bool) -> float:
    is_integral = exact_costs & model.integer & (costs == np.floor(costs)) & (abs(costs) < 2**53)
    tolerance = TOLERANCE * (abs(costs) @ abs(x) + abs(costs * model.units).max() / 512)
    return 0.5 if (is_integral | (costs == 0)).all() else float(tolerance)


def _read(
    highs: highspy.Highs | None, scaled: _Scaled, model: Program, costs: Floats, limits: Limits
) -> Answer:
    """The answer of a run, checked against the `model` as it was before any presolve."""
    if highs is None:
        return _failure("HiGHS refuses the model; rescale any row whose entries span 1e15 or more")
    status, info = _ENDINGS.get(highs.getModelStatus(), Status.FAILED), highs.getInfo()
    if status in (Status.INFEASIBLE, Status.UNBOUNDED):
        return Answer(status)
    if status == Status.FAILED:
        return _failure(f"HiGHS ended with {highs.modelStatusToString(highs.getModelStatus())!r}")
    has_solution, is_mixed = info.primal_solution_status > 0, model.integer.any()
    bound = info.mip_dual_bound / scaled.cost_factor if is_mixed else -np.inf
    raw = np.array(highs.getSolution().col_value) * scaled.units
    x = np.clip(np.where(model.integer, np.round(raw), raw), model.lower, model.upper) + 0.0
    feasible = has_solution and model.contains(x)
    if has_solution and is_mixed and not (feasible or model.integer.all()):
        refitted = _checked(model.with_integers_at(x), costs, Limits()).solution
        x = x if refitted is None else refitted
        feasible = model.contains(x)
    gap = max(costs @ x - bound, 0.0) / abs(costs @ x) if costs @ x else np.inf
    if status == Status.TIME_LIMIT:
        return Answer(status, x, gap) if feasible else Answer(status)
    # Nearly integral values can promise more than their rounding gives, and so prune the optimum.
    if feasible and costs @ (x - raw) <= _min_gain(model, costs, x, limits.exact_costs):
        is_short = limits.gap and TOLERANCE < gap < np.inf
        return Answer(Status.WITHIN_GAP, x, gap) if is_short else Answer(status, x)
    failure = _failure("the answer of HiGHS fails the check; rescale the model's largest numbers")
    return failure._replace(solution=x if feasible else None)


def _failure(complaint: str) -> Answer:
    return Answer(Status.FAILED, cause=ArithmeticError(complaint))


def _scaled(model: Program, costs: Floats) -> _Scaled:
    matrix = model.matrix
    units: Floats = np.ones(len(costs))
    entries, factor = matrix.data, np.ones(matrix.shape[0])
    if (abs(np.log2(model.units)) > 7).any():  # HiGHS copes with units that are only a little off
        units = model.units
        entries = entries * units[matrix.indices]
        factor = row_factors(entries, matrix)
        entries *= factor[rows_of_entries(matrix)]
    exponent = _COST_EXPONENT - np.frexp(np.abs(costs * units).max())[1]
    cost_factor = float(np.ldexp(1.0, min(exponent, 1000)))
    given = Constraints(
        sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape),
        *(model.row_lower * factor, model.row_upper * factor),
        *(model.lower / units, model.upper / units),
        integer=model.integer,
    )
    return _Scaled(units, cost_factor, matrix.nnz, _arguments(given, costs * units * cost_factor))


def _arguments(model: Constraints, costs: Floats) -> tuple[object, ...]:
    matrix = model.matrix
    return (
        *(len(costs), matrix.shape[0], matrix.nnz),
        *(highspy.MatrixFormat.kRowwise, highspy.ObjSense.kMinimize, 0.0),
        *(costs, model.lower, model.upper, model.row_lower, model.row_upper),
        *(matrix.indptr, matrix.indices, matrix.data, model.integer.astype(np.int32)),
    )


def _handle(timed: bool) -> highspy.Highs:
    # HiGHS adds up the time of all runs of one object, so a timed run gets its own.
    if timed or getattr(_handles, "pid", None) != os.getpid():
        _handles.pid, _handles.highs = os.getpid(), highspy.Highs()
        for option, value in _OPTIONS.items():
            _handles.highs.setOptionValue(option, value)
    return _handles.highs


def _run(
    scaled: _Scaled, limits: Limits, start: Start, tolerances: dict[str, float]
) -> highspy.Highs | None:
    """None if HiGHS refuses the model."""
    highs, units = _handle(timed=limits.deadline < np.inf), scaled.units
    options = {
        **tolerances,
        "time_limit": max(limits.deadline - time.monotonic(), 0.0),
        "mip_max_nodes": limits.nodes or highspy.kHighsIInf,
        "simplex_iteration_limit": start.pivots or highspy.kHighsIInf,
        "mip_rel_gap": limits.gap,
        "presolve": "choose" if start.presolve else "off",
        "simplex_strategy": start.strategy,
        "mip_heuristic_run_feasibility_jump": scaled.entries > 10_000,  # it dwarfs a small solve
    }
    for option, value in options.items():
        highs.setOptionValue(option, value)
    if highs.passModel(*scaled.arguments) == highspy.HighsStatus.kError:
        return None
    if start.basis is not None:
        highs.setBasis(start.basis)
    if start.solution is not None:
        highs.setSolution(len(units), np.arange(len(units)), start.solution / units)
    # A running HiGHS keeps reading its time limit; callbacks would take the GIL at every pivot.
    with (cancellation() or Cancellation()).through(
        lambda: highs.setOptionValue("time_limit", 0.0)
    ):
        highs.run()
    if start.otherwise and highs.getModelStatus() == highspy.HighsModelStatus.kIterationLimit:
        return _run(scaled, limits, start.otherwise, tolerances)
    return highs

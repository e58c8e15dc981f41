"""How much worse a decision made on predicted costs is than the best one."""

import warnings
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from argrad._bridge import Array, Arrays, DType, HostCall, backend_of, evaluate, fused, namespace
from argrad.errors import check_choice
from argrad.problems import Problem
from argrad.problems.base import check_problem
from argrad.problems.call import prepare
from argrad.problems.minimizer import Minimizer
from argrad.problems.precision import epsilon_of, looks_half
from argrad.problems.request import Data
from argrad.problems.ties import worst_decision
from argrad.problems.two_stage import calls as two_stage
from argrad.problems.two_stage.hooks import Staged

__all__ = ["normalized_regret", "regret"]

Ties: TypeAlias = Literal["worst", "solver"]

# Tolerances, relative to the terms of the objective: of our solvers on integers and on fractions,
# of another solver that made a label, and of costs or labels that were once in half precision.
_SUMS, _FRACTIONS, _LABEL, _HALF = 1e-12, 1e-9, 1e-5, 2.0**-6
_NOT_OPTIMAL = (
    "The regret of {row} is below zero: the decision for pred beats the supposed optimum. Pass "
    "solutions that are optimal for these costs and this data, or leave the argument out."
)
_INEXACT = (
    "A regret is below zero: the decision for pred beats the supposed optimum. Either the solver "
    "or the solutions are not exact, or an Oracle's objective has a term besides costs'w, which "
    "must be passed as Oracle(..., fixed=)."
)


def regret(
    problem: Problem | Staged,
    pred: Array,
    costs: Array,
    solutions: Array | None = None,
    *,
    ties: Ties = "worst",
    on_failure: str = "raise",
    **data: Array,
) -> Array:
    """For each instance, the true cost of the decision for `pred`, less the optimum.

    A decision that beats the supposed optimum is an error, or with a solver that may be inexact a
    warning and a regret below 0.

    For a `TwoStage`, `pred` is the scenarios, (..., S, k), and `costs` the outcome, (..., k). The
    data may hold `probabilities`, and the model's other costs are `known_costs`. The decision is
    that of `solve`, whatever `ties` says. With no integers, this regret has a gradient.

    Args:
        problem: The problem to decide.
        pred: Predicted costs, (..., *problem.shape).
        costs: True costs, of the same shape.
        solutions: The optima for `costs`, which save a solve.
        ties: Which decision counts if several are optimal for `pred`: the "worst" at the true
            costs (the unambiguous SPO loss), or that of the "solver", which `decide` gives.
        on_failure: As for `Problem.solve`.
        **data: Per-instance data, as for `Problem.solve`.

    Returns:
        Shape (...), with no gradient. No decision takes what the true costs forbid. The regret
        is infinite only for ties that get worse without bound.

    Example:
        >>> problem, values = ag.problems.TopK(3, 1), [[5, 2, 1], [5, 2, 1]]
        >>> ag.metrics.regret(problem, [[1, 3, 2], [0, 0, 0]], values).tolist()
        [3.0, 4.0]
    """
    dtype, found = _compare(problem, pred, costs, solutions, ties, on_failure, data, False)
    return backend_of(found[0]).cast(found[0], dtype)


def normalized_regret(
    problem: Problem | Staged,
    pred: Array,
    costs: Array,
    solutions: Array | None = None,
    *,
    ties: Ties = "worst",
    on_failure: str = "raise",
    **data: Array,
) -> Array:
    """The sum of the regrets over the sum of the absolute optima.

    It takes a `TwoStage` as `regret` does, and then has a gradient.

    Args:
        problem: The problem to decide.
        pred: Predicted costs, (..., *problem.shape).
        costs: True costs, of the same shape.
        solutions: The optima for `costs`, which save a solve.
        ties: "worst" or "solver", as for `regret`.
        on_failure: As for `Problem.solve`.
        **data: Per-instance data, as for `Problem.solve`.

    Returns:
        A scalar, with no gradient. It is 0 if there is no regret, even if the optima are all 0.

    Example:
        >>> problem, values = ag.problems.TopK(3, 1), [[5, 2, 1], [1, 2, 3]]
        >>> float(ag.metrics.normalized_regret(problem, [[3, 2, 1], [3, 2, 1]], values))
        0.25
    """
    dtype, (regrets, optima) = _compare(
        problem, pred, costs, solutions, ties, on_failure, data, True
    )
    xp, lost, scale = namespace(regrets), regrets.sum(), abs(optima).sum()
    ratio = xp.where((scale == 0) & (lost > 0), xp.inf, lost) / xp.where(scale == 0, 1.0, scale)
    return backend_of(regrets).cast(ratio, dtype)


def _compare(
    problem: Problem | Staged,
    pred: Array,
    costs: Array,
    solutions: Array | None,
    ties: Ties,
    on_failure: str,
    data: Data,
    with_optima: bool,
) -> tuple[DType, Arrays]:
    check_choice("ties", ties, ("worst", "solver"))
    labels = {} if solutions is None else {"solutions": solutions}
    if isinstance(problem, Staged):
        both = two_stage.regrets(problem, pred, costs, on_failure, data | labels)
        return both[0].dtype, both
    check_problem(problem)
    call = prepare(problem, {"pred": pred, "costs": costs} | labels, on_failure, data)

    def compare(pred: Array, true: Array, *rest: Array) -> Arrays:
        solve = call.solve.with_data(rest[len(labels) :])
        c = solve.signed(true)
        best = solve.checked(rest[0], solutions) if labels else solve(c)
        # What the true costs forbid is not on offer. One that is NaN fails its row here, also when
        # `solutions` spares it a solve of its own.
        p = fused.forbid(solve.lift(solve.signed(pred)), c)
        decision, is_infinite = worst_decision(solve, p, c) if ties == "worst" else (solve(p), None)
        lost = solve.with_fixed(solve.dot(c, decision - best), decision, best)
        if is_infinite is not None:
            lost = namespace(c).where(is_infinite > 0, np.inf, lost)
        if type(c) is not np.ndarray or np.count_nonzero(lost < 0):
            precision = max(map(epsilon_of, (c, costs, solutions)))
            lost = _unless_negative(solve, lost, c, decision, best, precision)
        return (lost, solve.objective(c, best)) if with_optima else (lost,)

    return call.dtype, evaluate(compare, *call.operands, *call.solve.data)


def _unless_negative(
    solve: Minimizer, lost: Array, c: Array, v: Array, w: Array, precision: float
) -> Array:
    """0 for a regret that rounding has put below 0. One that is far below is reported."""
    backend, xp = backend_of(c), namespace(c)
    terms = xp.where((v != w) & xp.isfinite(c), abs(c), 0.0) * (abs(v) + abs(w))
    size, inexact = solve.total(terms), solve.total(xp.where((v - w) % 1 != 0, terms, 0.0))
    if solve.problem._has_fixed:
        size = size + abs(solve.fixed(v)) + abs(solve.fixed(w))
    rounding = max(precision, _SUMS) * size + _FRACTIONS * inexact
    lost = xp.where((lost < 0) & (lost >= -rounding), 0.0, lost)
    is_coarse = looks_half(c, solve.total) | looks_half(w, solve.total)
    faults = lost < -xp.where(is_coarse, _HALF * size, _LABEL * size)
    if solve.problem._is_exact and solve.on_failure != "incumbent":
        return solve.refuse(lost, faults, _NOT_OPTIMAL)
    flags = backend.cast(faults, lost.dtype)
    return lost + backend.call_host(_WarnIfFlagged(), flags)[0]


@dataclass(frozen=True)
class _WarnIfFlagged(HostCall):
    rank = 0

    def __call__(self, *arrays: Array) -> Arrays:
        if arrays[0].any():
            warnings.warn(_INEXACT, stacklevel=1)
        return (np.zeros_like(arrays[0]),)

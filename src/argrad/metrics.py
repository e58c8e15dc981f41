"""How much worse a decision made on predicted costs is than the best one."""

from typing import Any

from argrad._arrays import Array, evaluate, fused
from argrad.problems import Problem
from argrad.problems._base import check_problem
from argrad.problems._minimizer import Call, prepare

__all__ = ["normalized_regret", "regret"]


def regret(
    problem: Problem,
    pred: Any,
    costs: Any,
    solutions: Any = None,
    *,
    on_failure: str = "raise",
    **data: Any,
) -> Array:
    """For each instance, the true cost of the decision for `pred`, less the optimum: 0 or more.

    It is infinite for a decision that the true costs forbid. `solutions`, those of `costs`, save
    a solve. There is no gradient.
    """
    call, (regrets,) = _compare(problem, pred, costs, solutions, on_failure, data, False)
    return call.backend.cast(regrets, call.dtype)


def normalized_regret(
    problem: Problem,
    pred: Any,
    costs: Any,
    solutions: Any = None,
    *,
    on_failure: str = "raise",
    **data: Any,
) -> Array:
    """The sum of the regrets over the sum of the |optima|; 0 if there is no regret at all."""
    call, (regrets, optima) = _compare(problem, pred, costs, solutions, on_failure, data, True)
    xp, lost, scale = call.backend.xp, regrets.sum(), abs(optima).sum()
    ratio = xp.where((scale == 0) & (lost > 0), xp.inf, lost) / xp.where(scale == 0, 1.0, scale)
    return call.backend.cast(ratio, call.dtype)


def _compare(
    problem: Problem,
    pred: Any,
    costs: Any,
    solutions: Any,
    on_failure: str,
    data: dict[str, Any],
    with_optima: bool,
) -> tuple[Call, tuple[Array, ...]]:
    check_problem(problem)
    labels = {} if solutions is None else {"solutions": solutions}
    call = prepare(problem, {"pred": pred, "costs": costs} | labels, on_failure, data)

    def compare(pred: Array, costs: Array, *rest: Array) -> tuple[Array, ...]:
        solve = call.solve.with_data(rest[len(labels) :])
        c = solve.signed(costs)
        best = solve._checked(rest[0]) if labels else solve(c)
        # A true cost that is NaN fails its row, also when `solutions` spares it a solve of its own.
        decision = solve(fused.spoil(solve.lift(solve.signed(pred)), c))
        lost = fused.excess(c, decision - best, len(problem.shape))
        return (lost, solve.dot(c, best)) if with_optima else (lost,)

    return call, evaluate(compare, *call.operands, *call.solve.data)

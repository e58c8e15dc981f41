"""How much worse a decision made on predicted costs is than the best one."""

from typing import Any

from argrad._arrays import Array, evaluate, namespace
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
    call, regrets, _ = _regrets_and_optima(problem, pred, costs, solutions, on_failure, data)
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
    call, regrets, optima = _regrets_and_optima(problem, pred, costs, solutions, on_failure, data)
    xp, lost, scale = call.backend.xp, regrets.sum(), abs(optima).sum()
    ratio = xp.where((scale == 0) & (lost > 0), xp.inf, lost) / xp.where(scale == 0, 1.0, scale)
    return call.backend.cast(ratio, call.dtype)


def _regrets_and_optima(
    problem: Problem, pred: Any, costs: Any, solutions: Any, on_failure: str, data: dict[str, Any]
) -> tuple[Call, Array, Array]:
    check_problem(problem)
    labels = {} if solutions is None else {"solutions": solutions}
    call = prepare(problem, {"pred": pred, "costs": costs} | labels, on_failure, data)

    def compare(pred: Array, costs: Array, *rest: Array) -> tuple[Array, Array]:
        solve, xp = call.solve.with_data(rest[len(labels) :]), namespace(costs)
        c = solve.signed(costs)
        best = solve._checked(rest[0]) if labels else solve(c)
        # A true cost that is NaN fails its row, also when `solutions` spares it a solve of its own.
        decision = solve(xp.where(c > -xp.inf, solve.lift(solve.signed(pred)), c))
        lost = solve.dot(c, decision - best)
        return xp.where(lost < 0, 0.0, lost), solve.dot(c, best)

    regrets, optima = evaluate(compare, *call.operands, *call.solve.data)
    return call, regrets, optima

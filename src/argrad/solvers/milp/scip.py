"""One instance on SCIP, for what our search cannot take: a quadratic term, indicators and SOS.

Each gets a model of its own, so that its answer does not depend on those before it.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Answer, Floats, Status
from argrad.errors import require
from argrad.solvers.milp.logic import Logic
from argrad.solvers.milp.program import Constraints

_ENDINGS = {
    "optimal": Status.OPTIMAL,
    "gaplimit": Status.OPTIMAL,
    "infeasible": Status.INFEASIBLE,
    "unbounded": Status.UNBOUNDED,
    "inforunbd": Status.UNBOUNDED,
    "timelimit": Status.TIME_LIMIT,
}


def minimize(
    own: Constraints,
    logic: Logic,
    squares: sparse.csr_array,
    costs: Floats,
    settings: dict[str, Any],
) -> tuple[Answer, float]:
    """Of costs'x + |squares @ x|^2, within SCIP's tolerances. Also a lower bound on that."""
    scip = require("pyscipopt", "scip").scip
    model = scip.Model()
    model.hideOutput()
    model.setSeparating(scip.PY_SCIP_PARAMSETTING.FAST)
    model.setHeuristics(scip.PY_SCIP_PARAMSETTING.FAST)
    model.setParams({"nlp/disable": True, "presolving/maxrestarts": 0} | settings)
    is_binary = own.integer & (own.lower >= 0) & (own.upper <= 1)
    is_binary[[j for _, j, _ in logic.indicators]] = True
    kinds = np.where(is_binary, "B", np.where(own.integer, "I", "C"))
    lower = np.where(is_binary, np.maximum(own.lower, 0), own.lower)
    upper = np.where(is_binary, np.minimum(own.upper, 1), own.upper)
    columns = zip(*(a.tolist() for a in (kinds, lower, upper, costs)), strict=True)
    x = [model.addVar("", *column) for column in columns]
    rows = expressions(x, own.matrix)
    conditions: dict[int, list[tuple[int, int]]] = {}
    for i, j, value in logic.indicators:
        conditions.setdefault(i, []).append((j, value))
    for i, (row, lhs, rhs) in enumerate(zip(rows, own.row_lower, own.row_upper, strict=True)):
        if i in conditions:
            on, value = _conjunction(model, [(x[j], value) for j, value in conditions[i]])
            for side in [row <= rhs] * bool(rhs < np.inf) + [-row <= -lhs] * bool(lhs > -np.inf):
                model.addConsIndicator(side, on, activeone=bool(value))
        else:
            model.addCons(scip.ExprCons(row, float(lhs), float(rhs)))
    for width, members in logic.sos:
        add = model.addConsSOS1 if width == 1 else model.addConsSOS2
        add([x[j] for j in members], list(range(1, len(members) + 1)))
    # A tangent for each square closes the gap in far fewer rounds than those of their sum.
    for row in expressions(x, squares):
        y, t = model.addVar(lb=None), model.addVar(obj=1.0)
        model.addCons(row == y)
        model.addCons(y * y <= t)
    model.optimize()
    if (ending := model.getStatus()) == "userinterrupt":
        raise KeyboardInterrupt
    if ending not in _ENDINGS:
        return Answer(Status.FAILED, cause=ArithmeticError(f"SCIP ended with {ending!r}")), -np.inf
    status = _ENDINGS[ending]
    if status in (Status.INFEASIBLE, Status.UNBOUNDED) or not model.getNSols():
        return Answer(status), -np.inf
    return Answer(status, np.array([model.getVal(one) for one in x])), model.getDualbound()


def expressions(variables: list[Any], matrix: sparse.csr_array) -> list[Any]:
    """A linear expression for each row, without the operators that would copy it at each term."""
    scip = require("pyscipopt", "scip").scip
    terms = [scip.Term(x) for x in variables]
    members, values = [terms[j] for j in matrix.indices.tolist()], matrix.data.tolist()
    return [
        scip.Expr(dict(zip(members[start:end], values[start:end], strict=True)))
        for start, end in pairwise(matrix.indptr.tolist())
    ]


def _conjunction(model: Any, conditions: list[tuple[Any, int]]) -> tuple[Any, int]:
    """A binary variable, and the value that it must take if all these have theirs."""
    if len(conditions) == 1:
        return conditions[0]
    every = model.addVar(vtype="B")
    model.addCons(every + sum(1 - x if value else x for x, value in conditions) >= 1)
    return every, 1

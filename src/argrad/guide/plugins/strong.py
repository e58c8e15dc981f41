"""Strong branching as the expert that a branching rule imitates."""

from collections.abc import Callable

import numpy as np
from pyscipopt import SCIP_RESULT, Branchrule, Model, Variable

from argrad._runtime.answers import Floats
from argrad.guide.plugins.node_lp import NodeLP

FIRST = 1_000_000  # a priority above that of any of SCIP's rules
_MOST_PIVOTS = 1000


class Rule(Branchrule):  # type: ignore[misc]
    """Branches on the variable that `choose(model, lp)` returns. None passes to the next rule."""

    def __init__(self, choose: Callable[[Model, NodeLP], Variable | None]) -> None:
        self._choose = choose

    def include(self, model: Model, name: str, priority: int, max_depth: int = -1) -> None:
        model.includeBranchrule(self, f"argrad_{name}", name, priority, max_depth, 1.0)

    def branchinitsol(self) -> None:
        self._lp = NodeLP()

    def branchexeclp(self, _may_add_constraints: bool) -> dict[str, object]:
        variable = self._choose(self.model, self._lp)
        if variable is None:
            return {"result": SCIP_RESULT.DIDNOTRUN}
        self.model.branchVar(variable)
        return {"result": SCIP_RESULT.BRANCHED}

    def branchexecps(self, _may_add_constraints: bool) -> dict[str, object]:
        return {"result": SCIP_RESULT.DIDNOTRUN}

    branchexecext = branchexecps


def candidates(model: Model) -> list[Variable]:
    """The fractional variables of the highest branching priority."""
    variables, _, _, _, count, _ = model.getLPBranchCands()
    return list(variables[:count])


def strong_gains(model: Model, variables: list[Variable]) -> Floats | None:
    """For each variable, how far the bound rises in its two children. SCIP learns nothing by it."""
    model.startStrongbranch()
    try:
        results = [model.getVarStrongbranch(x, _MOST_PIVOTS, idempotent=True) for x in variables]
    finally:
        model.endStrongbranch()
    if any(result[-1] for result in results):  # an LP failed, or time ran out
        return None
    bounds = np.minimum([result[:2] for result in results], model.getCutoffbound())
    gains = np.maximum(bounds - model.getLPObjVal(), 0)
    # Without an incumbent, an infeasible child has no finite bound.
    return np.asarray(np.minimum(gains, 2 * gains[gains < 1e15].max(initial=1e-9)))

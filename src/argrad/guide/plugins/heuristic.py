"""A primal heuristic: predict a solution at the root, then search or dive near it.

`p` is each variable's probability of being high. Nothing here changes the problem.
A solution counts only once SCIP has checked it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyscipopt import (
    SCIP_HEURTIMING,
    SCIP_LPSOLSTAT,
    SCIP_PARAMSETTING,
    SCIP_RESULT,
    Heur,
    Model,
    Variable,
)
from scipy import sparse
from scipy.special import expit

from argrad._runtime.answers import Floats, Integers
from argrad.errors import check_choice
from argrad.guide._model import to_scip
from argrad.guide.plugins.flip_search import flip_search
from argrad.guide.plugins.flip_search import warm_up as warm_up
from argrad.guide.plugins.node_lp import NodeLP
from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.plugin import check_part, layer_shapes
from argrad.guide.plugins.prediction import SIZES, Relaxation, fit_probabilities
from argrad.guide.plugins.ranker import as_arrays, as_weights, scores_of
from argrad.problems import MILP

_MOST_ROWS = 2000  # of a sample
_WORK_A_SECOND = 1e8  # of the flip search, on a slow machine


class Sample(NamedTuple):
    features: NDArray[np.float32]
    high: NDArray[np.bool_]
    all_integer: bool


class _AtRoot(Heur):  # type: ignore[misc]
    """Calls `act(self)` once a solve, when the root's LP is solved and is not integral."""

    def __init__(self, act: Callable[["_AtRoot"], None], guard: Guard) -> None:
        self._act, self._guard = act, guard

    def include(self, model: Model, name: str) -> None:
        model.includeHeur(self, name, name, "&", 1_000_000, 0, 0, 0, SCIP_HEURTIMING.AFTERLPLOOP)

    def heurinit(self) -> None:
        self._done = False

    def heurexec(self, _timing: int, infeasible: bool) -> dict[str, object]:
        model = self.model
        if self._done or infeasible or not _solved(model) or not model.getNLPBranchCands():
            return {"result": SCIP_RESULT.DIDNOTRUN}
        self._done, before = True, model.getNBestSolsFound()
        self._guard.run("heuristic", self._run)
        found = model.getNBestSolsFound() > before
        return {"result": SCIP_RESULT.FOUNDSOL if found else SCIP_RESULT.DIDNOTFIND}

    def _run(self) -> None:
        lp = NodeLP()
        self.root, self.columns = Relaxation(*lp.read(self.model)), lp.columns
        self._base = self.model.getLPObjVal() - self.root.matrix.costs @ self.root.point.x
        if len(self.root.free):
            self._act(self)

    def cutoff_gap(self, x: Floats) -> float:
        """How much a change to x may cost, if it is to improve on the best solution."""
        return float(self.model.getCutoffbound() - self._base - self.root.matrix.costs @ x)

    def seconds_left(self) -> float:
        return float(max(self.model.getParam("limits/time") - self.model.getSolvingTime(), 0))

    def offer(self, x: Floats | None = None) -> None:
        """By default, the solution of the LP."""
        solution = self.model.createSol(self, initlp=True)
        if x is not None:
            for j in np.flatnonzero(x != self.root.point.x):
                solution[self.columns[j].getVar()] = x[j]
        self.model.trySol(solution, printreason=False)


def _solved(model: Model) -> bool:
    return bool(model.getLPSolstat() == SCIP_LPSOLSTAT.OPTIMAL)


def _uncertain(p: Floats, mistakes: float) -> Integers:
    """All but the most confident predictions, among which about `mistakes` are wrong."""
    error = np.minimum(p, 1 - p)
    order = np.argsort(error, kind="stable")
    return np.sort(order[error[order].cumsum() > min(mistakes, error.sum() / 20)])


def _flip(at: _AtRoot, p: Floats, effort: int) -> None:
    """`effort` is in passes over the uncertain columns. Continuous variables do not move."""
    root, matrix, core = at.root, at.root.matrix, _uncertain(p, 0.1)
    x, columns = root.point.x.copy(), root.free[core]
    x[root.free] = root.low + (p > 0.5)
    x[columns] = root.low[core]
    rows, activity = root.rows[:, columns], root.rows @ x
    found = flip_search(
        sparse.vstack([rows, -rows]),
        np.append(matrix.row_upper - activity, activity - matrix.row_lower),
        *(matrix.costs[columns], p[core] > 0.5, at.cutoff_gap(x)),
        _WORK_A_SECOND * min(effort * rows.nnz / _WORK_A_SECOND, at.seconds_left() / 4, 2),
    )
    if found is not None:
        x[columns] += found
        at.offer(x)
    if not at.model.getNSols():
        _dive(at, p, 100)


def _dive(at: _AtRoot, p: Floats, effort: int) -> None:
    """Round up the likeliest variable, or down if that fails, for at most `effort` LPs."""
    model, expected = at.model, at.root.point.x.copy()
    expected[at.root.free] = at.root.low + p
    pivots = 3 * model.getNLPIterations() + 1000

    def holds(change: Callable[[Variable, float], None], variable: Variable, bound: float) -> bool:
        model.newProbingNode()
        change(variable, bound)
        left = max(pivots - model.getNLPIterations(), 1)
        if model.propagateProbing(-1)[0] or any(model.solveProbingLP(left)) or not _solved(model):
            model.backtrackProbing(model.getProbingDepth() - 1)
            return False
        return True

    model.startProbing()
    try:
        for _ in range(effort):
            variables, values, fractions, count, _, _ = model.getLPBranchCands()
            if not count:
                at.offer()
                break
            floors = np.floor(values)
            places = [variable.getCol().getLPPos() for variable in variables]
            j = np.argmax(np.clip(expected[places] - floors, 0, 1) + fractions)
            if not (
                holds(model.chgVarLbProbing, variables[j], floors[j] + 1)
                or holds(model.chgVarUbProbing, variables[j], floors[j])
            ):
                break
    finally:
        model.endProbing()


def _sub_mip(at: _AtRoot, p: Floats, effort: int) -> None:
    """Fix the most confident predictions, and solve the rest with `effort` nodes."""
    root, matrix, point = at.root, at.root.matrix, at.root.point
    x, varies = point.x.copy(), ~matrix.integer
    x[root.free] = root.low + (p > 0.5)
    varies[root.free[_uncertain(p, 0.5)]] = True
    varies[root.free[np.abs(x - point.x)[root.free] > 1e-6]] = True
    x[varies] = 0
    activity = root.rows @ x
    below, above, lower, upper = (
        np.where(np.abs(side) < 1e20, side, np.copysign(np.inf, side))
        for side in (matrix.row_lower, matrix.row_upper, point.lower, point.upper)
    )
    sub = to_scip(
        MILP(
            (root.rows[:, varies], below - activity, above - activity),
            bounds=(lower[varies], upper[varies]),
            integrality=matrix.integer[varies],
            costs=matrix.costs[varies],
        )
    )
    try:
        sub.setPresolve(SCIP_PARAMSETTING.FAST)
        sub.setSeparating(SCIP_PARAMSETTING.OFF)
        sub.setHeuristics(SCIP_PARAMSETTING.OFF)
        sub.setParams(
            _SUB_MIP | {"limits/totalnodes": effort, "limits/time": at.seconds_left() / 4}
        )
        _dive(at, p, 100)
        sub.setObjlimit(min(at.cutoff_gap(x), 1e20))
        sub.optimize()
        if sub.getNSols():
            x[varies] = [sub.getVal(variable) for variable in sub.getVars()]
            at.offer(x)
    finally:
        sub.free()


_SUB_MIP = {
    "branching/pscost/priority": 100_000,
    "conflict/enable": False,
    "misc/catchctrlc": False,
}
_FOR_A_RESTART = "presolving/maxrestarts", "presolving/maxrounds", "presolving/trivial/maxrounds"
_METHODS = {"flip": _flip, "dive": _dive, "sub-MIP": _sub_mip}


def attach(part: Part, model: Model, guard: Guard) -> None:
    weights, options = as_weights(part.arrays), part.options

    def act(at: _AtRoot) -> None:
        p = expit(scores_of(weights, at.root.features()).astype(np.float64))
        _METHODS[options["method"]](at, p, options["effort"])

    _AtRoot(act, guard).include(model, "argrad_heuristic")
    # A good solution lets reduced costs fix most columns, but only a restart drops them.
    for name in _FOR_A_RESTART if options["restart"] else ():
        model.setParam(name, model.getParam(name) or -1)  # -1 is no limit


def check(part: Part) -> None:
    check_part(part, layer_shapes(SIZES), {"method": str, "effort": int, "restart": bool})
    check_choice("method", part.options["method"], _METHODS)


def record(model: Model, rng: np.random.Generator) -> Callable[[], list[Sample]]:
    seen = []

    def act(at: _AtRoot) -> None:
        root = at.root
        kept = rng.permutation(len(root.free))[:_MOST_ROWS]
        variables = [at.columns[j].getVar() for j in root.free[kept]]
        seen.append((root.features()[kept], variables, root.low[kept], all(root.matrix.integer)))

    def samples() -> list[Sample]:
        if not seen or not model.getNSols():
            return []
        best, (features, variables, low, all_integer) = model.getBestSol(), seen[-1]
        return [Sample(features, np.array([best[x] for x in variables]) > low + 0.5, all_integer)]

    _AtRoot(act, Guard()).include(model, "argrad_heuristic_samples")
    return samples


def train(samples: Sequence[Sample], rng: np.random.Generator, seconds: float) -> list[Part]:
    if len(samples) < 3:
        return []
    arrays = as_arrays(fit_probabilities([sample[:2] for sample in samples], rng, seconds))
    variants = [
        ("flip search and a restart", "flip", 2000, True),
        ("short flip search", "flip", 500, False),
        ("long flip search and a restart", "flip", 10_000, True),
    ] * all(sample.all_integer for sample in samples) + [
        ("dive", "dive", 200, False),
        ("sub-MIP and a restart", "sub-MIP", 100, True),
    ]
    return [
        Part(label, {"method": method, "effort": effort, "restart": restart}, arrays)
        for label, method, effort, restart in variants
    ]

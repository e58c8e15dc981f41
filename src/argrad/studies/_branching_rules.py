"""Branching rules for knapsacks, as weights on the columns of one table of the candidates."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Status
from argrad._runtime.jit import step
from argrad._runtime.memory import Ints, Reals, Struct
from argrad._runtime.pacing import busy_ns
from argrad.errors import SolverError
from argrad.guide.instances import program_of
from argrad.problems import MILP
from argrad.solvers.milp.branching import descend
from argrad.solvers.milp.prepare import Preparation
from argrad.solvers.milp.simplex import OPTIMAL, solve
from argrad.solvers.milp.state import LP, Job, above, clone
from argrad.solvers.milp.tableau import locate

# All but the first two are logarithms, so that a sum of them stands for a product.
FEATURES = (
    *("fractionality", "fraction", "item's value", "item's weight", "pseudocost score"),
    *("one-pivot gain down", "one-pivot gain up", "minimum one-pivot gain", "tableau row norm"),
)
FRACTIONALITY, FRACTION, VALUE, WEIGHT, PSEUDOCOST, DOWN, UP, MINIMUM, NORM, STRONG = range(10)
WIDTH = STRONG + 1
_LEAST_GAIN = 1e-6
_MOST_WORK = 1e11


class _Rule(Struct):
    weights: Reals
    items: Reals  # for item j, its value at 2 j and its weight at 2 j + 1
    table: Reals  # a row for each candidate of each decision that is kept, and of the current one
    rows: int
    sizes: Ints  # of the decisions that are kept
    kept: int
    wanted: int
    spacing: int


@step
def _log_gain(lp: LP, gain: float) -> float:
    """A gain counts only until it closes the child, and no packing costs more than 0."""
    return float(np.log(max(min(gain, min(lp.job.cutoff, 0.0) - lp.objective), _LEAST_GAIN)))


@step
def _pseudocost(job: Job, branch: int) -> float:
    """The mean gain for each unit so far; if untried, that of all branches in its direction."""
    if job.trials[branch]:
        return job.gains[branch] / job.trials[branch]
    gains = trials = 0.0
    for other in range(branch & 1, 2 * job.n, 2):
        gains, trials = gains + job.gains[other], trials + job.trials[other]
    return gains / trials if trials else 1.0


@step
def _one_pivot(lp: LP, r: int, change: float) -> float:
    """A lower bound on the gain of moving row r so far: that of one dual pivot with bound flips.

    The nonbasic variables go as far as they can, in order of reduced cost for each unit of the row.
    """
    row, left, gain, paid = lp.T + r * lp.stride, abs(change), 0.0, -1.0
    while left > 0:
        cheapest, reach = np.inf, np.inf
        for k in range(lp.cols):
            rate = row[k] * np.sign(change)
            own = rate * ((lp.high[k] if rate > 0 else lp.low[k]) - lp.at[k])
            price = abs(lp.d[k] / rate)
            if own > 0 and price > paid and price <= cheapest:
                reach = own + reach if price == cheapest else own
                cheapest = price
        gain, left, paid = gain + cheapest * min(reach, left), left - reach, cheapest
    return gain


@step
def _true_gain(lp: LP, choice: int) -> float:
    """Solves the child's LP. The search learns nothing by it: no pseudocost, bound or solution."""
    if not clone(lp.job, lp, above(lp)):
        return 0.0  # and the search stalls, since it has no room for the child either
    child = LP(above(lp))
    descend(child, choice)
    status = solve(child, lp.job.cutoff)
    locate(lp)
    return child.objective - lp.objective if status == OPTIMAL else np.inf


@step
def _describe(lp: LP, r: int, rule: _Rule, row: Reals, in_full: bool) -> None:
    """Unless `in_full`, a rule pays only for the columns that it weighs."""
    j, f, weights = lp.basic[r], lp.value[r], rule.weights
    row[FRACTIONALITY], row[FRACTION] = min(f, 1 - f), f
    row[VALUE], row[WEIGHT] = rule.items[2 * j], rule.items[2 * j + 1]
    if in_full or weights[PSEUDOCOST]:
        down, up = _pseudocost(lp.job, 2 * j), _pseudocost(lp.job, 2 * j + 1)
        row[PSEUDOCOST] = _log_gain(lp, f * down) + _log_gain(lp, (1 - f) * up)
    if in_full or weights[DOWN] or weights[UP] or weights[MINIMUM] or weights[NORM]:
        down, up = _one_pivot(lp, r, -f), _one_pivot(lp, r, 1 - f)
        row[DOWN], row[UP] = _log_gain(lp, down), _log_gain(lp, up)
        row[MINIMUM], row[NORM] = min(row[DOWN], row[UP]), np.log(lp.weight[r]) / 2
    if in_full or weights[STRONG]:
        down, up = _true_gain(lp, 2 * r), _true_gain(lp, 2 * r + 1)
        row[STRONG] = _log_gain(lp, down) + _log_gain(lp, up)


def _highest_score(address: int) -> int:
    """Whatever the weights, the branch to the nearer integer is searched first."""
    lp = LP(address)
    job, rule = lp.job, _Rule(lp.job.model.rule_data)
    keep = rule.kept < rule.wanted and job.choices > 1 and (job.nodes - 1) % rule.spacing == 0
    best, highest = job.fractional[0], -np.inf
    for e in range(job.choices):
        row, score = rule.table + (rule.rows + e) * WIDTH, 0.0
        _describe(lp, job.fractional[e], rule, row, keep)
        for k in range(WIDTH):
            score += rule.weights[k] * row[k]
        if score > highest:
            best, highest = job.fractional[e], score
    if keep:
        rule.sizes[rule.kept] = job.choices
        rule.rows, rule.kept = rule.rows + job.choices, rule.kept + 1
    return 2 * best + (lp.value[best] > 0.5)


class Run(NamedTuple):
    packing: Floats
    optimum: float
    nodes: int
    seconds: float
    decisions: list[Floats]  # each has a row for each candidate, and WIDTH columns


class Search:
    """Plain branch and bound on one knapsack: one pass, with no presolve, cuts or HiGHS."""

    def __init__(self, knapsack: MILP) -> None:
        self._values = np.asarray(knapsack.costs)
        self._resources = len(knapsack.rhs)
        self._items = np.log([self._values, 1 / knapsack.rhs @ knapsack.matrix]).T
        program, work = program_of(knapsack), np.array([_MOST_WORK, 0.0])
        self._prepared = Preparation(
            program, [-self._values], varying=True, work=work, rule=_highest_score
        )

    def run(
        self, weights: Floats, start: Floats | None = None, wanted: int = 0, spacing: int = 1
    ) -> Run:
        """`start` is a packing to beat. Keeps up to `wanted` decisions, one in so many nodes."""
        # A basis has at most one fractional item for each resource.
        table, sizes = np.zeros(((wanted + 1) * self._resources, WIDTH)), np.zeros(wanted, np.int64)
        log = {"table": table, "sizes": sizes, "wanted": wanted, "spacing": spacing}
        rule = _Rule.pack(weights=weights, items=self._items, **log)
        known: dict[str, Any] = {} if start is None else {"incumbents": start, "incumbent_count": 1}
        began = busy_ns()
        status, x, job, _ = self._prepared.search_once(
            -self._values, rule_data=rule.address, cut_rounds=0, one_pass=True, **known
        )
        seconds = (busy_ns() - began) / 1e9
        if status != Status.OPTIMAL:
            raise SolverError(f"The search gave up after {job.nodes} nodes. Try another seed.")
        decisions = np.split(table, sizes[sizes > 0].cumsum())[:-1]
        return Run(x, float(self._values @ x), job.nodes, seconds, list(decisions))

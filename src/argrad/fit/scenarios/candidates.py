"""What the estimator tries on a two-stage problem, and how many solves it can afford."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from argrad.errors import InputError, check_choice
from argrad.fit._candidates import SQUARED_ERROR, Candidate
from argrad.fit._splits import Fold
from argrad.fit.scenarios import training
from argrad.fit.scenarios.learning import Learner
from argrad.fit.scenarios.model import (
    OUTCOMES,
    POINT,
    RATIOS,
    RESIDUAL,
    RESIDUALS,
    SAMPLE,
    SCALED,
    ScenarioModel,
)
from argrad.fit.scenarios.outcomes import Outcomes
from argrad.problems import Newsvendor

_COUNTS = (5, 10, 20, 50)  # of scenarios, for a general model
_QUICK, _SLOW = 0.015, 0.25  # processor seconds to decide and score one instance
_ALL, _SOME, _NONE = 300, 60, 2  # instances to validate on: up to those times, and beyond
_THREE, _POOLED = "a mixture of three forests", "a mixture of two pooled forests"
_RESIDUAL = "a pooled forest on residuals"
_FORESTS = {
    _THREE: (OUTCOMES, RATIOS, SCALED),
    _POOLED: (RATIOS, SCALED),
    "forest weights on instances": (OUTCOMES,),
    _RESIDUAL: (SCALED,),
}


class Effort(NamedTuple):
    scenarios: int
    instances: int | None = None  # the most to validate on

    @classmethod
    def of(cls, rows: Outcomes, wanted: int | None) -> "Effort":
        """Nothing but a solve tells how hard a MILP is, so this times a few."""
        if isinstance(rows.plan, Newsvendor):
            return cls(wanted or 200)
        usual = _COUNTS[:-1] if any(rows.plan._has_integers) else _COUNTS
        (count, *more), seconds = (wanted,) if wanted else usual, partial(_seconds, rows)
        seconds(1)  # which may compile
        taken = seconds(count)
        for larger in more:
            if 2 * taken > _SLOW or (longer := seconds(larger)) > _SLOW:
                break
            count, taken = larger, longer
        return cls(count, _ALL if taken <= _QUICK else _SOME if taken <= _SLOW else _NONE)

    @property
    def is_cut(self) -> bool:
        return self.instances in (_SOME, _NONE)

    def folds(self, rows: Outcomes, folds: list[Fold]) -> list[Fold]:
        """With the validation instances that have a cost, and no more than is affordable."""
        is_scored, room, found = rows.is_scored, self.instances or len(rows), []
        for earlier, later in folds:
            later = later[is_scored[later]]
            later = later[np.linspace(0, len(later) - 1, min(room, len(later))).astype(int)]
            if len(later) and np.isfinite(rows[earlier].solutions).any():
                found.append((earlier, later))
                room -= len(later)
        if not found:
            raise InputError(
                "fit has no instance to validate on: a cost needs an outcome with no blank, and "
                "some others to learn from. Pass more instances whose outcome is known."
            )
        return found


def _seconds(rows: Outcomes, count: int) -> float:
    """The median over a few instances, with past outcomes for scenarios."""
    rng, places, times = np.random.default_rng(0), np.flatnonzero(rows.is_scored), [0.0]
    while len(places) and len(times) <= 3 and sum(times) < 8 * _SLOW:
        drawn, began = rng.choice(places, count), time.process_time()
        own = rows[drawn[:1]]
        with own.naming():
            own.realised(rows.wide(rows.solutions)[drawn].T)
        times.append(time.process_time() - began)
    return float(np.median(times[1:] or times))


def candidates(model: str, method: Any, rows: Outcomes, effort: Effort) -> list[Candidate]:
    """A mixture is the steadiest, so it gives way only to clear evidence, or to the sample."""
    check_choice("model, for a two-stage problem,", model, ("auto", "linear", "trees"))
    check_choice("method, for a two-stage problem,", method, ("auto", SQUARED_ERROR))
    count, may_choose = effort.scenarios, effort.instances != _NONE
    is_open, has_trees = may_choose and model != "trees", model != "linear"
    table, mixed = partial(_table, count), partial(_mixed, count)
    found = [
        Candidate(POINT, _point, False),
        Candidate(SAMPLE, partial(table, OUTCOMES), is_open, rank=-2),
        Candidate(RESIDUAL, partial(table, RESIDUALS), is_open, rank=1),
    ]
    if is_open or not has_trees:
        found.append(Candidate("scaled residuals", partial(table, SCALED)))
    for name in _forests(rows, effort) if has_trees else ():
        kinds = _FORESTS[name]
        found.append(Candidate(name, partial(mixed, kinds), rank=-(len(kinds) > 1)))
    if has_trees and not effort.is_cut:
        found.append(Candidate("quantile boosting", partial(_boosted, count), patience=1))
        stage, starts = partial(mixed, (RATIOS,)), (found[-1].name,)
        found.append(Candidate("a mixture with a forest", stage, starts=starts, rank=-1))
    if method == "auto" and is_open and not rows.plan.cvar:
        stage = partial(training.trained, min(count, 3), effort.instances)
        found.append(Candidate("scenarios trained through the solver", stage, patience=2))
    return found


def _forests(rows: Outcomes, effort: Effort) -> list[str]:
    """Weights on instances need all the items, so where those come and go they only join in."""
    if effort.is_cut:
        return [_POOLED]
    if not rows.is_ragged:
        return list(_FORESTS)
    is_steady = rows.catalogue > 1 and len(rows.cells.complete(rows.catalogue)) > 0.9 * len(rows)
    return [_THREE] * is_steady + [_POOLED, _RESIDUAL]


def _point(rows: Outcomes, *_: object) -> Iterator[ScenarioModel]:
    yield Learner.of(rows).point()


def _table(count: int, kind: int, rows: Outcomes, *_: object) -> Iterator[ScenarioModel]:
    learner = Learner.of(rows)
    yield learner.model(count, learner.table(kind, count))


def _boosted(
    count: int, rows: Outcomes, start: None, rng: np.random.Generator
) -> Iterator[ScenarioModel]:
    learner = Learner.of(rows)
    return (learner.model(count, part) for part in learner.boosted(_critical_ratio(rows), rng))


def _mixed(
    count: int,
    kinds: tuple[int, ...],
    rows: Outcomes,
    start: ScenarioModel | None,
    rng: np.random.Generator,
) -> Iterator[ScenarioModel]:
    learner = Learner.of(rows)
    has_complete = len(learner.history.complete()) > 0  # a short fold may have none
    parts = [learner.forest(kind, rng) for kind in kinds if kind != OUTCOMES or has_complete]
    yield learner.model(count, *parts, *(start.parts if start else ()))


def _critical_ratio(rows: Outcomes) -> float | None:
    """The quantile that a newsvendor with no capacity orders, on average over its products."""
    plan, given = rows.plan, rows.data | rows.per_cell
    if not isinstance(plan, Newsvendor) or np.isfinite(given.get("capacity", plan.capacity)).any():
        return None
    short, left = (np.mean(given.get(x, getattr(plan, x))) for x in ("underage", "overage"))
    return float(short / (short + left)) if 0 < short + left < np.inf else None

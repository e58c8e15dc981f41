"""Validate the candidates, choose one, and fit it again on all rows."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from argrad._console import OnProgress
from argrad._runtime.answers import Floats
from argrad.errors import SolverError
from argrad.fit._candidates import Candidate
from argrad.fit._leaks import Guard
from argrad.fit._model import CHOSEN, Model
from argrad.fit._regression import levelled
from argrad.fit._rows import Rows
from argrad.fit._splits import Fold
from argrad.fit._unobserved import for_validation

START = "start"  # the regression from which CHOSEN was trained through the solver, if it was


class Trial(NamedTuple):
    """A candidate's validation regret, after `stop` epochs or steps of its training.

    For a two-stage problem, `regret` is the realised objective.
    """

    name: str
    regret: float
    stop: int
    seconds: float
    chosen: bool


@dataclass
class _Outcome:
    candidate: Candidate
    start: "_Outcome | None"
    models: list[Model]  # one for each fold
    losses: Floats  # one for each validation row
    stop: int
    seconds: float = 0.0
    errors: Floats | None = None  # the squared errors, where the regret is noisy

    @property
    def recipe(self) -> "Recipe":
        return [*(self.start.recipe if self.start else ()), (self.candidate, self.stop)]


Recipe = list[tuple[Candidate, int]]  # each goes on from the one before, up to its stop


class Choice(NamedTuple):
    """What a search tried, and how to make what it keeps: CHOSEN, then the baselines."""

    trials: list[Trial]
    kept: dict[str, Recipe]
    seed: int

    def fitted(self, rows: Rows) -> dict[str, Model]:
        """Each is trained on `rows` for as long as validation said."""
        done: dict[str, Model] = {}

        def refit(recipe: Recipe) -> Model:
            *before, (candidate, stop) = recipe
            if (name := candidate.name) not in done:
                start, stops = refit(before) if before else None, range(stop, stop + 1)
                done[name] = next(_run(candidate, rows, start, [self.seed, 0], stops))
            return done[name]

        return {name: refit(recipe) for name, recipe in self.kept.items()}

    @property
    def name(self) -> str:
        return _called(self.kept[CHOSEN])

    def summary(self, model: Model, features: list[str]) -> str:
        """One line on the chosen candidate, as it was fitted."""
        frame, target = model.frame, "cost"
        if frame.multiplier >= 0:
            target = f"(cost / {features[frame.multiplier]})"
        if frame.power != 1:
            target += f" ** {frame.power:g}"
        words = self.name + ("" if target == "cost" else f", on {target}")
        return words + (", with features relative to their instance" if frame.relative else "")


def _called(recipe: Recipe) -> str:
    return " after ".join(candidate.name for candidate, _ in reversed(recipe))


def search(
    candidates: list[Candidate],
    baselines: tuple[str, ...],
    rows: Rows,
    parts: list[Fold],
    guard: Guard,
    epochs: int,
    seed: int,
    on_progress: OnProgress,
) -> Choice:
    """`guard` refuses a candidate that is all but perfect on its validation rows."""
    pairs = [(rows[training], rows[validation]) for training, validation in parts]
    unit = rows[np.concatenate([validation for _, validation in parts])].unit
    if rows.is_partial:
        pairs = [(training, for_validation(training, own, seed)) for training, own in pairs]
    outcomes: dict[str, _Outcome] = {}
    for done, candidate in enumerate(candidates):
        on_progress(f"Trying {candidate.name}", done / (len(candidates) + 1))
        start = _choose([outcomes[name] for name in candidate.starts]) if candidate.starts else None
        began = time.perf_counter()
        outcomes[candidate.name] = _validate(candidate, start, pairs, epochs, seed)
        outcomes[candidate.name].seconds = time.perf_counter() - began
        predict = partial(type(rows).predicted, model=outcomes[candidate.name].models[0])
        guard.check_model(predict, rows[parts[0][1][-200:]])
    ranked = sorted(outcomes.values(), key=lambda own: own.candidate.rank)
    best = _choose([own for own in ranked if own.candidate.may_win])
    if np.isinf(best.losses).any():
        raise SolverError(
            "Every candidate predicted costs for which a validation instance is unbounded or "
            'fails. Give the variables bounds, or use model="auto" and method="auto".'
        )
    on_progress("Fitting on all rows", len(candidates) / (len(candidates) + 1))
    # Without all the costs there is no optimum, so the best candidate stands in for it.
    zero = min(own.losses.mean() for own in outcomes.values()) if rows.is_partial else 0.0
    trials = [
        Trial(_called(own.recipe), float(regret), own.stop, own.seconds, own is best)
        for own in outcomes.values()
        for regret in [(own.losses.mean() - zero) / unit]
    ]
    kept = {CHOSEN: best} | {name: outcomes[name] for name in baselines}
    if best.start and not best.candidate.is_two_stage:
        kept[START] = best.start
    return Choice(trials, {name: own.recipe for name, own in kept.items()}, seed)


def _validate(
    candidate: Candidate,
    start: _Outcome | None,
    pairs: list[tuple[Rows, Rows]],
    epochs: int,
    seed: int,
) -> _Outcome:
    """The folds advance together, and stop together when their regret no longer falls.

    Where that is noisy, a stage that learns by the squared error also stops by it.
    """
    is_noisy = pairs[0][0].has_noisy_regret
    by_error = is_noisy and candidate.is_two_stage

    def measured(models: list[Model], by_error: bool) -> Floats:
        parts = zip(models, (validation for _, validation in pairs), strict=True)
        losses = np.concatenate([(x.errors_of if by_error else x.losses_of)(m) for m, x in parts])
        return np.where(np.isnan(losses), np.inf, losses)  # such as unbounded

    stops = range(min(candidate.every, epochs), epochs + 1, candidate.every)
    runs = [
        _run(candidate, training, start.models[fold] if start else None, [seed, fold + 1], stops)
        for fold, (training, _) in enumerate(pairs)
    ]
    curve, best = [], None
    for stop, *models in zip(stops, *runs, strict=False):
        curve.append(losses := measured(models, by_error))
        if best is None or losses.mean() < best.losses.mean():
            best = _Outcome(candidate, start, models, losses, stop)
        elif stop - best.stop >= candidate.patience:
            break
    assert best is not None
    if np.isfinite(fair := _without_luck(np.array(curve))).all():
        best.losses = fair
    if by_error:
        best.errors, best.losses = best.losses, measured(best.models, False)
    elif is_noisy:
        best.errors = measured(best.models, True)
    return best


def _without_luck(curve: Floats) -> Floats:
    """The best of many looks is flattered. So each part is judged where the others would stop."""
    parts = np.array_split(curve, 5, axis=1)
    sums = np.array([part.sum(axis=1) for part in parts])
    return np.concatenate(
        [part[np.delete(sums, i, 0).sum(axis=0).argmin()] for i, part in enumerate(parts)]
    )


def _choose(outcomes: list[_Outcome]) -> _Outcome:
    """The first that is within a standard error of the best, row for row: less may be noise.

    A noisy regret only rules out those beyond two, and the squared error chooses among the others.
    """
    outcomes = [own for own in outcomes if np.isfinite(own.losses).all()] or outcomes[:1]
    if len(outcomes) == 1:
        return outcomes[0]
    losses = [own.losses for own in outcomes]
    if outcomes[0].errors is not None:
        outcomes = list(itertools.compress(outcomes, _is_near(losses, 2)))
        losses = [np.asarray(own.errors) for own in outcomes]
    return next(itertools.compress(outcomes, _is_near(losses, 1)), outcomes[0])


def _is_near(losses: list[Floats], errors: int) -> list[bool]:
    """Whether each is within so many standard errors of the least."""
    least = min(losses, key=np.mean)
    return [
        bool((x := own - least).mean() <= errors * x.std() / math.sqrt(len(x))) for own in losses
    ]


def _run(
    candidate: Candidate, rows: Rows, start: Model | None, seed: list[int], stops: range
) -> Iterator[Model]:
    models = candidate.stage(rows, start, np.random.default_rng(seed))
    for model in itertools.islice(models, stops.start - 1, None, stops.step):
        yield model if rows.costs is not None else levelled(model, rows)

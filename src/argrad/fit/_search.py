"""Validate the candidates, choose one, and fit it again on all rows."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argrad._console import OnProgress
from argrad._runtime.answers import Floats
from argrad.errors import SolverError
from argrad.fit._candidates import Candidate
from argrad.fit._model import BASELINES, Model
from argrad.fit._regression import levelled
from argrad.fit._rows import Rows

_ENOUGH = 1000  # instances to validate on; with fewer in a fold, there are more folds
_MOST_COSTS = 250_000  # that the search looks at, unless in fewer than _ENOUGH instances


class Trial(NamedTuple):
    """A candidate's validation regret, after `stop` epochs or steps of its training."""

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
    refitted: Model | None = None

    @property
    def name(self) -> str:
        own = self.candidate.name
        return own if self.start is None else f"{own} after {self.start.name}"


def folds(
    count: int, size: int, split: str, fraction: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The numbers of the training and validation rows. By time, training rows are the earlier."""
    order = np.arange(count) if split == "time" else rng.permutation(count)
    order = order[-max(_MOST_COSTS // size, _ENOUGH) :]
    count = len(order)
    held = min(max(round(fraction * count), 1), count - 1)
    room = (0.6 if split == "time" else 1.0) / fraction  # by time, 40% are only trained on
    affordable = 4 * _MOST_COSTS // (count * size)
    wanted = min(math.ceil(_ENOUGH / held), int(room + 1e-9), (count - 1) // held + 1, affordable)
    found = []
    for fold in range(max(wanted, 1)):
        end = count - fold * held
        before, validation, after = np.split(order, [max(end - held, 0), end])
        training = before if split == "time" else np.r_[before, after]
        if len(training) and len(validation):
            found.append((training, validation))
    return found


def search(
    candidates: list[Candidate],
    rows: Rows,
    parts: list[tuple[np.ndarray, np.ndarray]],
    epochs: int,
    seed: int,
    on_progress: OnProgress,
) -> tuple[Model, dict[str, Model], list[Trial]]:
    """The chosen model and the baselines, fitted on all rows, and what was tried."""
    pairs = [(rows[training], rows[validation]) for training, validation in parts]
    unit = rows[np.concatenate([validation for _, validation in parts])].unit
    outcomes: dict[str, _Outcome] = {}
    for done, candidate in enumerate(candidates):
        on_progress(f"Trying {candidate.name}", done / (len(candidates) + 1))
        start = _choose([outcomes[name] for name in candidate.starts]) if candidate.starts else None
        began = time.perf_counter()
        outcomes[candidate.name] = _validate(candidate, start, pairs, epochs, seed)
        outcomes[candidate.name].seconds = time.perf_counter() - began
    del pairs
    best = _choose([own for own in outcomes.values() if own.candidate.may_win])
    if np.isinf(best.losses).any():
        raise SolverError(
            "Every candidate predicted costs for which a validation instance is unbounded or "
            'fails. Give the variables bounds, or use model="auto" and method="auto".'
        )
    on_progress("Fitting on all rows", len(candidates) / (len(candidates) + 1))
    trials = [
        Trial(own.name, float(own.losses.mean() / unit), own.stop, own.seconds, own is best)
        for own in outcomes.values()
    ]
    baselines = {name: _refit(outcomes[name], rows, seed) for name in BASELINES}
    return _refit(best, rows, seed), baselines, trials


def _validate(
    candidate: Candidate,
    start: _Outcome | None,
    pairs: list[tuple[Rows, Rows]],
    epochs: int,
    seed: int,
) -> _Outcome:
    """The folds advance together, and stop together when their regret no longer falls."""
    stops = range(min(candidate.every, epochs), epochs + 1, candidate.every)
    runs = [
        _run(candidate, training, start.models[fold] if start else None, [seed, fold + 1], stops)
        for fold, (training, _) in enumerate(pairs)
    ]
    curve, best = [], None
    for stop, *models in zip(stops, *runs, strict=False):
        parts = zip(models, (validation for _, validation in pairs), strict=True)
        losses = np.concatenate([own.losses(model.predict(own.x), "nan") for model, own in parts])
        curve.append(losses := np.where(np.isnan(losses), np.inf, losses))  # such as unbounded
        if best is None or losses.mean() < best.losses.mean():
            best = _Outcome(candidate, start, models, losses, stop)
        elif stop - best.stop >= candidate.patience:
            break
    assert best is not None
    if np.isfinite(fair := _without_luck(np.array(curve))).all():
        best.losses = fair
    return best


def _without_luck(curve: Floats) -> Floats:
    """The best of many looks is flattered. So each part is judged where the others would stop."""
    parts = np.array_split(curve, 5, axis=1)
    sums = np.array([part.sum(axis=1) for part in parts])
    return np.concatenate(
        [part[np.delete(sums, i, 0).sum(axis=0).argmin()] for i, part in enumerate(parts)]
    )


def _choose(outcomes: list[_Outcome]) -> _Outcome:
    """The first that is within a standard error of the best, row for row: less may be noise."""
    outcomes = [own for own in outcomes if np.isfinite(own.losses).all()] or outcomes[:1]
    if len(outcomes) == 1:
        return outcomes[0]
    least = min(outcomes, key=lambda own: own.losses.mean()).losses
    excesses = (own.losses - least for own in outcomes)
    near = (excess.mean() <= excess.std() / math.sqrt(len(excess)) for excess in excesses)
    return next(itertools.compress(outcomes, near))


def _refit(outcome: _Outcome, rows: Rows, seed: int) -> Model:
    if outcome.refitted is None:
        start = _refit(outcome.start, rows, seed) if outcome.start else None
        stops = range(outcome.stop, outcome.stop + 1)
        outcome.refitted = next(_run(outcome.candidate, rows, start, [seed, 0], stops))
    return outcome.refitted


def _run(
    candidate: Candidate, rows: Rows, start: Model | None, seed: list[int], stops: range
) -> Iterator[Model]:
    models = candidate.stage(rows, start, np.random.default_rng(seed))
    for model in itertools.islice(models, stops.start - 1, None, stops.step):
        yield model if rows.costs is not None else levelled(model, rows)

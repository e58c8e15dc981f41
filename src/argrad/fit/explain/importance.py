"""Which features the decisions rest on, by shuffling each among held-out instances.

This is permutation importance (Breiman 2001), with the objective in place of the error. A row takes
the feature from a random row of another instance, so that what a whole instance shares stays so.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.fit import _columns
from argrad.fit._fitted import Fitted
from argrad.fit._model import CHOSEN
from argrad.fit._rows import Rows
from argrad.problems.partial import Partial
from argrad.problems.wrappers.wrapper import innermost

_SOLVES, _SLOW_SOLVES = 6000, 400  # over all features; the second for a model with recourse
_COSTS = 400_000  # that are predicted, over all features
_FEWEST, _MOST, _REPEATS = 12, 400, 4  # shuffled instances for a feature, and copies of one


class Importance(NamedTuple):
    """What happens to held-out decisions when a feature is shuffled.

    Attributes:
        feature: its name in X, or else its position.
        loss: of the objective, for each instance. None without the outcomes.
        error: the standard error of that.
        changed: the share of the decisions that changes.
    """

    feature: str
    loss: float | None
    error: float | None
    changed: float


def importances(fitted: Fitted, rows: Rows, renamed: Mapping[str, str]) -> list[Importance]:
    """The most important first. Columns that are `renamed` alike are one feature; to "", none."""
    columns = fitted.encoding.names if fitted.encoding else range(rows.x.shape[1])
    columns = [own if isinstance(own, str) else f"feature {own}" for own in columns]
    names = np.array([renamed.get(own, own) for own in columns], object)
    features, rng = list(filter(None, dict.fromkeys(names))), np.random.default_rng(0)
    solves = _SLOW_SOLVES if hasattr(rows.problem, "model") else _SOLVES
    count = np.clip(min(solves, _COSTS // rows.items) // max(len(features), 1), _FEWEST, _MOST)
    order = rng.permutation(len(rows))[:count]
    which = np.resize(np.arange(len(order)), min(count, _REPEATS * len(order)))
    sample, model = rows[order[which]], fitted.models[CHOSEN]
    donors, w = _donors(sample, which, rng), sample.decisions(model, "nan")
    sign, is_known = 1 if rows.problem.sense == "min" else -1, rows.costs is not None
    before = sample.came_to(w) if is_known and not rows.is_partial else None
    found = []
    for feature in features:
        is_own = names == feature
        shuffled = replace(sample, x=np.where(is_own, sample.x[donors], sample.x))
        if sample.given and (table := sample.given[0]):
            own = list(dict.fromkeys(np.array(columns, object)[is_own]))
            table = partial(_shuffled_table, table, own, sample.given[1].clip(0), donors)
            shuffled = replace(shuffled, given=(table, np.arange(len(donors))))
        v = shuffled.decisions(model, "nan")  # other features may leave no feasible plan
        changed = float(np.nansum(abs(v - w)) / (np.nansum(abs(v) + abs(w)) or 1.0))
        loss = None if before is None else sign * (sample.came_to(v) - before)
        found.append(Importance(feature, *_mean_and_error(loss, which), changed))
    return sorted(found, key=lambda own: (-(own.loss or 0), -own.changed))


def _donors(rows: Rows, which: Integers, rng: np.random.Generator) -> Integers:
    """For each row. `which` numbers the distinct instances, which come first and in order."""
    is_real = np.ones(len(rows.x), bool)
    if rows.is_shared and rows.costs is not None:
        is_real = ~np.isinf(rows.costs[:, 0])
    problem = innermost(rows.problem)
    if rows.is_shared and isinstance(problem, Partial):
        rows.wide(is_real)[:, len(problem.index) :] = False
    real, sizes = np.flatnonzero(is_real), np.add.reduceat(is_real, rows.offsets[:-1], dtype=int)
    count = int(which.max()) + 1
    others = ((which + rng.integers(1, max(count, 2), len(which))) % count).repeat(rows.sizes)
    picks = (sizes.cumsum() - sizes)[others] + (rng.random(len(others)) * sizes[others]).astype(int)
    return np.where(is_real, real.take(picks, mode="clip"), np.arange(len(is_real)))


def _shuffled_table(
    table: Callable[[], Any], names: list[str], places: Integers, donors: Integers
) -> Any:
    """For a Pipeline, which reads the caller's table."""
    from sklearn.utils import _safe_indexing

    own, other = (_safe_indexing(table(), at) for at in (places, places[donors]))
    columns = _columns.find(other, names)
    if hasattr(own, "iloc"):
        return own.reset_index(drop=True).assign(**{x.name: x.array for x in columns})
    if hasattr(own, "with_columns"):
        return own.with_columns(columns)
    for name, column in zip(names, columns, strict=True):
        own = own.set_column(own.column_names.index(name), name, column)
    return own


def _mean_and_error(losses: Floats | None, which: Integers) -> tuple[float | None, float | None]:
    """The copies of an instance are one observation."""
    if losses is None or len(np.unique(which[is_known := np.isfinite(losses)])) < 2:
        return None, None
    sums, counts = (np.bincount(which[is_known], x) for x in (losses[is_known], None))
    means = sums[counts > 0] / counts[counts > 0]
    return float(means.mean()), float(means.std(ddof=1) / np.sqrt(len(means)))

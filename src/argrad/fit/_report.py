"""The chosen model beside the baselines, on rows that took no part in fitting or choosing."""

import math
from functools import partial
from typing import Any

import numpy as np

from argrad import stats
from argrad._console import Interval, Report, in_words, judged
from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.fit._model import CHOSEN, MEAN_COSTS, Model
from argrad.fit._rows import Rows


class Comparison(Report):
    """A table to print, with `verdict`, `regrets` and a `draw` for `argrad.plot.save`."""

    @property
    def verdict(self) -> str:
        return self.reading

    @property
    def regrets(self) -> dict[str, float]:
        """The normalized regret of "this model" and of each baseline."""
        return {str(row[0]): float(row[1] or 0) for row in self.rows}


def fingerprints(rows: Rows) -> dict[str, Any]:
    labels = {"costs": rows.costs, "solutions": rows.solutions}
    return {name: rows.fingerprints(own) for name, own in labels.items() if own is not None}


def refuse_seen(rows: Rows, seen: dict[str, Any]) -> None:
    """Features alone may well recur. With the same labels too, it is the same row."""
    if rows.costs is not None and "costs" in seen:
        known = np.isin(rows.fingerprints(rows.costs), seen["costs"])
    else:
        known = np.isin(rows.fingerprints(rows.solutions), seen["solutions"])
    if known.any():
        row = int(known.argmax())
        raise InputError(
            f"fit has seen {known.sum()} of these {len(rows)} rows, first row {row}, and a report "
            "on them would flatter the model. Pass rows that were held out of fit.",
            (row,),
        )


def compare(models: dict[str, Model], rows: Rows, is_series: bool, summary: str) -> Comparison:
    """`models` has CHOSEN first."""
    if len(rows) < 2:
        raise InputError("A report needs at least 2 held-out instances, not 1.")
    losses = {
        name: rows.losses(
            own.predict(rows.x),
            "raise" if name in (CHOSEN, MEAN_COSTS) else "nan",
            "worst" if name == CHOSEN else "solver",
        )
        for name, own in models.items()
    }
    # Where a baseline's costs leave the problem unbounded, its user would fall back on the means.
    filled = [np.where(np.isnan(own), losses[MEAN_COSTS], own) for own in losses.values()]
    # Neighbours in time are alike, so runs of them are the units of the test.
    runs = max(math.isqrt(len(rows)), min(len(rows), 10)) if is_series else len(rows)
    ours, *others = (_run_means(own / rows.unit, runs) for own in filled)
    changes = [stats.paired_difference(ours, own) for own in others]
    p_values = stats.holm([change.p_value for change in changes]).tolist()
    table: list[Any] = [(CHOSEN, float(ours.mean()), None, None, None)]
    links = {"better": "than", "worse": "than", "no evidence": "of a difference from"}
    groups: dict[str, list[str]] = {word: [] for word in links}
    for name, own, change, p_value in zip(list(models)[1:], others, changes, p_values, strict=True):
        groups[word := judged(change.difference, p_value)].append(name)
        table.append((name, float(own.mean()), Interval.of(change, 100), p_value, word))
    verdict = "; ".join(f"{x} {links[x]} {in_words(own)}" for x, own in groups.items() if own)
    measure, meaning = "regret", "what the decisions lose, as a share of the best objective"
    if rows.costs is None:
        measure, meaning = "distance", "how far the decisions are from those made, over their size"
    columns = {"model": "", measure: ".2%", "change [95% interval]": "+.2f", "Holm p": ".2g"}
    return Comparison(
        f"This model: {summary}.\nThe {measure} is {meaning}, on {len(rows)} held-out instances. "
        "The change is that of this model against each other, in percentage points.",
        columns | {"this model is": ""},
        table,
        f"{verdict[0].upper()}{verdict[1:]}.",
        partial(_draw, measure, {row[0]: row[1] for row in table}, changes),
    )


def _run_means(losses: Floats, runs: int) -> Floats:
    """Scaled to keep the mean, though the runs may differ in length by one."""
    return np.add.reduceat(losses, np.arange(runs) * len(losses) // runs) * (runs / len(losses))


def _draw(
    measure: str, means: dict[str, float], changes: list[stats.PairedDifference], figure: Any
) -> None:
    levels, intervals = figure.subplots(1, 2, sharey=True)
    colours = ["C0"] + ["C7"] * len(changes)
    bars = levels.barh(list(means), [100 * mean for mean in means.values()], color=colours)
    levels.bar_label(bars, fmt="%.2f", padding=3)
    levels.margins(x=0.15)
    levels.invert_yaxis()
    levels.set(title=f"Held-out {measure}", xlabel="%")
    change, low, high, _ = 100 * np.array(changes).T
    places = np.arange(1, len(means))
    intervals.errorbar(change, places, xerr=[change - low, high - change], fmt="o", capsize=4)
    intervals.axvline(0, color="grey", linewidth=0.8)
    intervals.set(
        title="This model less each other, with 95% intervals",
        xlabel="percentage points (below 0: this model is better)",
    )

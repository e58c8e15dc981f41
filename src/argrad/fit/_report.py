"""The chosen model beside the baselines, on rows that took no part in fitting or choosing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from argrad import stats
from argrad._console import Interval, Report, in_words, judged, printable
from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.fit import _copies
from argrad.fit._model import CHOSEN, MEAN_COSTS, TWO_STAGE_TREES, Model, places_in
from argrad.fit._rows import Rows
from argrad.fit._scores import Scores
from argrad.fit._splits import Dependence
from argrad.fit._unobserved import MOST_UNSUPPORTED, Estimated
from argrad.fit.explain import gains
from argrad.fit.explain.gains import MADE, Gain, spoken
from argrad.fit.explain.importance import Importance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW = 0.05  # a share of the rows: so many may resemble a training instance by coincidence
_CORRELATED = ("of the instances at one moment", "of neighbouring moments")
_UNKNOWN = "not measurable"

Line = tuple[str, float | None, Interval | None, float | None, str | None]  # of a report's table


class Comparison(Report):
    """A report to print, with `verdict`, `regrets` and a `draw` for `argrad.plot.save`.

    Attributes:
        headline: its first lines, in plain words.
        objective: what the model's plans came to, for each instance. None if that is not known.
        best: the same for the optima in hindsight.
        gains: over each baseline, and over what was really chosen if that was given.
        features: what the decisions lose without each, the most important first.
    """

    headline: Sequence[str] = ()
    objective: float | None = None
    best: float | None = None
    gains: Sequence[Gain] = ()
    features: Sequence[Importance] = ()
    _instance = "instance"

    def tables(self) -> dict[str, Report]:
        """Those of the gains and of the features, by title."""
        return gains.tables(self.gains, self.features, self._instance)

    def parts(self) -> tuple[Any, ...]:
        lines = [printable(own).replace("\n", r"\n") for own in self.headline]
        return (
            "\n".join(lines),
            *(own.parts()[1] for own in self.tables().values()),
            *super().parts(),
        )

    def as_dict(self) -> dict[str, Any]:
        own = {"headline": list(self.headline), "objective": self.objective, "best": self.best}
        lists = {x: [one._asdict() for one in getattr(self, x)] for x in ("gains", "features")}
        return own | lists | super().as_dict()

    @property
    def verdict(self) -> str:
        """One line: which baselines the model is better or worse than, by tests at 5%."""
        return self.reading

    @property
    def regrets(self) -> dict[str, float]:
        """The normalized regret of "this model" and of each baseline."""
        if {"cost", "value"} & set(self.columns):
            raise InputError("The report on a two-stage problem has no regret. Use objectives.")
        if not {"regret", "distance"} & set(self.columns):
            raise InputError("Regret needs every outcome. The report's rows have the estimates.")
        return {str(row[0]): float(row[1] or 0) for row in self.rows}

    @property
    def objectives(self) -> dict[str, float]:
        """For a two-stage problem, the mean objective of "this model" and of each baseline."""
        if not {"cost", "value"} & set(self.columns):
            raise InputError("Only the report on a two-stage problem has objectives. Use regrets.")
        return {str(row[0]): float(row[1]) for row in self.rows}


class Series(NamedTuple):
    """Of training instances that had an order. `last` is their latest time, if they had times."""

    memory: int  # see _times.memory
    last: float | None = None
    gap_end: float | None = None  # up to which time an outcome is correlated with theirs

    @classmethod
    def of(cls, memory: int, times: Floats | None) -> "Series":
        if times is None:
            return cls(memory)
        moments, gap = np.unique(times), max(memory - 1, 0)
        length = np.median(moments[gap:] - moments[: len(moments) - gap])
        return cls(memory, float(moments[-1]), float(moments[-1] + length))


def unseen(
    rows: tuple[Floats, Floats | None, Floats],
    times: Floats | None,
    seen: _copies.Signature,
    series: Series | None,
) -> tuple[Integers, list[str]]:
    """The instances that a report may use, and notes on the others. It refuses what would flatter.

    `rows` has their fingerprints.
    """
    is_copy, is_certain = _copies.recognised(seen, *rows)
    if is_certain.any() or is_copy.mean() > _FEW:
        row = int(is_copy.argmax())
        raise InputError(
            f"fit has seen {is_copy.sum()} of these {len(is_copy)} rows, first row {row}, or near "
            "copies of them, and a report on them would flatter the model. Pass rows that were "
            "held out of fit.",
            (row,),
        )
    is_near = np.zeros(len(is_copy), bool)
    if series and series.last is not None and times is not None:
        if (is_early := times < series.last).any():
            row = int(is_early.argmax())
            raise InputError(
                f"{is_early.sum()} of these {len(is_copy)} rows, first row {row}, are earlier than "
                "the last that fit saw, and a report on them would flatter the model. Hold out "
                'the latest rows, or if the index is no time, fit with split="random".',
                (row,),
            )
        is_near = times <= (series.gap_end or series.last)
    reasons = {"resemble a training instance": is_copy, "overlap the end of training": is_near}
    notes = [f"Left out: {x.sum():,} that {why}." for why, x in reasons.items() if x.any()]
    return np.flatnonzero(~is_copy & ~is_near), notes


def scored(
    models: dict[str, Model], rows: Rows, dependence: Dependence, notes: list[str]
) -> Scores:
    """`models` has CHOSEN first."""
    used = distinct(dependence, notes := notes.copy())
    rows, dependence = rows[used], dependence[used]
    preds = {name: own.predict(rows) for name, own in models.items()}
    if rows.is_partial:
        rows = Estimated.of(rows, preds[TWO_STAGE_TREES], 0)
    losses = {
        name: rows.losses(
            pred,
            "raise" if name in (CHOSEN, MEAN_COSTS) else "nan",
            "worst" if name == CHOSEN else "solver",
        )
        for name, pred in preds.items()
    }

    # Where a baseline's costs leave the problem unbounded, its user would fall back on the means.
    def filled(own: Floats) -> Floats:
        return np.where(np.isnan(own), losses[MEAN_COSTS], own)

    def placebo() -> Floats:
        return filled(rows.losses(preds[CHOSEN][swapped(rows, dependence)], "nan", "solver"))

    sign, losses = 1 if rows.problem.sense == "min" else -1, {x: filled(losses[x]) for x in losses}
    scores = Scores(
        "distance", sign, losses, MEAN_COSTS, placebo, dependence, notes, made=rows.made
    )
    if rows.costs is None:
        return replace(scores, optima=rows.totals(abs(rows.solutions)))
    cells = np.column_stack(
        [rows.totals(x) for x in (np.isfinite(rows.costs), ~np.isinf(rows.costs))]
    )
    if not isinstance(rows, Estimated):
        optima = rows.objectives(rows.on_offer(rows.target), rows.solutions)
        return replace(scores, measure="regret", optima=optima, cells=cells)
    w = {name: rows.decide(rows.on_offer(pred), "nan") for name, pred in preds.items()}
    rare = {x: np.array([rows.unsupported(w[x]), rows.unsupported(w[x] - w[CHOSEN])]) for x in w}
    return replace(scores, measure="estimate", cells=cells, unsupported=rare)


def compare(scores: Scores, summary: str) -> Comparison:
    """The table, its words and its figure."""
    measure, notes, count = scores.measure, scores.notes.copy(), len(scores.losses[CHOSEN])
    if scores.optima is not None:
        unit = float(abs(scores.optima).mean()) or 1.0
        table = tested(scores, (1 / unit, 100 / unit), notes)
        meaning = "what the decisions lose, as a share of the best objective"
        if measure == "distance":
            meaning = "how far the decisions are from those made, over their size"
        words = (
            f"The {measure} is {meaning}, on {count} held-out instances. The change is that of "
            "this model against each other, in percentage points."
        )
        styles, axes = (".2%", "+.2f"), ("%", "percentage points (below 0 is better)")
    else:
        table, axes = tested(scores, (scores.sign, scores.sign), notes), ("for each instance",) * 2
        measure, styles = "cost" if scores.sign > 0 else "value", (".5g", "+.4g")
        among = f"the worst {100 * (1 - scores.cvar):.4g}% of " if scores.cvar else ""
        words = (
            f"The {measure} is what a decision came to after its recourse, as the mean over "
            f"{among}{count} held-out instances."
        )
        if scores.cells is not None:
            observed, offered = scores.cells.sum(axis=0)
            words = (
                f"Only {observed:,} of the {offered:,} outcomes of the {count} "
                f"held-out instances were observed, so the regret is unknown. The {measure} of an "
                "instance's decision is a doubly robust estimate. It assumes that whether an "
                "outcome was observed depends on the features alone."
            )
            measure, styles = f"estimated {measure}", (".4g", "+.3g")
            table = _supported(table, scores, notes)
        words += " The change is that of this model against each other."
    report = Comparison(
        f"This model: {summary}.\n" + " ".join([words, *notes]),
        {"model": "", measure: styles[0], "change [95% interval]": styles[1]}
        | {"Holm p": ".2g", "this model is": ""},
        list(table),
        verdict(table),
        partial(draw, measure, *axes, table, 1 if scores.optima is None else 100),
    )
    _explain(report, scores)
    return report


def _explain(report: Comparison, scores: Scores) -> None:
    """Adds what the tests found, in the target's own units."""
    terms, count, level = scores.terms, len(scores.losses[CHOSEN]), report.rows[0][1]
    report.features, report._instance = scores.features, terms.instance
    is_cost = scores.sign * terms.sign > 0
    target = terms.target or ("cost" if is_cost else "value")
    if scores.measure == "distance":
        words = (
            f"On {count:,} held-out instances, the plans differ from those that were made by "
            f"{level:.1%} of their size. With no outcomes, there is no gain to state."
        )
    elif level is None:
        words = f"Too few outcomes are known to say what {target} these plans would have had."
    else:
        report.objective = terms.sign * float(scores.objectives.mean())
        kind = "an estimated" if scores.measure == "estimate" else "a mean"
        words = (
            f"On {count:,} held-out instances, this model's plans had {kind} {target} of "
            f"{spoken(report.objective, 4)} per {terms.instance}"
        )
        if scores.cvar:
            words += f", in the worst {100 * (1 - scores.cvar):.4g}% of them"
        if scores.optima is not None:
            report.best = terms.sign * float(scores.optima.mean())
            words += f"; with hindsight, {spoken(report.best, 4)} was possible"
        words += ", counting only the demands that are known" * scores.has_blanks + "."
    report.gains = [] if scores.measure == "distance" else _gains(report.rows, scores)
    lines = gains.on_gains(report.gains, scores.featureless, is_cost, terms.instance)
    if scores.measure == "estimate":
        lines.append(
            "Some outcomes are not known. These estimates hold if the features alone decide which."
        )
    is_unproven = any(x.over == scores.featureless and x.verdict != "better" for x in report.gains)
    report.headline = [words, *lines, *gains.on_features(scores.features, is_unproven)]


def _gains(table: list[Line], scores: Scores) -> list[Gain]:
    def gain(over: str, loss: Any, ours: Floats, p: Any, word: Any, is_level: bool) -> Gain:
        if loss is None:
            return Gain(over, None, None, None, None, None, None, _UNKNOWN, len(ours))
        value, low, high = _scaled(loss, -1)
        size = is_level and abs(float(ours.mean()) + scores.sign * value)
        total, share = None if scores.cvar else value * len(ours), value / size if size else None
        return Gain(over, value, low, high, total, share, p, word, len(ours))

    ours, is_level = scores.objectives, table[0][1] is not None
    factor = scores.sign if scores.optima is None else (abs(scores.optima).mean() or 1.0) / 100
    found = [
        gain(name, change and _scaled(change, float(factor)), ours, p_value, word, is_level)
        for name, _, change, p_value, word in table[1:]
    ]
    if scores.made is None:
        return found
    known = np.flatnonzero(np.isfinite(scores.made))
    # To pick many instances by what was observed would bias an estimate.
    if not is_level or len(known) < max(2, 0.9 * len(ours) * (scores.measure == "estimate")):
        return [*found, gain(MADE, None, ours, None, None, False)]
    pair = (scores.sign * own[known] for own in (ours, scores.made))
    test = _test(next(pair), next(pair), scores.dependence[known])
    word = judged(test.difference, test.p_value)
    return [*found, gain(MADE, test[:3], ours[known], test.p_value, word, True)]


def distinct(dependence: Dependence, notes: list[str]) -> Integers:
    """The instances that repeat no other, of which it adds a note."""
    used, count = dependence.distinct, len(dependence.groups)
    if len(used) < 2:
        fault = f"A report needs at least 2 distinct held-out instances, not {len(used)}."
        raise InputError(" ".join([fault, *notes, "Pass more."]))
    if len(used) < count:
        notes.append(f"Left out: {count - len(used):,} that repeat another of them.")
    return used


def tested(scores: Scores, units: tuple[float, float], notes: list[str]) -> list[Line]:
    """CHOSEN against each baseline, with the means and the changes times their `units`.

    It adds to the `notes`.
    """
    losses, featureless, dependence = scores.losses, scores.featureless, scores.dependence
    ours, *others = losses.values()
    changes = [_test(ours, own, dependence) for own in others]
    p_values, mean = [change.p_value for change in changes], list(losses).index(featureless) - 1
    own_p = p_values[mean]
    if has_placebo := dependence.gap and judged(changes[mean].difference, own_p) == "better":
        gain = _test(ours, scores.placebo(), dependence)
        # The claim needs both tests, so one of them can bear the correction.
        p_values[mean] = gain.p_value / 2 if gain.difference < 0 else 1.0
    p_values = stats.holm(p_values).tolist()
    p_values[mean] = max(p_values[mean], own_p)
    if dependence.memory:
        notes.append(f"The tests allow for the correlation {_CORRELATED[dependence.gap > 0]}.")
    if has_placebo and p_values[mean] >= 0.05:
        notes.append(
            f"The gain over the {featureless} may come from a drift alone: the model does about as "
            "well with the features of other moments."
        )
    table: list[Line] = [(CHOSEN, float(ours.mean()) * units[0], None, None, None)]
    for name, own, change, p_value in zip(list(losses)[1:], others, changes, p_values, strict=True):
        word, interval = judged(change.difference, p_value), _scaled(change[:3], units[1])
        table.append((name, float(own.mean()) * units[0], interval, p_value, word))
    return table


def _scaled(change: tuple[float, ...], factor: float) -> Interval:
    value, *ends = (own * factor + 0.0 for own in change)
    return Interval(value, min(ends), max(ends))


def verdict(table: list[Line]) -> str:
    links = {"better": "than", "worse": "than", "no evidence": "of a difference from"}
    links |= {_UNKNOWN: "against"}
    groups = {word: [line[0] for line in table if line[4] == word] for word in links}
    words = "; ".join(f"{x} {links[x]} {in_words(own)}" for x, own in groups.items() if own)
    return f"{words[0].upper()}{words[1:]}."


def _supported(table: list[Line], scores: Scores, notes: list[str]) -> list[Line]:
    """With nothing that would rest on guesses alone."""
    lines: list[Line] = []
    for name, mean, change, p_value, word in table:
        of_level, of_change = scores.unsupported[name] > MOST_UNSUPPORTED
        if change and of_change:
            change, p_value, word = None, None, _UNKNOWN
        lines.append((name, None if of_level else mean, change, p_value, word))
    if lines != table:
        notes.append(
            "A figure is left out where it rests on items of a kind all but never observed."
        )
    return lines


def _test(ours: Floats, theirs: Floats, dependence: Dependence) -> stats.PairedDifference:
    """Of distinct instances in order of time. The instances of one moment are one unit."""
    if dependence.times is None:
        return stats.paired_difference(ours, theirs)
    starts = np.unique(dependence.times, return_index=True)[1]
    if not dependence.memory and len(starts) < 10:  # too few, and there is no need for them
        return stats.paired_difference(ours, theirs)
    mean = float(np.mean(ours - theirs))
    if len(starts) < 2:
        return stats.PairedDifference(mean, math.nan, math.nan, 1.0)
    units = mean + np.add.reduceat(ours - theirs - mean, starts) * (len(starts) / len(ours))
    return stats.paired_difference(units, np.zeros(len(units)), serial=dependence.gap > 0)


def swapped(rows: Rows, dependence: Dependence) -> Integers:
    """The rows of features if moments that are a quarter of the period apart swap theirs.

    Features that only trend along with drifting outcomes tell the time. That beats the mean of the
    past, but a swap takes little away from it.
    """
    moments, places = len(np.unique(np.asarray(dependence.times))), np.arange(len(rows))
    step = max(moments // 4, 1)
    while any(step % period == 0 for period in (5, 7, 12)):  # which would keep the calendar
        step += 1
    lag = step * (len(rows) // moments)
    partners = np.where((places // lag % 2 == 0) & (places + lag < len(rows)), lag, -lag) + places
    partners = partners.repeat(rows.sizes)
    within = np.arange(len(rows.x)) - rows.offsets[:-1].repeat(rows.sizes)
    anywhere = np.asarray(rows.offsets[partners] + within % rows.sizes[partners])
    if rows.keys is None:
        return anywhere
    _, items, counts = np.unique(rows.keys, return_inverse=True, return_counts=True)
    order = (cells := items * len(rows) + places.repeat(rows.sizes)).argsort()
    same = places_in(cells[order], items * len(rows) + partners)
    # An item that recurs, but not at the other moment, keeps its own.
    others = np.where(counts[items] > 1, np.arange(len(cells)), anywhere)
    return np.where(same >= 0, order[same], others)


def draw(
    measure: str, unit: str, of_change: str, table: list[Line], scale: float, figure: "Figure"
) -> None:
    shape = (1, 2) if figure.get_figwidth() > 6 else (2, 1)
    levels, intervals = figure.subplots(*shape, sharey=True)
    names, colours = [line[0] for line in table], ["C0"] + ["C7"] * (len(table) - 1)
    bars = levels.barh(names, scale * np.array([line[1] for line in table], float), color=colours)
    levels.bar_label(bars, fmt="%.2f", padding=3)
    levels.margins(x=0.25)
    levels.invert_yaxis()
    levels.set(title=f"Held-out {measure}", xlabel=unit)
    change, low, high = np.array([line[2] or [np.nan] * 3 for line in table[1:]]).T
    places = np.arange(1, len(table))
    intervals.errorbar(change, places, xerr=[change - low, high - change], fmt="o", capsize=4)
    intervals.axvline(0, color="grey", linewidth=0.8)
    intervals.set(title="This model minus each (95%)", xlabel=of_change)

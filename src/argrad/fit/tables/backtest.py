"""Evaluation on a rolling origin: fit on the table as it stood, decide the next period, move on."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from argrad import plot
from argrad._console import Report, in_words
from argrad._runtime.answers import Floats
from argrad.errors import ArgradError, InputError
from argrad.fit import _report
from argrad.fit._model import CHOSEN
from argrad.fit._scores import Scores
from argrad.fit._unobserved import MOST_UNSUPPORTED
from argrad.fit.explain.gains import style
from argrad.fit.tables.fit import Fitting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ORIGINS = 5
_SHORTEST = 2  # moments in a period
_MOST_LABELS = 6  # on the axis of time


class Schedule(NamedTuple):
    """Each field is the option of `argrad backtest` with that name, and counts moments."""

    initial: int | None = None
    origins: int | None = None
    every: int | None = None
    window: int | None = None

    def edges(self, moments: int) -> list[int]:
        """The first moment of each period, and the end of the last."""
        if self.origins and self.every:
            raise InputError("--origins and --every both set the periods. Pass one.")
        first = self.initial or moments // 2
        most = (moments - first) // _SHORTEST
        if most < (self.origins or 1):
            raise InputError(
                f"The table has {moments:,} moments with outcomes. After the first {first:,}, that "
                f"leaves {max(most, 0):,} periods of {_SHORTEST} or more. Lower --initial or "
                "--origins, or give it a longer past."
            )
        if self.every:
            return [*range(first, moments - _SHORTEST + 1, self.every), moments]
        count = self.origins or min(_ORIGINS, most)
        return [first + (moments - first) * i // count for i in range(count + 1)]


class Period(NamedTuple):
    """One fit, and the instances from its origin to the next."""

    first: str
    last: str
    trained: int  # instances
    gap: int  # instances before the origin that training left out
    summary: str
    scores: Scores | None  # None if no report can be made
    notes: list[str]

    def __str__(self) -> str:
        gap = f", with a gap of {self.gap:,}" * bool(self.gap)
        fitted = f"From {self.first}: {self.summary}, fitted on {self.trained:,} instances{gap}."
        return " ".join([fitted, *self.notes])


def periods(fitting: Fitting, schedule: Schedule) -> Iterator[Period]:
    """Each reads the table anew without the rows after its end, which so can change nothing."""
    past, clock = fitting.past, fitting.past.order
    if clock is None:
        remedy = "Leave out --split random" if past.columns.split == "random" else "Pass --time"
        raise InputError(
            f"A backtest needs the instances' order in time, and {past.inputs.grid.table.name} "
            f"shows none. {remedy}."
        )
    moments = np.unique(clock.times[past.usable])
    for start, end in itertools.pairwise(schedule.edges(len(moments))):
        ends = (np.argmax(clock.times == moments[place]) for place in (start, end - 1))
        first, last = (past.inputs.grid.spelt(clock.columns, index) for index in ends)
        try:
            own = fitting.of(past.until(moments[end - 1]))
            yield _period(own, moments[start], schedule.window, first, last)
        except ArgradError as error:
            raise type(error)(f"At the origin {first}: {error}") from error


def _period(fitting: Fitting, origin: float, window: int | None, first: str, last: str) -> Period:
    past = fitting.past
    assert past.order
    times, is_held = past.order.times, np.asarray(past.dependence.times)[past.usable] >= origin
    training, held, _ = past.held_out(float(is_held.mean()), 0)
    # An outcome that is known N instances later is still out for the last N - 1 before the origin.
    earlier = np.unique(times[times < origin])[::-1][(past.columns.known_after or 1) - 1 :]
    training = training[np.isin(times[training], earlier)]
    gap = int(np.sum(times[past.usable] < origin)) - len(training)
    if window:
        training = training[np.isin(times[training], np.unique(times[training])[-window:])]
    past.check_enough(len(training))
    scores, notes = fitting.train(training).scores(held)
    notes = scores.notes if scores else notes
    return Period(first, last, len(fitting.trained), gap, fitting.estimator.summary_, scores, notes)


def reports(every: Sequence[Period]) -> tuple[Report, _report.Comparison]:
    """The gain in each period, and one verdict on them all."""
    done = [(period, period.scores) for period in every if period.scores]
    if not done:
        raise InputError(
            "No period has 2 instances that are unlike the earlier ones. Use longer periods, or "
            "delete the copies."
        )
    pooled, skipped = Scores.joined([scores for _, scores in done]), len(every) - len(done)
    pooled.notes.extend([f"Left out: {skipped:,} periods with no report."] * bool(skipped))
    ours, (_, *names), terms = pooled.losses[CHOSEN], pooled.losses, pooled.terms
    gains: dict[str, Floats] = {
        x: pooled.losses[x] - ours for x in names if _is_measured(pooled, x)
    }
    table = [_gains(scores, names) for _, scores in done]
    means: dict[str, Floats] = dict(zip(names, np.array(table, float).T, strict=True))
    rows = [
        (period.first, period.last, period.trained, len(scores.losses[CHOSEN]), *own)
        for (period, scores), own in zip(done, table, strict=True)
    ]
    is_cost = pooled.sign * terms.sign > 0
    unit = f"less {terms.target or 'cost'}" if is_cost else f"more {terms.target or 'value'}"
    unit = "less distance" if pooled.measure == "distance" else unit
    how = ", by an estimate" if pooled.measure == "estimate" else ""
    how += ", in each period's worst outcomes" * bool(pooled.cvar)
    reading = "No gain is measurable."
    if ahead := [f"{name} in {np.sum(means[name] > 0)}" for name in gains]:
        reading = (
            f"Of {len(rows)} periods, it is ahead of {in_words(ahead)}. That alone is no evidence: "
            "the verdict tests them together."
        )
    moments = np.asarray(pooled.dependence.times)
    origins = moments[np.cumsum([0, *(row[3] for row in rows[:-1])])]
    by_period = Report(
        f"The gain of this model over each baseline: {unit} per {terms.instance}{how}.",
        {"from": "", "to": "", "fitted on": ",", "tested on": ","}
        | dict.fromkeys(names, f"+{style(table)}"),
        rows,
        reading,
        partial(_draw, gains, moments, origins, [x.first for x, _ in done], means),
    )
    return by_period, _report.compare(pooled, f"chosen and fitted anew at {len(rows)} origins")


def _is_measured(scores: Scores, name: str) -> bool:
    return not scores.unsupported or bool(scores.unsupported[name][1] <= MOST_UNSUPPORTED)


def _gains(scores: Scores, names: list[str]) -> list[float | None]:
    ours = scores.losses[CHOSEN]
    return [
        float(np.mean(scores.losses[x] - ours)) if _is_measured(scores, x) else None for x in names
    ]


def _draw(
    gains: dict[str, Floats],
    moments: Floats,
    origins: Floats,
    labels: list[str],
    means: dict[str, Floats],
    figure: "Figure",
) -> None:
    figure.set_figheight(6)
    total, each = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    widths = np.diff(origins, append=moments[-1] + 1) / (len(gains) + 1)
    for place, (name, own) in enumerate(gains.items()):
        total.plot(np.r_[0, np.bincount(moments.astype(int), own).cumsum()], label=f"over {name}")
        each.bar(origins + (place + 1) * widths, means[name], widths)
    for axes in (total, each):
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.grid(axis="x", linestyle=":")
        axes.margins(x=0)
    step = -(-len(origins) // _MOST_LABELS)
    shown = list(map(plot.label, labels[::step]))
    each.set_xticks(origins[::step], shown, parse_math=False, rotation=20, ha="right")
    each.set(
        title="For an instance, in each period",
        xlabel="each period's origin",
        xlim=(0, moments[-1] + 1),
    )
    total.set(title="The gain, added up over time")
    if gains:
        total.legend(frameon=False)

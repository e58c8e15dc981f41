"""Plans as a page: what they come to, what the fit's report said, a figure and the decisions."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from argrad import _page, plot
from argrad._console import Report
from argrad._tables.cells import as_text
from argrad.fit.explain.gains import style
from argrad.fit.tables.decide import Decided
from argrad.fit.tables.output import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS, _MOST_LABELS = 25, 6


def contents(done: Decided) -> tuple[Sequence[str], dict[str, Report]]:
    """The lead, and the sections."""
    plan, totals, lead = done.plan, done.totals, list(done.verdict)
    lead[:1] = [f"When the model was fitted: {lead[0]}" if lead else "The model has no verdict."]
    lead[:0] = [totals.reading] if totals and totals.reading else []
    lead += ["Some features are far out of range: see the notes."] * bool(done.outliers)
    sections = {"The plan": _decisions(done)}
    if len(plan.grid) == 1:
        sections["The plan"] = sections["The plan"]._replace(draw=partial(_draw_items, plan))
    if totals:
        totals = totals._replace(reading="", draw=partial(_draw_totals, plan))
        sections = {"The totals": totals} | sections
    return lead, sections


def _decisions(done: Decided) -> Report:
    """The user's own columns stay as they are spelt."""
    head, given = done.frame.iloc[: _page.MOST_ROWS, : _page.MOST_COLUMNS], done.plan.grid.table
    is_ours = {x: own.dtype.kind in "if" and x not in given.cells for x, own in head.items()}
    columns = {x: style(head[x], 6) if is_ours[x] else "" for x in head}
    cells = [
        own.astype(object).where(own.notna(), None) if is_ours[x] else as_text(own)
        for x, own in head.items()
    ]
    cut = _page.cuts(*done.frame.shape)
    return Report(
        cut and f"{cut} The output has them all.", columns, [*zip(*cells, strict=True)], ""
    )


def _draw_totals(plan: Plan, figure: "Figure") -> None:
    grid, found = plan.grid, plan.found
    if len(grid) == 1 or found.total is None:
        return
    axes, marker = figure.subplots(), "." * (len(grid) <= 60)
    lines = {"with hindsight": found.best, "actual": found.actual, "predicted": found.total}
    for (name, own), colour in zip(lines.items(), ("silver", "C1", "C0"), strict=True):
        if own is not None and np.isfinite(own).any():
            axes.plot(plan.sign * own, color=colour, marker=marker, linewidth=1, label=name)
    places = np.arange(0, len(grid), -(-len(grid) // _MOST_LABELS))
    names = [plot.label(grid.spelt(grid.instance_columns, place)) for place in places]
    axes.set_xticks(places, names, rotation=20, ha="right")
    axes.set(title="The total of each plan")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)


def _draw_items(plan: Plan, figure: "Figure") -> None:
    """Of one instance: the largest decisions, or if those are 0 or 1 the values behind them."""
    grid, w, names = plan.grid, plan.rest[0], plan.others
    if plan.own is not None:
        items = np.array(list(map(", ".join, grid.items or grid.present)), object)
        w, names = plan.own[grid.offered], items[grid.item_of_places][grid.offered].tolist()
    is_choice = plan.own is not None and "predicted" in plan.values and np.isin(w, (0, 1)).all()
    lengths = plan.values["predicted"][grid.offered] if is_choice else w
    order = np.lexsort((-lengths, -abs(w)))[:_MOST_BARS]
    figure.set_figheight(1 + 0.27 * len(order))
    axes, colours = figure.subplots(), np.where(w[order] != 0, "C0", "lightgrey").tolist()
    axes.barh(range(len(order)), lengths[order], color=colours)
    axes.set_yticks(range(len(order)), [plot.label(names[place]) for place in order])
    axes.set_ylim(len(order) - 0.4, -0.6)
    title = "Predicted values; blue is chosen" if is_choice else "The decisions"
    figure.suptitle(title + f" ({len(order)} of {len(w):,})" * (len(order) < len(w)))

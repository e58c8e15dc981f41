"""What a comparison of routers found, as numbers, words and a figure."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad import stats
from argrad._console import Interval, Report, in_words
from argrad._runtime.answers import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEARNED, NEAREST = "search, learned", "search, nearest"
COLUMNS = {"router": "", "solved": "d", "gap %": ".3f", "ms": ".2f", "over the best": "+.3f"}
COLUMNS |= {"Holm p": ".1g"}
READING = (
    "Gap and ms (CPU, one thread) are means over the instances solved. The best router solves the "
    "most, with the least gap, and then the least time. The gap over its gap is paired by "
    "instance, with a 95% interval."
)
_FLOOR = 0.01  # per cent: the axis of gaps is linear up to here, and then logarithmic
_MARKERS = {"greedy": "o", "sampled": "s", "multi-start": "^", "8 symmetries": "D", "polished": "*"}
_MARKERS |= {"learned": "P", "nearest": "X"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` returns. Print it, or read `best`, `gaps(router)` and `verdict`.

    Attributes:
        instances: Their names.
        lengths: For each router, one for each instance; NaN where it failed.
        seconds: The same for CPU time.
        known: The best known lengths that came with the instances, or NaN.
        failures: For each router that failed, the first reason.
        time_limit: Seconds for an instance, of the routers that take a limit.

    Example:
        >>> found = ag.routing.compare(ag.routing.generate("tsp", 8, 2), ["exact"])
        >>> found.gaps("exact")
        array([0., 0.])
    """

    instances: list[str]
    lengths: dict[str, Floats]
    seconds: dict[str, Floats]
    known: Floats
    failures: dict[str, str]
    time_limit: float

    @cached_property
    def _found(self) -> Floats:
        return np.asarray(np.fmin.reduce(list(self.lengths.values())))

    def gaps(self, router: str) -> Floats:
        """In per cent, over the least length that is known or was found."""
        least = np.fmin(self.known, self._found)
        gaps = 100 * (self.lengths[router] - least) / np.where(least == 0, 1, abs(least))
        return np.round(gaps, 9)  # the same tour, added in another order

    def means(self, router: str) -> tuple[int, float, float]:
        """How many it solved, and its gap and milliseconds on those."""
        solved = ~np.isnan(gaps := self.gaps(router))
        return int(solved.sum()), gaps[solved].mean(), 1e3 * self.seconds[router][solved].mean()

    @cached_property
    def best(self) -> str:
        return min(self.lengths, key=lambda x: (-self.means(x)[0], *self.means(x)[1:]))

    def difference(self, router: str, other: str) -> stats.PairedDifference | None:
        """Of gaps, on the instances that both solved. None for fewer than two."""
        a, b = self.gaps(router), self.gaps(other)
        both = ~np.isnan(a + b)
        return stats.paired_difference(a[both], b[both]) if both.sum() > 1 else None

    @property
    def verdict(self) -> str:
        """Do learned candidate edges beat the nearest? Empty if they were not compared."""
        if not {LEARNED, NEAREST} <= set(self.lengths):
            return ""
        if (change := self.difference(LEARNED, NEAREST)) is None:
            return ""
        word = "beat" if change.difference < 0 else "lose to"
        word = word if change.p_value < 0.05 else "do not measurably differ from"
        time = self.means(LEARNED)[2] / max(self.means(NEAREST)[2], 1e-9)
        return (
            f"Learned candidates {word} the nearest: the gap changes by "
            f"{Interval.of(change):+.3f} points, in {time:.2f}x the time."
        )

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        changes = {x: self.difference(x, self.best) for x in self.lengths if x != self.best}
        tested = {x: change for x, change in changes.items() if change}
        corrected = stats.holm([change.p_value for change in tested.values()])
        ends: dict[str, tuple[Any, ...]] = {self.best: ("best", None)}
        ends |= {x: (Interval.of(tested[x]), p) for x, p in zip(tested, corrected, strict=True)}
        return [(x, *self.means(x), *ends.get(x, (None, None))) for x in self.lengths]

    @property
    def notes(self) -> list[str]:
        """Who was skipped or failed, and why; and which known lengths were beaten."""
        groups: dict[tuple[str, str], list[str]] = {}
        for router, reason in self.failures.items():
            what = "Failed at times" if router in self.lengths else "No result"
            groups.setdefault((what, reason), []).append(router.split(", ")[0])
        notes = [
            f"{what}, {in_words([*dict.fromkeys(names)])}: {why}"
            for (what, why), names in groups.items()
        ]
        is_beaten = self._found < self.known - 1e-6 * abs(self.known)
        if beaten := [self.instances[place] for place in np.flatnonzero(is_beaten)]:
            notes.append(f"A route is shorter than the folder's own for {in_words(beaten)}.")
        return notes

    @property
    def report(self) -> Report:
        setting = (
            f"Instances: {len(self.instances)}, of which {np.isfinite(self.known).sum()} have a "
            "known length; for the others, gaps are to the best found. The limit for exact, pyvrp "
            f"and cp-sat is {self.time_limit:g} s each."
        )
        reading = "\n".join(filter(None, [READING, *self.notes, self.verdict]))
        return Report(setting, COLUMNS, self.rows, reading, self.draw)

    def draw(self, figure: Figure) -> None:
        """Gap against time, on a Matplotlib figure."""
        draw_all(figure, [{"Gap against time": self}])

    def __str__(self) -> str:
        return str(self.report)


def draw_all(figure: Figure, grid: list[dict[str, Comparison]]) -> None:
    """A panel for each, under its title. A colour is a router, and a shape the way it is used."""
    panels = figure.subplots(len(grid), max(map(len, grid)), sharey=True, squeeze=False)
    colours: dict[str, str] = {}
    shapes = {}
    for row, comparisons in zip(panels, grid, strict=True):
        for axes, (title, found) in zip(row, comparisons.items(), strict=False):
            for router in found.lengths:
                solved, gap, ms = found.means(router)
                name, _, way = router.rpartition(", ")
                name, way = (name, way) if way in _MARKERS else (router, "")
                style: dict[str, Any] = {"marker": _MARKERS.get(way, "v"), "markersize": 7}
                shapes[way], style["clip_on"] = style["marker"], False
                style["fillstyle"] = "full" if solved == len(found.instances) else "none"
                axes.plot(ms, gap, color=colours.setdefault(name, f"C{len(colours)}"), **style)
            axes.set(title=title, xscale="log", xlabel="ms for an instance")
            axes.set_yscale("symlog", linthresh=_FLOOR, linscale=0.5)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
        for axes in row[len(comparisons) :]:
            axes.set_axis_off()
        row[0].set(ylabel="gap, %")
    first = panels[0, 0]
    first.set_ylim(
        0, 2 * max(1, *(x.means(r)[1] for y in grid for x in y.values() for r in x.lengths))
    )
    keys = [(name, {"color": x, "linewidth": 6}) for name, x in colours.items()]
    shape = {"color": "black", "linestyle": ""}
    keys += [(way, shape | {"marker": x}) for way, x in shapes.items() if way]
    keys.append(("failed at times", shape | {"marker": "v", "fillstyle": "none"}))
    handles = [first.plot([], [], **style)[0] for _, style in keys]
    legend = figure.legend(handles, [name for name, _ in keys], loc="outside right center")
    for text in legend.get_texts():
        text.set_parse_math(False)

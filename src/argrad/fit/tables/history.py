"""Features from the outcomes of earlier instances, and the outcomes that a model keeps for them."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import fold, listing, pd
from argrad.errors import InputError
from argrad.fit._past import past_features
from argrad.fit.tables import order
from argrad.fit.tables.grid import Grid

MOST_CELLS = 20_000_000  # moments by series
_BLOCK = 500_000  # cells whose features are held at one time
_DAY, _WEEK = 86_400, 604_800
_RECENT = 7  # moments, in which a new series may have begun


@dataclass(frozen=True)
class History:
    """For JSON. A series is an item, in the instances with the same `keys`, such as a shop."""

    known_after: int
    clock: list[str]  # the columns that give an instance's time
    keys: list[str]
    is_dated: bool  # whether times are seconds, or else counts
    spacing: float | None = None
    times: list[float] = field(default_factory=list)
    outcomes: dict[str, list[float | None]] = field(default_factory=dict)  # of a series, at `times`

    @classmethod
    def of(cls, grid: Grid, known_after: int, clock: order.Order | None) -> "History":
        if clock is None:
            raise InputError(
                f"--known-after needs the instances' order in time, and {grid.table.name} has no "
                "column of dates, periods or numbered days. Name one with --time."
            )
        has_keys = len(np.unique(clock.times)) < len(grid)
        keys = [x for x in grid.instance_columns if has_keys and x not in clock.columns]
        return cls(known_after, clock.columns, keys, clock.is_dated)

    def features(
        self, grid: Grid, outcomes: Floats, notes: list[str], *, keeps_all: bool = False
    ) -> tuple[dict[str, Floats], "History"]:
        """For each place of the grid, whose `outcomes` may be NaN; and the history after it."""
        clock = order.by_columns(grid, self.clock)
        if clock.is_dated != self.is_dated:
            kind = "dates" if self.is_dated else "numbers"
            raise InputError(
                f"{grid.table.name}: {listing(self.clock)} must hold {kind}, as in fit."
            )
        own, names = self._series(grid, clock.times)
        times = np.unique(np.r_[self.times, clock.times, self._pending(grid, clock.times, notes)])
        if len(times) * len(names) > MOST_CELLS:
            raise InputError(
                f"{grid.table.name} has {len(names):,} series over {len(times):,} moments, over "
                f"the limit of {MOST_CELLS:,} pairs for --known-after. Use fewer rows."
            )
        past = np.full((len(times), len(names)), np.nan)
        earlier, moment = times.searchsorted(self.times), times.searchsorted(clock.times)
        for place, name in enumerate(names):
            past[earlier, place] = np.array(self.outcomes.get(name), float)
        at, is_known = moment.repeat(grid.sizes), np.isfinite(outcomes) & (own >= 0)
        past[at[is_known], own[is_known]] = outcomes[is_known]

        found: dict[str, Floats] = {}
        dates = order.as_index(times, is_dated=self.is_dated)
        for start in range(0, max(len(names), 1), width := max(_BLOCK // len(times), 1)):
            block = past[:, start : start + width]
            part = past_features(block, self.known_after, times=dates, spacing=self.spacing)
            places = np.flatnonzero((own >= start) & (own < start + width))
            for name, values in zip(
                part.names, part.values[at[places], own[places] - start].T, strict=True
            ):
                found.setdefault(f"({name})", np.full(len(own), np.nan))[places] = values

        has_any = np.isfinite(past).any(axis=1)
        notes += self._staleness(grid, moment, has_any)
        end = int(np.flatnonzero(has_any).max(initial=-1)) + 1
        kept = slice(0 if keeps_all else max(end - part.reach, 0), end + self.known_after - 1)
        last = {
            name: [None if math.isnan(x) else x for x in values.tolist()]
            for name, values in zip(names, past[kept].T, strict=True)
            if np.isfinite(values).any()
        }
        return found, replace(self, spacing=part.spacing, times=times[kept].tolist(), outcomes=last)

    def _series(self, grid: Grid, times: Floats) -> tuple[Integers, list[str]]:
        """The series of each place, and their names. An old id that never recurs has -1."""
        keys = pd.Series("", range(len(grid)), "str")
        for column in self.keys:
            keys += (
                grid.table.text(grid.table.find(column)).iloc[grid.firsts].map(fold).array + "\t"
            )
        if (is_twin := pd.DataFrame({"key": keys, "time": times}).duplicated()).any():
            grid.refuse(
                is_twin.argmax(),
                f"has the same {listing(self.clock)} as another instance, so --known-after cannot "
                "tell which is earlier. Add the --instance column that tells their series apart.",
            )
        spellings = pd.Index(list(map("\t".join, grid.items or grid.present)), "str")
        items = spellings.map(fold) if spellings.map(fold).is_unique else spellings
        own, names = pd.factorize(keys.array.repeat(grid.sizes) + items.array[grid.item_of_places])
        is_used = (np.bincount(own) > 1) | pd.Index(names).isin(self.outcomes)
        if not is_used.any() and not self.times:
            raise InputError(
                f"--known-after looks at an item's earlier outcomes, but in {grid.table.name} no "
                f"{listing(self.keys + grid.item_columns)} recurs. Leave it out."
            )
        is_used[own[(times >= np.unique(times)[-_RECENT:][0]).repeat(grid.sizes)]] = True
        return np.where(is_used, np.cumsum(is_used) - 1, -1)[own], list(names[is_used])

    def _pending(self, grid: Grid, times: Floats, notes: list[str]) -> Floats:
        """The moments between the model's and the table's whose outcomes cannot be known yet."""
        if not self.times or len(self.clock) > 1 or times.max() <= (last := self.times[-1]):
            return np.zeros(0)
        following = times[times > last].min()
        skipped = self._expected(following)
        if len(skipped) >= self.known_after:
            end = np.datetime64(int(last), "s") if self.is_dated else f"{last:g}"
            notes.append(
                f"The model's past outcomes end at {str(end).removesuffix('T00:00:00')}, and there "
                f"is a gap before {grid.instance((times == following).argmax())}. Put the rows "
                "between, with their outcomes, in the table or in --outcomes."
            )
        return skipped[: self.known_after - 1]

    def _expected(self, following: float) -> Floats:
        """Up to `known_after` moments after the model's, and before that one.

        Those of a weekly rhythm, as of a shop that is closed on Mondays, or else even steps.
        """
        times, last, count = np.array(self.times), self.times[-1], self.known_after
        phases, seen = np.unique((times - last - 1) % _WEEK + 1, return_counts=True)
        is_usual = seen >= max(0.6 * (last - times[0]) / _WEEK, 2)
        if self.is_dated and seen[is_usual].sum() >= 0.9 * len(times):
            found = last + (_WEEK * np.arange(count)[:, None] + phases[is_usual]).ravel()
            return np.asarray(found[found < following][:count])
        steps = np.diff(times) if len(times) > 1 else [_DAY * (self.spacing or 1)]
        step = np.quantile(steps, 0.9, method="higher")  # a weekend, but no rare closure
        return last + step * np.arange(1, min(round((following - last) / step), count + 1))

    def _staleness(self, grid: Grid, moment: Integers, has_any: Integers) -> list[str]:
        """Of a table to decide for, if it lacks the outcomes that training had to go by."""
        latest = moment - self.known_after
        # Nothing precedes the first rows of a table of the past.
        is_stale = ~has_any[np.where(latest < 0, moment, latest)]
        if not self.times or not is_stale.any():
            return []
        which = f"{is_stale.sum():,} instances, first " * bool(is_stale.sum() > 1)
        which += grid.instance(is_stale.argmax())
        return [
            f"For {which}, the outcomes {self.known_after} before are not in the table or the "
            "model, so older ones stand in. Fill them in, or fit with a larger --known-after."
        ]

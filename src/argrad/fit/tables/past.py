"""A table's past instances with their outcomes, and which of them to hold out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.fit._splits import Dependence, holdout
from argrad.fit.tables.inputs import Inputs
from argrad.fit.tables.order import Order, memory

_FEWEST = 5  # instances to train on


@dataclass(frozen=True)
class Columns:
    """Each field is the option of `argrad fit` with that name."""

    target: Sequence[str] = ()
    instance: Sequence[str] = ()
    item: Sequence[str] = ()
    feature: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    known: Sequence[str] = ()
    chosen: str | None = None
    sample_weight: str | None = None
    time: str | None = None
    split: str = "auto"
    known_after: int | None = None
    outcomes: Path | None = None
    made: str | None = field(default=None, init=False)  # `chosen`, if it is only to compare with

    def __post_init__(self) -> None:
        if self.chosen and self.target:
            vars(self).update(made=self.chosen, chosen=None, ignore=[*self.ignore, self.chosen])

    @property
    def labels(self) -> Sequence[str]:
        return [self.chosen] if self.chosen else self.target


@dataclass(frozen=True)
class Past:
    """Instances are numbered by their ids, and `dependence` says when each took place."""

    inputs: Inputs
    columns: Columns
    labels: Floats  # for each place of the grid: as in the table, and NaN if blank or absent
    weights: Floats | None  # of the instances
    dependence: Dependence
    order: Order | None
    notes: list[str]
    until: Callable[[float], "Past"]  # reads it again, as if the table ended at that time

    @cached_property
    def usable(self) -> Integers:
        """The instances with some outcome."""
        return np.unique(self.inputs.grid.instance_of_places[np.isfinite(self.labels)])

    @cached_property
    def made(self) -> Floats | None:
        """What was really chosen: for each place, or with --now (instances, variables).

        A blank is 0, unless all of its instance are blank.
        """
        if not (name := self.columns.made):
            return None
        grid, problem = self.inputs.grid, self.inputs.problem
        if self.inputs.has_others:
            raise InputError("With --chosen, each variable with a cost must be among the items.")
        if self.inputs.layout.recipe.now:
            if name.count("*") != 1:
                raise InputError("With --now, --chosen is a pattern whose * is a variable's name.")
            columns = [grid.table.find(name.replace("*", x)) for x in getattr(problem, "now", ())]
            own = [grid.per_instance(x, grid.table.numbers_or_nan(x)) for x in columns]
            return np.column_stack(own)
        if grid.is_wide and len(grid.items) > 1 and "*" not in name:
            raise InputError("In a wide table, --chosen is a pattern, such as 'chosen_*'.")
        w = grid.per_item(list(map(grid.table.numbers_or_nan, grid.columns_of(name))), np.nan)
        is_known = np.bincount(grid.instance_of_places, np.isfinite(w)) > 0
        return np.where(is_known[grid.instance_of_places], np.nan_to_num(w), np.nan)

    def check_enough(self, count: int) -> None:
        if count < _FEWEST:
            raise InputError(
                f"{self.inputs.grid.table.name} has {len(self.usable)} instances with outcomes, "
                f"which leaves {count} to train on{' before those held out' * bool(self.order)}. "
                f"Give it {_FEWEST} or more."
            )

    def held_out(self, fraction: float, seed: int) -> tuple[Integers, Integers, list[str]]:
        """The instances to train on and those to report on, each in order of time; and notes."""
        grid, usable, clock = self.inputs.grid, self.usable, self.order
        dependence = self.dependence[usable]
        ranked, _, start = holdout(dependence, fraction, np.random.default_rng(seed))
        if start >= _FEWEST:  # the held-out outcomes have no say in the gap
            own = memory(grid, self.labels, self.dependence, usable[ranked[:start]])
            dependence = replace(dependence, memory=max(own, self.columns.known_after or 0))
        ranked, end, start = holdout(dependence, fraction, np.random.default_rng(seed))
        self.check_enough(end)
        least, most = grid.sizes.min(), grid.sizes.max()
        span = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        notes = [
            f"{grid.table.name}: {len(usable):,} instances of {span} items, of which "
            f"{len(usable) - start:,} instances are held out"
            f"{f', the latest by {clock.source}' if clock else ' at random'}."
        ]
        if len(usable) < len(grid):
            notes.append(f"Left out: {len(grid) - len(usable):,} instances with no outcome at all.")
        if start > end:
            notes.append(
                f"The outcomes of neighbouring moments are correlated"
                f"{' or not yet known' * ((self.columns.known_after or 0) > 1)}, so a gap of "
                f"{start - end:,} before those is left out of the report's training."
            )
        if clock and clock.guess and not self.columns.known_after:
            notes.append("If they are only sorted, and have no order in time, pass --split random.")
        if copies := len(usable) - len(dependence.distinct):
            notes.append(
                f"{copies:,} instances repeat another, and stay on its side of every split."
            )
        return usable[ranked[:end]], usable[ranked[start:]], notes

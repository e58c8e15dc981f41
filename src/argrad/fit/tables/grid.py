"""A wide or long table as instances by items, in an order that the file's does not affect."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import Table, as_text, listing, pattern, pd, unknown
from argrad._tables.files import MOST_CELLS
from argrad._tables.names import places_of
from argrad.errors import InputError

if TYPE_CHECKING:
    from pandas import Series

Item = tuple[str, ...]  # a name from each --item column, or for each * of a wide table's pattern


def called(item: Sequence[str]) -> str:
    return repr(item[0] if len(item) == 1 else tuple(item))


@dataclass(frozen=True)
class Grid:
    """Values of items are flat, instance after instance, as the estimator takes them.

    With `items`, each instance has a place for all of those. Without, it has its own rows.
    """

    table: Table
    instance_columns: list[str]
    item_columns: list[str]  # none in a wide table
    which: Integers  # the instance of each row of the table
    what: Integers  # and its item; 0 in a wide table
    items: list[Item]

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def firsts(self) -> Integers:
        """The first row of each instance."""
        return np.unique(self.which, return_index=True)[1]

    @cached_property
    def sizes(self) -> Integers:
        """How many places each instance has."""
        return np.full(len(self), len(self.items)) if self.items else np.bincount(self.which)

    @cached_property
    def places(self) -> Integers:
        """The table's row for each item of each instance, or -1 if it has none."""
        if self.is_wide:
            return self.firsts.repeat(len(self.items))
        if not self.items:
            return np.lexsort((self.what, self.which))
        places = np.full(len(self) * len(self.items), -1)
        places[self.which * len(self.items) + self.what] = np.arange(len(self.which))
        return places

    @property
    def instance_of_places(self) -> Integers:
        return np.arange(len(self)).repeat(self.sizes)

    @cached_property
    def item_of_places(self) -> Integers:
        if self.items:
            return np.tile(np.arange(len(self.items)), len(self))
        return self.what[self.places]

    @cached_property
    def present(self) -> list[Item]:
        """The items of a long table with no `items`, as the first instance spells each."""
        rows = self.places[np.unique(self.item_of_places, return_index=True)[1]]
        return list(
            zip(*(self.table.text(x).iloc[rows].tolist() for x in self.item_columns), strict=True)
        )

    @property
    def is_wide(self) -> bool:
        return bool(self.items) and not self.item_columns

    @property
    def absences(self) -> list[str]:
        """A note, since a row may also have been lost by mistake."""
        if self.offered.all():
            return []
        index, item = divmod(self.offered.argmin(), len(self.items))
        return [
            f"Items with no row, which count as not on offer: {np.sum(~self.offered):,}, first "
            f"{called(self.items[item])} in {self.instance(index)}."
        ]

    @property
    def lookalikes(self) -> list[str]:
        """A note on items that differ only in punctuation, and never meet in an instance."""
        if not self.item_columns:
            return []
        names = pd.Series(list(map(", ".join, self.items or self.present)), dtype="str")
        bare = names.str.lower().str.replace(r"[-\s.,;:_'!?]", "", regex=True)
        is_worded = bare.str.contains("[^0-9]$")  # 1-23 and 12-3 are different codes
        for _, own in itertools.islice(names[bare.duplicated(False) & is_worded].groupby(bare), 20):
            if not pd.Series(self.which[np.isin(self.what, own.index)]).duplicated().any():
                return [
                    f"The items {listing(own, 4)} count as different ones. If they are the same, "
                    "spell them alike."
                ]
        return []

    @property
    def is_ragged(self) -> bool:
        return bool(len(self.which) < len(self) * (self.what.max() + 1))

    @property
    def offered(self) -> NDArray[np.bool_]:
        return self.places >= 0

    def instance(self, index: int | np.integer[Any]) -> str:
        """What a message calls an instance."""
        return _named(self.table, self.instance_columns, self.firsts[index]) or "this row"

    def spelt(self, columns: Sequence[str], index: int | np.integer[Any]) -> str:
        """An instance's cells in these columns, or else its row: for a label."""
        row = self.firsts[index]
        words = [as_text(self.table.cells[x].iloc[[row]]).iloc[0].strip() for x in columns]
        return " ".join(words) or f"row {self.table.rows[row]}"

    def refuse(self, index: int | np.integer[Any], fault: str) -> NoReturn:
        self.table.refuse(self.firsts[index], f"{self.instance(index)} {fault}")

    def per_instance(self, column: str, values: "NDArray[Any] | Series") -> "Series":
        """One value for each instance, from one for each row of the table. Blanks are skipped."""
        cells = pd.Series(values)
        if (other := _first_to_differ(cells, self.which)) is not None:
            text = as_text(self.table.cells[column]).str.strip()
            first = (cells.notna() & (self.which == self.which[other])).argmax()
            self.table.refuse(
                other,
                f"column {column!r} holds {text.iloc[other]!r}, but {text.iloc[first]!r} in "
                f"row {self.table.rows[first]}. It must be the same throughout "
                f"{self.instance(self.which[other])}.",
            )
        return cells.groupby(self.which).first()

    def numbers(self, column: str) -> Floats:
        """One for each instance, which some row of it must have."""
        values = np.asarray(self.per_instance(column, self.table.numbers_or_nan(column)))
        if (is_blank := np.isnan(values)).any():
            self.refuse(is_blank.argmax(), f"needs a number in column {column!r}. Fill it in.")
        return values

    def varies(self, values: "Series") -> tuple[bool, bool]:
        """Whether an item's value differs between instances, and an instance's between items."""
        by_instance, by_item = (_first_to_differ(values, x) for x in (self.what, self.which))
        return by_instance is not None, by_item is not None

    def columns_of(self, name: str) -> list[str]:
        """A column, or for a pattern in a wide table the column of each item."""
        if self.item_columns or "*" not in name:
            return [self.table.find(name)]
        found = starred(self.table, name)
        own = list(found.values())
        columns = []
        for item, place in zip(self.items, match(self.items, list(found)), strict=True):
            missing = name.replace("%", "%%").replace("*", "%s")
            if place < 0 and name.count("*") != len(item):
                raise InputError(f"{name!r} needs {len(item)} * to name a column for each item.")
            columns.append(own[place] if place >= 0 else self.table.find(missing % item))
        return columns

    def per_item(self, columns: Sequence[Floats], absent: float) -> Floats:
        """From a value for each row of the table: one array, or if it is wide one for each item."""
        if len(columns) > 1:
            return np.column_stack(columns)[self.firsts].ravel()
        return np.where(self.offered, columns[0][self.places], absent)

    def only(self, is_kept: NDArray[np.bool_]) -> "Grid":
        """As if the table had the rows of these instances alone. For a grid as it was read."""
        rows = is_kept[self.which]
        which, what = (pd.factorize(own[rows], sort=True)[0] for own in (self.which, self.what))
        return replace(self, table=self.table.only(rows, self.table.cells), which=which, what=what)

    def squared(self) -> "Grid":
        """With all the items that the table has."""
        if self.items:
            return self
        if len(self) * (count := int(self.what.max()) + 1) > MOST_CELLS:
            raise InputError(
                f"{self.table.name} has {len(self):,} instances and {count:,} different items, "
                f"over the limit of {MOST_CELLS:,} pairs. This problem is one model of all the "
                "items: only knapsack, top-k and newsvendor take new ones in every instance."
            )
        return replace(self, items=self.present)

    def picked(self, order: Integers) -> "Grid":
        """With all the items, in this order."""
        items = self.squared().items
        what = np.argsort(order)[self.what] if self.item_columns else self.what
        return replace(self, what=what, items=[items[place] for place in order])

    def arranged(self, items: Sequence[Item], owner: str) -> "Grid":
        """A long table with exactly these `items`, which are those of `owner`."""
        given = self.squared().items
        found = match(given, items)
        for own in np.flatnonzero(found < 0):
            hint = unknown(", ".join(given[own]), map(", ".join, items))
            fault = f"{owner} has no item {called(given[own])}. {hint}"
            self.table.refuse((self.what == own).argmax(), fault)
        if len(set(found)) < len(found):
            twice = items[int(np.bincount(found).argmax())]
            raise InputError(f"{self.table.name} spells {called(twice)} in two ways. Use one.")
        return replace(self, what=found[self.what], items=list(items))


def _first_to_differ(cells: "Series", groups: Integers) -> int | None:
    """The first row with another value than an earlier one of its group, blanks aside."""
    codes = pd.factorize(cells)[0]
    rows = np.flatnonzero(codes >= 0)
    first = np.empty(groups.max() + 1, np.int64)
    first[groups[rows[::-1]]] = codes[rows[::-1]]
    differing = rows[first[groups[rows]] != codes[rows]]
    return int(differing[0]) if len(differing) else None


def match(names: Sequence[Item], known: Sequence[Item]) -> Integers:
    """The place of each name, or -1."""
    return places_of(map("\0".join, names), list(map("\0".join, known)))


def starred(table: Table, name: str) -> dict[Item, str]:
    """The columns that a pattern fits, by the text that stands for each *. A name is its own."""
    if "*" not in name:
        return {(column := table.find(name),): column}
    found: dict[Item, str] = {}
    greedy, lazy = pattern(name), pattern(name, "(.+?)")
    for column in table.matching([name]):
        if (first := greedy.fullmatch(column)) and (last := lazy.fullmatch(column)):
            if first.groups() != last.groups():
                raise InputError(
                    f"{table.name}: {name!r} splits the column {column!r} as {first.groups()} or "
                    f"as {last.groups()}. Rename the columns with another sign between the parts."
                )
            if (twin := found.setdefault(first.groups(), column)) != column:
                raise InputError(f"{table.name}: {listing([twin, column])} name the same item.")
    return found or {(): table.find(name)}


def wide(table: Table, instance: Sequence[str], items: list[Item]) -> Grid:
    columns = list(map(table.find, instance))
    which: Integers = np.arange(len(table.rows))
    if columns:
        which = ranks(table, columns, loose=True)
        if which.max() + 1 < len(which):
            which = ranks(table, columns, loose=False)
        refuse_repeats(table, columns, which, " If the rows are its items, pass --item.")
    return Grid(table, columns, [], which, np.zeros_like(which), items)


def long(table: Table, instance: Sequence[str], item: Sequence[str]) -> Grid:
    instance, item = list(map(table.find, instance)), list(map(table.find, item))
    if not item:  # each row is one
        return Grid(
            table, instance, [], ranks(table, instance, loose=True), np.arange(len(table.rows)), []
        )
    for loose in (True, False):  # case and spelling count only where they tell two rows apart
        which, what = ranks(table, instance, loose=loose), ranks(table, item, loose=loose)
        if not pd.Series(cells := which * (what.max() + 1) + what).duplicated().any():
            break
    refuse_repeats(table, instance + item, cells)
    return Grid(table, instance, item, which, what, [])


def ranked(text: "Series") -> Integers:
    """Each name's place among the distinct ones, with whole numbers in their own order."""
    codes, distinct = pd.factorize(text, sort=True)
    if distinct.str.fullmatch(r"[0-9]+").all():
        codes = np.argsort(np.argsort(distinct.str.len(), stable=True))[codes]
    return np.asarray(codes)


def ranks(table: Table, columns: list[str], *, loose: bool) -> Integers:
    """The place of each row's ids among the distinct ones."""
    found: Integers = np.zeros(len(table.rows), np.int64)
    for column in columns:
        text = table.text(column)
        if loose:  # as `fold` does, without a call for each of a million ids
            text = (text if text.str.isascii().all() else text.str.normalize("NFKC")).str.lower()
            text = text.str.replace(r"\s\s+", " ", regex=True)
        own = ranked(text)
        if loose and table.kind(column) == "date":
            with suppress(InputError):  # it can still serve as a name
                own = pd.factorize(table.dates(column, local=False), sort=True)[0]
        found = pd.factorize(found * (own.max() + 1) + own, sort=True)[0]
    return found


def _named(table: Table, columns: list[str], place: int | np.integer[Any]) -> str:
    return ", ".join(f"{column} {table.text(column).iloc[place]!r}" for column in columns)


def refuse_repeats(table: Table, columns: list[str], codes: Integers, hint: str = "") -> None:
    if (is_repeat := pd.Series(codes).duplicated().to_numpy()).any():
        place = is_repeat.argmax()
        first = table.rows[(codes == codes[place]).argmax()]
        what = _named(table, columns, place)
        table.refuse(place, f"{what} is in row {first} too. Delete one of the two.{hint}")

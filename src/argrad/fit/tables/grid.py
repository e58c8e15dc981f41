"""A wide or long table as instances by items, in an order that the file's does not affect."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import Table, fold, listing, pattern, pd, unknown
from argrad.errors import InputError

if TYPE_CHECKING:
    from pandas import Series

Item = tuple[str, ...]  # a name from each --item column, or for each * of a wide table's pattern


def called(item: Sequence[str]) -> str:
    return repr(item[0] if len(item) == 1 else tuple(item))


@dataclass(frozen=True)
class Grid:
    """`places` has the table's row for each instance and item, or one for each instance if wide."""

    table: Table
    instance_columns: list[str]
    item_columns: list[str]  # none in a wide table
    places: Integers
    items: list[Item]

    def instance(self, index: int | np.integer[Any]) -> str:
        """What a message calls an instance."""
        return _named(self.table, self.instance_columns, self.places[index, 0]) or "this row"

    def refuse(self, index: int | np.integer[Any], fault: str) -> NoReturn:
        self.table.refuse(self.places[index].min(), f"{self.instance(index)} {fault}")

    def per_instance(self, column: str, values: NDArray[Any]) -> NDArray[Any]:
        """One value for each instance, from one for each row of the table."""
        cells = values[self.places]
        if (differs := (cells != cells[:, :1]).any(axis=1)).any():
            places = np.sort(self.places[index := differs.argmax()])
            other = places[(values[places] != values[places[0]]).argmax()]
            text = self.table.text(column)
            self.table.refuse(
                other,
                f"column {column!r} holds {text.iloc[other]!r}, but {text.iloc[places[0]]!r} in "
                f"row {self.table.rows[places[0]]}. It must be the same throughout "
                f"{self.instance(index)}.",
            )
        return cells[:, 0]

    def columns_of(self, name: str) -> list[str]:
        """The one column of a long table, or a wide one's column for each item."""
        if self.item_columns:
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

    def per_item(self, name: str) -> Floats:
        columns = [self.table.numbers(column)[self.places] for column in self.columns_of(name)]
        return np.hstack(columns)

    def arranged(self, items: Sequence[Item], owner: str, *, every: bool = True) -> "Grid":
        """With the order and spelling of `items`, which are those of `owner`."""
        found = match(self.items, items)
        for own in np.flatnonzero(found < 0):
            item = self.items[own]
            fault = f"{owner} has no item {called(item)}. "
            fault += unknown(", ".join(item), map(", ".join, items))
            if self.item_columns:
                self.table.refuse(self.places[:, own].min(), fault)
            raise InputError(f"{self.table.name}, in the header: {fault}")
        if len(set(found)) < len(found):
            twice = items[int(np.bincount(found).argmax())]
            raise InputError(f"{self.table.name} spells {called(twice)} in two ways. Use one.")
        if every and len(found) < len(items):
            missing = items[np.setdiff1d(np.arange(len(items)), found)[0]]
            self.refuse(0, f"has no row for the item {called(missing)}, which {owner} has. Add it.")
        order = np.argsort(found)
        places = self.places[:, order] if self.item_columns else self.places
        return replace(self, places=places, items=[items[place] for place in found[order]])


def match(names: Sequence[Item], known: Sequence[Item]) -> Integers:
    """The place of each name, or -1. Case and spacing count only where they tell two apart."""
    exact = {name: place for place, name in enumerate(known)}
    loose: dict[Item, int] = {}
    for name, place in exact.items():
        key = tuple(map(fold, name))
        loose[key] = -1 if key in loose else place
    return np.array([exact.get(x, loose.get(tuple(map(fold, x)), -1)) for x in names], np.int64)


def starred(table: Table, name: str) -> dict[Item, str]:
    """The columns that a pattern fits, by the text that stands for each *."""
    if "*" not in name:
        raise InputError(
            f"{name!r} is one column. Name the items with --item, or, if each item has a column of "
            "its own, give a pattern such as 'cost_*'."
        )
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
    places = np.arange(len(table.rows))
    if columns:
        codes = _ranks(table, columns, loose=True)
        if codes.max() + 1 < len(codes):
            codes = _ranks(table, columns, loose=False)
        _refuse_repeats(table, columns, codes, " If the rows are its items, pass --item.")
        places = np.argsort(codes)
    return Grid(table, columns, [], places[:, None], items)


def long(table: Table, instance: Sequence[str], item: Sequence[str]) -> Grid:
    instance, item = list(map(table.find, instance)), list(map(table.find, item))
    for loose in (True, False):  # case and spelling count only where they tell two rows apart
        which, what = _ranks(table, instance, loose=loose), _ranks(table, item, loose=loose)
        count = int(what.max()) + 1
        if not pd.Series(cells := which * count + what).duplicated().any():
            break
    _refuse_repeats(table, instance + item, cells)
    sizes = np.bincount(which)
    if (sizes < count).any():
        seen = np.bincount(what)
        if 2 * seen.min() < len(sizes):  # then the fault is more likely with the item
            place = (what == seen.argmin()).argmax()
            fault = (
                f"{_named(table, item, place)} is in only {seen.min()} of {len(sizes)} instances."
            )
        else:
            rows = which == sizes.argmin()
            place, lack = rows.argmax(), np.setdiff1d(np.arange(count), what[rows])[0]
            missing = _named(table, item, (what == lack).argmax())
            fault = f"{_named(table, instance, place)} has no row for {missing}."
        table.refuse(place, f"{fault} Every instance needs one row for each of the same items.")
    places = np.empty(len(cells), np.int64)
    places[cells] = np.arange(len(cells))
    names = [table.text(column).iloc[places[:count]] for column in item]
    return Grid(table, instance, item, places.reshape(-1, count), list(zip(*names, strict=True)))


def ranked(text: "Series") -> Integers:
    """Each name's place among the distinct ones, with whole numbers in their own order."""
    codes, distinct = pd.factorize(text, sort=True)
    if distinct.str.fullmatch(r"[0-9]+").all():
        codes = np.argsort(np.argsort(distinct.str.len(), stable=True))[codes]
    ranks: Integers = codes
    return ranks


def _ranks(table: Table, columns: list[str], *, loose: bool) -> Integers:
    ranks: Integers = np.zeros(len(table.rows), np.int64)
    for column in columns:
        text = table.text(column)
        if loose:  # macOS writes an accent apart from its letter
            text = (text if text.str.isascii().all() else text.str.normalize("NFC")).str.lower()
        own = ranked(text)
        if loose and table.kind(column) == "date":
            with suppress(InputError):  # it can still serve as a name
                own = pd.factorize(table.dates(column, local=False), sort=True)[0]
        ranks = pd.factorize(ranks * (own.max() + 1) + own, sort=True)[0]
    return ranks


def _named(table: Table, columns: list[str], place: int | np.integer[Any]) -> str:
    return ", ".join(f"{column} {table.text(column).iloc[place]!r}" for column in columns)


def _refuse_repeats(table: Table, columns: list[str], codes: Integers, hint: str = "") -> None:
    if (is_repeat := pd.Series(codes).duplicated().to_numpy()).any():
        place = is_repeat.argmax()
        first = table.rows[(codes == codes[place]).argmax()]
        what = _named(table, columns, place)
        table.refuse(place, f"{what} is in row {first} too. Delete one of the two.{hint}")

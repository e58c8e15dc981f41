"""From a row for each item, in the caller's order, to instances end to end, and back."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.names import fold, listing, places_of, spell
from argrad.errors import ArgradError, InputError
from argrad.fit import _columns, _times
from argrad.fit._columns import Column


@dataclass(frozen=True)
class Groups:
    """`codes` has the instance of each of the caller's rows, as a place in `ids`."""

    codes: Integers
    ids: list[Any]
    times: Floats | None = None  # of the instances, if their ids tell

    @classmethod
    def of(cls, columns: Sequence[Column], rows: int) -> "Groups":
        """Dates and numbers are sorted. Text keeps the order in which it first appears."""
        parts = [_ids("groups", column, rows) for column in columns]
        codes, times = np.zeros(rows, np.int64), _times.of_ids(columns)
        for own, values in parts:
            with suppress(TypeError):
                if not any(isinstance(value, str) for value in values):
                    own = np.argsort(sorted(range(len(values)), key=values.__getitem__))[own]
            codes = np.unique(codes * len(values) + own, return_inverse=True)[1]
        if times is not None:
            moments = np.unique(times, return_inverse=True)[1]
            codes = np.unique(moments * rows + codes, return_inverse=True)[1]
        firsts = np.unique(codes, return_index=True)[1]
        names = [[values[place] for place in own[firsts]] for own, values in parts]
        ids = names[0] if len(names) == 1 else list(zip(*names, strict=True))
        return cls(codes, ids, None if times is None else times[firsts])

    def per_instance(self, name: str, given: Any) -> Any:
        """From a value for each row, for each id, or for each instance. Any other is shared."""
        rows, count = len(self.codes), len(self.ids)
        if hasattr(given, "iloc") and len(given) != rows:
            given = given.to_dict() if given.ndim == 1 else dict(given.iterrows())
        elif (names := _columns.headings(given)) and name not in ("capacity", "sample_weight"):
            given = dict(zip(names, _columns.find(given, names), strict=True))
        if isinstance(given, Mapping):
            return self._by_id(name, given)
        values = np.asarray(given)
        firsts = np.unique(self.codes, return_index=True)[1]
        if values.shape[:1] == (rows,):
            usual = values[firsts][self.codes]
            differs = ((values != usual) & (usual == usual)).reshape(rows, -1).any(axis=1)
            if differs.any():
                row = int(differs.argmax())
                raise InputError(
                    f"{name} is {values[row]} in row {row}, but {usual[row]} in another row of "
                    f"{self.called(self.codes[row])}. It must be the same throughout an instance.",
                    (int(self.codes[row]),),
                )
            return values[firsts]
        if values.shape[:1] == (count,) and not ((np.diff(firsts) > 0).all() and _rise(self.ids)):
            raise InputError(
                f"{name} has an entry for each instance, but the ids in groups are not sorted, so "
                "its order is in doubt. Pass an entry for each row, or a dict or Series by id."
            )
        return values

    def called(self, instance: int | np.integer[Any]) -> str:
        own = self.ids[instance]
        return f"the instance {', '.join(map(spell, own if isinstance(own, tuple) else [own]))!r}"

    def _by_id(self, name: str, given: Mapping[Any, Any]) -> Any:
        known = {spell(key): value for key, value in given.items()}
        is_missing = [spell(own) not in known for own in self.ids]
        if all(is_missing) and name in ("rhs", "lower", "upper", "costs"):  # by the model's names
            return {key: self.per_instance(name, value) for key, value in given.items()}
        if any(is_missing):
            raise InputError(
                f"{name} has no entry for {self.called(is_missing.index(True))}. Pass one for each "
                "id in groups, or an entry for each row."
            )
        return np.array([known[spell(own)] for own in self.ids])


@dataclass(frozen=True)
class Layout:
    """Where the flat rows of some instances came from. Without `places`, they are in order."""

    shape: tuple[int, ...]  # of the caller's targets, and so of a result
    offsets: Integers
    places: Integers | None = None  # the caller's row, or -1 for an item that has none
    groups: Groups | None = None
    kept: Integers | None = None  # the instances that have a row left, as places in `groups.ids`

    @classmethod
    def ragged(cls, groups: Groups, x: Floats, offered: NDArray[np.bool_]) -> "Layout":
        """Items go in an order that depends on their features alone, and looks random.

        Ties go to the first item, and the caller may well have sorted them by their outcomes.
        """
        rows = np.flatnonzero(offered)
        places = rows[np.lexsort((_hashes(x)[rows], groups.codes[rows]))]
        kept, sizes = np.unique(groups.codes[rows], return_counts=True)
        return cls((len(x),), np.r_[0, sizes.cumsum()], places, groups, kept)

    @classmethod
    def fixed(cls, groups: Groups, size: int, slots: Integers | None) -> "Layout":
        """For a problem of `size` variables. `slots` has each row's, or else they are in order."""
        count, rows = len(groups.ids), len(groups.codes)
        layout = cls((rows,), size * np.arange(count + 1), None, groups, np.arange(count))
        if slots is None:
            if ((sizes := np.bincount(groups.codes)) != size).any():
                odd = int((sizes != size).argmax())
                raise InputError(
                    f"The problem has {size} items, but {groups.called(odd)} has {sizes[odd]} "
                    "rows. Name each row's item with items=, or pass a problem of any size, such "
                    "as TopK(k=3) or Knapsack(capacity=10).",
                    (odd,),
                )
            return replace(layout, places=np.argsort(groups.codes, stable=True))
        cells, places = groups.codes * size + slots, np.full(count * size, -1)
        places[cells] = np.arange(rows)
        if (is_repeat := places[cells] != np.arange(rows)).any():
            row = int(is_repeat.argmax())
            raise InputError(
                f"Rows {row} and {places[cells[row]]} are the same item of "
                f"{groups.called(groups.codes[row])}. Drop one of the two.",
                (int(groups.codes[row]),),
            )
        return replace(layout, places=places)

    @property
    def rows(self) -> Integers:
        """For each of our rows, the row of X that holds it."""
        if self.places is None:
            return np.arange(self.shape[0]).repeat(np.diff(self.offsets))
        return self.places // math.prod(self.shape[1:])

    def gathered(self, array: NDArray[Any], absent: float = np.nan) -> NDArray[Any]:
        """From the caller's rows to ours."""
        if self.places is None:
            return array
        own = array[self.places]
        if (is_absent := self.places < 0).any():
            own = own.astype(np.result_type(own, absent), copy=False)
            own[is_absent] = absent
        return own

    def scattered(self, values: Floats) -> Floats:
        """From our rows to the caller's, of which those that were left out get 0."""
        if self.places is None:
            return values.reshape(self.shape)
        own, is_present = np.zeros(self.shape, values.dtype), self.places >= 0
        own.reshape(-1)[self.places[is_present]] = values.reshape(-1)[is_present]
        return own

    def per_instance(self, name: str, given: Any) -> Any:
        if self.groups is None or self.kept is None or given is None:
            return given
        own, count = self.groups.per_instance(name, given), len(self.groups.ids)
        is_cut = len(self.kept) < count and np.shape(own)[:1] == (count,)
        return own[self.kept] if is_cut else own

    def times(self, of_rows: Floats | None) -> Floats | None:
        """Those of the ids, or else for each instance the earliest `of_rows`."""
        if self.groups is not None and self.groups.times is not None:
            return self.groups.times[self.kept]
        if of_rows is None or self.groups is None:
            return of_rows
        of_rows = np.repeat(of_rows, len(self.groups.codes) // len(of_rows))
        return np.asarray(np.fmin.reduceat(self.gathered(of_rows), self.offsets[:-1]))

    @contextmanager
    def naming(self) -> Iterator[None]:
        """An error about a row of a batch also names its instance."""
        try:
            yield
        except ArgradError as error:
            if self.groups is not None and self.kept is not None and error.index:
                place, error.index = error.index[-1], (int(self.kept[error.index[-1]]),)
                error.args = (f"{error} Number {place} is {self.groups.called(error.index[0])}.",)
            raise


def item_names(columns: Sequence[Column], rows: int) -> tuple[Integers, list[str]]:
    """Each row's place among the names of the items, which are in the order of first appearance."""
    parts = [_ids("items", column, rows) for column in columns]
    codes = np.zeros(rows, np.int64)
    for own, values in parts:
        _, firsts, codes = np.unique(codes * len(values) + own, True, True)
    names = [", ".join(spell(values[own[row]]) for own, values in parts) for row in np.sort(firsts)]
    return np.argsort(np.argsort(firsts))[codes], names


def item_keys(columns: Sequence[Column], rows: int) -> Integers:
    """For each row a hash of its item's name, which is the same in any table."""
    codes, names = item_names(columns, rows)
    hashes = (hashlib.blake2b(fold(name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(hashes), "<i8")[codes]


def slots_of(columns: Sequence[Column], rows: int, known: Sequence[str]) -> Integers:
    """Each row's place in `known`."""
    codes, names = item_names(columns, rows)
    if ((slots := places_of(names, known)) < 0).any():
        raise InputError(
            f"Row {(slots[codes] < 0).argmax()} is the item {names[slots.argmin()]!r}, which the "
            f"problem does not have. It has {listing(known)}."
        )
    return slots[codes]


def _ids(name: str, column: Column, rows: int) -> _columns.Distinct:
    if np.shape(column) != (rows,):
        raise InputError(
            f"{name} has shape {np.shape(column)}, but X has {rows} rows. Pass an id for each."
        )
    codes, _ = found = _columns.distinct(column)
    if (codes < 0).any():
        raise InputError(f"{name} is blank in row {codes.argmin()}. Fill it in, or drop the row.")
    return found


def _rise(ids: list[Any]) -> bool:
    with suppress(TypeError):
        return sorted(ids) == ids
    return False


def _hashes(x: Floats) -> NDArray[np.uint64]:
    found = np.zeros(len(x), np.uint64)
    with np.errstate(over="ignore"):
        for column in x.T:
            found ^= np.nan_to_num(column.astype(np.float32) + np.float32(0)).view(np.uint32)
            found *= np.uint64(0x9E3779B97F4A7C15)
            found ^= found >> np.uint64(32)
    return found

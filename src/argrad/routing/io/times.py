"""Times of day, windows and lengths of time as people write them. They become minutes."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from argrad._runtime.answers import Floats
from argrad._tables.cells import Table, as_text, pd
from argrad.errors import InputError
from argrad.routing.io.columns import UNITS, has_word
from argrad.routing.terms import Clock

if TYPE_CHECKING:
    from pandas import Series

MINUTES = {"s": 1 / 60, "min": 1.0, "h": 60.0}
_NAMES = {"s": "seconds", "min": "minutes", "h": "hours"}
_BARE = r"[-+]?[0-9][0-9.,' ]*(e[-+]?[0-9]+)?"
_OPEN = "|-|\u2013|any|any ?time|all day|flexible|inf"
# Excel counts the days of a time from 1900, and Python writes them out.
_DAYS = r"(?:1899-12-3[01] |1900-01-0(\d) ?|(\d+) days?,? )?"
_COLONS = _DAYS + r"(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?"
_SPOKEN = r"(\d\d?)(?:[:.h]([0-5]\d)(:[0-5]\d)?)? ?(?:([ap])\.?(?:m\.?)?|h|hrs|uhr|o'clock)"
_PARTS = " ?".join(
    rf"(?:(\d+(?:[.,]\d\d?)?) ?(?:{x})\.?)?"
    for x in ("h|hrs?|hours?", "m|mins?|minutes?", UNITS["s"])
)
_UNTIL = r"\s*(?:[-\u2013\u2014~]|\b(?:to|until|till|and|bis|before|by)\b)\s*"


def _with_colons(text: str) -> float:
    if not (found := re.fullmatch(_COLONS, text)):
        return np.nan
    return float(np.dot([float(x or 0) for x in found.groups()], [1440, 1440, 60, 1, 1 / 60]))


def _time_of_day(text: str) -> float:
    text = {"noon": "12:00", "midnight": "0:00"}.get(
        text, re.sub(r"^(\d\d?)h(\d\d)$", r"\1:\2", text)
    )
    if found := re.fullmatch(_SPOKEN, text):
        hours, half = int(found[1]), found[4]
        hours = hours % 12 + 12 * (half == "p") if half and hours <= 12 else hours
        text = f"{hours}:{found[2] or '00'}{found[3] or ''}"
    return _with_colons(text)


def _length_of_time(text: str) -> float:
    if found := re.fullmatch(_PARTS, re.sub(r"^(\d+h\d\d)$", r"\1min", text)):
        parts = [float(x.replace(",", ".")) if x else 0.0 for x in found.groups()]
        return float(np.dot(parts, [60, 1, 1 / 60]))
    return _with_colons(text)


def _halves(text: str) -> tuple[str, str] | None:
    """The start and the end of a window, either of which may be empty."""
    text = re.sub(r"(\d{4})-(\d\d)-(\d\d)\b", r"\1/\2/\3", re.sub(r"(?<=\d)t(?=\d)", " ", text))
    text = re.sub(r"^[\[(](.*), ?(.*)[\])]$", r"\1-\2", text)
    since = re.match(r"(from|after|between) ", text)
    start, *rest = re.split(_UNTIL, text[since.end() :] if since else text, maxsplit=1)
    if not rest:
        return (start, "") if since or re.fullmatch(_OPEN, start) else None
    (end,), day = rest, re.match(r"\S*\d[/.]\d+[/.]\d+ ", start)
    if day and end and not re.match(r"\d+[/.]\d+[/.]", end):
        end = day[0] + end
    if re.fullmatch(r"\d\d?([:.]\d\d)?", start) and re.search(r"[ap]\.?m\.?$", end):
        start += "pm" if _time_of_day(start + "pm") < _time_of_day(end) else "am"  # as in 1-3pm
    return start, end


def unit_of(heading: str) -> str | None:
    return next((unit for unit, names in UNITS.items() if has_word(heading, names)), None)


def are_bare(table: Table, columns: list[str]) -> bool:
    """Whether nothing in these columns of times tells their unit."""
    cells = pd.concat([_lowered(table, x) for x in columns])
    is_bare = cells.str.fullmatch(rf"{_OPEN}|[\[(]?{_BARE}( ?[-\u2013] ?{_BARE})?[\])]?")
    is_bare &= ~cells.str.match("0[0-9]{3}")  # as in 0800
    return bool(is_bare.all()) and not any(map(unit_of, columns))


def _lowered(table: Table, column: str) -> Series:
    text = as_text(table.cells[column]).str.lower().str.replace("[ \u00a0\u202f]+", " ", regex=True)
    return text.str.strip().where(table.is_filled(column), "")


class TimeReader:
    """Reads the times of one instance, with NaN for a blank.

    `unit` is for bare numbers. If `is_abstract`, all times are such numbers, and stay as they are.
    """

    def __init__(self, unit: str | None, is_abstract: bool) -> None:
        self._unit, self._is_abstract = unit, is_abstract
        self._days: list[np.datetime64] = []  # minutes count from the first
        self._has_times_of_day = self._has_seconds = False
        self.notes: list[str] = []

    def clock(self) -> Clock | None:
        """Once all is read."""
        if self._has_times_of_day and len(set(self._days)) > 1:
            raise InputError("The times are on several days, but some have no date. Give them one.")
        day = self._days[0].astype("datetime64[s]").astype(datetime) if self._days else None
        return None if self._is_abstract else Clock(day, self._has_seconds)

    def windows(self, table: Table, *columns: str | None) -> Floats:
        """(rows, 2), from the headings of whole windows, of their starts and of their ends."""
        whole, *ends = columns
        texts = [
            _lowered(table, x) if x else pd.Series([""] * len(table.rows), dtype="str")
            for x in ends
        ]
        if whole:
            if other := ends[0] or ends[1]:
                raise InputError(
                    f"{table.name}: both {whole!r} and {other!r} give times. Keep one."
                )
            halves = list(map(_halves, _lowered(table, whole)))
            self._check(table, whole, [x is None for x in halves], "one window, as in 08:00-12:00")
            ends, texts = (
                [whole] * 2,
                [pd.Series(x, dtype="str") for x in zip(*halves, strict=True)],
            )
        texts = [x.mask(x.str.fullmatch(_OPEN), "") for x in texts]
        every = pd.concat(texts)
        bare = every[every.str.fullmatch(_BARE)]
        rule: tuple[str, str] | None = None  # to write bare numbers as times of day
        if not (self._is_abstract or self._unit or any(unit_of(x or "") for x in ends)):
            if bare.str.fullmatch("[01]?[0-9]|2[0-4]").all():
                rule = r"^([0-9]{1,2})$", r"\1:00"
            elif bare.str.fullmatch("0[0-9]{3}").any():
                rule = r"^([0-9]{1,2})([0-9]{2})$", r"\1:\2"
        opens, closes = (
            self._moments(table, x or "", text.str.replace(*rule, regex=True) if rule else text)
            for x, text in zip(ends, texts, strict=True)
        )
        closes[(closes == 0) & ~(opens <= 0) & self._has_times_of_day] = 1440  # until midnight
        return np.column_stack([np.fmax(opens, -np.inf), np.fmin(closes, np.inf)])

    def _moments(self, table: Table, column: str, text: Series) -> Floats:
        if (text == "").all():
            return np.full(len(text), np.nan)
        is_dated = text.str.contains(r"[0-9][-/.][0-9]+[-/.][0-9]|[a-z]{3}.* [0-9]{4}").to_numpy()
        is_dated = is_dated & ~text.str.match("1899-12|1900-01").to_numpy()
        is_bare = text.str.fullmatch(_BARE).to_numpy()
        if (unit := unit_of(column) or self._unit) == "h":
            is_doubtful = text.str.fullmatch(r"[0-9]+[.,](15|30|45)")
            self._check(table, column, is_doubtful, "clear: write 08:30, or 8.5 hours")
        values = self._read(table, column, text.mask(is_dated, ""), unit, _time_of_day, "08:30")
        self._has_times_of_day |= bool((~np.isnan(values) & ~is_bare).any())
        if is_dated.any():
            part = _part(table, column, text.str.upper(), is_dated)
            dates = part.dates(column)
            days = dates.astype("datetime64[D]")
            self._check(part, column, [(dates == days).all()], "a date with a time of day")
            self._check(part, column, [self._is_abstract], "a bare number, as the others are")
            self._days += sorted(set(days))
            values[is_dated] = (dates - self._days[0]) / np.timedelta64(1, "m")
        self._has_seconds |= bool((np.round(60 * values[~np.isnan(values)]) % 60).any())
        return values

    def lengths(self, table: Table, column: str, is_at_a_stop: bool = False) -> Floats:
        """The time spent at a stop is in minutes, unless something says otherwise."""
        unit, text = unit_of(column) or self._unit, _lowered(table, column)
        if unit_of(column) in ("s", "min"):
            is_doubtful = text.str.fullmatch("[0-9]+:[0-9]+")
            self._check(table, column, is_doubtful, "clear: write it as 00:05:00, or as a number")
        elif is_at_a_stop and not unit_of(column):  # --time-unit may be meant for the roads alone
            unit = None if self._has_times_of_day and unit in ("s", "h") else unit or "min"
        return self._read(table, column, text, unit, _length_of_time, "5 min")

    def _read(
        self,
        table: Table,
        column: str,
        text: Series,
        unit: str | None,
        parse: Callable[[str], float],
        example: str,
    ) -> Floats:
        is_bare, values = text.str.fullmatch(_BARE).to_numpy(), np.full(len(text), np.nan)
        is_spelt = ~is_bare & (text != "").to_numpy()
        codes, distinct = pd.factorize(text[is_spelt])
        values[is_spelt] = np.array(list(map(parse, distinct)))[codes]
        self._check(table, column, is_spelt & np.isnan(values), f"a time such as {example}")
        if self._is_abstract:
            has_unit = is_spelt | (is_bare & bool(unit_of(column)))
            self._check(table, column, has_unit, "bare, as the windows are. Pass --time-unit")
        if is_bare.any():
            is_own = (text == _lowered(table, column)).to_numpy()[is_bare].all()  # maybe not text
            part = _part(table, column, table.cells[column] if is_own else text, is_bare)
            values[is_bare] = part.numbers(column)
            if not self._is_abstract:
                remedy = "End the heading in (s), (min) or (h)" + ", or pass --time-unit" * (
                    not self._unit
                )
                is_unclear = (abs(values) > 0) & is_bare & (unit is None)
                self._check(
                    table, column, is_unclear, f"a time with a unit, such as {example}. {remedy}"
                )
                values[is_bare] *= MINUTES[unit or "min"]
                self.notes += [f"{column!r} is in {_NAMES[unit]}."] if unit else []
        return values

    @staticmethod
    def _check(table: Table, column: str, is_bad: object, what: str) -> None:
        text = as_text(table.cells[column]).str.strip()
        table.check(column, text, ~np.asarray(is_bad), f"which is not {what}.")


def _part(table: Table, column: str, cells: Series, is_kept: np.ndarray) -> Table:
    part = table.only(is_kept, ())
    part.cells[column] = cells[is_kept].reset_index(drop=True)
    return part

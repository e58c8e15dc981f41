"""A table's cells as text, numbers or dates, however people spell them. Nothing is guessed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables import periods
from argrad._tables.names import fold as fold
from argrad._tables.names import listing as listing
from argrad._tables.names import spell as spell
from argrad._tables.text import Dialect
from argrad.errors import InputError, require

if TYPE_CHECKING:
    from pandas import Series

pd = require("pandas", "tables")

_GROUP = " '\u00a0\u202f\u2019"  # besides the other mark, what may separate thousands
# For \d, pandas matches in Python and not in Arrow: far slower, and with other scripts' digits.
_NUMBER = {
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GROUP}][0-9]{{2,3}})*"
    rf"[{other}{_GROUP}][0-9]{{3}})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    for mark, other in (".,", ",.")
}
_PLAIN = r"-?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?"
_CURRENCY = "[$€£¥₹]"
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NO_VALUE = "|n/?a|nan|null|none|[-+]?inf(inity)?|[-?.\u2013\u2014]|#.*[a!?]"
# How R, pandas, SQL, Excel and Stata write a blank. A dash may be an accountant's zero.
_BLANK = r"|n/?a|<na>|nan|nat|null|none|#n/a|\\n|[?.]"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"((,? |t)\d{1,2}:\d\d.*)?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)\b"
_END = r"/\d{4}-\d\d-\d\d$"  # of an interval, which is how pandas writes a week
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_DAY_AND_MONTH[1:]}|([a-z]+,? )?"
    rf"(\d\d?(\.|st|nd|rd|th)?[- ]?{_MONTH}|{_MONTH} \d\d?(st|nd|rd|th)?)"
    rf",?[- ]?(\d{{4}}|\d\d))({_END}|{_TIME})"
)
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d:?\d\d)$"


@dataclass(frozen=True)
class Spelling:
    """What a file may leave in doubt. None is for the file to show."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    headings: tuple[str, ...] = ()  # for a file that starts with this many numbers, and no header
    corner: str = ""  # the heading for a blank cell before the first, as over a matrix's row labels


def pattern(name: str, star: str = "(.+)") -> re.Pattern[str]:
    return re.compile(star.join(map(re.escape, name.strip().split("*"))), re.IGNORECASE)


def unknown(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among those known."""
    known = list(known)
    near = difflib.get_close_matches(name, known[:10_000], 1)
    return f"Did you mean {near[0]!r}?" if near else f"There are: {listing(known)}."


def as_text(cells: Series) -> Series:
    """The same text for the same value, whichever format held it."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("")
    codes, distinct = pd.factorize(cells)
    return pd.Series(pd.array([*map(spell, distinct), ""], dtype="str")[codes])


@dataclass
class Table:
    """`cells` has a Series for each heading, and `rows` their numbers as an editor shows them."""

    name: str
    cells: dict[str, Series]
    rows: Integers
    header_row: int | None
    dialect: Dialect | None  # of a text file
    spelling: Spelling
    _parsed: dict[str, Floats] = field(default_factory=dict, init=False)
    _filled: dict[str, NDArray[np.bool_]] = field(default_factory=dict, init=False)
    _kinds: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the file was read."""
        return [self.dialect.note] if self.dialect and self.dialect.note else []

    def refuse(self, place: int | np.intp, fault: str) -> NoReturn:
        raise InputError(f"{self.name}, row {self.rows[place]}: {fault}")

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for heading in self.cells:
            found.setdefault(fold(heading), []).append(heading)
        return found

    def has(self, name: str) -> bool:
        return fold(name) in self._folded

    def find(self, name: str) -> str:
        """The heading that `name` means."""
        if name in self.cells:
            return name
        if len(found := self._folded.get(fold(name), [])) != 1:
            where = f", row {self.header_row}" if self.header_row else ""
            raise InputError(
                f"{self.name}{where}: there is no column {name!r}. "
                + unknown(name, found or self.cells)
            )
        return found[0]

    def matching(self, names: Iterable[str]) -> list[str]:
        """The headings for names in which * stands for any text."""
        found: list[str] = []
        for name in names:
            fits = [] if self.has(name) else list(filter(pattern(name, ".*").fullmatch, self.cells))
            found += fits or [self.find(name)]
        return list(dict.fromkeys(found))

    def text(self, column: str) -> Series:
        text = as_text(self.cells[column]).str.strip()
        self.check(column, text, text != "", "")
        return text

    def check(self, column: str, text: Series, is_good: ArrayLike, fault: str) -> None:
        if not (is_good := np.asarray(is_good)).all():
            place, count = is_good.argmin(), np.count_nonzero(~is_good)
            what = f"holds {text.iloc[place]!r}, {fault}"
            if not text.iloc[place]:
                what = "is empty. Fill it in, or delete the row."
            more = f" The column has {count:,} such cells." if count > 1 else ""
            self.refuse(place, f"column {column!r} {what}{more}")

    def is_filled(self, column: str) -> NDArray[np.bool_]:
        """False for an empty cell, and for a word such as NA that stands for one."""
        if column not in self._filled:
            cells = self.cells[column]
            if cells.dtype.kind in "biufM":
                is_blank = cells.isna()
            else:
                is_blank = as_text(cells).str.strip().str.fullmatch(_BLANK, case=False)
            self._filled[column] = ~np.asarray(is_blank, bool)
        return self._filled[column]

    def only(self, is_kept: NDArray[np.bool_], columns: Iterable[str]) -> Table:
        """Some rows and columns, whose cells mean what they do in the whole."""
        cells = {column: self.cells[column][is_kept].reset_index(drop=True) for column in columns}
        part = replace(self, cells=cells, rows=self.rows[is_kept])
        part.mark, part._kinds = self.mark, self._kinds.copy()
        return part

    def _without_blanks(self, column: str) -> Table:
        return (
            self if (is_filled := self.is_filled(column)).all() else self.only(is_filled, [column])
        )

    def numbers_or_nan(self, column: str, remedy: str = "Correct it.") -> Floats:
        if column not in self._parsed:
            values = np.full(len(self.rows), np.nan)
            if (is_filled := self.is_filled(column)).any():
                values[is_filled] = self._without_blanks(column).numbers(column, remedy)
            self._parsed[column] = values
        return self._parsed[column]

    def dates_or_nat(self, column: str) -> NDArray[np.datetime64]:
        values = np.full(len(self.rows), np.datetime64("NaT", "us"))
        if (is_filled := self.is_filled(column)).any():
            values[is_filled] = self._without_blanks(column).dates(column)
        return values

    def kind(self, column: str) -> str:
        """What most cells are, "number", "date" or "category", so that a stray one is an error."""
        if column not in self._kinds:
            is_empty = not self.is_filled(column).any()
            self._kinds[column] = (
                "number" if is_empty else self._without_blanks(column)._kind(column)
            )
        return self._kinds[column]

    def _kind(self, column: str) -> str:
        if self._holds_serials(column):
            return "date"
        if self.cells[column].dtype.kind in "biuf":
            return "number"
        text = self.text(column)
        sample = text.iloc[:: 1 + len(text) // 50_000].str.lower()
        sample = sample[~sample.str.fullmatch(_NO_VALUE)]
        if sample.isin(_TRUTH).all():
            return "number"
        if sample.str.fullmatch(_DATE).mean() > 0.5 or periods.are_seasonal(text):
            return "date"
        bare = _bare(sample)
        is_number = bare.str.fullmatch("|".join(_NUMBER.values())).mean() > 0.5
        return "number" if is_number and not sample.str.fullmatch(r"0[0-9]+").any() else "category"

    def _holds_serials(self, column: str) -> bool:
        """A spreadsheet's dates that lost their format: days since 1899, under a date's heading."""
        is_dated = re.search(r"^(day|time|timestamp)$|(\b|_)date(\b|_)", fold(column))
        return bool(
            is_dated and self.text(column).str.fullmatch(r"[345][0-9]{4}([.,][0-9]+)?").all()
        )

    def numbers(self, column: str, remedy: str = "Correct it.") -> Floats:
        if column not in self._parsed or np.isnan(self._parsed[column]).any():
            cells = self.cells[column]
            if cells.dtype.kind in "biuf":
                values = cells.to_numpy(np.float64, na_value=np.nan)
            else:
                is_typed = _is_typed(cells)
                values = np.array(self._from_text(column, self.text(column).mask(is_typed, "0")))
                values[is_typed] = cells[is_typed].astype(float)
            if not (is_good := np.isfinite(values)).all():
                mark = f" with the decimal mark {self.mark!r}" if self.mark else ""
                fault = f"which is not a finite number{mark}. {remedy}"
                self.check(column, as_text(cells).str.strip(), is_good, fault)
            self._parsed[column] = values
        return self._parsed[column]

    def _from_text(self, column: str, text: Series) -> Floats:
        """NaN for what is not a number."""
        if text.str.fullmatch(r"-?[0-9]+").all():
            return _floats(text)
        if (mark := self.mark) == "." and text.str.fullmatch(_PLAIN).all():
            return _floats(text)
        bare = _bare(text.str.lower().replace(_TRUTH))
        if mark is None:
            fault = 'whose mark may be decimal or part thousands. Pass --decimal "." or ",".'
            self.check(
                column, text, ~bare.str.fullmatch(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"), fault
            )
            mark = "," if _votes(bare)[","] else "."
        digits = bare.str.replace(f"[^-+0-9eE{mark}]", "", regex=True).str.replace(",", ".")
        values = _floats(digits.where(bare.str.fullmatch(_NUMBER[mark]), "nan"))
        return np.where(text.str.endswith("%"), values / 100, values)

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark of the whole table: that which most cells need."""
        if self.spelling.decimal:
            return self.spelling.decimal
        columns = [cells for cells in self.cells.values() if cells.dtype.kind not in "biufM"]
        step = 1 + len(self.rows) * len(columns) // 200_000
        columns = [cells.iloc[::step] for cells in columns] or [pd.Series([], dtype="str")]
        samples = [as_text(cells[~_is_typed(cells)]) for cells in columns]
        sample = _bare(pd.concat(samples).str.strip())
        if any((votes := _votes(sample)).values()):
            return max(votes, key=votes.__getitem__)
        has_comma = sample.str.fullmatch(r"[-+]?[0-9]+,[0-9]+").any()
        return "." if self.dialect and self.dialect.separator == "," and not has_comma else None

    def moments(self, column: str) -> Floats | NDArray[np.datetime64]:
        """Values in the order of time."""
        if self.kind(column) == "number" and not periods.are_disguised(self.text(column)):
            return self.numbers(column)
        return self.dates(column, local=False)

    def dates(self, column: str, *, local: bool = True) -> NDArray[np.datetime64]:
        """As datetime64: the time on the wall, or else the instant. A period is its first day."""
        whole = self.text(column)
        if self._holds_serials(column):
            seconds = np.round(86400 * _floats(whole.str.replace(",", ".")))
            return np.asarray(np.datetime64("1899-12-30", "us") + seconds.astype("timedelta64[s]"))
        codes, distinct = pd.factorize(whole)
        text = pd.Series(distinct)
        is_date = text.str.lower().str.fullmatch(_DATE).to_numpy()
        if not is_date.all():
            if is_date.mean() > 0.5 and not periods.are_all(text):
                fault = "which is not a date. Write it as 2024-12-31."
                self.check(column, whole, is_date[codes], fault)
            days, fault = periods.first_days(distinct)
            self.check(column, whole, ~np.isnat(days)[codes], fault)
            return np.asarray(days[codes])
        text = text.str.replace(_END, "", regex=True)
        if local:
            text = text.str.replace(_ZONE, r"\1", regex=True)
        if (is_short := text.str.match(_DAY_AND_MONTH)).any():
            parts = text[is_short].str.extract(_DAY_AND_MONTH)
            first, second = parts[0].astype(int), parts[2].astype(int)
            order = self.spelling.dates
            if order is None and (second > 12).any():
                order = "mdy"
            if order is None and ((first > 12).any() or (parts[1] == ".").all()):
                order = "dmy"
            if order is None:
                is_clear = (first == second).reindex(text.index, fill_value=True).to_numpy()
                fault = (
                    "where the day or the month may come first. Pass --dates dmy or --dates mdy."
                )
                self.check(column, whole, is_clear[codes], fault)
            day, month = (second, first) if order == "mdy" else (first, second)
            year = periods.with_century(parts[3].astype(int))
            rest = text[is_short].str.replace(_DAY_AND_MONTH, "", regex=True)
            text[is_short] = year.astype("str") + "-" + month.astype("str") + "-"
            text[is_short] += day.astype("str") + rest
            text[is_short] = text[is_short].where(month <= 12, "")  # pandas would swap the two
        moments = pd.to_datetime(text, format="mixed", errors="coerce", utc=True).dt.as_unit("us")
        fault = "which is no real date, in the order of the others. Write it as 2024-12-31."
        self.check(column, whole, moments.notna().to_numpy()[codes], fault)
        return np.asarray(moments.dt.tz_localize(None))[np.asarray(codes, np.intp)]


def _is_typed(cells: Series) -> NDArray[np.bool_]:
    """Which are true numbers, to which no decimal mark applies. A sheet can mix them with text."""
    if cells.dtype != object:
        return np.zeros(len(cells), bool)
    return np.array([isinstance(cell, Number) for cell in cells], bool)


def _bare(text: Series) -> Series:
    """Without currency and per cent signs, and with a plain minus."""
    space = "[ \u00a0\u202f]?"
    text = text.str.replace(f"{space}({_CURRENCY}{space}|%$)", "", regex=True)
    text = text.str.replace("\u2212", "-").str.replace(r"^(.*[0-9])-$", r"-\1", regex=True)
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)


def _votes(bare: Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers with that mark alone."""
    point, comma = (bare.str.fullmatch(_NUMBER[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def _floats(text: Series) -> Floats:
    values: Floats = text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    return values

"""The columns of a pandas, polars or PyArrow table, as NumPy arrays. None of these is imported."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.names import fold, listing, places_of
from argrad.errors import InputError
from argrad.problems.columns import Table, is_table

Column = Any  # a Series of any library, an array or a list

_ISO = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:.]+)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})")
_DECIMAL = re.compile(r"\s*[-+]?\d*[.,]\d+\s*")
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan}


class Distinct(NamedTuple):
    """A column's `values` as they first appear, and each row's place in those: -1 if blank."""

    codes: Integers
    values: list[Any]


def headings(table: object) -> list[str] | None:
    """None for an array, or for a table whose columns have no names."""
    columns = list(getattr(table, "column_names", None) or getattr(table, "columns", ()))
    is_named = is_table(table) and any(isinstance(name, str) for name in columns)
    return list(map(str, columns)) if is_named else None


def find(table: Table, names: Sequence[str]) -> list[Column]:
    own = headings(table) or []
    is_pandas = hasattr(table, "iloc")
    return [table.iloc[:, i] if is_pandas else table[own[i]] for i in _places(own, names)]


def select(table: Table, names: Sequence[str]) -> Table:
    """A table of the same kind, with those columns alone."""
    places = _places(own := headings(table) or [], names)
    is_pandas = hasattr(table, "iloc")
    return table.iloc[:, places] if is_pandas else table.select([own[i] for i in places])


def _places(own: list[str], names: Sequence[str]) -> list[int]:
    if ((places := places_of(names, own)) < 0).any():
        name = names[int(places.argmin())]
        count = [*map(fold, own)].count(fold(name))
        raise InputError(
            f"X needs one column {name!r}, but has {count or 'none'}. Pass a DataFrame "
            f"with that column{f', beside {listing(own)}' if own else ''}."
        )
    return list(map(int, places))


def has(table: object, names: Sequence[str]) -> bool:
    return {*map(fold, names)} <= {*map(fold, headings(table) or ())}


def distinct(column: Column) -> Distinct:
    if hasattr(column, "factorize"):
        codes, found = column.factorize()
        return Distinct(np.asarray(codes, np.int64), list(found))
    array, places = np.asarray(column), dict[Any, int]()
    cells = (array.astype("M8[us]") if array.dtype.kind == "M" else array).tolist()
    codes = np.fromiter((places.setdefault(x, len(places)) for x in cells), np.int64, len(cells))
    is_filled = np.array([str(x != x) == "False" and x is not None for x in places], bool)
    values = [x for x, is_kept in zip(places, is_filled, strict=True) if is_kept]
    return Distinct(np.where(is_filled, is_filled.cumsum() - 1, -1)[codes], values)


def kind_of(name: str, column: Column) -> str:
    """One of "number", "date" and "category"."""
    if re.match("(?i)categor|enum|dictionary", str(getattr(column, "type", None) or column.dtype)):
        return "category"
    if (kind := _dtype_kind(column)) in "biufmM":
        return "date" if kind == "M" else "number"
    values = [x for x in distinct(column).values if not isinstance(x, str) or x.strip()]
    is_number = [isinstance(x, Number | np.bool_) for x in values]
    if all(is_number):
        return "number"
    if _moments(values, local=True) is not None:
        return "date"
    looks = [
        own or bool(_DECIMAL.fullmatch(str(x))) for x, own in zip(values, is_number, strict=True)
    ]
    if np.mean(looks) > 0.5:
        text = next((x for x, own in zip(values, looks, strict=True) if not own), values[0])
        raise InputError(
            f"The column {name!r} of X holds mostly numbers, but also text such as {text!r}. "
            'Convert it with pandas.to_numeric, or if it names categories with .astype("category").'
        )
    return "category"


def numbers(name: str, column: Column) -> Floats:
    """NaN for a blank. A duration is in seconds."""
    if (kind := _dtype_kind(column)) == "m":
        return np.asarray(np.asarray(column) / np.timedelta64(1, "s"))
    if kind in "biuf":
        is_pandas = hasattr(column, "iloc")
        return np.asarray(column.to_numpy(float, na_value=np.nan) if is_pandas else column, float)
    codes, values = distinct(column)
    found = np.full(len(values) + 1, np.nan)
    for place, value in enumerate(values):
        try:
            found[place] = _WORDS[word] if (word := fold(str(value))) in _WORDS else float(value)
        except (TypeError, ValueError) as error:
            row = int((codes == place).argmax())
            fault = f"The column {name!r} of X holds {value!r} in row {row}, but needs numbers."
            raise InputError(f"{fault} Correct it, or leave it blank.", (row,)) from error
    return found[codes]


def day_first(column: Column) -> bool | None:
    """Of text such as 31/12/2024. None if there is none, or if it can be read in both ways."""
    values = distinct(column).values if _dtype_kind(column) in "OUT" else []
    return _day_first([own for x in values if (own := _YEAR_LAST.fullmatch(str(x).strip()))])


def _day_first(texts: list[re.Match[str]]) -> bool | None:
    first, second = (any(int(own[i]) > 12 for own in texts) for i in (1, 2))
    return None if first == second else first


def dates(
    column: Column, *, local: bool, day_first: bool | None = None
) -> NDArray[np.datetime64] | None:
    """The time on the wall, or else the instant; NaT for a blank. None if they are no dates."""
    kind = _dtype_kind(column)
    if kind == "M" and getattr(getattr(column, "dtype", None), "tz", None) is not None:
        own: Any = getattr(column, "dt", column)
        column = own.tz_localize(None) if local else own.tz_convert(None)
    if kind == "M" and (array := np.asarray(column)).dtype.kind == "M":
        return array.astype("M8[us]")
    if kind in "biu":
        return None
    codes, values = distinct(column)
    moments = _moments(values, local=local, day_first=day_first)
    return None if moments is None else np.append(moments, np.datetime64("NaT", "us"))[codes]


def _dtype_kind(column: Column) -> str:
    kind = getattr(getattr(column, "dtype", None), "kind", None)
    return str(kind or np.asarray(column).dtype.kind)


def _moments(
    values: list[Any], *, local: bool, day_first: bool | None = None
) -> NDArray[np.datetime64] | None:
    found: list[Any] = []
    for value in values:
        value = getattr(value, "start_time", value)  # of a period
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = (value if local else value.astimezone(datetime.UTC)).replace(tzinfo=None)
        elif isinstance(value, str):
            value = _YEAR_LAST.fullmatch(value := value.strip()) or value
        is_iso = isinstance(value, str) and (not value or _ISO.fullmatch(value))
        if not (is_iso or isinstance(value, datetime.date | np.datetime64 | re.Match)):
            return None
        found.append(value)
    if short := [own for own in found if isinstance(own, re.Match)]:
        if (is_day_first := _day_first(short) if day_first is None else day_first) is None:
            return None
        form = "{2}-{1:0>2}-{0:0>2}" if is_day_first else "{2}-{0:0>2}-{1:0>2}"
        found = [form.format(*x.groups()) if isinstance(x, re.Match) else x for x in found]
    with suppress(ValueError):  # codes that only look like dates
        return np.array(found, "M8[us]")
    return None

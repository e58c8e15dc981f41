"""Weeks, months, quarters, halves and years, as people write them. Each becomes its first day."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pandas import Series

Days = NDArray[np.datetime64]
Year = TypeVar("Year", int, "Series")

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: i for i, name in enumerate(_NAMES.split(), 1) for end in (3, 4, None)}
_UNITS = {
    **dict.fromkeys(("w", "wk", "week", "cw", "kw"), "week"),
    **dict.fromkeys(("m", "month", "p", "period"), "month"),
    **dict.fromkeys(("q", "qtr", "quarter"), "quarter"),
    **dict.fromkeys(("h", "half", "s"), "half"),
}
_LENGTHS = {"month": 1, "quarter": 3, "half": 6, "year": 12}  # in months
_GAP = "[-_/.,: \u2013]*"
_YEAR = r"(?P<sign>fy ?|['\u2019])?(?P<year>(1[89]|2[01])?[0-9]{2})"
_PARTS = (
    rf"(?P<name>{'|'.join(_MONTHS)})",
    r"(?P<unit>[a-z]+)[-. ]*(?P<number>[0-9]{1,2}?)",
    r"(?P<number>[1-4]|[0-9]{1,2}(?=st|nd|rd|th))(st|nd|rd|th)? ?(?P<unit>[a-z]+)",
    r"(?P<number>[0-9]{1,2}?)",
)
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_YEAR}([-/\u2013](?P<next>[0-9]{{4}}))?",
        *(_YEAR + _GAP + part for part in _PARTS),
        *(f"{part}{_GAP}(of )?{_YEAR}" for part in _PARTS),
        r"(?P<year>[0-9]{4})-?(?P<unit>w)(?P<number>[0-9]{2})-?(?P<day>[1-7])",
    )
]
_REMEDY = "Write it as 2024-12-31, 2024-12, 2024-W52 or 2024-Q4."


class _Period(NamedTuple):
    year: int
    number: int
    unit: str | None  # None if only the other cells can show it, as with 2019-07
    may_be_a_day: bool  # as Jan-19 may
    weekday: int


def _parsed(text: str) -> _Period | None:
    for found in filter(None, (form.fullmatch(text.lower()) for form in _FORMS)):
        own = found.groupdict()
        year, name, sign = int(own["year"]), own.get("name"), own.get("sign")
        unit = (
            "month" if name else _UNITS.get(own.get("unit") or "") if "next" not in own else "year"
        )
        # With two digits for the year, most forms could as well be codes, such as M8-20.
        is_dated = year > 99 or sign or name or unit == "quarter"
        if is_dated and (unit or "unit" not in own):
            number = _MONTHS[name] if name else int(own.get("number", 1))
            may_be_a_day = bool(name and not sign and 1 <= year <= 31)
            year = with_century(year)
            return _Period(year, number, unit, may_be_a_day, int(own.get("day", 1)))
    return None


def _first_day(period: _Period, unit: str) -> date | None:
    try:
        if unit == "week":
            return date.fromisocalendar(period.year, period.number, period.weekday)
        return date(period.year, 1 + (period.number - 1) * _LENGTHS[unit], 1)
    except ValueError:
        return None


def _unit_of_bare(periods: list[_Period]) -> str:
    """Of a year and a number alone: 2019-07, the week 2019-37, or the season 2019-20."""
    if len(periods) > 1 and all(x.number == (x.year + 1) % 100 for x in periods):
        return "season"
    return "week" if len({x.number for x in periods if x.number > 12}) > 1 else "month"


def with_century(year: Year) -> Year:
    """Two digits mean 1969 to 2068, as in POSIX."""
    return year + (year < 100) * (1900 + 100 * (year < 69))


def first_days(distinct: Iterable[str]) -> tuple[Days, str]:
    """As datetime64, with NaT where there is a fault; and the end of a message about that."""
    found = list(map(_parsed, distinct))
    if None in found:
        fault = f"which is neither a date nor a period with its year. {_REMEDY}"
        return _moments(x and date.min for x in found), fault
    periods = list(filter(None, found))
    bare = _unit_of_bare([x for x in periods if not x.unit])
    if bare == "season":
        periods = [x if x.unit else x._replace(unit="year", number=1) for x in periods]
    units = [x.unit or bare for x in periods]
    ((unit, _),) = Counter(units).most_common(1)
    days = _moments(
        _first_day(x, unit) if own == unit else None for x, own in zip(periods, units, strict=True)
    )
    if np.isnat(days).any():
        return days, f"which is no {'ISO ' * (unit == 'week')}{unit}, as the others are. {_REMEDY}"
    if all(x.may_be_a_day for x in periods) and not _is_a_series(days):
        days[:] = np.datetime64("NaT")
    return days, f"where the number may be a day or a year. {_REMEDY}"


def _is_a_series(days: Days) -> bool:
    """Of months or quarters. Days such as Jan-19, taken for those, would leave gaps."""
    months = np.unique(days).astype("datetime64[M]").astype(int)
    if len(months) < 2:
        return True
    span, step = np.ptp(months), 1 if (np.diff(months) % 3).any() else 3
    filled = len(months) / (span // step + 1)
    return bool(filled == 1 or (filled >= 2 / 3 and span < 20 * 12))


def _moments(days: Iterable[date | None]) -> Days:
    return np.array(list(days), "datetime64[us]")


def are_all(cells: Series) -> bool:
    """Whether a Series of text holds only periods. Years alone are as good as numbers."""
    if not _parsed(cells.iloc[0]) or cells.str.fullmatch("[0-9]{4}").all():
        return False
    distinct = cells.unique()
    return all(map(_parsed, distinct)) and not np.isnat(first_days(distinct)[0]).any()


def are_disguised(cells: Series) -> bool:
    """Whether numbers are periods whose order is not theirs, as with 12.2019 and 01.2020."""
    if cells.str.fullmatch(r"(0?[1-9]|1[0-2])[.,](19|20)[0-9]{2}").mean() > 0.5:
        return True
    # Beside 2019.09, a number 2019.1 is October.
    return not cells.str.match("[0-9]{4}[.,]0").any() and are_all(cells)


def are_seasonal(cells: Series) -> bool:
    """Whether they are parts of a year beyond doubt, and no numbers, such as a rate of 1.2019."""
    if not _parsed(cells.iloc[0]) or cells.str.fullmatch("[0-9.,]+").any() or not are_all(cells):
        return False
    periods = list(filter(None, map(_parsed, cells.unique())))
    bare = _unit_of_bare([x for x in periods if not x.unit])
    return bare == "month" and periods[0].unit != "year"

"""Which of a table's columns put its instances in order of time, and which instances are copies."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables import periods
from argrad._tables.cells import Table, listing, pd
from argrad.errors import InputError
from argrad.fit import _copies, _times
from argrad.fit._splits import Dependence
from argrad.fit.tables.grid import Grid

_MONTHS = {
    name: i
    for i, name in enumerate(
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
    )
}
_CYCLE = 53  # a column of no more values may be a cycle, such as the week of the year
_MOST_ITEMS = 64  # whose features help to find copies
# A date or a period with its year first, the first number, and the last.
_IN_A_KEY = (
    r"((?:19|20)[0-9]{2})[-_/.]?[WQM]?([0-9]{1,2})(?:[-_/.]?([0-9]{1,2}))?",
    r"([0-9]{1,15})",
    r"([0-9]{1,15})[^0-9]*$",
)

Order = tuple[Floats, str]  # a time for each instance, and what a message calls their source


def related(
    grid: Grid, labels: Floats, kinds: dict[str, str], time: str | None, are_costs: bool, split: str
) -> tuple[Dependence, str | None, bool]:
    """And the source of any times, and whether it is a guess. `kinds` has the features' columns."""
    given = (labels, None) if are_costs else (None, labels)
    groups = _copies.originals(_copies.signature(_raw_features(grid, kinds), *given))
    if split == "random":
        return Dependence(groups), None, False
    if time is not None:
        column = grid.table.find(time)
        stated: Order | None = _earliest(grid, grid.table.moments(column)), repr(column)
    else:
        stated = _of_ids(grid)
    if stated:
        return Dependence.of(labels, groups, stated[0]), stated[1], False
    # The order in which neighbours are correlated wins. Without one, a column of times does.
    columns = sorted(_of_other_columns(grid), key=lambda order: -_count(order[0]))
    for place, (times, source) in enumerate((*columns, *_guesses(grid))):
        if (dependence := Dependence.of(labels, groups, times)).gap:
            return dependence, source, place >= len(columns)
    if columns:
        return Dependence.of(labels, groups, columns[0][0]), columns[0][1], False
    return Dependence(groups), None, False


def _raw_features(grid: Grid, kinds: dict[str, str]) -> Floats:
    """Without the dates, which a copy need not share."""
    table = grid.table
    parts: list[Floats] = [np.zeros((len(grid.places), 1))]
    for column, kind in sorted(kinds.items()):
        if kind == "number":
            values = table.numbers(column, "Correct it, or pass --categorical or --ignore.")
        elif kind == "category":
            values = pd.factorize(table.text(column).str.lower(), sort=True)[0]
            if values.max() > len(values) / 2:  # remarks, or another id
                continue
        else:
            continue
        own = values[grid.places[:, :_MOST_ITEMS]]
        parts.append(own if (own != own[:, :1]).any() else own[:, :1])
    return np.hstack(parts)


def _count(times: Floats) -> int:
    return len(np.unique(times))


def _earliest(grid: Grid, moments: Floats | NDArray[np.datetime64]) -> Floats:
    return np.asarray(_times.seconds(moments)[grid.places].min(axis=1))


def _dates(grid: Grid, column: str) -> Floats | None:
    """None unless the column holds dates or periods, which differ between instances."""
    table = grid.table
    with suppress(InputError):  # a column that is no feature may hold anything
        if (kind := table.kind(column)) != "date":
            if table.cells[column].dtype.kind in "biu":
                return None
            text = table.text(column)
            if kind == "category" and not periods.are_all(text):
                return None
            is_id = column in grid.instance_columns
            if kind == "number" and not (is_id and periods.are_disguised(text)):
                return None
        times = _earliest(grid, table.dates(column, local=False))
        return times if np.ptp(times) else None
    return None


def _counter(table: Table, column: str, rows: Integers) -> Floats | None:
    """The numbers in cells such as 17, "day 17" or "W17", or those of the months' names."""
    with suppress(InputError):
        text = table.text(column).iloc[rows].str.lower()
        if text.str[:3].isin(_MONTHS).all() and text.str.isalpha().all():
            return np.array(text.str[:3].map(_MONTHS), float)
        prefix = text.str.replace(r"-?[0-9]{1,15}(\.[0-9]+)?$", "", regex=True)
        if prefix.nunique() == 1 and (text != prefix).all():
            number = text.str[len(prefix.iloc[0]) :]
            return np.array(number.str.lstrip("-") if prefix.iloc[0] else number, float)
    return None


def _of_ids(grid: Grid) -> Order | None:
    """From an id of dates, or else from those that count units of time, such as year and week."""
    table, ids = grid.table, grid.instance_columns
    dated = [(times, repr(x)) for x in ids if (times := _dates(grid, x)) is not None]
    if dated:
        return max(dated, key=lambda order: _count(order[0]))
    named = sorted((unit, x) for x in ids if (unit := _times.unit_of(x)) is not None)
    counters = {
        x: own for _, x in named if (own := _counter(table, x, grid.places[:, 0])) is not None
    }
    if counters and np.ptp(counted := _times.combined(list(counters.values()))):
        return counted, listing(counters)
    return None


def _of_other_columns(grid: Grid) -> Iterator[Order]:
    table, count = grid.table, len(grid.places)
    for column in table.cells:
        if column in grid.instance_columns + grid.item_columns:
            continue
        if (times := _dates(grid, column)) is not None:
            yield times, repr(column)
        elif _times.is_a_unit(column):
            first, last = (_counter(table, column, grid.places[:, j]) for j in (0, -1))
            if first is None or last is None or (first != last).any():
                continue
            steps = np.diff(np.unique(first))
            if len(steps) >= max(min(_CYCLE, count - 1), 1) and np.mean(steps == 1) > 0.5:
                yield first, repr(column)


def _guesses(grid: Grid) -> Iterator[Order]:
    """Orders that count only if the outcomes bear them out: of the ids, and the file's own."""
    counters = ((_counter(grid.table, x, grid.places[:, 0]), x) for x in grid.instance_columns)
    numbered = [(times, repr(column)) for times, column in counters if times is not None]
    yield from sorted(numbered, key=lambda order: -_count(order[0]))
    for column in grid.instance_columns:  # keys such as "shop 7|2023-01-31" or "north_17"
        text = grid.table.text(column).iloc[grid.places[:, 0]]
        for pattern in _IN_A_KEY:
            if (parts := text.str.extract(pattern))[0].notna().all():
                counted = _times.combined(list(parts.fillna("0").to_numpy(float).T))
                yield counted, f"the numbers in {column!r}"
    yield grid.places.min(axis=1).astype(float), "the order of the rows"

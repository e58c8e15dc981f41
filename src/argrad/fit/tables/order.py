"""Which of a table's columns put its instances in order of time, and which instances are copies."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables import periods
from argrad._tables.cells import Table, listing, pd
from argrad.errors import InputError
from argrad.fit import _copies, _times
from argrad.fit._splits import Dependence
from argrad.fit.tables.grid import Grid

if TYPE_CHECKING:
    from pandas import Index, Series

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


class Order(NamedTuple):
    times: Floats  # of each instance: seconds if `is_dated`
    columns: list[str]
    is_dated: bool = False
    guess: str = ""  # what a message calls an order that only the outcomes bear out

    @property
    def source(self) -> str:
        return self.guess or listing(self.columns)


def stated(grid: Grid, time: str | None) -> Order | None:
    """By `--time`, or by ids that are times."""
    return _of_ids(grid) if time is None else by_columns(grid, [time])


def likeliest(grid: Grid) -> Order | None:
    """If none is stated: by another column of times, or else by a numbered id."""
    return next(iter(_of_other_columns(grid) + _of_numbered_ids(grid)), None)


def by_columns(grid: Grid, names: list[str]) -> Order:
    """The same times for the same cells, in any table."""
    table, columns = grid.table, list(map(grid.table.find, names))
    counters = [_counter(table, column, grid.firsts) for column in columns]
    is_label = table.kind(columns[0]) == "category" and _dates(grid, columns[0]) is None
    if len(columns) == 1 and (counters[0] is None or not is_label):
        moments = table.moments(columns[0])
        return Order(_earliest(grid, moments), columns, moments.dtype.kind == "M")
    for column in (x for x, own in zip(columns, counters, strict=True) if own is None):
        table.numbers(column)
    return Order(_times.combined([own for own in counters if own is not None]), columns)


def related(
    grid: Grid,
    labels: Floats,
    features: list["Series"],
    order: Order | None,
    *,
    are_costs: bool,
    is_random: bool,
) -> tuple[Dependence, Order | None]:
    """`labels` has a value for each place, and each of the `features` one for each row."""
    labels = _outcomes(grid, labels)
    given = (labels, None) if are_costs else (None, labels)
    groups = _copies.originals(_copies.signature(_raw_features(grid, features), *given))
    if is_random:
        return Dependence(groups), None
    if order:
        return Dependence.of(labels, groups, order.times), order
    # The order in which neighbours are correlated wins. Without one, a column of times does.
    columns = _of_other_columns(grid)
    for order in (*columns, *_guesses(grid)):
        if (dependence := Dependence.of(labels, groups, order.times)).gap:
            return dependence, order
    if columns:
        return Dependence.of(labels, groups, columns[0].times), columns[0]
    return Dependence(groups), None


def memory(grid: Grid, labels: Floats, dependence: Dependence, instances: Integers) -> int:
    """As the outcomes of these instances alone show it."""
    is_used = np.isin(grid.instance_of_places, instances)
    own, outcomes = dependence[instances], _outcomes(grid, np.where(is_used, labels, np.nan))
    return Dependence.of(outcomes[instances], own.groups, own.times).memory


def as_index(times: Floats, *, is_dated: bool) -> "Index":
    """In which the estimator finds these times again, or at least their order."""
    if is_dated:
        return pd.Index(np.round(1e6 * times).astype(np.int64).view("M8[us]"))
    is_whole = (times % 1 == 0).all() and abs(times).max() < 2**53
    return pd.Index(times if is_whole else pd.factorize(times, sort=True)[0], np.int64, name="time")


def _outcomes(grid: Grid, labels: Floats) -> Floats:
    """A row for each instance with no gaps: of the items that recur, or else of its first ones.

    A gap gets another instance's outcome, drawn by the instance's own, so that copies stay alike.
    """
    if grid.items and np.isfinite(labels).all():
        return labels.reshape(len(grid), -1)
    is_seen = np.isfinite(labels)
    which, what, labels = (
        grid.instance_of_places[is_seen],
        grid.item_of_places[is_seen],
        labels[is_seen],
    )
    if (counts := np.bincount(what)).max() < len(grid) / 4:
        counts = np.bincount(what := np.arange(len(which)) - np.searchsorted(which, which))
    items = np.argsort(-counts, stable=True)[: min(_MOST_ITEMS, np.sum(counts >= counts.max() / 2))]
    totals = np.bincount(which, labels, len(grid)) + (
        np.bincount(which, None, len(grid)) == 0
    ) * np.arange(len(grid))
    seeds, found = pd.factorize(totals, sort=True)[0], np.empty((len(grid), len(items)))
    rng = np.random.default_rng(0)
    for column, item in zip(found.T, items, strict=True):
        column[:] = rng.choice(seen := labels[what == item], len(grid))[seeds]
        column[which[what == item]] = seen
    return found


def _raw_features(grid: Grid, features: list["Series"]) -> Floats:
    """Without the dates, which a copy need not share."""
    starts = np.cumsum(grid.sizes) - grid.sizes
    rows = grid.places[starts[:, None] + np.arange(min(grid.sizes.min(), _MOST_ITEMS))]
    parts: list[Floats] = [np.zeros((len(grid), 1))]
    for cells in features:
        if cells.dtype.kind == "f":
            values = np.nan_to_num(cells.to_numpy())
        elif cells.dtype.kind == "M" or len(cells.cat.categories) > len(cells) / 2:  # or remarks
            continue
        else:
            values = cells.cat.codes.to_numpy()
        own = np.where(rows < 0, 0, values[rows])
        parts.append(own if (own != own[:, :1]).any() else own[:, :1])
    return np.hstack(parts)


def _count(order: Order) -> int:
    return len(np.unique(order.times))


def _earliest(grid: Grid, moments: Floats | NDArray[np.datetime64]) -> Floats:
    return np.asarray(pd.Series(_times.seconds(moments)).groupby(grid.which).min())


def _dates(grid: Grid, column: str) -> Floats | None:
    """None unless the column holds dates or periods."""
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
        return _earliest(grid, table.dates(column, local=False))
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
    dated = [
        Order(own, [x], True) for x in ids if (own := _dates(grid, x)) is not None and np.ptp(own)
    ]
    if dated:
        return max(dated, key=_count)
    named = sorted((unit, x) for x in ids if (unit := _times.unit_of(x)) is not None)
    counters = [x for _, x in named if _counter(table, x, grid.firsts) is not None]
    return order if counters and np.ptp((order := by_columns(grid, counters)).times) else None


def _of_other_columns(grid: Grid) -> list[Order]:
    """Those with the most moments first."""
    table, found = grid.table, []
    for column in table.cells:
        if column in grid.instance_columns + grid.item_columns:
            continue
        if (times := _dates(grid, column)) is not None and np.ptp(times):
            found.append(Order(times, [column], True))
        elif _times.is_a_unit(column):
            every = _counter(table, column, np.arange(len(table.rows)))
            if every is None or (every != every[grid.firsts][grid.which]).any():
                continue
            steps = np.diff(np.unique(every))
            if len(steps) >= max(min(_CYCLE, len(grid) - 1), 1) and np.mean(steps == 1) > 0.5:
                found.append(Order(every[grid.firsts], [column]))
    return sorted(found, key=_count, reverse=True)


def _of_numbered_ids(grid: Grid) -> list[Order]:
    counters = ((_counter(grid.table, x, grid.firsts), x) for x in grid.instance_columns)
    numbered = [Order(times, [x], guess=repr(x)) for times, x in counters if times is not None]
    return sorted(numbered, key=_count, reverse=True)


def _guesses(grid: Grid) -> Iterator[Order]:
    """Orders that count only if the outcomes bear them out: of the ids, and the file's own."""
    yield from _of_numbered_ids(grid)
    for column in grid.instance_columns:  # keys such as "shop 7|2023-01-31" or "north_17"
        text = grid.table.text(column).iloc[grid.firsts]
        for pattern in _IN_A_KEY:
            if (parts := text.str.extract(pattern))[0].notna().all():
                counted = _times.combined(list(parts.fillna("0").to_numpy(float).T))
                yield Order(counted, [column], guess=f"the numbers in {column!r}")
    yield Order(grid.firsts.astype(float), [], guess="the order of the rows")

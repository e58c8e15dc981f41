"""Which of a table's columns are features, and their cells as the estimator takes them."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from argrad._tables.cells import Table, as_text, fold, listing, pd
from argrad.fit._encoding import Encoding
from argrad.fit.tables.grid import Grid

if TYPE_CHECKING:
    from pandas import Series

Cells = dict[str, "Series"]  # for each column: numbers, dates or categories, with blanks


class Features(NamedTuple):
    """`cells` has a value for each row of the table."""

    cells: Cells
    by_instance: set[str]  # those in which some item's value differs between instances
    by_item: set[str]  # and those that differ within some instance

    @classmethod
    def of(cls, grid: Grid, kinds: Mapping[str, str], notes: list[str]) -> "Features":
        """Those that can tell a model anything, in an order that the table's does not affect."""
        found, idle = cls({}, set(), set()), []
        for column in sorted(kinds, key=fold):
            cells = typed(grid.table, column, kinds[column], "pass --categorical or --ignore")
            codes = pd.factorize(cells, use_na_sentinel=False)[0]
            # A name that never recurs in another instance is an id or a remark.
            is_remark = kinds[column] == "category" and not _recurs(grid, cells)
            if is_remark or not codes.any():
                idle.append(column)
                continue
            found.cells[column] = cells
            # Blanks alone may make it vary, as with a flag that is "x" or empty.
            by_instance, by_item = grid.varies(cells if cells.nunique() > 1 else pd.Series(codes))
            found.by_instance.update([column] * by_instance)
            found.by_item.update([column] * by_item)
        if idle:
            notes.append(f"Not used, as they never vary or never recur: {listing(idle)}.")
        return found


def _recurs(grid: Grid, cells: "Series") -> bool:
    which = pd.Series(grid.which).groupby(cells.array, observed=True)
    return bool((which.min() < which.max()).any())


def is_a_row_number(column: str) -> bool:
    """Pandas gives such a heading to the index of a table that it saved earlier."""
    return bool(re.fullmatch(r"Unnamed: \d+(\.\d+)?", column))


def typed(table: Table, name: str, kind: str, otherwise: str) -> "Series":
    """`otherwise` is the remedy for a stray cell, other than to correct it."""
    column = table.find(name)
    if kind == "number":
        return pd.Series(table.numbers_or_nan(column, f"Correct it, or {otherwise}."), copy=False)
    if kind == "date":
        return pd.Series(table.dates_or_nat(column))
    text = as_text(table.cells[column]).str.strip().where(table.is_filled(column))
    # A blank among a column's codes makes pandas save 3 as 3.0.
    return categories(text.str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True))


def again(
    table: Table,
    kinds: Mapping[str, str],
    encoding: Encoding,
    notes: list[str],
    *,
    is_literal: bool = False,
) -> Cells:
    """Of a new table. To a model that `is_literal`, a word such as NA is a category like others."""
    cells = {
        x: typed(table, x, kind, "fit with --categorical or --ignore") for x, kind in kinds.items()
    }
    for name in (x for x, kind in kinds.items() if kind == "category" and is_literal):
        cells[name] = categories(as_text(table.cells[table.find(name)]))
    own = Encoding([one for one in encoding.features if one["column"] in cells])
    for name, is_new in own.unseen(pd.DataFrame(cells)).items():
        if (is_new := is_new & cells[name].notna().to_numpy()).any():
            names = listing(as_text(table.cells[table.find(name)])[is_new].unique(), 5)
            notes.append(
                f"Column {name!r} has categories that training did not learn, first in row "
                f"{table.rows[is_new.argmax()]}: {names}. They count as an average one."
            )
    notes += blanks(cells)
    return cells


def categories(text: "Series") -> "Series":
    codes, spellings = pd.factorize(text)
    merged, levels = pd.factorize(spellings.map(fold), sort=True)
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], levels))


def summary(kinds: Mapping[str, str]) -> list[str]:
    titles = {"number": "Numbers", "date": "Dates, as calendar features", "category": "Categories"}
    own = {name: [x for x in kinds if kinds[x] == kind] for kind, name in titles.items()}
    return [f"  {name}: {listing(columns, 30)}." for name, columns in own.items() if columns]


def blanks(cells: Cells) -> list[str]:
    shares = {column: own.isna().mean() for column, own in cells.items()}
    most = sorted(filter(shares.__getitem__, shares), key=shares.__getitem__, reverse=True)
    own = ", ".join(f"{x!r} ({100 * shares[x]:.3g}%)" for x in most[:8])
    more = f" and {len(most) - 8:,} more" * (len(most) > 8)
    return [f"Blank cells, which count as missing values: {own}{more}."] * bool(most)

"""Finds the numbers of a new table that lie far outside all that training saw."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from argrad._runtime.answers import Floats
from argrad.fit._encoding import Encoding, width
from argrad.fit._extrapolation import reach
from argrad.fit._fitted import Fitted
from argrad.fit.tables.grid import Grid

_WIDTHS = 4  # of the training range: a gap that neither a trend nor a heavy tail leaves


class Outlier(NamedTuple):
    """A column's first such `value`, and how many `rows` have one."""

    column: str
    instance: str
    row: int
    value: float
    low: float
    high: float
    rows: int


def outliers(
    grid: Grid, encoding: Encoding, fitted: Fitted, made: Collection[str]
) -> tuple[list[Outlier], list[str]]:
    """With a note for each. The features that were `made` are no columns of the table."""
    found, notes, table, features = [], [], grid.table, encoding.features
    starts = np.cumsum([0, *map(width, features)])
    for start, feature in zip(starts, features, strict=False):
        if feature["kind"] != "number" or feature["column"] in made:
            continue
        column = table.find(feature["column"])
        values = table.numbers_or_nan(column)
        if "range" in feature:
            low, high = feature["range"]
            margin, saw = _WIDTHS * (high - low), "saw"
        else:  # version 1
            frame = fitted.frame
            margin = reach(frame, fitted.facts["rows"])[start]
            low, high = float(frame.mean[start] - margin), float(frame.mean[start] + margin)
            saw = "saw nothing outside"
        is_far = _beyond(values, high, margin) | _beyond(-values, -low, margin)
        if not is_far.any():
            continue
        place, count = int(is_far.argmax()), int(is_far.sum())
        instance = grid.instance(grid.which[place])
        row, value = int(table.rows[place]), float(values[place])
        found.append(Outlier(column, instance, row, value, low, high, count))
        more = f" {count - 1:,} more rows are as far out." * (count > 1)
        notes.append(
            f"Column {column!r} is {value:g} for {instance}, in row {row}, but training {saw} "
            f"{low:g} to {high:g}.{more} Check the value and its unit: the decision is an "
            "extrapolation."
        )
    return found, notes


def _beyond(values: Floats, edge: float, margin: float) -> np.ndarray:
    """Which values lie past a gap of `margin`. A trend leaves the range step by step."""
    steps = np.r_[edge, np.unique(values[values > edge])]
    gaps = np.flatnonzero(np.diff(steps) > margin)
    return values > (steps[gaps[0]] if len(gaps) else np.inf)

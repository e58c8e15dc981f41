"""A table's columns as numbers for a model. What is learned comes from the training rows alone."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.names import fold, spell
from argrad.errors import InputError
from argrad.fit import _columns
from argrad.fit._columns import Column
from argrad.problems.columns import Table

MOST_NUMBERS = 200_000_000
_MOST_INDICATORS = 24  # a column of more categories becomes their mean target
_FOLDS = 5

# For JSON: "column", "kind", and what was learned for that kind. See the format in docs/fit.md.
Feature = dict[str, Any]


class Training(NamedTuple):
    """For each row: its mean target, which is NaN if unknown, and the number of its instance."""

    target: Floats
    instances: Integers


class Encoding(NamedTuple):
    """A blank number or date becomes NaN. A blank category is a category."""

    features: list[Feature]

    @classmethod
    def learn(cls, table: Table, kinds: Mapping[str, str], training: Training) -> "Encoding":
        features = []
        for (name, kind), column in zip(kinds.items(), _columns.find(table, [*kinds]), strict=True):
            feature: Feature = {"column": name, "kind": kind}
            if kind == "category":
                feature |= _learned_levels(column, training)
            elif kind == "date":
                feature["day_first"] = _columns.day_first(column)
                moments = _dates(feature, column)
                moments = np.unique(moments[~np.isnat(moments)])
                # The weekday on which a month or a quarter starts is noise.
                first = 7 * (moments == moments.astype("M8[M]")).all()
                parts = enumerate(_calendar(moments) if len(moments) else ())
                feature["parts"] = [i for i, part in parts if i >= first and np.ptp(part)]
            else:
                values = _columns.numbers(name, column)
                values = values[np.isfinite(values)]
                feature["range"] = [values.min(), values.max()] if len(values) else [0.0, 0.0]
            if width(feature):
                features.append(feature)
        return cls(features)

    @property
    def kinds(self) -> dict[str, str]:
        """Of the columns that are used."""
        return {one["column"]: one["kind"] for one in self.features if one["column"] is not None}

    @property
    def origins(self) -> list[Feature]:
        """The feature behind each number that `encode` gives."""
        return [one for one in self.features for _ in range(width(one))]

    @property
    def names(self) -> list[str]:
        """The column behind each of them."""
        return [one["column"] for one in self.origins]

    def encode(self, table: Table, training: Training | None = None) -> Floats:
        """(rows, numbers). A row of `training` gets no mean that holds its own target."""
        if (size := len(table) * len(self.origins)) > MOST_NUMBERS:
            raise InputError(
                f"The features come to {size:,} numbers, over the limit of {MOST_NUMBERS:,}. Leave "
                "columns out, or use fewer rows."
            )
        x, columns = np.empty((len(table), len(self.origins))), self._columns(table)
        parts = (
            part
            for one in self.features
            for part in _parts(one, columns.get(one["column"], range(len(table))), training)
        )
        for place, part in enumerate(parts):
            x[:, place] = part
        return x

    def unseen(self, table: Table) -> dict[str, NDArray[np.bool_]]:
        """For each column with categories that training did not learn, the rows that hold one."""
        columns = self._columns(table)
        found = {
            one["column"]: _places(one, columns[one["column"]]) < 0
            for one in self.features
            if one["kind"] == "category"
        }
        return {name: rows for name, rows in found.items() if rows.any()}

    def _columns(self, table: Table) -> dict[str, Column]:
        return dict(zip(self.kinds, _columns.find(table, [*self.kinds]), strict=True))


def width(feature: Feature) -> int:
    """How many numbers `encode` gives for it."""
    if "means" in feature or feature["kind"] == "number":
        return 1
    return len(feature["parts" if feature["kind"] == "date" else "levels"])


def _levels(column: Column) -> tuple[Integers, list[str]]:
    """Each row's place among the sorted spellings, of which "" is that of a blank."""
    codes, values = _columns.distinct(column)
    spellings = [*(fold(spell(value)) for value in values), ""]
    places = {level: place for place, level in enumerate(sorted(set(spellings)))}
    return np.array([places[level] for level in spellings])[codes], list(places)


def _places(feature: Feature, column: Column) -> Integers:
    """Among the levels that were learned, or -1."""
    codes, levels = _levels(column)
    known = {level: place for place, level in enumerate(feature["levels"])}
    return np.array([known.get(level, -1) for level in levels])[codes]


def _learned_levels(column: Column, training: Training) -> Feature:
    codes, levels = _levels(column)
    any_instance = np.zeros(len(levels), np.int64)
    any_instance[codes] = training.instances
    # A name that never recurs in another instance is an id or a remark.
    known = np.unique(codes[training.instances != any_instance[codes]])
    counts = np.bincount(codes, minlength=len(levels))[known]
    if counts.max(initial=0) == len(codes):
        return {"levels": []}
    found: Feature = {"levels": [levels[place] for place in known]}
    if len(known) <= _MOST_INDICATORS:
        return found | {"shares": (counts / max(counts.sum(), 1)).tolist()}
    means = _means(codes, training.target, len(levels) + 1)
    return found | {"means": means[known].tolist(), "usual": means[-1]}


def _parts(feature: Feature, column: Column, training: Training | None) -> Iterator[Floats]:
    if feature["kind"] == "item":  # of the command's earlier files, where all instances are whole
        yield np.resize(feature["means"], len(column))
    elif feature["kind"] == "number":
        yield _columns.numbers(feature["column"], column)
    elif feature["kind"] == "date":
        moments, which = np.unique(_dates(feature, column), return_inverse=True)
        parts = (part for i, part in enumerate(_calendar(moments)) if i in feature["parts"])
        yield from (np.where(np.isnat(moments), np.nan, part)[which] for part in parts)
    elif "means" in feature:
        means = np.array([*feature["means"], feature["usual"]])
        yield _mean_of(_places(feature, column), means, training)
    else:
        codes = _places(feature, column)
        for level, share in enumerate(feature["shares"]):
            yield np.where(codes < 0, share, codes == level)


def _dates(feature: Feature, column: Column) -> NDArray[np.datetime64]:
    name, day_first = feature["column"], feature.get("day_first")
    if (moments := _columns.dates(column, local=True, day_first=day_first)) is None:
        raise InputError(
            f"The column {name!r} of X held dates in fit, but not now. Convert it with "
            "pandas.to_datetime, or write each as 2024-12-31."
        )
    return moments


def _calendar(moments: NDArray[np.datetime64]) -> Iterator[Floats]:
    """Cycles only: a trend would not last past the end of the table."""
    days = moments.astype("datetime64[D]")
    weekday = (days.astype(np.int64) + 3) % 7
    yield from (1.0 * (weekday == day) for day in range(7))
    for unit, now, length in (("Y", days, 365.25), ("M", days, 30.44), ("D", moments, 1.0)):
        turns = (now - now.astype(f"datetime64[{unit}]")) / np.timedelta64(1, "D") / length
        yield from (np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))


def _means(codes: Integers, target: Floats, levels: int) -> Floats:
    """Of the known targets for each level, with one more row of the overall mean."""
    codes, target = codes[np.isfinite(target)], target[np.isfinite(target)]
    totals = np.bincount(codes, target, levels) + (target.mean() if len(target) else 0.0)
    return np.asarray(totals / (np.bincount(codes, minlength=levels) + 1))


def _mean_of(codes: Integers, means: Floats, training: Training | None) -> Floats:
    """A training instance gets the means of the other folds, so it never sees its own target."""
    values = means[codes]
    if training is not None:
        codes, folds = codes % len(means), training.instances % _FOLDS
        for own in (folds == fold_ for fold_ in range(_FOLDS)):
            values[own] = _means(codes[~own], training.target[~own], len(means))[codes[own]]
    return values

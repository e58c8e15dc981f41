"""Columns as numbers for a model. What is learned comes from the training instances alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import fold, listing, pd
from argrad.errors import InputError
from argrad.fit.tables.grid import Grid

LAYOUT, VERSION = "argrad table", 2  # in the estimator's metadata; 2 adds each number's "range"
MOST_NUMBERS = 200_000_000
_MOST_INDICATORS = 24  # a column of more categories becomes their mean target
_FOLDS = 5

# For JSON: "column" (None for the item itself), "kind", and what was learned for that kind.
Feature = dict[str, Any]


def learn(
    grid: Grid, kinds: dict[str, str], with_item: bool, target: Floats, notes: list[str]
) -> tuple[list[Feature], bool]:
    """From the first len(target) instances. Also says whether the items are to share a model."""
    places, found, idle = grid.places[: len(target)], [], []
    for column, kind in sorted(kinds.items(), key=lambda pair: fold(pair[0])):
        feature: Feature = {"column": column, "kind": kind}
        every, levels = _values(grid, feature)
        values = every[places]
        if kind == "category":
            is_new = np.diff(np.sort(values, axis=1), axis=1, prepend=-1) > 0
            counts = np.bincount(np.sort(values, axis=1)[is_new], minlength=len(levels))
            known = np.flatnonzero(counts > 1)  # a name that never recurs is an id or a remark
            if not len(known):
                idle.append(column)
                continue
            feature["levels"] = list(levels[known])
            if len(known) > _MOST_INDICATORS:
                feature["means"] = _means(values, target, len(levels))[known].tolist()
                feature["usual"] = float(target.mean())
        elif kind == "number":
            feature["range"] = [float(values.min()), float(values.max())]
        elif kind == "date":
            # The weekday on which a month or a quarter starts is noise.
            first = 7 * (values == values.astype("datetime64[M]")).all()
            parts = enumerate(_calendar(values))
            feature["parts"] = [i for i, part in parts if i >= first and np.ptp(part)]
        by_instance, by_item = (values != values[:1]).any(), (values != values[:, :1]).any()
        if by_instance or by_item:
            found.append((feature, by_instance, by_item))
        else:
            idle.append(column)
    if idle:
        notes.append(f"Not used, as they never vary or never recur: {listing(idle)}.")
    is_shared = any(by_instance and by_item for _, by_instance, by_item in found)
    # With a model for each item, what is the same in all instances has nothing to add.
    features = [feature for feature, by_instance, _ in found if is_shared or by_instance]
    if not features:
        raise InputError(
            f"{grid.table.name} has no feature: a column, other than the ids and the target, that "
            "differs between instances and is known before the decision. Add one."
        )
    if is_shared and with_item:
        features.append({"column": None, "kind": "item", "means": target.mean(axis=0).tolist()})
    return features, is_shared


def encode(
    grid: Grid,
    features: Sequence[Feature],
    is_shared: bool,
    notes: list[str],
    target: Floats | None = None,
) -> Floats:
    """`target` is that of the first instances, if they are for training."""
    shape = grid.places.shape if is_shared else grid.places.shape[:1]
    count = sum(map(width, features))
    if (size := int(np.prod(shape)) * count) > MOST_NUMBERS:
        raise InputError(
            f"The features come to {size:,} numbers, over the limit of {MOST_NUMBERS:,}. Leave "
            "columns out with --ignore, or use fewer rows."
        )
    x = np.empty((*shape, count))
    parts = (part for one in features for part in _parts(grid, one, is_shared, notes, target))
    for place, part in enumerate(parts):
        x[..., place] = part
    return x


def with_others(x: Floats, usual: list[float] | None) -> Floats:
    """For a shared model of a Partial: its last item has the usual features, and a flag."""
    if usual is None:
        return x
    padded = np.pad(x, ((0, 0), (0, 1), (0, 1)))
    padded[:, -1] = [*usual, 1.0]
    return padded


def summary(features: Sequence[Feature]) -> list[str]:
    titles = {"number": "Numbers", "date": "Dates, as calendar features", "category": "Categories"}
    lines = [
        f"{name}: {listing(columns, 30)}."
        for kind, name in titles.items()
        if (columns := [one["column"] for one in features if one["kind"] == kind])
    ]
    if features[-1]["kind"] == "item":
        lines.append("Each item's mean in training is a feature too.")
    return ["The features:", *(f"  {line}" for line in lines)]


def names(features: Sequence[Feature]) -> list[str]:
    """For each number that `encode` gives."""
    own = ("the item's mean" if one["kind"] == "item" else repr(one["column"]) for one in features)
    return [name for name, one in zip(own, features, strict=True) for _ in range(width(one))]


def width(feature: Feature) -> int:
    """How many numbers `encode` gives for it."""
    if "means" in feature or feature["kind"] == "number":
        return 1
    return len(feature["parts" if feature["kind"] == "date" else "levels"])


def _values(grid: Grid, feature: Feature) -> tuple[Any, Any]:
    """One for each row of the table: a number, a moment, or a place among the levels."""
    table = grid.table
    column = table.find(feature["column"])
    if feature["kind"] == "number":
        return table.numbers(column, "Correct it, or fit with --categorical or --ignore."), None
    if feature["kind"] == "date":
        return table.dates(column), None
    codes, spellings = pd.factorize(table.text(column))
    merged, levels = pd.factorize(spellings.map(fold), sort=True)
    return merged[codes], levels


def _parts(
    grid: Grid, feature: Feature, is_shared: bool, notes: list[str], target: Floats | None
) -> Iterator[Floats]:
    if feature["kind"] == "item":
        codes = np.broadcast_to(np.arange(len(grid.items)), grid.places.shape)
        yield _mean_of(codes, np.array(feature["means"]), target)
        return
    every, levels = _values(grid, feature)
    column = grid.table.find(feature["column"])
    values = every[grid.places] if is_shared else grid.per_instance(column, every)
    if feature["kind"] == "number":
        yield values
    elif feature["kind"] == "date":
        yield from (part for i, part in enumerate(_calendar(values)) if i in feature["parts"])
    else:
        known = pd.Index(feature["levels"]).get_indexer(levels)
        if (is_new := known[every] < 0).any():
            names = listing(grid.table.text(column)[is_new].unique(), 5)
            notes.append(
                f"Column {column!r} has categories that training did not learn, first in row "
                f"{grid.table.rows[is_new.argmax()]}: {names}. They count as an average one."
            )
        codes = known[values]
        if "means" in feature:
            yield _mean_of(codes, np.array([*feature["means"], feature["usual"]]), target)
            return
        if target is not None:
            seen = codes[: len(target)]
            counts = np.bincount(seen[seen >= 0], minlength=len(feature["levels"]))
            feature["shares"] = (counts / counts.sum()).tolist()
        for level, share in enumerate(feature["shares"]):
            yield np.where(codes < 0, share, codes == level)


def _calendar(moments: NDArray[np.datetime64]) -> Iterator[Floats]:
    """Cycles only: a trend would not last past the end of the table."""
    days = moments.astype("datetime64[D]")
    weekday = (days.astype(np.int64) + 3) % 7
    yield from (1.0 * (weekday == day) for day in range(7))
    for unit, now, length in (("Y", days, 365.25), ("M", days, 30.44), ("D", moments, 1.0)):
        turns = (now - now.astype(f"datetime64[{unit}]")) / np.timedelta64(1, "D") / length
        yield from (np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))


def _means(codes: Integers, target: Floats, levels: int) -> Floats:
    """Of the target for each level, with one more row of the overall mean."""
    if codes.size < target.size:
        target = target.mean(axis=1)
    totals = np.bincount(codes.ravel(), target.ravel(), levels) + target.mean()
    return np.asarray(totals / (np.bincount(codes.ravel(), minlength=levels) + 1))


def _mean_of(codes: Integers, means: Floats, target: Floats | None) -> Floats:
    """A training instance gets the means of the other folds, so it never sees its own target."""
    values = means[codes]
    if target is not None:
        own, folds = codes[: len(target)] % len(means), np.arange(len(target)) % _FOLDS
        for fold_ in range(min(_FOLDS, len(target))):
            rest = _means(own[folds != fold_], target[folds != fold_], len(means))
            values[: len(target)][folds == fold_] = rest[own[folds == fold_]]
    return values

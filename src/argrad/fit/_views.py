"""Instances as rectangles without gaps, for the checks on time, copies and leaks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad.fit._rows import Rows

_ITEMS = 12  # that stand for an instance of any size
_MOST_ROWS = 5000  # in a table of pooled items
_FEWEST = 17  # rows, below which no check can find anything
_MOST_TABLES = 400

View = tuple[Floats, Floats, Integers]  # features, targets, and which features they are


def outcomes(rows: Rows) -> Floats:
    """A row for each instance, in which a column means the same for all."""
    if not rows.is_ragged:
        return rows.wide(rows.target)
    means = rows.totals(rows.target) / rows.sizes
    squares = rows.totals((rows.target - means.repeat(rows.sizes)[:, None]) ** 2)
    return np.column_stack([means, squares / np.maximum(rows.sizes - 1, 1)])


def fingerprints(rows: Rows, features: Integers | slice) -> tuple[Floats, Floats | None, Floats]:
    """The features, costs and solutions by which to know each instance again, with 0 for a gap.

    Where items have no order, they are those at evenly spaced ranks of the known targets.
    """
    places: Integers | slice = slice(None)
    if rows.is_ragged:
        counts = rows.sizes if rows.known is None else rows.totals(rows.known).clip(1)
        ranks = np.linspace(0, counts - 1, _ITEMS, axis=1).round().astype(np.int64)
        places = _best_first(rows)[rows.offsets[:-1, None] + ranks].ravel()

    def taken(array: Floats) -> Floats:
        array = rows.wide(array[places])
        return array if np.isfinite(array).all() else np.nan_to_num(array, posinf=0, neginf=0)

    costs = None if rows.costs is None else taken(rows.costs)
    return taken(rows.x[:, features]), costs, taken(rows.solutions)


def complete_tables(rows: Rows) -> Iterator[View]:
    """Parts of the data that have no gap, which between them show each feature beside the target.

    The features are (instances, features) or (instances, items, features), and the targets
    (instances, items). Pooled items count as instances of one item.
    """
    x, y, is_known = rows.x, rows.target, rows.known
    if not rows.is_shared:
        if is_known is None:
            yield from _without_blanks(x, y, _MOST_TABLES)
            return
        items = np.unique(np.linspace(0, y.shape[1] - 1, 64).astype(int))
        for item in items:
            own = is_known[:, item]
            yield from _without_blanks(x[own], y[own][:, [item]], _MOST_TABLES // len(items))
        return
    if is_whole := is_known is None and not rows.is_ragged:
        is_filled = ~np.isnan(x).any(axis=0)
        yield (
            x.reshape(len(rows), rows.items, -1)[..., is_filled],
            rows.wide(y),
            np.flatnonzero(is_filled),
        )
    if not (is_whole and is_filled.all()):
        order = np.arange(len(x))[-_MOST_ROWS:]
        if not rows.is_ragged:  # each item's outcomes in turn, so that the last is at hand
            order = order[np.argsort(order % rows.items, stable=True)]
        order = order if is_known is None else order[is_known[order, 0]]
        yield from _without_blanks(x[order], y[order], _MOST_TABLES)


def neighbours(rows: Rows) -> Iterator[tuple[int, Floats, Floats]]:
    """Of a shared model, for each feature that `complete_tables` shows only pooled.

    For the items that follow one another by their targets in an instance, it gives the steps of the
    feature and of the target. Items with a value that many share, as 0 for closed, are left out.
    """
    order, instances = _best_first(rows), np.arange(len(rows)).repeat(rows.sizes)
    y, is_known = rows.target[order, 0], True if rows.known is None else rows.known[order, 0]
    keys = rows.keys if rows.is_ragged else np.arange(len(rows.x)) % rows.items
    for feature, x in enumerate(rows.x.T if rows.is_shared else ()):
        is_filled = ~np.isnan(x)
        is_shown = not rows.is_ragged and rows.known is None and is_filled.all()
        if is_shown or (keys is not None and _is_static(x[is_filled], keys[is_filled])):
            continue
        used = np.flatnonzero(is_filled[order] & is_known)
        _, which, counts = np.unique(y[used], return_inverse=True, return_counts=True)
        used = used[counts[which] <= max(0.05 * len(used), 1)]
        is_pair = (np.diff(instances[used]) == 0) & (np.diff(y[used]) != 0)
        yield feature, np.diff(x[order[used]])[is_pair], abs(np.diff(y[used]))[is_pair]


def _is_static(x: Floats, keys: Integers) -> bool:
    """Whether items recur, each with one value, which therefore tells of no instance's outcome."""
    _, first, item = np.unique(keys, return_index=True, return_inverse=True)
    return 3 * len(first) <= len(x) and np.array_equal(x, x[first][item])


def _without_blanks(x: Floats, y: Floats, most: int) -> Iterator[View]:
    """The features that have none; then with each of the others, and all, where that is filled."""
    is_blank = np.isnan(x)
    has_blanks = is_blank.any(axis=0)

    def view(is_kept: NDArray[np.bool_], features: Integers) -> Iterator[View]:
        if is_kept.all() or is_kept.sum() >= _FEWEST:
            yield x[is_kept][:, features], y[is_kept], features

    if len(x):
        yield from view(np.ones(len(x), bool), np.flatnonzero(~has_blanks))
    for feature in np.flatnonzero(has_blanks)[:most]:
        yield from view(~is_blank[:, feature], np.array([feature]))
    if has_blanks.any():
        yield from view(np.asarray(~is_blank.any(axis=1)), np.arange(x.shape[1]))


def _best_first(rows: Rows) -> Integers:
    """The items of each instance by their targets, with the unknown ones last."""
    keys = rows.target[:, 0] * (1 if rows.problem.sense == "min" else -1)
    keys = keys if rows.known is None else np.where(rows.known[:, 0], keys, np.inf)
    return np.lexsort((keys, np.arange(len(rows)).repeat(rows.sizes)))

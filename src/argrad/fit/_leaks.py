"""Features that give the target away, alone or together.

An error is measured against that of a forecast with no features: the item's median, or its last
outcome if that is closer. So yesterday's price is no leak, however well it fits today's.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import scipy

from argrad._console import in_words
from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.fit._reader import Reader
from argrad.fit._rows import Rows
from argrad.fit._views import complete_tables, neighbours

_PERFECT = 0.015  # an error, as a share of that with no features; an R squared of 0.9998
# Outcomes, for their order to be evidence: half as many if most items agree, and more for a flag.
_FEWEST = 50
_MOST_ROWS, _MOST_ITEMS, _MOST_NUMBERS = 2000, 64, 2_000_000  # that a check looks at
_MOST_FACTORS = 32  # features, for their products to be tried
_MOST_TERMS = 3  # of a combination, where there are too few rows to regress on all the features


class LeakError(InputError):
    """`columns` has the names or positions of the features that give the target away."""

    columns: list[str | int]


class Guard(NamedTuple):
    """Refuses a leak, unless all its features are `known` before the decision."""

    keys: Sequence[str | int]  # for each feature, the name or position of its column
    known: Collection[int]

    @classmethod
    def of(cls, known: bool | Sequence[str | int], reader: Reader) -> "Guard":
        """From the estimator's setting. The calendar and the items' ids are known beforehand."""
        columns = reader.columns or range(reader.shape[-1])
        if isinstance(known, bool | np.bool_):
            known = columns if known else []
        by_key: dict[Any, Any] = dict(enumerate(columns)) | {name: name for name in columns}
        if np.ndim(known) != 1 or not all(key in by_key for key in known):
            raise InputError(
                "known must be True, False, or a list of the names or positions of some of the "
                f"{len(columns)} features, not {known!r}."
            )
        names: set[str | int] = {by_key[key] for key in known}
        if reader.encoding:
            names |= {name for name, kind in reader.encoding.kinds.items() if kind == "date"}
        names |= set(reader.sources.get("items", ()))
        keys = reader.encoding.names if reader.encoding else columns
        return cls(keys, {place for place, key in enumerate(keys) if key in names})

    def check_features(self, rows: Rows, distinct: Integers) -> None:
        """`distinct` has the instances that are no copies, in order of time if they have one."""
        if len(self.known) == len(self.keys):
            return
        each = rows.x.size // len(rows)
        sample = rows[distinct[-max(min(_MOST_ROWS, _MOST_NUMBERS // each), 100) :]]
        for x, y, features in complete_tables(sample):
            is_known = np.isin(features, list(self.known))
            if is_known.all():
                continue
            found = features[~is_known][list(_monotone(x[..., ~is_known], y))].tolist()
            self._refuse(found, "the target rises or falls with {}, all but exactly")
            if rows.costs is None:
                continue
            order, known = np.argsort(~is_known, stable=True), int(is_known.sum())
            leaks = (own for own in _combinations(x[..., order], y, known) if max(own) >= known)
            # Without a shared model, each item may have a leak of its own.
            places = list(chain(*islice(leaks, _MOST_ITEMS if x.ndim == 2 else 1)))
            self._refuse(features[order[places]].tolist(), "a regression on {} is all but perfect")
        found = [feature for feature, *steps in neighbours(sample) if _orders_instances(*steps)]
        self._refuse(found, "within each instance, the target rises or falls with {}")

    def check_model(self, predict: Callable[[Rows], Floats], rows: Rows) -> None:
        """On distinct instances that the model was not trained on."""
        y = rows.target
        is_known = np.broadcast_to(True if rows.known is None else rows.known, y.shape)
        is_few = len(rows) < 10 or is_known.sum() < _FEWEST
        if rows.costs is None or len(self.known) == len(self.keys) or is_few:
            return
        limit = _PERFECT * _naive_error(y if rows.is_ragged else rows.wide(y)).mean()

        def error(own: Rows) -> float:
            return float(abs(predict(own) - y).mean(where=is_known))

        if not error(rows) < limit:
            return
        needed = []
        for feature in range(rows.x.shape[-1]):
            changed = rows.x.copy()
            changed[:, feature] = np.roll(rows.x[:, feature], rows.offsets[len(rows) // 2])
            if error(replace(rows, x=changed)) > 3 * limit:
                needed.append(feature)
        self._refuse(needed, "a model that uses {} is all but perfect")

    def _refuse(self, features: list[int], reason: str) -> None:
        if not (suspects := sorted(set(features) - set(self.known))):
            return
        columns, wanted = (
            list(dict.fromkeys(self.keys[place] for place in own))
            for own in (suspects, sorted({*suspects, *self.known}))
        )
        names = [f"feature {key!r}" for key in columns]
        verb, them = ("gives", "it") if len(names) == 1 else ("give", "them")
        if len(names) > 12:  # a sample, since a wide table has each quantity's columns together
            names = [*(names[i * len(names) // 10] for i in range(10)), f"{len(names) - 10} more"]
        listed = in_words(names)
        error = LeakError(
            f"{listed[0].upper()}{listed[1:]} {verb} the target away: {reason.format(them)}. Drop "
            "from X what is not known before the decision, or confirm that it is: "
            f"known={wanted if len(wanted) <= 12 else True}."
        )
        error.columns = columns
        raise error


def _naive_error(y: Floats) -> Floats:
    """For each column, the mean error of its median, or of its last value plus the drift."""
    around = abs(y - np.median(y, axis=0)).mean(axis=0)
    steps = np.diff(y, axis=0)
    return np.asarray(np.minimum(around, abs(steps - steps.mean(axis=0)).mean(axis=0)))


def _monotone(x: Floats, y: Floats) -> Iterator[int]:
    """Features that rise or fall with the target: of an item, of all, or in each instance."""
    if len(x) < 3:
        return
    ranks, targets = (_unit(scipy.stats.rankdata(own, axis=0)) for own in (x, y))
    spearman = targets.T @ ranks if x.ndim == 2 else np.einsum("ni,nif->if", targets, ranks)
    found: dict[int, int] = {}
    for item, own in enumerate(spearman if len(x) >= _FEWEST / 3 else ()):
        for feature in np.argsort(-abs(own))[:3]:
            values = x[:, feature] if x.ndim == 2 else x[:, item, feature]
            if len(x) < _FEWEST / 2 and len(np.unique(values)) < 0.8 * len(x):
                continue
            if abs(own[feature]) > 0.3 and _follows(np.sign(own[feature]) * values, y[:, item]):
                found[item] = int(feature)
                if len(x) >= _FEWEST * (1 if len(np.unique(values)) > 4 else 4):
                    yield found[item]
    if len(found) > max(y.shape[1] / 2, 1):
        yield from found.values()
    if x.ndim == 2 and x.shape[1] >= y.shape[1]:
        yield from _columns_that_rank(x, y, spearman)
    for feature in range(x.shape[2]) if x.ndim == 3 else ():
        values = x[..., feature] * np.sign(spearman[:, feature].sum())
        if (
            y.size >= _FEWEST
            and abs(spearman[:, feature].mean()) > 0.3
            and (_follows(values, y) or _ranks_the_items(values, y))
        ):
            yield feature


def _columns_that_rank(x: Floats, y: Floats, spearman: Floats) -> Iterator[int]:
    """A column for each item, of its likeliest three, if together they rank the items."""
    likely, items = np.argsort(-abs(spearman))[:, :3], np.arange(y.shape[1])
    signed = x[:, likely] * np.sign(np.take_along_axis(spearman, likely, axis=1))
    for first in range(likely.shape[1]):
        is_wrong = (signed - signed[:, :1, [first]]) * (y - y[:, :1])[..., None] < 0
        own = np.r_[first, is_wrong.sum(axis=0).argmin(axis=1)[1:]]
        columns = likely[items, own]
        if len(set(columns)) == len(items) and _ranks_the_items(signed[:, items, own], y):
            yield from columns


def _unit(array: Floats) -> Floats:
    """Centred and of length 1 along the first axis, or else 0."""
    array = array - array.mean(axis=0)
    return np.asarray(array / np.maximum(np.linalg.norm(array, axis=0), 1e-300))


def _follows(values: Floats, y: Floats) -> bool:
    """Whether `values` is all but a rising function of `y`, or `y` of `values`."""
    ranks = scipy.stats.rankdata(values).reshape(values.shape)
    order = np.lexsort((ranks.ravel(), y.ravel()))
    ordered, outcomes = ranks.ravel()[order], y.ravel()[order]
    levels, targets = (np.unique(own, return_counts=True)[1] for own in (ordered, outcomes))
    naive, fewest, swaps = (
        _naive_error(ranks).mean(),
        min(len(levels), len(targets)),
        np.diff(ordered) < 0,
    )
    if y.size - max(levels.max(), targets.max()) < 10 or not naive:  # such as a flag on outliers
        return False
    if fewest >= min(y.size / 2, 30):
        # A few wrong cells do not hide it: the noise of a forecast would swap far more neighbours.
        is_fine = fewest >= max(y.size / 2, 3 * _FEWEST) and naive > y.size / 50
        is_close = abs(ordered - np.sort(ordered)).mean() < _PERFECT * naive
        return bool(is_close or (is_fine and swaps.mean() < 0.1))
    if swaps.any():
        return False
    if len(levels) >= len(targets):  # a good forecast may well separate a few classes by luck
        return len(levels) == len(targets) or y.size * (fewest - 1) >= 5 * _FEWEST
    return _is_a_rounding(ordered, outcomes)


def _is_a_rounding(levels: Floats, y: Floats) -> bool:
    """Of sorted outcomes, which it cuts where they are dense.

    A category with a large effect leaves a void between its levels. One that turns the target
    off, such as a closed shop, leaves it a single value.
    """
    y, first = np.unique(y, return_index=True)
    _, starts, sizes = np.unique(levels[first], return_index=True, return_counts=True)
    if np.count_nonzero(sizes > 1) < 2:
        return False
    side = int(np.clip(sizes.max() // 5, 1, 6))  # outcomes on each side of a cut
    places = starts[1:, None] + np.arange(-side, side - 1)
    steps = np.diff(y)
    at_cuts = steps[np.clip(places, 0, len(steps) - 1)].mean(axis=1)
    return bool(np.quantile(at_cuts, 0.2) < 2.2 * np.median(np.delete(steps, starts[1:] - 1)))


def _ranks_the_items(values: Floats, y: Floats) -> bool:
    """As a share of the day's total does. Only pairs of items whose order changes are evidence."""
    if _flags_the_best(values, y):
        return True
    one, other = np.triu_indices(min(y.shape[1], 16), 1)
    said, true = (np.sign(own[:, one] - own[:, other]) for own in (values, y))
    changes = np.minimum((true > 0).sum(axis=0), (true < 0).sum(axis=0)).sum()
    agreement = (said * true)[true != 0]
    return bool(changes >= 250 and agreement.min() >= 0 and agreement.mean() > 0.9)


def _orders_instances(steps: Floats, margins: Floats) -> bool:
    """As a rank, a share or a flag on the best does, in instances of any sizes."""
    is_step = steps != 0
    if is_step.sum() < _FEWEST or abs(np.sign(steps).sum()) < is_step.sum():
        return False
    if is_step.mean() > 0.9:
        return len(steps) >= 5 * _FEWEST
    # A category with a large effect leaves a void between its levels.
    return bool(np.quantile(margins[is_step], 0.2) < np.median(margins[~is_step]))


def _flags_the_best(values: Floats, y: Floats) -> bool:
    """As the optimal decision does. A flag with a large effect would always win by a margin."""
    order = np.lexsort((values, y))
    said, true = (np.take_along_axis(own, order, axis=1) for own in (values, y))
    usual = np.median(said, axis=0)
    changes = np.any(values != np.median(values, axis=0), axis=1).sum()
    if (np.diff(said) < 0).any() or np.all(said == usual, axis=1).mean() < 0.9 or changes < _FEWEST:
        return False
    margins = np.diff(true)[:, np.diff(usual) > 0]
    if not margins.size or not np.ptp(true, axis=0).all():  # such as 0 for a closed shop
        return False
    low, middle = np.quantile(margins / (np.ptp(true, axis=1)[:, None] + 1e-300), [0.05, 0.5])
    return bool(low < 0.25 * middle)


def _combinations(x: Floats, y: Floats, known: int) -> Iterator[list[int]]:
    """Features of which the target is a sum, a product, or a sum of products of two.

    The first `known` features are tried first.
    """
    if x.ndim == 2:
        yield from _regressions(x[:, None], y[:, None], known)
        return
    step = -(-y.shape[1] // _MOST_ITEMS)
    rows = max(10 * _MOST_ROWS * step // y.shape[1], 10)
    yield from _regressions(x[-rows:, ::step], y[-rows:, ::step, None], known)
    for item in range(0, y.shape[1], step):
        yield from _regressions(x[-500:, [item]], y[-500:, [item], None], known)


def _regressions(x: Floats, y: Floats, known: int) -> Iterator[list[int]]:
    """`x` is (instances, items, features) and `y` (instances, items, outputs)."""
    x, y = x.astype(float), y[..., np.ptp(y, axis=0).any(axis=0)]
    features = np.arange(x.shape[2])
    bases = [(x, y, np.array([features, features]))]
    if (is_positive := (x > 0).all(axis=(0, 1))).any():
        logs = np.log(x[..., is_positive]), np.log(y[..., (y > 0).all(axis=(0, 1))])
        bases.append((*logs, np.array([features[is_positive]] * 2)))
    if len(features) <= _MOST_FACTORS:
        pairs = np.array(np.triu_indices(len(features)))
        rows = max(4 * pairs.shape[1] if len(features) <= 15 else 0, 150) // x.shape[1] + 10
        x, y = x[-rows:], y[-rows:]
        scaled = x / np.maximum(abs(x).max(axis=(0, 1)), 1e-300)
        terms = np.concatenate([x, scaled[..., pairs[0]] * scaled[..., pairs[1]]], axis=2)
        bases.append((terms, y, np.hstack([bases[0][2], pairs])))
    for terms, targets, factors in bases:
        for chosen in _perfect_fits(terms, targets, factors.max(axis=0) < known):
            yield np.unique(factors[:, chosen]).tolist()


def _perfect_fits(terms: Floats, y: Floats, is_known: Floats) -> Iterator[Integers]:
    """For each output that least squares fits all but perfectly, few terms that do so."""
    rows = y.shape[0] * y.shape[1]
    freedom = rows - y.shape[1]  # each item has an intercept
    if freedom < 4 or not y.size:
        return
    limits = _PERFECT * _naive_error(y).mean(axis=0)
    design = _unit((terms - terms.mean(axis=0)).reshape(rows, -1))
    design[:, ~np.ptp(terms, axis=0).any(axis=0)] = 0
    targets = (y - y.mean(axis=0)).reshape(rows, -1)

    def is_perfect(columns: Integers, outputs: Integers) -> Integers:
        fit, _, rank, _ = np.linalg.lstsq(design[:, columns], targets[:, outputs], 1e-9)
        errors = abs(targets[:, outputs] - design[:, columns] @ fit).mean(axis=0)
        left = max(freedom - rank, 1)  # with few degrees of freedom, an error may be small by luck
        return outputs.compress(
            errors * np.sqrt(rows / left) < limits[outputs] * 1e-5 ** (1 / left)
        )

    outputs: Integers = np.arange(y.shape[2])
    most = design.shape[1]
    if most <= freedom - 8:
        outputs = is_perfect(np.arange(most), outputs)
    else:
        outputs, most = outputs[: 4 * _MOST_ITEMS], min(_MOST_TERMS, freedom - 3)
    if is_known.any() and is_known.sum() <= freedom - 3 and len(outputs):
        outputs = np.setdiff1d(outputs, is_perfect(np.flatnonzero(is_known), outputs))
    for output in outputs[:, None]:
        chosen: list[int] = []
        for term in _forward_selection(design, targets[:, output[0]], most):
            chosen.append(term)
            if len(is_perfect(np.array(chosen), output)):
                for spare in chosen[-2::-1]:
                    rest = [own for own in chosen if own != spare]
                    chosen = rest if len(is_perfect(np.array(rest), output)) else chosen
                yield np.array(chosen)
                break


def _forward_selection(design: Floats, target: Floats, most: int) -> Iterator[int]:
    """Each column is that which explains the most of what those before it leave."""
    for _ in range(most):
        norms = np.linalg.norm(design, axis=0)
        if norms.max() < 1e-7:
            return
        best = int(np.argmax(abs(target @ design) / np.where(norms < 1e-7, np.inf, norms)))
        yield best
        direction = design[:, best] / max(norms[best], 1e-7)
        design = design - np.outer(direction, direction @ design)

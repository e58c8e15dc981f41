"""Features from the outcomes of earlier instances: lags, and rolling and seasonal statistics."""

from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError, check_count
from argrad.fit import _times
from argrad.fit._rows import numbers

_DAY = 86_400  # seconds
_CYCLES = {"day": 1.0, "week": 7.0, "year": 365.25}  # in days
_LAGS = 3
_WINDOWS = (7, 28, 91)  # instances
_SEASONS = {"day": (1, 4, 12), "week": (1, 4, 12), "year": (1, 3)}  # cycles to average over


class PastFeatures(NamedTuple):
    """What `past_features` returns."""

    values: Floats  # (instances, items, features)
    names: list[str]
    spacing: float  # days between instances
    reach: int  # no feature looks back over more instances

    def beside(self, features: ArrayLike) -> Floats:
        """Other features and then these, as the X of a model that the items share.

        Args:
            features: numbers, (instances, features) or (instances, items, features).
        """
        x, shape = numbers("features", features, np.nan), self.values.shape[:2]
        if x.ndim not in (2, 3) or x.shape[:-1] != shape[: x.ndim - 1]:
            raise InputError(
                f"features has shape {x.shape}. Pass ({shape[0]}, features), or for each item "
                f"({shape[0]}, {shape[1]}, features)."
            )
        x = np.broadcast_to(x[:, None], (*shape, x.shape[1])) if x.ndim == 2 else x
        return np.concatenate([x, self.values], axis=2)


def past_features(
    outcomes: ArrayLike,
    known_after: int = 1,
    *,
    times: ArrayLike | None = None,
    spacing: float | None = None,
) -> PastFeatures:
    """Lags, rolling means and spreads, and seasonal means of each item's known outcomes.

    An instance never sees its own outcome or a later one. Blanks are skipped, and a feature with
    no outcome to go by is NaN. So to decide for tomorrow, add a blank row for it.

    Args:
        outcomes: (instances, items) or (instances,), with NaN for a blank.
        known_after: an outcome is known so many instances later. 1 is in time for the next.
        times: a distinct date or number for each instance, in any order. The default is the index
            of a DataFrame if that has times, and else the order of the rows.
        spacing: the days between instances, which set the seasons: the day and the week for
            hours, the week for days, and the year for weeks or months. The default is the median
            step of the dates, and without dates 1.

    Returns:
        `values` of shape (instances, items, features), their `names`, the `spacing`, and the
        `reach`: how many earlier instances a table needs to give the same features again.

    Example:
        >>> past = ag.fit.past_features([3.0, 5.0, 4.0, np.nan])
        >>> past.values[:, 0, past.names.index("lag 1")]
        array([nan,  3.,  5.,  4.])
    """
    check_count("known_after", known_after)
    y = _checked(outcomes)
    days, is_dated = _days(outcomes, times, len(y))
    order = np.argsort(days)
    if spacing is None:
        spacing = float(np.median(np.diff(days[order]))) if is_dated and len(y) > 1 else 1.0
    if not isinstance(spacing, Real) or not 0 < spacing < np.inf:
        raise InputError(f"spacing must be a number of days above 0, not {spacing!r}.")
    ticks = (days[order] - days[order[:1]]) / spacing if is_dated else np.arange(0.0, len(y))
    periods = _periods(spacing)
    found = dict(_recent(y[order], known_after))
    reach = known_after - 1 + max(_WINDOWS)
    for cycle, period in periods.items():
        found |= _seasonal(y[order], known_after, ticks, cycle, period)
        reach = max(reach, known_after - 1 + period * max(_SEASONS[cycle]))
    values = np.empty((*y.shape, len(found)))
    for place, own in enumerate(found.values()):
        values[order, :, place] = own
    return PastFeatures(values, list(found), float(spacing), reach)


def _checked(outcomes: ArrayLike) -> Floats:
    try:
        is_frame = hasattr(outcomes, "to_numpy") and hasattr(outcomes, "index")
        given = outcomes.to_numpy(float, na_value=np.nan) if is_frame else outcomes  # type: ignore[union-attr]
        y = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"outcomes must be numbers, with NaN for a blank ({error}).") from error
    if y.ndim not in (1, 2):
        raise InputError(f"outcomes has shape {y.shape}. Pass (instances, items).")
    if np.isinf(y).any():
        row = int(np.argwhere(np.isinf(y))[0, 0])
        raise InputError(f"outcomes is infinite in row {row}. Use NaN for a blank.", (row,))
    return y if y.ndim == 2 else y[:, None]


def _days(outcomes: object, times: ArrayLike | None, count: int) -> tuple[Floats, bool]:
    """A number for each instance, and whether those are dates, in days."""
    if times is None:
        moments = _times.of_index(outcomes)
        if moments is None:
            return np.arange(0.0, count), False
        is_dated = not all(
            outcomes.index.get_level_values(i).dtype.kind in "iu"  # type: ignore[attr-defined]
            for i in range(outcomes.index.nlevels)  # type: ignore[attr-defined]
        )
    else:
        given = np.asarray(getattr(times, "values", times))
        is_dated = given.dtype.kind not in "iuf"
        try:
            given = given.astype("M8[us]") if given.dtype.kind in "OUS" else given
        except (TypeError, ValueError) as error:
            raise InputError(f"times must be dates or numbers ({error}).") from error
        if given.shape != (count,) or np.isnan(given).any():
            raise InputError(f"times needs a date or a number for each of the {count} instances.")
        moments = _times.seconds(given)
    if len(np.unique(moments)) < count:
        raise InputError(
            "Several instances have the same time, so none of them is the one before. Put the "
            "series side by side as columns, with one row for each time."
        )
    return moments / _DAY if is_dated else moments, is_dated


def _periods(spacing: float) -> dict[str, int]:
    """The instances in each cycle that holds a few of them."""
    cycles = ("day", "week") if spacing < 5 else ("year",)
    periods = {cycle: round(_CYCLES[cycle] / spacing) for cycle in cycles}
    return {cycle: period for cycle, period in periods.items() if period > 1}


def _recent(y: Floats, known_after: int) -> Iterator[tuple[str, Floats]]:
    last = np.arange(len(y)) - known_after
    for lag in range(_LAGS):
        yield f"lag {known_after + lag}", _moments(y, [last - lag])[0]
    for window in _WINDOWS:
        mean, deviation = _moments(y, [last - lag for lag in range(window)])
        yield f"mean of {window}", mean
        yield f"deviation of {window}", deviation


def _seasonal(
    y: Floats, known_after: int, ticks: Floats, cycle: str, period: int
) -> dict[str, Floats]:
    """Of the instances that are whole cycles earlier. Dates that are missing shift nothing."""
    found, first = {}, -(-known_after // period)
    last, earlier = np.arange(len(y)) - known_after, []
    for cycles in range(1, max(_SEASONS[cycle]) + 1):
        wanted = ticks - (first + cycles - 1) * period
        rows = np.minimum(np.searchsorted(ticks, wanted - 0.5), len(y) - 1)
        earlier.append(np.where((ticks[rows] < wanted + 0.5) & (rows <= last), rows, -1))
        if cycles in _SEASONS[cycle]:
            mean, deviation = _moments(y, earlier)
            found[f"a {cycle} ago" if cycles == 1 else f"mean of {cycles} {cycle}s ago"] = mean
    return found | {f"deviation of {cycles} {cycle}s ago": deviation}


def _moments(y: Floats, earlier: list[Integers]) -> tuple[Floats, Floats]:
    """The mean and standard deviation over rows of `y`; a negative row is none.

    Welford's updates within each window, so that no rounding carries over from rows outside it.
    """
    count, mean, squares = np.zeros((3, *y.shape))
    for rows in earlier:
        own = y[np.maximum(rows, 0)]
        is_there = ~np.isnan(own) & (rows >= 0)[:, None]
        step = np.where(is_there, own - mean, 0)
        count += is_there
        mean += (share := step / np.maximum(count, 1))
        squares += step * (step - share)
    variance = np.divide(squares, count - 1, np.full(y.shape, np.nan), where=count > 1)
    return np.where(count > 0, mean, np.nan), np.sqrt(variance)

"""When instances took place, and over how many moments their outcomes are correlated."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.fit._columns import Column, dates

# From the longest unit to the shortest, which is the order in which several ids count.
_UNITS = (
    "year|yr|fy",
    "quarter|qtr",
    "month",
    "week|wk",
    "date|day",
    "period|time|timestamp|datetime|step|timestep|t",
    "hour",
    "minute",
)
_MOST_ITEMS = 64  # whose outcomes are looked at
_SIGNIFICANT = 4.0  # standard errors: a sum of autocorrelations has a long right tail
_NEGLIGIBLE = 0.05  # an autocorrelation
_LONGEST = 0.15  # of the moments, for a gap: a trend never decorrelates


def unit_of(name: object) -> int | None:
    """The rank of the unit of time that a name such as "week_no" has in it, or None."""
    words = re.findall("[A-Z]+(?![a-z])|[A-Za-z][a-z]*", str(name))
    ranks = (i for x in words for i, unit in enumerate(_UNITS) if re.fullmatch(unit, x.lower()))
    return next(ranks, None)


def is_a_unit(name: str) -> bool:
    """Whether a name is no more than a unit of time: "Week" is, and "day_of_week" is not."""
    return bool(re.fullmatch(f"({'|'.join(_UNITS)})[ _]?(no|nr|number|id|index)?", name.lower()))


def seconds(moments: NDArray[Any]) -> Floats:
    """Of datetime64 or timedelta64 values. Numbers stay as they are."""
    if moments.dtype.kind not in "mM":
        return np.asarray(moments, float)
    return np.asarray(moments.astype(f"{moments.dtype.kind}8[us]").astype(np.int64) / 1e6)


def of_index(*frames: object) -> Floats | None:
    """The times of the rows of the first DataFrame that has any in its index."""
    for frame in frames:
        index: Any = getattr(frame, "index", None)
        if not hasattr(index, "nlevels"):
            continue
        if (times := of_ids(list(map(index.get_level_values, range(index.nlevels))))) is not None:
            return times
    return None


def of_ids(columns: Sequence[Column]) -> Floats | None:
    """From the first column of dates, or else those of integers that are named as units of time."""
    for column in columns:
        is_duration = getattr(getattr(column, "dtype", None), "kind", "") == "m"
        moments = np.asarray(column) if is_duration else dates(column, local=False)
        if moments is not None and len(moments):
            if np.isnat(moments).any():
                raise InputError(
                    f"The index has no time in row {np.isnat(moments).argmax()}. Fill it in, "
                    'drop the row, or pass split="random".'
                )
            return seconds(moments)
    counters = [
        column
        for column in columns
        if unit_of(getattr(column, "name", "")) is not None
        and np.asarray(column).dtype.kind in "iu"
    ]
    counters.sort(key=lambda column: unit_of(column.name) or 0)
    return combined([np.asarray(column, float) for column in counters]) if counters else None


def unshuffled(frame: object) -> Floats | None:
    """An index of integers that is out of order, as `train_test_split` leaves it."""
    index: Any = getattr(frame, "index", None)
    if hasattr(index, "nlevels") and index.dtype.kind in "iu" and index.is_unique:
        return None if index.is_monotonic_increasing else np.asarray(index, float)
    return None


def combined(counters: list[Floats]) -> Floats:
    """One number in the order of several, such as a year and a week, the same in any table."""
    times = counters[0]
    for counter in counters[1:]:
        times = times * max(1000, 10 ** len(str(int(counter.max())))) + counter
    return times


def memory(outcomes: Floats, times: Floats) -> int:
    """Over how many successive moments the outcomes are correlated.

    0 means that the instances are independent, and 1 that only those of one moment are not.
    """
    outcomes = outcomes.reshape(len(times), -1)
    outcomes = outcomes[:, :: -(-outcomes.shape[1] // _MOST_ITEMS)]
    ranks = _standardised(scipy.stats.rankdata(outcomes, axis=0))  # for the sake of heavy tails
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if not ranks.size:
        return 0
    sums = np.column_stack([np.bincount(moment, column) for column in ranks.T])
    if lags := _correlated_lags(_standardised(sums / np.sqrt(sizes)[:, None])):
        return 1 + lags
    pairs = float(sizes @ (sizes - 1)) / 2
    within = ((sums**2).sum() - ranks.size) / 2 / ranks.shape[1]
    return int(pairs > 0 and within / np.sqrt(pairs) > 2 * _noise(ranks))


def _standardised(array: Floats) -> Floats:
    """Without the columns that are constant."""
    array = array[:, array.std(axis=0) > 1e-9]
    return np.asarray((array - array.mean(axis=0)) / array.std(axis=0))


def _noise(series: Floats) -> float:
    """The standard deviation of the mean over columns of a product of two independent rows."""
    count, width = series.shape
    squares = np.sum((series.T @ series / count) ** 2) - width * (width - 1) / count
    return float(np.sqrt(max(squares, width)) / width)


def _correlated_lags(series: Floats) -> int:
    """The lags before the autocorrelation, pooled over the columns, dies away; 0 without any."""
    count = len(series)
    if count < 6 or not series.size:
        return 0
    size = scipy.fft.next_fast_len(2 * count, real=True)
    power = sum(abs(scipy.fft.rfft(column, size)) ** 2 for column in series.T)
    correlations = scipy.fft.irfft(power, size)[1 : count // 4 + 1] / series.size
    # Sums over the first 1, 2, 4, ... lags also show a weak drift, and interleaved series.
    windows = 2 ** np.arange(len(correlations).bit_length())
    scores = np.cumsum(correlations + 1 / count)[windows - 1] / np.sqrt(windows / count)
    if scores.max() < _SIGNIFICANT * _noise(series):
        return 0
    lags = np.r_[correlations < _NEGLIGIBLE, True].argmax()
    return int(np.clip(lags, 1, max(_LONGEST * count, 1)))

"""Paired comparisons, for saying whether learning helped."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads `special` on first use
from numpy.typing import ArrayLike, NDArray

from argrad.errors import InputError

__all__ = ["PairedDifference", "PairedRatio", "holm", "paired_difference", "paired_ratio", "sgm"]


class PairedDifference(NamedTuple):
    """A mean difference, its 95% interval, and the two-sided p value against 0."""

    difference: float
    low: float
    high: float
    p_value: float


class PairedRatio(NamedTuple):
    """A geometric mean of ratios, its 95% interval, and the two-sided p value against 1."""

    ratio: float
    low: float
    high: float
    p_value: float


def sgm(values: ArrayLike, shift: float = 0.0) -> float:
    """The shifted geometric mean, exp(mean(log(values + shift))) - shift (Achterberg 2007).

    Args:
        values: numbers of any shape, each above -shift.
        shift: lessens the weight of values near 0.

    Example:
        >>> round(ag.stats.sgm([0, 30], shift=10), 6)
        10.0
    """
    return float(np.exp(_logs("values", values, shift).mean()) - shift)


def paired_difference(a: ArrayLike, b: ArrayLike, *, serial: bool = False) -> PairedDifference:
    """The mean of a - b over the same instances, by Student's paired t test.

    Args:
        a: a number for each instance, of any shape.
        b: the same shape.
        serial: whether the instances are in order of time, and may be autocorrelated. The variance
            then comes from the slowest cosines of the series (Lazarus, Lewis, Stock and Watson
            2018): the fewer, the more the differences persist.

    Returns:
        The `difference`, its 95% interval from `low` to `high`, and the two-sided `p_value`.

    Example:
        >>> test = ag.stats.paired_difference([1, 2, 3, 4], [2, 4, 5, 7])
        >>> test.difference, round(test.p_value, 3)
        (-2.0, 0.016)
    """
    a, b = _numbers("a", a), _numbers("b", b)
    if a.shape != b.shape or a.size < 2:
        raise InputError(
            f"a and b must hold the same instances, at least two, but have shapes {a.shape} and "
            f"{b.shape}."
        )
    differences = (a - b).ravel()
    mean, variance, freedom = float(differences.mean()), differences.var(ddof=1), a.size - 1
    if variance == 0:
        return PairedDifference(mean, mean, mean, float(mean == 0))
    if serial:
        freedom = _cosines(differences - mean)
        variance = np.mean(scipy.fft.dct(differences - mean, norm="ortho")[1 : freedom + 1] ** 2)
    error = float(np.sqrt(variance / a.size)) or np.finfo(float).tiny
    margin = error * float(scipy.special.stdtrit(freedom, 0.975))
    p_value = 2 * float(scipy.special.stdtr(freedom, -abs(mean) / error))
    return PairedDifference(mean, mean - margin, mean + margin, p_value)


def paired_ratio(a: ArrayLike, b: ArrayLike, shift: float = 0.0) -> PairedRatio:
    """The geometric mean of (a + shift) / (b + shift), by a paired t test on the logarithms.

    Args:
        a: a number for each instance, of any shape, each above -shift.
        b: the same shape.
        shift: lessens the weight of values near 0.

    Returns:
        The `ratio`, its 95% interval from `low` to `high`, and the two-sided `p_value`.

    Example:
        >>> round(ag.stats.paired_ratio([1, 2, 4], [2, 5, 6.4]).ratio, 6)
        0.5
    """
    *logs, p_value = paired_difference(_logs("a", a, shift), _logs("b", b, shift))
    ratio, low, high = np.exp(logs).tolist()
    return PairedRatio(ratio, low, high, p_value)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """The p values, in their order, corrected for testing them all (Holm 1979).

    Args:
        p_values: shape (tests,), each from 0 to 1.

    Example:
        >>> ag.stats.holm([0.01, 0.04]).tolist()
        [0.02, 0.04]
    """
    p = _numbers("p_values", p_values)
    if p.ndim != 1 or not ((p >= 0) & (p <= 1)).all():
        raise InputError(f"p_values must be a list of numbers from 0 to 1, not {p}.")
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return corrected


def _cosines(centred: NDArray[np.float64]) -> int:
    """The effective sample size of an AR(1) series, and at most 15 or 0.4 n ** (2 / 3)."""
    count = len(centred)
    correlation = centred[1:] @ centred[:-1] / (centred @ centred)
    correlation = np.clip(correlation + (1 + 3 * correlation) / count, 0, 1)  # Kendall's bias
    effective = float(count * (1 - correlation) / (1 + correlation))
    return min(max(int(effective), 2), max(15, int(0.4 * count ** (2 / 3))), count - 1)


def _numbers(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values, dtype=np.float64)
    if (bad := ~np.isfinite(array.ravel())).any():
        raise InputError(
            f"{name} has {array.flat[bad.argmax()]} at {bad.argmax()}. Give each instance a finite "
            "number, such as the limit for a run that timed out."
        )
    return array


def _logs(name: str, values: ArrayLike, shift: float) -> NDArray[np.float64]:
    shifted = _numbers(name, values) + shift
    if not shifted.size:
        raise InputError(f"{name} is empty: a mean needs at least one number.")
    if not shifted.min() > 0:
        raise InputError(
            f"{name} + shift must be above 0, but reaches {shifted.min()}. Raise shift."
        )
    return np.asarray(np.log(shifted))

"""Paired comparisons, for saying whether learning helped."""

from typing import Any, NamedTuple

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
    """The shifted geometric mean, exp(mean(log(values + shift))) - shift (Achterberg 2007)."""
    return float(np.exp(_logs("values", values, shift).mean()) - shift)


def paired_difference(a: ArrayLike, b: ArrayLike) -> PairedDifference:
    """The mean of a - b over the same instances, by Student's paired t test."""
    a, b = _numbers("a", a), _numbers("b", b)
    if a.shape != b.shape or a.size < 2:
        raise InputError(
            f"a and b must hold the same instances, at least two, but have shapes {a.shape} and "
            f"{b.shape}."
        )
    mean, error = float(np.mean(a - b)), float(np.std(a - b, ddof=1) / np.sqrt(a.size))
    if error == 0:
        return PairedDifference(mean, mean, mean, float(mean == 0))
    reach = error * float(scipy.special.stdtrit(a.size - 1, 0.975))
    p_value = 2 * float(scipy.special.stdtr(a.size - 1, -abs(mean) / error))
    return PairedDifference(mean, mean - reach, mean + reach, p_value)


def paired_ratio(a: ArrayLike, b: ArrayLike, shift: float = 0.0) -> PairedRatio:
    """The geometric mean of (a + shift) / (b + shift), by a paired t test on the logarithms."""
    *logs, p_value = paired_difference(_logs("a", a, shift), _logs("b", b, shift))
    ratio, low, high = np.exp(logs).tolist()
    return PairedRatio(ratio, low, high, p_value)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """The p values, in their order, corrected for testing them all (Holm 1979)."""
    p = _numbers("p_values", p_values)
    if p.ndim != 1 or not ((p >= 0) & (p <= 1)).all():
        raise InputError(f"p_values must be a list of numbers from 0 to 1, not {p}.")
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return corrected


def _numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values, dtype=np.float64)
    if (bad := ~np.isfinite(array.ravel())).any():
        raise InputError(
            f"{name} has {array.flat[bad.argmax()]} at {bad.argmax()}. Give each instance a finite "
            "number, such as the limit for a run that timed out."
        )
    return array


def _logs(name: str, values: ArrayLike, shift: float) -> NDArray[Any]:
    shifted = _numbers(name, values) + shift
    if not shifted.size:
        raise InputError(f"{name} is empty: a mean needs at least one number.")
    if not shifted.min() > 0:
        raise InputError(
            f"{name} + shift must be above 0, but reaches {shifted.min()}. Raise shift."
        )
    return np.asarray(np.log(shifted))

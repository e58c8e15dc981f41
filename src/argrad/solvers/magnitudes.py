"""Shrinks a large common offset, or a big M, without changing which solution is better."""

import numpy as np

from argrad._runtime.answers import Floats
from argrad._runtime.jit import step

_MARGIN = 32.0  # of the largest cost over what is left of all
_LARGE = 2.0**32  # up to here, millions of integer costs add up exactly
_HUGE = 2.0**990  # sums of larger costs could overflow


@step
def _largest(costs: Floats) -> float:
    largest = 0.0
    for j in range(len(costs)):
        largest = max(largest, abs(costs[j]) if costs[j] < np.inf else 0.0)
    return largest


@step
def shrink_offset(costs: Floats) -> bool:
    """If each cost is near M, -M or 0, put a smaller number in place of M. Returns whether it did.

    M stays above twice the sum of the remainders, so solutions with entries up to 2 still rank by
    their count of M first, and then by their remainders. Those are exact (Sterbenz 1974).
    """
    largest, remainders = _largest(costs), 0.0
    for j in range(len(costs)):
        remainders += min(abs(costs[j]), largest - abs(costs[j])) if costs[j] < np.inf else 0.0
        if _MARGIN * remainders >= largest:
            return False
    offset = 4 * remainders if remainders else 1.0
    if offset == largest:
        return False
    for j in range(len(costs)):
        if largest / 2 < abs(costs[j]) < np.inf:
            size = offset - (largest - abs(costs[j]))
            costs[j] = size if costs[j] > 0 else -size
    return True


@step
def _condition_large(costs: Floats) -> None:
    while _largest(costs) > _LARGE and shrink_offset(costs):
        pass
    for j in range(len(costs) if _largest(costs) > _HUGE else 0):
        costs[j] /= _LARGE


@step
def condition(costs: Floats) -> None:
    """For a kernel that adds costs up: keep large ones from swallowing the rest, or overflowing."""
    has_large = False
    for j in range(len(costs)):
        has_large |= (abs(costs[j]) > _LARGE) & (costs[j] < np.inf)
    if has_large:
        _condition_large(costs)

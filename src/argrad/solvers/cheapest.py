"""Picks the cheapest of known solutions. An unused infinite cost counts for nothing."""

from typing import Any

import numpy as np

from argrad._native import compiled, reordering
from argrad.solvers.answers import Floats, Integers


@compiled
def cheapest(
    scores: Floats, costs: Floats, tags: Integers, solutions: Floats, pool_tags: Integers
) -> Integers:
    """For each row, the first best solution that it may use, or -1. `scores` leave out +inf."""
    places = np.empty(len(costs), np.int64)
    for row in range(len(costs)):
        own, is_valid, forbids = costs[row], True, False
        for j in range(len(own)):
            is_valid &= own[j] > -np.inf
            forbids |= own[j] == np.inf
        places[row], least = -1, np.inf
        for place in range(scores.shape[1] * is_valid):
            score = scores[row, place]
            if -np.inf < score < least and pool_tags[place] == tags[row]:
                is_barred = False
                for j in range(len(own) * forbids):
                    is_barred |= (own[j] == np.inf) & (solutions[place, j] != 0)
                if not is_barred:
                    places[row], least = place, score
    return places


@reordering
def _better(costs: Floats, holder: Floats, challenger: Floats) -> Floats:
    """The holder, unless the challenger costs less."""
    more = 0.0
    for j in range(len(costs)):
        gap = challenger[j] - holder[j]
        more += (costs[j] if gap != 0 else 0.0) * gap
    return challenger if more < 0 else holder


@compiled
def hold_rivals(costs: Floats, rivals: Floats, w: Floats, rows: Integers) -> None:
    """In these rows, put the rival in place of a w that is no better."""
    for row in rows:
        best = _better(costs[row], rivals[row], w[row])
        for j in range(len(best)):
            w[row, j] = best[j]


@compiled
def to_change(
    moved: tuple[Any, Any], unmoved: tuple[Any, Any], before: Floats, w: Floats, solutions: Floats
) -> None:
    """Make w the best for the moved costs less the best for the unmoved.

    Both are costs with their `cheapest` places, and both choose among that, `before` and w.
    """
    for row in range(len(w)):
        new = _best(moved[0][row], before[row], w[row], solutions, moved[1][row])
        old = _best(unmoved[0][row], before[row], w[row], solutions, unmoved[1][row])
        for j in range(len(new)):
            w[row, j] = new[j] - old[j] + 0.0 * w[row, j]  # a row that failed stays NaN


@compiled
def _best(costs: Floats, first: Floats, second: Floats, solutions: Floats, place: int) -> Floats:
    best = _better(costs, first, second)
    return best if place < 0 else _better(costs, best, solutions[place])

"""Steps of a Gumbel draw, for short rows and small batches, where overhead is most of the cost.

Arrays are C-contiguous, with categories on the last axis.
"""

import numpy as np

from argrad._native import compiled
from argrad.solvers.answers import Floats

LEAST_UNIFORM = 1e-30  # added to a draw, which can be 0; too small to change any other


@compiled
def shift_rows(x: Floats, shifted: Floats) -> bool:
    """Write x minus its rows' maxima, and return whether all of those are finite numbers."""
    rows, out, valid = x.reshape(-1, x.shape[-1]), shifted.reshape(-1, x.shape[-1]), True
    for row in range(len(rows)):
        top = rows[row, 0]
        for j in range(1, x.shape[-1]):
            top = max(top, rows[row, j])
        for j in range(x.shape[-1]):
            out[row, j] = gap = rows[row, j] - top
            valid &= gap <= 0  # a NaN, or an infinite maximum, leaves a NaN
    return valid


@compiled
def perturb_rows(x: Floats, uniforms: Floats, factor: float, scores: Floats) -> bool:
    """`shift_rows`, plus Gumbel noise, times a factor."""
    valid, flat, draws = shift_rows(x, scores), scores.reshape(-1), uniforms.reshape(-1)
    for j in range(len(flat)):
        flat[j] = (flat[j] - np.log(-np.log(draws[j] + np.float32(LEAST_UNIFORM)))) * factor
    return valid


@compiled
def mark_winners(scores: Floats, hard: Floats) -> None:
    """Write each row's largest score as a one-hot vector."""
    rows, out = scores.reshape(-1, scores.shape[-1]), hard.reshape(-1, scores.shape[-1])
    for row in range(len(rows)):
        best = 0
        for j in range(scores.shape[-1]):
            out[row, j] = 0
            best = j if rows[row, j] > rows[row, best] else best
        out[row, best] = 1

"""Steps of a Gumbel draw, in few passes. Arrays are in C order, with n categories a row."""

from typing import Any

import numpy as np

from argrad._native import compiled
from argrad.solvers.answers import Floats, Integers

LEAST_UNIFORM = 1e-30  # added to a draw, which can be 0; too small to change any other
_FEW = 256  # for more, NumPy's vector logarithm makes up for its five calls


def gumbels(uniforms: Floats, dtype: Any) -> Floats:
    """-log(-log(uniforms)), as a new array in C order."""
    noise = np.empty(uniforms.shape, dtype)
    if noise.size <= _FEW:
        _fill_gumbels(uniforms.ravel(), noise.ravel())
        return noise
    logs = np.add(uniforms, LEAST_UNIFORM, noise if uniforms.dtype == dtype else None)
    np.negative(np.log(logs, logs), noise)
    return np.negative(np.log(noise, noise), noise)


@compiled
def _fill_gumbels(uniforms: Floats, noise: Floats) -> None:
    for j in range(len(noise)):
        noise[j] = -np.log(uniforms[j] + np.float32(LEAST_UNIFORM))
        noise[j] = -np.log(noise[j])


@compiled
def add_shifted(x: Floats, n: int, out: Floats) -> bool:
    """Add x, less its rows' maxima, to `out`. False for a bad row."""
    valid = True
    for at in range(0, len(x), n):
        row, own, top = x[at : at + n], out[at : at + n], x[at]
        for j in range(n):
            top = row[j] if row[j] > top else top
        for j in range(n):
            gap = row[j] - top
            own[j] += gap
            valid &= gap <= 0  # a NaN, or an infinite maximum, leaves a NaN
    return valid


@compiled
def write_scores(
    x: Floats, draws: Floats, is_noise: bool, step: int, floor: float, factor: float, out: Floats
) -> bool:
    """max(shifted x + noise, floor) * factor, in one call. False for a bad row.

    `draws` are rows of noise or else of uniforms, and get used up. In x and `out`, which have any
    shape, the entries of a row are `step` apart.
    """
    n, flat, scores, found = draws.shape[-1], x.reshape(-1), draws.reshape(-1), out.reshape(-1)
    if not is_noise:
        _fill_gumbels(scores, scores)
    if step == 1:
        valid = add_shifted(flat, n, scores)
        for j in range(len(found)):
            found[j] = max(scores[j], floor) * factor
        return valid
    for at in range(0, len(flat), n * step):
        for j in range(n):
            for i in range(step):
                found[at + i * n + j] = flat[at + j * step + i]
    valid = add_shifted(found, n, scores)
    for at in range(0, len(flat), n * step):
        for j in range(n):
            for i in range(step):
                found[at + j * step + i] = max(scores[at + i * n + j], floor) * factor
    return valid


@compiled
def write_winners(scores: Floats, step: int, out: Floats) -> None:
    """Each row's largest score as a one-hot vector, laid out as by `write_scores`."""
    n, flat, found = scores.shape[-1], scores.reshape(-1), out.reshape(-1)
    found[:] = 0
    for row in range(len(flat) // n):
        own, best, top = flat[row * n :], 0, flat[row * n]
        for j in range(n):
            if own[j] > top:
                best, top = j, own[j]
        found[(row // step * n + best) * step + row % step] = 1


@compiled
def mark(index: Integers, n: int, zeros: Floats) -> None:
    for row in range(len(index)):
        zeros[row * n + index[row]] = 1


@compiled
def top_rows(x: Floats, noise: Floats, n: int, index: Integers) -> bool:
    """By insertion, the places of each row's largest x + noise. False for a bad or too short row.

    Differences are compared, and not sums, in which a huge x would swallow its noise.
    """
    k, valid = index.shape[1], True
    for row in range(len(index)):
        own, extra, best, count = x[row * n : row * n + n], noise[row * n :], index[row], 0
        last, its_noise = -np.inf, 0.0
        for j in range(n):
            value, lift = np.float64(own[j]), np.float64(extra[j])
            valid &= bool(value < np.inf)
            if value - last > its_noise - lift:
                count = min(count + 1, k)
                place = count - 1
                while place and value - own[best[place - 1]] > extra[best[place - 1]] - lift:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = j
                if count == k:
                    last, its_noise = own[best[k - 1]], extra[best[k - 1]]
        valid &= count == k
    return valid

"""Pictures of maps, in the manner of the Warcraft data of Vlastelica et al. (2020)."""

from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.data._generators import Synthetic
from argrad.errors import check_count, check_positive
from argrad.problems import TerrainPath

# The cost, the colour, and the waves of the texture in a tile, downwards and across.
_KINDS = (
    (1.0, (0.35, 0.60, 0.25), (0, 0)),  # meadow
    (2.0, (0.75, 0.70, 0.45), (1, -1)),  # sand
    (4.0, (0.25, 0.50, 0.25), (0, 1)),  # forest
    (7.0, (0.50, 0.50, 0.50), (1, 1)),  # rock
    (10.0, (0.25, 0.40, 0.70), (1, 0)),  # water
)
_REGION = 1.5  # in cells: the deviation of the blur that turns noise into regions


def terrain(
    rows: int = 1000,
    *,
    grid: tuple[int, int] = (12, 12),
    tile: int = 4,
    noise: float = 0.1,
    seed: Any = 0,
) -> Synthetic:
    """RGB images of maps, from 0 to 1 and channels first, with the cost of each cell.

    Regions of meadow, sand, forest, rock and water cost 1, 2, 4, 7 and 10. A cell is drawn as
    `tile` by `tile` pixels of its kind's colour and texture, plus noise.

    Args:
        rows: How many maps to draw.
        grid: A map's rows and columns of cells.
        tile: The side of a cell, in pixels.
        noise: The standard deviation of each pixel's noise.
        seed: Of `np.random.default_rng`.

    Example:
        >>> problem, images, costs = ag.data.terrain(10)
        >>> images.shape, costs.shape
        ((10, 3, 48, 48), (10, 12, 12))
    """
    check_count("rows", rows, least=0)
    check_count("tile", tile)
    check_positive("noise", noise, or_zero=True)
    problem, rng = TerrainPath(grid), np.random.default_rng(seed)
    height, width = problem.shape
    costs, colours, waves = (np.array(part, np.float32) for part in zip(*_KINDS, strict=True))
    fields = rng.standard_normal((rows, len(_KINDS), height, width))
    kinds = (_blur(height) @ fields @ _blur(width).T).argmax(axis=1)

    phase = np.tensordot(waves, np.indices((tile, tile)) / tile, 1)
    tiles = colours[:, :, None, None] + 0.1 * np.sin(2 * np.pi * phase)[:, None]
    images = tiles.astype(np.float32)[kinds].transpose(0, 3, 1, 4, 2, 5)
    images = images.reshape(rows, 3, height * tile, width * tile)
    images += noise * rng.standard_normal(images.shape, dtype=np.float32)
    return Synthetic(problem, np.ascontiguousarray(images.clip(0, 1)), costs[kinds])


def _blur(size: int) -> Floats:
    apart: Floats = (np.arange(size)[:, None] - np.arange(size)) / _REGION
    return np.exp(-(apart**2) / 2)

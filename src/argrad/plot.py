"""Figures, through Matplotlib."""

from collections.abc import Callable
from typing import Any

from argrad._files import PathLike, replacing
from argrad.errors import InputError, require


def save(draw: Callable[[Any], None], path: PathLike) -> None:
    """Write what `draw` puts on a new Matplotlib figure, in the format that the suffix names."""
    figure = require("matplotlib.figure", "plot").Figure((10, 4), dpi=120, layout="constrained")
    draw(figure)
    with replacing(path) as unfinished:
        try:
            figure.savefig(unfinished, format=unfinished.suffix[1:] or "png")
        except ValueError as error:
            raise InputError(f"{path} cannot be written: {error}.") from error

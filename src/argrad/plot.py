"""Figures, through Matplotlib."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from argrad.errors import ArgradError, InputError


def save(draw: Callable[[Any], None], path: str | os.PathLike[str]) -> None:
    """Write what `draw` puts on a new Matplotlib figure, in the format that the suffix names."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ArgradError('A figure needs Matplotlib: pip install "argrad[plot]".') from error
    path, figure = Path(path), Figure(figsize=(10, 4), dpi=120, layout="constrained")
    draw(figure)
    unfinished = path.parent / f".{uuid.uuid4().hex}"
    try:
        figure.savefig(unfinished, format=path.suffix[1:] or "png")
        unfinished.replace(path)
    except (OSError, ValueError) as error:
        unfinished.unlink(missing_ok=True)
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The figure cannot be written to {path}: {reason}.") from error

"""Figures, through Matplotlib."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from argrad._console import printable
from argrad._runtime.files import PathLike, check_writable, replacing
from argrad.errors import InputError, check_choice, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["save"]


def check(path: PathLike, *inputs: PathLike) -> None:
    """Refuse before a long job a figure that `save` would refuse after it."""
    known = require("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    check_choice(f"the ending of {path}", Path(path).suffix[1:].lower() or "png", known)
    check_writable(path, *inputs)


def save(draw: Callable[[Figure], None], path: PathLike) -> None:
    """Write a figure atomically.

    Args:
        draw: Fills a new Matplotlib figure, as the `draw` of a report does.
        path: Its suffix names the format, such as .png, .svg or .pdf.

    Example:
        >>> ag.plot.save(lambda figure: figure.subplots().plot([1, 4, 9]), "squares.svg")
    """
    figure = _drawn(draw, 10)
    with replacing(path) as unfinished:
        try:
            figure.savefig(unfinished, format=unfinished.suffix[1:] or "png")
        except ValueError as error:
            raise InputError(f"{path} cannot be written: {error}.") from error


def svg(draw: Callable[[Figure], None], inches: float) -> str:
    """For a page; empty if nothing is drawn. Its text is no formula, and the browser sets it."""
    plain = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    settings = plain | {"svg.fonttype": "none", "svg.hashsalt": "argrad"}
    with require("matplotlib", "plot").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not sup")
        if not (figure := _drawn(draw, inches)).axes:
            return ""
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()


def label(text: str) -> str:
    """A user's text for an axis: one short line, with nothing that SVG cannot hold."""
    text = " ".join(text.replace("\ufffe", "").replace("\uffff", "").split())
    return printable(text if len(text) <= 24 else f"{text[:23]}…")


def _drawn(draw: Callable[[Figure], None], inches: float) -> Figure:
    made = require("matplotlib.figure", "plot").Figure
    figure: Figure = made((inches, 4), dpi=120, layout="constrained")
    draw(figure)
    return figure

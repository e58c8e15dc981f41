"""A table of results, as text, for Rich, and as a dict."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

from argrad._console.text import printable, rendered


class Interval(NamedTuple):
    """A table's cell for an estimate and its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, test: tuple[float, ...], scale: float = 1) -> "Interval":
        """From a result of `argrad.stats`."""
        return cls(*(scale * number for number in test[:3]))

    def __format__(self, style: str) -> str:
        return "{} [{}, {}]".format(*(format(number, style) for number in self))


class Report(NamedTuple):
    """A table between two paragraphs, and a function that draws it on a Matplotlib figure.

    A cell is a number, text, a bool, None, or a named tuple that formats itself. A row that has
    only its first cell is the title of the rows below it.
    """

    setting: str
    columns: dict[str, str]  # from a heading to the format of its values, such as ".3f"
    rows: list[tuple[Any, ...]]
    reading: str
    draw: Callable[[Any], None] = lambda figure: None

    def cells(self) -> list[list[str]]:
        """The rows, as they are printed."""
        styles = self.columns.values()
        return [[_cell(*pair) for pair in zip(row, styles, strict=True)] for row in self.rows]

    def parts(self) -> tuple[Any, ...]:
        """For a Rich console."""
        from rich import box
        from rich.table import Column, Table

        first, *others = map(printable, self.columns)
        columns = [Column(heading, justify="right", overflow="fold") for heading in others]
        style: dict[str, Any] = {"pad_edge": False, "collapse_padding": True}
        grid = Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, **style)
        for row in self.cells():
            grid.add_row(*row)
        return printable(self.setting), grid, printable(self.reading)

    def as_dict(self) -> dict[str, Any]:
        """With each row as a dict by heading."""
        rows, group = [], {}
        for first, *others in self.rows:
            if all(cell is None for cell in others):
                group = {"group": first.removesuffix(":")}
            else:
                cells = first.lstrip() if group else first, *others
                rows.append(group | dict(zip(self.columns, cells, strict=True)))
        return {"setting": self.setting, "rows": rows, "reading": self.reading}

    def __str__(self) -> str:
        return rendered(self.parts(), io.StringIO(), 100).strip("\n")


def _cell(value: object, style: str) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return printable(value if isinstance(value, str) else format(value, style)).replace("\n", r"\n")

"""Tables and progress, for people to read. Users' text in them stays text."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

OnProgress = Callable[[str, float], None]  # gets what is being done, and the share that is finished
_PLAIN: dict[str, Any] = {"highlight": False, "markup": False, "emoji": False}


class Report(NamedTuple):
    """A table between two paragraphs, and a function that draws it on a Matplotlib figure."""

    setting: str
    columns: dict[str, str]  # from a heading to the format of its values, such as ".3f"
    rows: list[tuple[str | float | None, ...]]
    reading: str
    draw: Callable[[Any], None]

    def parts(self) -> tuple[str, Table, str]:
        grid = table(*self.columns)
        for row in self.rows:
            cells = zip(row, self.columns.values(), strict=True)
            grid.add_row(*("" if value is None else format(value, style) for value, style in cells))
        return self.setting, grid, self.reading

    def __str__(self) -> str:
        text = io.StringIO()
        for part in self.parts():
            Console(file=text, width=100, force_jupyter=False, **_PLAIN).print(part)
        return text.getvalue().strip("\n")


def in_words(names: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def table(first: str, *headings: str) -> Table:
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    return Table(first, *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def show(*parts: str | Table) -> None:
    for part in parts:
        Console(**_PLAIN).print(part)


@contextmanager
def progress(wanted: bool = True) -> Iterator[OnProgress]:
    """A bar on a terminal or in a notebook, which goes when the work ends."""
    errors = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    is_seen = wanted and (errors.is_terminal or errors.is_jupyter)
    with Progress(*columns, console=errors, transient=True, disable=not is_seen) as bar:
        task = bar.add_task("Loading", total=1.0)
        yield lambda doing, done: bar.update(task, description=doing, completed=done)

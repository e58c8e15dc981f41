"""Tables and progress for people, and the same as JSON for scripts. Users' text stays text."""

import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from argrad.errors import ArgradError

if TYPE_CHECKING:  # Rich is loaded only for a table or a terminal
    from rich.table import Table

OnProgress = Callable[[str, float], None]  # gets what is being done, and the share that is finished
_PLAIN: dict[str, Any] = {"highlight": False, "markup": False, "emoji": False}
# Controls but the newline, marks that break or reorder a line, and a file name's undecoded bytes.
_UNPRINTABLE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED = 10**6  # columns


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

    def parts(self) -> tuple[str, "Table", str]:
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
        return _rendered(self.parts(), io.StringIO(), 100).strip("\n")


def _cell(value: Any, style: str) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return printable(value if isinstance(value, str) else format(value, style)).replace("\n", r"\n")


def printable(text: str) -> str:
    """With an escape such as \\x1b for each character that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def in_words(names: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def judged(change: float, p_value: float) -> str:
    """The word for a change in something that should be low, by a test at 5%."""
    return "no evidence" if not p_value < 0.05 else "better" if change < 0 else "worse"


class Show(Protocol):
    def __call__(self, *parts: str | Report, name: str = ..., **values: Any) -> None:
        """Print notes and tables. A table's `name`, and the `values`, are for JSON alone."""


@contextmanager
def output(as_json: bool) -> Iterator[Show]:
    """All that a command says. With `as_json` that goes to stderr, and then as JSON to stdout."""
    found: dict[str, Any] = {"tables": {}, "notes": []}

    def show(*parts: str | Report, name: str = "report", **values: Any) -> None:
        found.update(values)
        for part in parts:
            if isinstance(part, Report):
                found["tables"][name] = part.as_dict()
            elif part:
                found["notes"].append(part)
            own = part.parts() if isinstance(part, Report) else (printable(part),)
            # A pipe gets whole lines, so that no path or number is broken.
            _write(_rendered(own, sys.stdout, None if sys.stdout.isatty() else _UNLIMITED))

    with _all_to_stderr() if as_json else nullcontext():
        yield show
    if as_json:
        _write(json.dumps(_for_json(found), indent=1, allow_nan=False) + "\n")


@contextmanager
def _all_to_stderr() -> Iterator[None]:
    """Also what workers and compiled libraries print, as SCIP does on Ctrl-C."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _rendered(parts: tuple[Any, ...], file: Any, width: int | None) -> str:
    if width == _UNLIMITED and len(parts) == 1:  # a note
        return f"{parts[0]}\n"
    from rich.console import Console

    console = Console(file=file, width=width, force_jupyter=False, **_PLAIN)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return captured.get()


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        raise ArgradError(f"The output cannot be written: {error.strerror or error}.") from error


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those are null."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        return {key: _for_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        number = int(value) if isinstance(value, Integral) else float(value)
        return number if math.isfinite(number) else None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextmanager
def progress(wanted: bool = True) -> Iterator[OnProgress]:
    """A bar on a terminal or in a notebook, which goes when the work ends."""
    is_forced = "FORCE_COLOR" in os.environ or "TTY_COMPATIBLE" in os.environ
    is_piped = not (sys.stderr and sys.stderr.isatty()) and "IPython" not in sys.modules
    if not wanted or (is_piped and not is_forced):
        yield lambda doing, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    errors = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    is_seen = errors.is_terminal or errors.is_jupyter
    with Progress(*columns, console=errors, transient=True, disable=not is_seen) as bar:
        task = bar.add_task("Loading", total=1.0)
        yield lambda doing, done: bar.update(task, description=printable(doing), completed=done)

"""Progress of a long job."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from argrad._console.text import printable

OnProgress = Callable[[str, float], None]  # gets what is being done, and the share that is finished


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

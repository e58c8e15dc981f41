"""Options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Option

Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster, which you must trust."),
]
Checkpoint = Annotated[
    Path | None,
    Option(metavar="DIR", help="Keep finished work here, and resume from it when run again."),
]

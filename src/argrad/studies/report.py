"""What a study returns. A study is a module here with a function `run(seed) -> Report`."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Report(NamedTuple):
    """A table between two paragraphs, and a function that draws it on a Matplotlib figure."""

    setting: str
    columns: dict[str, str]  # from a heading to the format of its values, such as ".3f"
    rows: list[tuple[str | float | None, ...]]
    reading: str
    draw: Callable[[Any], None]

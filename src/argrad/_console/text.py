"""Words for a terminal. A user's text stays text: never markup, never a control sequence."""

import re
from typing import IO, Any

_PLAIN: dict[str, Any] = {"highlight": False, "markup": False, "emoji": False}
# Controls but the newline, marks that break or reorder a line, and a file name's undecoded bytes.
_UNPRINTABLE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
UNLIMITED = 10**6  # columns


def printable(text: str) -> str:
    """With an escape such as \\x1b for each character that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def in_words(names: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def judged(change: float, p_value: float) -> str:
    """The word for a change in something that should be low, by a test at 5%."""
    return "no evidence" if not p_value < 0.05 else "better" if change < 0 else "worse"


def rendered(parts: tuple[object, ...], file: IO[str], width: int | None) -> str:
    if width == UNLIMITED and len(parts) == 1:  # a note
        return f"{parts[0]}\n"
    from rich.console import Console

    console = Console(file=file, width=width, force_jupyter=False, **_PLAIN)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return captured.get()

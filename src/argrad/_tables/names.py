"""Names and values as text, for matching and for messages. It needs no pandas."""

import unicodedata
from collections.abc import Iterable

import numpy as np


def fold(name: str) -> str:
    """The same for names that differ only in case, spacing or how a letter is composed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return str(value).removesuffix(" 00:00:00") if hasattr(value, "year") else str(value)


def listing(names: Iterable[object], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(repr, every[:most])) + more

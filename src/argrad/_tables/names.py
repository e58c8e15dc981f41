"""Names and values as text, for matching and for messages. It needs no pandas."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def fold(name: str) -> str:
    """The same for names that differ only in case, spacing or how a letter is composed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def places_of(names: Iterable[str], known: Sequence[str]) -> NDArray[np.int64]:
    """In `known`, or -1 for none or several. Case and spacing count only to tell two apart."""
    exact, loose = dict[str, int](), dict[str, int]()
    for place, name in enumerate(known):
        for places, key in ((exact, name), (loose, fold(name))):
            places[key] = -1 if key in places else place
    return np.array([exact[x] if x in exact else loose.get(fold(x), -1) for x in names], np.int64)


def spell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return str(value).removesuffix(" 00:00:00") if hasattr(value, "year") else str(value)


def listing(names: Iterable[object], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(repr, every[:most])) + more

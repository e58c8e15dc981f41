"""Finds variables and constraints by name, also as they were before Pyomo or PuLP changed them.

Pyomo writes the constraint demand[Plant A] to a file as c_l_demand(Plant_A)_, and PuLP calls the
variable ship["Plant A", 2] ship_('Plant_A',_2). Such spellings share a `plain` form.
"""

import re
from collections.abc import Hashable, Iterable
from difflib import get_close_matches

from argrad.errors import InputError

_PYOMO_ROW = re.compile(r"\A[cr]_[elu]_(.+)_\Z")
_PYOMO_QUOTED = re.compile(r"(?<=[(_])_(\d+)_(?=[_)])")  # an index such as "10115"
_INDEX = re.compile(r"(_?\(|\[).*[\])]\Z")
# One underscore for each, so that x[-1] and x[1] differ. Pyomo replaces the letters of Latin-1.
_SEPARATOR = re.compile(r"_\(|,[_ ]|[\])][\[(]|[^\w*?]|[\x80-\xff]")


def plain(name: str) -> str:
    bare = _PYOMO_QUOTED.sub(r"\1", _PYOMO_ROW.sub(r"\1", name))
    return _SEPARATOR.sub("_", bare.replace("'", "").replace('"', "")).rstrip("_")


class Names:
    """Those of a model's variables, or of its constraints. `kind` is that word, for errors."""

    def __init__(self, names: Iterable[Hashable], kind: str = "variable") -> None:
        self.names, self.kind = [str(name) for name in names], kind
        self._exact = _index(self.names)
        self._plain: dict[str, list[int]] = {}
        self._labels: dict[str, list[int]] = {}

    def find(self, name: Hashable) -> list[int]:
        """The places of this very name, or else of those that it may have been changed to."""
        if str(name) in self._exact:
            return self._exact[str(name)]
        self._labels = self._labels or _index([_PYOMO_ROW.sub(r"\1", own) for own in self.names])
        if "[" in str(name):
            for label in filter(self._labels.__contains__, _pyomo_labels(str(name))):
                return self._labels[label]
        self._plain = self._plain or _index([plain(own) for own in self.names])
        return self._plain.get(plain(str(name)), [])

    def place(self, name: Hashable) -> int:
        """Of the one that is so called, or an error."""
        places = self.find(name)
        if not places:
            close = get_close_matches(str(name), self.names) or self.names
            raise InputError(f"The model has no {self.kind} {name!r}. It has {some(close)}.")
        if places[1:]:
            raise InputError(
                f"{name!r} stands for {len(places)} {self.kind}s: "
                f"{some([self.names[place] for place in places])}. Name one as the model does, "
                "and there give each a name of its own."
            )
        return places[0]

    def matching(self, pattern: str) -> list[int]:
        """In the model's order. `*` is any text and `?` any character; brackets are themselves.

        The name of an indexed variable or constraint stands for all its elements.
        """
        if "*" not in pattern and "?" not in pattern:
            stems = (_INDEX.sub("", _PYOMO_ROW.sub(r"\1", name)) for name in self.names)
            return self.find(pattern) or [i for i, stem in enumerate(stems) if stem == pattern]
        as_given, as_plain = _expression(pattern), _expression(plain(pattern))
        found = [place for place, name in enumerate(self.names) if as_given.fullmatch(name)]
        return found or [i for i, name in enumerate(self.names) if as_plain.fullmatch(plain(name))]


def some(names: list[str]) -> str:
    """For a message."""
    rest = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(names[:8]) + rest


def _pyomo_labels(name: str) -> list[str]:
    """In a file: of this name, and of it with the quotes that an index such as "a, b" gets."""
    quoted = re.sub(r"\[(.*[^\w\s+-].*)\]\Z", r"['\1']", name)
    labels = (own.translate(str.maketrans("[]{}", "()()")) for own in (name, quoted))
    return [re.sub(r"[^\w()]|[\x80-\xff]", "_", own) for own in labels]


def _index(names: list[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)
    return places


def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."))

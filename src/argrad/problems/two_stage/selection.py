"""Which variables, constraints and numbers of a model the arguments of `TwoStage` pick."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from argrad.errors import InputError
from argrad.problems._milp import MILP

KINDS = ("rhs", "costs", "lower", "upper", "matrix")
_LABEL = re.compile(rf"({'|'.join(KINDS)})\[(.+)\]", re.DOTALL)


class Pick(NamedTuple):
    """One number of a model: a kind from KINDS, and its row, its column, or both. -1 is neither."""

    kind: str
    row: int = -1
    column: int = -1


class Names:
    """Of the variables, or of the constraints. Unnamed ones are x0, x1, ... and c0, c1, ..."""

    def __init__(self, what: str, names: Sequence[object] | None, prefix: str, size: int) -> None:
        self.what = what
        self.all = tuple(map(str, names) if names else [f"{prefix}{i}" for i in range(size)])
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.all):
            self._places.setdefault(name, []).append(place)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def matches(self, text: str) -> list[int]:
        """A name, or else a pattern with * and ?. Brackets are plain, as in order[0]."""
        if text in self or not re.search(r"[*?]", text):
            return self._places.get(text, [])
        pieces = [re.escape(piece).replace(r"\?", ".") for piece in text.split("*")]
        inner = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])  # atomic: no backtracking
        pattern = re.compile(pieces[0] + inner + f".*{pieces[-1]}" * (len(pieces) > 1), re.DOTALL)
        return [place for place, name in enumerate(self.all) if pattern.fullmatch(name)]

    def find(self, argument: str, key: object) -> list[int]:
        """The places of a name, a pattern, an index, or a list of those."""
        if isinstance(key, str):
            return self.matches(key) or _refuse_unknown(argument, key, self)
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not -len(self.all) <= int(key) < len(self.all):
                raise InputError(
                    f"{argument} has the index {key}, but the model has {len(self.all)} "
                    f"{self.what}s."
                )
            return [int(key) % len(self.all)]
        if not isinstance(key, Iterable) or isinstance(key, set | frozenset):
            raise InputError(
                f"{argument} takes a list of the names, patterns or indices of {self.what}s, not "
                f"{key!r}."
            )
        keys = list(key)
        if len(keys) == len(self.all) and all(isinstance(x, bool | np.bool_) for x in keys):
            return np.flatnonzero(keys).tolist()
        return [place for one in keys for place in self.find(argument, one)]


def _refuse_unknown(argument: str, key: str, *among: Names) -> list[int]:
    names = [name for own in among for name in own.all]
    near = difflib.get_close_matches(key, names[:10_000])
    offer = f"Did you mean {' or '.join(near)}?" if near else f"It has {some(names) or 'none'}."
    what = " or ".join(own.what for own in among)
    raise InputError(f"{argument} has {key!r}, which matches no {what} of the model. {offer}")


def some(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 6 else (*names[:4], "...", names[-1]))


class Selection:
    """Reads arguments against one model."""

    def __init__(self, model: MILP) -> None:
        (m, n), self._matrix = model.matrix.shape, model.matrix
        self.variables = Names("variable", model.names, "x", n)
        self.constraints = Names("constraint", getattr(model, "row_names", None), "c", m)

    def now(self, given: object) -> list[int]:
        found = list(dict.fromkeys(self.variables.find("now", given)))
        if not found:
            raise InputError("now is empty. Name the variables that are fixed before the outcome.")
        return found

    def uncertain(self, given: Any) -> list[Pick]:
        is_one = isinstance(given, tuple) and len(given) > 1 and self._is_kind(given[0])
        is_list = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
        keys = given if is_list and not is_one else [given]
        picks = [pick for key in keys for pick in self._picks(key)]
        if not picks:
            raise InputError("uncertain is empty. Name the numbers that an outcome gives.")
        for pick, count in Counter(picks).items():
            if count > 1:
                raise InputError(f"uncertain picks {self.label(pick)} twice. Name it once.")
        return picks

    def label(self, pick: Pick) -> str:
        """A name which, passed in `uncertain`, picks it again."""
        rows, columns = self.constraints, self.variables
        if pick.kind == "matrix":
            return f"matrix[{rows.all[pick.row]},{columns.all[pick.column]}]"
        name = rows.all[pick.row] if pick.kind == "rhs" else columns.all[pick.column]
        is_plain = pick.kind in ("rhs", "costs") and not (name in rows and name in columns)
        return name if is_plain else f"{pick.kind}[{name}]"

    def _is_kind(self, key: object) -> bool:
        return isinstance(key, str) and key in KINDS

    def _picks(self, key: object) -> list[Pick]:
        if isinstance(key, str):
            return self._by_text(key)
        if not isinstance(key, tuple):
            return self._picks(("rhs", key))
        kind, *rest = key if key and self._is_kind(key[0]) else ("matrix", *key)
        if len(rest) != 1 + (kind == "matrix"):
            raise InputError(
                f'uncertain has {key!r}. A tuple is ("rhs", constraint), ("costs", variable), '
                '("lower", variable), ("upper", variable) or (constraint, variable).'
            )
        if kind == "rhs":
            return [Pick(kind, row) for row in self.constraints.find("uncertain", rest[0])]
        columns = self.variables.find("uncertain", rest[-1])
        if kind != "matrix":
            return [Pick(kind, column=column) for column in columns]
        rows = self.constraints.find("uncertain", rest[0])
        if len(rows) == len(columns) == 1:
            return [Pick(kind, rows[0], columns[0])]
        found = sorted(zip(*self._matrix[rows][:, columns].nonzero(), strict=True))
        if not found:
            raise InputError(
                f"uncertain has {key!r}, where the matrix has only zeros. Patterns and lists pick "
                "the entries that are not 0. Give them another placeholder, or name each pair."
            )
        return [Pick(kind, rows[i], columns[j]) for i, j in found]

    def _by_text(self, text: str) -> list[Pick]:
        rows, columns = self.constraints.matches(text), self.variables.matches(text)
        if rows and columns:
            raise InputError(
                f"uncertain has {text!r}, which matches the constraint "
                f"{self.constraints.all[rows[0]]} and the variable {self.variables.all[columns[0]]}"
                f'. Say which: ("rhs", {text!r}) or ("costs", {text!r}).'
            )
        if rows or columns:
            return [Pick("rhs", i) for i in rows] + [Pick("costs", column=j) for j in columns]
        if label := _LABEL.fullmatch(text):
            kind, inner = label.groups()
            if kind != "matrix":
                return self._picks((kind, inner))
            for comma in re.finditer(",", inner):  # names may have commas of their own
                row, column = inner[: comma.start()].strip(), inner[comma.end() :].strip()
                if self.constraints.matches(row) and self.variables.matches(column):
                    return self._picks((kind, row, column))
        return self._picks(_refuse_unknown("uncertain", text, self.constraints, self.variables))

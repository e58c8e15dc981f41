"""Which variables, constraints and numbers of a model the arguments of `TwoStage` pick."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np

from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.entries import entry_places
from argrad.problems.names import Names, some

KINDS = ("rhs", "costs", "lower", "upper", "matrix")
_LABEL = re.compile(rf"({'|'.join(KINDS)})\[(.+)\]", re.DOTALL)


class Pick(NamedTuple):
    """One number of a model: a kind from KINDS, and its row, its column, or both. -1 is neither."""

    kind: str
    row: int = -1
    column: int = -1


class Axis(Names):
    """The variables, or the constraints. Unnamed ones are x0, x1, ... and r0, r1, ..."""

    def places(self, argument: str, key: object) -> list[int]:
        """Of a name, a pattern, an index, a mask, or a list of those."""
        if isinstance(key, str):
            return self.matching(key) or _refuse_unknown(argument, key, self)
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not -len(self.names) <= int(key) < len(self.names):
                raise InputError(
                    f"{argument} has the index {key}, but the model has {len(self.names)} "
                    f"{self.kind}s."
                )
            return [int(key) % len(self.names)]
        if not isinstance(key, Iterable) or isinstance(key, set | frozenset):
            raise InputError(
                f"{argument} takes a list of the names, patterns or indices of {self.kind}s, not "
                f"{key!r}."
            )
        keys = list(key)
        if len(keys) == len(self.names) and all(isinstance(x, bool | np.bool_) for x in keys):
            return np.flatnonzero(keys).tolist()
        return [place for one in keys for place in self.places(argument, one)]


def _refuse_unknown(argument: str, key: str, *among: Axis) -> NoReturn:
    names = [name for own in among for name in own.names]
    near = difflib.get_close_matches(key, names[:10_000])
    offer = f"Did you mean {' or '.join(near)}?" if near else f"It has {some(names) or 'none'}."
    what = " or ".join(own.kind for own in among)
    raise InputError(f"{argument} has {key!r}, which matches no {what} of the model. {offer}")


class Selection:
    """Reads arguments against one model."""

    def __init__(self, model: MILP) -> None:
        (m, n), self._model = model.matrix.shape, model
        self.has_names = model.row_names is not None, model.names is not None
        self.variables = Axis(model.names or [f"x{j}" for j in range(n)], "variable")
        self.constraints = Axis(model.row_names or [f"r{i}" for i in range(m)], "constraint")

    def now(self, given: object) -> list[int]:
        found = list(dict.fromkeys(self.variables.places("now", given)))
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
            return f"matrix[{rows.names[pick.row]},{columns.names[pick.column]}]"
        name = rows.names[pick.row] if pick.kind == "rhs" else columns.names[pick.column]
        is_plain = pick.kind in ("rhs", "costs") and not (rows.find(name) and columns.find(name))
        return name if is_plain else f"{pick.kind}[{name}]"

    def of_data(self, kind: str, keys: list[Any]) -> list[int]:
        """Where the entries that a mapping names stand in the model's array of this kind."""
        if kind == "matrix":
            return entry_places(self._model, keys)
        axis = self.constraints if kind == "rhs" else self.variables
        places = [
            axis.places(kind, key)[0] if isinstance(key, Integral) else axis.place(key)
            for key in keys
        ]
        for place, count in Counter(places).items():
            if count > 1:
                raise InputError(f"{kind} names {keys[places.index(place)]!r} twice. Keep one.")
        return places

    def are_named(self, picks: list[Pick]) -> bool:
        """Whether the model itself has names for all of them."""
        has_rows, has_columns = self.has_names
        return all((p.row < 0 or has_rows) and (p.column < 0 or has_columns) for p in picks)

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
            return [Pick(kind, row) for row in self.constraints.places("uncertain", rest[0])]
        columns = self.variables.places("uncertain", rest[-1])
        if kind != "matrix":
            return [Pick(kind, column=column) for column in columns]
        rows = self.constraints.places("uncertain", rest[0])
        if len(rows) == len(columns) == 1:
            return [Pick(kind, rows[0], columns[0])]
        found = sorted(zip(*self._model.matrix[rows][:, columns].nonzero(), strict=True))
        if not found:
            raise InputError(
                f"uncertain has {key!r}, where the matrix has only zeros. Patterns and lists pick "
                "the entries that are not 0. Give them another placeholder, or name each pair."
            )
        return [Pick(kind, rows[i], columns[j]) for i, j in found]

    def _by_text(self, text: str) -> list[Pick]:
        rows, columns = self.constraints.matching(text), self.variables.matching(text)
        if rows and columns:
            row, column = self.constraints.names[rows[0]], self.variables.names[columns[0]]
            raise InputError(
                f"uncertain has {text!r}, which matches the constraint {row} and the variable "
                f'{column}. Say which: ("rhs", {text!r}) or ("costs", {text!r}).'
            )
        if rows or columns:
            return [Pick("rhs", i) for i in rows] + [Pick("costs", column=j) for j in columns]
        if label := _LABEL.fullmatch(text):
            kind, inner = label.groups()
            if kind != "matrix":
                return self._picks((kind, inner))
            for comma in re.finditer(",", inner):  # names may have commas of their own
                row, column = inner[: comma.start()].strip(), inner[comma.end() :].strip()
                if self.constraints.matching(row) and self.variables.matching(column):
                    return self._picks((kind, row, column))
        _refuse_unknown("uncertain", text, self.constraints, self.variables)

"""From the arguments of `fit` and `decide` to flat instances, in the same way for both."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad._runtime.files import PathLike
from argrad._tables.names import fold
from argrad.errors import InputError
from argrad.fit import _columns, _views
from argrad.fit._columns import Column
from argrad.fit._encoding import Encoding, Training
from argrad.fit._groups import Groups, Layout, item_keys, item_names, slots_of
from argrad.fit._rows import Instances, Rows, labelled, numbers
from argrad.problems import Problem
from argrad.problems.columns import (
    as_fitted,
    by_name,
    check_same_rows,
    in_order,
    is_named,
    names_of,
)

Arguments = dict[str, Any]  # of a call, by name: "groups", "items", "y", the problem's data, ...

_LABELS = ("y", "solutions", "sample_weight")
_OWN = (*_LABELS, "groups", "items", "offered")  # the others are data
_PER_ITEM = ("weights", "lower", "upper", "costs", "underage", "overage")


@dataclass(frozen=True, kw_only=True)
class Reader:
    """What `fit` learned of its arguments, to which those of later calls must conform."""

    problem: Problem
    shape: tuple[int, ...]  # (features,), or for a shared model (items, features); any items is 0
    columns: list[str] | None  # the names in X
    encoding: Encoding | None  # None if X was an array
    sources: dict[str, list[str]]  # for an argument, the columns of the table that it came from
    items: list[str] | None  # the ids of a fixed problem's variables
    data: list[str]  # the names of the problem's data that `fit` had
    targets: list[str] | None  # the names in `y` or `solutions`

    @classmethod
    def learn(
        cls, problem: Problem, X: Any, given: Arguments, checkpoint: PathLike | None = None
    ) -> tuple["Reader", Rows, Layout]:
        """With the training rows."""
        given = {name: value for name, value in given.items() if value is not None}
        sources = {name: own for name, value in given.items() if (own := _source(X, name, value))}
        named = {
            x: own for x, own in sources.items() if x not in _LABELS or _is_heading(X, given[x])
        }
        given = looked_up(X, given)
        name, labels = _labels(problem, given)
        groups, columns, encoding = _groups(X, given), _columns.headings(X), None
        if columns is None:
            x = numbers("X", X, np.nan)
        else:
            _check_length(name, labels, len(X))
            instances = np.arange(len(X)) if groups is None else groups.codes
            training = Training(_row_means(labels), instances)
            encoding = Encoding.learn(X, _kinds(X, columns, named), training)
            x = numbers("X", encoding.encode(X, training), np.nan)
        items = (
            cls._items(problem, id_columns(given["items"]), len(x)) if "items" in given else None
        )
        is_shared = x.ndim > 2 or groups is not None
        reader = cls(
            problem=problem,
            shape=(math.prod(problem.shape), x.shape[-1])[not is_shared :],
            columns=columns,
            encoding=encoding,
            sources=sources,
            items=items,
            data=sorted(set(given) - set(_OWN)),
            targets=names_of(given[name]) if groups is None else None,
        )
        return reader, *reader._rows(X, x, groups, given, checkpoint)

    @classmethod
    def _items(cls, problem: Problem, ids: list[Column], rows: int) -> list[str] | None:
        if is_template(problem):
            return None
        items = list(map(str, getattr(problem, "names", None) or ())) or item_names(ids, rows)[1]
        if len(items) != (size := math.prod(problem.shape)):
            raise InputError(f"items names {len(items)} items, but the problem has {size}.")
        return items

    @property
    def features(self) -> list[str]:
        """What a message calls each number of a row."""
        keys = self.encoding.names if self.encoding else range(self.shape[-1])
        return [f"feature {key!r}" for key in keys]

    def read(self, X: Any, given: Arguments, *, solves: bool = True) -> tuple[Instances, Layout]:
        """Instances that no one `solves` need no data."""
        given = self._completed(X, given, solves)
        return self._instances(X, self._numbers(X), _groups(X, given), given, solves=solves)

    def rows(self, X: Any, given: Arguments) -> tuple[Rows, Layout]:
        given = self._completed(X, given, True)
        return self._rows(X, self._numbers(X), _groups(X, given), given, None)

    def fingerprints(self, rows: Rows) -> tuple[Floats, Floats | None, Floats]:
        """Without a category's mean target, which is another in training."""
        has_means = ["means" in one for one in self.encoding.origins] if self.encoding else []
        is_plain = np.logical_not(has_means)
        return _views.fingerprints(
            rows, np.flatnonzero(is_plain) if any(has_means) else slice(None)
        )

    def offered(self, shape: tuple[int, ...], given: Arguments) -> NDArray[np.bool_]:
        """Which items a decision may take, in the `shape` of the caller's targets."""
        if (mask := given.get("offered")) is None:
            return np.ones(shape, bool)
        if len(shape) > 1:
            mask = in_order(
                self.problem, "offered", as_fitted(self.problem, "offered", mask, self.targets)
            )
        if (mask := numbers("offered", mask)).shape != shape:
            raise InputError(f"offered has shape {mask.shape}. Pass that of the result, {shape}.")
        return np.asarray(mask != 0)

    def _completed(self, X: Any, given: Arguments, solves: bool) -> Arguments:
        """The problem's own arrays must not silently stand in for those that fit was given."""
        needed = ["groups", "items", *(self.data if solves else ())]
        usual = {x: own for x, own in self.sources.items() if x in needed and _columns.has(X, own)}
        given = usual | {name: value for name, value in given.items() if value is not None}
        if "groups" in given and self.items is not None and "items" not in given:
            raise InputError("fit was given items=, so pass that here too.")
        if missing := [name for name in needed[2:] if name not in given]:
            raise InputError(
                f"fit was given {missing[0]}=, so pass that here too. Under scikit-learn's model "
                "selection, call sklearn.set_config(enable_metadata_routing=True)."
            )
        return looked_up(X, given)

    def _numbers(self, X: Any) -> Floats:
        if self.encoding is not None and (
            _columns.headings(X) or {*self.encoding.kinds.values()} != {"number"}
        ):
            X = self.encoding.encode(X)
        return numbers("X", X, np.nan)

    def _rows(
        self,
        X: Any,
        x: Floats,
        groups: Groups | None,
        given: Arguments,
        checkpoint: PathLike | None,
    ) -> tuple[Rows, Layout]:
        name, labels = _labels(self.problem, given)
        if groups is None and not is_template(self.problem):
            if names_of(own := given[name]) != self.targets:
                own = as_fitted(self.problem, name, own, self.targets)
            data = {key: value for key, value in given.items() if key not in _OWN}
            operands, data, _ = by_name(self.problem, {name: own}, data)
            given = given | data
            name, labels = _labels(self.problem, operands)
        else:
            _check_length(name, labels, len(x))
        if is_template(self.problem):
            if labels.shape != x.shape[:-1]:
                raise InputError(f"{name} has shape {labels.shape}. Pass shape {x.shape[:-1]}.")
            given = given | {"offered": ~np.isinf(labels)}
        instances, layout = self._instances(X, x, groups, given)
        if labels.shape not in (layout.shape, (layout.shape[0], math.prod(layout.shape[1:]))):
            raise InputError(
                f"{name} has shape {labels.shape}, but X has {len(instances)} instances of "
                f"{self.problem!r}. Pass shape {layout.shape}."
            )
        absent = forbidding(self.problem) if name == "y" else 0.0
        labels = layout.gathered(labels.astype(np.float64, copy=False).ravel(), absent)
        weights = layout.per_instance("sample_weight", given.get("sample_weight"))
        with layout.naming():
            return labelled(instances, name, labels, weights, checkpoint), layout

    def _instances(
        self, X: Any, x: Floats, groups: Groups | None, given: Arguments, *, solves: bool = True
    ) -> tuple[Instances, Layout]:
        layout, problem = self._layout(x, groups, given), self.problem
        _check_same_rows(X, given)
        data = {
            name: self._data(name, value, layout)
            for name, value in given.items()
            if name not in _OWN
        }
        if is_template(problem) and solves and len(layout.offsets) > 1:
            from argrad.problems import Batch  # which loads several solvers

            with layout.naming():
                problem, data = Batch.from_offsets(problem, layout.offsets, **data), {}
        keys = table = None
        if is_template(self.problem) and "items" in given:
            keys = layout.gathered(item_keys(id_columns(given["items"]), len(x)))
        if self.columns and _columns.headings(X):
            labels = {fold(x) for name in _LABELS for x in self.sources.get(name, ())}
            table = partial(_columns.select, X, [x for x in self.columns if fold(x) not in labels])
        x = layout.gathered(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))
        instances = Instances(
            problem=problem,
            x=x,
            offsets=layout.offsets,
            is_shared=len(self.shape) > 1,
            data=data,
            given=(table, layout.rows),
            keys=keys,
        )
        return instances, layout

    def _layout(self, x: Floats, groups: Groups | None, given: Arguments) -> Layout:
        problem, size = self.problem, math.prod(self.problem.shape)
        is_dense = x.ndim > 2 and (
            is_template(problem) or x.shape[1:-1] in (problem.shape, (size,))
        )
        if is_template(problem) and groups is None and x.ndim != 3:
            raise InputError(
                f"{problem!r} takes any number of items. Pass a row of X for each item, and "
                "groups= with the id of its instance."
            )
        if x.ndim != 2 and (groups is not None or not is_dense):
            raise InputError(
                f"X has shape {x.shape}. Pass (instances, features), or for one model shared by "
                f"all items (instances, {size or 'items'}, features), or (rows, features) "
                "with groups=."
            )
        shape = (size, x.shape[-1])[x.ndim == 2 and groups is None :]
        if shape != self.shape:
            hint = " Pass groups=, as to fit." * (len(shape) < len(self.shape))
            raise InputError(
                f"An instance in X has features of shape {shape}, but in fit {self.shape}.{hint}"
            )
        if groups is None and "items" in given:
            raise InputError("items= names the item of each row, so it needs groups= too.")
        if is_template(problem):
            flat, offered = x.reshape(-1, x.shape[-1]), self.offered(x.shape[:-1], given)
            count, rows = x.shape[:2]
            groups = groups or Groups(np.arange(count).repeat(rows), list(range(count)))
            layout = Layout.ragged(groups, flat, offered.ravel())
            return replace(layout, shape=x.shape[:-1])
        if groups is None:
            rows = size if is_dense else 1
            return Layout((len(x), *problem.shape), rows * np.arange(len(x) + 1))
        slots = None
        if "items" in given:
            if (known := self.items or getattr(problem, "names", None)) is None:
                raise InputError("Neither fit nor the problem names the items. Leave items= out.")
            slots = slots_of(id_columns(given["items"]), len(x), list(map(str, known)))
        return Layout.fixed(groups, size, slots)

    def _data(self, name: str, value: Any, layout: Layout) -> Any:
        if layout.groups is None:
            return value if is_named(value) else np.asarray(value)
        rank = len(layout.shape)
        if name not in _PER_ITEM or isinstance(value, Mapping):
            return layout.per_instance(name, value)
        own = np.asarray(value)
        if own.shape[:rank] != layout.shape:
            if own.shape[1:] != layout.shape:
                return own
            own = np.moveaxis(own, 0, -1)
        own = layout.gathered(own.reshape(-1, *own.shape[rank:]), 0)
        if is_template(self.problem):
            return own.T
        return np.moveaxis(own.reshape(len(layout.offsets) - 1, -1, *own.shape[1:]), 1, -1)


def is_template(problem: Problem) -> bool:
    """Whether it takes any number of items."""
    return bool(getattr(problem, "_is_template", False)) or problem.shape == (-1,)


def forbidding(problem: Any) -> float:
    """The cost of an item that is not on offer."""
    return math.inf if problem.sense == "min" else -math.inf


def _labels(problem: Problem, given: Arguments) -> tuple[str, Floats]:
    if ("y" in given) == ("solutions" in given):
        raise InputError(
            "Pass either the costs as y, or solutions= if only the decisions are known, but not "
            "both."
        )
    if "y" in given:
        y = numbers("y", given["y"], np.nan, forbidding(problem))
        if y.size and not np.isfinite(y).any():
            raise InputError("y has no finite number. Pass at least some observed outcomes.")
        return "y", y
    return "solutions", numbers("solutions", given["solutions"])


def _check_length(name: str, labels: Floats, rows: int) -> None:
    if len(labels) != rows:
        raise InputError(f"{name} has {len(labels)} rows, but X has {rows}. Pass one for each.")


def _row_means(labels: Floats) -> Floats:
    labels = labels.reshape(len(labels), math.prod(labels.shape[1:]))
    counts = (is_known := np.isfinite(labels)).sum(axis=1)
    return np.asarray(labels.sum(axis=1, where=is_known) / np.where(counts, counts, np.nan))


def _is_heading(X: Any, value: Any) -> bool:
    """A list of text that is not all headings holds ids."""
    is_text = isinstance(value, list | tuple) and all(isinstance(own, str) for own in value)
    return isinstance(value, str) or (is_text and bool(value) and _columns.has(X, value))


def _source(X: Any, name: str, value: Any) -> list[str] | None:
    """The columns of the user's table that an argument is, as far as can be told."""
    if _is_heading(X, value):
        return [value] if isinstance(value, str) else list(value)
    own = getattr(value, "name", None)
    if not isinstance(own, str) or not own:
        return _columns.headings(value) if name in ("groups", "items") else None
    # Arithmetic keeps the name of a Series.
    is_changed = _columns.has(X, [own]) and not np.array_equal(_columns.find(X, [own])[0], value)
    return None if is_changed else [own]


def looked_up(X: Any, given: Arguments) -> Arguments:
    """An argument that names columns of X becomes those."""
    found = dict(given)
    for name, value in given.items():
        if _is_heading(X, value):
            columns = _columns.find(X, names := [value] if isinstance(value, str) else value)
            if name in ("groups", "items"):
                found[name] = _Several(columns)
            elif name in _LABELS and len(names) > 1:  # which go by the problem's names
                found[name] = _columns.select(X, names)
            else:
                arrays = list(map(_columns.numbers, names, columns))
                found[name] = arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
    return found


class _Several(list[Column]):
    """Columns of ids, as against a list of ids."""


def id_columns(ids: Any) -> list[Column]:
    if names := _columns.headings(ids):
        return _columns.find(ids, names)
    if getattr(ids, "nlevels", 1) > 1:
        return [ids.get_level_values(level) for level in range(ids.nlevels)]
    return ids if isinstance(ids, _Several) else [ids]


def _groups(X: Any, given: Arguments) -> Groups | None:
    return Groups.of(id_columns(given["groups"]), len(X)) if "groups" in given else None


def _kinds(X: Any, columns: list[str], named: Mapping[str, list[str]]) -> dict[str, str]:
    """Of the features. Labels that were named are none, and an id is no quantity."""

    def among(*arguments: str) -> list[str]:
        own = [name for argument in arguments for name in named.get(argument, ())]
        return [name for name in columns if fold(name) in map(fold, own)]

    labels, ids = among(*_LABELS), among("groups", "items")
    used = [name for name in columns if name not in labels]
    kinds = dict(zip(used, map(_columns.kind_of, used, _columns.find(X, used)), strict=True))
    return kinds | {name: "category" for name in ids if kinds.get(name) == "number"}


def _check_same_rows(X: Any, given: Arguments) -> None:
    tables = [own for own in (X, *given.values()) if hasattr(own, "iloc") and len(own) == len(X)]
    if not all(own.index.equals(tables[0].index) for own in tables):  # which is far quicker
        check_same_rows({"X": X} | given)

"""Tables as arguments: their columns go by name, and a result gets the table's labels back.

A table is a pandas DataFrame or Series, or a polars or PyArrow table. None of these is imported.
A MILP's data may also be a mapping, from some of its names.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from argrad._bridge import Array, namespace, unify
from argrad._bridge.shapes import Shape, joint_batch
from argrad.errors import InputError, require
from argrad.problems.entries import entry_places
from argrad.problems.names import Names, some
from argrad.problems.solvable import Solvable

Table: TypeAlias = Any  # the libraries share no base class
_PER_VARIABLE = ("lower", "upper")  # the data of a MILP that has an entry for each variable
_PER_ROW = ("rhs", "row_lower", "row_upper")


class Labels(NamedTuple):
    """The caller's `table`, whose columns are the problem's variables at `places`."""

    table: Table
    places: list[int]

    def on(self, x: Array) -> Table:
        """x, which is in the problem's order, as a table of the caller's kind and order."""
        table, values = self.table, x[..., self.places]
        if values.ndim > 2:
            raise InputError(
                f"With this data the result has shape {x.shape}, which a table cannot hold. Pass "
                "arrays, in the order of problem.names."
            )
        if not hasattr(table, "iloc"):
            columns = dict(zip(_labels(table), values.T.copy(), strict=True))
            return getattr(type(table), "from_pydict", type(table))(columns)
        pd = require("pandas", "tables")
        if values.ndim == 1:
            return pd.Series(values, table.index)
        has_rows = table.ndim == 2 and len(table) == len(values)
        return pd.DataFrame(values, table.index if has_rows else None, table.axes[-1])


def is_table(x: object) -> bool:
    return type(x) is not np.ndarray and (hasattr(type(x), "columns") or hasattr(type(x), "iloc"))


def is_named(x: object) -> bool:
    return is_table(x) or isinstance(x, Mapping)


def names_of(x: object) -> list[str] | None:
    """The names along a table's last axis. None for an array, or for pandas' default labels."""
    return _names(_labels(x)) if is_table(x) else None


def by_name(
    problem: Solvable, operands: dict[str, Any], data: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], Labels | None]:
    """The operands and data of one call in the problem's order, and the labels for its result.

    Without `problem.names` nothing says which of two orders is the problem's, so all must agree.
    """
    data = _with_entries(problem._unwrapped, data)
    given, data = data, {name: _completed(problem._unwrapped, name, x) for name, x in data.items()}
    if not any(is_table(x) for x in (*operands.values(), *given.values())):
        return operands, data, None
    check_same_rows({k: x for k, x in operands.items() if getattr(x, "ndim", 0) == 2} | given)
    for name, x in operands.items() if getattr(problem._unwrapped, "directed", False) else ():
        check_square(name, x)
    names = _variables(problem)
    if names is None:
        labels = {name: names_of(x) for name, x in (operands | data).items()}
        _check_agree("columns", problem._unwrapped._columns | labels)
        return operands, data, None
    tables = operands | {name: data[name] for name in _PER_VARIABLE if name in data}
    orders = {name: _order(name, x, names, "the problem") for name, x in tables.items()}
    moved = [name for name in operands if (own := orders[name]) and own != sorted(own)]
    for name, x in operands.items():
        # A NumPy array most likely comes from a model that was fitted on the table as it stands.
        if moved and orders[name] is None and namespace(x) is np:
            raise InputError(
                f"{name} has no column names, and the columns of {moved[0]} are in another order "
                f"than problem.names, so {name} could be in either. Pass it as a DataFrame too, "
                f"or if it is in the problem's order, pass {moved[0]}[list(problem.names)]."
            )
    operands, data = (
        {name: _taken(x, orders.get(name)) for name, x in own.items()} for own in (operands, data)
    )
    first = next(iter(tables))
    order = orders[first]
    return operands, data, Labels(tables[first], np.argsort(order).tolist()) if order else None


def named_places(problem: Solvable, name: str, keys: Sequence[Hashable]) -> list[int]:
    """Where the entries that are called `keys` stand in a MILP's data `name`."""
    source, kind = ("row_names", "constraint") if name in _PER_ROW else ("names", "variable")
    if name not in (*_PER_ROW, *_PER_VARIABLE) or getattr(problem, source, None) is None:
        raise InputError(
            f"{name} is given by name, which only the sides and bounds of a MILP with {source} "
            "can be. Pass an array."
        )
    names = Names(getattr(problem, source), kind)
    places = [names.place(key) for key in keys]
    if len(set(places)) < len(places):
        twice = [str(key) for key, at in zip(keys, places, strict=True) if places.count(at) > 1]
        raise InputError(f"{name} names one {kind} twice: {some(twice)}. Keep one.")
    return places


def as_mapping(x: Table) -> dict[str, Array]:
    """The columns of a table that has names, or the entries of a Series."""
    names = names_of(x) or []
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The table has {some(twice)} twice. Keep one.")
    return dict(zip(names, np.asarray(x).T, strict=True))


def _with_entries(problem: Any, data: dict[str, Any]) -> dict[str, Any]:
    """With `entries` in place of a `matrix`, if the problem has such data."""
    if "matrix" not in data or "entries" not in problem._data_names:
        return data
    if "entries" in data:
        raise InputError("Pass matrix or entries, not both.")
    if not isinstance(matrix := data["matrix"], Mapping):
        raise InputError(
            "matrix must be a mapping from pairs (constraint, variable). For arrays A of the whole "
            "matrix, pass entries=A[..., *problem.matrix.tocoo().coords]."
        )
    entries = completed("matrix", matrix, entry_places(problem, matrix), problem.entries)
    return {name: x for name, x in data.items() if name != "matrix"} | {"entries": entries}


def _completed(problem: Solvable, name: str, x: Any) -> Any:
    if name in _PER_ROW and getattr(problem, "row_names", None) and names_of(x):
        x = as_mapping(x)
    if not isinstance(x, Mapping):
        return x
    return completed(name, x, named_places(problem, name, list(x)), getattr(problem, name))


def completed(name: str, x: Mapping[Any, Array], places: list[int], own: Array) -> Array:
    """Data that names the entries at `places`, as an array in which the others are its `own`."""
    keys, given = list(x), tuple(x.values())
    if all(isinstance(y, (int, float)) for y in given):  # torch.compile cannot trace NumPy's dtypes
        full = own.copy()
        full[places] = given
        return full
    backend, columns, _ = unify(given)
    batch: Shape | None = ()
    for key, column in zip(keys, columns, strict=True):
        if (batch := joint_batch(batch or (), tuple(column.shape))) is None:
            raise InputError(
                f"{name}[{key!r}] has shape {tuple(column.shape)}, unlike the entries before it. "
                "Give each a number, or one for each instance."
            )
    xp, dtype = backend.xp, backend.widest(columns[0])
    values = xp.stack([xp.broadcast_to(backend.cast(y, dtype), batch) for y in columns], axis=-1)
    full = backend.cast(backend.as_array(own, values), dtype)
    return backend.put(full, backend.as_array(np.array(places, np.int32), values), values)


def check_same_rows(tables: dict[str, Any]) -> None:
    """Rows go by position, so one index in two orders is a mistake."""
    _check_agree("rows", {name: _index_names(x) for name, x in tables.items()})


def check_square(name: str, x: Any) -> None:
    """A matrix over nodes goes by position, so its two axes must list them in one order."""
    if hasattr(type(x), "iloc") and x.ndim == 2:
        rows, columns = (list(map(str, axis)) for axis in x.axes)
        if rows != columns and sorted(rows) == sorted(columns):
            raise InputError(
                f"{name} has its rows in another order than its columns: {some(rows)} against "
                f"{some(columns)}. Put both in one order, as {name}.loc[nodes, nodes] does."
            )


def arranged(names: Sequence[Hashable] | None, tables: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, with any named columns in the order of `names`."""
    if names is None:
        _check_agree("columns", {name: names_of(x) for name, x in tables.items()})
        return tables
    wanted = list(map(str, names)) if any(map(is_table, tables.values())) else []
    return {name: _taken(x, _order(name, x, wanted, "the problem")) for name, x in tables.items()}


def in_order(problem: Solvable, name: str, x: Any) -> Any:
    """The argument `name`, with any named columns in the problem's order."""
    return by_name(problem, {name: x}, {})[0][name] if is_table(x) else x


def as_fitted(problem: Solvable, name: str, x: Any, fitted: list[str] | None) -> Any:
    """An estimator's labels. Without `problem.names`, the columns in `fit` set the order."""
    if fitted is None or x is None:
        return x
    names = _variables(problem)
    if names is None:
        return _taken(x, _order(name, x, fitted, "fit"))
    if names_of(x) is None and fitted != names:
        raise InputError(
            f"{name} has no column names, and those that fit was given are in another order than "
            f"problem.names, so {name} could be in either. Pass a DataFrame, as to fit."
        )
    return x


def like_fitted(problem: Solvable, x: Array, fitted: list[str] | None, features: object) -> Any:
    """An estimator's result. If `fit` matched columns to names, it is a DataFrame with those."""
    names = _variables(problem)
    if fitted is None or names is None:
        return x
    rows = getattr(features, "index", None) if hasattr(features, "iloc") else None
    places = _places("the problem", names, fitted, "fit")
    return require("pandas", "tables").DataFrame(x[:, places], rows, fitted)


def _variables(problem: Solvable) -> list[str] | None:
    names = getattr(problem, "names", None)
    return None if names is None else list(map(str, names))


def _labels(table: Table) -> Sequence[Hashable]:
    if hasattr(type(table), "column_names"):
        return list(table.column_names)
    return table.axes[-1] if hasattr(table, "iloc") else table.columns  # type: ignore[no-any-return]


def _names(labels: Sequence[Hashable]) -> list[str] | None:
    names = list(map(str, labels))
    is_default = not isinstance(next(iter(labels), ""), str) and names == _count(len(names))
    return None if is_default else names


def _count(size: int) -> list[str]:
    return list(map(str, range(size)))


def _index_names(x: Any) -> list[str] | None:
    return _names(x.index) if hasattr(type(x), "iloc") else None


def _order(name: str, x: object, wanted: list[str], source: str) -> list[int] | None:
    """For each of `wanted`, its column in x. None if x has no names."""
    given = names_of(x)
    if given is None and is_table(x) and set(wanted) == set(_count(len(_labels(x)))):
        given = _count(len(wanted))  # the variables are named 0, 1, ...
    return None if given is None else _places(name, given, wanted, source)


def _places(name: str, given: list[str], wanted: list[str], source: str) -> list[int]:
    if given == wanted:
        return list(range(len(given)))
    spelled = Names(wanted)
    given = [wanted[at[0]] if len(at := spelled.find(x)) == 1 else x for x in given]
    places, known = {label: place for place, label in enumerate(given)}, set(wanted)
    faults = {
        "Missing": [label for label in wanted if label not in places],
        "Unknown": [label for label in given if label not in known],
        "Repeated": [x for own in (given, wanted) for x, n in Counter(own).items() if n > 1],
    }
    if found := "".join(f"{kind}: {some(own)}. " for kind, own in faults.items() if own):
        raise InputError(
            f"The columns of {name} do not match the names of {source}. {found}Rename or select "
            f"the columns, or pass .to_numpy() to go by position, in the order {some(wanted)}."
        )
    return [places[label] for label in wanted]


def _taken(x: Any, order: list[int] | None) -> Any:
    return x if order is None else np.asarray(x).take(order, -1)


def _check_agree(axis: str, labels: dict[str, list[str] | None]) -> None:
    """Columns that two tables share, or the same rows, must stand at the same positions."""
    named = [(name, own) for name, own in labels.items() if own is not None]
    for at, (first, ours) in enumerate(named):
        for second, theirs in named[at + 1 :]:
            shared = set(ours) & set(theirs)
            if len(ours) != len(theirs) or (axis == "rows" and shared != set(ours)):
                continue
            for place, (one, other) in enumerate(zip(ours, theirs, strict=True)):
                if one != other and (one in shared or other in shared):
                    raise InputError(
                        f"{first} and {second} have their {axis} in different orders: at position "
                        f"{place}, {one} and {other}. Put both in one order, that of the problem "
                        "for columns, or pass .to_numpy() to go by position."
                    )

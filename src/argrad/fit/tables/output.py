"""Decisions and their totals as tables, with the user's own ids and columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._console import Report
from argrad._runtime.answers import Floats
from argrad._tables import files
from argrad._tables.cells import as_text, pd
from argrad.fit.explain import plan as plans
from argrad.fit.explain.gains import spoken, style
from argrad.fit.tables.grid import Grid

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = dict[str, NDArray[Any]]

_DIGITS, _VALUE_DIGITS = 12, 8  # beyond which a solver's or a model's numbers are noise
_ROWS, _COLUMNS = 10, 8  # that are printed


class Plan(NamedTuple):
    """A decision for each place of the grid, and for the `others` of a model file's variables."""

    grid: Grid
    own: Floats | None  # None if the items are no decisions, as with demands
    others: list[str]
    rest: Floats  # (instances, others)
    items: list[str]  # their names, where each has a column
    values: Columns  # "predicted" and "margin": for each place, or without `own` for all `items`
    found: plans.Plan
    sign: int = 1  # from the problem's objective to the table's


def frame(plan: Plan, keep: Sequence[str]) -> "DataFrame":
    """Long or wide, as the table is, with its columns `keep`."""
    grid, given = plan.grid, _given(plan.grid, [*plan.grid.item_columns, *keep])
    own = np.zeros(0) if plan.own is None else plan.own
    own, rest = np.split(_plain(np.r_[own, plan.rest.ravel()]), [len(own)])
    plan = plan._replace(own=None if plan.own is None else own, rest=rest.reshape(len(grid), -1))
    if not grid.is_wide:
        return _long(plan, given)
    names = [*plan.items * (plan.own is not None), *plan.others]
    w = np.hstack([own.reshape(len(grid), -1), plan.rest])[grid.which]
    given = _beside(given, [f"decision_{name}" for name in names], list(w.T))
    values = _by_item(plan)
    return _beside(given, [*values], [x[grid.which] for x in values.values()], grid.table.cells)


def totals(plan: Plan) -> "DataFrame":
    """A row for each instance, in the table's order."""
    grid, found, order = plan.grid, plan.found, np.argsort(plan.grid.firsts)
    sums = {"predicted": found.total, "actual": found.actual, "best": found.best}
    columns = {x: _rounded(plan.sign * own) for x, own in sums.items() if own is not None}
    for name, (used, limit) in found.capacities.items():
        columns |= {
            f"used_{name}": _rounded(used, _DIGITS),
            f"limit_{name}": _rounded(limit, _DIGITS),
        }
    if plan.own is None and not grid.is_wide:  # the items have no rows among the decisions
        columns |= _by_item(plan)
    given = _given(grid, []).iloc[grid.firsts[order]].reset_index(drop=True)
    return _beside(given, [*columns], [own[order] for own in columns.values()])


class _Totals(Report):
    """All of it is in the JSON, and only a corner is printed."""

    def corner(self) -> Report:
        columns = dict(list(self.columns.items())[:_COLUMNS])
        is_cut = len(self.rows) > _ROWS or len(columns) < len(self.columns)
        setting = self.setting + " Here are the first; --totals FILE writes them all." * is_cut
        return Report(setting, columns, [row[:_COLUMNS] for row in self.rows[:_ROWS]], self.reading)

    def parts(self) -> tuple[Any, ...]:
        return self.corner().parts()


def summary(plan: Plan) -> Report | None:
    """The `totals`, and what they come to."""
    table, ids, found = totals(plan), len(plan.grid.instance_columns) or 1, plan.found
    if table.shape[1] == ids:
        return None
    cells = [as_text(table.iloc[:, place]).tolist() for place in range(ids)]
    numbers = table.iloc[:, ids:]
    cells += numbers.astype(object).where(numbers.notna(), None).to_numpy().T.tolist()
    columns = dict.fromkeys(table.columns[:ids], "") | {
        x: style(table[x]) for x in table.columns[ids:]
    }
    words = []
    if found.total is not None:
        total = plan.sign * found.total
        words.append(f"In all, the plans are predicted to come to {spoken(total.sum(), 4)}.")
    if found.actual is not None:
        words += _score(plan)
    rows = list(zip(*cells, strict=True))
    return _Totals(
        "Each plan's total, and its use of each capacity.", columns, rows, " ".join(words)
    )


def _score(plan: Plan) -> list[str]:
    found = plan.found
    total, actual, best = (
        plan.sign * np.asarray(x) for x in (found.total, found.actual, found.best)
    )
    if not (is_known := np.isfinite(actual)).any():
        return ["None can be scored: each needs an outcome that is blank."]
    some = "They" if is_known.all() else f"The {is_known.sum():,} whose outcomes are known"
    words = f"{some} came to {spoken(actual[is_known].sum(), 4)}"
    if not is_known.all():
        words += f", where {spoken(total[is_known].sum(), 4)} was predicted"
    if np.isfinite(best[is_known]).all():
        words += f"; with hindsight, {spoken(best[is_known].sum(), 4)} was possible"
    seen = np.count_nonzero(is_known & found.seen)
    return [f"{words}.", *[f"The fit saw {seen:,} of them, which flatters the score."] * bool(seen)]


def _given(grid: Grid, more: Sequence[str]) -> "DataFrame":
    table, names = grid.table, dict.fromkeys([*grid.instance_columns, *more])
    given = pd.DataFrame({name: table.cells[name] for name in names}, range(len(table.rows)))
    if not grid.instance_columns:
        given.insert(0, files.free_name("row", names), table.rows)
    return given


def _by_item(plan: Plan) -> Columns:
    return {
        f"{kind}_{item}": own
        for kind, values in plan.values.items()
        for item, own in zip(
            plan.items, _rounded(values).reshape(len(plan.grid), -1).T, strict=True
        )
    }


def _rounded(values: Floats, digits: int = _VALUE_DIGITS) -> Floats:
    """To significant digits, with no whole unit lost. Infinity, which no sheet has, is blank."""
    values = np.where(np.isfinite(values), values, np.nan)
    sizes = np.floor(np.log10(np.fmax(abs(values), 1e-200)))
    scale = 10 ** np.maximum(digits - 1 - sizes, 0)
    return np.asarray(np.where(values % 1 == 0, values, np.rint(values * scale) / scale) + 0.0)


def _plain(w: Floats) -> NDArray[Any]:
    w = _rounded(w, _DIGITS)
    return w.astype(np.int64) if (w % 1 == 0).all() and abs(w).max() < 2**53 else w


def _long(plan: Plan, given: "DataFrame") -> "DataFrame":
    """The table's own rows, then those of a model file's other variables."""
    (grid, own, others, rest), name = plan[:4], files.free_name("decision", given)
    parts, item = [], next(iter(grid.item_columns), files.free_name("variable", given))
    if others and item in given:
        given[item] = as_text(given[item])
    if own is not None:
        places = np.flatnonzero(grid.offered)[np.argsort(grid.places[grid.offered])]
        values = [_rounded(x[places]) for x in plan.values.values()]
        parts.append(
            _beside(given.assign(**{name: own[places]}), [*plan.values], values, grid.table.cells)
        )
    if others:
        order = np.argsort(grid.firsts)
        more = given.iloc[grid.firsts[order].repeat(len(others))].copy()
        for column in set(given) - {*grid.instance_columns, item}:
            # It is of the items, and not of these.
            if column in grid.item_columns or grid.varies(as_text(given[column]))[1]:
                more[column] = None
        more[item], more[name] = others * len(grid), rest[order].ravel()
        parts.append(more)
    return pd.concat(parts, ignore_index=True)


def _beside(
    given: "DataFrame", names: list[str], columns: list[NDArray[Any]], taken: Any = ()
) -> "DataFrame":
    """Under names that are neither in `given` nor `taken`, so that a merge finds the ids alone."""
    used, new = {*given, *taken}, {}
    for name, column in zip(names, columns, strict=True):
        new[name := files.free_name(name, used)] = column
        used.add(name)
    return pd.concat([given, pd.DataFrame(new, given.index)], axis=1)

"""Decisions as a table, with the user's own ids and columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats
from argrad._tables import files
from argrad._tables.cells import as_text, pd
from argrad.fit.tables.grid import Grid

if TYPE_CHECKING:
    from pandas import DataFrame


class Plan(NamedTuple):
    """A decision for each place of the grid, and for the `others` of a model file's variables."""

    grid: Grid
    own: Floats | None  # None if the items are no decisions, as with demands
    others: list[str]
    rest: Floats  # (instances, others)


def frame(plan: Plan, keep: Sequence[str]) -> "DataFrame":
    """Long or wide, as the table is, with its columns `keep`."""
    grid, table = plan.grid, plan.grid.table
    names = dict.fromkeys([*grid.instance_columns, *grid.item_columns, *keep])
    own = np.zeros(0) if plan.own is None else plan.own
    own, rest = np.split(_plain(np.r_[own, plan.rest.ravel()]), [len(own)])
    plan = plan._replace(own=None if plan.own is None else own, rest=rest.reshape(len(grid), -1))
    given = pd.DataFrame({name: table.cells[name] for name in names}, range(len(table.rows)))
    if not grid.is_wide:
        return _long(plan, given)
    if not grid.instance_columns:
        given.insert(0, files.free_name("row", names), table.rows)
    items = [] if plan.own is None else list(map("_".join, grid.items))
    w = np.hstack([own.reshape(len(grid), -1), plan.rest])
    return _with_columns(given, [*items, *plan.others], w[grid.which])


def _plain(w: Floats) -> NDArray[Any]:
    return w.astype(np.int64) if (w % 1 == 0).all() and abs(w).max() < 2**53 else w + 0.0


def _long(plan: Plan, given: "DataFrame") -> "DataFrame":
    """The table's own rows, then those of a model file's other variables."""
    (grid, own, others, rest), name = plan, files.free_name("decision", given)
    parts = []
    if others:
        given[grid.item_columns[0]] = as_text(given[grid.item_columns[0]])
    if own is not None:
        decisions = np.empty(len(given), own.dtype)
        decisions[grid.places[grid.offered]] = own[grid.offered]
        parts.append(given.assign(**{name: decisions}))
    if others:
        order = np.argsort(grid.firsts)
        more = given.iloc[grid.firsts[order].repeat(len(others))].copy()
        for column in set(given) - {*grid.instance_columns, *grid.item_columns}:
            if grid.varies(as_text(given[column]))[1]:  # it is of the items, and not of these
                more[column] = None
        more[grid.item_columns[0]], more[name] = others * len(grid), rest[order].ravel()
        parts.append(more)
    return pd.concat(parts, ignore_index=True)


def _with_columns(given: "DataFrame", items: Sequence[str], w: NDArray[Any]) -> "DataFrame":
    names = dict.fromkeys(given)
    for name in items:
        names[files.free_name(f"decision_{name}", names)] = None
    return pd.concat([given, pd.DataFrame(w, columns=list(names)[given.shape[1] :])], axis=1)

"""Splits a model into its stages, and gives priced constraints their slack variables."""

from typing import Any

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad.problems._milp import MILP
from argrad.problems.two_stage.prices import Prices, Rows
from argrad.problems.two_stage.selection import KINDS, Pick, Selection
from argrad.solvers.milp.program import limits
from argrad.solvers.milp.scaling import rows_of_entries
from argrad.solvers.two_stage.program import Fields, Placement, Placements, TwoStageProgram


class Stages:
    """A model as a program: the variables of `now` come first, and so do the rows over those alone.

    Attributes:
        columns, rows: The names of the program's.
        touched: Its rows that have an uncertain number.
        data: Where each array of per-instance data goes.
        unread: The indices in each of those that go nowhere.
    """

    def __init__(
        self,
        model: MILP,
        selection: Selection,
        now: list[int],
        picks: list[Pick],
        rows: Rows,
        prices: tuple[Prices, Prices],
        cvar: float,
    ) -> None:
        (shortage, surplus), n = prices, model.shape[0]
        slacks, self._bound_rows = len(shortage) + len(surplus), rows.of_bounds
        column_order = np.concatenate([now, np.setdiff1d(np.arange(n + slacks), now)])
        self._column_at = np.argsort(column_order)

        matrix = _extended(model, picks, rows, prices)[:, column_order]
        is_later = np.zeros(matrix.shape[0], bool)
        is_later[rows.touched] = is_later[rows_of_entries(matrix)[matrix.indices >= len(now)]] = (
            True
        )
        row_order = np.argsort(is_later, kind="stable")
        self._row_at, self._matrix = np.argsort(row_order), matrix[row_order].sorted_indices()

        self._sides, self._sign = rows.sides(*prices), 1.0 if model.sense == "min" else -1.0
        lower, upper = limits(model.lower, model.upper)
        lower[[p.column for p in rows.of_bounds if p.kind == "lower"]] = -np.inf
        upper[[p.column for p in rows.of_bounds if p.kind == "upper"]] = np.inf
        costs = self._sign * (np.zeros(n) if model.costs is None else model.costs)
        numbers = Fields(
            np.append(costs, [*shortage.values(), *surplus.values()])[column_order],
            np.append(lower, np.zeros(slacks))[column_order],
            np.append(upper, np.full(slacks, np.inf))[column_order],
            self._sides[0][row_order],
            self._sides[1][row_order],
            self._matrix.data,
        )
        integer = np.append(model.integrality == 1, np.zeros(slacks, bool))[column_order]
        uncertain = self._placements(*map(np.array, zip(*picks, strict=True)))
        self.program = TwoStageProgram(
            *(self._matrix, numbers, integer, len(now), int((~is_later).sum())),
            *(uncertain, cvar, model.time_limit, model.gap),
        )

        names = [*selection.variables.names]
        names += [f"shortage[{rows.axis.names[row]}]" for row in shortage]
        names += [f"surplus[{rows.axis.names[row]}]" for row in surplus]
        self.columns = tuple(names[j] for j in column_order)
        self.rows = tuple(rows.axis.names[i] for i in row_order)
        self.touched = self._row_at[rows.touched]
        every: dict[str, tuple[Any, Any]] = {
            "rhs": (np.arange(len(model.rhs)), -1),
            **dict.fromkeys(("costs", "lower", "upper"), (-1, np.arange(n))),
            "entries": (rows_of_entries(model.matrix), model.matrix.indices),
        }
        self.data = {
            name: Fields(*map(_without, self._placements(kind, *places), uncertain))
            for (name, places), kind in zip(every.items(), KINDS, strict=True)
        }
        self.unread = {
            name: _others(np.broadcast(*every[name]).size, own) for name, own in self.data.items()
        }

    def _placements(self, kind: Any, row: Any, column: Any) -> Placements:
        """Of a vector with these numbers of the model. The arguments are those of a `Pick`."""
        kinds, rows, columns = map(np.array, np.broadcast_arrays(kind, row, column))
        for name in ("lower", "upper"):
            moved = np.full(len(self._column_at), -1)
            own = {p.column: at for p, at in self._bound_rows.items() if p.kind == name}
            moved[list(own)] = list(own.values())
            rows = np.where(kinds == name, moved[columns], rows)
        is_side = (rows >= 0) & (kinds != "matrix")

        def of_columns(name: str, factor: float = 1.0) -> Placement:
            (of,) = np.nonzero((kinds == name) & ~is_side)
            return Placement(self._column_at[columns[of]], of, np.zeros(len(of)), factor)

        def of_side(side: Floats) -> Placement:
            """As for a MILP, `rhs` is the upper side if there is one, and the width is kept."""
            of = np.flatnonzero(is_side)[np.isfinite(side[rows[is_side]])]
            own, upper = side[rows[of]], self._sides[1][rows[of]]
            return Placement(self._row_at[rows[of]], of, np.where(upper < np.inf, own - upper, 0.0))

        matrix, (of,) = self._matrix, np.nonzero(kinds == "matrix")
        stored = rows_of_entries(matrix).astype(np.int64) * matrix.shape[1] + matrix.indices
        wanted = self._row_at[rows[of]] * matrix.shape[1] + self._column_at[columns[of]]
        return Fields(
            *(of_columns("costs", self._sign), of_columns("lower"), of_columns("upper")),
            *(of_side(self._sides[0]), of_side(self._sides[1])),
            Placement(stored.searchsorted(wanted), of, np.zeros(len(of))),
        )


def _extended(
    model: MILP, picks: list[Pick], rows: Rows, prices: tuple[Prices, Prices]
) -> sparse.csr_array:
    """The model's matrix, with a place for each uncertain entry, and the new rows and columns."""
    given, n = model.matrix.tocoo(), model.shape[0]
    slacks = [(row, sign) for own, sign in zip(prices, (1.0, -1.0), strict=True) for row in own]
    added = [(pick.row, pick.column, 0.0) for pick in picks if pick.kind == "matrix"]
    added += [(row, pick.column, 1.0) for pick, row in rows.of_bounds.items()]
    added += [(row, column, sign) for column, (row, sign) in enumerate(slacks, n)]
    row, column, entry = np.reshape(added, (-1, 3)).T
    places: tuple[Integers, Integers] = (
        np.append(given.row, row.astype(int)),
        np.append(given.col, column.astype(int)),
    )
    shape = len(rows.axis.names), n + len(slacks)
    return sparse.csr_array((np.append(given.data, entry), places), shape)


def _without(place: Placement, uncertain: Placement) -> Placement:
    is_known = ~np.isin(place.at, uncertain.at)
    return Placement(place.at[is_known], place.of[is_known], place.shift[is_known], place.factor)


def _others(size: int, places: Placements) -> set[int]:
    return set(np.setdiff1d(np.arange(size), np.concatenate([p.of for p in places])).tolist())

"""The LP of SCIP's current node as arrays. The matrix is read once, and again only as it changes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyscipopt.scip import Column, Row

from argrad.solvers.answers import Floats, Integers


class Matrix(NamedTuple):
    """Minimise costs'x over row_lower <= A x <= row_upper. A is in compressed rows."""

    starts: Integers
    columns: Integers
    values: Floats
    row_lower: Floats
    row_upper: Floats
    costs: Floats
    integer: NDArray[np.bool_]


class Point(NamedTuple):
    """The node's solution and bounds. SCIP's infinity is 1e20."""

    x: Floats
    lower: Floats
    upper: Floats
    duals: Floats


class NodeLP:
    """For one run: make another in the plug-in's `initsol`, which SCIP calls after each restart."""

    def __init__(self) -> None:
        self.columns: list[Any] = []
        self._rows: list[Any] = []
        self._entries: dict[Any, tuple[Integers, Floats, float, float]] = {}
        self._matrix: Matrix

    def read(self, model: Any) -> tuple[Matrix, Point]:
        """The matrix is the same object for as long as the LP has the same rows and columns."""
        columns, rows = model.getLPColsData(), model.getLPRowsData()
        if columns != self.columns:
            self.columns, self._entries = columns, {}
            self._costs = _each(Column.getObjCoeff, columns)
            self._integer = _each(Column.isIntegral, columns) > 0
            self._build(rows)
        elif rows != self._rows:
            self._build(rows)
        x, lower, upper = (_each(get, columns) for get in _OF_A_COLUMN)
        return self._matrix, Point(x, lower, upper, _each(Row.getDualsol, rows))

    def _build(self, rows: list[Any]) -> None:
        # Only the last LP's rows are kept, since SCIP gives the address of a freed row to another.
        known, self._rows = self._entries, rows
        self._entries = {row: known.get(row) or _entries(row) for row in rows}
        none = np.zeros(0, np.int64), np.zeros(0), 0.0, 0.0
        places, values, lower, upper = zip(none, *self._entries.values(), strict=True)
        self._matrix = Matrix(
            *(np.cumsum([len(x) for x in values]), np.concatenate(places), np.concatenate(values)),
            *(np.array(lower[1:]), np.array(upper[1:]), self._costs, self._integer),
        )


_OF_A_COLUMN = Column.getPrimsol, Column.getLb, Column.getUb


def _each(get: Callable[[Any], float], items: list[Any]) -> Floats:
    return np.fromiter(map(get, items), np.float64, len(items))


def _entries(row: Any) -> tuple[Integers, Floats, float, float]:
    places = np.fromiter(map(Column.getLPPos, row.getCols()), np.int64)
    values, constant = np.array(row.getVals()), row.getConstant()
    if row.getNLPNonz() < len(places):
        places, values = places[places >= 0], values[places >= 0]
    return places, values, row.getLhs() - constant, row.getRhs() - constant

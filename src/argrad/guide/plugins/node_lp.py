"""The LP of SCIP's current node as arrays. The matrix is read again only when it changes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pyscipopt import Model
from pyscipopt.scip import Column, Row

from argrad._runtime.answers import Floats, Integers

Item = TypeVar("Item", Column, Row)


class Matrix(NamedTuple):
    """Minimise costs'x over row_lower <= A x <= row_upper. A is in CSR form."""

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
        self.columns: list[Column] = []
        self._rows: list[Row] = []
        self._matrix: Matrix

    def read(self, model: Model) -> tuple[Matrix, Point]:
        """The matrix is the same object for as long as the LP has the same rows and columns."""
        columns, rows = model.getLPColsData(), model.getLPRowsData()
        if columns != self.columns or rows != self._rows:
            self.columns, self._rows, self._matrix = columns, rows, _matrix_of(columns, rows)
        x, lower, upper = (_each(get, columns) for get in _OF_A_COLUMN)
        return self._matrix, Point(x, lower, upper, _each(Row.getDualsol, rows))


def _matrix_of(columns: list[Column], rows: list[Row]) -> Matrix:
    entries = list(map(_entries, rows))
    return Matrix(
        np.cumsum([0, *(len(x[0]) for x in entries)]),
        np.concatenate([np.zeros(0, np.int64), *(x[0] for x in entries)]),
        np.concatenate([np.zeros(0), *(x[1] for x in entries)]),
        np.array([x[2] for x in entries]),
        np.array([x[3] for x in entries]),
        _each(Column.getObjCoeff, columns),
        _each(Column.isIntegral, columns) > 0,
    )


_OF_A_COLUMN = Column.getPrimsol, Column.getLb, Column.getUb


def _each(get: Callable[[Item], float], items: list[Item]) -> Floats:
    return np.fromiter(map(get, items), np.float64, len(items))


def _entries(row: Row) -> tuple[Integers, Floats, float, float]:
    places = np.fromiter(map(Column.getLPPos, row.getCols()), np.int64)
    values, constant = np.array(row.getVals()), row.getConstant()
    if row.getNLPNonz() < len(places):
        places, values = places[places >= 0], values[places >= 0]
    return places, values, row.getLhs() - constant, row.getRhs() - constant

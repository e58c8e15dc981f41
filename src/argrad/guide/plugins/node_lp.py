"""The LP of SCIP's current node as arrays. The matrix is read again only as it changes."""

from collections.abc import Callable
from itertools import takewhile
from operator import eq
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
        if columns != self.columns:
            self.columns, self._rows = columns, []
            costs, integer = _each(Column.getObjCoeff, columns), _each(Column.isIntegral, columns)
            index, real = np.zeros(1, np.int64), np.zeros(0)
            self._matrix = Matrix(index, index[:0], real, real, real, costs, integer > 0)
        if rows != self._rows:
            self._update_rows(rows)
        x, lower, upper = (_each(get, columns) for get in _OF_A_COLUMN)
        return self._matrix, Point(x, lower, upper, _each(Row.getDualsol, rows))

    def _update_rows(self, rows: list[Row]) -> None:
        """From node to node, SCIP drops rows from the end and adds others there."""
        kept, old = sum(takewhile(bool, map(eq, rows, self._rows))), self._matrix
        end = old.starts[kept]
        new = [_entries(row) for row in rows[kept:]]
        self._rows, self._matrix = (
            rows,
            old._replace(
                starts=np.append(old.starts[:kept], np.cumsum([end, *(len(x[0]) for x in new)])),
                columns=np.concatenate([old.columns[:end], *(x[0] for x in new)]),
                values=np.concatenate([old.values[:end], *(x[1] for x in new)]),
                row_lower=np.append(old.row_lower[:kept], [x[2] for x in new]),
                row_upper=np.append(old.row_upper[:kept], [x[3] for x in new]),
            ),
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

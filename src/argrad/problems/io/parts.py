"""A model of another library or a file, taken apart into what a MILP needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.problems._milp import MILP

if TYPE_CHECKING:
    from highspy import Highs
    from scipy.sparse import csr_array, sparray

Terms = Iterable[tuple[int, float]]  # (column, coefficient)


class Parts(NamedTuple):
    names: Sequence[str]
    bounds: Any  # (lower, upper)
    integer: Any
    matrix: sparray
    sides: Any  # (lower, upper), of the rows
    maximize: bool
    costs: Any
    offset: float
    row_names: Sequence[str | None]  # empty for a constraint that has no name
    quadratic: Any = None  # these three are as for `MILP`
    indicators: Sequence[Any] = ()
    sos: Sequence[Any] = ()
    mapped: Mapping[str, Any] | None = None  # arguments of `Mapped`, if users see only a part

    def problem(self, time_limit: float | None, gap: float) -> MILP:
        if not self.names:
            raise InputError("The model has no variables.")
        own = np.append([] if self.costs is None else self.costs, self.offset)
        if not np.isfinite(own).all():
            place = int(np.isfinite(own).argmin())
            raise InputError(
                f"The objective has {own[place]} for {[*self.names, 'its constant'][place]}. Make "
                "it finite; a call to solve may then forbid a variable by an infinite cost."
            )
        return MILP(
            [(self.matrix, *_limits(self.sides))],
            _limits(self.bounds),
            np.asarray(self.integer, dtype=float),
            "max" if self.maximize else "min",
            time_limit=time_limit,
            gap=gap,
            costs=self.costs,
            offset=self.offset,
            names=self.names,
            row_names=[name or f"r{i}" for i, name in enumerate(self.row_names)],
            quadratic=self.quadratic,
            indicators=self.indicators,
            sos=self.sos,
        )


def _limits(pair: Any) -> tuple[Floats, Floats]:
    """With infinity wherever the library has None or a huge number for no limit."""
    from argrad.solvers.milp.program import limits

    lower, upper = (
        np.array([none if x is None else x for x in side] if _has_none(side) else side, float)
        for side, none in zip(pair, (-np.inf, np.inf), strict=True)
    )
    return limits(lower, upper)


def _has_none(side: Sequence[float | None] | Floats) -> bool:
    return not isinstance(side, np.ndarray) and None in side


def matrix_of(rows: Sequence[Terms], width: int) -> csr_array:
    """Terms that repeat a column add up."""
    from scipy import sparse

    flat, starts = list[float](), [0]
    for terms in rows:
        flat += chain.from_iterable(terms)
        starts.append(len(flat) // 2)
    entries = np.array(flat[1::2], float), np.array(flat[::2], int), starts
    (matrix := sparse.csr_array(entries, shape=(len(rows), width))).sum_duplicates()
    return matrix


def quadratic_of(products: Iterable[tuple[int, int, float]], width: int) -> csr_array:
    """From (column, column, coefficient)."""
    from scipy import sparse

    rows, columns, values = np.reshape(list(products), (-1, 3)).T
    return sparse.csr_array((values, (rows.astype(int), columns.astype(int))), (width, width))


def in_order(members: Iterable[tuple[Any, float]]) -> list[Any]:
    """The variables of an SOS, by their weights."""
    return [x for x, _ in sorted(members, key=lambda member: member[1])]


def refuse(what: str, remedy: str = "Remove it, or restate it with linear constraints") -> NoReturn:
    raise InputError(
        f"The model has {what}, which a MILP cannot hold. {remedy}; or wrap the model's own solver "
        "in Oracle."
    )


def of_highs(highs: Highs) -> Parts:
    from scipy import sparse

    if highs.getNumLinearObjectives():
        refuse("a list of objectives (addLinearObjective)", "Set one objective")
    lp = highs.getLp()
    given, a = lp.col_names_ or [""] * lp.num_col_, lp.a_matrix_
    names = [name or f"c{j}" for j, name in enumerate(given)]
    kinds = np.array(list(map(int, integrality := lp.integrality_)) or [0] * lp.num_col_)
    for j in np.flatnonzero(kinds > 1):  # neither continuous nor plainly integer
        if (kind := integrality[j].name).startswith("kSemi"):
            refuse(f"the semi-{kind[5:].lower()} variable {names[j]}")
    layout = sparse.csc_array if a.format_.name == "kColwise" else sparse.csr_array
    quadratic = None
    if highs.getHessianNumNz():  # HiGHS keeps the lower triangle of H, for x'Hx / 2
        h = highs.getModel().hessian_
        half = sparse.csc_array((h.value_, h.index_, h.start_), shape=(h.dim_, h.dim_))
        quadratic = half - sparse.diags_array(half.diagonal() / 2)
    return Parts(
        names,
        (lp.col_lower_, lp.col_upper_),
        kinds > 0,
        layout((a.value_, a.index_, a.start_), shape=(lp.num_row_, lp.num_col_), dtype=float),
        (lp.row_lower_, lp.row_upper_),
        lp.sense_.name == "kMaximize",
        np.array(lp.col_cost_),
        lp.offset_,
        [name.partition("HiGHS_R")[0] for name in lp.row_names_] or [""] * lp.num_row_,
        quadratic,
    )

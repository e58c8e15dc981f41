"""Splits a model into its stages, and gives priced constraints their slack variables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import sparse

from argrad._runtime.answers import Floats, Integers
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.two_stage.selection import Names, Pick, Selection
from argrad.solvers.milp.program import limits
from argrad.solvers.two_stage.program import Fields, Placement, Placements, TwoStageProgram

Prices = dict[int, float]  # by row


@dataclass(frozen=True)
class Stages:
    """A model as a program, with the names of the program's columns and rows."""

    program: TwoStageProgram
    data: dict[str, Placements]  # where each array of per-instance data goes
    columns: tuple[str, ...]
    rows: tuple[str, ...]
    is_uncertain: Integers  # the rows that an outcome touches


class Splitter:
    """A bound of x that is uncertain holds in each scenario, so it becomes a row of its own."""

    def __init__(self, model: MILP, selection: Selection, now: list[int], picks: list[Pick]):
        self.model, self.selection, self.now, self.picks = model, selection, now, picks
        m, is_now = len(model.rhs), set(now)
        bounds = [p for p in picks if p.kind in ("lower", "upper") and p.column in is_now]
        self._bound_rows = {pick: m + at for at, pick in enumerate(bounds)}
        names = (*selection.constraints.all, *map(selection.label, bounds))
        self.rows = Names("constraint", names, "c", len(names))
        lower, upper = limits(model.row_lower, model.row_upper)
        sides = [
            (model.lower[p.column], np.inf)
            if p.kind == "lower"
            else (-np.inf, model.upper[p.column])
            for p in bounds
        ]
        own = np.reshape(sides, (-1, 2))
        own[np.arange(len(own)), [int(p.kind == "upper") for p in bounds]] = 0.0
        self._lower, self._upper = np.append(lower, own[:, 0]), np.append(upper, own[:, 1])
        touched = [self._bound_rows.get(pick, pick.row) for pick in picks]
        self.touched = sorted({row for row in touched if row >= 0})
        for row in [p.row for p in picks if p.kind == "rhs" and self._sense(p.row) == "free"]:
            raise InputError(
                f"The constraint {self.rows.all[row]} has no finite side, so nothing says which "
                "is uncertain. Give it a finite placeholder."
            )

    def _sense(self, row: int) -> str:
        has_lower, has_upper = self._lower[row] > -np.inf, self._upper[row] < np.inf
        return (("free", "<="), (">=", "="))[int(has_lower)][int(has_upper)]

    def prices(self, shortage: object, surplus: object) -> tuple[Prices, Prices]:
        """For each priced row. An infinite price is none: that side must hold."""
        below, above = self._prices("shortage", shortage), self._prices("surplus", surplus)
        senses = {self._sense(row): self.rows.all[row] for row in self.touched}
        for name, given, other, slack in (
            ("shortage", shortage, surplus, "<="),
            ("surplus", surplus, shortage, ">="),
        ):
            if isinstance(given, Real) and given and slack in senses:
                is_mixed = {"<=", ">="} <= senses.keys()
                if is_mixed or other is None:
                    raise InputError(_UNCLEAR.format(name=name, row=senses[slack], sense=slack))
        for row in sorted(below.keys() | above.keys()):
            pair, sense = (below.get(row, math.inf), above.get(row, math.inf)), self._sense(row)
            free = (pair[0] if sense != "<=" or row in below else 0.0,)
            free += (pair[1] if sense != ">=" or row in above else 0.0,)
            is_range = sense == "=" and self._lower[row] < self._upper[row]
            if sense == "free" or sum(free) < 0 or (is_range and min(pair) < 0):
                raise InputError(
                    f"The constraint {self.rows.all[row]} cannot have shortage at {free[0]:g}"
                    f" and surplus at {free[1]:g}. It needs a finite side, and prices that "
                    "add up to 0 or more. With two different sides, each must be 0 or more."
                )
        return below, above

    def _prices(self, name: str, given: object) -> Prices:
        if given is None:
            return {}
        if isinstance(given, Real):
            if not self.touched:
                raise InputError(
                    f"{name} prices the constraints that have an uncertain number, and none has. "
                    "Name the constraints: pass a mapping from names or patterns to prices."
                )
            given = dict.fromkeys(self.touched, given)
        if not isinstance(given, Mapping) and not hasattr(given, "iloc"):
            raise InputError(
                f"{name} must be a number, or a mapping from the names, patterns or indices of "
                f"constraints to numbers, not {given!r}."
            )
        prices = {}
        # A constraint's own name outranks a pattern that matches it too.
        for key, price in sorted(dict(given).items(), key=lambda pair: self._is_exact(pair[0])):
            if not isinstance(price, Real) or not float(price) > -math.inf:
                raise InputError(f"{name} must be a number for {key!r}, not {price!r}.")
            prices |= dict.fromkeys(self.rows.find(name, key), float(price))
        return {row: price for row, price in sorted(prices.items()) if price < math.inf}

    def _is_exact(self, key: object) -> bool:
        return not isinstance(key, str) or key in self.rows

    def stages(self, shortage: Prices, surplus: Prices, cvar: float) -> Stages:
        model, now, n = self.model, self.now, self.model.shape[0]
        priced = [*shortage, *surplus]
        m, size = len(self._lower), n + len(priced)
        column_order = np.concatenate([now, np.setdiff1d(np.arange(size), now)])
        self._column_at = np.argsort(column_order)

        given = model.matrix.tocoo()
        unknown = [(p.row, p.column, 0.0) for p in self.picks if p.kind == "matrix"]
        unknown += [(row, pick.column, 1.0) for pick, row in self._bound_rows.items()]
        signs = [1.0] * len(shortage) + [-1.0] * len(surplus)
        added = np.reshape([*unknown, *zip(priced, range(n, size), signs, strict=True)], (-1, 3))
        rows = np.append(given.row, added[:, 0].astype(int))
        columns = self._column_at[np.append(given.col, added[:, 1].astype(int))]
        is_later = np.zeros(m, bool)
        is_later[self.touched] = is_later[rows[columns >= len(now)]] = True
        row_order = np.argsort(is_later, kind="stable")
        self._row_at = np.argsort(row_order)
        entries = np.append(given.data, added[:, 2])
        self._matrix = sparse.csr_array((entries, (self._row_at[rows], columns)), (m, size))
        self._matrix.sum_duplicates()

        # A price on the slack of an inequality makes it an equation.
        row_lower, row_upper = self._lower.copy(), self._upper.copy()
        for prices, side, other in (
            (shortage, row_lower, row_upper),
            (surplus, row_upper, row_lower),
        ):
            tied = [row for row in prices if np.isinf(side[row])]
            side[tied] = other[tied]
        self._sides = row_lower, row_upper
        lower, upper = limits(model.lower, model.upper)
        for pick in self._bound_rows:
            own, endless = (lower, -np.inf) if pick.kind == "lower" else (upper, np.inf)
            own[pick.column] = endless
        self._sign = 1.0 if model.sense == "min" else -1.0
        costs = self._sign * (np.zeros(n) if model.costs is None else model.costs)
        costs = np.append(costs, [*shortage.values(), *surplus.values()])
        lower, upper = (
            np.append(lower, [0.0] * len(priced)),
            np.append(upper, [np.inf] * len(priced)),
        )
        numbers = Fields(
            *[x[column_order] for x in (costs, lower, upper)],
            *[x[row_order] for x in self._sides],
            self._matrix.data,
        )
        integer = np.append(model.integrality == 1, np.zeros(len(priced), bool))[column_order]
        program = TwoStageProgram(
            *(self._matrix, numbers, integer, len(now), int((~is_later).sum())),
            *(self._placements(self.picks), cvar, model.time_limit, model.gap),
        )
        data = {"rhs": [Pick("rhs", row) for row in range(len(model.rhs))]}
        data |= {
            kind: [Pick(kind, column=j) for j in range(n)] for kind in ("costs", "lower", "upper")
        }
        names = [*self.selection.variables.all]
        names += [f"shortage[{self.rows.all[row]}]" for row in shortage]
        names += [f"surplus[{self.rows.all[row]}]" for row in surplus]
        return Stages(
            program,
            {name: self._placements(picks, set(self.picks)) for name, picks in data.items()},
            tuple(names[j] for j in column_order),
            tuple(self.rows.all[i] for i in row_order),
            self._row_at[self.touched],
        )

    def _placements(self, picks: list[Pick], left_out: set[Pick] = set()) -> Placements:  # noqa: B006
        """Of a vector that has these numbers."""
        found: dict[str, list[tuple[int, int, float]]] = {name: [] for name in Fields._fields}
        for of, pick in enumerate(picks):
            kind, row, column = pick
            if pick in left_out:
                continue
            if kind == "matrix":
                start, stop = self._matrix.indptr[self._row_at[row] :][:2]
                own = self._matrix.indices[start:stop].searchsorted(self._column_at[column])
                found["entries"].append((start + own, of, 0.0))
            elif kind == "rhs" or pick in self._bound_rows:
                row = self._bound_rows.get(pick, row)
                lower, upper = (side[row] for side in self._sides)
                if upper < np.inf:  # both sides move, as for a MILP
                    found["row_upper"].append((self._row_at[row], of, 0.0))
                if lower > -np.inf:
                    shift = lower - upper if upper < np.inf else 0.0
                    found["row_lower"].append((self._row_at[row], of, shift))
            else:
                found[kind].append((self._column_at[column], of, 0.0))
        return Fields(
            *[
                _placement(own, self._sign if name == "costs" else 1.0)
                for name, own in found.items()
            ]
        )


def _placement(triples: list[tuple[int, int, float]], factor: float) -> Placement:
    table: Floats = np.reshape(triples, (-1, 3))
    return Placement(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2].copy(), factor)


_UNCLEAR = (
    "It is not clear what {name} should price. A shortage is how far the left side of a constraint "
    "falls below its right-hand side, and a surplus how far it rises above. For {row}, a {sense} "
    "constraint, {name} would charge for slack, and not for breaking it. Pass mappings from names "
    'or patterns to prices, such as shortage={{"demand_*": 9}}, surplus={{"capacity": 5}}.'
)

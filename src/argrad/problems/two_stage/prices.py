"""What `shortage` and `surplus` mean for each constraint.

A shortage is how far the left side falls below the right-hand side, and a surplus how far it rises
above. A price lets a constraint be broken that way; where it was free to, the slack is charged.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from argrad._runtime.answers import Floats
from argrad.errors import InputError
from argrad.problems._milp import MILP
from argrad.problems.two_stage.selection import Axis, Pick, Selection
from argrad.solvers.milp.program import limits

Prices = dict[int, float]  # by row

_UNCLEAR = (
    "It is not clear what {name} should price. A shortage is how far the left side of a constraint "
    "falls below its right-hand side, and a surplus how far it rises above. For {row}, a {sense} "
    "constraint, {name} would charge for slack, and not for breaking it. Pass mappings from names "
    'or patterns to prices, such as shortage={{"demand_*": 9}}, surplus={{"capacity": 5}}.'
)


class Rows:
    """The model's constraints, and then one for each uncertain bound of a variable in `now`.

    Such a bound must hold in every scenario, and may be priced, as any uncertain constraint.
    """

    def __init__(self, model: MILP, selection: Selection, now: list[int], picks: list[Pick]):
        is_now = set(now)
        bounds = [p for p in picks if p.kind in ("lower", "upper") and p.column in is_now]
        self.of_bounds = {pick: row for row, pick in enumerate(bounds, len(model.rhs))}
        self.axis = Axis(
            [*selection.constraints.names, *map(selection.label, bounds)], "constraint"
        )
        lower, upper = limits(model.row_lower, model.row_upper)
        self._lower = np.append(lower, [0.0 if p.kind == "lower" else -np.inf for p in bounds])
        self._upper = np.append(upper, [0.0 if p.kind == "upper" else np.inf for p in bounds])
        self.touched = sorted({self.of_bounds.get(pick, pick.row) for pick in picks} - {-1})
        for row in [pick.row for pick in picks if pick.kind == "rhs"]:
            self._sense(row)

    def _sense(self, row: int) -> str:
        lower, upper = self._lower[row], self._upper[row]
        if lower == -np.inf and upper == np.inf:
            raise InputError(
                f"The constraint {self.axis.names[row]} has no finite side, so it can be neither "
                "uncertain nor priced. Give it a finite right-hand side as a placeholder."
            )
        if lower == -np.inf or upper == np.inf:
            return "<=" if lower == -np.inf else ">="
        return "=" if lower == upper else "range"

    def prices(self, shortage: object, surplus: object) -> tuple[Prices, Prices]:
        """An infinite price is none: that side must hold."""
        below, above = self._prices("shortage", shortage), self._prices("surplus", surplus)
        for name, given, other, slack in (
            ("shortage", shortage, surplus, "<="),
            ("surplus", surplus, shortage, ">="),
        ):
            if isinstance(given, Real) and given:
                senses = {self._sense(row): self.axis.names[row] for row in self.touched}
                if slack in senses and (other is None or {"<=", ">="} <= senses.keys()):
                    raise InputError(_UNCLEAR.format(name=name, row=senses[slack], sense=slack))
        for row in sorted(below.keys() | above.keys()):
            sense = self._sense(row)
            # The slack of an inequality is free unless it has a price.
            down = below.get(row, 0.0 if sense == "<=" else math.inf)
            up = above.get(row, 0.0 if sense == ">=" else math.inf)
            if down + up < 0 or (sense == "range" and min(down, up) < 0):
                raise InputError(
                    f"The constraint {self.axis.names[row]} has shortage at {down:g} and surplus "
                    f"at {up:g}, which would pay for having both. The two must add up to 0 or "
                    "more, and for a constraint with two different sides neither may be below 0."
                )
        return below, above

    def _prices(self, name: str, given: Any) -> Prices:
        if isinstance(given, Real):
            if not self.touched:
                raise InputError(
                    f"{name} prices the constraints that have an uncertain number, and none has. "
                    "Name the constraints: pass a mapping from names or patterns to prices."
                )
            given = dict.fromkeys(self.touched, given)
        if not (given is None or isinstance(given, Mapping) or hasattr(given, "iloc")):
            raise InputError(
                f"{name} must be a number, or a mapping from the names, patterns or indices of "
                f"constraints to numbers, not {given!r}."
            )
        prices, pairs = Prices(), [] if given is None else given.items()
        # A constraint's own name outranks a pattern that matches it too.
        for key, price in sorted(pairs, key=lambda pair: not set("*?") & set(str(pair[0]))):
            if not isinstance(price, Real) or not float(price) > -math.inf:
                raise InputError(f"{name} must be a number for {key!r}, not {price!r}.")
            prices |= dict.fromkeys(self.axis.places(name, key), float(price))
        return {row: price for row, price in sorted(prices.items()) if price < math.inf}

    def sides(self, shortage: Prices, surplus: Prices) -> tuple[Floats, Floats]:
        """A price on the slack of an inequality makes it an equation."""
        lower, upper = self._lower.copy(), self._upper.copy()
        for prices, side, other in ((shortage, lower, upper), (surplus, upper, lower)):
            tied = [row for row in prices if np.isinf(side[row])]
            side[tied] = other[tied]
        return lower, upper

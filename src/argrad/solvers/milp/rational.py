"""Branch and bound over a dual simplex in rational arithmetic: slow, and exact.

Variables 0 to n - 1 are the model's, and n + i is the activity of row i. A missing bound is a huge
one, so any basis is dual feasible once each nonbasic variable is at the right bound.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from argrad._runtime.answers import Floats
from argrad.solvers.milp.program import Program

_HUGE = Fraction(2**256)
_FAR, _ROUNDING = 1e12, 1e-14

Vector = dict[int, Fraction]


class UnboundedError(Exception):
    """A relaxation improves without end."""


def _exact(bounds: Floats) -> list[Fraction]:
    return [Fraction(x) for x in bounds.clip(-(2.0**256), 2.0**256).tolist()]


def _add_multiple(target: Vector, factor: Fraction, source: Vector) -> None:
    for k, entry in source.items():
        target[k] = total = target.get(k, 0) + factor * entry
        if not total:
            del target[k]


class _Tableau:
    """Basic variable b moves by rows[b][k] for each unit of nonbasic variable k."""

    def __init__(self, program: Program, costs: Vector, spend: Callable[[int], None]) -> None:
        self._program, self._spend, self._n = program, spend, len(program.lower)
        starts, columns = program.matrix.indptr.tolist(), program.matrix.indices.tolist()
        spend(len(columns))
        entries = _exact(program.matrix.data)
        self._rows = {
            self._n + i: dict(zip(columns[a:b], entries[a:b], strict=True))
            for i, (a, b) in enumerate(itertools.pairwise(starts))
        }
        self._sides = _exact(program.row_lower), _exact(program.row_upper)
        self._costs, self._reduced = costs, dict(costs)
        self.x = [Fraction(0)] * (self._n + len(self._rows))

    def solve(self, lower: list[Fraction], upper: list[Fraction]) -> bool:
        """From the last basis, within these bounds. False if they leave no solution."""
        self._lower, self._upper = lower + self._sides[0], upper + self._sides[1]
        self._violated = {b for b in self._rows if self._nearest(b) != self.x[b]}
        self.widened: dict[int, Fraction] = {}
        while True:
            self._spend(len(self.x))
            self._go_to_bounds()
            if not self._restore_feasibility():
                return False
            far = [k for k, value in enumerate(self.x) if abs(value) == _HUGE]
            x = np.array(self.x[: self._n], float)
            if (self._reduced.keys() & far or self._is_ray(x)) and self._gains(x):
                raise UnboundedError
            if not far:
                return True
            for k in far:  # its gain, if any, comes from the rounding of the costs
                self._reduced.pop(k, None)

    def _gains(self, x: Floats) -> bool:
        terms = [cost * x[j] for j, cost in self._costs.items()]
        return bool(sum(terms) < -_ROUNDING * sum(map(abs, terms)))

    def _is_ray(self, x: Floats) -> bool:
        """Whether x is far out, in a direction that only the rounding of the rows can close."""
        program, sizes = self._program, abs(x / self._program.units)
        if sizes.max() < _FAR:
            return False
        ray = np.where(sizes > 1e-8 * sizes.max(), x, 0.0)
        change = np.concatenate([ray, program.matrix @ ray])
        terms = abs(program.matrix) @ abs(ray) * (program.spacing == 0)
        error = np.concatenate([0 * ray, _ROUNDING * terms])
        has_lower, has_upper = abs(np.array([self._lower, self._upper], float)) < float(_HUGE)
        return not (((change > error) & has_upper) | ((change < -error) & has_lower)).any()

    def _nearest(self, k: int) -> Fraction:
        return min(max(self.x[k], self._lower[k]), self._upper[k])

    def _go_to_bounds(self) -> None:
        for k, value in enumerate(self.x):
            if k in self._reduced:
                self._move(k, self._lower[k] if self._reduced[k] > 0 else self._upper[k])
            elif k not in self._rows:
                near = value if abs(value) < _HUGE else Fraction(0)
                self._move(k, min(max(near, self._lower[k]), self._upper[k]))

    def _move(self, k: int, to: Fraction) -> None:
        if change := to - self.x[k]:
            self.x[k], touched = to, [b for b, row in self._rows.items() if k in row]
            self._spend(2 * len(touched) + len(self._rows) // 50)
            for b in touched:
                self.x[b] += change * self._rows[b][k]
                self._violated.add(b)

    def _restore_feasibility(self) -> bool:
        """Short rows leave first, and after many pivots Bland's rule ends any cycle."""
        for count in itertools.count():
            self._spend(len(self._violated))
            self._violated = {b for b in self._violated if self._nearest(b) != self.x[b]}
            if not self._violated:
                break
            is_early = count < len(self.x)
            b = min(self._violated, key=lambda b: (is_early * len(self._rows[b]), b))
            row, change = self._rows[b], self._nearest(b) - self.x[b]
            self._spend(len(row))
            ratios = [
                (abs(self._reduced.get(k, 0) / entry), k)
                for k, entry in row.items()
                if self.x[k] != (self._upper if (entry > 0) == (change > 0) else self._lower)[k]
            ]
            if ratios:
                self._pivot(b, min(ratios)[1], change)
            elif not self._widen(b, abs(change)):
                return False
        return True

    def _pivot(self, leaving: int, entering: int, change: Fraction) -> None:
        self._move(entering, self.x[entering] + change / self._rows[leaving][entering])
        old = self._rows.pop(leaving)
        inverse = 1 / old.pop(entering)
        new = {k: -entry * inverse for k, entry in old.items()} | {leaving: inverse}
        digits = inverse.numerator.bit_length() + inverse.denominator.bit_length()
        for row in (*self._rows.values(), self._reduced):
            if entering in row:
                self._spend(len(new) * (1 + digits // 200))
                _add_multiple(row, row.pop(entering), new)
        self._rows[entering] = new
        self._violated.add(entering)

    def _widen(self, b: int, shortfall: Fraction) -> bool:
        """If rounding of the data explains why b is infeasible, relax the rows."""
        weights = {k: abs(entry) for k, entry in self._rows[b].items()} | {b: Fraction(1)}
        rows = [k for k in weights if k >= self._n and not self._program.spacing[k - self._n]]
        if not rows:
            return False
        self._spend(30 + len(rows))
        allowed = self._program.row_tolerances(np.array(self.x[: self._n], float)) / 2
        spare = {k: Fraction(allowed[k - self._n]) - self.widened.get(k, 0) for k in rows}
        total = sum(weights[k] * left for k, left in spare.items() if left > 0)
        if total < 2 * shortfall:
            return False
        for k, left in spare.items():
            if left > 0:
                extra = Fraction(float(2 * shortfall * left / total))
                self.widened[k] = self.widened.get(k, 0) + extra
                self._lower[k] -= extra * (self._lower[k] > -_HUGE)
                self._upper[k] += extra * (self._upper[k] < _HUGE)
        self._go_to_bounds()
        return True


class RationalSearch:
    """`spend` hears of the operations as they are done, and may raise to end the search."""

    def __init__(self, program: Program, costs: Floats, spend: Callable[[int], None]) -> None:
        self._program = program
        self._costs = {j: Fraction(cost) for j, cost in enumerate(costs.tolist()) if cost}
        self._tableau = _Tableau(program, self._costs, spend)
        self._integers = np.flatnonzero(program.integer).tolist()
        self._step = Fraction(0)  # the objective is a multiple of this
        if self._costs and program.integer[list(self._costs)].all():
            unit = max(cost.denominator for cost in self._costs.values())
            self._step = Fraction(math.gcd(*(int(c * unit) for c in self._costs.values())), unit)
        self._weights = (abs(program.matrix).T @ (1 / program.row_factor)).tolist()

    def better(self, lower: Floats, upper: Floats, best: Floats | None) -> Floats | None:
        """The best solution within these bounds, if it is better than `best`. Best bound first."""
        found, cutoff = None, math.inf if best is None else self._objective(_exact(best))
        order = itertools.count()
        open_nodes = [(-_HUGE, 0, _exact(lower), _exact(upper))]
        while open_nodes and open_nodes[0][0] < cutoff:
            _, _, low, high = heapq.heappop(open_nodes)
            if not self._tableau.solve(low, high):
                continue
            x = self._tableau.x[: len(low)]
            if (bound := self._objective(x)) >= cutoff:
                continue
            if fractional := [j for j in self._integers if x[j].denominator > 1]:
                j = min(fractional, key=lambda j: (min(high[j] - low[j], 10), -self._weights[j]))
                below, above = high.copy(), low.copy()
                below[j], above[j] = Fraction(math.floor(x[j])), Fraction(math.ceil(x[j]))
                children = [(low, below), (above, high)]
                for child in children if 2 * (x[j] % 1) > 1 else children[::-1]:
                    heapq.heappush(open_nodes, (bound, -next(order), *child))
            elif not self._tableau.widened or self._program.contains(np.array(x, float)):
                if any(abs(x[j]) > 2**53 for j in self._integers):
                    raise OverflowError("an integer is too large for float64")
                found, cutoff = np.array(x, float), bound
        return found

    def _objective(self, x: list[Fraction]) -> Fraction:
        """Rounded up to what a solution can cost."""
        total = sum((cost * x[j] for j, cost in self._costs.items()), Fraction(0))
        return math.ceil(total / self._step) * self._step if self._step else total

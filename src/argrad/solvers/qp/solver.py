"""Solves a batch: the kernels first, then other scalings and solvers for the rows left in doubt.

No solver is believed. A row keeps the solution or certificate with the least error in `conditions`,
and fails if that is not small. A failure or a huge x also yields to a proof of infeasibility.
"""

from collections.abc import Iterator

import numpy as np

from argrad._runtime.answers import STALLED, Floats, Integers, Status
from argrad._runtime.threads import for_each
from argrad.solvers.qp.conditions import EXACT, FAR_OUT, NEAR, PASSABLE, far_rows
from argrad.solvers.qp.plan import HESSIAN, LINEAR
from argrad.solvers.qp.programs import MATRICES, Point, Programs, Scaling, are_optimal
from argrad.solvers.qp.rewriting import densified, near_constraints, rescaled, with_equalities
from argrad.solvers.qp.state import BY_RETRY, HEAD, NOT_CONVEX, REGULARISATIONS, UNDAMPED, UNSOLVED

MAX_DENSE = 1200  # variables that the dense kernel takes
MAX_SPARSE = 150  # and that it takes first, if a matrix is sparse
_MAX_WORDS = 4_000_000  # of the matrices that are rescaled at once
LOW_WEIGHT = 1e-3  # of the objective, in a scaling that follows the constraints
_TIERS, _TIER = 3, 1e-5  # of costs, such as penalties; and the range of the multipliers in one
_ROUNDING = 1e-16
_OPTIMAL = Status.OPTIMAL.value


def solve(
    programs: Programs, stop_early: bool, tiers: int = _TIERS
) -> tuple[Floats, Integers | None]:
    """Records, and statuses unless all are optimal. `stop_early` ends at the first failure."""
    layout, (records, status) = programs.layout, _solve(programs, stop_early, tiers)
    if not layout.cones and len(far := far_rows(records, status, layout.n)):
        for rows in in_parts(programs, far):
            x_norm = abs(layout.parts(records)[0][rows]).max(1, keepdims=True)
            limit = np.where(status[rows, None] == Status.FAILED.value, FAR_OUT, x_norm * NEAR)
            near = near_constraints(programs.select(rows), limit)
            status[rows[_solve(near, False, 0)[1] == Status.INFEASIBLE.value]] = Status.INFEASIBLE
    if are_optimal(status):
        return records, None
    failed, (x, y, side) = status != _OPTIMAL, layout.parts(records)
    records[failed, :HEAD], x[failed], y[failed], side[failed] = UNSOLVED, np.nan, np.nan, 0
    return records, status


def _solve(programs: Programs, stop_early: bool, tiers: int) -> tuple[Floats, Integers]:
    records, status = programs.run_kernels()
    if are_optimal(status) or programs.layout.cones:
        return records, status
    for rows in in_parts(programs, np.flatnonzero(status == STALLED)):
        if stop_early and _has_failure(status[: rows[0]]):
            break
        retry = _Retry(programs.select(rows), tiers)
        retry.run(stop_early)
        status[rows], records[rows, : retry.records.shape[1]] = retry.status, retry.records
    return records, status


def in_parts(programs: Programs, rows: Integers) -> Iterator[Integers]:
    """Few enough at a time that each can have its own matrices."""
    layout, words = programs.layout, programs.layout.width
    for which in MATRICES:
        pattern = None if layout.dense else programs.patterns.get(which)
        words += len(pattern.rows) if pattern else layout.n * layout.length(which)
    count = max(_MAX_WORDS // words, 1)
    return (rows[start : start + count] for start in range(0, len(rows), count))


def _has_failure(status: Integers) -> bool:
    return bool(((status != _OPTIMAL) & (status != STALLED)).any())


def _record(point: Point) -> Floats:
    return np.concatenate((np.zeros(HEAD), *point))[None]


def _next_tier(one: Programs, point: Point, tiers: int) -> Point | None:
    """Solve for the costs that larger ones hid from an interior point.

    Constraints with large multipliers become equalities, and their part of the costs is taken out.
    """
    (_, first, m), (_, y, side) = one.layout[:3], point
    _, q, A_ub, b_ub, A_eq, b_eq, lower, upper = one.instance(0)
    held = abs(y) > _TIER * abs(q).max()
    held &= side * y > 0
    held[first:m] = True
    taken = np.where(held[:m], y[:m], 0.0)
    rest = np.where(held[m:], 0.0, q + taken[:first] @ A_ub + taken[first:] @ A_eq)
    if not abs(rest).max() < _TIER * abs(q).max():
        return None
    levels = np.concatenate((b_ub, b_eq, np.where(y[m:] > 0, upper, lower)))
    reduced = one.replace({LINEAR: rest[None]})
    reduced = with_equalities(reduced, held[None], levels[None], keeps_others=True)
    records, status = solve(reduced, False, tiers)
    if status is not None:
        return None
    x, more, sides = reduced.layout.parts(records[0])
    total = np.where(held, y, 0.0) + np.where(
        held, more[first:], np.r_[more[:first], more[2 * first :]]
    )
    return x, total, np.where(held, side, np.r_[sides[:first], sides[2 * first :]])


def _without_tiny_regulariser(one: Programs, balanced: Scaling) -> Floats | None:
    """The record of a minimiser for Q less its tiniest squares, if they add nothing there.

    They make no point cheaper, so it is then a minimiser for all of Q, to within rounding.
    """
    Q, scaled = one.arrays[HESSIAN], rescaled(one, balanced).arrays[HESSIAN]
    pattern = one.patterns.get(HESSIAN)
    is_tiny = (scaled > 0) & (scaled < _ROUNDING * scaled.max(initial=0))
    is_tiny &= pattern.rows == pattern.columns if pattern else np.eye(one.layout.n, dtype=bool)
    if not is_tiny.any():
        return None
    records, status = solve(one.replace({HESSIAN: np.where(is_tiny, 0.0, Q)}), False, 0)
    x = abs(one.layout.parts(records[0])[0])
    tiny, whole = (one.replace({HESSIAN: abs(part)}).instance(0).Q for part in (Q * is_tiny, Q))
    return records if status is None and x @ tiny @ x <= _ROUNDING * (x @ whole @ x) else None


class _Retry:
    """The best records so far of some programs from `select`."""

    def __init__(self, programs: Programs, tiers: int) -> None:
        self._programs, self._scaling, self._tiers = programs, programs.scaling(), tiers
        self._layout = programs.layout._replace(dense=0)
        self.records = np.zeros((programs.rows, self._layout.width))
        self.status, self._errors = np.full(programs.rows, STALLED), np.full(programs.rows, np.inf)
        self._passable = max(PASSABLE, 32 * 0.5**programs.layout.precision)

    def run(self, stop_early: bool) -> None:
        self._by_kernels(np.arange(self._programs.rows), self._scaling)
        for weight in (LOW_WEIGHT, 1 / LOW_WEIGHT):
            if len(rows := np.flatnonzero(self._errors > EXACT)):
                self._by_kernels(rows, self._programs.select(rows).scaling(weight))

        def finish(row: int) -> None:
            if not (stop_early and _has_failure(self.status[:row][self._errors[:row] <= EXACT])):
                self._last_resort(row)

        for_each(finish, np.flatnonzero(self._errors > EXACT).tolist(), here=False)

    @np.errstate(all="ignore")  # what overflows fails its check
    def _last_resort(self, row: int) -> None:
        """With all that is left to try."""
        from argrad.solvers.qp import fallback

        rows, layout = np.array([row]), self._layout
        one, balanced = self._programs.select(rows), self._own_scaling(rows)
        given = one.instance(0)
        if fallback.find_invalid(given):
            self.status[row] = Status.INVALID_DATA
        elif not fallback.is_convex(rescaled(one, balanced).instance(0).Q, 0.5**layout.precision):
            self.status[row] = NOT_CONVEX
        elif (given.lower > given.upper).any():
            self.status[row] = Status.INFEASIBLE
        else:
            for error in self._attempts(rows, one, balanced):
                if error <= EXACT:
                    break
            if not self._errors[row] <= self._passable:
                found = _without_tiny_regulariser(one, balanced) if self._tiers else None
                self.status[row] = Status.FAILED if found is None else _OPTIMAL
                if found is not None:
                    self.records[row] = BY_RETRY, 0, *found[0, HEAD : layout.width]
        self._errors[row] = 0.0

    def _attempts(self, rows: Integers, one: Programs, balanced: Scaling) -> Iterator[Floats]:
        """Yields the least error so far, after each."""
        from argrad.solvers.qp import fallback

        n, _, m = one.layout[:3]
        fits = n <= MAX_DENSE and n * m <= _MAX_WORDS
        choices = (balanced, one.scaling(LOW_WEIGHT), (np.ones((1, m + n)), np.ones((1, 1))))
        scaled = [rescaled(one, scaling) for scaling in choices]
        solvers = [fallback.InteriorPoint(own.instance(0)) for own in scaled]

        def offer(choice: int, status: int, point: Point | None) -> Floats:
            if point is None:
                return self._errors[rows]
            return self._offer(rows, choices[choice], _record(point), np.array([status], np.int64))

        def by_clarabel(choice: int) -> Iterator[Floats]:
            point = solvers[choice].solve()
            if point is not None and np.isfinite(_record(point)).all():
                for attempt in range(len(REGULARISATIONS)):
                    polished = scaled[choice].polish(_record(point), attempt)
                    yield self._offer(rows, choices[choice], *polished)

        for choice in (0, 1):
            yield from by_clarabel(choice)
            yield offer(choice, *solvers[choice].diagnose())
        if self._tiers:
            yield offer(1, _OPTIMAL, _next_tier(scaled[1], solvers[1].point, self._tiers - 1))
        for scaling in choices[:2] if fits else ():
            yield self._by_kernels(rows, scaling, dense=True)
        # Without damping, an unbounded program would get a minimiser far out.
        if fits and not (self.status[rows] != _OPTIMAL and self._errors[rows] <= self._passable):
            for jitter in (0.0, 1e-15, 1e-14, 1e-13):
                yield self._by_kernels(rows, balanced, dense=True, jitter=jitter)
        for choice in (2, 0, 1, 2, 0, 1, 2):
            if self._errors[rows] > self._passable:
                yield from by_clarabel(choice)

    def _own_scaling(self, rows: Integers) -> Scaling:
        return self._scaling[0][rows], self._scaling[1][rows]

    @np.errstate(all="ignore")
    def _by_kernels(
        self, rows: Integers, scaling: Scaling, dense: bool = False, jitter: float | None = None
    ) -> Floats:
        """With a `jitter`, Q is not damped, and its diagonal grows by that share."""
        scaled = rescaled(self._programs.select(rows), scaling)
        if dense:
            scaled = densified(scaled)
        if jitter is not None:
            scaled.mode = UNDAMPED
            scaled.arrays[HESSIAN] *= 1 + jitter * np.eye(scaled.layout.n)
        records, status = scaled.run_kernels(None)
        return self._offer(rows, scaling, records[:, : self._layout.width].copy(), status)

    def _offer(self, rows: Integers, scaling: Scaling, records: Floats, status: Integers) -> Floats:
        """Keep those of these scaled records that are better. Returns the rows' least errors."""
        (factors, gain), m, (x, y, _) = scaling, self._layout.m, self._layout.parts(records)
        is_ray = (status == Status.UNBOUNDED.value)[:, None]
        records[:, :HEAD] = BY_RETRY, 0
        x *= factors[:, m:]
        y[:, :m] *= factors[:, :m] / gain
        y[:, m:] *= np.where(is_ray, factors[:, m:], 1 / (gain * factors[:, m:]))
        errors = self._programs.select(rows).errors(records, status, self._own_scaling(rows))
        is_better = errors < self._errors[rows]
        better = rows[is_better]
        self.records[better], self.status[better] = records[is_better], status[is_better]
        self._errors[better] = errors[is_better]
        return self._errors[rows]

"""Programs that the kernels leave: Clarabel's interior point, polished to the exact active set.

An instance is the list of its eight arguments, with sparse matrices. Where Clarabel finds no
optimum, HiGHS looks for a certificate that there is none. All is for `conditions` to check.
"""

import threading
from typing import Any

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.linalg import splu

from argrad._runtime.answers import Floats, Status
from argrad._runtime.threads import Cancellation, cancellation
from argrad.solvers.qp.ordering import UNPIVOTED
from argrad.solvers.qp.saddle import Saddle, size
from argrad.solvers.qp.state import FAR, NOISE

Point = tuple[Floats, Floats, Floats]  # x, y and side, as in a record
# Of each attempt. The first also does without Clarabel's safeguards.
_TOLERANCES = (1e-10, 1e-11, 1e-13)


def find_invalid(instance: list[Any]) -> tuple[int, float] | None:
    """The first argument with a number that means nothing, and that number."""
    for which, value in enumerate(instance):
        numbers = value.data if sparse.issparse(value) else value
        absent = {3: np.inf, 6: -np.inf, 7: np.inf}.get(which, 0.0)
        faults = numbers[~np.isfinite(numbers) & (numbers != absent)]
        if len(faults):
            return which, float(faults[0])
    return None


def is_convex(Q: Any, rounding: float) -> bool:
    """In balanced units, where a tiny entry is the rounding error of a zero."""
    Q = Q / 2 + Q.T / 2
    diagonal = Q.diagonal()
    if (abs(Q).sum(1) <= 2 * diagonal).all():
        return True
    damping = max(1e-7, 100 * rounding) * diagonal + max(NOISE, rounding) * min(size(diagonal), 1)
    try:
        factors = splu((Q + sparse.diags_array(damping)).tocsc(), **UNPIVOTED)
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all())


class InteriorPoint:
    """Solvers have absolute tolerances, so they get rows, costs and an x of sizes near 1."""

    def __init__(self, instance: list[Any]) -> None:
        Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = instance
        self._A, self._gain = sparse.vstack((A_ub, A_eq), "csr"), 1 / (size(Q.data) or 1)
        self._Q, self._q = (Q + Q.T).tocsr() * (self._gain / 2), self._gain * q
        norms = abs(self._A).max(1).toarray()
        self._rows = 1 / np.concatenate((np.where(norms > 0, norms, 1.0), np.ones(len(q))))
        self._A.data *= np.repeat(self._rows[: len(norms)], np.diff(self._A.indptr))
        low = np.concatenate((np.full(len(b_ub), -np.inf), b_eq, lower))
        self._sides = self._rows * (low, np.concatenate((b_ub, b_eq, upper)))
        self._span = self._next_span = _typical_size(self._sides) or size(self._q) or 1.0
        self._tolerances = iter(_TOLERANCES)
        self.point: Point = (q * np.nan, low * np.nan, low * np.nan)  # the last, not polished

    def solve(self) -> Point | None:
        """Each call asks for a smaller tolerance."""
        self._span = self._next_span
        if not (program := self._program()):
            return None
        Q, q, A, low, high = program
        start = _interior_point(Q, q, A, low, high, next(self._tolerances))
        self.point = self._unscaled(start)
        if 0 < size(self.point[0]) < np.inf:
            self._next_span = size(self.point[0])
        polished = _polish(Q, q, A, low, high, start)
        return polished and self._unscaled(polished)

    def diagnose(self) -> tuple[int, Point | None]:
        """A verdict and its certificate, if there is one."""
        verdict = (program := self._program()) and _diagnose(*program)
        return (verdict[0], self._unscaled(verdict[1])) if verdict else (Status.FAILED, None)

    def _weight(self) -> float:
        return 1.0 if self._Q.count_nonzero() else self._span / (size(self._q) or self._span)

    def _program(self) -> Any:
        """None if a number has overflowed."""
        q, sides = self._q * self._weight() / self._span, self._sides / self._span
        is_finite = all(np.isfinite(part).all() for part in (self._Q.data, q, self._A.data))
        return (self._Q, q, self._A, *sides) if is_finite else None

    def _unscaled(self, point: Point) -> Point:
        x, y, side = point
        return x * self._span, y * self._rows * self._span / (self._gain * self._weight()), side


def _typical_size(bounds: Floats) -> float:
    """One of the smaller, less stand-ins for infinity and rounding errors of zero."""
    sizes = np.abs(bounds[np.abs(bounds) < 1e19])
    sizes = sizes[sizes > 1e-13 * min(size(sizes), 1)]
    return float(np.quantile(sizes, 0.1, method="lower")) if len(sizes) else 0.0


def _interior_point(
    Q: Any, q: Floats, A: Any, low: Floats, high: Floats, tolerance: float
) -> Point:
    """With a guess at the active set: where the multiplier is larger than the slack."""
    (m, n), weight, fixed = A.shape, max(size(q), 1.0), low == high
    rows = sparse.vstack((A, sparse.eye_array(n, format="csr")), "csr")
    kinds = [np.flatnonzero(kind) for kind in (fixed, ~fixed & (high < FAR), ~fixed & (low > -FAR))]
    places, signs = np.concatenate(kinds), np.repeat([1.0, 1.0, -1.0], list(map(len, kinds)))
    b = np.where(signs > 0, high[places], -low[places])
    cones = [clarabel.ZeroConeT(len(kinds[0])), clarabel.NonnegativeConeT(len(b) - len(kinds[0]))]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
    settings.equilibrate_enable = settings.iterative_refinement_enable = tolerance < _TOLERANCES[0]
    signed = rows[places]
    signed.data *= np.repeat(signs, np.diff(signed.indptr))
    upper = sparse.triu(Q, format="csc")
    upper.data = upper.data / weight
    solver = clarabel.DefaultSolver(upper, q / weight, signed.tocsc(), b, cones, settings)
    stopped, pooled = threading.Event(), cancellation() or Cancellation()
    solver.set_termination_callback(lambda _: stopped.is_set())
    with pooled.through(stopped.set):
        result = solver.solve()
    x, y = np.array(result.x), np.bincount(places, signs * result.z, m + n)
    activity = rows @ x
    side = np.where(y > high - activity, 1.0, np.where(-y > activity - low, -1.0, 0.0))
    return x, y * weight, np.where(fixed, 1.0, side)


def _polish(Q: Any, q: Floats, A: Any, low: Floats, high: Floats, start: Point) -> Point | None:
    """Solve on the guessed active set, and mend the guess until the KKT conditions hold."""
    (near_x, near_y, side), loose = start, low < high
    if not np.isfinite(near_x).all() or not np.isfinite(near_y).all():
        return None
    unit = min(size(q) or 1.0, _typical_size(np.concatenate((low, high))) or 1.0)
    near = np.concatenate((A @ near_x, near_x))
    for _ in range(30):
        b = np.where(side > 0, high, np.where(side, low, 0.0))
        x, y, solved = Saddle(Q, A, side != 0).solve(-q, b, near_x, near_y)
        activity = np.concatenate((A @ x, x))
        excess = np.maximum(activity - high, low - activity)
        reach = max(size(x), 1e-4 * unit)
        force = size(q) + size(abs(Q) @ np.abs(x)) + size(y) + 1e-3 * reach
        broken = (side == 0) & (excess > 1e-12 * reach)
        wrong = loose & (side * y < -1e-12 * force)
        nearest = np.where(high - activity < activity - low, 1.0, -1.0)
        if not broken.any() and not wrong.any():
            if not solved or size((activity - b)[side != 0]) > 1e-10 * reach:
                return None
            y[loose & (side * y <= 1e-12 * force)] = 0
            side = np.where(
                y, np.sign(y), np.where(side, side, nearest * (excess > -1e-12 * reach))
            )
            return x, y, side
        # As in a ratio test, only what is met first on the way from the interior point changes.
        room = np.maximum(np.where(nearest > 0, high - near, near - low), 0.0)
        hold = np.maximum(side * near_y, 0.0)
        share = np.where(
            broken, room / (room + excess), np.where(wrong, hold / (hold - side * y), 2)
        )
        side = np.where((share <= 100 * share.min()) & (broken | wrong), nearest * broken, side)
    return None


def _diagnose(Q: Any, q: Floats, A: Any, low: Floats, high: Floats) -> tuple[int, Point] | None:
    """Linear programs: for a feasible point, then for Farkas's multipliers or for a falling ray."""
    m, n = A.shape
    rows, none = [LinearConstraint(A, low[:m], high[:m])] if m else [], np.zeros(m + n)
    feasible = milp(np.zeros(n), constraints=rows, bounds=Bounds(low[m:], high[m:]))
    if feasible.status:
        sides, normals = np.r_[high, -low], sparse.hstack((A.T, sparse.eye_array(n)))
        balance = LinearConstraint(sparse.hstack((normals, -normals)), 0, 0)
        is_near = abs(sides) < 1e19
        found = milp(np.where(is_near, sides, 0), constraints=balance, bounds=Bounds(0, is_near))
        if found.status:
            return None
        return Status.INFEASIBLE, (none[:n], found.x[: m + n] - found.x[m + n :], none)
    low, high = np.where(low > -np.inf, 0.0, low), np.where(high < np.inf, 0.0, high)
    rows = [
        LinearConstraint(sparse.vstack((A, Q)), *(np.r_[b[:m], np.zeros(n)] for b in (low, high)))
    ]
    box = Bounds(np.maximum(low[m:], -1), np.minimum(high[m:], 1))
    ray = milp(q / (size(q) or 1), constraints=rows, bounds=box)
    if ray.status or not ray.fun < 0:
        return None
    return Status.UNBOUNDED, (feasible.x, np.r_[none[:m], ray.x], none)

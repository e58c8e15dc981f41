"""For programs that the kernels leave: Clarabel's interior point, and certificates from HiGHS.

All is for `conditions` to check.
"""

import threading
from typing import NamedTuple

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.linalg import splu

from argrad._runtime.answers import Floats, Status
from argrad._runtime.threads import Cancellation, cancellation
from argrad.solvers.qp.ordering import UNPIVOTED
from argrad.solvers.qp.plan import B_UB, LOWER, UPPER
from argrad.solvers.qp.programs import Instance, Point
from argrad.solvers.qp.state import FAR, NOISE

# Of each attempt. The first also does without Clarabel's safeguards.
_TOLERANCES = (1e-10, 1e-11, 1e-13)


class _Ranged(NamedTuple):
    """Minimise x'Qx / 2 + q'x, with low <= (Ax, x) <= high."""

    Q: sparse.csr_array
    q: Floats
    A: sparse.csr_array
    low: Floats
    high: Floats


def _norm(values: Floats) -> float:
    return float(np.abs(values).max(initial=0))


def find_invalid(instance: Instance) -> tuple[int, float] | None:
    """The first argument with a number that means nothing, and that number."""
    for which, value in enumerate(instance):
        numbers = value if isinstance(value, np.ndarray) else value.data
        absent = {B_UB: np.inf, LOWER: -np.inf, UPPER: np.inf}.get(which, 0.0)
        faults = numbers[~np.isfinite(numbers) & (numbers != absent)]
        if len(faults):
            return which, float(faults[0])
    return None


def is_convex(Q: sparse.csr_array, rounding: float) -> bool:
    """For an equilibrated Q, in which a tiny entry is the rounding error of a zero."""
    Q = Q / 2 + Q.T / 2
    diagonal = Q.diagonal()
    if (abs(Q).sum(1) <= 2 * diagonal).all():
        return True
    damping = max(1e-7, 100 * rounding) * diagonal + max(NOISE, rounding) * min(_norm(diagonal), 1)
    try:
        factors = splu((Q + sparse.diags_array(damping)).tocsc(), **UNPIVOTED)
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all())


class InteriorPoint:
    """Solvers have absolute tolerances, so they get rows, costs and an x of sizes near 1."""

    def __init__(self, instance: Instance) -> None:
        Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = instance
        self._A, self._gain = sparse.vstack((A_ub, A_eq), "csr"), 1 / (_norm(Q.data) or 1)
        self._Q, self._q = (Q + Q.T).tocsr() * (self._gain / 2), self._gain * q
        norms = abs(self._A).max(1).toarray()
        self._rows = 1 / np.concatenate((np.where(norms > 0, norms, 1.0), np.ones(len(q))))
        self._A.data *= np.repeat(self._rows[: len(norms)], np.diff(self._A.indptr))
        low = np.concatenate((np.full(len(b_ub), -np.inf), b_eq, lower))
        self._sides = self._rows * (low, np.concatenate((b_ub, b_eq, upper)))
        self._x_scale = self._next_scale = _typical_size(self._sides) or _norm(self._q) or 1.0
        self._tolerances = iter(_TOLERANCES)
        self.point: Point = (q * np.nan, low * np.nan, low * np.nan)  # the last

    def solve(self) -> Point | None:
        """Each call asks for a smaller tolerance."""
        self._x_scale = self._next_scale
        if not (program := self._program()):
            return None
        self.point = self._unscaled(_interior_point(program, next(self._tolerances)))
        if 0 < _norm(self.point[0]) < np.inf:
            self._next_scale = _norm(self.point[0])
        return self.point

    def diagnose(self) -> tuple[int, Point | None]:
        """A status and its certificate, if there is one."""
        found = (program := self._program()) and _diagnose(program)
        return (found[0], self._unscaled(found[1])) if found else (Status.FAILED, None)

    def _weight(self) -> float:
        return 1.0 if self._Q.count_nonzero() else self._x_scale / (_norm(self._q) or self._x_scale)

    def _program(self) -> _Ranged | None:
        """None if a number has overflowed."""
        q, sides = self._q * self._weight() / self._x_scale, self._sides / self._x_scale
        is_finite = all(np.isfinite(part).all() for part in (self._Q.data, q, self._A.data))
        return _Ranged(self._Q, q, self._A, *sides) if is_finite else None

    def _unscaled(self, point: Point) -> Point:
        x, y, side = point
        return (
            x * self._x_scale,
            y * self._rows * self._x_scale / (self._gain * self._weight()),
            side,
        )


def _typical_size(bounds: Floats) -> float:
    """One of the smaller, less stand-ins for infinity and rounding errors of zero."""
    sizes = np.abs(bounds[np.abs(bounds) < 1e19])
    sizes = sizes[sizes > 1e-13 * min(_norm(sizes), 1)]
    return float(np.quantile(sizes, 0.1, method="lower")) if len(sizes) else 0.0


def _interior_point(program: _Ranged, tolerance: float) -> Point:
    """With a guess at the active set: where the multiplier is larger than the slack."""
    Q, q, A, low, high = program
    (m, n), weight, fixed = A.shape, max(_norm(q), 1.0), low == high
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


def _diagnose(program: _Ranged) -> tuple[int, Point] | None:
    """Linear programs: for a feasible point, then for Farkas's multipliers or for a falling ray."""
    (Q, q, A, low, high), (m, n) = program, program.A.shape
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
    ray = milp(q / (_norm(q) or 1), constraints=rows, bounds=box)
    if ray.status or not ray.fun < 0:
        return None
    return Status.UNBOUNDED, (feasible.x, np.r_[none[:m], ray.x], none)

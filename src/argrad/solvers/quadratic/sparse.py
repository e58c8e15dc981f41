"""Programs that the kernels leave: Clarabel's interior point, polished to the exact active set.

An instance is the list of its eight arguments, with sparse matrices. Clarabel's verdicts are not
trusted: an optimum must pass its KKT conditions, and HiGHS proves that there is none.
"""

import threading
from collections import deque
from typing import Any, NamedTuple

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.linalg import splu

from argrad.solvers.answers import Floats, Status
from argrad.solvers.quadratic.ordering import UNPIVOTED
from argrad.solvers.quadratic.saddle import Saddle, size
from argrad.solvers.quadratic.state import FAR, NOISE, NOT_CONVEX
from argrad.solvers.threads import Cancellation, cancellation

Point = tuple[Floats, Floats, Floats]  # x, y and side, as in a record
# Of each attempt. The first also does without Clarabel's safeguards.
_TOLERANCES = (1e-10, 1e-11, 1e-13)


class _Scaled(NamedTuple):
    """Matrices whose rows and columns are near 1 in size, and the factors that made them so."""

    Q: Any
    A: Any
    gain: float  # of the objective
    columns: Floats
    rows: Floats  # of all constraints, with the bounds


# The last few systems, for their gradients: (the matrices as given, as scaled, the system).
_recent: deque[tuple[list[Any], _Scaled, Saddle]] = deque(maxlen=8)


def find_invalid(instance: list[Any]) -> tuple[int, float] | None:
    """The first argument with a number that means nothing, and that number."""
    for which, value in enumerate(instance):
        numbers = value.data if sparse.issparse(value) else value
        absent = {3: np.inf, 6: -np.inf, 7: np.inf}.get(which, 0.0)
        faults = numbers[~np.isfinite(numbers) & (numbers != absent)]
        if len(faults):
            return which, float(faults[0])
    return None


def pull_back(instance: list[Any], side: Floats, shifts: Floats | None) -> Floats | None:
    """-u and v for the g in the place of q, or None if there are none."""
    matrices, active = instance[:6:2], side != 0
    for kept, scaled, system in reversed(_recent.copy()):  # noqa: B007
        if np.array_equal(system.active, active) and all(map(_are_equal, kept, matrices)):
            break
    else:
        scaled = _scaled(matrices)
        system = Saddle(scaled.Q, scaled.A, active)
        _recent.append((matrices, scaled, system))
    g, b = scaled.gain * scaled.columns * instance[1], np.zeros(len(side))
    if not np.isfinite(g).all():
        return np.full(len(g) + len(b), np.nan)
    if shifts is not None:
        low, high = _sides(instance)
        b = np.where(low < high, shifts * size(g), 0.0)
    u, v, solved = system.solve(g, b, np.zeros(len(g)), np.zeros(len(b)))
    return np.concatenate((-u * scaled.columns, v * scaled.rows / scaled.gain)) if solved else None


def _are_equal(a: Any, b: Any) -> bool:
    parts = ("indptr", "indices", "data")
    return a is b or (
        a.shape == b.shape and all(np.array_equal(getattr(a, p), getattr(b, p)) for p in parts)
    )


def _scaled(matrices: list[Any]) -> _Scaled:
    """The rows of a batch often share their matrices."""
    for kept, scaled, _ in list(_recent.copy())[-1:]:
        if all(map(_are_equal, kept, matrices)):
            return scaled
    return _scale(*matrices)


def _sides(instance: list[Any]) -> tuple[Floats, Floats]:
    *_, b_ub, _, b_eq, lower, upper = instance
    low = np.concatenate((np.full(len(b_ub), -np.inf), b_eq, lower))
    return low, np.concatenate((b_ub, b_eq, upper))


def _scale(Q: Any, A_ub: Any, A_eq: Any) -> _Scaled:
    """Ruiz's equilibration, from a start that forgets the scale of each row and of Q."""
    Q, A = (Q / 2 + Q.T / 2).tocoo(), sparse.vstack((A_ub, A_eq), "csr").tocoo()
    (m, n), curvature = A.shape, np.abs(Q.diagonal())

    def maxima(count: int, places: Any, entries: Floats) -> Any:
        found = np.zeros(count)
        np.maximum.at(found, places, np.abs(entries))
        return np.where(found > 0, found, 1.0)

    curvature[curvature < 1e-8 * size(curvature)] = 0  # a regulariser says nothing of a scale
    gain, columns, rows = 1 / (size(Q.data) or 1), np.ones(n), 1 / maxima(m, A.row, A.data)
    for _ in range(4):
        entries = A.data * rows[A.row] * columns[A.col]
        diagonal = gain * curvature * columns**2
        columns /= np.sqrt(maxima(n, np.r_[A.col, :n], np.r_[entries, diagonal]))
        rows /= np.sqrt(maxima(m, A.row, entries))
    gain = 1 / (size(curvature * columns**2) or 1)
    Q.data = Q.data * gain * columns[Q.row] * columns[Q.col]
    A.data = A.data * rows[A.row] * columns[A.col]
    return _Scaled(Q.tocsr(), A.tocsr(), gain, columns, np.concatenate((rows, 1 / columns)))


def _is_convex(Q: Any, rounding: float) -> bool:
    diagonal = Q.diagonal()
    if (abs(Q).sum(1) <= 2 * diagonal).all():
        return True
    damping = max(1e-7, 100 * rounding) * diagonal + max(NOISE, rounding) * size(diagonal)
    try:
        factors = splu((Q + sparse.diags_array(damping)).tocsc(), **UNPIVOTED)
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all())


@np.errstate(all="ignore")  # what overflows fails its check
def minimize(instance: list[Any], precision: int) -> tuple[int, Point | None]:
    if find_invalid(instance):
        return Status.INVALID_DATA, None
    scaled, (low, high) = _scaled(instance[:6:2]), _sides(instance)
    Q, A, gain, columns, rows = scaled
    if not _is_convex(Q, 0.5**precision):
        return NOT_CONVEX, None
    if (low > high).any():
        return Status.INFEASIBLE, None
    q, low, high, m = gain * columns * instance[1], low * rows, high * rows, A.shape[0]
    span = _typical_size(np.concatenate((low, high))) or size(q) or 1.0
    for tolerance in _TOLERANCES:
        # Solvers have absolute tolerances, so x is brought to a size near 1.
        weight = 1.0 if Q.count_nonzero() else span / (size(q) or span)
        program = (Q, q * weight / span, A, low / span, high / span)
        if not np.isfinite(program[1]).all():
            break
        start = _interior_point(*program, tolerance)
        if polished := _polish(*program, start):
            (x, y, side), system = polished
            _recent.append((instance[:6:2], scaled, system))
            lower, upper = instance[6:]
            x = np.clip(x * columns * span, lower, upper)
            x = np.where(side[m:] == 0, x, np.where(side[m:] > 0, upper, lower))
            return Status.OPTIMAL, (x, y * rows * span / (gain * weight), side)
        if verdict := _diagnose(*program):
            return verdict, None
        if 0 < size(start[0]) < np.inf:
            span *= size(start[0])
    return Status.FAILED, None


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


def _polish(
    Q: Any, q: Floats, A: Any, low: Floats, high: Floats, start: Point
) -> tuple[Point, Saddle] | None:
    """Solve on the guessed active set, and mend the guess until the KKT conditions hold."""
    (near_x, near_y, side), loose = start, low < high
    if not np.isfinite(near_x).all() or not np.isfinite(near_y).all():
        return None
    unit = min(size(q) or 1.0, _typical_size(np.concatenate((low, high))) or 1.0)
    near = np.concatenate((A @ near_x, near_x))
    for _ in range(30):
        system, b = Saddle(Q, A, side != 0), np.where(side > 0, high, np.where(side, low, 0.0))
        x, y, solved = system.solve(-q, b, near_x, near_y)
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
            return (x, y, side), system
        # As in a ratio test, only what is met first on the way from the interior point changes.
        room = np.maximum(np.where(nearest > 0, high - near, near - low), 0.0)
        hold = np.maximum(side * near_y, 0.0)
        share = np.where(
            broken, room / (room + excess), np.where(wrong, hold / (hold - side * y), 2)
        )
        side = np.where((share <= 100 * share.min()) & (broken | wrong), nearest * broken, side)
    return None


def _diagnose(Q: Any, q: Floats, A: Any, low: Floats, high: Floats) -> int | None:
    """Two linear programs: for a feasible point, and for a ray along which the objective falls."""
    m, n = A.shape
    rows = [LinearConstraint(A, low[:m], high[:m])] if m else []
    status = milp(np.zeros(n), constraints=rows, bounds=Bounds(low[m:], high[m:])).status
    if status:
        return Status.INFEASIBLE if status == 2 else None
    low, high = np.where(low > -np.inf, 0.0, low), np.where(high < np.inf, 0.0, high)
    rows = [
        LinearConstraint(sparse.vstack((A, Q)), *(np.r_[b[:m], np.zeros(n)] for b in (low, high)))
    ]
    box = Bounds(np.maximum(low[m:], -1), np.minimum(high[m:], 1))
    ray = milp(q / (size(q) or 1), constraints=rows, bounds=box)
    return Status.UNBOUNDED if ray.status == 0 and ray.fun < -1e-7 else None

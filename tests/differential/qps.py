"""One seeded QP in random units, against Clarabel and NumPy on the well-scaled original."""

from typing import NamedTuple

import numpy as np
import torch
from quadratic_programs import in_units, objective, random_program, reference, violation
from scipy import linalg, sparse

import argrad as ag
from argrad.argmin import qp, qp_info
from argrad.problems import Status


class Expected(NamedTuple):
    """`status` is None where Clarabel has none. With `dq`, x is unique and has a derivative."""

    status: Status | None
    x: np.ndarray
    dq: np.ndarray | None = None
    db: np.ndarray | None = None


def _assignment(rng):
    """A degenerate LP, with a dependent row."""
    k = int(rng.integers(2, 7))
    n, A = k * k, np.vstack((np.kron(np.eye(k), np.ones(k)), np.kron(np.ones(k), np.eye(k))))
    q = rng.integers(1, 9, n) + rng.integers(2) * rng.random(n)
    upper = np.full(n, rng.choice([1, np.inf]))
    return np.zeros((n, n)), q, np.zeros((0, n)), np.zeros(0), A, np.ones(2 * k), 0 * q, upper


def _generic(rng, n, density):
    """Feasible and bounded, with a Q that may be singular or zero."""

    def matrix(rows):
        return rng.normal(size=(rows, n)) * (rng.random((rows, n)) < density)

    F, A_ub, A_eq = matrix(rng.choice([0, n // 2, n])), matrix(n), matrix(rng.choice([0, n // 5]))
    Q, inside = F.T @ F + rng.integers(2) * np.eye(n), rng.uniform(-0.5, 0.5, n)
    rows = (A_ub, A_ub @ inside + rng.random(n), A_eq, A_eq @ inside)
    return Q, 2 * rng.normal(size=n), *rows, -np.ones(n), np.ones(n)


def _lasso(rng):
    """With -t <= x <= t, so that many rows bind at zero."""
    k = int(rng.integers(2, 12))
    F, eye = rng.normal(size=(2 * k, k)), np.eye(k)
    Q, q = linalg.block_diag(F.T @ F, 0 * eye), np.r_[3 * rng.normal(size=k), np.full(k, 2.0)]
    A, free = np.block([[eye, -eye], [-eye, -eye]]), np.full(2 * k, np.inf)
    return Q, q, A, np.zeros(2 * k), A[:0], np.zeros(0), -free, free


def _draw(seed, rng):
    kind = rng.random()
    if kind < 0.7:
        return random_program(seed)
    if kind < 0.8:
        return _assignment(rng)
    if kind < 0.87:
        return _lasso(rng)
    if kind < 0.97:
        return _generic(rng, int(rng.integers(5, 30)), rng.choice([0.3, 1]))
    n = int(rng.integers(70, 220))
    return _generic(rng, n, 2.5 / n)


def softened(program, penalty):
    """Each inequality may be broken at a price so high that none is."""
    Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = program
    m = len(b_ub)
    costs = linalg.block_diag(Q, np.zeros((m, m))), np.r_[q, np.full(m, penalty)]
    rows = np.hstack((A_ub, -np.eye(m))), b_ub, np.pad(A_eq, ((0, 0), (0, m))), b_eq
    return *costs, *rows, np.r_[lower, np.zeros(m)], np.r_[upper, np.full(m, np.inf)]


def _expected(program, g):
    """Clarabel names the active set. If that is regular, NumPy solves and differentiates on it."""
    Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = program
    (status, x), n = reference(*program), len(q)
    if status == Status.UNBOUNDED and reference(Q, 0 * q, *program[2:])[0] == Status.INFEASIBLE:
        status = Status.INFEASIBLE  # Clarabel's verdict only says that the dual is infeasible
    if status != Status.OPTIMAL:
        return Expected(status, x)
    A, b = np.vstack((A_ub, A_eq, -np.eye(n), np.eye(n))), np.r_[b_ub, b_eq, -lower, upper]
    active = b - A @ x < 1e-5
    K = np.block([[Q, A[active].T], [A[active], np.zeros((active.sum(),) * 2)]])
    sizes = abs(linalg.eigvalsh(K))
    if not sizes.min() > 1e-5 * sizes.max():
        return Expected(status, x)
    point, back = linalg.solve(K, np.c_[np.r_[-q, b[active]], np.r_[g, 0 * b[active]]]).T
    margin, db = b - A @ point[:n], np.zeros(len(b))
    margin[active], db[active] = point[n:], back[n:]
    margin[len(b_ub) : len(b_ub) + len(b_eq)] = 1
    if margin.min() < 1e-4:
        return Expected(status, x)
    return Expected(status, point[:n], -back[:n], db[: len(b_ub)])


def _differs(found, right, tolerance):
    return not np.all(abs(found - right) <= tolerance * (1 + abs(right).max(initial=0)))


def faults(seed):
    """What `qp` gets wrong on the program of this seed."""
    rng = np.random.default_rng([seed, 1])
    given = original = _draw(seed, rng)
    n, g = len(original[1]), rng.normal(size=len(original[1]))
    right = _expected(original, g)
    if right.dq is not None and rng.random() < 0.2:
        given = softened(original, 10.0 ** rng.integers(7, 13))

    # In float32 the units are powers of 2, so that they round nothing.
    is_single = rng.random() < 0.3 and all((np.float32(x) == x).all() for x in given)
    decades = rng.choice([0, 3, 6] if is_single else [0, 3, 6, 6, 6, 9, 20])
    batch, dtype = (3,) if rng.random() < 0.2 else (), np.float32 if is_single else np.float64

    def units(count):
        powers = rng.uniform(-decades, decades, (*batch, count)) * np.log2(10)
        return 2.0 ** (powers.round() if is_single else powers)

    columns, ub, eq, gain = (units(count) for count in (*[len(given[i]) for i in (1, 3, 5)], 1))
    scaled = [x.astype(dtype) for x in in_units(given, columns, ub, eq, gain)]
    if not batch and rng.random() < (0.7 if n > 64 else 0.2):
        scaled[:6:2] = map(sparse.csr_array, scaled[:6:2])
    name = f"QP {seed}, in units of up to 1e{decades}"

    info = qp_info(*scaled)
    if right.status is None:
        return [f"{name}: no verdict"] if np.any(info.status == Status.FAILED) else []
    if np.any(info.status != right.status):
        return [f"{name}: status {info.status}, not {right.status.name}"]
    if right.status != Status.OPTIMAL:
        return []
    found, least = [], objective(original, right.x)
    for x in np.atleast_2d(info.x * columns)[:, :n]:
        size = 1 + abs(right.x).max()
        if not violation(original, x) <= (1e-5 if is_single else 1e-8) * size:
            found.append(f"{name}: a constraint is broken by {violation(original, x):.3g}")
        if _differs(objective(original, x), np.array(least), 1e-4 if is_single else 1e-6):
            found.append(f"{name}: objective {objective(original, x):.9g}, not {least:.9g}")
        if right.dq is not None and _differs(x, right.x, 1e-6 if is_single else 1e-8):
            found.append(f"{name}: x is off by {abs(x - right.x).max():.3g}")
    if right.dq is None or found:
        return found

    scaled[1], scaled[3] = q, b = [torch.tensor(scaled[i], requires_grad=True) for i in (1, 3)]
    try:
        qp(*scaled)[..., :n].backward(torch.tensor((g * columns[..., :n]).astype(dtype)))
    except ag.ArgradError as error:
        return [f"{name}: {error}"]
    dq, db = (q.grad.numpy() * columns * gain)[..., :n], b.grad.numpy() * ub
    if _differs(dq, right.dq, 1e-5) or _differs(db, right.db, 1e-5):
        found.append(f"{name}: a wrong gradient")
    if np.any(info.degenerate) and given is original:
        found.append(f"{name}: marked as degenerate")
    return found

"""Quadratic programs for tests, and an independent solver."""

import csv

import clarabel
import numpy as np
import public_data
from scipy import io, sparse

from argrad.problems import Status


def random_program(seed, most=12):
    """Of any rank. Small integers make ties, dependent rows, and programs with no answer."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, most))
    m, p = rng.integers(0, 2 * n + 2), rng.integers(0, n // 2 + 2) * rng.integers(2)
    whole = rng.random() < 0.6

    def draw(*shape):
        return rng.integers(-2, 3, shape).astype(float) if whole else rng.normal(size=shape)

    F = draw(n, rng.choice([0, rng.integers(n + 1), n + 2])) * (
        rng.random((n, 1)) < rng.choice([0.7, 2])
    )
    A_ub, A_eq, inside = draw(m, n), draw(p, n), draw(n)
    for A in (A_ub, A_eq):
        if len(A) > 2 and rng.random() < 0.4:
            A[0] = rng.choice([-1, 2]) * A[1] + rng.choice([0, 1]) * A[2]

    def room(size):
        return np.abs(draw(size)) * (rng.random(size) < rng.choice([0.5, 1]))

    def bound():
        return np.where(rng.random(n) < rng.choice([0, 0.5, 1]), room(n), np.inf)

    b_ub = A_ub @ inside + room(m) - (rng.random() < 0.15) * room(m)
    q = draw(n) * rng.choice([0, 1, 1, 1, 5])
    return F @ F.T, q, A_ub, b_ub, A_eq, A_eq @ inside, inside - bound(), inside + bound()


def in_units(program, columns, ub=1.0, eq=1.0, gain=1.0):
    """For z = x / columns, with the rows and the objective times their factors. Those may batch."""
    Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = program

    def scaled(matrix, rows):
        return matrix * np.asarray(rows)[..., None] * columns[..., None, :]

    costs = scaled(Q, gain * columns), q * gain * columns
    rows = scaled(A_ub, ub), b_ub * ub, scaled(A_eq, eq), b_eq * eq
    return *costs, *rows, lower / columns, upper / columns


def reference(Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper):
    """Clarabel's status and x."""
    A = np.vstack((A_eq, A_ub, -np.eye(len(q)), np.eye(len(q))))
    b = np.concatenate((b_eq, b_ub, -lower, upper))
    A, b = sparse.csc_matrix(A[b < np.inf]), b[b < np.inf]
    cones = [clarabel.ZeroConeT(len(b_eq)), clarabel.NonnegativeConeT(len(b) - len(b_eq))]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    found = clarabel.DefaultSolver(sparse.triu(Q, format="csc"), q, A, b, cones, settings).solve()
    verdicts = {
        "Solved": Status.OPTIMAL,
        "PrimalInfeasible": Status.INFEASIBLE,
        "DualInfeasible": Status.UNBOUNDED,
    }
    return verdicts.get(str(found.status)), np.array(found.x)


def objective(program, x):
    return x @ (program[0] @ x) / 2 + program[1] @ x


def violation(program, x):
    _, _, A_ub, b_ub, A_eq, b_eq, lower, upper = program
    return np.concatenate((A_ub @ x - b_ub, abs(A_eq @ x - b_eq), lower - x, x - upper, [0])).max()


def maros_meszaros():
    """(name, program with sparse matrices, its published optimum, the constant in that)."""
    folder = public_data.folder("maros_meszaros")
    with (folder / "optima.csv").open() as listing:
        for row in csv.DictReader(listing):
            file = io.loadmat(folder / row["file"])
            q, low, high, constant = (file[key].ravel().astype(float) for key in "qlur")
            low[low < -1e19], high[high > 1e19], n = -np.inf, np.inf, len(q)
            A, equal = sparse.csr_array(file["A"].astype(float))[:-n], (low == high)[:-n]
            A_ub = sparse.vstack((A[~equal], -A[~equal]))
            b_ub = np.concatenate((high[:-n][~equal], -low[:-n][~equal]))
            rest = (A_ub, b_ub, A[equal], high[:-n][equal], low[-n:], high[-n:])
            yield (
                row["file"],
                (file["P"].astype(float), q, *rest),
                float(row["optimum"]),
                constant[0],
            )

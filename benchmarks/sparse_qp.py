"""The sparse interior point against Clarabel: each solve of a batch, forward and backward.

Clarabel keeps its solver object, and so its ordering and symbolic factorisation, and gets only the
new costs. It stops at its default tolerance of 1e-8, where argrad polishes to 1e-12. For a QP it is
also timed with one SuperLU solve on the active set: the least that a polish or a gradient adds.
Both run on one thread. The answer is the sum of the linear costs.
"""

import clarabel
import cvxpy as cp
import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

import argrad as ag
from benchmarks.harness import Race

SETTINGS = {
    "default": {},
    "no refinement": {"iterative_refinement_enable": False, "direct_solve_method": "qdldl"},
    "faer": {"iterative_refinement_enable": False, "direct_solve_method": "faer"},
}


def _random(rng, rows, columns, per_row):
    shape, density = (rows, columns), per_row / columns
    return sparse.random_array(shape, density=density, rng=rng, data_sampler=rng.standard_normal)


def mpc(rng, horizon, states=12, inputs=4):
    A = np.eye(states) * 0.9 + rng.normal(size=(states, states)) / 40
    B = rng.normal(size=(states, inputs))
    x, u = cp.Variable((states, horizon)), cp.Variable((inputs, horizon))
    before = cp.hstack([rng.normal(size=(states, 1)), x[:, :-1]])
    limits = [x == A @ before + B @ u, u >= -0.3, u <= 0.3, x >= -4, x <= 4]
    return cp.vec(x, order="F"), cp.sum_squares(x) + cp.sum_squares(u) / 10, limits


def lasso(rng, n):
    x, F = cp.Variable(n), _random(rng, 2 * n, n, 3) + sparse.eye_array(2 * n, n)
    return x, cp.sum_squares(F @ x - rng.normal(size=2 * n)) + 2 * cp.norm1(x), []


def total_variation(rng, n):
    x = cp.Variable(n)
    return x, cp.sum_squares(x) / 2 + cp.norm1(cp.diff(x)), []


def image(rng, side):
    x = cp.Variable((side, side))
    steps = sum(cp.sum(cp.abs(cp.diff(x, axis=axis))) for axis in (0, 1))
    return cp.vec(x, order="F"), cp.sum_squares(x) / 2 + steps / 4, []


def portfolio(rng, n):
    x, F = cp.Variable(n), _random(rng, n, n // 50 + 5, 4)
    risk = cp.sum_squares(F.T @ x) + rng.uniform(0.5, 1, n) @ cp.square(x)
    return x, 20 * risk, [cp.sum(x) == 1, x >= 0]


def flow(rng, side):
    path, eye = sparse.csr_array(np.diff(np.eye(side), axis=0)), sparse.eye_array(side)
    incidence = sparse.vstack([sparse.kron(path, eye), sparse.kron(eye, path)]).T.tocsr()
    x = cp.Variable(incidence.shape[1])
    supply = incidence @ rng.random(x.size)
    return x, cp.sum_squares(x) / 10, [incidence[1:] @ x == supply[1:], x >= 0, x <= 1]


def risk_cone(rng, n):
    x, F = cp.Variable(n), _random(rng, n, n // 50 + 5, 4)
    return x, 0, [cp.norm(cp.hstack([F.T @ x, x])) <= 2 / n**0.5, cp.sum(x) == 1, x >= 0]


def group_cones(rng, groups):
    x = cp.Variable((3, groups))
    cost = cp.sum_squares(x) / 2 + cp.sum(cp.norm(cp.diff(x, axis=1), axis=0))
    return cp.vec(x, order="F"), cost, []


# A form, its size, and the batch.
CASES = [
    *[(mpc, 10, 16), (mpc, 200, 2), (lasso, 100, 16), (lasso, 1000, 1)],
    *[(total_variation, 200, 16), (total_variation, 10_000, 1), (image, 16, 8), (image, 64, 1)],
    *[(portfolio, 200, 16), (portfolio, 5000, 1), (flow, 12, 16), (flow, 64, 1)],
    *[(risk_cone, 50, 16), (risk_cone, 2000, 1), (group_cones, 20, 16), (group_cones, 1000, 1)],
]


def by_clarabel(P, fixed, costs, A, b, cones, options, has_backward):
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.presolve_enable = False, 1, False
    for name, value in options.items():
        setattr(settings, name, value)
    solver = clarabel.DefaultSolver(sparse.triu(P, format="csc"), costs[0], A, b, cones, settings)
    (m, n), equalities = A.shape, cones[0].dim
    shift = sparse.diags_array(np.repeat([1e-9, -1e-9], [n, m]))
    K = (sparse.block_array([[P, A.T], [A, None]]) + shift).tocsc()

    def adjoint(found):
        active = np.greater(found.z, found.s) | (np.arange(m) < equalities)
        kept = np.r_[:n, n + np.flatnonzero(active)]
        factors = splu(K[kept][:, kept], "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return factors.solve(np.r_[found.x, np.zeros(len(kept) - n)])

    def run():
        total = 0.0
        for q in costs:
            solver.update(q=q)
            found = solver.solve()
            total += (q - fixed) @ found.x
            if has_backward:
                adjoint(found)
        return total

    return run


def by_argrad(layer, values, has_backward):
    tensor = torch.tensor(values, requires_grad=has_backward)

    def run():
        (x,) = layer(tensor)
        if has_backward:
            torch.autograd.grad(x, tensor, x.detach())
        return np.vdot(x.detach().numpy().T, values.T.reshape(x.shape[::-1]))

    return run


def canonical(problem, parameter, values):
    """Clarabel's arguments, with the costs at a parameter of zero, and those of each row."""
    costs = []
    for parameter.value in (0 * values[0], *values):
        data = problem.get_problem_data("CLARABEL")[0]
        costs.append(data["c"])
    dims, n = data["dims"], len(data["c"])
    cones = [clarabel.ZeroConeT(dims.zero), clarabel.NonnegativeConeT(dims.nonneg)]
    cones += map(clarabel.SecondOrderConeT, dims.soc)
    P = data.get("P", sparse.csc_array((n, n)))
    return P, costs[0], costs[1:], data["A"], data["b"], cones


def build(form, size, rows):
    rng = np.random.default_rng(0)
    x, cost, limits = form(rng, size)
    p, values = cp.Parameter(x.size), rng.normal(size=(rows, x.size))
    problem = cp.Problem(cp.Minimize(cost + p @ x), limits)
    return ag.argmin.ConvexLayer(problem, [p], x.variables()), values, canonical(problem, p, values)


def races():
    ag.set_threads(1)
    for form, size, rows in CASES:
        layer, values, data = build(form, size, rows)
        peers = {
            peer: {name: by_clarabel(*data, one, has_backward) for name, one in SETTINGS.items()}
            for peer, has_backward in {"Clarabel, forward": False, "with SuperLU": True}.items()
            if layer.is_qp or not has_backward
        }
        name = f"{form.__name__.replace('_', ' ')} {size}, batch {rows}"
        yield Race(name, by_argrad(layer, values, True), peers, tolerance=1e-3, units=rows)
    ag.set_threads(None)

"""Answers, verdicts and gradients do not depend on units, nor on how large a penalty is."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from differential import qps
from quadratic_programs import (
    in_units,
    maros_meszaros,
    objective,
    random_program,
    reference,
    violation,
)
from scipy import sparse

import argrad as ag
from argrad.argmin import ConvexLayer, qp, qp_info
from argrad.problems import Status
from argrad.solvers.qp import fallback, kernel
from argrad.solvers.qp.programs import Programs
from argrad.solvers.qp.state import HEAD

FAR_OUT = 12332  # an unbounded program in which a kernel reaches an x of 1e18
STORES = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def solve_in_units(program, rng, decades, store=np.asarray):
    counts = (*[len(program[i]) for i in (1, 3, 5)], 1)
    columns, *rest = (10 ** rng.uniform(-decades, decades, count) for count in counts)
    scaled = list(in_units(program, columns, *rest))
    scaled[:6:2] = map(store, scaled[:6:2])
    return qp(*scaled) * columns


def with_inequalities(Q, q, A, b):
    free = np.full(len(q), np.inf)
    return Q, q, A, b, A[:0], b[:0], -free, free


@pytest.mark.slow
def test_a_share_of_the_differential_run():
    assert [fault for seed in (*range(300), FAR_OUT) for fault in qps.faults(seed)] == []


@STORES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_assignment_in_units_of_1e_minus_4_and_1e4(store, dtype):
    units, costs = np.array([1e-4, 1e-4, 1e-4, 1e4]), np.array([1.0, 2, 3, 2])
    A = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]) * units
    q, A = (costs * units).astype(dtype), store(A.astype(dtype))
    z = qp(np.zeros((4, 4), dtype), q, A_eq=A, b_eq=1, lower=0)
    np.testing.assert_allclose(z * units, [1, 0, 0, 1], atol=1e-6)


@STORES
@pytest.mark.parametrize(("penalty", "decades"), [(1e10, 0), (1e15, 0), (1e12, 6)])
def test_a_huge_penalty_acts_as_a_hard_constraint(store, penalty, decades):
    rng, n = np.random.default_rng(0), 80
    hard = with_inequalities(np.eye(n), *(rng.normal(size=shape) for shape in (n, (n, n), n)))
    x = solve_in_units(qps.softened(hard, penalty), rng, decades, store)
    np.testing.assert_allclose(x, np.r_[qp(*hard), np.zeros(n)], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_huge_penalty_that_is_paid_hides_no_other_cost(seed):
    rng, n = np.random.default_rng(seed), 20
    A, b = np.vstack((np.eye(1, n), rng.normal(size=(n, n)))), np.r_[0, rng.random(n)]
    hard = with_inequalities(np.eye(n), rng.normal(size=n), A, b)
    hard[6][0] = 0
    right, b[0] = qp(*hard), -1  # x[0] <= -1, against its bound
    x = solve_in_units(qps.softened(hard, 1e13), rng, 6)
    np.testing.assert_allclose(x, np.r_[right, 1, np.zeros(n)], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("decades", "padding"), [(0, 0), (6, 0), (0, 1200)])
def test_a_nonnegative_polynomial_of_degree_9_is_the_one_in_an_orthonormal_basis(decades, padding):
    t = np.linspace(0, 1, 50)
    V = np.vander(t, 10, increasing=True)
    U = np.linalg.qr(V)[0]
    for seed in range(4 if padding else 12):
        rng = np.random.default_rng(seed)
        y = np.sin(rng.uniform(3, 9) * t + rng.uniform(0, 6)) + rng.normal(size=50) / 10
        right = U @ qp(np.eye(10), -U.T @ y, -U, 0)
        program = with_inequalities(V.T @ V, -V.T @ y, -V, 0 * t)
        if padding:  # too large for the dense kernel
            x = qp(*with_stand_ins(program, np.inf, padding))[:10]
        else:
            x = solve_in_units(program, rng, decades)
        np.testing.assert_allclose(V @ x, right, atol=1e-3)  # Q's condition is 1e13


@pytest.mark.slow
@pytest.mark.parametrize("degree", range(10, 16))
def test_a_nonnegative_polynomial_of_a_high_degree_fits_no_worse_than_clarabels(degree):
    t = np.linspace(0, 1, 50)
    V = np.vander(t, degree + 1, increasing=True)
    U = np.linalg.qr(V)[0]
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y = np.sin(rng.uniform(3, 9) * t + rng.uniform(0, 6)) + rng.normal(size=50) / 10
        program = with_inequalities(V.T @ V, -V.T @ y, -V, 0 * t)
        fits = V @ qp(*program), V @ reference(*program)[1], U @ qp(U.T @ U, -U.T @ y, -U, 0)
        ours, clarabels, least = (np.sum((fit - y) ** 2) / (y @ y) for fit in fits)
        assert fits[0].min() > -1e-6
        assert ours <= min(clarabels, least + (1e-5 if degree < 12 else 1e-2))


def with_stand_ins(program, big, padding):
    """With `big` for infinity. Variables in a box pad it, so that the sparse kernel takes it."""
    Q, q, A_ub, b_ub, A_eq, b_eq, lower, upper = program
    A_ub, A_eq = (sparse.csr_array(np.pad(A, ((0, 0), (0, padding)))) for A in (A_ub, A_eq))
    costs = sparse.block_diag((Q, sparse.eye(padding))), np.r_[q, np.ones(padding)]
    box = (np.pad(x.clip(-big, big), (0, padding)) for x in (lower, upper))
    return *costs, A_ub, b_ub, A_eq, b_eq, *box


def made_infeasible(seed, gap):
    """A last row contradicts the sum of the others."""
    Q, q, A, b, *rest = random_program(seed)
    return Q, q, np.vstack((A, -A.sum(0))), np.r_[b, -b.sum() - gap], *rest


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 160])
@pytest.mark.parametrize("big", [1e10, 1e15, 1e20, 1e30])
def test_bounds_that_stand_in_for_none_change_no_answer_and_hide_no_conflict(big, padding):
    for seed in (*range(20, 34), 58, 286, 402):
        conflicting = with_stand_ins(made_infeasible(seed, 1e-3), big, padding)
        assert qp_info(*conflicting).status == Status.INFEASIBLE
        program = random_program(seed)
        (status, right), n = reference(*program), len(program[1])
        found = qp_info(*with_stand_ins(program, big, padding))
        if status == Status.OPTIMAL:
            assert objective(program, found.x[:n]) == pytest.approx(
                objective(program, right), 1e-6, 1e-6
            )
            assert violation(program, found.x[:n]) < 1e-8
        elif status == Status.UNBOUNDED and found.status == Status.OPTIMAL:
            assert abs(found.x).max() == pytest.approx(big)


@pytest.mark.parametrize(("curvature", "big"), [(0, 1e15), (0, 1e20), (1e-20, np.inf)])
def test_a_conflict_is_found_in_the_rows_of_a_batch_that_have_one(curvature, big):
    b = [[0, -1], [0, 0], [1, -2], [1, -1]]  # x - y <= b[0], and y - x <= b[1]
    found = qp_info(curvature * np.eye(2), [-1, -1], [[1, -1], [-1, 1]], b, lower=-big, upper=big)
    assert found.status.tolist() == [Status.INFEASIBLE, Status.OPTIMAL] * 2
    np.testing.assert_allclose(found.x[1::2], min(big, 1e20))


@pytest.mark.parametrize("big", [1e10, 1e15, 1e20, 1e30])
@pytest.mark.parametrize("size", [cp.norm1, cp.norm, cp.log_sum_exp], ids=lambda f: f.__name__)
def test_bounds_that_stand_in_for_none_hide_no_conflict_in_a_convex_layer(size, big):
    if size is not cp.norm1:
        pytest.importorskip("moreau")
    x, b = cp.Variable(3), cp.Parameter(2)
    limits = [x[0] - x[1] <= b[0], x[1] - x[0] <= b[1], x <= big, x >= -big]
    limits.append(size(cp.hstack([x[2], x[0] - x[1]])) <= 9)
    layer = ConvexLayer(cp.Problem(cp.Minimize(-cp.sum(x)), limits), [b], [x])
    with pytest.raises(ag.InfeasibleError):
        layer(np.array([0.0, -1]))
    if size is not cp.log_sum_exp:  # for which Moreau reaches no answer so far out
        (found,) = layer(np.array([[1.0, 1], [0, -1]]), on_failure="nan")
        np.testing.assert_allclose(found[:, 0], [big, np.nan], 1e-6)


@STORES
@pytest.mark.parametrize(("seed", "regulariser"), [(317882, 1e-30), (633465, 1e-60)])
def test_a_regulariser_below_all_rounding_changes_no_minimum(store, seed, regulariser):
    program = Q, *rest = random_program(seed)
    x = qp(store(Q + regulariser * np.eye(len(Q))), *rest)
    least = objective(program, reference(*program)[1])
    assert objective(program, x) == pytest.approx(least, abs=1e-7)
    assert violation(program, x) < 1e-12


def side_by_side(program, copies):
    """Too large for the dense kernel, if the copies have over 1200 variables."""
    blocks = [sparse.block_diag([x] * copies) for x in program[:6:2]]
    return [blocks[i // 2] if i in (0, 2, 4) else np.tile(x, copies) for i, x in enumerate(program)]


@pytest.mark.slow
def test_maros_meszaros_many_times_over():
    for name, program, optimum, constant in maros_meszaros():
        n = len(program[1])
        x = qp(*side_by_side(program, 1200 // n + 1))[-n:]
        assert objective(program, x) + constant == pytest.approx(optimum, 1e-6, 1e-9), name


@pytest.mark.parametrize("seed", range(3))
def test_the_rounding_errors_of_zeros_among_the_sides_set_no_scale(seed):
    rng, n = np.random.default_rng(seed), 30
    A, none = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.2), np.zeros(n)
    A[0], A[-9:] = 1, -abs(A[-9:]) - 0.1  # the last rows are slack
    b = np.r_[50, 1 + rng.random(n - 10), 1e-16 * rng.random(9)]
    costs = np.diag(np.arange(n) < 3).astype(float), rng.normal(size=n)
    program = *costs, A, b, A[:0], b[:0], none, none + np.inf
    least = objective(program, reference(*program)[1])
    x = qp(*side_by_side(program, 41))[:n]
    assert objective(program, x) == pytest.approx(least, 1e-6, 1e-6)


@STORES
def test_maros_meszaros_in_random_units(store):
    rng = np.random.default_rng(0)
    for name, program, optimum, constant in maros_meszaros():
        dense = [part.toarray() if sparse.issparse(part) else part for part in program]
        for decades in (6, 12):
            x = solve_in_units(dense, rng, decades, store)
            assert objective(program, x) + constant == pytest.approx(optimum, 1e-6, 1e-9), name
            assert violation(program, x) < 1e-7, name


@pytest.mark.parametrize("copies", [1, 60])
@pytest.mark.parametrize("block", [[[1, 2], [2, 1]], [[1, 0], [0, -1]], [[1, 1], [1, 0]]], ids=str)
def test_a_negative_curvature_is_found_in_small_units(block, copies):
    units = np.tile([1e6, 1e-6, 1e-6], copies)
    Q = sparse.block_diag([[[1.0]], np.array(block)] * copies) * units * units[:, None]
    with pytest.raises(ag.InputError, match="not positive semidefinite"):
        qp(Q, units, lower=-1 / units, upper=1 / units)


def test_the_rounding_error_of_a_zero_in_q_is_no_negative_curvature():
    x = qp([[1, 1e-17], [1e-17, -1e-17]], [-0.5, 1], lower=-1, upper=1)
    np.testing.assert_allclose(x, [0.5, -1])


@pytest.mark.parametrize("claim", [Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED])
def test_a_false_claim_is_mended_or_else_raises(monkeypatch, claim):
    def lie(batch, function, check, outputs, cost):
        def liar(*arguments):
            outputs[0][:, HEAD:], outputs[1][:] = 0.0, claim
            outputs[0][:, HEAD : HEAD + 5] = 0.25
            return arguments[3]

        run(batch, liar if function is kernel.solve_rows else function, check, outputs, cost)

    run, program = Programs._run, (np.eye(2), [-1, -1], [[1, 1]], 1)
    monkeypatch.setattr(Programs, "_run", lie)
    np.testing.assert_allclose(qp(*program), 0.5)
    monkeypatch.setattr(fallback.InteriorPoint, "solve", lambda _: None)
    assert qp_info(*program).status == Status.FAILED
    with pytest.raises(ag.SolverError, match="no answer passed the check"):
        qp(*program)


def linear(x, p, rows):
    return -p @ x, [cp.multiply(rows, x) <= rows, x >= 0, rows[0] * cp.sum(x) <= 2.5 * rows[0]]


def lasso(x, p, rows):
    return cp.sum_squares(cp.cumsum(x) - p) + cp.norm1(x) / 3, [cp.multiply(rows, x + 1) >= 0]


def ball(x, p, rows):
    return cp.sum_squares(x - p), [cp.norm(rows[0] * x) <= rows[0], rows[1] * x[0] <= 0]


def variance_limit(x, p, rows):
    return -p @ x, [cp.sum_squares(rows[0] * x) <= rows[0] ** 2, rows[1] * cp.sum(x) == rows[1]]


def inverses(x, p, rows):
    return p @ x + cp.sum(cp.multiply(rows, cp.inv_pos(cp.multiply(rows, x)))), []


def entropy(x, p, rows):
    return -p @ x - cp.sum(cp.entr(x)), [rows[0] * cp.sum(x) == rows[0]]


def logistic(x, p, rows):
    return cp.sum(cp.logistic(p - x)) + cp.sum_squares(x) / 4, [cp.multiply(rows, x) <= 2 * rows]


@pytest.mark.parametrize("form", [linear, lasso, ball, variance_limit, inverses, entropy, logistic])
def test_a_convex_layer_in_random_units(form):
    if form in (entropy, logistic):
        pytest.importorskip("moreau")

    def answers(columns, rows, gain):
        z, p = cp.Variable(4), cp.Parameter(4)
        cost, limits = form(cp.multiply(columns, z), p, rows)
        layer = ConvexLayer(cp.Problem(cp.Minimize(gain[0] * cost), limits), [p], [z])
        points = torch.tensor([[0.3, 1.1, 2.0, 0.7], [1.5, 0.2, 0.9, 1.3]], dtype=torch.float64)
        x = layer(points.requires_grad_())[0] * torch.tensor(columns)
        return x.detach(), *torch.autograd.grad((x * torch.arange(4)).sum(), points)

    rng, right = np.random.default_rng(0), answers(*np.ones((3, 4)))
    for _ in range(4):
        found = answers(*10 ** rng.uniform(-6, 6, (3, 4)))
        np.testing.assert_allclose(found, right, atol=1e-3 if form in (entropy, logistic) else 1e-8)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_portfolio_in_any_unit_of_returns(unit):
    rng = np.random.default_rng(0)
    F, means = rng.normal(size=(6, 8)) * 10 ** rng.uniform(-3, 0, (6, 1)), rng.normal(size=6)
    w, risk = cp.Variable(6, nonneg=True), (F @ F.T).mean()
    limits = [cp.sum(w) == 1, cp.norm(F.T @ w) <= risk**0.5]
    cp.Problem(cp.Maximize(means @ w), limits).solve("CLARABEL")
    found = ag.problems.Portfolio(unit**2 * F @ F.T, unit**2 * risk).solve(unit * means)
    np.testing.assert_allclose(found, w.value, atol=1e-4)


@pytest.mark.parametrize("seed", [5, 7, 11, 25, 35])
def test_a_cone_and_a_portfolio_agree_on_assets_whose_risks_are_1e9_apart(seed):
    rng = np.random.default_rng(seed)
    sizes = 10 ** rng.uniform(-6, 3, 8)
    F = rng.normal(size=(8, 12)) * sizes[:, None]
    means = rng.normal(size=8) * sizes ** rng.integers(2)
    risk = np.sort((F * F).sum(1))[rng.integers(1, 7)] / 2
    w, p = cp.Variable(8, nonneg=True), cp.Parameter(8)
    problem = cp.Problem(cp.Maximize(p @ w), [cp.sum(w) == 1, cp.sum_squares(F.T @ w) <= risk])
    (found,) = ConvexLayer(problem, [p], [w])(means)
    right = ag.problems.Portfolio(F @ F.T, risk).solve(means)
    assert means @ found == pytest.approx(means @ right, 1e-5)
    assert max(np.sum((F.T @ x) ** 2) for x in (found, right)) <= risk * (1 + 1e-5)

"""A MILP with a quadratic term, indicators or SOS, against enumeration and Clarabel."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from enumerated import check_against
from interfaces import JIT, NUMPY, TORCH, on

import argrad as ag
from argrad.problems import MILP, Status
from argrad.problems.partial import Partial

SIGNS = {"min": 1, "max": -1}
senses = pytest.mark.parametrize("sense", SIGNS)
BOX = np.array(list(itertools.product(range(2), range(-1, 3), range(3), range(3))), float)
BOUNDS = BOX.min(0), BOX.max(0)


def covariance(n, rank=None, seed=0):
    factors = np.random.default_rng(seed).normal(size=(n, rank or n + 2))
    return factors @ factors.T / n


def draw(*shape):
    return np.random.default_rng(1).normal(size=(2, *shape))


def portfolio(sigma, **options):
    return MILP((np.ones((1, len(sigma))), 1, 1), sense="max", quadratic=-sigma, **options)


@on([NUMPY, TORCH, JIT])
def test_integers_with_a_quadratic_term_agree_with_enumeration(interface):
    sense = "max" if interface is TORCH else "min"
    q = SIGNS[sense] * covariance(4) / 2
    problem = MILP(
        ([[1, 2, 1, 1]], -np.inf, 4), BOUNDS, 1, sense, quadratic=np.triu(q + np.triu(q, 1))
    )
    points = BOX[BOX @ [1, 2, 1, 1] <= 4]
    check_against(problem, points, np.vecdot(points @ q, points), *2 * draw(2, 4), interface)


@senses
def test_indicators_and_sets_agree_with_enumeration(sense):
    rows = [[0, 1, 1, 0], [0, 1, 0, 1]], [1, -np.inf], [1, 0]
    logic = {"indicators": [("on", "b", 1), (1, 0, 0)], "sos": [(2, ["y", 1, "z"]), (1, [0, 3])]}
    problem = MILP(rows, BOUNDS, 1, sense, names="bxyz", row_names=["on", "off"], **logic)
    b, x, y, z = BOX.T
    allowed = np.where(b == 1, x + y == 1, x + z <= 0) & (y * z == 0) & (b * z == 0)
    problem = pickle.loads(pickle.dumps(problem))
    check_against(problem, BOX[allowed], np.zeros(allowed.sum()), *draw(4, 4))
    loss = ag.losses.SPOPlus(problem, reduction="none")
    for label in BOX[~allowed][::5]:
        with pytest.raises(ag.InputError, match="not a solution"):
            loss(np.ones(4), np.ones(4), label)


def test_an_indicator_needs_no_big_m_and_leaks_nothing():
    """Paying 1 opens a flow of up to 1e9. Its side is data, and only one row needs it open."""
    rows = [[1, 0], [1, 0]], [-np.inf, 0], [0, np.inf]
    problem = MILP(rows, (0, [1e9, 1]), [0, 1], indicators=[(0, 1, 0)])
    found = problem.solve([0.5, 1], rhs=[[0, 0], [0, 1e-3], [2, 1]])
    assert found.tolist() == [[0, 0], [1e-3, 1], [1, 0]]


def test_a_set_of_type_2_interpolates_a_curve_that_is_not_convex():
    at, height = np.arange(5.0), np.array([0, 4, 1, 5, 0])
    problem = MILP(([np.ones(5), at], 1, 1), sos=[(2, range(5))])
    found = problem.solve(height, rhs=[[1, 0.5], [1, 2.25]]) @ height
    np.testing.assert_allclose(found, np.interp([0.5, 2.25], at, height))


@pytest.mark.parametrize(
    ("sigma", "unit"),
    [
        (covariance(12), 1),
        (covariance(12), 1e-9),
        (covariance(12), 1e7),
        (covariance(30, rank=3).astype(np.float32), 1),
        (np.diag(np.arange(200.0) % 3), 1),
    ],
    ids=["plain", "tiny", "huge", "singular in float32", "sparse"],
)
def test_mean_variance_has_the_optimum_of_clarabel(sigma, unit):
    cp = pytest.importorskip("cvxpy")
    (returns, _), w, mu = draw(3, len(sigma)), cp.Variable(len(sigma)), cp.Parameter(len(sigma))
    goal = cp.Maximize(mu @ w - cp.quad_form(w, cp.psd_wrap(sigma.astype(float))))
    model, info = (
        cp.Problem(goal, [w >= 0, w.sum() == 1]),
        portfolio(unit * sigma).solve_info(unit * returns),
    )
    assert (info.solutions >= 0).all()
    for mu.value, found in zip(returns, info.objectives, strict=True):
        assert found / unit == pytest.approx(model.solve(solver="CLARABEL"), abs=1e-6)


def test_a_limit_on_the_assets_agrees_with_solving_each_subset():
    n, sigma, (returns, _) = 5, 1e-4 * covariance(5), 1e-4 * draw(3, 5)
    rows = [(np.kron(np.eye(2), np.ones(n)), [1, 0], [1, 2]), (np.kron([1, -1], np.eye(n)), -1, 0)]
    q = np.kron(np.diag([-1, 0]), sigma)
    problem = MILP(rows, (0, 1), np.repeat([0, 1], n), "max", quadratic=q)
    subsets = np.array([np.isin(range(n), pair) for pair in itertools.combinations(range(n), 2)])
    each = [portfolio(sigma).solve_info(returns, upper=1.0 * own).objectives for own in subsets]
    found = problem.solve_info(np.pad(returns, [(0, 0), (0, n)])).objectives
    np.testing.assert_allclose(found, np.max(each, 0), rtol=1e-9)


@on([NUMPY, TORCH, JIT])
def test_without_constraints_regret_and_spo_plus_have_closed_forms(interface):
    q, (p, c) = covariance(3), draw(4, 3)
    problem, miss = MILP([], (np.full(3, -np.inf), np.inf), quadratic=q), p - c
    lost = np.vecdot(miss, np.linalg.solve(q, miss.T).T) / 4
    loss = ag.losses.SPOPlus(problem, reduction="none")
    np.testing.assert_allclose(
        interface.call(lambda *x: ag.metrics.regret(problem, *x), p, c), lost
    )
    np.testing.assert_allclose(interface.call(loss, p, c), 4 * lost)
    np.testing.assert_allclose(interface.loss_gradient(loss, p, c), 2 * miss @ np.linalg.inv(q))


def test_gradients_in_the_data_and_through_regularized_match_differences():
    problem, c = portfolio(covariance(4)), torch.tensor(draw(2, 4)[0] / 2, requires_grad=True)
    budget = torch.tensor([[1.0], [2.0]], dtype=torch.float64, requires_grad=True)
    layer, label = ag.layers.Regularized(problem, 0.3), problem.solve(draw(2, 4)[1])
    torch.autograd.gradcheck(lambda b: problem.solve(c.detach(), rhs=b), budget)
    torch.autograd.gradcheck(lambda c, b: problem.solve_info(c, rhs=b).objectives, (c, budget))
    torch.autograd.gradcheck(lambda c, b: layer(c, rhs=b), (c, budget))
    torch.autograd.gradcheck(lambda c: ag.losses.FenchelYoung(layer)(c, solutions=label), c)
    stiffer = portfolio(covariance(4) + 0.15 * np.eye(4))
    np.testing.assert_allclose(layer(c).detach(), stiffer.solve(c.detach()), atol=1e-12)


@pytest.mark.parametrize("integer", [0, 1])
def test_each_row_fails_alone_and_an_infinite_cost_forbids(integer):
    problem = MILP(([[1, 0, 0]], -np.inf, 5), integrality=integer, quadratic=np.diag([1, 1, 0]))
    costs = [[-4, np.inf, 1], [0, 0, -1], [np.nan, 0, 0], [0, 0, 0]]
    info = problem.solve_info(costs, rhs=[[5], [5], [5], [-1]])
    expected = Status.OPTIMAL, Status.UNBOUNDED, Status.INVALID_COSTS, Status.INFEASIBLE
    assert tuple(info.status) == expected
    np.testing.assert_allclose(info.solutions, [[2, 0, 0], *[[np.nan] * 3] * 3])
    assert problem.solve(np.zeros((0, 3))).shape == (0, 3)


def test_scip_does_not_chase_the_last_digits_of_a_square():
    options = {"indicators": [(0, 2, 0)], "sos": [(1, [0, 1])], "time_limit": 20}
    rows, q = ([[1, 1, 0]], -np.inf, 0.5), np.diag([1, 2, 0])
    problem = MILP(rows, (0, [3, 3, 1]), [0, 0, 1], quadratic=q, **options)
    costs = np.array([[0.1509, -0.1509, 1], [0.43785, -0.43785, 1]])
    np.testing.assert_allclose(problem.solve(costs), costs[:, :1] * [0, 0.25, 0], atol=1e-12)


def test_scip_keeps_the_time_limit_and_the_gap():
    options = {"bounds": (0, 1), "integrality": 1, "quadratic": covariance(60) + 0.01}
    rows, costs = (np.ones((1, 60)), 25, 25), draw(60)[0] / 10
    with pytest.raises(ag.TimeLimitError):
        MILP(rows, time_limit=0.01, **options).solve(costs)
    info = MILP(rows, gap=50, **options).solve_info(costs)
    assert (info.status, info.solutions.sum()) == (Status.WITHIN_GAP, 25)
    assert 0 < info.gap <= 50


def test_a_covariance_table_goes_by_name():
    sigma = pd.DataFrame(covariance(3), list("abc"), list("abc"))
    problem = portfolio(sigma.loc[list("cab"), list("bca")], names="abc")
    np.testing.assert_array_equal(problem.quadratic.toarray(), -sigma)


@senses
def test_a_partial_problem_counts_the_quadratic_term_at_any_scale(sense):
    q, own, (p, c) = SIGNS[sense] * covariance(3), np.array([0, 0.5, 0]), draw(5, 2)
    whole = MILP((np.ones((1, 3)), 1, 1), sense=sense, costs=own, quadratic=q)
    lost = ag.metrics.regret(whole, *(ag.problems.embed(x, own, [0, 2]) for x in (p, c)))
    p, c = (np.column_stack([x, np.full(5, 3.0)]) for x in (p, c))
    found = ag.metrics.regret(Partial(whole, [0, 2], 3.0), 1e-6 * p, c)
    np.testing.assert_allclose(found, lost, atol=1e-9)


def test_a_batch_counts_each_term():
    problems, (p, c) = [portfolio(covariance(n)) for n in (2, 3)], draw(5)
    each = [
        ag.metrics.regret(x, p[at], c[at]) for x, at in zip(problems, np.s_[:2, 2:], strict=True)
    ]
    np.testing.assert_allclose(ag.metrics.regret(ag.problems.Batch(problems), p, c), each)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quadratic": [[1, 2], [2, 1]]}, "not convex"),
        ({"quadratic": [[0, 1e-9], [0, 0]]}, "not convex"),
        ({"quadratic": np.eye(2), "sense": "max"}, "not concave"),
        ({"quadratic": [1, 1]}, r"shape \(2, 2\)"),
        ({"quadratic": [[np.nan, 0], [0, 1]]}, "finite"),
        ({"indicators": [(0, 0, 1)]}, "between 0 and 1"),
        ({"indicators": (0, 0, 1)}, "An indicator is"),
        ({"indicators": [(3, 0, 1)], "integrality": 1}, "no constraint 3"),
        ({"sos": [[0, 1]]}, "An SOS is"),
        ({"sos": [(1, [0, 0])]}, "twice"),
        ({"sos": [(1, [0, -1])]}, "no variable -1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ag.InputError, match=message):
        MILP(([[1, 1]], 0, 1), (0, 1), **options)


@pytest.mark.parametrize(
    "use",
    [lambda x: ag.problems.TwoStage(x, [0], [("rhs", 0)]), ag.guide.to_scip, ag.layers.Regularized],
)
def test_what_would_miss_the_term_refuses_it(use):
    with pytest.raises(ag.InputError, match=r"quadratic term|fixed term"):
        use(portfolio(np.eye(2), integrality=1, costs=[1, 2]))


def test_pivoting_agrees_with_the_general_solver_and_seldom_stalls():
    """Per-instance data takes a solve to the general one."""
    solved = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n, unit = rng.integers(2, 40), 10.0 ** rng.integers(-8, 8)
        sectors = rng.random((seed % 4, n)) < 0.4
        rows = [
            (np.ones((1, n)), seed % 2, 1),
            (sectors * 10.0 ** (seed % 3), -0.1, 10.0 ** (seed % 3) / 2),
        ]
        bounds = [(0, np.inf), (0, 1), (-0.2, 0.6), (-np.inf, np.inf), (0, 4 / n)][seed % 5]
        sigma = covariance(n, rank=3 if seed % 7 == 0 else None, seed=seed)
        problem = MILP(rows, bounds, quadratic=unit * sigma)
        costs = unit * rng.normal(size=(8, n)) * 10.0 ** rng.integers(-3, 2, (8, 1))
        ours, general = problem.solve_info(costs), problem.solve_info(costs, lower=problem.lower)
        np.testing.assert_array_equal(ours.status, general.status)
        np.testing.assert_allclose(ours.objectives, general.objectives, 1e-8, 1e-10 * unit)
        ag.metrics.regret(problem, costs, costs, ours.solutions, on_failure="nan")  # checks them
        solved += list(problem._kernel.solve(costs).status == Status.OPTIMAL)
    assert np.mean(solved) > 0.7

import cases
import clarabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import argrad as ag
from argrad.problems import Portfolio, Status, _portfolio

inf = np.inf
seeds = st.integers(0, 2**32)


def best_over_supports(covariance, risk, returns):
    """A support's optimum is its mix of least variance, plus a multiple of one direction."""
    best = -inf
    for held in cases.subsets(len(returns))[1:] > 0:
        own = covariance[np.ix_(held, held)]
        ones, gain = np.linalg.solve(own, np.c_[np.ones(held.sum()), returns[held]]).T
        w, direction = ones / ones.sum(), gain - gain.sum() * ones / ones.sum()
        if (room := risk - w @ own @ w) >= 0:
            if held.sum() > 1:
                w += direction * np.sqrt(room / (direction @ own @ direction))
            best = max(best, returns[held] @ w) if w.min() >= 0 else best
    return best


def best_by_clarabel(loadings, risk, returns):
    (n, m), settings = loadings.shape, clarabel.DefaultSettings()
    settings.verbose = False
    matrix = np.vstack([np.ones(n), -np.eye(n), np.zeros(n), loadings.T / np.sqrt(risk)])
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(n), clarabel.SecondOrderConeT(m + 1)]
    model = (-returns, sparse.csc_array(matrix), np.r_[1, np.zeros(n), 1, np.zeros(m)], cones)
    return -clarabel.DefaultSolver(sparse.csc_array((n, n)), *model, settings).solve().obj_val


def singular_loadings(rng):
    """Few factors, and often duplicate assets, riskless ones and exact hedges."""
    n = rng.integers(2, 25)
    loadings = rng.normal(rng.integers(2), 1, (n, rng.integers(1, n)))
    loadings = loadings.round() if rng.random() < 0.5 else loadings
    loadings = loadings[rng.integers(0, n, n)] if rng.random() < 0.5 else loadings
    loadings[0] *= rng.random() < 0.7
    loadings[-1, 0] = 3
    return loadings


def assert_feasible(w, covariance, risk, rounding=1e-12):
    assert w.min() >= 0
    np.testing.assert_allclose(w.sum(-1), 1, rtol=1e-14)
    assert np.all(((w @ covariance) * w).sum(-1) <= risk + rounding * covariance.max())


@given(seeds, st.integers(1, 6))
def test_agrees_with_every_support(seed, n):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(n, n + 2))
    covariance, returns = loadings @ loadings.T, rng.normal(size=(3, n))
    risk = np.exp(rng.uniform(-2, 3, 3))
    info = Portfolio(covariance, inf).solve_info(returns, risk=risk)
    for row in range(3):
        best = best_over_supports(covariance, risk[row], returns[row])
        assert info.status[row] == (Status.INFEASIBLE if best == -inf else Status.OPTIMAL)
        if best > -inf:
            assert info.objectives[row] == pytest.approx(best, abs=1e-10)
            assert_feasible(info.solutions[row], covariance, risk[row])


@given(seeds, st.sampled_from([np.float64, np.float32]))
def test_agrees_with_clarabel_on_singular_covariances_with_ties(seed, dtype):
    rng = np.random.default_rng(seed)
    loadings = singular_loadings(rng)
    covariance, n = loadings.astype(dtype) @ loadings.astype(dtype).T, len(loadings)
    risk = Portfolio(covariance, inf).least_variance + 10 ** rng.uniform(-1, 1)
    returns = np.array([rng.normal(size=n), rng.integers(0, 3, n), loadings[:, 0]])
    info = Portfolio(covariance, risk).solve_info(returns)
    exact = dtype is np.float64
    assert_feasible(info.solutions, covariance, risk, 1e-12 if exact else 1e-6)
    expected = [best_by_clarabel(loadings, risk, own) for own in returns]
    np.testing.assert_allclose(info.objectives, expected, atol=1e-6 if exact else 1e-4)


@given(seeds)
def test_at_the_least_variance_the_best_of_all_such_mixes_is_chosen(seed):
    rng = np.random.default_rng(seed)
    loadings = singular_loadings(rng)
    covariance, returns = loadings @ loadings.T, rng.normal(size=len(loadings))
    w = Portfolio(covariance, Portfolio(covariance, inf).least_variance).solve(returns)
    assert (covariance @ w).min() >= w @ covariance @ w - 1e-5  # no asset lowers the variance
    same = np.c_[loadings, np.ones(len(w))].T
    assert returns @ w == pytest.approx(
        -optimize.linprog(-returns, A_eq=same, b_eq=same @ w).fun, abs=1e-5
    )


def test_agrees_with_clarabel_on_many_assets():
    problem, _, returns = ag.data.portfolio(2, assets=150)
    returns, root = returns.astype(float), np.linalg.cholesky(problem.covariance)
    info = problem.solve_info(returns)
    assert_feasible(info.solutions, problem.covariance, problem.risk)
    expected = [best_by_clarabel(root, problem.risk, own) for own in returns]
    np.testing.assert_allclose(info.objectives, expected, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_beside_cash_the_risky_share_is_a_ratio_of_deviations(scale):
    share = np.array([0, 1e-6, 0.3, 1, 2])
    problem = Portfolio(np.diag([0, 4 * scale]), 0)
    w = problem.solve([[1, 2]] * 5, risk=4 * scale * share**2)
    np.testing.assert_allclose(w[:, 1], share.clip(0, 1), rtol=1e-12, atol=1e-14)


def test_equal_or_slack_returns_give_the_mix_of_least_variance():
    problem = Portfolio(np.diag([1, 2, 4]), 3)
    assert problem.least_variance == pytest.approx(4 / 7, rel=1e-14)
    w = problem.solve([[0, 0, 0], [5, 5, 5], [1, 2, 2], [1, 2, 1], [-inf, 0, 0]])
    expected = [[4, 2, 1], [4, 2, 1], [0, 2, 1], [0, 1, 0], [0, 2, 1]]
    np.testing.assert_allclose(w, expected / np.sum(expected, 1, keepdims=True), atol=1e-14)


@pytest.mark.parametrize("risk", [4 / 7, np.nextafter(np.float32(4 / 7), 0)])
def test_a_risk_at_the_least_variance_leaves_one_mix(risk):
    w = Portfolio(np.diag([1, 2, 4]), risk).solve([1, 5, 2])
    np.testing.assert_allclose(w, np.array([4, 2, 1]) / 7, atol=1e-6)


@pytest.mark.parametrize("mask", [-inf, -1e9, -1e38, np.finfo(float).min])
def test_a_dreadful_return_is_as_if_its_asset_were_absent(mask):
    returns = np.random.default_rng(0).normal(size=(20, 6))
    returns[:, 0] = mask
    w = Portfolio(np.eye(6), 0.3).solve(returns)
    expected = Portfolio(np.eye(5), 0.3).solve(returns[:, 1:])
    np.testing.assert_allclose(w[:, 1:], expected, atol=1e-10)
    assert not w[:, 0].any()


def test_a_risk_equal_to_one_assets_variance_is_no_dead_end():
    loadings = np.random.default_rng(0).normal(1, 1, (5, 7))
    covariance, returns = loadings @ loadings.T, np.random.default_rng(1).normal(size=(40, 5))
    risk = np.tile(covariance.diagonal(), 8)
    objectives = Portfolio(covariance, inf).solve_info(returns, risk=risk).objectives
    expected = [best_over_supports(covariance, *row) for row in zip(risk, returns, strict=True)]
    np.testing.assert_allclose(objectives, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("returns", "risk", "error", "message"),
    [
        ([1, 2], 0.4, ag.InfeasibleError, "risk of 0.4, but the least possible variance is 0.5"),
        ([1, -inf], 0.6, ag.InfeasibleError, "without the forbidden assets is 1"),
        ([-inf, -inf], 1, ag.InfeasibleError, "forbids every asset"),
        ([1, 2], np.nan, ag.InputError, "risk of NaN"),
    ],
)
def test_a_row_that_fails_says_why(returns, risk, error, message):
    with pytest.raises(error, match=f"row 1 .*{message}"):
        Portfolio(np.eye(2), 1).solve([[1, 2], returns], risk=[1, risk])


def test_a_search_that_cannot_meet_the_kkt_conditions_is_an_error(monkeypatch):
    monkeypatch.setattr(_portfolio, "_semidefinite", lambda covariance: (covariance * np.nan, 0))
    problem = Portfolio(np.eye(2), 0.6)
    with pytest.raises(ag.SolverError, match="KKT"):
        problem.solve([2, 1])


def test_fractional_solutions_are_taken_as_labels_and_returns_are_not():
    problem, _, returns = ag.data.portfolio(5)
    loss, w = ag.losses.SPOPlus(problem), problem.solve(returns)
    assert loss(returns[::-1], returns, w) == loss(returns[::-1], returns) > 0
    with pytest.raises(ag.InputError, match="not a solution"):
        loss(returns, w, returns)


@pytest.mark.parametrize(
    ("covariance", "risk", "message"),
    [
        (np.ones(3), 1, r"shape \(n, n\)"),
        ([[1, np.nan], [0, 1]], 1, r"finite, but has nan at \[0, 1\]"),
        ([[1, 0.5], [0, 1]], 1, r"symmetric, but has 0.5 at \[0, 1\] and 0.0 at \[1, 0\]"),
        ([[1, 2], [2, 1]], 1, "semidefinite, but has an eigenvalue of -1"),
        ([[1, 2e-6], [2e-6, 1e-12]], 1, "semidefinite"),
        ([[1, 0], [0, -1]], 1, r"semidefinite, but has -1.0 at \[1, 1\]"),
        (np.eye(2), 0.499, "least possible variance is 0.5"),
        (np.zeros((2, 2)), -1, "least possible variance is 0"),
        (np.eye(2), [1, 2], "one number"),
        (np.eye(2), np.nan, "one number"),
    ],
)
def test_bad_input_is_named(covariance, risk, message):
    with pytest.raises(ag.InputError, match=message):
        Portfolio(covariance, risk)

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cases
import hulls
import numpy as np
import pytest
import torch
from scipy import optimize

import argrad as ag
from argrad.layers import Regularized
from argrad.problems import MILP, Oracle

TWO_WAY = [(1, 2), (2, 1)]
BOX = np.array(list(itertools.product((-1.0, 2.0), repeat=3)))


def k_subsets(n, k):
    return cases.subsets(n)[cases.subsets(n).sum(1) == k]


def tours(n):
    place = {pair: i for i, pair in enumerate(zip(*np.triu_indices(n, 1), strict=True))}
    found = np.zeros((np.prod(range(1, n)), len(place)))
    for row, order in zip(found, itertools.permutations(range(1, n)), strict=True):
        row[[place[tuple(sorted(e))] for e in itertools.pairwise((0, *order, 0))]] = 1
    return found


def grid(side):
    problem = ag.problems.ShortestPath.grid(side, side)
    return problem, cases.simple_paths(problem.arcs, 0, side * side - 1)


def listed(points):
    return Oracle(lambda c: points[(points @ c).argmin()], points.shape[1], "min"), points


PROBLEMS = {
    "grid": lambda: grid(4),
    "assignment": lambda: (ag.problems.Assignment(4), cases.matchings(4, 4)),
    "tall assignment": lambda: (ag.problems.Assignment((4, 2)), cases.matchings(4, 2)),
    "wide assignment": lambda: (ag.problems.Assignment((3, 5)), cases.matchings(3, 5)),
    "top k": lambda: (ag.problems.TopK(7, 3), k_subsets(7, 3)),
    "knapsack": lambda: (cases.small_knapsack(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "integer milp": lambda: (cases.knapsack_milp(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
    "tsp": lambda: (ag.problems.TSP(5), tours(5)),
    "box": lambda: (MILP(None, (np.full(3, -1), 2)), BOX),
    "lp": lambda: (MILP((np.ones((2, 5)), [1, 0], [2, 2]), (0, 1), sense="max"), None),
    "oracle": lambda: listed(np.random.default_rng(0).normal(size=(30, 5))),
}


def build(name):
    problem, points = PROBLEMS[name]()
    return problem, np.vstack([k_subsets(5, 1), k_subsets(5, 2)]) if points is None else points


def check(problem, points, pred, strength=1.0, **data):
    d = np.random.default_rng(1).normal(size=pred.shape)
    w, pullback = Regularized(problem, strength).vjp(pred, **data)
    gradient, sign = pullback(d), 1 if problem.sense == "min" else -1
    for row, own in enumerate(sign * pred):
        allowed = points[(points[:, own == np.inf] == 0).all(1)]
        right, face = hulls.nearest(allowed, -np.where(own < np.inf, own, 0) / strength)
        np.testing.assert_allclose(w[row], right, atol=1e-10)
        slope = -sign * strength * gradient[row].ravel()
        np.testing.assert_allclose(slope, face @ d[row].ravel(), atol=1e-9)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(("scale", "strength"), [(1, 0.1), (1, 3), (1e-10, 1e-10), (1e10, 2e10)])
def test_the_decision_and_gradient_are_those_of_the_hull(name, scale, strength):
    problem, points = build(name)
    pred = scale * np.random.default_rng(0).normal(size=(12, *problem.shape))
    check(problem, points, pred, strength)


@pytest.mark.parametrize("name", ["grid", "assignment", "top k", "box", "tsp"])
def test_equal_costs_get_the_whole_face_though_few_solutions_mix_to_its_centre(name):
    problem, points = build(name)
    check(problem, points, np.multiply.outer([0.0, -0.5], np.ones(problem.shape)))


@pytest.mark.parametrize("name", ["grid", "assignment", "top k", "knapsack", "lp"])
def test_a_forbidden_variable_stays_at_zero(name):
    problem, points = build(name)
    pred = np.random.default_rng(2).normal(size=(6, *problem.shape))
    pred.reshape(6, -1)[range(5), range(5)] = np.inf if problem.sense == "min" else -np.inf
    check(problem, points, pred)


@pytest.mark.parametrize("name", ["grid", "assignment", "top k", "knapsack", "lp"])
def test_costs_that_dwarf_the_strength_give_the_solution_and_no_gradient(name):
    problem, _ = build(name)
    pred = 1e10 * np.random.default_rng(3).normal(size=(6, *problem.shape))
    w, pullback = Regularized(problem).vjp(pred)
    np.testing.assert_allclose(w, problem.solve(pred), atol=1e-9)
    np.testing.assert_allclose(pullback(pred / 1e10), 0, atol=1e-9)


def test_a_graph_with_cycles_mixes_simple_paths():
    problem = cases.diamond(*TWO_WAY)
    pred = np.random.default_rng(0).uniform(0, 1, (20, 6)) * [1, 1, 1, 1, 0.1, 0.1]
    check(problem, cases.simple_paths(problem.arcs, 0, 3), pred)


def test_data_reaches_explicit_constraints():
    pred = np.random.default_rng(0).normal(size=(4, 5))
    check(ag.problems.TopK(5, 1), k_subsets(5, 3), pred, k=np.full(4, 3))
    lp = MILP((np.ones((1, 5)), 1, 1), (0, 1))
    check(lp, k_subsets(5, 2), pred, rhs=np.full((4, 1), 2.0))


@pytest.mark.parametrize(
    ("problem", "data"),
    [
        (ag.problems.ShortestPath.grid(9, 9), {"source": np.array([0, 1, 9, 0])}),
        (ag.problems.ShortestPath(np.argwhere(~np.eye(30, dtype=bool)) + 5, 5, 9), {}),
        (ag.problems.Assignment((9, 11)), {}),
        (ag.problems.Assignment(10), {}),
        (ag.problems.TopK(120, 1), {"k": np.array([1, 40, 60, 9])}),
    ],
)
def test_a_large_face_by_newtons_method_is_that_by_the_solver_alone(problem, data):
    rng = np.random.default_rng(0)
    pred, d = rng.uniform(size=(2, 4, *problem.shape))
    pred = (pred.T * [100, 0.3, 0.05, 0.05]).T
    pred.reshape(4, -1)[3, 1] = np.inf if problem.sense == "min" else -np.inf
    w, pullback = Regularized(problem).vjp(pred, **data)
    gradient = pullback(d)
    for row in range(4):
        own = {name: x[row] for name, x in data.items()}
        hidden = Oracle(partial(problem.decide, **own), problem.shape, problem.sense)
        right, other = Regularized(hidden).vjp(pred[row])
        np.testing.assert_allclose(w[row], right, atol=1e-10)
        np.testing.assert_allclose(gradient[row], other(d[row]), atol=1e-9)


@pytest.mark.parametrize("name", ["grid", "wide assignment", "top k"])
def test_a_row_that_newtons_method_leaves_is_mixed_from_solutions(name):
    problem, points = build(name)
    pred = np.random.default_rng(0).normal(size=(4, *problem.shape))
    pred.reshape(4, -1)[::2, 1] = np.inf if problem.sense == "min" else -np.inf
    wild = np.nan_to_num(pred, posinf=1e200, neginf=-1e200)
    results = [Regularized(problem).vjp(own) for own in (pred, wild)]
    np.testing.assert_allclose(*[[w, pullback(points[:4])] for w, pullback in results], atol=1e-10)


@pytest.mark.parametrize("name", ["grid", "assignment", "wide assignment", "top k"])
def test_a_cost_that_all_solutions_share_rounds_nothing_away(name):
    problem, _ = build(name)
    pred = np.random.default_rng(0).integers(2**10, size=(8, *problem.shape)) / 2**10
    layer = Regularized(problem)
    np.testing.assert_allclose(layer(pred + 2**36), layer(pred), atol=1e-12)


def test_equal_costs_on_a_large_grid_give_the_currents_of_a_resistor_network():
    problem = ag.problems.ShortestPath.grid(25, 25)
    ends = np.eye(625)[problem.arcs]
    incidence = ends[:, 1, 1:] - ends[:, 0, 1:]
    pred, d = np.ones(problem.shape), np.random.default_rng(0).normal(size=problem.shape)
    demands = np.column_stack([np.eye(624)[-1], d @ incidence])
    currents, across = (incidence @ np.linalg.solve(incidence.T @ incidence, demands)).T
    w, pullback = Regularized(problem).vjp(pred)
    np.testing.assert_allclose(w, currents, atol=1e-12)
    np.testing.assert_allclose(pullback(d), across - d, atol=1e-10)


def test_thousands_of_tied_items_share_the_choice_evenly():
    pred = np.random.default_rng(0).integers(3, size=(6, 30_000)) * 1.0
    tied = pred == 2
    w = Regularized(ag.problems.TopK(30_000, 900))(pred)
    np.testing.assert_allclose(w, tied * 900 / tied.sum(1, keepdims=True), atol=1e-13)


def test_an_unbounded_lp_has_a_regularised_answer_and_an_integer_one_raises():
    np.testing.assert_allclose(Regularized(MILP(None, (np.zeros(2), np.inf)), 2)([-3, 1]), [1.5, 0])
    with pytest.raises(ag.UnboundedError):
        Regularized(MILP(None, (np.zeros(2), np.inf), 1))([-3, 1])


@pytest.mark.parametrize("name", ["grid", "assignment", "top k", "lp"])
def test_an_infeasible_row_raises_or_is_nan(name):
    problem, _ = build(name)
    pred = np.ones((3, *problem.shape))
    pred[1] = np.inf if problem.sense == "min" else -np.inf
    with pytest.raises(ag.InfeasibleError, match="row 1"):
        Regularized(problem)(pred)
    w, pullback = Regularized(problem).vjp(pred, on_failure="nan")
    assert np.isnan(w).reshape(3, -1).all(1).tolist() == [False, True, False]
    assert not pullback(np.ones_like(w))[1].any()


def test_a_solver_that_crashes_midway_names_the_row():
    def solve(c):
        if c[0] > 1.5:
            raise KeyError("lost")
        return np.eye(2)[c.argmin()]

    with pytest.raises(ag.SolverError, match=r"row 1 .*KeyError"):
        Regularized(Oracle(solve, 2, "min"))([[0.0, 0.1], [1.0, 1.1]])


def test_a_curved_set_is_refused_rather_than_given_a_flat_gradient():
    ball = Oracle(lambda c: -c / np.linalg.norm(c), 3, "min")
    with pytest.raises(ag.SolverError, match="curved"):
        Regularized(ball).vjp([3.0, 1.0, 2.0])[1]([1.0, 0.0, 0.0])


def test_a_solver_that_contradicts_itself_is_refused():
    answers = iter(np.eye(3))
    with pytest.raises(ag.SolverError, match="inexact"):
        Regularized(Oracle(lambda c: next(answers), 3, "min"))([0.0, 0.1, 5.0])


def test_a_pool_and_an_executor_change_nothing():
    problem, points = build("knapsack")
    pred = np.random.default_rng(0).normal(size=(6, 6))
    check(ag.problems.SolutionPool(problem, 1.0), points, pred)
    with ThreadPoolExecutor(2) as executor:
        check(ag.problems.Parallel(problem, executor), points, pred)


def test_a_portfolio_keeps_its_curved_limit():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(5, 5))
    covariance = factor @ factor.T
    problem = ag.problems.Portfolio(covariance, 1.2 * covariance.mean())
    pred, layer = rng.normal(size=(4, 5)) * [[0.01], [1], [1], [5]], Regularized(problem)
    limits = [
        {"type": "eq", "fun": lambda w: w.sum() - 1},
        {"type": "ineq", "fun": lambda w: problem.risk - w @ covariance @ w},
    ]
    for w, own in zip(layer(pred), pred, strict=True):
        right = optimize.minimize(
            lambda w, own=own: w @ (w / 2 - own),
            np.full(5, 0.2),
            bounds=[(0, 1)] * 5,
            constraints=limits,
            tol=1e-13,
        )
        np.testing.assert_allclose(w, right.x, atol=1e-5)
    assert torch.autograd.gradcheck(layer, torch.tensor(pred, requires_grad=True))


def test_several_calls_before_one_backward_pass_and_a_second_pass():
    layer = Regularized(grid(3)[0], 2)
    pred = torch.tensor(np.random.default_rng(0).normal(size=(2, 12)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda c: layer(c + layer(c)), pred)


def test_an_overflowed_gradient_spoils_its_own_row_only():
    problem, _ = grid(3)
    d = np.ones((2, 12))
    d[0, 0] = np.inf
    gradient = Regularized(problem).vjp(np.ones((2, 12)))[1](d)
    assert np.isnan(gradient[0]).all()
    assert np.isfinite(gradient[1]).all()


@pytest.mark.parametrize("strength", [0, -1, np.inf, "1"])
def test_the_strength_must_be_positive(strength):
    with pytest.raises(ag.InputError, match="strength"):
        Regularized(cases.diamond(), strength)


@pytest.mark.parametrize(
    "problem",
    [ag.problems.SpanningTree(np.argwhere(np.tri(12, k=-1))), ag.problems.Assignment((6, 11))],
)
def test_a_row_is_the_same_alone_and_in_a_batch_on_threads(problem):
    layer = Regularized(problem, 3)
    pred = np.random.default_rng(0).uniform(size=(200, *problem.shape))
    ag.set_threads(2)
    try:
        w, pullback = layer.vjp(pred)
        gradient = pullback(pred[::-1])
    finally:
        ag.set_threads(None)
    alone, pullback = layer.vjp(pred[-1])
    np.testing.assert_array_equal(w[-1], alone)
    np.testing.assert_array_equal(gradient[-1], pullback(pred[0]))

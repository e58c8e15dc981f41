"""The projection against non-negative least squares over all solutions, or over constraints."""

import cases
import formulas
import numpy as np
import pytest
from scipy.optimize import nnls

import argrad as ag
from argrad.losses import CaVE


def expected(generators, p):
    return 1 - nnls(generators.T, -p)[1] / np.linalg.norm(p)


GRID = ag.problems.ShortestPath.grid(5, 5)
TRIPLES = cases.subsets(7)[cases.subsets(7).sum(1) == 3]


def hidden(problem):
    """The same problem, known through its solver alone."""
    return ag.problems.Oracle(problem.solve, problem.shape, problem.sense, batched=True)


@pytest.mark.parametrize("problem", [GRID, hidden(GRID)], ids=["as a network", "by its solver"])
def test_random_predictions_on_the_standard_grid(problem):
    paths = cases.simple_paths(GRID.arcs, 0, 24)
    p, c = np.random.default_rng(0).normal(size=(2, 40, 40))
    values, gradients = CaVE(problem, 0, reduction="none").value_and_grad(p, None, problem.solve(c))

    def solve(costs):
        return cases.best(paths, costs)

    solve.candidates = paths
    for row in range(40):
        value, gradient = formulas.cave(solve, p[row], c[row])
        assert np.r_[values[row], gradients[row]] == pytest.approx(np.r_[value, gradient], abs=1e-9)


def test_on_a_graph_with_cycles_the_cone_holds_no_negative_cost():
    problem = cases.diamond((1, 2), (2, 1), (0, 3))
    paths = cases.simple_paths(problem.arcs, 0, 3)
    p, c = np.random.default_rng(0).exponential(size=(2, 200, 7)) ** 3
    w = problem.solve(c)
    right = [expected(np.vstack([paths - w[i], np.eye(7)]), p[i]) for i in range(200)]
    assert CaVE(problem, 0, reduction="none")(p, solutions=w) == pytest.approx(right, abs=1e-9)
    assert max(abs(right[i] - expected(paths - w[i], p[i])) for i in range(200)) > 1e-3


@pytest.mark.parametrize("margin", [0, 0.4])
@pytest.mark.parametrize(
    ("problem", "points"),
    [
        (ag.problems.Assignment(4), cases.matchings(4, 4)),
        (ag.problems.Assignment((3, 5)), cases.matchings(3, 5)),
        (ag.problems.Assignment((5, 2)), cases.matchings(5, 2)),
        (ag.problems.TopK(7, 3), TRIPLES),
        (cases.small_knapsack(), cases.packings(cases.WEIGHTS, cases.CAPACITY)),
        (cases.diamond((1, 2), (2, 1), (0, 3), (3, 0), (1, 1)), None),
    ],
)
def test_the_cone_is_that_of_all_allowed_solutions(problem, points, margin):
    is_floored, sign = points is None, 1 if problem.sense == "min" else -1
    points = cases.simple_paths(problem.arcs, 0, 3) if is_floored else points
    points = points.reshape(len(points), -1)
    p, c = np.random.default_rng(0).lognormal(0, 1.5, (2, 20, points.shape[1]))
    p[::2, 1] = c[::2, 1] = np.inf
    pred, costs = (sign * x.reshape(20, *problem.shape) for x in (p, c))
    w = problem.solve(costs)
    values = CaVE(problem, margin, reduction="none")(pred, solutions=w)
    for value, own, best in zip(values, p, w.reshape(20, -1), strict=True):
        kept = own < np.inf
        edges = (points[~points[:, ~kept].any(1)] - best)[:, kept]
        edges = np.vstack([edges, is_floored * np.eye(kept.sum())])
        own, axis = own[kept], 1 - 2 * best[kept]
        x = own / np.linalg.norm(own) - margin * axis / np.linalg.norm(axis)
        assert value == pytest.approx(expected(edges, x), abs=1e-9)


def test_on_a_terrain_the_margin_does_not_take_a_cost_below_zero():
    problem, cells = ag.problems.TerrainPath(3), np.argwhere(np.ones((3, 3)))
    moves = np.argwhere(abs(cells[:, None] - cells).max(2) == 1)
    paths = np.eye(9)[0] + cases.simple_paths(moves, 0, 8) @ np.eye(9)[moves[:, 1]]
    p, c = np.random.default_rng(0).lognormal(0, 1.5, (2, 30, 3, 3))
    w = problem.solve(c)
    values = CaVE(problem, 0.4, reduction="none")(p, solutions=w)
    for value, own, best in zip(values, p.reshape(30, 9), w.reshape(30, 9), strict=True):
        x = own / np.linalg.norm(own) - 0.4 * (1 - 2 * best) / 3
        assert value == pytest.approx(expected(np.vstack([paths - best, np.eye(9)]), x), abs=1e-9)


@pytest.mark.parametrize(
    "problem", [ag.problems.Assignment((9, 14)), ag.problems.ShortestPath.grid(17, 17)]
)
def test_a_large_cone_by_newtons_method_is_that_by_the_solver_alone(problem):
    p, c = np.random.default_rng(0).lognormal(0, 1, (2, 3, *problem.shape))
    p[0] = c[0]
    ours, right = (
        CaVE(own, 0.01).value_and_grad(p, solutions=problem.solve(c))
        for own in (problem, hidden(problem))
    )
    assert ours[0] == pytest.approx(right[0], abs=1e-10)
    assert ours[1] == pytest.approx(right[1], abs=1e-10)


def test_for_a_linear_program_it_is_the_cone_of_the_binding_constraints():
    rng = np.random.default_rng(0)
    normals, sides = rng.normal(size=(14, 4)), rng.uniform(100, 200, 14)
    problem = ag.problems.MILP((normals, -np.inf, sides), (-np.inf, np.inf), sense="max")
    p, c = rng.normal(size=(2, 30, 4))
    w = problem.solve(c)
    binding = abs(w @ normals.T - sides) < 1e-6
    sines = [nnls(normals[binding[i]].T, p[i])[1] / np.linalg.norm(p[i]) for i in range(30)]
    right = 1 - np.sqrt(np.maximum(1 - np.square(sines), 0))
    found = CaVE(problem, 0, reduction="none")
    assert found(p, solutions=w) == pytest.approx(right, abs=1e-6)
    assert found(np.float32(p), solutions=np.float32(w)) == pytest.approx(right, abs=1e-3)


def test_costs_inside_the_cone_lose_nothing_and_opposite_ones_are_flat():
    loss = CaVE(ag.problems.Knapsack([1, 1], 2), 0, reduction="none")
    values, gradients = loss.value_and_grad([[1, 2], [-1, -2], [0, 0]], solutions=np.ones((3, 2)))
    assert values == pytest.approx([0, 1, 1])
    assert gradients == pytest.approx(0)


def test_an_unbounded_solve_on_the_way_names_its_row():
    problem = ag.problems.MILP(([[1, -1]], -np.inf, 1), (0, np.inf))
    with pytest.raises(ag.UnboundedError, match="row 1"):
        CaVE(problem)([[1, 1], [-1, -1]], solutions=np.zeros((2, 2)))


def test_on_a_curved_set_it_is_the_cone_of_the_kkt_conditions():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(8, 8))
    covariance = factors @ factors.T
    problem = ag.problems.Portfolio(covariance, 2 * covariance.mean())
    c = rng.uniform(0.1, 2, (20, 8))
    p, w, loss = rng.normal(c, 0.7), problem.solve(c), CaVE(problem, 0, reduction="none")

    def sine(p, w):
        at_limit = w @ covariance @ w > problem.risk * (1 - 1e-6)
        normals = [np.ones(8), -np.ones(8), *-np.eye(8)[w < 1e-9], at_limit * covariance @ w]
        return nnls(np.transpose(normals), p)[1] / np.linalg.norm(p)

    right = 1 - np.sqrt(1 - np.square(list(map(sine, p, w))))
    assert loss(p, solutions=w) == pytest.approx(right, abs=1e-6)
    assert loss(p, solutions=np.float32(w)) == pytest.approx(right, abs=1e-3)
    with pytest.raises(ag.InputError, match="fractions in half precision"):
        loss(p, solutions=np.float16(w))


def test_with_a_margin_a_tie_loses_and_the_gradient_is_the_derivative():
    loss, tie = CaVE(cases.diamond(), reduction="none"), np.ones(4)
    value, gradient = loss.value_and_grad(tie, solutions=cases.UPPER)
    assert value == pytest.approx(1 - 1 / np.sqrt(1 + 0.2**2))
    ahead, behind = (loss(tie + h * np.eye(4), solutions=[cases.UPPER] * 4) for h in (1e-5, -1e-5))
    assert gradient == pytest.approx((ahead - behind) / 2e-5)

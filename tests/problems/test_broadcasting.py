"""One instance's costs against a batch of data. The contract covers layers and losses."""

import numpy as np
import pytest
from interfaces import JIT, NUMPY, TORCH, on

import argrad as ag
from argrad import problems as P

LP = P.MILP(([[1, 1]], 2, np.inf), (0, 10))
EAGER_AND_JIT = on([NUMPY, TORCH, JIT])


@EAGER_AND_JIT
@pytest.mark.parametrize("batch", [(3,), (1,), (0,), (2, 3)])
def test_one_cost_vector_serves_a_batch_of_sides(interface, batch):
    def results(c, d):
        lost = ag.metrics.regret(LP, -c, c, LP.solve(c, rhs=d), rhs=d)
        return LP.solve(c, rhs=d), LP.solve_info(c, rhs=d).objectives, lost

    d = np.random.default_rng(0).integers(10, size=(*batch, 1)) * 1.0
    w, objectives, lost = interface.call(results, [1, 1.5], d)
    np.testing.assert_array_equal(w, d * [1, 0], strict=True)
    np.testing.assert_array_equal(objectives, d[..., 0], strict=True)
    np.testing.assert_array_equal(lost, 25 - d[..., 0], strict=True)


@pytest.mark.parametrize(
    ("problem", "data"),
    [
        (P.TopK(4, 1), {"k": [1, 3]}),
        (P.Knapsack([1, 2, 3, 4], 5), {"weights": [[1, 1, 9, 9], [9, 9, 1, 1]], "capacity": 2}),
        (P.ShortestPath.grid(2, 2), {"source": [0, 1]}),
        (P.Portfolio(np.eye(4), 1), {"risk": [0.3, 1]}),
        (P.CVRP([0, 1, 1], 2, 2), {"capacity": [1, 2]}),
    ],
    ids=repr,
)
def test_every_problem_with_data(problem, data):
    c = np.arange(1.0, 1 + problem.shape[0])
    rows = [{k: x if np.isscalar(x) else x[row] for k, x in data.items()} for row in range(2)]
    expected = [problem.solve(c, **own) for own in rows]
    assert (expected[0] != expected[1]).any()
    for costs in (c, c[None]):
        np.testing.assert_array_equal(problem.solve(costs, **data), expected)
        np.testing.assert_array_equal(P.SolutionPool(problem, 0.5).decide(costs, **data), expected)


def test_sides_of_one_cross_costs_with_data():
    costs, k = np.array([[[1.0, 2, 3]], [[3, 2, 1]]]), np.array([[0, 1, 2]])
    pick = P.Oracle(lambda c, k: c > 3 - k, 3, "max")
    for problem in (P.TopK(3, 1), pick):
        np.testing.assert_array_equal(problem.solve(costs, k=k), costs > 3 - k[..., None])


@pytest.mark.parametrize(
    ("costs", "data"),
    [
        ((3, 2), {"capacity": np.ones((3, 1))}),
        ((3, 2), {"capacity": np.ones(4)}),
        ((3, 2), {"capacity": np.ones(1)}),
        ((2,), {"capacity": np.ones(4), "weights": np.ones((3, 2))}),
        ((2,), {"weights": np.ones((3, 1))}),
    ],
)
def test_a_slip_in_a_shape_makes_no_larger_batch(costs, data):
    with pytest.raises(ag.InputError, match=r"has shape .* shared by the batch"):
        P.Knapsack([1, 2], 2).solve(np.ones(costs), **data)


def test_without_a_batch_of_data_predictions_and_costs_must_match():
    with pytest.raises(ag.InputError, match="must be equal"):
        ag.metrics.regret(LP, np.ones((3, 2)), np.ones(2), rhs=[2])


def test_a_dataset_may_share_its_costs_but_gains_no_rows():
    sides = np.arange(3.0)[:, None]
    dataset = ag.data.DecisionDataset(LP, sides, [1, 1.5], rhs=sides)
    assert dataset.solutions.tolist() == [[0, 0], [1, 0], [2, 0]]
    with pytest.raises(ag.InputError, match="1 row, but the per-instance data has 3"):
        ag.data.DecisionDataset(LP, sides[:1], [[1, 1.5]], rhs=sides)


@EAGER_AND_JIT
@pytest.mark.parametrize(
    ("function", "iterations"), [(ag.relax.sinkhorn, None), (ag.relax.entropic_cost, 3)]
)
def test_one_cost_matrix_serves_a_batch_of_marginals(interface, function, iterations):
    rng = np.random.default_rng(0)
    cost, a, b = rng.random((2, 3)), rng.dirichlet([3] * 2, 4), rng.dirichlet([3] * 3)

    def f(cost, a):
        return function(cost, 0.5, a, b, iterations=iterations) ** 2

    np.testing.assert_allclose(interface.call(f, cost, a), [f(cost, row) for row in a])
    if interface is not NUMPY:
        steps = 1e-5 * np.eye(6).reshape(6, 2, 3)
        slopes = [(f(cost + h, a) - f(cost - h, a)).sum() / 2e-5 for h in steps]
        np.testing.assert_allclose(interface.gradient(f, cost, a).ravel(), slopes, atol=1e-4)


@EAGER_AND_JIT
def test_one_prediction_is_embedded_in_a_batch_of_costs(interface):
    found = interface.call(lambda *x: P.embed(*x, [1]), [9.0], [[1.0, 2], [3, 4]])
    assert found.tolist() == [[1, 9], [3, 9]]


@EAGER_AND_JIT
@pytest.mark.parametrize("axis", [0, -1])
def test_one_row_is_ranked_under_a_batch_of_masks(interface, axis):
    masks = [[True, True, True], [True, False, True]]
    found = interface.call(
        lambda x, mask: ag.relax.soft_rank(x, 0.01, mask=mask, axis=axis), [3.0, 1, 2], masks
    )
    assert found.tolist() == [[3, 1, 2], [2, 0, 1]]
